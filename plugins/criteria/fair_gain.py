"""The `fair-gain` split criterion."""

from pydantic import Field

from ...model.core.arrays import Floats
from .. import Criterion, Splits


class FairGain(Criterion):
    """Gain on the class, less gain on a sensitive column (Kamiran, Calders and Pechenizkiy, 2010).

    It steers a tree away from proxies for that column, and does not promise equal outcomes. This
    is the paper's IGC - IGS, without its relabelling of leaves.
    """

    name = "fair-gain"
    needs_classes = True

    by: str = Field(description="The sensitive column, which is not split on.")
    weight: float = Field(1, ge=0, description="The price of a bit about it; the paper's is 1.")

    def score(self, splits: Splits) -> Floats:
        sensitive = Splits(splits.counts_by.sum(axis=3), node=splits.node)
        return splits.gain - self.weight * sensitive.gain
