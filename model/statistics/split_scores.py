"""Kernels for the entropy and the explained variance of splits, which dominate scoring time."""

import math
from collections.abc import Sized

import numpy as np

from ..core.arrays import Floats
from ..core.jit import inline, kernel, make_loop_extent

# Most counts are small integers, and a table lookup is five times as fast as a logarithm.
_TABLE_SIZE = 1 << 15
_XLOGX_TABLE = np.arange(float(_TABLE_SIZE)) * np.log2(np.arange(float(_TABLE_SIZE)).clip(1))


def compute_conditional_entropy(counts: Floats) -> Floats:
    """Return each candidate's weighted mean branch entropy, in bits.

    `counts` has shape (candidates, branches, classes).
    """
    entropies = np.empty(len(counts))
    _fill_conditional_entropy(
        _view_readonly(counts),
        make_loop_extent(counts.shape[1]),
        make_loop_extent(counts.shape[2]),
        _XLOGX_TABLE,
        entropies,
    )
    return entropies


def _view_readonly(array: Floats) -> Floats:
    """Like `to_readonly`, but keep the memory layout, in which candidates are the fastest axis."""
    view = np.asarray(array, np.float64).view()
    view.flags.writeable = False
    return view


@inline
def _compute_xlogx(weight: float, xlogx_table: Floats) -> float:
    table_index = np.uint64(np.int64(weight)) & np.uint64(_TABLE_SIZE - 1)
    if np.int64(table_index) == weight:
        return xlogx_table[table_index]
    return weight * math.log2(weight) if weight > 0 else 0.0


@kernel
def _fill_conditional_entropy(
    counts: Floats, branches: Sized, classes: Sized, xlogx_table: Floats, out: Floats
) -> None:
    for candidate in range(len(counts)):
        total_weight = bits = 0.0
        for branch in range(len(branches)):
            branch_weight = 0.0
            for k in range(len(classes)):
                branch_weight += counts[candidate, branch, k]
                bits -= _compute_xlogx(counts[candidate, branch, k], xlogx_table)
            total_weight = total_weight + branch_weight
            bits = bits + _compute_xlogx(branch_weight, xlogx_table)
        out[candidate] = bits / total_weight if total_weight > 0 else 0.0


def compute_between_variance(statistics: Floats) -> Floats:
    """Return the weighted variance of each candidate's branch means.

    `statistics` has shape (candidates, branches, moments). The sums of squares are not used, since
    subtracting them would lose precision.
    """
    variances = np.empty(len(statistics))
    _fill_between_variance(
        _view_readonly(statistics), make_loop_extent(statistics.shape[1]), variances
    )
    return variances


@kernel
def _fill_between_variance(statistics: Floats, branches: Sized, out: Floats) -> None:
    for candidate in range(len(statistics)):
        weight = total = squares = 0.0
        for branch in range(len(branches)):
            weight = weight + statistics[candidate, branch, 0]
            total = total + statistics[candidate, branch, 1]
        mean = total / weight
        for branch in range(len(branches)):
            branch_weight = statistics[candidate, branch, 0]
            excess = statistics[candidate, branch, 1] - branch_weight * mean
            squares += excess * excess / branch_weight if branch_weight > 0 else 0.0
        out[candidate] = squares / weight if weight > 0 else 0.0
