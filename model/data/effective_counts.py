"""Compute each class's effective sample size, given the table's sampling weights and groups."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, sum_by_index
from .table import Block, Table


class ClassSampleSizes(NamedTuple):
    """Sample size statistics. Each field has one value per class."""

    weight: Floats
    row_counts: Floats
    """Row counts including repeats."""
    effective_sizes: Floats
    """Kish's effective sample size: the equivalent number of independent, unweighted rows."""
    min_weights: Floats
    """The minimum sampling weight."""

    @property
    def mean_weights(self) -> Floats:
        return np.divide(
            self.weight,
            self.row_counts,
            out=np.ones(len(self.row_counts)),
            where=self.row_counts > 0,
        )

    @property
    def effective_fraction(self) -> float:
        """The total effective sample size divided by the total row count."""
        return float(self.effective_sizes.sum() / self.row_counts.sum())

    def compute_rule_sample_sizes(self, counts: Floats) -> Floats:
        """Return the effective sample size of each rule's rate, from (rules, 2) class `counts`.

        An oversampled rare class has a small weight, but its rate is estimated from all its rows.
        """
        total = counts.sum(axis=1)
        return total**2 / np.maximum(counts[:, ::-1] @ (self.weight / self.effective_sizes), 1e-300)


def compute_class_sample_sizes(table: Table) -> ClassSampleSizes:
    weight = table.compute_stratum_weights()
    if not table.weighted:
        return ClassSampleSizes(weight, weight, weight / table.design_effect, np.ones(len(weight)))
    block_statistics = np.array(table.blocks.map(_summarize_weights, table.strata))
    row_counts, squares = block_statistics[:, :2].sum(axis=0)
    kish_sizes = np.divide(weight**2, squares, out=np.zeros(len(weight)), where=squares > 0)
    return ClassSampleSizes(
        weight, row_counts, kish_sizes / table.design_effect, block_statistics[:, 2].min(axis=0)
    )


def _summarize_weights(block: Block, classes: tuple[str, ...]) -> list[Floats]:
    """Return each class's row count, sum of squared sampling weights and minimum weight."""
    row, class_index, probability = block.expand_target(classes)
    row_counts, weight = block.repeats[row] * probability, (block.mass / block.repeats)[row]
    min_weights = np.full(len(classes), np.inf)
    np.minimum.at(min_weights, class_index, weight)
    return [
        sum_by_index(class_index, row_counts, len(classes)),
        sum_by_index(class_index, row_counts * weight**2, len(classes)),
        min_weights,
    ]
