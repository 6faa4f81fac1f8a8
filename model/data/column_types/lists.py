"""The multi-valued column kinds: `one-of`, `weighted` and `tags`."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ...core.errors import quote_text
from ..condition import Condition
from ..parsing.scalars import to_items, to_tags, to_votes
from .base import ColumnSettings, Kind, Predicates

WeightedValues = list[tuple[str, float]]


class ListKind(Kind, ABC):
    options = ("separator", "options")

    @abstractmethod
    def parse_items(self, cell: Any, column: ColumnSettings) -> WeightedValues:
        """Return the (value, weight) pairs of `cell` before renaming, or raise ValueError."""

    @abstractmethod
    def compute_fractions(
        self, items: WeightedValues, renames: Mapping[str, str]
    ) -> dict[str, float]:
        """Return the fraction of the row that has each value, after applying `renames`."""


class OneOf(ListKind):
    uncertain = True
    is_single_valued = False
    has_weights = False
    python = """\
if column.kind in ("one-of", "weighted"):
    return to_votes(cell, column.separator, column.kind == "weighted", column.options)"""
    python_needs = (to_items, to_votes)

    def parse_items(self, cell: Any, column: ColumnSettings) -> WeightedValues:
        return to_votes(cell, column.effective_separator, self.has_weights, column.options)

    def compute_fractions(
        self, items: WeightedValues, renames: Mapping[str, str]
    ) -> dict[str, float]:
        total = sum(weight for _, weight in items)
        merged = defaultdict[str, float](float)
        for value, weight in items:
            merged[renames.get(value, value)] += weight / total
        return merged


class Weighted(OneOf):
    has_weights = True


class Tags(ListKind):
    options = (*ListKind.options, "group")
    ops = ("has", "lacks")
    separator = ";"
    python = """\
if column.kind == "tags":
    tags = to_tags(cell, column.separator, column.options)
    return None if tags is None else frozenset(_label(tag, column) for tag in tags)"""
    python_needs = (to_items, to_tags)

    def parse_items(self, cell: Any, column: ColumnSettings) -> WeightedValues:
        return [
            (tag, 1.0) for tag in to_tags(cell, column.effective_separator, column.options) or ()
        ]

    def compute_fractions(
        self, items: WeightedValues, renames: Mapping[str, str]
    ) -> dict[str, float]:
        return dict.fromkeys(filter(None, (renames.get(tag, tag) for tag, _ in items)), 1.0)

    def format_predicate(self, condition: Condition, column: ColumnSettings) -> str:
        return f"{condition.op} {quote_text(condition.value)}"

    def parse_conditions(self, predicates: Predicates, column: ColumnSettings) -> list[Condition]:
        op, values = predicates[0]
        if op not in ("has", "lacks"):
            raise ValueError("holds tags, so test it with `has` or `lacks`.")
        return [Condition(column.name, op, values[0])]
