"""Infers clip bounds for a numeric target whose variance is dominated by a few outliers."""

import math
from dataclasses import replace

import numpy as np

from ...model import Block, Column, Table
from ...model.core.arrays import Floats
from ...model.core.errors import format_count, format_number, quote_text
from ...model.metadata.notice import Notifier
from ...model.statistics.quantiles import GroupedValues, compute_quantiles
from ...model.statistics.rounding import round_to_steps

# Of the rows that differ from the median, the outliers are this fraction, or the square root of
# their number if that is less: a thousand rows in a million are a real segment.
_OUTLIER_FRACTION = 0.02
_MIN_ROWS, _MIN_OUTLIERS = 20, 2
# Times the largest distance of a non-outlier from the median; 4.7 standard deviations if normal.
_RADIUS_FACTOR = 2.0
# The fraction of the squared distance from the median that clipping must remove.
_MIN_VARIANCE_REDUCTION = 0.5


def infer_clip_bounds(table: Table, notify: Notifier) -> Table:
    """Return `table`, with clip bounds on its target if outliers dominate the variance."""
    target = table.target
    # One pass rules out most targets, using bounds tighter than any that could be chosen.
    min_radius = max((abs(bound - target.centre) for bound in target.bands), default=0.0)
    tight_target = target.replace(caps=(target.centre - min_radius, target.centre + min_radius))
    if not _are_outliers_dominant(
        *np.sum(table.blocks.map(_compute_clip_statistics, tight_target), axis=0)[2:]
    ):
        return table
    row_count = sum(table.blocks.map(lambda b: float(b.repeats[b.amounts != target.centre].sum())))
    if row_count < _MIN_ROWS:
        return table
    outlier_count = max(_MIN_OUTLIERS, min(_OUTLIER_FRACTION * row_count, math.sqrt(row_count)))
    distances = table.blocks.map_partitions(_compute_median_distances, target.centre)
    radius = (
        _RADIUS_FACTOR * compute_quantiles(distances, 1, [1 - outlier_count / row_count]).item()
    )
    low, high = round_to_steps(target.centre + np.array([-radius, radius]), radius / 10)
    target = target.replace(caps=(low, high))
    below, above, squares, clipped_squares = np.sum(
        table.blocks.map(_compute_clip_statistics, target), axis=0
    )
    if not _are_outliers_dominant(squares, clipped_squares):
        return table
    sides = (below, "below", low), (above, "above", high)
    descriptions = [
        f"{format_count(count, 'row')} {side} {format_number(bound)}"
        for count, side, bound in sides
        if count
    ]
    notify(
        f"{quote_text(target.name)} is very skewed: most of its variance comes from "
        f"{' and '.join(descriptions)}. They count as no further out than that when rules are "
        "chosen, but in full in what the rules predict. "
        "If they are errors, correct them in the data."
    )
    return replace(table, target=target)


def _are_outliers_dominant(squares: float, clipped_squares: float) -> bool:
    return clipped_squares < (1 - _MIN_VARIANCE_REDUCTION) * squares


def _compute_median_distances(block: Block, median: float) -> GroupedValues:
    is_different = block.amounts != median
    distances = np.abs(block.amounts[is_different] - median)
    return GroupedValues(np.zeros(len(distances), np.intp), distances, block.mass[is_different])


def _compute_clip_statistics(block: Block, target: Column) -> Floats:
    """Return four sums that measure the effect of the clip bounds of `target`.

    They are the row counts below and above the bounds, and the weighted squared distances from the
    median before and after clipping.
    """
    original, clipped = block.amounts, block.clip_target(target).amounts
    row_counts = (
        block.repeats.sum(where=mask) for mask in (original < clipped, original > clipped)
    )
    squares = (
        (np.square(values - target.centre) * block.mass).sum() for values in (original, clipped)
    )
    return np.array([*row_counts, *squares])
