"""Build the conditions of a split's branches from the non-empty bins of its node."""

from itertools import compress
from operator import not_

from ....model import Condition
from ....model.core.arrays import is_at_least
from .features import Feature


def build_multiway_conditions(feature: Feature, bins: list[int]) -> list[Condition]:
    """Return a condition for each of `bins`, and one more for any values that had no rows."""
    conditions = [
        feature.build_condition([b] if b < feature.bin_count else [], False) for b in bins
    ]
    empty_bins = sorted(set(range(feature.bin_count)).difference(bins))
    unseen_missing = feature.column.has_missing and bins[-1] < feature.bin_count
    return (
        [*conditions, feature.build_condition(empty_bins, unseen_missing)]
        if empty_bins or unseen_missing
        else conditions
    )


def build_binary_conditions(
    feature: Feature, bins: list[int], branch: list[int], left_weight: float, right_weight: float,
    gap: list[float] | None,
) -> list[Condition]:  # fmt: skip
    """Return the conditions of the two branches of a split that sends `bins[i]` to `branch[i]`.

    If the node had no missing values, they go to the feature's `missing_branch`, else to the
    heavier branch. `gap` has the raw values on either side of the threshold, if it was refined.
    """
    column, bin_count = feature.column, feature.bin_count
    missing_side = None
    if bins[-1] == bin_count:
        bins, branch, missing_side = bins[:-1], branch[:-1], branch[-1]
    elif feature.missing_branch is not None:
        missing_side = feature.missing_branch
    elif column.has_missing:
        missing_side = 0 if is_at_least(left_weight, right_weight) else 1
    takes_missing = [side == missing_side for side in (0, 1)]
    if 1 - branch[0] not in branch:
        return [
            Condition(column.name, "missing" if is_missing else "present")
            for is_missing in takes_missing
        ]
    if feature.ordered:
        first_right = branch.index(1)
        if column.numeric:
            if gap:
                threshold = feature.choose_threshold(*gap)
            else:
                threshold = feature.compute_threshold(bins[first_right - 1], bins[first_right])
            return [
                Condition(column.name, "<=", threshold, (), takes_missing[0]),
                Condition(column.name, ">", threshold, (), takes_missing[1]),
            ]
        cut = (bins[first_right - 1] + bins[first_right]) // 2 + 1
        return list(
            map(feature.build_condition, (range(cut), range(cut, bin_count)), takes_missing)
        )
    left_bins = list(compress(bins, map(not_, branch)))
    left_condition = feature.build_condition(left_bins, takes_missing[0])
    if bin_count == 2:
        return [left_condition, feature.build_condition([1 - left_bins[0]], takes_missing[1])]
    return [
        left_condition,
        Condition(column.name, "not in", None, left_condition.values, takes_missing[1]),
    ]
