"""Score classification rules: the confusion matrix, the probabilities and the ranking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...core.arrays import Floats, find_argmax, sum_by_index
from ...core.errors import RulemillError
from ...core.hashing import factorize_hashes, hash_rows
from ...data.standard_errors import Moments, compute_class_design_effects, compute_wilson_interval
from ...data.table import Block, Table
from ...data.target import find_class_mismatch
from ...metadata.evaluation import (
    BaseEvaluation,
    Baseline,
    ClassificationEvaluation,
    ClassResult,
    CostResult,
    RuleResult,
)
from ...metadata.metric import BaseMetric, get_metric
from ...rules.base_rule_set import BaseRuleSet, Rule
from .predictions import ClassPredictions, LabelSet, MatchedRows, PredictionGroups
from .ranking import THRESHOLD_METRICS, compute_ranking_result
from .scorer import ROW_COUNT_DECIMALS, Score, Scorer


@dataclass(frozen=True, kw_only=True)
class ClassificationScore(Score):
    """Its sums are over all repeats."""

    labels: LabelSet
    training_fractions: Floats
    """Each class's fraction of the training rows: the baseline's probabilities."""
    confusion_sum: Floats
    """(classes, outcomes)."""
    squared_error: float
    auc_pairs: Floats
    """(classes, 2): the weight of correctly ranked (in-class, out-of-class) pairs, and of all."""
    fold_groups: list[PredictionGroups]
    """Empty if there is no positive class."""

    @classmethod
    def pool_folds(cls, scores: Sequence[Any], repeat_count: int) -> Self:
        return replace(
            super().pool_folds(scores, repeat_count),
            confusion_sum=np.sum([score.confusion_sum for score in scores], axis=0),
            squared_error=sum(score.squared_error for score in scores),
            auc_pairs=np.sum([score.auc_pairs for score in scores], axis=0),
            fold_groups=[groups for score in scores for groups in score.fold_groups],
        )

    @property
    def confusion(self) -> Floats:
        """(classes, outcomes): the mean over repeats."""
        return self.confusion_sum / self.repeat_count

    @property
    def class_weights(self) -> Floats:
        return self.confusion.sum(axis=1)

    @property
    def total_weight(self) -> float:
        return float(self.class_weights.sum())

    @property
    def majority_class(self) -> int:
        """The index of the class that the baseline predicts."""
        return int(find_argmax(self.training_fractions))

    def _compute_effective_size(self) -> float:
        return float(self.moments["accuracy", False].compute_effective_size())

    def compute_cost_result(self) -> CostResult | None:
        if not (policy := self.labels.policy):
            return None
        total_cost = self.moments["cost", False].total * self.repeat_count
        fields = policy.compute_cost_metrics(total_cost, self.confusion_sum, self.labels.classes)
        return CostResult(**fields, interval=get_metric("cost").compute_interval(self))


@dataclass(frozen=True, kw_only=True)
class ClassificationScorer(Scorer[ClassificationScore]):
    task_name, target_noun, target_predicate = "classification", "classes", "has classes"
    metric_names = (
        "accuracy",
        "cost",
        "brier",
        "auc",
        "balanced_accuracy",
        "f1",
        "recall",
        "precision",
    )
    fallback_metric, fold_requirement = "accuracy", "two classes"

    labels: LabelSet
    training_weights: Floats
    """The weight of each of the training table's classes, which are the first in `labels`."""

    @classmethod
    def from_table(
        cls, rules: BaseRuleSet, source: Table, extra_metrics: tuple[BaseMetric, ...] = ()
    ) -> Self:
        classes = tuple(dict.fromkeys((*source.classes, *rules.classes)))
        policy = rules.policy if rules.policy and not rules.policy.metric_target else None
        positive = rules.positive if rules.positive in classes else None
        labels = LabelSet(classes, classes, positive, policy).add_outcomes([rules])
        return cls(
            labels=labels, training_weights=source.class_weights(), extra_metrics=extra_metrics
        )

    def find_missing_requirement(self, metric: BaseMetric) -> str | None:
        if metric.needs_positive and self.labels.positive is None:
            return "a class to be named as `positive`"
        return (
            "costs, from a `decide` step" if metric.needs_costs and not self.labels.policy else None
        )

    def extend_outcomes(self, refits: Sequence[BaseRuleSet]) -> Self:
        """A new outcome has no cost, so the policy is then dropped."""
        labels = self.labels.add_outcomes(refits)
        return self if labels == self.labels else replace(self, labels=labels._replace(policy=None))

    def adapt_to_test_file(self, rules: BaseRuleSet, block: Block) -> Self:
        file_classes = sorted(block.target.count_values())
        if problem := find_class_mismatch(rules.target.name, rules.classes, file_classes):
            raise RulemillError(problem)
        classes = tuple(dict.fromkeys((*self.labels.classes, *file_classes)))
        labels = self.labels._replace(classes=classes, outcomes=classes).add_outcomes([rules])
        return replace(self, labels=labels)

    @property
    def _training_fractions(self) -> Floats:
        weights = np.pad(
            self.training_weights, (0, len(self.labels.classes) - len(self.training_weights))
        )
        return weights / weights.sum()

    def _list_sampled_metrics(self) -> list[BaseMetric]:
        metrics = map(get_metric, ("accuracy", "cost", *THRESHOLD_METRICS))
        return [metric for metric in metrics if not self.find_missing_requirement(metric)]

    def _predict_rows(self, matched: MatchedRows) -> ClassPredictions:
        rows = ClassPredictions.from_matches(matched, self.labels)
        # Merging is faster. It changes no digit of a sum of whole numbers, which costs may not be.
        has_whole_sums = not self.labels.policy and not (rows.group_weights % 1).any()
        return rows.merge_equal_rows() if rows.design.is_simple and has_whole_sums else rows

    def _predict_baseline(self, rows: ClassPredictions) -> ClassPredictions:
        probabilities, group_ids = self._training_fractions[None], np.zeros_like(rows.group_ids)
        outcomes = find_argmax(probabilities)
        return ClassPredictions(
            rows.actual,
            outcomes[group_ids],
            rows.design,
            rows.labels,
            group_ids,
            outcomes,
            probabilities,
        )

    def _sum_predictions(self, rows: ClassPredictions) -> PredictionGroups:
        return PredictionGroups(rows.group_outcomes, rows.group_probabilities, rows.group_weights)

    def _merge_sums(self, batches: Sequence[PredictionGroups]) -> PredictionGroups:
        """Leave one group per distinct prediction."""
        outcomes, probabilities, weights = map(np.concatenate, zip(*batches, strict=True))
        group_ids, first_rows = factorize_hashes(
            hash_rows(probabilities.T, outcomes.astype(np.uint64))
        )
        merged = np.column_stack(
            [sum_by_index(group_ids, weight, len(first_rows)) for weight in weights.T]
        )
        return PredictionGroups(outcomes[first_rows], probabilities[first_rows], merged)

    def _build_score(
        self, moments: dict[tuple[str, bool], Moments], sums: PredictionGroups
    ) -> ClassificationScore:
        outcomes, probabilities, weights = sums
        totals, outcome_count = weights.sum(axis=1), len(self.labels.outcomes)
        auc_pairs = [
            _count_auc_pairs(scores, positives, totals - positives)
            for scores, positives in zip(probabilities.T, weights.T, strict=True)
        ]
        return ClassificationScore(
            row_count=round(moments["accuracy", False].row_count, ROW_COUNT_DECIMALS),
            moments=moments,
            labels=self.labels,
            training_fractions=self._training_fractions,
            confusion_sum=np.array(
                [sum_by_index(outcomes, weight, outcome_count) for weight in weights.T]
            ),
            squared_error=compute_brier_sum(probabilities, weights),
            auc_pairs=np.array(auc_pairs),
            fold_groups=[sums] if self.labels.positive else [],
        )

    def build_evaluation(
        self, common: BaseEvaluation, score: ClassificationScore
    ) -> ClassificationEvaluation:
        classes, outcomes, positive, _ = self.labels
        confusion, actual = score.confusion, score.class_weights
        correct, predicted = confusion.diagonal(), confusion.sum(axis=0)
        by_class = {
            label: ClassResult(
                support=float(actual[index]),
                precision=_divide_or_none(correct[index], predicted[index]),
                recall=_divide_or_none(correct[index], actual[index]),
                auc=_divide_or_none(*score.auc_pairs[index]),
            )
            for index, label in enumerate(classes)
        }
        accuracy, brier = (get_metric(name).compute_result(score) for name in ("accuracy", "brier"))
        ranking = None
        if positive and (auc := by_class[positive].auc) is not None:
            ranking = compute_ranking_result(score, score.fold_groups, self.labels, auc)
        return ClassificationEvaluation(
            **dict(common),
            accuracy=accuracy.value,
            interval=accuracy.interval,
            balanced_accuracy=_average_known_values(
                [result.recall for result in by_class.values()]
            ),
            brier=brier.value,
            auc=_average_known_values([result.auc for result in by_class.values()]),
            baseline=Baseline(
                label=classes[score.majority_class],
                accuracy=accuracy.baseline,
                brier=brier.baseline,
            ),
            classes=by_class,
            confusion={
                label: dict(zip(outcomes, row, strict=True))
                for label, row in zip(classes, confusion.tolist(), strict=True)
            },
            cost=score.compute_cost_result(),
            ranking=ranking,
        )

    def compute_rule_results(self, matched: MatchedRows) -> list[RuleResult]:
        """A rule that makes no prediction gets the rate of a class instead of an accuracy."""
        rules, matches, block, _ = matched
        classes, rate_of = self.labels.classes, rules.form.get_rated_class(rules)
        statistics = matches.sum_by_rule(len(rules), block.to_target_batch(rules.target, classes))
        effects, results = compute_rule_design_effects(matched, classes), []
        for index, (*counts, row_count) in enumerate(statistics.tolist()):
            weights, label = (
                dict(zip(classes, counts, strict=True)),
                rate_of or rules.rules[index].prediction,
            )
            rate = _divide_or_none(weights[label], sum(counts)) if label in weights else None
            interval = (
                None
                if rate is None
                else compute_wilson_interval(rate, row_count / effects[index, classes.index(label)])
            )
            result = RuleResult(
                id=index + 1, rows=row_count, counts=weights, accuracy=rate, interval=interval
            )
            results.append(
                result.replace(accuracy=None, rate=rate, rate_of=rate_of) if rate_of else result
            )
        return results

    @staticmethod
    def list_rule_outcomes(rules: BaseRuleSet) -> list[Any]:
        return [rule.prediction for rule in rules.rules]

    def choose_tracked_class(self, rules: BaseRuleSet, rule: Rule, rated: str) -> str:
        """A rule that defers tracks its most probable class."""
        return (
            rated if rated in rules.classes else rules.classes[int(np.argmax(rule.probabilities))]
        )

    def compute_target_moments(
        self, rules: BaseRuleSet, statistics: Floats, tracked_class: str | None
    ) -> tuple[float, float]:
        rate = float(statistics[rules.classes.index(tracked_class)] / statistics[:-1].sum())
        return rate, rate * (1 - rate)


