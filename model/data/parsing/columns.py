"""Parse a column of a `RawTable` according to its kind, once per distinct cell."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from ...core import limits
from ...core.arrays import Floats
from ...core.dictionary_array import MISSING, Cells, DictionaryArray
from ...core.errors import RulemillError
from ...core.sentinels import tag_sentinels
from ..column import Column
from ..column_types.datetimes import Date
from ..column_types.lists import ListKind, WeightedValues
from ..column_types.numbers import Number
from ..raw_table import RawTable
from .date_columns import read_dates
from .numbers import read_numbers
from .scalars import to_text, to_tick

T = TypeVar("T")

_MISSING_CELL = {MISSING: 1.0}


def parse_column(raw_table: RawTable, column: Column) -> Cells:
    if not column.numeric:
        return parse_labels(raw_table, column)
    return tag_sentinels(parse_numbers(raw_table, column), column.sentinel_codes)


def get_declared_levels(raw_table: RawTable, column: Column) -> tuple[str, ...]:
    """Return the column's levels in ascending order, or () if the source declares no order."""
    raw = raw_table[column.name]
    if not raw.is_ordered:
        return ()
    values = map(column.renames.get, raw.declared_values, raw.declared_values)
    return tuple(dict.fromkeys(filter(None, values)))


def find_common_levels(partition_levels: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the levels if all partitions declare the same two or more; otherwise ()."""
    return partition_levels[0] if len(set(partition_levels)) == 1 < len(partition_levels[0]) else ()


def parse_labels(raw_table: RawTable, column: Column) -> DictionaryArray:
    if column.group:
        return _parse_group(raw_table, column)
    kind, renames = column.kind_handler, column.renames
    raw = raw_table[column.name]
    codes, cells = raw.python_encoding
    if not isinstance(kind, ListKind):
        key = ("labels", *renames.items())
        if key not in raw.parse_cache:
            texts = list(map(to_text, cells))
            raw.parse_cache[key] = DictionaryArray.from_labels(
                codes, list(map(renames.get, texts, texts))
            )
        return raw.parse_cache[key]
    cell_fractions = [
        _MISSING_CELL if items is None else kind.compute_fractions(items, renames)
        for items in parse_list_cells(raw_table, column)
    ]
    return DictionaryArray.from_mappings(codes, cell_fractions)


def parse_list_cells(raw_table: RawTable, column: Column) -> list[WeightedValues | None]:
    """Return the items of each distinct multi-valued cell before renaming; None if missing."""
    missing_markers = frozenset(text for text, value in column.renames.items() if value == MISSING)
    kind = cast(ListKind, column.kind_handler)

    def parse_cell(cell: Any) -> WeightedValues | None:
        if to_text(cell) in missing_markers:
            return None
        items = kind.parse_items(cell, column)
        limits.CELL_VALUES.check_size(len(items), "it is too long")
        return items

    cache = raw_table[column.name].parse_cache
    key = (column.kind, column.effective_separator, column.options, missing_markers)
    if key not in cache:
        cache[key] = _parse_distinct_cells(raw_table, column.name, parse_cell)
    return cache[key]


def _parse_group(raw_table: RawTable, column: Column) -> DictionaryArray:
    """Combine the columns of a group into tag sets. A row missing in all of them is missing."""
    renames = column.renames
    codes = np.zeros(raw_table.row_count, np.int64)
    tag_sets: list[frozenset[str] | None] = [None]
    for name in column.sources:

        def parse_indicator(cell: Any, tag: str = column.ticks.get(name, "")) -> str | None:
            selected_tag = to_tick(renames.get(to_text(cell), cell), tag)
            return selected_tag and renames.get(selected_tag, selected_tag)

        selected_tags = _parse_distinct_cells(raw_table, name, parse_indicator)
        pairs, codes = np.unique(
            codes * len(selected_tags) + raw_table[name].python_encoding[0], return_inverse=True
        )
        combinations = (
            (tag_sets[pair // len(selected_tags)], selected_tags[pair % len(selected_tags)])
            for pair in pairs.tolist()
        )
        tag_sets = [
            tags if selected_tag is None else (tags or frozenset()) | {selected_tag}
            for tags, selected_tag in combinations
        ]
    cells = [
        _MISSING_CELL if tags is None else dict.fromkeys(sorted(tags - {""}), 1.0)
        for tags in tag_sets
    ]
    return DictionaryArray.from_mappings(codes, cells)


def parse_numbers(raw_table: RawTable, column: Column) -> Floats:
    """Parse a numeric column: numbers and dates vectorized, other kinds once per distinct cell."""
    raw, kind = raw_table[column.name], column.kind_handler
    if isinstance(kind, Date):
        dates = read_dates(raw, column)
        if dates.invalid_rows is not None:
            raise _build_date_error(raw_table, int(dates.invalid_rows.argmax()), column, kind)
        return dates.values
    if isinstance(kind, Number) and column.kind != "number":
        renames = column.renames

        def parse_cell(cell: Any) -> float | None:
            return kind.parse_number(renames.get(to_text(cell), cell), column)

        return np.array(_parse_distinct_cells(raw_table, column.name, parse_cell), np.float64)[
            raw.python_encoding[0]
        ]
    numbers = read_numbers(raw, column)
    if numbers.invalid_rows is not None:
        reason = "it is not a number. If it means that there is no value, list it in `missing`"
        raise raw_table.make_cell_error(int(numbers.invalid_rows.argmax()), column.name, reason)
    return numbers.values


def _build_date_error(raw_table: RawTable, row: int, column: Column, kind: Date) -> RulemillError:
    reason = "it is not a date"
    try:
        kind.parse_number(raw_table[column.name].get_cell(row), column)
    except ValueError as error:
        reason = str(error)
    advice = "Correct it, list it in `missing`, or learn with the `format` that the column has"
    return raw_table.make_cell_error(row, column.name, f"{reason}. {advice}")


def parse_weights(raw_table: RawTable, column: Column, description: str) -> Floats:
    """Parse a column of counts or weights. `description` names one value in error messages."""
    weights = parse_numbers(raw_table, column)
    is_invalid = ~((weights >= 0) & (weights <= limits.WEIGHT.maximum))
    if is_invalid.any():
        reason = f"{description} must be a number from 0 to the limit of {limits.WEIGHT.maximum:,}"
        raise raw_table.make_cell_error(int(is_invalid.argmax()), column.name, reason)
    return np.where(weights < limits.MIN_WEIGHT, 0.0, weights)


def _parse_distinct_cells(
    raw_table: RawTable, name: str, parse_cell: Callable[[Any], T]
) -> list[T]:
    """Apply `parse_cell` to each distinct cell. Report a ValueError with the cell's first row."""
    codes, cells = raw_table[name].python_encoding
    results: list[T] = []
    for code, cell in enumerate(cells):
        try:
            results.append(parse_cell(cell))
        except ValueError as error:
            rows = np.flatnonzero(codes == code)
            if len(rows):
                raise raw_table.make_cell_error(int(rows[0]), name, str(error)) from None
            results.append(parse_cell(None))
    return results
