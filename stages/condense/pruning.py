"""Remove each rule and condition of a list that is not significant, given all the others.

A condition is tested on its *pool*: the samples that reach its rule and pass the rule's other
conditions. The pool is stratified by the rule that each sample would match without this one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Flags, Floats, Ints
from ...model.statistics.significance import LikelihoodRatio
from ..shared.search.significance import ALL_SAMPLES, BinCondition, ConditionTester

BinRule = list[BinCondition]
_Subset = tuple[int, ...]
"""The indices of some of a rule's conditions."""

# A condition with a lower margin may owe its significance to the others.
_WEAK_MARGIN = 2.0
# The relative loss of a target's score that is accepted to remove a condition.
_TARGET_TOLERANCE = 0.03


@dataclass(eq=False)
class _MaskedRule:
    conditions: BinRule
    masks: list[Flags]
    """For each condition, the samples that pass it."""

    def __post_init__(self) -> None:
        self.coverage: Flags = np.logical_and.reduce(self.masks)


class _Removal(NamedTuple):
    breaks_order: bool
    margin: float
    rule: _MaskedRule
    subset: _Subset


TargetScore = Callable[[Floats], float]
"""Scores a list's (rules, classes) counts against a budget, recall or precision target."""


class ListPruner(NamedTuple):
    tester: ConditionTester
    falling_statistic: int | None = None
    """In a falling list, the index of the statistic whose mean must decrease."""
    score_target: TargetScore | None = None

    def prune_rules(self, rules: list[BinRule]) -> list[BinRule]:
        """Remove insignificant conditions from `rules`, one subset at a time, weakest first."""
        masked = self._mask_rules(rules)
        while failing := [removal for r in masked if (removal := self._find_removal(masked, r))]:
            for pending in sorted(failing, key=lambda removal: removal[:2]):
                # Each removal changes the pools of the others, so those are tested again.
                removal = self._find_removal(masked, pending.rule)
                if removal and removal.breaks_order <= pending.breaks_order:
                    masked = _remove_conditions(masked, removal.rule, removal.subset)
        return [rule.conditions for rule in masked]

    def is_in_order(self, rules: list[BinRule]) -> bool:
        """Return False for a falling list whose rates or means no longer decrease."""
        return self._is_in_order(self._mask_rules(rules))

    def _mask_rules(self, rules: list[BinRule]) -> list[_MaskedRule]:
        return [
            _MaskedRule(rule, list(map(self.tester.evaluate_condition, rule))) for rule in rules
        ]

    def _is_in_order(self, rules: list[_MaskedRule]) -> bool:
        if self.falling_statistic is None:
            return True
        statistics = _count_by_rule(rules, self.tester)
        sizes = self.tester.get_sizes(statistics)
        means = statistics[sizes > 0, self.falling_statistic] / sizes[sizes > 0]
        return bool((np.diff(means) < 0).all())

    def _find_removal(self, rules: list[_MaskedRule], rule: _MaskedRule) -> _Removal | None:
        for margin, subset in sorted(_test_condition_subsets(rules, rule, self.tester)):
            if margin < 1 and not self._is_needed_for_target(rules, rule, subset):
                breaks_order = not self._is_in_order(_remove_conditions(rules, rule, subset))
                return _Removal(breaks_order, margin, rule, subset)
        return None

    def _is_needed_for_target(
        self, rules: list[_MaskedRule], rule: _MaskedRule, subset: _Subset
    ) -> bool:
        """Return whether the target's score depends on `subset`, and its columns are associated.

        Such conditions are retained: the decision threshold must lie somewhere, even where the risk
        changes smoothly.
        """
        features = (rule.conditions[index].feature for index in subset)
        if not self.score_target or not all(map(self.tester.is_associated, features)):
            return False
        lists = rules, _remove_conditions(rules, rule, subset)
        before, after = (
            self.score_target(_count_by_rule(variant, self.tester)) for variant in lists
        )
        return after < (1 - _TARGET_TOLERANCE) * before


def _remove_conditions(
    rules: list[_MaskedRule], rule: _MaskedRule, subset: _Subset
) -> list[_MaskedRule]:
    index, rest = rules.index(rule), [i for i in range(len(rule.conditions)) if i not in subset]
    conditions, masks = [rule.conditions[i] for i in rest], [rule.masks[i] for i in rest]
    return rules[:index] + ([_MaskedRule(conditions, masks)] if rest else []) + rules[index + 1 :]


