"""`Condition`, a predicate on one column, and the merging of conditions along a tree path."""

import math
from collections.abc import Container, Iterable, Sequence
from itertools import chain, filterfalse
from operator import attrgetter, eq, ge, gt, le, lt, ne
from typing import Any, Literal, NamedTuple

Op = Literal["in", "not in", "<=", ">", "<", ">=", "=", "!=", "has", "lacks", "missing", "present"]

COMPARISONS = {"<=": le, ">": gt, "<": lt, ">=": ge, "=": eq, "!=": ne}
"""The operators whose operand is a number."""

_get_column, _get_cut, _is_sentinel = map(attrgetter, ("column", "cut", "is_sentinel"))


class Bound(NamedTuple):
    """The side and strictness of a threshold condition."""

    lower: bool
    """Whether values above the threshold pass."""
    strict: bool
    """Whether the threshold itself fails."""


BOUNDS = {
    "<=": Bound(lower=False, strict=False),
    "<": Bound(lower=False, strict=True),
    ">=": Bound(lower=True, strict=False),
    ">": Bound(lower=True, strict=True),
}


class Condition(NamedTuple):
    """A predicate on one column. A missing value passes only `missing`, or if `or_missing` is set.

    A sentinel code counts as missing, unless the condition has `is_sentinel`.
    """

    column: str
    op: Op
    value: Any = None
    """The operand of a comparison, or the tag of `has` and `lacks`."""
    values: tuple[str, ...] = ()
    """The labels of `in` and `not in`."""
    or_missing: bool = False
    is_sentinel: bool = False
    """Whether `op` is `=` or `!=` and `value` is one of the column's sentinel codes."""

    def accepts_sentinel(self, code: float) -> bool:
        """Return whether a cell that holds the sentinel `code` passes."""
        return COMPARISONS[self.op](code, self.value) if self.is_sentinel else self.passes_missing

    def accepts_number(self, number: float) -> bool:
        """Return whether `number` passes when it is treated as an ordinary value."""
        if self.op in COMPARISONS:
            return COMPARISONS[self.op](number, self.value)
        return self.op == "present"

    def mark_sentinel(self, codes: Container[float]) -> "Condition":
        """Return a copy with `is_sentinel` set according to the column's sentinel `codes`."""
        return self._replace(is_sentinel=self.op in ("=", "!=") and self.value in codes)

    @property
    def passes_missing(self) -> bool:
        return self.or_missing or self.op == "missing"

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels, or the tag, that the condition refers to."""
        return (self.value,) if isinstance(self.value, str) else self.values

    @property
    def bound(self) -> Bound | None:
        """The side and strictness of a threshold condition; None for other operators."""
        return BOUNDS.get(self.op)

    @property
    def is_lower_bound(self) -> bool:
        return self.op in BOUNDS and BOUNDS[self.op].lower

    @property
    def cut(self) -> float:
        """The largest float on the threshold's low side: for `< 5`, the float just below 5."""
        lower, strict = BOUNDS[self.op]
        return self.value if lower == strict else math.nextafter(self.value, -math.inf)

    def replace_cut(self, cut: float) -> "Condition":
        """Return a threshold condition that accepts the same side of `cut`."""
        return self._replace(op=">" if self.is_lower_bound else "<=", value=cut)


def find_interval(conditions: Sequence[Condition]) -> tuple[Condition, Condition] | None:
    """Return (lower bound, upper bound) if one column's `conditions` are exactly such a pair."""
    if len(conditions) != 2 or not all(condition.bound for condition in conditions):
        return None
    upper, lower = sorted(conditions, key=lambda condition: condition.is_lower_bound)
    return (lower, upper) if lower.is_lower_bound and not upper.is_lower_bound else None


def group_by_column(conditions: Iterable[Condition]) -> dict[str, list[Condition]]:
    grouped: dict[str, list[Condition]] = {}
    for condition in conditions:
        grouped.setdefault(condition.column, []).append(condition)
    return grouped


def add_condition(conditions: tuple[Condition, ...], added: Condition) -> tuple[Condition, ...]:
    """Return the already merged `conditions`, with `added` merged into those of its column."""
    columns = list(map(_get_column, conditions))
    if added.column not in columns:
        return (*conditions, added)
    start = columns.index(added.column)
    end = start + columns.count(added.column)
    return (*conditions[:start], *_merge_column([*conditions[start:end], added]), *conditions[end:])


