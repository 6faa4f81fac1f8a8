"""The `gain-ratio` split criterion."""

import numpy as np

from ...model.core.arrays import Floats, is_at_least
from ..criterion import Criterion
from ..splits import Splits, entropy


class GainRatio(Criterion):
    """Information gain over the entropy of the branch sizes (Quinlan's C4.5).

    Gain picks each column's candidate and pays log2(alternatives) / weight for that choice.
    Only columns with at least the average gain then compete on the ratio.
    """

    name = "gain-ratio"
    needs_classes = True

    def score(self, splits: Splits) -> Floats:
        return splits.gain

    def rank(self, best: Splits, scores: Floats) -> Floats:
        alternative_counts = 1 if best.alternatives is None else best.alternatives
        penalty = np.log2(alternative_counts) / best.total
        if best.row_weights is not None:
            # Rows with small weights are still evidence, so cap the penalty at the fraction of the
            # gain that it would be without sampling weights.
            unweighted = Splits(best.counts / best.row_weights)
            unweighted_bits = unweighted.gain * unweighted.total
            penalty = np.fmin(
                penalty,
                scores
                * np.log2(alternative_counts)
                / np.where(unweighted_bits > 0, unweighted_bits, np.nan),
            )
        gain = scores - penalty
        covers_penalty = is_at_least(gain, 0.0)
        is_eligible = covers_penalty & is_at_least(gain, best.node_mean(gain, covers_penalty))
        split_entropy = entropy(best.sizes)
        ratio = np.divide(gain, split_entropy, out=np.zeros(len(best)), where=split_entropy > 0)
        return np.where(is_eligible, ratio, -np.inf)
