"""The `derive` stage: add columns computed by formulas, which are stored in the model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator, model_validator

from ..model import Block, Table
from ..model.core.errors import format_names, quote_text
from ..model.core.options import Options, make_option_error
from ..model.data.column import ColumnOptions
from ..model.data.formulas.derived_columns import build_derived_column, extend_table
from ..model.data.formulas.evaluation import ROUNDING
from ..model.data.formulas.parser import parse_formula
from ..pipeline import Context, Stage

_MIN_ROUNDING_STEPS = 100  # that a column's largest absolute value must span


class DerivedColumnOptions(Options):
    """A bare formula is short for `{formula: ...}`."""

    formula: str = Field(description="Such as `debt / income`.")
    direction: Literal["up", "down"] | None = Field(None, description="As for a column of `load`.")

    @model_validator(mode="before")
    @classmethod
    def _from_formula(cls, value: Any) -> Any:
        return {"formula": value} if isinstance(value, str) else value

    @field_validator("formula")
    @classmethod
    def _check_formula_syntax(cls, text: str) -> str:
        try:
            parse_formula(text)
        except ValueError as error:
            raise make_option_error(f"{quote_text(text[:80])}: {error}") from None
        return text


class Derive(Stage):
    """Add columns by formulas, such as ratios and waits. The model computes them from raw rows."""

    name = "derive"
    takes = Table
    gives = Table

    columns: dict[str, DerivedColumnOptions] = Field(
        min_length=1,
        description="By name, a formula of + - * /, abs, min, max, days, weekday, month, hour and "
        "count. It may use the columns above it.",
    )

    def needs_columns(self, context: Context) -> Mapping[str, ColumnOptions]:
        kinds: dict[str, str | None] = {}
        for options in self.columns.values():
            implied = parse_formula(options.formula).infer_input_kinds()
            kinds |= {name: kind or kinds.get(name) for name, kind in implied.items()}
        return {name: ColumnOptions.model_validate({"kind": kinds[name]}) for name in kinds}

    def get_positive_class_options(self) -> list[str]:
        return ["direction"] if any(options.direction for options in self.columns.values()) else []

    def run(self, value: Table, context: Context) -> Table:
        columns, transforms = list(value.columns), []
        reserved_names = {*(note.left_out if (note := value.data_note) else ()), value.target.name}
        for name, options in self.columns.items():
            formula = parse_formula(options.formula)
            try:
                if name in reserved_names:
                    raise ValueError(
                        f"the data has a column {quote_text(name)}, so choose another name"
                    )
                if value.target.name in formula.column_names:
                    raise ValueError("it reads the target, which is not known when predicting")
                column, transform = build_derived_column(name, formula, [*columns, *value.carried])
                if directed := [source.name for source in transform.inputs if source.direction]:
                    raise ValueError(
                        f"it reads {format_names(directed)}, whose `direction` could then not be "
                        "enforced. Give the direction to the derived column instead"
                    )
                if options.direction and not column.numeric:
                    raise ValueError("its values are categories, and `direction` is for numbers")
            except ValueError as error:
                raise context.error(f"{quote_text(name)}: {error}", "columns", name) from None
            columns.append(column.replace(direction=options.direction))
            transforms.append(transform)
        value = extend_table(replace(value, columns=tuple(columns)), transforms)
        for name in () if context.refitting else self.columns:
            self._check_values(name, value, context)
        return value

    def _check_values(self, name: str, table: Table, context: Context) -> None:
        if table.missing[name] == table.rows:
            context.notice(
                f"{quote_text(name)} is missing in every row: an input is, or a divisor is 0."
            )
        elif (
            max_magnitude := max(table.blocks.map(_compute_max_magnitude, name))
        ) < _MIN_ROUNDING_STEPS / ROUNDING[0][1]:
            if max_magnitude:
                reason = "is too small for the nine decimal places of a result. Multiply it by 1e9"
                raise context.error(f"{quote_text(name)} {reason}", "columns", name)
            context.notice(f"{quote_text(name)} is 0 in every row, to nine decimal places.")


def _compute_max_magnitude(block: Block, name: str) -> float:
    cells = block.cells[name]
    return (
        float(np.fmax.reduce(np.abs(cells), initial=0.0)) if isinstance(cells, np.ndarray) else 1.0
    )
