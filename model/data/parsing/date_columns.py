"""Vectorized parsing of date and time columns, and of their UTC offsets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.arrays import Floats
from ...core.arrow import (
    combine_chunks,
    from_numpy,
    from_texts,
    make_text_scalar,
    match_regex,
    pc,
    to_floats,
)
from ...core.threads import choose_thread_count, lazy, map_parallel
from ..column import Column
from ..raw_column import RawColumn
from .dates import (
    CLOCKS,
    DAY,
    SERIAL_PATTERN,
    SERIAL_RANGES,
    convert_serial,
    get_utc_offset,
    layouts,
    parse_datetime,
)
from .numbers import ParsedNumbers, read_numbers
from .scalars import to_text

_SAMPLE_ROWS = 2_000  # leading rows that are inspected to choose a parsing strategy
_MAX_CELL_BYTES = 100
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FIELD_PATTERNS = dict.fromkeys("mdHIM", "[0-9]?[0-9]") | {
    "Y": "[1-9][0-9]{3}",
    "y": "[0-9]{2}",
    "S": "[0-5]?[0-9]",
    "b": "[A-Za-z]{3}",
    "B": "([A-Za-z]{4,9}|May)",
    "p": "[AaPp][Mm]",
}

_YEAR_2038 = 2_145_916_800  # from then on, Arrow applies no daylight saving time
_MAX_SUFFIX_LENGTH = len("+05:30")


@dataclass(frozen=True)
class ParsedDates(ParsedNumbers):
    """A column parsed as dates or times, in seconds."""

    parsed_offsets: Floats | None = None
    """The UTC offset of each of `cells` that was parsed in Python; 0 for the others."""
    zoned_cells: Any = None
    """The Arrow array of `cells`, if Arrow converted them to UTC."""

    @lazy
    def utc_offsets(self) -> Floats | None:
        """Each row's UTC offset in seconds, or None if all are 0."""
        offsets = self.parsed_offsets
        if self.zoned_cells is not None:
            converted = _compute_utc_offsets(self.zoned_cells, self.cells)
            offsets = converted if offsets is None else converted + offsets
        if offsets is None or not offsets.any():
            return None
        return offsets if self.codes is None else offsets[self.codes]


def read_dates(raw: RawColumn, column: Column) -> ParsedDates:
    """Parse `raw` as `to_seconds` would parse each cell. The result is cached on `raw`."""
    is_time = column.kind == "time"
    options = column.format, column.first_year, column.in_utc, column.time_zone
    key = ("dates", is_time, *options, *column.renames.items())
    if key not in raw.parse_cache:
        dates = _parse_instants(raw, column, is_time)
        raw.parse_cache[key] = _to_times_of_day(dates, column.in_utc) if is_time else dates
    return raw.parse_cache[key]


def _to_times_of_day(dates: ParsedDates, in_utc: bool) -> ParsedDates:
    if in_utc or dates.utc_offsets is None:
        return ParsedDates(dates.cells % DAY, dates.invalid_cells, dates.codes)
    seconds = (dates.values + dates.utc_offsets) % DAY
    return ParsedDates(seconds, dates.invalid_rows, np.arange(len(seconds), dtype=np.int32))


def _parse_instants(raw: RawColumn, column: Column, is_time: bool) -> ParsedDates:
    """Parse `raw` to seconds since 1970, even if `is_time`."""
    renames, codes, zoned_cells = column.renames, None, None
    has_renames = column.map or column.missing
    if not has_renames and (seconds := _convert_typed_column(raw, is_time)) is not None:
        return ParsedDates(seconds, zoned_cells=_get_zoned_cells(raw, column))
    is_numeric = raw.typed_numbers is not None
    if is_numeric and column.format in SERIAL_RANGES and not any(column.map.values()):
        numbers = read_numbers(raw, column).values
        seconds = _convert_serials(numbers, column.format)
        rows = np.arange(len(raw), dtype=np.int32)
        return ParsedDates(seconds, np.isnan(seconds) & ~np.isnan(numbers), rows)
    if is_numeric and not raw.is_float:
        raw = RawColumn(raw.data.cast(pa.large_string()))
    if raw.is_text:
        codes, cells = raw.arrow_encoding if _has_repeated_cells(raw) else (None, raw.data)
        seconds, zoned_cells = _parse_with_arrow(cells, column, is_time)
        fallback_indices = np.flatnonzero(np.isnan(seconds))
        fallback_cells = cells.take(from_numpy(fallback_indices)).to_pylist()
    else:
        codes, fallback_cells = raw.python_encoding
        seconds = np.full(len(fallback_cells), np.nan)
        fallback_indices = np.arange(len(fallback_cells))
    is_invalid, offsets = np.zeros(len(seconds), bool), np.zeros(len(seconds))
    cache: dict[str, tuple[float, float]] = {}
    for index, text in zip(fallback_indices.tolist(), map(to_text, fallback_cells), strict=True):
        try:
            if text not in cache:
                renamed_text = renames.get(text, text)
                parsed = parse_datetime(renamed_text, column.format, is_time, column.first_year)
                cache[text] = parsed.timestamp() if parsed else np.nan, get_utc_offset(parsed)
            seconds[index], offsets[index] = cache[text]
        except ValueError:
            is_invalid[index] = True
    codes = np.arange(len(seconds), dtype=np.int32) if codes is None and is_invalid.any() else codes
    return ParsedDates(seconds, None if codes is None else is_invalid, codes, offsets, zoned_cells)


