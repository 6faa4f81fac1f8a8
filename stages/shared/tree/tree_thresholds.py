"""Refine a level's thresholds on raw values, before the rows are routed to the children.

A threshold is first found between two bins. The criterion then scores every cut among the node's
values in those two bins, and the rows between the best cut and the bin edge change branch.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ....model.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    compute_segment_lengths,
    expand_segment_ids,
    gather_segments,
)
from ....model.core.jit import kernel, prefetch
from ....model.core.partitions import Partitions
from ....model.core.threads import map_parallel, split_by_load
from .candidates import find_first_best
from .fragments import FractionalRows
from .partitioning import PREFETCH_DISTANCE, ROWS_PER_TASK, Routes, chunk_ranges
from .splitter import NodeBestSplits, Splitter
from .value_groups import ValueGroups, compute_shifts, reduce_shifts

# A level's summary has about `_LEVEL_GROUPS` value groups, which distinguishes all values for up to
# a few million rows. A window may always have as many groups as a histogram has bins.
_LEVEL_GROUPS, _MIN_WINDOW_GROUPS = 1 << 18, 1 << 8
_SUMMARY_CELLS = 1 << 21  # Floats in the summaries that are scored together; bounds memory.


class Windows(NamedTuple):
    """The two bins adjacent to each threshold that is to be refined, sorted by feature."""

    node: Ints
    feature: Ints
    bins: Ints
    """(windows, 2)."""


@dataclass(frozen=True, eq=False)
class BoundaryRows:
    """One partition's fractional rows, with the raw values of those that are in a window."""

    node_rows: FractionalRows
    start: Ints
    """The offset of each window's rows in the arrays below."""
    row_index: Ints
    """Each row's index in `node_rows`."""
    value: Floats
    in_upper_bin: Ints
    """1 for the rows in the window's second bin, else 0."""

    @staticmethod
    def from_windows(node_rows: FractionalRows, windows: Windows) -> "BoundaryRows":
        binned, bounds = node_rows.binned, node_rows.bounds
        first_chunk, begin, end = chunk_ranges(
            bounds[windows.node], bounds[windows.node + 1], ROWS_PER_TASK
        )
        window = expand_segment_ids(first_chunk)
        feature, bins = windows.feature[window], windows.bins[window]

        def find_rows(task: slice) -> tuple[Ints, Ints]:
            packed = np.empty((end[task] - begin[task]).sum() + 1, np.int64)
            sizes = np.empty(task.stop - task.start, np.int64)
            chunks = begin[task], end[task], feature[task], bins[task]
            _find_boundary_rows(
                binned.bins, node_rows.entry, node_rows.weight, *chunks, packed, sizes
            )
            return packed[: sizes.sum()], sizes

        tasks = split_by_load((end - begin) / ROWS_PER_TASK / 2)
        packed, sizes = map(np.concatenate, zip(*map_parallel(find_rows, tasks), strict=True))
        start, row_index = compute_offsets(sizes)[first_chunk], packed >> 1
        entry, value = node_rows.entry[row_index], np.empty(len(row_index))
        features, first_window = np.unique(windows.feature, return_index=True)
        offsets = np.append(start[first_window], len(row_index)).tolist()
        for i, feature_index in enumerate(features.tolist()):
            value[offsets[i] : offsets[i + 1]] = binned.raw_values[feature_index][
                entry[offsets[i] : offsets[i + 1]]
            ]
        return BoundaryRows(node_rows, start, row_index, value, packed & 1)

    def group_values(self, windows: Ints, ranges: Floats, shift: Ints) -> ValueGroups:
        """Group the label weights and row counts of `windows` by value, within (2, n) `ranges`."""
        node_rows, binned = self.node_rows, self.node_rows.binned
        start, items = gather_segments(self.start, windows)
        window, value = expand_segment_ids(start), self.value[items]
        in_range = (value >= ranges[0][window]) & (value <= ranges[1][window])
        window = window[in_range]
        value = value[in_range]
        row_index = self.row_index[items[in_range]]
        entry = node_rows.entry[row_index]
        sample_weight = node_rows.weight[row_index] if len(node_rows.weight) else None
        row_counts = (
            node_rows.weight[row_index] * binned.rows_per_weight[entry]
            if len(binned.rows_per_weight)
            else sample_weight
        )
        label = binned.bins[entry, len(binned.bin_counts)].astype(np.intp)
        terms: list[Any] = [
            (label + k, term) for k, term in enumerate(binned.compute_terms(entry, sample_weight))
        ]
        terms.append((binned.label_count, row_counts))
        return ValueGroups.from_values(window, value, shift, binned.label_count + 1, terms)

    def split_nodes(self, routes: Routes, is_last: bool, max_left_values: Floats) -> FractionalRows:
        """Route the rows. `max_left_values` has the largest value of each window's first branch."""
        crossing = (
            self.value > max_left_values.repeat(compute_segment_lengths(self.start))
        ) != self.in_upper_bin
        return self.node_rows.split_nodes(routes, is_last, self.row_index[crossing])


