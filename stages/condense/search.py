"""Run the search for a list: set its limits, anneal, prune, and decode the result."""

import math
from functools import partial
from itertools import chain

import numpy as np

from ...model.core.arrays import Flags, Floats, Ints
from ...model.data.condition import merge_conditions
from ...plugins import entropy
from ..shared.list_thresholds import Conditions
from ..shared.search.codes import Codebook
from ..shared.search.driver import SearchInput
from ..shared.search.significance import BinCondition, ConditionTester
from ..shared.tree import GrowthResult
from .annealing import anneal_list
from .falling import FallingConstraint, add_falling_cost, score_target
from .problem import AnnealingProblem, add_matrix_cost, build_problem, restrict_features
from .proposals import propose_rules
from .pruning import BinRule, ListPruner

MAX_RULES = 200
MAX_CONDITIONS = 10
_TYPICAL_CONDITIONS = 4  # Per rule of a short list.

# The move count is interpolated from the sample size. A small table has few lists worth trying, and
# a large one supports a longer list. In between, a longer search gains no accuracy, and one of half
# the length loses some.
_SAMPLE_SIZES, _MOVE_COUNTS = (100, 500, 30_000, 50_000), (20_000, 100_000, 100_000, 150_000)
# In nats. Above `_REFERENCE_SAMPLE_SIZE` they grow with the square root of the sample size, as cost
# differences do.
_START_TEMPERATURE, _END_TEMPERATURE = 3.0, 0.4
_REFERENCE_SAMPLE_SIZE = 4_000


