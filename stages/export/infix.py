"""Build expression text with infix operators, whose syntax Python, SQL and FEEL share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

from ...model.data.formulas.evaluation import FormulaBackend


@dataclass(frozen=True)
class InfixExpression:
    text: str
    format_operand: Callable[[Any], str]
    """Formats another expression or a Python number."""
    is_atomic: bool = False
    """Whether the expression is a name or a literal, and so is cheap to repeat."""

    def __str__(self) -> str:
        return self.text

    def _apply_operator(self, template: str, other: Any) -> "InfixExpression":
        return InfixExpression(
            template.format(self, self.format_operand(other)), self.format_operand
        )

    __add__ = partialmethod(_apply_operator, "({0} + {1})")
    __sub__ = partialmethod(_apply_operator, "({0} - {1})")
    __rsub__ = partialmethod(_apply_operator, "({1} - {0})")
    __mul__ = partialmethod(_apply_operator, "({0} * {1})")
    __rmul__ = partialmethod(_apply_operator, "({1} * {0})")
    __truediv__ = partialmethod(_apply_operator, "({0} / {1})")
    __lt__ = partialmethod(_apply_operator, "({0} < {1})")
    __gt__ = partialmethod(_apply_operator, "({0} > {1})")


class TextBackend(FormulaBackend):
    """Translates a formula to source text, with its intermediate values as named steps."""

    null: str
    conditional_template: str
    """{1} if the condition {0} holds, and else {2}."""
    floor_template: str

    def __init__(self, step_prefix: str, format_number: Callable[[float], str]) -> None:
        self.step_prefix, self.format_number = step_prefix, format_number
        self.steps: dict[str, str] = {}
        """The name of each step by its expression, which may reference the earlier steps."""

    @abstractmethod
    def join_with_or(self, conditions: Sequence[Any]) -> str: ...

    def format_operand(self, value: Any) -> str:
        is_text = isinstance(value, InfixExpression | str)
        return str(value) if is_text else self.format_number(float(value))

    def build_expression(self, text: str, is_atomic: bool = False) -> InfixExpression:
        return InfixExpression(text, self.format_operand, is_atomic)

    def add_step(self, text: str) -> str:
        """Return the name of the step that computes `text`. Equal texts share a step."""
        return self.steps.setdefault(text, f"{self.step_prefix}{len(self.steps)}")

    def bind_value(self, value: InfixExpression) -> InfixExpression:
        return value if value.is_atomic else self.build_expression(self.add_step(value.text), True)

    def make_constant(self, value: float) -> InfixExpression:
        return self.build_expression(self.format_operand(value), is_atomic=True)

    def where(self, condition: Any, then: Any, otherwise: Any) -> InfixExpression:
        operands = map(self.format_operand, (condition, then, otherwise))
        return self.build_expression(self.conditional_template.format(*operands))

    def floor(self, value: InfixExpression) -> InfixExpression:
        return self.build_expression(self.floor_template.format(value))

    def compute_abs(self, value: InfixExpression) -> InfixExpression:
        return self.build_expression(f"abs({value})")

    def mask_result(self, conditions: Sequence[Any], value: Any) -> InfixExpression:
        return self.where(self.join_with_or(conditions), self.null, value)


def format_scaling(
    value: str, factor: float, divisor: float, format_literal: Callable[[float], str]
) -> str:
    """Return the expression `value * factor / divisor`, without any operand that is 1."""
    operations = (("*", factor), ("/", divisor))
    return value + "".join(
        f" {operator} {format_literal(operand)}" for operator, operand in operations if operand != 1
    )
