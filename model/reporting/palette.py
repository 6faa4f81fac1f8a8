"""The colours, labels and bars that represent a model's predictions in reports and diagrams."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.errors import format_count, format_number, format_weight
from ..core.formatting import choose_percent_format, format_percent
from ..core.names import format_name
from ..data.standard_errors import compute_wilson_interval
from ..metadata import ContradictionsNote, DataNote
from ..reporting.drawing import get_class_colour
from ..rules.base_rule_set import BaseRuleSet, Rule
from ..rules.rule import TargetSummary
from ..rules.rule_statistics import (
    compute_rule_statistics,
    compute_target_mean_and_deviation,
    sum_by_node,
)
from ..statistics.rounding import round_for_display
from ..statistics.target_statistics import RegressionStatistics
from ..syntax.printer import create_rule_formatter
from ..syntax.proportions import has_non_modal_outcome

_NEUTRAL_COLOUR, _TRACK_COLOUR = "#8a94a3", "#cfd6df"
_LOWER_COLOUR, _HIGHER_COLOUR = get_class_colour(0), get_class_colour(1)
_MIN_BAR_FRACTION = 0.02  # keeps the bar visible when all target values are equal


_MAX_LISTED_CLASSES = 6  # with more, a card lists only the classes of its rule's rows
_POLICY_DESCRIPTIONS = {
    "substitute": "Each group's set of classes stood as one decision while the tree grew. The "
    "rules give the original classes back as probabilities.",
    "majority": "Each group's rows were all given its commonest class.",
    "drop": "Those rows were left out.",
}
_REGRESSION_POLICY_DESCRIPTIONS = {
    "majority": "Each group's rows were all given its mean.",
    "drop": _POLICY_DESCRIPTIONS["drop"],
}


class BarSegment(NamedTuple):
    """One segment of a stacked bar."""

    label: str
    colour: str
    fraction: float


class OutcomeLabel(NamedTuple):
    label: str
    colour: str
    chance: str
    """The statistic after the label. Empty if the outcome is not the most probable class."""

    def format_text(self) -> str:
        """Format as one line. A comma separates a label such as `fraud = 1` from a digit."""
        has_adjacent_digits = self.label[-1:].isdigit() and self.chance[:1] in set("0123456789<>")
        return f"{self.label}{',' if has_adjacent_digits else ''} {self.chance}".rstrip()


class QuartileBar(NamedTuple):
    """A rule's target distribution, on the 0 to 1 scale that all rules' bars share."""

    low: float
    high: float
    """The third quartile; `low` is the first."""
    mean: float
    overall: float
    """The mean of all rows."""
    text: str
    """The two quartiles, formatted in the target's unit."""


class RuleDistribution(NamedTuple):
    """The display of the targets of a rule's training rows."""

    interval: str
    """The 95% interval of its rate or mean. May be empty."""
    segments: Sequence[BarSegment] = ()
    quartile_bar: QuartileBar | None = None


class Palette(ABC):
    legend: dict[str, str]
    """The colour of each legend label."""
    bar_caption = ""
    """An explanation of the bars, if the legend is not enough."""
    node_statistics_phrase: str
    """What each line of the tree as text gives, besides its test."""

    def __init__(self, rules: BaseRuleSet) -> None:
        self.rules, self.formatter = rules, create_rule_formatter(rules)

    @abstractmethod
    def get_rule_colour(self, rule: Rule) -> str:
        """Return the colour of the class or direction that `rule` favours."""

    @abstractmethod
    def describe_distribution(self, rule: Rule) -> RuleDistribution: ...

    @abstractmethod
    def describe_target(self, note: DataNote) -> str:
        """Summarise the target's distribution in the training rows."""

    @abstractmethod
    def describe_contradictions(self, note: ContradictionsNote) -> list[str]:
        """Return paragraphs on the rows that have equal attributes and different targets."""

    def _compute_effective_size(self, rule: Rule) -> float:
        """Return the effective sample size of the training rows of `rule`."""
        if not rule.support or (self.rules.closes_tree and not rule.conditions):
            return 0.0
        return max(rule.rows / self.rules.typed_notes.design_effect, min(rule.rows, 1))

    @abstractmethod
    def describe_leaf(self, rule: Rule) -> tuple[OutcomeLabel, str, tuple[BarSegment, ...]]:
        """Return the outcome, training evidence and bar of `rule`, for a diagram."""

    @abstractmethod
    def describe_branch(self, node: int) -> tuple[str, tuple[BarSegment, ...]]:
        """Return the detail text and bar of the internal `node`, for a diagram."""


