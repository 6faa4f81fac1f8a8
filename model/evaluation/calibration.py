"""Regression calibration: predicted and actual means in bins of rows with similar predictions."""

import math

import numpy as np

from ..core.arrays import Floats, Ints, sum_by_index
from ..data.standard_errors import KeyedTotals, SamplingDesign
from ..metadata.evaluation import RegressionBin
from ..statistics.rounding import METRIC_DIGITS, round_significant, round_to_steps

_BIN_COUNT = 10  # deciles, by convention
_MIN_BIN_ROWS = 5  # so that no bin discloses a single row's target value


def sum_by_prediction(actual: Floats, predicted: Floats, design: SamplingDesign) -> KeyedTotals:
    """Return each distinct prediction's row count, weight, and weighted error and squared error."""
    sample_weight, error = design.sample_weight, actual - predicted
    keys = (predicted + 0.0).view(np.int64)
    return KeyedTotals.from_terms(
        keys, design.repeats, sample_weight, sample_weight * error, sample_weight * error**2
    )


def compute_calibration_bins(totals: KeyedTotals, repeat_count: int = 1) -> list[RegressionBin]:
    """Group the `totals` of `sum_by_prediction` into ascending bins of about equal weight."""
    order = np.argsort(totals.keys.view(np.float64))
    predicted = totals.keys.view(np.float64)[order]
    row_counts, weight, error, squares = totals.sums[:, order] / repeat_count
    bin_index = _assign_bins(row_counts, weight)
    bin_weight = sum_by_index(bin_index, weight, 0)
    lowest = predicted[np.searchsorted(bin_index, np.arange(len(bin_weight)))]
    excess = predicted - lowest[bin_index]  # keeps precision for values near 1e9
    mean_predicted = sum_by_index(bin_index, weight * excess, 0) / bin_weight
    mean_actual = mean_predicted + sum_by_index(bin_index, error, 0) / bin_weight
    bias = excess - mean_actual[bin_index]
    deviation = np.sqrt(
        np.fmax(
            0, sum_by_index(bin_index, squares + bias * (2 * error + bias * weight), 0) / bin_weight
        )
    )
    step = math.sqrt(squares.sum() / weight.sum()) / 10**METRIC_DIGITS
    columns = {
        "rows": map(round_significant, sum_by_index(bin_index, row_counts, 0)),
        "share": map(round_significant, bin_weight / bin_weight.sum()),
        "predicted": round_to_steps(lowest + mean_predicted, step),
        "actual": round_to_steps(lowest + mean_actual, step),
        "deviation": round_to_steps(deviation, 100 * step),
    }
    return [
        RegressionBin(**dict(zip(columns, values, strict=True)))
        for values in zip(*columns.values(), strict=True)
    ]


def _assign_bins(row_counts: Floats, weight: Floats) -> Ints:
    """Return each prediction's bin index.

    A bin with too few rows is merged into the next one or, at the end, into the previous one.
    """
    mid_quantile = (weight.cumsum() - weight / 2) / weight.sum()
    decile = np.minimum(
        (mid_quantile * _BIN_COUNT).round(METRIC_DIGITS).astype(np.intp), _BIN_COUNT - 1
    )
    merged_bins, bin_count, pending_rows = [], 0, 0.0
    for count in sum_by_index(decile, row_counts, _BIN_COUNT).tolist():
        merged_bins.append(bin_count)
        pending_rows += count
        if round(pending_rows, METRIC_DIGITS) >= _MIN_BIN_ROWS:
            bin_count, pending_rows = bin_count + 1, 0.0
    return np.minimum(merged_bins, max(bin_count - 1, 0))[decile]
