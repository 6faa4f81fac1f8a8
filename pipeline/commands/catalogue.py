"""List every stage, criterion and format with its options, for the terminal and the docs."""

import inspect
import json
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError

from ...model import RulemillError
from ...model.core.entry_points import PluginFamily
from ...model.core.options import Options, describe_validation_error
from ...model.data.task import TASKS
from ...model.metadata.metric import METRICS
from ...plugins import Criterion, check_criterion
from ...plugins.checking import list_applicable_checks
from ..binding import create_registry
from ..recipe.document import parse_settings
from ..recipe.step_specs import replace_option
from ..registry import CRITERIA, FAMILIES, FORMATS, STAGES, Registry

_TITLES = {
    STAGES: "Stages",
    CRITERIA: "Criteria",
    TASKS: "Tasks",
    METRICS: "Metrics",
    FORMATS: "Formats",
}
_LINE_WIDTH = 100
_BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_TYPE_NAMES = {"string": "text", "boolean": "true or false", "array": "list", "object": "mapping"}
_PAGE_HEADER = """\
# Options

Generated from the classes by `rulemill plugins --markdown > docs/options.md`. Do not edit it.
"""


class OptionDescription(NamedTuple):
    name: str
    values: str
    default: str
    description: str


def iterate_plugins(registry: Registry, family: PluginFamily) -> Iterator[tuple[str, Any]]:
    """Yield each name with its class, or with the error raised when loading it."""
    for name in registry.list_names(family):
        try:
            yield name, registry.find_plugin(family, name)
        except RulemillError as error:
            yield name, error


def get_summary(plugin: Any) -> str:
    """Return the first paragraph of the docstring of `plugin`, on one line."""
    return " ".join(inspect.cleandoc(plugin.__doc__ or "").partition("\n\n")[0].split())


def build_json_schema(plugin: Any) -> dict[str, Any]:
    """Return the schema of `plugin`. A type that JSON Schema cannot express accepts any value."""
    from pydantic.json_schema import GenerateJsonSchema

    class Lenient(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {}

    return plugin.model_json_schema(schema_generator=Lenient)


def iterate_options(plugin: Any, prefix: str = "") -> Iterator[OptionDescription]:
    """Yield the options of `plugin`, each followed by its nested options."""
    schema = build_json_schema(plugin)
    if "$ref" in schema:  # a recursive model
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]]
    for name, field in plugin.model_fields.items():
        key = field.alias or name
        nested = next(_find_nested_models(field.annotation), None)
        is_plugin = nested is not None and issubclass(
            nested, tuple(family.base for family in FAMILIES)
        )
        default = "required"
        if not field.is_required():
            default = _format_value(field.get_default(call_default_factory=True, validated_data={}))
        elif nested is FORMATS.base:
            default = "rules"
        values = "name" if is_plugin else _format_allowed_values(schema["properties"].get(key, {}))
        yield OptionDescription(prefix + key, values, default, field.description or "")
        if nested and not is_plugin and not prefix:
            is_mapping = "additionalProperties" in schema["properties"].get(key, {})
            yield from iterate_options(nested, f"{key}.{'NAME.' if is_mapping else ''}")


def _find_nested_models(annotation: Any) -> Iterator[type]:
    if not get_args(annotation) and inspect.isclass(annotation):
        yield from [annotation] if issubclass(annotation, Options) else []
    for argument in get_args(annotation):
        yield from _find_nested_models(argument)


def _format_allowed_values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        alternatives = (
            _format_allowed_values(member)
            for member in schema["anyOf"]
            if member.get("type") != "null"
        )
        return " or ".join(dict.fromkeys(alternatives))
    if "enum" in schema or "const" in schema:
        return ", ".join(map(_format_value, schema.get("enum") or [schema["const"]]))
    kind = str(schema.get("type", "object" if "$ref" in schema else "any"))
    bounds = ", ".join(
        f"{sign} {schema[key]:g}" for key, sign in _BOUND_SYMBOLS.items() if key in schema
    )
    return f"{_TYPE_NAMES.get(kind, kind)} {bounds}".strip()


def _format_value(value: Any) -> str:
    if isinstance(value, BaseModel):
        value = dict(value)
    if value is None:
        return "none"
    if isinstance(value, str) and value[:1].isalpha():
        return value
    return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def _format_signature(plugin: Any) -> str:
    if not issubclass(plugin, STAGES.base):
        return ""
    takes = plugin.takes.__name__ + ("s" if plugin.joins else "") if plugin.takes else ""
    return f"{takes} → {plugin.gives.__name__}".strip()


def format_plugin_listing(registry: Registry) -> str:
    lines = []
    for family in FAMILIES:
        lines += ["", _TITLES[family]]
        for name, plugin in iterate_plugins(registry, family):
            if isinstance(plugin, RulemillError):
                lines += ["", f"  {name}", f"    BROKEN: {plugin}"]
                continue
            lines += [
                "",
                f"  {name}  {_format_signature(plugin)}".rstrip(),
                *_wrap_text(get_summary(plugin), 4, 4),
            ]
            for option in iterate_options(plugin):
                signature = f"{option.name}: {option.values} [{option.default}]"
                lines += _wrap_text(f"{signature}  {option.description}", 6, 10)
    return "\n".join(lines[1:])


def _wrap_text(text: str, first_indent: int, later_indent: int) -> list[str]:
    return textwrap.wrap(
        text, _LINE_WIDTH, initial_indent=" " * first_indent, subsequent_indent=" " * later_indent
    )


def format_markdown_reference(registry: Registry) -> str:
    """Return the content of `format_plugin_listing` as Markdown."""
    lines = [_PAGE_HEADER.rstrip()]
    for family in FAMILIES:
        lines += ["", f"## {_TITLES[family]}"]
        for name, plugin in iterate_plugins(registry, family):
            lines += ["", f"### {name}", ""]
            if isinstance(plugin, RulemillError):
                lines.append(f"Broken: {plugin}")
                continue
            lines.append(". ".join(filter(None, [_format_signature(plugin), get_summary(plugin)])))
            rows = [(f"`{option.name}`", *option[1:]) for option in iterate_options(plugin)]
            if rows:
                lines += ["", "| Option | Values | Default | Meaning |", "| --- " * 4 + "|"]
                lines += (
                    "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
                    for row in rows
                )
    return "\n".join(lines)


def check_criteria(name_or_path: str, settings: Sequence[str], columns: Sequence[str]) -> str:
    """Check an installed criterion, or each one in a Python file."""
    registry = create_registry([Path(name_or_path)] if name_or_path.endswith(".py") else [])
    names = (
        [n for family, n in registry.local if family == CRITERIA]
        if registry.files
        else [name_or_path]
    )
    if not names:
        raise RulemillError(f"{name_or_path} defines no Criterion with a `name`")
    values: dict[str, Any] = {}
    for key, value, _ in parse_settings(settings):
        values = replace_option(values, tuple(key.split(".")), value)
    lines, errors = [], []
    for name in names:
        try:
            criterion: Criterion = registry.find_plugin(CRITERIA, name).model_validate(values)
            check_criterion(criterion, *([columns] if columns else []))
            lines.append(f"{name} passes: {', '.join(list_applicable_checks(criterion))}")
        except ValidationError as error:
            path, message = describe_validation_error(error)
            errors.append(f"{name}: `{'.'.join(map(str, path))}`: {message}")
        except RulemillError as error:
            errors.append(str(error))
    if errors:
        raise RulemillError("\n".join([*errors, *lines]))
    return "\n".join(lines)
