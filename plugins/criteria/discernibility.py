"""The `discernibility` split criterion."""

import numpy as np

from ...model.core.arrays import Floats
from .. import Criterion, Splits


class Discernibility(Criterion):
    """The sum over branches of their weight over their number of decisions (Liu Jun)."""

    name = "discernibility"
    needs_classes = True

    def score(self, splits: Splits) -> Floats:
        decision_counts = (splits.counts > 0).sum(axis=2)
        return (splits.sizes / np.maximum(decision_counts, 1)).sum(axis=1)
