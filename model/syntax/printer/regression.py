"""Rule formatters for regression models."""

from typing import Any

import numpy as np

from ...core.errors import format_count, format_number, quote_text
from ...core.names import format_name
from ...rules.base_rule_set import BaseRuleSet
from ...rules.rule import Bounds, Rule, TargetSummary
from ...statistics.rounding import round_for_display
from .lists import FormattedOutcome, RuleFormatter
from .points import AdditiveFormatter

_BOUND_PREPOSITIONS = {"lower": "below", "upper": "above"}


class RegressionFormatter(RuleFormatter):
    """Formats a first-match regression model: a list, a falling list or a tree's leaves."""

    recurrence_phrase = "on the same side of the average"
    distribution_title = "Spread"
    importance_phrase = "the fall in squared error, on the rules' own means"

    def describe_smoothing(self) -> str:
        return ""

    def format_outcome(self, rule: Rule) -> FormattedOutcome:
        outcome = format_number(rule.prediction)
        if self.model.stale or rule.spread is None:
            return FormattedOutcome(outcome, "", "not recounted")
        mean, low, high = _format_summary(rule.spread)
        row_count_text = format_count(rule.rows, "row")
        if self.model.closes_tree and not rule.conditions:
            return FormattedOutcome(
                outcome, "on average", f"anything else; as in all {row_count_text}"
            )
        if not rule.support:
            return FormattedOutcome(outcome, "", "no rows")
        quartile_text = self._describe_quartiles(low, high)
        if rule.rows == 1:
            quartile_text = ""
        # A prediction that is user-defined, or kept in a recount, may differ from the mean.
        is_mean = mean == outcome
        phrases = ["" if is_mean else f"the rows average {mean}", quartile_text, row_count_text]
        return FormattedOutcome(
            outcome, "on average" if is_mean else "", "; ".join(filter(None, phrases))
        )

    def describe_evidence(self, rule: Rule) -> str:
        return self.format_outcome(rule).evidence

    def _describe_quartiles(self, low: str, high: str) -> str:
        weight_name = self.rate_formatter.weight_name
        if low == high:
            return f"{low} for most of {weight_name}" if weight_name else f"most are {low}"
        interval = f"between {low} and {high}"
        return f"{interval} for half of {weight_name}" if weight_name else f"half lie {interval}"

    def _build_statistic_fields(self, rule: Rule) -> dict[str, Any]:
        return rule.spread._asdict() if rule.spread else {}

    def _align_outcomes(self, results: list[FormattedOutcome]) -> list[str]:
        value_width = max(len(result.outcome) for result in results)
        prefixes = [f"{result.outcome:>{value_width}} {result.statistic}" for result in results]
        prefix_width = max(map(len, prefixes))
        return [
            f"{prefix:<{prefix_width}} ({result.evidence})"
            for prefix, result in zip(prefixes, results, strict=True)
        ]


class TaskOutputFormatter(RegressionFormatter):
    """Formats the rules of a task whose predictions are not the target's means."""

    def _describe_task(self) -> str:
        task = self.model.task
        options = ", ".join(
            f"{name} {quote_text(value)}" for name, value in task.model_dump().items()
        )
        subject = f"the task {quote_text(task.name)}{f' ({options})' if options else ''}"
        return f"Each prediction is that of {subject} for {quote_text(self.model.target.name)}."

    def format_heading(self) -> list[str]:
        return [f"# {self._describe_task()}"]

    def format_introduction(self) -> list[str]:
        return [self._describe_task(), *super().format_introduction()]

    def format_outcome(self, rule: Rule) -> FormattedOutcome:
        return super().format_outcome(rule)._replace(statistic="")


class AdditiveRegressionFormatter(AdditiveFormatter, RegressionFormatter):
    importance_phrase = "the variance that the total explains"

    def __init__(self, model: BaseRuleSet, bounds: Bounds) -> None:
        super().__init__(model)
        self.bounds = bounds

    def format_heading(self) -> list[str]:
        return super().format_heading() or ["Start from 0."]

    def format_introduction(self) -> list[str]:
        return [
            " ".join([*self.format_heading(), self.describe_predictions(), *self.describe_bounds()])
        ]

    def describe_predictions(self) -> str:
        return f"The total is the predicted {format_name(self.model.target.name)}."

    def describe_bounds(self) -> list[str]:
        return [
            f"A total {_BOUND_PREPOSITIONS[side]} {format_number(bound)} counts "
            f"as {format_number(bound)}."
            for side, bound in self.bounds.get_finite_bounds().items()
        ]

    def format_remarks(self) -> list[str]:
        return [*super().format_remarks(), *self.describe_bounds()]

    def _describe_covered_rows(self, rule: Rule) -> str:
        prefix = "with a weighted mean of" if self.model.weighted else "which average"
        return f", {prefix} {_format_summary(rule.spread)[0]}" if rule.spread else ""


def _format_summary(summary: TargetSummary) -> list[str]:
    """Format the mean and the quartiles, rounded like the predictions of a regression list."""
    values = np.array([summary.mean, summary.low, summary.high])
    return list(map(format_number, round_for_display(values, summary.deviation)))