def _find_first_match(rules: list[_MaskedRule], sample_count: int) -> Ints:
    """Return each sample's first matching rule index, or `len(rules)` if it matches none."""
    from_end = np.zeros(sample_count, np.int16)
    for number, rule in enumerate(reversed(rules), 1):
        np.maximum(from_end, rule.coverage * np.int16(number), out=from_end)
    return len(rules) - from_end.astype(np.intp)


def _count_by_rule(rules: list[_MaskedRule], tester: ConditionTester) -> Floats:
    first_match = _find_first_match(rules, len(tester.sample))
    return tester.aggregate_statistics(ALL_SAMPLES, first_match, len(rules) + 1)


def _test_condition_subsets(
    rules: list[_MaskedRule], rule: _MaskedRule, tester: ConditionTester
) -> list[tuple[float, _Subset]]:
    """Return (margin, subset) pairs for `rule`.

    A margin is significance over required significance.

    The subsets are each condition, the whole rule, all weak conditions, and all conditions on
    unassociated columns. Joint tests are needed because a small region of noise makes each of its
    bounds look significant.
    """
    index, conditions = rules.index(rule), rule.conditions
    reaching = _find_first_match(rules[:index], len(tester.sample)) == index
    strata = _find_first_match(rules[index + 1 :], len(tester.sample))
    all_indices = tuple(range(len(conditions)))
    if not (reaching & rule.coverage).any():
        return [(-np.inf, all_indices)]
    penalties: list[float] = []
    model_features = [
        condition.feature for other_rule in rules for condition in other_rule.conditions
    ]

    def compute_margin(subset: _Subset) -> float:
        others = [rule.masks[i] for i in all_indices if i not in subset]
        pool: Ints = np.flatnonzero(np.logical_and.reduce([reaching, *others]))
        if len(subset) == 1:
            condition = conditions[subset[0]]
            discount = tester.compute_discount(condition.feature, pool, strata[pool])
            penalties.append(discount * tester.compute_choice_penalty(condition, pool))
        groups = 2 * strata[pool] + rule.coverage[pool]
        statistics = tester.aggregate_statistics(pool, groups, 2 * (len(rules) - index))
        significance = _test_strata(statistics[1::2], statistics[::2], tester, bool(others))
        features = [conditions[i].feature for i in subset]
        penalty = sum(penalties[i] for i in subset)
        return tester.compute_margin(significance, features, penalty, model_features)

    margins: dict[_Subset, float] = {(i,): compute_margin((i,)) for i in all_indices}
    unassociated = tuple(i for i in all_indices if not tester.is_associated(conditions[i].feature))
    weak = tuple(i for i in all_indices if margins[i,] < _WEAK_MARGIN)
    joint_subsets = {unassociated, weak, all_indices}
    margins |= {subset: compute_margin(subset) for subset in joint_subsets if len(subset) > 1}
    return [(margin, subset) for subset, margin in margins.items()]


def _test_strata(inside: Floats, outside: Floats, tester: ConditionTester, merge: bool) -> float:
    """Return the significance of the difference between `inside` and `outside`.

    Both are (strata, statistics). The result is the maximum over: a difference common to the strata
    (Mantel-Haenszel weights), any differences within them, and, if `merge`, the unstratified
    difference.
    """
    inside_size, outside_size = tester.get_sizes(inside), tester.get_sizes(outside)
    has_both_sides = (inside_size > 0) & (outside_size > 0)
    weight = (inside_size * outside_size)[has_both_sides] / (inside_size + outside_size)[
        has_both_sides
    ]

    def stack_samples(statistics: Floats, size: Floats) -> Floats:
        factor = weight / size[has_both_sides]
        standardized = factor @ statistics[has_both_sides] * weight.sum() / (factor @ weight or 1)
        return np.vstack([statistics.sum(axis=0) * merge, standardized, statistics[has_both_sides]])

    ratios = tester.compare_samples(
        stack_samples(inside, inside_size), stack_samples(outside, outside_size)
    )
    within = LikelihoodRatio(*(np.asarray(by_sample[2:].sum()) for by_sample in ratios))
    return float(max(*ratios.significance[:2], within.significance))
