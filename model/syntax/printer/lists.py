"""The base rule formatter, for first-match lists, and its variant for falling lists."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from ...core.errors import quote_text
from ...core.formatting import TextTable, measure_width, pad_right
from ...core.names import format_name, format_outcome_name
from ...rules.base_rule_set import BaseRuleSet
from ...rules.rule import Rule
from ..conditions import (
    FLAGGING_ADVICE,
    NO_RULE_MESSAGE,
    describe_transforms,
    format_definitions,
    format_rule_clauses,
    format_rule_lines,
)
from ..proportions import EvidenceFormatter, create_rate_formatter
from ..value_sets import define_sets, register_rule_sets


class FormattedOutcome(NamedTuple):
    """The parts of the text that follows a rule's THEN."""

    outcome: str
    statistic: str
    """The rule's probability or lift, or `on average` for a mean. May be empty."""
    evidence: str


class RuleFormatter:
    """Formats an ordinary list or a tree's leaves. The other forms subclass it."""

    combination_sentence = "The first rule that matches a row wins."
    counted_rows_phrase = "that reach each rule"
    """Says which rows a rule's counts include."""
    recurrence_phrase = "with the same outcome"
    """Says what, besides its rows, a refitted rule must share with a rule to match it."""
    distribution_title = "Probabilities"
    importance_phrase = "the fall in Gini impurity, on the rules' own counts"
    """Says what a column's importance measures."""

    def __init__(self, model: BaseRuleSet) -> None:
        self.model, self.rate_formatter = model, create_rate_formatter(model)
        self.evidence_formatter = EvidenceFormatter(model, self.rate_formatter)

    @property
    def visible_rules(self) -> tuple[Rule, ...]:
        """The rules that are printed."""
        return self.model.rules

    def format_heading(self) -> list[str]:
        return []

    def format_introduction(self) -> list[str]:
        """Return the paragraphs that precede the rules in a report."""
        return [self.combination_sentence] if len(self.model) > 1 else []

    def get_rated_outcome(self, rule: Rule) -> str:
        """Return the outcome whose rate among the rows of `rule` is reported."""
        return rule.prediction

    def get_favoured_outcome(self, rule: Rule) -> str:
        """Return the outcome that `rule` makes more likely."""
        return self.get_rated_outcome(rule)

    def get_class_distribution(self, rule: Rule) -> tuple[float, ...]:
        """Return the relative size of each class in the bar of `rule`; it need not sum to 1."""
        return rule.probabilities

    def describe_smoothing(self) -> str:
        sentence = "Probabilities are smoothed, so they differ a little from the counts."
        return sentence if self.model.smoothing else ""

    def build_totals_table(self) -> TextTable | None:
        """Tabulate each points total with its prediction and rows. None for other forms."""
        return None

    def format_outcome(self, rule: Rule) -> FormattedOutcome:
        outcome = self.rate_formatter.format_class(rule.prediction)
        evidence = self.evidence_formatter
        return FormattedOutcome(
            outcome, evidence.format_outcome_probability(rule), evidence.describe_rule(rule)
        )

    def describe_evidence(self, rule: Rule) -> str:
        """Describe the training rows of `rule` in relation to its prediction, for an export."""
        return self.evidence_formatter.describe_rule(rule)

    def describe_predictions(self) -> str:
        """Return a sentence on what `predict` returns. Empty if each rule states its prediction."""
        return ""

    def describe_bounds(self) -> list[str]:
        """Return a sentence for each bound to which a total is clamped."""
        return []

    def format_remarks(self) -> list[str]:
        """Return the lines that follow the rules."""
        model = self.model
        if model.stale:
            return [
                *describe_transforms(model),
                model.stale_message,
                *filter(None, [self.describe_predictions()]),
            ]
        lines = (
            [NO_RULE_MESSAGE]
            if len(model) == 1
            and not model.rules[0].is_user_defined
            and not model.has_manual_outcomes
            else []
        )
        lines += describe_transforms(model)
        if model.policy:
            lines.append(model.policy_description)
        if model.has_manual_outcomes and not model.falling:
            lines.append("Some outcomes were kept as written, though the counts suggest others.")
        return [*lines, *filter(None, [self.describe_predictions()])]

    def format_model(self) -> str:
        set_lines = define_sets(register_rule_sets(self.model).get_sets())
        return "\n".join(
            [
                *format_definitions(self.model),
                *self.format_heading(),
                *self._iterate_body_lines(),
                *self.format_remarks(),
                *set_lines,
            ]
        )

    def build_records(self) -> list[dict[str, Any]]:
        """Return one flat record per rule, for a table. Stale statistics are omitted."""
        model, records = self.model, []
        lines = format_rule_lines(model, inline=True)
        for number, (rule, line) in enumerate(zip(self.visible_rules, lines, strict=False), 1):
            records.append({"rule": number, "conditions": line} | self._build_outcome_fields(rule))
            if model.fixed_rule_count:
                records[-1]["written"] = rule.is_user_defined
            if not model.stale:
                records[-1] |= self._build_statistic_fields(rule) | {
                    "support": rule.support,
                    "rows": rule.rows,
                }
        return records

    def _build_statistic_fields(self, rule: Rule) -> dict[str, Any]:
        probabilities = zip(self.model.classes, rule.probabilities, strict=True)
        return {f"p_{label}": probability for label, probability in probabilities}

    def _build_outcome_fields(self, rule: Rule) -> dict[str, Any]:
        return {"prediction": rule.prediction}

    def _align_statistics(self, results: list[FormattedOutcome]) -> list[str]:
        max_width = max(len("100%"), *(len(result.statistic) for result in results))
        return [f"{result.statistic:>{max_width}}  " for result in results]

    def _align_outcomes(self, results: list[FormattedOutcome]) -> list[str]:
        """Return the text after each THEN, aligned in columns."""
        max_width = max(measure_width(result.outcome) for result in results)
        return [
            f"{pad_right(result.outcome, max_width)}  {statistic}({result.evidence})"
            for result, statistic in zip(results, self._align_statistics(results), strict=True)
        ]

    def _iterate_body_lines(self) -> Iterator[str]:
        results = self._align_outcomes(list(map(self._format_parsable_outcome, self.visible_rules)))
        for index, ((*clause_lines, margin), result) in enumerate(
            zip(self._iterate_clause_lines(), results, strict=True)
        ):
            yield from self._format_origin_comment(index)
            yield from clause_lines
            if clause_lines or index == len(results) - 1:
                yield f"{margin}{'THEN' if clause_lines else 'ELSE'} {result}"
            else:
                yield f"{margin}ALWAYS"
                yield f"{' ' * len(margin)}THEN {result}"

    def _format_parsable_outcome(self, rule: Rule) -> FormattedOutcome:
        """Like `format_outcome`, but quote a class name that would otherwise not parse back."""
        result, name = self.format_outcome(rule), self.get_rated_outcome(rule)
        if not self.model.classes or (text := self._quoted_outcomes[name]) == name:
            return result
        return result._replace(outcome=result.outcome.removesuffix(format_name(name)) + text)

    @cached_property
    def _quoted_outcomes(self) -> dict[str, str]:
        return {name: format_outcome_name(name) for name in self.model.outcomes}

    def _format_origin_comment(self, index: int) -> list[str]:
        """Return the comment line for the fixed or the learned rules, if they start at `index`."""
        fixed_count = self.model.fixed_rule_count
        return {0: ["# Written"], fixed_count: ["# Learned"]}.get(index, []) if fixed_count else []

    def _iterate_clause_lines(self) -> Iterator[list[str]]:
        """Yield, for each visible rule, a line per clause and then the next line's margin."""
        number_width = len(str(len(self.visible_rules)))
        for number, clauses in enumerate(
            format_rule_clauses(self.model)[: len(self.visible_rules)], 1
        ):
            margins = [f"{number:>{number_width}}. ", *[" " * (number_width + 2)] * len(clauses)]
            texts = [f"{'AND ' if i else 'IF  '} {clause}" for i, clause in enumerate(clauses)]
            yield [margin + text for margin, text in zip(margins, [*texts, ""], strict=True)]


