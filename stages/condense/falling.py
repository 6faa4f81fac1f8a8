"""The objective of a falling list, in which the positive rate decreases from rule to rule."""

import math
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Floats, is_at_least
from ...model.rules.decision_threshold import compute_margin, compute_required_level
from ..shared.search.codes import Codebook
from .problem import (
    BUDGET,
    NO_TARGET,
    PRECISION,
    RECALL,
    AnnealingProblem,
    FallingCost,
    compute_log_rising_factorials,
)

# A falling list's cost is the description length of its classes, its errors, its misranked
# (positive, negative) pairs, and its conditions. The weights were tuned on the eight tables with a
# rare class in docs/benchmarks.md; nearby values do about as well.
_PRIOR_SAMPLES = 4  # At the table's positive rate, plus half a sample of each class.
_ERROR_COST_FACTOR = 1.25  # Relative to an ordinary list.
_RANKING_COST = 2.0  # For a positive sample that is ranked below all negative ones.
# A condition's penalty is its ordinary penalty times the first, plus the second in nats.
_PENALTY_FACTOR, _CONDITION_PENALTY = 0.5, 3.0
# A condition's gain grows with the size of the minority class. Above this size, which those tables
# have, penalties grow with its square root, so that the rule count does not grow with the table.
_REFERENCE_MINORITY_SIZE = 1_500
# With `_PENALTY_FACTOR`, a large value set would fit noise, so description length beyond that of a
# threshold has an extra penalty.
_MAX_THRESHOLD_NATS, _EXCESS_NAT_PENALTY = 12.0, 0.6
_MISS_COSTS = {BUDGET: 0.8, RECALL: 0.3, PRECISION: 0.5}
# Standard errors by which the search exceeds what `decide` requires. Threshold refinement moves a
# few rows, and precision is evaluated after the correction for selection bias.
_SAFETY_MARGINS = {BUDGET: 0.4, RECALL: 0.4, PRECISION: 1.5}
_TARGETS = {"budget": BUDGET, "recall": RECALL, "precision": PRECISION}


class FallingConstraint(NamedTuple):
    """The positive class of a falling list, and its budget, recall or precision target, if any."""

    positive: int
    """The index of the positive class, 0 or 1."""
    target: tuple[str, float] | None


def add_falling_cost(
    problem: AnnealingProblem,
    codebook: Codebook,
    constraint: FallingConstraint,
    simplicity: float,
    max_size: int,
) -> AnnealingProblem:
    """Return `problem` with the objective of a falling list.

    `max_size` is about the maximum total number of conditions that the limits allow.
    """
    sample, (positive, target) = codebook.sample, constraint
    sample_count, evidence = len(sample), sample.evidence
    rate = sample.class_sizes[positive] / sample_count
    prior_positives = 0.5 + _PRIOR_SAMPLES * rate
    prior_negatives = 0.5 + _PRIOR_SAMPLES * (1 - rate)
    by_class = compute_log_rising_factorials(prior_negatives, evidence, sample_count)
    weight_fraction = sample.weight / (sample.weight @ sample.class_sizes)
    kind, level, margin = NO_TARGET, 0.0, 0.0
    if target:
        name, level = target
        kind = _TARGETS[name]
        row_count = evidence * (sample.class_sizes[positive] if kind == RECALL else sample_count)
        # A falling list has about sqrt(minority class size) conditions.
        expected_size = math.sqrt(
            min(sample.class_sizes.min() * evidence, _REFERENCE_MINORITY_SIZE)
        )
        standard_errors = compute_margin(name, "falling", min(expected_size / simplicity, max_size))
        training_target = float(
            compute_required_level(name, level, row_count, standard_errors + _SAFETY_MARGINS[kind])
        )
        # The margin of a precision grows as fewer rows are flagged, so the kernel scales it.
        level, margin = (
            (level, training_target - level) if kind == PRECISION else (training_target, 0.0)
        )
    falling = FallingCost(
        positive=positive,
        prior_positives=prior_positives / evidence,
        prior_samples=(prior_positives + prior_negatives) / evidence,
        by_positives=by_class
        - compute_log_rising_factorials(prior_positives, evidence, sample_count),
        positive_weight=weight_fraction[positive],
        negative_weight=weight_fraction[1 - positive],
        recall_per_positive=1 / sample.class_sizes[positive],
        per_pair=_RANKING_COST * evidence / sample.class_sizes[1 - positive],
        target=kind,
        level=level,
        margin=margin,
        per_miss=_MISS_COSTS.get(kind, 0) * evidence * (rate if kind == RECALL else 1),
    )
    excess_nats = np.maximum(
        0, codebook.compute_description_lengths(problem.searched) - _MAX_THRESHOLD_NATS
    )
    penalties = _PENALTY_FACTOR * problem.penalties + simplicity * (
        _CONDITION_PENALTY + _EXCESS_NAT_PENALTY * excess_nats
    )
    size_factor = math.sqrt(
        max(1.0, sample.class_sizes.min() * evidence / _REFERENCE_MINORITY_SIZE)
    )
    return problem._replace(
        falling=falling,
        by_class=by_class,
        by_total=compute_log_rising_factorials(
            prior_positives + prior_negatives, evidence, sample_count
        ),
        penalties=size_factor * penalties,
        per_error=_ERROR_COST_FACTOR * problem.per_error,
        per_deviation=0.0,  # It would penalise separating two low rates.
        taper=0.0,
    )


def score_target(falling: FallingCost, counts: Floats) -> float:
    """Return the recall at a budget or precision target, or the unflagged fraction at a recall.

    `counts` is (rules, 2), in independent rows.
    """
    positives, negatives = counts[:, [falling.positive, 1 - falling.positive]].cumsum(axis=0).T
    recall = positives / positives[-1]
    positives, negatives = positives * falling.positive_weight, negatives * falling.negative_weight
    flagged = (positives + negatives) / (positives + negatives)[-1]
    if falling.target == RECALL:
        return float(1 - flagged[is_at_least(recall, falling.level)].min())
    if falling.target == BUDGET:
        return float(recall[is_at_least(falling.level, flagged)].max(initial=0))
    required = falling.level + falling.margin / np.sqrt(np.maximum(flagged, 1e-12))
    return float(recall[positives >= required * (positives + negatives)].max(initial=0))
