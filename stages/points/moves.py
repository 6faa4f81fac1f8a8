"""Add, replace and drop rules of a pool, under a quadratic approximation of the loss.

The approximation needs only sums over pairs of rules, so a move needs no pass over the samples.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Floats, Ints
from .bitsets import BitPlanes
from .linear_model import GRADIENT_DIGITS, HESSIAN_DIGITS
from .regularization import ComplexityPenalty, count_conditions

_MIN_ESTIMATED_GAIN = -1.0  # Nats; negative because an estimate may be slightly too low.
# A sample's minimum curvature, as a fraction of the mean. A sample whose class is almost certain
# has almost none, so a large change of its score would appear to cost nothing.
_MIN_RELATIVE_CURVATURE = 0.1
# Two rules are near duplicates if they differ on less than this fraction of the samples on the
# smaller side of the new one. The new rule then has this many extra condition penalties.
_DUPLICATE_FRACTION, _DUPLICATE_PENALTY = 0.2, 2.0


class RulePool(NamedTuple):
    """The intercept, the model's rules, then the candidate rules."""

    rules: Ints
    """In the format of `ComplexityPenalty`. The intercept's entry is a placeholder."""
    bits: Ints


class TermSelection(NamedTuple):
    """A subset of a `RulePool`, fitted under the quadratic approximation."""

    terms: list[int]
    """Indices in the pool, starting with the intercept's."""
    weights: Floats
    covariance: Floats
    cost: float
    """Up to an additive constant."""


