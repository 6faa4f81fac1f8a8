"""Keep an ordered column's missing values on one side of its thresholds throughout a tree.

Otherwise one rule may have `x <= 3 or missing` and another `x > 8 or missing`, which presents a
missing value as both low and high.
"""

import numpy as np

from ....model import Tree
from ....model.core.arrays import Flags, Floats, Ints, expand_segment_ids
from ....model.statistics.significance import NOMINAL_SIGNIFICANCE, compute_threshold_penalty
from .candidates import KIND_COUNT
from .features import Features
from .histograms import Histograms
from .targets import TreeTarget


def resolve_missing_branches(tree: Tree) -> dict[str, int]:
    """Return, by column, the branch to which the top threshold sends missing values.

    The result is empty unless some column's thresholds send them to both branches.
    """
    names = {
        column.name
        for column in tree.columns
        if column.kind_handler.ordered and (column.has_missing or column.sentinels)
    }
    branches: dict[str, list[int]] = {}
    for node, path in enumerate(tree.build_paths()[1:] if names else (), 1):
        condition = tree.condition(node)
        is_threshold = condition.column in names and not condition.is_sentinel
        # An ancestor's condition may already have excluded the missing values.
        if (
            is_threshold
            and any(
                c.column == condition.column and c.or_missing and not c.is_sentinel for c in path
            )
            and condition.or_missing
        ):
            branch = node - tree.first_child.item(tree.parent[node])
            branches.setdefault(condition.column, []).append(branch)
    has_conflict = any(len(set(by_node)) > 1 for by_node in branches.values())
    return {name: by_node[0] for name, by_node in branches.items()} if has_conflict else {}


def find_misrouted_missing(
    features: Features, histograms: Histograms, split_codes: Ints, start: Ints
) -> Flags:
    """Mark the candidate thresholds that do not send missing values to their `missing_branch`.

    `start` has the offset of each segment's candidates in `split_codes`.
    """
    segment = expand_segment_ids(start)
    feature, last_index = segment % len(features), histograms.start[segment + 1] - 1
    # A threshold's kind is the branch of the missing values.
    position, branch = np.divmod(split_codes[: start[-1]], KIND_COUNT)
    has_missing = histograms.bin[last_index] == features.bin_counts[feature]
    # The last position only separates the missing values from all others.
    is_threshold = histograms.start[segment] + position + 1 < last_index
    required = features.missing_branches[feature]
    return has_missing & is_threshold & (required >= 0) & (branch != required)


def prefer_missing_splits(
    features: Features, target: TreeTarget, classes: Ints | None, histograms: Histograms,
    counts: Floats, scores: Floats, split_codes: Ints, start: Ints, best: Ints,
) -> Ints:  # fmt: skip
    """Return `best`, with `x is missing` in place of each threshold that adds nothing to it.

    Otherwise a few extreme values join the missing ones by chance, as in `x > 9.9 or missing`.
    `best` has each segment's best candidate or -1, and `counts` is (candidates, 2, statistics).
    """
    segment = np.flatnonzero(best >= 0)
    feature, last_index = segment % len(features), histograms.start[segment + 1] - 1
    bin_counts = last_index - histograms.start[segment]
    missing_split = start[segment + 1] - 1
    is_eligible = features.ordered[feature] & (
        histograms.bin[last_index] == features.bin_counts[feature]
    )
    is_eligible &= (split_codes[missing_split] // KIND_COUNT + 1 == bin_counts) & (
        scores[missing_split] > -np.inf
    )
    if not is_eligible.any():
        return best
    segment, missing_split, bin_counts = (
        a[is_eligible] for a in (segment, missing_split, bin_counts)
    )
    present, branch = counts[best[segment]], split_codes[best[segment]] % KIND_COUNT
    present[np.arange(len(segment)), branch] -= histograms.weights[last_index[is_eligible], :-1]

    def compute_significance(sides: Floats) -> Floats:
        lower_bounds = target.lower_bounds[slice(None) if classes is None else classes]
        sides = np.maximum(target.scale_to_rows(sides, classes), lower_bounds)
        return target.task.compare_samples(sides[:, 0], sides[:, 1]).significance

    required = NOMINAL_SIGNIFICANCE + compute_threshold_penalty(bin_counts - 1, True)
    is_replaced = compute_significance(counts[missing_split]) > required
    is_replaced &= compute_significance(present) < required
    best[segment[is_replaced]] = missing_split[is_replaced]
    return best
