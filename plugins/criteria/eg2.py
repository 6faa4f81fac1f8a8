"""The `eg2` split criterion."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, NonNegativeFloat

from ...model.core.arrays import Floats
from .. import Criterion, Splits
from ..criterion import check_column_names


class Eg2(Criterion):
    """Information gain set against the cost of measuring a column (Núñez's EG2, 1991).

    The score is (2^gain - 1) / (cost + 1)^weight. A column is paid for once on a path.
    """

    name = "eg2"
    needs_classes = True

    costs: dict[str, NonNegativeFloat] = Field({}, description="By column; others are free.")
    weight: float = Field(1, ge=0, le=1, description="How much costs count; 0 ignores them.")

    def check(self, columns: Sequence[str]) -> None:
        check_column_names("costs", self.costs, columns)

    def score(self, splits: Splits) -> Floats:
        cost = np.where(splits.used, 0, splits.by_column(self.costs))
        return (2**splits.gain - 1) / (cost + 1) ** self.weight
