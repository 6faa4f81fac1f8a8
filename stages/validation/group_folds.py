"""Assign whole groups of rows to folds, balancing the folds' sizes and class distributions."""

from collections.abc import Sequence

import numpy as np

from ...model import Block, Table
from ...model.core.arrays import Floats, Ints, compute_offsets, sum_by_index
from ...model.core.jit import kernel
from ...model.data.standard_errors import BUCKET_COUNT, KeyedTotals, assign_group_buckets

# groups within this size ratio may be assigned in either order, so that seeds differ
_SIZE_JITTER = 2.0


def compute_group_buckets(block: Block) -> Ints:
    assert block.group is not None
    return assign_group_buckets(block.group)


class GroupSplitter:
    """Holds each group's row count per class, including repeats, as a sparse matrix."""

    def __init__(self, table: Table) -> None:
        keys, [row_counts] = table.blocks.map_reduce(
            KeyedTotals.merge_totals, _count_rows_by_group_and_class, table.strata
        )
        bucket, self.class_index = np.divmod(keys, len(table.strata))
        self.buckets, self.group_index, sizes = np.unique(
            bucket, return_inverse=True, return_counts=True
        )
        self.offsets = compute_offsets(sizes)
        # Round to float32, so that the order of summation cannot break a tie.
        self.row_counts = row_counts.astype(np.float32).astype(np.float64)

    def __len__(self) -> int:
        return len(self.buckets)

    def assign_folds(self, fold_fractions: Floats, seed: Sequence[int]) -> Ints:
        """Return each bucket's fold, given the folds' target fractions. No fold is left empty."""
        rng = np.random.default_rng(list(seed))
        class_fractions = (
            self.row_counts / sum_by_index(self.class_index, self.row_counts, 0)[self.class_index]
        )
        row_fractions = (
            sum_by_index(self.group_index, self.row_counts, len(self)) / self.row_counts.sum()
        )
        # Assign the largest groups first, since they are the hardest to balance.
        priority = sum_by_index(self.group_index, class_fractions, len(self)) * rng.uniform(
            1, _SIZE_JITTER, len(self)
        )
        order = np.argsort(-priority, kind="stable")
        group_folds = np.empty(len(self), np.int64)
        fold_totals = np.zeros((len(fold_fractions), self.class_index.max() + 2))
        _assign_groups_greedily(
            order,
            self.offsets,
            self.class_index,
            class_fractions,
            row_fractions,
            fold_fractions,
            fold_totals,
            group_folds,
        )
        folds = np.zeros(BUCKET_COUNT, np.min_scalar_type(len(fold_fractions)))
        folds[self.buckets] = group_folds
        return folds


def _count_rows_by_group_and_class(block: Block, classes: Sequence[str]) -> KeyedTotals:
    row, class_index, fraction = block.expand_target(classes)
    return KeyedTotals.from_terms(
        compute_group_buckets(block)[row] * len(classes) + class_index,
        block.repeats[row] * fraction,
    )


@kernel
def _assign_groups_greedily(
    order: Ints,
    offsets: Ints,
    class_index: Ints,
    class_fractions: Floats,
    row_fractions: Floats,
    fold_fractions: Floats,
    fold_totals: Floats,
    group_folds: Ints,
) -> None:
    """Assign each group to the fold that least increases the squared error from `fold_fractions`.

    `fold_totals` holds each fold's fraction of each class so far and, in its last column, of all
    rows. The result is written to `group_folds`.
    """
    empty_count, last = len(fold_fractions), fold_totals.shape[1] - 1
    for step in range(len(order)):
        group, best_fold, min_cost = order[step], 0, np.inf
        for fold in range(len(fold_fractions)):
            if len(order) - step <= empty_count and fold_totals[fold, last] > 0:
                continue
            cost = row_fractions[group] * (fold_totals[fold, last] + row_fractions[group] / 2)
            for i in range(offsets[group], offsets[group + 1]):
                cost += class_fractions[i] * (
                    fold_totals[fold, class_index[i]] + class_fractions[i] / 2
                )
            if cost / fold_fractions[fold] < min_cost:
                best_fold, min_cost = fold, cost / fold_fractions[fold]
        if fold_totals[best_fold, last] == 0:
            empty_count -= 1
        group_folds[group] = best_fold
        fold_totals[best_fold, last] += row_fractions[group]
        for i in range(offsets[group], offsets[group + 1]):
            fold_totals[best_fold, class_index[i]] += class_fractions[i]
