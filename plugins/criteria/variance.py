"""The `variance` split criterion."""

from ...model.core.arrays import Floats
from ..criterion import Criterion
from ..splits import Splits


class Variance(Criterion):
    """The fall in a numeric target's variance (Breiman and others' CART)."""

    name = "variance"
    needs_amounts = True

    def score(self, splits: Splits) -> Floats:
        return splits.variance_fall
