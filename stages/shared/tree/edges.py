"""Compute the bin edges of numeric columns."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....model import Block, Table
from ....model.core.arrays import Floats, Ints, compute_offsets, sum_by_index
from ....model.core.arrow import to_floats
from ....model.core.threads import choose_thread_count, map_parallel
from ....model.data.sampling import sample_by_class

MAX_BINS = 255  # With one more for missing, a bin index fits a byte.
# About 50 draws per bin. Bins need only be roughly equal, since thresholds are refined on raw
# values.
_QUANTILE_DRAWS = 12_000
_MAX_UNSAMPLED_ROWS = 1 << 15  # Sorting this many rows is faster than sampling them.
# For the quantiles, each class has at least this fraction of a uniform class weight. The rarer of
# two classes then has about 28 bins, and all rare classes together at most a fifth of the bins.
_MIN_CLASS_FRACTION = 0.25
# This many of the rarest classes get edges at their minimum and maximum: a quarter of the bins.
_BOUNDED_CLASSES = 32


class _EdgeSample(NamedTuple):
    """The rows from which the edges are computed, sorted by class with the rarest first."""

    block: Block
    rows: Ints
    sample_weight: Floats | None
    """The weight of each of `rows`; None if all are 1."""
    class_start: Ints
    """The offset in `rows` of each non-empty class, followed by the end offset."""


def compute_bin_edges(table: Table) -> dict[str, Floats]:
    """Return each numeric column's edges: its `cuts`, its values if they are few, else quantiles.

    The quantiles upweight rare classes, and extra edges enclose the range of each class.
    """
    edges = {column.name: np.array(column.cuts) for column in table.columns if column.cuts}
    names = [column.name for column in table.columns if column.numeric and not column.cuts]
    if not names:
        return edges
    is_small = table.rows <= _MAX_UNSAMPLED_ROWS and table.stored_row_count <= _MAX_UNSAMPLED_ROWS
    sample = _draw_sample(table, names, is_small)
    class_start = sample.class_start[: _BOUNDED_CLASSES + 1]

    def summarize_column(name: str) -> tuple[Floats, Floats, Floats]:
        column_values = np.asarray(sample.block.cells[name]).take(sample.rows)
        bounded = column_values[: class_start[-1]]
        ranges = np.array(
            [extremum.reduceat(bounded, class_start[:-1]) for extremum in (np.fmin, np.fmax)]
        )
        return *_compute_distribution(column_values, sample.sample_weight), ranges

    thread_count = choose_thread_count(len(sample.block) * len(names) // 4)
    summaries = dict(zip(names, map_parallel(summarize_column, names, thread_count), strict=True))
    # A sample can miss a rare value, so low-cardinality columns are scanned in full.
    low_cardinality = [name for name in names if len(summaries[name][0]) <= MAX_BINS]
    distinct_values = (
        []
        if is_small or not low_cardinality
        else table.blocks.map(_find_distinct_values, low_cardinality)
    )
    for name, (values, weights, ranges) in summaries.items():
        if distinct_values and name in low_cardinality:
            values, weights = _add_unsampled_values(
                values, weights, [partition[name] for partition in distinct_values]
            )
        edges[name] = (
            values[:-1]
            if len(values) <= MAX_BINS
            else _compute_quantile_edges(values, weights, ranges)
        )
    return edges


def _draw_sample(table: Table, names: list[str], is_small: bool) -> _EdgeSample:
    """Return all rows if `is_small`, else a sample. Rare classes are upweighted in both cases."""
    priors = table.compute_stratum_weights()
    priors = priors / priors.sum()
    boosted = np.maximum(priors, _MIN_CLASS_FRACTION / np.count_nonzero(priors)) * (priors > 0)
    if is_small:
        block = table.gather_rows()
        rows, label, probability = block.expand_target(table.strata)
        sample_weight = None
        if (
            block.optional_sample_weight is not None
            or not block.target.is_single_valued
            or (boosted > priors).any()
        ):
            sample_weight = (
                block.mass[rows]
                * probability
                / np.where(priors > 0, priors, 1)[label]
                * boosted[label]
            )
    else:
        sizes = np.ceil(np.round(boosted / boosted.sum() * _QUANTILE_DRAWS, 6))
        block = sample_by_class(table, sizes, names)
        # Sorting repeated draws is faster than sorting rows with their weights.
        rows, sample_weight = np.repeat(np.arange(len(block)), block.repeats.astype(np.int64)), None
        label = block.expand_target(table.strata)[1][rows]
    frequency_rank = np.argsort(np.argsort(np.round(priors, 12), kind="stable"))[label]
    order = np.argsort(frequency_rank.astype(np.min_scalar_type(len(priors))), kind="stable")
    class_start = np.unique(compute_offsets(sum_by_index(frequency_rank, None, len(priors))))
    return _EdgeSample(
        block, rows[order], None if sample_weight is None else sample_weight[order], class_start
    )


def _compute_distribution(numbers: Floats, sample_weight: Floats | None) -> tuple[Floats, Floats]:
    """Return the sorted distinct values of `numbers`, without NaN, and the weight of each."""
    is_present = ~np.isnan(numbers)
    if sample_weight is None:
        values, weights = np.unique(numbers[is_present], return_counts=True)
        return values, weights.astype(np.float64)
    values, inverse = np.unique(numbers[is_present], return_inverse=True)
    return values, np.bincount(inverse, sample_weight[is_present], len(values)).astype(np.float64)


def _find_distinct_values(block: Block, names: list[str]) -> dict[str, Floats]:
    def find_in_column(name: str) -> Floats:
        numbers = np.ascontiguousarray(block.cells[name])
        array = pa.Array.from_buffers(pa.float64(), len(numbers), [None, pa.py_buffer(numbers)])
        return to_floats(pa.chunked_array([array.unique()]))

    return dict(zip(names, map_parallel(find_in_column, names), strict=True))


def _add_unsampled_values(
    values: Floats, weights: Floats, distinct_values: list[Floats]
) -> tuple[Floats, Floats]:
    """Add the `distinct_values` that the sample missed, with at most one draw's weight in total."""
    all_values = _compute_distribution(np.concatenate(distinct_values), None)[0]
    all_weights = np.full(len(all_values), 1 / max(1, len(all_values)))
    all_weights[np.searchsorted(all_values, values)] = weights
    return all_values, all_weights


