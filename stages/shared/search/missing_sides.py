"""Keep an ordered column's missing values on one side of its thresholds in all rules.

`x <= 3 or missing` in one rule and `x > 8 or missing` in another would present a missing value as
both low and high. An interval with `or missing` has both bounds, so it conflicts with either.
"""

from collections.abc import Iterable

from ....model.core.arrays import Flags

LOW_SIDE, HIGH_SIDE = 1, 2
"""Bit flags: a rule passes missing values with those below, or those above, a threshold."""


def get_missing_sides(passing_bins: Flags) -> int:
    """Return the side flags of a range of an ordered feature's bins. The last bin is missing."""
    if not (passing_bins[-1] and passing_bins[:-1].any()):
        return 0
    return LOW_SIDE * (not passing_bins[-2]) | HIGH_SIDE * (not passing_bins[0])


def find_side_conflicts(sides_by_rule: Iterable[int], fixed_sides: int = 0) -> list[bool]:
    """Return whether each rule's side flags on one feature oppose those accepted before it.

    `fixed_sides` are accepted first, and then the flags of each rule that has no conflict.
    """
    accepted, conflicts = fixed_sides, list[bool]()
    for sides in sides_by_rule:
        conflicts.append(bool(sides and accepted) and sides | accepted == LOW_SIDE | HIGH_SIDE)
        accepted |= 0 if conflicts[-1] else sides
    return conflicts
