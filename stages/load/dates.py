"""Detects columns of dates, clock times and durations."""

import datetime
import re
from typing import Any

import numpy as np

from ...model import Column
from ...model.core.arrays import Floats
from ...model.core.arrow import match_regex, pc
from ...model.core.errors import quote_text
from ...model.core.partitions import Partitions
from ...model.data.parsing.date_columns import read_dates
from ...model.data.parsing.date_inference import SAMPLE_ROWS, sample_texts
from ...model.data.parsing.numbers import read_numbers
from ...model.data.parsing.scalars import DURATIONS, to_duration, to_text
from ...model.data.raw_column import RawColumn
from ...model.data.raw_table import RawTable
from ...model.metadata.notice import Notifier

_MAX_SCAN_ROWS = 10_000  # a shorter column is faster to scan than to sample
_MAJORITY_FRACTION = 0.5
_MIN_DATE_NUMERAL = 19_000_101
# Of the numbers from 19000000 to 20999999, 3.7% are dates, so three are so by chance 1 in 20,000.
_MIN_DATE_NUMERALS = 3
# A fraction of the distinct cells; the others may be codes such as 0 or 99991231.
_MIN_NUMERAL_FRACTION = 0.75
_HEAD_ROWS = 20
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_COMPACT_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_COMPACT_CLOCK = r"([01]\d|2[0-3])([0-5]\d){1,2}"
_DATE = re.compile(
    r"(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[ -]?{_MONTH}[ -]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([T ,]+\d\d?:\d\d.*)?"
    rf"|{_MONTH}[- ](19|20)?\d\d|{_COMPACT_DAY}T{_COMPACT_CLOCK}(Z|[-+]\d\d:?\d\d)?"
    rf"|{_COMPACT_DAY}[-_]{_COMPACT_CLOCK}",
    re.IGNORECASE,
)
_DATE_NUMERAL = re.compile(f"{_COMPACT_DAY}({_COMPACT_CLOCK})?")
# Only `2 days` or a second unit distinguishes a duration from a clock time, or `5m` from metres.
_DURATION = re.compile(r"\d days?,? \S+:|\d ?[dhm][a-z]*,? ?\d+ ?[hms]|^P(\d+D)?T\d", re.IGNORECASE)
_OVER_24_HOURS = r"^\s*(2[5-9]|[3-9]\d|\d{3,}):[0-5]\d:[0-5]\d"  # so it is not a clock time
_DURATION_START = re.compile(r"\s*(\d+ ?[dhms]|P[T\d])", re.IGNORECASE)
_YEAR_AND_MONTH = re.compile(r"(?:19|20)(\d\d)-(0[1-9]|1[0-2])")
TIME_PATTERN = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)