@kernel
def _find_boundary_rows(
    bins: Ints, entry: Ints, weight: Floats, begin: Ints, end: Ints, feature: Ints,
    window_bins: Ints, packed: Ints, sizes: Ints,
) -> None:  # fmt: skip
    """Write each chunk's rows that are in its `window_bins` as `2 * index + is_second_bin`."""
    written: Any = 0
    for chunk in range(len(begin)):
        f, stop, before = feature[chunk], end[chunk], written
        first, second = window_bins[chunk, 0], window_bins[chunk, 1]
        for i in range(begin[chunk], stop):
            if i + PREFETCH_DISTANCE < stop:
                prefetch(bins, np.uint32(entry[np.uint64(i + PREFETCH_DISTANCE)]), f)
            code = np.int64(bins[np.uint32(entry[np.uint64(i)]), np.uint64(f)])
            packed[np.uint64(written)] = 2 * i + (code == second)
            has_weight = weight[np.uint64(i)] > 0 if len(weight) else True
            written += ((code == first) | (code == second)) & has_weight
        sizes[chunk] = written - before


def refine_and_split(
    node_rows: Partitions[FractionalRows],
    splits: NodeBestSplits,
    routes: Routes,
    is_last: bool,
    splitter: Splitter,
) -> tuple[Partitions[FractionalRows], Floats]:
    """Return the next level's rows, and the (splits, 2) values on either side of each threshold.

    The values are NaN for splits that were not refined.
    """
    gaps = np.full((len(splits.node), 2), np.nan)
    split = np.flatnonzero(splits.boundary_bins[:, 0] >= 0)
    split = split[np.argsort(splits.feature[split], kind="stable")]
    features = splitter.features
    # Shape (windows, 2 bins, 2 ends). Two bins with one value each need no refinement.
    extents = features.extents[
        features.extent_start[splits.feature[split], None] + splits.boundary_bins[split]
    ]
    is_coarse = (extents[:, :, 0] < extents[:, :, 1]).any(axis=1)
    split, extents = split[is_coarse], extents[is_coarse]
    if not len(split):
        return node_rows.map_partitions(FractionalRows.split_nodes, routes, is_last), gaps
    windows = Windows(splits.node[split], splits.feature[split], splits.boundary_bins[split])
    boundary_rows = node_rows.map_partitions(BoundaryRows.from_windows, windows).persist()
    max_groups = max(_MIN_WINDOW_GROUPS, _LEVEL_GROUPS // len(split))
    ranges = np.array([extents[:, 0, 0], extents[:, 1, 1]])
    shift = compute_shifts(ranges[0], ranges[1], max_groups)
    search = _WindowSearch(
        splitter,
        windows,
        ranges,
        shift,
        splits.outer_sums[split],
        splits.boundary_rows[split],
        max_groups,
    )
    load = (
        np.minimum(search.row_counts + 1, max_groups) * splits.outer_sums.shape[2] / _SUMMARY_CELLS
    )
    for batch in split_by_load(load):
        pending = np.arange(batch.start, batch.stop)
        while len(pending):
            gaps[split[pending]], is_coarse = search.narrow_windows(boundary_rows, pending)
            pending = pending[is_coarse]
    return boundary_rows.map_partitions(
        BoundaryRows.split_nodes, routes, is_last, gaps[split, 0]
    ), gaps


@dataclass(frozen=True, eq=False)
class _WindowSearch:
    """The state of the windows as they narrow to the best cuts. The arrays are updated in place."""

    splitter: Splitter
    windows: Windows
    ranges: Floats
    """(2, windows): the minimum and the maximum value of each window."""
    shift: Ints
    """The number of low bits of a value to ignore while a window has over `max_groups` rows."""
    outer_sums: Floats
    """(windows, 2, labels + 1): each branch's label weights and row count, without the window's."""
    row_counts: Floats
    """The row count of each window."""
    max_groups: int
    """A window with more rows than this is summarised by ranges of values."""

    def narrow_windows(
        self, boundary_rows: Partitions[BoundaryRows], pending: Ints
    ) -> tuple[Floats, Ints]:
        """Narrow each of the `pending` windows to the two groups adjacent to its best cut.

        Return the gaps at those cuts, and whether either group still has several distinct values.
        """
        ranges = self.ranges[:, pending]
        shift = self.shift[pending] * (np.round(self.row_counts[pending], 6) > self.max_groups)
        self.shift[pending] = reduce_shifts(shift, self.max_groups // 2)
        groups = boundary_rows.map_reduce(
            ValueGroups.sum_partitions, BoundaryRows.group_values, pending, ranges, shift
        )
        start = groups.window.searchsorted(np.arange(len(pending) + 1))
        # Candidate i cuts after group i. Candidates are the contiguous axis, as criteria expect.
        sides = np.empty((2, groups.sums.shape[1], len(groups.sums)))
        _accumulate_branch_sums(start, groups.sums, self.outer_sums[pending], sides)
        allowed = sides[:, -1].min(axis=0) >= self.splitter.min_rows * (1 - 1e-12)
        allowed[start[1:] - 1] = False
        candidates = np.flatnonzero(allowed)
        scores = np.full(len(allowed), -np.inf)
        window = groups.window[candidates]
        column = self.splitter.features.column_indices[self.windows.feature[pending][window]]
        counts = sides[:, :-1].take(candidates, axis=2).transpose(2, 0, 1)
        starts_window = np.diff(window, prepend=-1) > 0
        splitter = self.splitter.select_nodes(self.windows.node[pending][window[starts_window]])
        scores[candidates] = splitter.score_in_chunks(counts, column, starts_window.cumsum() - 1)
        best = self.splitter.find_first_best(scores, start)
        # If the criterion now rejects every cut, the node still splits, at the first allowed one.
        best = np.where(best < 0, find_first_best(allowed.astype(np.float64), start), best)
        self.ranges[:, pending] = groups.low[best], groups.high[best + 1]
        lower_bounds = np.append(
            np.resize(self.splitter.target.lower_bounds, self.splitter.label_count), 0
        )
        self.outer_sums[pending, 0] = np.maximum(
            sides[0, :, best] - groups.sums[best], lower_bounds
        )
        self.outer_sums[pending, 1] = np.maximum(
            sides[1, :, best] - groups.sums[best + 1], lower_bounds
        )
        self.row_counts[pending] = groups.sums[best, -1] + groups.sums[best + 1, -1]
        is_coarse = groups.low < groups.high
        gaps = np.column_stack([groups.high[best], groups.low[best + 1]])
        return gaps, is_coarse[best] | is_coarse[best + 1]


@kernel
def _accumulate_branch_sums(start: Ints, sums: Floats, outer_sums: Floats, sides: Floats) -> None:
    """Write `sides[branch, statistic, i]`: the totals of both branches of a cut after group i."""
    for window in range(len(outer_sums)):
        for k in range(sums.shape[1]):
            total = outer_sums[window, 0, k]
            for i in range(start[window], start[window + 1]):
                total += sums[np.uint64(i), k]
                sides[0, k, np.uint64(i)] = total
            total = outer_sums[window, 1, k]
            for i in range(start[window + 1] - 1, start[window] - 1, -1):
                sides[1, k, np.uint64(i)] = total
                total += sums[np.uint64(i), k]
