"""Audit classification rules on new rows: accuracy, cost, drift of class rates, and recounting."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from ...core.arrays import Floats
from ...core.errors import RulemillError, quote_text
from ...data.column import Column
from ...data.effective_counts import compute_class_sample_sizes
from ...data.raw_table import RawTable
from ...data.standard_errors import compute_class_design_effects
from ...data.target import append_new_classes, find_class_mismatch, parse_target
from ...metadata.metric import get_metric
from ...rules.base_rule_set import BaseRuleSet, R
from ...rules.probabilities import estimate_rule_probabilities
from ...rules.rule_statistics import list_leaf_nodes, sum_by_node
from ...statistics.target_statistics import ClassificationBatch
from ..scoring.classification import compute_rule_design_effects
from ..scoring.ranking import THRESHOLD_METRICS
from .base import Audit
from .distributions import compare_outcomes, get_scored_class
from .drift import ProportionSample, Shift, compare_proportions, get_model_counts
from .rows import ParsedTarget


class ClassificationAudit(Audit[R]):
    @staticmethod
    def read_target(
        raw_table: RawTable, rules: BaseRuleSet, column: Column, sample_weight: Floats
    ) -> ParsedTarget:
        labels = parse_target(raw_table, column)
        classes = append_new_classes(raw_table.name, column, rules.classes, labels.count_values())
        if set(classes[len(rules.classes) :]) & set(rules.outcomes):
            raise RulemillError(
                f"{raw_table.name}: {quote_text(rules.outcomes[-1])} is the label for deferred "
                "rows, not a class"
            )
        return ParsedTarget(rules.target, classes, labels)

    def _score_rows(self) -> None:
        rules, (_, matches, block, design) = self.rules, self.labelled
        targets = ClassificationBatch(
            block.target, design.sample_weight, design.repeats, self.classes
        )
        self.rule_statistics = matches.sum_by_rule(len(rules), targets)
        present_classes = list(compress(self.classes, self.counts.sum(axis=0)))
        if problem := find_class_mismatch(rules.target.name, rules.classes, present_classes):
            raise RulemillError(f"{self.rows.source}: {problem}")
        self.absent_classes = [label for label in rules.classes if label not in present_classes]
        scorer = self.factory.scorer_class.from_table(rules, self.rows.table)
        score = scorer.score_matches(self.labelled)
        names = ["accuracy", *(THRESHOLD_METRICS if scorer.labels.positive else ())]
        self.metrics = [get_metric(name).compute_result(score) for name in names]
        self.results = {result.metric.name: result.value for result in self.metrics}
        if cost := score.compute_cost_result():
            self.results["cost"] = cost.model_dump(exclude={"interval"})
            per_row, *deferral_metrics = cost.list_metrics()
            can_defer = len(rules.outcomes) > len(rules.classes)
            self.metrics[:1] = per_row, *(deferral_metrics if can_defer else self.metrics[:1])

    def _compare_distributions(self) -> list[Shift]:
        return [
            *compare_outcomes(self.rules, self._score_levels),
            *super()._compare_distributions(),
        ]

    def _compute_rule_scores(self) -> Floats:
        if label := get_scored_class(self.rules):
            return self.rules.estimates_by_rule[:, self.rules.classes.index(label)]
        return super()._compute_rule_scores()

    def _compare_targets(self) -> Iterator[Shift]:
        rules = self.rules
        counts, row_counts = get_model_counts(rules)
        counts = np.pad(counts, ((0, 0), (0, len(self.classes) - len(rules.classes))))
        by_rule = counts, row_counts, self.counts, self.rule_statistics[:, -1]
        statistics = [map(rules.form.compute_overall, by_rule), *zip(*by_rule, strict=True)]
        effects = self._compute_design_effects()
        for number, (then, then_rows, now, now_rows) in enumerate(statistics):
            samples = (
                ProportionSample(then, sum(then), then_rows),
                ProportionSample(now, sum(now), now_rows),
            )
            class_changes = zip(
                self.classes, compare_proportions(rules, *samples, effects[number]), strict=True
            )
            yield from (Shift(number or None, label, *change) for label, change in class_changes)

    def _compute_design_effects(self) -> Floats:
        """Return (1 + rules, classes): the design effects of the rates, overall and by rule."""
        design, target, rule_count = self.rows.design, self.rows.block.target, len(self.rules)
        if design.is_simple:
            return np.ones((1 + rule_count, len(self.classes)))
        overall = compute_class_design_effects(
            design, np.zeros(len(target), np.int64), 1, target, self.classes
        )
        by_rule = compute_rule_design_effects(self.labelled._replace(design=design), self.classes)
        return np.vstack([overall, by_rule])

    def _recount_statistics(self) -> R:
        rules, row_counts = self.rules, self.rule_statistics[:, -1]
        # Rates that no longer decrease are reported as they are, unless a monotonic constraint
        # depends on them.
        falling_class, totals = rules.falling_class, self.counts.sum(axis=1)
        if falling_class is not None:
            is_falling = (
                np.diff(self.counts[totals > 0, falling_class] / totals[totals > 0]) <= 0
            ).all()
            stays_falling = is_falling or any(column.direction for column in rules.tested)
            falling_class = falling_class if stays_falling and len(self.classes) == 2 else None
        effective_fraction = (
            1.0
            if self.rows.design.is_simple
            else compute_class_sample_sizes(self.rows.table).effective_fraction
        )
        rule_rates = estimate_rule_probabilities(
            # User-defined rules have no selection bias.
            [() if rule.is_user_defined else rule.conditions for rule in rules.rules],
            self.counts,
            row_counts * effective_fraction,
            len(rules.columns),
            rules.smoothing,
            _compute_parent_counts(rules, self.counts),
            falling_class,
        )
        rule_results = zip(
            rule_rates.tolist(), self.counts.tolist(), row_counts.tolist(), strict=True
        )
        updated_rules = tuple(
            rule._replace(probabilities=tuple(probabilities), counts=tuple(counts), rows=row_count)
            for rule, (probabilities, counts, row_count) in zip(
                rules.rules, rule_results, strict=True
            )
        )
        target = rules.target.replace(values=self.classes)
        return replace(
            rules,
            target=target,
            classes=self.classes,
            rules=updated_rules,
            falling=falling_class is not None,
        )


def _compute_parent_counts(rules: BaseRuleSet, counts: Floats) -> Floats | None:
    """Return the counts at each rule's parent node, or None if the rules are not from a tree."""
    if rules.tree is None or not rules.closes_tree:
        return None
    return sum_by_node(rules, counts)[np.maximum(rules.tree.parent[list_leaf_nodes(rules)], 0)]
