"""Kernels that enumerate the binary splits of a histogram and select the best scores.

A candidate's *split code*, `position * KIND_COUNT + kind`, records how it was generated, so that
bins need to be assigned to branches only for the selected splits.
"""

from collections.abc import Sized

import numpy as np

from ....model.core.arrays import TOLERANCE, Flags, Floats, Ints
from ....model.core.jit import allocating_kernel, inline, kernel
from ....model.statistics.target_statistics import MOMENT_COUNT

# Sorting by one class's proportion finds the best grouping for two classes (Breiman et al.). With
# more classes no such order exists, so the orders of the node's most frequent classes are tried.
# For regression, sorting by the mean finds the best grouping (Fisher, 1958).
MAX_ORDERINGS = 4

# The kinds of split. The first branch gets the bins up to `position`, with or without missing (the
# last bin); or the single bin at `position`; or the bins up to `position` in ordering `kind -
# _SORTED`.
_MISSING_FIRST, _MISSING_SECOND, _ONE_VS_REST, _SORTED = range(4)
KIND_COUNT = _SORTED + MAX_ORDERINGS


def get_grouping_sizes(split_codes: Ints) -> Ints:
    """Return the number of values in the first branch of each split of an unordered feature."""
    return np.where(
        (split_codes >= 0) & (split_codes % KIND_COUNT >= _SORTED), split_codes // KIND_COUNT + 1, 1
    )


@inline
def _write_mean_keys(weights: Floats, moment_count: int, means: Floats, order: Ints) -> None:
    """Write each bin's sort key to `order`: its min-max scaled mean, then its index.

    If a task's own sums follow the moments, the ratio of the first two replaces the mean.
    """
    numerator, denominator = (
        (1, 0) if moment_count == MOMENT_COUNT else (MOMENT_COUNT, MOMENT_COUNT + 1)
    )
    low, high = np.inf, -np.inf
    for b in range(len(weights)):
        weight = total = 0.0
        for k in range(0, weights.shape[1] - 1, moment_count):
            weight, total = weight + weights[b, k + denominator], total + weights[b, k + numerator]
        means[b] = total / weight if weight else 0.0
        low, high = min(low, means[b]), max(high, means[b])
    span = high - low if high > low else 1.0
    for b in range(len(weights)):
        order[b] = np.int64((means[b] - low) / span / TOLERANCE + 0.5) << 32 | b


@kernel
def _sort_bins(
    weights: Floats,
    label_count: int,
    moment_count: int | None,
    rank: int,
    totals: Floats,
    order: Ints,
) -> bool:
    """Sort the bins into `order` by their proportion of the `rank`-th most frequent class.

    Return False if there is no such ordering to try. With `moment_count`, the only ordering is by
    mean. A bin has `label_count` statistics, for each value of the criterion's `by` column if it
    has one. `totals` is a scratch buffer for those statistics, or for one number per bin.
    """
    channel_count, bin_count = weights.shape[1] - 1, len(weights)
    if moment_count is None:
        for k in range(channel_count):
            totals[k] = 0.0
        for b in range(bin_count):
            for k in range(channel_count):
                totals[k] += weights[b, k]
        for k in range(label_count, channel_count):
            totals[k % label_count] += totals[k]
        present_count = label = 0
        for k in range(label_count):
            present_count += totals[k] > 0
        if rank >= present_count or (rank and present_count == 2):
            return False
        for _ in range(rank + 1):
            label = 0
            for k in range(label_count):
                if totals[k] > totals[label] + TOLERANCE * max(1.0, totals[label]):
                    label = k
            totals[label] = -1.0
        for b in range(bin_count):
            total, label_weight = 0.0, weights[b, label]
            for k in range(channel_count):
                total += weights[b, k]
            for k in range(label + label_count, channel_count, label_count):
                label_weight += weights[b, k]
            order[b] = np.int64(label_weight / total / TOLERANCE + 0.5) << 32 | b
    else:
        if rank:
            return False
        _write_mean_keys(weights, moment_count, totals, order)
    # A bottom-up merge sort that alternates between the two halves of `order`, because numba's own
    # sort takes seconds to compile.
    size = np.uint64(bin_count)
    run_length = np.uint64(1)
    source = np.uint64(0)
    destination = np.uint64(bin_count)
    increment = np.uint64(1)
    while run_length < size:
        output, left = destination, source
        while left < source + size:
            right = middle = min(left + run_length, source + size)
            end = min(middle + run_length, source + size)
            while left < middle and right < end:
                takes_right = np.uint64(order[right] < order[left])
                order[output] = min(order[left], order[right])
                output = output + increment
                left = left + increment - takes_right
                right = right + takes_right
            remaining, stop = (left, middle) if left < middle else (right, end)
            while remaining < stop:
                order[output] = order[remaining]
                output, remaining = output + increment, remaining + increment
            left = end
        run_length, source, destination = run_length + run_length, destination, source
    for b in range(bin_count):
        order[b] = order[source + np.uint64(b)] & 0xFFFFFFFF
    return True


