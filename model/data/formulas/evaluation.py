"""Formula evaluation, shared by the numpy, SQL, FEEL and exported Python backends.

No operation receives a missing value or a zero divisor. Each is replaced by a safe number and its
condition is recorded; the result is missing wherever a recorded condition holds.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...core.dictionary_array import MISSING, Cells, DictionaryArray, find_missing_rows
from ...core.names import get_offset_key
from ..parsing.dates import DAY
from .expression import CALENDAR_FUNCTIONS, Formula

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August", "September"),
    *("October", "November", "December"),
)
# Results are rounded, so that 0.3 / 0.1 is 3 in both binary and decimal arithmetic. In each pair
# (limit, scale), a result of magnitude below limit is rounded to a multiple of 1 / scale.
ROUNDING = ((1e5, 1e9), (1e9, 1e5))
MAX_MAGNITUDE = 1e300  # larger magnitudes count as infinite
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
# Counted from 1 March of year 0: a year that starts in March has its leap day last.
_DAYS_TO_1970 = 719_468


class ArithmeticBackend(ABC):
    """Primitive operations on backend values.

    The values support the operators `+ - * / <`, with each other and with Python numbers.
    """

    @abstractmethod
    def make_constant(self, value: float) -> Any: ...

    @abstractmethod
    def where(self, condition: Any, then: Any, otherwise: Any) -> Any: ...

    @abstractmethod
    def floor(self, value: Any) -> Any: ...

    def bind_value(self, value: Any) -> Any:
        """Return `value` in a form that is computed once and can be referenced many times."""
        return value

    def compute_abs(self, value: Any) -> Any:
        """Return the absolute value of `value`, which must come from `bind_value`."""
        return self.where(value < 0, 0 - value, value)


class FormulaBackend(ArithmeticBackend):
    """An arithmetic backend that can also read columns and build a formula's result."""

    @abstractmethod
    def load_column(self, name: str) -> tuple[Any, Any]:
        """Return the column's number or tag count, and the condition that it is missing."""

    def get_utc_offset(self, name: str) -> Any:
        """Return the seconds by which the clock time of the column `name` is ahead of UTC.

        It is 0 for a missing cell, and for a time column, whose value is a clock time already.
        """
        return 0

    @abstractmethod
    def mask_result(self, conditions: Sequence[Any], value: Any) -> Any:
        """Return `value`, or missing where any of `conditions` holds."""

    @abstractmethod
    def select_label(self, conditions: Sequence[Any], index: Any, names: Sequence[str]) -> Any:
        """Return `names[index]`, or missing where any of `conditions` holds."""


def evaluate_formula(formula: Formula, backend: FormulaBackend) -> Any:
    null_conditions: list[Any] = []
    column_values: dict[str, Any] = {}

    def evaluate_node(node: Formula) -> Any:
        if node.op == "number":
            return backend.make_constant(node.value)
        if node.op == "column":
            if node.name not in column_values:
                cell, is_missing = backend.load_column(node.name)
                filled = backend.bind_value(backend.where(is_missing, 0, cell))
                null_conditions.extend([is_missing, backend.compute_abs(filled) > MAX_MAGNITUDE])
                column_values[node.name] = backend.bind_value(
                    backend.where(null_conditions[-1], 0, filled)
                )
            return column_values[node.name]
        return apply_operator(node, *map(evaluate_node, node.operands))

    def apply_operator(node: Formula, first: Any, *others: Any) -> Any:
        if node.op in CALENDAR_FUNCTIONS and not node.operands[0].in_utc:
            first = first + backend.get_utc_offset(node.operands[0].name)
        match node.op:
            case "+" | "-" | "*":
                return _ARITHMETIC[node.op](first, others[0])
            case "/":
                divisor = backend.bind_value(others[0])
                null_conditions.append(
                    backend.compute_abs(divisor) < get_min_divisor(node.operands[1])
                )
                return first / backend.where(null_conditions[-1], 1, divisor)
            case "negative":
                return 0 - first
            case "abs":
                return backend.compute_abs(backend.bind_value(first))
            case "min" | "max":
                return reduce(
                    lambda a, b: backend.bind_value(
                        backend.where(b < a if node.op == "min" else a < b, b, a)
                    ),
                    map(backend.bind_value, (first, *others)),
                )
            case "days":
                return (others[0] - first) / DAY
            case "hour":
                return compute_modulo(backend, backend.floor(first / 3600), 24)
            case "weekday":  # 1970 began on a Thursday
                return compute_modulo(backend, backend.floor(first / DAY) + 3, 7)
            case "month":
                return _compute_month_index(backend, backend.floor(first / DAY))
            case _:  # `load_column` has already counted the tags
                return first

    result = backend.bind_value(evaluate_node(formula))
    if formula.op in ("weekday", "month"):
        return backend.select_label(
            null_conditions, result, WEEKDAYS if formula.op == "weekday" else MONTHS
        )
    magnitude = backend.bind_value(backend.compute_abs(result))
    null_conditions.append(magnitude > MAX_MAGNITUDE)
    rounded = result
    for limit, scale in reversed(ROUNDING):
        rounded = backend.where(
            magnitude < limit, backend.floor(result * scale + 0.5) / scale, rounded
        )
    return backend.mask_result(null_conditions, rounded)


