"""The base class of metrics that are the weighted mean of a value for each row."""

from abc import abstractmethod
from typing import Any

import numpy as np

from ..model.core.arrays import Flags, Floats
from ..model.core.errors import RulemillError, locate_definition, quote_text, wrap_plugin_errors
from ..model.data.standard_errors import MeanSample, Moments
from ..model.metadata.metric import BaseMetric


class Metric(BaseMetric):
    """The weighted mean of a value for each row. Its pydantic fields are recipe options."""

    @abstractmethod
    def compute_row_values(self, rows: Any) -> Floats | Flags:
        """Return a finite number for each of `rows`, which are `Predictions`.

        A row's value must not depend on other rows, since a call may cover one partition.
        """

    def select_rows(self, rows: Any) -> Flags | None:
        """Return a mask of the rows to average over. None means all."""
        return None

    def create_sample(self, rows: Any) -> MeanSample:
        subject = f"the metric {quote_text(self.name)}"
        with wrap_plugin_errors(self.compute_row_values, subject):
            values = np.asarray(self.compute_row_values(rows), np.float64)
            subset = self.select_rows(rows)
        for array, method, expected in (
            (values, "compute_row_values", "number"),
            (subset, "select_rows", "boolean"),
        ):
            if array is not None and np.shape(array) != rows.actual.shape:
                raise self._make_error(f"`{method}` must return one {expected} for each row")
        subset = None if subset is None else np.asarray(subset, bool)
        counted = values if subset is None else values[subset]
        if not np.isfinite(counted).all():
            raise self._make_error("`compute_row_values` returned NaN or infinity")
        if self.unit == "proportion" and ((counted < 0) | (counted > 1)).any():
            raise self._make_error("its unit is a proportion, but a value is outside 0 to 1")
        return rows.create_sample(values, subset)

    def _make_error(self, reason: str) -> RulemillError:
        location = locate_definition(self.compute_row_values)
        return RulemillError(f"{location}: the metric {quote_text(self.name)}: {reason}")

    def get_moments(self, score: Any, is_baseline: bool = False) -> Moments | None:
        """Return its sums in `score`, or None if no row was averaged."""
        moments = score.moments.get((self.name, is_baseline))
        return moments if moments and moments.weight else None

    def compute_value(self, score: Any) -> float | None:
        moments = self.get_moments(score)
        return moments.total / moments.weight if moments else None

    def compute_baseline(self, score: Any) -> float | None:
        moments = self.get_moments(score, is_baseline=True)
        return moments.total / moments.weight if moments else None

    def compute_interval(self, score: Any) -> list[float] | None:
        """Return Wilson's interval for a proportion, and otherwise Student's."""
        moments = self.get_moments(score)
        if moments and self.unit == "proportion":
            return moments.compute_interval()
        if not moments or moments.effective_unit_count < 2:
            return None
        return [moments.total / moments.weight + side * moments.margin for side in (-1, 1)]

    def compute_standard_error(self, score: Any) -> float | None:
        moments = self.get_moments(score)
        return moments.standard_error if moments else None

    def convert_means(
        self, present: float, new: float, margin: float | None
    ) -> tuple[float, float, float | None]:
        """Convert two models' means, and their difference's margin of error, to this metric."""
        return present, new, margin
