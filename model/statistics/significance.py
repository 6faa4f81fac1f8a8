"""Two-sample likelihood-ratio tests, and the significance required of a selected condition.

Significance is a log likelihood ratio with one degree of freedom, in nats. A sample is represented
by additive statistics along the last axis, scaled to independent rows: each class's count, or a
numeric target's weight, sum and sum of squares.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Flags, Floats, Ints, expand_segment_ids
from .target_statistics import RegressionStatistics

# A smaller table can rarely pass a test, so its rules are only descriptive.
MIN_TESTABLE_ROWS = 30
# The best of any number of thresholds is as extreme as the best of about this many independent
# tests (Miller and Siegmund, 1982).
_MAX_THRESHOLD_TESTS = 64
# A set of values that each occur once can fit any target, and gains exactly the log of the number
# of such sets. With this extra penalty per value, the smaller, informative set scores higher.
PENALTY_PER_VALUE = 0.15
# Added to the log of the number of tests (Bonferroni). Near 10 nats, noise exceeds t with a chance
# of about exp(-t) / 5, so this holds the chance of any false column in a model to about 3%.
_MARGIN = 2.0
_NO_SIGNAL_MARGIN = 2.5  # added if no column is significant, so that pure noise yields no rule
SMALL_SET_PENALTY = 8.0  # up to this, a set has about as much selection bias as a threshold
# Up to this many values, the best set gains about as much by chance as the best threshold does.
MAX_UNTESTED_VALUES = 16
_RELIABLE_Z = 5.0  # standard errors by which an F ratio must exceed 1 before it discounts sets
# Caps one value's contribution to the F ratio, so that a few informative values do not discount the
# others.
_MAX_VALUE_F = 9.0
# Divided by the F ratio. At 1, a set's penalty would equal its gain from noise.
_DISCOUNT_FACTOR = 1.2
NOMINAL_SIGNIFICANCE = 1.92  # a p-value of 0.05
_TINY = 1e-300
ROUNDING_TOLERANCE = 1e-11  # the fraction of a sum of squares that may be rounding error


class LikelihoodRatio(NamedTuple):
    log_ratio: Floats
    degrees_of_freedom: Floats

    @property
    def significance(self) -> Floats:
        """The equally improbable log ratio with one degree of freedom, by Chernoff's bound."""
        shape = np.maximum(self.degrees_of_freedom - 1, 0) / 2
        excess = np.maximum(self.log_ratio - shape, 0)
        return excess - shape * np.log1p(excess / np.maximum(shape, 0.5))


def compare_class_counts(first: Floats, second: Floats) -> LikelihoodRatio:
    """Run a G-test. With over two classes, use one-vs-rest where that is more significant."""
    first_size, second_size = (counts.sum(axis=-1, keepdims=True) for counts in (first, second))
    by_size = _compute_split_entropy(first_size, second_size)
    by_class = _compute_split_entropy(first, second)
    degrees_of_freedom = (np.count_nonzero(first + second, axis=-1) - 1.0) * (by_size[..., 0] > 0)
    omnibus = LikelihoodRatio(by_size[..., 0] - by_class.sum(axis=-1), degrees_of_freedom)
    if first.shape[-1] <= 2:
        return omnibus
    by_rest = _compute_split_entropy(first_size - first, second_size - second)
    one_vs_rest = (by_size - by_class - by_rest).max(axis=-1) - np.log(
        np.maximum(2 * degrees_of_freedom, 1)
    )
    is_better = one_vs_rest > omnibus.significance
    return LikelihoodRatio(
        np.where(is_better, one_vs_rest, omnibus.log_ratio),
        np.where(is_better, 1.0, degrees_of_freedom),
    )


def compare_means(first: Floats, second: Floats) -> LikelihoodRatio:
    """Return the normal likelihood ratio, reduced if the smaller sample lies in a tail.

    With that reduction, the test is also valid for skewed and zero-inflated targets.
    """
    pooled = RegressionStatistics(first + second)
    smaller = RegressionStatistics(np.where(first[..., :1] <= second[..., :1], first, second))
    larger_weight = np.maximum(pooled.weight - smaller.weight, _TINY)
    is_testable = smaller.weight > 0
    is_testable &= pooled.squared_error > ROUNDING_TOLERANCE * pooled.statistics[..., 2]
    variance = np.where(is_testable, pooled.variance, np.inf)
    squared_gap = (smaller.mean - pooled.mean) ** 2
    explained = squared_gap / variance * smaller.weight / larger_weight
    mean_square_ratio = (smaller.variance + squared_gap) / variance
    log_ratio = compute_log_ratio(explained, mean_square_ratio, smaller.weight, larger_weight)
    return LikelihoodRatio(log_ratio, is_testable.astype(np.float64))


def compute_log_ratio(
    explained: Floats, loss_ratio: Floats, smaller_weight: Floats, larger_weight: Floats
) -> Floats:
    """Return the log likelihood ratio of a split that explains a fraction of the pooled loss.

    `loss_ratio` is the smaller sample's mean loss under the pooled fit, over that of all rows.
    """
    degrees_of_freedom = np.maximum(smaller_weight + larger_weight - 2, 0)
    normal = -degrees_of_freedom / 2 * np.log1p(-np.minimum(explained, 1 - 1e-12))
    permutation_bound = _compute_split_entropy(smaller_weight, larger_weight)
    return np.minimum(normal * _compute_tail_factor(loss_ratio), permutation_bound)


