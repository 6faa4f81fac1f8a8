"""The task `regression`, and the base class of all tasks that predict one number.

Their statistics start with the target's moments: weight, sum and sum of squares.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...model.core.arrays import Floats, Ints
from ...model.core.errors import RulemillError, format_count, format_number
from ...model.data.column import Column
from ...model.data.condition import Condition
from ...model.data.effective_counts import compute_class_sample_sizes
from ...model.data.table import Block, Table
from ...model.data.task import BaseTask
from ...model.evaluation.regression_rules import (
    build_regression_list,
    find_centred_bounds,
    recount_regression,
)
from ...model.evaluation.row_losses import RegressionLosses
from ...model.reporting.palette import Palette, RegressionPalette
from ...model.rules.base_rule_set import BaseRuleSet, MatchResult, R
from ...model.rules.form import Form
from ...model.rules.rule import Rule, TargetSummary
from ...model.rules.rule_statistics import (
    compute_rule_statistics,
    compute_target_mean_and_deviation,
)
from ...model.rules.set_shrinkage import SetShrinker
from ...model.rules.tree_arrays import TreeArrays
from ...model.serialization.schema import ModelFile, RuleEntry
from ...model.serialization.values import dump_numbers, is_number, to_int_if_integral
from ...model.statistics.rounding import round_for_display
from ...model.statistics.significance import LikelihoodRatio, compare_means
from ...model.statistics.target_statistics import (
    MOMENT_COUNT,
    RegressionBatch,
    RegressionStatistics,
    TargetBatch,
)
from ...model.syntax.printer.lists import RuleFormatter
from ...model.syntax.printer.regression import RegressionFormatter
from ..criteria.variance import Variance
from ..criterion import Criterion
from ..forms.additive_regression import AdditiveRegression


class NumericTask(BaseTask):
    """Predicts one number per rule, and describes the rule's rows by their target's moments."""

    target_kind = "number"
    # A node is never pure, so without a limit a large tree would grow a leaf for every two rows.
    max_leaf_count = 10_000
    has_unbounded_outputs = True
    additive_form = AdditiveRegression
    prediction_noun = "an amount"
    statistics_key = "sums"

    def parse_values(self, raw_table: Any, target: Column) -> Floats:
        from ...model.data.target import parse_regression_target  # Arrow is slow to import

        return parse_regression_target(raw_table, target)

    def compute_weights(self, statistics: Floats) -> Floats:
        return RegressionStatistics(statistics).weight

    def get_moments(self, statistics: Floats) -> RegressionStatistics:
        return RegressionStatistics(statistics)

    def get_loss_unit(self, tree: TreeArrays) -> float:
        return float(self.compute_losses(tree.statistics[0]) / (tree.weights[0] or 1)) or 1.0

    def summarize_node(self, tree: TreeArrays, node: int) -> dict[str, Any]:
        arrays = {"weight": tree.weights, "mean": tree.means, "variance": tree.variances}
        return {"counts": {}} | {name: float(values[node]) for name, values in arrays.items()}

    def compute_tree_errors(self, tree: TreeArrays, statistics: Floats) -> Floats:
        moments = RegressionStatistics(statistics)
        bias = moments.mean - tree.fill_from_parents(tree.regression_statistics.mean)
        return moments.squared_error + moments.weight * bias**2

    def format_nodes(self, tree: TreeArrays) -> tuple[list[str], list[str]]:
        deviations = np.sqrt(tree.variances)
        means = list(map(format_number, round_for_display(tree.means, deviations)))
        deviation_texts = map(format_number, round_for_display(deviations, deviations))
        return [
            f"mean {mean}, sd {deviation}; {format_count(row_count, 'row')}"
            if row_count
            else "no rows"
            for mean, deviation, row_count in zip(
                means, deviation_texts, tree.rows.tolist(), strict=True
            )
        ], means

    def format_leaf_predictions(self, rules: BaseRuleSet) -> list[str]:
        return [format_number(rule.prediction) for rule in rules.rules]

    def compute_bar_lengths(self, tree: TreeArrays) -> Floats:
        offsets = tree.means - tree.means.min()
        return offsets[:, None] / (offsets.max() or 1)

    def create_empty_rule(self, classes: tuple[str, ...]) -> Rule:
        return Rule((), 0.0, (), (0.0,), 0.0)

    def compute_rule_estimates(self, rules: BaseRuleSet) -> Floats:
        return np.array([[rule.prediction] for rule in rules.rules], np.float64)

    def count_user_list(self, rules: R, table: Table) -> R:
        is_falling = rules.falling and (np.diff(rules.estimates_by_rule[:, 0]) <= 0).all()
        return recount_regression(replace(rules, falling=bool(is_falling)), table)

    def recount_learned_rules(self, rules: R, table: Table, fixed_count: int) -> R:
        return recount_regression(rules, table)

    def fit_rule_losses(
        self, statistics: Floats, table: Table, costs: Floats | None
    ) -> RegressionLosses:
        variance = float(RegressionStatistics(statistics.sum(axis=0)).variance) or 1.0
        return RegressionLosses(
            table.target.centre, RegressionStatistics(statistics).mean, variance
        )

    def compute_importance_statistics(self, rules: BaseRuleSet) -> Floats:
        mean, deviation = compute_target_mean_and_deviation(rules)
        return compute_rule_statistics(rules, mean).statistics / (deviation or 1.0) ** np.arange(3)

    def compute_impurity(self, statistics: Floats) -> Floats:
        return RegressionStatistics(statistics).squared_error

    def predict_rows(self, rules: BaseRuleSet, data: Any, dtype: Any) -> Floats:
        from ...model.evaluation.prediction import apply_rules  # Arrow is slow to import

        return apply_rules(rules, data).predict_values()

    def create_list_formatter(self, rules: BaseRuleSet) -> RuleFormatter:
        return RegressionFormatter(rules)

    def create_list_palette(self, rules: BaseRuleSet) -> Palette:
        return RegressionPalette(rules)

    def build_prediction_columns(self, rules: BaseRuleSet, matches: MatchResult) -> list[Any]:
        from ...model.core.arrow import from_numpy  # Arrow is slow to import

        return [from_numpy(rules.compute_estimates(matches)[:, 0].copy())]

    def get_evaluation_factory(self) -> Any:
        from ...model.reporting.factory import REGRESSION_FACTORY  # Arrow is slow to import

        return REGRESSION_FACTORY

    def check_model_file(self, file: ModelFile, form_class: type[Form]) -> None:
        if file.classes or file.decision:
            raise RulemillError(
                "the target is a number, so the model has no classes and no decision"
            )

    def read_prediction(self, prediction: Any, outcomes: tuple[str, ...]) -> float:
        if not is_number(prediction):
            raise RulemillError(
                "the target is a number, so `prediction` must be an unquoted number"
            )
        return prediction + 0.0

    def read_rule_statistics(self, entry: RuleEntry, classes: tuple[str, ...]) -> dict[str, Any]:
        spread = entry.spread and TargetSummary(**dict(entry.spread))
        return {"probabilities": (), "counts": (entry.support,), "spread": spread}

    def dump_rule_statistics(self, rule: Rule, classes: tuple[str, ...]) -> dict[str, Any]:
        sizes = {"support": to_int_if_integral(rule.support), "rows": to_int_if_integral(rule.rows)}
        if rule.spread is None:
            return sizes
        return sizes | {"spread": dump_numbers(TargetSummary._fields, rule.spread)}


class Regression(NumericTask):
    """Predict the mean of a numeric target."""

    name = "regression"
    default_form = "points"
    cost_family = "squared-error"

    def create_batch(self, block: Block, target: Column, classes: Sequence[str]) -> TargetBatch:
        return RegressionBatch(block.amounts - target.centre, block.mass, block.repeats)

    def count_statistics(self, classes: Sequence[str]) -> int | None:
        return MOMENT_COUNT

    def compute_losses(self, statistics: Floats) -> Floats:
        return RegressionStatistics(statistics).squared_error

    def compare_samples(self, first: Floats, second: Floats) -> LikelihoodRatio:
        return compare_means(first, second)

    def create_default_criterion(self) -> Criterion:
        return Variance()

    def build_leaf_rules(
        self,
        template: R,
        conditions: list[tuple[Condition, ...]],
        nodes: Ints,
        table: Table,
        biases: Floats,
    ) -> R:
        tree = template.tree
        assert tree is not None
        if table.target.caps:  # The tree's statistics are of clipped targets, so recount.
            return build_regression_list(template, conditions, table)
        if template.smoothing and biases.any():
            effective_fraction = compute_class_sample_sizes(table).effective_fraction
            shrinker = SetShrinker(effective_fraction, find_centred_bounds(table))
            shrunk = shrinker.shrink_tree(tree.statistics, biases, tree.parent, tree.levels)
            tree = replace(tree, statistics=shrunk)
        return build_regression_list(template, conditions, table, tree.means[nodes])
