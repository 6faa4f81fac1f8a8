"""Audit regression rules on new rows: error metrics, drift of each rule's mean, and recounting."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np

from ...core.arrays import Floats
from ...core.partitions import LocalPartitions
from ...data.column import Column
from ...data.raw_table import RawTable
from ...data.standard_errors import MeanSample, SamplingDesign
from ...data.target import fit_quantile_bins, parse_regression_target, parse_target, sort_classes
from ...rules.base_rule_set import BaseRuleSet, R
from ...rules.rule_statistics import compute_target_mean_and_deviation, list_leaf_nodes
from ...statistics.quantiles import GroupedValues
from ...statistics.target_statistics import RegressionBatch, RegressionStatistics
from ..regression_rules import recount_regression
from ..scoring.regression import RegressionScore
from .base import Audit
from .drift import MeanSummary, Shift, estimate_model_design_effects, get_model_counts, run_t_test
from .rows import ParsedTarget

# The rounding error of a mean in the model, as fractions of the deviation and of the mean.
_DEVIATION_TOLERANCE, _MEAN_TOLERANCE = 1e-6, 1e-12


class RegressionAudit(Audit[R]):
    @staticmethod
    def read_target(
        raw_table: RawTable, rules: BaseRuleSet, column: Column, sample_weight: Floats
    ) -> ParsedTarget | None:
        values = parse_regression_target(raw_table, column)
        if not len(rows := np.flatnonzero(~np.isnan(values) & (sample_weight > 0))):
            return None
        # These values may be far from the model's, so they get their own offset and quantile bins.
        grouped_values = GroupedValues(np.zeros_like(rows), values[rows], sample_weight[rows])
        column = fit_quantile_bins(LocalPartitions(grouped_values), column)
        quantile_bins = parse_target(raw_table, column)
        strata = sort_classes(raw_table.name, column, quantile_bins.count_values())
        target = rules.target.replace(centre=column.centre, bands=column.bands)
        return ParsedTarget(target, strata, quantile_bins, values)

    def _score_rows(self) -> None:
        rules, rows, design = self.rules, self.rows, self.labelled.design
        self.centred_targets = np.where(
            rows.has_target, rows.block.amounts - rows.target.centre, 0.0
        )
        targets = RegressionBatch(self.centred_targets, design.sample_weight, design.repeats)
        self.rule_statistics = self.matches.sum_by_rule(len(rules), targets)
        scorer, deviation = self.factory.scorer_class.from_table(rules, rows.table), 0.0
        if not rules.stale:  # An edited model has no valid training mean.
            mean, deviation = compute_target_mean_and_deviation(rules)
            scorer = replace(scorer, training_mean=mean)
        self.score: RegressionScore = scorer.score_matches(self.labelled)
        self.deviation = min(filter(None, (deviation, self.score.errors.deviation)), default=0.0)
        """The smaller nonzero standard deviation, then or now. It sets the rounding of the means.
        """
        errors = scorer.summarize_errors(self.score)
        self.metrics, self.results = errors.list_overall_metrics(), errors.to_json_data()

    @property
    def counts(self) -> Floats:
        return self.rule_statistics[:, :1]

    def _compare_targets(self) -> Iterator[Shift]:
        effects = self._compute_design_effects()
        for number, (then, now) in enumerate(zip(*self._summarize_means(effects), strict=True)):
            p_value = None
            if then and now:
                tolerance = _DEVIATION_TOLERANCE * self.deviation + _MEAN_TOLERANCE * abs(then.mean)
                p_value = run_t_test(then, now, tolerance)
            yield Shift(number or None, "mean", then and then.mean, now and now.mean, p_value)

    def _summarize_means(
        self, effects: Floats
    ) -> tuple[list[MeanSummary | None], list[MeanSummary | None]]:
        """Return the model's and the new rows' means: the whole table's first, then each rule's."""
        rules, compute_overall = self.rules, self.rules.form.compute_overall
        sample_sizes = get_model_counts(rules)[1]
        sample_sizes = np.append(
            compute_overall(sample_sizes), sample_sizes
        ) / estimate_model_design_effects(rules, effects)
        summaries = [
            compute_target_mean_and_deviation(rules),
            *(rule.spread for rule in rules.rules),
        ]
        then = [
            MeanSummary(summary[0], summary[1] ** 2, sample_size)
            if summary and sample_size
            else None
            for summary, sample_size in zip(summaries, sample_sizes.tolist(), strict=True)
        ]
        statistics = np.vstack([compute_overall(self.rule_statistics), self.rule_statistics])
        moments = RegressionStatistics(statistics)
        now = np.column_stack(
            [self.rows.target.centre + moments.mean, moments.variance, statistics[:, -1] / effects]
        )
        return then, [MeanSummary(*fields) if fields[-1] else None for fields in now.tolist()]

    def _compute_design_effects(self) -> Floats:
        """Return the design effect of the whole table's mean, then of each rule's."""
        design, rule_count = self.rows.labelled_design, len(self.rules)
        if design.is_simple:
            return np.ones(1 + rule_count)
        subsets = [(slice(None), design), *self.labelled.split_by_rule()]
        return np.array(
            [
                _compute_mean_design_effect(self.centred_targets[rows], subset_design)
                for rows, subset_design in subsets
            ]
        )

    def _recount_statistics(self) -> R:
        # Remove the tree first, so that the default rule gets the statistics of its own rows.
        rules = replace(self.rules, target=self.rows.target, tree=None)
        is_falling = rules.falling and all(
            earlier >= later for [earlier], [later] in pairwise(rules.estimates_by_rule)
        )
        return recount_regression(replace(rules, falling=is_falling), self.rows.table)


class TaskOutputAudit(RegressionAudit[R]):
    """Tests a task's own output for drift, which the target's mean need not show.

    Only a model's tree has the training sums, so without one nothing is tested.
    """

    def _compare_targets(self) -> Iterator[Shift]:
        from scipy.special import chdtrc  # slow to import

        rules, task = self.rules, cast(Any, self.rules.task)
        block = self.rows.block[self.rows.has_target]
        by_rule = rules.sum_by_rule(block)
        now = np.vstack([by_rule.sum(axis=0), by_rule])
        then = np.zeros_like(now)
        if (tree := rules.tree) is not None:
            then = np.column_stack([tree.statistics, tree.rows])[[0, *list_leaf_nodes(rules)]]
        effects = self._compute_design_effects()
        samples = (
            _scale_to_effective_rows(then, estimate_model_design_effects(rules, effects)),
            _scale_to_effective_rows(now, effects),
        )
        p_values = chdtrc(1, 2 * task.compare_samples(*samples).significance)
        outputs = np.where(
            [then[:, 0] > 0, now[:, 0] > 0], task.compute_outputs(np.array(samples)), None
        )
        for number, (before, after, p_value) in enumerate(
            zip(*outputs, p_values.tolist(), strict=True)
        ):
            is_tested = before is not None and after is not None
            yield Shift(number or None, task.name, before, after, p_value if is_tested else None)


def _scale_to_effective_rows(statistics: Floats, design_effects: Floats) -> Floats:
    """Scale `statistics`, whose last column is the row count, and drop that column."""
    weights = np.where(statistics[:, 0] > 0, statistics[:, 0], 1)
    return statistics[:, :-1] * (statistics[:, -1] / weights / design_effects)[:, None]


def _compute_mean_design_effect(values: Floats, design: SamplingDesign) -> float:
    """Return the design effect of the weighted mean of `values`; at least 1."""
    if not (sample_weight := design.sample_weight).any():
        return 1.0
    values = values - np.average(values, weights=sample_weight)
    moments = MeanSample.from_values(values, design).compute_moments()
    if not moments.squares:
        return max(1.0, moments.row_count * moments.unit_weights_squared / moments.weight**2)
    return max(
        1.0, moments.standard_error**2 * moments.row_count * moments.weight / moments.squares
    )
