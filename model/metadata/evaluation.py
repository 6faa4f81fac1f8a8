"""The `evaluation` note: the rules' metrics on held-out rows."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from .baseline_comparison import BaselineComparison
from .metric import MetricDefinition, MetricResult, build_result
from .record import Count, Interval, MeanCount, NoteRecord, OrderedRecord, Proportion, Weight


class Baseline(NoteRecord):
    model_config = ConfigDict(populate_by_name=True)

    label: str = Field(validation_alias="class", serialization_alias="class")
    accuracy: Proportion
    brier: float


class ClassResult(NoteRecord):
    support: Weight
    precision: float | None
    recall: float | None
    auc: float | None


class RuleResult(NoteRecord):
    id: Count
    rows: Weight
    counts: dict[str, Weight] = {}
    accuracy: Proportion | None
    interval: Interval | None
    rate: Proportion | None = None
    """Replaces `accuracy` for an additive rule: the fraction of its rows in class `rate_of`."""
    rate_of: str | None = None


class CostBaseline(NoteRecord):
    outcome: str
    per_row: float


class CostResult(NoteRecord):
    per_row: float
    baseline: CostBaseline
    deferred: Weight
    accuracy_of_rest: float | None
    interval: Interval | None = None

    def list_metrics(self) -> list[MetricResult]:
        """Return the cost, the deferred fraction, and the accuracy on the other rows."""
        proportions = (
            MetricResult(
                metric=MetricDefinition(
                    name=title, title=title, lower_is_better=False, unit="proportion"
                ),
                value=value,
                interval=None,
                baseline=None,
            )
            for title, value in (
                ("deferred", self.deferred),
                ("accuracy of the rest", self.accuracy_of_rest),
            )
        )
        return [
            build_result("cost", self.per_row, self.interval, self.baseline.per_row),
            *proportions,
        ]


class Recurrence(NoteRecord):
    refits: Count
    found: list[int]


class ProportionEstimate(NoteRecord):
    share: Proportion
    interval: Interval


class ProbabilityBin(NoteRecord):
    share: Proportion
    predicted: Proportion
    actual: Proportion


class RankingResult(OrderedRecord):
    positive: str
    rate: Proportion
    auc: Proportion
    auc_interval: Interval
    caught_in_top_tenth: Proportion
    gains: list[Proportion] = Field(min_length=2)
    calibration: list[ProbabilityBin]
    flagged: ProportionEstimate
    recall: ProportionEstimate
    precision: ProportionEstimate | None = None

    def list_metrics(self) -> list[MetricResult]:
        """Return the flagged fraction, the recall and, if any row is flagged, the precision."""
        return [
            build_result(name, estimate.share, estimate.interval)
            for name, estimate in self
            if isinstance(estimate, ProportionEstimate)
        ]


class RuleTrend(NoteRecord):
    rate_of: str | None
    """The class whose rate is tracked; None if `values` are target means."""
    rows: list[Weight]
    values: list[float | None]
    """One value per period; None for a period in which the rule has no rows."""
    earlier: float | None
    latest: float | None
    changed: bool
    """Whether `earlier` and `latest` differ significantly."""


class TimeEvaluation(NoteRecord):
    column: str
    first: str
    """The earliest time among the held-out rows."""
    periods: list[str]
    rules: list[RuleTrend]

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if any({len(rule.rows), len(rule.values)} != {len(self.periods)} for rule in self.rules):
            raise ValueError("each rule needs `rows` and `values` for each of the `periods`")
        return self


class ValidationMethod(OrderedRecord):
    """How rows were held out. docs/evaluation.md explains the fields of this and its subclasses."""

    method: Literal["cross-validation", "holdout", "test"]
    folds: Count | None = None
    holdout: Proportion | None = None
    file: str | None = None
    by_time: TimeEvaluation | None = None
    repeats: Count | None = None
    seed: int | None = None
    by_group: bool = False

    @property
    def repeat_count(self) -> int:
        return self.repeats or 1

    @model_validator(mode="after")
    def _check_method_fields(self) -> Self:
        if self.method != "holdout" and not (self.file if self.method == "test" else self.folds):
            raise ValueError("a test needs its `file`, and a cross-validation its `folds`")
        return self


class BaseEvaluation(ValidationMethod):
    """The fields of an evaluation that are common to all tasks."""

    trailing_fields = ("metrics", "mean_rules", "mean_conditions", "recurrence", "rules", "against")

    weighted: bool
    rows: Weight
    effective_rows: Weight | None = None
    metrics: list[MetricResult] = []
    """The results of the metrics that the recipe names."""
    mean_rules: MeanCount
    mean_conditions: MeanCount
    recurrence: Recurrence | None = None
    rules: list[Any] | None = None
    against: BaselineComparison | None = None

    def list_overall_metrics(self) -> list[MetricResult]:
        """Return the results of the metrics that every evaluation of this task has."""
        return []

    def list_metrics(self) -> list[MetricResult]:
        """Return the results of all its metrics."""
        return [*self.list_overall_metrics(), *self.metrics]


class ClassificationEvaluation(BaseEvaluation):
    """The evaluation of a classification model."""

    accuracy: Proportion
    interval: Interval
    balanced_accuracy: Proportion | None
    brier: float
    auc: float | None
    baseline: Baseline
    classes: dict[str, ClassResult]
    confusion: dict[str, dict[str, Weight]]
    cost: CostResult | None = None
    ranking: RankingResult | None = None
    rules: list[RuleResult] | None = None

    def list_overall_metrics(self) -> list[MetricResult]:
        present_classes = [label for label, result in self.classes.items() if result.support]
        chance_level = (self.baseline.label in present_classes) / len(present_classes)
        return [
            build_result("accuracy", self.accuracy, self.interval, self.baseline.accuracy),
            build_result("balanced_accuracy", self.balanced_accuracy, baseline=chance_level),
            build_result("brier", self.brier, baseline=self.baseline.brier),
            build_result("auc", self.auc, baseline=None if self.auc is None else 0.5),
        ]

    def list_metrics(self) -> list[MetricResult]:
        sections = filter(None, (self.cost, self.ranking))
        return [
            *super().list_metrics(),
            *(result for section in sections for result in section.list_metrics()),
        ]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not any(result.support for result in self.classes.values()):
            raise ValueError("none of its `classes` has any support")
        if len({tuple(row) for row in self.confusion.values()}) != 1:
            raise ValueError("`confusion` needs rows, each with the same outcomes")
        return self


class MeanBaseline(NoteRecord):
    """The metrics of always predicting the training mean."""

    mean: float
    r2: float | None
    mae: Weight
    rmse: Weight


class RegressionResult(NoteRecord):
    """Regression metrics with their confidence intervals.

    `r2` is None if all target values are equal. An interval is None if there is only one row or
    group.
    """

    r2: float | None
    r2_interval: Interval | None
    mae: Weight
    mae_interval: Interval | None
    rmse: Weight
    rmse_interval: Interval | None
    relative_rmse: Weight | None
    """The RMSE divided by the baseline's RMSE on the same rows."""
    relative_rmse_interval: Interval | None
    baseline: MeanBaseline

    def list_overall_metrics(self) -> list[MetricResult]:
        return [
            build_result("r2", self.r2, self.r2_interval, self.baseline.r2),
            build_result("mae", self.mae, self.mae_interval, self.baseline.mae),
            build_result("rmse", self.rmse, self.rmse_interval, self.baseline.rmse),
        ]


class RegressionBin(NoteRecord):
    """A calibration bin: the mean predicted and actual values of rows with similar predictions."""

    rows: Weight
    share: Proportion
    predicted: float
    actual: float
    deviation: Weight
    """The standard deviation of the actual values."""


class RegressionRuleResult(NoteRecord):
    """The metrics of the test rows that reach a rule. They are None if no row reaches it."""

    id: Count
    rows: Weight
    predicted: float | None = None
    """The mean prediction. For an additive rule, it includes the other rules' points."""
    mean: float | None = None
    interval: Interval | None = None
    mae: Weight | None = None


class RegressionEvaluation(RegressionResult, BaseEvaluation):
    """The evaluation of a regression model."""

    calibration: list[RegressionBin] = Field(min_length=1)
    """In ascending order of prediction."""
    rules: list[RegressionRuleResult] | None = None


def parse_evaluation(note: Any) -> ClassificationEvaluation | RegressionEvaluation:
    is_regression = isinstance(note, RegressionEvaluation) or (
        isinstance(note, dict) and "rmse" in note
    )
    return (RegressionEvaluation if is_regression else ClassificationEvaluation).model_validate(
        note
    )
