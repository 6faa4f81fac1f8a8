"""The metrics of the decision to flag a row, which is to predict the positive class."""

from ...model.core.arrays import Flags
from ...model.evaluation.scoring.classification import ClassificationScore
from ...model.evaluation.scoring.predictions import ClassPredictions
from ..metric import Metric
from .classification import ClassificationMetric


class FlaggedFraction(ClassificationMetric, Metric):
    """The fraction of rows that are flagged."""

    name, title, unit = "flagged", "share flagged", "proportion"
    lower_is_better = needs_positive = True

    def compute_row_values(self, rows: ClassPredictions) -> Flags:
        return rows.is_flagged


class FalseAlarmRate(FlaggedFraction):
    """The fraction of the rows of other classes that are flagged."""

    name, title = "false_alarms", "others flagged"

    def select_rows(self, rows: ClassPredictions) -> Flags:
        return ~rows.is_positive


class Recall(FlaggedFraction):
    """The fraction of the rows of the positive class that are flagged."""

    name = title = "recall"
    lower_is_better = False

    def select_rows(self, rows: ClassPredictions) -> Flags:
        return rows.is_positive

    def compute_standard_error(self, score: ClassificationScore) -> float | None:
        """There is one only for a single fit."""
        if score.repeat_count > 1 or self.compute_fold_value(score) is None:
            return None
        return super().compute_standard_error(score) or 0.0


class Precision(Recall):
    """The fraction of the flagged rows that are of the positive class."""

    name = title = "precision"

    def compute_row_values(self, rows: ClassPredictions) -> Flags:
        return rows.is_positive

    def select_rows(self, rows: ClassPredictions) -> Flags:
        return rows.is_flagged

    def compute_fold_value(self, score: ClassificationScore) -> float | None:
        """Skip a fold with no positive row. Flagging no row has a precision of 0."""
        return None if Recall().compute_value(score) is None else self.compute_value(score) or 0.0
