"""The report sections on performance. Every metric here is measured on held-out rows."""

from collections.abc import Iterator
from typing import Any

from ....model import RuleSet
from ....model.core.errors import format_count, format_names, format_weight
from ....model.core.names import format_name
from ....model.reporting import baseline_comparison
from ....model.reporting.evaluation.formatter import (
    EvaluationFormatter,
    MetricCard,
    describe_method,
    describe_provenance,
)
from ....model.syntax.conditions import (
    NO_RULE_MESSAGE,
    describe_recount_source,
    describe_transforms,
)
from ....model.syntax.printer import create_rule_formatter
from ..plots.calibration import CalibrationPlot
from .blocks import (
    Caption,
    Gains,
    Heading,
    MetricCards,
    ReportBlock,
    WarningBlock,
    collapse_long_table,
)

_MAX_NAMED_COLUMNS = 8  # with more, give only the count; the column table marks them


def build_summary_section(rules: RuleSet) -> Iterator[ReportBlock]:
    yield _describe_model(rules)
    yield from describe_transforms(rules)
    conditions = format_count(rules.condition_count, "condition")
    size_card = MetricCard(
        "Rules",
        format_weight(len(create_rule_formatter(rules).visible_rules)),
        f"with {conditions}",
    )
    if not (formatter := _create_formatter(rules)):
        formatter_class = rules.task.get_evaluation_factory().formatter_class
        missing = f"this report gives no {formatter_class.measure_noun}"
        yield WarningBlock(
            f"These rules were recounted on {source}, so {missing}. "
            "To measure it on unseen rows, run: rulemill audit MODEL DATA"
            if (source := describe_recount_source(rules))
            else f"These rules have not been tested on unseen rows, so {missing}. "
            "To measure it, put an evaluate step before the export."
        )
        return
    note, headline, changes = (
        formatter.note,
        formatter.build_headline(),
        rules.typed_notes.changes_since_evaluation,
    )
    yield MetricCards([*headline.cards, size_card])
    if not formatter.is_better_than_baseline():
        yield WarningBlock(f"The rules {headline.warning_phrase} than the baseline.")
    if not changes:
        yield from map(WarningBlock, formatter.describe_changes())
    if note.against:
        verdict = baseline_comparison.format_verdict(note.against)
        yield verdict if note.against.verdict == "better" else WarningBlock(verdict)
    if changes:
        yield WarningBlock(
            f"The evaluation came before {format_names(changes)}, so its figures are of the rules "
            "as they were then, which may differ from those below."
        )
    yield from headline.details
    yield Caption(
        f"From {describe_method(note)}." + ("" if changes else f" {describe_provenance(note)}")
    )


def _create_formatter(rules: RuleSet) -> EvaluationFormatter[Any] | None:
    note = rules.typed_notes.evaluation
    return rules.task.get_evaluation_factory().create_formatter(note, rules) if note else None


def _describe_model(rules: RuleSet) -> str:
    if len(rules) == 1 and not rules.rules[0].is_user_defined:
        return NO_RULE_MESSAGE
    names = [format_name(column.name) for column in rules.tested]
    columns = format_count(len(names), "column")
    if 0 < len(names) <= _MAX_NAMED_COLUMNS:
        columns = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    rule_count = len(create_rule_formatter(rules).visible_rules)
    predict, they_were = ("predicts", "It was") if rule_count == 1 else ("predict", "They were")
    text = (
        f"{format_count(rule_count, 'rule')} {predict} {format_name(rules.target.name)} "
        f"from {columns}."
    )
    if data := rules.typed_notes.data:
        source = f" of {data.name}" if data.name else ""
        action = "written, and counted on" if rules.default_rule.is_user_defined else "learned from"
        origin_text = f"{they_were} {action}"
        if rules.fixed_rule_count:
            origin_text = (
                f"Beyond {format_count(rules.fixed_rule_count, 'written rule')}, "
                "they were learned from"
            )
        text += f" {origin_text} {format_count(data.rows, 'row')}{source}"
        condensed = rules.typed_notes.condensed
        if condensed and condensed.rules > rule_count:
            size = (
                format_count(condensed.rules, "rule"),
                format_count(condensed.conditions, "condition"),
            )
            text += f", and condensed from {' with '.join(size)}"
        text += "."
    return text


def build_evaluation_section(rules: RuleSet) -> Iterator[ReportBlock]:
    if not (formatter := _create_formatter(rules)):
        return
    yield " ".join(formatter.format_summary())
    if calibration := formatter.get_calibration():
        yield Heading("Predicted against actual")
        yield CalibrationPlot(format_name(rules.target.name), calibration)
    if ranking := formatter.get_ranking():
        yield Gains(
            formatter.rates.format_members(ranking.positive), ranking.gains, formatter.rates.unit
        )
    for title, table in formatter.build_tables().items():
        if table.rows:
            yield from (Heading(title), *collapse_long_table(table))


def build_baseline_section(rules: RuleSet) -> Iterator[ReportBlock]:
    if (formatter := _create_formatter(rules)) and (note := formatter.note.against):
        yield Caption(f"The new rules and {note.name}, on the same unseen rows.")
        sections = formatter.build_baseline_sections(note, formatter.rates)
        yield from (table for _, table in sections.values() if table)


def build_time_section(rules: RuleSet) -> Iterator[ReportBlock]:
    formatter = None if rules.typed_notes.changes_since_evaluation else _create_formatter(rules)
    if formatter and (note := formatter.note.by_time) and note.rules:
        yield Caption(
            f"Each rule's {formatter.statistic_noun} in each period, with its rows in brackets. "
            "These are the rows that the rules were learned from. A * marks a rule whose "
            f"rows from {note.first} differ from its earlier ones by more than chance."
        )
        yield formatter.build_period_table(note)
