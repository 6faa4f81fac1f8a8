"""Histogram subtraction: cache large nodes' histograms, and count only the smaller child.

Subtraction is exact only while all weights are 1, so nothing is cached otherwise. Sums of
regression targets are never exact, but a bin is detected as empty by its weight.
"""

from typing import NamedTuple

import numpy as np

from ....model.core.arrays import Floats, Ints, compute_offsets, compute_segment_lengths
from ....model.core.threads import map_parallel, split_by_load
from .binning import BinnedData
from .histograms import allocate_dense_histograms, count_dense_histograms
from .partitioning import ROWS_PER_TASK, Routes, chunk_ranges

# A node is cached if it has this many rows per float of its histograms. A level's cache then takes
# at most 8 bytes per row, and counting a smaller node takes little longer than a copy.
_MIN_ROWS_PER_CELL = 2


class HistogramCache(NamedTuple):
    slot: Ints
    """Each node's row of `dense`, or -1."""
    dense: Floats
    offset: Ints
    """The offset of each feature in a row of `dense`, followed by the row's length."""


def cache_root_histograms(
    binned: BinnedData, entry: Ints, weight: Floats, bounds: Ints
) -> HistogramCache:
    offset = compute_offsets(binned.code_counts * binned.channel_count)
    is_exact = not len(weight) and not len(binned.mixtures.bin) and offset[-1] > 0
    roots = np.flatnonzero(
        is_exact & (compute_segment_lengths(bounds) >= _MIN_ROWS_PER_CELL * offset[-1])
    )
    return _build_cache(bounds, roots, _count_nodes(binned, entry, bounds, roots, offset), offset)


def cache_child_histograms(
    parent_cache: HistogramCache, routes: Routes, binned: BinnedData, entry: Ints, bounds: Ints
) -> HistogramCache:
    if not len(parent_cache.dense):
        return parent_cache._replace(slot=np.full(len(bounds) - 1, -1))
    sizes, parent = compute_segment_lengths(bounds), parent_cache.slot[routes.node]
    is_large = (
        compute_segment_lengths(bounds[routes.first_child])
        >= _MIN_ROWS_PER_CELL * parent_cache.offset[-1]
    )
    is_subtracted = (parent >= 0) & is_large & (compute_segment_lengths(routes.first_child) == 2)
    first_child = routes.first_child[:-1][is_subtracted]
    is_second_smaller = sizes[first_child + 1] < sizes[first_child]
    smaller, larger = first_child + is_second_smaller, first_child + ~is_second_smaller
    counted = _count_nodes(binned, entry, bounds, smaller, parent_cache.offset)
    dense = np.concatenate([counted, parent_cache.dense[parent[is_subtracted]] - counted])
    return _build_cache(bounds, np.concatenate([smaller, larger]), dense, parent_cache.offset)


def _build_cache(bounds: Ints, nodes: Ints, dense: Floats, offset: Ints) -> HistogramCache:
    slot = np.full(len(bounds) - 1, -1)
    slot[nodes] = np.arange(len(nodes))
    return HistogramCache(slot, dense, offset)


def _count_nodes(
    binned: BinnedData, entry: Ints, bounds: Ints, nodes: Ints, offset: Ints
) -> Floats:
    if not len(nodes):
        return np.empty((0, offset[-1]))
    chunk_size = max(ROWS_PER_TASK, _MIN_ROWS_PER_CELL * offset[-1])
    first_chunk, begin, end = chunk_ranges(bounds[nodes], bounds[nodes + 1], chunk_size)
    dense = allocate_dense_histograms(len(begin), offset[-1])
    feature_offsets = offset[:-1].view(np.uint64)

    def count_chunks(chunks: slice) -> None:
        row_arrays = binned.bins, binned.target_values, entry, begin[chunks], end[chunks]
        count_dense_histograms(*row_arrays, feature_offsets, binned.channel_count, dense[chunks])

    map_parallel(count_chunks, split_by_load(2 * (end - begin) / chunk_size))
    return dense if len(dense) == len(nodes) else np.add.reduceat(dense, first_chunk[:-1])
