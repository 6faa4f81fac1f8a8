"""Takes size-limited excerpts of a table that do not depend on how it is partitioned."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from ...model import Column
from ...model.core.arrays import Ints
from ...model.core.partitions import Partitions, get_partition
from ...model.data.parsing.scalars import to_text
from ...model.data.raw_column import RawColumn
from ...model.data.raw_table import RawTable, concatenate_table_columns
from ...model.io.readers.layout import is_blank_row

_MAX_CELLS, _MIN_ROWS, _MAX_ROWS = 4_000_000, 20_000, 200_000
# In a sorted table, adjacent rows show repeated values and distant slices show variation.
_SLICE_COUNT = 20


def take_excerpt(
    raw_partitions: Partitions[RawTable], row_count: int, column_count: int
) -> RawTable:
    """Return the rows used for inference: all of them, or slices evenly spaced over the table.

    `row_count` is the source's row count, including rows that were dropped.
    """
    max_rows = min(max(_MAX_CELLS // column_count, _MIN_ROWS), _MAX_ROWS)
    if row_count <= max_rows:
        return (
            _concatenate_slices(raw_partitions.map(_take_head, max_rows))
            if raw_partitions.is_remote
            else raw_partitions.map_first(get_partition)
        )
    slice_length = max_rows // _SLICE_COUNT
    starts = np.linspace(0, row_count - slice_length, _SLICE_COUNT).astype(np.int64)
    slices = [
        chunk
        for chunk in raw_partitions.map(_select_row_ranges, starts, starts + slice_length)
        if chunk
    ]
    if sum(chunk.row_count for chunk in slices) >= slice_length:
        return slices[0] if len(slices) == 1 else _concatenate_slices(slices)
    # Very few rows have a target value, so take the first rows that do.
    return raw_partitions.map_reduce(
        lambda heads: _take_head(_concatenate_slices(heads), max_rows), _take_head, max_rows
    )


def assign_excerpts(
    raw_partitions: Partitions[RawTable],
    raw_excerpt: RawTable,
    row_count: int,
    columns: Sequence[Column],
) -> list[tuple[RawTable, list[Column]]]:
    """Return pairs of an excerpt and the `columns` to infer from it.

    A column uses `raw_excerpt`, unless it is empty there and has values in other rows.
    """
    sparse_excerpts = []
    for column in (
        columns if row_count > _MIN_ROWS and raw_excerpt.source_indices is not None else ()
    ):
        if column.name in raw_excerpt.columns and _is_empty_text(raw_excerpt[column.name]):
            non_missing = raw_partitions.map_partitions(_select_non_missing, column.name)
            if any(non_missing.map(attrgetter("row_count"))):
                sparse_excerpts.append((take_excerpt(non_missing, row_count, 1), [column]))
    sparse_names = {column.name for _, [column] in sparse_excerpts}
    return [
        (raw_excerpt, [column for column in columns if column.name not in sparse_names]),
        *sparse_excerpts,
    ]


def _is_empty_text(raw_column: RawColumn) -> bool:
    """Return whether `raw_column` is a text column with only missing cells."""
    return (
        raw_column.is_text
        and is_blank_row([raw_column.get_cell(0)])
        and is_blank_row(raw_column.sample_distinct(10)[1])
    )


def _select_non_missing(raw_table: RawTable, name: str) -> RawTable:
    return raw_table.select_column(name).filter_rows(raw_table[name].match_rows(to_text))


def _select_row_ranges(raw_table: RawTable, starts: Ints, ends: Ints) -> RawTable | None:
    edges = np.column_stack([starts, ends]) - raw_table.row_offset
    bounds = (
        edges.clip(0, raw_table.row_count)
        if raw_table.source_indices is None
        else raw_table.source_indices.searchsorted(edges)
    )
    slices = [raw_table.slice_rows(*span) for span in bounds.tolist() if span[0] < span[1]]
    return _concatenate_slices(slices) if slices else None


def _take_head(raw_table: RawTable, max_rows: int) -> RawTable:
    return _concatenate_slices([raw_table.slice_rows(0, max_rows)])


def _concatenate_slices(slices: list[RawTable]) -> RawTable:
    """Concatenate `slices` into a raw table whose row indices refer to the whole table."""
    indices = np.concatenate([chunk.global_indices for chunk in slices])
    columns = concatenate_table_columns(slices)
    return replace(
        slices[0], columns=columns, row_count=len(indices), source_indices=indices, row_offset=0
    )


def sample_distinct_cells(
    raw_partitions: Partitions[RawTable], name: str, max_count: int
) -> list[Any]:
    """Return the first `max_count` distinct cells of the column `name`."""

    def merge_samples(samples: list[list[Any]]) -> list[Any]:
        return list({repr(cell): cell for sample in samples for cell in sample}.values())[
            :max_count
        ]

    return raw_partitions.map_reduce(
        merge_samples, lambda raw_table: raw_table[name].sample_distinct(max_count)[1]
    )


def sample_labels(raw_column: RawColumn, column: Column, max_count: int) -> list[str]:
    """Return the non-missing labels among the first `max_count` distinct cells, after `map`."""
    renames, texts = column.renames, map(to_text, raw_column.sample_distinct(max_count)[1])
    return [label for text in texts if (label := renames.get(text, text))]
