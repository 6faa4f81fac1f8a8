"""Infer each column's decimal mark, and detect fractions supplied in place of percentages."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from ...core.arrow import pc, to_flags
from ...core.errors import RulemillError, format_names, quote_text
from ...core.partitions import Partitions
from ...metadata.notice import DataValue, Notice, Notifier
from ..column import Column
from ..raw_table import RawTable
from .columns import parse_numbers
from .numbers import parse_with_either_mark, read_numbers

DecimalMark = Literal[".", ","]

# This many cells under 1% are unlikely by chance if most training values were above 1%.
_MIN_FRACTIONS_FOR_ERROR = 5


class _MarkEvidence(NamedTuple):
    point_count: int = 0
    """The number of cells that parse only with a decimal point."""
    comma_count: int = 0
    """The number of cells that parse only with a decimal comma."""
    ambiguous_cell: tuple[str, str] | None = None
    """The location and text of a cell, such as 1,234, whose value depends on the mark."""
    invalid_excess: int = 0
    """The number of cells that parse with neither mark, minus the number that parse."""

    @property
    def is_mostly_text(self) -> bool:
        return self.invalid_excess > 0

    @property
    def mark(self) -> DecimalMark | None:
        if self.is_mostly_text or self.point_count == self.comma_count:
            return None
        return "." if self.point_count > self.comma_count else ","


def detect_decimal_marks(
    raw_partitions: Partitions[RawTable], columns: Sequence[Column]
) -> list[DecimalMark | None]:
    """Return the decimal mark that each column's own cells indicate, or None."""
    return [evidence.mark for evidence in _aggregate_evidence(raw_partitions, columns)]


def infer_decimal_marks(
    raw_partitions: Partitions[RawTable],
    columns: Sequence[Column],
    notify: Notifier,
    *,
    is_fitted: bool = False,
    other_columns: Sequence[Column] = (),
) -> list[Column]:
    """Return `columns` with their decimal marks set.

    The user's `decimal` option has priority, then the column's own cells, then the other columns'
    marks. If `is_fitted`, a column keeps its mark from training unless the data contradicts it.
    `other_columns` are examined only for an ambiguity that `columns` leave unresolved.
    """
    for column in columns:
        if is_fitted and column.large_percentages:
            _check_percentages(raw_partitions, column, notify)
    declared_mark, separator = raw_partitions.map_first(attrgetter("decimal", "separator"))
    if declared_mark:
        return [
            column.replace(decimal=declared_mark)
            if (column.numeric and not column.is_temporal) or not column.kind
            else column
            for column in columns
        ]
    all_evidence = _aggregate_evidence(raw_partitions, columns)
    marks = {evidence.mark for evidence in all_evidence if evidence.mark}
    if other_columns and not marks and any(evidence.ambiguous_cell for evidence in all_evidence):
        marks = set(filter(None, detect_decimal_marks(raw_partitions, other_columns)))
    resolved, comma_columns, guesses = [], [], []
    for column, evidence in zip(columns, all_evidence, strict=True):
        mark = evidence.mark
        if mark is None and evidence.ambiguous_cell and not evidence.is_mostly_text:
            location, cell = evidence.ambiguous_cell
            if len(marks) == 1:
                mark = next(iter(marks))
            elif is_fitted or separator == "," or "," not in cell:
                mark = column.decimal
                if separator == ";" or "," in cell or mark == ",":
                    thousands_mark = "," if mark == "." else "."
                    number = cell.replace(thousands_mark, "").replace(",", ".")
                    guesses += [
                        ", " if guesses else "Read ",
                        DataValue(column=column.name, text=quote_text(cell)),
                        f" in {quote_text(column.name)} as ",
                        DataValue(column=column.name, text=number),
                    ]
            else:
                raise RulemillError(
                    f"{location}: the comma in {quote_text(cell)} may mark decimals or thousands. "
                    'Set `decimal` to "," or to "."'
                )
        elif mark == ",":
            comma_columns.append(column.name)
        resolved.append(column.replace(decimal=mark) if mark and mark != column.decimal else column)
    if comma_columns:
        notify(
            f"Read {format_names(comma_columns)} as numbers with a decimal comma; "
            "`decimal` overrides this."
        )
    if guesses:
        notify(Notice.from_parts(*guesses, "; if that is wrong, set `decimal`."))
    return resolved


