"""Compute exact weighted quantiles of groups of values that are spread over partitions.

Each pass divides the range that contains a quantile into bins, and the partitions return the weight
in each bin.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import TOLERANCE, Floats, Ints, to_readonly
from ..core.jit import kernel
from ..core.partitions import Partitions

_BINS_PER_PASS = 1 << 16  # divided among all the quantiles
_MIN_BINS, _MAX_BINS = 8, 1 << 10
_FIELD_DTYPES = np.intp, np.float64, np.float64


class GroupedValues(NamedTuple):
    """Finite values, each with a group index and a weight."""

    group: Ints
    value: Floats
    weight: Floats


def compute_quantiles(
    partitions: Partitions[GroupedValues], group_count: int, probabilities: Sequence[float]
) -> Floats:
    """Return the weighted quantiles, with shape (group_count, probabilities).

    Each is the smallest value with at least that fraction of its group's weight at or below it. An
    empty group gets NaN.
    """
    quantile_count = group_count * len(probabilities)
    bin_count = int(np.clip(_BINS_PER_PASS // quantile_count, _MIN_BINS, _MAX_BINS))
    partitions = partitions.persist()
    weight, low, high = partitions.map_reduce(_merge_summaries, _summarize_groups, group_count)
    target_weight = np.outer(weight, probabilities).ravel() * (1 - TOLERANCE)
    # Quantiles in the same range share it, so that no value is counted twice in a pass.
    range_ids = np.arange(group_count).repeat(len(probabilities))
    quantile_ids = np.arange(quantile_count)
    while (low < high).any():
        partitions = partitions.map_partitions(_regroup_by_bin, low, high, bin_count).persist()
        bin_weights, bin_min, bin_max = partitions.map_reduce(
            _merge_summaries, _summarize_groups, len(low) * bin_count
        )
        weight = bin_weights.reshape(-1, bin_count)[range_ids]
        cumulative = weight.cumsum(axis=1)
        reached = (cumulative >= np.minimum(target_weight, cumulative[:, -1])[:, None]) & (
            weight > 0
        )
        bin_index = reached.argmax(axis=1)
        target_weight = target_weight - (cumulative - weight)[quantile_ids, bin_index]
        selected_bins, range_ids = np.unique(range_ids * bin_count + bin_index, return_inverse=True)
        partitions = partitions.map_partitions(_select_groups, selected_bins, len(bin_weights))
        low = bin_min[selected_bins]
        high = bin_max[selected_bins]
    return np.where(np.isfinite(low), low, np.nan)[range_ids].reshape(group_count, -1)


_GroupSummary = tuple[Floats, Floats, Floats]
"""Each group's total weight, minimum value and maximum value."""


def _summarize_groups(partition: GroupedValues, group_count: int) -> _GroupSummary:
    summary = np.zeros(group_count), np.full(group_count, np.inf), np.full(group_count, -np.inf)
    _accumulate_summary(*_to_kernel_dtypes(partition), summary)
    return summary


def _to_kernel_dtypes(partition: GroupedValues) -> GroupedValues:
    """Convert to fixed dtypes, so that each kernel is compiled only once."""
    return GroupedValues(
        *(
            to_readonly(np.asarray(array, dtype))
            for array, dtype in zip(partition, _FIELD_DTYPES, strict=True)
        )
    )


@kernel
def _accumulate_summary(group: Ints, value: Floats, weight: Floats, summary: _GroupSummary) -> None:
    total, low, high = summary
    for i in range(len(group)):
        group_index = np.uint64(group[i])
        total[group_index] += weight[i]
        low[group_index], high[group_index] = (
            min(low[group_index], value[i]),
            max(high[group_index], value[i]),
        )


def _merge_summaries(summaries: list[_GroupSummary]) -> _GroupSummary:
    weight, low, high = zip(*summaries, strict=True)
    return np.sum(weight, axis=0), np.min(low, axis=0), np.max(high, axis=0)


def _regroup_by_bin(
    partition: GroupedValues, low: Floats, high: Floats, bin_count: int
) -> GroupedValues:
    """Divide each group's range into `bin_count` bins, and make each bin a group."""
    width = np.where(low < high, high - low, 1.0)
    group, value, _ = _to_kernel_dtypes(partition)
    bin_ids = np.empty(len(group), np.intp)
    _assign_bins(group, value, to_readonly(low), width, bin_count, bin_ids)
    return partition._replace(group=bin_ids)


@kernel
def _assign_bins(
    group: Ints, value: Floats, low: Floats, width: Floats, bin_count: int, out: Ints
) -> None:
    for i in range(len(group)):
        group_index = np.uint64(group[i])
        out[i] = group[i] * bin_count + min(
            int((value[i] - low[group_index]) / width[group_index] * bin_count), bin_count - 1
        )


def _select_groups(
    partition: GroupedValues, selected_groups: Ints, group_count: int
) -> GroupedValues:
    """Return the values of `selected_groups`, with the groups renumbered from 0."""
    new_ids = np.full(group_count, -1, np.intp)
    new_ids[selected_groups] = np.arange(len(selected_groups))
    rows = np.flatnonzero((new_ids >= 0).take(partition.group))
    return GroupedValues(
        new_ids[partition.group[rows]], partition.value[rows], partition.weight[rows]
    )
