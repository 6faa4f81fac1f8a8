"""Distribute the reading of a file, a directory, a database or a DataFrame among the workers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from dask.delayed import delayed

from ...model.core.arrays import compute_offsets
from ...model.data.raw_table import RawTable, check_same_columns
from ...model.io.readers import ReaderOptions, is_parquet, read_batches, read_raw_table
from ...model.io.readers.directories import find_text_files, to_directory_partition
from ...model.io.readers.parquet import ParquetSlice, plan_parquet_slices
from ...model.io.readers.servers import parse_server
from .distributed_partitions import (
    MAX_GROUP_PARTITIONS,
    PARTITION_CELLS,
    DaskPartitions,
    PartitionGroup,
)
from .scheduling import Scheduler
from .spill import SpilledPartition

T = TypeVar("T")


def read_distributed(
    scheduler: Scheduler,
    source: Any,
    options: ReaderOptions,
    expected_columns: Collection[str],
    notify: Callable[[str], None],
) -> DaskPartitions[RawTable]:
    """Read `source` on the workers, as partitions with one column order and known row offsets."""
    options = ReaderOptions.model_construct(
        **{name: getattr(options, name) for name in ReaderOptions.model_fields}
    )
    if hasattr(source, "to_delayed") and hasattr(source, "columns"):  # a Dask DataFrame
        spill_task = delayed(partial(_spill_frame, options, list(source.columns)), pure=False)
        tasks = [spill_task(frame, i) for i, frame in enumerate(source.to_delayed())]
        futures: Any = scheduler.client.compute(tasks)
        partitions = DaskPartitions[RawTable](scheduler, tuple(map(PartitionGroup, futures)))
    elif server := parse_server(source):
        # A worker is another process, so the URL must include the password.
        url = server.build_url()
        partitions = _distribute_items(
            scheduler, partial(_read_batched_sources, server.name, None, options, []), [url], [1]
        ).persist()
    elif not isinstance(source, str | PathLike):
        partitions = _distribute_items(
            scheduler, partial(_read_frames, options), [source], [1]
        ).persist()
    elif (files := find_text_files(path := Path(source))) or not is_parquet(path):
        # Text is parsed once and persisted; Parquet is faster to reread than to spill.
        files = [file.absolute() for file in files or [path]]
        # Use an absolute path, because a worker has its own working directory.
        directory = path.absolute() if path.is_dir() else None
        reader = partial(
            _read_batched_sources, str(path), directory, options, list(expected_columns)
        )
        sizes = [file.stat().st_size if file.is_file() else 0 for file in files]
        partitions = _distribute_items(scheduler, reader, files, sizes).persist()
    else:
        row_ranges = plan_parquet_slices(path, PARTITION_CELLS)
        partitions = _distribute_items(
            scheduler,
            partial(_read_row_ranges, options),
            row_ranges,
            [row_range.row_count for row_range in row_ranges],
        )
    group_outlines = list(partitions.map_groups(RawTable.drop_cells))
    outlines = [outline for group in group_outlines for outline in group]
    names = list(outlines[0].columns)
    for outline in outlines:
        outline.align_columns(names, outlines[0].first_file)
    for notice in dict.fromkeys(notice for outline in outlines for notice in outline.notices):
        notify(notice)
    sizes = [sum(outline.row_count for outline in group) for group in group_outlines]
    assign_offsets = partial(_assign_row_offsets, names, sum(sizes))
    row_offsets = compute_offsets(sizes).tolist()
    # An empty table keeps its first partition, which defines its columns.
    groups = [
        PartitionGroup(group.future, (*group.steps, partial(assign_offsets, row_offsets[i])))
        for i, group in enumerate(partitions.groups)
        if sizes[i] or (not i and not row_offsets[-1])
    ]
    return replace(partitions, groups=tuple(groups))


def _distribute_items(
    scheduler: Scheduler,
    reader: Callable[..., Iterator[RawTable]],
    items: Sequence[T],
    sizes: list[int],
) -> DaskPartitions[RawTable]:
    """Split `items` into consecutive groups of similar total size, each to be read by `reader`."""
    group_count = scheduler.choose_group_count(len(items), MAX_GROUP_PARTITIONS)
    weights = np.array(sizes) + 1.0
    group_indices = ((weights.cumsum() - weights / 2) * group_count / weights.sum()).astype(int)
    chunks = [
        [items[i] for i in np.flatnonzero(group_indices == group).tolist()]
        for group in np.unique(group_indices)
    ]
    return DaskPartitions(
        scheduler, tuple(PartitionGroup((), (partial(reader, chunk),)) for chunk in chunks)
    )


def _spill_frame(
    options: ReaderOptions, column_names: list[Any], frame: Any, partition_index: int
) -> list[SpilledPartition]:
    check_same_columns(
        f"partition {partition_index}", list(frame.columns), "the Dask DataFrame", column_names
    )
    return list(map(SpilledPartition.from_partition, _read_frames(options, [frame], None)))


def _read_frames(options: ReaderOptions, frames: list[Any], _: Any) -> Iterator[RawTable]:
    return (read_raw_table(frame, None, options) for frame in frames)


def _read_row_ranges(
    options: ReaderOptions, row_ranges: list[ParquetSlice], _: Any
) -> Iterator[RawTable]:
    return (
        replace(row_range.to_raw_table(), is_from_file=True, decimal=options.decimal)
        for row_range in row_ranges
    )


def _read_batched_sources(
    name: str,
    directory: Path | None,
    options: ReaderOptions,
    expected_columns: list[str],
    sources: list[Any],
    _: Any,
) -> Iterator[RawTable]:
    """Yield the partitions of `sources`, which are database URLs or files other than Parquet."""
    for source in sources:
        notices: list[str] = []
        for raw_table in _merge_batches(
            iter(read_batches(source, options, expected_columns, notify=notices.append))
        ):
            raw_table = replace(raw_table, notices=tuple(notices))
            yield replace(
                to_directory_partition(directory, raw_table) if directory else raw_table, name=name
            )


def _merge_batches(batches: Iterator[RawTable]) -> Iterator[RawTable]:
    """Merge consecutive batches into partitions of at least half of the target cell count.

    The last partition may be smaller.
    """
    for first in batches:
        pending, cell_count = [first], first.row_count * len(first.columns)
        while cell_count < PARTITION_CELLS // 2 and (batch := next(batches, None)):
            pending.append(batch)
            cell_count += batch.row_count * len(batch.columns)
        yield RawTable.concatenate_tables(pending) if len(pending) > 1 else first


def _assign_row_offsets(
    column_names: list[str], total_row_count: int, row_offset: int, partitions: Iterator[RawTable]
) -> Iterator[RawTable]:
    """Yield each non-empty partition with its row offset and its columns in `column_names` order.

    An empty table yields its first partition.
    """
    for raw_table in partitions:
        if raw_table.row_count or not total_row_count:
            yield replace(
                raw_table.align_columns(column_names, raw_table.name), row_offset=row_offset
            )
            row_offset += raw_table.row_count
            if not total_row_count:
                return
