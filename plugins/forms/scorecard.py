"""Additive binary classification: a logistic function maps total points to a probability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from ...model.core import limits
from ...model.core.arrays import Floats, Ints, is_at_least
from ...model.core.errors import RulemillError
from ...model.data.condition import Condition
from ...model.data.effective_counts import compute_class_sample_sizes
from ...model.data.table import Table
from ...model.data.task import BaseTask
from ...model.evaluation.importance import ColumnGains, compute_additive_gains
from ...model.evaluation.scorecards import recount_scorecard
from ...model.reporting.palette import ClassificationPalette, Palette
from ...model.rules.additive_matcher import AdditiveMatches
from ...model.rules.base_rule_set import BaseRuleSet, R
from ...model.rules.expression import Expression, IntervalLookup, Logistic, Lookup, Output, RuleSum
from ...model.rules.form import Form
from ...model.rules.rule import PredictionEntry, Rule, ScoreCounts, ScoreInterval
from ...model.serialization.schema import ModelFile
from ...model.serialization.values import dump_numbers, require_outcome, to_int_if_integral
from ...model.statistics.significance import compare_class_counts, compute_threshold_penalty
from ...model.syntax.printer.lists import RuleFormatter
from ...model.syntax.printer.points import AdditiveClassificationFormatter
from .additive import MATCHING_RULES, AdditiveForm, build_additive_rules

_MIN_TREND_SIGNIFICANCE = 3.3  # a p-value of 0.01


@dataclass(frozen=True)
class AdditiveClassification(AdditiveForm):
    positive_index: int
    """The index of the class that positive points favour."""
    intercept: float = 0.0
    """The log-odds of that class at a total of 0."""
    slope: float = 0.0
    """The increase in log-odds per point."""
    intervals: tuple[ScoreInterval, ...] = ()
    counts_by_total: Mapping[int, ScoreCounts] = field(default_factory=dict)

    def compute_terms(self, model: BaseRuleSet) -> list[int]:
        return [int(rule.points) for rule in model.rules]

    def check_size(self, model: BaseRuleSet, location: str) -> None:
        limits.POINTS.check_size(sum(map(abs, self.compute_terms(model))), location)

    def list_prediction_entries(self, model: BaseRuleSet) -> tuple[PredictionEntry, ...]:
        totals = self.build_matcher(model).list_possible_totals()
        zero_counts = ScoreCounts((0.0,) * len(model.classes), 0.0)
        predictions = zip(
            self._find_intervals(totals).tolist(),
            self.compute_probabilities(totals).tolist(),
            strict=True,
        )
        return tuple(
            PredictionEntry(
                total,
                self.intervals[interval].prediction,
                tuple(probabilities),
                *self.counts_by_total.get(total, zero_counts),
            )
            for total, (interval, probabilities) in zip(map(int, totals), predictions, strict=True)
        )

    def compute_probabilities(self, totals: Floats) -> Floats:
        """Return both classes' probabilities at each total, with shape (totals, 2)."""
        log_odds = (self.intercept + self.slope * totals)[:, None] * (
            (-1, 1) if self.positive_index else (1, -1)
        )
        return np.exp(-np.logaddexp(0, -log_odds))

    def compute_estimates(
        self, model: BaseRuleSet, matches: AdditiveMatches, rows: Ints | None
    ) -> Floats:
        return self.compute_probabilities(matches.total if rows is None else matches.total[rows])

    def find_outcome_indices(self, model: BaseRuleSet, matches: AdditiveMatches) -> Ints:
        outcome_indices = np.array(
            [model.outcomes.index(interval.prediction) for interval in self.intervals]
        )
        return outcome_indices.take(self._find_intervals(matches.total))

    def _find_intervals(self, totals: Floats) -> Ints:
        reached = (is_at_least(totals, interval.start) for interval in self.intervals[1:])
        return sum(reached, np.zeros(len(totals), np.intp))

    def assign_outcomes(self, model: BaseRuleSet) -> tuple[Form, tuple[Rule, ...]]:
        totals = self.build_matcher(model).list_possible_totals()
        outcome_totals = zip(
            model.choose(self.compute_probabilities(totals)).tolist(), map(int, totals), strict=True
        )
        run_starts = (next(run) for _, run in groupby(outcome_totals, key=lambda pair: pair[0]))
        first, *later = (
            ScoreInterval(total, model.outcomes[outcome_index])
            for outcome_index, total in run_starts
        )
        return replace(self, intervals=(first._replace(start=None), *later)), model.rules

    def count_user_rules(self, model: R, table: Table) -> R:
        # Counting needs outcomes, so a model that states none gets provisional ones.
        counted = model if self.intervals else replace(model, form=model.apply_policy(None).form)
        fitted = recount_scorecard(counted, table)
        if len(self.intervals) < 2 and not _has_significant_trend(fitted, table):
            fitted = recount_scorecard(counted, table, direction=1)
        return fitted if self.intervals else fitted.apply_policy(model.policy)

    def compute_gains(self, model: BaseRuleSet) -> ColumnGains:
        return compute_additive_gains(
            model, model.counts[:, self.positive_index], np.sign(self.slope)
        )

    def build_expression(self, model: BaseRuleSet) -> Expression:
        terms = tuple(self.compute_terms(model))
        total = RuleSum(terms, terms, is_integer=True)
        prediction = Lookup(
            total,
            {entry.key: entry.prediction for entry in model.levels},
            IntervalLookup(total, self.intervals),
        )
        probabilities = Lookup(
            total,
            {entry.key: entry.probabilities for entry in model.levels},
            Logistic(total, model.classes[self.positive_index], self.intercept, self.slope),
        )
        outputs = [
            Output("prediction", prediction, "the outcome for the row's total"),
            Output("probabilities", probabilities, "each class's probability"),
            Output("points", total, "the row's total"),
            MATCHING_RULES,
        ]
        return Expression(
            self.get_name(model), model.rules, self.list_evidence(model), total, outputs
        )

    def get_evaluation_factory(self, task: BaseTask) -> Any:
        # Arrow is slow to import.
        from ...model.evaluation.audit.additive import ScorecardAudit
        from ...model.reporting.audit.targets import ScorecardAuditFormatter

        return task.get_evaluation_factory()._replace(
            audit_class=ScorecardAudit, audit_formatter_class=ScorecardAuditFormatter
        )

    def create_formatter(self, model: BaseRuleSet) -> RuleFormatter:
        return AdditiveClassificationFormatter(model, self.positive_index, self.intervals)

    def create_palette(self, model: BaseRuleSet) -> Palette:
        return ClassificationPalette(model)

    def create_explainer(self, model: BaseRuleSet) -> Any:
        from ...model.reporting.explanation import AdditiveExplainer  # Arrow is slow to import

        return AdditiveExplainer(model)

    @classmethod
    def read_fields(cls, file: ModelFile) -> Form:
        classes, answers = file.classes, file.answers
        file.reject_bounds()
        if len(classes) != 2:
            raise RulemillError("the form points needs two classes")
        intervals = tuple(
            ScoreInterval(
                entry.start, require_outcome(entry.prediction, file.outcomes, f"answer {number}: ")
            )
            for number, entry in enumerate(answers, 1)
        )
        starts = [entry.start for entry in answers[1:] if entry.start is not None]
        is_increasing = len(starts) == len(answers) - 1 and starts == sorted(set(starts))
        if not is_increasing or answers[0].start is not None:
            raise RulemillError(
                "answers: the first needs a `from` of null, and each later one a higher total"
            )
        if any(set(total.counts) != set(classes) for total in file.totals):
            raise RulemillError("totals: their `counts` must each name every class")
        counts_by_total = {
            total.points: ScoreCounts(tuple(total.counts[label] for label in classes), total.rows)
            for total in file.totals
        }
        positive_index = classes.index(file.target_column.positive or "")
        return cls(
            positive_index, file.curve.intercept, file.curve.slope, intervals, counts_by_total
        )

    def read_points(self, points: float) -> float:
        limits.POINTS.check_size(abs(points), "points")
        if points % 1:
            raise RulemillError(
                f"points: must be an integer in a classification model, not {points}"
            )
        return int(points)

    def dump_fields(self, model: BaseRuleSet) -> dict[str, Any]:
        return {
            "answers": [{"from": start, "prediction": label} for start, label in self.intervals],
            "curve": {"intercept": self.intercept, "slope": self.slope},
            "totals": [
                {
                    "points": total,
                    "counts": dump_numbers(model.classes, counts),
                    "rows": to_int_if_integral(row_count),
                }
                for total, (counts, row_count) in self.counts_by_total.items()
            ],
        }


