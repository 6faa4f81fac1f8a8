"""Fit a regression's points on the whole table, and round them for manual addition."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...model import Block, Column, Table
from ...model.core.arrays import Floats, sum_by_index
from ...model.core.hashing import factorize_hashes
from ...model.core.partitions import Partitions
from ...model.data.effective_counts import compute_class_sample_sizes
from ...model.rules.additive_matcher import AdditiveMatcher
from ...model.rules.rule import Bounds
from ...model.rules.set_shrinkage import estimate_set_bias
from ...model.statistics.rounding import round_to_steps
from ..shared.list_thresholds import Conditions
from .scorecard import WeightedRule

# Points are multiples of a power of ten that is at most these fractions of:
_STEP_PER_ERROR = 0.2  # the RMS error, which rounding then raises by about 1%;
_STEP_PER_MIN_POINTS = 0.5  # the smallest points.
# A fraction of the target's standard deviation: the sums resolve no smaller error or points.
_MIN_RELATIVE_STEP = 1e-6
_MAX_DIGITS = 12  # In a total.
_RIDGE = 1e-13  # Relative to the total weight, so that collinear rules can be solved for.
_SELECTION_BIAS = 3.0  # A rule's points shrink by a fraction of about this over t squared.
# Of reweighting, and of Newton's method for the intercept; both converge in fewer.
_ITERATIONS = 4


class RoundedPoints(NamedTuple):
    conditions: list[Conditions]
    points: list[float]
    intercept: float


class _Patterns(NamedTuple):
    """One partition's rows, grouped by the terms that they match. Targets are minus the offset."""

    design: Floats
    """(patterns, terms). The first term is the intercept."""
    weight: Floats
    total: Floats
    clipped_total: Floats
    clipped_squares: float


class _NormalEquations(NamedTuple):
    gram: Floats
    totals: Floats
    squares: float = 0.0

    def solve_weights(self, relative_ridge: Floats | float = 0.0) -> Floats:
        ridge = _RIDGE * self.gram[0, 0] + relative_ridge * self.gram.diagonal()
        return np.asarray(np.linalg.solve(self.gram + np.diag(ridge), self.totals), float)

    @property
    def variance(self) -> float:
        """The minimum mean squared error that the terms can reach."""
        weights = self.solve_weights()
        error = self.squares - weights @ (2 * self.totals - self.gram @ weights)
        return max(0.0, float(error / self.gram[0, 0]))

    def select_terms(self, terms: list[int]) -> "_NormalEquations":
        return self._replace(gram=self.gram[np.ix_(terms, terms)], totals=self.totals[terms])


def fit_rounded_points(
    weighted_rules: Sequence[WeightedRule],
    table: Table,
    bounds: Bounds,
    set_discounts: Mapping[str, float],
) -> RoundedPoints:
    """Return the rules with rounded points, without those whose points would be 0 or change sign.

    The predictions, clipped to `bounds`, sum to the total of the unclipped target. `bounds` are
    relative to the target offset.
    """
    rules, offset = [rule.conditions for rule in weighted_rules], table.target.centre
    patterns = table.blocks.map_partitions(
        _group_rows, rules, table.columns, table.target
    ).persist()
    clipped = _add_equations(patterns.map(_build_clipped_equations))
    row_count = compute_class_sample_sizes(table).effective_sizes.sum()
    deviation = math.sqrt(clipped.select_terms([0]).variance)
    terms = list(range(len(rules) + 1))
    signs = np.sign([0, *(rule.coefficient for rule in weighted_rules)])
    biases = _SELECTION_BIAS + 2 * estimate_set_bias([(), *rules], table.columns, set_discounts)
    while True:
        equations = clipped.select_terms(terms)
        ridge = _compute_relative_ridge(equations, row_count, biases[terms])
        weights = equations.solve_weights(ridge)
        magnitudes = (weights * signs[terms])[1:]
        if (magnitudes > _MIN_RELATIVE_STEP * deviation).all():
            break
        del terms[1 + magnitudes.argmin()]
    if table.target.caps and deviation:
        weights = _fit_unclipped(patterns, terms, weights, ridge, deviation)
        magnitudes = np.abs(weights[1:])
    mean = offset + sum(patterns.map(_sum_targets)) / clipped.gram[0, 0]
    # The mean keeps two significant digits, unless it is negligible relative to the error.
    max_step = _STEP_PER_ERROR * math.sqrt(equations.variance)
    step = min(
        [max_step, max(abs(mean) / 10, max_step / 100), *(_STEP_PER_MIN_POINTS * magnitudes)]
    )
    step = max(
        step,
        _MIN_RELATIVE_STEP * deviation,
        (abs(mean) + 2 * magnitudes.sum()) * 10.0 ** (1 - _MAX_DIGITS),
    )
    points = round_to_steps(weights[1:], step)
    intercept = offset + _fit_intercept(patterns, terms, np.append(weights[0], points), bounds)
    # The intercept's rounding error affects every row, so it is limited to 0.5% of the mean.
    [intercept] = round_to_steps(np.array([intercept]), min(step, max(abs(mean) / 100, step / 10)))
    nonzero = [
        (rules[term - 1], value) for term, value in zip(terms[1:], points, strict=True) if value
    ]
    return RoundedPoints([rule for rule, _ in nonzero], [value for _, value in nonzero], intercept)


