"""Reads Weka's ARFF, dense or sparse, and KEEL's variant of it. Row numbers are line numbers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache

import numpy as np
import pyarrow as pa

from ...core import limits
from ...core.arrow import from_numpy, from_texts
from ...core.errors import RulemillError, format_count, quote_text
from ...data.parsing.scalars import to_text
from ...data.raw_column import RawColumn
from ...data.raw_table import RawTable
from .layout import build_raw_table
from .request import ReadRequest
from .text import read_text

# Quoted text, a comment, a word, or else a brace or an unmatched quote. Commas count as spaces.
_TOKEN = re.compile(r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*"|%.*|[^\0- ,%'"{}]+|[{}'"]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_MISSING_TOKENS = ("?", "<null>")  # the second is KEEL's
_WEIGHT_COLUMN = "instance weight"

_JAVA_TO_STRPTIME = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%m",
    "dd": "%d",
    "d": "%d",
    "HH": "%H",
    "H": "%H",
    "hh": "%I",
    "h": "%I",
    "mm": "%M",
    "ss": "%S",
    "SSS": "%f",
    "a": "%p",
    "Z": "%z",
    "XXX": "%z",
    "EEE": "%a",
}

_TokenLines = Iterator[tuple[int, list[str]]]
_AttributeType = str | list[str]
"""`numeric`, `string`, `date` and its pattern, or a nominal attribute's values."""


def read_arff(request: ReadRequest) -> RawTable:
    name, text_lines = str(request.path), re.split(r"\r\n?|\n", read_text(request))
    token_lines = _tokenize_lines(name, text_lines)
    headings, types = _parse_attributes(name, token_lines)
    # A sparse file is small, but its rows are expanded to dense ones.
    cell_count = len(types) * (len(text_lines) - len(types))
    limits.GRID_CELLS.check_size(cell_count, name, "Save the table as CSV or Parquet.")
    line_numbers, rows = [], []
    for number, tokens in token_lines:
        is_weighted = len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}"
        cells, weight = (tokens[:-3], tokens[-2]) if is_weighted else (tokens, "1")
        if cells[0] == "{":
            cells = _expand_sparse_row(f"{name}, row {number}", cells, types)
        if len(cells) != len(types):
            raise RulemillError(
                f"{name}, row {number}: it has {format_count(len(cells), 'value')} for "
                f"{format_count(len(types), 'attribute')}"
            )
        line_numbers.append(number)
        rows.append([*cells, weight])
    if is_weighted := any(row[-1] != "1" for row in rows):
        headings, types = [*headings, _WEIGHT_COLUMN], [*types, "numeric"]
    columns = [
        (heading, _build_column([row[i] for row in rows], types[i], name, line_numbers, heading))
        for i, heading in enumerate(headings)
    ]
    table = build_raw_table(name, columns, len(rows), np.array(line_numbers, np.int64))
    return replace(table, count_column=list(table.columns)[-1] if is_weighted else None)


def _tokenize_lines(name: str, lines: list[str]) -> _TokenLines:
    """Yield the number and tokens of each line that has any. Quoted tokens keep their quotes."""
    for number, tokens in enumerate(map(_TOKEN.findall, lines), 1):
        if tokens and tokens[-1][0] == "%":
            tokens.pop()
        if tokens and tokens[0].lower() != "@relation":
            if "'" in tokens or '"' in tokens:
                raise RulemillError(f"{name}, row {number}: a quote is opened and never closed")
            yield number, tokens


