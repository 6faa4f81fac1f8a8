"""Build a decision table's input clauses, whose expressions parse cells and compute formulas."""

from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from ....model import Column, RuleSet
from ....model.core.names import format_name
from ....model.data.formulas.evaluation import evaluate_formula
from ....model.data.parsing.scalars import DURATIONS
from ....model.rules.expression import Expression
from ....model.syntax.conditions import find_unused_suffix
from ..infix import InfixExpression, TextBackend
from ..sql.language import build_identifiers
from ..sql.reading import (
    count_tags,
    get_typed_labels,
    invert_renames,
    read_group,
    read_label,
    read_number,
    read_tags,
    select_typed_renames,
)
from .dmn_dates import read_date, read_duration, read_utc_offset
from .feel import FEEL, INVALID_NUMBER, INVALID_TEXT, RESERVED_NAMES, to_feel_name


class InputClause(NamedTuple):
    label: str
    type: str
    expression: str
    allowed_values: str = ""


def build_input_names(rules: RuleSet, expression: Expression) -> dict[str, str]:
    """Map each source column's name to its FEEL variable."""
    # Only a numeric prediction calls `decimal`, so in other models an input may shadow it.
    reserved = RESERVED_NAMES | (
        {"decimal"} if expression.prediction.value_type is float else set()
    )
    if rules.formulas or any(column.is_temporal for column in rules.inputs):
        reserved |= {"floor", "abs"}
    names = (name for column in rules.inputs for name in column.sources)
    return build_identifiers(names, lambda name: to_feel_name(name, reserved))


class InputBuilder:
    def __init__(self, rules: RuleSet, variables: dict[str, str], clean_inputs: bool) -> None:
        """`variables` is the result of `build_input_names`."""
        self.rules, self.variables, self.clean_inputs = rules, variables, clean_inputs

    def build_clause(self, column: Column) -> InputClause:
        label = format_name(column.name)
        if formula := self.rules.formulas.get(column.name):
            label += f" = {formula}"
        if column.is_temporal:
            label += f", in seconds since {'1970' if column.kind == 'date' else 'midnight'}"
        expression = (
            _ContextBuilder(self).format_context(column)
            if formula or column.is_temporal
            else self.read_cell(column)
        )
        sentinel = _format_invalid_sentinel(column)
        allowed_values = f"not({sentinel})" if sentinel in expression else ""
        return InputClause(label, _get_feel_type(column), expression, allowed_values)

    def _can_be_text(self, column: Column) -> bool:
        """Return whether a number in `column` may arrive as text with its unit, as in training."""
        return bool(column.unit) and not self.clean_inputs

    def get_data_type(self, column: Column) -> str:
        may_be_typed = any(get_typed_labels(column)) and not self.clean_inputs
        return (
            "Any"
            if column.is_temporal or column.group or may_be_typed or self._can_be_text(column)
            else _get_feel_type(column)
        )

    def read_cell(self, column: Column) -> str:
        if column.group:
            names = [self.variables[source] for source in column.sources]
            texts = [
                f'if {name} = null then "" else {FEEL.trim_spaces(f"string({name})")}'
                for name in names
            ]
            cells = {source: f"trimmed[{index}]" for index, source in enumerate(column.sources, 1)}
            return (
                f"{{trimmed: [{', '.join(texts)}], read: {read_group(FEEL, column, cells)}}}.read"
            )
        variable = self.variables[column.name]
        if self.clean_inputs and column.kind != "tags":
            return variable
        if column.numeric:
            branches = [
                (f"{variable} = {FEEL.format_number(old)}", FEEL.format_optional_number(new))
                for old, new in select_typed_renames(column).items()
            ]
            if self._can_be_text(column):
                value = read_number(FEEL, column, "trimmed", INVALID_NUMBER)
                if column.unit in DURATIONS:
                    value = read_duration(column, "trimmed", value)
                parsed = f"{{trimmed: {FEEL.trim_spaces(variable)}, read: {value}}}.read"
                branches.insert(0, (f"{variable} instance of string", parsed))
            return FEEL.build_case(branches, variable)
        value = (read_tags if column.kind == "tags" else read_label)(FEEL, column, "trimmed")
        trimmed = FEEL.trim_spaces(_convert_to_text(column, variable))
        parsed = f"{{trimmed: {trimmed}, read: {value}}}.read"
        return f"if {variable} = null then null else {parsed}"


