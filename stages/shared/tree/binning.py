"""Convert a block of rows into the matrix of bin codes that the kernels read."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ....model import Block
from ....model.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    gather_segments,
    sum_by_index,
    to_readonly,
)
from ....model.core.dictionary_array import MISSING, Cells, DictionaryArray
from ....model.core.jit import allocating_kernel, kernel, make_loop_extent
from ....model.core.sentinels import restore_sentinels
from ....model.core.threads import choose_thread_count, map_parallel
from ....model.core.thresholds import find_interval_indices
from ....model.statistics.target_statistics import MOMENT_COUNT, compute_moments
from .features import Feature, Features, merge_extents

# Rows binned at a time, so that each chunk is transposed while it is in the CPU cache.
_CHUNK_ROWS = 1 << 15


class Mixtures(NamedTuple):
    """The probabilistic cells, as a ragged array of bins with their probabilities.

    A code `c` above the missing bin of feature `f` is mixture `code_offset[f] + c`.
    """

    code_offset: Ints
    start: Ints
    bin: Ints
    probability: Floats


class LevelArrays(NamedTuple):
    """The fields of `BinnedData` and `FractionalRows` that kernels read, under the same names."""

    bins: Ints
    code_counts: Ints
    bin_counts: Ints
    reachable_start: Ints
    rows_per_weight: Floats
    entry: Ints
    weight: Floats
    bounds: Ints


@dataclass(frozen=True, eq=False)
class BinnedData:
    """A binned block: one entry per row, or per class of a row whose target is probabilistic.

    An entry adds its weight to the statistic that its label indexes. With `target_values`, it also
    adds the weighted value, the weighted squared value and each weighted term to the next ones.
    """

    bins: Ints
    """(entries, features + 1 or 2): the features' codes, the label to score and, last, the class.
    """
    code_counts: Ints
    """The number of codes of each feature in this block: its bins, missing, and its mixtures."""
    bin_counts: Ints
    reachable_start: Ints
    """`bin_counts` and `reachable_start` are those of `Features`."""
    label_count: int
    """The number of statistics that are scored per bin."""
    statistic_count: int
    """The number of statistics that the tree stores per node."""
    mixtures: Mixtures
    sample_weight: Floats
    """Each entry's weight; empty if all weights are 1."""
    rows_per_weight: Floats
    """Each entry's row count per unit of weight; empty without sampling weights."""
    extents: list[Floats | None]
    raw_values: dict[int, Floats]
    """Each entry's raw value, by index of numeric feature."""
    target_values: Floats | None = None
    """(entries, 1 + k): a numeric target minus its offset, then the k terms of its task."""
    free_buffers: list[Floats] = field(default_factory=list, init=False)
    """A pool of zeroed histogram buffers, which are slow to allocate with many classes."""

    @property
    def channel_count(self) -> int:
        """The floats per bin of a dense histogram. Regression terms are added four at a time."""
        return self.label_count + (len(self.rows_per_weight) > 0 or self.target_values is not None)

    def compute_terms(self, entry: Ints, sample_weight: Floats | None) -> list[Floats | None]:
        """Return what each of `entry` adds to its label's statistic and to the following ones.

        None stands for all ones, in the result and as `sample_weight`.
        """
        if self.target_values is None:
            return [sample_weight]
        values, *terms = (column.take(entry) for column in self.target_values.T)
        weighted_values, *weighted_terms = (
            term if sample_weight is None else sample_weight * term for term in (values, *terms)
        )
        return [sample_weight, weighted_values, weighted_values * values, *weighted_terms]

    def compute_node_statistics(self, entry: Ints, sample_weight: Floats | None) -> Floats:
        """Return the statistics that the tree stores for a node that holds `entry`."""
        if self.target_values is None:
            return sum_by_index(self.bins[:, -1].take(entry), sample_weight, self.statistic_count)
        values, *terms = (column.take(entry) for column in self.target_values.T)
        term_sums = [
            (term if sample_weight is None else term * sample_weight).sum() for term in terms
        ]
        return np.append(compute_moments(values, sample_weight)[0], term_sums)


def unroll_labels(label_count: int, regression_data: object | None) -> Any:
    """Return `unrolled(label_count)`, extended to unroll loops over regression moments too.

    `regression_data` is None for classification.
    """
    return (
        (0,) * MOMENT_COUNT
        if regression_data is not None and label_count == MOMENT_COUNT
        else make_loop_extent(label_count)
    )


