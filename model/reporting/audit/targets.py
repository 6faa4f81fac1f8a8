"""The wording of an audit for each task and form: rates or means, and rules or totals."""

from decimal import ROUND_CEILING, Context
from functools import partial
from typing import Any

import numpy as np

from ...core.errors import format_number, format_weight, quote_text
from ...core.formatting import Sections, TextTable, format_proportion
from ...core.names import format_name
from ...evaluation.audit.additive import ScorecardAudit
from ...evaluation.audit.distributions import get_scored_class
from ...evaluation.audit.drift import Shift
from ...evaluation.audit.regression import RegressionAudit
from ...evaluation.calibration import compute_calibration_bins
from ...metadata.metric import MetricResult
from ...rules.base_rule_set import Rule
from ...syntax.printer import create_rule_formatter
from ..baseline_comparison import format_at_scale
from .formatter import DISTRIBUTION_TITLE, A, AuditFormatter

_PROBABILITY_DIGITS = 4  # significant digits
_NOT_RECORDED_MESSAGE = (
    "The model has no distribution of its predictions, so that is not tested. To add one, recount "
    "it on the training rows or learn it again."
)


class ClassificationAuditFormatter(AuditFormatter[A]):
    overall_subject, outcome_heading = "the overall class rates", "Outcome"

    def _format_outcome(self, rule: Rule) -> str:
        return format_name(rule.prediction)

    def _list_statistic_names(self) -> list[str]:
        return [f"Rate of {self.rates.format_class(label)}" for label in self.audit.classes]

    def _format_score_threshold(self, threshold: float) -> str:
        label = get_scored_class(self.rules)
        subject = f"probability of {quote_text(label)}" if label else "top probability"
        # Round up, since the threshold is itself some rule's probability.
        percentage = Context(_PROBABILITY_DIGITS, ROUND_CEILING).create_decimal(
            repr(100 * threshold)
        )
        return f"{subject} above {format_number(float(percentage))}%"


class ScorecardAuditFormatter(ClassificationAuditFormatter[ScorecardAudit[Any]]):
    outcome_heading = "Points"

    def _format_score_threshold(self, threshold: float) -> str:
        return f"points above {format_number(threshold)}"

    def _build_calibration_section(self) -> Sections:
        rules = self.rules
        positive_index = rules.classes.index(rules.positive or "")
        rows = [
            [
                str(entry.key),
                format_name(entry.prediction),
                format_weight(recounted.rows),
                self._format_pair(
                    format_proportion(None if rules.stale else entry.probabilities[positive_index]),
                    format_proportion(recounted.counts[positive_index] / weight),
                ),
            ]
            for entry, recounted in zip(
                rules.levels, self.audit.recounted_scorecard.levels, strict=True
            )
            if (weight := sum(recounted.counts))
        ]
        header = ["Points", "Answer", "Rows", self._list_statistic_names()[positive_index]]
        remark = "" if rules.stale else "Each pair is the model's probability → the rate now."
        return {"By total": (remark, TextTable(header, rows, "rlrl"))}


class RegressionAuditFormatter(AuditFormatter[RegressionAudit[Any]]):
    overall_subject, outcome_heading = "the overall mean", "Amount"

    def _format_outcome(self, rule: Rule) -> str:
        return create_rule_formatter(self.rules).format_outcome(rule).outcome

    def _list_statistic_names(self) -> list[str]:
        return [f"Mean of {format_name(self.rules.target.name)}"]

    def _format_score_threshold(self, threshold: float) -> str:
        return f"predicted {format_name(self.rules.target.name)} above {format_number(threshold)}"

    def _format_target_shift(self, shift: Shift) -> str:
        """Use one digit more than the rules do, and enough digits to show a significant shift."""
        scale = self.audit.deviation / 10
        if shift.marked and shift.then is not None and shift.now is not None:
            scale = min(scale, 5 * abs(shift.now - shift.then))
        return self._format_pair(
            format_at_scale(shift.then, scale), format_at_scale(shift.now, scale), shift.marked
        )

    def _format_metric(self, result: MetricResult) -> str:
        return result.format_estimate()


class TaskOutputAuditFormatter(RegressionAuditFormatter):
    overall_subject, outcome_heading = "the overall output", "Prediction"

    def _list_statistic_names(self) -> list[str]:
        return [f"Output of {format_name(self.rules.task.name)}"]

    def _format_target_shift(self, shift: Shift) -> str:
        values = [value for value in (shift.then, shift.now) if value]
        scale = (
            min(map(abs, [*values, *(np.diff(values) * 5 if shift.marked else ())]), default=0.0)
            / 5
        )
        return self._format_pair(
            format_at_scale(shift.then, scale), format_at_scale(shift.now, scale), shift.marked
        )


class AdditiveRegressionAuditFormatter(RegressionAuditFormatter):
    outcome_heading = "Points"

    def _build_distribution_section(self) -> Sections:
        if self.rules.stale or self.rules.typed_notes.score_distribution:
            return super()._build_distribution_section()
        return {DISTRIBUTION_TITLE: (_NOT_RECORDED_MESSAGE, None)}

    def _build_calibration_section(self) -> Sections:
        format_value = partial(format_at_scale, scale=self.audit.deviation / 10)
        rows = [
            [
                self._format_pair(format_value(bin_.predicted), format_value(bin_.actual)),
                format_weight(bin_.rows),
            ]
            for bin_ in compute_calibration_bins(self.audit.score.calibration_totals)
        ]
        remark = "Rows with similar totals. Each pair is their mean total → their actual mean."
        return {
            "By total": (remark, TextTable([*self._list_statistic_names(), "Rows"], rows, "lr"))
        }
