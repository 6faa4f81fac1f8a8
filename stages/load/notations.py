"""Detects numbers that are written with a unit, and codes that only look like numbers."""

import re
import shlex
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...model import Column, RulemillError
from ...model.core.arrow import match_regex, pc
from ...model.core.errors import format_count, quote_text
from ...model.core.partitions import Partitions
from ...model.data.parsing.label_variants import is_likely_typo
from ...model.data.parsing.numbers import read_numbers
from ...model.data.parsing.scalars import NOT_A_NUMBER, to_number, to_text
from ...model.data.raw_column import RawColumn
from ...model.data.raw_table import CellReference, RawTable
from ...model.metadata.notice import DataValue, Notice, Notifier
from .advice import RECIPE_HINT, format_column_argument

# With more distinct numbers than a rating scale has, a column is a measurement: a word in it is a
# data error, and the column would be useless as a category.
MAX_SCALE_POINTS = 11
_SAMPLE_SIZE = 50  # cells that suggest a notation; the whole column must confirm it
_MAX_INVALID_FRACTION = 0.1  # with more cells that do not fit the unit, the column is text
_MAX_LISTED = 10  # distinct cells that a message lists in `missing`
_MAGNITUDE_SUFFIXES = ("k", "m", "mn", "b", "bn", "万", "亿")
_UNIT = re.compile(r"^[-+(]?([$€£¥₹])|\d\)?\s?([$€£¥₹%]|°?[^\W\d_]{1,7}(/[^\W\d_]{1,4})?)[-)]?$")
_VERSION = r"^[0-9]+[.](0|[1-9][0-9]?)$"  # 1.0, 1.9 and 1.10, but not 1.05
EXACT_INTEGER_LIMIT = 2.0**53  # above this, a float cannot represent every integer


def infer_notation(raw_table: RawTable, column: Column, notify: Notifier) -> Column:
    """Return `column` with the `unit` of its numbers, or as a category if they are codes."""
    if column.kind not in (None, "number") or column.map:
        return column
    raw_column = raw_table[column.name]
    if raw_column.declared_kind or raw_column.is_float:
        return column
    name, parsed = quote_text(column.name), read_numbers(raw_column, column)
    if not parsed.is_all_text and parsed.invalid_rows is None:
        if not column.kind and (content := _describe_numeric_codes(raw_column, parsed.values)):
            notify(
                f"Read {name} as labels, as it holds {content}; the kind `number` overrides this."
            )
            return column.replace(kind="category")
    elif raw_column.is_text and not column.unit:
        column = _infer_unit(raw_table, column, notify)
    if column.unit == "%" and raw_column.is_text:
        magnitudes = np.abs(read_numbers(raw_column, column).values)
        return column.replace(
            large_percentages=bool((magnitudes > 1).sum() > (magnitudes <= 1).sum())
        )
    return column


def require_one_unit(raw_partitions: Partitions[RawTable], column: Column, is_target: bool) -> None:
    """Raise if a column with a `unit` also has numbers in other units."""
    if not column.unit or column.kind not in (None, "number"):
        return
    results = raw_partitions.map(_count_units, column)
    if not (location := next((result.location for result in results if result.location), None)):
        return
    counts = sum((result.counts for result in results), Counter[str]())
    remedies = ["Convert them to one unit"]
    if len(cells := sorted({cell for result in results for cell in result.cells})) <= _MAX_LISTED:
        argument = format_column_argument(column, {"missing": [*column.missing, *cells]})
        remedies.append(f"read the other cells as missing with {argument}")
    if not is_target:
        argument = shlex.quote(f"{column.name}=ignore")
        remedies.append(f"leave the column out with --column {argument}")
    raise RulemillError(
        f"{location} is in another unit. The column has {_describe_units(counts)}. "
        f"{', or '.join(remedies)}. {RECIPE_HINT if remedies[1:] else ''}".rstrip()
    )


class _UnitCounts(NamedTuple):
    counts: Counter[str]
    """The number of rows in each unit."""
    cells: list[str]
    """The distinct cells whose unit is not the column's."""
    location: CellReference | None
    """The first of `cells`."""


def _count_units(raw_table: RawTable, column: Column) -> _UnitCounts:
    raw_column = raw_table[column.name]
    numbers = read_numbers(raw_column, column)
    counts = Counter({column.unit: int(np.count_nonzero(~np.isnan(numbers.values)))})
    if numbers.invalid_rows is None:
        return _UnitCounts(counts, [], None)
    invalid_rows, first_rows = np.flatnonzero(numbers.invalid_rows), dict[str, int]()
    _, first_indices, sizes = np.unique(
        raw_column.codes[invalid_rows], return_index=True, return_counts=True
    )
    for row, size in sorted(zip(invalid_rows[first_indices].tolist(), sizes.tolist(), strict=True)):
        text = to_text(raw_column.get_cell(row))
        with suppress(ValueError):
            to_number(text, column.decimal, unit := _extract_unit(text))
            counts[unit] += size
            first_rows.setdefault(text, row)
    references = (raw_table.refer_to_cell(row, column.name) for row in first_rows.values())
    return _UnitCounts(counts, list(first_rows), next(references, None))