def compute_rule_design_effects(matched: MatchedRows, classes: Sequence[str]) -> Floats:
    """Return (rules, classes): the design effect of each class's rate in each rule."""
    row, rule, fraction = matched.matches.list_entries()
    design, target = matched.design.select_rows(row, fraction), matched.block.target[row]
    return compute_class_design_effects(design, rule, len(matched.rules), target, classes)


def compute_brier_sum(probabilities: Floats, weights: Floats) -> float:
    """Return the weighted sum of |p - e|², where e is the one-hot vector of a row's class."""
    errors = (probabilities**2).sum(axis=-1, keepdims=True) - 2 * probabilities + 1
    return float((errors * weights).sum())


def _count_auc_pairs(scores: Floats, positives: Floats, negatives: Floats) -> tuple[float, float]:
    """Return the weight of the correctly ranked pairs and of all pairs. A tie counts as half.

    `scores` are rounded so that equal means of probabilistic rows stay tied.
    """
    distinct, score_index = np.unique(scores.round(12), return_inverse=True)
    positives = sum_by_index(score_index, positives, len(distinct))
    negatives = sum_by_index(score_index, negatives, len(distinct))
    return float(positives @ (np.cumsum(negatives) - negatives / 2)), float(
        positives.sum() * negatives.sum()
    )


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 0 else None


def _average_known_values(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
