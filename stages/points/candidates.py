"""The candidate conditions of a points model, and their screening within a set of samples.

Conditions come in pairs: condition `i ^ 1` is the negation of condition `i`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...model import Condition
from ...model.core.arrays import Flags, Floats, Ints, compute_offsets
from ...model.core.jit import allocating_kernel, find_lowest_bit
from ...model.statistics.significance import PENALTY_PER_VALUE, SMALL_SET_PENALTY
from ..shared.search.codes import Codebook, compute_set_length, compute_threshold_length
from .bitsets import pack_bits

# The quantiles of an ordered feature, and the maximum sets of each type for a category.
_MAX_SCREENED_CUTS = 24
_UNSCREENED_CUT_NATS = 2.0  # The extra description length of a cut that is not such a quantile.
# The bins by which a threshold may move in one round.
_SHIFTS = np.outer([1, 3, 8, 20], [-1, 1]).ravel()
# Added to each value of a category, so that one sample ranks below many.
_PRIOR_CURVATURE = 1.0


class ValueRanking(NamedTuple):
    """A categorical feature, and a z score for each of its values."""

    feature: int
    scores: Floats


class BinRanges(NamedTuple):
    """The first condition of each pair, as a range of one feature's bins in `order`."""

    feature: Ints
    low: Ints
    high: Ints
    """The range is `order[low:high]`."""
    or_missing: Flags
    screened: Flags
    """Whether screening evaluates it. The other cuts are reached by moving a threshold."""
    length: Floats
    """The description length, in nats."""


