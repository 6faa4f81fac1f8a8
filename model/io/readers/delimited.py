"""Reads CSV and TSV files. Rows are numbered as a spreadsheet would show them."""

import csv
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...core.arrow import from_texts
from ...core.errors import RulemillError, format_count
from ...data.raw_column import RawColumn
from ...data.raw_table import RawTable
from .batches import Batches, RowBatch, Spool, limit_batch_size
from .layout import (
    HEADER_SEARCH_ROWS,
    assemble_tables,
    count_expected_names,
    find_blank_rows,
    find_header,
    is_blank_row,
)
from .request import ReadRequest
from .text import (
    ByteBuffer,
    check_decompressed_size,
    decode_blocks,
    iterate_blocks,
    read_utf8,
    release_pages,
)

_BLOCK_BYTES = 1 << 20  # parsed by Arrow at a time; the fastest of 2^18 to 2^22
_SAMPLE_BYTES = 20_000  # used to detect the separator
_SEPARATORS = "\t;,|"  # on a tie the first wins: `1,5;2,5` has decimal commas
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SENTINEL_LINE = "\uffff"  # appended to the input; an unclosed quote consumes it


def read_delimited(request: ReadRequest) -> RawTable:
    check_decompressed_size(request)
    [table] = read_delimited_batches(request, None)
    return table


def read_delimited_batches(request: ReadRequest, batch_size: int | None) -> Batches[RawTable]:
    """Return batches of at most `batch_size` rows, spooled to disk; for None, one batch in memory.

    In both cases a single parser reads the whole file: Arrow's if it can, else Python's.
    """
    names, records = _read_header(request)
    max_rows = limit_batch_size(batch_size, len(names)) if batch_size else None

    def store(batches: Iterator[RowBatch]) -> Sequence[RowBatch]:
        return Spool(map(RowBatch.copy_cells, batches)) if batch_size else list(batches)

    try:
        batches = store(_parse_with_arrow(records, len(names), max_rows))
    except pa.ArrowInvalid:
        batches = []
    batches = batches or store(_parse_with_python(records, names, max_rows))
    tables = assemble_tables(str(request.path), names, batches, records.footnotes)
    separator = records.separator  # the closure must not keep the text in memory
    return tables.map_partitions(lambda table: replace(table, separator=separator))


def _read_header(request: ReadRequest) -> tuple[list[str], "_RecordReader"]:
    """Return the column names, and the records that follow the header."""
    options, data = request.options, read_utf8(request)
    start = len(BOM_UTF8) if data[:3] == BOM_UTF8 else 0
    sample = data[start:_SAMPLE_BYTES]
    if re.match(rb"(?i)(\s|%.*\n)*@relation\s", sample):
        raise RulemillError(f"{request.path}: this is ARFF or KEEL; give it the extension .arff")
    # Excel's separator directive
    directive = re.match(rb"sep=([\t -~])[ \t]*(?=[\r\n])", sample)
    separator = options.separator or (
        directive[1].decode() if directive else _detect_separator(sample, request)
    )

    start += directive.end() if directive else 0
    records = _RecordReader(request, data, separator, offset=start)
    max_rows = (options.header_row or 0) + HEADER_SEARCH_ROWS + options.skip_rows
    head = [(row, records.offset) for row in islice(records, max_rows)]
    names, skipped_rows = find_header(str(request.path), [row for row, _ in head], request)
    skipped_rows = min(skipped_rows, len(head))
    if _has_row_names([row for row, _ in head[skipped_rows:] if not is_blank_row(row)], len(names)):
        request.notify(
            "Each row has one cell more than the header, as R writes row names, "
            'so the first was read as "column 1".'
        )
        names = ["", *names]
    return names, _RecordReader(
        request, data, separator, skipped_rows, head[skipped_rows - 1][1] if skipped_rows else start
    )


def _has_row_names(rows: list[list[str]], width: int) -> bool:
    """Whether each row starts with a unique name, as opposed to ending with an extra separator."""
    if len(rows) < 2 or any(len(row) != width + 1 for row in rows):
        return False
    return len({row[0] for row in rows}) == len(rows) and not is_blank_row(
        [row[-1] for row in rows]
    )


