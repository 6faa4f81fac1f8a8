"""Penalised regression on rules, each given as the bitset of the samples that pass it."""

from typing import Any, NamedTuple

import numpy as np

from ...model.core.arrays import Floats, Ints
from .bitsets import BitPlanes, sum_set_weights
from .loss import Loss

_PRIOR_DEGREES_OF_FREEDOM = 10
# The bits to which each sample's derivatives are quantised. The Hessian only scales a step.
GRADIENT_DIGITS, HESSIAN_DIGITS = 14, 4
_MAX_NEWTON_STEPS = 30  # One or two are typical.
_MIN_STEP_GAIN = 0.005  # Nats; the fit has converged when a further step would gain less.


class CoefficientFit(NamedTuple):
    bits: Ints
    """(1 + rules, words): the bitset of all samples, for the intercept, then each rule's."""
    weights: Floats
    """The intercept, then each rule's weight."""
    scores: Floats
    covariance: Floats
    objective: float
    """The loss plus the prior's penalty."""


class StudentPrior(NamedTuple):
    """A Student's t prior on each rule's weight. It shrinks small weights, and large ones hardly.

    A ridge penalty would reward duplicating a strong rule at half the weight.
    """

    scale: float

    def compute_penalties(self, weights: Floats) -> Floats:
        return (_PRIOR_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p((weights / self.scale) ** 2)

    def compute_ridges(self, weights: Any) -> Any:
        """Return the ridge coefficients that have the same gradient as the prior at `weights`."""
        return (_PRIOR_DEGREES_OF_FREEDOM + 1) / (self.scale**2 + weights**2)

    def compute_term_ridges(self, weights: Floats) -> Floats:
        """Return `compute_ridges(weights)`, with a negligible ridge for the intercept."""
        ridges = self.compute_ridges(weights)
        ridges[0] = 1e-9
        return ridges


def fit_coefficients(
    loss: Loss, prior: StudentPrior, sample_count: int, bits: Ints, weights: Floats
) -> CoefficientFit:
    """Minimise the penalised loss by Newton's method, starting from `weights`."""

    def evaluate_weights(weights: Floats) -> CoefficientFit:
        scores = sum_set_weights(bits, weights, sample_count)
        objective = loss.compute_value(scores) + float(prior.compute_penalties(weights[1:]).sum())
        return CoefficientFit(bits, weights, scores, np.empty(0), objective)

    fit, covariance = evaluate_weights(weights), np.empty(0)
    for _ in range(_MAX_NEWTON_STEPS):
        (gradient, hessian), ridges = (
            loss.compute_derivatives(fit.scores),
            prior.compute_term_ridges(fit.weights),
        )
        slope = (
            BitPlanes.from_values(gradient, GRADIENT_DIGITS).sum_sets(bits) - ridges * fit.weights
        )
        curvature = BitPlanes.from_values(hessian, HESSIAN_DIGITS).sum_intersections(bits, bits)
        covariance = np.linalg.inv(curvature + np.diag(ridges))
        step, trial = covariance @ slope, fit
        while slope @ step > 2 * _MIN_STEP_GAIN and not trial.objective < fit.objective:
            trial, step = evaluate_weights(fit.weights + step), step / 2
        if not trial.objective < fit.objective:
            break
        fit = trial
    return fit._replace(covariance=np.asarray(covariance, float))
