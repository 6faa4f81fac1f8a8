"""The `information-gain` split criterion."""

from ...model.core.arrays import Floats
from .. import Criterion, Splits


class InformationGain(Criterion):
    """The fall in entropy, in bits (Quinlan's ID3)."""

    name = "information-gain"
    needs_classes = True

    def score(self, splits: Splits) -> Floats:
        return splits.gain