class ClassificationPalette(Palette):
    node_statistics_phrase = "the weight of each class in it"

    def __init__(self, rules: BaseRuleSet) -> None:
        super().__init__(rules)
        self.class_index = {label: k for k, label in enumerate(rules.classes)}
        self.format_class = self.formatter.rate_formatter.format_class
        self.legend = {
            self.format_class(label): get_class_colour(k) for label, k in self.class_index.items()
        }

    def build_segments(self, weights: tuple[float, ...] | list[float]) -> tuple[BarSegment, ...]:
        total = sum(weights)
        pairs = zip(self.legend.items(), weights, strict=True)
        return tuple(BarSegment(*entry, weight / total) for entry, weight in pairs if weight)

    def get_outcome_colour(self, outcome: str) -> str:
        return (
            get_class_colour(self.class_index[outcome])
            if outcome in self.class_index
            else _NEUTRAL_COLOUR
        )

    def get_rule_colour(self, rule: Rule) -> str:
        return self.get_outcome_colour(self.formatter.get_favoured_outcome(rule))

    def describe_distribution(self, rule: Rule) -> RuleDistribution:
        classes, rated_class = self.rules.classes, self.formatter.get_rated_outcome(rule)
        segments = self.build_segments(self.formatter.get_class_distribution(rule))
        if len(classes) > _MAX_LISTED_CLASSES and rule.support:
            present = {segment.label for segment in self.build_segments(rule.counts)}
            segments = [segment for segment in segments if segment.label in present]
        interval = []
        if (sample_size := self._compute_effective_size(rule)) and rated_class in classes:
            rate = rule.counts[classes.index(rated_class)] / rule.support
            interval = compute_wilson_interval(rate, sample_size)
        return RuleDistribution(
            " to ".join(map(choose_percent_format(interval), interval)), segments
        )

    def describe_target(self, note: DataNote) -> str:
        total = sum(note.classes.values()) or 1
        return ", ".join(
            f"{format_name(label)}: {format_percent(weight / total)}"
            for label, weight in note.classes.items()
        )

    def describe_contradictions(self, note: ContradictionsNote) -> list[str]:
        text = (
            f"{format_weight(note.rows)} of {format_count(note.of_rows, 'row')} contradict each "
            f"other: they fall in {format_count(note.groups, 'group')} that agree on every "
            "attribute but not on the class."
        )
        # Under sampling weights, `outvoted` is rows times a weight fraction, not a row count.
        if not self.rules.weighted:
            error_count = format_weight(note.outvoted)
            text += f" Any rules on these columns get at least {error_count} of them wrong."
        return [text, _POLICY_DESCRIPTIONS[note.policy]] if note.policy else [text]

    def describe_leaf(self, rule: Rule) -> tuple[OutcomeLabel, str, tuple[BarSegment, ...]]:
        label = rule.prediction
        omits_probability = has_non_modal_outcome(tuple(self.class_index), rule)
        evidence = self.formatter.evidence_formatter
        chance = (
            ""
            if omits_probability
            else evidence.format_probability(rule.probabilities[self.class_index[label]])
        )
        outcome = OutcomeLabel(self.format_class(label), self.get_outcome_colour(label), chance)
        return outcome, evidence.describe_rule(rule), self.build_segments(rule.counts)

    def describe_branch(self, node: int) -> tuple[str, tuple[BarSegment, ...]]:
        tree = self.rules.tree
        assert tree is not None
        return format_count(float(tree.rows[node]), "row"), self.build_segments(
            tree.counts[node].tolist()
        )