def bin_block(
    block: Block, features: Features, classes: tuple[str, ...], decisions: tuple[str, ...]
) -> BinnedData:
    sample_weight = block.optional_sample_weight
    if block.target.is_single_valued:
        label_columns = [(block.target.codes, block.target.get_value_indices(classes, 0, 0))]
    else:
        row, outcome, probability = block.expand_target(classes)
        block, sample_weight = block[row], block.mass[row] * probability
        label_columns = [(outcome, np.arange(len(classes)))]
    if block.decision is not None:
        label_columns.insert(
            0, (block.decision.codes, block.decision.get_value_indices(decisions, 0, 0))
        )

    cells = [_get_cells(block, feature) for feature in features.items]
    encodings = [
        _encode_cells(feature, feature_cells)
        for feature, feature_cells in zip(features.items, cells, strict=True)
    ]
    mixture_counts = [len(encoding.sizes) for encoding in encodings]
    code_counts = features.bin_counts + 1 + np.array(mixture_counts, np.int64)
    dtype = np.min_scalar_type(max(code_counts.max(initial=0), len(classes), len(decisions), 1) - 1)
    lookups = [encoding.lookup.astype(dtype, copy=False) for encoding in encodings]
    bins = np.empty((len(block), len(features) + len(label_columns)), dtype)

    def bin_chunk(first_row: int) -> list[Floats | None]:
        rows = slice(first_row, first_row + _CHUNK_ROWS)
        transposed = np.empty(bins[rows].shape[::-1], dtype)
        extents: list[Floats | None] = [None] * len(features)
        for index, (feature, feature_cells) in enumerate(zip(features.items, cells, strict=True)):
            if isinstance(feature_cells, DictionaryArray):
                _map_codes(feature_cells.codes[rows], lookups[index], transposed[index])
            else:
                assert feature.edges is not None
                raw_values = to_readonly(feature_cells[rows])
                transposed[index] = bin_indices = find_interval_indices(raw_values, feature.edges)
                extents[index] = _compute_extent(raw_values, bin_indices, feature.bin_count)
        for index, (codes, lookup) in enumerate(label_columns, len(features)):
            transposed[index] = lookup.take(codes[rows])
        _transpose_matrix(transposed, bins[rows])
        return extents

    chunk_extents = map_parallel(
        bin_chunk, range(0, max(len(block), 1), _CHUNK_ROWS), choose_thread_count(len(block))
    )
    empty = np.empty(0, np.int64)
    mixtures = Mixtures(
        compute_offsets(mixture_counts)[:-1] - features.bin_counts - 1,
        compute_offsets(np.concatenate([empty, *(encoding.sizes for encoding in encodings)])),
        np.concatenate([empty, *(encoding.bin for encoding in encodings)]),
        np.concatenate([np.empty(0), *(encoding.probability for encoding in encodings)]),
    )
    rows_per_weight = np.empty(0) if block.weight is None else 1 / block.weight
    sample_weight = np.empty(0) if sample_weight is None else np.array(sample_weight)
    raw_values = {
        index: feature_cells
        for index, feature_cells in enumerate(cells)
        if not isinstance(feature_cells, DictionaryArray)
    }
    layout = (
        code_counts,
        features.bin_counts,
        features.reachable_start,
        len(decisions or classes),
        len(classes),
    )
    return BinnedData(
        bins,
        *layout,
        mixtures,
        sample_weight,
        rows_per_weight,
        merge_extents(chunk_extents),
        raw_values,
    )


def _get_cells(block: Block, feature: Feature) -> Cells:
    cells = block.cells[feature.column.name]
    if not feature.sentinel:
        return cells
    is_other = restore_sentinels(np.asarray(cells)) != feature.sentinel.value
    return DictionaryArray.from_labels(is_other.astype(np.int32), [str(feature.tag), "other"])


class _CellEncoding(NamedTuple):
    """The code of each distinct cell of a column, and the mixtures of its probabilistic cells."""

    lookup: Ints = np.empty(0, np.int64)
    sizes: Ints = np.empty(0, np.int64)
    bin: Ints = np.empty(0, np.int64)
    probability: Floats = np.empty(0)


def _encode_cells(feature: Feature, cells: Cells) -> _CellEncoding:
    if not isinstance(cells, DictionaryArray):
        return _CellEncoding()
    if feature.tag is not None:
        lacks = (~cells.find_cells_containing([feature.tag])).view(np.uint8)
        lacks[cells.find_cells_containing([MISSING])] = 2
        return _CellEncoding(lacks)
    # A value that the table lacks occurs only in cells that no row uses, so its bin is irrelevant.
    value_bins = cells.get_value_indices(
        feature.column.values, feature.bin_count, feature.bin_count
    )
    if cells.is_single_valued:
        return _CellEncoding(value_bins)
    lookup = value_bins[cells.offsets[:-1]]
    mixture_cells = np.flatnonzero((cells.cell_sizes > 1) & (cells.cell_counts > 0))
    lookup[mixture_cells] = feature.bin_count + 1 + np.arange(len(mixture_cells))
    item_indices = gather_segments(cells.offsets, mixture_cells)[1]
    return _CellEncoding(
        lookup,
        cells.cell_sizes[mixture_cells],
        value_bins[item_indices],
        cells.fractions[item_indices],
    )


@kernel
def _map_codes(codes: Ints, lookup: Ints, out: Ints) -> None:
    for row in range(len(codes)):
        out[row] = lookup[np.uint32(codes[row])]


@allocating_kernel
def _compute_extent(values: Floats, bin_indices: Ints, bin_count: int) -> Floats:
    """Return the minimum and the maximum of `values` in each bin, as (2, bin_count + 1)."""
    extent = np.empty((2, bin_count + 1))
    for bin_index in range(bin_count + 1):
        extent[0, bin_index], extent[1, bin_index] = np.inf, -np.inf
    for row in range(len(values)):
        bin_index = np.uint32(bin_indices[row])
        if values[row] < extent[0, bin_index]:
            extent[0, bin_index] = values[row]
        if values[row] > extent[1, bin_index]:
            extent[1, bin_index] = values[row]
    return extent


@kernel
def _transpose_matrix(by_feature: Ints, by_row: Ints) -> None:
    for first_row in range(0, len(by_row), 64):
        for feature in range(len(by_feature)):
            for row in range(first_row, min(first_row + 64, len(by_row))):
                by_row[np.uint64(row), feature] = by_feature[feature, np.uint64(row)]
