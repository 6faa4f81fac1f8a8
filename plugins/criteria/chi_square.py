"""The `chi-square` split criterion."""

import numpy as np

from ...model.core.arrays import Floats
from .. import Criterion, Splits


class ChiSquare(Criterion):
    """Pearson's chi-square of branch against class, adjusted for the number of branches.

    The score is Wilson and Hilferty's normal deviate. It orders candidates nearly as their
    p-values do, and goes on telling them apart where a p-value would round to 0.
    """

    name = "chi-square"
    needs_classes = True

    def score(self, splits: Splits) -> Floats:
        expected = splits.branch_shares[:, :, None] * splits.parent[:, None, :]
        terms = (splits.counts - expected) ** 2 / np.where(expected > 0, expected, 1)
        branch_count, class_count = (splits.sizes > 0).sum(axis=1), (splits.parent > 0).sum(axis=1)
        degrees_of_freedom = np.maximum((branch_count - 1) * (class_count - 1), 1)
        variance = 2 / (9 * degrees_of_freedom)
        return (np.cbrt(terms.sum(axis=(1, 2)) / degrees_of_freedom) - 1 + variance) / np.sqrt(
            variance
        )
