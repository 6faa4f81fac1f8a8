"""The record of a paired comparison between new rules and the present (baseline) rules."""

from typing import Literal

from .record import Interval, NoteRecord, Proportion, Weight

Verdict = Literal["better", "worse", "trade-off", "unclear"]


class MetricComparison(NoteRecord):
    present: float
    new: float
    interval: Interval | None
    """The 95% confidence interval of `new - present`. None if there is only one row or group."""


class PredictionChange(NoteRecord):
    """The rows with one pair of present and new predictions.

    For regression, `new` is `higher`, `lower` or `the same`.
    """

    present: str
    new: str
    rows: Weight
    share: Proportion
    means: list[float]
    """For classification: the fractions of these rows whose actual class is the present prediction,
    the new prediction and the flagged class. For regression: the means of the present prediction,
    the new prediction and the actual value.
    """


class BaselineComparison(NoteRecord):
    name: str
    """The display name of the present rules."""
    flagged: str | None
    """The positive class, if there is one."""
    measures: dict[str, MetricComparison]
    swaps: list[PredictionChange]
    verdict: Verdict
