"""Estimate the width of text, and wrap it, without access to a font."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache

# In ems, slightly above Arial's and Helvetica's widths, so that a fallback font fits too.
_CHARACTER_WIDTHS = (
    dict.fromkeys("ijl.,:;'|! ", 0.3)
    | dict.fromkeys('ftrI"()[]{}/\\-`', 0.39)
    | dict.fromkeys("mwMW@%", 0.98)
)
_DEFAULT_WIDTH = 0.58
_CAPITAL_WIDTH = 0.75
_NON_ASCII_WIDTH = 0.85
_IDEOGRAPH_WIDTH = 1.02
_SYMBOL_WIDTH = 1.35
_BOLD_FACTOR = 1.09


@lru_cache(maxsize=4096)
def _estimate_character_width(character: str) -> float:
    category = unicodedata.category(character)
    if character.isascii():
        return _CHARACTER_WIDTHS.get(
            character, _CAPITAL_WIDTH if category == "Lu" else _DEFAULT_WIDTH
        )
    if category in ("Mn", "Me"):
        return 0
    if category == "So":
        return _SYMBOL_WIDTH
    if unicodedata.east_asian_width(character) in "WF" or category[0] in "PS":
        return _IDEOGRAPH_WIDTH if character != "·" else _DEFAULT_WIDTH
    return _NON_ASCII_WIDTH


def estimate_text_width(text: str, font_size: float, bold: bool = False) -> float:
    """Estimate the width of one line of `text`, in pixels."""
    return sum(map(_estimate_character_width, text)) * font_size * (_BOLD_FACTOR if bold else 1)


def wrap_text(text: str, max_width: float, font_size: float, bold: bool = False) -> list[str]:
    """Split `text` into lines that concatenate to it. Only a word over `max_width` is broken."""
    if estimate_text_width(text, font_size, bold) <= max_width:
        return [text]
    lines, line_width = [""], 0.0
    # Keep a comparison operator on the same line as its operand.
    for word in re.findall(r"(?:[<>]=? )?[^ ]+ *| +", text):
        for chunk in _split_word(
            word, lambda chunk: estimate_text_width(chunk.rstrip(), font_size, bold) <= max_width
        ):
            if (
                lines[-1]
                and line_width + estimate_text_width(chunk.rstrip() or chunk, font_size, bold)
                > max_width
            ):
                lines.append("")
                line_width = 0.0
            lines[-1] += chunk
            line_width += estimate_text_width(chunk, font_size, bold)
    return lines


def _split_word(word: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Yield `word` if it fits; otherwise split it at punctuation, and then into characters."""
    for chunk in [word] if fits(word) else re.findall(r"[^_/-]*[_/-]|.+", word, re.DOTALL):
        yield from [chunk] if fits(chunk) else chunk
