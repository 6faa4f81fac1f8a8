"""Estimate a rule's class probabilities on new rows from its training counts."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.arrays import Floats, find_argmax
from ..data.condition import BOUNDS, Condition

# A search selects the best of the rules that it tried, so a rule's training proportions are too
# extreme (selection bias). These constants were fitted to held-out rows of the benchmark tables, of
# samples from them and of generated ones; docs/benchmarks.md reports the remaining bias.

# In standard errors, per square root of the nats of search that selected a rule.
_SELECTION_BIAS = 0.8
# The same for a falling list, whose rules are more constrained.
_FALLING_BIAS = 0.55
# The nats of search in selecting a threshold, beyond selecting its column.
_THRESHOLD_NATS = 2.0
# The bias decreases once the evidence for a rule exceeds this multiple of its search nats.
_STRONG_EVIDENCE_RATIO = 2.0
# Added to a rule's variance in a table of pure noise, since a pure rule can also arise by chance.
_BASE_VARIANCE = 1 / 8
# The relative decrease of a rate over the length of a falling list; too small to be displayed.
_TIE_BREAK = 0.005
# The maximum relative change of a rate from redistribution, so that a near-pure ELSE stays so.
_MAX_REDISTRIBUTION = 0.5
# Above this sample size `_BASE_VARIANCE` decays; otherwise it would swamp a rate of 1 in 1,000.
_BASE_VARIANCE_ROWS = 100


def smooth_counts(counts: Floats, smoothing: float) -> Floats:
    """Return (count + smoothing / K) / (support + smoothing) for each row of K class `counts`."""
    return (counts + smoothing / counts.shape[-1]) / (counts.sum(-1, keepdims=True) + smoothing)


def estimate_rule_probabilities(
    conditions: Sequence[Sequence[Condition]],
    counts: Floats,
    sample_sizes: Floats,
    column_count: int,
    smoothing: float,
    parent_counts: Floats | None = None,
    falling_class: int | None = None,
) -> Floats:
    """Return smoothed class proportions, shrunk towards those of all rows that reach the rule.

    `counts` has shape (rules, classes), and `sample_sizes` has each rule's effective sample size.
    `column_count` is the number of columns available to the search.

    The rules are a first-match list, unless `parent_counts` is provided. Then they are a tree's
    leaves followed by its root, and each keeps its most probable class, on which pruning was based.

    In a falling list, `falling_class` is the index of the class whose probabilities must decrease.
    Apart from that constraint, a `smoothing` of 0 returns the raw proportions.
    """
    reference_counts = (
        np.cumsum(counts[::-1], axis=0)[::-1] if parent_counts is None else parent_counts
    )
    is_empty = counts.sum(axis=1) == 0
    proportions = _normalize_rows(
        np.where(
            is_empty[:, None],
            reference_counts[0] if parent_counts is None else parent_counts,
            counts,
        )
    )
    if not smoothing:
        return (
            proportions
            if falling_class is None
            else _fit_isotonic(proportions, sample_sizes, falling_class)
        )
    sample_sizes = np.where(is_empty, sample_sizes.max(), sample_sizes)
    smoothed_rates = smooth_counts(proportions * sample_sizes[:, None], smoothing)
    reference_rates = _normalize_rows(reference_counts)
    gap = np.where(is_empty[:, None], 0.0, reference_rates - smoothed_rates)
    # The class that differs most from the reference rates sets the shrinkage of all classes.
    lead_class = np.arange(len(smoothed_rates)), np.abs(gap).argmax(axis=1)
    noise = _compute_unexplained_fraction(counts if parent_counts is None else counts[:-1])
    base_variance = _BASE_VARIANCE * np.minimum(1, _BASE_VARIANCE_ROWS / sample_sizes)
    variance = (
        noise
        * (smoothed_rates[lead_class] * (1 - smoothed_rates[lead_class]) + noise * base_variance)
        / sample_sizes
    )
    column_nats = math.log(column_count + 1)
    threshold_counts = np.array([sum(item.op in BOUNDS for item in rule) for rule in conditions])
    search_nats = (
        column_nats * np.array(list(map(len, conditions))) + _THRESHOLD_NATS * threshold_counts
    )
    evidence = sample_sizes * (
        proportions * np.log(smoothed_rates / np.where(reference_rates > 0, reference_rates, 1))
    ).sum(axis=1)
    evidence_threshold = _STRONG_EVIDENCE_RATIO * search_nats
    bias_fraction = np.divide(
        evidence_threshold,
        evidence,
        out=np.ones(len(smoothed_rates)),
        where=evidence > evidence_threshold,
    )
    bias = _SELECTION_BIAS if falling_class is None else _FALLING_BIAS
    shift = bias * np.sqrt(variance * search_nats * bias_fraction)
    max_shift = np.abs(gap[lead_class])
    shrinkage = np.divide(
        shift, max_shift, out=np.ones(len(smoothed_rates)), where=shift < max_shift
    )
    if parent_counts is not None:
        shrinkage = np.minimum(shrinkage, _compute_max_shrinkage(smoothed_rates, gap))
    shrunk = smoothed_rates + gap * shrinkage[:, None]
    if falling_class is None:
        return shrunk
    return _fit_isotonic(
        _redistribute_selection_bias(shrunk, proportions, counts.sum(axis=1)),
        sample_sizes,
        falling_class,
    )


def _redistribute_selection_bias(shrunk: Floats, proportions: Floats, weight: Floats) -> Floats:
    """Move the weight that shrinkage removed from each rule to later rules, to preserve the mean.

    Each later rule receives it in proportion to its weight of that class, so a low-risk rule stays
    low-risk.
    """
    class_weights = shrunk * weight[:, None]
    later_weights = np.cumsum(class_weights[::-1], axis=0)[::-1][1:]
    removed_weights = (proportions * weight[:, None] - class_weights)[:-1]
    growth = np.divide(
        removed_weights, later_weights, out=np.zeros_like(removed_weights), where=later_weights > 0
    ).cumsum(axis=0)
    factors = np.concatenate([np.ones_like(shrunk[:1]), 1 + growth])
    return _normalize_rows(
        shrunk * np.clip(factors, 1 - _MAX_REDISTRIBUTION, 1 + _MAX_REDISTRIBUTION)
    )


def _fit_isotonic(probabilities: Floats, sample_sizes: Floats, positive_index: int) -> Floats:
    """Return the nearest two-class probabilities in which the positive one strictly decreases.

    Rules that violate the order are pooled (isotonic regression), and ties are then broken by
    position.
    """
    rate = probabilities[:, positive_index]
    if (np.diff(rate) < 0).all():
        return probabilities
    total, weight = (
        np.concatenate([[0], np.cumsum(values)])
        for values in (rate * sample_sizes, sample_sizes + 1e-12)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        means = (total[1:] - total[:-1, None]) / (weight[1:] - weight[:-1, None])  # [first, last]
    pooled = np.array([means[: k + 1, k:].max(axis=1).min() for k in range(len(rate))])
    rate = pooled * (1 - _TIE_BREAK * np.arange(len(rate)) / len(rate))
    return np.column_stack([1 - rate, rate] if positive_index else [rate, 1 - rate])


def _compute_max_shrinkage(probabilities: Floats, gap: Floats) -> Floats:
    """Return the largest fraction of each row's `gap` that keeps its most probable class."""
    top_class = np.arange(len(probabilities)), find_argmax(probabilities)
    margin = probabilities[top_class][:, None] - probabilities
    closing_rate = gap - gap[top_class][:, None]
    fractions = np.divide(
        margin, closing_rate, out=np.full(probabilities.shape, np.inf), where=closing_rate > 0
    )
    return 0.99 * np.maximum(fractions.min(axis=1), 0)


def _compute_unexplained_fraction(counts: Floats) -> float:
    """Return the fraction of class variance that the rules leave unexplained.

    If it is 0, there is no selection bias.
    """
    within, total = (
        (weights * (1 - _normalize_rows(weights))).sum()
        for weights in (counts, counts.sum(0, keepdims=True))
    )
    return float(within / total) if total > 0 else 0.0


def _normalize_rows(weights: Floats) -> Floats:
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)
