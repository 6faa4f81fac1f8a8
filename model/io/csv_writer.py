"""Formats CSV text for spreadsheets, and escapes cells against formula injection."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from ..core.arrow import from_texts, pc
from ..core.dictionary_array import MISSING, Cells, DictionaryArray
from ..core.errors import format_exact_number
from ..data.column import Column

# Matches what Excel, Sheets and Calc would evaluate as a formula. A signed number is exempt.
_SPACES = r"[\s\pZ\v\x1c-\x1f\x85]*"  # Arrow's \s is ASCII only
_FORMULA_START = rf"^{_SPACES}[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = rf"^{_SPACES}[+\-][\d.,]*([eE][+\-]?\d+)?%?{_SPACES}$"
FORMULA_CHARACTERS = b"=+-@\t\r"
"""Text that contains none of these needs no escaping."""


def escape_formulas(cells: Any) -> tuple[Any, int]:
    """Prefix an apostrophe to each of the Arrow strings `cells` that would evaluate as a formula.

    Return the new array and the number of escaped cells.
    """
    is_formula = pc.match_substring_regex(cells, _FORMULA_START)
    if not is_formula.true_count:
        return cells, 0
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _SIGNED_NUMBER))
    apostrophe, empty = from_texts(["'", ""])
    escaped = pc.binary_join_element_wise(apostrophe, cells, empty)
    return pc.if_else(is_formula, escaped, cells), is_formula.true_count


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV text, with formulas escaped.

    Non-ASCII text gets a byte order mark, without which Excel assumes the system's legacy encoding.
    """
    table, file = list(map(list, rows)), io.StringIO()
    texts = from_texts([cell for row in table for cell in row if isinstance(cell, str)])
    escaped = iter(escape_formulas(texts)[0].to_pylist())
    csv.writer(file).writerows(
        [next(escaped) if isinstance(cell, str) else cell for cell in row] for row in table
    )
    text = file.getvalue()
    return text if text.isascii() else "\ufeff" + text


def format_cells(column: Column, cells: Cells) -> list[str]:
    """Format each row's cell in the syntax that the type of `column` parses."""
    if not isinstance(cells, DictionaryArray):
        return [
            MISSING if number != number else format_exact_number(number)
            for number in cells.tolist()
        ]

    def format_code(code: int) -> str:
        probabilities = cells.get_cell(code)
        if column.uncertain and len(set(probabilities.values())) > 1:
            return ", ".join(
                f"{value or '?'}:{probability:.6g}" for value, probability in probabilities.items()
            )
        return f"{column.effective_separator} ".join(probabilities) if probabilities else "[]"

    codes = cells.codes.tolist()
    texts = {code: format_code(code) for code in set(codes)}
    return [texts[code] for code in codes]
