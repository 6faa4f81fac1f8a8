"""Vectorized parsing of a numeric column, with the same results as `to_number` on each cell."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.arrays import Flags, Floats, Ints
from ...core.arrow import (
    from_numpy,
    from_texts,
    make_text_scalar,
    match_regex,
    pc,
    to_flags,
    to_floats,
)
from ...core.threads import lazy
from ..column import Column
from ..raw_column import RawColumn
from .scalars import DURATIONS, NOT_A_NUMBER, SPACES, number_grammar, to_number, to_text

# Arrow is slow to fail on a whole text column, so these leading rows are tried first.
_TRIAL_ROWS = 200
# Up to this many distinct cells, Python is faster than compiling the regexes.
_MAX_PYTHON_CELLS = 100
# Cells that match are parsed by `to_number`.
_FALLBACK_PATTERN = r"(?i)[^\P{Nd}0-9]|[\x{ff0d}\x{ff0e}]|^\W?inf(inity)?$|^\W$"
_COMMON_MISSING_MARKERS = ("NA", "N/A", "null", "NULL")


@dataclass(frozen=True)
class ParsedNumbers:
    """The result of parsing a column as numbers. Cells are expanded to rows only on demand."""

    cells: Floats
    """NaN where a cell is missing or invalid."""
    invalid_cells: Flags | None = None
    codes: Ints | None = None
    """Each row's index into `cells`, or None if `cells` has one element per row."""

    @lazy
    def values(self) -> Floats:
        return self.cells if self.codes is None else self.cells[self.codes]

    @lazy
    def invalid_rows(self) -> Flags | None:
        """A mask of the rows whose cell is invalid, or None if there are none."""
        if self.invalid_cells is None or not self.invalid_cells.any():
            return None
        rows = self.invalid_cells[self.codes]
        return rows if rows.any() else None

    @property
    def is_all_text(self) -> bool:
        """Whether the column has invalid cells and no valid number."""
        has_invalid = self.invalid_cells is not None and self.invalid_cells.any()
        return bool(has_invalid and np.isnan(self.cells).all())


def read_numbers(raw: RawColumn, column: Column) -> ParsedNumbers:
    renames = column.renames
    key = ("numbers", column.decimal, column.unit, *renames.items())
    if key not in raw.parse_cache:
        values = None
        if not any(column.map.values()):
            if raw.typed_numbers is not None:
                values = _mask_missing_codes(raw.typed_numbers, renames)
            elif pa.types.is_duration(raw.arrow_type) and column.unit in DURATIONS:
                ticks = raw.data.cast(pa.duration("us"), safe=False).cast(pa.int64())
                values = to_floats(ticks) / 1e6 / DURATIONS[column.unit]
            elif raw.is_text and column.decimal == "." and not column.unit:
                values = _cast_plain_numerals(raw.data, [*renames, *_COMMON_MISSING_MARKERS])
        raw.parse_cache[key] = (
            _parse_distinct_cells(raw, column) if values is None else ParsedNumbers(values)
        )
    return raw.parse_cache[key]


def parse_with_either_mark(raw: RawColumn, column: Column) -> ParsedNumbers | None:
    """Parse with a decimal point, else with a comma. Return None if neither parses every cell."""
    attempts = (read_numbers(raw, column.replace(decimal=mark)) for mark in ".,")
    # `is_all_text` reads only the distinct cells, whereas `invalid_rows` expands them to rows.
    return next((p for p in attempts if not p.is_all_text and p.invalid_rows is None), None)


