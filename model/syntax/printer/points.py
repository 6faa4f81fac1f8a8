"""Rule formatters for additive (points) models."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

from ...core.errors import format_count, format_number, format_weight, quote_text
from ...core.formatting import (
    LINE_WIDTH,
    PercentFormat,
    TextTable,
    choose_percent_format,
    format_percent,
    measure_width,
    pad_right,
)
from ...core.names import format_outcome_name
from ...rules.base_rule_set import BaseRuleSet
from ...rules.rule import Rule, ScoreInterval
from ..conditions import FLAGGING_ADVICE
from .lists import FormattedOutcome, RuleFormatter

# a wider clause has its THEN on the next line, so it does not shift the other THENs
_MAX_CLAUSE_WIDTH = 72


class AdditiveFormatter(RuleFormatter):
    """The formatting shared by additive classification and additive regression."""

    combination_sentence = "Add the points of every rule that holds."
    counted_rows_phrase = "for which each rule holds"
    recurrence_phrase = "that moves the total the same way"

    @property
    def visible_rules(self) -> tuple[Rule, ...]:
        return self.model.conditional_rules

    def format_heading(self) -> list[str]:
        start = self.model.base_points
        lines = [f"Start from {format_number(start)}."] if start else []
        return [*lines, self.combination_sentence] if self.visible_rules else lines

    def describe_smoothing(self) -> str:
        return ""

    def format_outcome(self, rule: Rule) -> FormattedOutcome:
        total_support = self.model.default_rule.support
        if self.model.stale or not total_support:
            return FormattedOutcome(rule.prediction, "", "not recounted")
        coverage = (
            f"holds for {format_percent(rule.support / total_support)} of "
            f"{self.rate_formatter.unit}"
        )
        return FormattedOutcome(
            rule.prediction,
            "",
            coverage + (self._describe_covered_rows(rule) if rule.support else ""),
        )

    def _describe_covered_rows(self, rule: Rule) -> str:
        """Return a phrase on the target values of the rows for which `rule` holds."""
        raise NotImplementedError

    def _build_outcome_fields(self, rule: Rule) -> dict[str, Any]:
        return {"points": rule.points}

    def _iterate_body_lines(self) -> Iterator[str]:
        clause_lines = [
            lines[:-1] or [f"{lines[0]}ALWAYS"] for lines in self._iterate_clause_lines()
        ]
        widths = (measure_width(line) for lines in clause_lines for line in lines)
        then_column = max(
            (line_width for line_width in widths if line_width <= _MAX_CLAUSE_WIDTH),
            default=len(f"{len(clause_lines)}"),
        )
        for index, ((*lines, last_line), rule) in enumerate(
            zip(clause_lines, self.visible_rules, strict=True)
        ):
            yield from self._format_origin_comment(index)
            yield from lines
            if measure_width(last_line) > then_column:
                yield last_line
                last_line = ""
            yield f"{pad_right(last_line, then_column)}  THEN {rule.prediction}"


class AdditiveClassificationFormatter(AdditiveFormatter):
    distribution_title = "Classes"
    importance_phrase = "the gap between the mean totals of the two classes"

    def __init__(
        self, model: BaseRuleSet, positive_index: int, intervals: tuple[ScoreInterval, ...]
    ) -> None:
        super().__init__(model)
        self.positive_index, self.intervals = positive_index, intervals
        self.positive = model.classes[positive_index]

    @cached_property
    def _format_rate(self) -> PercentFormat:
        entries = () if self.model.stale else self.model.levels
        return choose_percent_format(entry.probabilities[self.positive_index] for entry in entries)

    def format_introduction(self) -> list[str]:
        rate = self._format_actual_rate(self.model.default_rule.counts)
        base_rate = self.rate_formatter.format_base_rate(rate, self.positive)
        return [" ".join([*self.format_heading(), base_rate, self.describe_predictions()])]

    def get_rated_outcome(self, rule: Rule) -> str:
        return self.positive

    def get_favoured_outcome(self, rule: Rule) -> str:
        return self.positive if rule.points >= 0 else self.model.classes[1 - self.positive_index]

    def get_class_distribution(self, rule: Rule) -> tuple[float, ...]:
        return rule.counts

    def build_totals_table(self) -> TextTable:
        positive = self.rate_formatter.format_class(self.positive)
        weight_name = self.rate_formatter.weight_name
        actual_heading = f"Really {positive}" + (
            f", as a share of {weight_name}" if weight_name else ""
        )
        rows = [
            [
                format_weight(entry.key),
                self._format_rate(entry.probabilities[self.positive_index]),
                format_weight(entry.rows),
                self._format_actual_rate(entry.counts),
                self.rate_formatter.format_class(entry.prediction),
            ]
            for entry in self.model.levels
        ]
        return TextTable(
            ["Points", f"Chance of {positive}", "Rows", actual_heading, "Answer"], rows, "lrrrl"
        )

    def _format_actual_rate(self, counts: tuple[float, ...]) -> str:
        return self._format_rate(counts[self.positive_index] / sum(counts)) if any(counts) else "–"

    def _describe_covered_rows(self, rule: Rule) -> str:
        predicate = self.rate_formatter.format_predicate(self.positive)
        return f", of which {self._format_actual_rate(rule.counts)} {predicate}"

    def _format_score_scale(self) -> list[tuple[str, str]]:
        """Return (total, probability) pairs, merging adjacent totals that would print the same."""
        entries = () if self.model.stale else self.model.levels
        columns = []
        for (rate, _), run in groupby(
            entries,
            lambda entry: (
                self._format_rate(entry.probabilities[self.positive_index]),
                entry[1],
            ),
        ):
            first, *later = (entry.key for entry in run)
            columns.append((f"{first} to {later[-1]}" if later else str(first), rate))
        return columns

    def describe_predictions(self) -> str:
        lowest, *intervals = self.intervals
        if not intervals:
            model = self.model
            needs_advice = (
                lowest.prediction != self.positive and not model.policy and len(model) > 1
            )
            advice = f" It is the likelier class at every total. {FLAGGING_ADVICE}"
            sentence = f"Every row gets the answer {quote_text(lowest.prediction)}."
            return sentence + (advice if needs_advice and not model.stale else "")
        phrases = [
            f"{quote_text(interval.prediction)} from {format_count(interval.start or 0, 'point')}"
            for interval in reversed(intervals)
        ]
        return f"Answer {', '.join(phrases)}, else {quote_text(lowest.prediction)}."

    def _iterate_body_lines(self) -> Iterator[str]:
        yield from super()._iterate_body_lines()
        if scale := self._format_score_scale():
            yield from self._iterate_scale_lines(scale)

    def _iterate_scale_lines(self, scale: list[tuple[str, str]]) -> Iterator[str]:
        row_labels = "Points", format_outcome_name(self.positive)
        if self.positive in self.rate_formatter.flag_classes:
            row_labels = "Points", self.rate_formatter.format_class(self.positive)
        label_width = max(map(measure_width, row_labels))
        rate_width = max(len(rate) for _, rate in scale)
        # A rare rate has many digits, which widen only its own column.
        widths = [
            2 + max(min(rate_width, len("100%")), len(total), len(rate)) for total, rate in scale
        ]
        block_count = -(-sum(widths) // max(LINE_WIDTH - label_width, *widths))
        block_size = -(-len(scale) // block_count)
        for start, stop in pairwise([*range(0, len(scale), block_size), len(scale)]):
            yield ""
            for label, cells in zip(row_labels, zip(*scale[start:stop], strict=True), strict=True):
                yield pad_right(label, label_width) + "".join(
                    map(str.rjust, cells, widths[start:stop])
                )
