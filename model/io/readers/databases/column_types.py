"""Chooses one type for each column that holds the values of every batch exactly."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from ....core.arrow import pc
from ....data.raw_column import ConvertedColumn, RawColumn
from ..frames import convert_arrow_array, mask_unrepresentable_dates
from .connection import NUMERIC_TEXT

MAX_FLOAT_INTEGER = 2**53
"""A float64 holds every integer up to this magnitude."""
_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76


class _ValueProfile(NamedTuple):
    """The statistics of a column in one batch that determine its common type."""

    type: Any
    exceeds_float: bool = False
    """Whether it has an integer that a float64 may round."""
    integer_digits: float = 0
    scale: int = 0


def choose_column_types(tables: Iterable[Any], *, as_decimal: bool) -> list[Any]:
    """Return the common type of each column of the Arrow `tables`."""
    profiles = [[_profile_column(column, as_decimal) for column in t.columns] for t in tables]
    return list(map(_choose_common_type, zip(*profiles, strict=True)))


def _profile_column(column: Any, as_decimal: bool) -> _ValueProfile:
    """Profile one batch of a column.

    Without `as_decimal`, the exact values of NUMERIC_TEXT stay text, which is faster.
    """
    if column.type == pa.int64():
        extremes = pc.min_max(column).as_py().values()
        return _ValueProfile(
            column.type, any(abs(value or 0) > MAX_FLOAT_INTEGER for value in extremes)
        )
    if column.type != NUMERIC_TEXT or column.null_count == len(column):
        return _ValueProfile(column.type)
    texts = column.cast(pa.large_string())
    if not as_decimal or pc.any(pc.ends_with(texts, "Infinity")).as_py():
        return _ValueProfile(column.type, integer_digits=float("inf"))
    lengths, point_indices = pc.binary_length(texts), pc.find_substring(texts, ".")
    point_indices = pc.if_else(pc.match_substring(texts, "."), point_indices, lengths)
    integer_digits = pc.max(
        pc.subtract(point_indices, pc.starts_with(texts, "-").cast(pa.int8()))
    ).as_py()
    scale = max(0, pc.max(pc.subtract(lengths, point_indices)).as_py() - 1)
    return _ValueProfile(column.type, False, integer_digits, scale)


def _choose_common_type(profiles: Iterable[_ValueProfile]) -> Any:
    """Return an Arrow type that holds the values of all batches of a column exactly.

    A SQLite column has no single type, and a NUMERIC_TEXT column has no declared precision.
    """
    batch_types, exceeds_float, integer_digits, scales = zip(*profiles, strict=True)
    types = [type_ for type_ in batch_types if type_ != pa.null()] or [pa.null()]
    if types[0] == NUMERIC_TEXT:
        precision = max(integer_digits) + max(scales)
        if precision <= _DECIMAL128_DIGITS:
            return pa.decimal128(_DECIMAL128_DIGITS, max(scales))
        if precision <= _DECIMAL256_DIGITS:
            return pa.decimal256(_DECIMAL256_DIGITS, max(scales))
        return pa.large_string()
    if all(type_ == types[0] for type_ in types):
        return types[0]
    return pa.large_string() if pa.large_string() in types or any(exceeds_float) else pa.float64()


def convert_column(batches: list[Any], common_type: Any) -> RawColumn:
    """Concatenate a column's `batches`, which are chunked arrays, as `common_type`."""

    def concatenate_as(target_type: Any) -> Any:
        cast_batches = (
            batch if batch.type == target_type else batch.cast(target_type) for batch in batches
        )
        return pa.chunked_array(
            [chunk for batch in cast_batches for chunk in batch.chunks], target_type
        )

    if batches[0].type != NUMERIC_TEXT:
        return convert_arrow_array(mask_unrepresentable_dates(concatenate_as(common_type)))
    texts = concatenate_as(pa.large_string())
    return ConvertedColumn(texts.cast(pa.float64()), original_data=texts.cast(common_type))
