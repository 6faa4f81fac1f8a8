"""Reads in-memory tables, and converts Arrow arrays and pandas series to raw columns."""

import json
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.arrays import compute_offsets
from ...core.arrow import combine_chunks, from_numpy, from_texts, pc, to_flags
from ...core.errors import RulemillError
from ...data.parsing.scalars import to_text
from ...data.raw_column import ConvertedColumn, RawColumn
from ...data.raw_table import RawTable
from .layout import build_raw_table

_TABLE_NAME = "the data"
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_YEAR_1, _YEAR_10000 = -719_162, 2_932_897  # days since 1970
_INFINITY = 2**63 - 1  # DuckDB's; in nanoseconds it would be a date in 2262
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_frame(data: Any, needed_columns: Collection[str] | None) -> RawTable:
    if isinstance(data, Mapping):
        data = [data]
    elif hasattr(type(data), "__dask_graph__"):
        data = data.compute()
    if _is_mapping_sequence(data):
        labels = (
            list(dict.fromkeys(label for row in data for label in row)) if data else needed_columns
        )
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        labels = data.columns
    elif isinstance(data := materialize_stream(data), pa.Table):
        labels = data.column_names
    else:
        raise RulemillError(f"expected a DataFrame, a path or mappings, not {type(data).__name__}")
    names = list(() if labels is None else labels)
    headings = list(map(to_text, names))
    has_all_needed = needed_columns is not None and set(needed_columns) <= set(headings)
    selected = set(needed_columns or ()) if has_all_needed else set(headings)
    columns = [
        (heading, _extract_column(data, index, names[index]))
        for index, heading in enumerate(headings)
        if heading in selected
    ]
    return build_raw_table(_TABLE_NAME, columns, len(data))


def _extract_column(data: Any, index: int, label: Any) -> RawColumn:
    if isinstance(data, list | tuple):
        return RawColumn(np.fromiter((row.get(label) for row in data), object, len(data)))
    if isinstance(data, pa.Table):
        return convert_arrow_field(data.field(index), data.column(index))
    return _convert_series(data.iloc[:, index])


def materialize_stream(data: Any) -> Any:
    """Read an Arrow stream, which may be single-use, into a table. Other `data` is unchanged."""
    if not hasattr(data, "__arrow_c_stream__") or hasattr(data, "iloc"):
        return data
    try:
        return pa.table(data)
    except (pa.ArrowException, OSError) as error:
        raise RulemillError(f"{_TABLE_NAME}: cannot read it as a table: {error}") from None


def _is_mapping_sequence(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)


def convert_arrow_field(field: Any, array: Any) -> RawColumn:
    """Convert `array` to a `RawColumn`, and format pandas periods, such as months, as text.

    pandas stores periods as ordinals, with their frequency in the metadata or type of `field`.
    """
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        freq = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    elif not (freq := getattr(field.type, "freq", None)):
        return convert_arrow_array(mask_unrepresentable_dates(array))
    import pandas as pd

    codes, ordinals = convert_arrow_array(array).python_encoding
    texts = from_texts(
        "" if ordinal is None else str(pd.Period(ordinal=ordinal, freq=freq))
        for ordinal in ordinals
    )
    return RawColumn(pa.chunked_array([texts.take(from_numpy(codes))]))


def convert_arrow_array(array: Any) -> RawColumn:
    if not isinstance(array, pa.ChunkedArray):
        array = pa.chunked_array([array])
    if isinstance(array.type, pa.BaseExtensionType):
        storage = pa.chunked_array(
            [chunk.storage for chunk in array.chunks], array.type.storage_type
        )
        is_uuid = array.type.extension_name == "arrow.uuid"
        return convert_arrow_array(
            from_texts(map(to_text, array.to_pylist())) if is_uuid else storage
        )
    value_type = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if value_type in _BINARY_TYPES or pa.types.is_fixed_size_binary(value_type):
        # Some writers of Parquet store text as plain bytes.
        codes, cells = RawColumn(array.cast(pa.large_binary())).python_encoding
        texts = from_texts((cell or b"").decode(errors="backslashreplace") for cell in cells)
        return ConvertedColumn(
            pa.chunked_array([texts.take(from_numpy(codes))]), original_data=array
        )
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    # a database interval; a month is 30 days
    if array.type == pa.month_day_nano_interval():
        durations = [
            interval and (30 * interval[0] + interval[1]) * 86_400 * 10**6 + interval[2] // 1000
            for interval in array.to_pylist()
        ]
        # An infinite interval, or one of over 292,000 years, is missing.
        durations = [
            duration if duration is not None and abs(duration) < 2**63 else None
            for duration in durations
        ]
        array = pa.chunked_array([pa.array(durations, pa.duration("us"))])
    if pa.types.is_decimal(array.type):
        # a direct cast can round incorrectly
        floats = array.cast(pa.string()).cast(pa.float64())
        return ConvertedColumn(floats, original_data=array)
    return RawColumn(array, "category" if pa.types.is_dictionary(array.type) else None)


