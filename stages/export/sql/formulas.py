"""Translate a formula to SQL that gives the same results as `evaluate_formula`.

A missing or undefined operand is NULL, which every operator propagates, and dates have the
database's own types. `evaluate_formula` masks operands and counts seconds, so it is not used here.
"""

from collections.abc import Callable
from functools import partial, reduce

from ....model import Column
from ....model.data.formulas.evaluation import (
    MAX_MAGNITUDE,
    MONTHS,
    ROUNDING,
    WEEKDAYS,
    get_min_divisor,
)
from ....model.data.formulas.expression import CALENDAR_FUNCTIONS, Formula
from ....model.data.parsing.dates import DAY
from .layers import QueryLayers
from .reading import count_tags


class FormulaTranslator:
    def __init__(
        self, layers: QueryLayers, name: str, read_column: Callable[[str, bool], tuple[Column, str]]
    ) -> None:
        """Intermediate values go into `layers`, named after the derived column `name`.

        `read_column` returns the column of a name, and a reference to its value. Its second
        argument selects a date's own clock time instead of UTC.
        """
        self.dialect, self.layers, self.read_column = layers.dialect, layers, read_column
        self.bind = partial(layers.bind_expression, name)

    def translate(self, formula: Formula) -> str:
        dialect, dates = self.dialect, self.dialect.dates
        if formula.op == "weekday":
            return self._select_name(dates.weekday, formula, (WEEKDAYS[-1], *WEEKDAYS[:-1]), 0)
        if formula.op == "month":
            return self._select_name(dates.month, formula, MONTHS, 1)
        if formula.op == "hour":  # an integer, which needs no rounding
            return self._translate_number(formula)
        result = self._bind_number(formula)
        magnitude = dialect.absolute(result)
        branches = []
        for limit, multiplier in ROUNDING:
            scale = _format_power(multiplier)
            rounded = f"{dialect.floor(f'{result} * {scale} + 0.5')} / {scale}"
            branches.append((f"{magnitude} < {_format_power(limit)}", rounded))
        branches.append((f"{magnitude} <= {_format_power(MAX_MAGNITUDE)}", result))
        return dialect.build_case(branches, dialect.null)

    def _select_name(
        self, template: str, formula: Formula, names: tuple[str, ...], start: int
    ) -> str:
        cases = (
            f"WHEN {number} THEN {self.dialect.format_string(name)}"
            for number, name in enumerate(names, start)
        )
        return f"CASE {template.format(*self._read_arguments(formula))} {' '.join(cases)} END"

    def _read_arguments(self, formula: Formula) -> list[str]:
        is_local = formula.op in CALENDAR_FUNCTIONS and not formula.operands[0].in_utc
        return [self.read_column(operand.name, is_local)[1] for operand in formula.operands]

    def _bind_number(self, formula: Formula) -> str:
        """Like `_translate_number`, for an operand that is referenced more than once."""
        value = self._translate_number(formula)
        return value if formula.op in ("number", "column") else self.bind("raw", value)

    def _translate_number(self, formula: Formula) -> str:
        dialect, dates, operands = self.dialect, self.dialect.dates, formula.operands
        match formula.op:
            case "number":
                return dialect.as_floating_point(dialect.format_number(formula.value))
            case "column":
                value = self.read_column(formula.name, False)[1]
                is_finite = f"{dialect.absolute(value)} <= {_format_power(MAX_MAGNITUDE)}"
                finite = dialect.build_case([(is_finite, value)], dialect.null)
                return self.layers.bind_expression(formula.name, "finite", finite)
            case "+" | "-" | "*":
                return "(" + f" {formula.op} ".join(map(self._translate_number, operands)) + ")"
            case "/":
                dividend = self._translate_number(operands[0])
                divisor = self._bind_number(operands[1])
                limit = dialect.format_float(get_min_divisor(operands[1]))
                is_nonzero = f"{dialect.absolute(divisor)} >= {limit}"
                return f"({dividend} / {dialect.build_case([(is_nonzero, divisor)], dialect.null)})"
            case "negative":
                return f"(0 - {self._translate_number(operands[0])})"
            case "abs":
                return dialect.absolute(self._translate_number(operands[0]))
            case "min" | "max":
                # LEAST and GREATEST skip NULL in some databases.
                def select_extreme(left: str, right: str) -> str:
                    values = (left, right) if formula.op == "min" else (right, left)
                    conditions = (f"{left} <= {right}", f"{left} > {right}")
                    branches = list(zip(conditions, values, strict=True))
                    return self.bind(formula.op, dialect.build_case(branches, dialect.null))

                return reduce(select_extreme, map(self._bind_number, operands))
            case "days":
                seconds = dates.seconds_between.format(*self._read_arguments(formula))
                return f"({dialect.as_floating_point(seconds)} / {DAY})"
            case "hour":
                return dialect.as_floating_point(dates.hour.format(*self._read_arguments(formula)))
            case _:
                assert formula.op == "count", formula.op
                return count_tags(dialect, *self.read_column(operands[0].name, False))


def _format_power(power_of_ten: float) -> str:
    """Return a literal such as `1e9`."""
    return f"{power_of_ten:.0e}".replace("e+0", "e").replace("e+", "e")
