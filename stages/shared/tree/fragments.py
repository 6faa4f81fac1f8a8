"""The assignment of one partition's rows to tree nodes. The grower reads rows only through it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....model import Block
from ....model.core import limits
from ....model.core.arrays import Flags, Floats, Ints, compute_offsets, compute_segment_lengths
from ....model.core.threads import map_parallel, split_by_load
from .binning import BinnedData, LevelArrays, unroll_labels
from .features import Features
from .histograms import (
    FEATURES_PER_PASS,
    HistogramBuffers,
    Histograms,
    allocate_dense_histograms,
    count_histograms,
)
from .partitioning import ROWS_PER_TASK, Routes, RoutingOutput, chunk_split_nodes, route_rows
from .strata import Strata
from .subtraction import HistogramCache, cache_child_histograms, cache_root_histograms
from .targets import TreeTarget

# The minimum size of a task. In smaller ones, fetching the rows again dominates the time.
_MIN_TASK_FEATURES, _MIN_TASK_READS = 10, 1 << 22
_PADDING = 16


@dataclass(frozen=True, eq=False)
class FractionalRows:
    """A level's rows, sorted by node. Each is an entry of `binned`, or a fraction of one."""

    binned: BinnedData
    entry: Ints
    weight: Floats
    """Empty while all weights are 1."""
    bounds: Ints
    """Node `n` has `entry[bounds[n]:bounds[n + 1]]`."""
    node_sums: Floats = field(repr=False)
    """(nodes, statistics + 1): each node's statistics, then its row count under sampling weights.
    """
    cache: HistogramCache = field(repr=False)

    @staticmethod
    def from_block(
        block: Block, features: Features, target: TreeTarget, strata: Strata | None = None
    ) -> "FractionalRows":
        binned = target.bin_rows(block, features)
        if strata:
            binned = strata.stratify_labels(binned)
        entry = np.arange(len(binned.bins), dtype=np.int32)
        return FractionalRows.from_roots(
            binned, entry, binned.sample_weight, np.array([0, len(entry)])
        )

    @staticmethod
    def from_roots(
        binned: BinnedData, entry: Ints, weight: Floats, bounds: Ints
    ) -> "FractionalRows":
        """Create the root level of a forest, with one tree for each range of `bounds`."""
        node_sums = np.zeros((len(bounds) - 1, binned.statistic_count + 1))
        for root, root_sums in enumerate(node_sums):
            root_rows = slice(bounds[root], bounds[root + 1])
            sample_weight = weight[root_rows] if len(weight) else None
            root_sums[:-1] = binned.compute_node_statistics(entry[root_rows], sample_weight)
            if len(binned.rows_per_weight):
                root_sums[-1] = (weight[root_rows] * binned.rows_per_weight[entry[root_rows]]).sum()
        cache = cache_root_histograms(binned, entry, weight, bounds)
        return FractionalRows(binned, entry, weight, bounds, node_sums, cache)

    def get_node_totals(self) -> tuple[Ints, Floats]:
        """Return each node's number of fractional rows, and `node_sums`."""
        return compute_segment_lengths(self.bounds), self.node_sums

    def _get_level_arrays(self) -> LevelArrays:
        binned = self.binned
        layout = binned.code_counts, binned.bin_counts, binned.reachable_start
        return LevelArrays(
            binned.bins, *layout, binned.rows_per_weight, self.entry, self.weight, self.bounds
        )

    def build_histograms(self, nodes: Ints, is_reachable: Flags) -> Histograms:
        """Return the histograms of `nodes`.

        `is_reachable` marks, for each node, the bins that a probabilistic cell can still be in.
        """
        binned, level = self.binned, self._get_level_arrays()
        sizes = self.bounds[nodes + 1] - self.bounds[nodes]
        max_bins = compute_max_bins(sizes, binned.bin_counts, binned.reachable_start)
        feature_count, task_count = len(binned.bin_counts), 1
        # Parallelise a single node over its features.
        if len(nodes) == 1 and self.cache.slot[nodes[0]] < 0:
            task_count = max(
                1,
                min(
                    feature_count // _MIN_TASK_FEATURES, sizes[0] * feature_count // _MIN_TASK_READS
                ),
            )
        dense_sizes = binned.code_counts * binned.channel_count
        offset = compute_offsets(dense_sizes)[:-1]
        offset -= offset[np.arange(feature_count) // FEATURES_PER_PASS * FEATURES_PER_PASS]

        def count_features(task: int) -> Histograms:
            first = feature_count * task // task_count
            last = feature_count * (task + 1) // task_count
            capacity = int(max_bins[:, first:last].sum()) + 1
            start = np.empty(len(nodes) * (last - first) + 1, np.int64)
            bins = np.empty(capacity, np.int32)
            weights = np.empty((capacity, binned.label_count + 1))
            try:
                dense = binned.free_buffers.pop()
            except IndexError:
                dense = allocate_dense_histograms(1, (offset + dense_sizes).max())[0]
            bitmap = np.zeros(binned.code_counts.max() // 64 + 1, np.uint64)
            buffers = HistogramBuffers(offset.view(np.uint64), dense, bitmap)
            out = Histograms(start, bins, weights)
            label_loop = unroll_labels(binned.label_count, binned.target_values)
            row_arrays = level, binned.target_values, binned.mixtures
            count_histograms(
                *row_arrays,
                nodes,
                (first, last),
                is_reachable,
                label_loop,
                self.cache,
                buffers,
                out,
            )
            binned.free_buffers.append(dense)  # `count_histograms` has zeroed it again.
            return Histograms(start, bins[: start[-1]], weights[: start[-1]])

        return Histograms.concatenate_segments(map_parallel(count_features, range(task_count)))

    def split_nodes(
        self, routes: Routes, is_last: bool, crossing: Ints | None = None
    ) -> "FractionalRows":
        """Return the next level's fractional rows. Those of nodes that were not split are dropped.

        If `is_last`, the children's totals are computed but their rows are not listed. The rows at
        the indices in `crossing` take the opposite branch to their bin's.
        """
        binned, child_count = self.binned, int(routes.first_child[-1])
        chunks = chunk_split_nodes(routes, self.bounds)
        tasks = split_by_load((chunks.end - chunks.begin) / ROWS_PER_TASK)
        level, buffer_size = self._get_level_arrays(), binned.bin_counts[routes.feature].max() + 2
        branches = np.empty(len(self.entry), np.int32)
        crosses = np.zeros(len(self.entry), bool)
        if crossing is not None:
            crosses[crossing] = True

        def route_task(
            task: slice, cursor: Ints, entry: Ints, weight: Floats, is_moving: bool
        ) -> Any:
            outlets = slice(chunks.first_outlet[task.start], chunks.first_outlet[task.stop])
            # Padded to avoid false sharing between threads.
            task_cursor = np.zeros(outlets.stop - outlets.start + _PADDING, np.int64)
            task_cursor[:-_PADDING] = cursor[outlets]
            node_sums = np.zeros((len(task_cursor), binned.statistic_count + 1))
            task_chunks = chunks.split[task], chunks.begin[task], chunks.end[task]
            buffers = (
                np.full(buffer_size, -1, np.int32),
                np.empty(buffer_size, np.int64),
                np.zeros(buffer_size),
            )
            out = RoutingOutput(task_cursor, node_sums, entry, weight)
            row_arrays = level, binned.target_values, binned.mixtures
            route_rows(*row_arrays, routes, task_chunks, branches, crosses, is_moving, buffers, out)
            return task_cursor[:-_PADDING], node_sums[:-_PADDING]

        cursor, entry, weight = np.zeros_like(chunks.child), np.empty(0, np.int32), np.empty(0)
        task_results = map_parallel(
            lambda task: route_task(task, cursor, entry, weight, False), tasks
        )
        sizes, node_sums = map(np.concatenate, zip(*task_results, strict=True))
        order = np.argsort(chunks.child, kind="stable")
        first_outlet = np.searchsorted(chunks.child[order], np.arange(child_count + 1))
        offsets = compute_offsets(sizes[order])
        cursor[order], bounds = offsets[:-1], offsets[first_outlet]
        if bounds[-1] > len(binned.bins):
            advice = "Set `max_depth`, or raise `min_leaf`."
            limits.FRACTIONAL_ROWS.check_size(
                bounds[-1] - len(binned.bins), "The tree is too large", advice
            )
        cache = self.cache
        if not is_last:
            has_weights = len(self.weight) or len(binned.mixtures.bin)
            entry = np.empty(bounds[-1], np.int32)
            weight = np.empty(bounds[-1] if has_weights else 0)
            map_parallel(lambda task: route_task(task, cursor, entry, weight, True), tasks)
            cache = cache_child_histograms(cache, routes, binned, entry, bounds)
        node_sums = np.add.reduceat(node_sums[order], first_outlet[:-1])
        return FractionalRows(binned, entry, weight, bounds, node_sums, cache)


def compute_max_bins(sizes: Ints, bin_counts: Ints, reachable_start: Ints) -> Ints:
    """Return (nodes, features): the maximum number of non-empty bins of nodes of these `sizes`."""
    return np.where(
        compute_segment_lengths(reachable_start) > 0,
        bin_counts + 1,
        np.minimum(sizes[:, None], bin_counts + 1),
    )