class _ContextBuilder(TextBackend):
    """Computes a date or a derived column in a FEEL context, with one entry for each step."""

    null, conditional_template, floor_template = "null", "(if {0} then {1} else {2})", "floor({0})"

    def __init__(self, inputs: InputBuilder) -> None:
        suffix = find_unused_suffix([f"step{n}" for n in range(1000)], inputs.variables.values())
        super().__init__("step" + suffix, FEEL.format_number)
        self.inputs, self.formulas = inputs, inputs.rules.formulas
        self.columns = {c.name: c for c in (*inputs.rules.columns, *inputs.rules.inputs)}
        self.invalid_checks: list[str] = []
        self.get_value = cache(self._build_value)

    def format_context(self, column: Column) -> str:
        value = self.get_value(column.name)
        failure = (self.join_with_or(self.invalid_checks), _format_invalid_sentinel(column))
        entries = "".join(f"{name}: {text}, " for text, name in self.steps.items())
        return f"{{{entries}read: {FEEL.build_case([failure], value)}}}.read"

    def _build_value(self, name: str) -> str:
        if name in self.formulas:
            return self.add_step(str(evaluate_formula(self.formulas[name], self)))
        if (column := self.columns[name]).is_temporal:
            value = read_date(self, column, self._read_text(name))
        else:
            value = self.add_step(self.inputs.read_cell(column))
        self.invalid_checks.append(f"{value} = {_format_invalid_sentinel(column)}")
        return value

    def _read_text(self, name: str) -> str:
        variable = self.inputs.variables[name]
        text = FEEL.trim_spaces(f"string({variable})")
        return self.add_step(FEEL.build_case([(FEEL.is_null(variable), '""')], text))

    def join_with_or(self, conditions: Sequence[Any]) -> str:
        return FEEL.join_terms("or", list(map(str, conditions)))

    def load_column(self, name: str) -> tuple[InfixExpression, str]:
        column, cell = self.columns[name], self.get_value(name)
        value = count_tags(FEEL, column, cell) if column.is_multivalued else cell
        missing_tests = [FEEL.is_null(cell)]
        if column.sentinels:
            missing_tests.append(FEEL.is_in_numbers(cell, column.sentinel_codes))
        return self.build_expression(value), self.join_with_or(missing_tests)

    def get_utc_offset(self, name: str) -> str | int:
        column = self.columns[name]
        return 0 if column.kind == "time" else read_utc_offset(self, column, self._read_text(name))

    def select_label(
        self, conditions: Sequence[Any], index: InfixExpression, names: Sequence[str]
    ) -> InfixExpression:
        branches = [(f"{index} = {i}", FEEL.format_string(name)) for i, name in enumerate(names)]
        missing_branch = (self.join_with_or(conditions), FEEL.null)
        return self.build_expression(FEEL.build_case([missing_branch, *branches], FEEL.null))


def _convert_to_text(column: Column, variable: str) -> str:
    """Convert a label column's `variable` to text. A boolean or number gets its training text."""
    booleans, numbers = get_typed_labels(column)
    labels_by_type = {
        "boolean": {str(boolean).lower(): label for boolean, label in booleans.items()},
        "number": {f"{Decimal(str(number)):f}": label for number, label in numbers.items()},
    }
    raw_texts = {new: old_texts[0] for new, old_texts in invert_renames(column.renames).items()}
    text, lookups = f"string({variable})", []
    for type_name, labels in labels_by_type.items():
        # A lookup, since one `if` per label would nest too deeply. The last pair always matches.
        if pairs := [
            f"[{k}, {FEEL.format_string(raw_texts.get(v, v))}]" for k, v in labels.items()
        ]:
            lookup = f"[{', '.join(pairs)}, [{variable}, {text}]][item[1] = {variable}][1][2]"
            lookups.append((f"{variable} instance of {type_name}", lookup))
    return FEEL.build_case(lookups, text) if lookups else variable


def _get_feel_type(column: Column) -> str:
    return "number" if column.numeric else "string"


def _format_invalid_sentinel(column: Column) -> str:
    return INVALID_NUMBER if column.numeric else FEEL.format_string(INVALID_TEXT)
