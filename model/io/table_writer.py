"""Writes batches of rows as CSV, TSV, Parquet or xlsx.

Every writer expects at least one batch, which may be empty.
"""

import io
import math
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from ..core.arrow import combine_chunks, from_numpy, from_texts, pc
from ..core.errors import RulemillError, format_count, quote_text
from ..data.parsing.scalars import to_text
from ..data.raw_column import ConvertedColumn, RawColumn
from .csv_writer import FORMULA_CHARACTERS, escape_formulas

EXCEL_MAX_ROWS = 1_048_576
EXCEL_MAX_COLUMNS = 16_384
EXCEL_MAX_CHARACTERS = 32_767
EXCEL_DIGITS = 15
_ROW_GROUP_BYTES = 1 << 24  # data buffered before a Parquet row group is written
_BLOCK_BYTES = 1 << 20  # read at a time from a written file
_FORMAT_ADVICE = "Write .csv or .parquet instead."


class TextStyle(NamedTuple):
    separator: str
    decimal: str
    escapes_formulas: bool


def format_raw_column(column: RawColumn, decimal: str = ".", source_decimal: str = "") -> Any:
    """Return `column` as Arrow strings, with `decimal` as the decimal mark of its numbers.

    `source_decimal` is the current decimal mark of a text column that holds numbers.
    """
    if column.is_text:
        return (
            pc.replace_substring(column.data, source_decimal, decimal)
            if source_decimal
            else column.data
        )
    codes, cells = (
        RawColumn(column.original_data) if isinstance(column, ConvertedColumn) else column
    ).python_encoding
    texts = map(_format_cell, cells)
    if decimal != ".":
        texts = (
            text.replace(".", decimal) if isinstance(cell, float | Decimal) else text
            for cell, text in zip(cells, texts, strict=True)
        )
    return from_texts(texts).take(from_numpy(codes))


def _format_cell(cell: Any) -> str:
    """`to_text`, but without the exponent that `str` gives a decimal such as 0E-10."""
    text = to_text(cell)
    return f"{cell:f}" if isinstance(cell, Decimal) and "E" in text else text


def prepend_bom_unless_ascii(file: BinaryIO) -> None:
    """Insert a byte order mark in a non-ASCII `file`, or Excel would assume a legacy encoding."""
    file.seek(0)
    if all(block.isascii() for block in iter(lambda: file.read(_BLOCK_BYTES), b"")):
        return
    for start in reversed(range(0, file.seek(0, io.SEEK_END), _BLOCK_BYTES)):
        file.seek(start)
        block = file.read(_BLOCK_BYTES)
        file.seek(start + len(BOM_UTF8))
        file.write(block)
    file.seek(0)
    file.write(BOM_UTF8)


def write_delimited(
    file: BinaryIO, names: Sequence[str], batches: Iterable[list[Any]], style: TextStyle
) -> int:
    """Write UTF-8 with minimal quoting. Return the number of cells escaped as formulas."""
    header = [from_texts([name]) for name in names]
    non_empty = (batch for batch in chain([header], batches) if len(batch[0]))
    return sum(_write_rows(file, batch, style) for batch in non_empty)


def _write_rows(file: BinaryIO, columns: list[Any], style: TextStyle) -> int:
    separator, decimal, escapes_formulas = style
    if decimal != ".":
        columns = [
            pc.replace_substring(column.cast(pa.large_string()), ".", decimal)
            if pa.types.is_floating(column.type)
            else column
            for column in columns
        ]
    empty, quote, delimiter, newline = from_texts(["", '"', separator, "\n"])
    join = pc.binary_join_element_wise
    fields, escaped_total, row_count = [], 0, len(columns[0])
    # Each Arrow call recompiles its patterns, so a wide table's short columns are concatenated.
    is_wide = len(columns) > row_count
    if is_wide:
        columns = [pa.concat_arrays([combine_chunks(c.cast(pa.large_string())) for c in columns])]
    for column in columns:
        cells = combine_chunks(column.cast(pa.large_string())).fill_null(empty)
        # Fast prefilter: most columns contain none of the special characters.
        text_bytes = (
            b"" if pa.types.is_primitive(column.type) else _get_text_buffer(cells).to_pybytes()
        )
        if escapes_formulas and any(map(text_bytes.__contains__, FORMULA_CHARACTERS)):
            cells, escaped_count = escape_formulas(cells)
            escaped_total += escaped_count
        if any(map(text_bytes.__contains__, f'{separator}"\r\n'.encode())):
            needs_quotes = pc.match_substring_regex(cells, f'[{separator}"\r\n]')
            quoted_cells = join(quote, pc.replace_substring(cells, '"', '""'), quote, empty)
            cells = pc.if_else(needs_quotes, quoted_cells, cells)
        fields.append(cells)
    if is_wide:
        fields = [
            fields[0][start : start + row_count] for start in range(0, len(fields[0]), row_count)
        ]
    file.write(_get_text_buffer(join(join(*fields, delimiter), newline, empty)))
    return escaped_total


