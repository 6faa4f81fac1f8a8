"""Remove from a rule's statistics the selection bias of a condition with a large set of values.

The set's values were selected using their own rows' targets, so part of its contrast is noise. That
fraction is about its expected gain by chance divided by its total significance.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints, sum_by_index
from ..data.column import Column
from ..data.condition import Condition
from ..statistics.significance import (
    SMALL_SET_PENALTY,
    compare_class_counts,
    compare_means,
    compute_set_penalty,
)
from ..statistics.target_statistics import RegressionStatistics

# On noise, the best set of half the values gains 1/π nats per value; the penalty is 0.77.
_GAIN_BY_CHANCE = 0.41
_NEGLIGIBLE_DISCOUNT = 0.24  # below it, under a seventh of the variance among values is noise
_MAX_SHIFT = 0.25  # in units of the rule's standard deviation


def estimate_set_bias(
    rules: Sequence[Sequence[Condition]],
    columns: Sequence[Column],
    discounts: Mapping[str, float] = {},
) -> Floats:
    """Return each rule's log-likelihood gain, in nats, expected by chance from its large sets.

    `discounts` maps a column to the result of `compute_set_discount`.
    """
    value_counts = {column.name: column.value_count for column in columns if not column.levels}
    sets = [
        (index, value_counts[condition.column], len(condition.values))
        for index, conditions in enumerate(rules)
        for condition in conditions
        if len(condition.values) > 1 and condition.column in value_counts
        if discounts.get(condition.column, 1) > _NEGLIGIBLE_DISCOUNT
    ]
    indices, value_count, set_size = np.array(sets, np.float64).reshape(-1, 3).T
    excess = np.maximum(compute_set_penalty(value_count, set_size) - SMALL_SET_PENALTY, 0)
    return _GAIN_BY_CHANCE * sum_by_index(indices.astype(np.intp), excess, len(rules))


class SetShrinker(NamedTuple):
    """Shrinks (rules or nodes, statistics) arrays of class counts or regression moments.

    The amount removed from one rule goes to others in proportion to their variance, as under
    exponential tilting. So the total is preserved, and a rule with low variance barely changes.
    """

    rows_per_weight: float
    bounds: tuple[float, float] | None = None
    """The bounds of a numeric target, relative to the target offset. None for classification."""

    def shrink_list(self, statistics: Floats, biases: Floats) -> Floats:
        """Shrink each rule and the rules after it towards each other."""
        dispersion = self._get_weight(statistics) * self._compute_variances(statistics)
        later_statistics, later_dispersion = (
            np.cumsum(array[::-1], axis=0)[::-1] - array for array in (statistics, dispersion)
        )
        shifts = self._compute_shifts(statistics, later_statistics, biases)
        tilts = shifts / np.where(later_dispersion > 0, later_dispersion, np.inf)
        return self._apply_shifts(statistics, shifts - dispersion * (tilts.cumsum(axis=0) - tilts))

    def shrink_tree(
        self, statistics: Floats, biases: Floats, parent: Ints, levels: Sequence[slice]
    ) -> Floats:
        """Shrink each node towards its parent, and propagate the shift to its descendants."""
        siblings = statistics[np.maximum(parent, 0)] - statistics
        shifts = self._compute_shifts(statistics, siblings, biases)
        dispersion = self._get_weight(statistics) * self._compute_variances(statistics)
        child_dispersion = np.zeros(dispersion.shape)
        np.add.at(child_dispersion, parent[1:], dispersion[1:])
        for level in levels[1:]:
            parents = parent[level]
            shifts[level] += (
                shifts[parents] * dispersion[level] / np.maximum(child_dispersion[parents], 1e-300)
            )
        return self._apply_shifts(statistics, shifts)

    def _get_weight(self, statistics: Floats) -> Floats:
        return statistics[:, :1] if self.bounds else statistics.sum(axis=1, keepdims=True)

    def _get_means(self, statistics: Floats) -> Floats:
        """Return (rules, outputs): the target mean, or each class's proportion."""
        totals = statistics[:, 1:2] if self.bounds else statistics
        return totals / np.maximum(self._get_weight(statistics), 1e-300)

    def _compute_variances(self, statistics: Floats) -> Floats:
        means = self._get_means(statistics)
        return (
            RegressionStatistics(statistics).variance[:, None]
            if self.bounds
            else means * (1 - means)
        )

    def _compute_shifts(self, inside: Floats, outside: Floats, biases: Floats) -> Floats:
        """Return the change in the totals of `inside` for shrinkage towards `inside + outside`."""
        outside = outside if self.bounds else np.maximum(outside, 0)
        pool = inside + outside
        compare = compare_means if self.bounds else compare_class_counts
        test = compare(inside * self.rows_per_weight, outside * self.rows_per_weight)
        # Scale by the unexplained variance: a set that leaves no noise has no selection bias.
        inside_error, outside_error, pooled_error = (
            (self._get_weight(sample) * self._compute_variances(sample)).sum(axis=1)
            for sample in (inside, outside, pool)
        )
        biases = biases * (inside_error + outside_error) / np.maximum(pooled_error, 1e-300)
        shrinkage = biases / np.maximum(np.maximum(test.log_ratio, biases), 1e-300)
        gap = self._get_means(pool) - self._get_means(inside)
        return shrinkage[:, None] * gap * self._get_weight(inside)

    def _apply_shifts(self, statistics: Floats, shifts: Floats) -> Floats:
        """Add `shifts`, limiting each mean's to `_MAX_SHIFT` deviations and halfway to a bound."""
        weight, means = self._get_weight(statistics), self._get_means(statistics)
        lower, upper = self.bounds or (0.0, 1.0)
        distance = np.maximum(np.where(shifts < 0, means - lower, upper - means), 0)
        deviation = np.sqrt(np.maximum(self._compute_variances(statistics), 0))
        limits = weight * np.minimum(_MAX_SHIFT * deviation, distance / 2)
        if not self.bounds:
            return weight * self._get_means(statistics + shifts.clip(-limits, limits))
        # Scale all shifts by the same factor, which preserves the total.
        magnitudes = np.abs(shifts)
        scale = (limits / np.where(magnitudes > 0, magnitudes, np.inf)).min(
            where=magnitudes > 0, initial=1.0
        )
        return statistics + scale * shifts * np.array([0, 1, 0])
