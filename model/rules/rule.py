"""`Rule`, the records of its training rows, and those that map points to predictions."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.errors import format_number
from ..data.condition import Condition

GRID_STEPS_PER_POINT = 8  # the resolution of probabilistic rows' expected totals


class TargetSummary(NamedTuple):
    """Summary statistics of the target values of the training rows that reach a rule."""

    mean: float
    deviation: float
    low: float
    """The first quartile; `high` is the third."""
    high: float


class Rule(NamedTuple):
    conditions: tuple[Condition, ...]
    prediction: Any
    """The outcome, or the predicted number. For an additive rule, its signed points as text."""
    probabilities: tuple[float, ...]
    counts: tuple[float, ...]
    """The weight of each class among the training rows that reach the rule.

    For regression it has one element, their total weight, and `probabilities` is empty.
    """
    rows: float
    """The number of those rows, including repeats."""
    points: float = 0
    spread: TargetSummary | None = None
    is_user_defined: bool = False
    """Whether the user wrote the rule, so that it has no selection bias."""

    @property
    def support(self) -> float:
        return sum(self.counts)


class PredictionEntry(NamedTuple):
    """A possible prediction for a row without probabilistic cells, and its training statistics."""

    key: int
    """The 1-based rule number, or the total points."""
    prediction: Any
    probabilities: tuple[float, ...]
    counts: tuple[float, ...]
    rows: float


class DecimalScale(NamedTuple):
    """A power of ten, applied to an integer in a single operation: `factor` or `divisor` is 1."""

    factor: float
    divisor: float

    def scale_value(self, value: Any) -> Any:
        return value * self.factor / self.divisor


class Bounds(NamedTuple):
    """The range to which a regression prediction is clamped. An infinite bound has no effect."""

    lower: float = -math.inf
    upper: float = math.inf

    def clamp_values(self, values: Floats) -> Floats:
        return values.clip(self.lower, self.upper)

    def get_finite_bounds(self) -> dict[str, float]:
        """Return the finite bounds, keyed by field name."""
        return {side: bound for side, bound in self._asdict().items() if math.isfinite(bound)}


UNBOUNDED = Bounds()


class ScoreInterval(NamedTuple):
    """The prediction for totals from `start` up to the next interval's. The first has None."""

    start: int | None
    prediction: str


class ScoreCounts(NamedTuple):
    """The class weights and row count of the training rows with one total."""

    counts: tuple[float, ...]
    row_count: float


def format_signed_points(points: float) -> str:
    """Format `points` with an explicit sign, as printed after THEN in an additive rule."""
    return ("" if points < 0 else "+") + format_number(points)


def find_nearest_totals(possible_totals: Floats, totals: Floats) -> Ints:
    """Return the index in `possible_totals` under which each of `totals` is counted."""
    return np.searchsorted(
        (possible_totals[1:] + possible_totals[:-1]) / 2,
        np.rint(totals * GRID_STEPS_PER_POINT) / GRID_STEPS_PER_POINT,
    )