def _mask_missing_codes(numbers: Floats, codes: Iterable[str]) -> Floats:
    """Replace each of the missing-value `codes`, such as -999, with NaN."""
    numeric_codes = [code for code in codes if re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?", code)]
    missing_values = [float(code) for code in numeric_codes if to_text(float(code)) == code]
    return (
        np.where(np.isin(numbers, missing_values), np.nan, numbers) if missing_values else numbers
    )


def _cast_plain_numerals(text: Any, missing_markers: list[str]) -> Floats | None:
    """Cast `text` to floats, or return None unless it has only numerals and `missing_markers`."""
    for cell in text[:2].to_pylist():
        if cell and cell not in missing_markers and not re.search(r"(?i)\d|inf|nan", cell):
            return None

    def fill_missing(cells: Any) -> Any:
        is_missing = pc.is_in(cells, from_texts(missing_markers).cast(cells.type))
        return pc.if_else(is_missing, make_text_scalar("nan", cells), cells)

    # The faster preparations would read a marker such as -999 as a number.
    has_codes = any(re.search(r"\d|inf", marker, re.IGNORECASE) for marker in missing_markers)
    faster = () if has_codes else (lambda cells: cells, _replace_empty_with_null)
    for prepare in (*faster, fill_missing):
        with suppress(pa.ArrowInvalid):
            to_floats(prepare(text[:_TRIAL_ROWS]))
            return to_floats(prepare(text))
    return None


def _replace_empty_with_null(text: Any) -> Any:
    """Mark empty strings as null, without copying the string data."""
    chunks = []
    for chunk in getattr(text, "chunks", [text]):
        if len(chunk) and not chunk.null_count:
            valid = np.ones(chunk.offset + len(chunk), bool)
            valid[chunk.offset :] = np.from_dlpack(pc.binary_length(chunk))
            buffers = [pa.py_buffer(np.packbits(valid, bitorder="little")), *chunk.buffers()[1:]]
            chunk = pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset)
        chunks.append(chunk)
    return pa.chunked_array(chunks, text.type)


def _parse_distinct_cells(raw: RawColumn, column: Column) -> ParsedNumbers:
    renames = column.renames
    if raw.is_text and len(raw.arrow_encoding[1]) > _MAX_PYTHON_CELLS:
        codes, texts = raw.arrow_encoding
        values, is_invalid, needs_python = _parse_with_arrow(pc.utf8_trim(texts, SPACES), column)
        indices = np.flatnonzero(needs_python)
        cells = texts.take(from_numpy(indices)).to_pylist()
    else:
        codes, cells = raw.python_encoding
        indices = np.arange(len(cells))
        values, is_invalid = np.full(len(cells), np.nan), np.zeros(len(cells), bool)
    for index, cell in zip(indices.tolist(), cells, strict=True):
        try:
            number = to_number(renames.get(to_text(cell), cell), column.decimal, column.unit)
            values[index], is_invalid[index] = np.nan if number is None else number, False
        except ValueError:
            values[index], is_invalid[index] = np.nan, True
    return ParsedNumbers(values, is_invalid, codes)


def _parse_with_arrow(text: Any, column: Column) -> tuple[Floats, Flags, Flags]:
    """Return each text's number, an invalid mask, and a mask of the texts that need `to_number`."""
    needs_python = to_flags(pc.is_in(text, from_texts(column.renames).cast(text.type)))
    needs_python |= to_flags(
        pc.is_in(pc.ascii_lower(text), from_texts(NOT_A_NUMBER).cast(text.type))
    )
    needs_python |= to_flags(text.is_null()) | match_regex(text, _FALLBACK_PATTERN)
    unit_pattern, number_pattern, group_pattern = number_grammar(column.decimal, column.unit)
    text = pc.replace_substring(text, "\u2212", "-")
    if column.unit:
        if match_regex(text, f"(?s).{re.escape(column.unit)}.|\u202f").any():
            text = pc.replace_substring_regex(text, unit_pattern, r"\1\2")
        else:  # the unit is only at the ends, where this is ten times as fast
            text = pc.replace_substring(text, column.unit, "")
        text = pc.utf8_trim(text, SPACES)
    is_match = pc.match_substring_regex(text, number_pattern)
    if column.unit in DURATIONS:
        needs_python |= ~to_flags(is_match)
    text = pc.if_else(is_match, text, make_text_scalar("nan", text))
    text = pc.replace_substring_regex(text, group_pattern, "")
    is_negative = to_flags(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-")))
    text = pc.ascii_rtrim(pc.ascii_ltrim(text, "+("), ")-")
    values = to_floats(pc.replace_substring(text, ",", "."))
    return np.where(is_negative, -values, values), ~to_flags(is_match), needs_python
