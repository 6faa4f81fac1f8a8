"""Converts a date or time column to the database's own type, and compares it with literals."""

import math
import re
from contextlib import suppress
from datetime import datetime, timedelta

from ....model import Column
from ....model.core.errors import quote_text
from ....model.data.parsing.dates import DAY, SERIAL_RANGES, get_utc_offset
from .date_formats import MAX_LENGTH, Bind, rewrite_as_iso
from .date_functions import MAX_SECONDS, MIN_SECONDS
from .dialect import Dialect
from .reading import MISSING_DATE_WORDS, list_rename_branches, parse_number_renames

_EPOCH = datetime(1970, 1, 1)
EXCEL_EPOCH_DAYS = 25_569  # Excel's number for 1970-01-01
_TIMESTAMP_PATTERN = (
    "^[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01]) ([01][0-9]|2[0-3])(:[0-5][0-9]){2}$"
)
_NOT_MULTIPLE_OF_4 = "([02468][^048]|[13579][^26])"
_INVALID_DAY_PATTERNS = (
    "^0000|-02-3|-(0[469]|11)-31",
    f"^(..{_NOT_MULTIPLE_OF_4}|{_NOT_MULTIPLE_OF_4}00)-02-29",
)
# By source type: how `predict` formats a typed value to look it up in `map` and `missing`.
_TYPED_TEXT_PATTERNS = {
    "date": r"\d{4}-\d\d-\d\d",
    "timestamp": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{6})?([-+]\d\d:\d\d)?",
    "time": r"\d\d:\d\d:\d\d(\.\d{6})?",
}


def has_date_type(dialect: Dialect, column: Column) -> bool:
    """Return whether the database holds `column` in a type for dates or times."""
    return column.source_type in _TYPED_TEXT_PATTERNS and bool(dialect.dates.from_typed)


def format_literal(dialect: Dialect, column: Column, seconds: float) -> str:
    """Return the typed literal for `seconds` since 1970 or, for a time column, since midnight."""
    timestamp = _EPOCH + timedelta(seconds=seconds)
    if column.kind == "time":
        return dialect.dates.time_literal.format(timestamp.time())
    return dialect.dates.literal.format(timestamp)


def compare_date(dialect: Dialect, column: Column, value: str, op: str, seconds: float) -> str:
    """Compare `value` with a threshold, which may have a fraction or be out of range."""
    minimum, maximum = (0, DAY - 1) if column.kind == "time" else (MIN_SECONDS, MAX_SECONDS)
    nearest = math.floor(min(max(seconds, minimum), maximum))
    if nearest != seconds:
        if op in ("=", "!="):
            return "1 = 0" if op == "=" else f"{value} IS NOT NULL"
        less, greater = ("<=", ">") if nearest < seconds else ("<", ">=")
        op = less if op in ("<", "<=") else greater
    return f"{value} {'<>' if op == '!=' else op} {format_literal(dialect, column, nearest)}"


def read_typed_date(dialect: Dialect, column: Column, source: str) -> str:
    """Convert the typed column `source` to a timestamp in UTC, unless it holds times."""
    functions = dialect.dates
    if column.source_type == "time" and functions.from_typed_time:
        return functions.from_typed_time.format(source)
    branches = [
        (condition.format(source), value.format(source))
        for condition, value in functions.from_typed
    ]
    if functions.coerces_text:
        message = f"{quote_text(column.name)} must have a date type; see `column_types`"
        failure = dialect.build_error(message, dialect.to_text.format(source))
        branches.append((f"{source} IS NOT NULL", functions.from_text.format(failure)))
    timestamp = dialect.build_case(branches, dialect.null)
    return functions.to_time.format(timestamp) if column.source_type == "time" else timestamp


