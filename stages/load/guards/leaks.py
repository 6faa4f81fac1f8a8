"""Detects target leakage: columns that alone predict the target almost perfectly."""

import numpy as np

from ....model import Block
from ....model.core.arrays import Floats, Ints, compute_offsets
from ....model.core.dictionary_array import Cells, DictionaryArray

_SCREENING_ROWS = 1_000  # enough to rule out nearly every column
_MIN_ROWS = 20
_MIN_ROWS_PER_VALUE = 4  # with fewer, a column fits any target by chance
# Multiplies the allowed errors, since the screening sample may have a higher error rate.
_SCREENING_ERROR_FACTOR = 3
# The allowed errors, as a fraction of those of always predicting the majority class. A small table
# may have a fixed count of errors instead, up to the larger fraction.
_ERROR_FRACTION, _ERROR_COUNT, _MAX_ERROR_FRACTION = 0.02, 5, 0.05
# A fraction of the variance of a numeric target's ranks. The best legitimate predictor in the
# benchmark tables, a diamond's weight, leaves 7% of that of its price unexplained.
_MAX_UNEXPLAINED_VARIANCE = 0.01


def find_leaking_columns(block: Block, classes: tuple[str, ...]) -> list[str]:
    """Return the names of the columns of `block` that alone nearly determine the target."""
    if len(block) < _MIN_ROWS or len(classes) < 2 or not block.target.is_single_valued:
        return []
    is_leak = _is_classification_leak if block.amount is None else _is_regression_leak

    def encode_targets(rows: slice) -> Ints:
        if block.amount is None:
            return block.target.get_value_indices(classes, 0, 0)[block.target.codes[rows]]
        # Dense ranks, so that separating the zeros from the other values is not enough.
        return np.unique(block.amount[rows], return_inverse=True)[1]

    sample_rows = slice(None, None, max(1, len(block) // _SCREENING_ROWS))
    sample_targets = encode_targets(sample_rows)
    suspects = [
        name
        for name, cells in block.cells.items()
        if is_leak(cells[sample_rows], sample_targets, _SCREENING_ERROR_FACTOR)
    ]
    if not suspects:
        return []
    all_targets = encode_targets(slice(None))
    if all_targets.min() == all_targets.max():  # an excerpt may miss a rare class
        return []
    return [name for name in suspects if is_leak(block.cells[name], all_targets, 1)]


def _is_regression_leak(cells: Cells, ranks: Ints, error_factor: float) -> bool:
    """Return whether `cells` nearly determine the target's `ranks`.

    A category must have a nearly constant rank for each label; a number must be nearly monotonic in
    the ranks.
    """
    max_error = error_factor * _MAX_UNEXPLAINED_VARIANCE * ranks.var()
    is_category = isinstance(cells, DictionaryArray)
    keys = cells.codes if isinstance(cells, DictionaryArray) else cells
    _, value_ids, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if is_category:
        if len(sizes) * _MIN_ROWS_PER_VALUE > len(ranks):
            return False
        errors = ranks - (np.bincount(value_ids, ranks) / sizes)[value_ids]
        return bool(errors @ errors <= max_error * (len(ranks) - len(sizes)))
    # For each number, predict the mean rank that its rows would have if perfectly ordered.
    ascending = np.sort(ranks)
    means = (
        np.add.reduceat(order, compute_offsets(sizes)[:-1]) / sizes
        for order in (ascending, ascending[::-1])
    )
    return any(np.mean((ranks - mean[value_ids]) ** 2) <= max_error for mean in means)


def _is_classification_leak(cells: Cells, labels: Ints, error_factor: float) -> bool:
    class_sizes = np.bincount(labels)
    if np.count_nonzero(class_sizes) * _MIN_ROWS_PER_VALUE > len(labels):
        return False
    baseline_errors = len(labels) - class_sizes.max()
    max_errors = error_factor * max(
        _ERROR_FRACTION * baseline_errors, min(_ERROR_COUNT, _MAX_ERROR_FRACTION * baseline_errors)
    )
    if not isinstance(cells, DictionaryArray):
        # Each error adds at most two changes of class, in the order of the numbers.
        changes = np.count_nonzero(np.diff(labels[np.argsort(cells)]))
        return (
            changes <= 2 * max_errors + len(class_sizes)
            and len(labels) - _count_correct_by_intervals(cells, labels) <= max_errors
        )
    pairs, counts = np.unique(cells.codes * np.int64(len(class_sizes)) + labels, return_counts=True)
    value_starts = np.flatnonzero(np.diff(pairs // len(class_sizes), prepend=-1))
    errors = len(labels) - np.maximum.reduceat(counts, value_starts).sum()
    return len(value_starts) * _MIN_ROWS_PER_VALUE <= len(labels) and errors <= max_errors


def _count_correct_by_intervals(numbers: Floats, labels: Ints) -> int:
    """Return the most rows classified correctly by one interval of `numbers` for each class.

    The intervals are ordered by their classes' mean ranks. Missing values get their majority class.
    """
    is_missing = np.isnan(numbers)
    missing_correct = int(np.bincount(labels[is_missing]).max(initial=0))
    order = np.argsort(numbers)[: np.count_nonzero(~is_missing)]
    if not len(order):
        return missing_correct
    numbers, labels = numbers[order], labels[order]
    cuts = np.flatnonzero(np.concatenate([[True], numbers[1:] != numbers[:-1], [True]]))
    class_sizes = np.bincount(labels)
    present = np.flatnonzero(class_sizes)
    mean_ranks = np.bincount(labels, np.arange(len(labels)))[present] / class_sizes[present]
    # For each cut, the maximum correct rows below it, using the intervals so far.
    max_correct = np.zeros(len(cuts), np.int64)
    for label in present[np.argsort(mean_ranks)].tolist():
        count_below = compute_offsets(labels == label)[cuts]
        max_correct = count_below + np.maximum.accumulate(max_correct - count_below)
    return missing_correct + int(max_correct[-1])
