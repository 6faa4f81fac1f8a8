"""The `comparison` note: the results of several methods on the same folds."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from .evaluation import RegressionResult
from .metric import MetricDefinition, get_metric
from .record import Count, MeanCount, NoteRecord, OrderedRecord

SIZE_FIELDS = ("rules", "conditions", "depth", "leaves", "nodes", "seconds")


class MethodLabel(NoteRecord):
    dataset: str = ""
    method: str


class MethodResult(OrderedRecord, MethodLabel):
    """A method's metrics on one data set or, if `dataset` is empty, their mean over all.

    Each metric is an undeclared field, as are its standard deviation and its standard error.
    """

    trailing_fields = (*SIZE_FIELDS, "rank")
    omits_defaults = False

    __pydantic_extra__: dict[str, float | None]  # pyright: ignore[reportIncompatibleVariableOverride]
    fits: Count | None = None
    rules: MeanCount
    conditions: MeanCount
    depth: MeanCount
    leaves: MeanCount | None = None
    nodes: MeanCount | None = None
    seconds: float | None = None
    rank: float

    def get_value(self, name: str) -> Any:
        """Return the field `name`, or None if there is none."""
        return dict(self).get(name)


def get_statistic_field(metric_name: str, statistic: Literal["sd", "se"]) -> str:
    """Return the name of a metric's `statistic` in a `MethodResult`."""
    return statistic if metric_name == "accuracy" else f"{metric_name}_{statistic}"


class PooledResult(RegressionResult, MethodLabel):
    """A method's regression metrics, pooled over all held-out rows of a data set."""


class PairedTest(NoteRecord):
    method: str
    against: str
    wins: Count
    ties: Count
    losses: Count
    p: float
    p_holm: float


class FriedmanTest(NoteRecord):
    statistic: float
    p: float
    critical_difference: float


class Comparison(OrderedRecord):
    """docs/compare.md explains the fields."""

    datasets: list[str] = Field(min_length=1)
    metric: str | None = None
    definition: MetricDefinition | None = None
    """The definition of `metric`, unless it is one that every comparison of the task can have."""
    choose: Literal["best", "shortest", "favoured", "rank"]
    within: float = 1
    best: str
    chosen: str
    results: list[MethodResult] = Field(min_length=1)
    methods: list[MethodResult] = Field(min_length=1)
    tests: list[PairedTest]
    pooled: list[PooledResult] = []
    costs_differ: bool = False
    friedman: FriedmanTest | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if len(self.results) != len(self.datasets) * len(self.methods):
            raise ValueError("`results` needs an entry for each data set and method")
        name = self.ranking_metric.name
        if any(result.get_value(name) is None for result in (*self.results, *self.methods)):
            raise ValueError(f"every result needs its `{name}`")
        return self

    @property
    def ranking_metric(self) -> MetricDefinition:
        default_name = "accuracy" if self.methods[0].get_value("cost") is None else "cost"
        return self.definition or get_metric(self.metric or default_name).definition
