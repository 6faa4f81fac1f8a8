"""FEEL expressions that parse dates, times and durations, with the results of `predict`.

A typed cell arrives as its ISO text. Only string functions and arithmetic are used, so the result
does not depend on the engine, its time zone or its locale.
"""

import re
from collections.abc import Mapping

from ....model import Column
from ....model.data.formulas.evaluation import MONTHS, compute_epoch_days, compute_modulo
from ....model.data.parsing.dates import (
    DAY,
    SERIAL_PATTERN,
    SERIAL_RANGES,
    get_utc_offset,
    layouts,
    parse_datetime,
)
from ....model.data.parsing.scalars import DURATIONS, get_duration_grammar
from ..infix import InfixExpression, TextBackend
from ..sql.dates import EXCEL_EPOCH_DAYS
from ..sql.reading import MISSING_DATE_WORDS, list_number_rename_branches, list_rename_branches
from .feel import FEEL, INVALID_NUMBER

_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S")
_UTC_OFFSET_SHAPES = ("+00:00", "-00:00", "+0000", "-0000", "+00", "-00")
_FIELD_WIDTHS = {"Y": 4} | dict.fromkeys("ymdbBHIMSp", 2)
_DIGITS_TO_0 = [(digit, "0") for digit in "123456789"]
_FIELD_DEFAULTS = {"Y": 1900, "m": 1, "d": 1, "H": 0, "M": 0, "S": 0}  # as in strptime

_FieldSpans = dict[str, tuple[int, int]]
"""Maps a strptime code to the field's 1-based start and its width."""


def read_utc_offset(steps: TextBackend, column: Column, cell: str) -> str:
    """Return the UTC offset, in seconds, of the trimmed date text `cell`."""

    def format_offset(text: str) -> str:
        timestamp = parse_datetime(text, column.format, False, column.first_year)
        return FEEL.format_number(get_utc_offset(timestamp))

    branches = list_rename_branches(FEEL, cell, column.renames, format_offset)
    return FEEL.build_case(branches, _split_utc_offset(steps, cell, False)[1])


def read_duration(column: Column, cell: str, default: str) -> str:
    """Parse `2h 50m` or `79:53:00` as a number of `column.unit`. Other text yields `default`."""
    prefix, pattern = get_duration_grammar()
    clock_pattern = "^([0-9]+):([0-5][0-9]):([0-5][0-9])$"
    with_units = FEEL.replace_regex(FEEL.lower(cell), clock_pattern, "$1h$2m$3s")
    # The leading `#` is needed because XPath rejects a pattern that matches the empty string.
    text = FEEL.concatenate([FEEL.format_string("#"), FEEL.replace_regex(with_units, prefix, "$1")])
    pattern = pattern.replace("^", "^#", 1)
    terms = (
        f"{FEEL.to_double(FEEL.replace_regex(text, pattern, f'0${group}'))} * {seconds}"
        for group, seconds in enumerate(DURATIONS.values(), 1)
    )
    is_duration = f'{text} != "#" and {FEEL.has_match(text, pattern)}'
    condition = f"not({FEEL.is_in(cell, column.renames)}) and {is_duration}"
    return FEEL.build_case(
        [(condition, f"({' + '.join(terms)}) / {DURATIONS[column.unit]}")], default
    )