class CandidateConditions:
    def __init__(
        self,
        codebook: Codebook,
        gradient: Floats,
        hessian: Floats,
        rankings: Sequence[ValueRanking] = (),
    ) -> None:
        """`gradient` and `hessian` are those of the empty model; they order a category's values.

        Each of `rankings` adds the sets of another order, after all other conditions.
        """
        self.codebook, self.sample = codebook, codebook.sample
        self.searched = np.array(
            [*codebook.splittable, *(feature for feature, _ in rankings)], np.int64
        )
        scores = dict(enumerate((by_value for _, by_value in rankings), len(codebook.splittable)))
        features = self.sample.features
        self.bins = np.ascontiguousarray(
            self.sample.binned.bins[:, self.searched],
            np.uint16 if features.bin_counts.max() < 1 << 16 else np.uint32,
        )
        self.start = compute_offsets(features.bin_counts[self.searched] + 1)
        self.all_samples = pack_bits(np.ones(len(self.sample), bool))
        self._bits: dict[int, Ints] = {}
        self._bin_ranks: dict[int, Ints] = {}
        histogram = _build_histogram(self.bins, self.start, self.all_samples, gradient, hessian)
        orders, ranges = [], []
        for position, feature in enumerate(self.searched.tolist()):
            feature_sums = histogram[self.start[position] : self.start[position + 1] - 1]
            ordered = features.ordered[feature]
            if position in scores:
                feature_sums = np.column_stack(
                    [scores[position] * np.sqrt(feature_sums[:, 1]), feature_sums[:, 1]]
                )
            order, low, high, screened, length = (
                _list_threshold_ranges(feature_sums[:, 1])
                if ordered
                else _list_set_ranges(feature_sums)
            )
            orders += [order, [len(order)]]
            # One bit for the side of the missing values.
            length += math.log(2) * features.has_missing[feature]
            variants = [(low, high, np.zeros(len(low), bool), screened, length)]
            if features.has_missing[feature]:
                variants += [(low, high, np.ones(len(low), bool), screened, length)]
                variants += [([0], [0], [True], [True], [0.0])]
            ranges += [(np.full(len(variant[0]), position), *variant) for variant in variants]
        self.order = np.concatenate(orders) + self.start[:-1].repeat(np.diff(self.start))
        position, low, high, or_missing, screened, length = map(
            np.concatenate, zip(*ranges, strict=True)
        )
        factors = codebook.penalty_factors[self.searched[position]]
        self.selection_bias: Floats = (np.maximum(0, length - SMALL_SET_PENALTY) * factors).repeat(
            2
        )
        """The part of a large set's description length that its selection gains on noise."""
        length = (length + math.log(len(features))) * factors
        bin_offset = self.start[position]
        self.ranges = BinRanges(
            position, bin_offset + low, bin_offset + high, or_missing, screened, length
        )
        self.lengths: Floats = length.repeat(2)
        self.feature: Ints = self.searched[position].repeat(2)
        cumulative = np.append(0, histogram[self.order, 1].cumsum())
        self._pass_fractions = (
            cumulative[self.ranges.high] - cumulative[self.ranges.low]
        ) / hessian.sum()
        directions = [features.items[feature].column.direction for feature in self.searched]
        signs = np.array([(direction == "up") - (direction == "down") for direction in directions])[
            position
        ] * (high > 0)
        self.required_sign: Ints = np.column_stack([-signs, signs]).ravel()
        """The sign that a `direction` requires of a rule with this condition; 0 if either is
        allowed.
        """

    def get_passing_bins(self, condition: int) -> Flags:
        """Return a mask of the feature's bins that pass `condition`. The last bin is missing."""
        position, low, high, or_missing = (array[condition >> 1] for array in self.ranges[:4])
        passes = np.zeros(self.start[position + 1] - self.start[position], bool)
        passes[self.order[low:high] - self.start[position]] = True
        passes[-1] = or_missing
        return ~passes if condition & 1 else passes

    def get_bitsets(self, conditions: Ints) -> Ints:
        """Return (conditions, words): the bitset of the samples that pass each of `conditions`."""
        bitsets = [self._get_bitset(condition) for condition in conditions.tolist()]
        return np.array(bitsets, np.uint64).reshape(len(conditions), len(self.all_samples))

    def _get_bitset(self, condition: int) -> Ints:
        if condition not in self._bits:
            position, low, high, or_missing = (
                array.item(condition >> 1) for array in self.ranges[:4]
            )
            first, end = self.start[position : position + 2].tolist()
            if position not in self._bin_ranks:
                ranks = np.argsort(self.order[first:end]).astype(self.bins.dtype)
                self._bin_ranks[position] = ranks.take(self.bins[:, position])
            ranks = self._bin_ranks[position]
            passes = (ranks >= low - first) & (ranks < high - first)
            bits = pack_bits(passes | (ranks == end - first - 1) if or_missing else passes)
            self._bits |= {condition & ~1: bits, condition | 1: bits ^ self.all_samples}
        return self._bits[condition]

    def find_by_fraction(self, fraction: float) -> Ints:
        """Return each feature's simple condition whose pass rate is closest to `fraction`."""
        simple = np.flatnonzero(self.ranges.screened & (self.selection_bias[::2] == 0))
        feature = self.ranges.feature[simple]
        order = np.lexsort((np.abs(self._pass_fractions[simple] - fraction), feature))
        return 2 * simple[order[np.diff(feature[order], prepend=-1) > 0]]

    def find_neighbors(self, conditions: Ints) -> tuple[Ints, Ints]:
        """Find the conditions that differ from `conditions` by a threshold shift or a few values.

        Return each neighbour's index in `conditions`, and the neighbours.
        """
        moved = (conditions[:, None] + 2 * _SHIFTS).clip(
            conditions[:, None] & 1, len(self.feature) - 1
        )
        is_same_feature = self.feature[moved] == self.feature[conditions, None]
        return is_same_feature.nonzero()[0], moved[is_same_feature]

    def find_closest(self, condition: Condition) -> list[int]:
        """Return the candidates most similar to `condition`; none if its column is not searched."""
        closest = []
        for feature, code in self.codebook.encode_conditions([condition]):
            if feature in self.searched:
                position = np.argmax(self.searched == feature)
                passes = self.codebook.get_passing_bins(feature, code)
                pairs = np.flatnonzero(self.ranges.feature == position)
                low, high = (array[pairs] - self.start[position] for array in self.ranges[1:3])
                order = (
                    self.order[self.start[position] : self.start[position + 1]]
                    - self.start[position]
                )
                votes = np.where(passes[order], 1, -1)
                cumulative = compute_offsets(votes)
                agreement = (
                    cumulative[high] - cumulative[low] + votes[-1] * self.ranges.or_missing[pairs]
                )
                agreement = 2 * agreement - votes.sum()
                best = int(np.abs(agreement).argmax())
                closest.append(2 * int(pairs[best]) + int(agreement[best] < 0))
        return closest

    def screen_conditions(
        self, parents: Ints, gradient: Floats, hessian: Floats, penalties: Floats, ridge: float
    ) -> tuple[Ints, Floats]:
        """Return the best condition pair of each feature, and its approximate gain minus its
        penalty.

        Row 0 is for all samples. Each of `parents` then has two rows: for the samples that pass it,
        and for those that fail it.
        """
        total = _build_histogram(self.bins, self.start, self.all_samples, gradient, hessian)
        histograms = np.empty((1 + 2 * len(parents), *total.shape))
        histograms[0] = total
        for row, bits in enumerate(self.get_bitsets(parents)):
            # Only the smaller side is counted.
            larger = int(2 * np.bitwise_count(bits).sum() > len(self.bins))
            smaller = bits ^ self.all_samples if larger else bits
            side = _build_histogram(self.bins, self.start, smaller, gradient, hessian)
            histograms[1 + 2 * row + larger], histograms[2 + 2 * row - larger] = side, total - side
        return _find_best_ranges(
            histograms, self.order, self.start, self.ranges, penalties[::2].copy(), ridge
        )