def _detect_separator(sample: bytes, request: ReadRequest) -> str:
    """Return the separator that yields the most expected names in one row.

    Ties go to the separator that gives the most rows the width of that row.
    """
    lines = [line.decode(errors="ignore") for line in _LINE.findall(sample)[:HEADER_SEARCH_ROWS]]

    def score_separator(separator: str) -> tuple[int, int, int]:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        widths = Counter(map(len, rows))
        matches = ((count_expected_names(row, request.expected_columns), len(row)) for row in rows)
        # A header that fills the sample has no rows to compare with, so its width decides.
        scores = (
            (match_count, widths[width], width if len(rows) == 1 else 0)
            for match_count, width in matches
            if match_count or width > 1
        )
        return max(scores, default=(0, 0, 0))

    present = [separator for separator in _SEPARATORS if separator.encode() in sample]
    candidates = dict.fromkeys([*present, ","] if present or not request.expected_columns else ", ")
    return max(candidates, key=score_separator) if len(candidates) > 1 else ","


@dataclass
class _RecordReader:
    """An iterator over the rows of delimited text, which tracks its position."""

    request: ReadRequest
    data: ByteBuffer
    separator: str
    row_number: int = 0
    """The number of the last row that was yielded."""
    offset: int = 0
    """The byte offset of the end of that row."""
    footnotes: dict[int, str] = field(default_factory=dict)
    """The text of the short rows below the table, by row number."""

    def _iterate_lines(self) -> Iterator[str]:
        for line in _LINE.finditer(self.data, self.offset):
            self.offset = line.end()
            try:
                yield line[0].decode()
            except UnicodeError:
                # Decode again, to raise an error with the line number.
                for _ in decode_blocks(iterate_blocks(self.data), self.request):
                    pass
                raise

    def __iter__(self) -> Iterator[list[str]]:
        rows = csv.reader(
            chain(self._iterate_lines(), [_SENTINEL_LINE]),
            delimiter=self.separator,
            skipinitialspace=True,
        )
        reason = "a quote is opened and never closed"
        try:
            start, line_number = self.offset, 0
            for row in rows:
                if row == [_SENTINEL_LINE]:
                    return
                if row and row[-1].endswith(_SENTINEL_LINE):
                    break
                # An unmatched quote may also be closed by the next quoted cell, on a later line.
                if (
                    rows.line_num > line_number + 1
                    and self.data[start : self.offset].count(b'"') % 2
                ):
                    break
                self.row_number, start, line_number = (
                    self.row_number + 1,
                    self.offset,
                    rows.line_num,
                )
                yield row
        except csv.Error as error:
            reason = f"{error}; is a quote never closed?"
        raise RulemillError(f"{self.request.path}, row {self.row_number + 1}: {reason}")


def _parse_with_arrow(
    records: _RecordReader, width: int, max_rows: int | None
) -> Iterator[RowBatch]:
    """Yield batches from Arrow's CSV parser.

    Yield nothing, or raise ArrowInvalid, unless every row has `width` cells and standard quoting.
    """
    if not (arguments := _build_arrow_arguments(records, width)):
        return
    row_number, has_blank = records.row_number + 1, False
    for table in (
        pyarrow.csv.open_csv(*arguments) if max_rows else [pyarrow.csv.read_csv(*arguments)]
    ):
        step = max_rows or max(1, len(table))
        for batch in (table[start : start + step] for start in range(0, len(table), step)):
            columns = list(map(RawColumn, batch.columns))
            yield RowBatch(columns, range(row_number, row_number + len(batch)))
            row_number += len(batch)
            has_blank = has_blank or len(find_blank_rows(columns))
        release_pages(records.data)
    if has_blank and _has_empty_line(records, width):
        raise pa.ArrowInvalid("an empty line was read as a row")


def _has_empty_line(records: _RecordReader, width: int) -> bool:
    """Whether the text has an empty line, which Arrow would read as a row of empty cells."""
    newline_pairs = (b"\n\n", b"\n\r", b"\r\r")
    span = (records.offset, _find_content_end(records.data))
    starts_empty = records.data[records.offset : records.offset + 1] in b"\r\n"
    return width > 1 and (
        starts_empty or any(records.data.find(pair, *span) >= 0 for pair in newline_pairs)
    )


