"""The input of the annealing kernel: the samples as bitsets, and a list's objective in nats."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import (
    Flags,
    Floats,
    Ints,
    compute_offsets,
    compute_tolerance,
    gather_segments,
)
from ...model.core.jit import allocating_kernel, kernel
from ..decide import compute_kish_scale, normalize_costs
from ..shared.search.codes import Codebook
from ..shared.search.sample import SearchSample

# A list's cost is its errors, the description length of the classes under each rule, and its
# conditions. The weights were tuned on the 16 tables of docs/benchmarks.md; nearby values do about
# as well.
_ERROR_COST = 0.5
# Standard deviations added to a rule's errors: about what fitting noise can remove.
_ERROR_DEVIATIONS = 2.0
_DATA_LENGTH_WEIGHT = 0.75
_CONDITION_LENGTH_WEIGHT = 0.7
# Multiplied by sqrt(samples / 1000), so that the rule count does not grow with the table.
_CONDITION_PENALTY = 0.15
# At this total penalty, about 40 conditions, a list's penalty is discounted by a quarter.
_TAPER_NATS = 200.0
# A feature's prior mixes its importance in the forest, with this weight, and a uniform prior.
_IMPORTANCE_WEIGHT = 0.8
_PRIOR_WEIGHT = 2.0  # The Dirichlet prior's total, divided equally among the classes.

MAX_FEATURES = 128  # A wider table is searched on its most important features.


class MatrixCost(NamedTuple):
    """A cost matrix, which replaces the problem's unweighted error count."""

    matrix: Floats
    """(actual, predicted): the cost of one sample, in units of errors."""
    per_error: float
    per_deviation: float
    class_counts: Floats
    """A scratch buffer for one rule's sample count by class."""
    prediction_costs: Floats
    """A scratch buffer for the cost of each prediction on those samples."""


NO_TARGET, BUDGET, RECALL, PRECISION = range(4)


class FallingCost(NamedTuple):
    """The objective's parameters for a list whose positive rate must decrease."""

    positive: int
    prior_positives: float
    prior_samples: float
    """Pseudo-counts added to every rule, so that a rate on few samples is not extreme."""
    by_positives: Floats
    """A rule's extra cost by its count of positives, whose prior differs from the negatives'."""
    positive_weight: float
    negative_weight: float
    """The fraction of the table's weight that one positive, and one negative, sample represents."""
    recall_per_positive: float
    """The fraction of the positive class that one positive sample represents."""
    per_pair: float
    """The cost of ranking a positive sample below a negative one."""
    target: int
    level: float
    margin: float
    """The amount by which a precision must exceed `level` if all rows are flagged."""
    per_miss: float
    """The cost of a positive that the target leaves unflagged or, for RECALL, a flagged negative.
    """


class RegressionCost(NamedTuple):
    """The objective's parameters for regression. The problem's classes are narrow target bins."""

    moments: Floats
    """(bins, 3): what one sample adds to a rule's weight, sum and sum of squares."""
    per_squared_error: float
    """The cost per unit of squared error."""
    prior_samples: float
    """Pseudo-samples at the table's mean in every rule, so that a few outliers get no rule."""
    per_variance: float
    """The cost per unit of a rule's variance, which makes its mean less certain."""
    is_falling: bool


