"""Stages that a recipe has as objects rather than by name."""

from inspect import isclass
from typing import Any

from ...model import RuleSet, Table, Tree
from ..registry import STAGES, Registry
from ..stage import Stage


class Omitted(Stage):
    """Pass the input on, so that a matrix branch that omits a stage keeps its name."""

    name = "omitted"
    learns = False

    def run(self, value: Any, _: Any) -> Any:
        return value


_OMITTED_STAGES = [
    type("Omitted", (Omitted,), {"takes": kind, "gives": kind, "__module__": __name__})
    for kind in (Table, Tree, RuleSet)
]


def create_pass_through_stage(stage_class: type[Stage]) -> Stage:
    return next(stage() for stage in _OMITTED_STAGES if issubclass(stage_class.gives, stage.gives))


def is_stage(value: Any) -> bool:
    return issubclass(value if isclass(value) else type(value), Stage)


def register_stage(stage: Any, registry: Registry) -> tuple[str, dict[str, Any]]:
    """Register the class of `stage`, and return its name and any options set on the instance."""
    stage_class: Any = stage if isclass(stage) else type(stage)
    registry.add_plugin(STAGES, stage_class)
    if isclass(stage):
        return stage_class.name, {}
    fields = stage_class.model_fields
    set_fields = [name for name in fields if name in stage.model_fields_set]
    return stage_class.name, {
        fields[name].alias or name: getattr(stage, name) for name in set_fields
    }


def normalize_stage_object(step: dict[str, Any], registry: Registry) -> dict[str, Any]:
    """Return `step` with any stage class or instance replaced by its name and options."""
    if not is_stage(step.get("stage")):
        return step
    name, options = register_stage(step["stage"], registry)
    return options | step | {"stage": name}
