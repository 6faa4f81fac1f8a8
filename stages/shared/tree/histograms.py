"""Build sparse histograms: the target statistics per non-empty bin, feature and node."""

from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from ....model.core.arrays import (
    Flags,
    Floats,
    Ints,
    compute_offsets,
    compute_segment_lengths,
    to_readonly,
)
from ....model.core.jit import add_four, find_lowest_bit, inline, kernel, prefetch
from ....model.statistics.target_statistics import MOMENT_COUNT
from .binning import LevelArrays, Mixtures

PREFETCH_DISTANCE = 16  # In rows; a node's rows are scattered through the matrix.
FEATURES_PER_PASS = 48  # The dense histograms of this many features fit the L2 cache.
_NO_BIN = 2**31 - 1
_CACHE_LINE_BYTES = 64


class Histograms(NamedTuple):
    """Segment `node * features + feature` is `start[segment]:start[segment + 1]`, in bin order."""

    start: Ints
    bin: Ints
    weights: Floats
    """(non-empty bins, labels + 1): the last column is the row count."""

    @staticmethod
    def concatenate_segments(histograms: Sequence["Histograms"]) -> "Histograms":
        """Concatenate the segments of `histograms`."""
        if len(histograms) == 1:
            return histograms[0]
        return Histograms(
            compute_offsets(
                np.concatenate(
                    [compute_segment_lengths(histogram.start) for histogram in histograms]
                )
            ),
            np.concatenate([histogram.bin for histogram in histograms]),
            np.concatenate([histogram.weights for histogram in histograms]),
        )

    @staticmethod
    def sum_partitions(histograms: Sequence["Histograms"]) -> "Histograms":
        """Sum `histograms`, which have the same segments counted on different rows."""
        total = histograms[0]
        for histogram in histograms[1:]:
            capacity = len(total.bin) + len(histogram.bin)
            bins = np.empty(capacity, np.int32)
            weights = np.empty((capacity, total.weights.shape[1]))
            start = np.empty(len(total.start), np.int64)
            operands: Any = map(to_readonly, (*total, *histogram))
            _merge_histograms(start, bins, weights, *operands)
            total = Histograms(start, bins[: start[-1]], weights[: start[-1]])
        return total

    def slice_segments(self, first: int, end: int) -> "Histograms":
        """Return a copy of segments `first:end`."""
        start = self.start[first : end + 1]
        bin_range = slice(start[0], start[-1])
        return Histograms(
            start - start[0], self.bin[bin_range].copy(), self.weights[bin_range].copy()
        )


class HistogramBuffers(NamedTuple):
    """The scratch buffers of `count_histograms`. `dense` and `bitmap` must be zeroed."""

    offset: Ints
    dense: Floats
    """The histograms of one pass, with each feature at its `offset`."""
    bitmap: Ints
    """One bit per code of the feature with the most codes."""


