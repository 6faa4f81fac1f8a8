"""Encode a condition for the search as a feature index and one integer, its *code*.

A feature's *slots* are the sample sets from which its conditions are built. For a low-cardinality
category they are its values, and the code is a mask with one bit per value that passes. Any other
feature is *indexed*: the code is `slot * SLOT_STRIDE`, plus `NEGATED` for the samples outside that
slot. An ordered feature's slot `i` holds bins 0 to `i`, and a high-cardinality category's slot
holds one of its `ValueSets`. In both forms, `OR_MISSING` lets missing values pass.
"""

import math
from collections.abc import Container, Iterable, Iterator
from functools import cached_property

import numpy as np

from ....model import Condition
from ....model.core.arrays import Flags, Floats, Ints
from .missing_sides import get_missing_sides
from .sample import SearchSample
from .value_sets import ValueSets

OR_MISSING, NEGATED, SLOT_STRIDE = 1, 2, 4
MAX_MASK_VALUES = 61  # Bit 0 of a mask is OR_MISSING.


class Codebook:
    """Translates between codes, the sample's bins, and conditions."""

    def __init__(self, sample: SearchSample, fixed_conditions: Iterable[Condition] = ()) -> None:
        """`fixed_conditions` are those of the rules that `keep_rules` retains."""
        self.sample, features = sample, sample.features
        self.indexed: Flags = features.ordered | (features.bin_counts > MAX_MASK_VALUES)
        self.splittable = np.flatnonzero(features.bin_counts + features.has_missing > 1)
        # `sample.evidence` is that of the feature with the lowest design effect, so the description
        # lengths of the others are scaled up.
        self.penalty_factors = sample.design_effects / sample.design_effects.min()
        self.value_sets = {
            f: ValueSets(
                int(features.bin_counts[f]),
                sample.get_bins(f),
                sample,
                sample.set_discounts.get(f, 1),
            )
            for f in np.flatnonzero(self.indexed & ~features.ordered).tolist()
        }
        self.fixed_sides = self.find_missing_sides(fixed_conditions)

    def find_missing_sides(self, conditions: Iterable[Condition]) -> Ints:
        """Return, by feature, the flags of the sides on which `conditions` pass missing values."""
        sides = np.zeros(len(self.sample.features), np.int64)
        for condition in conditions:
            feature = self.find_feature(condition) if condition.or_missing else None
            if feature is not None and self.sample.features.ordered[feature]:
                for _, code in self.encode_conditions([condition]):
                    sides[feature] |= get_missing_sides(self.get_passing_bins(feature, code))
        return sides

    def restrict_columns(self, columns: Container[str]) -> None:
        """Restrict the search to the features of `columns`."""
        items = self.sample.features.items
        allowed = [f for f in self.splittable.tolist() if items[f].column.name in columns]
        self.splittable = np.array(allowed, np.int64)

    def count_slots(self) -> Ints:
        """Return each feature's current slot count. Encoding a new value set adds a slot."""
        slot_counts = self.sample.features.bin_counts.copy()
        slot_counts[list(self.value_sets)] = [
            len(sets.members) for sets in self.value_sets.values()
        ]
        return slot_counts

    def encode_set(self, feature: int, bins: list[int], negated: bool = False) -> int:
        """Return the code that passes the categories in `bins` or, if `negated`, all others."""
        if feature in self.value_sets:
            slot, is_complement = self.value_sets[feature].add_set(np.array(bins, np.int64))
            return slot * SLOT_STRIDE + NEGATED * (is_complement != negated)
        mask = sum({2 << b for b in bins})
        return mask ^ ((2 << int(self.sample.features.bin_counts[feature])) - 2) * negated

    def get_passing_bins(self, feature: int, code: int) -> Flags:
        """Return a mask of the bins of `feature` that pass `code`. The last bin is missing."""
        bins = np.arange(self.sample.features.bin_counts[feature])
        if not self.indexed[feature]:
            passes = code >> (bins + 1) & 1 > 0
        elif feature in self.value_sets:
            passes = np.isin(bins, self.value_sets[feature].members[code // SLOT_STRIDE]) != bool(
                code & NEGATED
            )
        else:
            passes = (bins <= code // SLOT_STRIDE) != bool(code & NEGATED)
        return np.append(passes, bool(code & OR_MISSING))

    def compute_description_lengths(self, searched: Ints) -> Floats:
        """Return the description length in nats of every condition on the `searched` features.

        The order is that of `AnnealingProblem.penalties`.
        """
        features, lengths = self.sample.features, [np.empty(0)]
        for feature in searched.tolist():
            bin_count = int(features.bin_counts[feature])
            if features.ordered[feature]:
                lengths.append(np.full(bin_count + 1, compute_threshold_length(bin_count)))
            else:
                set_sizes = (
                    [0, *map(len, self.value_sets[feature].members)]
                    if feature in self.value_sets
                    else range(bin_count + 1)
                )
                lengths.append(
                    np.array([compute_set_length(bin_count, size) for size in set_sizes])
                )
        factors = self.penalty_factors[searched].repeat(self.count_slots()[searched] + 1)
        return (np.concatenate(lengths) + math.log(len(features))) * factors

    def compute_description_length(
        self, condition: Condition, earlier: Iterable[Condition] = ()
    ) -> float:
        """Return the nats to encode `condition`, for rows that pass the merged conditions
        `earlier`.
        """
        features, feature = self.sample.features, self.find_feature(condition)
        if feature is None:
            return math.log(len(features))
        bin_count, set_size = int(features.bin_counts[feature]), len(condition.values)
        if features.ordered[feature]:
            return self.penalty_factors[feature] * (
                math.log(len(features)) + compute_threshold_length(bin_count)
            )
        for previous in earlier:
            if previous.column == condition.column and previous.values:
                bin_count = (
                    len(previous.values)
                    if previous.op == "in"
                    else bin_count - len(previous.values)
                )
        return self.penalty_factors[feature] * (
            math.log(len(features)) + compute_set_length(max(bin_count, set_size), set_size)
        )

    def get_max_design_effect(self, rules: Iterable[Iterable[Condition]]) -> float:
        """Return the largest design effect of the features in `rules`, or of all if it has none."""
        used = [
            feature
            for rule in rules
            for condition in rule
            if (feature := self.find_feature(condition)) is not None
        ]
        return float(self.sample.design_effects[used or slice(None)].max())

    def encode_conditions(self, conditions: Iterable[Condition]) -> Iterator[tuple[int, int]]:
        """Yield the closest (feature, code) pairs to `conditions`, skipping those without a
        feature.
        """
        for condition in conditions:
            if (feature := self.find_feature(condition)) is not None:
                missing_flag = OR_MISSING * (condition.passes_missing and not condition.is_sentinel)
                yield from (
                    (feature, code + missing_flag)
                    for code in self._encode_condition(feature, condition)
                )

    def _encode_condition(self, index: int, condition: Condition) -> list[int]:
        feature, op = self.sample.features.items[index], condition.op
        last_bin = feature.bin_count - 1
        if feature.ordered and op in ("missing", "present"):
            return [last_bin * SLOT_STRIDE + NEGATED * (op == "missing")]
        if feature.tag is not None:
            return [2 if op in ("has", "=") else 4]
        if feature.edges is None:
            bin_by_value = self._value_bins[index]
            bins = [bin_by_value[value] for value in condition.values if value in bin_by_value]
        elif condition.bound:
            cut_bin = int(feature.edges.searchsorted(condition.cut, side="right")) - 1
            return [max(0, cut_bin) * SLOT_STRIDE + NEGATED * condition.is_lower_bound]
        else:
            bins = [int(feature.edges.searchsorted(condition.value))]
        negated = op in ("not in", "!=", "present")
        if not feature.ordered:
            return [self.encode_set(index, bins, negated)]
        if negated or not bins:  # This is not a single interval.
            return []
        lower_bound = [(min(bins) - 1) * SLOT_STRIDE + NEGATED] if min(bins) else []
        return lower_bound + ([max(bins) * SLOT_STRIDE] if max(bins) < last_bin else [])

    def find_feature(self, condition: Condition) -> int | None:
        tag = condition.value if condition.op in ("has", "lacks") or condition.is_sentinel else None
        return self._feature_indices.get((condition.column, tag))

    @cached_property
    def _feature_indices(self) -> dict[tuple[str, str | float | None], int]:
        return {
            (
                feature.column.name,
                feature.sentinel.value if feature.sentinel else feature.tag,
            ): index
            for index, feature in enumerate(self.sample.features.items)
        }

    @cached_property
    def _value_bins(self) -> list[dict[str, int]]:
        items = self.sample.features.items
        return [{} if f.tag else {v: i for i, v in enumerate(f.column.values)} for f in items]

    def decode_bins(self, index: int, passes: Flags, is_affected: Flags) -> list[Condition]:
        """Return the conditions on feature `index` that pass the bins marked in `passes`.

        `is_affected` marks the samples whose match depends on these conditions.
        """
        feature = self.sample.features.items[index]
        name, or_missing = feature.column.name, bool(passes[-1]) and feature.column.has_missing
        inside, outside = (np.flatnonzero(passes[:-1] == side).tolist() for side in (True, False))
        if not inside or not outside:
            return [Condition(name, "present" if inside else "missing")]
        if not feature.column.numeric:
            negated = not feature.ordered and len(outside) < len(inside)
            return [feature.build_condition(outside if negated else inside, or_missing, negated)]
        bins = self.sample.get_bins(index)[is_affected]

        def compute_threshold(cut_bin: int) -> float:
            """Return a threshold in the gap that the affected samples leave after `cut_bin`."""
            lower = bins[bins <= cut_bin]
            upper = bins[(bins > cut_bin) & (bins < feature.bin_count)]
            gap = (
                (lower.max(), upper.min()) if len(lower) and len(upper) else (cut_bin, cut_bin + 1)
            )
            return feature.compute_threshold(*gap)

        low, high = inside[0], inside[-1]
        lower_bound = (
            [Condition(name, ">", compute_threshold(low - 1), (), or_missing)] if low else []
        )
        upper_bound = (
            [] if passes[-2] else [Condition(name, "<=", compute_threshold(high), (), or_missing)]
        )
        return lower_bound + upper_bound


def compute_threshold_length(bin_count: int) -> float:
    """Return the nats to encode a cut among `bin_count` bins, and which side of it passes."""
    return math.log(2 * max(1, bin_count - 1))


def compute_set_length(value_count: int, set_size: int) -> float:
    """Return the nats to encode a set: its values, whether it is negated, and its size.

    Smaller sets are cheaper.
    """
    log_subsets = (
        math.lgamma(value_count + 1)
        - math.lgamma(set_size + 1)
        - math.lgamma(value_count - set_size + 1)
    )
    return log_subsets + math.log((2 if value_count > 2 else 1) * max(1, set_size) ** 2)
