from pydantic import Field

from rulemill.plugins import Criterion, Splits, shares


class Tsallis(Criterion):
    """The fall in Tsallis entropy."""

    name = "tsallis"
    q: float = Field(2, gt=1, description="Near 1 it acts as information gain, and 2 is Gini.")

    def score(self, splits: Splits):
        after = (splits.branch_shares * (splits.shares**self.q).sum(axis=2)).sum(axis=1)
        before = (shares(splits.parent) ** self.q).sum(axis=1)
        return (after - before) / (self.q - 1)
