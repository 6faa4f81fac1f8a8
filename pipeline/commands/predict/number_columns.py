"""Convert numeric text columns for typed output formats, and floats for text output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ....model.core.arrow import from_texts, match_regex, pc
from ....model.core.partitions import Partitions
from ....model.data.column import Column
from ....model.data.parsing.decimal_mark import detect_decimal_marks
from ....model.data.raw_column import RawColumn
from ....model.data.raw_table import RawTable, normalize_heading

_PRECHECK_ROW_COUNT = 200  # enough to reject most non-numeric columns
# Numerals that survive conversion to a number: no unit, digit grouping, leading zero (007) or long
# identifier.
_LOSSLESS_NUMBER_PATTERN = r"^(-?(0|[1-9]\d{0,14})([.,]\d{1,20})?([eE][+-]\d\d?)?)?$"


def infer_decimal_marks(
    partitions: Partitions[RawTable], used_columns: Sequence[Column]
) -> dict[str, str]:
    """Return the decimal mark of each column that holds only plain numerals; "" for integers."""
    outline = partitions.map_first(RawTable.drop_cells)
    if not outline.separator:
        return {}
    columns_by_key = {
        normalize_heading(name): column for column in used_columns for name in column.sources
    }
    declared_marks: dict[str, str | None] = {}
    for name in outline.columns:
        column = columns_by_key.get(normalize_heading(name))
        if column is None or (column.numeric and not column.is_temporal):
            declared_marks[name] = column.decimal if column else outline.decimal
    summaries, marks, ambiguous = partitions.map(_find_number_symbols, list(declared_marks)), {}, {}
    for name, mark in declared_marks.items():
        symbol_sets = [summary[name] for summary in summaries if name in summary]
        if not symbol_sets or None in symbol_sets:
            continue
        symbols = set("".join(filter(None, symbol_sets)))
        observed = "".join(symbols - {"e"}) or ((mark or ".") if symbols else "")
        if observed in ("", mark) or (not mark and observed == "." and outline.separator == ","):
            marks[name] = observed
        elif not mark and len(observed) == 1:
            ambiguous[name] = observed
    if not ambiguous:
        return marks
    proven_marks = detect_decimal_marks(
        partitions, [Column.model_construct(name=name) for name in ambiguous]
    )
    pairs = zip(ambiguous.items(), proven_marks, strict=True)
    return marks | {name: observed for (name, observed), mark in pairs if observed == mark}


def _find_number_symbols(raw_table: RawTable, names: list[str]) -> dict[str, str | None]:
    """Return which of `.,e` each non-empty column contains, or None if it is not plain numerals."""
    symbols: dict[str, str | None] = {}
    for name in names:
        cells = raw_table.columns[name].data
        if raw_table.row_count and pc.max(pc.binary_length(cells)).as_py():
            symbols[name] = None
            if all(
                match_regex(sample, _LOSSLESS_NUMBER_PATTERN).all()
                for sample in (cells[:_PRECHECK_ROW_COUNT], cells)
            ):
                symbols[name] = "".join(s for s in ".,e" if match_regex(cells, f"(?i)[{s}]").any())
    return symbols


def parse_number_column(raw_column: RawColumn, decimal_mark: str) -> RawColumn:
    """Convert text to floats, or to integers if `decimal_mark` is "". Empty cells become null."""
    cells: Any = pc.replace_substring(raw_column.data, ",", ".")
    cells = pc.if_else(pc.binary_length(cells).cast(pa.bool_()), cells, pa.nulls(1, cells.type)[0])
    return RawColumn(cells.cast(pa.float64() if decimal_mark else pa.int64()))


def format_float_column(column: Any, decimal_mark: str) -> Any:
    """Format floats without the exponent that Arrow writes from 1e10; keep other types as is."""
    if not pa.types.is_floating(column.type):
        return column
    encoded = column.dictionary_encode()
    texts = (np.format_float_positional(n, trim="-") for n in encoded.dictionary.to_pylist())
    return from_texts([text.replace(".", decimal_mark) for text in texts]).take(encoded.indices)
