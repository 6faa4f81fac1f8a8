"""The list search for regression: narrow target bins act as classes, with a squared-error cost."""

import numpy as np

from ...model import Table
from ...model.core.arrays import Floats, sum_by_index
from ...model.data.effective_counts import ClassSampleSizes, compute_class_sample_sizes
from ...model.statistics.target_statistics import standardize_values
from ..shared.search.driver import SearchInput
from ..shared.search.significance import VALUE_SUM_INDEX
from ..shared.tree import GrowthResult
from .problem import AnnealingProblem, RegressionCost, build_problem
from .search import AnnealingSearch

# A target bin is a fifth of a standard deviation wide at the mean, and wider in the tails.
# Replacing each value by its bin's mean then loses about 0.5% of the variance.
_BINS_PER_DEVIATION = 5

# A list's cost is the description length of its normal errors and of its conditions. The weights
# were tuned on the eight regression tables in docs/benchmarks.md; nearby values do about as well.

# The fraction of the variance added to the noise per sample, so that the rule count does not grow
# with the table.
_NOISE_PER_SAMPLE = 4e-5
_PRIOR_SAMPLES = 1.0  # For a table of pure noise; scaled by the noise fraction.
_VARIANCE_COST = 2.0  # Nats, for a rule whose variance equals that of the noise.
# The short searches that estimate the noise, and each one's fraction of the moves.
_PILOT_COUNT, _PILOT_MOVE_FRACTION = 2, 0.04
# In nats. A wrong rule costs more than in classification, so a lower initial temperature ends in a
# local minimum more often. They do not grow with the sample size, since `_NOISE_PER_SAMPLE` keeps
# cost differences bounded.
_TEMPERATURES = 25.0, 0.6


def compute_pooled_evidence(table: Table) -> ClassSampleSizes:
    """Return the quantile bins' evidence, divided by weight so that all samples weigh the same."""
    evidence = compute_class_sample_sizes(table)
    squares = np.divide(
        evidence.weight**2,
        evidence.effective_sizes,
        where=evidence.weight > 0,
        out=0 * evidence.weight,
    )
    effective = evidence.weight * evidence.weight.sum() / squares.sum()
    return evidence._replace(
        effective_sizes=effective, min_weights=np.full(len(effective), evidence.min_weights.min())
    )


class RegressionAnnealingSearch(AnnealingSearch):
    def __init__(self, inputs: SearchInput, is_falling: bool) -> None:
        super().__init__(inputs)
        self.is_falling, self.temperatures = is_falling, _TEMPERATURES
        self.falling_statistic = VALUE_SUM_INDEX if is_falling else None
        sample = self.codebook.sample
        assert sample.target_values is not None
        weight = sample.weight[sample.labels] / (sample.weight @ sample.class_sizes) * len(sample)
        scores = standardize_values(sample.target_values, weight)
        bin_keys = np.floor(np.arcsinh(scores) * _BINS_PER_DEVIATION)
        bin_keys, self.target_bins = np.unique(bin_keys, return_inverse=True)
        bin_weights = sum_by_index(self.target_bins, weight, len(bin_keys))
        bin_means = sum_by_index(self.target_bins, weight * scores, len(bin_keys)) / bin_weights
        self.sample_moments = (bin_weights / np.bincount(self.target_bins))[:, None] * bin_means[
            :, None
        ] ** np.arange(3)
        self.within_bin_variance = max(0.0, float(1 - bin_weights @ bin_means**2 / len(sample)))
        self.max_rows_per_sample = np.zeros(len(bin_keys))
        np.maximum.at(
            self.max_rows_per_sample, self.target_bins, sample.max_rows_per_sample[sample.labels]
        )

    def _compute_impurity(self, forest: GrowthResult) -> Floats:
        return forest.target.task.compute_losses(forest.statistics)

    def _build_problem(self, importance: Floats) -> AnnealingProblem:
        """Build the problem with the noise level that short pilot searches leave unexplained."""
        limits = self.limits
        base_problem = build_problem(
            self.codebook, importance, limits.simplicity, limits.min_support, self.target_bins
        )
        base_problem = base_problem._replace(
            max_rows_per_sample=self.max_rows_per_sample,
            by_total=0 * base_problem.by_total,
            taper=0.0,
        )
        problem, rules = self._add_regression_cost(base_problem, 1.0), self._pack_rules([])
        error_cost = RegressionCost(
            self.sample_moments, 1 / len(self.codebook.sample), 0.0, 0.0, False
        )
        unpenalized = base_problem._replace(
            regression=error_cost, penalties=0 * base_problem.penalties
        )
        for _ in range(_PILOT_COUNT):
            move_count = round(_PILOT_MOVE_FRACTION * self.move_count)
            rules, _ = self._run_annealing(problem, rules, move_count, self.temperatures)
            unexplained = self._run_annealing(unpenalized, rules, 0, self.temperatures)[1]
            problem = self._add_regression_cost(
                base_problem, unexplained + self.within_bin_variance
            )
        return problem

    def _add_regression_cost(self, problem: AnnealingProblem, noise: float) -> AnnealingProblem:
        """Return `problem` with a squared-error cost.

        `noise` is the fraction of the variance that no list is expected to explain.
        """
        sample = self.codebook.sample
        scale = noise + _NOISE_PER_SAMPLE * len(sample) * sample.evidence
        cost = RegressionCost(
            moments=self.sample_moments,
            per_squared_error=sample.evidence / scale / 2,
            prior_samples=_PRIOR_SAMPLES * noise / sample.evidence,
            per_variance=_VARIANCE_COST / scale,
            is_falling=self.is_falling,
        )
        return problem._replace(regression=cost)