class AnnealingProblem(NamedTuple):
    """The bitsets and the objective of a list search.

    Each class's samples fill whole words, so that its count under a rule is a popcount.
    """

    bits: Ints
    """(rows, words). Feature f's missing samples are row `first_row[f]`, and its slots follow."""
    penalties: Floats
    """A condition's penalty: at its slot's row or, for a mask, at `first_row[f]` plus the set size.
    """
    forbidden: Flags
    """(rows of `bits`, 2): whether a `direction` forbids each threshold, and its negation."""
    first_row: Ints
    slot_counts: Ints
    ordered: Flags
    indexed: Flags
    """Whether a feature's codes are slot indices rather than masks."""
    has_missing: Flags
    fixed_sides: Ints
    """By feature: the flags of the sides on which the fixed rules pass missing values."""
    searched: Ints
    """The features that have bitsets."""
    class_start: Ints
    all_samples: Ints
    """The bitset of all samples."""
    error_weight: Floats
    """By class: the weight of an error on one sample. It is lower for an oversampled class."""
    max_rows_per_sample: Floats
    """By class: the maximum row count that one sample represents."""
    by_class: Floats
    """Subtracted from a rule's cost for each class, indexed by the class's sample count."""
    by_total: Floats
    """Added to a rule's cost, indexed by its total sample count."""
    per_error: float
    per_deviation: float
    """The cost of one standard deviation of a rule's errors, which fitting noise can remove."""
    taper: float
    """The rate at which the penalty's discount approaches a half as the total penalty grows."""
    min_rows: float
    """The minimum row count that must reach a rule."""
    costs: MatrixCost | None = None
    """With None, numba omits the code for cost matrices."""
    falling: FallingCost | None = None
    regression: RegressionCost | None = None
    """With None, numba likewise omits the code for `falling` and for `regression`."""


