"""Format percentages, metric values and tables of strings, and align text in terminal cells."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

_SIGNIFICANT_DIGITS = 2
_MIN_DISPLAYED_RATE = 1e-6  # a lower rate is usually extrapolated from a curve, not counted
_ROUNDING_TOLERANCE = 1e-12  # a sum of proportions can differ from 1 by this much
_ROUNDS_TO_100 = 0.995

PercentFormat = Callable[[float], str]

LINE_WIDTH = 90
"""The width, in terminal cells, at which a score table or a list of values is wrapped."""

UNDEFINED = "–"
ERROR_DIGITS = 3  # significant digits; an error's interval is seldom narrow enough for more
_MAX_DIGITS = 13  # significant digits of a value whose error is tiny; near a float's precision


def _count_decimals(fraction: float) -> int:
    """Return the decimal places at which `fraction`, in percent, has two significant digits."""
    if not _MIN_DISPLAYED_RATE <= abs(fraction) < 1:
        return 0
    exponent = int(f"{100 * fraction:.{_SIGNIFICANT_DIGITS - 1}e}".partition("e")[2])
    return max(0, _SIGNIFICANT_DIGITS - 1 - exponent)


def format_precise_percent(rate: float, min_decimals: int = 0) -> str:
    """Show two significant digits of both `rate` and its complement: 0.43%, 45%, 98.6%."""
    if 0 < rate < _MIN_DISPLAYED_RATE:
        return f"<{_MIN_DISPLAYED_RATE:.4%}"
    if _ROUNDING_TOLERANCE < 1 - rate < _MIN_DISPLAYED_RATE:
        return f">{1 - _MIN_DISPLAYED_RATE:.4%}"
    return f"{rate:.{max(min_decimals, _count_decimals(rate), _count_decimals(1 - rate))}%}"


def format_percent(fraction: float) -> str:
    """Like `format_precise_percent`, but with no decimals from 50% until it would round to 100%."""
    return (
        f"{fraction:.0%}" if 0.5 <= fraction < _ROUNDS_TO_100 else format_precise_percent(fraction)
    )


def format_percentage_points(difference: float, sign: str = "+") -> str:
    """Format a difference of proportions to one decimal or two significant digits.

    `sign` is `+` or empty.
    """
    return f"{100 * difference:{sign}z.{max(1, _count_decimals(difference))}f}"


def choose_percent_format(fractions: Iterable[float]) -> PercentFormat:
    """Return one format for all of `fractions`: the precise one if it distinguishes more values."""
    high_values = {value for value in fractions if value >= 0.5}
    is_near_100 = any(_ROUNDS_TO_100 <= value < 1 - _ROUNDING_TOLERANCE for value in high_values)
    is_finer = len(set(map(format_precise_percent, high_values))) > len(
        set(map(format_percent, high_values))
    )
    return format_precise_percent if is_near_100 or is_finer else format_percent


def measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    if text.isascii():
        return len(text)
    spacing_chars = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing_chars)


def pad_right(text: str, total_width: int) -> str:
    return text + " " * (total_width - measure_width(text))


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    """`l` or `r` for each column."""
    cell_fractions: Sequence[Sequence[float]] = ()
    """For a confusion matrix: each cell's fraction of its row total."""


Sections = dict[str, tuple[str, TextTable | None]]
"""Each section's remark and table, keyed by title. The remark may be empty."""


def build_numeric_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], label_column_count: int = 1
) -> TextTable:
    """Left-align the first `label_column_count` columns, and right-align the rest."""
    return TextTable(
        header, rows, "l" * label_column_count + "r" * (len(header) - label_column_count)
    )


def format_sections(sections: Mapping[str, tuple[str, TextTable | None]]) -> list[str]:
    """Return terminal lines: for each section a blank line, its title, its remark and any table."""
    lines = []
    for title, (remark, table) in sections.items():
        lines += ["", title, *(f"  {line}" for line in remark.splitlines())]
        if table is None:
            continue
        all_rows = [table.header, *table.rows]
        widths = [max(map(measure_width, column)) for column in zip(*all_rows, strict=True)]
        for row in all_rows:
            paddings = [
                " " * (width - measure_width(cell)) for cell, width in zip(row, widths, strict=True)
            ]
            cells = (
                cell + padding if alignment == "l" else padding + cell
                for cell, padding, alignment in zip(row, paddings, table.align, strict=True)
            )
            lines.append(f"  {'  '.join(cells)}".rstrip())
    return lines


def format_proportion(fraction: float | None) -> str:
    """Format a percentage to one decimal, or more if it or its complement is small."""
    return UNDEFINED if fraction is None else format_precise_percent(fraction, 1)


def format_decimal(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:z.3f}"


def format_target_value(
    value: float | None, error: float | None = None, digits: int = ERROR_DIGITS
) -> str:
    """Format `value` to the decimal place at which `error` has `digits` significant digits.

    If `error` is None or 0, the magnitude of `value` is used.
    """
    if value is None:
        return UNDEFINED
    magnitude = max(error or abs(value), abs(value) / 10 ** (_MAX_DIGITS - digits)) or 10**digits
    decimals = max(0, digits - 1 - math.floor(math.log10(magnitude)))
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"