@inline
def _append_candidate(
    sums: Floats, label_count: int, missing_side: int, min_rows: float, split_code: int,
    written: int, counts: Floats, split_codes: Ints,
) -> int:  # fmt: skip
    """Append a candidate if both branches have `min_rows`, and return the new value of `written`.

    `sums` has the statistics of the left branch, the total and the missing bin, which goes to
    `missing_side`. The total was summed in the same order as the left branch, so a class that is
    entirely on the left leaves exactly 0 on the right.
    """
    left, total, missing, index = sums[0], sums[1], sums[2], np.uint64(written)
    for k in range(label_count):
        counts[0, k, index] = left[k] + missing[k] * (1 - missing_side)
        counts[1, k, index] = total[k] - left[k] + missing[k] * missing_side
    split_codes[index] = split_code
    left_rows = left[label_count] + missing[label_count] * (1 - missing_side)
    right_rows = total[label_count] - left[label_count] + missing[label_count] * missing_side
    return written + (min(left_rows, right_rows) >= min_rows)


@kernel
def list_candidates(
    start: Ints, bin_of: Ints, weights: Floats, is_enabled: Flags, bin_counts: Ints, ordered: Flags,
    min_rows: float, out_start: Ints, alternatives: Ints, counts: Floats, split_codes: Ints,
    sums: Floats, order: Ints, label_loop: Sized, class_count: int, moment_count: int | None,
) -> None:  # fmt: skip
    """Write the candidates of the enabled segments to `counts[branch, label, candidate]`.

    `sums` is a scratch buffer of three rows, each long enough for a bin's weights or for one number
    per bin of a segment. `order` is a scratch buffer of two integers per bin.
    """
    label_count, channel_count = len(label_loop), len(label_loop) + 1
    left, total, missing = sums[0], sums[1], sums[2]
    written = out_start[0] = 0
    for segment in range(len(is_enabled)):
        feature, begin = segment % len(bin_counts), start[segment]
        size, choice_count = start[segment + 1] - begin, 0
        if is_enabled[segment] and size > 1:
            has_missing = ordered[feature] and bin_of[begin + size - 1] == bin_counts[feature]
            size -= has_missing
            for k in range(channel_count):
                left[k], total[k], missing[k] = (
                    0.0,
                    0.0,
                    weights[begin + size - 1 + has_missing, k] * has_missing,
                )
            for b in range(begin, begin + size):
                for k in range(channel_count):
                    total[k] += weights[np.uint64(b), k]
            if ordered[feature]:
                for b in range(size - 1 + has_missing):
                    for k in range(channel_count):
                        left[k] += weights[np.uint64(begin + b), k]
                    before = written
                    if has_missing and b < size - 1:
                        code = b * KIND_COUNT + _MISSING_FIRST
                        written = _append_candidate(
                            sums, label_count, 0, min_rows, code, written, counts, split_codes
                        )
                    code = b * KIND_COUNT + _MISSING_SECOND
                    written = _append_candidate(
                        sums, label_count, 1, min_rows, code, written, counts, split_codes
                    )
                    choice_count += written > before
            else:
                for b in range(size if size > 2 else 1):
                    for k in range(channel_count):
                        left[k] = weights[begin + b, k]
                    code = b * KIND_COUNT + _ONE_VS_REST
                    written = _append_candidate(
                        sums, label_count, 1, min_rows, code, written, counts, split_codes
                    )
                for rank in range(MAX_ORDERINGS if size > 3 else 0):
                    segment_weights = weights[begin : begin + size]
                    if not _sort_bins(
                        segment_weights, class_count, moment_count, rank, left, order
                    ):
                        break
                    for k in range(channel_count):
                        left[k] = total[k] = 0.0
                    for b in range(size):
                        for k in range(channel_count):
                            total[k] += weights[begin + order[b], k]
                    for b in range(size - 2):
                        for k in range(channel_count):
                            left[k] += weights[begin + order[b], k]
                        if b:
                            code = b * KIND_COUNT + _SORTED + rank
                            written = _append_candidate(
                                sums, label_count, 1, min_rows, code, written, counts, split_codes
                            )
                choice_count = written - out_start[segment]
        alternatives[segment], out_start[segment + 1] = choice_count, written