def _describe_units(counts: Counter[str]) -> str:
    units = counts.most_common(_MAX_LISTED)
    return " and ".join(
        f"{format_count(count, 'cell')} in {quote_text(unit)}" for unit, count in units
    )


def _extract_unit(text: str) -> str:
    match = _UNIT.search(text)
    return match[1] or match[2] if match else ""


def _describe_numeric_codes(raw_column: RawColumn, values: np.ndarray) -> str | None:
    """Describe the codes in `raw_column` if parsing them would merge distinct ones; else None."""
    if (np.abs(values[:_SAMPLE_SIZE]) >= EXACT_INTEGER_LIMIT).any():
        number_count = len(np.unique(values))
        text_count = len(set(map(to_text, raw_column.python_encoding[1])))
        if number_count < text_count <= len(raw_column) / 2:
            return "codes that are too long to tell apart as numbers"
    head = (
        list(filter(None, raw_column.data[:_SAMPLE_SIZE].to_pylist())) if raw_column.is_text else []
    )
    numerals = (text.strip() for text in head if text[-1].isdecimal())
    if (
        head
        and all(re.match(_VERSION, text) for text in numerals)
        and _are_versions(raw_column, values)
    ):
        return "versions, of which some would be equal as numbers"
    return None


def _are_versions(raw_column: RawColumn, values: np.ndarray) -> bool:
    """Return whether version pairs such as 1.1 and 1.10 are both common.

    Prices would also have 1.05, 2.00, or both 1.5 and 1.50.
    """
    ending_zero, ending_point_zero = (
        pc.sum(pc.ends_with(raw_column.data, suffix)).as_py() for suffix in ("0", ".0")
    )
    if ending_zero == ending_point_zero:
        return False
    codes, texts = raw_column.arrow_encoding
    row_counts = np.bincount(codes[~np.isnan(values)], minlength=len(texts))
    if row_counts[~match_regex(texts, _VERSION)].any():
        return False
    text_counts = {
        text: count
        for text, count in zip(texts.to_pylist(), row_counts.tolist(), strict=True)
        if count
    }
    pair_counts = {
        text: sorted((count, text_counts[text + "0"]))
        for text, count in text_counts.items()
        if text + "0" in text_counts
    }
    has_common_pair = any(not is_likely_typo(*counts) for counts in pair_counts.values())
    return has_common_pair and all(text[-1] < "5" for text in pair_counts)


def _infer_unit(raw_table: RawTable, column: Column, notify: Notifier) -> Column:
    """Return `column` with the `unit` that most of its numbers have, as in `$12` or `3 kg`."""
    raw_column, renames = raw_table[column.name], column.renames
    texts = [
        text
        for text in map(to_text, raw_column.sample_distinct(_SAMPLE_SIZE)[1])
        if text not in renames and text.lower() not in NOT_A_NUMBER
    ]
    unit_counts = Counter(filter(None, map(_extract_unit, texts)))
    [(unit, cell_count)] = unit_counts.most_common(1) or [("", 0)]
    # Single letters after numbers are more likely codes, such as seats.
    has_several_units = (
        len(unit_counts) > 1
        and unit_counts.total() == len(texts) > MAX_SCALE_POINTS
        and not any(len(symbol) == 1 and symbol.isalpha() for symbol in unit_counts)
    )

    def keep_as_text() -> Column:
        if has_several_units and not column.kind:
            counts = _count_units(raw_table, column.replace(unit=unit)).counts
            notify(
                Notice.from_parts(
                    f"{quote_text(column.name)} was not read as numbers, as it has ",
                    DataValue(column=column.name, text=_describe_units(counts)),
                    ". Convert them to one unit to use it as a quantity.",
                )
            )
        return column

    if 2 * cell_count <= len(texts):
        return keep_as_text()
    decimal_mark, parsed = ".", read_numbers(raw_column, column.replace(unit=unit))
    if parsed.invalid_rows is not None:
        by_comma = read_numbers(raw_column, column.replace(unit=unit, decimal=","))
        if by_comma.invalid_rows is None or by_comma.invalid_rows.sum() < parsed.invalid_rows.sum():
            decimal_mark, parsed = ",", by_comma
    value_count = len(np.unique(parsed.cells[np.isfinite(parsed.cells)]))
    if parsed.invalid_rows is not None and (
        value_count <= MAX_SCALE_POINTS or parsed.invalid_rows.mean() > _MAX_INVALID_FRACTION
    ):
        return keep_as_text()
    unitless = column.replace(decimal=decimal_mark)
    if (
        unit.lower() in _MAGNITUDE_SUFFIXES
        and np.nan_to_num(read_numbers(raw_column, unitless).values).any()
    ):
        return column  # a suffix such as the k of 2k, beside 900, is a multiplier
    # Letters after a few numbers, as in 1a and 2a, are more likely codes.
    if column.kind or not unit.isalpha() or value_count > MAX_SCALE_POINTS:
        notify(f"Read {quote_text(column.name)} as numbers, without their {quote_text(unit)}.")
        return column.replace(unit=unit)
    if value_count > 2:
        notify(
            Notice.from_parts(
                f"{quote_text(column.name)} has few values, so it was not read as numbers. If it "
                "is a measurement, give it the kind `number` and the `unit` ",
                DataValue(column=column.name, text=quote_text(unit)),
                ".",
            )
        )
    return column
