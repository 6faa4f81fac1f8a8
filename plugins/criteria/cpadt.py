"""The `cpadt` split criterion."""

from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat, field_validator

from ...model.core.arrays import Floats, compute_tolerance, is_at_least
from ...model.rules.policy import Losses
from .. import Criterion, Splits
from ..criterion import check_column_names


class Cpadt(Criterion):
    """Fitness from decision risk and attribute preference (Chen Jiajun and Miao Duoqian)."""

    name = "cpadt"
    needs_classes = True

    mu: float = Field(0.5, ge=0, le=1, description="The weight of preference against gain.")
    k: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = Field(
        (0.2, 0.3, 0.5), description="The weights of confidence, cost and significance; sum 1."
    )
    preferences: dict[str, NonNegativeFloat] = Field(
        {}, description="By column; others get 0. With none, each of m columns gets 1/m."
    )
    losses: Losses = Field(Losses.model_validate({}), description="PP, BP, NP, PN, BN and NN.")

    @field_validator("k")
    @classmethod
    def _check_sum_is_one(cls, k: tuple[float, ...]) -> tuple[float, ...]:
        if abs(sum(k) - 1) > compute_tolerance(1):
            raise ValueError(f"the three weights must sum to 1, but sum to {sum(k):g}")
        return k

    def check(self, columns: Sequence[str]) -> None:
        check_column_names("preferences", self.preferences, columns)

    def score(self, splits: Splits) -> Floats:
        max_probability = splits.shares.max(axis=2)
        gamma = (splits.branch_shares * is_at_least(max_probability, self.losses.alpha)).sum(axis=1)
        risk = (splits.branch_shares * self.losses.compute_risk(max_probability)).sum(axis=1)
        preference = splits.by_column(
            self.preferences, 0 if self.preferences else 1 / len(splits.columns)
        )
        significance = self.mu * preference + (1 - self.mu) * splits.gain
        k1, k2, k3 = self.k
        return k1 * gamma + k2 * (1 - risk / self.losses.max_risk) + k3 * significance
