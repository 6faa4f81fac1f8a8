"""The `export` stage, which passes its options to a format and writes the result."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, SerializeAsAny, ValidationInfo, model_validator

from ...model import RulemillError, RuleSet
from ...model.core.errors import format_names, locate_definition, quote_text, wrap_plugin_errors
from ...model.core.options import make_option_error, make_unknown_option_error
from ...model.data.granules import count_contradictions
from ...model.serialization.redaction import redact_private_values
from ...pipeline import Context, Format, Stage
from ...pipeline.registry import FORMATS, Registry
from .provenance import build_run_record

# only the extensions that differ from a format's name
_FORMATS_BY_EXTENSION = {"md": "markdown", "htm": "html", "py": "python"}


class Export(Stage):
    """Write the rules in a format, and pass them on. A format's options stand beside `format`."""

    name = "export"
    takes = RuleSet
    gives = RuleSet
    learns = False
    publishes_input = True

    format: SerializeAsAny[Format] = Field(
        description="The format's name. By default from the extension of `to`, else `rules`."
    )
    to: str | None = Field(
        None, min_length=1, description="A file, relative to --out; else standard output."
    )

    @model_validator(mode="before")
    @classmethod
    def _build_format(cls, raw_options: Any, info: ValidationInfo) -> Any:
        options = dict(raw_options)
        registry = info.context or Registry()
        default = (
            "template" if "template" in options else _infer_format_name(options.get("to"), registry)
        )
        stage_options = {
            "to": options.pop("to", None),
            "format": options.pop("format", None) or default,
        }
        if isinstance(stage_options["format"], Format):
            return stage_options | options
        try:
            format = registry.find_plugin(FORMATS, str(stage_options["format"]))
        except RulemillError as error:
            raise make_option_error(str(error), "format", standalone=True) from None
        valid_names = [*format.list_option_names(), *cls.list_option_names()]
        for key in options:
            if key == "template" and key not in valid_names:
                raise make_option_error("give a `format` or a `template`, not both", key)
            if key not in valid_names:
                raise make_unknown_option_error(key, valid_names)
        return stage_options | {"format": format.model_validate(options, context=info.context)}

    def reads(self) -> list[str]:
        return self.format.reads()

    def writes(self) -> list[str]:
        return [self.to] if self.to else []

    def run(self, value: RuleSet, context: Context) -> RuleSet:
        notes = {**value.notes, "run": build_run_record(context).to_json_data()}
        if not value.typed_notes.contradictions:
            notes["contradictions"] = count_contradictions(context.trail.source_table)
        value = replace(value, notes=notes)
        context.write(self.to, self.render(value, context.input("")))
        return value

    def render(self, rules: RuleSet, directory: Path) -> str:
        if self.format.needs_counts:
            rules.require_valid_counts()
        plugin_name = f"format {quote_text(self.format.name)}"
        required = (
            rules.needed_plugins if self.format.computes_formulas else rules.needed_transforms
        )
        if required and not self.format.allows_transforms:
            names = format_names(dict.fromkeys(fitted.name for fitted in required))
            raise RulemillError(
                f"the {plugin_name} cannot export the transform {names}, without which the "
                "predictions would be wrong. Use `rulemill predict`, or make the columns in the "
                "data itself."
            )
        format = self.format.resolve_paths(directory)
        rules = redact_private_values(rules)
        with wrap_plugin_errors(format.render, plugin_name):
            text = format.render(rules)
        if not isinstance(text, str):
            raise RulemillError(
                f"{locate_definition(self.format.render)}: {plugin_name} must return text"
            )
        return text


def _infer_format_name(path: Any, registry: Registry) -> str:
    extension = Path(str(path or "")).suffix[1:].lower()
    name = _FORMATS_BY_EXTENSION.get(extension, extension)
    return name if name != "template" and name in registry.list_names(FORMATS) else "rules"
