"""Wrap a long SQL expression over several lines."""

import re

from .dialect import Dialect

_LINE_WIDTH = 99  # leaves room for a trailing comma in 100 columns
_FIRST_INDENT, _CONTINUATION_INDENT = " " * 4, " " * 6
_BREAK_KEYWORDS = (("WHEN", "ELSE"), ("THEN",))  # in order of preference


def wrap_expression(dialect: Dialect, expression: str) -> str:
    """Indent and wrap `expression`, preferably between clauses, and never inside quotes."""
    words = re.findall(f"(?:{dialect.quoted_token_pattern}|[^ ])+", expression, re.DOTALL)
    first_chunk, *chunks = _split_words(words, 0)
    lines = [_FIRST_INDENT + first_chunk]
    for chunk in chunks:
        if len(lines[-1]) + 1 + len(chunk) <= _LINE_WIDTH:
            lines[-1] += " " + chunk
        else:
            lines.append(_CONTINUATION_INDENT + chunk)
    return "\n".join(lines)


def _split_words(words: list[str], level: int) -> list[str]:
    """Join `words` into chunks that each fit a line, splitting by `_BREAK_KEYWORDS[level:]`."""
    if len(text := " ".join(words)) <= _LINE_WIDTH - len(_CONTINUATION_INDENT):
        return [text]
    if level == len(_BREAK_KEYWORDS):
        return words
    clauses = [words[:1]]
    for word in words[1:]:
        if word in _BREAK_KEYWORDS[level] and not clauses[-1][-1].endswith("CASE"):
            clauses.append([])
        clauses[-1].append(word)
    return [chunk for clause in clauses for chunk in _split_words(clause, level + 1)]
