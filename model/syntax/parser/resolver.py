"""Resolve parsed rules into a model: its outcomes and form, with errors reported by line."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...core import limits
from ...core.errors import (
    RulemillError,
    format_choices_hint,
    format_count,
    format_names,
    quote_text,
)
from ...core.names import split_target_name
from ...data.column import Column, prepare_used_column
from ...data.column_types.numbers import Number
from ...data.condition import collect_named_labels
from ...data.parsing.label_variants import NameIndex
from ...rules.base_rule_set import BaseRuleSet, R
from ...rules.form import Form, create_list_form
from ...rules.rule import Bounds, ScoreInterval, format_signed_points
from ..proportions import find_flag_classes
from . import directives
from .condition_resolver import (
    ConditionResolver,
    apply_definitions,
    apply_sentinels,
    find_unstated_sentinels,
)
from .parsed_rules import ParsedRule, ParsedRules


def resolve_rules(parsed: ParsedRules, template: R, unused_columns: Collection[str] = ()) -> R:
    """Return the rules of `parsed` with the columns and classes of `template`, and no statistics.

    `unused_columns` are the source's other columns, to suggest for a mistyped name. A list with no
    ELSE gets one with a placeholder outcome. Likewise, the predictions of a points model with no
    `Answer` sentence are left undecided.
    """
    if parsed.target_kind == "number" and not template.target.is_amount:
        raise parsed.make_error(
            parsed.rules[0].line if parsed.rules else 1,
            f"these rules predict a number, but {quote_text(template.target.name)} has classes. "
            "If it is numeric, give it the kind `number`.",
        )
    original, template = template, apply_definitions(parsed, apply_sentinels(parsed, template))
    condition_resolver = ConditionResolver(parsed, template, unused_columns)
    resolver = _OutcomeResolver(parsed, template, condition_resolver.column_index)
    empty_rule = template.task.create_empty_rule(template.classes)
    rules = [
        empty_rule._replace(
            conditions=condition_resolver.resolve_conditions(parsed_rule, position),
            is_user_defined=True,
            **resolver.resolve_result(parsed_rule, position),
        )
        for position, parsed_rule in enumerate(parsed.rules, 1)
    ]
    if conflicting := find_unstated_sentinels(template.columns, rules):
        cleared = {"sentinels": (), "sentinels_inferred": False}
        columns = tuple(
            column.replace(**cleared) if column.name in conflicting else column
            for column in original.columns
        )
        return resolve_rules(parsed, replace(original, columns=columns), unused_columns)
    if parsed.form == "points":
        line, base_points = parsed.base_points
        result = resolver.resolve_points(line, f"{base_points} points")
        rules.append(empty_rule._replace(is_user_defined=True, **result))
    elif not parsed.has_else:
        rules.append(empty_rule)
    labels_by_column = collect_named_labels(
        condition for rule in rules for condition in rule.conditions
    )
    target = template.target.replace(positive=resolver.resolve_positive_class())
    rated_classes = [directives.parse_rated_class(rule.result) for rule in parsed.rules]
    model = replace(
        template,
        columns=tuple(
            prepare_used_column(column, labels_by_column[column.name])
            if column.name in labels_by_column
            else column
            for column in template.columns
        ),
        target=target,
        rules=tuple(rules),
        tree=None,
        policy=resolver.policy,
        stale=parsed.source,
        from_text=True,
        falling=not parsed.form
        and (
            all(rated_classes) and len(template.classes) == 2
            if template.classes
            else template.falling
        ),
        form=resolver.build_form(target),
        set_names=condition_resolver.set_names,
    )
    model.form.check_size(model, parsed.source)
    return model


class _OutcomeResolver:
    """Resolves the text after each THEN, and the sentences that set the form and the outcomes."""

    def __init__(self, parsed: ParsedRules, template: BaseRuleSet, column_index: NameIndex) -> None:
        self.parsed, self.template, self.column_index = parsed, template, column_index
        self.policy = (template.policy or parsed.policy) if template.classes else None
        self.outcomes = (
            self.policy.list_outcomes(template.classes) if self.policy else template.classes
        )
        if len(set(self.outcomes)) < len(self.outcomes):
            raise parsed.make_error(
                1, f"{quote_text(self.outcomes[-1])} is a class, so it cannot defer."
            )
        self.outcome_index = NameIndex(self.outcomes, template.target.spellings)
        self.has_flag_classes = bool(find_flag_classes(template.classes))
        self._check_numbering()

    def resolve_result(self, rule: ParsedRule, position: int) -> dict[str, Any]:
        """Return the `prediction` and any `points` of `rule`, as fields of `Rule`."""
        if self.parsed.form == "points":
            return self.resolve_points(rule.line, rule.result)
        if not self.template.classes:
            return {"prediction": self._parse_number(rule.line, rule.result) + 0.0}
        return {"prediction": self._resolve_outcome(rule, rule.number or position)}

    def resolve_points(self, line: int, text: str) -> dict[str, Any]:
        points = self._parse_points(line, text)
        return {"prediction": format_signed_points(points), "points": points}

    def _parse_number(self, line: int, text: str, expected: str = "a number") -> float:
        try:
            return Number().parse_threshold(
                directives.extract_number_text(text), self.template.target
            )
        except ValueError:
            raise self.parsed.make_error(
                line, f"expected {expected}, but found {quote_text(text[:40])}."
            ) from None

    def _resolve_bounds(self) -> Bounds:
        bounds = Bounds()
        for side, (line, threshold, replacement) in self.parsed.bounds.items():
            bound = self._parse_number(line, threshold) + 0.0
            if self._parse_number(line, replacement) != bound:
                reason = (
                    f"a total beyond a bound counts as that bound: write `counts as {threshold}`."
                )
                raise self.parsed.make_error(line, reason)
            bounds = bounds._replace(**{side: bound})
            if bounds.lower > bounds.upper:
                raise self.parsed.make_error(
                    line, "the lower bound must not exceed the upper bound."
                )
        return bounds

    def _parse_points(self, line: int, text: str) -> float:
        points = self._parse_number(line, text, "points")
        if not self.template.classes:
            return points
        if text in self.outcomes and not self.parsed.prediction_directive:
            reason = (
                f"{quote_text(text)} may be points or a class. Add an ELSE, "
                f"or write `{text} points`."
            )
            raise self.parsed.make_error(line, reason)
        limits.POINTS.check_size(abs(points), f"{self.parsed.source}:{line}")
        if points % 1:
            raise self.parsed.make_error(line, "points for a class must be a whole number.")
        return int(points)

    def _resolve_class(self, line: int, *texts: str) -> str:
        target_prefix = rf"(?i)^{re.escape(self.template.target.name)}\s*(?:=|:|is\s)\s*"
        stripped = (
            text
            for original in texts
            for text in directives.iterate_outcome_candidates(re.sub(target_prefix, "", original))
        )
        for text in (*texts, *stripped, *self._strip_target_name(texts)):
            if label := self.outcome_index.find_name(text):
                return label
        excerpt = texts[-1][:80]
        hint, target = format_choices_hint(excerpt, self.outcomes), self.template.target
        if re.fullmatch(r"-?[0-9]+", excerpt) and not self.parsed.has_else:
            hint += f" For points, write `{excerpt} points`."
        elif target.rest:
            hint = f"With a positive class, the only others are all {quote_text(target.rest)}."
        raise self.parsed.make_error(line, f"{quote_text(excerpt)} is not a class. {hint}")

    def _strip_target_name(self, texts: Iterable[str]) -> Iterator[str]:
        """Yield the `1` of `fraud = 1`. Any name but an attribute's is taken for the target's."""
        if self.has_flag_classes:
            pairs = map(split_target_name, texts)
            yield from (label for name, label in pairs if not self.column_index.find_name(name))

    def _resolve_outcome(self, rule: ParsedRule, number: int) -> str:
        if directives.parse_rated_class(rule.result) is None:
            return self._resolve_class(
                rule.line, *directives.iterate_outcome_candidates(rule.result)
            )
        if not (directive := self.parsed.prediction_directive):
            raise self.parsed.make_error(
                rule.line,
                "this rule has a rate but no class. Name a class after THEN, or add a line "
                'such as: Answer "bad" at rule 1, else "good".',
            )
        matching = (outcome for numbers, outcome in directive.by_rule if number in numbers)
        return self._resolve_class(directive.line, next(matching, directive.default))

    def _check_numbering(self) -> None:
        """Check the rule numbers in an `Answer` sentence, which editing may have invalidated."""
        if not (directive := self.parsed.prediction_directive) or not directive.by_rule:
            return
        rated_numbers = {
            position: rule.number or position
            for position, rule in enumerate(self.parsed.rules, 1)
            if directives.parse_rated_class(rule.result) is not None
        }
        if len(numbers := set(rated_numbers.values())) < len(rated_numbers):
            raise self.parsed.make_error(
                directive.line, "it names rules by number, and two share one."
            )
        for number_range, _ in directive.by_rule:
            if not any(number in number_range for number in numbers):
                raise self.parsed.make_error(
                    directive.line, f"no rule with a rate has the number {number_range[0]}."
                )

    def resolve_positive_class(self) -> str | None:
        """Return the text's positive class, else the table's, else that of the highest totals."""
        parsed, directive = self.parsed, self.parsed.prediction_directive
        if parsed.positive is not None and self.template.classes:
            return self._resolve_class(parsed.rules[0].line if parsed.rules else 1, parsed.positive)
        if not self.template.positive and directive and directive.by_total:
            return self._resolve_class(directive.line, directive.by_total[-1][1])
        return self.template.positive

    def build_form(self, target: Column) -> Form:
        classes, directive = self.template.classes, self.parsed.prediction_directive
        if not self.parsed.form:
            return create_list_form()
        if not classes:
            return target.task.additive_form(self._resolve_bounds())
        if len(classes) != 2:
            raise RulemillError(
                f"{self.parsed.source}: points need exactly two classes, and the target has "
                f"{format_count(len(classes), 'label')}: {format_names(classes)}. "
                "Name one as `positive`."
            )
        if target.positive not in classes:
            raise RulemillError(
                f"{self.parsed.source}: the positive class is not stated. Add a line "
                f"such as: Answer {quote_text(classes[0])} from 5 points, else "
                f"{quote_text(classes[1])}."
            )
        intervals = []
        if directive:
            thresholds = [(None, directive.default), *directive.by_total]
            intervals = [
                ScoreInterval(start, self._resolve_class(directive.line, name))
                for start, name in thresholds
            ]
            if len(dict(thresholds)) < len(thresholds):
                raise self.parsed.make_error(directive.line, "it assigns two classes to one total.")
        return target.task.additive_form(classes.index(target.positive), intervals=tuple(intervals))
