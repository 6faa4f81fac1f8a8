"""The `lcm-expand` stage: give each of a cell's L values the probability 1/L.

The method repeats each value θ/L times, where θ is the least common multiple of the column's L's.
Probabilities give the same tree without the repeats, so the expanded table is built only for
output.
"""

import math
from dataclasses import replace

from pydantic import Field

from ..model import Column, Table
from ..model.core import limits
from ..model.core.dictionary_array import DictionaryArray
from ..model.core.errors import format_exact_number
from ..model.io.csv_writer import format_cells, format_csv
from ..pipeline import Context, Stage


class LcmExpand(Stage):
    """Turn `one-of` cells into equal shares, and report each such column's θ."""

    name = "lcm-expand"
    takes = Table
    gives = Table

    to: str | None = Field(None, description="A CSV file to write the expanded table to.")

    def writes(self) -> list[str]:
        return [self.to] if self.to else []

    def run(self, value: Table, context: Context) -> Table:
        theta = {
            column.name: math.lcm(*column.lengths)
            for column in (*value.columns, value.target)
            if column.kind == "one-of"
        }
        if theta:
            context.note("theta", theta)
        if self.to and not context.refitting:
            values_per_row = sum(theta.values()) + len(value.columns) + 1 - len(theta)
            location = str(context.error("the table is too large to write", "to"))
            advice = "Remove `to`: tree growth does not need it."
            limits.EXPANDED_VALUES.check_size(
                value.stored_row_count * values_per_row, location, advice
            )
            context.write(self.to, _format_expanded_csv(value, theta))
        return replace(value, expanded=True)


def _format_expanded_csv(table: Table, theta: dict[str, int]) -> str:
    block = table.gather_rows()
    column_cells = [(column, block.cells[column.name]) for column in table.columns]
    column_cells.append((table.target, block.target_cells))
    columns = [
        [column.name, *_format_repeated_cells(column, cells, theta[column.name])]
        if isinstance(cells, DictionaryArray) and column.name in theta
        else [column.name, *format_cells(column, cells)]
        for column, cells in column_cells
    ]
    if block.count is not None:
        columns.append(["rows", *map(format_exact_number, block.count.tolist())])
    return format_csv(zip(*columns, strict=True))


def _format_repeated_cells(column: Column, cells: DictionaryArray, theta: int) -> list[str]:
    """Format each cell with every value repeated `theta` times its probability."""
    texts = format_cells(column, cells)
    for row, code in enumerate(cells.codes.tolist()):
        repeats = {
            value or "?": fraction * theta for value, fraction in cells.get_cell(code).items()
        }
        # The target of merged rows may have probabilities that no integer repeat counts give.
        if all(math.isclose(count, round(count)) for count in repeats.values()):
            texts[row] = f"{column.effective_separator} ".join(
                value for value, count in repeats.items() for _ in range(round(count))
            )
    return texts
