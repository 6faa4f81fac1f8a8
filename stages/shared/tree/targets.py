"""The grower's interface to the target: additive statistics, for classification and regression."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from ....model import Block, Column, Table
from ....model.core.arrays import Flags, Floats, Ints
from ....model.data.effective_counts import compute_class_sample_sizes
from ....model.data.task import BaseTask
from ....model.statistics.significance import ROUNDING_TOLERANCE
from ....model.statistics.target_statistics import (
    MOMENT_COUNT,
    RegressionBatch,
    RegressionStatistics,
    compute_moments,
)
from ....plugins.tasks.classification import Classification
from .binning import BinnedData, bin_block
from .features import Features

# Scores tie within 1e-9 of this fraction of the target's variance. That is well above their
# rounding error, and still distinguishes the splits of a node that has little variance left.
_SCORE_UNIT_FRACTION = 1e-4


class TreeTarget(ABC):
    """The statistics of a tree's target. They lie along the last axis of the methods' arrays."""

    task: BaseTask
    scale: Floats | float
    """The effective sample size per unit of weight, overall or by class."""
    row_weights: Floats | None = None
    """Under sampling weights, the mean weight of each class's rows."""

    @staticmethod
    def from_table(table: Table) -> "TreeTarget":
        evidence = compute_class_sample_sizes(table) if table.weighted else None
        scale = evidence.effective_fraction if evidence else 1 / table.design_effect
        if table.target.is_amount:
            sums, minima = zip(*table.blocks.map(_summarize_targets, table.target), strict=True)
            variance = float(RegressionStatistics(np.sum(sums, axis=0)).variance)
            term_bounds = np.where(np.min(minima, axis=0) < 0, -np.inf, 0.0)
            return RegressionTreeTarget(table.target, variance, scale, tuple(term_bounds))
        if evidence and not table.decisions:
            scale = evidence.effective_sizes / np.where(evidence.weight > 0, evidence.weight, 1)
        return ClassificationTreeTarget(
            table.classes, scale, table.decisions, evidence and evidence.mean_weights
        )

    def scale_to_rows(self, statistics: Floats, classes: Ints | None = None) -> Floats:
        """Scale `statistics` to independent rows, and sum them over any strata of the criterion.

        `classes` has the indices of the classes in `statistics`, or is None if it has all.
        """
        scale = np.broadcast_to(self.scale, self.statistic_count)[
            slice(None) if classes is None else classes
        ]
        *shape, statistic_count = statistics.shape
        return (
            statistics.reshape(*shape, statistic_count // len(scale), len(scale)).sum(axis=-2)
            * scale
        )

    @property
    @abstractmethod
    def statistic_count(self) -> int:
        """The number of statistics per branch that a criterion receives."""

    @property
    @abstractmethod
    def split_fields(self) -> dict[str, Any]:
        """The keyword arguments of `Splits` that describe the statistics."""

    @abstractmethod
    def bin_rows(self, block: Block, features: Features) -> BinnedData: ...

    @abstractmethod
    def is_impure(self, statistics: Floats) -> Flags:
        """Return whether the rows with these `statistics` have different target values."""

    @property
    def moment_count(self) -> int | None:
        """The number of statistics of a numeric target. With None, numba omits the code for it."""
        return None

    def clip_statistics(self, statistics: Floats) -> Floats:
        """Correct the rounding errors of subtraction that a task's loss could not take."""
        return statistics

    @property
    def lower_bounds(self) -> Floats:
        """The minimum possible value of each statistic."""
        return np.zeros(self.statistic_count)

    @property
    def score_unit(self) -> float:
        """Ties use an absolute tolerance for scores below this, and a relative one above it."""
        return 1.0

    @property
    def is_substituted(self) -> bool:
        """Whether the statistics that are scored differ from those that the tree stores."""
        return False


@dataclass(frozen=True)
class ClassificationTreeTarget(TreeTarget):
    """A target whose statistics are the class weights."""

    names: tuple[str, ...]
    scale: Floats | float
    decisions: tuple[str, ...] = ()
    """The labels that are scored instead of the classes, if any were substituted."""
    row_weights: Floats | None = None
    task: BaseTask = field(default_factory=Classification)

    @property
    def statistic_count(self) -> int:
        return len(self.decisions or self.names)

    @property
    def split_fields(self) -> dict[str, Any]:
        return {"classes": self.decisions or self.names}

    @property
    def is_substituted(self) -> bool:
        return bool(self.decisions)

    def bin_rows(self, block: Block, features: Features) -> BinnedData:
        return bin_block(block, features, self.names, self.decisions)

    def is_impure(self, statistics: Floats) -> Flags:
        return np.count_nonzero(statistics, axis=-1) > 1


@dataclass(frozen=True)
class RegressionTreeTarget(TreeTarget):
    """A target whose statistics are the weight, the sum and the sum of squares.

    The sums of its task's terms follow them.
    """

    column: Column
    variance: float
    scale: Floats | float
    term_bounds: tuple[float, ...] = ()
    """The lower bound of each term's sum."""

    @property
    def task(self) -> BaseTask:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.column.task

    @property
    def statistic_count(self) -> int:
        return MOMENT_COUNT + len(self.term_bounds)

    @property
    def moment_count(self) -> int:
        return self.statistic_count

    @property
    def split_fields(self) -> dict[str, Any]:
        return {"centre": self.column.centre}

    @property
    def lower_bounds(self) -> Floats:
        return np.array([0, -np.inf, 0, *self.term_bounds])

    def clip_statistics(self, statistics: Floats) -> Floats:
        return np.maximum(statistics, self.lower_bounds) if self.term_bounds else statistics

    @property
    def score_unit(self) -> float:
        return _SCORE_UNIT_FRACTION * min(1.0, self.variance) or 1.0

    def bin_rows(self, block: Block, features: Features) -> BinnedData:
        batch = _create_batch(block, self.column)
        values = (
            batch.values if batch.terms is None else np.column_stack([batch.values, batch.terms])
        )
        return self.attach_values(bin_block(block, features, (), ()), values)

    def attach_values(self, binned: BinnedData, values: Floats) -> BinnedData:
        """Return `binned`, whose labels must all be 0, with `values` as its `target_values`."""
        count = self.statistic_count
        target_values = values.reshape(len(values), 1 + len(self.term_bounds))
        return replace(
            binned, label_count=count, statistic_count=count, target_values=target_values
        )

    def is_impure(self, statistics: Floats) -> Flags:
        losses = self.task.compute_losses(self.clip_statistics(statistics))
        return losses > ROUNDING_TOLERANCE * statistics[..., 2]


def _create_batch(block: Block, target: Column) -> RegressionBatch:
    return cast(RegressionBatch, block.clip_target(target).to_target_batch(target, ()))


def _summarize_targets(block: Block, target: Column) -> tuple[Floats, Floats]:
    """Return the moments of the target, and the minimum of each term or 0 if that is less."""
    batch = _create_batch(block, target)
    minima = np.empty(0) if batch.terms is None else batch.terms.min(axis=0, initial=0)
    return compute_moments(batch.values, block.optional_sample_weight)[0], minima
