"""Drift tests: compare a statistic stored in the model ("then") with that of new rows ("now")."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats
from ...rules.base_rule_set import BaseRuleSet

FAMILYWISE_ERROR_RATE = 0.01  # the probability of any false positive when nothing has changed


class Shift(NamedTuple):
    """One statistic, in the model (`then`) and in the new rows (`now`); None without rows."""

    rule: int | None
    """The 1-based rule number; None for the whole table."""
    label: str | None
    """The class whose rate this is; "mean" for regression; None for a fraction of the rows."""
    then: float | None
    now: float | None
    p_value: float | None
    marked: bool = False
    answer: str | None = None
    """If set, the statistic is the fraction of rows with this outcome."""
    score_above: float | None = None
    """If set, the statistic is the fraction of rows whose score is above this threshold."""

    @property
    def is_distribution(self) -> bool:
        return self.answer is not None or self.score_above is not None


ProportionChange = tuple[float | None, float | None, float | None]
"""The proportion in the model, the proportion now, and the p-value."""


class ProportionSample(NamedTuple):
    weights: Floats
    total_weight: float
    """The denominator of the proportions."""
    row_count: float
    """The number of rows in `total_weight`, including repeats."""

    def compute_proportions(self) -> list[float | None]:
        if not self.total_weight:
            return [None] * len(self.weights)
        return np.minimum(1, self.weights / self.total_weight).tolist()


class MeanSummary(NamedTuple):
    mean: float
    variance: float
    sample_size: float
    """The effective sample size."""


def get_model_counts(rules: BaseRuleSet) -> tuple[Floats, Floats]:
    """Return each rule's stored class weights and row count; zeros if the model was edited."""
    counts = rules.counts.copy()
    row_counts = np.array([rule.rows for rule in rules.rules], np.float64)
    if rules.stale:
        counts[:], row_counts[:] = 0, 0
    elif rules.closes_tree:
        counts[-1], row_counts[-1] = 0, 0
    return counts, row_counts


def estimate_model_design_effects(rules: BaseRuleSet, effects: Floats) -> Floats:
    """Estimate the design effects of the model's statistics from the new rows' `effects`."""
    if not rules.weighted and not rules.typed_notes.group:
        return np.ones_like(effects)
    # The model stores one design effect for all its statistics, but some have a larger one.
    return np.maximum(effects, rules.typed_notes.design_effect)


def compare_proportions(
    rules: BaseRuleSet, then: ProportionSample, now: ProportionSample, effects: Floats
) -> list[ProportionChange]:
    sizes = (
        (then.row_count / estimate_model_design_effects(rules, effects)).tolist(),
        (now.row_count / effects).tolist(),
    )
    samples = zip(then.compute_proportions(), now.compute_proportions(), *sizes, strict=True)
    return [(old, new, _run_g_test(old, new, *sample_sizes)) for old, new, *sample_sizes in samples]


def _run_g_test(
    then: float | None, now: float | None, then_size: float, now_size: float
) -> float | None:
    """Return the two-sided p-value for equal proportions, with Yates's continuity correction."""
    if then is None or now is None or not then_size or not now_size:
        return None
    from scipy.special import chdtrc, xlogy  # `scipy.stats.chi2_contingency` takes 1 ms a call

    table = np.array([[then, 1 - then], [now, 1 - now]]) * [[then_size], [now_size]]
    if not table.sum(axis=0).all():  # both proportions are 0, or both 1
        return 1.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    table = table + (expected - table).clip(-0.5, 0.5)
    return float(chdtrc(1, max(0.0, 2 * xlogy(table, table / expected).sum())))


def run_t_test(then: MeanSummary, now: MeanSummary, tolerance: float) -> float | None:
    """Return the two-sided p-value for equal means. A difference within `tolerance` counts as 0.

    A small sample of skewed values usually lacks the tail, which Welch's test mistakes for a
    precise, lower mean. So both samples use the larger variance, and the smaller sample sets the
    degrees of freedom.
    """
    if (min_size := min(then.sample_size, now.sample_size)) < 2:
        return None
    if (gap := abs(now.mean - then.mean)) <= tolerance:
        return 1.0
    from scipy.special import stdtr  # slow to import

    # If all values are equal, use the variance that one row at distance `gap` would add.
    variance = max(then.variance, now.variance, gap**2 / (then.sample_size + now.sample_size))
    t_statistic = gap / math.sqrt(variance * (1 / then.sample_size + 1 / now.sample_size))
    return float(2 * stdtr(min_size - 1, -t_statistic))


def mark_significant_shifts(
    shifts: Sequence[Shift], redundant_labels: Collection[str]
) -> list[Shift]:
    """Set `marked` on the shifts that are significant after Bonferroni's correction.

    The tests of `redundant_labels` duplicate another label's, so they are not counted.
    """
    test_count = sum(
        shift.p_value is not None and shift.label not in redundant_labels for shift in shifts
    )
    return [
        shift._replace(
            marked=shift.p_value is not None and shift.p_value * test_count < FAMILYWISE_ERROR_RATE
        )
        for shift in shifts
    ]