def _compute_relative_ridge(
    equations: _NormalEquations, row_count: float, biases: Floats
) -> Floats:
    """Return the ridges that shrink each weight by its bias over t squared, at `row_count` rows."""
    variance = equations.variance * equations.gram[0, 0] / row_count
    explained = equations.solve_weights() ** 2 * equations.gram.diagonal()
    return np.append(0.0, biases[1:] * variance / np.maximum(explained[1:], 1e-300))


def _fit_unclipped(
    patterns: Partitions[_Patterns],
    terms: list[int],
    clipped: Floats,
    ridge: Floats,
    deviation: float,
) -> Floats:
    """Refit the weights on the unclipped target. One that would change sign stays at `clipped`."""
    weights = clipped
    for _ in range(_ITERATIONS):
        by_partition = patterns.map(_build_reweighted_equations, terms, weights, deviation)
        equations, free_terms = _add_equations(by_partition), list(range(len(terms)))
        while True:
            weights = clipped.copy()
            weights[free_terms] = 0
            remaining = equations._replace(totals=equations.totals - equations.gram @ weights)
            weights[free_terms] = remaining.select_terms(free_terms).solve_weights(
                ridge[free_terms]
            )
            if not (reversed_terms := np.flatnonzero((weights * clipped)[1:] <= 0) + 1).size:
                break
            free_terms.remove(reversed_terms[0])
    return weights


def _fit_intercept(
    patterns: Partitions[_Patterns], terms: list[int], weights: Floats, bounds: Bounds
) -> float:
    """Return the `weights[0]` at which the residuals of the clipped predictions sum to 0."""
    weights = weights.copy()
    for _ in range(_ITERATIONS if np.isfinite(bounds).any() else 1):
        residual, unclipped = np.sum(patterns.map(_sum_residuals, terms, weights, bounds), axis=0)
        weights[0] += residual / unclipped if unclipped else 0.0
    return float(weights[0])


def _sum_residuals(
    patterns: _Patterns, terms: list[int], weights: Floats, bounds: Bounds
) -> tuple[float, float]:
    """Return the sum of the residuals, and the weight of the rows with unclipped predictions."""
    predictions = patterns.design[:, terms] @ weights
    clipped = bounds.clamp_values(predictions)
    residual = _sum_targets(patterns) - patterns.weight @ clipped
    return float(residual), float(patterns.weight @ (clipped == predictions))


def _sum_targets(patterns: _Patterns) -> float:
    return float(patterns.total.sum())


def _build_clipped_equations(patterns: _Patterns) -> _NormalEquations:
    design = patterns.design
    gram = (design.T * patterns.weight) @ design
    return _NormalEquations(gram, patterns.clipped_total @ design, patterns.clipped_squares)


def _build_reweighted_equations(
    patterns: _Patterns, terms: list[int], weights: Floats, deviation: float
) -> _NormalEquations:
    """Build equations for the unclipped target, whose variance is assumed to grow with
    |prediction|.

    The noise of a segment of very large values then does not affect the other rules' points.
    """
    design = patterns.design[:, terms]
    precision = deviation / (deviation + np.abs(design @ weights))
    gram = (design.T * (patterns.weight * precision)) @ design
    return _NormalEquations(gram, (patterns.total * precision) @ design)


def _add_equations(by_partition: list[_NormalEquations]) -> _NormalEquations:
    return _NormalEquations._make(sum(values) for values in zip(*by_partition, strict=True))


def _group_rows(
    block: Block, rules: Sequence[Conditions], columns: Sequence[Column], target: Column
) -> _Patterns:
    terms = [(), *rules]
    names = {condition.column for rule in rules for condition in rule}
    used_columns = [column for column in columns if column.name in names]
    matches = AdditiveMatcher(terms, used_columns, [0.0] * len(terms)).match(
        block.cells, len(block)
    )
    # A probabilistic row is its own group: its key is even, and the intercept makes all others odd.
    keys = (
        np.pad(matches.matched_bits, ((0, 0), (0, 8 - matches.matched_bits.shape[1])))
        .view(np.uint64)
        .ravel()
    )
    keys[matches.uncertain] = 2 * matches.uncertain
    group, first_rows = factorize_hashes(keys)
    design = np.unpackbits(matches.matched_bits[first_rows], 1, len(terms), "little").astype(
        np.float64
    )
    design[group[matches.uncertain]] = matches.probabilities
    clipped = block.clip_target(target)
    weight, clipped_total, squares, _ = (
        clipped.to_target_batch(target, ()).sum_by_group(group, len(first_rows)).T
    )
    total = clipped_total
    if target.caps:
        total = total + sum_by_index(
            group, block.mass * (block.amounts - clipped.amounts), len(first_rows)
        )
    return _Patterns(design, weight, total, clipped_total, squares.sum())
