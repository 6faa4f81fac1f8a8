"""Name the kernel workloads that a recipe needs, as keys of model/core/kernels.json."""

from collections.abc import Iterable

from ..model import Table
from .stage import Step

TARGET_TYPES = ("two classes", "a positive class", "many classes", "an amount")


def get_target_type(table: Table) -> str:
    if not table.classes:
        return "an amount"
    if len(table.classes) != 2:
        return "many classes"
    return "a positive class" if table.target.positive else "two classes"


def list_workloads(steps: Iterable[Step], target_type: str) -> list[str]:
    has_positive_class = target_type == "a positive class"
    forms = {step.stage.get_kernel_workload(has_positive_class) for step in steps}
    kernel_target = "two classes" if has_positive_class else target_type
    return sorted(f"{form} of {kernel_target}" for form in forms if form)