def _find_content_end(data: ByteBuffer) -> int:
    """Return the offset at which the trailing line breaks begin."""
    tail = data[-_BLOCK_BYTES:]
    return len(data) - len(tail) + len(tail.rstrip(b"\r\n"))


def _build_arrow_arguments(records: _RecordReader, width: int) -> tuple[Any, Any, Any, Any] | None:
    """Return the source and options for Arrow's parser, or None if it would misread the quotes."""
    data, start, separator = records.data, records.offset, records.separator
    has_quotes = any(b'"' in block for block in iterate_blocks(data, start))
    if has_quotes:
        blocks = (np.frombuffer(block, np.uint8) for block in iterate_blocks(data, start))
        is_unbalanced = sum(np.count_nonzero(block == ord('"')) for block in blocks) % 2
        if is_unbalanced or re.search(
            re.escape(separator).encode() + b' +"(?!")', data[:_BLOCK_BYTES]
        ):
            return None
    names = list(map(str, range(width)))
    source = pa.py_buffer(data)[start : max(start, _find_content_end(data)) if width > 1 else None]
    if len(source) <= _BLOCK_BYTES:
        # An Arrow thread that frees Python's memory while the interpreter exits aborts the
        # process, and after a small file the exit can come that soon. So Arrow gets its own copy.
        copy = pa.BufferOutputStream()
        copy.write(source)
        source = copy.getvalue()
    return (
        pa.BufferReader(source),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=has_quotes, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _parse_with_python(
    records: _RecordReader, header: list[str], max_rows: int | None
) -> Iterator[RowBatch]:
    """Yield batches from Python's CSV parser: at least one, even if there are no rows."""
    rows, start = [], records.offset
    for row in _iterate_rows(records, header):
        if max_rows and rows and (len(rows) == max_rows or records.offset - start > _BLOCK_BYTES):
            yield _build_row_batch(rows, len(header))
            rows, start = [], records.offset
            release_pages(records.data)
        rows.append(row)
    yield _build_row_batch(rows, len(header))


def _iterate_rows(records: _RecordReader, header: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its number, resized to the width of `header`. Skip comment lines."""
    width, footnotes = len(header), records.footnotes
    pad_rows = records.request.options.pad_rows
    pending_error = None  # a short row is a footnote, unless data follows
    for previous_row, row in pairwise(chain([header], records)):
        if len(row) != width:
            # With one column, an empty line is the only way to write a missing value.
            if width > 1 and len(row) < 2 and (is_blank_row(row) or row[0].startswith("#")):
                continue
            surplus = row[width:] if len(row) > width else header[len(row) :]
            if not (is_blank_row(row) or is_blank_row(surplus) or (pad_rows and len(row) < width)):
                pending_error = pending_error or _make_ragged_row_error(
                    str(records.request.path), records.row_number, len(row), width
                )
                is_detached = (
                    footnotes or is_blank_row(previous_row) or (len(row) == 1 and width > 2)
                )
                has_letters = any(map(str.isalpha, row[0]))
                if (
                    len(row) > width
                    or not is_detached
                    or not has_letters
                    or len(footnotes) == HEADER_SEARCH_ROWS
                ):
                    raise pending_error
                footnotes[records.row_number] = records.separator.join(row)
            row = row[:width] + [""] * (width - len(row))
        if pending_error and records.row_number not in footnotes and not is_blank_row(row):
            raise pending_error
        yield records.row_number, row


def _build_row_batch(rows: list[tuple[int, list[str]]], width: int) -> RowBatch:
    columns = zip(*(row for _, row in rows), strict=True) if rows else [()] * width
    row_numbers = np.array([number for number, _ in rows], np.int64)
    return RowBatch([RawColumn(from_texts(cells)) for cells in columns], row_numbers)


def _make_ragged_row_error(
    name: str, row_number: int, cell_count: int, width: int
) -> RulemillError:
    advice = (
        "Put cells that hold the separator in quotes, or set `separator` or `header_row`."
        if cell_count > width
        else "If only its last cells are missing, set `pad_rows: true`."
    )
    problem = f"it has {format_count(cell_count, 'cell')}, but the header has {width:,}"
    return RulemillError(f"{name}, row {row_number}: {problem}. {advice}")