def _get_text_buffer(texts: Any) -> Any:
    """Return the concatenated bytes of the cells of a `large_string` array."""
    _, offsets, data = texts.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[texts.offset, texts.offset + len(texts)]]
    return (data or pa.py_buffer(b""))[int(start) : int(end)]


def write_parquet(file: BinaryIO, names: Sequence[str], batches: Iterable[list[RawColumn]]) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (pa.Table.from_arrays(list(map(_to_parquet_array, batch)), names) for batch in batches)
    buffered = [next(tables)]
    buffered_bytes = buffered[0].nbytes
    with ParquetWriter(file, buffered[0].schema) as writer:
        for table in tables:
            if buffered_bytes > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(buffered))
                buffered, buffered_bytes = [], 0
            buffered.append(table)
            buffered_bytes += table.nbytes
        writer.write_table(pa.concat_tables(buffered))


def _to_parquet_array(column: RawColumn) -> Any:
    if isinstance(column, ConvertedColumn):
        return column.original_data
    if not isinstance(column.data, np.ndarray):
        return column.data.cast(pa.string()) if column.is_text else column.data
    return (
        pa.array(column.data, from_pandas=True)
        if column.is_float
        else format_raw_column(column).cast(pa.string())
    )


def check_excel_size(path: Path, row_count: int, column_count: int) -> None:
    for size, limit, noun in (
        (row_count, EXCEL_MAX_ROWS - 1, "row"),
        (column_count, EXCEL_MAX_COLUMNS, "column"),
    ):
        if size > limit:
            raise RulemillError(
                f"{path}: Excel holds {format_count(limit, noun)} of data, not "
                f"{size:,}. {_FORMAT_ADVICE}"
            )


def write_xlsx(
    file: BinaryIO, path: Path, names: Sequence[str], batches: Iterable[list[RawColumn]]
) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    rows = (row for batch in batches for row in zip(*map(_list_cells, batch), strict=True))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        workbook = Workbook(file, {"constant_memory": True, "tmpdir": directory, "use_zip64": True})
        worksheet: Any = workbook.add_worksheet("predictions")
        worksheet.freeze_panes(1, 0)
        worksheet.set_column(0, len(names) - 1, 18)
        styles = {
            date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
            datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
            time: workbook.add_format({"num_format": "hh:mm:ss"}),
            timedelta: workbook.add_format({"num_format": "[h]:mm:ss"}),
        }
        for row, cells in enumerate(chain([names], rows)):
            for column, cell in enumerate(cells):
                if not _write_cell(worksheet, row, column, cell, styles):
                    raise RulemillError(
                        f"{path}, row {row + 1}, column {quote_text(names[column][:80])}: a cell "
                        f"in Excel holds at most {EXCEL_MAX_CHARACTERS:,} "
                        f"characters. {_FORMAT_ADVICE}"
                    )
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError


def _list_cells(column: RawColumn) -> list[Any]:
    data = column.original_data if isinstance(column, ConvertedColumn) else column.data
    return data.tolist() if isinstance(data, np.ndarray) else data.to_pylist()


def _write_cell(worksheet: Any, row: int, column: int, cell: Any, styles: dict[type, Any]) -> bool:
    """Write `cell`, as text if Excel has no exact type for it. Return False if it is too long."""
    if isinstance(cell, bool):
        worksheet.write_boolean(row, column, cell)
    elif _is_excel_number(cell):
        worksheet.write_number(row, column, cell)
    elif isinstance(cell, date) and cell.year > 1900 and not getattr(cell, "tzinfo", None):
        worksheet.write_datetime(
            row, column, cell, styles[datetime if isinstance(cell, datetime) else date]
        )
    elif isinstance(cell, time) and not cell.tzinfo:
        worksheet.write_datetime(row, column, cell, styles[time])
    elif isinstance(cell, timedelta) and cell.days >= 0:
        worksheet.write_number(row, column, cell / timedelta(days=1), styles[timedelta])
    elif text := cell if isinstance(cell, str) else to_text(cell):
        if len(text.encode("utf-16-le", "replace")) > 2 * EXCEL_MAX_CHARACTERS:
            return False
        worksheet.write_string(row, column, text)
    return True


def _is_excel_number(cell: Any) -> bool:
    if isinstance(cell, Decimal):
        return Decimal(f"{cell:.{EXCEL_DIGITS}g}") == cell
    if isinstance(cell, int):
        return abs(cell) < 10**EXCEL_DIGITS
    return isinstance(cell, float) and math.isfinite(cell)
