"""Finds the table in a grid of cells: its header row, its column names, and its footer."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np

from ...core import limits
from ...core.arrays import Flags, Ints
from ...core.arrow import pc, to_floats
from ...core.errors import RulemillError
from ...data.parsing.scalars import to_text
from ...data.raw_column import RawColumn
from ...data.raw_table import RawTable, normalize_heading
from .batches import Batches, RowBatch
from .request import ReadRequest

HEADER_SEARCH_ROWS = 50
_MIN_SAMPLE_ROWS = 5  # below the header, to check whether it resembles data
_ORANGE_TYPES = {"c", "continuous", "d", "discrete", "s", "string", "t", "time"}
_ORANGE_ROLES = {"", "c", "class", "i", "ignore", "m", "meta", "w", "weight"}
# Rows scanned at a time for the last non-blank row. Excel can leave a million blank rows.
_SCAN_WINDOW_ROWS = 4096

_SUMMARY_LABEL = re.compile(
    r"(?i)((grand )?totals?|sum|summe|gesamt|合计|总计|mean|average|平均值?):?"
)
# Deliberately looser than a number: dates, times and ranges also distinguish data from a heading.
_NUMBER_LIKE = re.compile(r"[^a-zA-Z]*\d[^a-zA-Z]*|[\d.]+e[+-]\d+")


def is_blank_row(row: Sequence[Any]) -> bool:
    return not any(map(to_text, row))


def find_blank_rows(columns: Sequence[RawColumn]) -> Ints:
    """Return the indices of the rows in which every cell is empty."""
    rows = np.flatnonzero(_find_blank_cells(columns[0]))
    for column in columns[1:]:
        if len(rows):
            rows = rows[_find_blank_cells(column.take_rows(rows))]
    return rows


def _find_blank_cells(column: RawColumn) -> Flags:
    if column.is_text:
        return to_floats(pc.binary_length(pc.ascii_trim_whitespace(column.data))) == 0
    return ~column.match_rows(to_text)


def count_expected_names(row: Sequence[Any], expected: Collection[str]) -> int:
    return len(
        {normalize_heading(to_text(cell)) for cell in row} & set(map(normalize_heading, expected))
    )


def find_header(
    name: str, rows: Sequence[Sequence[Any]], request: ReadRequest
) -> tuple[list[str], int]:
    """Return the column names, and the number of rows before the first data row."""
    options, header_depth = request.options, int(request.options.header)
    if all(map(is_blank_row, rows)):
        raise RulemillError(f"{name}: it is empty")
    if not header_depth:
        if options.header_row:
            raise RulemillError(f"{name}: `header_row` is set, but `header` is false")
        width = next((len(row) for row in rows[options.skip_rows :] if not is_blank_row(row)), 1)
        return [f"column {i + 1}" for i in range(width)], options.skip_rows
    if header_row := options.header_row:
        if header_row > len(rows) or is_blank_row(rows[header_row - 1]):
            raise RulemillError(f"{name}: `header_row` is {header_row}, but that row is empty")
        top = header_row - 1
    else:
        head = [list(map(to_text, row)) for row in rows[:HEADER_SEARCH_ROWS]]
        top = _detect_header_index(head, header_depth, request.expected_columns)
        if (
            header_depth == 1
            and not options.skip_rows
            and (issue := _diagnose_header(head[top:], request.expected_columns))
        ):
            raise RulemillError(
                f"{name}, row {top + 1}: {issue}. To read it as it is, set `header_row: {top + 1}`."
            )
        if any(map(any, head[:top])):
            request.notify(f"Took row {top + 1} as the column names; `header_row` overrides this.")
    return _merge_header_rows(
        rows[top : top + header_depth]
    ), top + header_depth + options.skip_rows


def _detect_header_index(
    head: list[list[str]], header_depth: int, expected: Collection[str]
) -> int:
    """Return the index of the first row with the most expected names. Prefer a typical width."""
    modal_width = Counter(sum(map(bool, row)) for row in head if any(row)).most_common(1)
    min_width = modal_width[0][0] / 2 if modal_width else 0
    best_score, best_index = (-1, False), 0
    for index in (index for index, row in enumerate(head) if any(row)):
        names = _merge_header_rows(head[index : index + header_depth])
        score = count_expected_names(names, expected), sum(map(bool, names)) > min_width
        if score > best_score:
            best_score, best_index = score, index
        if best_score == (len(set(expected)), True):
            break
    return best_index


def _merge_header_rows(rows: Sequence[Sequence[Any]]) -> list[str]:
    """Merge header `rows` into names. A heading that spans columns prefixes each one below it."""
    names = list(map(to_text, rows[0]))
    for row in rows[1:]:
        pairs = list(zip_longest(names, map(to_text, row), fillvalue=""))
        spans = list(
            accumulate((upper for upper, _ in pairs), lambda left, current: current or left)
        )
        span_widths = Counter(span for span, pair in zip(spans, pairs, strict=True) if any(pair))
        names = [
            f"{span} {lower}".strip() if lower and (span_widths[span] > 1 or not upper) else upper
            for span, (upper, lower) in zip(spans, pairs, strict=True)
        ]
    return names


def _diagnose_header(rows: list[list[str]], expected: Collection[str]) -> str | None:
    """Return why `rows[0]` cannot be the complete header and which option to set, or None."""
    names = rows[0]
    data_rows = [row for row in rows[1:] if len(row) == len(rows[0]) and row != rows[0]]
    if len(names) < 2 or len(data_rows) < _MIN_SAMPLE_ROWS:
        return None
    columns = list(zip(*data_rows, strict=True))
    keys = set(map(normalize_heading, expected))
    expected_indices = [i for i, name in enumerate(names) if normalize_heading(name) in keys]
    is_number_like = [bool(_NUMBER_LIKE.fullmatch(name)) for name in names]
    recurs = [bool(name) and name in cells for name, cells in zip(names, columns, strict=True)]
    # pandas numbers the columns of a frame that has no names.
    is_numbered = names[1:] == [str(i + (names[0] != "")) for i in range(len(names) - 1)]
    is_unusual = (any(is_number_like) and not is_numbered) or len(set(names)) < len(names)
    resembles_data = sum(map(max, is_number_like, recurs)) > len(names) / 2
    if is_unusual and resembles_data and any(recurs[i] for i in expected_indices):
        return (
            "it looks like data. If the columns have no names, set `header: false` "
            '(`--set load.header=false`), which calls them "column 1" and so on'
        )
    types, roles = data_rows[:2]
    has_type_row = sum(map(_ORANGE_TYPES.__contains__, types)) > len(names) / 2
    if has_type_row and set(roles) <= _ORANGE_ROLES and not set(roles) <= _ORANGE_TYPES:
        return (
            "the two rows below it hold types and roles, as Orange writes them. "
            "Set `skip_rows: 2` (`--set load.skip_rows=2`)"
        )
    unnamed = [cells for name, cells in zip(names, columns, strict=True) if not name and any(cells)]
    fills_gaps = any(names[1:]) and unnamed[not names[0] :] and all(cells[0] for cells in unnamed)
    is_distinct = expected_indices and all(
        columns[i][0] not in columns[i][1:] for i in expected_indices
    )
    if fills_gaps and is_distinct and not any(map(_NUMBER_LIKE.fullmatch, data_rows[0])):
        return "the names go on in the next row. Set `header: 2` (`--set load.header=2`)"
    return None


def assemble_tables(
    name: str, headings: list[str], batches: Sequence[RowBatch], footnotes: Mapping[int, str]
) -> Batches[RawTable]:
    """Build a `RawTable` for each batch, without the columns that have no heading and no value.

    `footnotes` maps row numbers to text.
    """
    limits.COLUMNS.check_size(len(headings), name)
    empty = {i for i, heading in enumerate(headings) if not heading}
    for batch in batches if empty else ():
        empty = {i for i in empty if is_blank_row(batch.columns[i].sample_distinct(10)[1])}
    names = {
        i: heading or f"column {i + 1}" for i, heading in enumerate(headings) if i not in empty
    }
    footer = {number: ("a note", footnote[:80]) for number, footnote in footnotes.items()}
    footer |= _find_summary_rows(batches, footnotes)

    def iterate_tables() -> Iterator[RawTable]:
        for columns, row_numbers in batches:
            table = build_raw_table(
                name, [(names[i], columns[i]) for i in names], len(row_numbers), row_numbers
            )
            footer_rows = {
                bisect_left(row_numbers, number): footer[number]
                for number in sorted(footer)
                if number in row_numbers
            }
            yield replace(table, footer_rows=footer_rows)

    return Batches(iterate_tables)


def build_raw_table(
    name: str,
    columns: Sequence[tuple[str, RawColumn]],
    row_count: int,
    row_numbers: Ints | range | None = None,
) -> RawTable:
    """Build a `RawTable`, renaming duplicates of a heading to `heading (2)` and so on."""
    heading_counts = Counter(heading for heading, _ in columns)
    columns_by_name: dict[str, RawColumn] = {}
    duplicates = {}
    for heading, column in columns:
        key, number = heading, 1
        while key in columns_by_name or (number > 1 and key in heading_counts):
            number += 1
            key = f"{heading} ({number})"
        columns_by_name[key] = column
        if heading_counts[heading] > 1:
            duplicates[key] = heading
    return RawTable(name, columns_by_name, row_count, row_numbers, duplicate_headings=duplicates)


def _find_summary_rows(
    batches: Sequence[RowBatch], footnotes: Collection[int]
) -> dict[int, tuple[str, str]]:
    """Return the type and label of each trailing summary row, by row number.

    Such a row has a label such as `Total`, which no other row has, followed by numbers.
    """
    summaries = {}
    rows = (row for row in _iterate_rows_reversed(batches) if row[0] not in footnotes)
    for number, cells in rows:
        filled = [(i, text) for i, text in enumerate(map(to_text, cells)) if text]
        if len(filled) < 2 or not _SUMMARY_LABEL.fullmatch(filled[0][1]):
            break
        column, label = filled[0]
        if (
            not all(_NUMBER_LIKE.fullmatch(text) for _, text in filled[1:])
            or sum(_count_label(batch.columns[column], label) for batch in batches) > 1
        ):
            break
        summaries[number] = ("a summary", label)
    else:
        return summaries  # one file of a directory may contain only summary rows
    # A summary needs at least two data rows: the one that ended the loop, and one more.
    return summaries if summaries and next(rows, None) else {}


def _iterate_rows_reversed(batches: Sequence[RowBatch]) -> Iterator[tuple[int, list[Any]]]:
    """Yield each non-blank row with its number, from last to first."""
    for columns, row_numbers in reversed(batches):
        for end in range(len(row_numbers), 0, -_SCAN_WINDOW_ROWS):
            rows = np.arange(max(0, end - _SCAN_WINDOW_ROWS), end)
            window = [column.slice_rows(slice(rows[0], end)) for column in columns]
            for row in np.delete(rows, find_blank_rows(window))[::-1].tolist():
                yield int(row_numbers[row]), [column.get_cell(row) for column in columns]


def _count_label(column: RawColumn, label: str) -> int:
    return int(column.match_rows(lambda cell: to_text(cell) == label).sum())
