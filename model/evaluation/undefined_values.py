"""Find derived values that are missing in a way that was not seen in training."""

from collections.abc import Mapping
from typing import NamedTuple

from ..core.arrays import Flags
from ..core.dictionary_array import Cells, find_missing_rows
from ..data.column import Column
from ..data.formulas.derived_columns import find_complete_rows
from ..data.transforms import FittedTransform
from ..rules.base_rule_set import BaseRuleSet


class TransformedCells(NamedTuple):
    cells: Mapping[str, Cells]
    """The input cells and the outputs of the transforms."""
    undefined: dict[str, Flags]
    """By output column: a mask of the rows where it is missing, if training had few or none such.
    """


def list_needed_outputs(rules: BaseRuleSet) -> list[tuple[FittedTransform, list[Column]]]:
    """Return each needed transform, with those of its outputs that a used column depends on."""
    columns = {column.name: column for column in rules.columns}
    needed, transform_outputs = {column.name for column in rules.tested}, []
    for fitted in reversed(rules.needed_transforms):
        transform_outputs.append(
            (fitted, [columns[name] for name in fitted.outputs if name in needed])
        )
        needed = needed - fitted.outputs.keys() | {column.name for column in fitted.inputs}
        # Before this transform, the name of a column that it replaces refers to its input.
        columns |= {
            column.name: column for column in fitted.inputs if column.name in fitted.outputs
        }
        columns = {column.name: column for column in fitted.inputs} | columns
    return transform_outputs[::-1]


def apply_transforms(
    rules: BaseRuleSet, cells: Mapping[str, Cells], row_count: int
) -> TransformedCells:
    """Apply the transforms that `rules` need, and check each output for undefined values."""
    undefined: dict[str, Flags] = {}
    for fitted, outputs in list_needed_outputs(rules):
        inputs, cells = cells, fitted.transform_cells(cells, row_count)
        for column in outputs:
            if column.has_missing and not column.missing_only_from_inputs:
                continue
            is_undefined = find_missing_rows(cells[column.name])
            if column.has_missing:
                is_undefined &= find_complete_rows(fitted, inputs, row_count)
            undefined[column.name] = undefined.get(column.name, False) | is_undefined
    return TransformedCells(cells, undefined)
