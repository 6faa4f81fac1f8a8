"""Add columns derived from formulas to a model or a table."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from ...core.arrays import Flags
from ...core.dictionary_array import Cells, find_missing_rows
from ...core.errors import quote_text
from ...statistics.significance import MIN_TESTABLE_ROWS
from ..column import Column
from ..parsing.scalars import DURATIONS, fold, to_text
from ..table import Block, Table
from ..transforms import DERIVE, FittedTransform
from .evaluation import MONTHS, WEEKDAYS
from .expression import Formula


def build_derived_column(
    name: str, formula: Formula, columns: Sequence[Column]
) -> tuple[Column, FittedTransform]:
    """Return the derived column and the transform that computes it from `columns`.

    Raise ValueError if `name` or `formula` is invalid.
    """
    by_name = {column.name: column for column in columns}
    if not name or name != to_text(name):
        raise ValueError(f"{quote_text(name)} cannot be a column's name")
    if name in by_name:
        raise ValueError(f"there is a column {quote_text(name)} already, so choose another name")
    formula = resolve_column_names(formula, columns)
    kind = formula.infer_result_kind(by_name)
    if formula.op == "column" and kind not in ("number", "range"):
        raise ValueError(f"{formula} is of kind {kind}, so it needs a function around it")
    _infer_duration_unit(formula, by_name)
    if formula.op == "weekday" and _lacks_year(date := by_name[formula.operands[0].name]):
        raise ValueError(f"{formula} needs a year. Give {quote_text(date.name)} its `first_year`")
    kind = "number" if kind == "range" else kind
    inputs = tuple(by_name[input_name] for input_name in formula.column_names)
    fitted = FittedTransform(
        name=DERIVE,
        options={"formula": str(formula)},
        state=None,
        inputs=inputs,
        outputs={name: kind},
    )
    values = {"weekday": WEEKDAYS, "month": MONTHS}.get(formula.op, ())
    return Column.model_validate({"name": name, "kind": kind, "values": values}), fitted


def _lacks_year(column: Column) -> bool:
    return "%" in column.format and not (column.first_year or re.search("%[YyGcx]", column.format))


def _infer_duration_unit(formula: Formula, columns: Mapping[str, Column]) -> str:
    """Return the time unit of the result, or "" if unknown. Raise ValueError if units are mixed."""
    if formula.op == "column":
        return unit if (unit := columns[formula.name].unit) in DURATIONS else ""
    units = sorted({_infer_duration_unit(operand, columns) for operand in formula.operands} - {""})
    if len(units) > 1:
        raise ValueError(
            f"{formula} mixes {units[0]} with {units[1]}. Give its columns one `unit`, "
            f"as in --column 'NAME={{unit: {units[0]}}}'"
        )
    if formula.op == "days":
        return "days"
    # A product or a quotient may be a unit conversion.
    return units[0] if units and formula.op not in ("*", "/") else ""


def resolve_column_names(formula: Formula, columns: Sequence[Column]) -> Formula:
    """Replace each name in `formula` by its column's exact spelling, if just one column matches."""
    if formula.op != "column":
        return formula._replace(
            operands=tuple(resolve_column_names(operand, columns) for operand in formula.operands)
        )
    matches = [column.name for column in columns if fold(column.name) == fold(formula.name)]
    return formula._replace(name=matches[0]) if len(matches) == 1 else formula


def add_derived_columns(
    table: Table, transforms: Sequence[FittedTransform], columns: Sequence[Column]
) -> Table:
    """Return `table` with the outputs of the derive `transforms` that are not yet applied to it."""
    existing = {name for fitted in table.transforms for name in fitted.outputs}
    pending = [
        fitted
        for fitted in transforms
        if fitted.name == DERIVE and existing.isdisjoint(fitted.outputs)
    ]
    if not pending:
        return table
    new_columns = [
        column for column in columns if any(column.name in fitted.outputs for fitted in pending)
    ]
    return extend_table(replace(table, carried=(*table.carried, *new_columns)), pending)


def extend_table(table: Table, transforms: Sequence[FittedTransform]) -> Table:
    """Apply transforms whose outputs `table` already lists, and record why those are missing."""
    results = table.blocks.map_partitions(_transform_block, transforms).persist()
    undefined_rows = sum(results.map(itemgetter(1)), Counter[str]())
    undefined = {name for name, count in undefined_rows.items() if count >= MIN_TESTABLE_ROWS}
    table = replace(table, transforms=(*table.transforms, *transforms))
    table = table.replace_blocks(results.map_partitions(itemgetter(0)))
    outputs = {name for fitted in transforms for name in fitted.outputs}

    def update_column(column: Column) -> Column:
        if column.name not in outputs:
            return column
        only_from_inputs = column.has_missing and column.name not in undefined
        return column.replace(missing_only_from_inputs=only_from_inputs)

    columns, carried = (
        tuple(map(update_column, group)) for group in (table.columns, table.carried)
    )
    return replace(table, columns=columns, carried=carried)


def _transform_block(
    block: Block, transforms: Sequence[FittedTransform]
) -> tuple[Block, Counter[str]]:
    """Apply `transforms`, and count each output's missing rows among those with complete inputs."""
    cells, undefined_rows = block.cells, Counter[str]()
    for fitted in transforms:
        inputs, cells = cells, fitted.transform_cells(cells, len(block))
        for name in fitted.outputs:
            if (missing := find_missing_rows(cells[name])).any():
                undefined = missing & find_complete_rows(fitted, inputs, len(block))
                undefined_rows[name] += round(block.repeats[undefined].sum())
    return replace(block, cells=cells), undefined_rows


def find_complete_rows(
    fitted: FittedTransform, cells: Mapping[str, Cells], row_count: int
) -> Flags:
    """Return a mask of the rows in which no input of `fitted` is missing."""
    complete = np.ones(row_count, bool)
    for column in fitted.inputs:
        complete &= ~find_missing_rows(cells[column.name])
    return complete
