"""Rewrites text in a `strptime` format as ISO 8601, which `dates` then validates and parses."""

import re
from collections.abc import Callable, Iterator
from itertools import product

from ....model import Column
from ....model.data.formulas.evaluation import MONTHS
from ....model.data.parsing.dates import layouts
from .dialect import Dialect

Bind = Callable[[str, str], str]
"""Returns a reference to an intermediate value, from its role and its expression."""

MAX_LENGTH = 99  # characters that SUBSTR takes to mean the rest of a date
_FIELD_WIDTHS = {"%Y": 4} | {f"%{code}": 2 for code in "ymdHIMS"}
_UNPADDED_FIELDS = ("%m", "%d", "%H", "%I")
_MONTH_MARKER = "@"  # precedes the number that replaces a month's name
# A time in one of these formats needs no rewriting.
_STANDARD_TIME = r"(^| )(%H:%M(:%S(\.%f)?)?( ?%z)?|%I:%M(:%S)? ?%p)$"
# Text in such a format looks like ISO 8601, which takes precedence over the format.
_AMBIGUOUS_FORMAT = "%Y-%m-%d[T ](?!%H:%M)%.:%.(:%.)?"
_SUPPORTED_FORMAT = r"(%[YymbBdHIMSp]|[^%*?^\[\]\\@])*((?<=%S)\.%f)?((?<=%[MSf]) ?%z)?"


def rewrite_as_iso(dialect: Dialect, bind: Bind, column: Column, text: str) -> str:
    """Return `text` with its date as `YYYY-MM-DD` and a two-digit hour, in upper case.

    A `?` in a pattern matches any character, but each one is copied and so validated later.
    Text that matches no format of `column` is unchanged.
    """
    formats = layouts(column.format, column.kind == "time")
    prefixes = dict.fromkeys(re.sub(_STANDARD_TIME, "", format) for format in formats)
    supported = [
        prefix
        for prefix in prefixes
        if re.fullmatch(_SUPPORTED_FORMAT, prefix) and not re.fullmatch(_AMBIGUOUS_FORMAT, prefix)
    ]
    text = bind("upper", _normalize(dialect, text, "".join(supported)))
    branches = [
        branch
        for prefix in supported
        for branch in _list_branches(dialect, text, prefix, column.first_year)
    ]
    text = bind("iso", f"RTRIM({dialect.build_case(branches, text)})")
    padded = [dialect.substring(text, 1, 11), "'0'", dialect.substring(text, 12, MAX_LENGTH)]
    has_short_hour = dialect.is_like(text, "??????????[ T]?:*")
    return bind("padded", dialect.build_case([(has_short_hour, dialect.concatenate(padded))], text))


def _normalize(dialect: Dialect, text: str, codes: str) -> str:
    """Convert to upper case, replace month names, and append a space to end the last field."""
    replacements = [("  ", " ")]
    if "%b" in codes or "%B" in codes:
        length = None if "%B" in codes else 3
        replacements.append((_MONTH_MARKER, "?"))
        replacements += (
            (name[:length].upper(), f"{_MONTH_MARKER}{number:02}")
            for number, name in enumerate(MONTHS, 1)
        )
    return dialect.apply_replacements(dialect.concatenate([f"UPPER({text})", "' '"]), replacements)


def _list_branches(
    dialect: Dialect, text: str, format: str, first_year: int | None
) -> Iterator[tuple[str, str]]:
    """Yield a CASE branch for each combination of field widths that `format` allows."""
    if not format:
        is_time = f"{dialect.is_like(text, '?:*')} OR {dialect.is_like(text, '??:*')}"
        yield is_time, dialect.concatenate(["'1900-01-01 '", text])
        return
    # A fraction and an offset are copied as they are.
    format, has_suffix = re.subn(r"(\.%f ?%z|\.%f| ?%z)$", "", format)
    tokens = re.findall("%.|.", " ".join(format.split()))
    # Adjacent numeric fields, as in %Y%m%d, must have their full width.
    is_packed = re.search("%[YymdHIMS]%[YymdHIMS]", format) is not None
    unpadded = [] if is_packed else [token for token in tokens if token in _UNPADDED_FIELDS]
    for widths in product((2, 1), repeat=len(unpadded)):
        field_widths = _FIELD_WIDTHS | dict(zip(unpadded, widths, strict=True))
        pattern, start, fields = "", 1, dict[str, list[str]]()
        for token in tokens:
            if token in ("%b", "%B"):
                pattern, width = pattern + _MONTH_MARKER + "??", 3
                fields["%m"] = [dialect.substring(text, start + 1, 2)]
            elif token == "%p":
                pattern, width = pattern + "[AP]M", 2
                fields[token] = [dialect.substring(text, start, 2)]
            elif token in field_widths:
                width = field_widths[token]
                # Without separators, only a digit distinguishes this format from ISO 8601.
                pattern += ("[0-9]" if is_packed else "?") + "?" * (width - 1)
                fields[token] = ["'0'"] * (width == 1) + [dialect.substring(text, start, width)]
            else:
                pattern, width = pattern + _escape_character(token), 1
            start += width
        time_parts = _list_time_parts(fields)
        parts = [*_list_date_parts(dialect, fields, first_year), *time_parts]
        if has_suffix or not time_parts:
            parts.append(dialect.substring(text, start, MAX_LENGTH))
        ending = "[-+.Z ]*" if has_suffix else " " if time_parts else " *"
        yield dialect.is_like(text, pattern + ending), _concat_parts(dialect, parts)


def _escape_character(character: str) -> str:
    """Return the pattern for a literal. SQLite's UPPER changes only ASCII letters."""
    if not character.isascii() and character.lower() != character.upper():
        return f"[{character.lower()}{character.upper()}]"
    return f"[{character}]" if character in ".+()|${}_" else character.upper()


def _list_date_parts(
    dialect: Dialect, fields: dict[str, list[str]], first_year: int | None
) -> list[str]:
    """Return the expressions that form `YYYY-MM-DD`, with the defaults of `model.data.parsing`."""
    year = fields.get("%Y", [f"'{first_year or 1900}'"])
    if "%y" in fields:
        [digits], (century, pivot) = fields["%y"], divmod(first_year or 1969, 100)
        is_next_century = f"{digits} < '{pivot:02}'"
        year = [dialect.build_case([(is_next_century, f"'{century + 1}'")], f"'{century}'"), digits]
    return [*year, "'-'", *fields.get("%m", ["'01'"]), "'-'", *fields.get("%d", ["'01'"])]


def _list_time_parts(fields: dict[str, list[str]]) -> list[str]:
    if fields.keys().isdisjoint(("%H", "%I", "%M", "%S")):
        return []
    hour = fields.get("%H") or fields.get("%I", ["'00'"])
    parts = ["' '", *hour, "':'", *fields.get("%M", ["'00'"]), "':'", *fields.get("%S", ["'00'"])]
    return parts + (fields.get("%p", ["'AM'"]) if "%I" in fields else [])


def _concat_parts(dialect: Dialect, parts: list[str]) -> str:
    """Concatenate `parts`, merging adjacent string literals."""
    merged: list[str] = []
    for part in parts:
        if merged and merged[-1].startswith("'") and part.startswith("'"):
            merged[-1] = merged[-1][:-1] + part[1:]
        else:
            merged.append(part)
    return dialect.concatenate(merged)
