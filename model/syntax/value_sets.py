"""Name large sets of labels, so that each is printed once, after the rules that use it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from string import ascii_uppercase
from typing import NamedTuple

from ..core.errors import format_count, quote_text
from ..core.formatting import LINE_WIDTH, measure_width
from ..data.column import Column
from ..data.condition import Condition
from ..rules.base_rule_set import BaseRuleSet

# A set is named only if it exceeds both limits. A few values read better inline, however long.
_MAX_INLINE_WIDTH = 80
_MAX_INLINE_COUNT = 3
_INDENT = "  "


class NamedSet(NamedTuple):
    name: str
    values: tuple[str, ...]

    def format_title(self) -> str:
        """Return text such as `A (499 values)`."""
        return f"{self.name} ({format_count(len(self.values), 'value')})"

    def format_predicate(self, op: str) -> str:
        """Return the predicate of a condition on this set. `op` is `in` or `not in`."""
        return f"is {op} set {self.format_title()}"

    def format_values(self) -> str:
        return ", ".join(map(quote_text, self.values))

    def wrap_values(self) -> list[str]:
        """Wrap `format_values` between values, into lines that fit `LINE_WIDTH` when indented."""
        lines: list[list[str]] = []
        remaining_width = 0
        for text in map(quote_text, self.values):
            text_width = measure_width(text) + len(", ")
            if text_width > remaining_width:
                lines.append([])
                remaining_width = LINE_WIDTH - len(_INDENT)
            lines[-1].append(text)
            remaining_width -= text_width
        return ",\n".join(map(", ".join, lines)).split("\n")


class SetRegistry:
    """Names each set on first use. Sets with the same members share a name."""

    def __init__(
        self, columns: Iterable[Column], user_names: Mapping[frozenset[str], str] = {}
    ) -> None:
        self._columns = {column.name: column for column in columns}
        # An edited model file may give two sets the same name; only the last set keeps it.
        by_name = {name.casefold(): members for members, name in user_names.items()}
        self._user_names = {members: user_names[members] for members in by_name.values()}
        self._unused_names = (name for name in _generate_names() if name.casefold() not in by_name)
        self._sets: dict[frozenset[str], NamedSet] = {}

    def get_sets(self) -> list[NamedSet]:
        """Return the sets named so far, in order of naming."""
        return list(self._sets.values())

    def name_values(self, values: tuple[str, ...]) -> NamedSet | None:
        """Return the named set of `values`, or None if they are to be printed inline."""
        members = frozenset(values)
        if members not in self._sets:
            name = self._user_names.get(members)
            if not name and not _is_large(values):
                return None
            self._sets[members] = NamedSet(name or next(self._unused_names), values)
        return self._sets[members]

    def name_condition(self, condition: Condition) -> NamedSet | None:
        """Return the set that `condition` refers to, or None if it is to be printed inline."""
        if not condition.values:
            return None
        column = self._columns[condition.column]
        if (
            column.kind_handler.should_list_values(condition, column)
            or frozenset(condition.values) in self._user_names
        ):
            return self.name_values(condition.values)
        return None

    def name_conditions(self, conditions: Iterable[Condition]) -> list[NamedSet]:
        """Return the distinct sets that `conditions` refer to."""
        # Deduplicate by identity: the rules of a tree share condition objects.
        distinct = {id(condition): condition for condition in conditions if condition.values}
        used_names = {
            named_set.name for named_set in map(self.name_condition, distinct.values()) if named_set
        }
        return [named_set for named_set in self._sets.values() if named_set.name in used_names]


def _is_large(values: tuple[str, ...]) -> bool:
    if len(values) <= _MAX_INLINE_COUNT:
        return False
    return measure_width(", ".join(map(quote_text, values[:_MAX_INLINE_WIDTH]))) > _MAX_INLINE_WIDTH


def _generate_names() -> Iterator[str]:
    """Yield A to Z, then A2 to Z2, and so on. Two-letter names could spell a keyword."""
    for cycle in count(1):
        yield from (letter + (str(cycle) if cycle > 1 else "") for letter in ascii_uppercase)


def register_rule_sets(rules: BaseRuleSet) -> SetRegistry:
    """Return a registry of the rules' sets. All output formats use it, so set names agree."""
    registry = SetRegistry(rules.columns, rules.set_names)
    registry.name_conditions(condition for rule in rules.rules for condition in rule.conditions)
    return registry


def define_sets(sets: Iterable[NamedSet]) -> list[str]:
    """Return the lines that define `sets`, with an empty line before each definition."""
    return [
        line
        for named_set in sets
        for line in (
            "",
            f"Set {named_set.format_title()}:",
            *(_INDENT + text for text in named_set.wrap_values()),
        )
    ]
