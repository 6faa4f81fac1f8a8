"""Regression error metrics and their confidence intervals, computed from additive sums.

Each metric is a function of weighted means. Its variance follows by the delta method from theirs,
which `standard_errors` computes. A few large errors often dominate a total, and a sample tends to
contain too few of them. So each end of an interval allows for one more sampling unit like the most
extreme one observed, as Fay and Feuer (1997) do for weighted rates.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats
from ..data.standard_errors import Z_95, KeyedTotals, Moments, SamplingDesign, assign_group_buckets
from ..statistics.rounding import METRIC_DIGITS, round_significant, round_to_steps

# Indices of the terms that are summed for each row. The target term is the actual value minus the
# target offset, and the error is the actual value minus the prediction.
_TERM_COUNT = 8
_ONE, _TARGET, _TARGET_SQUARED, _ERROR, _ABSOLUTE, _SQUARED, _BASE_ABSOLUTE, _BASE_SQUARED = range(
    _TERM_COUNT
)
_UNIT_VECTORS = np.eye(_TERM_COUNT)  # row k selects term k

_VARIANCE_TOLERANCE = 1e-12  # A variance below this fraction of the mean square is rounding error.
_MAX_LOG_RATIO = 30.0  # Bounds log(interval end / estimate), so that the interval is finite.

_Linearization = Callable[[Floats], tuple[float, Floats]]
"""Maps the means of the terms to a statistic and its gradient with respect to them."""


class ErrorSample(NamedTuple):
    """Error sums of some partitions. Other partitions may contain more rows of the same groups."""

    ungrouped: "ErrorStatistics"
    groups: KeyedTotals | None
    """Each group's total of each term."""

    @staticmethod
    def from_predictions(
        actual: Floats,
        predicted: Floats,
        baseline: Floats | float,
        design: SamplingDesign,
        offset: float,
    ) -> "ErrorSample":
        """Sum the errors of `predicted`, and of `baseline`: a constant or other predictions.

        `offset` is any value near the actual ones. It must be equal in all samples that are merged.
        """
        target, error, baseline_error = actual - offset, actual - predicted, actual - baseline
        terms = np.array(
            [
                np.ones(len(actual)),
                target,
                target**2,
                error,
                abs(error),
                error**2,
                abs(baseline_error),
                baseline_error**2,
            ]
        )
        weighted_terms = terms * design.sample_weight
        unit_terms = terms if design.weight is None else terms * design.weight
        errors = ErrorStatistics(
            offset,
            float(design.repeats.sum()),
            float(design.squared_weights.sum()),
            _sum_products(weighted_terms, terms),
            _sum_products(unit_terms * design.repeats, unit_terms),
            _select_extreme_units(unit_terms),
        )
        groups = (
            None
            if design.group is None
            else KeyedTotals.from_terms(assign_group_buckets(design.group), *weighted_terms)
        )
        return ErrorSample(errors, groups)

    @staticmethod
    def merge_samples(samples: Sequence["ErrorSample"]) -> "ErrorSample":
        groups = [sample.groups for sample in samples if sample.groups is not None]
        errors = ErrorStatistics.average_repeats([sample.ungrouped for sample in samples], 1)
        return ErrorSample(errors, KeyedTotals.merge_totals(groups) if groups else None)

    def compute_statistics(self) -> "ErrorStatistics":
        if self.groups is None:
            return self.ungrouped
        unit_terms = self.groups.sums
        return self.ungrouped._replace(
            unit_products=_sum_products(unit_terms, unit_terms),
            extremes=_select_extreme_units(unit_terms),
        )


def _sum_products(left: Floats, right: Floats) -> Floats:
    # Not `@`, whose summation order depends on the number of threads.
    return np.einsum("in,jn->ij", left, right)


