"""Significance tests that reject splits which score well only through selection bias."""

import numpy as np

from ....model.core.arrays import Flags, Floats, Ints, expand_segment_ids, gather_segments
from ....model.statistics.significance import (
    ColumnScreen,
    compute_set_penalty,
    compute_threshold_penalty,
    select_sets,
)
from .candidates import get_grouping_sizes
from .features import Features
from .targets import TreeTarget


def find_biased_groupings(
    target: TreeTarget, classes: Ints | None, counts: Floats, split_codes: Ints, start: Ints,
    segments: Ints, value_counts: Ints,
) -> Ints:  # fmt: skip
    """Return the indices of the candidates to reject, among those of high-cardinality `segments`.

    A grouping is made by sorting the values by their own rows' targets, so on noise its score grows
    with the number of values, until it exceeds that of every real split.

    `counts` is (candidates, 2, statistics), and `start` has each segment's first candidate.
    `classes` has the indices of the classes in `counts`, or is None if it has all.
    """
    offsets, candidates = gather_segments(start, segments)
    segment = expand_segment_ids(offsets)
    sizes = get_grouping_sizes(split_codes[candidates])
    sizes = np.minimum(sizes, value_counts[segment] - sizes)
    sides = target.clip_statistics(target.scale_to_rows(counts[candidates], classes))
    net_significance = target.task.compare_samples(sides[:, 0], sides[:, 1]).significance
    net_significance -= compute_set_penalty(value_counts[segment], sizes)
    return candidates[~select_sets(net_significance, sizes, offsets)]


def compute_net_significance(
    target: TreeTarget,
    features: Features,
    feature: Ints,
    counts: Floats,
    split_codes: Ints,
    bin_counts: Ints,
) -> Floats:
    """Return each split's significance, minus the penalty for the choice of its threshold or set.

    `counts` is (splits, branches, statistics). A multiway split is scored by its best branch.
    """
    branches = target.clip_statistics(target.scale_to_rows(counts))
    tested = branches[:, :1] if branches.shape[1] == 2 else branches
    others = np.maximum(branches.sum(axis=1, keepdims=True) - tested, target.lower_bounds)
    penalty = np.where(
        features.ordered[feature],
        compute_threshold_penalty(bin_counts - 1, features.has_missing[feature]),
        compute_set_penalty(bin_counts, get_grouping_sizes(split_codes)),
    )
    return target.task.compare_samples(tested, others).significance.max(axis=1) - penalty


class SplitTester:
    """Prefers significant splits while one tree grows, and records what pruning will need."""

    def __init__(self, is_allowed: Flags) -> None:
        """`is_allowed` has a flag for each feature."""
        self.is_allowed, self.feature_count = is_allowed, max(1, len(is_allowed))
        self.required_significance = ColumnScreen(self.feature_count).compute_required_significance(
            1
        )
        self.marginals = np.zeros(self.feature_count)
        """The net significance of each feature's best split of the root."""

    def reject_insignificant(
        self, segment: Ints, net_significance: Floats, ranks: Floats, is_root: bool
    ) -> Floats:
        """Return `ranks` with -inf for insignificant candidates at nodes that have a significant
        one.

        Other nodes still split, since an interaction is detectable only at a greater depth.
        """
        node, feature = np.divmod(segment, self.feature_count)
        is_significant = net_significance > self.required_significance
        if is_root:
            self.marginals[feature] = net_significance
        has_significant = np.isin(node, node[is_significant & (ranks > -np.inf)])
        return np.where(has_significant & ~is_significant, -np.inf, ranks)

    def compute_shortfall(self, feature: Ints, net_significance: Floats) -> tuple[Floats, Flags]:
        """Return the required significance minus `net_significance` for each split of a tree.

        Also return whether each split's feature is significant anywhere.
        """
        site_count = 1 + 2 * int(np.count_nonzero(net_significance > self.required_significance))
        screen = ColumnScreen.from_marginals(self.marginals, self.feature_count)
        strict = screen.compute_required_significance(1, site_count)
        is_proven = np.isin(feature, feature[net_significance > strict])
        lenient = screen.compute_required_if_associated(max(1, len(set(feature[is_proven]))), 1)
        is_proven |= self.marginals[feature] > screen.compute_required_significance(1)
        return np.where(is_proven, lenient, max(lenient, strict)) - net_significance, is_proven
