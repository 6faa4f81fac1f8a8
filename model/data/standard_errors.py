"""Standard errors and confidence intervals of means over weighted or grouped rows.

The variance is the survey-sampling variance of a ratio of totals, computed between the independent
sampling units: the groups or, without groups, the rows. Intervals are Wilson's, using the effective
sample size that gives the same variance. All statistics are additive over partitions.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import TOLERANCE, Floats, Ints, sum_by_index
from ..core.dictionary_array import DictionaryArray
from ..core.hashing import factorize_hashes, mix_hashes
from .table import Block, Table

Z_95 = 1.959963984540054  # the normal quantile of a 95% interval
_BUCKET_BITS = 20  # bounds the data collected from a table, regardless of its group count
BUCKET_COUNT = 1 << _BUCKET_BITS


def compute_wilson_interval(
    proportion: float, sample_size: float, variance: float | None = None
) -> list[float]:
    """Return Wilson's 95% interval for a `proportion` observed in `sample_size` rows.

    `variance` is the variance of one row, for values that may lie strictly between 0 and 1.
    """
    z_squared_per_row = Z_95**2 / sample_size
    variance = proportion * (1 - proportion) if variance is None else variance
    half_width = math.sqrt(max(0.0, z_squared_per_row * variance) + z_squared_per_row**2 / 4)
    low, high = (
        (proportion + z_squared_per_row / 2 + side * half_width) / (1 + z_squared_per_row)
        for side in (-1, 1)
    )
    return [max(0.0, min(low, proportion)), min(1.0, max(high, proportion))]


def assign_group_buckets(group: Ints) -> Ints:
    """Hash each group to an index below `BUCKET_COUNT`. Groups that collide act as one group."""
    return (_hash_keys(group) >> np.uint64(64 - _BUCKET_BITS)).view(np.int64)


def _hash_keys(keys: Ints) -> Ints:
    return mix_hashes(np.zeros(len(keys), np.uint64), keys)


class KeyedTotals(NamedTuple):
    """Sums by key, for keys too sparse to index an array."""

    keys: Ints
    """Distinct and ascending."""
    sums: Floats
    """(terms, keys)."""

    @staticmethod
    def from_terms(keys: Ints, *terms: Floats) -> "KeyedTotals":
        key_ids, first_indices = factorize_hashes(_hash_keys(keys))
        order = np.argsort(keys[first_indices])
        totals = np.array(
            [sum_by_index(key_ids, term, len(first_indices))[order] for term in terms]
        )
        return KeyedTotals(keys[first_indices][order], totals)

    @staticmethod
    def merge_totals(partials: Sequence["KeyedTotals"]) -> "KeyedTotals":
        if len(partials) == 1:
            return partials[0]
        keys = np.concatenate([totals.keys for totals in partials])
        return KeyedTotals.from_terms(
            keys, *np.concatenate([totals.sums for totals in partials], axis=1)
        )


class Moments(NamedTuple):
    """The sums that determine a weighted mean and its variance. Fields may be arrays of them."""

    row_count: Any
    weight: Any
    total: Any
    """The sum of weight times value."""
    squares: Any
    """The sum of weight times squared value."""
    squared_weights: Any
    """Summed over rows. The next three are summed over units, from each unit's weight and total."""
    unit_weights_squared: Any
    unit_products: Any
    unit_totals_squared: Any

    @staticmethod
    def average_repeats(folds: Sequence["Moments"], repeat_count: int) -> "Moments":
        """Sum `folds` and divide by `repeat_count`: repeats reuse the rows, so add no evidence."""
        return Moments(*(np.sum(folds, axis=0) / repeat_count).tolist())

    @property
    def standard_error(self) -> float:
        return math.sqrt(self._compute_scaled_variance()) / self.weight

    @property
    def effective_unit_count(self) -> float:
        """The equivalent number of sampling units of equal weight."""
        return float(self.weight**2 / self.unit_weights_squared)

    @property
    def margin(self) -> float:
        """The half-width of Student's 95% interval for the mean. It needs at least two units."""
        correction = (
            1.0
            if self._is_grouped
            else _compute_small_sample_correction(max(2.0, self.effective_unit_count))
        )
        return Z_95 * self.standard_error * math.sqrt(correction)

    @property
    def _is_grouped(self) -> Any:
        return self.unit_weights_squared > self.squared_weights * (1 + TOLERANCE)

    @property
    def row_variance(self) -> Any:
        return np.maximum(0.0, self.squares / self.weight - (self.total / self.weight) ** 2)

    def _compute_scaled_variance(self) -> Any:
        """Return the variance of the mean, multiplied by the squared total weight."""
        mean = self.total / self.weight
        variance = self.unit_totals_squared - 2 * mean * self.unit_products
        variance = variance + mean**2 * self.unit_weights_squared
        if np.any(is_grouped := self._is_grouped):
            group_count = self.weight**2 / self.unit_weights_squared
            # One group gives no between-group variance, so assume that its rows are perfectly
            # correlated.
            correlated_variance = self.row_variance * self.unit_weights_squared
            group_variance = np.where(
                group_count < 2,
                correlated_variance,
                variance * _compute_small_sample_correction(np.fmax(2.0, group_count)),
            )
            variance = np.where(is_grouped, group_variance, variance)
        # Kish's variance is a lower bound, since a sample often lacks the few rows of large weight.
        return np.maximum(variance, self.row_variance * self.squared_weights)

    def compute_effective_size(self, low: float = 0.0, span: float = 1.0) -> Any:
        """Return the effective sample size for independent values of `low` or `low + span`."""
        proportion = (self.total / self.weight - low) / span
        # Add one pseudo-row that differs by the full span, together with its whole unit. Then a
        # sample with no errors, or no costly ones, still has a nonzero variance.
        row_weight = self.weight / self.row_count
        unit_weight = self.unit_weights_squared / self.weight
        binomial_variance = (
            self.weight * np.maximum(0.0, proportion * (1 - proportion)) + row_weight
        )
        return (
            self.weight
            * binomial_variance
            / (self._compute_scaled_variance() / span**2 + row_weight * unit_weight)
        )

    def compute_interval(self, low: float = 0.0, high: float = 1.0) -> list[float]:
        """Return the 95% interval of the mean of values that lie between `low` and `high`."""
        mean, span = self.total / self.weight, high - low
        if not span:
            return [mean, mean]
        proportion = min(1.0, max(0.0, (mean - low) / span))
        lower, upper = compute_wilson_interval(
            proportion, float(self.compute_effective_size(low, span))
        )
        if (variance := float(self.row_variance)) > TOLERANCE * span**2 / self.row_count:
            # Many small values mask how few large ones were observed, so widen the upper end.
            sample_size = variance / self.standard_error**2
            upper = max(
                upper, compute_wilson_interval(proportion, sample_size, variance / span**2)[1]
            )
        return [low + span * lower, low + span * upper]