def _parse_attributes(name: str, lines: _TokenLines) -> tuple[list[str], list[_AttributeType]]:
    """Return the attribute names and types, consuming `lines` up to `@data`."""
    headings, types = [], []
    for number, (keyword, *arguments) in lines:
        if keyword.lower() == "@data" and types:
            return headings, types
        if re.fullmatch("@(in|out)puts?", keyword.lower()):  # KEEL's roles
            continue
        type_name = (
            arguments[1].lower() if keyword.lower() == "@attribute" and len(arguments) > 1 else ""
        )
        if type_name == "{" and "}" in arguments:
            types.append(arguments[2 : arguments.index("}")])
        elif re.fullmatch(r"(numeric|real|integer)(\[.*)?|string|date", type_name):
            pattern = _unquote_token(arguments[2]) if type_name == "date" and arguments[2:] else ""
            types.append({"string": type_name, "date": f"date {pattern}"}.get(type_name, "numeric"))
        else:
            raise RulemillError(
                f"{name}: cannot read it as ARFF: row {number} should be an @attribute that is "
                "numeric, string, date or {a list of values}"
            )
        headings.append(_unquote_token(arguments[0]))
    raise RulemillError(f"{name}: cannot read it as ARFF: it has no @data")


def _expand_sparse_row(location: str, tokens: list[str], types: list[_AttributeType]) -> list[str]:
    """Return a sparse row's cells. An omitted cell is 0, a nominal's first value, or missing."""
    indices, values = tokens[1:-1:2], tokens[2:-1:2]
    in_range = all(index.isdecimal() and int(index) < len(types) for index in indices)
    if tokens[-1] != "}" or len(indices) != len(values) or not in_range:
        raise RulemillError(
            f"{location}: expected {{index value, ...}}, indexes below {len(types)}"
        )
    cells = [
        "0" if kind == "numeric" else kind[0] if kind and isinstance(kind, list) else "?"
        for kind in types
    ]
    for index, value in zip(indices, values, strict=True):
        cells[int(index)] = value
    return cells


def _build_column(
    cells: list[str], kind: _AttributeType, name: str, line_numbers: Sequence[int], heading: str
) -> RawColumn:
    if isinstance(kind, str) and kind != "numeric":
        texts = ["" if cell in _MISSING_TOKENS else _unquote_token(cell) for cell in cells]
        if kind == "string":
            return RawColumn(from_texts(texts), "category")
        return _convert_dates(texts, kind.removeprefix("date "))
    declared = [] if kind == "numeric" else list(dict.fromkeys(map(_unquote_token, kind)))
    parse = (
        float
        if kind == "numeric"
        else {value: code for code, value in enumerate(declared)}.__getitem__
    )
    value_by_cell = dict.fromkeys(cells, np.nan)
    for cell in value_by_cell:
        try:
            value_by_cell[cell] = np.nan if cell in _MISSING_TOKENS else parse(_unquote_token(cell))
        except (KeyError, ValueError):
            expected = "a number" if kind == "numeric" else "among the attribute's values"
            raise RulemillError(
                f"{name}, row {line_numbers[cells.index(cell)]}, column {quote_text(heading)}: "
                f"{quote_text(_unquote_token(cell))} is not {expected}"
            ) from None
    values = np.fromiter(map(value_by_cell.__getitem__, cells), np.float64, len(cells))
    if kind == "numeric":
        return RawColumn(values)
    codes = from_numpy(np.nan_to_num(values, nan=len(declared)).astype(np.int32))
    dictionary_array = pa.DictionaryArray.from_arrays(codes, from_texts([*declared, ""]))
    return RawColumn(pa.chunked_array([dictionary_array]), "category")


def _convert_dates(texts: list[str], pattern: str) -> RawColumn:
    """Convert the `texts` that match the Java date `pattern` to ISO 8601.

    Other cells are unchanged, for the `load` stage to validate.
    """
    date_format = re.sub(
        r"'([^']*)'|([A-Za-z])\2*",
        lambda match: match[1] or _JAVA_TO_STRPTIME.get(match[0], "%!"),
        pattern,
    )

    def to_iso(text: str) -> str:
        try:
            iso_text = str(datetime.strptime(text, date_format))
            return iso_text if re.search("%[HI]", date_format) else iso_text[:10]
        except (ValueError, re.error):
            return text

    return RawColumn(from_texts(map(cache(to_iso), texts)))


def _unquote_token(token: str) -> str:
    if token[0] in "'\"":
        return to_text(
            re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])
        )
    return token
