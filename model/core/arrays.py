"""Array type aliases, floating-point comparison with a tolerance, and ragged-array operations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[Any]  # any integer width that fits the values
Flags = NDArray[np.bool_]

# Sums of fractional weights differ in their last bits, depending on summation order.
TOLERANCE = 1e-9


def compute_tolerance(value: Any) -> Any:
    """Return the maximum distance from `value` at which another number counts as equal to it."""
    magnitude = abs(value)
    return TOLERANCE * (
        np.maximum(1.0, magnitude) if isinstance(magnitude, np.ndarray) else max(magnitude, 1.0)
    )


def is_at_least(value: Any, bound: Any) -> Any:
    return value >= bound - compute_tolerance(bound)


def find_argmax(weights: Floats) -> Ints:
    """Return the index of the largest weight along the last axis; the first if tied within
    tolerance.
    """
    return np.argmax(is_at_least(weights, weights.max(axis=-1, keepdims=True)), axis=-1)


def compute_offsets(segment_lengths: Any) -> Ints:
    """Return the start offset of each segment, followed by the end offset of the last."""
    offsets = np.zeros(len(segment_lengths) + 1, np.int64)
    np.add.accumulate(segment_lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def compute_segment_lengths(offsets: Ints) -> Ints:
    """Invert `compute_offsets`. This is five times as fast as `np.diff` on a short array."""
    return offsets[1:] - offsets[:-1]


def expand_segment_ids(offsets: Ints) -> Ints:
    """Return the segment index of each item of a ragged array."""
    return np.arange(len(offsets) - 1).repeat(compute_segment_lengths(offsets))


def gather_segments(offsets: Ints, segment_ids: Ints) -> tuple[Ints, Ints]:
    """Select segments of a ragged array. Return their new offsets and their items' old indices."""
    sizes = offsets[1:][segment_ids] - offsets[segment_ids]
    new_offsets = compute_offsets(sizes)
    return new_offsets, (offsets[segment_ids] - new_offsets[:-1]).repeat(sizes) + np.arange(
        new_offsets[-1]
    )


def sum_by_index(index: Ints, weights: Floats | None, size: int) -> Floats:
    """Return the total weight at each index below `size`. `weights=None` means 1 each."""
    return np.bincount(index, weights, size).astype(np.float64, copy=False)


def to_readonly(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only contiguous view, so a kernel compiles once for numpy and Arrow data."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