def build_scorecard(
    template: R,
    conditions: Sequence[tuple[Condition, ...]],
    points: Sequence[int],
    table: Table,
    slope_factor: float = 1.0,
    base_points: int = 0,
    direction: int = 0,
) -> R:
    """Build a points model with the columns and positive class of `template`, counted on `table`.

    The fitted slope is multiplied by `slope_factor`, since rules fit their training rows better
    than new ones. `direction` is as in `recount_scorecard`.
    """
    form = AdditiveClassification(template.classes.index(template.positive or ""))
    placeholders = build_additive_rules(conditions, points, base_points)
    rules = replace(template, rules=placeholders, form=form, tree=None, falling=False, policy=None)
    return recount_scorecard(rules, table, slope_factor, direction).apply_policy(None)


def _has_significant_trend(rules: BaseRuleSet, table: Table) -> bool:
    """Return whether the class distribution differs significantly between low and high totals."""
    counts = (
        np.array([level.counts for level in rules.levels])
        * compute_class_sample_sizes(table).effective_fraction
    )
    cumulative = counts.cumsum(axis=0)
    significance = compare_class_counts(cumulative, cumulative[-1] - cumulative).significance.max()
    return significance > _MIN_TREND_SIGNIFICANCE + compute_threshold_penalty(
        len(counts) - 1, False
    )
