"""Find the interval of each number among sorted bounds, and choose short decimal thresholds."""

import math
import sys

import numpy as np

from .arrays import Floats, Ints, to_readonly
from .jit import inline, kernel

_BATCH_SIZE = 256  # binary searches run in lockstep, so that the CPU can overlap them
_MAX_GRID_CELLS = 2048  # 255 quantiles of a normal distribution then seldom share a cell
_MAX_DECIMALS = 325  # enough for the smallest float, 5e-324


def find_interval_indices(numbers: Floats, bounds: Floats) -> Ints:
    """Return how many of the sorted `bounds` each number exceeds, or `len(bounds) + 1` for NaN."""
    padded = np.full(3 * len(bounds) + 1, np.inf)
    padded[: len(bounds)] = bounds
    indices = np.empty(len(numbers), np.int32)
    cell_count = min(_MAX_GRID_CELLS, len(numbers) // 4 + 1)
    _search_bounds(
        to_readonly(numbers), padded, len(bounds), np.zeros(cell_count + 1, np.int32), indices
    )
    return indices


@inline
def _find_grid_cell(number: float, low: float, scale: float, last_cell: float) -> np.uint32:
    """Return the grid cell of `number`. It is monotonic in `number` despite rounding."""
    position = (number - low) * scale
    return np.uint32(
        np.int32((position if position < last_cell else last_cell) if position > 0 else 0.0)
    )


@kernel
def _search_bounds(
    numbers: Floats, padded_bounds: Floats, bound_count: int, bounds_below: Ints, out: Ints
) -> None:
    """Narrow each search with a uniform grid, then finish it with a binary search.

    `bounds_below` is a zeroed buffer for the number of bounds below each grid cell.
    """
    low, last_cell, max_per_cell = padded_bounds[0], len(bounds_below) - 2.0, 0
    scale = last_cell / (padded_bounds[max(0, bound_count - 1)] - low)
    scale = scale if 0 < scale < np.inf else 0.0
    for i in range(bound_count):
        bounds_below[_find_grid_cell(padded_bounds[i], low, scale, last_cell) + 1] += 1
    for cell in range(1, len(bounds_below)):
        max_per_cell = max(max_per_cell, bounds_below[cell])
        bounds_below[cell] += bounds_below[cell - 1]
    max_step = 1
    while 2 * max_step <= max_per_cell:
        max_step *= 2
    for start in range(0, len(numbers), _BATCH_SIZE):
        batch, indices = numbers[start : start + _BATCH_SIZE], out[start : start + _BATCH_SIZE]
        for i in range(len(batch)):
            indices[i] = _find_grid_cell(batch[i], low, scale, last_cell)
        for i in range(len(batch)):
            indices[i] = bounds_below[np.uint32(indices[i])]
        step = max_step
        while step:
            for i in range(len(batch)):
                indices[i] += step * (padded_bounds[np.uint32(indices[i] + step - 1)] < batch[i])
            step >>= 1
        for i in range(len(batch)):
            indices[i] = bound_count + 1 if batch[i] != batch[i] else indices[i]


def choose_threshold(lower: float, upper: float, is_integer: bool = False) -> float:
    """Return the number with the fewest digits such that `lower <= number < upper`.

    It is strictly above `lower`, unless `lower` is two digits shorter: 1750 between 1750 and
    1750.02. If `is_integer`, the result is an integer too, and one digit shorter is enough: 2
    between 2 and 3.
    """
    interior = _find_shortest_decimal(lower, upper)
    saved_digits = 0 if math.isinf(lower) else _count_digits(interior) - _count_digits(lower)
    return lower + 0.0 if saved_digits >= (1 if is_integer else 2) else interior


def are_all_integers(numbers: Floats) -> bool:
    """Return whether no number has a fractional part. NaN is ignored."""
    return not (np.floor(numbers) < numbers).any()


def _count_digits(number: float) -> int:
    """Count digits up to the last nonzero one, from the leading digit or, below 1, the units."""
    digits, _, exponent = repr(abs(float(number))).partition("e")
    return max(1, len(digits.replace(".", "").rstrip("0"))) + max(0, -int(exponent or 0))


def _find_shortest_decimal(lower: float, upper: float) -> float:
    """Return the shortest decimal between `lower` and `upper` that is nearest to their midpoint."""
    if math.isinf(upper):
        return 0.0 if math.isinf(lower) else lower
    if math.isinf(lower):
        lower = max(upper - 2 * max(1.0, abs(upper)), -sys.float_info.max)
    midpoint = lower / 2 + upper / 2
    # The gap contains at most one multiple of any longer step, so coarser roundings can be skipped.
    min_decimals = math.floor(-math.log10(min(max(upper - lower, 5e-324), sys.float_info.max)))
    # Under 1, leading zeros count as digits too: 1 is shorter than 0.8, and 0 than 0.0004.
    if abs(midpoint) < 1:
        roundings = (
            round(midpoint, decimals) for decimals in range(max(0, min_decimals), _MAX_DECIMALS)
        )
    else:
        min_digits = max(1, min_decimals + math.floor(math.log10(abs(midpoint))))
        roundings = (float(f"{midpoint:.{digits}g}") for digits in range(min_digits, 18))
    return next((rounded + 0.0 for rounded in roundings if lower < rounded < upper), lower)