def convert_typed_date(
    dialect: Dialect, column: Column, source: str, cell: str, is_local: bool
) -> str:
    """Apply `map` and `missing` to `cell`, the result of `read_typed_date` for `source`.

    With `is_local`, return the clock time instead of UTC.
    """
    value, stored_column = cell, column
    if column.source_type != "time":
        value = _convert_to_local(dialect, column, source, cell) if is_local else cell
        value, stored_column = _convert_to_kind(dialect, column, value), column.replace(kind="date")
    branches = []
    for old, new in parse_number_renames(column).items():
        with suppress(ValueError):  # such as 0000-00-00, which no typed value equals
            if re.fullmatch(_TYPED_TEXT_PATTERNS[column.source_type], old):
                seconds = stored_column.numeric_handler.parse_threshold(old, stored_column)
                result = dialect.null if new is None else format_literal(dialect, column, new)
                branches.append((compare_date(dialect, stored_column, cell, "=", seconds), result))
    return dialect.build_case(branches, value)


def _convert_to_local(dialect: Dialect, column: Column, source: str, utc: str) -> str:
    """Use the stored offset or, for a type that stores none, the time zone of training."""
    functions = dialect.dates
    local = functions.to_local.format(source, utc=utc)
    if not column.time_zone or not functions.is_zoned:
        return local
    # PostgreSQL would take the sign of a zone such as '+02:00' to mean west.
    if re.fullmatch(r"[-+]\d\d:\d\d", column.time_zone):
        offset = get_utc_offset(datetime.strptime(column.time_zone, "%z"))
        converted = functions.add_seconds.format(utc, int(offset))
    else:
        # MySQL returns NULL if its time zone tables are not loaded.
        message = f"{quote_text(column.name)} needs the time zone {column.time_zone}"
        failure = functions.from_text.format(
            dialect.build_error(message, dialect.to_text.format(utc))
        )
        converted = functions.to_zone.format(utc, dialect.format_string(column.time_zone))
        converted = f"COALESCE({converted}, {failure})"
    condition = f"{utc} IS NOT NULL AND {functions.is_zoned.format(source)}"
    return dialect.build_case([(condition, converted)], local)


def rename_date_text(dialect: Dialect, column: Column, text: str) -> str:
    """Apply the `map` and `missing` of `column` to trimmed text. A missing value becomes NULL."""
    targets = parse_number_renames(column)
    renames = {old: "" if targets[old] is None else new for old, new in column.renames.items()}
    branches = list_rename_branches(dialect, text, renames, dialect.format_optional_label)
    branches.append((dialect.is_in(dialect.lower(text), MISSING_DATE_WORDS), dialect.null))
    return dialect.build_case(branches, text)


def _convert_serial(dialect: Dialect, bind: Bind, format: str, number: str) -> str:
    """Convert a double as `convert_serial` does. Out of range, return NULL."""
    low, high = map(dialect.format_number, map(float, SERIAL_RANGES[format]))
    scaled = {
        "excel": f"({number} - {EXCEL_EPOCH_DAYS}) * {DAY} + 0.5",
        "unix": number,
        "unix_ms": f"{number} / 1000",
    }
    in_range = f"{number} >= {low} AND {number} < {high}"
    seconds = dialect.build_case([(in_range, dialect.floor(scaled[format]))], dialect.null)
    return dialect.dates.from_seconds.format(bind("seconds", seconds))


def parse_date_text(
    dialect: Dialect, bind: Bind, column: Column, cell: str, is_local: bool, number: str = ""
) -> str:
    """Parse the result of `rename_date_text`, in UTC or with `is_local` as its clock time.

    For a `format` of `SERIAL_RANGES`, `number` is the cell as a double, or NULL if it is not one.
    The query fails for text that is neither ISO 8601 nor in the `format` of `column`.
    """
    values = [_convert_serial(dialect, bind, column.format, number)] if number else []
    if not number or column.source_type != "number" or column.map:
        values.append(_parse_formatted_text(dialect, bind, column, cell, is_local))
    failure = dialect.build_error(f"{quote_text(column.name)} must hold {column.kind}s", cell)
    checked = f"COALESCE({', '.join(values)}, {dialect.dates.from_text.format(failure)})"
    value = dialect.build_case([(f"{cell} IS NOT NULL", checked)], dialect.null)
    return bind("clock" if is_local else "utc", _convert_to_kind(dialect, column, value))


