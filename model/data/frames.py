"""Convert between parsed cells and pandas DataFrames."""

from collections.abc import Mapping, Sequence
from datetime import time
from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import Ints
from ..core.dictionary_array import MISSING, Cells, DictionaryArray
from ..core.sentinels import restore_sentinels
from .column import Column
from .parsing.scalars import to_text


def build_frame(columns: Sequence[Column], cells: Mapping[str, Cells], index: Ints) -> pd.DataFrame:
    """Build a DataFrame from a copy of the cells of `columns`."""
    return pd.DataFrame(
        {column.name: _to_pandas_values(column, cells[column.name]) for column in columns},
        index,
        copy=True,
    )


def infer_column(name: str, values: "pd.Series") -> Column:
    """Infer a `Column` from the dtype and values of a series. This inverts `build_frame`."""
    values = values.infer_objects()
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        levels = tuple(map(to_text, values.cat.categories))
        if len(set(levels)) == len(levels) > 1:
            return Column(name=name, kind="ordinal", levels=levels)
    if values.dtype.kind == "M":
        return Column(name=name, kind="date")
    if values.dtype.kind in "iuf":
        return Column(name=name, kind="number")
    first_value = next(iter(values.dropna()), None)
    if isinstance(first_value, time):
        return Column(name=name, kind="time")
    if isinstance(first_value, dict):
        return Column(name=name, kind="weighted")
    return Column(
        name=name, kind="tags" if isinstance(first_value, list | tuple | set) else "category"
    )


def _to_pandas_values(column: Column, cells: Cells) -> Any:
    if not isinstance(cells, DictionaryArray):
        cells = restore_sentinels(cells)
        if not column.is_temporal:
            return cells
        timestamps = pd.Series(cells.astype("datetime64[s]"))
        return (timestamps.dt.time if column.kind == "time" else timestamps).to_numpy()
    distinct = (
        _to_python_value(column, cells.get_cell(code)) for code in range(len(cells.cell_sizes))
    )
    values = np.fromiter(distinct, object, len(cells.cell_sizes))
    if not column.levels or not cells.is_single_valued:
        return values[cells.codes]
    level_indices = cells.get_value_indices(column.levels, -1, -1)[cells.codes]
    return pd.Categorical.from_codes(level_indices, pd.Index(column.levels), ordered=True)


def _to_python_value(column: Column, fractions: dict[str, float]) -> Any:
    if list(fractions) == [MISSING]:
        return None
    if column.uncertain or (not column.is_multivalued and len(fractions) > 1):
        return fractions
    return tuple(sorted(fractions)) if column.is_multivalued else next(iter(fractions))
