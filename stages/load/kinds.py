"""Infers the kind of each undeclared column (number, ordinal or category), and how to parse it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...model import Column, RulemillError
from ...model.core.arrow import match_regex
from ...model.core.errors import format_count, quote_text
from ...model.core.partitions import Partitions
from ...model.data.parsing.columns import find_common_levels, get_declared_levels
from ...model.data.parsing.decimal_mark import infer_decimal_marks
from ...model.data.parsing.numbers import read_numbers
from ...model.data.raw_table import CellReference, RawTable
from ...model.metadata.notice import Notifier
from .excerpts import sample_labels
from .headings import is_code_heading
from .labels import normalize_labels
from .listings import infer_list_options
from .notations import MAX_SCALE_POINTS, require_one_unit

# If both limits are exceeded, the non-numeric cells are labels rather than data errors.
_MAX_INVALID_TEXTS, _MAX_INVALID_FRACTION = 3, 0.1
_SAMPLE_SIZE = 200


class _ParseStatistics(NamedTuple):
    """The result of parsing a column's cells as numbers."""

    number_count: int = 0
    invalid_count: int = 0
    number_sample: frozenset[float] = frozenset()
    """If there are invalid cells, enough distinct numbers to compare with `MAX_SCALE_POINTS`."""
    invalid_sample: frozenset[str] = frozenset()
    first_invalid: CellReference | None = None
    is_first_row_invalid: bool = False
    first_padded: CellReference | None = None
    """The first zero-padded code, such as 007."""
    is_categorical: bool = False
    """Whether the source declares the column a category, or it has only words such as None."""
    has_fractions: bool = False
    levels: tuple[str, ...] = ()
    """The column's values in ascending order, if the source declares an order."""


def infer_code_category(raw_table: RawTable, column: Column, notify: Notifier) -> Column:
    """Return `column` as a category if it has integers under a code's heading, such as `zip`.

    The order of such integers is arbitrary.
    """
    is_declared = column.kind or column.unit or column.direction
    if is_declared or not is_code_heading(column.name) or raw_table[column.name].declared_kind:
        return column
    values = np.unique(read_numbers(raw_table[column.name], column).values)
    values = values[~np.isnan(values)]
    if len(values) <= 2 or (values > np.floor(values)).any():  # two values have only one split
        return column
    notify(
        f"Read {quote_text(column.name)} as a category, as its heading names a code; "
        "the kind `number` overrides this."
    )
    return column.replace(kind="category")


def infer_parsing_options(
    source_name: str,
    raw_partitions: Partitions[RawTable],
    columns: Sequence[Column],
    other_columns: Sequence[Column],
    notify: Notifier,
    is_target: bool = False,
) -> list[Column]:
    """Return `columns` with their decimal marks, kinds, list separators and spellings.

    `other_columns` may indicate the decimal mark.
    """
    columns = infer_decimal_marks(raw_partitions, columns, notify, other_columns=other_columns)
    for column in columns:
        require_one_unit(raw_partitions, column, is_target)
    columns = [
        infer_list_options(raw_partitions, column, notify)
        for column in _infer_column_kinds(raw_partitions, columns, notify)
    ]
    return normalize_labels(source_name, raw_partitions, columns, notify, is_target)


def _infer_column_kinds(
    raw_partitions: Partitions[RawTable], columns: Sequence[Column], notify: Notifier
) -> list[Column]:
    """Return `columns`, with an inferred kind for each that has none."""
    by_partition = raw_partitions.map(
        RawTable.map_columns, _compute_parse_statistics, columns, False
    )
    column_stats = list(map(_merge_statistics, zip(*by_partition, strict=True)))
    # A partition with only numbers or only words was counted approximately. A column that has both
    # needs exact counts.
    mixed_indices = [
        index
        for index, stats in enumerate(column_stats)
        if stats.number_count and stats.invalid_count
    ]
    if mixed_indices and len(by_partition) > 1:
        by_partition = raw_partitions.map(
            RawTable.map_columns,
            _compute_parse_statistics,
            [columns[index] for index in mixed_indices],
            True,
        )
        for index, partition_stats in zip(
            mixed_indices, zip(*by_partition, strict=True), strict=True
        ):
            column_stats[index] = _merge_statistics(partition_stats)

    def assign_kind(column: Column, stats: _ParseStatistics) -> Column:
        if stats.levels:
            return column.replace(kind="ordinal", levels=stats.levels)
        if _is_number(stats, notify):
            return column.replace(kind="number")
        return column.replace(kind="category", unit="")

    return [
        c if c.kind else assign_kind(c, stats)
        for c, stats in zip(columns, column_stats, strict=True)
    ]


