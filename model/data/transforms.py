"""Fitted transforms: what a model records of each, and how they are applied to rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from ..core.dictionary_array import Cells
from ..core.options import Options
from .column import Column, KindName
from .formulas.evaluation import evaluate_on_cells
from .formulas.expression import Formula

DERIVE = "derive"
"""The `name` of a transform that is a formula."""


class FittedTransform(Options):
    """A transform's name, options and fitted state."""

    name: str
    options: dict[str, Any]
    state: Any
    inputs: tuple[Column, ...]
    """The columns that the transform reads, as they were before it."""
    outputs: dict[str, KindName]
    """The kind of each column that the transform adds or replaces."""
    plugin: Any = Field(default=None, exclude=True)
    """The `Transform` instance. It is not stored in a model file."""

    @property
    def formula(self) -> Formula | None:
        """The parsed formula of a derived column, or None for a plugin's transform."""
        if self.name != DERIVE:
            return None
        from .formulas.parser import parse_formula  # Lark is slow to import

        return parse_formula(self.options["formula"])

    @model_validator(mode="after")
    def _check_formula(self) -> Self:
        if self.name == DERIVE:
            if not isinstance(self.options.get("formula"), str) or len(self.outputs) != 1:
                raise ValueError("a derived column has one `formula` and one output")
            kind = self.formula and self.formula.infer_result_kind(
                {column.name: column for column in self.inputs}
            )
            if ("number" if kind == "range" else kind) not in self.outputs.values():
                raise ValueError(f"its formula gives the kind {kind}")
        return self

    def transform_cells(self, cells: Mapping[str, Cells], row_count: int) -> dict[str, Cells]:
        """Return `cells` with the transform's output columns added or replaced."""
        if formula := self.formula:
            return {**cells, **dict.fromkeys(self.outputs, evaluate_on_cells(formula, cells))}
        return {**cells, **self.plugin.compute_cells(self, cells, row_count)}


def find_dependencies(
    transforms: Sequence[FittedTransform], columns: Iterable[Column]
) -> tuple[list[int], tuple[Column, ...]]:
    """Return the indices of the `transforms` that `columns` depend on, and the source columns."""
    indices, needed = [], {column.name: column for column in columns}
    for index, fitted in reversed(list(enumerate(transforms))):
        if needed.keys() & fitted.outputs.keys():
            indices.insert(0, index)
            needed = {name: column for name, column in needed.items() if name not in fitted.outputs}
            needed |= {column.name: column for column in fitted.inputs}
    return indices, tuple(needed.values())
