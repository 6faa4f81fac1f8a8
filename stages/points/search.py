"""Stepwise selection: add, replace and drop rules while the cost decreases.

Each round builds a pool of promising rules, makes several moves among them under a quadratic
approximation, and accepts the result if its exact fit has a lower cost.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement, islice
from typing import NamedTuple

import numpy as np

from ...model import RuleSet
from ...model.core.arrays import Floats, Ints, is_at_least
from ..shared.search.driver import SearchInput
from .bitsets import BitPlanes
from .candidates import CandidateConditions, ValueRanking
from .interactions import find_quadrants, rank_values
from .linear_model import GRADIENT_DIGITS, CoefficientFit, fit_coefficients
from .loss import Loss
from .moves import MoveGenerator, RulePool, TermSelection
from .regularization import MAX_RULES, ComplexityPenalty, PenaltyWeights

_SINGLES_PER_ROUND, _PAIRS_PER_ROUND = 24, 32  # Screened conditions that join the pool.
_MAX_ROUNDS = 4 * MAX_RULES  # Ten are typical.
_MAX_MOVES_PER_ROUND = 8  # Or one per rule, if that is more.
_TRUST_RADIUS = 0.5  # The typical score change beyond which the approximation is not trusted.
_TRIAL_COUNT = 4  # The best-estimated moves that are fitted exactly before the search ends.
_MIN_RELATIVE_GAIN = 0.02  # As a fraction of a condition's penalty.
_MAX_RANKINGS = 8  # Additional orders of categories' values, for interactions.
_MAX_INCOMING_RULES = 30  # Those with the most support are used.


class StepwiseModel(NamedTuple):
    rules: Ints
    """In the format of `ComplexityPenalty`."""
    fit: CoefficientFit
    cost: float


class StepwiseSearch:
    def __init__(self, inputs: SearchInput, loss: Loss, penalty_weights: PenaltyWeights) -> None:
        self.inputs, self.loss = inputs, loss
        limits, sample = inputs.limits, inputs.codebook.sample
        # The number of table rows that each sample represents.
        row_counts = (inputs.class_sizes.row_counts / np.maximum(sample.class_sizes, 1))[
            sample.labels
        ]
        self.sample_count = len(row_counts)
        self.row_counts = BitPlanes.from_values(row_counts, GRADIENT_DIGITS)
        self.min_rows = max(limits.min_support, self.row_counts.plane_values[0] / 2)
        self.max_rules = min(limits.max_rules or MAX_RULES, MAX_RULES)
        self.allows_pairs = limits.max_conditions != 1
        self.penalty_weights, self.rankings = penalty_weights, list[ValueRanking]()
        self._list_candidates()
        no_rules = np.empty((0, 2), np.int64)
        self.empty_model = self._fit_model(
            no_rules, self.candidates.all_samples[None], np.array([loss.initial_score])
        )

    def _list_candidates(self) -> None:
        derivatives = self.loss.compute_derivatives(
            np.full(self.sample_count, self.loss.initial_score), robust=True
        )
        self.candidates = CandidateConditions(self.inputs.codebook, *derivatives, self.rankings)
        self.penalty = ComplexityPenalty(
            self.candidates, self.penalty_weights, self.inputs.limits.simplicity
        )

    def find_model(self) -> StepwiseModel:
        model = self.empty_model
        suggested = np.array(list(self._suggest_rules(self.inputs.incoming)), np.int64).reshape(
            -1, 2
        )
        # Main effects come first, or two of them could be mistaken for pairs of opposite
        # conditions.
        model = self._run_round(model, suggested, allow_pairs=False) or model
        for _ in range(_MAX_ROUNDS):
            better = self._run_round(model, suggested)
            if better is None and self.allows_pairs:
                better = self._add_interaction(model)
            if better is None:
                break
            model = better
        return model

    def _add_interaction(self, model: StepwiseModel) -> StepwiseModel | None:
        """Return a cheaper model with two columns that interact in the residuals, or None."""
        derivatives = self.loss.compute_derivatives(model.fit.scores, robust=True)
        if len(self.rankings) < _MAX_RANKINGS and (
            rankings := rank_values(self.candidates, *derivatives)
        ):
            self.rankings += rankings
            self._list_candidates()
        quadrants = find_quadrants(self.candidates, *derivatives)
        return self._run_round(model, quadrants) if len(quadrants) else None

    def _run_round(
        self, model: StepwiseModel, suggested: Ints, allow_pairs: bool = True
    ) -> StepwiseModel | None:
        """Return a model that costs less than `model`, or None if this round finds none."""
        gradient, hessian = self.loss.compute_derivatives(model.fit.scores, robust=True)
        proposed = [
            *self._screen_new_rules(model, gradient, hessian),
            *self._list_rule_variants(model),
            suggested,
        ]
        rules = np.concatenate(proposed)
        pool = self._build_pool(model, rules if allow_pairs else rules[rules[:, 0] == rules[:, 1]])
        moves = MoveGenerator(pool, self.penalty, model.fit.weights, gradient, hessian)
        max_trusted_gain = _TRUST_RADIUS**2 * hessian.sum() / 2
        min_gain = _MIN_RELATIVE_GAIN * self.penalty.get_typical_penalty(model.rules)

        def iterate_trials(
            selection: TermSelection, only_adding: bool = False
        ) -> Iterator[TermSelection]:
            return islice(
                moves.iterate_neighbors(selection, self.max_rules, only_adding),
                self._scale_by_effort(_TRIAL_COUNT),
            )

        def iterate_promising() -> Iterator[TermSelection]:
            furthest = moves.initial
            move_count = 0
            max_moves = max(_MAX_MOVES_PER_ROUND, len(model.rules))
            while move_count < max_moves and moves.initial.cost - furthest.cost < max_trusted_gain:
                if not (
                    improved := next(
                        (c for c in iterate_trials(furthest) if c.cost < furthest.cost - min_gain),
                        None,
                    )
                ):
                    break
                furthest, move_count = improved, move_count + 1
            if move_count > 1:
                yield furthest
            yield from iterate_trials(moves.initial)
            yield from iterate_trials(moves.initial, only_adding=True)

        for terms, weights, *_ in iterate_promising():
            trial = self._fit_model(pool.rules[terms[1:]], pool.bits[terms], weights)
            if trial.cost < model.cost - min_gain:
                return trial
        return None

    def _fit_model(self, rules: Ints, bits: Ints, initial_weights: Floats) -> StepwiseModel:
        fit = fit_coefficients(
            self.loss, self.penalty.prior, self.sample_count, bits, initial_weights
        )
        return StepwiseModel(
            rules, fit, fit.objective + self.penalty.compute_model_penalty(rules, fit.weights[1:])
        )

    def _suggest_rules(self, incoming: RuleSet) -> Iterator[tuple[int, ...]]:
        """Yield the conditions of the `incoming` rules, alone and in pairs."""
        for rule in sorted(incoming.rules, key=lambda rule: -rule.support)[:_MAX_INCOMING_RULES]:
            candidates = [
                candidate
                for condition in rule.conditions
                for candidate in self.candidates.find_closest(condition)
            ]
            yield from combinations_with_replacement(candidates[:4], 2)

    def _screen_new_rules(
        self, model: StepwiseModel, gradient: Floats, hessian: Floats
    ) -> list[Ints]:
        """Return the most promising new rules.

        Each is one condition, alone or paired with a condition in use or its negation.
        """
        parents = np.unique(model.rules & ~1) if self.allows_pairs else np.empty(0, np.int64)
        ridge = self.penalty.prior.compute_ridges(self.penalty.prior.scale)
        best, net_gain = self.candidates.screen_conditions(
            parents, gradient, hessian, self.penalty.by_condition, ridge
        )
        single = best[0, _find_top_indices(net_gain[0], self._scale_by_effort(_SINGLES_PER_ROUND))]
        indices = _find_top_indices(net_gain[1:].ravel(), self._scale_by_effort(_PAIRS_PER_ROUND))
        row, condition = indices // best.shape[1], best[1:].ravel()[indices]
        parent = parents[row // 2] + row % 2
        pairs = (
            (single, single),
            (condition, condition),
            (parent, condition),
            (parent, condition ^ 1),
        )
        return [np.column_stack(pair) for pair in pairs]

    def _list_rule_variants(self, model: StepwiseModel) -> list[Ints]:
        """Return the rules of `model` with one condition shifted, negated or removed."""
        condition, other = model.rules.ravel(), model.rules[:, ::-1].ravel()
        index, moved = self.candidates.find_neighbors(condition)
        partner = np.where(condition == other, -1, other)[index]
        pairs = (
            (moved, np.where(partner < 0, moved, partner)),
            (condition ^ 1, other),
            (condition, condition),
        )
        return [np.column_stack(pair) for pair in pairs]

    def _build_pool(self, model: StepwiseModel, proposed: Ints) -> RulePool:
        """Return the terms of `model`, then each distinct new `proposed` rule that is allowed."""
        candidates = self.candidates
        first, second = np.sort(proposed).T
        is_single = first == second
        allowed = candidates.feature[first] != candidates.feature[second]
        allowed = (
            is_single
            | allowed
            & (candidates.required_sign[first] * candidates.required_sign[second] >= 0)
            & self.allows_pairs
        )
        # A condition and its negation differ only in the sign of their weight.
        keys = ((first & ~is_single.astype(int)) << 32 | second & ~is_single.astype(int))[allowed]
        keys = np.setdiff1d(keys, model.rules[:, 0] << 32 | model.rules[:, 1])
        new_rules = np.column_stack(np.divmod(keys, 1 << 32))
        bits = candidates.get_bitsets(new_rules[:, 0]) & candidates.get_bitsets(new_rules[:, 1])
        # Enough rows must also fail a rule, since it may be negated.
        inside, [total] = (
            self.row_counts.sum_sets(bits),
            self.row_counts.sum_sets(self.empty_model.fit.bits),
        )
        has_support = is_at_least(np.minimum(inside, total - inside), self.min_rows)
        has_support &= (new_rules[:, 0] == new_rules[:, 1]) | is_at_least(
            total * self.penalty_weights.max_pair_fraction, inside
        )
        rules = np.concatenate([np.zeros((1, 2), np.int64), model.rules, new_rules[has_support]])
        return RulePool(rules, np.concatenate([model.fit.bits, bits[has_support]]))

    def _scale_by_effort(self, count: int) -> int:
        return math.ceil(count * self.inputs.limits.effort)


def _find_top_indices(values: Floats, count: int) -> Ints:
    """Return the indices of the `count` highest `values` that are finite, highest first."""
    order = np.argsort(-values, kind="stable")[:count]
    return order[np.isfinite(values[order])]
