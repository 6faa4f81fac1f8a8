"""Generate the JSON Schema of recipes, which editors use for completion."""

from typing import Any

from ...model import RulemillError
from ...model.data.column import ColumnOptions
from ...model.data.column_types import KINDS
from ...model.data.task import TASKS
from ...model.metadata.metric import METRICS
from ..commands.catalogue import build_json_schema, get_summary, iterate_plugins
from ..registry import CRITERIA, FAMILIES, FORMATS, STAGES, Registry
from ..stage import log
from .graph import RecipeOptions
from .step_specs import StepHeader

Schema = dict[str, Any]

_SCALAR_TYPES = ["string", "number", "boolean"]  # a recipe reads `007` and `true` as text


def build_recipe_schema(registry: Registry) -> Schema:
    """Build the schema. No option is `required`, since a matrix or `--set` may supply it."""
    plugins: dict[Any, dict[str, Schema]] = {family: {} for family in FAMILIES}
    for family in FAMILIES:
        for name, plugin in iterate_plugins(registry, family):
            if isinstance(plugin, RulemillError):
                log.warning("Left out: %s", plugin)
            else:
                plugins[family][name] = {
                    "about": get_summary(plugin),
                    "options": _build_option_schemas(plugin),
                }
    header = _build_option_schemas(StepHeader) | {"stage": _build_name_schema(plugins[STAGES])}
    cases = []
    for name, stage in plugins[STAGES].items():
        properties = dict.fromkeys(header, True) | stage["options"]
        takes_format = stage["options"].get("format", {}).get("$ref") == "#/definitions/Format"
        step_schema = (
            _build_export_schema(properties, plugins[FORMATS])
            if takes_format
            else _build_closed_object(properties)
        )
        cases.append(_build_conditional("stage", name, step_schema))
    steps = {"type": "array", "minItems": 1, "items": {"$ref": "#/definitions/Step"}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "rulemill recipe",
        **_build_closed_object(_build_option_schemas(RecipeOptions) | {"steps": steps}),
        "required": ["steps"],
        "definitions": {
            "Step": {"type": "object", "properties": header, "required": ["stage"], "allOf": cases},
            "Criterion": _build_choice_schema(plugins[CRITERIA]),
            "BaseTask": _build_choice_schema(plugins[TASKS]),
            "BaseMetric": _build_choice_schema(plugins[METRICS]),
            "Format": _build_name_schema(plugins[FORMATS]),
        },
    }


def _build_choice_schema(plugins: dict[str, Schema]) -> Schema:
    """Build the schema of a plugin's name, or of a mapping with `name` and its options."""
    cases = [
        _build_conditional("name", name, _build_closed_object({"name": True} | plugin["options"]))
        for name, plugin in plugins.items()
    ]
    names = _build_name_schema(plugins)
    mapping = {
        "type": "object",
        "properties": {"name": names},
        "required": ["name"],
        "allOf": cases,
    }
    return {"anyOf": [names, mapping]}


def _build_name_schema(plugins: dict[str, Schema]) -> Schema:
    return {
        "anyOf": [
            {"const": name, "description": plugin["about"]} for name, plugin in plugins.items()
        ]
    }


def _build_closed_object(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _build_conditional(key: str, value: str, then: Schema) -> Schema:
    return {"if": {"properties": {key: {"const": value}}, "required": [key]}, "then": then}


def _build_export_schema(properties: Schema, formats: dict[str, Schema]) -> Schema:
    """Build the schema of a step that also takes the options of its `format`.

    The `rules` and `template` formats do not require the `format` key.
    """
    cases = [
        _build_conditional("format", name, _build_closed_object(properties | entry["options"]))
        for name, entry in formats.items()
    ]
    for name in ("rules", "template"):
        properties = properties | formats.get(name, {}).get("options", {})
    # The extension of `to` may select any format.
    any_format = {
        key: True for format in formats.values() for key in format["options"]
    } | properties
    by_extension = {
        "if": {"required": ["to"]},
        "then": _build_closed_object(any_format),
        "else": _build_closed_object(properties),
    }
    without_format = {"if": {"not": {"required": ["format"]}}, "then": by_extension}
    return {"properties": {"format": properties["format"]}, "allOf": [*cases, without_format]}


def _build_option_schemas(plugin: Any) -> Schema:
    schema = build_json_schema(plugin)
    properties = _adapt_schema(schema, schema.get("$defs", {}), ()).get("properties", {})
    validators = plugin.__pydantic_decorators__.field_validators.values()
    coerced_fields = {
        name
        for validator in validators
        if validator.info.mode == "before"
        for name in validator.info.fields
    }
    for name, field in plugin.model_fields.items():
        option = properties.get(field.alias or name, {})
        for variant in option.get("anyOf", [option]):
            # Such a field also accepts a single item.
            if name in coerced_fields and variant.get("type") == "array":
                variant["type"] = ["array", *_SCALAR_TYPES]
    return properties


def _adapt_schema(schema: Any, definitions: Schema, ancestors: tuple[str, ...]) -> Any:
    """Return pydantic's `schema` with references inlined and the recipe short forms allowed.

    `ancestors` names the definitions that are being inlined, to stop recursion.
    """
    if isinstance(schema, list):
        return [_adapt_schema(item, definitions, ancestors) for item in schema]
    if not isinstance(schema, dict):
        return schema
    adapted = {
        key: {name: _adapt_schema(option, definitions, ancestors) for name, option in value.items()}
        if key == "properties"
        else _adapt_schema(value, definitions, ancestors)
        for key, value in schema.items()
        if key not in ("$defs", "$ref", "title", "default")
    } | {key: schema[key] for key in ("default",) if key in schema}
    if adapted.get("type") == "string" and "enum" not in adapted:
        adapted["type"] = _SCALAR_TYPES
    name = schema.get("$ref", "").rpartition("/")[2]
    if name in ("Criterion", "BaseTask", "BaseMetric", "Format"):
        return adapted | {"$ref": f"#/definitions/{name}"}
    if name not in definitions or name in ancestors:
        return adapted
    inlined = _adapt_schema(definitions[name], definitions, (*ancestors, name))
    if name == ColumnOptions.__name__:
        inlined = {"anyOf": [{"enum": list(KINDS)}, inlined]}
    return inlined | adapted