def read_date(steps: TextBackend, column: Column, cell: str) -> str:
    """Parse the trimmed text `cell` as seconds, as null if missing, or else as `INVALID_NUMBER`."""
    is_time = column.kind == "time"
    text, offset = _split_utc_offset(steps, cell, is_time)
    formats = [
        *_ISO_FORMATS,
        *(layout for layout in layouts(column.format, is_time) if _is_supported_format(layout)),
    ]
    text = steps.add_step(_bracket_fields(text, formats))
    shape = steps.add_step(FEEL.apply_replacements(text, _DIGITS_TO_0))
    # If two formats have the same shape, the first wins: a typed date is always ISO 8601.
    shapes = dict(map(_build_shape, reversed(formats)))
    year, month, day, hour, minute, second = (
        steps.bind_value(_extract_field(steps, text, shape, shapes, code, column.first_year))
        for code in _FIELD_DEFAULTS
    )
    days = steps.bind_value(compute_epoch_days(steps, year, month, day))
    next_month = compute_epoch_days(
        steps,
        steps.bind_value(steps.where(month > 11, year + 1, year)),
        steps.bind_value(compute_modulo(steps, month, 12) + 1),
        1,
    )
    range_errors = [
        year < 1,
        month < 1,
        month > 12,
        day < 1,
        next_month < days + 1,
        hour > 23,
        minute > 59,
        second > 59,
    ]
    seconds = DAY * days + 3600 * hour + 60 * minute + second
    if not is_time or column.in_utc:
        seconds = seconds - offset
    branches = [
        (FEEL.is_null(cell), FEEL.null),
        *list_number_rename_branches(FEEL, column, cell, MISSING_DATE_WORDS),
    ]
    if column.format in SERIAL_RANGES:
        is_serial = FEEL.has_match(cell, f"^{SERIAL_PATTERN}$")
        number = steps.build_expression(FEEL.to_double(cell))
        branches.append((is_serial, _convert_serial(steps, number, column.format)))
    branches.append(
        (
            steps.join_with_or([f"not({FEEL.is_in(shape, shapes)})", *range_errors]),
            INVALID_NUMBER,
        )
    )
    value = compute_modulo(steps, seconds, DAY) if is_time else seconds
    return steps.add_step(FEEL.build_case(branches, str(value)))


def _convert_serial(steps: TextBackend, number: InfixExpression, format: str) -> str:
    """Convert `number` like `convert_serial`; `INVALID_NUMBER` if out of range."""
    low, high = SERIAL_RANGES[format]
    if format == "excel":
        seconds = steps.floor((number - EXCEL_EPOCH_DAYS) * DAY + 0.5)
    else:
        seconds = steps.floor(number / 1000 if format == "unix_ms" else number)
    return str(
        steps.where(
            number < low, INVALID_NUMBER, steps.where(number < high, seconds, INVALID_NUMBER)
        )
    )


def _split_utc_offset(steps: TextBackend, cell: str, is_time: bool) -> tuple[str, str]:
    """Return `cell` in lower case without fractional seconds and zone, and its UTC offset."""
    text = steps.add_step(
        FEEL.build_case([(FEEL.is_null(cell), FEEL.format_string("?"))], FEEL.lower(cell))
    )
    # The padding keeps every substring position in range.
    shape = steps.add_step(
        FEEL.apply_replacements(
            FEEL.concatenate([text, FEEL.format_string("$" + " " * 20)]), _DIGITS_TO_0
        )
    )

    def has_prefix(prefix: str) -> str:
        return FEEL.is_in(
            FEEL.substring(shape, 1, len(prefix)),
            dict.fromkeys([prefix, prefix.replace(" ", "t")]),
        )

    def has_suffix(suffix: str) -> str:
        return f"{has_prefix('0000-00-00 00:00')} and {FEEL.has_substring(shape, suffix + '$')}"

    def read_two_digits(distance: int) -> str:
        return FEEL.to_double(FEEL.substring(text, f"{FEEL.length(text)} - {distance}", 2))

    offsets = []
    for zone in _UTC_OFFSET_SHAPES:
        minutes = f" + 60 * {read_two_digits(1)}" if len(zone) > 3 else ""
        offsets.append(
            (
                has_suffix(zone),
                f"{zone[0]}(3600 * {read_two_digits(len(zone) - 2)}{minutes})".removeprefix("+"),
            )
        )
    branches = []
    for prefix in ("0000-00-00 00:00:00", "0000-00-00 00:00", *(["00:00:00"] if is_time else [])):
        rest = FEEL.apply_replacements(
            FEEL.substring(shape, len(prefix) + 1, 60), [("0", ""), (" ", "")]
        )
        zones = ("", "z", "+", "-", "+:", "-:") if len(prefix) > 10 else ("",)
        points = ("", ".") if prefix.endswith("00:00:00") else ("",)
        suffixes = [f"{point}{zone}$" for point in points for zone in zones]
        truncated = FEEL.replace_text(FEEL.substring(text, 1, len(prefix)), "t", " ")
        branches.append(
            (
                f"{has_prefix(prefix)} and {FEEL.is_in(rest, suffixes)}",
                truncated,
            )
        )
    local = steps.add_step(FEEL.build_case(branches, text))
    return local, steps.add_step(FEEL.build_case(offsets, "0"))