class AnnealingSearch:
    def __init__(
        self,
        inputs: SearchInput,
        regrets: Floats | None = None,
        constraint: FallingConstraint | None = None,
    ) -> None:
        """`regrets` has the error costs, if unequal. `constraint` requests a falling list."""
        self.limits = limits = inputs.limits
        self.codebook = codebook = inputs.codebook
        self.is_testable = inputs.is_testable
        self.regrets = regrets
        self.constraint = constraint
        self.falling_statistic = constraint.positive if constraint else None
        self.paths, self.importance = propose_rules(inputs, self._compute_impurity)
        self.capacity = min(limits.max_rules or MAX_RULES, MAX_RULES) - 1
        self.max_conditions = min(limits.max_conditions or MAX_CONDITIONS, MAX_CONDITIONS)
        effective_size = len(codebook.sample) * codebook.sample.evidence
        self.move_count = round(
            limits.effort * float(np.interp(effective_size, _SAMPLE_SIZES, _MOVE_COUNTS))
        )
        self.temperature_scale = math.sqrt(max(1.0, effective_size / _REFERENCE_SAMPLE_SIZE))
        self.temperatures = (
            _START_TEMPERATURE * self.temperature_scale,
            _END_TEMPERATURE * self.temperature_scale,
        )
        self.random_state = inputs.rng.integers(2**63, size=1, dtype=np.uint64)

    def search_from_empty(self) -> list[Conditions]:
        if not len(self.codebook.splittable):  # The criterion rejected every column.
            return []
        problem = self._build_problem(self.importance)
        rules = self._find_list(problem, [], self.move_count, self.temperatures)
        pruned = self._prune_rules(problem, rules) if self.is_testable else rules
        return _build_conditions(pruned, self.codebook)

    def improve_rules(self, rules: list[Conditions]) -> list[Conditions] | None:
        """Anneal from `rules` at a low temperature; None if the search cannot start there."""
        if self.constraint is not None:  # The rates of `rules` may not decrease on the sample.
            return None
        encoded = [list(self.codebook.encode_conditions(rule)) for rule in rules]
        if len(rules) > self.capacity or not all(
            0 < len(conditions) <= self.max_conditions for conditions in encoded
        ):
            return None
        use_counts = np.bincount(
            [f for conditions in encoded for f, _ in conditions], minlength=len(self.importance)
        )
        problem = self._build_problem((self.importance + use_counts / use_counts.sum()) / 2)
        if (problem.first_row[use_counts > 0] < 0).any():
            return None
        temperature = _END_TEMPERATURE * self.temperature_scale
        improved = self._find_list(
            problem, encoded, self.move_count // 2, (temperature, temperature)
        )
        return _build_conditions(self._prune_rules(problem, improved), self.codebook)

    def _prune_rules(self, problem: AnnealingProblem, rules: list[BinRule]) -> list[BinRule]:
        """Return `rules` without their insignificant conditions."""
        tester = ConditionTester(self.codebook.sample, _get_features(rules))
        falling = problem.falling
        score = partial(score_target, falling) if falling and falling.target else None
        pruner = ListPruner(tester, self.falling_statistic, score)
        pruned = pruner.prune_rules(rules)
        has_lost_column = _get_features(pruned) < _get_features(rules)
        if pruned and ((score and has_lost_column) or not pruner.is_in_order(pruned)):
            # A noise column kept the list in order, or ended a rule at the decision threshold.
            # Search again without it.
            associated = filter(tester.is_associated, problem.searched.tolist())
            problem = restrict_features(problem, _get_features(pruned).union(associated))
            return pruner.prune_rules(
                self._find_list(problem, [], self.move_count, self.temperatures)
            )
        return pruned

    def _compute_impurity(self, forest: GrowthResult) -> Floats:
        return entropy(forest.statistics) * forest.row_counts

    def _build_problem(self, importance: Floats) -> AnnealingProblem:
        limits = self.limits
        problem = build_problem(self.codebook, importance, limits.simplicity, limits.min_support)
        if self.constraint is not None:
            max_size = self.capacity * min(self.max_conditions, _TYPICAL_CONDITIONS)
            problem = add_falling_cost(
                problem, self.codebook, self.constraint, limits.simplicity, max_size
            )
        if self.regrets is not None:
            problem = add_matrix_cost(problem, self.regrets, self.codebook.sample)
        return problem

    def _pack_rules(self, rules: list[list[tuple[int, int]]]) -> Ints:
        array = np.zeros((len(rules), 2, self.max_conditions + 1), np.int64)
        for rule, conditions in zip(array, rules, strict=True):
            rule[:, : len(conditions)], rule[0, -1] = np.transpose(conditions), len(conditions)
        return array

    def _run_annealing(
        self,
        problem: AnnealingProblem,
        initial: Ints,
        move_count: int,
        temperatures: tuple[float, float],
    ) -> tuple[Ints, float]:
        return anneal_list(
            problem, self.paths, initial, self.capacity, move_count, temperatures, self.random_state
        )

    def _find_list(
        self,
        problem: AnnealingProblem,
        initial: list[list[tuple[int, int]]],
        move_count: int,
        temperatures: tuple[float, float],
    ) -> list[BinRule]:
        """Anneal from `initial`, continue from the best list at a low temperature, and trim it."""
        rules = self._pack_rules(initial)
        for schedule in (
            (move_count, temperatures),
            (self.move_count // 20, (_END_TEMPERATURE / 4, _END_TEMPERATURE / 100)),
            (0, temperatures),
        ):
            rules, _ = self._run_annealing(problem, rules, *schedule)
        return _decode_rules(rules, self.codebook)


def _decode_rules(encoded: Ints, codebook: Codebook) -> list[BinRule]:
    return [
        [
            BinCondition(feature, codebook.get_passing_bins(feature, code))
            for feature, code in rule.T[:size].tolist()
        ]
        for rule, size in zip(encoded, encoded[:, 0, -1].tolist(), strict=True)
    ]


def _get_features(rules: list[BinRule]) -> set[int]:
    return {condition.feature for rule in rules for condition in rule}


def _build_conditions(rules: list[BinRule], codebook: Codebook) -> list[Conditions]:
    sample = codebook.sample
    remaining, decoded = np.ones(len(sample), bool), []
    for rule in rules:
        bins: dict[int, Flags] = {}
        for feature, passing_bins in rule:
            bins[feature] = passing_bins & bins.get(feature, True)
        passes = {feature: passing[sample.get_bins(feature)] for feature, passing in bins.items()}
        fail_counts = len(bins) - np.sum(list(passes.values()), axis=0)
        # The condition that excludes the most samples comes first.
        order = sorted(bins, key=lambda feature: np.count_nonzero(passes[feature] & remaining))
        conditions = [
            codebook.decode_bins(
                feature, bins[feature], remaining & (fail_counts == ~passes[feature])
            )
            for feature in order
        ]
        decoded.append(merge_conditions(chain(*conditions)))
        remaining &= fail_counts > 0
    return decoded
