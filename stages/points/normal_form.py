"""Rewrite additive rules so that each is interpretable alone, without changing any total.

The rules on one feature that share their other conditions sum to a step function of its bins. That
function is rewritten relative to a baseline level: as disjoint groups for a category, and for an
ordered feature as steps that lead away from the baseline, with an interval wherever it is not
monotonic.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Flags, Floats, Ints
from ..shared.search.missing_sides import find_side_conflicts, get_missing_sides
from ..shared.search.significance import BinCondition, ConditionTester

_DIGITS = 9  # Levels that agree to this many decimals differ only by rounding error.
# The bins of a sentinel's feature that `is` passes.
_SENTINEL_BINS = np.array([True, False, False])
_Key = frozenset[tuple[int, bytes]]


class AdditiveTerm(NamedTuple):
    """A rule and its coefficient. An interval is two conditions, and the intercept has none."""

    conditions: tuple[BinCondition, ...]
    weight: float


class _StepTerm(NamedTuple):
    """A term of one feature's step function."""

    masks: tuple[Flags, ...]
    weight: float


class NormalForm(NamedTuple):
    tester: ConditionTester
    baseline_quantile: float
    """The quantile of the samples' levels that gets no points. With 0, single conditions only add.
    """
    max_conditions: float
    fixed_sides: Ints
    """By feature: the flags of the sides on which the fixed rules pass missing values."""

    def rewrite_terms(self, terms: Sequence[AdditiveTerm]) -> list[AdditiveTerm]:
        """Return `terms` in normal form, with the intercept first."""
        terms = self._separate_sentinels(terms)
        items = self.tester.sample.features.items
        used_features = {c.feature for term in terms for c in term.conditions}
        features = sorted(feature for feature in used_features if not items[feature].sentinel)
        # Rewriting a conditional rule may produce a term on its other conditions, so those go
        # first.
        for is_conditional in (True, False):
            for feature in features:
                terms = list(self._rewrite_feature(terms, feature, is_conditional))
        for feature in features:
            if self.tester.sample.features.ordered[feature]:
                terms = _separate_missing(terms, feature, self.fixed_sides.item(feature))
        return _merge_terms(self._separate_sentinels(terms))

    def _separate_sentinels(self, terms: Sequence[AdditiveTerm]) -> Sequence[AdditiveTerm]:
        """Split each term on a single column with sentinels into numeric and sentinel terms."""
        features = self.tester.sample.features
        separated, is_changed = list[AdditiveTerm](), False
        for term in terms:
            columns = {features.column_indices.item(c.feature) for c in term.conditions}
            if len(columns) == 1 and features.items[term.conditions[0].feature].column.sentinels:
                numeric_feature, *sentinel_features = np.flatnonzero(
                    features.column_indices == columns.pop()
                ).tolist()
                sentinel = features.items[sentinel_features[0]].sentinel
                has_missing = bool(sentinel and sentinel.or_missing)
                separated += _split_by_sentinel(
                    term, numeric_feature, sentinel_features, has_missing
                )
                is_changed = True
            else:
                separated.append(term)
        if not is_changed:
            return terms
        intercept, *others = _merge_terms(separated)
        return [intercept, *(term for term in others if round(term.weight, _DIGITS))]

    def _rewrite_feature(
        self, terms: Sequence[AdditiveTerm], feature: int, is_conditional: bool
    ) -> Iterator[AdditiveTerm]:
        yield from (term for term in terms if not _has_feature(term, feature))
        for context, indices in group_terms(terms, feature):
            group = [terms[index] for index in indices]
            should_rewrite = bool(context) == is_conditional
            yield from self._rewrite_group(group, context, feature) if should_rewrite else group

    def _rewrite_group(
        self, group: list[AdditiveTerm], context: tuple[BinCondition, ...], feature: int
    ) -> list[AdditiveTerm]:
        if context and len(group) == 1:
            return group
        levels = np.round(sum(t.weight * get_mask(t, feature) for t in group), _DIGITS)
        is_ordered = self.tester.sample.features.ordered[feature]
        # Steps start from the level of a non-missing value.
        eligible = levels[:-1] if is_ordered else levels
        is_disjoint = (
            sum(get_mask(term, feature).astype(int) for term in group) <= np.int64(1)
        ).all()
        if context and is_disjoint and eligible.all() and eligible.min() < 0 < eligible.max():
            return group  # No level can serve as the context's baseline.
        target_level = 0.0
        if not context:
            order = np.argsort(levels, kind="stable")
            cumulative = self.tester.count_bins(feature)[order].cumsum()
            rank = max(1, self.baseline_quantile * cumulative[-1])
            target_level = levels[order[cumulative.searchsorted(rank)]]
        baseline = eligible[np.abs(eligible - target_level).argmin()]
        if not self.tester.sample.features.has_missing[feature]:
            levels[-1] = baseline
        allows_intervals = len(context) + 2 <= self.max_conditions
        if is_ordered:
            steps = _split_into_steps(levels - baseline, allows_intervals or bool(context))
        else:
            steps = _split_into_groups(levels - baseline)
        if any(len(step.masks) > 1 for step in steps) and not allows_intervals:
            return group
        rewritten = [
            AdditiveTerm((*context, *(BinCondition(feature, mask) for mask in masks)), weight)
            for masks, weight in steps
        ]
        return [*rewritten, AdditiveTerm(context, float(baseline))] if baseline else rewritten


