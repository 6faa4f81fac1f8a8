"""`EvaluationFormatter`: the wording of an evaluation that is common to all tasks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

from ...core.errors import format_count, format_weight
from ...core.formatting import Sections, TextTable, build_numeric_table, format_sections
from ...core.names import format_name
from ...metadata import Notes
from ...metadata.baseline_comparison import BaselineComparison
from ...metadata.evaluation import (
    BaseEvaluation,
    RankingResult,
    RegressionEvaluation,
    RuleTrend,
    TimeEvaluation,
)
from ...metadata.metric import MetricResult
from ...syntax.proportions import DEFAULT_RATE_FORMATTER, RateFormatter

N = TypeVar("N", bound=BaseEvaluation)


class MetricCard(NamedTuple):
    label: str
    value: str
    detail: str
    fraction: float | None = None


class Headline(NamedTuple):
    """The part of a report's summary that comes from an evaluation."""

    cards: list[MetricCard]
    warning_phrase: str
    """The phrase for rules that do not clearly beat the baseline."""
    details: Sequence[str] = ()


class EvaluationFormatter(ABC, Generic[N]):
    note_class: ClassVar[type[BaseEvaluation]]
    measure_noun: ClassVar[str]
    """What a report lacks if the rules have no evaluation."""
    statistic_noun: ClassVar[str]
    """The statistic of the target that is tracked for each rule."""

    def __init__(self, note: N, rates: RateFormatter = DEFAULT_RATE_FORMATTER) -> None:
        self.note, self.rates = note, rates if note.weighted else rates._replace(weight_name="")

    @abstractmethod
    def is_better_than_baseline(self) -> bool:
        """Return whether the whole confidence interval of the main metric beats the baseline."""

    @abstractmethod
    def _describe_main_metrics(self) -> list[str]: ...

    @abstractmethod
    def build_headline(self) -> Headline: ...

    @abstractmethod
    def build_tables(self) -> dict[str, TextTable]:
        """Return the tables of a report, keyed by title. A table may have no rows."""

    def get_ranking(self) -> RankingResult | None:
        """Return the data for a gains curve, if there is any."""
        return None

    def get_calibration(self) -> RegressionEvaluation | None:
        """Return the data for a plot of predicted against actual values, if there is any."""
        return None

    @staticmethod
    @abstractmethod
    def build_baseline_sections(note: BaselineComparison, rates: RateFormatter) -> Sections:
        """Return the sections on a comparison with the present rules."""

    @abstractmethod
    def _format_trend_value(self, trend: RuleTrend, value: float | None) -> str: ...

    def format_summary(self) -> list[str]:
        """Return sentences on the main and the requested metrics, and on the baseline."""
        return self._describe_main_metrics() + [
            f"{result.metric.heading} on unseen rows: {result.format_estimate()}"
            + (
                "."
                if result.baseline is None
                else f", against {result.format_baseline()} for the baseline."
            )
            for result in self.note.metrics
        ]

    def format_text(self) -> str:
        """Return the text for the terminal."""
        lines = [*self.format_summary(), *self.describe_changes()]
        if self.note.against:
            lines += [
                *format_sections(self.build_baseline_sections(self.note.against, self.rates)),
                "",
            ]
        return "\n".join(lines)

    def _format_caveat(self, sentence: str) -> str:
        return "" if self.is_better_than_baseline() else f" {sentence}"

    def _list_table_metrics(self) -> list[MetricResult]:
        results = (*self.note.list_overall_metrics(), *self.note.metrics)
        return list({result.metric.name: result for result in results}.values())

    def describe_changes(self) -> list[str]:
        """Return a sentence for each rule whose latest rows differ significantly from the rest."""
        if not (by_time := self.note.by_time):
            return []
        return [
            f"Rule {number} has changed: its {self.statistic_noun}"
            f"{self._format_tracked_class(trend, ' of ')} was "
            f"{self._format_trend_value(trend, trend.earlier)} before {by_time.first}, "
            f"and {self._format_trend_value(trend, trend.latest)} since."
            for number, trend in enumerate(by_time.rules, 1)
            if trend.changed
        ]

    def build_period_table(self, by_time: TimeEvaluation) -> TextTable:
        """Tabulate each rule's rate or mean, and its row count, with a row per period."""
        header = [
            f"Rule {number}{' *' if trend.changed else ''}{self._format_tracked_class(trend, ': ')}"
            for number, trend in enumerate(by_time.rules, 1)
        ]
        columns = (
            [
                f"{self._format_trend_value(trend, value)} ({format_weight(round(row_count))})"
                for value, row_count in zip(trend.values, trend.rows, strict=True)
            ]
            for trend in by_time.rules
        )
        rows = list(zip(by_time.periods, *columns, strict=True))
        return build_numeric_table([format_name(by_time.column), *header], rows)

    def _format_tracked_class(self, trend: RuleTrend, prefix: str) -> str:
        return prefix + self.rates.format_class(trend.rate_of) if trend.rate_of else ""


def describe_method(note: BaseEvaluation) -> str:
    """Return a phrase that says how rows were held out from training."""
    row_count_text = format_count(note.rows, "row")
    if note.method == "test":
        return f"the {row_count_text} of {note.file}"
    if by_time := note.by_time:
        return (
            f"the latest {row_count_text}, "
            f"those with {format_name(by_time.column)} from {by_time.first}"
        )
    qualifier = f", repeated {note.repeats} times" if note.repeat_count > 1 else ""
    if note.by_group:
        qualifier = f", each group kept whole{qualifier}"
    if note.method == "holdout":
        return f"a holdout of {row_count_text}{qualifier}"
    return f"{note.folds}-fold cross-validation of {row_count_text}{qualifier}"


def describe_provenance(note: BaseEvaluation) -> str:
    """Say whether the metrics are those of the reported rules or of refits."""
    if note.method == "test":
        return "These figures are of the very rules in this report."
    return (
        "Every step was repeated without the rows to be tested, which gave on average "
        f"{format_count(round(note.mean_rules, 1), 'rule')} with "
        f"{format_count(round(note.mean_conditions, 1), 'condition')}. "
        "The rules in this report were learned from all rows."
    )


def describe_recurrence(notes: Notes, rule_count: int) -> list[str]:
    """Say in how many refits each rule recurred. Empty if the rules have since changed."""
    note = notes.evaluation and notes.evaluation.recurrence
    if not note or notes.changes_since_evaluation or len(note.found) != rule_count:
        return []
    return [f"{count} of {format_count(note.refits, 'refit')}" for count in note.found]


def describe_sample_size(note: BaseEvaluation) -> str:
    """Return the suffix of an interval whose sample size is reduced by weights or groups."""
    if note.effective_rows is None:
        return ", counting rows as equal" if note.weighted else ""
    effective_size = max(1, round(note.effective_rows))
    return (
        f", effective sample size {format_weight(effective_size)}"
        if effective_size < round(note.rows)
        else ""
    )
