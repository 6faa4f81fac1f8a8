"""The base class of column kinds. It implements `category`: one unordered label per cell."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ...core.errors import quote_text
from ..condition import Condition


class ColumnSettings(Protocol):
    """The attributes of a column that a kind reads."""

    name: str
    levels: tuple[str, ...]
    options: tuple[str, ...]
    unit: str
    format: str
    first_year: int | None
    in_utc: bool

    @property
    def decimal(self) -> str: ...

    @property
    def effective_separator(self) -> str: ...


Predicates = Sequence[tuple[str, Sequence[str]]]
"""The (operator, values) pairs of one parsed clause: one pair, or two for an interval."""


class Kind:
    options: tuple[str, ...] = ()
    """The column options that this kind accepts, besides those common to all kinds."""
    ops: tuple[str, ...] = ("in", "not in")
    """The operators of its conditions, besides `missing` and `present`."""
    ordered = False
    uncertain = False
    """Whether a cell lists possible values, of which exactly one is true."""
    is_single_valued = True
    """Whether a cell is exactly one value or one set of tags. SQL and DMN support no others."""
    separator = ","
    python = ""
    """The source with which an exported module parses `cell`; empty for a plain label."""
    python_needs: tuple[Callable[..., Any], ...] = ()
    """The functions that `python` calls. The export copies their source."""

    def format_subject(self, name: str) -> str:
        """Return the grammatical subject of a condition on the column `name`."""
        return name

    def format_predicate(self, condition: Condition, column: ColumnSettings) -> str:
        """Return the text of `condition` that follows its subject."""
        if len(condition.values) == 1:
            return f"{'is' if condition.op == 'in' else 'is not'} {quote_text(condition.values[0])}"
        values = ", ".join(map(quote_text, condition.values))
        return f"is {'one' if condition.op == 'in' else 'none'} of {values}"

    def should_list_values(self, condition: Condition, column: ColumnSettings) -> bool:
        """Return whether `format_predicate` lists each of `condition.values`."""
        return True

    def parse_conditions(self, predicates: Predicates, column: ColumnSettings) -> list[Condition]:
        """Convert `predicates` to conditions; the inverse of `format_predicate`.

        The message of a ValueError is worded to follow the column's name.
        """
        op, values = predicates[0]
        if op in ("has", "lacks"):
            raise ValueError(f"has one value per cell, so `{op}` cannot test it. Use `is`.")
        if op not in ("=", "!=", "in", "not in"):
            raise ValueError(
                f"holds unordered labels, so `{op}` cannot test it. Use `is` or `is one of`, or "
                "declare the column's kind or its `levels`."
            )
        labels = tuple(dict.fromkeys(values))
        return [Condition(column.name, "in" if op in ("=", "in") else "not in", None, labels)]
