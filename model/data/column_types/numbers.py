"""The `number` and `range` column kinds, parsed to floats and compared with thresholds."""

import math
import re
from typing import Any, cast

from ...core.errors import format_exact_number, quote_text
from ...core.thresholds import choose_threshold
from ..condition import BOUNDS, COMPARISONS, Condition, Op
from ..parsing.scalars import (
    DURATIONS,
    get_duration_grammar,
    number_grammar,
    to_duration,
    to_midpoint,
    to_number,
)
from .base import ColumnSettings, Kind, Predicates


class Number(Kind):
    options = ("cuts", "unit", "direction", "sentinels")
    ops = tuple(COMPARISONS)
    ordered = True
    python = """\
if column.kind == "number":
    return to_number(column.renames.get(to_text(cell), cell), column.decimal, column.unit)"""
    python_needs = (number_grammar, get_duration_grammar, to_duration, to_number)

    def parse_number(self, cell: Any, column: ColumnSettings) -> float | None:
        """Parse `cell`. Return None if it is missing, and raise ValueError if it is invalid."""
        return to_number(cell, column.decimal, column.unit)

    def choose_threshold(self, below: float, above: float, is_integer: bool) -> float:
        """Return a round threshold in [`below`, `above`). `is_integer` describes the column."""
        return choose_threshold(below, above, is_integer)

    def normalize_condition(self, condition: Condition) -> Condition:
        """Return a learned `condition` in its canonical form, which the same values satisfy."""
        return condition

    def format_value(self, value: float) -> str:
        return format_exact_number(value)

    def format_predicate(self, condition: Condition, column: ColumnSettings) -> str:
        verb = {"=": "is", "!=": "is not"}.get(condition.op, condition.op)
        return f"{verb} {format_exact_number(condition.value)}" + (
            f" {column.unit}" if column.unit in DURATIONS else ""
        )

    def format_interval(self, subject: str, low: Condition, high: Condition) -> str:
        """Format a lower and an upper bound as one clause: `10 <= x < 20`."""
        left, right = ("<" if BOUNDS[bound.op].strict else "<=" for bound in (low, high))
        return (
            f"{format_exact_number(low.value)} {left} {subject} {right} "
            f"{format_exact_number(high.value)}"
        )

    def parse_conditions(self, predicates: Predicates, column: ColumnSettings) -> list[Condition]:
        op, values = predicates[0]
        if op == "not in":
            predicates = [("!=", [value]) for value in values]
        elif op == "in" and len(values) == 1:
            predicates = [("=", values)]
        elif op not in COMPARISONS:
            raise ValueError(
                "holds numbers, which are compared one at a time. Write a rule for each, use "
                "`between`, or if they are codes give the column the kind `category`."
            )
        return [
            Condition(column.name, cast(Op, op), self.parse_threshold(value, column))
            for op, [value] in predicates
        ]

    def parse_threshold(self, text: str, column: ColumnSettings) -> float:
        """Parse a number in a rule, which uses a decimal point regardless of `column.decimal`."""
        currency = re.search("[$€£¥₹]", text)
        unit = currency[0] if currency else column.unit
        # A printed threshold has no comma, and never ends in a zero after its point.
        if column.decimal == "," and re.search(r"[0-9](,[0-9]{3}|\.[0-9]{2}0)(?![0-9])", text):
            raise ValueError(
                f"has decimal commas, so {quote_text(text)} is ambiguous. Write it with "
                "no thousands separator, and with a decimal point."
            )
        try:
            number = to_number(text, ".", unit)
        except ValueError:
            number = None
        if number is None or not math.isfinite(number):
            advice = "Write it as the column has it, without %." if "%" in text else ""
            advice = advice or ("Write decimals with a point." if "," in text else "")
            raise ValueError(
                f"holds numbers, and {quote_text(text[:40])} is not a number. {advice}".strip()
            )
        return number


class Range(Number):
    options = ("cuts", "unit", "direction")
    is_single_valued = False
    python = """\
if column.kind == "range":
    return to_midpoint(column.renames.get(to_text(cell), cell), column.decimal, column.unit)"""
    python_needs = (*Number.python_needs, to_midpoint)

    def parse_number(self, cell: Any, column: ColumnSettings) -> float | None:
        return to_midpoint(cell, column.decimal, column.unit)

    def format_subject(self, name: str) -> str:
        return f"midpoint of {name}"
