"""Resolve rules whose sign only offsets an overlapping rule on the same column.

A reader would infer the opposite of the true effect from such a rule. A reversal that other columns
cause, as in Simpson's paradox, is real and is retained, as is an exception within a wider rule.
"""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from ...model.core.arrays import Floats, Ints
from ..shared.search.significance import BinCondition
from .bitsets import BitPlanes
from .linear_model import GRADIENT_DIGITS
from .normal_form import AdditiveTerm

_MIN_Z_SCORE = 2.0  # Standard errors at which a rule's samples support or contradict its sign.

StackBits = Callable[[Sequence[Sequence[BinCondition]]], Ints]
"""Maps conjunctions of conditions to one bitset each, of the samples that match."""


class ContradictionResolver:
    def __init__(self, gradient: Floats, hessian: Floats, stack_bits: StackBits) -> None:
        """`gradient` and `hessian` are each sample's derivatives under the empty model."""
        # Bit planes sum these values over a bitset of samples by population counts.
        self._planes = [
            BitPlanes.from_values(values, GRADIENT_DIGITS) for values in (gradient, hessian)
        ]
        self._stack_bits = stack_bits

    def resolve_first_contradiction(self, terms: list[AdditiveTerm]) -> list[AdditiveTerm] | None:
        """Narrow or drop the first contradicted rule of `terms`. Return None if there is none."""
        for index, term in enumerate(terms):
            opposite = [i for i, other in enumerate(terms) if _is_offsetting(term, other)]
            if opposite and self._is_contradicted(term):
                return _narrow_or_drop_term(terms, index, opposite)
        return None

    def _is_contradicted(self, term: AdditiveTerm) -> bool:
        """Return whether the sign of `term` is opposite to the effect observed in its samples.

        A score test compares its samples with each reference set: all samples, and those of the
        rule without one of its conditions. The sign must be significantly wrong against all
        samples, and significantly right against no reference set.
        """
        conditions = term.conditions
        relaxed = [conditions[:i] + conditions[i + 1 :] for i in range(len(conditions))]
        bits = self._stack_bits([conditions, (), *relaxed])
        (gradient, *reference_gradients), (hessian, *reference_hessians) = (
            planes.sum_sets(bits) for planes in self._planes
        )
        fractions = hessian / np.maximum(reference_hessians, hessian)
        deviations = np.sqrt(np.maximum(hessian * (1 - fractions), 1e-12))
        z_scores = np.sign(term.weight) * (gradient - fractions * reference_gradients) / deviations
        return bool(z_scores[0] < -_MIN_Z_SCORE and z_scores.max() < _MIN_Z_SCORE)


def _is_offsetting(term: AdditiveTerm, other: AdditiveTerm) -> bool:
    """Return whether `other` has the opposite sign and a condition implied by one of `term`."""
    return term.weight * other.weight < 0 and any(
        narrower.feature == wider.feature and (narrower.passing_bins <= wider.passing_bins).all()
        for narrower, wider in product(term.conditions, other.conditions)
    )


def _narrow_or_drop_term(
    terms: list[AdditiveTerm], index: int, opposite: list[int]
) -> list[AdditiveTerm]:
    """Rewrite `a: +1` and `a AND b: -3` as `a AND NOT b: +1` and `a AND b: -2`, or drop it."""
    (first, *rest), weight = terms[index]
    for pair_index in sorted(opposite, key=lambda i: -abs(terms[i].weight)) if not rest else ():
        pair = terms[pair_index]
        partners = [condition for condition in pair.conditions if condition.key != first.key]
        if (
            len(pair.conditions) == 2
            and len(partners) == 1
            and partners[0].feature != first.feature
        ):
            negated = partners[0]._replace(passing_bins=~partners[0].passing_bins)
            replaced = {
                index: AdditiveTerm((first, negated), weight),
                pair_index: pair._replace(weight=pair.weight + weight),
            }
            return [replaced.get(i, term) for i, term in enumerate(terms)]
    return terms[:index] + terms[index + 1 :]
