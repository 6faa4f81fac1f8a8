"""Parse a single cell as text, a number, a duration, a range or a list.

These functions use only the standard library, because the Python export copies their source: an
exported module parses a cell with the same code as the model.
"""

import ast
import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

SPACES = " \t\r\n\u00a0\u3000"
BLANKS = ("", "?")
NOT_A_NUMBER = (
    *("na", "n/a", "#n/a", "#na", "<na>", "n.a.", "nan", "null", "none", "nil", "-", "."),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),  # a spreadsheet's error cells
)
DURATIONS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
# The first five entries are never treated as a tag name.
UNTICKED = (
    *("0", "0.0", "false", "unchecked", "not selected", "no", "n"),
    *("nein", "nee", "nej", "non", "não", "нет", "否", "いいえ", "✗", "✘", "☐"),
)
BASIC_TICKS = ("1", "1.0", "true", "yes", "y", "x", "checked", "selected")
TICKED = (
    *BASIC_TICKS,
    "ja",
    "oui",
    "si",
    "sí",
    "sì",
    "sim",
    "да",
    "是",
    "はい",
    "✓",
    "✔",
    "√",
    "☑",
)


def to_text(cell: Any) -> str:
    """Convert `cell` to a label: 1 and 1.0 are "1", True is "true", and None or NaN is ""."""
    if isinstance(cell, str):
        return cell.strip(SPACES)
    text = str(cell)
    if text in ("None", "nan", "NaN", "<NA>", "NaT"):
        return ""
    if text in ("True", "False"):
        return text.lower()
    if re.fullmatch(r"-?\d+\.0+", text):
        return str(int(text.partition(".")[0]))
    return text


def number_grammar(decimal: str = ".", unit: str = "") -> tuple[str, str, str]:
    """Return three regexes for numbers, which Python, RE2 and SQL engines interpret identically.

    1. `unit` at either end of the cell, or just inside its sign. Replace it with groups 1 and 2.
    2. The remaining number. The accounting notations `(950)` and `950-` are negative.
    3. A thousands separator.
    """
    space, mark = " \u00a0\u202f", f"[{decimal}]"
    group = "[" + ("." if decimal == "," else ",") + f"'\u2019{space}]"
    grouped = f"[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+"
    ungrouped = f"([0-9]+({mark}[0-9]*)?|{mark}[0-9]+)([eE][+-]?[0-9]+)?"
    # It must end in a digit, because the price `950,-` is not negative.
    magnitude = f"(({grouped}|[0-9]+)({mark}[0-9]+)?|{mark}[0-9]+)"
    return (
        f"^([-+(]?){re.escape(unit)}[{space}]?|[{space}]?{re.escape(unit)}([-)]?)$",
        f"^([+-]?({ungrouped}|{grouped}({mark}[0-9]*)?)|[(]{magnitude}[)]|{magnitude}-)$",
        group,
    )


