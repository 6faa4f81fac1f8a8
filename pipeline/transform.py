"""`Transform`, the base class of stages that change columns, and how one is fitted."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model import Column, RulemillError, Table
from ..model.core.dictionary_array import Cells
from ..model.core.errors import (
    format_count,
    format_names,
    locate_definition,
    quote_text,
    wrap_plugin_errors,
)
from ..model.core.partitions import LocalPartitions
from ..model.data.formulas.derived_columns import extend_table
from ..model.data.sampling import sample_by_class
from ..model.data.transforms import FittedTransform
from .context import Context
from .stage import Stage

if TYPE_CHECKING:
    import pandas as pd

MAX_FIT_ROWS = 1_000_000  # `fit` runs in one process, so a larger table is sampled
# for trial calls of `apply`: enough rows to vary, and few enough to be fast
_PROBE_ROWS = 500


class Transform(Stage):
    """A stage that adds or replaces columns, in the training rows and in every later row."""

    takes = Table
    gives = Table

    def fit(self, frame: "pd.DataFrame", /) -> Any:
        """Return the JSON-like state that `apply` needs, computed from the training rows."""
        return None

    @abstractmethod
    def apply(self, frame: "pd.DataFrame", state: Any, /) -> Any:
        """Return a DataFrame of new or replaced columns.

        Each row must depend on its input row only.
        """

    def run(self, value: Table, context: Context) -> Table:
        from ..model.data.frames import infer_column  # pandas is slow to import

        requested = self.needs_columns(context)
        carried = [column for column in value.carried if column.name in requested]
        readable = replace(value, columns=(*value.columns, *carried))
        frame = self._build_training_frame(readable, context)
        with wrap_plugin_errors(self.fit, f"transform {quote_text(self.name)}"):
            state = self._round_trip_state(self.fit(frame.copy()))
        inputs = self._detect_inputs(frame, readable, state)
        frame = frame.filter([column.name for column in inputs])
        output = self._apply_checked(frame, state)
        if value.target.name in output or output.columns.empty:
            raise self._make_error("must add or replace at least one column, and not the target")
        self._check_row_independence(frame, state, output)
        used = {*(column.name for column in inputs), *map(str, output.columns)}
        if directed := [c.name for c in value.columns if c.direction and c.name in used]:
            raise self._make_error(
                f"reads or replaces {format_names(directed)}, whose `direction` could then not be "
                "enforced. Drop the direction, or have `apply` pick other columns by name"
            )
        new_columns = {
            name: infer_column(name, output.loc[:, name]) for name in map(str, output.columns)
        }
        fitted = FittedTransform(
            name=self.name,
            options=self.model_dump(mode="json", by_alias=True),
            state=state,
            inputs=inputs,
            outputs={name: column.kind or "category" for name, column in new_columns.items()},
            plugin=self,
        )
        columns = {column.name: column for column in value.columns} | new_columns
        unreplaced = tuple(column for column in value.carried if column.name not in new_columns)
        value = replace(value, columns=tuple(columns.values()), carried=unreplaced)
        return extend_table(value, [fitted])

    def compute_cells(
        self, fitted: FittedTransform, cells: Mapping[str, Cells], row_count: int
    ) -> dict[str, Cells]:
        """Return the output cells of `fitted`, the model's record of this transform."""
        from .transform_frames import compute_output_cells  # pandas is slow to import

        return compute_output_cells(self, fitted, cells, row_count)

    def _apply_checked(self, frame: "pd.DataFrame", state: Any) -> "pd.DataFrame":
        from .transform_frames import apply_transform  # pandas is slow to import

        return apply_transform(self, frame, state)

    def _build_training_frame(self, table: Table, context: Context) -> "pd.DataFrame":
        """Return the rows sorted by content hash, so that `fit` cannot depend on row order."""
        if table.stored_row_count <= MAX_FIT_ROWS:
            block = table.gather_rows()
        else:
            weights = table.compute_stratum_weights()
            sizes = np.ceil(weights / weights.sum() * MAX_FIT_ROWS).astype(np.int64)
            block = sample_by_class(table, sizes)
            block = block[np.repeat(np.arange(len(block)), block.repeats.astype(np.int64))]
            block = replace(block, count=None)
            if type(self).fit is not Transform.fit:
                size_text = format_count(MAX_FIT_ROWS, "row")
                context.notice(f"Fitted {self.name} on a sample of {size_text}.")
        block = block[np.lexsort((block.mass, block.row_hashes))]
        return replace(table, blocks=LocalPartitions(block)).to_frame().reset_index(drop=True)

    def _round_trip_state(self, state: Any) -> Any:
        """Round-trip `state` through JSON, so that a saved model makes the same predictions."""

        def to_json_data(value: Any) -> Any:
            if isinstance(value, dict):
                if invalid_keys := [key for key in value if not isinstance(key, str)]:
                    raise TypeError(f"the key {invalid_keys[0]!r} is not text")
                return {key: to_json_data(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return list(map(to_json_data, value))
            if value is None or isinstance(value, str | int | float):
                return value
            if convert := getattr(value, "to_dict", None) or getattr(value, "tolist", None):
                return to_json_data(convert())
            raise TypeError(f"it holds a {type(value).__name__}")

        try:
            return json.loads(json.dumps(to_json_data(state)))
        except TypeError as error:
            raise self._make_error(f"must return JSON-like state from `fit`, but {error}") from None

    def _detect_inputs(self, frame: "pd.DataFrame", table: Table, state: Any) -> tuple[Column, ...]:
        """Return the columns that `apply` selects by name, or all after any other access."""
        names = [column.name for column in table.columns]
        recorder: Any = _ColumnRecorder(frame.head(_PROBE_ROWS).filter(names))
        try:
            if self.apply(recorder, state) is recorder:
                return table.columns
        except Exception:  # a bug in `apply` will be raised again on the real frame
            return table.columns
        return tuple(column for column in table.columns if column.name in recorder.selected_names)

    def _check_row_independence(
        self, frame: "pd.DataFrame", state: Any, output: "pd.DataFrame"
    ) -> None:
        """Raise if the result of `apply` depends on other rows, as `x - x.mean()` does."""
        from pandas.testing import assert_frame_equal

        subset = frame.iloc[: min((len(frame) + 1) // 2, _PROBE_ROWS)]
        actual = self._apply_checked(subset, state)
        expected = output.iloc[: len(subset)]
        try:
            assert_frame_equal(
                _normalize_dtypes(actual), _normalize_dtypes(expected), check_like=True
            )
        except AssertionError:
            raise self._make_error(
                "returns values or columns for a row that depend on the other rows. Compute "
                "whatever depends on several rows in `fit`, and return it as the state"
            ) from None

    def _make_error(self, problem: str) -> RulemillError:
        return RulemillError(
            f"{locate_definition(self.apply)}: transform {quote_text(self.name)} {problem}"
        )


class _ColumnRecorder:
    """A proxy for a frame that records which columns are selected. Any other use raises."""

    def __init__(self, frame: "pd.DataFrame") -> None:
        self._frame, self.index = frame, frame.index
        self.selected_names: set[str] = set()

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, key: str | list[str]) -> Any:
        names = [key] if isinstance(key, str) else list(key)
        if not set(names) <= set(self._frame.columns):
            raise KeyError(key)
        self.selected_names.update(names)
        return self._frame[key].copy()


def _normalize_dtypes(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Remove the dtype differences that pandas infers between different subsets of rows."""
    return frame.astype(object).where(frame.notna(), None)