def merge_conditions(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """Return equivalent conditions with one set or interval per column, in order of first use."""
    return tuple(
        condition
        for group in group_by_column(conditions).values()
        for condition in _merge_column(group)
    )


def split_sentinels(
    conditions: Sequence[Condition], codes: Iterable[float]
) -> tuple[list[float], list[float]]:
    """Find the sentinel `codes` on which one column's `conditions` differ from plain comparisons.

    Return the codes that pass only as sentinels, and those that pass only as ordinary values.
    """
    admitted, excluded = [], []
    for code in codes:
        passes = all(condition.accepts_sentinel(code) for condition in conditions)
        if passes != all(condition.accepts_number(code) for condition in conditions):
            (admitted if passes else excluded).append(code)
    return admitted, excluded


def _merge_sentinel_conditions(conditions: list[Condition]) -> list[Condition]:
    column, passes_missing = conditions[0].column, all(item.passes_missing for item in conditions)
    if equality := next((item for item in conditions if item.is_sentinel and item.op == "="), None):
        if all(item.accepts_sentinel(equality.value) for item in conditions):
            return [equality._replace(or_missing=passes_missing)]
        if not passes_missing:
            return _reject_all_values(column, False)
        return [equality, equality._replace(op="!=")]  # only a missing value passes both
    others = [item for item in conditions if not item.is_sentinel]
    others = _merge_column(others) if others else []
    # Conditions that reject a missing value already exclude every sentinel.
    if not all(item.passes_missing for item in others):
        return others
    return [*others, *dict.fromkeys(item for item in conditions if item.is_sentinel)]


def _merge_column(conditions: list[Condition]) -> list[Condition]:
    if any(map(_is_sentinel, conditions)):
        return _merge_sentinel_conditions(conditions)
    column = conditions[0].column
    or_missing, by_op = True, dict[str, list[Condition]]()
    for item in conditions:
        or_missing = or_missing and item.passes_missing
        by_op.setdefault(item.op, []).append(item)
    if "missing" in by_op:
        return _reject_all_values(column, or_missing)
    excluded = [item.values for item in by_op.get("not in", ())]
    if "in" in by_op:
        values = by_op["in"][0].values
        for item in by_op["in"][1:]:
            values = filter(set(item.values).__contains__, values)
        values = tuple(filterfalse(set[str]().union(*excluded).__contains__, values))
        return (
            [Condition(column, "in", None, values, or_missing)]
            if values
            else _reject_all_values(column, or_missing)
        )
    if excluded:
        # Each set is already sorted, which makes this sort fast.
        values = tuple(dict.fromkeys(sorted(chain(*excluded))))
        return [Condition(column, "not in", None, values, or_missing)]
    if "=" in by_op:
        value = by_op["="][0].value
        if all(
            COMPARISONS[item.op](value, item.value) for item in conditions if item.op in COMPARISONS
        ):
            return [Condition(column, "=", value, (), or_missing)]
        return _reject_all_values(column, or_missing)
    lower_bounds = [item for item in conditions if item.is_lower_bound]
    upper_bounds = [item for item in conditions if item.bound and not item.is_lower_bound]
    result = [
        select(bounds, key=_get_cut)
        for bounds, select in ((lower_bounds, max), (upper_bounds, min))
        if bounds
    ]
    if len(result) == 2 and result[0].cut >= result[1].cut:
        return _reject_all_values(column, or_missing)
    if "has" in by_op or "lacks" in by_op or "!=" in by_op:
        result += {
            item[:3]: item for item in conditions if item.op in ("has", "lacks", "!=")
        }.values()
    result = [
        item if item.or_missing == or_missing else item._replace(or_missing=or_missing)
        for item in result
    ]
    return result or [Condition(column, "present")]


def _reject_all_values(column: str, or_missing: bool) -> list[Condition]:
    """Return a condition that no present value passes. A missing one passes if `or_missing`."""
    return [Condition(column, "missing" if or_missing else "in")]


def collect_named_labels(conditions: Iterable[Condition]) -> dict[str, set[str]]:
    """Map each column in `conditions` to the labels or tags that they name."""
    labels_by_column: dict[str, set[str]] = {}
    # Deduplicate by identity: a tree's rules share condition objects.
    for condition in {id(condition): condition for condition in conditions}.values():
        labels_by_column.setdefault(condition.column, set()).update(condition.labels)
    return labels_by_column