class FallingListFormatter(RuleFormatter):
    def format_heading(self) -> list[str]:
        return [self.evidence_formatter.describe_base_rate()]

    def format_introduction(self) -> list[str]:
        return [
            *super().format_introduction(),
            f"{self.evidence_formatter.describe_base_rate()} {self.describe_predictions()}",
        ]

    def get_rated_outcome(self, rule: Rule) -> str:
        return self.model.positive or ""

    def format_outcome(self, rule: Rule) -> FormattedOutcome:
        evidence = self.evidence_formatter
        return FormattedOutcome(
            evidence.describe_rate(rule),
            evidence.describe_lift(rule),
            evidence.describe_coverage(rule),
        )

    def describe_predictions(self) -> str:
        default, numbers_by_outcome = self.model.default_rule.prediction, dict[str, list[int]]()
        for number, rule in enumerate(self.model.rules, 1):
            if rule.prediction != default:
                numbers_by_outcome.setdefault(rule.prediction, []).append(number)
        if not numbers_by_outcome:
            needs_advice = (
                default != self.model.positive and not self.model.policy and len(self.model) > 1
            )
            advice = f" It is the likelier class under every rule. {FLAGGING_ADVICE}"
            return f"Every row gets the answer {quote_text(default)}." + (
                advice if needs_advice else ""
            )
        phrases = [
            f"{quote_text(outcome)} at {_format_rule_numbers(rule_numbers)}"
            for outcome, rule_numbers in numbers_by_outcome.items()
        ]
        return f"Answer {', '.join(phrases)}, else {quote_text(default)}."

    def _align_statistics(self, results: list[FormattedOutcome]) -> list[str]:
        max_width = max(len(result.statistic) for result in results)
        return [f"{result.statistic:>{max_width}}  " if max_width else "" for result in results]

    def _align_outcomes(self, results: list[FormattedOutcome]) -> list[str]:
        """Also right-align the percentages that start the outcomes."""
        percent_offsets = [result.outcome.index("%") for result in results]
        max_offset = max(percent_offsets)
        return super()._align_outcomes(
            [
                result._replace(outcome=" " * (max_offset - offset) + result.outcome)
                for result, offset in zip(results, percent_offsets, strict=True)
            ]
        )


def _format_rule_numbers(numbers: list[int]) -> str:
    if len(numbers) > 2 and numbers[-1] - numbers[0] < len(numbers):
        return f"rules {numbers[0]} to {numbers[-1]}"
    return f"rule{'s' if numbers[1:] else ''} {' and '.join(map(str, numbers))}"
