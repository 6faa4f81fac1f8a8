"""The `prune-by-confidence` stage: the pruning step of Chen and Miao's CPADT."""

from pydantic import Field

from ..model import Tree
from ..model.core.arrays import is_at_least
from ..pipeline import Context, Stage
from ..plugins import shares


class PruneByConfidence(Stage):
    """Make a leaf of every branch whose top class has at least a given share."""

    name = "prune-by-confidence"
    takes = Tree
    gives = Tree
    needs_classes = True

    threshold: float = Field(0.7, ge=0, le=1, description="The paper's ρ.")

    def run(self, value: Tree, context: Context) -> Tree:
        confident = is_at_least(shares(value.counts).max(axis=1), self.threshold)
        confident[0] = False  # the root is not a branch
        return value.pruned(confident)
