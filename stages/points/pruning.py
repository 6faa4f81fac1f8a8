"""Remove each rule and condition of a points model that is not significant, given the others."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Flags, Floats, Ints, is_at_least
from ...model.statistics.significance import (
    SMALL_SET_PENALTY,
    compare_means,
    compute_rank_scores,
    compute_set_discount,
)
from ...model.statistics.target_statistics import compute_moments
from ..shared.search.significance import ALL_SAMPLES, BinCondition, ConditionTester
from .bitsets import BitPlanes, pack_bits, unpack_bits
from .contradictions import ContradictionResolver
from .linear_model import GRADIENT_DIGITS, CoefficientFit, fit_coefficients
from .normal_form import AdditiveTerm, NormalForm
from .reductions import Reduction, list_reductions
from .search import StepwiseModel, StepwiseSearch

_CURVATURE_DIGITS = 8
_SPAN_TOLERANCE = 1e-9  # The rounding error, relative to a pool's curvature.
# In standard deviations. An exact fit leaves smaller residuals, which must tie.
_RESIDUAL_DECIMALS = 3
# Per nat of choice, a large set gains less by chance than a threshold does.
_LARGE_SET_FACTOR = 0.8
_MIN_UNTESTED_GAIN = 0.1  # Nats; a rule that gains less is an artefact of the normal form.
# After this many removals the rules are no longer rewritten, which ensures that pruning ends.
_MAX_REWRITES = 200


class PrunedModel(NamedTuple):
    search: StepwiseSearch
    rules: list[tuple[BinCondition, ...]]
    fit: CoefficientFit
    description_length: float
    """The nats to encode the rules as an unordered set."""


class PointsPruner:
    def __init__(
        self, search: StepwiseSearch, model: StepwiseModel, baseline_quantile: float
    ) -> None:
        """If the table is too small to test, the rules are only rewritten in normal form."""
        self.search, self.model = search, model
        self.tester = ConditionTester(
            search.candidates.sample, search.candidates.feature[self.model.rules].flat
        )
        max_conditions = search.inputs.limits.max_conditions or math.inf
        self.normal_form = NormalForm(
            self.tester, baseline_quantile, max_conditions, search.candidates.codebook.fixed_sides
        )
        derivatives = search.loss.compute_derivatives(search.empty_model.fit.scores, robust=True)
        self.resolver = ContradictionResolver(*derivatives, self._stack_bits)
        self._bits: dict[tuple[int, bytes], Ints] = {}
        self._penalties: dict[tuple[int, bytes], float] = {}

    def prune_model(self) -> PrunedModel:
        candidates, model = self.search.candidates, self.model
        rules = [
            tuple(
                BinCondition(candidates.feature.item(index), candidates.get_passing_bins(index))
                for index in sorted({*rule})
            )
            for rule in model.rules.tolist()
        ]
        terms, removal_count = list(map(AdditiveTerm, [(), *rules], model.fit.weights.tolist())), 0
        while True:
            if may_rewrite := removal_count < _MAX_REWRITES:
                terms = self.normal_form.rewrite_terms(terms)
            rules = [term.conditions for term in terms]
            fit = self._fit_weights(
                self._stack_bits(rules), np.array([term.weight for term in terms])
            )
            terms = list(map(AdditiveTerm, rules, fit.weights.tolist()))
            if (shorter := self._remove_weakest_part(terms, fit, may_rewrite)) is None:
                return PrunedModel(self.search, rules[1:], fit, self._compute_length(rules[1:]))
            terms, removal_count = shorter, removal_count + 1

    def _remove_weakest_part(
        self, terms: list[AdditiveTerm], fit: CoefficientFit, may_rewrite: bool
    ) -> list[AdditiveTerm] | None:
        """Return `terms` after the least significant reduction, or None if none is needed."""
        is_allowed = self._check_constraints(terms, fit)
        if not is_allowed.all():
            return [term for term, allowed in zip(terms, is_allowed, strict=True) if allowed]
        if may_rewrite and (resolved := self.resolver.resolve_first_contradiction(terms)):
            return resolved
        reductions = list(list_reductions(terms, self.tester.sample.features.ordered))
        if not reductions:
            return None
        pools = self._stack_bits([reduction.retained for reduction in reductions])
        weights, wald_ratios = self._run_wald_tests(fit, reductions, pools)
        tested = fit.bits[[reduction.term_index for reduction in reductions]]
        factors = self.search.loss.compute_robust_factors(fit.scores, weights, tested, pools)
        if (credibility := self.tester.sample.credibility) is not None:
            sides = np.array([tested, pools & ~tested]).reshape(-1, tested.shape[1])
            credible = (
                BitPlanes.from_values(credibility, GRADIENT_DIGITS).sum_sets(sides).reshape(2, -1)
            )
            sizes = np.bitwise_count(sides).sum(axis=1).reshape(2, -1)
            # The variance of a difference is the sum of the sides' inverse sizes.
            factors *= (1 / np.maximum(sizes, 1)).sum(axis=0) / (
                1 / np.maximum(credible, 1e-9)
            ).sum(axis=0)
        model_features = [condition.feature for term in terms for condition in term.conditions]

        def compute_margin(index: int, significance: float, discount: float = 1.0) -> float:
            if not self.search.inputs.is_testable:
                return significance / _MIN_UNTESTED_GAIN
            features = list({condition.feature for condition in reductions[index].removed})
            penalty = discount * self._compute_penalty(reductions[index])
            return self.tester.compute_margin(significance, features, penalty, model_features)

        significances = np.where(wald_ratios < np.inf, factors, 1) * wald_ratios
        margins = np.array([compute_margin(*entry) for entry in enumerate(significances.tolist())])
        for index in np.argsort(margins, kind="stable")[: np.count_nonzero(margins < 1)].tolist():
            retested = self._test_by_refitting(
                fit, reductions[index], pools[index], factors.item(index)
            )
            if compute_margin(index, *retested) < 1:
                return reductions[index].reduce_terms(terms)
        if len(terms) - 1 <= self.search.max_rules:
            return None
        margins[
            [bool(reduction.retained) and not reduction.sibling_index for reduction in reductions]
        ] = np.inf
        return reductions[margins.argmin()].reduce_terms(terms)

    def _check_constraints(self, terms: list[AdditiveTerm], fit: CoefficientFit) -> Flags:
        """Return whether each term has `min_support` and respects its columns' directions."""
        is_allowed = is_at_least(self.search.row_counts.sum_sets(fit.bits), self.search.min_rows)
        for index, (conditions, weight) in enumerate(terms):
            for feature, passing in conditions:
                direction = self.tester.sample.features.items[feature].column.direction
                slope = weight * (int(passing[-2]) - int(passing[0]))
                is_allowed[index] &= not direction or slope * (1 if direction == "up" else -1) >= 0
        is_allowed[0] = True
        return is_allowed

    def _run_wald_tests(
        self, fit: CoefficientFit, reductions: list[Reduction], pools: Ints
    ) -> tuple[Floats, Floats]:
        """Return each tested weight and its log ratio, in the model with an extra term for the
        pool.

        One Newton step from `fit` approximates that model.
        """
        gradient, hessian = self.search.loss.compute_derivatives(fit.scores)
        prior, planes = self.search.penalty.prior, BitPlanes.from_values(hessian, _CURVATURE_DIGITS)
        curvature, cross_curvature = np.split(
            planes.sum_intersections(np.vstack([fit.bits, pools]), fit.bits), [len(fit.bits)]
        )
        covariance = np.linalg.inv(curvature + np.diag(prior.compute_term_ridges(fit.weights)))
        contrasts = np.zeros(cross_curvature.shape)
        for contrast, reduction in zip(contrasts, reductions, strict=True):
            contrast[[reduction.term_index, reduction.sibling_index]] = (
                1,
                -bool(reduction.sibling_index),
            )
        projection = cross_curvature @ covariance
        residual = np.maximum(
            cross_curvature[:, 0] - (projection * cross_curvature).sum(axis=1), 0
        ) + prior.compute_ridges(0.0)
        overlap = (projection * contrasts).sum(axis=1)
        slope = BitPlanes.from_values(gradient, GRADIENT_DIGITS).sum_sets(pools)
        # A pool that is a linear combination of terms adds nothing to the model. If the tested term
        # is among them, only a test against its sibling is defined.
        combination = np.linalg.lstsq(curvature, cross_curvature.T)[0].T
        is_spanned = (combination * cross_curvature).sum(axis=1) > (
            1 - _SPAN_TOLERANCE
        ) * cross_curvature[:, 0]
        overlap[is_spanned] = 0
        weights = contrasts @ fit.weights - overlap * slope / residual
        variances = (contrasts @ covariance * contrasts).sum(axis=1) + overlap**2 / residual
        is_undefined = is_spanned & (np.abs((combination * contrasts).sum(axis=1)) > 0.5)
        return weights, np.where(is_undefined, np.inf, weights**2 / variances / 2)

    def _test_by_refitting(
        self, fit: CoefficientFit, reduction: Reduction, pool: Ints, factor: float
    ) -> tuple[float, float]:
        """Refit without the tested term, in a model that has a term for its `pool`.

        Return the significance, and the fraction of the choice penalty that applies.

        The Wald test understates a rule whose samples are nearly all of one class, and any test of
        means understates a set of rare values if a few target values are very large.
        """
        loss = self.search.loss
        bits, index = fit.bits.copy(), reduction.term_index
        if reduction.sibling_index:
            bits[reduction.sibling_index] = pool
        elif not (bits == pool).all(axis=1).any():
            fit = self._fit_weights(bits := np.vstack([bits, pool]), np.append(fit.weights, 0.0))
        reduced = self._fit_weights(np.delete(bits, index, 0), np.delete(fit.weights, index))
        significance = factor * (
            loss.compute_value(reduced.scores) - loss.compute_value(fit.scores)
        )
        sample = self.tester.sample
        discounted = [c.feature for c in reduction.removed if c.feature in sample.set_discounts]
        if not discounted:
            return significance, 1.0
        in_rule, in_pool = unpack_bits(np.array([bits[index], pool]), len(sample))
        residuals = (
            loss.compute_derivatives(reduced.scores)[0]
            * loss.compute_noise_scale(reduced.scores) ** 2
        )
        bins = self.tester.get_bins(discounted[0])[in_pool]
        if sample.target_values is None:
            return significance, compute_set_discount(bins, residuals[in_pool], sample.evidence)
        ranks = compute_rank_scores(residuals[in_pool].round(_RESIDUAL_DECIMALS))
        sides = sample.evidence * compute_moments(ranks, None, in_rule[in_pool].astype(np.intp), 2)
        discount = compute_set_discount(bins, ranks, sample.evidence)
        return max(significance, float(compare_means(*sides).significance)), discount

    def _fit_weights(self, bits: Ints, weights: Floats) -> CoefficientFit:
        return fit_coefficients(
            self.search.loss, self.search.penalty.prior, self.search.sample_count, bits, weights
        )

    def _stack_bits(self, rules: Sequence[Sequence[BinCondition]]) -> Ints:
        bits = np.tile(self.search.candidates.all_samples, (len(rules), 1))
        for row, conditions in zip(bits, rules, strict=True):
            for condition in conditions:
                if condition.key not in self._bits:
                    self._bits[condition.key] = pack_bits(self.tester.evaluate_condition(condition))
                row &= self._bits[condition.key]
        return bits

    def _compute_penalty(self, reduction: Reduction) -> float:
        """Return the penalty for choosing the thresholds or the set that `reduction` removes."""
        if not reduction.sibling_index:
            return sum(map(self._get_penalty, reduction.removed))
        passes = [
            np.ones(self.search.sample_count, bool),
            *map(self.tester.evaluate_condition, reduction.retained),
        ]
        pool = np.flatnonzero(np.logical_and.reduce(passes))
        return self.tester.compute_choice_penalty(reduction.removed[0], pool)

    def _get_penalty(self, condition: BinCondition) -> float:
        if condition.key not in self._penalties:
            penalty = self.tester.compute_choice_penalty(condition, ALL_SAMPLES)
            self._penalties[condition.key] = penalty
        return self._penalties[condition.key]

    def _compute_length(self, rules: Sequence[Sequence[BinCondition]]) -> float:
        per_column = math.log(len(self.tester.sample.features))
        penalties = np.array([self._get_penalty(condition) for rule in rules for condition in rule])
        excess = np.maximum(penalties - SMALL_SET_PENALTY, 0)
        lengths = per_column + penalties - (1 - _LARGE_SET_FACTOR) * excess
        return float(lengths.sum()) - math.lgamma(len(rules) + 1)
