"""The interface of a metric, and the records of its definition and its result.

The implementations are in `plugins/metrics`. Each `score` is a `Score` and each `rows` is a
`Predictions`. This module cannot import those, and so annotates them as `Any`.
"""

from abc import abstractmethod
from functools import cache
from typing import Any, ClassVar, Literal, get_args

from ..core.entry_points import PluginFamily
from ..core.errors import RulemillError, format_names, quote_text
from ..core.formatting import (
    ERROR_DIGITS,
    format_decimal,
    format_percentage_points,
    format_proportion,
    format_target_value,
)
from ..core.options import Options
from .record import Interval, NoteRecord

MetricUnit = Literal["number", "proportion", "target"]
_COMPARISON_DIGITS = ERROR_DIGITS + 1  # methods on the same folds differ little


class MetricDefinition(NoteRecord):
    """How to display a metric. A note stores it, so that a report does not need the plugin."""

    name: str
    title: str
    lower_is_better: bool
    unit: MetricUnit

    @property
    def heading(self) -> str:
        return self.title[:1].upper() + self.title[1:]

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    def format_value(
        self, value: float | None, scale: float | None = None, digits: int = _COMPARISON_DIGITS
    ) -> str:
        """Format `value`. In the target's unit, it has the decimals of `digits` of `scale`."""
        if self.unit == "target":
            return format_target_value(value, scale, digits)
        return format_proportion(value) if self.unit == "proportion" else format_decimal(value)

    def format_deviation(self, deviation: float, mean: float) -> str:
        if self.unit == "proportion":
            return format_percentage_points(deviation, "")
        return self.format_value(deviation, abs(mean))


class MetricResult(NoteRecord):
    """A metric on some rows. A field is None if it is undefined there."""

    metric: MetricDefinition
    value: float | None
    interval: Interval | None
    """The 95% confidence interval of `value`."""
    baseline: float | None
    """The value of the constant prediction that the rules are compared with."""

    def format_number(self, number: float | None) -> str:
        """Format `number` with as many decimals as `value`."""
        return self.metric.format_value(number, abs(self.value or 0), ERROR_DIGITS)

    def format_value(self) -> str:
        return self.format_number(self.value)

    def format_baseline(self) -> str:
        return self.format_number(self.baseline)

    def format_interval(self, prefix: str = "95% interval ", suffix: str = "") -> str:
        """Return text such as `95% interval 0.61 to 0.70`. Empty if there is no interval."""
        bounds = " to ".join(map(self.format_number, self.interval or ()))
        return bounds and f"{prefix}{bounds}{suffix}"

    def format_estimate(self, prefix: str = "95% interval ", suffix: str = "") -> str:
        """Return the value, followed by any `format_interval` in brackets."""
        interval = self.format_interval(prefix, suffix)
        return f"{self.format_value()} ({interval})" if interval else self.format_value()


class BaseMetric(Options):
    """A measure of predictions, computed from sums that are additive over partitions and folds."""

    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]]
    """The names of the tasks that it serves."""
    title: ClassVar[str] = ""
    """Its name within a sentence. The default is `name`, with spaces for underscores."""
    lower_is_better: ClassVar[bool] = False
    unit: ClassVar[MetricUnit] = "number"
    needs_positive: ClassVar[bool] = False
    """Whether it is defined only if there is a positive class."""
    needs_costs: ClassVar[bool] = False
    """Whether it is defined only under the costs or losses of a `decide` step."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if cls.unit not in get_args(MetricUnit):
            raise TypeError(f"`unit` must be one of {format_names(get_args(MetricUnit))}")
        if isinstance(getattr(cls, "tasks", ()), str):
            raise TypeError('`tasks` must be a tuple of names, such as ("regression",)')

    @property
    def definition(self) -> MetricDefinition:
        return MetricDefinition(
            name=self.name,
            title=self.title or self.name.replace("_", " "),
            lower_is_better=self.lower_is_better,
            unit=self.unit,
        )

    def create_sample(self, rows: Any) -> Any:
        """Return the `MeanSample` that it needs in `Score.moments`, or None if it needs none."""
        return None

    @abstractmethod
    def compute_value(self, score: Any) -> float | None: ...

    def compute_fold_value(self, score: Any) -> float | None:
        """Return the value by which a comparison ranks one fold, or None to skip the fold."""
        return self.compute_value(score)

    def compute_interval(self, score: Any) -> list[float] | None:
        return None

    def compute_baseline(self, score: Any) -> float | None:
        return None

    def compute_standard_error(self, score: Any) -> float | None:
        """Return the standard error on one holdout, from the variance between its rows."""
        return None

    def compute_result(self, score: Any) -> MetricResult:
        return MetricResult(
            metric=self.definition,
            value=self.compute_value(score),
            interval=self.compute_interval(score),
            baseline=self.compute_baseline(score),
        )


METRICS = PluginFamily("metric", "rulemill.metrics", BaseMetric)


@cache
def get_metric(name: str) -> Any:
    """Return the installed metric `name`, with its default options."""
    if not (metric_class := METRICS.load_installed_plugin(name)):
        raise RulemillError(f"the metric {quote_text(name)} is not installed")
    return metric_class()


def build_result(
    name: str,
    value: float | None,
    interval: list[float] | None = None,
    baseline: float | None = None,
) -> MetricResult:
    """Return a result of the installed metric `name`."""
    return MetricResult(
        metric=get_metric(name).definition, value=value, interval=interval, baseline=baseline
    )
