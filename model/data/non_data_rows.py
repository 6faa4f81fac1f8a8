"""Find the rows that are not data: repeated headers, summaries, and a survey's question text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Flags
from ..core.arrow import match_regex
from ..core.errors import format_count, quote_text
from ..core.partitions import Partitions
from ..metadata.notice import DataValue, Notice, Notifier
from .column import Column
from .parsing.scalars import to_text
from .raw_column import RawColumn
from .raw_table import RawTable, normalize_heading

# Fraction of the rows. More header-like rows than this are treated as data.
_MAX_HEADER_FRACTION = 0.25


def drop_non_data_rows(
    raw_partitions: Partitions[RawTable], target: str, notify: Notifier
) -> Partitions[RawTable]:
    """Drop the rows that repeat the header, and the totals and notes at the end of a file."""
    summaries = raw_partitions.map(_find_non_data_rows, target)
    header_rows = [number for summary in summaries for number in summary.header_rows or ()]
    too_many = len(header_rows) > _MAX_HEADER_FRACTION * sum(
        summary.row_count for summary in summaries
    )
    if too_many or any(summary.header_rows is None for summary in summaries):
        header_rows = []
    if header_rows:
        count_text = format_count(len(header_rows), "row")
        notify(f"Left out {count_text} with the column names again, first in row {header_rows[0]}.")
    footer_rows = [row for summary in summaries for row in summary.footer_rows]
    for number, (row_type, text) in dict.fromkeys(footer_rows):
        value = DataValue(column=None, text=quote_text(text))
        notify(Notice.from_parts(f"Left out row {number}, which holds {row_type} (", value, ")."))
    if not header_rows and not footer_rows:
        return raw_partitions
    return raw_partitions.map_partitions(_filter_partition, target, bool(header_rows))


class _NonDataRows(NamedTuple):
    row_count: int
    header_rows: list[int] | None
    """Row numbers, or None if the target's name is also a class label."""
    footer_rows: list[tuple[int, tuple[str, str]]]


def _find_non_data_rows(table: RawTable, target: str) -> _NonDataRows:
    mask = _find_repeated_headers(table, target)
    headers = (
        None if mask is None else list(map(table.get_row_number, np.flatnonzero(mask).tolist()))
    )
    rows = np.flatnonzero(table.footer_mask).tolist()
    footer = [
        (table.get_row_number(row), table.footer_rows[table.global_indices[row] - table.row_offset])
        for row in rows
    ]
    return _NonDataRows(table.row_count, headers, footer)


def _filter_partition(table: RawTable, target: str, drop_headers: bool) -> RawTable:
    header_mask = _find_repeated_headers(table, target) if drop_headers else None
    return table.filter_rows(
        ~(table.footer_mask if header_mask is None else table.footer_mask | header_mask)
    )


def build_first_row_notice(
    table: RawTable, target: Column, columns: Sequence[Column]
) -> Notice | None:
    """Return a notice if the first row's labels are unique although other rows' labels recur."""
    if table.row_numbers is None or (table.source_indices is not None and table.source_indices[0]):
        return None
    names = [
        column.name
        for column in columns
        if column.kind == "category" and column.name in table.columns
    ]
    if not names or target.kind != "category":
        return None
    if not all(_is_first_cell_unique(table[name]) for name in (target.name, *names)):
        return None
    return table.refer_to_cell(0, target.name).build_notice(
        "and the row's other labels occur only once. "
        "If the row is part of the header, set `skip_rows`."
    )


def _is_first_cell_unique(column: RawColumn) -> bool:
    """Whether the first cell is unique, and at most a tenth of the rows have other unique cells."""
    codes = column.codes
    if len(codes) < 3 or np.count_nonzero(codes == codes[0]) > 1:
        return False
    return bool(np.count_nonzero(np.bincount(codes) == 1) - 1 <= len(codes) // 10)


def find_unpredictable_rows(
    table: RawTable, used_columns: Sequence[Column], target: Column
) -> Flags:
    """Return a mask of the rows of a file that the rules cannot be applied to.

    Such a row repeats the header, is a footnote, or has a word such as `Total` in a numeric column
    of `used_columns`.
    """
    if not table.is_from_file:
        return np.zeros(table.row_count, bool)
    # If a column's name is also one of its values, a row that equals the header may be data.
    probe_names = (
        column.name
        for column in sorted([*used_columns, target], key=lambda column: column.numeric)
        if column.name in table.columns and column.name not in column.values
    )
    mask = _confirm_header_rows(table, _find_header_candidates(table, next(probe_names, "")))
    numeric_names = {column.name for column in used_columns if column.numeric}
    for row in np.flatnonzero(table.footer_mask).tolist():
        filled_names = [
            name for name, raw_column in table.columns.items() if to_text(raw_column.get_cell(row))
        ]
        mask[row] |= len(filled_names) < 2 or filled_names[0] in numeric_names
    return mask


def _find_repeated_headers(table: RawTable, target: str) -> Flags | None:
    candidates = _find_header_candidates(table, target)
    # If a row that is not a header has the target's name, that name is a class label.
    return candidates if (candidates == _confirm_header_rows(table, candidates)).all() else None


def _find_header_candidates(table: RawTable, name: str) -> Flags:
    """Return a mask of the rows where column `name` holds its own name.

    The mask is all false if a match would not indicate a header: `name` has no letter, or is the
    only column.
    """
    is_informative = table.row_count and len(table.columns) > 1 and any(map(str.isalpha, name))
    if not is_informative or (table[name].is_text and not _has_letters(table[name], name)):
        return np.zeros(table.row_count, bool)
    return _match_heading(table[name], name)


def _has_letters(column: RawColumn, name: str) -> bool:
    """Whether the text of `column` has every ASCII letter and digit of `name`: a fast prefilter."""
    chunks = getattr(column.data, "chunks", [column.data])
    text_bytes = b"".join(chunk.buffers()[2] or b"" for chunk in chunks)
    letters = re.findall(rb"[a-z0-9]", name.encode("ascii", "ignore").lower())
    return all(letter in text_bytes or letter.upper() in text_bytes for letter in letters)


def _confirm_header_rows(table: RawTable, candidates: Flags) -> Flags:
    """Narrow the mask `candidates` to the rows where every cell equals its column's name."""
    mask, rows = candidates.copy(), np.flatnonzero(candidates)
    for name, column in table.columns.items() if len(rows) else ():
        if not re.fullmatch(r"column \d+|Unnamed: \d+", name):
            mask[rows] &= _match_heading(
                column.take_rows(rows), table.duplicate_headings.get(name, name)
            )
    return mask


def _match_heading(column: RawColumn, name: str) -> Flags:
    """Return a mask of the rows whose cell equals `name`, ignoring case and spacing."""
    if column.typed_numbers is not None:
        return np.zeros(len(column), bool)
    if column.is_text:
        codes, texts = column.arrow_encoding
        letters = map(re.escape, re.sub(r"[\s_-]", "", name))
        # In concatenated files, each header may begin with a byte order mark and then a quote.
        separators = '[\\s\\pZ_"\ufeff-]*'
        is_match = match_regex(texts, f"(?i)^{separators}{separators.join(letters)}{separators}$")
        return is_match[codes] if is_match.any() else np.zeros(len(column), bool)
    key = normalize_heading(name)
    return column.match_rows(lambda cell: isinstance(cell, str) and normalize_heading(cell) == key)
