"""Formats the table summary that `load` logs for the option `summary`."""

import numpy as np

from ...model import Block, Column, Table
from ...model.core.errors import format_count, format_names, format_weight, quote_text

_MAX_LISTED_VALUES = 4  # for each column


def format_summary(table: Table) -> str:
    """Return the table's size, then one line for each column.

    Names follow the aligned fields, so that wide characters do not break the alignment.
    """
    lines = [
        f"Read {format_count(table.rows, 'row')} and "
        f"{format_count(len(table.columns) + 1, 'column')}:"
    ]
    missing = {name: format_weight(count) for name, count in table.missing.items()}
    width = max(map(len, missing.values()), default=1)
    for column in (*table.columns, table.target):
        kind = "target" if column is table.target else column.kind
        is_numeric = column.numeric and not column.values
        values = (
            _format_value_range(table, column)
            if is_numeric
            else format_names(column.values, _MAX_LISTED_VALUES)
        ) or "no values"
        missing_count = missing.get(column.name, "0")
        lines.append(
            f"  {kind:<8} {missing_count:>{width}} missing  {quote_text(column.name)}: {values}"
        )
    return "\n".join(lines)


def _format_value_range(table: Table, column: Column) -> str:
    bounds = [
        bound
        for pair in table.blocks.map(_compute_min_max, column.name)
        for bound in pair
        if bound == bound
    ]
    format_value = column.numeric_handler.format_value
    return (
        f"{format_value(float(min(bounds)))} to {format_value(float(max(bounds)))}"
        if bounds
        else ""
    )


def _compute_min_max(block: Block, name: str) -> tuple[float, float]:
    numbers = np.asarray(block.cells.get(name, block.amount))
    return np.fmin.reduce(numbers, initial=np.nan), np.fmax.reduce(numbers, initial=np.nan)
