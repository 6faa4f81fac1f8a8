"""Infers the `format` and `first_year` of a date column, or raises with the candidates."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np

from ...model import Column, RulemillError
from ...model.core.arrays import Ints
from ...model.core.errors import quote_text
from ...model.core.partitions import Partitions
from ...model.data.parsing.date_columns import read_dates
from ...model.data.parsing.date_inference import (
    SAMPLE_ROWS,
    check_swapped_dates,
    find_matching_formats,
    sample_texts,
)
from ...model.data.parsing.dates import DAY, SERIAL_PATTERN, parse_datetime, to_seconds
from ...model.data.raw_table import RawTable
from ...model.metadata.notice import Notifier
from .advice import RECIPE_HINT, format_column_argument
from .dates import TIME_PATTERN

_LEAP_YEAR_DATE = datetime.date(2024, 12, 31)  # a leap year has every month-day pair
_DEFAULT_FIRST_YEAR = 1969  # as in strptime
_MAX_YEARS_AHEAD = 10  # a two-digit year further in the future may well be in the last century
_MIN_SPAN_RATIO = 1.5  # admits 19 years of months before they resemble the days of a year
_MIN_SERIALS = 3  # fewer numbers among dates may be codes for a missing value
# For each serial format: the range of numbers that suggests it (from 1927 or 1973 to about 2100),
# and its description.
_SERIAL_RANGES = {
    "excel": (10_000, 75_000, "Excel's serial days"),
    "unix": (1e8, 4e9, "seconds since 1970"),
    "unix_ms": (1e11, 4e12, "milliseconds since 1970"),
}


class FormatCandidates(NamedTuple):
    options: list[dict[str, Any]]
    """The column options of each possible interpretation, the most likely first."""
    ambiguity: str = ""
    """The reason that the user must choose; empty if the first interpretation is certain."""


def infer_date_format(
    raw_partitions: Partitions[RawTable],
    column: Column,
    is_predictor: bool,
    notify: Notifier,
) -> Column:
    """Return a date or time column with its `format`. Any other column is unchanged."""
    if not column.is_temporal:
        return column
    options, ambiguity = list_format_candidates(raw_partitions, column)
    if ambiguity:
        # Naming a column makes it a predictor, unless its kind is `ignore`.
        kind = {"kind": column.kind if is_predictor or column.kind == "time" else "ignore"}
        arguments = " or ".join(format_column_argument(column, kind | option) for option in options)
        raise RulemillError(
            f"{raw_partitions.map_first(RawTable.drop_cells).name}: in "
            f"{quote_text(column.name)}, {ambiguity}. "
            f"Use {arguments}. {RECIPE_HINT}"
        )
    inferred = column.replace(**options[0])
    if "%y" in inferred.format and not (column.format or column.first_year):
        notify(
            f"Read {quote_text(column.name)} as {quote_text(inferred.format)}, with years from "
            f"{_DEFAULT_FIRST_YEAR} to {_DEFAULT_FIRST_YEAR + 99}; `first_year` changes that range."
        )
    raw_partitions.map(check_swapped_dates, inferred)
    return inferred


def list_format_candidates(
    raw_partitions: Partitions[RawTable], column: Column
) -> FormatCandidates:
    """List the interpretations of a date or time column that agree with its declared options."""
    formats = [column.format]
    if not column.format:
        samples = raw_partitions.map(lambda table: sample_texts(table[column.name], column))
        texts = [
            text for sample in samples for text in sample[: 1 + 2 * SAMPLE_ROWS // len(samples)]
        ]
        formats = _list_formats(raw_partitions, column, texts)
        if column.kind == "date" and len(formats) == 1:
            candidates = (
                _check_month_day(texts, formats[0]) if formats[0] else _check_serials(texts)
            )
            if candidates:
                return candidates
    ambiguities = ["the parts of a date could be either way round"] if formats[1:] else []
    options, current_year = list[dict[str, Any]](), datetime.date.today().year
    for format in formats:
        if not (
            year := _find_distant_year(raw_partitions, column.replace(format=format), current_year)
        ):
            options.append({"format": format})
            continue
        ambiguity = (
            f"the century of the year {year % 100} is unknown: it may be {year - 100} or {year}. "
            "`first_year` is the first of the 100 years that two digits stand for"
        )
        ambiguities += [] if any("first_year" in option for option in options) else [ambiguity]
        first_years = (current_year - 99, _DEFAULT_FIRST_YEAR)
        options += ({"format": format, "first_year": first_year} for first_year in first_years)
    return FormatCandidates(options, ", and ".join(ambiguities))


def _check_serials(texts: list[str]) -> FormatCandidates | None:
    """Return a serial format to confirm, if `texts` has numbers that are recent dates in it."""
    serials = sorted((text for text in texts if re.fullmatch(SERIAL_PATTERN, text)), key=float)
    if not serials or len(serials) < min(_MIN_SERIALS, len(texts)):
        return None
    median = serials[len(serials) // 2]
    for format, (low, high, unit) in _SERIAL_RANGES.items():
        if low <= float(median) < high:
            ambiguity = (
                f"the dates are numbers, which need a `format`. As {unit} (`format: {format}`), "
                f"{median} is {parse_datetime(median, format):%Y-%m-%d}"
            )
            return FormatCandidates([{"format": format}], ambiguity)
    return None


def _check_month_day(texts: list[str], format: str) -> FormatCandidates | None:
    """Return both candidates if the number in a text such as `Jul-30` may be a day or a year.

    It is taken as a year if the dates span far fewer months that way than they would span days.
    """
    if "%y" not in format or "%d" in format or len(texts) < 2:
        return None
    day_format = format.replace("%y", "%d")
    days, months = [], []
    for text in texts:
        try:
            month = parse_datetime(text, format)
        except ValueError:  # it is reported with its row when the column is parsed
            continue
        try:
            day = to_seconds(text, day_format, first_year=_LEAP_YEAR_DATE.year)
        except ValueError:
            return None
        if month and day:
            days.append(day / DAY)
            months.append(12 * month.year + month.month)
    if not days or np.ptp(days) >= _MIN_SPAN_RATIO * np.ptp(months):
        return None
    ambiguity = (
        f"the number in {quote_text(texts[0])} could be a day or a year. "
        "If it is a day, `first_year` gives the year"
    )
    options = [{"format": day_format, "first_year": _LEAP_YEAR_DATE.year}, {"format": format}]
    return FormatCandidates(options, ambiguity)


def _find_distant_year(
    raw_partitions: Partitions[RawTable], column: Column, current_year: int
) -> int | None:
    """Return the latest two-digit year, if the default century makes the dates implausible.

    They are so if any is far in the future, or if most are after `current_year`.
    """
    if "%y" not in column.format or column.first_year or column.kind == "time":
        return None
    row_counts = np.sum(raw_partitions.map(_count_rows_by_year, column), axis=0)
    year = _DEFAULT_FIRST_YEAR + int(np.flatnonzero(row_counts).max(initial=0))
    future_count = row_counts[current_year + 1 - _DEFAULT_FIRST_YEAR :].sum()
    is_distant = year > current_year + _MAX_YEARS_AHEAD or 2 * future_count > row_counts.sum()
    return year if is_distant else None


def _count_rows_by_year(raw_table: RawTable, column: Column) -> Ints:
    """Count the rows in each year of the default century; any other date is in ISO 8601."""
    years = np.datetime64(str(_DEFAULT_FIRST_YEAR)) + np.arange(101)
    edges = years.astype("datetime64[s]").astype(np.int64) - 0.5  # the last bin is closed
    return np.histogram(read_dates(raw_table[column.name], column).values, edges)[0]


def _list_formats(
    raw_partitions: Partitions[RawTable], column: Column, texts: list[str]
) -> list[str]:
    """Return the formats that parse the most cells, keeping only the first of equivalent ones."""
    if column.kind == "time":
        texts = [text for text in texts if not TIME_PATTERN.fullmatch(text)]
    formats = find_matching_formats(texts) or [""]
    if len(formats) == 1:
        return formats
    results = np.sum(raw_partitions.map(_evaluate_formats, column, formats), axis=0)
    best = [
        (format, checksum)
        for format, (invalid_count, checksum) in zip(formats, results.tolist(), strict=True)
        if invalid_count == results[:, 0].min()
    ]
    return list({checksum: format for format, checksum in reversed(best)}.values())[::-1]


def _evaluate_formats(
    raw_table: RawTable, column: Column, formats: list[str]
) -> list[tuple[float, float]]:
    """Return, for each format, the invalid cell count and a checksum of the parsed values."""
    results = (
        read_dates(raw_table[column.name], column.replace(format=format)) for format in formats
    )
    return [
        (
            0 if dates.invalid_rows is None else dates.invalid_rows.sum(),
            np.nansum(np.sin(dates.values)),
        )
        for dates in results
    ]
