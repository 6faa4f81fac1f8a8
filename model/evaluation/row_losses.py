"""The loss of single rows under each rule of a list, by which thresholds are refined."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints, sum_by_index
from ..data.table import Block


class ClassificationLosses(NamedTuple):
    classes: tuple[str, ...]
    loss: Floats
    cost: Floats
    """(rules + 1, classes): the log loss, and the cost, of a row of each class at each rule."""

    def compute_row_losses(
        self, block: Block, rows: Ints, row: Ints, rule: Ints, fraction: Floats
    ) -> Floats:
        """Return (2, rows): the loss and the cost of each of `rows`, given their matches."""
        target = block.target
        entry, item = target[rows[row]].expand_entries()
        row, fraction = row[entry], fraction[entry] * target.fractions[item]
        indices = rule[entry], target.get_value_indices(self.classes, 0, 0)[item]
        return np.array(
            [
                sum_by_index(row, fraction * matrix[indices], len(rows))
                for matrix in (self.loss, self.cost)
            ]
        )


class RegressionLosses(NamedTuple):
    """A row's loss and its cost are both its squared error, in units of `variance`."""

    target_offset: float
    means: Floats
    """Each rule's mean, minus `target_offset`."""
    variance: float

    def compute_row_losses(
        self, block: Block, rows: Ints, row: Ints, rule: Ints, fraction: Floats
    ) -> Floats:
        errors = block.amounts[rows[row]] - self.target_offset - self.means[rule]
        return np.tile(sum_by_index(row, fraction * errors**2 / self.variance, len(rows)), (2, 1))
