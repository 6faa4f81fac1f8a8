"""Suggest corrections for invalid step options and inputs."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from ...model import RulemillError
from ...model.core.options import describe_validation_error
from ..registry import CRITERIA, Registry
from ..stage import Stage
from .document import KeyPath
from .step_specs import StepSpec, replace_option
from .writing import format_flow_yaml

MISSING_STAGE_HINTS = {
    ("Table", "Tree"): " Put split-criterion between them.",
    ("Tree", "RuleSet"): " Put leaf-probability between them.",
    ("Table", "RuleSet"): " Put split-criterion and leaf-probability between them.",
}
"""By the type that a step gives and the type that the next takes, the stages between them."""


def make_options_error(
    spec: StepSpec, stage_class: type[Stage], error: ValidationError, registry: Registry
) -> RulemillError:
    """Convert a step's validation `error` to a `RulemillError`, with a hint if one applies."""
    path, _ = describe_validation_error(error)
    is_unknown = len(path) == 1 and "valid_options" in error.errors()[0].get("ctx", {})
    if is_unknown and "criterion" in stage_class.list_option_names():
        key = str(path[0])
        if criterion_name := _find_criterion_with_option(
            key, spec.options.get("criterion"), registry
        ):
            example = format_flow_yaml({"name": criterion_name, key: spec.options[key]})
            message = f"`{key}` is an option of the criterion, so it goes under it"
            return spec.make_error(f"{message}: `criterion: {example}`", key)
    return spec.convert_validation_error(
        error, _format_matrix_hint(spec, stage_class, path, registry)
    )


def _find_criterion_with_option(option: str, criterion: Any, registry: Registry) -> str | None:
    """Return the name of a criterion that has `option`, preferring the step's `criterion`."""
    current_name = criterion.get("name") if isinstance(criterion, dict) else criterion
    for name in sorted(registry.list_names(CRITERIA), key=lambda name: name != current_name):
        with suppress(RulemillError):
            if option in registry.find_plugin(CRITERIA, name).list_option_names():
                return name
    return None


def _format_matrix_hint(
    spec: StepSpec, stage_class: type[Stage], path: KeyPath, registry: Registry
) -> str:
    """Suggest a matrix if the option at `path` is a list but accepts only a single item."""
    option_path: KeyPath = ()
    value: Any = spec.options
    for key in path:
        if isinstance(value, dict) and key in value:
            option_path, value = (*option_path, key), value[key]

    def accepts_value(candidate: Any) -> bool:
        try:
            stage_class.model_validate(
                replace_option(spec.options, option_path, candidate), context=registry
            )
        except ValidationError as error:
            return describe_validation_error(error)[0][: len(option_path)] != option_path
        return True

    if not (
        isinstance(value, list)
        and value
        and accepts_value(value[0])
        and not accepts_value(value[:1])
    ):
        return ""
    axis = ".".join([spec.original_id or spec.id, *option_path])
    return (
        "To try each, move the list to the top of the recipe: `matrix: "
        f"{format_flow_yaml({axis: value})}`."
    )