def _is_supported_format(format: str) -> bool:
    """Return whether `format` has only supported codes. A cell in any other format is invalid."""
    return set(re.findall("%(.)", format)) <= _FIELD_WIDTHS.keys()


def _bracket_fields(text: str, formats: list[str]) -> str:
    """Bracket and zero-pad each field of `text`: `1 Feb 2024` becomes `<01><02><2024>`."""
    codes = "".join(formats)
    replacements = []
    for code, width in (("%B", None), ("%b", 3)):
        months = [
            (name.lower()[:width], f"><{number:02}><") for number, name in enumerate(MONTHS, 1)
        ]
        replacements += months if code in codes else []
    replacements += [
        (meridiem, f"><{12 * number:02}#")
        for number, meridiem in enumerate(("am", "pm"))
        if "%p" in codes
    ]
    replacements += [
        (separator, "><") for separator in dict.fromkeys(re.sub("%.", "", codes).lower())
    ]
    replacements += [("<>", ""), *((f"<{digit}>", f"<0{digit}>") for digit in range(10))]
    return FEEL.apply_replacements(
        FEEL.concatenate([FEEL.format_string("<"), text, FEEL.format_string(">")]),
        replacements,
    )


def _build_shape(format: str) -> tuple[str, _FieldSpans]:
    """Return the shape of bracketed text in `format`, with digits as 0, and its fields' spans."""
    spaced = re.sub("(%[bB])", r" \1 ", format).replace("%p", " %p")
    shape, fields = "", {}
    for adjacent_codes in re.findall("(?:%.)+", spaced):
        shape += "<"
        for code in adjacent_codes[1::2]:
            fields[{"b": "m", "B": "m"}.get(code, code)] = len(shape) + 1, _FIELD_WIDTHS[code]
            shape += "0" * _FIELD_WIDTHS[code] + ("#" if code == "p" else "")
        shape += ">"
    return shape, fields


def _extract_field(
    steps: TextBackend,
    text: str,
    shape: str,
    shapes: Mapping[str, _FieldSpans],
    code: str,
    first_year: int | None,
) -> InfixExpression:
    shapes_by_value: dict[str, list[str]] = {}

    def read_field(fields: _FieldSpans, code: str) -> InfixExpression:
        return steps.build_expression(FEEL.to_double(FEEL.substring(text, *fields[code])))

    for candidate, fields in shapes.items():
        if code in fields:
            value = read_field(fields, code)
        elif code == "Y" and "y" in fields:
            century, pivot = divmod(first_year or 1969, 100)
            digits = read_field(fields, "y")
            value = steps.where(digits < pivot, 100 * century + 100, 100 * century) + digits
        elif code == "H" and "I" in fields:
            hour = read_field(fields, "I")
            meridiem_hours = read_field(fields, "p") if "p" in fields else 0
            value = steps.where(
                steps.join_with_or([hour < 1, hour > 12]),
                24,
                steps.where(hour > 11, 0, hour) + meridiem_hours,
            )
        else:
            continue
        shapes_by_value.setdefault(str(value), []).append(candidate)
    branches = [
        (FEEL.is_in(shape, value_shapes), value) for value, value_shapes in shapes_by_value.items()
    ]
    default = first_year if code == "Y" and first_year else _FIELD_DEFAULTS[code]
    return steps.build_expression(FEEL.build_case(branches, FEEL.format_number(default)))
