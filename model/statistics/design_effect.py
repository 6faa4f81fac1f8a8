"""Estimate how many rows of a grouped table are equivalent to one independent row.

This is Kish's design effect, 1 + (group size - 1) * intraclass correlation of the target. It is
computed as the variance of the class totals with groups as the sampling units, divided by that with
rows as the units, which also holds for groups of unequal sizes.
"""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Flags, Floats, Ints, sum_by_index
from ..core.hashing import factorize_hashes, mix_hashes

_MAX_GROUPS = 50_000  # Sample the groups with the lowest hashes; the error is about 1%.


class GroupTotals(NamedTuple):
    """Parallel arrays with one entry for each class that occurs in each group."""

    group: Ints
    class_index: Ints
    counts: Floats
    """The sum of the rows' probabilities of the class: 1 each, unless the target is probabilistic.
    """
    squares: Floats
    """The sum of the squares of those probabilities."""

    def select_entries(self, mask: Flags) -> "GroupTotals":
        return GroupTotals(*(array[mask] for array in self))

    @property
    def group_sizes(self) -> Floats:
        """The row count of each group."""
        group_ids, first_entries = factorize_hashes(self.group)
        return sum_by_index(group_ids, self.counts, len(first_entries))

    @property
    def design_effect(self) -> float:
        group_ids, sizes = factorize_hashes(self.group)[0], self.group_sizes
        row_count = sizes.sum()
        if not row_count:
            return 1.0
        prior = np.bincount(self.class_index, self.counts) / row_count
        row_variance = self.squares.sum() - row_count * (prior @ prior)
        group_variance = (
            self.counts @ self.counts
            - 2 * (self.counts * prior[self.class_index]) @ sizes[group_ids]
            + (sizes @ sizes) * (prior @ prior)
        )
        if row_variance < 1e-9 * row_count:  # every row has the same target
            return 1.0
        # Round, so that the result does not depend on summation order.
        return max(1.0, round(float(group_variance / row_variance), 6))


def merge_group_totals(partials: list[GroupTotals | None]) -> GroupTotals | None:
    present = [totals for totals in partials if totals is not None]
    if len(present) < 2:
        return present[0] if present else None
    return aggregate_group_totals(GroupTotals(*map(np.concatenate, zip(*present, strict=True))))


def aggregate_group_totals(totals: GroupTotals) -> GroupTotals:
    """Sum the entries of each group and class, keeping at most `_MAX_GROUPS` groups."""
    if len(totals.group) > 4 * _MAX_GROUPS:
        # Unless the groups are large, the retained ones are among the entries with the lowest
        # hashes.
        low_hashes = totals.select_entries(
            totals.group < np.uint64(2**64 * 2 * _MAX_GROUPS // len(totals.group))
        )
        if len(factorize_hashes(low_hashes.group)[1]) > _MAX_GROUPS:
            totals = low_hashes
    groups = totals.group[factorize_hashes(totals.group)[1]]
    if len(groups) > _MAX_GROUPS:
        totals = totals.select_entries(
            totals.group < np.partition(groups, _MAX_GROUPS)[_MAX_GROUPS]
        )
    entry_ids, first_entries = factorize_hashes(mix_hashes(totals.group, totals.class_index))
    counts, squares = (
        sum_by_index(entry_ids, array, len(first_entries))
        for array in (totals.counts, totals.squares)
    )
    return GroupTotals(
        totals.group[first_entries], totals.class_index[first_entries], counts, squares
    )
