"""The metrics of classification that need no positive class."""

import numpy as np

from ...model.core.arrays import Flags, Floats
from ...model.data.standard_errors import compute_wilson_interval
from ...model.evaluation.scoring.classification import ClassificationScore, compute_brier_sum
from ...model.evaluation.scoring.predictions import ClassPredictions
from ...model.evaluation.scoring.ranking import compute_auc_error
from ...model.metadata.metric import BaseMetric
from ..metric import Metric


class ClassificationMetric(BaseMetric):
    tasks = ("classification",)


class Accuracy(ClassificationMetric, Metric):
    """The fraction of rows whose outcome is their class."""

    name, unit = "accuracy", "proportion"

    def compute_row_values(self, rows: ClassPredictions) -> Flags:
        return rows.predicted == rows.actual

    def compute_value(self, score: ClassificationScore) -> float:
        return float(score.confusion.diagonal().sum()) / score.total_weight

    def compute_interval(self, score: ClassificationScore) -> list[float]:
        return compute_wilson_interval(self.compute_value(score), score.effective_size)

    def compute_baseline(self, score: ClassificationScore) -> float:
        return float(score.class_weights[score.majority_class]) / score.total_weight


class Cost(ClassificationMetric, Metric):
    """The mean cost of a row, under the costs or losses of `decide`."""

    name, title = "cost", "cost per row"
    lower_is_better = needs_costs = True

    def compute_row_values(self, rows: ClassPredictions) -> Floats:
        assert rows.labels.policy
        outcome = np.minimum(rows.predicted, len(rows.classes))  # all deferral labels cost the same
        return rows.labels.policy.compute_row_costs(
            outcome, rows.top_class, rows.actual, rows.classes
        )

    def compute_value(self, score: ClassificationScore) -> float:
        return score.moments[self.name, False].total / score.total_weight

    def compute_interval(self, score: ClassificationScore) -> list[float]:
        assert score.labels.policy
        cost_range = score.labels.policy.compute_cost_range(score.labels.classes)
        return score.moments[self.name, False].compute_interval(*cost_range)

    def compute_baseline(self, score: ClassificationScore) -> float | None:
        result = score.compute_cost_result()
        return result.baseline.per_row if result else None


class BrierScore(ClassificationMetric):
    """The squared error of the probabilities, summed over classes."""

    name, title = "brier", "Brier score"
    lower_is_better = True

    def compute_value(self, score: ClassificationScore) -> float:
        return score.squared_error / score.repeat_count / score.total_weight

    def compute_baseline(self, score: ClassificationScore) -> float:
        return compute_brier_sum(score.training_fractions, score.class_weights) / score.total_weight


class AreaUnderCurve(ClassificationMetric):
    """The area under the ROC curve of each class against the rest, averaged."""

    name, title = "auc", "AUC"

    def compute_value(self, score: ClassificationScore) -> float | None:
        return _compute_mean_ratio(*score.auc_pairs.T)

    def compute_standard_error(self, score: ClassificationScore) -> float | None:
        auc = self.compute_value(score)
        if auc is None or score.repeat_count > 1 or score.labels.positive is None:
            return None
        return compute_auc_error(auc, score)


class BalancedAccuracy(ClassificationMetric):
    """The mean recall of the classes that occur."""

    name, unit = "balanced_accuracy", "proportion"

    def compute_value(self, score: ClassificationScore) -> float | None:
        return _compute_mean_ratio(score.confusion.diagonal(), score.class_weights)


class MacroF1(ClassificationMetric):
    """The mean F1 score of the classes that occur or are predicted."""

    name, title = "f1", "macro F1"

    def compute_value(self, score: ClassificationScore) -> float | None:
        predicted = score.confusion.sum(axis=0)[: len(score.labels.classes)]
        return _compute_mean_ratio(2 * score.confusion.diagonal(), score.class_weights + predicted)


def _compute_mean_ratio(numerators: Floats, denominators: Floats) -> float | None:
    defined = denominators > 0
    return float(np.mean(numerators[defined] / denominators[defined])) if defined.any() else None
