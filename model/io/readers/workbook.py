"""Reads Excel and OpenDocument workbooks."""

import zlib
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from ...core import limits
from ...core.arrow import from_numpy, from_texts
from ...core.errors import RulemillError, format_choices_hint, format_count, quote_text
from ...data.parsing.scalars import to_text
from ...data.raw_column import RawColumn
from ...data.raw_table import RawTable
from .archive import find_distant_extent, find_percent_cells, find_uncached_formulas, open_archive
from .batches import RowBatch
from .layout import (
    HEADER_SEARCH_ROWS,
    assemble_tables,
    count_expected_names,
    find_header,
    is_blank_row,
)
from .request import ReadRequest

_MERGED_CELL_SUFFIXES = (".xlsx", ".xlsm", ".xls")
_PERCENT_DIGITS = 15  # Excel's precision; more would show the rounding error of x * 100
# A table with this many times fewer cells than another is treated as notes on that table.
_NOTES_SIZE_RATIO = 10
_MAX_FLOAT_INTEGER = 2**53  # a float64 holds every integer up to this magnitude


def read_workbook(request: ReadRequest) -> RawTable:
    try:
        with open_archive(request.path) as archive, request.path.open("rb") as file:
            size = sum(member.file_size for member in archive.infolist())
            limits.WORKBOOK_BYTES.check_size(
                size, str(request.path), "Save the table as CSV or Parquet."
            )
            load_merged = request.path.suffix.lower() in _MERGED_CELL_SUFFIXES
            with CalamineWorkbook.from_filelike(file) as workbook:
                title = _choose_worksheet(workbook, archive, request)
                worksheet = _load_worksheet(workbook, archive, title, request, load_merged)
                grid: list[Any] = worksheet.to_python(False, preserve_errors=True)
                merged_ranges = (worksheet.merged_cell_ranges or []) if load_merged else []
            percent_positions = find_percent_cells(archive, title)
            uncached = (
                find_uncached_formulas(archive, title) if any("" in row for row in grid) else set()
            )
    except (CalamineError, BadZipFile, ParseError, zlib.error) as error:
        raise RulemillError(f"{request.path}: cannot read it as a workbook: {error}") from None
    name = f"{request.path}, sheet {quote_text(title)}"
    for i, j in percent_positions:
        if i < len(grid) and j < len(grid[i]) and type(grid[i][j]) in (int, float):
            grid[i][j] = f"{grid[i][j] * 100:.{_PERCENT_DIGITS}g}%"
    names, data_start = find_header(name, grid, request)
    if uncached := sorted(
        (i, j) for i, j in uncached if i >= data_start and j < len(names) and names[j]
    ):
        raise RulemillError(
            f"{name}, row {uncached[0][0] + 1}, column {quote_text(names[uncached[0][1]])}: the "
            "formula was saved without its value. Open the file in a spreadsheet program and save "
            "it again."
        )
    if errors := [
        (i, j)
        for i, row in enumerate(grid[data_start:], data_start)
        if CellError in map(type, row)  # faster than testing each cell
        for j, cell in enumerate(row)
        if isinstance(cell, CellError)
    ]:
        i, j = errors[0]
        request.notify(
            f"Read {format_count(len(errors), 'error cell')} as missing; the first is "
            f"{grid[i][j].value}, in row {i + 1}."
        )
    for i, j in errors:
        grid[i][j] = ""
    for (top, left), (bottom, _) in merged_ranges:
        # A vertically merged cell supplies the value of each of its rows.
        if top >= data_start and left < len(names):
            for row in grid[top + 1 : bottom + 1]:
                row[left] = grid[top][left]
    while len(grid) > data_start and is_blank_row(grid[-1]):
        grid.pop()
    columns = [_build_column([row[j] for row in grid[data_start:]]) for j in range(len(names))]
    [table] = assemble_tables(
        name, names, [RowBatch(columns, range(data_start + 1, len(grid) + 1))], {}
    )
    return table


def _load_worksheet(
    workbook: CalamineWorkbook,
    archive: ZipFile,
    title: str,
    request: ReadRequest,
    load_merged: bool = False,
) -> CalamineSheet:
    def check_extent(row_count: int, column_count: int) -> None:
        location = f"{request.path}, sheet {quote_text(title)}, which reaches row {row_count:,}"
        advice = "Delete any stray cell far from the table, or save the table as CSV."
        limits.GRID_CELLS.check_size(
            row_count * column_count, f"{location} and column {column_count:,}", advice
        )

    # calamine allocates every cell between the filled ones, and aborts if allocation fails.
    check_extent(*find_distant_extent(archive, title))
    worksheet = workbook.get_sheet_by_name(title, load_merged_cells=load_merged)
    if worksheet.end:
        check_extent(worksheet.end[0] + 1, worksheet.end[1] + 1)
    return worksheet


def _choose_worksheet(workbook: CalamineWorkbook, archive: ZipFile, request: ReadRequest) -> str:
    """Return the title of the requested worksheet.

    By default, it is the first visible table with the most expected names.
    """
    requested, titles = request.options.sheet, workbook.sheet_names
    if requested is not None:
        if requested in titles:
            return requested
        if requested.isdecimal() and 1 <= int(requested) <= len(titles):
            return titles[int(requested) - 1]
        hint = format_choices_hint(requested, titles)
        raise RulemillError(f"{request.path}: there is no sheet {quote_text(requested)}. {hint}")
    visible = [
        entry.name
        for entry in workbook.sheets_metadata
        if entry.visible == SheetVisibleEnum.Visible
    ]
    if len(visible) < 2:
        return (visible or titles)[0]
    scores = {}
    for title in visible:
        worksheet = _load_worksheet(workbook, archive, title, request)
        if head := worksheet.to_python(nrows=HEADER_SEARCH_ROWS):
            match_counts = [count_expected_names(row, request.expected_columns) for row in head]
            scores[title] = (
                max(match_counts),
                (worksheet.height - match_counts.index(max(match_counts))) * worksheet.width,
            )
    max_matches, max_cells = max(scores.values(), default=(0, 0))
    candidates = (
        title
        for title, (matches, cells) in scores.items()
        if matches == max_matches and cells * _NOTES_SIZE_RATIO > max_cells
    )
    chosen = next(candidates, visible[0])
    if len(scores) > 1:
        request.notify(f"Read the sheet {quote_text(chosen)}; `sheet` chooses another.")
    return chosen


def _build_column(cells: Sequence[Any]) -> RawColumn:
    cell_types = {type(cell) for cell in cells if cell != ""}
    if cell_types and cell_types <= {int, float}:
        numbers = np.array([np.nan if cell == "" else cell for cell in cells], np.float64)
        is_integral = (numbers == np.round(numbers)).all() and np.abs(
            numbers
        ).max() < _MAX_FLOAT_INTEGER
        return RawColumn(from_numpy(numbers.astype(np.int64)) if is_integral else numbers)
    if timedelta in cell_types:  # a duration under a day may come as a time
        durations = (
            datetime.combine(date.min, cell) - datetime.min if type(cell) is time else cell
            for cell in cells
        )
        return RawColumn(np.fromiter(durations, object, len(cells)))
    if cell_types.isdisjoint({int, float}):
        return RawColumn(from_texts(map(to_text, cells)))
    return RawColumn(np.array(cells, object))