def _convert_series(series: Any) -> RawColumn:
    import pandas as pd

    if series.dtype == np.float64:
        return RawColumn(np.ascontiguousarray(series.to_numpy()))
    if isinstance(series.dtype, pd.StringDtype) and series.dtype.storage == "pyarrow":
        return convert_arrow_array(series.array.__arrow_array__())  # much faster than `pa.array`
    if isinstance(series.dtype, pd.CategoricalDtype):
        categories = _convert_series(series.cat.categories.to_series())
        fits_arrow = categories.is_float or not isinstance(categories.data, np.ndarray)
        labels = (
            combine_chunks(pa.array(categories.data))
            if fits_arrow
            else from_texts(map(to_text, categories.data))
        )
        codes = pa.array(series.cat.codes, mask=series.isna().to_numpy())
        ordered = bool(series.cat.ordered)
        return convert_arrow_array(pa.DictionaryArray.from_arrays(codes, labels, ordered=ordered))
    if isinstance(series.dtype, pd.IntervalDtype | pd.PeriodDtype):
        return RawColumn(series.to_numpy(object))
    inferred_type = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if inferred_type not in (None, "string", "bytes", "integer", "floating"):
        return RawColumn(series.to_numpy())
    try:
        return convert_arrow_array(pa.array(series))
    except (pa.ArrowException, UnicodeError, OverflowError):  # a type that Arrow lacks
        return RawColumn(series.to_numpy(object))


def mask_unrepresentable_dates(array: Any) -> Any:
    """Set dates and timestamps outside the years 1 to 9999 to null, at any depth of nesting."""
    if not _contains_dates(array.type):
        return array
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array(list(map(mask_unrepresentable_dates, array.chunks)), array.type)
    if pa.types.is_struct(array.type):
        fields = list(map(mask_unrepresentable_dates, array.flatten()))
        return pa.StructArray.from_arrays(fields, fields=list(array.type), mask=array.is_null())
    if pa.types.is_nested(array.type):
        buffers = array.buffers()[: array.type.num_buffers]
        if pa.types.is_map(array.type):
            entries = list(map(mask_unrepresentable_dates, (array.keys, array.items)))
            if entries[0].null_count:  # Arrow aborts on a null key, so its entry is dropped
                is_valid = entries[0].is_valid()
                offsets = np.frombuffer(buffers[1], np.int32, array.offset + len(array) + 1)
                new_offsets = compute_offsets(to_flags(is_valid))[offsets]
                buffers[1] = pa.py_buffer(new_offsets.astype(np.int32))
                entries = [member.filter(is_valid) for member in entries]
            child = pa.StructArray.from_arrays(entries, fields=list(array.values.type))
        else:
            child = mask_unrepresentable_dates(array.values)
        return pa.Array.from_buffers(array.type, len(array), buffers, -1, array.offset, [child])
    ticks = array.view(pa.int32() if pa.types.is_date32(array.type) else pa.int64())
    lowest, highest = _compute_tick_bounds(array.type)
    if all(lowest <= (tick or 0) <= highest for tick in pc.min_max(ticks).as_py().values()):
        return array
    is_valid = pc.and_(pc.greater_equal(ticks, lowest), pc.less_equal(ticks, highest))
    return pc.if_else(is_valid, array, None)


def _contains_dates(arrow_type: Any) -> bool:
    if pa.types.is_nested(arrow_type) and not pa.types.is_union(arrow_type):
        fields = map(arrow_type.field, range(arrow_type.num_fields))
        return any(_contains_dates(field.type) for field in fields)
    return pa.types.is_date32(arrow_type) or pa.types.is_timestamp(arrow_type)


def _compute_tick_bounds(arrow_type: Any) -> tuple[int, int]:
    """Return the lowest and highest valid integer of a date32 or timestamp type."""
    if pa.types.is_date32(arrow_type):
        return _YEAR_1, _YEAR_10000 - 1
    start, end = timedelta(_YEAR_1), timedelta(_YEAR_10000)
    if arrow_type.tz:  # the local time must be in range too
        zone = pa.scalar(0, pa.timestamp("s", arrow_type.tz)).as_py().tzinfo
        start -= min(zone.utcoffset(datetime(1, 1, 3)), timedelta())
        end -= max(zone.utcoffset(datetime(9999, 12, 29)), timedelta())
    per_second = _TICKS_PER_SECOND[arrow_type.unit]
    lowest, end_tick = (int(bound.total_seconds()) * per_second for bound in (start, end))
    return max(lowest, 1 - _INFINITY), min(end_tick, _INFINITY) - 1
