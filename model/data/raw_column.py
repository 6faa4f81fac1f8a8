"""An unparsed source column, and its dictionary encoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ..core.arrays import Flags, Floats, Ints
from ..core.arrow import combine_chunks, encode_texts, from_numpy, pc, to_floats
from ..core.threads import lazy
from .column import SourceType
from .parsing.scalars import to_text


@dataclass(frozen=True, eq=False)
class RawColumn:
    """An unparsed column: an Arrow array, or a numpy array of floats or of Python objects."""

    data: Any
    declared_kind: Literal["category"] | None = None
    """The column type that the source itself declares."""
    parse_cache: dict[Any, Any] = field(default_factory=dict, repr=False)
    """Parsed cells by parsing options, so that type inference and loading share the work."""

    def __len__(self) -> int:
        return len(self.data)

    def slice_rows(self, rows: slice) -> "RawColumn":
        return RawColumn(self.data[rows], self.declared_kind)

    @property
    def arrow_type(self) -> Any:
        """The type of `data`, or Arrow's null type for a numpy array."""
        return pa.null() if isinstance(self.data, np.ndarray) else self.data.type

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.arrow_type) or pa.types.is_large_string(self.arrow_type)

    @property
    def is_float(self) -> bool:
        if isinstance(self.data, np.ndarray):
            return self.data.dtype == np.float64
        return pa.types.is_floating(self.data.type)

    @property
    def source_type(self) -> SourceType:
        """The family of the column's type. Any type that is not listed counts as text."""
        arrow_type, types = self.arrow_type, pa.types
        if self.is_float or types.is_integer(arrow_type) or types.is_decimal(arrow_type):
            return "number"
        if types.is_timestamp(arrow_type):
            return "timestamp"
        return (
            "date" if types.is_date(arrow_type) else "time" if types.is_time(arrow_type) else "text"
        )

    @property
    def time_zone(self) -> str:
        """The time zone of a timestamp column, or "" if it has none or has UTC."""
        zone = self.data.type.tz if self.source_type == "timestamp" else None
        return "" if zone in (None, "UTC", "Etc/UTC", "+00:00") else zone

    @lazy
    def declared_values(self) -> tuple[str, ...]:
        """The values that the source declares, in its order, including those that no row has.

        ARFF nominal attributes, pandas categoricals and Arrow dictionaries declare their values.
        """
        is_dictionary = pa.types.is_dictionary(self.arrow_type)
        chunks = getattr(self.data, "chunks", [self.data]) if is_dictionary else []
        texts = (to_text(value) for chunk in chunks for value in chunk.dictionary.to_pylist())
        return tuple(dict.fromkeys(filter(None, texts)))

    @property
    def is_ordered(self) -> bool:
        """Whether the source declares that `declared_values` is in ascending order."""
        return pa.types.is_dictionary(self.arrow_type) and self.data.type.ordered

    @lazy
    def typed_numbers(self) -> Floats | None:
        """The column as floats if its source type is a float or an integer, else None."""
        if not self.is_float and not pa.types.is_integer(self.arrow_type):
            return None
        return self.data if isinstance(self.data, np.ndarray) else to_floats(self.data)

    @lazy
    def arrow_encoding(self) -> tuple[Ints, Any]:
        """The dictionary encoding: each row's code, and an Arrow array of each code's cell."""
        data = from_numpy(self.data) if isinstance(self.data, np.ndarray) else self.data
        if pa.types.is_null(data.type) or not len(data):
            return np.zeros(len(data), np.int32), pa.nulls(1)
        if self.is_text and (text_encoding := encode_texts(data)):
            return text_encoding
        encoded = combine_chunks(data.dictionary_encode())
        cells, codes = encoded.dictionary, encoded.indices
        if codes.null_count:
            codes = codes.cast(pa.int32()).fill_null(from_numpy(np.array([len(cells)], "i4"))[0])
            cells = pa.concat_arrays([cells, pa.nulls(1, cells.type)])
        return np.from_dlpack(codes), cells

    @lazy
    def python_encoding(self) -> tuple[Ints, list[Any]]:
        """The dictionary encoding: each row's code, and a list of the Python cell for each code."""
        if isinstance(self.data, np.ndarray):
            if not self.is_float:
                return _encode_objects(self.data.tolist())
        elif pa.types.is_nested(self.data.type):
            return _encode_objects(self.data.to_pylist(maps_as_pydicts="lossy"))
        codes, cells = self.arrow_encoding
        return codes, cells.to_pylist()

    def sample_distinct(self, max_count: int) -> tuple[int, list[Any]]:
        """Return the number of distinct cells, and the first `max_count` of them."""
        if self.is_text:
            return len(self.arrow_encoding[1]), self.arrow_encoding[1][:max_count].to_pylist()
        return len(self.python_encoding[1]), self.python_encoding[1][:max_count]

    @property
    def codes(self) -> Ints:
        return self.arrow_encoding[0] if self.is_text else self.python_encoding[0]

    def match_rows(self, predicate: Callable[[Any], object]) -> Flags:
        """Return a mask of the rows that satisfy `predicate`, called once per distinct cell."""
        codes, cells = self.python_encoding
        return np.array([bool(predicate(cell)) for cell in cells], bool)[codes]

    def take_rows(self, rows: Ints) -> "RawColumn":
        is_numpy = isinstance(self.data, np.ndarray)
        return RawColumn(self.data.take(rows if is_numpy else from_numpy(rows)), self.declared_kind)

    @staticmethod
    def concatenate_columns(columns: Sequence["RawColumn"]) -> "RawColumn":
        """Concatenate `columns` into a copy that references none of their buffers."""
        converted = [column for column in columns if isinstance(column, ConvertedColumn)]
        if len(converted) == len(columns):
            data, original_data = (
                RawColumn.concatenate_columns(list(map(RawColumn, arrays))).data
                for arrays in ([c.data for c in converted], [c.original_data for c in converted])
            )
            return ConvertedColumn(data, original_data=original_data)
        arrays = [column.data for column in columns if len(column)] or [columns[0].data]
        declared_kind = columns[0].declared_kind
        if all(isinstance(array, np.ndarray) for array in arrays):
            return RawColumn(np.concatenate(arrays), declared_kind)
        if all(column.is_text for column in columns):
            arrays = [
                array if array.type == pa.large_string() else array.cast(pa.large_string())
                for array in arrays
            ]
        if len({getattr(array, "type", None) for array in arrays}) > 1:
            cells = (column.get_cell(row) for column in columns for row in range(len(column)))
            return RawColumn(np.fromiter(cells, object), declared_kind)
        chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
        return RawColumn(
            pa.chunked_array([pa.concat_arrays(chunks or [combine_chunks(arrays[0])])]),
            declared_kind,
        )

    @property
    def exact(self) -> "RawColumn":
        """The column in a form whose cells are equal only if they are equal in the source."""
        return self

    def get_cell(self, row: int) -> Any:
        cell = self.data[row]
        return cell if isinstance(self.data, np.ndarray) else cell.as_py()