class RegressionPalette(Palette):
    """Colours show whether a rule lowers or raises the prediction. All bars share one scale."""

    node_statistics_phrase = "the figures of its rows"

    def __init__(self, rules: BaseRuleSet) -> None:
        super().__init__(rules)
        self.mean, self.deviation = compute_target_mean_and_deviation(rules)
        self.reference = self.mean
        """The prediction at which the colour changes."""
        summaries = [rule.spread for rule in self.formatter.visible_rules if rule.spread]
        values = [self.mean, *(value for s in summaries for value in (s.mean, s.low, s.high))]
        self.scale_min, self.scale_max = min(values), max(values)
        average, min_text, max_text = _format_values(
            [self.mean, self.scale_min, self.scale_max], self.deviation
        )
        labels = [f"{side} the average of {average}" for side in ("below", "above")]
        self.legend = dict(zip(labels, (_LOWER_COLOUR, _HIGHER_COLOUR), strict=True))
        weight = self.formatter.rate_formatter.weight_name
        rows = f"a rule's rows, weighted by {weight}," if weight else "a rule's rows"
        self.bar_caption = (
            f"A bar shows where half of {rows} lie, on a scale from {min_text} to {max_text}."
        )

    def get_rule_colour(self, rule: Rule) -> str:
        if len(self.rules) == 1 or (self.rules.closes_tree and not rule.conditions):
            return _NEUTRAL_COLOUR
        return _LOWER_COLOUR if rule.prediction < self.reference else _HIGHER_COLOUR

    def build_quartile_bar(self, rule: Rule) -> QuartileBar | None:
        summary = rule.spread
        if summary is None or not rule.support:
            return None
        width = self.scale_max - self.scale_min
        low, high, mean, overall = (
            (value - self.scale_min) / width if width else 0.5
            for value in (summary.low, summary.high, summary.mean, self.mean)
        )
        if high - low < _MIN_BAR_FRACTION:
            low = min(max(0.0, (low + high - _MIN_BAR_FRACTION) / 2), 1 - _MIN_BAR_FRACTION)
            high = low + _MIN_BAR_FRACTION
        labels = dict.fromkeys(_format_values([summary.low, summary.high], summary.deviation))
        return QuartileBar(low, high, mean, overall, " to ".join(labels))

    def describe_distribution(self, rule: Rule) -> RuleDistribution:
        interval = _format_mean_interval(rule.spread, self._compute_effective_size(rule))
        return RuleDistribution(interval, quartile_bar=self.build_quartile_bar(rule))

    def describe_target(self, note: DataNote) -> str:
        mean, deviation = _format_values([self.mean, self.deviation], self.deviation)
        return f"a number, with a mean of {mean} and a standard deviation of {deviation}"

    def describe_contradictions(self, note: ContradictionsNote) -> list[str]:
        text = (
            f"{format_weight(note.rows)} of {format_count(note.of_rows, 'row')} fall in "
            f"{format_count(note.groups, 'group')} that agree on every attribute but not on the "
            "amount. No rules on these columns can explain the spread within such a group."
        )
        return list(filter(None, [text, _REGRESSION_POLICY_DESCRIPTIONS.get(note.policy or "")]))

    def describe_leaf(self, rule: Rule) -> tuple[OutcomeLabel, str, tuple[BarSegment, ...]]:
        formatted, colour, bar = self.formatter.format_outcome(rule), self.get_rule_colour(rule), ()
        if quartiles := self.build_quartile_bar(rule):
            segments = (
                (_TRACK_COLOUR, quartiles.low),
                (colour, quartiles.high - quartiles.low),
                (_TRACK_COLOUR, 1 - quartiles.high),
            )
            bar = tuple(BarSegment("", *segment) for segment in segments)
        return OutcomeLabel(formatted.outcome, colour, formatted.statistic), formatted.evidence, bar

    def describe_branch(self, node: int) -> tuple[str, tuple[BarSegment, ...]]:
        assert self.rules.tree is not None
        size_text = format_count(float(self.rules.tree.rows[node]), "row")
        return f"{self._node_means[node]} on average · {size_text}", ()

    @cached_property
    def _node_means(self) -> list[str]:
        sums = RegressionStatistics(
            sum_by_node(self.rules, compute_rule_statistics(self.rules, self.mean).statistics)
        )
        return list(
            map(format_number, round_for_display(self.mean + sums.mean, np.sqrt(sums.variance)))
        )


class TaskOutputPalette(RegressionPalette):
    """For a task whose predictions are not the target's means, so are not on the bars' scale."""

    def __init__(self, rules: BaseRuleSet) -> None:
        super().__init__(rules)
        self.reference = rules.default_rule.prediction
        labels = (f"{side} {format_number(self.reference)}" for side in ("below", "above"))
        self.legend = dict(zip(labels, (_LOWER_COLOUR, _HIGHER_COLOUR), strict=True))

    def describe_distribution(self, rule: Rule) -> RuleDistribution:
        return RuleDistribution("", quartile_bar=self.build_quartile_bar(rule))

    def describe_branch(self, node: int) -> tuple[str, tuple[BarSegment, ...]]:
        assert self.rules.tree is not None
        return format_count(float(self.rules.tree.rows[node]), "row"), ()


class AdditiveRegressionPalette(RegressionPalette):
    def __init__(self, rules: BaseRuleSet) -> None:
        super().__init__(rules)
        self.legend = {"lowers the total": _LOWER_COLOUR, "raises the total": _HIGHER_COLOUR}

    def get_rule_colour(self, rule: Rule) -> str:
        return _LOWER_COLOUR if rule.points < 0 else _HIGHER_COLOUR


def _format_mean_interval(summary: TargetSummary | None, sample_size: float) -> str:
    """Format Student's 95% interval for the mean, or return "" if the target values are equal."""
    if summary is None or not summary.deviation or sample_size < 2:
        return ""
    from scipy.special import stdtrit  # slow to import

    half_width = (
        float(stdtrit(sample_size - 1, 0.975)) * summary.deviation / np.sqrt(sample_size - 1)
    )
    bounds = round_for_display(
        summary.mean + np.array([-half_width, half_width]), min(summary.deviation, 10 * half_width)
    )
    return " to ".join(map(format_number, bounds))


def _format_values(values: list[float], deviation: float) -> list[str]:
    return list(map(format_number, round_for_display(np.array(values), deviation)))


def create_palette(rules: BaseRuleSet) -> Palette:
    return rules.form.create_palette(rules)
