"""Rewrite learned thresholds readably: `is 1` for a 0/1 column, `is before` for a date."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Floats
from ..data.condition import Condition
from ..data.table import Block, Table

_PROBE_ROWS = 64  # nearly every non-binary column has a third value in its first rows


def normalize_conditions(
    rules: Sequence[Sequence[Condition]], table: Table
) -> list[tuple[Condition, ...]]:
    """Return each rule's conditions, with `= 0` or `= 1` for a threshold on a 0/1 column.

    A date's threshold becomes `<` or `>=`. `missing` becomes `=` if a column has one sentinel code
    and no other missing values. The rows of `table` pass the same conditions as before. A column
    with `cuts` keeps its thresholds, and so does one with a `direction`, which must also hold for
    an unseen value such as 2.
    """
    split_names = {
        condition.column
        for conditions in rules
        for condition in conditions
        if _is_between_0_and_1(condition)
    }
    eligible = (c for c in table.columns if c.kind == "number" and not c.cuts and not c.direction)
    names = [column.name for column in eligible if column.name in split_names]
    binary_names = (
        set(names).intersection(*table.blocks.map(_find_binary_columns, names)) if names else ()
    )

    date_kinds = {
        column.name: column.numeric_handler for column in table.columns if column.is_temporal
    }

    single_sentinel = (c for c in table.columns if len(c.sentinel_codes) == 1 and not c.has_missing)
    sentinels = {column.name: column.sentinel_codes[0] for column in single_sentinel}

    def normalize_condition(condition: Condition) -> Condition:
        if condition.op in ("missing", "present") and condition.column in sentinels:
            op = "=" if condition.op == "missing" else "!="
            return Condition(condition.column, op, sentinels[condition.column], is_sentinel=True)
        if condition.column in binary_names and _is_between_0_and_1(condition):
            return condition._replace(op="=", value=float(condition.is_lower_bound))
        return (
            date_kinds[condition.column].normalize_condition(condition)
            if condition.column in date_kinds
            else condition
        )

    return [tuple(map(normalize_condition, conditions)) for conditions in rules]


def _is_between_0_and_1(condition: Condition) -> bool:
    return condition.bound is not None and 0 <= condition.cut < 1


def _find_binary_columns(block: Block, names: list[str]) -> list[str]:
    cells = {name: np.asarray(block.cells[name]) for name in names}
    return [
        name for name in names if _is_binary(cells[name][:_PROBE_ROWS]) and _is_binary(cells[name])
    ]


def _is_binary(numbers: Floats) -> bool:
    return bool(((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all())
