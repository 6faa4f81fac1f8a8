"""The metrics of regression."""

import math
from typing import ClassVar

from ...model.core.arrays import Floats
from ...model.evaluation.regression_errors import (
    MEAN_ABSOLUTE_ERROR,
    R_SQUARED,
    ROOT_MEAN_SQUARED_ERROR,
    ErrorRatio,
)
from ...model.evaluation.scoring.predictions import Predictions
from ...model.evaluation.scoring.regression import RegressionScore
from ...model.metadata.metric import BaseMetric
from ..metric import Metric


class RegressionMetric(BaseMetric):
    """A metric whose interval allows for errors with a long tail."""

    tasks = ("regression",)
    ratio: ClassVar[ErrorRatio]

    def compute_value(self, score: RegressionScore) -> float | None:
        return score.errors.compute_value(self.ratio)

    def compute_interval(self, score: RegressionScore) -> list[float] | None:
        return score.errors.compute_interval(self.ratio)

    def compute_baseline(self, score: RegressionScore) -> float | None:
        return score.errors.compute_value(self.ratio.replace_with_baseline())

    def compute_standard_error(self, score: RegressionScore) -> float | None:
        return score.errors.compute_standard_error(self.ratio)


class RSquared(RegressionMetric):
    """1 minus the ratio of the mean squared error to the target's variance."""

    name, title, ratio = "r2", "R²", R_SQUARED


class MeanAbsoluteError(RegressionMetric, Metric):
    """The mean absolute error."""

    name, title, ratio = "mae", "mean absolute error", MEAN_ABSOLUTE_ERROR
    lower_is_better, unit = True, "target"

    def compute_row_values(self, rows: Predictions) -> Floats:
        return abs(rows.predicted - rows.actual)


class RootMeanSquaredError(RegressionMetric, Metric):
    """The root mean squared error."""

    name, title, ratio = "rmse", "RMSE", ROOT_MEAN_SQUARED_ERROR
    lower_is_better, unit = True, "target"

    def compute_row_values(self, rows: Predictions) -> Floats:
        return (rows.predicted - rows.actual) ** 2

    def convert_means(
        self, present: float, new: float, margin: float | None
    ) -> tuple[float, float, float | None]:
        present, new = math.sqrt(present), math.sqrt(new)
        return present, new, margin and margin / (present + new)
