"""Format rule conditions, and the sentences printed before and after the rules."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from itertools import chain, count

from ..core.errors import format_count, format_names, quote_text
from ..core.names import format_column_name, format_name
from ..data.column import Column
from ..data.column_types.numbers import Number
from ..data.condition import Condition, find_interval, group_by_column
from ..data.formulas.expression import quote_formula_name
from ..rules.base_rule_set import BaseRuleSet, Rule
from .value_sets import SetRegistry, register_rule_sets

FLAGGING_ADVICE = (
    "To flag the riskiest rows, set a line: a `budget`, `recall` or `precision` in `decide`, as "
    "with `learn --budget 10%`."
)
NO_RULE_MESSAGE = "No rule was learned, so every row gets the same answer."


def format_clauses(
    conditions: Iterable[Condition], columns: Mapping[str, Column], sets: SetRegistry | None = None
) -> list[str]:
    """Return one line per condition, with the two bounds of an interval merged into one.

    Without `sets`, every value is listed inline.
    """
    return [
        line
        for name, column_conditions in group_by_column(conditions).items()
        for line in _format_column_clauses(column_conditions, columns[name], sets)
    ]


def _format_column_clauses(
    conditions: list[Condition], column: Column, sets: SetRegistry | None
) -> list[str]:
    kind = column.kind_handler
    if isinstance(kind, Number) and (
        bounds := find_interval(
            [condition for condition in conditions if not condition.is_sentinel]
        )
    ):
        interval_text = kind.format_interval(
            kind.format_subject(format_column_name(column.name)), *bounds
        )
        interval_text += " or missing" if all(bound.or_missing for bound in bounds) else ""
        return [
            interval_text,
            *(
                _format_clause(condition, column, sets)
                for condition in conditions
                if condition.is_sentinel
            ),
        ]
    return [_format_clause(condition, column, sets) for condition in conditions]


def _format_clause(condition: Condition, column: Column, sets: SetRegistry | None) -> str:
    if condition.op == "missing" and column.sentinels:
        codes = " or ".join(map(column.numeric_handler.format_value, column.sentinel_codes))
        return f"{format_column_name(column.name)} is {codes} or missing"
    if condition.op in ("missing", "present"):
        return f"{format_column_name(column.name)} is {condition.op}"
    named_set = sets and sets.name_condition(condition)
    predicate = (
        named_set.format_predicate(condition.op)
        if named_set
        else column.kind_handler.format_predicate(condition, column)
    )
    if condition.or_missing:
        # "is not A or missing" could be read as "is neither".
        is_ambiguous = condition.op in ("not in", "!=", "has", "lacks")
        predicate += ", or is missing" if is_ambiguous else " or missing"
    return f"{column.kind_handler.format_subject(format_column_name(column.name))} {predicate}"


def format_rule_clauses(rules: BaseRuleSet, inline: bool = False) -> list[list[str]]:
    """Return the clauses of each rule. Large sets are referred to by name, unless `inline`."""
    sets = None if inline else register_rule_sets(rules)
    columns = {column.name: column for column in rules.tested}
    # Cache the last clauses per column: adjacent leaves share most of their conditions.
    last_by_column: dict[str, tuple[list[Condition], list[str]]] = {}

    def iterate_clauses(rule: Rule) -> Iterator[str]:
        for name, conditions in group_by_column(rule.conditions).items():
            if name not in last_by_column or last_by_column[name][0] != conditions:
                last_by_column[name] = (
                    conditions,
                    _format_column_clauses(conditions, columns[name], sets),
                )
            yield from last_by_column[name][1]

    return [list(iterate_clauses(rule)) for rule in rules.rules]


def describe_recount_source(rules: BaseRuleSet) -> str:
    """Describe the rows of a recount, as `200 rows of new.csv`. Empty for training counts."""
    note = rules.typed_notes.recounted
    if not note:
        return ""
    return format_count(note.rows, "row") + (f" of {note.name}" if note.name else "")


def format_title(rules: BaseRuleSet) -> str:
    return f"Rules for {format_name(rules.target.name)}"


def describe_transforms(rules: BaseRuleSet) -> list[str]:
    """Return a sentence for each plugin transform that the rules depend on."""
    return [
        f"The transform {quote_text(transform.name)} makes "
        f"{format_names(list(transform.outputs))} from "
        f"{format_names([column.name for column in transform.inputs]) or 'no column'} "
        "before the rules are applied."
        for transform in rules.needed_plugins
    ]


def format_definitions(rules: BaseRuleSet) -> list[str]:
    """Return a line for each column with sentinels and each derived column that the rules use."""
    formulas = [
        f"Let {quote_formula_name(name)} = {formula}" for name, formula in rules.formulas.items()
    ]
    return [*define_sentinels(rules), *formulas]


def format_rule_lines(rules: BaseRuleSet, inline: bool = False) -> list[str]:
    """Return each rule's clauses joined by AND on one line."""

    def join_clauses(texts: list[str]) -> str:
        if len(texts) > 1:
            texts = [
                f"({text})" if text.endswith((" or missing", " or is missing")) else text
                for text in texts
            ]
        return " AND ".join(texts) or "otherwise"

    return list(map(join_clauses, format_rule_clauses(rules, inline)))


def find_unused_suffix(new_names: Collection[str], existing_names: Container[str]) -> str:
    """Return the first suffix with which none of `new_names` is in `existing_names`."""
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    return next(
        suffix
        for suffix in suffixes
        if not any(name + suffix in existing_names for name in new_names)
    )


def format_codes(column: Column) -> str:
    """Format the sentinel codes of `column`, as in `-9, -8 and -7`."""
    *others, last = map(column.numeric_handler.format_value, column.sentinel_codes)
    return f"{', '.join(others)} and {last}" if others else last


def format_sentinels(column: Column) -> str:
    return f"Treat {format_codes(column)} in {format_column_name(column.name)} as missing."


def define_sentinels(rules: BaseRuleSet) -> list[str]:
    """Return a sentence for each column with sentinels that the rules read."""
    columns = (*rules.inputs, *rules.tested)
    return list(dict.fromkeys(format_sentinels(column) for column in columns if column.sentinels))