def _compute_small_sample_correction(group_count: Any) -> Any:
    """Return the Student's t factor for a variance estimated from `group_count` groups."""
    from scipy.special import stdtrit

    return group_count / (group_count - 1) * (stdtrit(group_count - 1, 0.975) / Z_95) ** 2


class SamplingDesign(NamedTuple):
    """The repeats, sampling weights and groups of rows.

    A probabilistic row is represented as several rows, among which its repeats are divided.
    """

    repeats: Floats
    weight: Floats | None
    group: Ints | None

    @staticmethod
    def from_block(block: Block) -> "SamplingDesign":
        return SamplingDesign(block.repeats, block.weight, block.group)

    @property
    def is_simple(self) -> bool:
        """Whether all rows are independent and equally weighted (a simple random sample)."""
        return self.weight is None and self.group is None

    @property
    def sample_weight(self) -> Floats:
        return self.repeats if self.weight is None else self.repeats * self.weight

    @property
    def squared_weights(self) -> Floats:
        return self.repeats if self.weight is None else self.repeats * self.weight**2

    def select_rows(self, rows: Ints, fraction: Floats) -> "SamplingDesign":
        """Return the design of `rows`, with their repeats multiplied by `fraction`."""
        weight, group = (
            None if array is None else array[rows] for array in (self.weight, self.group)
        )
        return SamplingDesign(self.repeats[rows] * fraction, weight, group)


def compute_weight_effect(table: Table) -> float:
    """Return Kish's design effect: how many weighted rows are equivalent to one unweighted row."""
    weight, squares = np.sum(table.blocks.map(_sum_weights), axis=0).tolist()
    # Round, so that the result does not depend on summation order.
    return round(table.rows * squares / weight**2, 6)


