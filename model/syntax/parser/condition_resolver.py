"""Resolve the column definitions and the conditions of parsed rules against a table's columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...core import limits
from ...core.errors import format_choices_hint, quote_text
from ...data.column import Column
from ...data.condition import Condition, group_by_column, split_sentinels
from ...data.formulas.derived_columns import build_derived_column, resolve_column_names
from ...data.parsing.label_variants import NameIndex
from ...data.parsing.scalars import fold
from ...rules.base_rule_set import BaseRuleSet, R
from ...rules.rule import Rule
from .grammar import mirror_clause
from .parsed_rules import Clause, Operand, ParsedRule, ParsedRules, Predicate


def apply_sentinels(parsed: ParsedRules, template: R) -> R:
    """Return `template` with the sentinels that `parsed` declares."""
    columns = {column.name: column for column in template.columns}
    names = NameIndex(columns)
    for text, (line, codes) in parsed.sentinels.items():
        if not (name := names.find_name(text)):
            raise parsed.make_error(
                line, f"there is no column {quote_text(text)}. {format_choices_hint(text, columns)}"
            )
        if "sentinels" not in columns[name].kind_handler.options:
            raise parsed.make_error(line, f"{quote_text(name)} holds neither numbers nor dates.")
        columns[name] = columns[name].replace(sentinels=codes, sentinels_inferred=False)
    return replace(template, columns=tuple(columns.values()))


def apply_definitions(parsed: ParsedRules, template: R) -> R:
    """Add the derived columns of `parsed`. They may replace a model's, but not a table's."""
    for line, name, formula in parsed.definitions:
        existing = next(
            (transform.formula for transform in template.transforms if name in transform.outputs),
            None,
        )
        formula = resolve_column_names(formula, template.columns)
        # In a table, `utc` makes no difference to a column that has no UTC offsets.
        in_utc = {node.name for node in formula.walk() if node.in_utc}
        zoned = {column.name for column in template.columns if column.has_utc_offsets}
        if existing == formula or (
            not template.rules and existing == formula.mark_utc_columns(in_utc & zoned)
        ):
            continue
        if (
            existing
            and not any(
                name in (column.name for column in other.inputs) for other in template.transforms
            )
            and template.rules
        ):
            columns = tuple(column for column in template.columns if column.name != name)
            transforms = tuple(
                transform for transform in template.transforms if name not in transform.outputs
            )
            template = replace(template, columns=columns, transforms=transforms, tree=None)
        try:
            if template.target.name in (name, *formula.column_names):
                raise ValueError("a formula can neither read the target nor take its name")
            column, transform = build_derived_column(name, formula, template.columns)
        except ValueError as error:
            raise parsed.make_error(
                line, f"in the formula of {quote_text(name)}: {error}"
            ) from None
        template = replace(
            template,
            columns=(*template.columns, column),
            transforms=(*template.transforms, transform),
        )
    return template


def find_unstated_sentinels(columns: Sequence[Column], rules: Sequence[Rule]) -> set[str]:
    """Return the columns whose inferred sentinels would change the literal meaning of a rule."""
    inferred = {
        column.name: column.sentinel_codes for column in columns if column.sentinels_inferred
    }
    return {
        name
        for rule in (rules if inferred else ())
        for name, conditions in group_by_column(rule.conditions).items()
        if any(split_sentinels(conditions, inferred.get(name, ())))
    }


class _ResolvedPredicates(NamedTuple):
    conditions: list[Condition]
    unknown_labels: dict[str, int]
    """The line number of each label that the column is not known to have."""


class ConditionResolver:
    """Converts clauses to conditions on the columns of `template`.

    `unused_columns` are the source's other columns, to suggest for a mistyped name.
    """

    def __init__(
        self, parsed: ParsedRules, template: BaseRuleSet, unused_columns: Collection[str]
    ) -> None:
        self.parsed, self.template, self.unused_columns = parsed, template, unused_columns
        self.columns = {column.name: column for column in template.columns}
        self.column_index, self.label_indexes = NameIndex(self.columns), dict[str, NameIndex]()
        self.set_names: dict[frozenset[str], str] = {}
        self.resolved_sets: dict[tuple[str, Predicate], _ResolvedPredicates] = {}
        self.known_labels: dict[str, set[str]] = {}

    def resolve_conditions(self, rule: ParsedRule, position: int) -> tuple[Condition, ...]:
        """Return the conditions of `rule`, whose 1-based index in the text is `position`."""
        limits.RULE_CLAUSES.check_size(len(rule.clauses), f"{self.parsed.source}:{rule.line}")
        return tuple(
            condition
            for clause in rule.clauses
            for condition in self._resolve_clause(clause, position)
        )

    def _resolve_clause(self, clause: Clause, position: int) -> list[Condition]:
        mirror = mirror_clause(clause)
        if mirror and not self.column_index.find_name(clause.subject.text):
            is_value = re.match(r"[-+$€£.]*[0-9]", clause.subject.text)
            clause = (
                mirror if is_value or self.column_index.find_name(mirror.subject.text) else clause
            )
        column = self._resolve_column(clause)
        op = clause.predicates[0].op
        if op in ("missing", "present"):
            return [Condition(column.name, op)]
        if codes := _parse_sentinel_codes(clause, column):
            return _build_sentinel_conditions(column, op, codes, clause.or_missing)
        if clause.predicates[0].set_name:
            conditions, unknown_labels = self._resolve_set(clause, column)
        else:
            conditions, unknown_labels = self._resolve_predicates(clause, column)
            self._reject_set_as_label(clause, unknown_labels)
        for label, line in unknown_labels.items():
            self.parsed.unknown_label_locations[position, column.name, label] = (
                f"{self.parsed.source}:{line}"
            )
        return [
            condition._replace(or_missing=True) if clause.or_missing else condition
            for condition in conditions
        ]

    def _resolve_predicates(self, clause: Clause, column: Column) -> _ResolvedPredicates:
        predicates = [
            (predicate.op, [self._resolve_label(operand, column) for operand in predicate.values])
            for predicate in clause.predicates
        ]
        try:
            conditions = column.kind_handler.parse_conditions(predicates, column)
        except ValueError as error:
            raise self.parsed.make_error(
                clause.line, f"{quote_text(column.name)} {error}"
            ) from None
        if column.name not in self.known_labels:
            self.known_labels[column.name] = set(column.values) - set(column.unconfirmed)
        known = self.known_labels[column.name]
        unknown = (
            label for condition in conditions for label in condition.labels if label not in known
        )
        resolved = _ResolvedPredicates(conditions, dict.fromkeys(unknown, clause.line))
        renames = column.renames if resolved.unknown_labels else {}
        for label in resolved.unknown_labels:
            if not renames.get(label, label):
                reason = f"a cell of {quote_text(label)} is read as missing, so write `is missing`."
                raise self.parsed.make_error(clause.line, reason)
        return resolved

    def _resolve_set(self, clause: Clause, column: Column) -> _ResolvedPredicates:
        """Resolve a reference to a named set. The result is cached per column and predicate."""
        [predicate] = clause.predicates
        if (column.name, predicate) not in self.resolved_sets:
            _, name, members = self.parsed.get_set(clause.line, predicate.set_name)
            inline = Predicate(predicate.op, tuple(operand for _, operand in members))
            conditions, unknown = self._resolve_predicates(
                clause._replace(predicates=(inline,)), column
            )
            if conditions[0].values:
                self.set_names.setdefault(frozenset(conditions[0].values), name)
            lines = (
                {self._resolve_label(operand, column): line for line, operand in members}
                if unknown
                else {}
            )
            self.resolved_sets[column.name, predicate] = _ResolvedPredicates(
                conditions, {label: lines[label] for label in unknown}
            )
        return self.resolved_sets[column.name, predicate]

    def _reject_set_as_label(self, clause: Clause, unknown_labels: Collection[str]) -> None:
        """Raise for `is in risky` or `is one of risky`: they test for a label, and match no row."""
        for operand in clause.predicates[0].values:
            name = re.sub(r"(?i)^(?:in\s+)?(?:set\s+)?", "", operand.text)
            if (
                not operand.is_quoted
                and operand.text in unknown_labels
                and name.casefold() in self.parsed.sets
            ):
                reason = f"{quote_text(name)} is a set, so write `is in set {name}`."
                raise self.parsed.make_error(clause.line, reason)

    def _resolve_column(self, clause: Clause) -> Column:
        text = clause.subject.text
        if name := self.column_index.find_name(text):
            return self.columns[name]
        reason = (
            f"there is no column {quote_text(text)}. "
            f"{format_choices_hint(text, [*self.columns, *self.unused_columns])}"
        )
        if fold(text) == fold(self.template.target.name):
            reason = f"{quote_text(text)} is the target, so a rule cannot test it."
        elif text in self.unused_columns:
            reason = f"{quote_text(text)} was not read as an attribute, so a rule cannot test it."
        elif re.match(r"(?i)not\b", text):
            reason = "NOT cannot precede a condition. Use `is not`, `is none of` or `lacks`."
        raise self.parsed.make_error(clause.line, reason)

    def _resolve_label(self, operand: Operand, column: Column) -> str:
        """Return the table's spelling of a label. An unknown label is only stripped."""
        if column.name not in self.label_indexes:
            known = (*column.values, *column.levels)
            self.label_indexes[column.name] = NameIndex(known, column.spellings, column.keep_case)
        return self.label_indexes[column.name].find_name(operand.text) or operand.text.strip()


def _parse_sentinel_codes(clause: Clause, column: Column) -> tuple[float, ...]:
    """Return the codes that an `is` or `is not` clause names; empty unless all are sentinels."""
    op, operands, _ = clause.predicates[0]
    if not column.sentinels or op not in ("=", "!=", "in", "not in"):
        return ()
    try:
        codes = sorted(
            {column.numeric_handler.parse_threshold(operand.text, column) for operand in operands}
        )
    except ValueError:
        return ()
    is_supported = (
        op != "in" or len(codes) == 1 or (clause.or_missing and (*codes,) == column.sentinel_codes)
    )
    return tuple(codes) if is_supported and set(codes) <= set(column.sentinel_codes) else ()


def _build_sentinel_conditions(
    column: Column, op: str, codes: tuple[float, ...], or_missing: bool
) -> list[Condition]:
    is_equal = op in ("=", "in")
    if is_equal and or_missing and codes == column.sentinel_codes:
        return [Condition(column.name, "missing")]
    return [
        Condition(column.name, "=" if is_equal else "!=", code, (), or_missing, is_sentinel=True)
        for code in codes
    ]
