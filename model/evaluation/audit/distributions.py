"""Test the distributions of predictions and scores for drift. These tests need no target.

Each rule can keep its fraction of the rows while the rules' combinations change, and many small
changes can sum to a large one. The tests of single rules detect neither.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints, sum_by_index
from ...core.partitions import LocalPartitions
from ...data.standard_errors import SamplingDesign, compute_design_effects
from ...data.target import choose_default_positive
from ...rules.base_rule_set import BaseRuleSet
from ...statistics.quantiles import GroupedValues
from ..score_distribution import summarize_scores
from .drift import ProportionChange, ProportionSample, Shift, compare_proportions, get_model_counts


class ScoreLevels(NamedTuple):
    """The predictions that a model can make: one for each rule of a list, or each total."""

    scores: Floats
    weights: Floats
    """The weight at each level of the rows that the model was counted on."""
    design: SamplingDesign
    """The new rows. A row that may reach several rules is split among them."""
    indices: Ints
    """The level of each row of `design`."""


def get_scored_class(rules: BaseRuleSet) -> str | None:
    """Return the class whose probability or points are the score; None unless there are two."""
    if len(rules.classes) != 2:
        return None
    return rules.positive or choose_default_positive(
        rules.classes, rules.form.compute_overall(rules.counts)
    )


def compare_level_scores(rules: BaseRuleSet, levels: ScoreLevels) -> list[Shift]:
    """Test the fraction of scores above each of some thresholds."""
    if not levels.weights.any():
        return []
    nonempty_levels = np.flatnonzero(levels.weights)
    model_scores = GroupedValues(
        np.zeros_like(nonempty_levels),
        levels.scores[nonempty_levels],
        levels.weights[nonempty_levels],
    )
    thresholds, fractions = (
        array.tolist() for array in summarize_scores(LocalPartitions(model_scores))
    )
    scores = levels.scores[levels.indices]
    return compare_scores(rules, thresholds, fractions, scores, levels.design)


def compare_outcomes(rules: BaseRuleSet, levels: ScoreLevels) -> list[Shift]:
    """Test the fraction of each outcome."""
    outcomes, by_level = rules.outcomes, rules.level_outcomes
    model_weights = sum_by_index(by_level, levels.weights, len(outcomes))
    changes = _compare_fractions(rules, model_weights, by_level[levels.indices], levels.design)
    # With two outcomes, one fraction determines the other.
    scored_class = get_scored_class(rules) if len(outcomes) == 2 else None
    return [
        Shift(None, None, *change, answer=outcome)
        for index, (outcome, change) in enumerate(zip(outcomes, changes, strict=True))
        if (outcome == scored_class if scored_class else index in by_level)
    ]


def compare_scores(
    rules: BaseRuleSet,
    thresholds: list[float],
    fractions: list[float],
    scores: Floats,
    design: SamplingDesign,
) -> list[Shift]:
    shifts = []
    for threshold, fraction in zip(thresholds, fractions, strict=True):
        is_above = (scores > threshold).astype(np.intp)
        _, change = _compare_fractions(rules, np.array([1 - fraction, fraction]), is_above, design)
        shifts.append(Shift(None, None, *change, score_above=threshold))
    return shifts


def _compare_fractions(
    rules: BaseRuleSet, model_weights: Floats, bins: Ints, design: SamplingDesign
) -> list[ProportionChange]:
    """Test each bin's fraction of `model_weights` against that of the new rows' `bins`."""
    then = ProportionSample(
        model_weights, model_weights.sum(), rules.form.compute_overall(get_model_counts(rules)[1])
    )
    now = ProportionSample(
        sum_by_index(bins, design.sample_weight, len(model_weights)),
        design.sample_weight.sum(),
        design.repeats.sum(),
    )
    effects = compute_design_effects(design, np.zeros_like(bins), bins, (1, len(model_weights)))[0]
    return compare_proportions(rules, then, now, effects)
