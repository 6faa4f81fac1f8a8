"""The `twoing` split criterion."""

from ...model.core.arrays import Floats
from .. import Criterion, Splits


class Twoing(Criterion):
    """How well a split parts the classes into two groups (Breiman and others' CART)."""

    name = "twoing"
    needs_classes = True
    binary_only = True

    def score(self, splits: Splits) -> Floats:
        distance = abs(splits.shares[:, 0] - splits.shares[:, 1]).sum(axis=1)
        return splits.branch_shares.prod(axis=1) / 4 * distance**2
