"""Enumerate the nested models that a points model is tested against, each with one part removed."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Flags
from ..shared.search.significance import BinCondition
from .normal_form import AdditiveTerm, get_mask, group_terms


class Reduction(NamedTuple):
    """A null hypothesis: among the samples that pass `retained`, `removed` has no effect."""

    term_index: int
    retained: tuple[BinCondition, ...]
    removed: tuple[BinCondition, ...]
    sibling_index: int = 0
    """The index of the term that matches the rest of those samples; 0 if there is none."""

    def reduce_terms(self, terms: Sequence[AdditiveTerm]) -> list[AdditiveTerm]:
        replaced = {self.term_index, self.sibling_index or self.term_index}
        weight = sum(terms[index].weight for index in replaced) / len(replaced)
        others = [term for index, term in enumerate(terms) if index not in replaced]
        return [*others, AdditiveTerm(self.retained, weight)] if self.retained else others


def list_reductions(terms: Sequence[AdditiveTerm], is_ordered: Flags) -> Iterator[Reduction]:
    """Yield the reductions that drop a rule, drop a condition, or merge two adjacent groups."""
    for index, (conditions, _) in enumerate(terms):
        if conditions:
            yield Reduction(index, (), conditions)
        for i, condition in enumerate(conditions if len(conditions) > 1 else ()):
            yield Reduction(index, conditions[:i] + conditions[i + 1 :], (condition,))
    for feature in sorted({c.feature for term in terms for c in term.conditions}):
        for context, indices in group_terms(terms, feature):
            indices.sort(key=lambda index: terms[index].weight)
            pairs = combinations(indices, 2) if is_ordered[feature] else pairwise(indices)
            for index, sibling in pairs:
                first, second = (get_mask(terms[i], feature) for i in (index, sibling))
                union = _merge_adjacent_masks(first, second, is_ordered[feature])
                if union is not None:
                    retained = (*context, *(BinCondition(feature, mask) for mask in union))
                    yield Reduction(index, retained, (BinCondition(feature, first),), sibling)


def _merge_adjacent_masks(first: Flags, second: Flags, is_ordered: bool) -> list[Flags] | None:
    """Return the masks of the union of two bin sets; None unless they are disjoint and adjacent."""
    union = first | second
    if (first & second).any():
        return None
    values = union[:-1]
    if not is_ordered:
        return [] if values.all() else [union]
    from_lowest = np.logical_or.accumulate(values)
    to_highest = np.logical_or.accumulate(values[::-1])[::-1]
    if not (first[:-1].any() and second[:-1].any()) or ((from_lowest & to_highest) > values).any():
        return None
    return [np.append(bound, union[-1]) for bound in (from_lowest, to_highest) if not bound.all()]
