"""A bounded summary of the raw values near a threshold, which is additive over partitions.

A *window* is a range of one column's values. Its rows are grouped by value or, if they are many, by
ranges of values; the threshold search then narrows the window and groups its rows again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....model.core.arrays import Floats, Ints

_SIGN_BIT = np.uint64(1 << 63)


class ValueGroups(NamedTuple):
    """Groups of rows, sorted by window and then by value."""

    window: Ints
    key: Ints
    """The leading bits of the sortable integer form of the group's values."""
    low: Floats
    high: Floats
    """`low` and `high` are the minimum and the maximum value in each group."""
    sums: Floats
    """(groups, statistics): the sums of the caller's terms."""

    @staticmethod
    def from_values(
        window: Ints, values: Floats, shift: Ints, statistic_count: int,
        terms: Sequence[tuple[Ints | int, Floats | None]],
    ) -> "ValueGroups":  # fmt: skip
        """Group rows by `window` and `values`, ignoring each window's lowest `shift` bits.

        Each of `terms` has the index of the statistic that each row adds to, and the value to add;
        None adds 1.
        """
        key = _to_sortable_integers(values) >> shift[window]
        order, group_start = _sort_into_groups(window, key)
        group = np.empty(len(order), np.int64)
        group[order] = np.repeat(
            np.arange(len(group_start)), np.diff(group_start, append=len(order))
        )
        sums = np.zeros(len(group_start) * statistic_count)
        for statistic, weights in terms:
            sums += np.bincount(group * statistic_count + statistic, weights, len(sums))
        values, first_rows = values[order], order[group_start]
        low = np.minimum.reduceat(values, group_start)
        high = np.maximum.reduceat(values, group_start)
        return ValueGroups(
            window[first_rows], key[first_rows], low, high, sums.reshape(-1, statistic_count)
        )

    @staticmethod
    def sum_partitions(summaries: Sequence["ValueGroups"]) -> "ValueGroups":
        if len(summaries) == 1:
            return summaries[0]
        window, key, low, high, sums = map(np.concatenate, zip(*summaries, strict=True))
        order, group_start = _sort_into_groups(window, key)
        return ValueGroups(
            window[order[group_start]],
            key[order[group_start]],
            np.minimum.reduceat(low[order], group_start),
            np.maximum.reduceat(high[order], group_start),
            np.add.reduceat(sums[order], group_start),
        )


def compute_shifts(low: Floats, high: Floats, group_count: int) -> Ints:
    """Return the low bits to ignore so that each window has at most about `group_count` groups."""
    span = (_to_sortable_integers(high) - _to_sortable_integers(low)) // np.uint64(group_count)
    return np.frexp(span.astype(np.float64))[1].astype(np.uint64)


def reduce_shifts(shift: Ints, group_count: int) -> Ints:
    """Return shifts that divide each group made with `shift` into about `group_count` groups."""
    return shift - np.minimum(shift, np.uint64(max(1, group_count.bit_length() - 1)))


def _to_sortable_integers(values: Floats) -> Ints:
    """Map floats to unsigned integers in the same order. Adding 0.0 turns -0.0 into 0.0."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits < _SIGN_BIT, bits | _SIGN_BIT, ~bits)


def _sort_into_groups(window: Ints, key: Ints) -> tuple[Ints, Ints]:
    """Return the order by (`window`, `key`), and the offset in it of each run of equal pairs."""
    order = np.argsort(key)
    # numpy radix-sorts narrow integers, which makes this several times faster than `lexsort`.
    compact = window.astype(np.min_scalar_type(window.max(initial=0)))
    order = order[np.argsort(compact[order], kind="stable")]
    compact, key, starts_group = compact[order], key[order], np.ones(len(order), bool)
    starts_group[1:] = (key[1:] != key[:-1]) | (compact[1:] != compact[:-1])
    return order, np.flatnonzero(starts_group)