@dataclass(frozen=True, eq=False)
class ConvertedColumn(RawColumn):
    """A column converted to another type: decimals to floats, or bytes to text."""

    original_data: Any = None
    """The unconverted values, for writing the column back out."""

    def slice_rows(self, rows: slice) -> "ConvertedColumn":
        return ConvertedColumn(self.data[rows], original_data=self.original_data[rows])

    def take_rows(self, rows: Ints) -> "ConvertedColumn":
        indices = from_numpy(rows)
        return ConvertedColumn(
            self.data.take(indices), original_data=self.original_data.take(indices)
        )

    @property
    def exact(self) -> RawColumn:
        """Decimals as text without trailing zeros, since a float keeps only 15 digits."""
        if not self.is_float:
            return self
        texts = self.original_data.cast(pa.large_string())
        return RawColumn(pc.replace_substring_regex(texts, r"(\.\d*[1-9])0+$|\.0*$", r"\1"))


def _encode_objects(cells: list[Any]) -> tuple[Ints, list[Any]]:
    # Lists and dicts are not hashable, and 1 == True; `repr` distinguishes them all.
    keys = [repr(cell.tolist() if isinstance(cell, np.ndarray) else cell) for cell in cells]
    cell_by_key = dict(zip(keys, cells, strict=True))
    code_by_key = {key: i for i, key in enumerate(cell_by_key)}
    return np.fromiter(map(code_by_key.__getitem__, keys), np.int32, len(keys)), list(
        cell_by_key.values()
    )
