"""Apply a `Transform` plugin, which takes and returns DataFrames, to parsed cells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..model.core.dictionary_array import Cells
from ..model.core.errors import (
    RulemillError,
    format_names,
    locate_definition,
    quote_text,
    wrap_plugin_errors,
)
from ..model.data.column import Column
from ..model.data.frames import build_frame
from ..model.data.transforms import FittedTransform
from ..model.io.new_data import parse_columns
from ..model.io.readers.frames import read_frame


def compute_output_cells(
    plugin: Any, fitted: FittedTransform, cells: Mapping[str, Cells], row_count: int
) -> dict[str, Cells]:
    """Return the cells of the columns that `plugin` adds or replaces."""
    columns = [
        Column.model_validate({"name": name}).replace(kind=kind)
        for name, kind in fitted.outputs.items()
    ]
    if not row_count:  # plugins are not required to handle an empty frame
        return _parse_frame(build_frame((), {}, np.arange(0)), columns, "")
    frame = build_frame(fitted.inputs, cells, np.arange(row_count))
    output = apply_transform(plugin, frame, fitted.state)
    prefix = f"{locate_definition(plugin.apply)}: transform {quote_text(fitted.name)}"
    if set(output.columns) != set(fitted.outputs):
        raise RulemillError(
            f"{prefix} returned the columns {format_names(list(output.columns))} for these rows, "
            f"but {format_names(list(fitted.outputs))} in training. Determine the output columns "
            "in `fit`."
        )
    return _parse_frame(output, columns, prefix)


def apply_transform(plugin: Any, frame: pd.DataFrame, state: Any) -> pd.DataFrame:
    """Call `plugin.apply`, and check that it returns named columns for the rows of `frame`."""
    plugin_name, index = f"transform {quote_text(plugin.name)}", frame.index
    with wrap_plugin_errors(plugin.apply, plugin_name):
        output = plugin.apply(frame.copy(), state)
    if isinstance(output, pd.Series) and output.name is not None:
        output = output.to_frame()
    if not isinstance(output, pd.DataFrame):
        expected = f"a DataFrame of the new or replaced columns, not {type(output).__name__}"
    elif output.columns.has_duplicates or not all(_is_valid_name(name) for name in output.columns):
        expected = "columns whose names are unique strings with no leading or trailing whitespace"
    elif len(output) != len(index) or not (
        output.index.is_unique and output.index.isin(index).all()
    ):
        expected = "one row per input row, with the same index"
    else:
        return output.reindex(index)
    raise RulemillError(
        f"{locate_definition(plugin.apply)}: `apply` of {plugin_name} must return {expected}"
    )


def _is_valid_name(name: object) -> bool:
    return isinstance(name, str) and name != "" and name == name.strip()


def _parse_frame(frame: pd.DataFrame, columns: Sequence[Column], source: str) -> dict[str, Cells]:
    """Parse `columns` of `frame`. `source` names the frame in error messages."""
    frame = frame.reindex(columns=[column.name for column in columns])
    # Infinities, as from a division by zero, are missing: they allow no finite threshold.
    for name in frame.select_dtypes("floating"):
        frame[name] = frame[name].replace([np.inf, -np.inf], np.nan)
    columns = [column.replace(has_utc_offsets=column.kind == "date") for column in columns]
    return parse_columns(replace(read_frame(frame, None), name=source), columns)
