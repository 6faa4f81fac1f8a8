"""Format conditions as SQL over the parsed cells and the derived columns."""

from collections.abc import Iterable, Sequence
from functools import cache

from ....model import Column, Condition, RuleSet
from ....model.core.sentinels import list_typical_codes
from ....model.data.condition import COMPARISONS, split_sentinels
from ....model.evaluation.prediction import get_code_limits
from ....model.evaluation.undefined_values import list_needed_outputs
from .cells import CellReader
from .dates import compare_date
from .formulas import FormulaTranslator
from .reading import has_tag, list_known_tags, measure_occurrences

_MAX_FLAT_CONDITION_COUNT = 200  # longer rules are grouped, to limit expression depth


class ConditionBuilder:
    """Formats conditions, and adds the intermediate values that they need to `cells`."""

    def __init__(self, cells: CellReader, rules: RuleSet) -> None:
        self.cells, self.dialect, self.rules = cells, cells.dialect, rules
        self.all_columns = {column.name: column for column in rules.columns} | cells.columns
        self.get_value = cache(self._build_value)
        self.get_condition = cache(self.format_condition)  # a tree's rules repeat their conditions

    def _build_value(self, name: str) -> str:
        """Return the expression for the column `name` that the rules' conditions reference."""
        if name in self.rules.formulas:
            translator = FormulaTranslator(self.cells.calc_layers, name, self.read_operand)
            return self.cells.calc_layers.bind_expression(
                name, "", translator.translate(self.rules.formulas[name])
            )
        if (column := self.cells.columns[name]).is_temporal:
            return self.cells.read_date(
                column, is_local=column.kind == "time" and not column.in_utc
            )
        return self.cells.format_reference("cell", name)

    def format_conjunction(self, conditions: tuple[Condition, ...]) -> str:
        expressions = list(map(self.get_condition, conditions))
        if len(expressions) > _MAX_FLAT_CONDITION_COUNT:
            return self.dialect.join_terms("AND", expressions)
        return "\n     AND ".join(expressions) or "1 = 1"

    def format_condition(self, condition: Condition) -> str:
        """Return SQL that is true where `condition` matches, and else false or null."""
        dialect, op, cell = self.dialect, condition.op, self.get_value(condition.column)
        if op in ("missing", "present"):
            sql = f"{cell} IS {'NOT ' if op == 'present' else ''}NULL"
        elif op in COMPARISONS:
            sql = self.compare_column(condition.column, op, condition.value)
        elif op in ("in", "not in"):
            sql = dialect.is_in(cell, condition.values, op == "not in")
        else:
            sql = has_tag(dialect, self.cells.columns[condition.column], cell, condition.value)
            sql = sql if op == "has" else f"NOT ({sql})"
        included, excluded = split_sentinels(
            [condition], self.all_columns[condition.column].sentinel_codes
        )
        if excluded:
            sql = f"({sql} AND NOT ({self.match_sentinels(condition.column, excluded)}))"
        if included:
            sql = f"({sql} OR {self.match_sentinels(condition.column, included)})"
        return f"({sql} OR {cell} IS NULL)" if condition.or_missing else sql

    def compare_column(self, name: str, op: str, threshold: float) -> str:
        """Compare the column `name` with `threshold`, which for a date is in seconds."""
        dialect, column, value = self.dialect, self.all_columns[name], self.get_value(name)
        if column.is_temporal:
            return compare_date(dialect, column, value, op, threshold)
        return f"{value} {'<>' if op == '!=' else op} {dialect.format_number(threshold)}"

    def match_sentinels(self, name: str, codes: Iterable[float]) -> str:
        return self.dialect.join_terms(
            "OR", [self.compare_column(name, "=", code) for code in codes]
        )

    def match_typical_codes(self, name: str, limits: Sequence[float]) -> list[str]:
        """Return conditions, any of which holds where `find_typical_codes` is true."""
        dialect, (column, value) = self.dialect, self.read_operand(name)
        if column.is_temporal:
            return [
                compare_date(dialect, column, value, ">=" if limit > 0 else "<=", limit)
                for limit in limits
            ]
        return [f"{value} IN ({', '.join(map(dialect.format_number, list_typical_codes(limits)))})"]

    def read_operand(self, name: str, is_local: bool = False) -> tuple[Column, str]:
        """Return the column `name` and its value in a formula, where a sentinel is NULL.

        With `is_local`, a date's value is its own clock time.
        """
        column = self.all_columns[name]
        is_local = is_local and column.kind == "date"
        value = self.cells.read_date(column, is_local) if is_local else self.get_value(name)
        if column.sentinels:
            masked = self.dialect.build_case(
                [(self.match_sentinels(name, column.sentinel_codes), self.dialect.null)], value
            )
            value = self.cells.calc_layers.bind_expression(name, "masked", masked)
        return column, value

    def format_unfamiliar_flag(self) -> str:
        """Return SQL that is 1 for a value or a missing cell unseen in training, and else 0."""
        dialect = self.dialect
        conditions = []
        for name, column in self.cells.columns.items():
            cell = self.get_value(name)
            if not column.has_missing:
                conditions.append(dialect.is_null(cell))
            if column.numeric and (limits := get_code_limits(self.rules).get(name)):
                conditions += self.match_typical_codes(name, limits)
            if column.withheld_values:
                continue
            if column.kind == "tags":
                # The known tags must account for the entire length of the cell.
                tag_lengths = [
                    measure_occurrences(dialect, cell, tag) for tag in list_known_tags(column)
                ]
                conditions.append(
                    f"{dialect.length(cell)} > {dialect.join_terms('+', tag_lengths)}"
                )
            elif not column.numeric:
                conditions.append(dialect.is_in(cell, column.values, negated=True))
        for fitted, [column] in list_needed_outputs(self.rules):
            undefined = [f"{self.get_value(column.name)} IS NULL"]
            if column.missing_only_from_inputs:
                undefined += (f"{self.read_operand(c.name)[1]} IS NOT NULL" for c in fitted.inputs)
            if column.missing_only_from_inputs or not column.has_missing:
                conditions.append(dialect.join_terms("AND", undefined))
        whens = "".join(f"    WHEN {condition} THEN 1\n" for condition in conditions)
        return f"CASE\n{whens}    ELSE 0\n  END" if conditions else "0"