def _check_percentages(
    raw_partitions: Partitions[RawTable], column: Column, notify: Notifier
) -> None:
    """Raise or warn on 0.45 where training had 45%, since it would be parsed as 0.45%."""
    counts = raw_partitions.map(_count_fractions, column)
    if None in counts or not (fraction_count := sum(filter(None, counts))):
        return
    message = (
        f"{quote_text(column.name)} has only numbers up to 1, but training had percentages such as "
        "45%, so 0.45 means 0.45%. Multiply fractions by 100, or write each number with its %."
    )
    if fraction_count >= _MIN_FRACTIONS_FOR_ERROR:
        raise RulemillError(f"{raw_partitions.map_first(RawTable.drop_cells).name}: {message}")
    notify(message)


def _count_fractions(raw_table: RawTable, column: Column) -> int | None:
    """Count the cells of magnitude between 0 and 1; None if any is larger or has a unit."""
    numbers = parse_with_either_mark(raw_table[column.name], column.replace(unit=""))
    if numbers is None or ((magnitudes := np.abs(numbers.values)) > 1).any():
        return None
    return int(np.count_nonzero((magnitudes > 0) & (magnitudes < 1)))


def _aggregate_evidence(
    raw_partitions: Partitions[RawTable], columns: Sequence[Column]
) -> list[_MarkEvidence]:
    return [
        _MarkEvidence(
            sum(evidence.point_count for evidence in per_partition),
            sum(evidence.comma_count for evidence in per_partition),
            next(
                (evidence.ambiguous_cell for evidence in per_partition if evidence.ambiguous_cell),
                None,
            ),
            sum(evidence.invalid_excess for evidence in per_partition),
        )
        for per_partition in zip(
            *raw_partitions.map(RawTable.map_columns, _collect_evidence, columns), strict=True
        )
    ]


def _collect_evidence(raw_table: RawTable, column: Column) -> _MarkEvidence:
    if column.is_temporal or (column.kind and not column.numeric):
        return _MarkEvidence()
    raw = raw_table[column.name]
    if raw.typed_numbers is not None or (raw.declared_kind and not column.kind):
        return _MarkEvidence()
    if not raw.is_text and all(
        isinstance(cell, int | float | None) for cell in raw.python_encoding[1]
    ):
        return _MarkEvidence()
    if column.kind not in (None, "number"):
        is_parsable = [_can_parse(raw_table, column.replace(decimal=mark)) for mark in ".,"]
        return (
            _MarkEvidence(comma_count=1)
            if is_parsable == [False, True]
            else _MarkEvidence(point_count=not is_parsable[1])
        )
    point = read_numbers(raw, column.replace(decimal="."))
    if raw.is_text and not point.is_all_text and point.invalid_rows is None:
        # Fast path: most numeric columns are decided here, without a second parse.
        head_matches = pc.match_substring_regex(raw.data[:200], r"^[^,]*\.(\d{1,2}|\d{4,})$")
        if to_flags(head_matches).any():
            return _MarkEvidence(point_count=len(raw), invalid_excess=-len(raw))
        if not any(pc.any(pc.match_substring(raw.data, mark)).as_py() for mark in ".,"):
            return _MarkEvidence(invalid_excess=-int(np.count_nonzero(~np.isnan(point.values))))
    comma = read_numbers(raw, column.replace(decimal=","))
    if point.is_all_text and comma.is_all_text:
        return _MarkEvidence(invalid_excess=len(raw))
    point_valid, comma_valid = ~np.isnan(point.values), ~np.isnan(comma.values)
    is_ambiguous = point_valid & comma_valid & (point.values != comma.values)
    row = int(is_ambiguous.argmax()) if is_ambiguous.any() else None
    invalid_count = min(
        0 if parsed.invalid_rows is None else int(parsed.invalid_rows.sum())
        for parsed in (point, comma)
    )
    return _MarkEvidence(
        int((point_valid & ~comma_valid).sum()),
        int((comma_valid & ~point_valid).sum()),
        None
        if row is None
        else (raw_table.format_location(row, column.name), str(raw.get_cell(row)).strip()),
        0 if column.kind else invalid_count - int((point_valid | comma_valid).sum()),
    )


def _can_parse(raw_table: RawTable, column: Column) -> bool:
    try:
        parse_numbers(raw_table, column)
    except RulemillError:
        return False
    return True
