"""The `gini` split criterion."""

from ...model.core.arrays import Floats
from .. import Criterion, Splits, shares


class Gini(Criterion):
    """The fall in Gini impurity (Breiman and others' CART)."""

    name = "gini"
    needs_classes = True

    def score(self, splits: Splits) -> Floats:
        branch_purity = (splits.shares * splits.counts).sum(axis=(1, 2)) / splits.total
        return branch_purity - (shares(splits.parent) ** 2).sum(axis=1)
