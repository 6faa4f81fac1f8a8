"""The losses that the points search minimises. It accesses the target only through a `Loss`."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ...model.core.arrays import Floats, Ints
from ...model.statistics.significance import compare_means
from ...model.statistics.target_statistics import standardize_values
from .bitsets import BitPlanes

_MAX_LOG_ODDS = 700.0  # `exp` overflows slightly above this.
# Keeps the loss of an exact fit finite, and well above rounding error.
_MIN_VARIANCE = 1e-8
_MAX_ROBUST_DEVIATIONS = 5.0  # Robust derivatives clip residuals to this many standard deviations.
_SQUARE_DIGITS = 24  # The bits to which squared residuals are quantised.


class Loss(Protocol):
    """A loss in nats, given each sample's score. Any fixed offset is part of the loss."""

    @property
    def initial_score(self) -> float:
        """The best constant score, or one close to it."""
        ...

    def compute_value(self, scores: Floats) -> float: ...

    def compute_derivatives(self, scores: Floats, robust: bool = False) -> tuple[Floats, Floats]:
        """Return each sample's negative gradient and second derivative at `scores`.

        If `robust`, the influence of any single sample is bounded.
        """
        ...

    def compute_robust_factors(
        self, scores: Floats, weights: Floats, rules: Ints, pools: Ints
    ) -> Floats:
        """Return the factor that corrects each rule's log likelihood ratio for misspecified noise.

        `rules` and `pools` are bitsets: each rule's samples, and the samples among which it is
        tested.
        """
        ...

    def compute_noise_scale(self, scores: Floats) -> float:
        """Return the standard deviation of the samples around `scores`."""
        ...


class LogisticLoss(NamedTuple):
    """The log loss of two classes. A score is the log odds of the positive one."""

    positive_weight: Floats
    """Each sample's weight of the positive class, in independent rows."""
    sample_weight: Floats
    """Each sample's weight of both classes."""
    offset: Floats | float = 0.0
    """Added to each score. `initial_score` must remain the best constant score with it."""

    @property
    def initial_score(self) -> float:
        return float(
            np.log(self.positive_weight.sum() / (self.sample_weight - self.positive_weight).sum())
        )

    def compute_value(self, scores: Floats) -> float:
        scores = scores + self.offset
        softplus = np.log(1 + np.exp(np.minimum(scores, _MAX_LOG_ODDS)))
        return float(
            (
                self.sample_weight * np.maximum(softplus, scores) - self.positive_weight * scores
            ).sum()
        )

    def compute_derivatives(self, scores: Floats, robust: bool = False) -> tuple[Floats, Floats]:
        probability = 1 / (1 + np.exp(-np.maximum(scores + self.offset, -_MAX_LOG_ODDS)))
        expected = self.sample_weight * probability
        return self.positive_weight - expected, expected * (1 - probability)

    def compute_robust_factors(
        self, scores: Floats, weights: Floats, rules: Ints, pools: Ints
    ) -> Floats:
        return np.ones(len(rules))

    def compute_noise_scale(self, scores: Floats) -> float:
        return math.pi / math.sqrt(3)  # That of the logistic distribution.


class GaussianLoss(NamedTuple):
    """The negative log-likelihood of normal errors, with the maximum-likelihood variance.

    A rule's gain therefore depends on the fraction of the remaining error that it removes, and not
    on the target's unit.
    """

    target_values: Floats
    """Standardised to mean 0 and variance 1."""
    sample_weight: Floats
    """Each sample's weight, in independent rows."""

    @classmethod
    def from_values(cls, target_values: Floats, sample_weight: Floats) -> "GaussianLoss":
        """Standardise `target_values`, which must not all be equal."""
        return cls(standardize_values(target_values, sample_weight), sample_weight)

    @property
    def initial_score(self) -> float:
        return 0.0

    def compute_noise_scale(self, scores: Floats) -> float:
        error = (self.sample_weight * (self.target_values - scores) ** 2).sum()
        return math.sqrt(error / self.sample_weight.sum() + _MIN_VARIANCE)

    def compute_value(self, scores: Floats) -> float:
        return float(self.sample_weight.sum()) * math.log(self.compute_noise_scale(scores))

    def compute_derivatives(self, scores: Floats, robust: bool = False) -> tuple[Floats, Floats]:
        noise, errors = self.compute_noise_scale(scores), self.target_values - scores
        if robust:
            errors = errors.clip(-_MAX_ROBUST_DEVIATIONS * noise, _MAX_ROBUST_DEVIATIONS * noise)
        precision = self.sample_weight / noise**2
        return precision * errors, precision

    def compute_robust_factors(
        self, scores: Floats, weights: Floats, rules: Ints, pools: Ints
    ) -> Floats:
        """Correct for each pool's own variance, and for skewed residuals."""
        squares = self.sample_weight * ((self.target_values - scores) ** 2 + _MIN_VARIANCE)
        sides = np.concatenate([rules, pools & ~rules])
        size, squared_error = (
            BitPlanes.from_values(values, _SQUARE_DIGITS).sum_sets(sides).reshape(2, -1)
            for values in (self.sample_weight, squares)
        )
        means = np.array([weights, np.zeros(len(weights))])
        inside, outside = np.stack([size, size * means, squared_error + size * means**2], axis=-1)
        assumed = (
            weights**2
            * size.prod(axis=0)
            / size.sum(axis=0)
            / self.compute_noise_scale(scores) ** 2
            / 2
        )
        return compare_means(inside, outside).log_ratio / np.maximum(assumed, 1e-300)
