"""The `date` and `time` column kinds, compared as seconds and formatted as ISO 8601."""

import math
import re
from datetime import datetime, timedelta
from typing import Any, cast

from ...core.errors import quote_text
from ..condition import BOUNDS, COMPARISONS, Condition, Op
from ..parsing.dates import (
    DAY,
    convert_serial,
    get_utc_offset,
    layouts,
    parse_datetime,
    parse_layout,
    to_seconds,
)
from .base import ColumnSettings, Predicates
from .numbers import Number

_EPOCH = datetime(1970, 1, 1)
_MIN_SECONDS, _MAX_SECONDS = -62_135_596_800, 253_402_300_799  # the range of the years 1 to 9999
_ROUNDING_STEPS = (DAY, 6 * 3600, 3600, 1800, 900, 300, 60, 10, 1)  # seconds, coarsest first
_PREDICATE_TEMPLATES = {
    "<": "is before {}",
    ">=": "is {} or later",
    "<=": "is {} or earlier",
    ">": "is after {}",
    "=": "is {}",
    "!=": "is not {}",
}


class Date(Number):
    """Whole seconds since 1970. A learned threshold is the first instant of the later side."""

    options = ("format", "first_year", "direction", "sentinels")
    is_time_of_day = False
    python = """\
if column.kind in ("date", "time"):
    given = column.renames.get(to_text(cell), cell)
    clock = column.kind == "time"
    return to_seconds(given, column.format, clock, column.in_utc, column.first_year)"""
    python_needs = (
        layouts,
        convert_serial,
        parse_layout,
        parse_datetime,
        get_utc_offset,
        to_seconds,
    )

    def parse_number(self, cell: Any, column: ColumnSettings) -> float | None:
        return to_seconds(
            cell, column.format, self.is_time_of_day, column.in_utc, column.first_year
        )

    def choose_threshold(self, below: float, above: float, is_integer: bool) -> float:
        return math.nextafter(self._find_round_instant(below, above), -math.inf)

    def _find_round_instant(self, below: float, above: float) -> float:
        """Return the instant in (`below`, `above`] on the coarsest calendar boundary.

        Of two such instants, return the one nearer to the midpoint.
        """
        midpoint = self._to_datetime(below / 2 + above / 2)
        months = 12 * midpoint.year + midpoint.month - 1
        starts = [
            [_compute_month_start(months // step * step + offset) for offset in (0, step)]
            for step in (12, 3, 1)
        ]
        seconds = (midpoint - _EPOCH).total_seconds()
        starts += [
            [seconds // step * step + offset for offset in (0, step)] for step in _ROUNDING_STEPS
        ]
        inside = ([start for start in pair if below < start <= above] for pair in starts)
        return min(next(filter(None, inside), [above]), key=lambda start: abs(start - seconds))

    def normalize_condition(self, condition: Condition) -> Condition:
        if not condition.bound:
            return condition
        first_second = float(math.floor(condition.cut) + 1)
        return condition._replace(op=">=" if condition.is_lower_bound else "<", value=first_second)

    def _to_datetime(self, seconds: float) -> datetime:
        return _EPOCH + timedelta(seconds=min(max(seconds, _MIN_SECONDS), _MAX_SECONDS))

    def format_value(self, value: float, with_time: bool = False) -> str:
        text = self._to_datetime(value).isoformat(" ", "seconds").removesuffix(":00")
        return text if with_time else text.removesuffix(" 00:00")

    def format_predicate(self, condition: Condition, column: ColumnSettings) -> str:
        if condition.value % 1:
            condition = self.normalize_condition(condition)
        # A date without a time means the whole day, so only `<` and `>=` can omit the time.
        return _PREDICATE_TEMPLATES[condition.op].format(
            self.format_value(
                condition.value, condition.op not in ("<", ">=") and not condition.is_sentinel
            )
        )

    def format_interval(self, subject: str, low: Condition, high: Condition) -> str:
        low, high = (
            self.normalize_condition(bound) if bound.value % 1 else bound for bound in (low, high)
        )
        left, right = ("<" if BOUNDS[bound.op].strict else "<=" for bound in (low, high))
        first = self.format_value(low.value, low.op == ">")
        last = self.format_value(high.value, high.op == "<=")
        return f"{first} {left} {subject} {right} {last}"

    def parse_threshold(self, text: str, column: ColumnSettings) -> float:
        try:
            seconds = to_seconds(text, "", self.is_time_of_day, column.in_utc)
        except ValueError:
            seconds = None
        if seconds is None:
            description, example = (
                ("times", "17:30") if self.is_time_of_day else ("dates", "2024-03-01")
            )
            raise ValueError(
                f"holds {description}, and {quote_text(text[:40])} is not one such as {example}."
            )
        return seconds

    def parse_conditions(self, predicates: Predicates, column: ColumnSettings) -> list[Condition]:
        """Convert `predicates` to conditions. A date without a time means the whole day."""
        if predicates[0][0] not in COMPARISONS:
            raise ValueError("is compared with one value at a time. Write a rule for each.")
        conditions = []
        for op, [text] in predicates:
            value = self.parse_threshold(text, column)
            bounds = [(op, value)]
            if re.fullmatch(r"\d{4}-\d\d-\d\d", text) and not self.is_time_of_day:
                if op == "!=":
                    raise ValueError("cannot exclude a day in one rule. Write a separate rule.")
                next_day = value + DAY
                day_bounds = {"<=": [("<", next_day)], ">": [(">=", next_day)]}
                bounds = (day_bounds | {"=": [(">=", value), ("<", next_day)]}).get(op, bounds)
            conditions += (
                Condition(column.name, cast(Op, bound_op), bound) for bound_op, bound in bounds
            )
        return conditions


class Time(Date):
    """Whole seconds since midnight, by the cell's own clock unless the column has `in_utc`."""

    options = ("format", "direction")
    is_time_of_day = True

    def format_value(self, value: float, with_time: bool = False) -> str:
        return super().format_value(min(max(value, 0), DAY - 1), True)[len("1970-01-01 ") :]


def _compute_month_start(months: int) -> float:
    year, month = divmod(months, 12)
    return (
        (datetime(year, month + 1, 1) - _EPOCH).total_seconds() if 0 < year < 10_000 else math.inf
    )
