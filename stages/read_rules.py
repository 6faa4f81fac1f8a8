"""The `read-rules` stage: parse user-defined rules, and compute their statistics on a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from ..model import RulemillError, RuleSet, Table
from ..model.core.errors import quote_text
from ..model.core.options import make_option_error
from ..model.data.column import ColumnOptions
from ..model.data.formulas.derived_columns import add_derived_columns
from ..model.evaluation.user_rules import count_user_rules
from ..model.serialization.rule_loader import load_parsed_rules
from ..model.syntax.conditions import format_sentinels
from ..model.syntax.parser.parsed_rules import ParsedRules
from ..pipeline import Context, Stage
from ..pipeline.user_rules import resolve_for_counting


class ReadRules(Stage):
    """Read rules from text or a model file, and count them on the table."""

    name = "read-rules"
    takes = Table
    gives = RuleSet

    path: str | None = Field(None, description="A file of rules, or a model file.")
    text: str | None = Field(None, description="The rules themselves, in place of `path`.")

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if (self.path is None) == (self.text is None):
            raise make_option_error("give either `path` or `text`")
        return self

    def reads(self) -> list[str]:
        return [self.path] if self.path else []

    def get_rule_inputs(self) -> list[str]:
        return self.reads()

    def needs_columns(self, context: Context) -> Mapping[str, ColumnOptions]:
        return self._parse_rules(context).infer_column_options(
            numeric_labels=not _has_downstream_keep_rules(context)
        )

    def requires_classes(self, context: Context) -> bool:
        return self._parse_rules(context).predicts_classes

    def run(self, value: Table, context: Context) -> RuleSet:
        # Resolve the rules only once: a fold may lack a label that they spell differently.
        if not context.refitting:
            parsed = self._parse_rules(context)
            if not _has_downstream_keep_rules(context):
                parsed.require_else()
            user_rules = resolve_for_counting(parsed, value, context.notice)
            if _has_downstream_keep_rules(context):
                _require_same_sentinels(user_rules, value, parsed.source)
            context.run.refit_cache[context.step.id] = user_rules
        rules: RuleSet = context.run.refit_cache[context.step.id]
        value = add_derived_columns(value, rules.transforms, rules.columns)
        return count_user_rules(replace(rules, transforms=value.transforms), value)

    def _parse_rules(self, context: Context) -> ParsedRules:
        return load_parsed_rules(context.input(self.path) if self.path else self.text or "")


def _require_same_sentinels(user_rules: RuleSet, table: Table, source: str) -> None:
    """Raise if `user_rules` and `table` disagree on sentinels: one model has one set per column."""
    loaded = {column.name: column for column in table.columns}
    for column in user_rules.tested:
        if (other := loaded.get(column.name)) and other.sentinel_codes != column.sentinel_codes:
            advice = f"give the column `sentinels: [{', '.join(column.sentinels or ())}]`"
            if other.sentinels:
                advice += f", or put this line above the rules: {format_sentinels(other)}"
            raise RulemillError(
                f"{source}: these rules and the data disagree on which values of "
                f"{quote_text(column.name)} are codes for a missing value. Either {advice}"
            )


def _has_downstream_keep_rules(context: Context) -> bool:
    """Return whether a downstream search keeps these rules and continues from them."""
    return any(getattr(step.stage, "keep_rules", False) for step in context.find_downstream_steps())
