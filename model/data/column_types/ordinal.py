"""The `ordinal` column kind: labels with a declared order."""

from ...core.errors import format_choices_hint, quote_text
from ..condition import BOUNDS, COMPARISONS, Condition
from .base import ColumnSettings, Kind, Predicates


class Ordinal(Kind):
    options = ("levels", "direction")
    ordered = True

    def format_predicate(self, condition: Condition, column: ColumnSettings) -> str:
        """Format a contiguous range of levels by its endpoints, and other sets as a list."""
        if self.should_list_values(condition, column):
            return super().format_predicate(condition, column)
        values, levels = condition.values, column.levels
        if values[0] == levels[0]:
            return f"is at most {quote_text(values[-1])}"
        if values[-1] == levels[-1]:
            return f"is at least {quote_text(values[0])}"
        return f"is from {quote_text(values[0])} to {quote_text(values[-1])}"

    def should_list_values(self, condition: Condition, column: ColumnSettings) -> bool:
        values, levels = condition.values, column.levels
        if condition.op != "in" or len(values) < 2 or values[0] not in levels:
            return True
        start = levels.index(values[0])
        return levels[start : start + len(values)] != values

    def parse_conditions(self, predicates: Predicates, column: ColumnSettings) -> list[Condition]:
        if predicates[0][0] not in BOUNDS:
            return super().parse_conditions(predicates, column)
        indices, levels = range(len(column.levels)), column.levels
        for op, [bound] in predicates:
            if bound not in levels:
                raise ValueError(
                    f"has no level {quote_text(bound)}. {format_choices_hint(bound, levels)}"
                )
            indices = [index for index in indices if COMPARISONS[op](index, levels.index(bound))]
        if not indices:
            raise ValueError("has no level that passes this test.")
        return [Condition(column.name, "in", None, tuple(levels[index] for index in indices))]
