"""Format the evaluation of a regression model."""

from functools import partial

import numpy as np

from ...core.errors import format_number, format_weight
from ...core.formatting import (
    UNDEFINED,
    TextTable,
    build_numeric_table,
    format_proportion,
    format_target_value,
)
from ...metadata.evaluation import RegressionEvaluation, RegressionResult, RuleTrend
from ...statistics.rounding import round_to_steps
from ..baseline_comparison import build_regression_sections
from .formatter import (
    EvaluationFormatter,
    Headline,
    MetricCard,
    describe_method,
    describe_sample_size,
)


def describe_baseline(note: RegressionResult) -> str:
    return f"answering the mean, {format_target_value(note.baseline.mean, note.baseline.rmse)}"


class RegressionEvaluationFormatter(EvaluationFormatter[RegressionEvaluation]):
    note_class = RegressionEvaluation
    measure_noun, statistic_noun = "measure of their error", "mean"
    build_baseline_sections = staticmethod(build_regression_sections)

    def is_better_than_baseline(self) -> bool:
        interval = self.note.relative_rmse_interval
        return bool(interval and interval[1] < 1)

    def _describe_main_metrics(self) -> list[str]:
        note, (r2, mae, rmse) = self.note, self.note.list_overall_metrics()
        estimate = r2.format_estimate(suffix=describe_sample_size(note))
        if r2.value is None:
            estimate = "none, as their amounts do not differ"
        return [
            f"{'Weighted R²' if note.weighted else 'R²'} on unseen rows: {estimate}, "
            f"from {describe_method(note)}.",
            f"The mean absolute error is {mae.format_estimate('')}, "
            f"and the RMSE {rmse.format_estimate('')}.",
            f"Always {describe_baseline(note)}, gives {mae.format_baseline()} and "
            f"{rmse.format_baseline()}."
            + self._format_caveat("The rules' RMSE is not clearly lower than that."),
        ]

    def build_headline(self) -> Headline:
        r2, *errors = self.note.list_overall_metrics()
        suffix = ", weighted" if self.note.weighted else ""
        fraction = None if r2.value is None else max(0.0, r2.value)
        cards = [
            MetricCard(
                f"R² on unseen rows{suffix}", r2.format_value(), r2.format_interval(), fraction
            ),
            *(
                MetricCard(
                    error.metric.heading + suffix,
                    error.format_value(),
                    f"against {error.format_baseline()} for always answering the mean",
                )
                for error in errors
            ),
        ]
        return Headline(cards, "do not clearly have a lower RMSE")

    def get_calibration(self) -> RegressionEvaluation:
        return self.note

    def build_tables(self) -> dict[str, TextTable]:
        format_value = partial(format_target_value, error=self.note.rmse)
        overall = [
            [
                result.metric.heading,
                result.format_value(),
                result.format_interval("") or UNDEFINED,
                result.format_baseline(),
            ]
            for result in self._list_table_metrics()
        ]
        by_prediction = [
            [
                *map(format_value, (bin_.predicted, bin_.actual, bin_.deviation)),
                format_proportion(bin_.share),
            ]
            for bin_ in self.note.calibration
        ]
        # Only a test file gives per-rule results, since each refit has different rules.
        by_rule = [
            [
                str(result.id),
                format_weight(result.rows),
                format_value(result.predicted),
                format_value(result.mean),
                " to ".join(map(format_value, result.interval or ())) or UNDEFINED,
                format_value(result.mae),
            ]
            for result in self.note.rules or ()
        ]
        return {
            "Overall": build_numeric_table(
                ["Measure", "Rules", "95% interval", "Always the mean"], overall
            ),
            "By predicted amount": build_numeric_table(
                ["Predicted", "Actual mean", "Standard deviation", f"Share of {self.rates.unit}"],
                by_prediction,
                0,
            ),
            "By rule": build_numeric_table(
                [
                    "Rule",
                    "Test rows",
                    "Predicted",
                    "Actual mean",
                    "95% interval",
                    "Mean absolute error",
                ],
                by_rule,
            ),
        }

    def _format_trend_value(self, trend: RuleTrend, value: float | None) -> str:
        if value is None:
            return UNDEFINED
        known_values = [known for known in trend.values if known is not None]
        step = ((max(known_values) - min(known_values)) or abs(value)) / 20
        return format_number(round_to_steps(np.array([value]), step)[0])
