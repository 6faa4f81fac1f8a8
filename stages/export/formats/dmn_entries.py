"""Format a rule's conditions as the input entries of a decision table: FEEL unary tests."""

from ....model import Column, Condition, RuleSet
from ....model.data.condition import (
    BOUNDS,
    COMPARISONS,
    find_interval,
    group_by_column,
    merge_conditions,
    split_sentinels,
)
from ..sql.reading import has_tag
from .feel import FEEL


def format_input_entries(rules: RuleSet, conditions: tuple[Condition, ...]) -> list[str]:
    grouped = group_by_column(merge_conditions(conditions))
    return [_format_input_entry(column, grouped.get(column.name, [])) for column in rules.tested]


def _format_input_entry(column: Column, conditions: list[Condition]) -> str:
    """Return the table's input entry for the merged `conditions` on `column`."""
    if not conditions:
        return "-"
    if any(split_sentinels(conditions, column.sentinel_codes)) or any(
        condition.is_sentinel for condition in conditions
    ):
        return _build_sentinel_entry(column, conditions)
    first, or_missing = conditions[0], conditions[0].or_missing
    if first.op in ("missing", "present"):
        return "null" if first.op == "missing" else "-" if or_missing else "not(null)"
    if conditions[-1].op in ("has", "lacks", "!="):
        expression = " and ".join(_format_condition(column, condition) for condition in conditions)
        return f"if ? = null then {str(or_missing).lower()} else {expression}"
    if first.op == "not in":
        excluded = [*map(FEEL.format_string, first.values), *([] if or_missing else ["null"])]
        return f"not({', '.join(excluded)})" if excluded else "-"
    if first.op == "in":
        allowed = list(map(FEEL.format_string, first.values))
    elif first.op == "=":
        allowed = [FEEL.format_number(first.value)]
    elif bounds := find_interval(conditions):
        allowed = [_format_range(*bounds)]
    else:
        allowed = [f"{first.op} {FEEL.format_number(first.value)}"]
    return ", ".join([*allowed, *(["null"] if or_missing else [])]) or "? = null and ? != null"


def _build_sentinel_entry(column: Column, conditions: list[Condition]) -> str:
    included, excluded = split_sentinels(conditions, column.sentinel_codes)
    # Never a bare `true` or `false`, which feelin would compare with the input.
    expressions = [
        _format_condition(column, condition)
        if condition.op in COMPARISONS
        else f"? {'!=' if condition.op == 'present' else '='} null"
        for condition in conditions
    ]
    branches = [
        ("? = null", str(all(condition.passes_missing for condition in conditions)).lower())
    ]
    for codes, result in ((included, "true"), (excluded, "false")):
        branches += [(FEEL.is_in_numbers("?", codes), result)] if codes else []
    return FEEL.build_case(branches, " and ".join(expressions))[1:-1]


def _format_range(low: Condition, high: Condition) -> str:
    opening = "(" if BOUNDS[low.op].strict else "["
    closing = ")" if BOUNDS[high.op].strict else "]"
    return f"{opening}{FEEL.format_number(low.value)}..{FEEL.format_number(high.value)}{closing}"


def _format_condition(column: Column, condition: Condition) -> str:
    """Return a tag or numeric `condition` as a boolean expression over a non-null input."""
    if column.numeric:
        return f"? {condition.op} {FEEL.format_number(condition.value)}"
    expression = has_tag(FEEL, column, "?", condition.value)
    return expression if condition.op == "has" else f"not({expression})"