def _sum_weights(block: Block) -> tuple[float, float]:
    return float(block.mass.sum()), float(SamplingDesign.from_block(block).squared_weights.sum())


class MeanSample(NamedTuple):
    """Value sums of some partitions. Other partitions may contain more rows of the same groups."""

    ungrouped: Moments
    groups: KeyedTotals | None
    """Each group's weight and total."""

    @staticmethod
    def from_values(values: Floats, design: SamplingDesign) -> "MeanSample":
        sample_weight, squared_weights = design.sample_weight, design.squared_weights
        total, product = sample_weight * values, squared_weights * values
        row_terms = design.repeats, sample_weight, total, total * values, squared_weights
        unit_terms = squared_weights, product, product * values  # each row is a unit
        groups = (
            None
            if design.group is None
            else KeyedTotals.from_terms(assign_group_buckets(design.group), sample_weight, total)
        )
        return MeanSample(
            Moments(*(float(term.sum()) for term in (*row_terms, *unit_terms))), groups
        )

    @staticmethod
    def merge_samples(samples: Sequence["MeanSample"]) -> "MeanSample":
        groups = [sample.groups for sample in samples if sample.groups is not None]
        moments = Moments.average_repeats([sample.ungrouped for sample in samples], 1)
        return MeanSample(moments, KeyedTotals.merge_totals(groups) if groups else None)

    def compute_moments(self) -> Moments:
        if self.groups is None:
            return self.ungrouped
        weight, total = self.groups.sums
        return self.ungrouped._replace(
            unit_weights_squared=float((weight * weight).sum()),
            unit_products=float((weight * total).sum()),
            unit_totals_squared=float((total * total).sum()),
        )


def compute_design_effects(
    design: SamplingDesign, subset: Ints, label: Ints, shape: tuple[int, int]
) -> Floats:
    """Return the design effect of each label's proportion in each subset.

    The result has `shape`, which is (subsets, labels).
    """
    if design.is_simple:
        return np.ones(shape)
    subset_count, label_count = shape
    cell, sample_weight = subset.astype(np.int64) * label_count + label, design.sample_weight

    def sum_by_subset(index: Ints, terms: Floats) -> Floats:
        return sum_by_index(index, terms, subset_count)[:, None]

    def sum_by_cell(index: Ints, terms: Floats) -> Floats:
        return sum_by_index(index, terms, subset_count * label_count).reshape(shape)

    squared_weights = sum_by_subset(subset, design.squared_weights)
    if design.group is None:
        unit_sums = squared_weights, *[sum_by_cell(cell, design.squared_weights)] * 2
    else:
        bucket = assign_group_buckets(design.group)
        keys, [total] = KeyedTotals.from_terms(cell * BUCKET_COUNT + bucket, sample_weight)
        cells = keys // BUCKET_COUNT
        unit_keys = cells // label_count * BUCKET_COUNT + keys % BUCKET_COUNT
        unit, [weight] = KeyedTotals.from_terms(unit_keys, total)
        unit_sums = (
            sum_by_subset(unit // BUCKET_COUNT, weight**2),
            sum_by_cell(cells, total * weight[unit.searchsorted(unit_keys)]),
            sum_by_cell(cells, total**2),
        )
    row_counts = sum_by_subset(subset, design.repeats)
    label_weights = sum_by_cell(cell, sample_weight)
    with np.errstate(invalid="ignore", divide="ignore"):  # a subset may have no rows
        moments = Moments(
            row_counts,
            sum_by_subset(subset, sample_weight),
            label_weights,
            label_weights,
            squared_weights,
            *unit_sums,
        )
        return np.fmax(1.0, row_counts / moments.compute_effective_size())


def compute_class_design_effects(
    design: SamplingDesign,
    subset: Ints,
    subset_count: int,
    target: DictionaryArray,
    classes: Sequence[str],
) -> Floats:
    """Return the design effect of each class's rate, among rows whose target is in `classes`."""
    row, item = target.expand_entries()
    class_index = target.get_value_indices(classes, -1, -1)[item]
    is_listed = class_index >= 0
    return compute_design_effects(
        design.select_rows(row[is_listed], target.fractions[item[is_listed]]),
        subset[row[is_listed]],
        class_index[is_listed],
        (subset_count, len(classes)),
    )
