"""The tasks that run on workers. Each processes one group, a partition at a time."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...model import Block
from ...model.core.arrays import compute_offsets
from ...model.data.raw_table import RawTable
from .pickling import pickle_value
from .spill import MappedRegions, SpilledPartition

PartitionStep = Callable[[Iterator[Any]], Iterator[Any]]
SpilledGroup = list[SpilledPartition]


def transform_partitions(
    function: Callable[..., Any], args: tuple[Any, ...], partitions: Iterator[Any]
) -> Any:
    """Yield `function(partition, *args)` for each partition, unless that makes it empty."""
    for partition in partitions:
        result = function(partition, *args)
        if not _is_empty(result) or _is_empty(partition):
            yield result


def _is_empty(partition: Any) -> bool:
    return (
        not partition.row_count
        if isinstance(partition, RawTable)
        else isinstance(partition, Block) and not len(partition)
    )


def _iterate_partitions(
    group: SpilledGroup,
    group_steps: bytes,
    shared_steps: Sequence[PartitionStep],
    mapped: MappedRegions | None = None,
) -> Any:
    partitions = (spilled.load_partition(mapped) for spilled in group)
    for step in (*pickle.loads(group_steps), *shared_steps):
        partitions = step(partitions)
    return partitions


def summarize_group(group: SpilledGroup, group_steps: bytes, shared: bytes) -> bytes:
    steps, function, args, combine = pickle.loads(shared)
    results = []
    for partition in _iterate_partitions(group, group_steps, steps):
        results.append(function(partition, *args))
        if combine and len(results) > 1:
            results = [combine(results)]
    return pickle_value(results)


def persist_group(group: SpilledGroup, group_steps: bytes, shared: bytes) -> SpilledGroup:
    mapped: MappedRegions = {}
    return [
        SpilledPartition.from_partition(_cache_row_hashes(partition), mapped)
        for partition in _iterate_partitions(group, group_steps, pickle.loads(shared), mapped)
    ]


def _cache_row_hashes(partition: Any) -> Any:
    if isinstance(partition, Block):
        _ = partition.row_hashes  # stored with the block, for hash-ordered sampling
    return partition


def scatter_rows(
    group: SpilledGroup, group_steps: bytes, shared: bytes
) -> list[list[SpilledGroup]]:
    """Split the rows of `group` by hash. The result is indexed by new group, then partition."""
    steps, group_count, group_size = pickle.loads(shared)
    scattered: list[list[SpilledGroup]] = [
        [[] for _ in range(group_size)] for _ in range(group_count)
    ]
    for block in _iterate_partitions(group, group_steps, steps):
        # Use the middle bits: sampling uses the high bits, and hash tables the low bits.
        destination = (block.attribute_hashes >> np.uint64(24)) % np.uint64(
            group_count * group_size
        )
        destination = destination.astype(np.min_scalar_type(group_count * group_size))
        order = np.argsort(destination, kind="stable")
        offsets = compute_offsets(np.bincount(destination))
        for index in np.flatnonzero(np.diff(offsets)).tolist():
            selected = block[order[offsets[index] : offsets[index + 1]]]
            scattered[index % group_count][index // group_count].append(
                SpilledPartition.from_partition(selected)
            )
    return scattered


def collect_group(*transfers: list[SpilledGroup]) -> SpilledGroup:
    """Build a new group from `transfers`, the rows that each old group sent to it."""
    partitions = (
        [spilled for sent in slices for spilled in sent] for slices in zip(*transfers, strict=True)
    )
    return [
        SpilledPartition.from_partition(
            _cache_row_hashes(
                Block.concatenate_blocks([spilled.load_partition() for spilled in slices])
            )
        )
        for slices in partitions
        if slices
    ]
