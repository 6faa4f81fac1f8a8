"""The syntax tree of a formula, with its formatting and type checking."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ...core.errors import format_choices_hint, format_exact_number, quote_text
from ..column import Column

NAME_PATTERN = r"[^\W\d][\w.]*+"
"""The regex of a column name that needs no quotes in a formula."""

_NUMBER_KINDS, _DATE_KINDS = ("number", "range"), ("date",)
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


class FunctionSignature(NamedTuple):
    argument_kinds: tuple[str, ...]
    """The kinds that an argument may have."""
    min_arguments: int
    max_arguments: int
    result_kind: str = "number"


FUNCTIONS = {
    "abs": FunctionSignature(_NUMBER_KINDS, 1, 1),
    "min": FunctionSignature(_NUMBER_KINDS, 2, 20),
    "max": FunctionSignature(_NUMBER_KINDS, 2, 20),
    "days": FunctionSignature(_DATE_KINDS, 2, 2),
    "weekday": FunctionSignature(_DATE_KINDS, 1, 1, "category"),
    "month": FunctionSignature(_DATE_KINDS, 1, 1, "category"),
    "hour": FunctionSignature((*_DATE_KINDS, "time"), 1, 1),
    "count": FunctionSignature(("tags",), 1, 1),
}
CALENDAR_FUNCTIONS = ("weekday", "month", "hour")
"""These read a timestamp's own clock time: its instant plus its UTC offset.

The offset is that which the text states, or that of a typed column's time zone at the instant. It
is 0 for a timestamp that has none, and for an argument with `in_utc`. `days` subtracts instants.
"""
UTC = "utc"
_ARITHMETIC_SIGNATURE = FunctionSignature(_NUMBER_KINDS, 1, 2)
_HINT_BY_KIND = {
    "date": " Use days, weekday, month or hour.",
    "time": " Use hour.",
    "tags": " Use count.",
}


class Formula(NamedTuple):
    op: str
    """`column`, `number`, `negative`, an arithmetic operator, or a function name."""
    operands: tuple["Formula", ...] = ()
    name: str = ""
    value: float = 0.0
    in_utc: bool = False
    """Of a date column, written `utc(name)`: whether its UTC offset counts as 0."""

    def __str__(self) -> str:
        if self.op == "column":
            return (
                f"{UTC}({quote_formula_name(self.name)})"
                if self.in_utc
                else quote_formula_name(self.name)
            )
        if self.op == "number":
            return format_exact_number(self.value)
        if self.op in FUNCTIONS:
            return f"{self.op}({', '.join(map(str, self.operands))})"
        if self.op == "negative":
            return "-" + self.operands[0]._format_operand(3)
        precedence, (left, right) = _PRECEDENCE[self.op], self.operands
        return (
            f"{left._format_operand(precedence)} {self.op} {right._format_operand(precedence + 1)}"
        )

    def _format_operand(self, min_precedence: int) -> str:
        return f"({self})" if _PRECEDENCE.get(self.op, 3) < min_precedence else str(self)

    def walk(self) -> Iterator["Formula"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @property
    def column_names(self) -> list[str]:
        """The distinct columns that the formula reads."""
        return list(dict.fromkeys(node.name for node in self.walk() if node.op == "column"))

    def infer_input_kinds(self) -> dict[str, str | None]:
        """Map each input column to the only kind that its function accepts, or to None."""
        kinds = dict[str, str | None].fromkeys(self.column_names)
        for node in self.walk():
            if (
                node.op in FUNCTIONS
                and len(allowed_kinds := FUNCTIONS[node.op].argument_kinds) == 1
            ):
                kinds |= {
                    operand.name: allowed_kinds[0]
                    for operand in node.operands
                    if operand.op == "column"
                }
            if node.in_utc:
                kinds[node.name] = "date"
        return kinds

    def mark_utc_columns(self, names: Collection[str]) -> "Formula":
        """Return the formula whose calendar functions read just the columns `names` in UTC."""
        operands = (operand.mark_utc_columns(names) for operand in self.operands)
        if self.op in CALENDAR_FUNCTIONS:
            operands = (operand._replace(in_utc=operand.name in names) for operand in self.operands)
        return self._replace(operands=tuple(operands))

    def infer_result_kind(self, columns: Mapping[str, Column]) -> str:
        """Return the kind of the result. Raise ValueError if `columns` do not fit the formula."""
        if self.op == "number":
            return "number"
        if self.op == "column":
            if self.name not in columns:
                raise ValueError(
                    f"there is no column {quote_text(self.name)}. "
                    f"{format_choices_hint(self.name, columns)}"
                )
            kind = columns[self.name].kind or "category"
            if self.in_utc and kind != "date":
                raise ValueError(f"{UTC} takes the kind date, and {self.name} is of kind {kind}.")
            return kind
        signature = FUNCTIONS.get(self.op, _ARITHMETIC_SIGNATURE)
        for operand in self.operands:
            if (kind := operand.infer_result_kind(columns)) not in signature.argument_kinds:
                operation = self.op if self.op in FUNCTIONS else "arithmetic"
                raise ValueError(
                    f"{operation} takes the kind {signature.argument_kinds[0]}, "
                    f"and {operand} is of kind {kind}." + _HINT_BY_KIND.get(kind, "")
                )
        return signature.result_kind


def quote_formula_name(name: str) -> str:
    if re.fullmatch(NAME_PATTERN, name):
        return name
    return f"`{name}`" if name.isprintable() and "`" not in name else quote_text(name)