def _get_zoned_cells(raw: RawColumn, column: Column) -> Any:
    """Return typed timestamps in their time zone, or None if they have none.

    Timestamps in UTC, which is all that a database stores, get the time zone of training.
    """
    if not getattr(raw.data.type, "tz", ""):
        return None
    zone = raw.time_zone or column.time_zone or "UTC"
    return raw.data.cast(pa.timestamp(raw.data.type.unit, zone))


def _convert_serials(numbers: Floats, format: str) -> Floats:
    """Return NaN for a number outside the range of `format`."""
    low, high = SERIAL_RANGES[format]
    is_valid = (numbers >= low) & (numbers < high)
    return np.where(is_valid, convert_serial(np.where(is_valid, numbers, 0), format), np.nan)


def _has_repeated_cells(raw: RawColumn) -> bool:
    """Return whether cells repeat enough that parsing only the distinct ones is faster."""
    head = raw.data[:_SAMPLE_ROWS]
    return len(head) < _SAMPLE_ROWS or pc.count_distinct(head).as_py() < 0.99 * len(head)


def _convert_typed_column(raw: RawColumn, is_time: bool) -> Floats | None:
    """Convert Arrow dates, timestamps or (if `is_time`) times to seconds; else return None."""
    if pa.types.is_date(raw.arrow_type):
        return _convert_to_seconds(raw.data.cast(pa.timestamp("s")))
    if is_time and pa.types.is_time(raw.arrow_type):
        is_narrow = pa.types.is_time32(raw.arrow_type)
        return _convert_to_seconds(raw.data.cast(pa.time64("us")) if is_narrow else raw.data)
    return _convert_to_seconds(raw.data) if pa.types.is_timestamp(raw.arrow_type) else None


def _convert_to_seconds(data: Any) -> Floats:
    ticks = data.cast(pa.int64())
    if not len(ticks):
        return np.empty(0)
    zero = from_numpy(np.zeros(1, np.int64))[0]
    integers: Any = np.from_dlpack(combine_chunks(ticks.fill_null(zero)))
    seconds = integers // _TICKS_PER_SECOND[data.type.unit]
    return (
        np.where(np.isnan(to_floats(ticks)), np.nan, seconds) if ticks.null_count else seconds * 1.0
    )