def _parse_formatted_text(
    dialect: Dialect, bind: Bind, column: Column, cell: str, is_local: bool
) -> str:
    """Return a timestamp, or NULL if `cell` is invalid."""
    has_format = "%" in column.format or column.kind == "time"
    text = rewrite_as_iso(dialect, bind, column, cell) if has_format else cell
    local, suffix = _split_iso_text(dialect, text)
    local, suffix = bind("text", local), bind("suffix", suffix)
    shifts = _list_offset_branches(dialect, suffix)
    if is_local:  # an offset is validated, but not applied
        shifts = [(" OR ".join(condition for condition, _ in shifts), "0")]
    if has_format:
        shifts += _list_meridiem_branches(dialect, local, suffix)
    shift = dialect.build_case(shifts, dialect.null)
    return dialect.dates.add_seconds.format(parse_timestamp(dialect, local), shift)


def _convert_to_kind(dialect: Dialect, column: Column, timestamp: str) -> str:
    return dialect.dates.to_time.format(timestamp) if column.kind == "time" else timestamp


def _split_iso_text(dialect: Dialect, text: str) -> tuple[str, str]:
    """Split into `YYYY-MM-DD HH:MM:SS` and a suffix such as `Z`, `+0530` or `PM`."""
    substring = dialect.substring
    has_seconds = f"{substring(text, 17, 1)} = ':'"
    local = dialect.build_case(
        [
            (has_seconds, substring(text, 1, 19)),
            (f"{dialect.length(text)} = 10", dialect.concatenate([text, "' 00:00:00'"])),
        ],
        dialect.concatenate([substring(text, 1, 16), "':00'"]),
    )
    after_fraction = dialect.strip_leading_digits.format(substring(text, 21, MAX_LENGTH))
    suffix = dialect.build_case(
        [
            (dialect.is_like(substring(text, 17, 4), ":??[.]"), after_fraction),
            (has_seconds, substring(text, 20, MAX_LENGTH)),
        ],
        substring(text, 17, MAX_LENGTH),
    )
    return dialect.replace_text(local, "T", " "), dialect.replace_text(f"LTRIM({suffix})", ":", "")


def parse_timestamp(dialect: Dialect, text: str) -> str:
    """Return the timestamp for `YYYY-MM-DD HH:MM:SS`, or NULL if `text` is invalid."""
    functions = dialect.dates
    if functions.try_from_text:
        return functions.try_from_text.format(text)
    patterns = (dialect.has_match(text, pattern) for pattern in _INVALID_DAY_PATTERNS)
    is_valid = " AND NOT ".join([dialect.has_match(text, _TIMESTAMP_PATTERN), *patterns])
    return dialect.build_case([(is_valid, functions.from_text.format(text))], dialect.null)


def _list_offset_branches(dialect: Dialect, suffix: str) -> list[tuple[str, str]]:
    """CASE branches for the seconds to add to a local time to get UTC."""
    digits = dialect.to_integer.format(suffix)
    hours, minutes = (dialect.to_integer.format(dialect.substring(suffix, 1, n)) for n in (3, 5))
    pattern, base_60 = "[-+][01][0-9]", "[0-5][0-9]"
    # As a number, HHMM has 100 minutes for each hour: 40 minutes, or 2,400 seconds, too many.
    return [
        (dialect.is_in(suffix, ("", "Z")), "0"),
        (dialect.is_like(suffix, pattern), f"-3600 * {digits}"),
        (dialect.is_like(suffix, pattern + base_60), f"2400 * {hours} - 60 * {digits}"),
        (
            dialect.is_like(suffix, pattern + base_60 * 2),
            f"2400 * {hours} + 40 * {minutes} - {digits}",
        ),
    ]


def _list_meridiem_branches(dialect: Dialect, local: str, suffix: str) -> list[tuple[str, str]]:
    """CASE branches for the seconds to add to a 12-hour time to get a 24-hour time."""
    hour = dialect.substring(local, 12, 2)
    branches = []
    for meridiem, shift in (("AM", 0), ("PM", DAY // 2)):
        prefix = f"{dialect.is_in(suffix, [meridiem])} AND {hour}"
        branches.append((f"{prefix} BETWEEN '01' AND '11'", str(shift)))
        branches.append((f"{prefix} = '12'", str(shift - DAY // 2)))
    return branches
