"""Format class rates: their unit, their class (`bad` or `fraud = 1`) and their training rows."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from ..core.arrays import is_at_least
from ..core.errors import format_count, format_weight, quote_text
from ..core.formatting import PercentFormat, choose_percent_format, format_percent
from ..core.names import format_name, format_phrase_name
from ..rules.base_rule_set import BaseRuleSet, Rule

_BOOLEAN_PAIRS = ({"no", "yes"}, {"n", "y"}, {"false", "true"}, {"f", "t"})
_NUMERAL = re.compile(r"[-+]?[0-9]+(?:\.[0-9]+)?")


def find_flag_classes(classes: Collection[str]) -> set[str]:
    """Return the labels if they mean nothing without the target's name, like 0/1 or yes/no."""
    # "not X" is the rest class of a one-vs-rest target.
    labels = set(classes) - {f"not {label}" for label in classes}
    are_numerals = len(labels) <= 2 and all(map(_NUMERAL.fullmatch, labels))
    folded = {label.casefold() for label in labels}
    return labels if are_numerals or any(folded <= pair for pair in _BOOLEAN_PAIRS) else set()


class RateFormatter(NamedTuple):
    """Formats class rates. The defaults suit unweighted rows and self-explanatory labels."""

    target_name: str = ""
    """The formatted name of the target, which qualifies the labels in `flag_classes`."""
    flag_classes: Collection[str] = ()
    weight_name: str = ""
    """The formatted name of the weight column, if rates are weighted."""

    @property
    def unit(self) -> str:
        """The noun that follows `10% of`."""
        return self.weight_name or "rows"

    def format_class(self, label: str) -> str:
        """Return text such as `bad` or `fraud = 1`."""
        return f"{self.target_name} = {label}" if label in self.flag_classes else format_name(label)

    def format_predicate(self, label: str) -> str:
        """Return `are bad` or `have fraud = 1`; if weighted, `is bad` or `has fraud = 1`."""
        plural, singular = ("have", "has") if label in self.flag_classes else ("are", "is")
        return f"{singular if self.weight_name else plural} {self.format_class(label)}"

    def format_rate(self, percentage: str, label: str) -> str:
        """Return text such as `17% are bad` or `17% of amount has fraud = 1`."""
        subject = f"{percentage} of {self.weight_name}" if self.weight_name else percentage
        return f"{subject} {self.format_predicate(label)}"

    def format_base_rate(self, percentage: str, label: str) -> str:
        population = f"total {self.weight_name}" if self.weight_name else "all rows"
        return f"{percentage} of {population} {self.format_predicate(label)}."

    def format_members(self, label: str, in_quotes: bool = False) -> str:
        """Name the members of a class, to follow `45% of`: `bad`, or `rows with fraud = 1`."""
        if label in self.flag_classes:
            return f"{self.unit} with {self.format_class(label)}"
        name = quote_text(label) if in_quotes else format_name(label)
        return f"{self.weight_name} that is {name}" if self.weight_name else name


DEFAULT_RATE_FORMATTER = RateFormatter()


def create_rate_formatter(rules: BaseRuleSet) -> RateFormatter:
    return RateFormatter(
        format_phrase_name(rules.target.name),
        find_flag_classes(rules.classes),
        format_phrase_name(rules.weight_name) if rules.weight_name else "",
    )


def has_non_modal_outcome(classes: Sequence[str], rule: Rule) -> bool:
    """Return whether the outcome is not the likeliest class, so a rate beside it would mislead."""
    if rule.prediction not in classes:
        return True
    outcome_probability = rule.probabilities[classes.index(rule.prediction)]
    max_probability = max(rule.probabilities)
    return outcome_probability < max_probability and not is_at_least(
        outcome_probability, max_probability
    )