def build_problem(
    codebook: Codebook,
    importance: Floats,
    simplicity: float,
    min_support: float,
    target_bins: Ints | None = None,
) -> AnnealingProblem:
    """Build the bitsets and the classification objective for the sample of `codebook`.

    `target_bins` replace the samples' classes; the caller must then set the per-class weights.
    """
    sample = codebook.sample
    features = codebook.sample.features
    slot_counts = codebook.count_slots()
    ranked = np.argsort(-importance[codebook.splittable], kind="stable")
    searched = np.sort(codebook.splittable[ranked[:MAX_FEATURES]])
    labels, sizes, sorted_index = sample.labels, sample.class_sizes, np.arange(len(sample))
    if target_bins is not None:
        labels, sizes = target_bins, np.bincount(target_bins)
        sorted_index[np.argsort(target_bins, kind="stable")] = sorted_index.copy()
    class_start = compute_offsets((sizes + 63) // 64)
    position = sorted_index + (64 * class_start - compute_offsets(sizes))[labels]

    first_row = np.full(len(features), -1)
    row_offsets = compute_offsets(slot_counts[searched] + 1)
    first_row[searched] = row_offsets[:-1]
    bits = np.zeros((row_offsets[-1] + 1, class_start[-1]), np.uint64)
    forbidden = np.zeros((len(bits), 2), bool)
    for feature in searched.tolist():
        rows = bits[first_row[feature] : first_row[feature] + 1 + slot_counts[feature]]
        bins = sample.get_bins(feature)
        bin_count = features.bin_counts[feature]
        if feature in codebook.value_sets:
            by_bin = np.argsort(bins, kind="stable")
            bin_start = compute_offsets(np.bincount(bins, minlength=bin_count + 1))
            sorted_positions = position[by_bin]
            for row, members in enumerate(
                [np.array([bin_count]), *codebook.value_sets[feature].members]
            ):
                member_positions = sorted_positions[gather_segments(bin_start, members)[1]]
                _set_bits(rows, np.full(len(member_positions), row), member_positions)
        else:
            _set_bits(rows, (bins + 1) % (bin_count + 1), position)
        if features.ordered[feature]:
            np.bitwise_or.accumulate(rows[1:], out=rows[1:])
        if direction := features.items[feature].column.direction:
            # A rule may pass only the high-risk side. The last slot only separates missing values.
            thresholds = slice(first_row[feature] + 1, first_row[feature] + slot_counts[feature])
            forbidden[thresholds, int(direction == "down")] = True
    _set_bits(bits, np.full(len(sample), row_offsets[-1]), position)

    per_condition = _CONDITION_PENALTY * math.sqrt(len(sample) * sample.evidence / 1000)
    surprisal = -np.log(
        1 - _IMPORTANCE_WEIGHT + _IMPORTANCE_WEIGHT * len(features) * importance[searched]
    )
    lengths = codebook.compute_description_lengths(searched) + surprisal.repeat(
        slot_counts[searched] + 1
    )
    return AnnealingProblem(
        bits=bits,
        penalties=simplicity * (_CONDITION_LENGTH_WEIGHT * lengths + per_condition),
        forbidden=forbidden,
        first_row=first_row,
        slot_counts=slot_counts,
        ordered=features.ordered,
        indexed=codebook.indexed,
        has_missing=features.has_missing,
        fixed_sides=codebook.fixed_sides,
        searched=searched,
        class_start=class_start,
        all_samples=bits[-1],
        error_weight=sample.weight * compute_kish_scale(sample.weight, sample.class_sizes),
        max_rows_per_sample=sample.max_rows_per_sample,
        by_class=_DATA_LENGTH_WEIGHT
        * compute_log_rising_factorials(
            _PRIOR_WEIGHT / len(sample.class_sizes), sample.evidence, len(sample)
        ),
        by_total=_DATA_LENGTH_WEIGHT
        * compute_log_rising_factorials(_PRIOR_WEIGHT, sample.evidence, len(sample)),
        per_error=_ERROR_COST * sample.evidence,
        per_deviation=_ERROR_COST * _ERROR_DEVIATIONS * math.sqrt(sample.evidence),
        taper=1 / (_TAPER_NATS * simplicity),
        min_rows=float(min_support - compute_tolerance(min_support)),
    )


def add_matrix_cost(
    problem: AnnealingProblem, regrets: Floats, sample: SearchSample
) -> AnnealingProblem:
    """Return `problem` with errors weighted by `regrets`.

    If one error is very expensive, the best constant prediction makes only cheap ones, and no list
    could save enough to offset a condition's penalty. The costs are therefore scaled up until that
    prediction costs as much as the errors of the majority class's prediction.
    """
    matrix = normalize_costs(regrets * sample.weight[:, None], sample.class_sizes)
    errors = len(sample) - sample.class_sizes.max()
    constant_cost = (sample.class_sizes @ matrix).min()
    matrix *= max(1.0, errors / constant_cost) if constant_cost else 1.0
    costs = MatrixCost(
        matrix, problem.per_error, problem.per_deviation, *np.zeros((2, len(matrix)))
    )
    return problem._replace(per_error=0.0, per_deviation=0.0, costs=costs)


def restrict_features(problem: AnnealingProblem, features: Collection[int]) -> AnnealingProblem:
    """Return `problem` with its search restricted to `features`."""
    is_allowed = np.isin(problem.searched, list(features))
    first_row = problem.first_row.copy()
    first_row[problem.searched[~is_allowed]] = -1
    return problem._replace(first_row=first_row, searched=problem.searched[is_allowed])


@allocating_kernel
def compute_class_lengths(counts: Floats) -> Floats:
    """Return the description length of the classes under each rule.

    `counts` is (rules, classes), in independent rows.
    """
    lengths, prior = np.empty(len(counts)), _PRIOR_WEIGHT / counts.shape[1]
    for rule in range(len(counts)):
        total = length = 0.0
        for count in counts[rule]:
            if count:
                total += count
                length -= math.lgamma(prior + count) - math.lgamma(prior)
        lengths[rule] = length + math.lgamma(_PRIOR_WEIGHT + total) - math.lgamma(_PRIOR_WEIGHT)
    return lengths


@kernel
def _set_bits(bits: Ints, row: Ints, position: Ints) -> None:
    for index in range(len(row)):
        bits[row[index], position[index] >> 6] |= np.uint64(1) << np.uint64(position[index] & 63)


@allocating_kernel
def compute_log_rising_factorials(prior: float, step: float, max_count: int) -> Floats:
    """Return ln Γ(prior + n * step) - ln Γ(prior), for n from 0 to `max_count`."""
    table = np.empty(max_count + 1)
    for n in range(max_count + 1):
        table[n] = math.lgamma(prior + n * step) - math.lgamma(prior)
    return table