def get_duration_grammar() -> tuple[str, str]:
    """Return two patterns for lower-case durations such as `2h 50m`, `3 days` or `pt2h50m`.

    1. The prefix of ISO 8601. Replace it with group 1.
    2. All that may then remain, unless that is empty. Its groups are the whole days, hours, minutes
       and seconds.
    """
    units = ("d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
    return "^p([0-9]+d)?(?:t|$)", "^" + "".join(f"(?:([0-9]+) ?(?:{u}),? ?)?" for u in units) + "$"


def to_duration(cell: Any) -> float | None:
    """Return the seconds of a typed duration, or of text in pandas notation or with units."""
    if hasattr(cell, "total_seconds"):
        return float(cell.total_seconds())
    # A CSV file that is safe for spreadsheets has an apostrophe before a minus sign.
    clock_pattern = r"'?(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)"
    prefix, units_pattern = get_duration_grammar()
    text = re.sub(prefix, r"\1", to_text(cell).lower())
    if not text or not (
        match := re.fullmatch(clock_pattern, text) or re.fullmatch(units_pattern, text)
    ):
        return None
    parts = zip(match.groups("0"), DURATIONS.values(), strict=True)
    return sum(float(part) * seconds for part, seconds in parts)


def to_number(cell: Any, decimal: str = ".", unit: str = "") -> float | None:
    """Parse `cell` as a number, or return None if it is missing. `decimal` is the decimal mark."""
    text = to_text(cell).replace("\u2212", "-").replace("\uff0d", "-").replace("\uff0e", ".")
    if text in BLANKS or text.lower() in NOT_A_NUMBER:
        return None
    if unit in DURATIONS and (seconds := to_duration(cell)) is not None:
        return seconds / DURATIONS[unit]
    if hasattr(cell, "__float__") and not hasattr(cell, "__len__"):
        return float(text if type(cell) is int else cell)  # a huge int would overflow
    unit_pattern, number_pattern, group_pattern = number_grammar(decimal, unit)
    if unit:
        text = re.sub(unit_pattern, r"\1\2", text).strip(SPACES)
    if not text.isascii():  # non-ASCII digits
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    if not re.fullmatch(number_pattern, text) and not re.fullmatch("(?ai)[+-]?inf(inity)?", text):
        raise ValueError("it is not a number")
    if text[-1] in ")-":
        text = "-" + text.strip("()-")
    return float(re.sub(group_pattern, "", text).replace(decimal, "."))


def to_items(cell: Any, separator: str, whole: Collection[str] = ()) -> list[Any] | dict[Any, Any]:
    """Split `cell` into a list or a dict of items. Items in `whole` may contain `separator`."""
    if isinstance(cell, Mapping):
        return dict(cell)
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, Collection) else [cell]
    text, brackets = to_text(cell), ""
    if text[:1] + text[-1:] in ("[]", "{}", "()") and text not in whole:
        text, bracketed, brackets = to_text(text[1:-1]), text, text[0] + text[-1]
        if re.match(r"""['"]|\[['"]""", text) or re.match(r"\{\s*[\d.]+\s*:", bracketed):
            # Quoted strings are at the odd indices.
            parts = re.split(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""", bracketed)
            tokens = re.findall(r"[^\s,:]+", " ".join(parts[::2])[1:-1])
            if not all(
                re.fullmatch(r"None|True|False|[-+.]*\d[-+.\deE]*", token) for token in tokens
            ):
                raise ValueError("its quotes or brackets do not match, or it holds another list")
            # numpy prints no commas, and Python would concatenate adjacent strings.
            literal = "".join("," if part.isspace() else part for part in parts)
            # Python warns of a backslash that starts no escape.
            literal = re.sub(r"""(\\[\\'"abfnrtv0-7xNuU])|\\""", lambda m: m[1] or r"\\", literal)

            def join_surrogates(item: Any) -> Any:
                """Join the surrogate pairs of JSON escapes, which `literal_eval` keeps apart."""
                if isinstance(item, str):
                    return item.encode("utf-16", "surrogatepass").decode("utf-16")
                return item

            try:
                parsed = to_items(ast.literal_eval(literal), separator)
                if isinstance(parsed, dict):
                    return {join_surrogates(item): weight for item, weight in parsed.items()}
                return list(map(join_surrogates, parsed))
            except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
                raise ValueError("its quotes or brackets do not match") from None
        if 0 <= text.find(brackets[1]) < text.find(brackets[0]):  # as in `(a) Bus;Car (own)`
            text, brackets = bracketed, ""
    fields, i = text.split(separator), 0
    compounds = [item for item in whole if separator in item]
    sizes = sorted({item.count(separator) + 1 for item in compounds}, reverse=True)
    items: list[Any] = []
    while i < len(fields):
        size = next(
            (n for n in sizes if to_text(separator.join(fields[i : i + n])) in compounds),
            1,
        )
        items.append(to_text(separator.join(fields[i : i + size])))
        i += size
    if brackets and 0 < text.count(brackets[0]) == text.count(brackets[1]):
        for item in (item for item in items if item not in whole):
            depth = 0
            for char in item:
                depth += (char == brackets[0]) - (char == brackets[1]) if depth >= 0 else 0
            if depth:
                raise ValueError(
                    "its brackets nest. Write one flat list, in brackets that its items do not use"
                )
    return [item for item in items if item]


def to_votes(
    cell: Any, separator: str, weighted: bool, whole: Collection[str] = ()
) -> list[tuple[str, float]]:
    """Return the (value, weight) pairs of a probabilistic cell. The missing value is ""."""
    items = to_items(cell, separator, whole)
    if isinstance(items, dict):
        pairs = list(items.items())
    elif weighted and any(":" in str(item) for item in items):
        pairs = [str(item).rpartition(":")[::2] for item in items]
        if not all(value for value, _ in pairs):
            raise ValueError("each item must be written value:share")
    else:
        pairs = [(item, 1) for item in items]
    votes: list[tuple[str, float]] = []
    for value, raw_weight in pairs:
        text = to_text(0 if raw_weight is None else raw_weight)
        try:
            weight = float(text.rstrip("%").replace(",", ".")) / (100 if "%" in text else 1)
        except ValueError:
            raise ValueError(f"the share of {to_text(value)!r} is not a number") from None
        if not 0 <= weight < 1e300:
            raise ValueError(f"the share of {to_text(value)!r} must be finite and not negative")
        if weight > 0:
            votes.append((to_text(value), weight))
    if pairs and not votes:
        raise ValueError("its shares are all zero")
    return votes or [("", 1.0)]


def to_tags(cell: Any, separator: str, whole: Collection[str] = ()) -> list[str] | None:
    """Return the tags of `cell`: an empty list if none is selected, or None if it is missing."""
    if to_text(cell) in BLANKS:
        return None
    items = to_items(cell, separator, whole)
    return [to_text(item) for item in items if isinstance(items, list) or items[item]]


def to_tick(cell: Any, tag: str) -> str | None:
    """Parse one column of a tag group: return a tag, "" if not selected, or None if missing.

    An indicator column represents `tag`. If `tag` is empty, the cell's text is the tag.
    """
    text = to_text(cell)
    if text in BLANKS or text in ("NA", "N/A"):
        return None
    if text.lower() in (UNTICKED if tag else UNTICKED[:5]):
        return ""
    if tag and text.lower() not in TICKED:
        raise ValueError("a tick is 1 or 0, yes or no; say what others mean with `map`")
    return tag or text


def to_midpoint(cell: Any, decimal: str = ".", unit: str = "") -> float | None:
    """Return the midpoint of a range such as `[10, 20]`, `10-20` or `10 to 20`, or a number."""
    if isinstance(cell, Collection) and not isinstance(cell, str):
        bounds = list(cell)
    else:
        text = to_text(cell)
        inner = text.strip("[]() ")
        comma = r"|,(?=\s)" if decimal == "," or inner == text else "|,"
        bounds = re.split(r"\.\.| to |[;~\u2013\u2014]|(?<=\d)\s*-" + comma, inner)
    numbers = [to_number(bound, decimal, unit) for bound in bounds]
    present = [number for number in numbers if number is not None]
    if not present:
        return None
    if len(numbers) > 2 or present != numbers or present[0] > present[-1] or math.isinf(present[0]):
        raise ValueError("a range is two numbers, the lower first")
    return present[0] / 2 + present[-1] / 2


def fold(label: str, keep_case: bool = False) -> str:
    """Normalize the spacing, typography, final period and (unless `keep_case`) case of `label`."""
    if not label.isascii():
        label = unicodedata.normalize("NFC", label).translate(_TYPOGRAPHY)
    label = " ".join(label.split())
    if label[-1:] == "." and len(label) > 2 and label[-3].isalnum() and label[-2].isalpha():
        label = label[:-1]
    if ".0" in label and re.fullmatch(r"-?\d+\.0+", label):
        label = label.partition(".")[0]
    return label if keep_case else label.casefold()


# Maps full-width letters, curly quotes, dashes and zero-width spaces to ASCII or to nothing.
_TYPOGRAPHY = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)} | {
    **dict.fromkeys((0x2018, 0x2019), "'"),
    **dict.fromkeys((0x201C, 0x201D), '"'),
    **dict.fromkeys((0x2013, 0x2014), "-"),
    **dict.fromkeys((0x200B, 0xFEFF), ""),
}