def _list_threshold_ranges(sizes: Floats) -> tuple[Ints, Ints, Ints, Flags, Floats]:
    """Return an ordered feature's bin order, and the ranges that start at its lowest bin."""
    high = np.arange(1, len(sizes))
    screened = np.full(len(high), len(high) <= _MAX_SCREENED_CUTS)
    if len(high) > _MAX_SCREENED_CUTS:
        cumulative = sizes.cumsum()
        quantiles = cumulative.searchsorted(
            np.arange(1, _MAX_SCREENED_CUTS + 1) / (_MAX_SCREENED_CUTS + 1) * cumulative[-1]
        )
        screened[np.minimum(quantiles, len(high) - 1)] = True
    length = compute_threshold_length(int(screened.sum()) + 1) + _UNSCREENED_CUT_NATS * ~screened
    return np.arange(len(sizes)), np.zeros_like(high), high, screened, length


def _list_set_ranges(histogram: Floats) -> tuple[Ints, Ints, Ints, Flags, Floats]:
    """Return a category's values by increasing effect, and ranges of prefixes and single values."""
    value_count, (gradient, hessian) = len(histogram), histogram.T
    order = np.argsort(gradient / (hessian + _PRIOR_CURVATURE), kind="stable")
    high = np.arange(1, value_count)
    if len(high) > _MAX_SCREENED_CUTS:
        sizes = np.geomspace(1, value_count // 2, _MAX_SCREENED_CUTS // 2).round().astype(np.int64)
        cumulative = histogram[order].cumsum(axis=0)
        sides = np.array([cumulative, cumulative[-1] - cumulative])[:, :-1]
        best = 1 + (sides[..., 0] ** 2 / (sides[..., 1] + _PRIOR_CURVATURE)).sum(axis=0).argmax()
        high = np.unique([*sizes, *(value_count - sizes), best])
    gains = (gradient**2 / (hessian + _PRIOR_CURVATURE))[order[1:-1]]
    singles = 1 + np.sort(np.argsort(-gains, kind="stable")[:_MAX_SCREENED_CUTS])
    low, high = np.append(np.zeros_like(high), singles), np.append(high, singles + 1)
    sizes = np.minimum(high - low, value_count - (high - low)).tolist()
    length = [
        compute_set_length(value_count, size) + PENALTY_PER_VALUE * (size - 1) for size in sizes
    ]
    return order, low, high, np.ones(len(low), bool), np.array(length)


@allocating_kernel
def _build_histogram(
    bins: Ints, start: Ints, bits: Ints, gradient: Floats, hessian: Floats
) -> Floats:
    """Return (bins of all features, 2): the derivative sums over the samples of `bits`."""
    histogram = np.zeros((start[-1], 2))
    for w in range(len(bits)):
        word = bits[w]
        while word:
            sample = np.uint64(64 * w + find_lowest_bit(word))
            word &= word - np.uint64(1)
            sample_gradient, sample_hessian = gradient[sample], hessian[sample]
            for f in range(bins.shape[1]):
                index = np.uint64(start[f] + bins[sample, f])
                histogram[index, 0] += sample_gradient
                histogram[index, 1] += sample_hessian
    return histogram


@allocating_kernel
def _find_best_ranges(
    histograms: Floats, order: Ints, start: Ints, ranges: BinRanges, penalties: Floats, ridge: float
) -> tuple[Ints, Floats]:
    """Return, for each histogram and feature, the best condition and its gain minus its penalty."""
    shape = len(histograms), len(start) - 1
    best, net_gain = np.zeros(shape, np.int64), np.full(shape, -np.inf)
    cumulative = np.zeros((len(order) + 1, 2))
    for row in range(len(histograms)):
        for index in range(len(order)):
            cumulative[index + 1, 0] = cumulative[index, 0] + histograms[row, order[index], 0]
            cumulative[index + 1, 1] = cumulative[index, 1] + histograms[row, order[index], 1]
        total_g, total_h = cumulative[start[1], 0], cumulative[start[1], 1]
        for pair in range(len(penalties)):
            if ranges.screened[pair]:
                feature = ranges.feature[pair]
                g = cumulative[ranges.high[pair], 0] - cumulative[ranges.low[pair], 0]
                h = cumulative[ranges.high[pair], 1] - cumulative[ranges.low[pair], 1]
                if ranges.or_missing[pair]:
                    g += histograms[row, start[feature + 1] - 1, 0]
                    h += histograms[row, start[feature + 1] - 1, 1]
                gain = g**2 / (h + ridge) + (total_g - g) ** 2 / (total_h - h + ridge)
                gain = (gain - total_g**2 / (total_h + ridge)) / 2 - penalties[pair]
                if gain > net_gain[row, feature]:
                    best[row, feature], net_gain[row, feature] = 2 * pair, gain
    return best, net_gain