def has_dates(raw_column: RawColumn, column: Column, allow_numerals: bool = True) -> bool:
    """Return whether most sampled cells of `raw_column` look like dates.

    With `allow_numerals`, numbers such as 20240301 count, unless `column` has a kind.
    """
    allow_numerals = allow_numerals and not column.kind
    if (numbers := raw_column.typed_numbers) is not None:
        # A few numbers rule out nearly every column, which is then not sampled.
        sample = numbers[:: max(1, len(numbers) // SAMPLE_ROWS)]
        sample = numbers if np.isnan(sample).all() else sample
        texts = [
            f"{number:.0f}" for number in sample[sample >= _MIN_DATE_NUMERAL][:_HEAD_ROWS].tolist()
        ]
        may_match = allow_numerals and any(map(_DATE_NUMERAL.fullmatch, texts))
        return may_match and _are_date_numerals(sample_texts(raw_column, column))
    numbers = _read_numerals(raw_column, column)
    if numbers is not None and not (numbers >= _MIN_DATE_NUMERAL).any():
        return False
    texts = sample_texts(raw_column, column)
    if _is_majority_match(_DATE, texts) or (allow_numerals and _are_date_numerals(texts)):
        return True
    months = [_YEAR_AND_MONTH.fullmatch(text) for text in texts]
    # 2009-10 and 2010-11 are seasons.
    return all(months) and any(
        match and int(match[2]) != (int(match[1]) + 1) % 100 for match in months
    )


def _is_majority_match(pattern: re.Pattern[str], texts: list[str]) -> bool:
    return sum(1 for text in texts if pattern.fullmatch(text)) > _MAJORITY_FRACTION * len(texts)


def _read_numerals(raw_column: RawColumn, column: Column) -> Floats | None:
    """Return the values of a text column that has only numbers, else None.

    They are cached for later steps, so this is cheaper than matching a sample of cells.
    """
    if not raw_column.is_text:
        return None
    parsed = read_numbers(raw_column, column)
    return None if parsed.invalid_cells is not None and parsed.invalid_cells.any() else parsed.cells


def _are_date_numerals(texts: list[str]) -> bool:
    if not any(map(_DATE_NUMERAL.fullmatch, texts[:_HEAD_ROWS])):
        return False
    numeral_count = sum(1 for text in texts if _DATE_NUMERAL.fullmatch(text))
    return numeral_count >= max(_MIN_DATE_NUMERALS, _MIN_NUMERAL_FRACTION * len(texts))


def infer_date_kind(raw_table: RawTable, column: Column, is_declared: bool) -> Column:
    """Return `column`, which the recipe names, as a `date` if it holds dates and has no kind.

    If only a later step names it (`is_declared` is false), numerals such as 20240301 stay numbers,
    which that step may compute with.
    """
    if column.kind or column.group:
        return column
    is_date = column.format or has_dates(raw_table[column.name], column, is_declared)
    return column.replace(kind="date") if is_date else column


def _sample_time_cells(raw_table: RawTable, column: Column) -> list[Any]:
    """Sample the non-missing cells; return none if `column` cannot hold times or durations."""
    if column.kind not in (None, "number") or column.group or column.unit:
        return []
    raw_column = raw_table[column.name]
    if raw_column.typed_numbers is not None or _read_numerals(raw_column, column) is not None:
        return []
    if (
        raw_column.is_text
        and len(raw_column) < _MAX_SCAN_ROWS
        and not pc.any(pc.match_substring(raw_column.data, ":")).as_py()
    ):
        head = list(filter(None, raw_column.data[:_HEAD_ROWS].to_pylist()))
        if head and not any(map(_DURATION_START.match, head)):
            return []
    sample = raw_column.take_rows(
        np.arange(0, len(raw_column), max(1, len(raw_column) // SAMPLE_ROWS))
    )
    return [cell for cell in sample.sample_distinct(SAMPLE_ROWS)[1] if to_text(cell)]


def infer_duration_unit(raw_table: RawTable, column: Column, notify: Notifier) -> Column:
    """Return `column` with a `unit` that suits its median, if most of its cells are durations."""
    cells = _sample_time_cells(raw_table, column)
    is_timedelta = all(isinstance(cell, datetime.timedelta) for cell in cells)
    is_duration = is_timedelta or any(_DURATION.search(str(cell)) for cell in cells)
    if not cells or not (is_duration or _exceeds_24_hours(raw_table[column.name], cells)):
        return column
    durations = [duration for cell in cells if (duration := to_duration(cell)) is not None]
    if len(durations) <= _MAJORITY_FRACTION * len(cells):
        return column
    median = np.median(np.abs(durations))
    unit = next((unit for unit, seconds in DURATIONS.items() if median >= 2 * seconds), "seconds")
    notify(
        f"Read {quote_text(column.name)} as a number of {unit}; `unit` may be days, hours, "
        "minutes or seconds."
    )
    return column.replace(unit=unit)


def _exceeds_24_hours(raw_column: RawColumn, sample: list[Any]) -> bool:
    """Return whether any cell is like `79:53:00`. `sample` may have only shorter durations."""
    if not any(":" in str(cell) for cell in sample):
        return False
    if raw_column.is_text:
        return bool(match_regex(raw_column.data, _OVER_24_HOURS).any())
    return bool(raw_column.match_rows(lambda cell: re.match(_OVER_24_HOURS, str(cell))).any())


def infer_time_notation(raw_table: RawTable, column: Column, notify: Notifier) -> Column:
    """Return `column` with a `unit` if it holds durations, or as a `time` if clock times."""
    column = infer_duration_unit(raw_table, column, notify)
    texts, name = list(map(to_text, _sample_time_cells(raw_table, column))), quote_text(column.name)
    if column.kind or not _is_majority_match(TIME_PATTERN, texts):
        return column
    raw_column, time_column = raw_table[column.name], column.replace(kind="time")
    if (is_invalid := read_dates(raw_column, time_column).invalid_rows) is not None:
        cell = raw_table.refer_to_cell(int(is_invalid.argmax()), column.name)
        notify(
            cell.build_notice(
                "is no clock time, so the column was not read as times. "
                "If it means no value, list it in `missing`."
            )
        )
        return column
    notify(f"Read {name} as clock times; the kind `category` overrides this.")
    return time_column


def detect_utc_offsets(raw_partitions: Partitions[RawTable], column: Column) -> Column:
    """Set `has_utc_offsets` if `column` holds dates and some cell's offset is not 0."""
    if column.kind != "date":
        return column
    has_offsets = raw_partitions.map(
        lambda raw_table: read_dates(raw_table[column.name], column).utc_offsets is not None
    )
    return column.replace(has_utc_offsets=any(has_offsets))