class MoveGenerator:
    def __init__(
        self,
        pool: RulePool,
        penalty: ComplexityPenalty,
        weights: Floats,
        gradient: Floats,
        hessian: Floats,
    ) -> None:
        """`weights`, `gradient` and `hessian` are those of the current model."""
        self.pool, self.penalty = pool, penalty
        self.hessian = BitPlanes.from_values(
            np.maximum(hessian, _MIN_RELATIVE_CURVATURE * hessian.mean()), HESSIAN_DIGITS
        )
        curvature = self.hessian.sum_intersections(pool.bits, pool.bits[: len(weights)])
        self.cross_curvature = dict(enumerate(curvature.T))
        """For each term selected so far, its row of the Hessian over the whole pool."""
        self.linear_terms = (
            BitPlanes.from_values(gradient, GRADIENT_DIGITS).sum_sets(pool.bits)
            + curvature @ weights
        )
        self.positive_penalties, self.negative_penalties = penalty.compute_rule_penalties(
            pool.rules, np.array([[1.0], [-1.0]])
        )
        columns = np.unique(penalty.candidates.feature[pool.rules].ravel(), return_inverse=True)[1]
        self.columns = columns.reshape(-1, 2)
        self.condition_counts = np.append(0, count_conditions(pool.rules[1:]))
        self.initial = self._fit_selection(list(range(len(weights))), weights)

    def iterate_neighbors(
        self, selection: TermSelection, max_rules: int, only_adding: bool = False
    ) -> Iterator[TermSelection]:
        """Yield selections one move from `selection` that may cost less, most promising first."""
        net_gain, estimates = self._estimate_moves(selection)
        if len(selection.terms) > max_rules:
            net_gain[:, 0] = -np.inf
        if only_adding:
            net_gain[:, 1:] = -np.inf
        while net_gain.flat[best := int(net_gain.argmax())] > _MIN_ESTIMATED_GAIN:
            net_gain.flat[best] = -np.inf
            new, old = divmod(best, net_gain.shape[1])
            retained = [index for index in range(len(selection.terms)) if index != old or not index]
            terms = [selection.terms[index] for index in retained]
            weights = selection.weights[retained]
            if new:
                terms, weights = [*terms, new], np.append(weights, estimates[new, old])
            yield self._fit_selection(terms, weights)

    def _fit_selection(self, terms: list[int], initial_weights: Floats) -> TermSelection:
        """Fit `terms`, with the prior approximated by its ridges at `initial_weights`."""
        if (last := terms[-1]) not in self.cross_curvature:
            bits = self.pool.bits
            self.cross_curvature[last] = self.hessian.sum_intersections(
                bits, bits[last : last + 1]
            )[:, 0]
        indices = np.array(terms)
        curvature = np.array([self.cross_curvature[term][indices] for term in terms])
        prior, linear_terms = self.penalty.prior, self.linear_terms[indices]
        covariance = np.linalg.inv(curvature + np.diag(prior.compute_term_ridges(initial_weights)))
        weights = covariance @ linear_terms
        loss = (
            weights @ (curvature @ weights / 2 - linear_terms)
            + prior.compute_penalties(weights[1:]).sum()
        )
        penalty = self.penalty.compute_model_penalty(self.pool.rules[indices[1:]], weights[1:])
        return TermSelection(terms, weights, np.asarray(covariance, float), loss + penalty)

    def _estimate_moves(self, selection: TermSelection) -> tuple[Floats, Floats]:
        """Return two (pool, terms) arrays: the gain of replacing a term by a rule, and its weight.

        On either axis, the intercept stands for no rule, which gives additions and deletions. Only
        the component of a rule that the other terms do not explain contributes.
        """
        terms, weights, covariance, _ = selection
        cross_curvature = np.array([self.cross_curvature[term] for term in terms]).T
        explained = cross_curvature @ covariance
        unexplained = np.maximum(
            cross_curvature[:, 0] - (explained * cross_curvature).sum(axis=1), 0
        )
        explained[:, 0] = 0
        freed = explained / covariance.diagonal()
        slopes = (self.linear_terms - cross_curvature @ weights)[:, None] + freed * weights
        curvatures, prior = unexplained[:, None] + freed * explained, self.penalty.prior
        estimates = slopes / (curvatures + prior.compute_ridges(slopes / (curvatures + 1)))
        net_gain = estimates * (slopes - curvatures * estimates / 2) - prior.compute_penalties(
            estimates
        )
        net_gain -= np.where(
            slopes < 0, self.negative_penalties[:, None], self.positive_penalties[:, None]
        )
        typical_penalty = self.penalty.get_typical_penalty(self.pool.rules[terms[1:]])
        net_gain -= self._find_near_duplicates(terms, cross_curvature) * (
            _DUPLICATE_PENALTY * typical_penalty
        )
        unused = self._find_unused_columns(terms)
        first, second = self.columns.T
        net_gain -= self.penalty.per_column * (
            unused[first] + unused[second] * (first != second)[:, None]
        )
        net_gain[terms] = -np.inf
        net_gain[0, 1:] = 0
        count, count_penalties = self.condition_counts[terms].sum(), self.penalty.by_condition_count
        net_gain -= (
            count_penalties[count + self.condition_counts[:, None] - self.condition_counts[terms]]
            - count_penalties[count]
        )
        # The approximation itself may give a small weight a sign that violates a direction.
        savings = np.where(
            weights < 0, self.negative_penalties[terms], self.positive_penalties[terms]
        ).clip(max=1e9)
        savings += self.penalty.per_column * (unused.sum(axis=0) - unused[:, 0].sum())
        savings += prior.compute_penalties(weights) - prior.compute_ridges(weights) * weights**2 / 2
        net_gain[:, 1:] += (savings - weights**2 / covariance.diagonal() / 2)[1:]
        return net_gain, estimates

    def _find_unused_columns(self, terms: list[int]) -> Floats:
        """Return (columns, terms): 1 if no other term uses the column."""
        uses = np.zeros((self.columns.max() + 1, len(terms)))
        uses[self.columns[terms[1:]], np.arange(1, len(terms))[:, None]] = 1
        return (uses.sum(axis=1, keepdims=True) == uses).astype(np.float64)

    def _find_near_duplicates(self, terms: list[int], cross_curvature: Floats) -> Floats:
        """Return (pool, terms): whether a rule nearly equals another term or its negation."""
        size, total = cross_curvature[:, :1], cross_curvature[0, 0]
        distance = size + size[terms].T - 2 * cross_curvature
        is_duplicate = np.minimum(distance, total - distance) < _DUPLICATE_FRACTION * np.minimum(
            size, total - size
        )
        return is_duplicate.sum(axis=1, keepdims=True) > is_duplicate
