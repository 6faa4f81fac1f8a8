"""Test conditions on the search sample, correcting for all that the search could have chosen."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ....model.core.arrays import Flags, Floats, Ints, sum_by_index
from ....model.statistics.significance import (
    MAX_UNTESTED_VALUES,
    NOMINAL_SIGNIFICANCE,
    ColumnScreen,
    LikelihoodRatio,
    compare_class_counts,
    compare_means,
    compute_set_discount,
    compute_set_penalty,
    compute_threshold_penalty,
)
from ....model.statistics.target_statistics import standardize_values
from .sample import SearchSample

ALL_SAMPLES = slice(None)
VALUE_SUM_INDEX = 1  # Among the statistics of a regression target.
# With more features, only those that the search chose get a marginal test.
_MAX_SCREENED_FEATURES = 100


class BinCondition(NamedTuple):
    """A condition as the set of a feature's bins that pass it."""

    feature: int
    passing_bins: Flags
    """The last bin is for missing values."""

    @property
    def key(self) -> tuple[int, bytes]:
        return self.feature, self.passing_bins.tobytes()


class ConditionTester:
    def __init__(self, sample: SearchSample, chosen_features: Iterable[int]) -> None:
        self.sample, self._chosen_features = sample, sorted(set(chosen_features))
        self.compare_samples = (
            compare_class_counts if sample.target_values is None else _compare_values_or_ranks
        )
        self._labels = sample.labels.astype(np.intp)
        self._powers: list[Floats] = []
        """For regression: each sample's value and its square, then its rank score and its square.
        """
        if sample.target_values is not None:
            values = standardize_values(sample.target_values, np.ones(len(sample)))
            self._powers = [values, values**2, sample.scores, sample.scores**2]
        # `sample.evidence` is that of the feature with the lowest design effect, so the others need
        # more significance.
        self._design_effects = sample.design_effects / sample.design_effects.min()
        self.get_bins = cache(sample.get_bins)
        self._marginals: dict[int, float] = {}

    def count_bins(self, feature: int, pool: Ints | slice = ALL_SAMPLES) -> Ints:
        """Return the number of samples of `pool` in each bin. The last bin is missing."""
        bin_count = self.sample.features.bin_counts[feature]
        return np.bincount(self.get_bins(feature)[pool], minlength=bin_count + 1)

    def evaluate_condition(self, condition: BinCondition) -> Flags:
        """Return a mask of the samples that pass `condition`."""
        return condition.passing_bins.take(self.get_bins(condition.feature))

    def aggregate_statistics(self, pool: Ints | slice, groups: Ints, group_count: int) -> Floats:
        """Return (groups, statistics) in independent rows.

        `groups` has an index per sample of `pool`.
        """
        weights = None if self.sample.credibility is None else self.sample.credibility[pool]
        if not self._powers:
            class_count = len(self.sample.class_sizes)
            cells = groups * class_count + self._labels[pool]
            statistics = sum_by_index(cells, weights, group_count * class_count).reshape(
                group_count, -1
            )
        else:
            powers = (
                power[pool] if weights is None else power[pool] * weights for power in self._powers
            )
            statistics = np.column_stack(
                [sum_by_index(groups, terms, group_count) for terms in (weights, *powers)]
            )
        return statistics * self.sample.evidence

    def get_sizes(self, statistics: Floats) -> Floats:
        return statistics[..., 0] if self._powers else statistics.sum(axis=-1)

    def compute_choice_penalty(self, condition: BinCondition, pool: Ints | slice) -> float:
        """Return the penalty for choosing the thresholds or the set among the values in `pool`."""
        feature, passing = condition
        is_present = self.count_bins(feature, pool) > 0
        if not self.sample.features.ordered[feature]:
            return float(compute_set_penalty(is_present.sum(), (is_present & passing).sum()))
        threshold_penalty = compute_threshold_penalty(is_present[:-1].sum() - 1, is_present[-1])
        return float(threshold_penalty * np.count_nonzero(np.diff(passing[:-1][is_present[:-1]])))

    def compute_discount(self, feature: int, pool: Ints, strata: Ints) -> float:
        """Return the fraction of the choice penalty that applies in `pool`, given its `strata`."""
        if feature not in self.sample.set_discounts:
            return 1.0
        scores = self.sample.scores[pool]
        means = np.bincount(strata, scores) / np.maximum(np.bincount(strata), 1)
        bins = self.get_bins(feature)[pool]
        return compute_set_discount(bins, scores - means[strata], self.sample.evidence)

    def compute_margin(
        self,
        significance: float,
        features: list[int],
        choice_penalty: float,
        model_features: list[int],
    ) -> float:
        """Return the `significance` of conditions on `features`, divided by the required value.

        `model_features` has the feature of each condition in the whole model.
        """
        significance /= self._design_effects[features].max()
        strictest = ColumnScreen(len(self.sample.features), has_signal=False)
        required = strictest.compute_required_significance(len(features), 1 + len(model_features))
        # The marginal tests are needed only in this case.
        if significance < choice_penalty + required:
            required = self._screen.compute_required_if_associated(
                len(set(model_features)), len(model_features)
            )
            if new_count := sum(not self.is_associated(feature) for feature in features):
                required = max(
                    required,
                    self._screen.compute_required_significance(new_count, 1 + len(model_features)),
                )
        return significance / max(NOMINAL_SIGNIFICANCE, choice_penalty + required)

    def is_associated(self, feature: int) -> bool:
        """Return whether `feature` is significant alone, corrected for the number of columns."""
        return bool(self._get_marginal(feature) > self._screen.compute_required_significance(1))

    @cached_property
    def _screen(self) -> ColumnScreen:
        feature_count = len(self.sample.features)
        screened = (
            range(feature_count)
            if feature_count <= _MAX_SCREENED_FEATURES
            else self._chosen_features
        )
        marginals = np.array([self._get_marginal(feature) for feature in screened])
        return ColumnScreen.from_marginals(marginals, feature_count)

    def _get_marginal(self, feature: int) -> float:
        if feature not in self._marginals:
            self._marginals[feature] = self._test_marginal(feature)
        return self._marginals[feature]

    def _test_marginal(self, feature: int) -> float:
        """Return the net significance of the best threshold, the best value or the omnibus test."""
        features = self.sample.features
        bins = self.get_bins(feature)
        by_bin = self.aggregate_statistics(ALL_SAMPLES, bins, features.bin_counts[feature] + 1)
        by_bin = by_bin[self.get_sizes(by_bin) > 0] / self._design_effects[feature]
        total, ordered = by_bin.sum(axis=0), features.ordered[feature]
        sides = by_bin.cumsum(axis=0) if ordered else by_bin
        ratios = self.compare_samples(sides, total - sides)
        if ordered:
            return ratios.significance.max() - compute_threshold_penalty(len(by_bin) - 1, False)
        best_value = ratios.significance.max() - compute_set_penalty(len(by_bin), 1)
        if len(by_bin) > MAX_UNTESTED_VALUES:
            return best_value
        outside_fraction = 1 - self.get_sizes(by_bin) / self.get_sizes(total)
        degrees_of_freedom = ratios.degrees_of_freedom.max() * (len(by_bin) - 1)
        omnibus = LikelihoodRatio(
            np.asarray(ratios.log_ratio @ outside_fraction), degrees_of_freedom
        )
        return max(best_value, float(omnibus.significance))


def _compare_values_or_ranks(first: Floats, second: Floats) -> LikelihoodRatio:
    """Return the larger of the likelihood ratios of the values and of their ranks.

    Ranks detect a shift that a few outliers hide, and values detect a shift within the tail.
    """
    views = [[0, 1, 2], [0, 3, 4]]
    return LikelihoodRatio(*np.max(compare_means(first[..., views], second[..., views]), axis=-1))
