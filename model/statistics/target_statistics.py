"""Additive sufficient statistics of the target: class weights, or moments for regression."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.arrays import Floats, Ints, sum_by_index, to_readonly
from ..core.dictionary_array import DictionaryArray
from ..core.jit import kernel

MOMENT_COUNT = 3  # regression statistics: weight, sum and sum of squares


@dataclass(frozen=True)
class TargetBatch(ABC):
    """The target values, sample weights and repeat counts of a batch of rows."""

    values: Any
    sample_weight: Floats
    repeats: Floats

    def select_rows(self, rows: Ints, fraction: Floats | float = 1.0) -> Self:
        """Return `rows`, with their weights and repeats multiplied by `fraction`."""
        sample_weight, repeats = fraction * self.sample_weight[rows], fraction * self.repeats[rows]
        return replace(self, values=self.values[rows], sample_weight=sample_weight, repeats=repeats)

    def sum_by_group(self, group_ids: Ints, group_count: int) -> Floats:
        """Return (group_count, statistics + 1): each group's statistics, then its row count."""
        return np.column_stack(
            [
                self._compute_statistics(group_ids, group_count),
                sum_by_index(group_ids, self.repeats, group_count),
            ]
        )

    @abstractmethod
    def _compute_statistics(self, group_ids: Ints, group_count: int) -> Floats: ...


@dataclass(frozen=True)
class ClassificationBatch(TargetBatch):
    """Class targets. The statistics are the weight of each class."""

    values: DictionaryArray
    classes: Sequence[str]

    def _compute_statistics(self, group_ids: Ints, group_count: int) -> Floats:
        return self.values.sum_weights(self.classes, group_ids, self.sample_weight, group_count)


@dataclass(frozen=True)
class RegressionBatch(TargetBatch):
    """Numeric targets. The statistics are the weight, weighted sum and weighted sum of squares.

    `values` are relative to the target offset. Otherwise, squaring values near 1e9 would leave no
    precision for their variance.
    """

    values: Floats
    terms: Floats | None = None
    """(rows, k): a task's own terms, whose weighted sums follow the moments."""

    def select_rows(self, rows: Ints, fraction: Floats | float = 1.0) -> Self:
        selected = super().select_rows(rows, fraction)
        return selected if self.terms is None else replace(selected, terms=self.terms[rows])

    def _compute_statistics(self, group_ids: Ints, group_count: int) -> Floats:
        term_sums = (
            sum_by_index(group_ids, self.sample_weight * term, group_count)
            for term in (() if self.terms is None else self.terms.T)
        )
        moments = compute_moments(self.values, self.sample_weight, group_ids, group_count)
        return np.column_stack([moments, *term_sums])


class RegressionStatistics(NamedTuple):
    """A view of regression statistics along the last axis. Zero weight gives zero for all."""

    statistics: Floats

    @property
    def weight(self) -> Floats:
        return self.statistics[..., 0]

    @property
    def mean(self) -> Floats:
        """The weighted mean, relative to the target offset."""
        return self.statistics[..., 1] / np.where(self.weight > 0, self.weight, 1)

    @property
    def squared_error(self) -> Floats:
        """The weighted sum of squares around the mean."""
        return np.maximum(0.0, self.statistics[..., 2] - self.statistics[..., 1] * self.mean)

    @property
    def variance(self) -> Floats:
        return self.squared_error / np.where(self.weight > 0, self.weight, 1)


def standardize_values(values: Floats, weights: Floats) -> Floats:
    """Return the weighted z-scores of `values`, which must not all be equal."""
    deviations = values - np.average(values, weights=weights)
    deviations /= np.abs(deviations).max()  # the squares of tiny values would underflow
    return deviations / np.sqrt(np.average(deviations**2, weights=weights))


def compute_moments(
    values: Floats,
    sample_weight: Floats | None,
    group_ids: Ints | None = None,
    group_count: int = 1,
) -> Floats:
    """Return each group's weight, and weighted sum and sum of squares of `values`.

    The shape is (group_count, 3). If `sample_weight` is None, every weight is 1. If `group_ids` is
    None, all values are in group 0.
    """
    statistics = np.zeros((group_count, MOMENT_COUNT))
    sample_weight = np.asarray(() if sample_weight is None else sample_weight, np.float64)
    group_ids = np.asarray(() if group_ids is None else group_ids, np.int32)
    _accumulate_moments(
        to_readonly(values),
        to_readonly(sample_weight),
        to_readonly(group_ids),
        statistics,
    )
    return statistics


@kernel
def _accumulate_moments(
    values: Floats, sample_weight: Floats, group_ids: Ints, out: Floats
) -> None:
    for row in range(len(values)):
        group = np.uint32(group_ids[row] if len(group_ids) else 0)
        weight, value = sample_weight[row] if len(sample_weight) else 1.0, values[row]
        out[group, 0] += weight
        out[group, 1] += weight * value
        out[group, 2] += weight * value * value
