"""The `rough-dependency` split criterion."""

from ...model.core.arrays import Floats, is_at_least
from .. import Criterion, Splits


class RoughDependency(Criterion):
    """The share of weight in pure branches: a one-column stand-in for the rough-set tree (RSDT).

    It is the dependency of the class on one column. The tree that the CPADT paper compares itself
    with goes by attribute significance, which a criterion cannot see in one column's counts.
    """

    name = "rough-dependency"
    needs_classes = True

    def score(self, splits: Splits) -> Floats:
        return (splits.branch_shares * is_at_least(splits.shares.max(axis=2), 1.0)).sum(axis=1)
