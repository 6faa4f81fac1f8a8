"""Adapt a model's columns to the notation of new data, then parse that data."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.dictionary_array import Cells
from ..core.errors import RulemillError, format_names
from ..core.names import get_offset_key
from ..core.partitions import LocalPartitions, Partitions, get_partition
from ..data.column import Column
from ..data.non_data_rows import drop_non_data_rows
from ..data.parsing.columns import parse_column, parse_labels, parse_numbers
from ..data.parsing.date_columns import read_dates
from ..data.parsing.date_inference import check_swapped_dates
from ..data.parsing.decimal_mark import infer_decimal_marks
from ..data.parsing.label_variants import (
    build_retyped_labels,
    build_spellings_notice,
    find_ambiguous_numbers,
    match_new_spellings,
    retyped_label,
)
from ..data.parsing.scalars import to_text
from ..data.raw_column import RawColumn
from ..data.raw_table import RawTable
from ..metadata.notice import Notice, Notifier
from .readers import ReaderOptions, log_notice, read_raw_table

_ColumnResult = dict[str, str] | RulemillError
"""A column's new spellings, or the error for its first unparsable cell."""


def read_labelled_table(
    source: Any,
    options: ReaderOptions | None,
    target: str,
    required: Sequence[str],
    optional: Iterable[str],
) -> RawTable:
    """Read `source`, dropping repeated headers and footer rows as training does.

    The `target` and `optional` columns may be absent.
    """
    expected = [*required, target]
    raw_table = read_raw_table(source, None, options, expected_columns=expected).rename_to_match(
        {*expected, *optional}
    )
    key_column = next((name for name in (target, *required) if name in raw_table.columns), "")
    return drop_non_data_rows(LocalPartitions(raw_table), key_column, log_notice).map_first(
        get_partition
    )


def adapt_columns(
    raw_partitions: Partitions[RawTable], columns: Sequence[Column], missing: tuple[str, ...] = ()
) -> list[Column]:
    """Validate every cell, and return `columns` adapted to the notation of `raw_partitions`.

    The columns get the data's decimal marks and spellings, and `missing` as additional
    missing-value markers.
    """
    raw_partitions.map_first(
        RawTable.require_columns, [name for column in columns for name in column.sources]
    )
    if missing:
        columns = [column.replace(missing=column.missing + missing) for column in columns]
    columns = [
        column.replace(has_utc_offsets=True) if column.kind == "date" else column
        for column in columns
    ]
    notices: list[Notice | str] = []
    try:
        return _resolve_notation(raw_partitions, columns, notices.append)
    except RulemillError:
        # Which cell is reported depends on the more frequent decimal mark. For plain text that
        # frequency is only estimated, whereas dictionary-encoded cells are counted exactly.
        notices.clear()
        return _resolve_notation(
            raw_partitions.map_partitions(_encode_text_columns), columns, notices.append
        )
    finally:
        for notice in notices:
            log_notice(notice)


def parse_columns(raw_table: RawTable, columns: Sequence[Column]) -> dict[str, Cells]:
    """Return the cells by column name, and the offsets of each column with `has_utc_offsets`."""
    cells = dict(
        zip(
            (column.name for column in columns),
            raw_table.map_columns(parse_column, columns),
            strict=True,
        )
    )
    for column in (column for column in columns if column.has_utc_offsets):
        offsets = read_dates(raw_table[column.name], column).utc_offsets
        cells[get_offset_key(column.name)] = (
            np.zeros(raw_table.row_count) if offsets is None else offsets
        )
    return cells


def _resolve_notation(
    raw_partitions: Partitions[RawTable], columns: Sequence[Column], notify: Notifier
) -> list[Column]:
    columns = infer_decimal_marks(raw_partitions, columns, notify, is_fitted=True)
    resolved = []
    results = raw_partitions.map_reduce(
        _merge_results, RawTable.map_columns, _inspect_column, columns
    )
    for column, result in zip(columns, results, strict=True):
        if isinstance(result, RulemillError):
            raise result
        if result:
            spellings = dict(sorted(result.items()))
            notify(build_spellings_notice(column.name, spellings, ", as training spelt it"))
        resolved.append(column.replace(spellings=column.spellings | result) if result else column)
    return resolved


def _inspect_column(raw_table: RawTable, column: Column) -> _ColumnResult:
    try:
        if not column.numeric:
            return _match_unknown_labels(raw_table, column)
        parse_numbers(raw_table, column)
        check_swapped_dates(raw_table, column)
    except RulemillError as error:
        return error
    return {}


def _merge_results(partition_results: list[list[_ColumnResult]]) -> list[_ColumnResult]:
    """Return each column's first error, or else all of its spellings."""
    return [
        next((r for r in results if isinstance(r, RulemillError)), None) or dict(ChainMap(*results))
        for results in zip(*partition_results, strict=True)
    ]


def _match_unknown_labels(raw_table: RawTable, column: Column) -> dict[str, str]:
    """Map each unknown label that is a respelled or retyped known label to that label's value."""
    unknown = set(parse_labels(raw_table, column).values).difference(column.values, [""])
    spellings = match_new_spellings(column, unknown) if unknown else {}
    if column.is_multivalued or raw_table[column.name].is_text:
        return spellings
    retyped = build_retyped_labels(column) if unknown else None
    ambiguous = find_ambiguous_numbers(column)
    codes, cells = raw_table[column.name].python_encoding
    for code, cell in enumerate(cells):
        # An integer too large for a float has lost no digits.
        is_exact = isinstance(cell, int) and abs(cell) >= 2**53
        if isinstance(cell, int | float) and not is_exact and cell in ambiguous and code in codes:
            raise raw_table.make_cell_error(
                int((codes == code).argmax()),
                column.name,
                f"as a number it may be any of {format_names(ambiguous[cell])}. "
                "Read the column as text",
            )
        if retyped and (text := to_text(cell)) in unknown:
            label = retyped_label(cell, *retyped)
            if label not in (None, text):
                spellings[text] = label
    return spellings


def _encode_text_columns(raw_table: RawTable) -> RawTable:
    encoded = {
        name: RawColumn(raw.data.dictionary_encode())
        for name, raw in raw_table.columns.items()
        if raw.is_text
    }
    return replace(raw_table, columns={**raw_table.columns, **encoded})
