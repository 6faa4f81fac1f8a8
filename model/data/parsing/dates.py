"""Parse a single date or time cell.

These functions use only the standard library, because the Python export copies their source.
"""

import datetime
import functools
import re
from typing import Any

from .scalars import BLANKS, NOT_A_NUMBER, to_text

DAY = 86_400  # seconds
CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")
SERIAL_RANGES = {
    # Excel counts a 29 February 1900, so earlier serials are ambiguous.
    "excel": (61, 2_958_465.99999),
    "unix": (-62_135_596_800, 253_402_300_800),
    "unix_ms": (-62_135_596_800_000, 253_402_300_800_000),
}
"""The valid half-open range of numbers for each numeric date `format`."""
SERIAL_PATTERN = "-?[0-9]+([.][0-9]+)?"
"""The regex of a serial number in text."""


@functools.cache
def layouts(format: str, clock: bool = False) -> tuple[str, ...]:
    """Return the `strptime` formats to try for `format`. Each date may or may not have a time."""
    format = "" if format in SERIAL_RANGES else format
    date_format = re.split(r"[ T,]*%[HI]", format)[0]
    candidates = (
        [format, date_format, *(f"{date_format} {time}" for time in CLOCKS)]
        if date_format
        else [format]
    )
    candidates += [*CLOCKS, "%I:%M%p", "%I:%M:%S%p", "%H:%M:%S.%f"] if clock else []
    return tuple(dict.fromkeys(filter(None, candidates)))


def convert_serial(number: Any, format: str) -> Any:
    """Convert a float or an array in one of `SERIAL_RANGES` to whole seconds since 1970 in UTC.

    `excel` counts days from 1899-12-30 and is rounded to the nearest second, since a fraction of
    a day is inexact. `unix` and `unix_ms` count seconds and milliseconds and are rounded down.
    """
    if format == "excel":
        return ((number - 25_569) * DAY + 0.5) // 1
    return number // (1000 if format == "unix_ms" else 1)


def parse_layout(text: str, layout: str, first_year: int | None) -> datetime.datetime:
    """Parse like `strptime`, but require full width of adjacent numeric fields, as in `%Y%m%d`.

    `%y` is the year that ends in its digits among the 100 from `first_year` (default 1969). If
    `layout` has no year, the year is `first_year` (default 1900).
    """
    if "%Y" not in layout and not re.search("%[yGcx]", layout):
        text, layout = f"{first_year or 1900} {text}", f"%Y {layout}"
    parsed = datetime.datetime.strptime(text, layout)
    for fields in re.findall("(?:%[YymdHMS]){2,}", layout):
        if parsed.strftime(fields) not in text:
            raise ValueError("a field lacks its leading zero")
    if first_year and "%y" in layout:
        return parsed.replace(year=first_year + (parsed.year - first_year) % 100)
    return parsed


def parse_datetime(
    cell: Any, format: str = "", clock: bool = False, first_year: int | None = None
) -> datetime.datetime | None:
    """Parse `cell` to whole seconds, with its own UTC offset or else UTC. Return None if missing.

    ISO 8601 is accepted regardless of `format`, since typed dates convert to it.
    """
    text = " ".join(to_text(cell).split())
    if text in BLANKS or text.lower() in (*NOT_A_NUMBER, "nat"):
        return None
    if format in SERIAL_RANGES and re.fullmatch(SERIAL_PATTERN, text):
        low, high = SERIAL_RANGES[format]
        if not low <= float(text) < high:
            raise ValueError(f"it is not a date: `{format}` runs from {low:,} to {high // 1:,.0f}")
        elapsed = datetime.timedelta(seconds=convert_serial(float(text), format))
        return datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC) + elapsed
    iso = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d(:?\d\d|(:\d\d){2})?)?)?"
    for layout in [""] if re.fullmatch(iso, text, re.ASCII) else layouts(format, clock):
        try:
            if layout:
                parsed = parse_layout(text, layout, first_year)
            else:
                parsed = datetime.datetime.fromisoformat(text[:11] + text[11:].replace(" ", ""))
        except ValueError:
            continue
        return parsed.replace(microsecond=0, tzinfo=parsed.tzinfo or datetime.UTC)
    if format in SERIAL_RANGES:
        raise ValueError(f"it is not a date: `{format}` takes a number or ISO 8601")
    example = datetime.datetime(2024, 12, 31, 17, 30).strftime(format or "%Y-%m-%d")
    raise ValueError(f"it is not a {'time such as 17:30' if clock else 'date such as ' + example}")


def get_utc_offset(moment: datetime.datetime | None) -> float:
    """Return the seconds by which the clock time of `moment` is ahead of UTC."""
    offset = moment.utcoffset() if moment else None
    return offset.total_seconds() if offset else 0.0


def to_seconds(
    cell: Any,
    format: str = "",
    clock: bool = False,
    in_utc: bool = False,
    first_year: int | None = None,
) -> float | None:
    """Return the instant of `cell` in seconds since 1970 in UTC, or None if it is missing.

    With `clock`, return the seconds since midnight by the cell's own clock or, with `in_utc`, UTC.
    """
    if (parsed := parse_datetime(cell, format, clock, first_year)) is None:
        return None
    if not clock:
        return parsed.timestamp()
    return (parsed.timestamp() + (0 if in_utc else get_utc_offset(parsed))) % DAY
