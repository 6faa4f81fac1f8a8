"""Quote and delimit names in rule text. The printer and the parser share these patterns."""

import json
import re
from functools import lru_cache

from .errors import quote_text

SPACE = r"[^\S\n]"
WORD_CHAR = r'[^\s"“”„`()\[\],<>=!≤≥≠]'
"""A character of an unquoted word."""
_DOUBLE_QUOTED = r'"(?:[^"\\\n]|\\.)*+"|[“„”][^“”„"\n]*+[“”"]'
_BACKTICK_QUOTED = r"`[^`\n]++`"
QUOTED = rf"(?:{_DOUBLE_QUOTED}|{_BACKTICK_QUOTED}|['‘](?:[^'‘’\n]|['’](?=\w))*+['’])"

_BRANCH_KEYWORD = rf"(?:if|else|otherwise)(?!{WORD_CHAR})"
_KEYWORD = rf"(?:{_BRANCH_KEYWORD}|(?:then|and|or)(?!{WORD_CHAR}))"
_OPERATOR = rf"(?:is|isn['’]t|has|lacks|between)(?!{WORD_CHAR})|(?:not\s++)?in\s*+[(\[\"“'‘]"


def build_unquoted_pattern(terminator: str = "(?!)", allow_commas: bool = True) -> str:
    """Return a pattern for unquoted words on one line, up to a keyword or `terminator`.

    With `allow_commas`, a comma between digits is part of a word.
    """
    word = rf"(?![#'‘])(?:{WORD_CHAR}{r'|(?<=[0-9]),(?=[0-9])' if allow_commas else ''})++"
    parenthetical = rf'{SPACE}*+\([^()\n"`]*+\)'  # as in `length (cm)`
    next_word = rf"{SPACE}++(?!{_KEYWORD}|{_OPERATOR}|{terminator}){word}"
    return rf"(?!{_KEYWORD}){word}(?:{parenthetical}|{next_word})*+"


SET_NAME = rf"(?!{_KEYWORD})\w[\w-]*+"
MIDPOINT = r"midpoint\s++of\s"
_RESULT_TOKEN = rf'(?:{_DOUBLE_QUOTED}|{_BACKTICK_QUOTED}|[^\s"`])++'
# The parenthesised row counts after a printed rule. They may name a class, so no word in them is a
# keyword.
EVIDENCE = (
    rf"{SPACE}{{2,}}+\((?:[0-9<>]|by |not? |anything|weighted)[^\n]{{0,2000}}\)(?={SPACE}*+$)"
)
_RESULT_WORD = rf"(?!{_BRANCH_KEYWORD}|#){_RESULT_TOKEN}"
RESULT = rf"{_RESULT_WORD}(?:{EVIDENCE}|{SPACE}++{_RESULT_WORD})*+"
"""All the text that follows a THEN or an ELSE."""

_UNQUOTED_COLUMN = re.compile(rf"(?!{MIDPOINT}){build_unquoted_pattern()}", re.IGNORECASE)
_UNQUOTED_OUTCOME = re.compile(
    rf"(?!['‘“”„]|\S+% (?:are|have|of) |.*(?:  |[\"`])){RESULT}", re.IGNORECASE
)
PHRASE_WORDS = rf"(?!{_KEYWORD})[^\W\d][\w.-]*+(?: (?!{_KEYWORD}|{_OPERATOR})[\w.-]++)*+"
"""A column name that needs no quotes in the text that follows a THEN."""
_UNQUOTED_PHRASE_NAME = re.compile(PHRASE_WORDS, re.IGNORECASE)


def format_name(name: str) -> str:
    """Quote a column or class name only if it is empty, unprintable or has outer whitespace."""
    return name if name.isprintable() and name == name.strip() and name else quote_text(name)


@lru_cache(maxsize=1 << 15)
def format_column_name(name: str) -> str:
    """Format a column name for use in a condition."""
    return _quote_if_needed(name, _UNQUOTED_COLUMN)


def format_outcome_name(name: str) -> str:
    """Format a class name for use after THEN."""
    return _quote_if_needed(name, _UNQUOTED_OUTCOME)


def format_phrase_name(name: str) -> str:
    """Format a column name for use in a phrase such as `17% of amount has fraud = 1`."""
    return _quote_if_needed(name, _UNQUOTED_PHRASE_NAME)


def split_target_name(text: str) -> tuple[str, str]:
    """Split text such as `fraud = 1` into (name, label). For other text, return `("", text)`."""
    match = re.fullmatch(rf"({QUOTED}|{PHRASE_WORDS}) = (\S+)", text, re.IGNORECASE)
    return (parse_name(match[1]), match[2]) if match else ("", text)


def parse_name(text: str) -> str:
    """Return `text` without its quotes, if it has any."""
    return unquote_text(text) if re.fullmatch(QUOTED, text) else text


def _quote_if_needed(name: str, unquoted_pattern: re.Pattern[str]) -> str:
    if format_name(name) != name or "`" in name:
        return quote_text(name)
    return name if unquoted_pattern.fullmatch(name) else f"`{name}`"


def unquote_text(text: str) -> str:
    """Return the content of a `QUOTED` match. Only straight double quotes have (JSON) escapes."""
    if text[0] != '"':
        return text[1:-1]
    # A backslash that starts no escape sequence is literal.
    escaped = re.sub(
        r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\', lambda match: match[1] or r"\\", text
    )
    return json.loads(escaped, strict=False).encode(errors="replace").decode()


def get_offset_key(name: str) -> str:
    """Return the key of the offsets of the date column `name` in a mapping of cells.

    It starts with a space, which no column name does.
    """
    return f" {name} UTC offset"
