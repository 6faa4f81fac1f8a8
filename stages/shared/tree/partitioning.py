"""Route each split node's fractional rows to its children."""

from typing import Any, NamedTuple

import numpy as np

from ....model.core.arrays import (
    Flags,
    Floats,
    Ints,
    compute_offsets,
    expand_segment_ids,
    gather_segments,
)
from ....model.core.jit import inline, kernel, prefetch
from .binning import LevelArrays, Mixtures

ROWS_PER_TASK = 1 << 16  # About a millisecond of work, enough to justify a thread.
PREFETCH_DISTANCE = 32  # In rows.


class Routes(NamedTuple):
    """A level's splits.

    Split `s` sends `bin[i]` to `branch[i]`, for `start[s] <= i < start[s + 1]`.
    """

    node: Ints
    feature: Ints
    start: Ints
    bin: Ints
    branch: Ints
    first_child: Ints
    """Each split's first child, numbered within the next level, followed by the child count."""


class RowChunks(NamedTuple):
    """Ranges of the rows of split nodes. A chunk has one *outlet* per child of its node."""

    split: Ints
    begin: Ints
    end: Ints
    first_outlet: Ints
    child: Ints
    """The child of each outlet."""


class RoutingOutput(NamedTuple):
    """The output arrays of `route_rows`. `entry` and `weight` are the next level's rows."""

    cursor: Ints
    node_sums: Floats
    entry: Ints
    weight: Floats


def chunk_ranges(begin: Ints, end: Ints, max_size: int) -> tuple[Ints, Ints, Ints]:
    """Divide the ranges `begin:end` into chunks of at most `max_size`.

    Return the index of each range's first chunk, and each chunk's begin and end.
    """
    first_chunk = compute_offsets(np.maximum(1, -((begin - end) // max_size)))
    range_ids = expand_segment_ids(first_chunk)
    begin = begin[range_ids] + (np.arange(len(range_ids)) - first_chunk[range_ids]) * max_size
    return first_chunk, begin, np.minimum(begin + max_size, end[range_ids])


def chunk_split_nodes(routes: Routes, bounds: Ints) -> RowChunks:
    first_chunk, begin, end = chunk_ranges(
        bounds[routes.node], bounds[routes.node + 1], ROWS_PER_TASK
    )
    split = expand_segment_ids(first_chunk)
    return RowChunks(split, begin, end, *gather_segments(routes.first_child, split))


@inline
def _distribute_mixture(
    mixture: Any, mix_start: Ints, mix_bin: Ints, mix_probability: Floats, branch_of: Ints,
    reached: Ints, fraction: Floats,
) -> int:  # fmt: skip
    """Write the branches that `mixture` reaches and the `fraction` of each; return their count.

    `fraction` must be zeroed.
    """
    normalizer, branch_count = 0.0, 0
    for i in range(mix_start[mixture], mix_start[mixture + 1]):
        branch = branch_of[mix_bin[i]]
        if branch >= 0:
            if fraction[branch] == 0:
                reached[branch_count] = branch
                branch_count += 1
            fraction[branch] += mix_probability[i]
            normalizer += mix_probability[i]
    for j in range(branch_count):
        fraction[reached[j]] /= normalizer
    return branch_count


@inline
def _emit_row(
    row: np.uint64, weight: Any, outlet: np.uint64, bins: Ints, target_values: Floats | None,
    rows_per_weight: Floats, out: RoutingOutput, is_moving: bool,
) -> None:  # fmt: skip
    cursor, node_sums, out_entry, out_weight = out
    index = cursor[outlet]
    cursor[outlet] = index + 1
    if is_moving:
        out_entry[np.uint64(index)] = row
        if len(out_weight):
            out_weight[np.uint64(index)] = weight
    else:
        if target_values is None:
            node_sums[outlet, np.uint64(bins[row, np.uint64(bins.shape[1] - 1)])] += weight
        else:
            weighted_value = weight * target_values[row, 0]
            node_sums[outlet, 0] += weight
            node_sums[outlet, 1] += weighted_value
            node_sums[outlet, 2] += weighted_value * target_values[row, 0]
            for k in range(1, target_values.shape[1]):
                node_sums[outlet, 2 + k] += weight * target_values[row, k]
        if len(rows_per_weight):
            node_sums[outlet, np.uint64(node_sums.shape[1] - 1)] += weight * rows_per_weight[row]


@kernel
def route_rows(
    level: LevelArrays, target_values: Floats | None, mixtures: Mixtures, routes: Routes,
    chunks: tuple[Ints, Ints, Ints], branches: Ints, crosses: Flags, is_moving: bool,
    buffers: tuple[Ints, Ints, Floats], out: RoutingOutput,
) -> None:  # fmt: skip
    """Route `chunks`, given as their split, begin and end. Call it twice.

    The first call writes each row's branch to `branches` (-2 minus the mixture index for a
    probabilistic cell), counts each outlet's rows in `out.cursor`, and sums their statistics and
    row counts. The second call, with `is_moving`, takes each outlet's start offset in `out.cursor`
    and writes the rows there. A row marked in `crosses` takes the opposite branch to its bin's.
    """
    bins, _, bin_counts, _, rows_per_weight, entry, weight, _ = level
    code_offset, mix_start, mix_bin, mix_probability = mixtures
    _, feature, start, route_bin, route_branch, first_child = routes
    (split, begin, end), (branch_of, reached, fraction) = chunks, buffers
    first_outlet = 0
    for chunk in range(len(split)):
        s, stop = split[chunk], end[chunk]
        f = feature[s]
        missing_bin, feature_offset = bin_counts[f], code_offset[f]
        for i in range(start[s], start[s + 1]):
            branch_of[route_bin[i]] = route_branch[i]
        for position in range(begin[chunk], stop):
            i = np.uint64(position)
            row, row_weight = np.uint64(entry[i]), weight[i] if len(weight) else 1.0
            if is_moving:
                branch = np.int64(branches[i])
            else:
                if position + PREFETCH_DISTANCE < stop:
                    prefetch_row = np.uint32(entry[np.uint64(position + PREFETCH_DISTANCE)])
                    prefetch(bins, prefetch_row, f)
                    if target_values is None:
                        prefetch(bins, prefetch_row, bins.shape[1] - 1)
                    else:
                        prefetch(target_values, prefetch_row, 0)
                code = np.int64(bins[row, np.uint64(f)])
                branch = (
                    branch_of[np.uint64(code)]
                    if code <= missing_bin
                    else -2 - feature_offset - code
                )
                branch ^= crosses[i]
                branches[i] = branch
            if branch >= 0:
                outlet = np.uint64(first_outlet + branch)
                _emit_row(
                    row, row_weight, outlet, bins, target_values, rows_per_weight, out, is_moving
                )
                continue
            if branch == -1:  # The row has zero weight, so its bin was empty.
                continue
            branch_count = _distribute_mixture(
                -2 - branch, mix_start, mix_bin, mix_probability, branch_of, reached, fraction
            )
            for j in range(branch_count):
                outlet = np.uint64(first_outlet + reached[j])
                branch_weight = row_weight * fraction[reached[j]]
                fraction[reached[j]] = 0.0
                if branch_weight > 0:
                    _emit_row(
                        row,
                        branch_weight,
                        outlet,
                        bins,
                        target_values,
                        rows_per_weight,
                        out,
                        is_moving,
                    )
        for i in range(start[s], start[s + 1]):
            branch_of[route_bin[i]] = -1
        first_outlet += first_child[s + 1] - first_child[s]