def _select_extreme_units(unit_terms: Floats) -> Floats:
    """Return the most extreme columns of `unit_terms`, which has shape (terms, units).

    These are the units with the highest error, the lowest error, the largest squared error and the
    largest squared baseline error.
    """
    if not unit_terms.size:
        return unit_terms
    extremes = []
    for magnitude in (
        unit_terms[_ERROR],
        -unit_terms[_ERROR],
        unit_terms[_SQUARED],
        unit_terms[_BASE_SQUARED],
    ):
        tied = unit_terms[:, magnitude == magnitude.max()]
        for term in range(_TERM_COUNT):  # break ties by value, independently of row order
            tied = tied[:, tied[term] == tied[term].max()]
        extremes.append(tied[:, 0])
    return np.column_stack(extremes)


class ErrorStatistics(NamedTuple):
    """Error sums over one or more complete sampling units: groups or, without groups, rows."""

    offset: float
    row_count: float
    squared_weights: float
    row_products: Floats
    """(terms, terms): the weighted sum of each product of two terms."""
    unit_products: Floats
    """(terms, terms): the sum of each product of two of a unit's totals."""
    extremes: Floats
    """(terms, extreme units): the totals of the most extreme units."""

    @staticmethod
    def average_repeats(folds: Sequence["ErrorStatistics"], repeat_count: int) -> "ErrorStatistics":
        """Sum `folds` and divide by `repeat_count`: repeats reuse the rows, so add no evidence."""
        offsets, *totals, extremes = zip(*folds, strict=True)
        means: list[Any] = [sum(total) / repeat_count for total in totals]
        return ErrorStatistics(offsets[0], *means, _select_extreme_units(np.hstack(extremes)))  # pyright: ignore

    @property
    def weight(self) -> float:
        return float(self.row_products[_ONE, _ONE])

    @property
    def effective_sample_size(self) -> float:
        """The number of independent, unweighted rows that would estimate the MAE as precisely."""
        moments = self._compute_moments(_UNIT_VECTORS[_ABSOLUTE])
        if moments.row_variance <= _VARIANCE_TOLERANCE * self._means[_SQUARED]:
            return moments.effective_unit_count
        return float(moments.row_variance / moments.standard_error**2)

    @property
    def mean(self) -> float:
        """The mean of the actual values."""
        return self._restore_target_values([float(self._means[_TARGET])])[0]

    @property
    def deviation(self) -> float:
        """The standard deviation of the actual values."""
        return round_significant(math.sqrt(_compute_target_variance(self._means)[0]))

    @property
    def mean_interval(self) -> list[float] | None:
        interval = self._compute_linearized_interval(_make_term_mean(_TARGET))
        return interval and self._restore_target_values(interval)

    @property
    def mean_prediction(self) -> float:
        mean = self.offset + self._means[[_TARGET]] - self._means[_ERROR]
        return round_to_steps(mean, math.sqrt(self._means[_SQUARED]) / 10**METRIC_DIGITS)[0]

    def compute_value(self, metric: "ErrorRatio") -> float | None:
        """Return the value of `metric`, or None if its denominator is zero."""
        ratio = metric.compute_ratio(self._means)
        return None if ratio is None else round_significant(metric.transform_ratio(ratio))

    def compute_interval(self, metric: "ErrorRatio") -> list[float] | None:
        """Return the 95% interval of `metric`, or None with fewer than two units."""
        ratio = metric.compute_ratio(self._means)
        if ratio is None or self._has_too_few_units:
            return None
        log_interval = (
            self._compute_linearized_interval(metric.compute_log_ratio) if ratio else None
        )
        ratios = [0.0, 0.0]
        if log_interval:
            ratios = ratio * np.exp(
                np.clip(np.array(log_interval) - math.log(ratio), -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
            )
        return sorted(round_significant(metric.transform_ratio(end)) for end in ratios)

    def compute_standard_error(self, metric: "ErrorRatio") -> float | None:
        if not (ratio := metric.compute_ratio(self._means)):
            return ratio
        log_error = self._compute_moments(metric.compute_log_ratio(self._means)[1]).standard_error
        return float(log_error * abs(metric.compute_derivative(ratio)) * ratio)

    @property
    def _means(self) -> Floats:
        return self.row_products[_ONE] / self.weight

    @property
    def _has_too_few_units(self) -> bool:
        return (
            round(self._compute_moments(_UNIT_VECTORS[_ONE]).effective_unit_count, METRIC_DIGITS)
            < 2
        )

    def _restore_target_values(self, centred_values: list[float]) -> list[float]:
        return round_to_steps(
            self.offset + np.array(centred_values), self.deviation / 10**METRIC_DIGITS
        )

    def _compute_moments(self, gradient: Floats) -> Moments:
        """Return the moments of the dot product of each row's terms with `gradient`."""
        row, unit = self.row_products @ gradient, self.unit_products @ gradient
        row_sums = self.row_count, self.weight, row[_ONE], gradient @ row, self.squared_weights
        return Moments(*row_sums, self.unit_products[_ONE, _ONE], unit[_ONE], gradient @ unit)

    def _compute_linearized_interval(self, statistic: _Linearization) -> list[float] | None:
        if self._has_too_few_units:
            return None
        value, gradient = statistic(self._means)
        augmented_totals = self.row_products[_ONE] + self.extremes.T
        shifts = [statistic(totals / totals[_ONE])[0] - value for totals in augmented_totals]
        margin = self._compute_moments(gradient).margin
        return [
            value + shift + side * math.hypot(margin, Z_95 * shift)
            for side, shift in ((-1, min(0, *shifts)), (1, max(0, *shifts)))
        ]


def _make_term_mean(term: int) -> _Linearization:
    return lambda means: (float(means[term]), _UNIT_VECTORS[term])


def _compute_target_variance(means: Floats) -> tuple[float, Floats]:
    """Return the variance of the actual values, and its gradient with respect to `means`."""
    mean, mean_square = means[_TARGET], means[_TARGET_SQUARED]
    variance = float(mean_square - mean**2)
    gradient = _UNIT_VECTORS[_TARGET_SQUARED] - 2 * mean * _UNIT_VECTORS[_TARGET]
    return (variance if variance > _VARIANCE_TOLERANCE * mean_square else 0.0), gradient


class ErrorRatio(NamedTuple):
    """A metric `offset + sign * ratio ** power`, for a ratio of two nonnegative statistics."""

    term: int
    """The term whose mean is the numerator."""
    denominator: _Linearization
    power: float = 1.0
    offset: float = 0.0
    sign: int = 1

    def compute_ratio(self, means: Floats) -> float | None:
        denominator = self.denominator(means)[0]
        return float(means[self.term]) / denominator if denominator else None

    def compute_log_ratio(self, means: Floats) -> tuple[float, Floats]:
        numerator, numerator_gradient = _make_term_mean(self.term)(means)
        denominator, denominator_gradient = self.denominator(means)
        if not denominator:  # the variance fell just below the rounding tolerance
            return math.inf, numerator_gradient
        return math.log(
            numerator / denominator
        ), numerator_gradient / numerator - denominator_gradient / denominator

    def transform_ratio(self, ratio: float) -> float:
        return self.offset + self.sign * ratio**self.power

    def compute_derivative(self, ratio: float) -> float:
        return self.sign * self.power * ratio ** (self.power - 1)

    def replace_with_baseline(self) -> "ErrorRatio":
        """Return the same metric for the baseline's errors."""
        return self._replace(term={_ABSOLUTE: _BASE_ABSOLUTE, _SQUARED: _BASE_SQUARED}[self.term])


R_SQUARED = ErrorRatio(_SQUARED, _compute_target_variance, offset=1, sign=-1)
MEAN_ABSOLUTE_ERROR = ErrorRatio(_ABSOLUTE, _make_term_mean(_ONE))
ROOT_MEAN_SQUARED_ERROR = ErrorRatio(_SQUARED, _make_term_mean(_ONE), 0.5)
RELATIVE_RMSE = ErrorRatio(_SQUARED, _make_term_mean(_BASE_SQUARED), 0.5)
