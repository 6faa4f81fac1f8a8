"""Screen pairs of columns for an interaction in the residuals (after Lou et al., 2013).

The stepwise search pairs a new condition only with one already in use, so it cannot find two
columns that have no marginal effect.
"""

import math

import numpy as np

from ...model.core.arrays import Floats, Ints, compute_offsets
from ...model.statistics.significance import LikelihoodRatio
from .bitsets import BitPlanes, pack_bits
from .candidates import CandidateConditions, ValueRanking

_PASS_FRACTIONS = (0.5, 0.25, 0.75)  # Of the samples, for a column's screened conditions.
# The work grows with the square of the number of conditions, times the words of a bitset.
_MAX_CONDITIONS, _MAX_WORD_PAIRS = 1_000, 4e7
_MAX_CATEGORY_VALUES = 64  # For a category whose values are screened individually.
# Quantising to this many bits adds under 10% to the variance of a sum.
_GRADIENT_DIGITS = 3
_MAX_PAIRS = 4
# Nats by which a pair's gain must exceed the log of the number of pairs to justify a round.
_MARGIN = 3.0


def find_quadrants(candidates: CandidateConditions, gradient: Floats, hessian: Floats) -> Ints:
    """Return (rules, 2): the four quadrants of each of the strongest significant pairs."""
    # Medians come before quartiles, and the latest rankings first, in case the limit is reached.
    by_fraction = np.concatenate(
        [candidates.find_by_fraction(fraction)[::-1] for fraction in _PASS_FRACTIONS]
    )
    conditions = np.array(
        [*dict.fromkeys(by_fraction.tolist())][: _get_condition_limit(candidates)], np.int64
    )
    feature = candidates.feature[conditions]
    scores = _compute_z_scores(candidates, candidates.get_bitsets(conditions), gradient, hessian)
    gain = scores**2 / 2 * (feature[:, None] < feature)
    first, second = np.nonzero(gain > math.log(max(1, gain.size)) + _MARGIN)
    order = np.argsort(-gain[first, second], kind="stable")
    pair_keys = (feature[first] << 32 | feature[second])[order]
    best = order[np.sort(np.unique(pair_keys, return_index=True)[1])[:_MAX_PAIRS]]
    pairs = np.column_stack([conditions[first[best]], conditions[second[best]]])
    return np.concatenate([pairs ^ [a, b] for a in (0, 1) for b in (0, 1)])


def rank_values(
    candidates: CandidateConditions, gradient: Floats, hessian: Floats
) -> list[ValueRanking]:
    """Return value rankings for the categories of the strongest interaction, if it has any.

    Main effects do not show which values belong together in an interaction. The leading singular
    vectors of the pair's matrix of z scores do.
    """
    sample, bitsets = candidates.sample, dict[int, Ints]()
    features, remaining = sample.features, _get_condition_limit(candidates)
    is_category = (
        ~features.ordered
        & (features.bin_counts > 2)
        & (features.bin_counts <= _MAX_CATEGORY_VALUES)
    )
    if not is_category[candidates.searched].any():
        return []
    medians = candidates.find_by_fraction(0.5)
    for median in sorted(
        medians.tolist(), key=lambda condition: features.bin_counts[candidates.feature[condition]]
    ):
        feature = candidates.feature.item(median)
        size = int(features.bin_counts[feature]) if is_category[feature] else 1
        if feature not in bitsets and size <= remaining:
            remaining, bins = remaining - size, sample.binned.bins[:, feature].copy()
            by_value = (pack_bits(bins == value) for value in range(size))
            bitsets[feature] = (
                np.array([*by_value]) if size > 1 else candidates.get_bitsets(np.array([median]))
            )
    screened = np.array([*bitsets])
    bounds = compute_offsets([len(bits) for bits in bitsets.values()])
    scores = _compute_z_scores(candidates, np.concatenate([*bitsets.values()]), gradient, hessian)
    # A category has one more indicator than degrees of freedom.
    sizes = np.diff(bounds)
    degrees = np.outer(*[np.maximum(sizes - 1, 1)] * 2)
    squares = np.add.reduceat(np.add.reduceat(scores**2, bounds[:-1]), bounds[:-1], axis=1)
    ratio = LikelihoodRatio(squares * degrees / np.outer(sizes, sizes) / 2, degrees.astype(float))
    significance = np.triu(ratio.significance, 1) * (degrees > 1)
    if significance.max() < math.log(significance.size) + 2 * _MARGIN:
        return []
    pair = divmod(int(significance.argmax()), len(bitsets))
    rows, columns = (slice(*bounds[index : index + 2]) for index in pair)
    left, singular_values, right = np.linalg.svd(scores[rows, columns])
    vectors = singular_values[0] * left[:, 0], singular_values[0] * right[0]
    rankings = map(ValueRanking, screened[[*pair]].tolist(), vectors)
    return [ranking for ranking in rankings if is_category[ranking.feature]]


def _get_condition_limit(candidates: CandidateConditions) -> int:
    return min(_MAX_CONDITIONS, math.isqrt(int(_MAX_WORD_PAIRS / len(candidates.all_samples))))


def _compute_z_scores(
    candidates: CandidateConditions, bits: Ints, gradient: Floats, hessian: Floats
) -> Floats:
    """Return, for each pair of `bits`, the z score of the gradient's interaction contrast.

    The contrast is the sum of the gradient times the product of the two centred indicators.
    """
    planes = BitPlanes.from_values(gradient, _GRADIENT_DIGITS)
    fraction = np.bitwise_count(bits).sum(axis=1) / len(gradient)
    marginals, [total] = planes.sum_sets(bits), planes.sum_sets(candidates.all_samples[None])
    contrast = planes.sum_intersections(bits, bits) + np.outer(fraction, fraction) * total
    contrast -= np.outer(marginals, fraction) + np.outer(fraction, marginals)
    variance = np.outer(fraction * (1 - fraction), fraction * (1 - fraction)) * hessian.sum()
    return contrast / np.sqrt(np.where(variance > 0, variance, np.inf))