@allocating_kernel
def assign_branches(
    start: Ints, bin_of: Ints, weights: Floats, segments: Ints, split_codes: Ints, bin_counts: Ints,
    class_count: int, moment_count: int | None, branch: Ints,
) -> None:  # fmt: skip
    """Write to `branch` the branch of each non-empty bin of `segments`, segment after segment.

    A negative split code means one branch per bin. A grouping's first branch is the one whose
    values `in` will list: the side with fewer values, else with fewer rows, so that unseen values
    go to the larger side.
    """
    order, offset = np.empty(2 * len(branch), np.int64), 0
    totals = np.empty(weights.shape[1] + len(branch))
    for split in range(len(segments)):
        segment = segments[split]
        position = split_codes[split] // KIND_COUNT
        kind = split_codes[split] % KIND_COUNT
        begin, missing_bin = start[segment], bin_counts[segment % len(bin_counts)]
        size = start[segment + 1] - begin
        sides = branch[offset : offset + size]
        offset += size
        if split_codes[split] < 0:
            for b in range(size):
                sides[b] = b
        elif kind < _ONE_VS_REST:
            for b in range(size):
                sides[b] = kind if bin_of[begin + b] == missing_bin else b > position
        else:
            for b in range(size):
                sides[b] = b != position
            if kind >= _SORTED:
                segment_weights = weights[begin : begin + size]
                _sort_bins(
                    segment_weights, class_count, moment_count, kind - _SORTED, totals, order
                )
                for b in range(size):
                    sides[order[b]] = b > position
            value_excess, row_excess = 0, 0.0  # The first side's count minus the second side's.
            for b in range(size):
                value_excess += (1 - 2 * sides[b]) * (bin_of[begin + b] != missing_bin)
                row_excess += (1 - 2 * sides[b]) * weights[begin + b, weights.shape[1] - 1]
            swap = value_excess > 0 or (value_excess == 0 and row_excess > TOLERANCE)
            if missing_bin == 2 and value_excess == 0:
                swap = sides[0] == 1
            for b in range(size):
                sides[b] ^= swap


@kernel
def sum_boundary_bins(
    start: Ints, bin_of: Ints, weights: Floats, segments: Ints, branch: Ints, bin_counts: Ints,
    is_refinable: Flags, boundary_bins: Ints, outer_sums: Floats, boundary_rows: Floats,
) -> None:  # fmt: skip
    """Fill `boundary_bins`, `outer_sums` and `boundary_rows` for splits of refinable features.

    `NodeBestSplits` describes these arrays.
    """
    offset = 0
    for split in range(len(segments)):
        segment = segments[split]
        feature, begin = segment % len(bin_counts), start[segment]
        size, above = start[segment + 1] - begin, 0
        while is_refinable[feature] and above < size and branch[offset + above] == 0:
            above += 1
        if 0 < above < size and bin_of[begin + above] < bin_counts[feature]:
            boundary_bins[split, 0], boundary_bins[split, 1] = (
                bin_of[begin + above - 1],
                bin_of[begin + above],
            )
            for b in range(size):
                if above - 1 <= b <= above:
                    boundary_rows[split] += weights[begin + b, weights.shape[1] - 1]
                    continue
                for k in range(weights.shape[1]):
                    outer_sums[split, branch[offset + b], k] += weights[begin + b, k]
        offset += size


@allocating_kernel
def find_first_best(scores: Floats, start: Ints) -> Ints:
    """Return the index of each segment's first score that ties with its maximum.

    The index is -1 if all of the segment's scores are -inf.
    """
    best = np.empty(len(start) - 1, np.int64)
    for segment in range(len(best)):
        max_score, best[segment] = -np.inf, -1
        for i in range(start[segment], start[segment + 1]):
            if scores[np.uint64(i)] > max_score:
                max_score = scores[np.uint64(i)]
        if max_score > -np.inf:
            if max_score < np.inf:
                max_score -= TOLERANCE * max(1.0, abs(max_score))
            index = start[segment]
            while scores[np.uint64(index)] < max_score:
                index += 1
            best[segment] = index
    return best