def _merge_terms(terms: Iterable[AdditiveTerm]) -> list[AdditiveTerm]:
    """Return the intercept, then one term for each distinct set of conditions."""
    merged: dict[_Key, AdditiveTerm] = {frozenset(): AdditiveTerm((), 0.0)}
    for conditions, weight in terms:
        earlier = merged.get(key := _get_key(conditions), AdditiveTerm(conditions, 0.0))
        merged[key] = earlier._replace(weight=earlier.weight + weight)
    return list(merged.values())


def _split_by_sentinel(
    term: AdditiveTerm, numeric_feature: int, sentinel_features: list[int], has_missing: bool
) -> list[AdditiveTerm]:
    """Return terms with the same total as `term`, each on only one of its column's features."""
    passes_missing = bool(get_mask(term, numeric_feature)[-1])
    passes_others = [bool(get_mask(term, feature)[1]) for feature in sentinel_features]
    terms, covers_sentinels = list[AdditiveTerm](), False
    if all(passes_others):
        conditions = tuple(c for c in term.conditions if c.feature == numeric_feature)
        covers_sentinels = passes_missing and (has_missing or not conditions)
        masks = (np.append(c.passing_bins[:-1], covers_sentinels) for c in conditions)
        if covers_sentinels or get_mask(term, numeric_feature)[:-1].any():
            terms.append(
                AdditiveTerm(
                    tuple(BinCondition(numeric_feature, mask) for mask in masks), term.weight
                )
            )
    for index, feature in enumerate(sentinel_features):
        is_allowed = all(passes_others[:index] + passes_others[index + 1 :])
        passes = passes_missing and is_allowed and bool(get_mask(term, feature)[0])
        if passes != covers_sentinels:
            terms.append(
                AdditiveTerm(
                    (BinCondition(feature, _SENTINEL_BINS),),
                    term.weight * (passes - covers_sentinels),
                )
            )
    return terms


def group_terms(
    terms: Sequence[AdditiveTerm], feature: int
) -> Iterable[tuple[tuple[BinCondition, ...], list[int]]]:
    """Group the indices of the terms that use `feature` by their conditions on other features."""
    groups: dict[_Key, tuple[tuple[BinCondition, ...], list[int]]] = {}
    for index, term in enumerate(terms):
        if _has_feature(term, feature):
            context = _drop_feature(term, feature)
            groups.setdefault(_get_key(context), (context, []))[1].append(index)
    return groups.values()


def _split_into_groups(levels: Floats) -> list[_StepTerm]:
    return [_StepTerm((levels == level,), level) for level in np.unique(levels).tolist() if level]


def _split_into_steps(levels: Floats, allows_intervals: bool) -> list[_StepTerm]:
    """Decompose `levels`, one per bin and then one for missing, into steps from the level 0."""
    values, bins = levels[:-1], np.arange(len(levels) - 1)
    segment_starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    bounds, segment_levels = np.append(segment_starts, len(values)), values[segment_starts]
    baseline = int(np.argmax((segment_levels == 0) * np.diff(bounds)))
    # Missing values join a segment that has their level, or else get their own rule.
    matching_bins = np.flatnonzero(values == levels[-1]) if levels[-1] else []
    steps = (
        []
        if len(matching_bins) or not levels[-1]
        else [_StepTerm((np.append(bins < 0, True),), levels[-1])]
    )

    def add_step(masks: list[Flags], weight: float) -> None:
        passes_missing = len(matching_bins) > 0 and all(mask[matching_bins[0]] for mask in masks)
        if round(weight, _DIGITS):
            steps.append(_StepTerm(tuple(np.append(m, passes_missing) for m in masks), weight))

    for side in (np.arange(baseline + 1, len(segment_starts)), np.arange(baseline)[::-1]):
        reached_level = 0.0
        for index, segment in enumerate(side.tolist()):
            ends = [bins >= bounds[segment], bins < bounds[segment + 1]]
            level, beyond = float(segment_levels[segment]), segment_levels[side[index + 1 :]]
            if allows_intervals and (beyond * level < level**2).any():
                add_step(ends, level - reached_level)
            else:
                add_step([ends[segment < baseline]], level - reached_level)
                reached_level = level
    return steps


def _separate_missing(
    terms: Sequence[AdditiveTerm], feature: int, fixed_sides: int
) -> list[AdditiveTerm]:
    """Split missing values off each term whose side opposes a fixed rule's or a stronger term's."""
    separated = list(terms)
    order = sorted(range(len(terms)), key=lambda index: -abs(terms[index].weight))
    sides = (get_missing_sides(get_mask(terms[index], feature)) for index in order)
    for index in compress(order, find_side_conflicts(sides, fixed_sides)):
        term = terms[index]
        is_missing = np.append(np.zeros_like(get_mask(term, feature)[:-1]), True)
        masks = [c.passing_bins & ~is_missing for c in term.conditions if c.feature == feature]
        context = _drop_feature(term, feature)
        separated[index] = term._replace(
            conditions=(*context, *(BinCondition(feature, mask) for mask in masks))
        )
        separated.append(term._replace(conditions=(*context, BinCondition(feature, is_missing))))
    return separated


def get_mask(term: AdditiveTerm, feature: int) -> Flags:
    """Return the bins that pass all conditions of `term` on `feature`; two Trues if it has none."""
    masks = [c.passing_bins for c in term.conditions if c.feature == feature]
    return np.logical_and.reduce(masks) if masks else np.ones(2, bool)


def _has_feature(term: AdditiveTerm, feature: int) -> bool:
    return any(condition.feature == feature for condition in term.conditions)


def _drop_feature(term: AdditiveTerm, feature: int) -> tuple[BinCondition, ...]:
    return tuple(condition for condition in term.conditions if condition.feature != feature)


def _get_key(conditions: Iterable[BinCondition]) -> _Key:
    return frozenset(condition.key for condition in conditions)
