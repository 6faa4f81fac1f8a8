"""The complexity penalty of a points model, in nats. A model's cost is its loss plus this.

Rules are a (rules, 2) array of indices of `CandidateConditions`. A rule with one condition has it
twice.
"""

import math
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Floats, Ints
from .candidates import CandidateConditions
from .linear_model import StudentPrior


class PenaltyWeights(NamedTuple):
    """Tuned on the tables of docs/benchmarks.md; nearby values do about as well."""

    scale: float
    """The scale of the prior on a weight, in log odds or in standard deviations of the target."""
    per_nat: float
    """Per nat of a condition's description length. A column's identity is charged only once."""
    per_column: float
    """The additional penalty for each column in use."""
    per_pair: float
    """The additional penalty for a two-condition rule; corrects for multiple comparisons."""
    per_negative: float
    """For a two-condition rule with a negative weight, so that a positive equivalent is preferred.
    """
    per_thousand: float
    """Per thousand samples for the tenth condition, twice that for the twentieth, and so on.

    This keeps the rule count from growing much with the table.
    """
    max_pair_fraction: float = 1.0
    """The maximum fraction of the samples that a two-condition rule may match."""


CLASSIFICATION_PENALTIES = PenaltyWeights(
    scale=1.8, per_nat=0.4, per_column=0.5, per_pair=3.0, per_negative=2.5, per_thousand=0.1
)
# A two-condition rule cannot be negated, and a typical row should get only the intercept.
REGRESSION_PENALTIES = PenaltyWeights(
    scale=1.0, per_nat=0.3, per_column=0.3, per_pair=5.0, per_negative=0.0, per_thousand=1.6,
    max_pair_fraction=0.5,
)  # fmt: skip
MAX_RULES = 30  # A person must be able to sum them manually.
# Where few conditions are real, a weak one is more likely to be spurious. As in false discovery
# rate control, the kth has an extra penalty of log(_FDR_CONDITION_COUNT / k).
_FDR_CONDITION_COUNT = 8


class ComplexityPenalty:
    def __init__(
        self, candidates: CandidateConditions, weights: PenaltyWeights, simplicity: float
    ) -> None:
        self.candidates = candidates
        self.prior = StudentPrior(weights.scale)
        sample = candidates.sample
        self.per_column = simplicity * weights.per_nat * math.log(len(sample.features))
        self.by_condition: Floats = (
            simplicity * weights.per_nat * candidates.lengths - self.per_column
        )
        # A large set is charged its full description length, or it would be selected on noise.
        discounts = np.array([sample.set_discounts.get(f, 1) for f in range(len(sample.features))])
        shortfall = np.maximum(0, discounts[candidates.feature] - simplicity * weights.per_nat)
        self.by_condition += shortfall * candidates.selection_bias
        self.per_column += simplicity * weights.per_column
        self.per_pair, self.per_negative = simplicity * weights.per_pair, weights.per_negative
        rank = np.arange(1, 2 * MAX_RULES + 3)
        tenth_penalty = weights.per_thousand * len(sample) * sample.evidence / 1000
        selection_bias = np.log(np.maximum(1, _FDR_CONDITION_COUNT / rank)) * (rank > 1)
        increments = min(simplicity, 1) * selection_bias + simplicity * tenth_penalty * rank / 10
        self.by_condition_count: Floats = np.append(0, increments.cumsum())
        """A model's additional penalty, indexed by its number of conditions."""
        self._typical_penalties = np.median(self.by_condition) + increments

    def get_typical_penalty(self, rules: Ints) -> float:
        """Return the approximate penalty for adding one condition to `rules`."""
        return self._typical_penalties.item(count_conditions(rules).sum())

    def compute_model_penalty(self, rules: Ints, weights: Floats) -> float:
        column_penalty = self.per_column * len(set(self.candidates.feature[rules].flat))
        return (
            self.compute_rule_penalties(rules, weights).sum()
            + column_penalty
            + self.by_condition_count[count_conditions(rules).sum()]
        )

    def compute_rule_penalties(self, rules: Ints, weights: Floats) -> Floats:
        """Return each rule's penalty, without the terms for columns and for the condition count.

        It is infinite for a weight whose sign violates a `direction`.
        """
        first, second = rules.T
        is_pair = first != second
        penalty = self.by_condition[first] + is_pair * (self.by_condition[second] + self.per_pair)
        violates_direction = (
            self.candidates.required_sign[first] + self.candidates.required_sign[second]
        ) * weights < 0
        return np.where(
            violates_direction, np.inf, penalty + self.per_negative * (is_pair & (weights < 0))
        )


def count_conditions(rules: Ints) -> Ints:
    """Return the number of conditions of each rule."""
    return 1 + (rules[:, 0] != rules[:, 1])
