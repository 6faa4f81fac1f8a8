"""Decision policies, which map class probabilities to outcomes under unequal error costs."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from ..core.arrays import Floats, Ints, find_argmax, is_at_least
from ..core.errors import format_exact_number, quote_text
from ..core.options import Options, make_option_error
from ..data.parsing.scalars import to_text

_MAX_COST = 1e12  # keeps the sum of squared costs over any table far from overflow
CostMapping = dict[str, dict[str, Annotated[float, Field(ge=0, le=_MAX_COST)]]]
"""Keyed by actual class, then predicted class. The default is 1 for an error, and 0 otherwise."""
TARGET_METRICS = ("budget", "recall", "precision")


# The six losses of a three-way decision (Yao's decision-theoretic rough sets).
class Losses(Options):
    """Accepting (P), deferring (B) or rejecting (N) a class that is right (.P) or wrong (.N)."""

    PP: float = Field(0, description="Accept, and it is right.")
    BP: float = Field(1, description="Defer, and it is right.")
    NP: float = Field(4, description="Reject, and it is right.")
    PN: float = Field(6, description="Accept, and it is wrong.")
    BN: float = Field(2, description="Defer, and it is wrong.")
    NN: float = Field(0, description="Reject, and it is wrong.")

    @model_validator(mode="after")
    def _check_regions(self) -> Self:
        if not self.PP <= self.BP < self.NP:
            actual = f"{self.PP:g}, {self.BP:g}, {self.NP:g}"
            raise make_option_error(f"the losses must satisfy PP <= BP < NP, but they are {actual}")
        if not self.NN <= self.BN < self.PN:
            actual = f"{self.NN:g}, {self.BN:g}, {self.PN:g}"
            raise make_option_error(f"the losses must satisfy NN <= BN < PN, but they are {actual}")
        if not is_at_least(self.alpha, self.beta):
            raise make_option_error(
                f"these losses give alpha = {self.alpha:.3g} below beta = {self.beta:.3g}, so "
                "deferring is never optimal; lower BP or BN"
            )
        if self.max_risk <= 0:
            raise make_option_error("the maximum expected loss must be above 0")
        return self

    @property
    def alpha(self) -> float:
        """The probability at or above which a class is accepted."""
        return (self.PN - self.BN) / ((self.PN - self.BN) + (self.BP - self.PP))

    @property
    def beta(self) -> float:
        """The probability at or below which a class is rejected."""
        return (self.BN - self.NN) / ((self.BN - self.NN) + (self.NP - self.BP))

    @property
    def max_risk(self) -> float:
        """The maximum expected loss of one row. Risk is linear between 0, `beta`, `alpha` and 1."""
        return float(self.compute_risk(np.array([0, self.beta, self.alpha, 1])).max())

    def compute_risk(self, probability: Floats) -> Floats:
        """Return the expected loss of one row whose class is correct with `probability`."""
        accept = probability * self.PP + (1 - probability) * self.PN
        reject = probability * self.NP + (1 - probability) * self.NN
        defer = probability * self.BP + (1 - probability) * self.BN
        otherwise = np.where(is_at_least(self.beta, probability), reject, defer)
        return np.where(is_at_least(probability, self.alpha), accept, otherwise)


def _parse_fraction(value: Any) -> Any:
    text = str(value).strip()
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = -1
    if not 0 < fraction <= 1 or isinstance(value, bool):
        raise make_option_error(
            f"it should be a fraction above 0 and up to 1, such as 0.05 or 5%: {text}"
        )
    return fraction


FractionOption = Annotated[float, BeforeValidator(_parse_fraction)]


class Policy(Options):
    """A cost matrix, the losses of a three-way decision, or a target for the positive class."""

    costs: CostMapping | None = Field(
        None, description="{ACTUAL: {PREDICTED: cost}}. An error that is not named costs 1."
    )
    losses: Losses | None = Field(
        None, description="PP, BP, NP, PN, BN, NN: accept the top class from alpha up, else defer."
    )
    defer_as: str = Field("defer", description="With `losses`: what a deferred row is called.")
    budget: FractionOption | None = Field(
        None, description="Flag at most this fraction of rows: 0.05 or 5%."
    )
    recall: FractionOption | None = Field(
        None, description="Flag at least this fraction of the positive class."
    )
    precision: FractionOption | None = Field(
        None, description="At least this fraction of the flagged rows is of the positive class."
    )

    @model_validator(mode="after")
    def _check_exclusive_options(self) -> Self:
        provided = [
            name for name in ("costs", "losses", *TARGET_METRICS) if getattr(self, name) is not None
        ]
        if not provided:
            raise make_option_error(
                "give either `costs`, such as {bad: {good: 5}}, or `losses`, "
                "or a `budget`, `recall` or `precision`"
            )
        if len(provided) > 1:
            raise make_option_error(
                f"give either `{provided[0]}` or `{provided[1]}`, not both", provided[1]
            )
        if not self.defer_as or self.defer_as != to_text(self.defer_as):
            raise make_option_error("it should be a word, with no spaces around it", "defer_as")
        return self

    @property
    def metric_target(self) -> tuple[str, float] | None:
        """The name and value of `budget`, `recall` or `precision`, if one is set."""
        return next(
            ((name, level) for name in TARGET_METRICS if (level := getattr(self, name))), None
        )

    def list_outcomes(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        return (*classes, self.defer_as) if self.losses else classes

    def build_cost_matrix(self, classes: Sequence[str]) -> Floats:
        """Return the costs, with shape (actual classes, predicted classes)."""
        if self.losses:
            return np.where(np.eye(len(classes)), self.losses.PP, self.losses.PN)
        matrix = 1 - np.eye(len(classes))
        class_index = {label: index for index, label in enumerate(classes)}
        for actual, row in (self.costs or {}).items():
            for predicted, cost in row.items():
                if actual in class_index and predicted in class_index:
                    matrix[class_index[actual], class_index[predicted]] = cost
        return matrix

    def compute_regrets(self, classes: Sequence[str]) -> Floats:
        """Return the cost matrix minus each row's minimum, scaled to a maximum of 1."""
        matrix = self.build_cost_matrix(classes)
        matrix -= matrix.min(axis=1, keepdims=True)
        return matrix / (matrix.max() or 1)

    def choose_outcomes(self, probabilities: Floats, classes: Sequence[str]) -> Ints:
        """Return an outcome index for each row of `probabilities`. Ties go to the first class."""
        if self.losses:
            is_accepted = is_at_least(probabilities.max(axis=-1), self.losses.alpha)
            return np.where(is_accepted, find_argmax(probabilities), len(classes))
        return find_argmax(-probabilities @ self.compute_regrets(classes))

    def compute_row_costs(
        self, outcome: Ints, top_class: Ints, actual: Ints, classes: Sequence[str]
    ) -> Floats:
        """Return each row's cost, from its outcome, most probable class and actual class."""
        deferred = outcome == len(classes)
        cost = self.build_cost_matrix(classes)[actual, np.where(deferred, 0, outcome)]
        if self.losses:
            deferral_cost = np.where(top_class == actual, self.losses.BP, self.losses.BN)
            return np.where(deferred, deferral_cost, cost)
        return cost

    def compute_cost_range(self, classes: Sequence[str]) -> tuple[float, float]:
        """Return the minimum and maximum cost of one row."""
        deferral_costs = [self.losses.BP, self.losses.BN] if self.losses else []
        costs = np.append(self.build_cost_matrix(classes), deferral_costs)
        return float(costs.min()), float(costs.max())

    def compute_total_cost(
        self, outcome: Ints, probabilities: Floats, weights: Floats, classes: Sequence[str]
    ) -> float:
        """Return the total cost of row groups, from each one's `outcome` and class `weights`."""
        predictions = outcome[:, None], find_argmax(probabilities)[:, None]
        return float(
            (weights * self.compute_row_costs(*predictions, np.arange(len(classes)), classes)).sum()
        )

    def compute_cost_metrics(
        self, total_cost: float, confusion: Floats, classes: Sequence[str]
    ) -> dict[str, Any]:
        """Return the cost metrics for `confusion`, whose shape is (classes, outcomes).

        The baseline is the constant outcome with the lowest cost.
        """
        actual, class_count = confusion.sum(axis=1), len(classes)
        total, decided_weight = float(actual.sum()), float(confusion[:, :class_count].sum())
        one_hot = np.eye(class_count)[[int(find_argmax(actual))]]
        constant_costs = (actual @ self.build_cost_matrix(classes)).tolist()
        if self.losses:
            constant_costs.append(
                self.compute_total_cost(np.array([class_count]), one_hot, actual[None], classes)
            )
        best = int(np.argmin(constant_costs))
        outcome = self.list_outcomes(tuple(classes))[best]
        return {
            "per_row": total_cost / total,
            "baseline": {"outcome": outcome, "per_row": constant_costs[best] / total},
            "deferred": float(confusion[:, class_count:].sum()) / total,
            "accuracy_of_rest": float(confusion.trace()) / decided_weight
            if decided_weight
            else None,
        }

    def format_description(self, classes: Sequence[str], has_manual_outcomes: bool = False) -> str:
        """Describe the policy in sentences that distinguish the actual from the predicted class.

        `has_manual_outcomes` is the `BaseRuleSet` property of that name.
        """
        manual_text = "The outcomes are as written."
        if self.losses:
            acceptance = f"if its probability is at least {100 * self.losses.alpha:.4g}%"
            deferred = f"{quote_text(self.defer_as)}: a person decides."
            if has_manual_outcomes:
                default_text = f"The losses alone would accept the likeliest class {acceptance}"
                return f"{manual_text} {default_text}, and otherwise give {deferred}"
            return (
                f"The likeliest class is accepted {acceptance}. Otherwise the outcome is {deferred}"
            )
        entries = [
            (actual, predicted, cost)
            for actual, row in (self.costs or {}).items()
            for predicted, cost in row.items()
        ]
        phrases = [
            f"predicting {quote_text(predicted)} for a row that is really {quote_text(actual)} "
            f"costs {format_exact_number(cost)}"
            for actual, predicted, cost in entries
        ]
        if sum(actual != predicted for actual, predicted, _ in entries) < len(classes) * (
            len(classes) - 1
        ):
            phrases.append(f"any {'other ' if phrases else ''}error costs 1")
        prefix = (
            f"{manual_text} In scoring them,"
            if has_manual_outcomes
            else "Each outcome is chosen by cost:"
        )
        return f"{prefix} {'; '.join(phrases) or 'there is one class'}."
