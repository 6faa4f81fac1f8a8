"""`Audit`: fixed rules' results on new rows, and the drift since the rules were counted."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic

import numpy as np

from ...core.arrays import Floats, Ints, sum_by_index
from ...core.errors import RulemillError, format_names, quote_text
from ...data.column import Column
from ...data.condition import merge_conditions
from ...data.raw_table import RawTable
from ...data.standard_errors import compute_design_effects
from ...io.readers import log_notice
from ...metadata.baseline_comparison import BaselineComparison
from ...metadata.metric import MetricResult
from ...rules.base_rule_set import BaseRuleSet, MatchResult, R
from ..score_distribution import record_score_distribution
from ..scoring.predictions import MatchedRows
from ..unknown_labels import collect_labels, confirm_column_labels
from .distributions import ScoreLevels, compare_level_scores
from .drift import (
    ProportionSample,
    Shift,
    compare_proportions,
    get_model_counts,
    mark_significant_shifts,
)
from .review import (
    MAX_REVIEWED_RULES,
    RuleReview,
    compute_metric_weights,
    find_shadowing_rules,
    review_deletion,
)
from .rows import AuditData, ParsedTarget


class Audit(ABC, Generic[R]):
    """Each task has a subclass. The defaults suit a first-match list; see `AdditiveAudit`."""

    unreached_advice: ClassVar[str] = "Check its conditions and the rules above it."

    is_recounting = False
    """Whether a recount is being written, so that the output need not recommend one."""
    against: BaselineComparison | None = None
    """The comparison of these rules, as the new model, with a baseline on the same rows."""
    metrics: Sequence[MetricResult] = ()
    """Empty if no row has a target."""
    results: Mapping[str, Any] = {}
    """The `metrics`, under the names that an evaluation uses."""
    absent_classes: Sequence[str] = ()
    """The model's classes that no row has."""

    def __init__(self, rules: R, rows: AuditData, matches: MatchResult) -> None:
        self.rules, self.rows, self.matches = rules, rows, matches
        self.factory = rules.form.get_evaluation_factory(rules.task)
        self.classes = rules.task.get_classes(rows.strata)
        """The model's classes, then any new ones. Empty for regression."""
        self.unseen_values = rows.unseen_values
        self.labelled = MatchedRows(rules, matches, rows.block, rows.labelled_design)
        self.rule_statistics = np.zeros((len(rules), rules.counts.shape[1] + 1))
        """(rules, statistics + 1), as `Matches.sum_by_rule` gives for the rows with a target."""
        if rows.has_target.any():
            self._score_rows()

    @staticmethod
    @abstractmethod
    def read_target(
        raw_table: RawTable, rules: BaseRuleSet, column: Column, sample_weight: Floats
    ) -> ParsedTarget | None:
        """A `TargetReader`."""

    @abstractmethod
    def _score_rows(self) -> None:
        """Set `rule_statistics`, `metrics` and `results`. At least one row has a target."""

    @abstractmethod
    def _compare_targets(self) -> Iterator[Shift]:
        """Yield the target's statistics in the model and now: overall, then for each rule."""

    @abstractmethod
    def _recount_statistics(self) -> R: ...

    def create_formatter(self) -> Any:
        """Return its `AuditFormatter`."""
        return self.factory.audit_formatter_class(self)

    def __repr__(self) -> str:
        return self.create_formatter().format_text()

    @property
    def printed_rule_count(self) -> int:
        return len(self.rules)

    @property
    def counts(self) -> Floats:
        """The weight of the rows that have a target, in the layout of `RuleSet.counts`."""
        return self.rule_statistics[:, :-1]

    @property
    def labelled_row_counts(self) -> Floats:
        """Each rule's number of rows that have a target, including repeats."""
        return self.rule_statistics[:, -1]

    @cached_property
    def coverage(self) -> Floats:
        """(rules, 2): the weight and the row count that reach each rule."""
        (row, rule, probability), design = self.matches.list_entries(), self.rows.design
        sizes = design.sample_weight, design.repeats
        return np.column_stack(
            [sum_by_index(rule, probability * size[row], len(self.rules)) for size in sizes]
        )

    @property
    def distributions(self) -> list[Shift]:
        """The fractions of each outcome and of scores above thresholds, in the model and now."""
        return [shift for shift in self._drift_tests if shift.is_distribution]

    @property
    def comparisons(self) -> list[Shift]:
        """Each rule's fraction of the rows, and every rate and mean, in the model and now."""
        return [shift for shift in self._drift_tests if not shift.is_distribution]

    @property
    def shifts(self) -> list[Shift]:
        """The significant `distributions`, followed by the significant `comparisons`."""
        return [shift for shift in self._drift_tests if shift.marked]

    @cached_property
    def _drift_tests(self) -> list[Shift]:
        """`distributions` and `comparisons`, which share one correction for multiple testing."""
        shifts = [
            *self._compare_distributions(),
            *self._compare_coverage(),
            *(self._compare_targets() if self.metrics else ()),
        ]
        # A rule that is not printed matches all rows, so it duplicates the overall tests.
        shifts = [shift for shift in shifts if (shift.rule or 0) <= self.printed_rule_count]
        return mark_significant_shifts(shifts, self.classes[1:] if len(self.classes) == 2 else ())

    def _compare_distributions(self) -> list[Shift]:
        return compare_level_scores(self.rules, self._score_levels)

    @cached_property
    def _score_levels(self) -> ScoreLevels:
        rules, (row, rule, fraction) = self.rules, self.matches.list_entries()
        weights, design = (
            get_model_counts(rules)[0].sum(axis=1),
            self.rows.design.select_rows(row, fraction),
        )
        return ScoreLevels(self._compute_rule_scores(), weights, design, rule)

    def _compute_rule_scores(self) -> Floats:
        """Return each rule's predicted value, or its top probability."""
        return self.rules.estimates_by_rule.max(axis=1)

    def _compare_coverage(self) -> list[Shift]:
        counts, row_counts = get_model_counts(self.rules)
        weights, compute_overall = counts.sum(axis=1), self.rules.form.compute_overall
        then = ProportionSample(weights, compute_overall(weights), compute_overall(row_counts))
        now = ProportionSample(self.coverage[:, 0], *compute_overall(self.coverage))
        effects = (
            np.ones(len(self.rules))
            if self.rows.design.is_simple
            else self._compute_coverage_design_effects()
        )
        changes = compare_proportions(self.rules, then, now, effects)
        return [Shift(number, None, *change) for number, change in enumerate(changes, 1)]

    def _compute_coverage_design_effects(self) -> Floats:
        """Return the design effect of each rule's fraction of the rows."""
        _, _, design, rule = self._score_levels
        return compute_design_effects(
            design, np.zeros(len(rule), np.int64), rule, (1, len(self.rules))
        )[0]

    @cached_property
    def review(self) -> list[RuleReview]:
        """For each rule but the last: whether it fires, and what its deletion would change.

        Empty if there are over `MAX_REVIEWED_RULES`.
        """
        if len(self.rules) > MAX_REVIEWED_RULES:
            return []
        row, rule, _ = self.matches.list_entries()
        is_counted, reviews = self.rows.block.repeats[row] > 0, []
        comparator = self.factory.comparator_class(self.rules, self.rules, self.classes, None)
        weights = compute_metric_weights(self.labelled, comparator) if self.metrics else {}
        for index, (conditions, *_) in enumerate(self.rules.rules[:-1]):
            if len(rule_rows := row[is_counted & (rule == index)]):
                reviews.append(
                    review_deletion(self.labelled, index, rule_rows, comparator, weights)
                )
            elif any(
                merged.op == "in" and not merged.values for merged in merge_conditions(conditions)
            ):
                reviews.append(RuleReview(index + 1, False, on_any_data=True))
            else:
                reviews.append(
                    RuleReview(index + 1, False, *self._find_shadowing_rules(index, row, rule))
                )
        return reviews

    def _find_shadowing_rules(
        self, index: int, row: Ints, rule: Ints
    ) -> tuple[tuple[int, ...], bool]:
        return find_shadowing_rules(self.labelled, index, row, rule)

    def recount_rules(self) -> R:
        """Return the rules with statistics from these rows, keeping conditions and outcomes."""
        rules = self.rules
        if not self.metrics:
            raise RulemillError(
                f"a recount needs rows with a value for the target {quote_text(rules.target.name)}"
            )
        for number in (np.flatnonzero(self.coverage[:-1, 1] == 0) + 1).tolist():
            log_notice(f"No row reaches rule {number}. {self.unreached_advice}")
        if self.absent_classes:
            log_notice(
                f"No row has the class {format_names(self.absent_classes)}, "
                "so no rule will expect it."
            )
        recounted = replace(
            self._recount_statistics(),
            columns=confirm_column_labels(rules, collect_labels(self.rows.block.cells)),
            weighted=self.rows.table.weighted,
            tree=None,
            notes={"recounted": self.rows.build_note()},
            stale=None,
        )
        table = replace(self.rows.table, transforms=rules.transforms)  # already applied
        return record_score_distribution(recounted, table)
