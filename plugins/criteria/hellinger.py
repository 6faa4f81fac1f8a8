"""The `hellinger` split criterion."""

import numpy as np

from ...model.core.arrays import Floats
from .. import Criterion, Splits, shares


class Hellinger(Criterion):
    """The Hellinger distance between where a class goes and where the rest go; for rare classes.

    It does not depend on how common the class is. Of many classes, the most distant one counts.
    """

    name = "hellinger"
    needs_classes = True

    def score(self, splits: Splits) -> Floats:
        class_counts = splits.counts.swapaxes(1, 2)
        rest_counts = splits.sizes[:, None, :] - class_counts
        distance = ((np.sqrt(shares(class_counts)) - np.sqrt(shares(rest_counts))) ** 2).sum(axis=2)
        has_both = (splits.parent > 0) & (rest_counts.sum(axis=2) > 0)
        return np.sqrt((distance * has_both).max(axis=1))