def get_min_divisor(divisor: Formula) -> float:
    """Return the magnitude below which the value of `divisor` counts as zero."""
    # The rounding error of 0.3 - 0.1 - 0.2 must count as zero too.
    may_cancel = any(node.op in ("+", "-") for node in divisor.walk())
    return 0.5 / ROUNDING[0][1] if may_cancel else 1 / MAX_MAGNITUDE


def compute_modulo(backend: ArithmeticBackend, value: Any, divisor: int) -> Any:
    """Return `value` modulo `divisor`, which is non-negative even for a negative `value`."""
    value = backend.bind_value(value)
    return value - divisor * backend.floor(value / divisor)


def _compute_month_index(backend: ArithmeticBackend, days: Any) -> Any:
    """Return the month (0 is January) of `days` since 1970.

    The day is reduced in turn to a 400-year cycle, a century, a 4-year cycle and a year.
    """
    day = backend.bind_value(compute_modulo(backend, days + _DAYS_TO_1970, 146_097))
    day = backend.bind_value(day - 36_524 * backend.floor((4 * day + 3) / 146_097))
    day = backend.bind_value(compute_modulo(backend, day, 1461))
    day = day - 365 * backend.floor((4 * day + 3) / 1461)
    return compute_modulo(backend, backend.floor((5 * day + 2) / 153) + 2, 12)


def compute_epoch_days(backend: ArithmeticBackend, year: Any, month: Any, day: Any) -> Any:
    """Return the days since 1970 of a date whose components come from `bind_value`."""
    year = backend.bind_value(backend.where(month < 3, year - 1, year))
    month = backend.where(month < 3, month + 9, month - 3)
    leap_days = backend.floor(year / 4) - backend.floor(year / 100) + backend.floor(year / 400)
    return 365 * year + leap_days + backend.floor((153 * month + 2) / 5) + day - (_DAYS_TO_1970 + 1)


def evaluate_on_cells(formula: Formula, cells: Mapping[str, Cells]) -> Cells:
    with np.errstate(over="ignore", invalid="ignore"):  # a result that overflows is missing
        return evaluate_formula(formula, _NumpyBackend(cells))


class _NumpyBackend(FormulaBackend):
    def __init__(self, cells: Mapping[str, Cells]) -> None:
        self.cells = cells

    def make_constant(self, value: float) -> Any:
        return np.float64(value)

    def where(self, condition: Any, then: Any, otherwise: Any) -> Any:
        return np.where(condition, then, otherwise)

    def floor(self, value: Any) -> Any:
        return np.floor(value)

    def compute_abs(self, value: Any) -> Any:
        return np.abs(value)

    def load_column(self, name: str) -> tuple[Any, Any]:
        cells = self.cells[name]
        is_tags = isinstance(cells, DictionaryArray)
        return (cells.cell_sizes * 1.0)[cells.codes] if is_tags else cells, find_missing_rows(cells)

    def get_utc_offset(self, name: str) -> Any:
        return self.cells.get(get_offset_key(name), 0)

    def mask_result(self, conditions: Sequence[Any], value: Any) -> Any:
        return np.where(reduce(np.logical_or, conditions), np.nan, value + 0.0)

    def select_label(
        self, conditions: Sequence[Any], index: Any, names: Sequence[str]
    ) -> DictionaryArray:
        codes = np.where(reduce(np.logical_or, conditions), len(names), index).astype(np.int32)
        return DictionaryArray.from_labels(codes, [*names, MISSING])