class EvidenceFormatter:
    """Formats the rates and row counts of a first-match classification model."""

    def __init__(self, rules: BaseRuleSet, rate_formatter: RateFormatter) -> None:
        self.rules, self.rate_formatter = rules, rate_formatter

    @cached_property
    def format_probability(self) -> PercentFormat:
        """The percentage format shared by the rates of all rules."""
        rates = (rule.probabilities[self._get_rated_index(rule)] for rule in self.rules.rules)
        return choose_percent_format(rates)

    def format_outcome_probability(self, rule: Rule) -> str:
        """Return the percentage beside the outcome. If empty, `describe_rule` has the rate."""
        rules = self.rules
        if rules.stale or rules.falling or has_non_modal_outcome(rules.classes, rule):
            return ""
        return self.format_probability(rule.probabilities[self._get_rated_index(rule)])

    def describe_rule(self, rule: Rule) -> str:
        """Describe the training rows that support the outcome of `rule`."""
        rules = self.rules
        if rules.stale:
            return "not recounted"
        if rules.falling:
            risk = ", ".join(filter(None, [self.describe_rate(rule), self.describe_lift(rule)]))
            return f"{risk}: {self.describe_coverage(rule)}"
        if not has_non_modal_outcome(rules.classes, rule):
            return self._describe_rows(rule, follows_rate=False)
        reason = ""
        if rules.policy and not (
            rule.is_user_defined if rules.fixed_rule_count else rules.has_manual_outcomes
        ):
            reason = (
                f"by {rules.policy.metric_target[0] if rules.policy.metric_target else 'cost'}; "
            )
        return f"{reason}{self.describe_rate(rule)}: {self._describe_rows(rule)}"

    def describe_rate(self, rule: Rule) -> str:
        index = self._get_rated_index(rule)
        percentage = self.format_probability(rule.probabilities[index])
        return self.rate_formatter.format_rate(percentage, self.rules.classes[index])

    def describe_lift(self, rule: Rule) -> str:
        """Describe the lift of a falling list's rule over the base rate. Empty for the ELSE."""
        if not (rule.conditions and self._base_rate):
            return ""
        lift = rule.probabilities[self._get_rated_index(rule)] / self._base_rate
        return f"{lift:,.1f} times the average"

    def describe_coverage(self, rule: Rule) -> str:
        """Describe a falling list's rule: its rows, and the cumulative coverage and recall."""
        rules, rate_formatter = self.rules, self.rate_formatter
        if not rule.conditions:
            return self._describe_rows(rule)
        index = self._get_rated_index(rule)
        cumulative_counts = rules.counts[: rules.rules.index(rule) + 1].sum(axis=0)
        coverage = format_percent(cumulative_counts.sum() / rules.counts.sum())
        recall = format_percent(cumulative_counts[index] / (rules.counts[:, index].sum() or 1))
        return (
            f"{self._describe_rows(rule)}; so far {coverage} of {rate_formatter.unit}, "
            f"{recall} of {rate_formatter.format_members(rules.classes[index])}"
        )

    def describe_base_rate(self) -> str:
        """Return the sentence on the base rate that precedes a falling list."""
        percentage = format_percent(self._base_rate)
        return self.rate_formatter.format_base_rate(percentage, self.rules.positive or "")

    @cached_property
    def _base_rate(self) -> float:
        counts = self.rules.counts
        return float(counts[:, self.rules.falling_class].sum() / counts.sum())

    def _get_rated_index(self, rule: Rule) -> int:
        """Return the index of the class whose rate `rule` states.

        That is a falling list's positive class, else the outcome, or the likeliest class if the
        rule defers.
        """
        rules = self.rules
        if rules.falling_class is not None:
            return rules.falling_class
        if rule.prediction in rules.classes:
            return rules.classes.index(rule.prediction)
        return rule.probabilities.index(max(rule.probabilities))

    def _describe_rows(self, rule: Rule, follows_rate: bool = True) -> str:
        """`follows_rate` means that `describe_rate` has already named any weight column."""
        rules, weight_name = self.rules, "" if follows_rate else self.rate_formatter.weight_name
        if not rule.support and rules.typed_notes.recounted:
            return "no rows in the recount; as in all rows"
        if not rule.support:
            return "no training rows; as in the wider group"
        if rules.closes_tree and not rule.conditions:
            weighting = f", weighted by {weight_name}" if weight_name else ""
            return f"anything else; as in all {format_count(rule.rows, 'training row')}{weighting}"
        if rules.weighted:
            return (f"weighted by {weight_name}, " if weight_name else "") + format_count(
                rule.rows, "row"
            )
        class_count = rule.counts[self._get_rated_index(rule)]
        return f"{format_weight(class_count)} of {format_count(rule.support, 'row')}"