def compute_rank_scores(values: Floats) -> Floats:
    """Return the logit of each value's mid-rank, which removes any skew from the target."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2) / len(values)
    return np.log(quantiles / (1 - quantiles)).take(inverse)


def _compute_tail_factor(mean_square_ratio: Any) -> Any:
    """Return the ratio of the exponent in Bennett's inequality to the normal exponent.

    `mean_square_ratio` is a subset's mean squared deviation divided by that of the pooled sample.
    """
    excess = np.maximum(mean_square_ratio - 1, 1e-4)
    return 2 * ((1 + excess) * np.log1p(excess) - excess) / excess**2


def _compute_split_entropy(first: Any, second: Any) -> Any:
    """Return the total entropy, in nats, of assigning rows to samples of these two sizes."""
    total = np.maximum(first + second, _TINY)
    return -sum(size * np.log(np.maximum(size / total, _TINY)) for size in (first, second))


def compute_threshold_penalty(cut_count: Any, has_missing: Any) -> Any:
    """Return the log of the effective number of thresholds, doubled in number if `has_missing`."""
    return np.log(np.clip(cut_count, 1, _MAX_THRESHOLD_TESTS) * (1 + has_missing))


def compute_set_penalty(value_count: Any, set_size: Any) -> Any:
    """Return the log of the number of sets that compete with `set_size` of `value_count` values."""
    total = np.maximum(value_count, 2)
    size = np.maximum(np.minimum(set_size, total - set_size), 1)
    # Stirling's approximation of the log of the binomial coefficient.
    same_size = _compute_split_entropy(size, total - size)
    same_size -= np.log(2 * np.pi * size * (total - size) / total) / 2
    any_size = (total - 1) * math.log(2) + np.log1p(-(0.5 ** (total - 1)))
    penalty = np.minimum(same_size + np.log(size * (size + 1)), any_size)
    return penalty + PENALTY_PER_VALUE * (size - 1)


def compute_set_discount(codes: Ints, residuals: Floats, rows_per_item: float) -> float:
    """Return the fraction of a set's penalty that applies, from each item's code and residual.

    If the values differ far more than noise would explain (by the F ratio of an analysis of
    variance), their order is reliable, and a set has little selection bias.
    """
    sizes = np.bincount(codes)
    value_count = np.count_nonzero(sizes)
    degrees_of_freedom = len(codes) * rows_per_item - value_count
    if value_count <= MAX_UNTESTED_VALUES or degrees_of_freedom < value_count:
        return 1.0
    deviations = residuals - residuals.mean()
    by_value = np.bincount(codes, deviations) ** 2 / np.maximum(sizes, 1)
    noise = max((deviations @ deviations - by_value.sum()) / degrees_of_freedom, _TINY)
    f_ratio = np.minimum(by_value, _MAX_VALUE_F * noise).sum() / noise / value_count
    is_reliable = f_ratio > 1 + _RELIABLE_Z * math.sqrt(2 / value_count + 2 / degrees_of_freedom)
    return min(1.0, _DISCOUNT_FACTOR / f_ratio) if is_reliable else 1.0


def select_sets(net_significance: Floats, set_sizes: Ints, offsets: Ints) -> Flags:
    """Return a mask of the allowed value sets. `offsets` delimits families of nested sets.

    A set must be significant and no larger than its family's best, since further values gain less
    than their penalty. A single value is always allowed.
    """
    family = expand_segment_ids(offsets)
    is_best = net_significance == np.maximum.reduceat(net_significance, offsets[:-1])[family]
    best_sizes = np.maximum.reduceat(set_sizes * is_best, offsets[:-1])[family]
    return (set_sizes <= 1) | (net_significance > 0) & (set_sizes <= best_sizes)


class ColumnScreen(NamedTuple):
    """The columns' marginal test results, which set the significance that conditions need."""

    null_count: float
    """The effective number of columns that may be noise."""
    has_signal: bool = True
    significant_count: int = 1
    """The number of marginally significant columns. Some may only be proxies of others."""

    @classmethod
    def from_marginals(cls, net_significance: Floats, column_count: int) -> "ColumnScreen":
        """Build from the marginal `net_significance` of some or all of `column_count` columns.

        Bonferroni's correction counts only the non-significant columns. As the fraction of
        significant columns grows, it approaches false discovery rate control instead.
        """
        significant_count = int(np.count_nonzero(net_significance > NOMINAL_SIGNIFICANCE))
        discount = max(1, significant_count) ** (significant_count / column_count)
        screen = cls(
            max(1.0, (column_count - significant_count) / discount), True, max(1, significant_count)
        )
        excess = np.maximum(net_significance - screen.compute_required_significance(1), 0).sum()
        return screen._replace(has_signal=bool(excess > _NO_SIGNAL_MARGIN))

    def compute_required_significance(self, new_column_count: int, site_count: int = 1) -> float:
        """Return the joint significance that conditions need, beyond threshold and set penalties.

        `new_column_count` of the conditions (at least one) use columns with no known association
        with the target. The search could insert those at any of `site_count` positions in the
        model.
        """
        family = new_column_count * math.log(self.null_count) + math.log(site_count)
        return _MARGIN + family + (0 if self.has_signal else _NO_SIGNAL_MARGIN)

    def compute_required_if_associated(self, used_column_count: int, condition_count: int) -> float:
        """Return the significance needed by conditions on marginally significant columns.

        As in Benjamini and Hochberg's procedure, the requirement decreases as `condition_count`
        grows, and as `used_column_count` covers a larger fraction of those columns.
        """
        return _MARGIN + math.log(
            max(1, self.significant_count / used_column_count) / condition_count
        )