def _parse_with_arrow(texts: Any, column: Column, is_time: bool) -> tuple[Floats, Any]:
    """Return the seconds of each text, and the value for `ParsedDates.zoned_cells`.

    The seconds are NaN for a text that must be parsed in Python.
    """
    is_renamed = pc.is_in(texts, from_texts(column.renames).cast(texts.type))
    if pc.any(is_renamed).as_py():
        texts = pc.if_else(is_renamed, pa.nulls(1, texts.type)[0], texts)
    if column.format in SERIAL_RANGES:
        is_serial = pc.match_substring_regex(texts, f"^{SERIAL_PATTERN}$")
        numbers = to_floats(pc.if_else(is_serial, texts, make_text_scalar("nan", texts)))
        return _convert_serials(numbers, column.format), None
    for arrow_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")) if not column.format else ():
        try:
            texts[:10].cast(arrow_type)
            seconds = _convert_to_seconds(texts.cast(arrow_type))
        except pa.ArrowInvalid:
            continue
        return seconds, texts if arrow_type.tz else None
    date_format = re.split(r"[ T,]*%[HI]", column.format)[0]
    if (
        date_format
        and " " not in date_format
        and not is_time
        and pc.any(pc.match_substring(texts[:_SAMPLE_ROWS], " ")).as_py()
    ):
        chunk_size = -(-len(texts) // choose_thread_count(len(texts)))
        chunks = [texts[start : start + chunk_size] for start in range(0, len(texts), chunk_size)]
        date_column = Column.model_construct(
            name="", format=date_format, first_year=column.first_year
        )
        seconds = np.concatenate(
            map_parallel(lambda chunk: _parse_date_and_time_parts(chunk, date_column), chunks)
        )
    else:
        iso_layouts = (
            [] if column.format else ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S"]
        )
        seconds = _parse_with_layouts(
            texts, [*layouts(column.format, is_time), *iso_layouts], column.first_year
        )
    return seconds, None


def _parse_date_and_time_parts(texts: Any, date_column: Column) -> Floats:
    """Parse the date and the time of day separately, as they repeat more than timestamps do."""
    texts = texts.fill_null(make_text_scalar("", texts))
    space_indices: Any = np.from_dlpack(combine_chunks(pc.find_substring(texts, " ")))
    seconds = np.full(len(texts), np.nan)
    for width in np.flatnonzero(np.bincount(space_indices + 1)[1:]).tolist():
        rows = np.flatnonzero(space_indices == width)
        subset = (texts if len(rows) == len(texts) else texts.take(from_numpy(rows))).cast(
            pa.large_binary()
        )
        spans = (0, width), (width + 1, _MAX_CELL_BYTES)
        halves = (
            RawColumn(pc.binary_slice(subset, *span).cast(pa.large_string())) for span in spans
        )
        dates, (codes, times) = next(halves), next(halves).arrow_encoding
        midnights = _parse_instants(dates, date_column, False).values
        seconds[rows] = midnights + (_parse_with_layouts(times, CLOCKS) % DAY)[codes]
    rows = np.flatnonzero(space_indices < 0)
    seconds[rows] = _parse_with_layouts(
        texts.take(from_numpy(rows)), [date_column.format], date_column.first_year
    )
    return seconds


def _parse_with_layouts(
    texts: Any, layouts: Sequence[str], first_year: int | None = None
) -> Floats:
    """Parse each text by its first matching layout; NaN where Arrow's `strptime` is unreliable."""
    seconds, pending = np.full(len(texts), np.nan), np.arange(len(texts))
    for layout in layouts:
        if len(pending) and (pattern := _build_layout_pattern(layout)):
            subset = texts if len(pending) == len(texts) else texts.take(from_numpy(pending))
            if not (is_match := match_regex(subset, pattern)).all():
                subset = subset.take(from_numpy(np.flatnonzero(is_match)))
            parsed = pc.strptime(subset, layout, "s", error_is_null=True)
            # C's parser reads 30 February as 2 March, so such days are parsed in Python.
            day, month = (to_floats(extract(parsed)) for extract in (pc.day, pc.month))
            may_overflow = (day <= np.where(month == 3, 3, 1)) & np.isin(month, (3, 5, 7, 10, 12))
            needs_python = may_overflow & ("%d" in layout)
            if "%Y" not in layout and re.search("%[ymbBd]", layout):
                # So are years for which Arrow assumes a different year or century.
                min_year, year_count = (
                    (first_year or 1969, 100) if "%y" in layout else (first_year or 1900, 1)
                )
                year = to_floats(pc.year(parsed))
                needs_python |= (year < min_year) | (year >= min_year + year_count)
            seconds[pending[is_match]] = np.where(needs_python, np.nan, _convert_to_seconds(parsed))
            pending = pending[~is_match]
    return seconds


def _build_layout_pattern(layout: str) -> str | None:
    """Return a regex for the texts that C's more lenient `strptime` parses as Python's does.

    Return None if `layout` has an unsupported directive.
    """
    tokens = re.split("%(.)", layout)
    if not set(tokens[1::2]) <= _FIELD_PATTERNS.keys():
        return None
    has_adjacent_fields = "" in tokens[2:-1:2]  # these need their full width
    fields = (
        _FIELD_PATTERNS[code].replace("?", "") if has_adjacent_fields else _FIELD_PATTERNS[code]
        for code in tokens[1::2]
    )
    literals = [re.escape(literal) if literal.isascii() else literal for literal in tokens[::2]]
    return f"^{literals[0]}{''.join(a + b for a, b in zip(fields, literals[1:], strict=True))}$"


def _compute_utc_offsets(cells: Any, instants: Floats) -> Floats:
    """Return the offset in seconds of each of `cells`; 0 for a null.

    `cells` is an Arrow array of timestamps with a time zone, or of ISO 8601 texts that all end in
    `Z` or an offset. `instants` has their seconds since 1970.
    """
    if pa.types.is_timestamp(cells.type):
        return _compute_zone_offsets(cells, instants)
    suffixes = pc.binary_slice(cells.cast(pa.large_binary()), -_MAX_SUFFIX_LENGTH)
    distinct = pc.unique(suffixes)
    offsets = np.array([_parse_offset(suffix or b"") for suffix in distinct.to_pylist()])
    return offsets[to_floats(pc.index_in(suffixes, distinct)).astype(np.intp)]


def _parse_offset(suffix: bytes) -> float:
    if not (match := re.search(rb"([-+])(\d\d):?(\d\d)?$", suffix)):
        return 0.0
    sign, hours, minutes = match.groups(b"0")
    return 3600.0 * int(sign + hours) + 60 * int(sign + minutes)


def _compute_zone_offsets(timestamps: Any, instants: Floats) -> Floats:
    offsets = np.zeros(len(instants))
    if timestamps.type.tz == "UTC":
        return offsets
    rows = np.flatnonzero(~np.isnan(instants))
    zoned_type = pa.timestamp("s", timestamps.type.tz)
    seconds = instants[rows].astype(np.int64)
    with suppress(pa.ArrowInvalid):  # Arrow may have no time zone database, as on Windows
        local = pc.local_timestamp(from_numpy(seconds).view(zoned_type))
        offsets[rows] = to_floats(local.view(pa.int64())) - seconds
        is_late = seconds >= _YEAR_2038
        rows, seconds = rows[is_late], seconds[is_late]
    distinct, codes = np.unique(seconds, return_inverse=True)
    datetimes = from_numpy(distinct).view(zoned_type).to_pylist()
    offsets[rows] = np.array([value.utcoffset().total_seconds() for value in datetimes])[codes]
    return offsets
