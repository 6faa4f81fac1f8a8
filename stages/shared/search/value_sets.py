"""The candidate value sets of a category that has too many values to search all subsets."""

import numpy as np

from ....model.core.arrays import Floats, Ints, sum_by_index
from ....model.statistics.significance import (
    compare_class_counts,
    compare_means,
    compute_set_penalty,
    select_sets,
)
from .sample import SearchSample

# Values are ranked by their proportion of each of this many most frequent classes, and of the
# rarest.
_RANKED_CLASSES = 4
# Classes that get the set of values in which they are the majority; no list has more rules.
_MAX_MAJORITY_SETS = 200
_SIZE_RATIO = 1.3  # Between the sizes of consecutive ranked sets.
# Pseudo-samples added to each value at the class priors, so that one sample ranks below many.
_PRIOR_SAMPLES = 2


class ValueSets:
    """Each set is stored as itself or its complement, whichever is smaller.

    Slot 0 is the empty set, for conditions on missing values alone.
    """

    def __init__(self, value_count: int, bins: Ints, sample: SearchSample, discount: float) -> None:
        """Add the significant sets of values, ranked by class proportion or mean."""
        self.value_count = value_count
        self.members: list[Ints] = []
        self._slots: dict[bytes, int] = {}
        self.add_set(np.empty(0, np.int64))
        self._evidence = sample.evidence
        self._sample_counts = sum_by_index(bins, None, value_count + 1)
        self._discount = discount
        self._compare = compare_class_counts if sample.target_values is None else compare_means
        if sample.target_values is None:
            self._add_class_sets(bins, sample.labels, sample.class_sizes)
        else:
            scores = sample.scores
            excess = sum_by_index(
                bins, sample.target_values - sample.target_values.mean(), value_count + 1
            )
            moments = np.column_stack(
                [sum_by_index(bins, scores**power, value_count + 1) for power in range(3)]
            )
            self._add_ranked_sets(excess, moments)
            self._add_ranked_sets(-excess, moments)

    def _add_ranked_sets(self, excess: Floats, statistics: Floats) -> None:
        """Add nested sets of the values with the highest `excess` per sample."""
        excess = (excess / (self._sample_counts + _PRIOR_SAMPLES))[:-1]
        ranked = np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 0)]
        sizes = self._select_prefixes(ranked, statistics)
        # Adjacent slots hold nested sets, so the search can shift them like a threshold.
        largest = sizes.max(initial=0)
        steps = _SIZE_RATIO ** np.arange(np.log(largest + 1) / np.log(_SIZE_RATIO))
        for size in np.intersect1d(np.append(steps.round(), largest), sizes).astype(int).tolist():
            self.add_set(ranked[:size])

    def _select_prefixes(self, ranked: Ints, statistics: Floats) -> Ints:
        """Return the lengths of the prefixes of `ranked` that are significant as sets.

        `statistics` has one row per bin.
        """
        sizes = np.arange(1, len(ranked) + 1)
        if not len(ranked):
            return sizes
        statistics = statistics * self._evidence
        inside = statistics[ranked].cumsum(axis=0)
        net_significance = self._compare(inside, statistics.sum(axis=0) - inside).significance
        net_significance -= self._discount * compute_set_penalty(
            np.count_nonzero(self._sample_counts), sizes
        )
        return sizes[select_sets(net_significance, sizes, np.array([0, len(sizes)]))]

    def _add_class_sets(self, bins: Ints, labels: Ints, class_sizes: Ints) -> None:
        def count_class(label: int) -> Floats:
            """Return (bins, 2): the sample counts of class `label` and of the other classes."""
            class_counts = sum_by_index(bins[labels == label], None, self.value_count + 1)
            return np.column_stack([class_counts, self._sample_counts - class_counts])

        by_size = np.argsort(-class_sizes, kind="stable")[: np.count_nonzero(class_sizes)].tolist()
        for label in dict.fromkeys(by_size[:_RANKED_CLASSES] + by_size[-1:]):
            counts = count_class(label)
            self._add_ranked_sets(
                counts[:, 0] - self._sample_counts * class_sizes[label] / len(bins), counts
            )
        pairs, pair_counts = np.unique(bins * len(class_sizes) + labels, return_counts=True)
        value, label = np.divmod(
            pairs[np.lexsort((-pair_counts, pairs // len(class_sizes)))], len(class_sizes)
        )
        is_majority = (np.diff(value, prepend=-1) > 0) & (value < self.value_count)
        for majority_class in by_size[:_MAX_MAJORITY_SETS]:
            counts = count_class(majority_class)
            values = value[is_majority & (label == majority_class)]
            ranked = values[np.argsort(-counts[values, 0], kind="stable")]
            self.add_set(ranked[: self._select_prefixes(ranked, counts).max(initial=0)])

    def add_set(self, bins: Ints) -> tuple[int, bool]:
        """Return the slot of `bins`, adding it if new, and whether it holds the complement."""
        members = np.unique(bins).astype(np.int64)
        negated = 2 * len(members) > self.value_count
        if negated:
            members = np.setdiff1d(np.arange(self.value_count), members, assume_unique=True)
        slot = self._slots.setdefault(members.tobytes(), len(self.members))
        if slot == len(self.members):
            self.members.append(members)
        return slot, negated
