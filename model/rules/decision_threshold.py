"""The decision threshold for the positive class, chosen to meet a budget, recall or precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from ..core.arrays import Floats, is_at_least
from ..core.errors import quote_text
from .policy import Policy

# The training metric must exceed a target by a margin, in standard errors, for the target to hold
# on new rows in four fits of five. One term covers sampling error; it is below 0.84 because a
# threshold can only fall between rules, which leaves some slack. The other is the search's
# optimism, which grows with about the fourth root of the condition count. These factors were
# measured on generated tables of 500 to 30,000 rows. A budget has no optimism term, because the
# search does not fit a rule's coverage.
_SAMPLING_MARGINS = {"budget": 0.4, "recall": 0.5, "precision": 0.5}
_OPTIMISM = {
    "recall": {"falling": 1.55, "list": 1.2, "tree": 1.2, "points": 0.8},
    "precision": {"falling": 0.75, "list": 0.9, "tree": 0.9, "points": 0.3},
}
_TARGET_PHRASES = {
    "budget": "it flags at most {} of rows",
    "recall": "it catches {} of such rows",
    "precision": "{} of the flagged rows are such rows",
}
_WEIGHTED_TARGET_PHRASES = {
    "budget": "it flags at most {} of {}",
    "recall": "it catches {} of such rows' {}",
    "precision": "{} of the flagged {} is in such rows",
}


class ThresholdPolicy(Policy):
    """A metric target, and the threshold `line` on the positive probability that meets it."""

    positive: str
    line: float = Field(ge=0, le=1)
    missed: bool = False
    """Whether user-defined rules prevent every threshold from meeting the target."""

    def build_cost_matrix(self, classes: Sequence[str]) -> Floats:
        """Return the costs under which the positive class is optimal above the threshold."""
        is_positive = np.array(classes) == self.positive
        return np.where(is_positive, 1 - self.line, self.line)[:, None] * (1 - np.eye(len(classes)))

    def format_description(
        self, classes: Sequence[str], has_manual_outcomes: bool = False, weight_name: str = ""
    ) -> str:
        """Describe the threshold. `weight_name` is the sampling weight column, if there is one."""
        assert self.metric_target is not None
        metric, level = self.metric_target
        if has_manual_outcomes:
            return f"The outcomes are as written, not set by the {metric}."
        percentage = f"{100 * level:.4g}%"
        if self.missed:
            label = quote_text(self.positive)
            prefix = f"The line for answering {label} misses the {metric} of {percentage}"
            return f"{prefix}, given the written rules."
        if self.line == 1:
            return (
                "No row is flagged, as no line could be trusted to meet the "
                f"{metric} of {percentage}."
            )
        phrase = (_WEIGHTED_TARGET_PHRASES if weight_name else _TARGET_PHRASES)[metric].format(
            percentage, weight_name
        )
        return f"The line for answering {quote_text(self.positive)} was set so that {phrase}."


class OperatingPoints(NamedTuple):
    """Training metrics for a threshold at each distinct probability, in descending order."""

    probability: Floats
    budget: Floats
    recall: Floats
    precision: Floats
    """Estimated from the rules' probabilities, which are corrected for selection bias."""

    @staticmethod
    def from_rules(
        probability: Floats, positive_weight: Floats, weight: Floats, fixed: Floats | int = 0
    ) -> "OperatingPoints":
        """Build the points from each rule's `probability`, `positive_weight` and total `weight`.

        `fixed` is 1 for a rule that is flagged at every threshold, and -1 for one that never is.
        Their points have a probability above 1 or below 0.
        """
        negated, point_index = np.unique(
            -(probability + 2 * fixed)[weight > 0], return_inverse=True
        )
        per_rule = positive_weight, probability * weight, weight
        positive_weight, expected, weight = (
            np.bincount(point_index, values[weight > 0]).cumsum() for values in per_rule
        )
        return OperatingPoints(
            -negated,
            weight / weight[-1],
            positive_weight / (positive_weight[-1] or 1),
            expected / weight,
        )

    def count_flagged(
        self, metric: str, level: float, row_count: float, positive_count: float, margin: float
    ) -> int:
        """Return how many points to flag so that `metric` meets `level`.

        `row_count` and `positive_count` are effective sample sizes.
        """
        bounds = np.count_nonzero(self.probability > 1.5), np.count_nonzero(self.probability > -0.5)
        sizes = {
            "budget": row_count,
            "recall": positive_count,
            "precision": row_count * self.budget,
        }
        required = compute_required_level(metric, level, sizes[metric], margin)
        if metric == "budget":
            count = np.count_nonzero(is_at_least(required, self.budget))
        elif metric == "recall":
            count = is_at_least(self.recall, required).argmax() + 1
        else:
            count = np.flatnonzero(is_at_least(self.precision, required)).max(initial=-1) + 1
        return int(np.clip(count, *bounds))

    def compute_threshold(self, flagged_count: int) -> float:
        """Return the midpoint of the last flagged point and the next, or 1 if none is flagged."""
        probabilities = np.append(self.probability, 0.0).clip(0, 1)
        return (
            float(probabilities[flagged_count - 1 : flagged_count + 1].mean())
            if flagged_count
            else 1.0
        )


def compute_margin(metric: str, form: str, condition_count: float) -> float:
    """Return the margin for `metric`, in standard errors, given the learned `condition_count`."""
    return (
        _SAMPLING_MARGINS[metric] + _OPTIMISM.get(metric, {}).get(form, 0) * condition_count**0.25
    )


def compute_required_level(
    metric: str, level: float, sample_size: Floats | float, margin: float
) -> Floats:
    """Return the training value of `metric` that beats `level` by `margin` standard errors."""
    gap = margin * np.sqrt(level * (1 - level) / np.maximum(sample_size, 1))
    return np.clip(level - gap if metric == "budget" else level + gap, level / 2, 1)
