"""Translate each derived column to a function body in the exported Python module."""

from collections.abc import Sequence
from typing import Any

from ....model import Column, RuleSet
from ....model.data.formulas.evaluation import evaluate_formula
from ..infix import InfixExpression, TextBackend


def build_formula_body(rules: RuleSet, name: str) -> list[str]:
    """Return the source lines that compute the derived column `name` from `row`."""
    backend = _PythonBackend(rules.inputs)
    result = evaluate_formula(rules.formulas[name], backend)
    return [*(f"{step}: Any = {text}" for text, step in backend.steps.items()), f"return {result}"]


class _PythonBackend(TextBackend):
    null, conditional_template, floor_template = "None", "({1} if {0} else {2})", "({0} // 1)"

    def __init__(self, inputs: Sequence[Column]) -> None:
        super().__init__("v", repr)
        self.inputs = {column.name: column for column in inputs}

    def join_with_or(self, conditions: Sequence[Any]) -> str:
        return " or ".join(map(str, conditions))

    def load_column(self, name: str) -> tuple[InfixExpression, str]:
        cell, column = self.add_step(f"_read_value(row, {name!r})"), self.inputs.get(name)
        is_missing = f"{cell} is None"
        if column and column.sentinels:
            is_missing += f" or {cell} in SENTINELS[{name!r}]"
        value = f"len({cell} - {{None}})" if column and column.is_multivalued else cell
        return self.build_expression(value), is_missing

    def get_utc_offset(self, name: str) -> str | int:
        return f"_read_utc_offset(row, {name!r})" if self.inputs[name].kind == "date" else 0

    def select_label(
        self, conditions: Sequence[Any], index: InfixExpression, names: Sequence[str]
    ) -> InfixExpression:
        return self.mask_result(conditions, f"{names!r}[int({index})]")
