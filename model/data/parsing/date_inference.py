"""Infer a column's `strptime` format from a sample of its cells, and detect swapped dates."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from ...core.errors import RulemillError, quote_text
from ..column import Column
from ..raw_column import RawColumn
from ..raw_table import RawTable
from .dates import CLOCKS, parse_datetime, to_seconds
from .scalars import NOT_A_NUMBER, to_text

SAMPLE_ROWS = 200
_LOW_DAY_FRACTION = 12 / 30.4  # the fraction of dates whose day is also a valid month
_MIN_DATES = 5  # distinct dates of each notation
_MAX_P_VALUE = 1e-6

_DAY_FIRST_FORMATS = [f"%d{mark}%m{mark}{year}" for year in ("%Y", "%y") for mark in "/.-"]
FORMATS = (
    *_DAY_FIRST_FORMATS,
    *(
        format.replace("%d", "%_").replace("%m", "%d").replace("%_", "%m")
        for format in _DAY_FIRST_FORMATS
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y年%m月%d日", "%Y%m%d", "%Y-%m", "%Y/%m", "%m/%Y"),
    *("%y-%m-%d", "%y/%m/%d", "%y.%m.%d", "%m/%y"),
    *(
        layout.replace("%b", month)
        for month in ("%b", "%B")
        for layout in (
            *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d%b%Y", "%b %d, %Y", "%b %d %Y"),
            *("%b-%y", "%b %y", "%b-%Y", "%b %Y"),
        )
    ),
)
"""The date formats that can be inferred. Each may be followed by a time of day."""
_COMPACT_FORMATS = (
    *("%Y%m", "%Y%m%d%H%M", "%Y%m%d%H%M%S"),
    *(f"%Y%m%dT{time}{zone}" for time in ("%H%M%S", "%H%M") for zone in ("", "Z", "%z")),
    *(f"%Y%m%d{mark}{time}" for time in ("%H%M%S", "%H%M") for mark in "_-"),
)
_FALLBACK_TIME_FORMATS = [
    f"{gap}{clock}{zone}"
    for gap in (" ", ", ")
    for clock in (*CLOCKS, "%H:%M:%S.%f")
    for zone in ("", " UTC", " %z", "%z")
]


def sample_texts(raw: RawColumn, column: Column) -> list[str]:
    """Return a sample of distinct non-missing cells, drawn evenly from the whole column."""
    sampled = raw.take_rows(np.arange(0, len(raw), max(1, len(raw) // SAMPLE_ROWS)))
    renames = column.renames
    for cells in (sampled, raw):  # the second pass is for a column that is nearly all missing
        texts = (
            renames.get(text, text)
            for text in map(to_text, cells.sample_distinct(2 * SAMPLE_ROWS)[1])
        )
        if present_texts := [text for text in texts if text and text.lower() not in NOT_A_NUMBER]:
            return present_texts
    return []


def check_swapped_dates(raw_table: RawTable, column: Column) -> None:
    """Raise if every ISO date has a day up to 12, and every date in `format` a later day.

    A spreadsheet that imports dates with the wrong locale leaves this pattern: it converts those
    that are valid with day and month swapped, and keeps the others as text.
    """
    if raw_table.row_count < 2 * _MIN_DATES or not re.match("%d.%m|%m.%d", column.format):
        return
    texts = sample_texts(raw_table[column.name], column)
    iso_dates = {text[:10] for text in texts if re.match(r"\d{4}-\d\d-\d\d", text)}
    if len(iso_dates) < _MIN_DATES or any(text[8:] > "12" for text in iso_dates):
        return
    text_dates = {}
    for text in (text for text in texts if text[:10] not in iso_dates):
        with suppress(ValueError):
            if parsed := parse_datetime(text, column.format, first_year=column.first_year):
                text_dates[parsed.date()] = text
    if len(text_dates) < _MIN_DATES or any(date.day <= 12 for date in text_dates):
        return
    if (
        _LOW_DAY_FRACTION ** len(iso_dates) * (1 - _LOW_DAY_FRACTION) ** len(text_dates)
        < _MAX_P_VALUE
    ):
        example = min(iso_dates, key=lambda text: (text[5:7] == text[8:], text))
        rows = raw_table[column.name].match_rows(lambda cell: to_text(cell).startswith(example))
        raise RulemillError(
            f"{raw_table.format_location(int(rows.argmax()), column.name)}: the "
            f"day and month of {example} "
            "appear to be swapped. The column's typed dates all have a day up to 12, and its text "
            f"dates, such as {quote_text(text_dates[min(text_dates)])}, all have a later day. "
            "A spreadsheet does this when it imports dates with the wrong locale. Use the original "
            "file, or import it again with this column as text."
        )


def find_matching_formats(texts: Iterable[str]) -> list[str]:
    """Return the formats that parse the largest number of `texts`. "" means ISO 8601."""
    # With every digit replaced by 1, any field order is valid and few distinct shapes remain.
    texts = list(texts)
    shapes = [*dict.fromkeys(re.sub(r"[0-9]", "1", text) for text in texts)][:20]
    if all(_can_parse(text, "") for text in shapes):
        return [""]
    is_compact = any(shape.startswith("111111") for shape in shapes)
    formats = ("", *FORMATS, *(_COMPACT_FORMATS if is_compact else ()))
    candidates = [format for format in formats if any(_can_parse(text, format) for text in shapes)]
    if not candidates:
        date_formats = [
            date_format
            for date_format in FORMATS
            if _can_parse(re.split(r",? 11?:", shapes[0])[0], date_format)
        ]
        datetime_formats = (
            date_format + time for date_format in date_formats for time in _FALLBACK_TIME_FORMATS
        )
        candidates = [format for format in datetime_formats if _can_parse(shapes[0], format)]
    scores = {format: sum(_can_parse(text, format) for text in texts) for format in candidates}
    best = [format for format in candidates if 0 < scores[format] == max(scores.values())]
    year_last = [format for format in best if not format.startswith("%y")]
    if year_last and _is_year_last(texts):
        best = year_last
    return [""] if "" in best else best


def _is_year_last(texts: Iterable[str]) -> bool:
    """Guess the field order of dates such as 30-07-24: days vary more than years do."""
    fields = [numbers for text in texts if len(numbers := re.findall("[0-9]+", text)) > 2]
    return len({numbers[0] for numbers in fields}) > len({numbers[2] for numbers in fields})


def _can_parse(text: str, format: str) -> bool:
    try:
        return to_seconds(text, format) is not None
    except ValueError:
        return False