def _compute_quantile_edges(values: Floats, weights: Floats, ranges: Floats) -> Floats:
    """Return the edges of equal-weight bins. A value that would fill several gets one to itself.

    `ranges` has the minimum and the maximum of some classes, each of which also gets an edge.
    """
    min_indices, max_indices = values.searchsorted(ranges)
    enclosing = np.concatenate([min_indices - 1, max_indices])
    enclosing = enclosing[(enclosing >= 0) & (enclosing < len(values) - 1)]
    capped, heavy = weights, enclosing[:0]
    if weights.max() > weights.sum() / MAX_BINS:
        # Each iteration frees bins that the heavy values would have wasted.
        for _ in range(4):
            capped = np.minimum(weights, capped.sum() / MAX_BINS)
        heavy = np.flatnonzero(weights > capped)
        heavy = heavy[np.argsort(-weights[heavy], kind="stable")][: MAX_BINS // 4]
    bin_count = MAX_BINS - 2 * len(heavy) - len(enclosing)
    cumulative = np.round(np.cumsum(capped) / capped.sum() * bin_count, 6)
    edge_indices = np.concatenate(
        [np.searchsorted(cumulative, np.arange(1, bin_count)), heavy, heavy - 1, enclosing]
    )
    # Index -1 and the indices from the last value on fall in the two flags that are dropped.
    is_edge = np.zeros(len(values) + 1, bool)
    is_edge[edge_indices] = True
    return values[:-1][is_edge[:-2]]
