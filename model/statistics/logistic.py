"""Platt scaling: fit a logistic function that maps a score to a probability (Platt, 1999)."""

import numpy as np

from ..core.arrays import Floats

_MAX_ITERATIONS = 100
_CONVERGENCE_TOLERANCE = 1e-10  # log-odds
# In log-odds. A full Newton step can overshoot if the classes are nearly separable.
_MAX_STEP_SIZE = 4.0


def fit_platt_scaling(
    scores: Floats, counts: Floats, effective_sizes: Floats, slope_factor: float
) -> tuple[float, float]:
    """Return the intercept and slope of the log-odds, with the slope scaled by `slope_factor`.

    `counts` has shape (scores, 2): the positive and the negative weight at each score.
    `effective_sizes` has the effective sample size of each of those classes. Label smoothing
    equivalent to one sample keeps the probabilities in (0, 1).
    """
    weight = counts.sum(axis=1)
    scores, counts, weight = scores[weight > 0], counts[weight > 0], weight[weight > 0]
    # Swap one row of the rarer class with an equal weight of the other, which preserves the mean.
    totals = counts.sum(axis=0)
    if totals.all():
        flip_rate = (totals / (effective_sizes + 2)).min() / np.maximum(totals, 1e-300)
    else:
        flip_rate = 1 / (effective_sizes + 2)
    positive_weight = counts @ [1 - flip_rate[0], flip_rate[1]]
    mean_score = float(np.average(scores, weights=weight))
    ones, centred = np.ones((len(scores), 1)), scores - mean_score
    slope = 0.0
    if len(scores) > 1 and totals.all():
        slope = (
            slope_factor
            * fit_logistic_regression(
                np.column_stack([ones, centred]), 0.0, positive_weight, weight
            )[1]
        )
    [centred_intercept] = fit_logistic_regression(ones, slope * centred, positive_weight, weight)
    # Round, so that the model does not depend on summation order.
    return float(f"{centred_intercept - slope * mean_score:.9g}"), float(f"{slope:.9g}")


def fit_logistic_regression(
    design: Floats, offset: Floats | float, positive_weight: Floats, weight: Floats
) -> Floats:
    """Return the coefficients of a weighted logistic regression, fitted by Newton's method."""
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = np.log(positive_weight.sum() / (weight - positive_weight).sum())
    for _ in range(_MAX_ITERATIONS):
        log_odds = design @ coefficients + offset
        p, q = np.exp(-np.logaddexp(0, [-log_odds, log_odds]))
        hessian = design.T * (weight * p * q) @ design
        step = np.linalg.lstsq(hessian, design.T @ (positive_weight - weight * p))[0]
        max_change = float(np.abs(design @ step).max())
        coefficients += step * _MAX_STEP_SIZE / max(max_change, _MAX_STEP_SIZE)
        if max_change < _CONVERGENCE_TOLERANCE:
            break
    return coefficients