def _is_number(stats: _ParseStatistics, notify: Notifier) -> bool:
    is_measurement = len(stats.number_sample) > MAX_SCALE_POINTS
    if stats.is_categorical or (stats.invalid_count > stats.number_count and not is_measurement):
        return False
    if stats.first_padded:
        notify(
            stats.first_padded.build_notice(
                "starts with a zero, so the column was read as a category."
            )
        )
        return False
    if not stats.invalid_count:
        return True
    advice = "If it means that there is no value, list it in `missing`; "
    if stats.is_first_row_invalid:
        advice += "if its row is part of the header, set `skip_rows`; "
    is_rare = stats.invalid_count <= _MAX_INVALID_FRACTION * (
        stats.number_count + stats.invalid_count
    )
    if is_measurement and (is_rare or len(stats.invalid_sample) <= _MAX_INVALID_TEXTS):
        raise RulemillError(
            f"{stats.first_invalid} is not a number, but "
            f"{format_count(stats.number_count, 'other cell')} of the "
            f"column are. {advice}otherwise correct it, or give the column the kind `category`."
        )
    assert stats.first_invalid is not None
    notify(
        stats.first_invalid.build_notice(
            "is not a number, so the column was read as a category. "
            f"{advice}the kind `category` confirms it."
        )
    )
    return False


def _merge_statistics(by_partition: Sequence[_ParseStatistics]) -> _ParseStatistics:
    number_count = sum(stats.number_count for stats in by_partition)
    has_fractions = any(stats.has_fractions for stats in by_partition)
    return _ParseStatistics(
        number_count,
        sum(stats.invalid_count for stats in by_partition),
        frozenset().union(*(stats.number_sample for stats in by_partition)),
        frozenset().union(*(stats.invalid_sample for stats in by_partition)),
        next((stats.first_invalid for stats in by_partition if stats.first_invalid), None),
        by_partition[0].is_first_row_invalid,
        None
        if has_fractions
        else next((stats.first_padded for stats in by_partition if stats.first_padded), None),
        not number_count and any(stats.is_categorical for stats in by_partition),
        levels=find_common_levels([stats.levels for stats in by_partition]),
    )


def _compute_parse_statistics(raw_table: RawTable, column: Column, exact: bool) -> _ParseStatistics:
    """Parse `column` as numbers. Unless `exact`, the counts are approximate in clear cases."""
    if column.kind:
        return _ParseStatistics()
    raw_column = raw_table[column.name]
    if raw_column.declared_kind:
        return _ParseStatistics(is_categorical=True, levels=get_declared_levels(raw_table, column))
    if raw_column.typed_numbers is not None and not column.map and not exact:
        return _ParseStatistics(number_count=len(raw_column))
    typed_cells = (
        () if raw_column.is_text or column.map else raw_column.sample_distinct(_SAMPLE_SIZE)[1]
    )
    if any(isinstance(cell, bool | np.bool_) for cell in typed_cells):
        return _ParseStatistics(is_categorical=True)
    parsed = read_numbers(raw_column, column)
    if parsed.is_all_text and not exact:
        return _ParseStatistics(invalid_count=len(raw_column), is_categorical=True)
    values, is_invalid = parsed.values, parsed.invalid_rows
    if (
        is_invalid is None
        and not exact
        and (values[:_SAMPLE_SIZE] > np.floor(values[:_SAMPLE_SIZE])).any()
    ):
        return _ParseStatistics(number_count=len(raw_column), has_fractions=True)
    is_number = ~np.isnan(values)
    number_count = int(np.count_nonzero(is_number))
    if not number_count and not exact:
        return _ParseStatistics(
            invalid_count=0 if is_invalid is None else int(is_invalid.sum()),
            is_categorical=bool(sample_labels(raw_column, column, _SAMPLE_SIZE)),
        )
    first_padded, has_fractions = None, bool((values > np.floor(values)).any())
    if raw_column.is_text and not has_fractions:
        codes, texts = raw_column.arrow_encoding
        is_padded = match_regex(texts, r"^\s*0\d+\s*$")[codes] & is_number
        if is_padded.any():
            first_padded = raw_table.refer_to_cell(int(is_padded.argmax()), column.name)
    stats = _ParseStatistics(number_count, first_padded=first_padded, has_fractions=has_fractions)
    if is_invalid is not None or exact:
        number_sample = frozenset(np.unique(values[is_number])[: MAX_SCALE_POINTS + 1].tolist())
        stats = stats._replace(number_sample=number_sample)
    if is_invalid is None:
        return stats
    invalid_rows = np.flatnonzero(is_invalid)
    example_rows = invalid_rows[
        np.unique(raw_column.codes[invalid_rows], return_index=True)[1][: _MAX_INVALID_TEXTS + 1]
    ].tolist()
    return stats._replace(
        invalid_count=len(invalid_rows),
        invalid_sample=frozenset(repr(raw_column.get_cell(row)) for row in example_rows),
        first_invalid=raw_table.refer_to_cell(int(invalid_rows[0]), column.name),
        is_first_row_invalid=bool(is_invalid[0]),
    )