def allocate_dense_histograms(row_count: int, size: int) -> Floats:
    """Return zeros aligned to a cache line, so that no regression bin spans two cache lines."""
    buffer = np.zeros(row_count * size + _CACHE_LINE_BYTES // 8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // 8
    return buffer[offset : offset + row_count * size].reshape(row_count, size)


@kernel
def _merge_histograms(
    out_start: Ints, out_bins: Ints, out_weights: Floats, start: Ints, bins: Ints, weights: Floats,
    other_start: Ints, other_bins: Ints, other_weights: Floats,
) -> None:  # fmt: skip
    i = j = written = out_start[0] = 0
    for segment in range(1, len(start)):
        while i < start[segment] or j < other_start[segment]:
            this_bin = bins[np.uint64(i)] if i < start[segment] else _NO_BIN
            other_bin = other_bins[np.uint64(j)] if j < other_start[segment] else _NO_BIN
            out_bins[np.uint64(written)] = min(this_bin, other_bin)
            for k in range(weights.shape[1]):
                this_weight = weights[np.uint64(i), k] if this_bin <= other_bin else 0.0
                other_weight = other_weights[np.uint64(j), k] if other_bin <= this_bin else 0.0
                out_weights[np.uint64(written), k] = this_weight + other_weight
            i, j, written = i + (this_bin <= other_bin), j + (other_bin <= this_bin), written + 1
        out_start[segment] = written


@inline
def _set_bit(bitmap: Ints, code: int | np.int64) -> None:
    bitmap[code >> 6] |= np.uint64(1) << np.uint64(code & 63)


@inline
def _add_rows(
    bins: Ints, target_values: Floats | None, entry: Ints, weight: Floats, rows_per_weight: Floats,
    first_feature: int, offset: Ints, label_column: int, channel_count: int, dense: Floats,
) -> None:  # fmt: skip
    """Add one node's fractional rows to the dense histograms of some features (the hot loop)."""
    stride, base = np.uint64(channel_count), np.uint64(first_feature)
    for i in range(len(entry)):
        if i + PREFETCH_DISTANCE < len(entry):
            prefetch(bins, entry[i + PREFETCH_DISTANCE], first_feature)
            prefetch(bins, entry[i + PREFETCH_DISTANCE], label_column)
            if target_values is not None:
                prefetch(target_values, entry[i + PREFETCH_DISTANCE], 0)
        row = np.uint64(entry[i])
        label = np.uint64(bins[row, label_column])
        row_weight = weight[i] if len(weight) else 1.0
        if target_values is None:
            for f in range(len(offset)):
                dense[offset[f] + np.uint64(bins[row, base + np.uint64(f)]) * stride + label] += (
                    row_weight
                )
        else:
            weighted_value = row_weight * target_values[row, 0]
            terms = row_weight, weighted_value, weighted_value * target_values[row, 0], 0.0
            for f in range(len(offset)):
                index = offset[f] + np.uint64(bins[row, base + np.uint64(f)]) * stride + label
                add_four(dense, index, terms)
            for k in range(1, target_values.shape[1]):
                statistic = label + np.uint64(MOMENT_COUNT - 1 + k)
                for f in range(len(offset)):
                    index = offset[f] + np.uint64(bins[row, base + np.uint64(f)]) * stride
                    dense[index + statistic] += row_weight * target_values[row, k]
        if len(rows_per_weight):
            label, row_weight = stride - np.uint64(1), row_weight * rows_per_weight[row]
            for f in range(len(offset)):
                dense[offset[f] + np.uint64(bins[row, base + np.uint64(f)]) * stride + label] += (
                    row_weight
                )


@kernel
def count_dense_histograms(
    bins: Ints, target_values: Floats | None, entry: Ints, begin: Ints, end: Ints, offset: Ints,
    channel_count: int, dense: Floats,
) -> None:  # fmt: skip
    """Add each chunk `entry[begin[i]:end[i]]` to `dense[i]`. All weights must be 1."""
    for chunk in range(len(begin)):
        rows, empty = entry[begin[chunk] : end[chunk]], dense[0, :0]
        for f in range(0, len(offset), FEATURES_PER_PASS):
            offsets = offset[f : f + FEATURES_PER_PASS]
            _add_rows(
                bins,
                target_values,
                rows,
                empty,
                empty,
                f,
                offsets,
                len(offset),
                channel_count,
                dense[chunk],
            )


@kernel
def count_histograms(
    level: LevelArrays, target_values: Floats | None, mixtures: Mixtures, nodes: Ints,
    feature_range: tuple[int, int], is_reachable: Flags, label_loop: Sized,
    cache: tuple[Ints, Floats, Ints], buffers: HistogramBuffers, out: Histograms,
) -> None:  # fmt: skip
    """Write to `out` the histograms of the features in `feature_range` for `nodes`.

    A probabilistic cell is first counted under its own code. Its weight is then distributed, in
    proportion to their probabilities, over those of its bins that `is_reachable` allows at the
    node.

    A node that has a slot in `cache` is copied from it instead of being counted.
    """
    bins, code_counts, bin_counts, reachable_start, rows_per_weight, entry, weight, bounds = level
    code_offset, mix_start, mix_bin, mix_probability = mixtures
    (first, last), (slot, cached, cached_offset) = feature_range, cache
    (offset, dense, bitmap), (start, out_bin, out_weights) = buffers, out
    label_count = len(label_loop)
    channel_count = label_count + (len(rows_per_weight) > 0)
    weight_period = 1  # Every statistic is a class's weight, or each group of them starts with one.
    if target_values is not None:
        channel_count, weight_period = label_count + 1, MOMENT_COUNT - 1 + target_values.shape[1]
    written = segment = start[0] = 0
    for n in range(len(nodes)):
        begin, end = bounds[nodes[n]], bounds[nodes[n] + 1]
        rows, row_weights = entry[begin:end], weight[begin:end]
        for f in range(first, last):
            if slot[nodes[n]] >= 0:
                for i in range(code_counts[f] * channel_count):
                    dense[offset[f] + np.uint64(i)] = cached[slot[nodes[n]], cached_offset[f] + i]
            elif f == first or f % FEATURES_PER_PASS == 0:
                offsets = offset[f : min(last, f - f % FEATURES_PER_PASS + FEATURES_PER_PASS)]
                _add_rows(
                    bins,
                    target_values,
                    rows,
                    row_weights,
                    rows_per_weight,
                    f,
                    offsets,
                    len(bin_counts),
                    channel_count,
                    dense,
                )
            base, word_count = np.int64(offset[f]), (code_counts[f] + 63) >> 6
            if len(rows) < code_counts[f]:
                for row in rows:
                    _set_bit(bitmap, np.int64(bins[np.uint64(row), f]))
            else:
                for word in range(word_count):
                    bitmap[word] = ~np.uint64(0) >> np.uint64(
                        max(0, 64 * word + 64 - code_counts[f])
                    )
            for word in range(
                (bin_counts[f] + 1) >> 6, word_count if code_counts[f] > bin_counts[f] + 1 else 0
            ):
                bits = bitmap[word]
                while bits:
                    code = 64 * word + find_lowest_bit(bits)
                    bits &= bits - np.uint64(1)
                    if code <= bin_counts[f]:
                        continue
                    mixture, normalizer = code_offset[f] + code, 0.0
                    for i in range(mix_start[mixture], mix_start[mixture + 1]):
                        normalizer += (
                            mix_probability[i] * is_reachable[n, reachable_start[f] + mix_bin[i]]
                        )
                    for i in range(mix_start[mixture], mix_start[mixture + 1]):
                        if is_reachable[n, reachable_start[f] + mix_bin[i]]:
                            _set_bit(bitmap, mix_bin[i])
                            for k in range(channel_count):
                                moved = dense[base + code * channel_count + k] * (
                                    mix_probability[i] / normalizer
                                )
                                dense[base + mix_bin[i] * channel_count + k] += moved
            for word in range(word_count):
                bits, bitmap[word] = bitmap[word], 0
                while bits:
                    code = 64 * word + find_lowest_bit(bits)
                    bits &= bits - np.uint64(1)
                    total, index = 0.0, np.uint64(base + code * channel_count)
                    for k in range(label_count):
                        value = dense[index + np.uint64(k)]
                        out_weights[np.uint64(written), k], dense[index + np.uint64(k)] = value, 0.0
                        if (
                            target_values is None
                            or k == 0
                            or (k >= weight_period and k % weight_period == 0)
                        ):
                            total += value
                    row_count, index = total, index + np.uint64(label_count)
                    if len(rows_per_weight):
                        row_count, dense[index] = dense[index], 0.0
                    out_weights[np.uint64(written), label_count] = row_count
                    out_bin[np.uint64(written)] = code
                    written += (total > 0) & (code <= bin_counts[f])
            segment += 1
            start[segment] = written
