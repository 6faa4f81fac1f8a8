"""The task `classification`: the statistics of a set of rows are the weight of each class."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...model.core.arrays import Floats, Ints, find_argmax
from ...model.core.errors import RulemillError
from ...model.core.names import format_phrase_name
from ...model.data.column import Column
from ...model.data.condition import Condition
from ...model.data.effective_counts import compute_class_sample_sizes
from ...model.data.table import Block, Table
from ...model.data.task import BaseTask
from ...model.evaluation.importance import compute_weighted_gini
from ...model.evaluation.row_losses import ClassificationLosses
from ...model.reporting.palette import ClassificationPalette, Palette
from ...model.rules.base_rule_set import BaseRuleSet, MatchResult, R, make_rules
from ...model.rules.form import Form
from ...model.rules.probabilities import estimate_rule_probabilities
from ...model.rules.rule import Rule
from ...model.rules.set_shrinkage import SetShrinker
from ...model.rules.tree_arrays import TreeArrays
from ...model.serialization.schema import ModelFile, RuleEntry
from ...model.serialization.values import (
    dump_numbers,
    is_number,
    require_outcome,
    to_int_if_integral,
)
from ...model.statistics.significance import LikelihoodRatio, compare_class_counts
from ...model.statistics.target_statistics import ClassificationBatch, TargetBatch
from ...model.syntax.printer.lists import FallingListFormatter, RuleFormatter
from ...model.syntax.proportions import RateFormatter, find_flag_classes
from ...model.syntax.tree import format_class_weights
from ..criteria.gain_ratio import GainRatio
from ..criterion import Criterion
from ..forms.scorecard import AdditiveClassification


class Classification(BaseTask):
    """Predict a class, and each class's probability."""

    name = "classification"
    target_kind = "category"
    cost_family = "classes"
    additive_form = AdditiveClassification
    prediction_noun = "a class"
    statistics_key = "counts"

    def get_classes(self, strata: tuple[str, ...]) -> tuple[str, ...]:
        return strata

    def find_classes_error(self, subject: str) -> None:
        return None

    def find_numbers_error(self, subject: str) -> str:
        return (
            f"{subject} needs a numeric target, and this one has classes. For regression, give it "
            "the kind `number` in the `columns` of load, with no `cuts`."
        )

    def create_batch(self, block: Block, target: Column, classes: Sequence[str]) -> TargetBatch:
        return ClassificationBatch(block.target, block.mass, block.repeats, classes)

    def count_statistics(self, classes: Sequence[str]) -> int:
        return len(classes)

    def compute_weights(self, statistics: Floats) -> Floats:
        return statistics.sum(axis=-1)

    def compute_losses(self, statistics: Floats) -> Floats:
        return statistics.sum(axis=-1) - statistics.max(axis=-1)

    def compare_samples(self, first: Floats, second: Floats) -> LikelihoodRatio:
        return compare_class_counts(first, second)

    def get_class_counts(self, statistics: Floats) -> Floats:
        return statistics

    def create_default_criterion(self) -> Criterion:
        return GainRatio()

    def get_loss_unit(self, tree: TreeArrays) -> float:
        return 1.0

    def summarize_node(self, tree: TreeArrays, node: int) -> dict[str, Any]:
        return {"counts": dict(zip(tree.classes, tree.counts[node].tolist(), strict=True))}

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
        effective_fraction = compute_class_sample_sizes(table).effective_fraction
        shrunk = tree.counts
        if template.smoothing and biases.any():
            shrinker = SetShrinker(effective_fraction)
            shrunk = shrinker.shrink_tree(shrunk, biases, tree.parent, tree.levels)
        probabilities = estimate_rule_probabilities(
            conditions,
            shrunk[nodes],
            tree.rows[nodes] * effective_fraction,
            len(tree.columns),
            template.smoothing,
            parent_counts=shrunk[np.maximum(tree.parent[nodes], 0)],
        )
        counts, row_counts = tree.counts[nodes], tree.rows[nodes]
        rules = make_rules(conditions, tree.classes, probabilities, counts, row_counts)
        return replace(template, rules=rules)

    def compute_tree_errors(self, tree: TreeArrays, statistics: Floats) -> Floats:
        return statistics.sum(axis=1) - statistics[np.arange(len(tree)), tree.majority]

    def format_nodes(self, tree: TreeArrays) -> tuple[list[str], list[str]]:
        weights = (dict(zip(tree.classes, counts, strict=True)) for counts in tree.counts.tolist())
        majority = (tree.classes[index] for index in tree.majority.tolist())
        return list(map(format_class_weights, weights)), _format_classes(tree, majority)

    def format_leaf_predictions(self, rules: BaseRuleSet) -> list[str]:
        return _format_classes(rules, (rule.prediction for rule in rules.rules))

    def compute_bar_lengths(self, tree: TreeArrays) -> Floats:
        return tree.counts / np.where(tree.weights > 0, tree.weights, 1)[:, None]

    def create_empty_rule(self, classes: tuple[str, ...]) -> Rule:
        return Rule((), classes[0], (1 / len(classes),) * len(classes), (0.0,) * len(classes), 0.0)

    def compute_rule_estimates(self, rules: BaseRuleSet) -> Floats:
        return rules.probabilities

    def count_user_list(self, rules: R, table: Table) -> R:
        statistics = np.sum(table.blocks.map(rules.sum_by_rule), axis=0)
        counts, row_counts, falling_class = (
            statistics[:, :-1],
            statistics[:, -1],
            rules.falling_class,
        )
        sample_sizes = row_counts * compute_class_sample_sizes(table).effective_fraction
        probabilities = estimate_rule_probabilities(
            [()] * len(rules), counts, sample_sizes, 0, rules.smoothing
        )
        rule_results = zip(
            rules.rules, probabilities.tolist(), counts.tolist(), row_counts.tolist(), strict=True
        )
        updated_rules = [
            rule._replace(probabilities=tuple(rates), counts=tuple(weights), rows=row_count)
            for rule, rates, weights, row_count in rule_results
        ]
        if not rules.default_rule.is_user_defined:
            updated_rules[-1] = updated_rules[-1]._replace(
                prediction=rules.classes[int(find_argmax(probabilities[-1]))]
            )
        is_falling = falling_class is not None and bool(
            (np.diff(probabilities[:, falling_class]) < 0).all()
        )
        return replace(rules, rules=tuple(updated_rules), falling=is_falling)

    def recount_learned_rules(self, rules: R, table: Table, fixed_count: int) -> R:
        # Their probabilities stay, but they were counted on rows with rescaled weights.
        statistics = np.sum(table.blocks.map(rules.sum_by_rule), axis=0)[fixed_count:].tolist()
        learned = (
            rule._replace(counts=tuple(totals[:-1]), rows=totals[-1])
            for rule, totals in zip(rules.rules[fixed_count:], statistics, strict=True)
        )
        return replace(rules, rules=(*rules.rules[:fixed_count], *learned))

    def fit_rule_losses(
        self, statistics: Floats, table: Table, costs: Floats | None
    ) -> ClassificationLosses:
        counts = statistics[:, :-1]
        is_pure = (counts > 0) & (np.count_nonzero(counts, axis=1, keepdims=True) == 1)
        # One pseudo-row, distributed by the class priors, keeps the losses finite.
        counts = counts + counts.sum(axis=0) / statistics[:, -1].sum()
        probabilities = counts / counts.sum(axis=1, keepdims=True)
        costs = 1 - np.eye(len(table.classes)) if costs is None else costs
        loss = np.where(is_pure, 0, -np.log(np.maximum(probabilities, np.finfo(float).tiny)))
        return ClassificationLosses(
            table.classes, loss, costs.T[find_argmax(-probabilities @ costs)]
        )

    def compute_importance_statistics(self, rules: BaseRuleSet) -> Floats:
        counts = rules.counts.copy()
        counts[-1] *= not rules.closes_tree
        return counts

    def compute_impurity(self, statistics: Floats) -> Floats:
        return compute_weighted_gini(statistics)

    def predict_rows(self, rules: BaseRuleSet, data: Any, dtype: Any) -> Any:
        from ...model.evaluation import prediction  # Arrow is slow to import

        if dtype is None and not rules.target.numeric:
            prediction.warn_of_typed_labels(rules.target.name, data)
        return prediction.apply_rules(rules, data).predict_labels(
            None if dtype is None else prediction.cast_outcomes(rules, dtype)
        )

    def create_list_formatter(self, rules: BaseRuleSet) -> RuleFormatter:
        return (FallingListFormatter if rules.falling and not rules.stale else RuleFormatter)(rules)

    def create_list_palette(self, rules: BaseRuleSet) -> Palette:
        return ClassificationPalette(rules)

    def build_prediction_columns(self, rules: BaseRuleSet, matches: MatchResult) -> list[Any]:
        from ...model.core.arrow import from_numpy, from_texts  # Arrow is slow to import

        return [
            from_texts(rules.outcomes).take(from_numpy(rules.decide_outcomes(matches))),
            *map(from_numpy, () if rules.stale else rules.compute_estimates(matches).T),
        ]

    def get_evaluation_factory(self) -> Any:
        from ...model.reporting.factory import CLASSIFICATION_FACTORY  # Arrow is slow to import

        return CLASSIFICATION_FACTORY

    def check_model_file(self, file: ModelFile, form_class: type[Form]) -> None:
        if not file.classes:
            raise RulemillError("classes: there must be at least one")
        if form_class.needs_positive_class and file.target_column.positive not in file.classes:
            raise RulemillError(
                f"the form {file.form} needs a class as `positive` in target_column"
            )

    def read_prediction(self, prediction: Any, outcomes: tuple[str, ...]) -> str:
        if not (is_number(prediction) or isinstance(prediction, str)):
            raise RulemillError("`prediction` must be the name of a class, in quotes")
        return require_outcome(str(prediction), outcomes)

    def read_rule_statistics(self, entry: RuleEntry, classes: tuple[str, ...]) -> dict[str, Any]:
        # A rule that a user adds has no statistics until it is recounted.
        probabilities = entry.probabilities or dict.fromkeys(classes, 1 / len(classes))
        counts = entry.counts or dict.fromkeys(classes, 0.0)
        if not set(probabilities) == set(counts) == set(classes):
            raise RulemillError("`probabilities` and `counts` must each name every class")
        if abs(sum(probabilities.values()) - 1) > 1e-6:
            raise RulemillError("its probabilities do not sum to 1")
        return {
            "probabilities": tuple(map(probabilities.get, classes)),
            "counts": tuple(map(counts.get, classes)),
        }

    def dump_rule_statistics(self, rule: Rule, classes: tuple[str, ...]) -> dict[str, Any]:
        return {
            "probabilities": dict(zip(classes, rule.probabilities, strict=True)),
            "counts": dump_numbers(classes, rule.counts),
            "support": to_int_if_integral(rule.support),
            "rows": to_int_if_integral(rule.rows),
        }


def _format_classes(model: BaseRuleSet | TreeArrays, labels: Iterable[str]) -> list[str]:
    target = format_phrase_name(model.target.name)
    return list(map(RateFormatter(target, find_flag_classes(model.classes)).format_class, labels))
