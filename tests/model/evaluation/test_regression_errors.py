"""Test the confidence intervals of R², mean absolute error and RMSE, and calibration bins."""

import numpy as np
import pytest

from rulemill.model.data.standard_errors import SamplingDesign
from rulemill.model.evaluation.calibration import compute_calibration_bins, sum_by_prediction
from rulemill.model.evaluation.regression_errors import (
    MEAN_ABSOLUTE_ERROR,
    R_SQUARED,
    RELATIVE_RMSE,
    ROOT_MEAN_SQUARED_ERROR,
    ErrorSample,
)

RATIOS = (R_SQUARED, MEAN_ABSOLUTE_ERROR, ROOT_MEAN_SQUARED_ERROR, RELATIVE_RMSE)


def simulate_errors(design, row_count, rng):
    predicted, error = rng.normal(size=(2, row_count))
    weight = group = None
    if design == "skewed":
        error = rng.exponential(size=row_count) - 1
    if design == "weights":  # Rows with larger weights have larger errors.
        weight = np.exp(0.7 * rng.normal(size=row_count) + 0.3 * abs(error))
    if design == "groups":
        group = np.arange(row_count, dtype=np.uint64) // 10
        predicted, error = predicted[group], 0.8 * rng.normal(size=row_count)[group] + 0.6 * error
    rows = SamplingDesign(np.ones(row_count), weight, group)
    return ErrorSample.from_predictions(
        predicted + error, predicted, 0.0, rows, 0.0
    ).compute_statistics()


@pytest.mark.parametrize("design", ["plain", "skewed", "weights", "groups"])
def test_confidence_intervals_have_nominal_coverage(design):
    rng = np.random.default_rng(0)
    population = simulate_errors(design, 300_000, rng)
    true_values = np.array([*map(population.compute_value, RATIOS), population.mean])
    samples = (simulate_errors(design, 300, rng) for _ in range(300))
    bounds = np.array(
        [[*map(sample.compute_interval, RATIOS), sample.mean_interval] for sample in samples]
    )
    coverage = ((bounds[..., 0] <= true_values) & (true_values <= bounds[..., 1])).mean(axis=0)
    assert coverage.min() >= 0.92 and coverage.max() < 0.995


def test_count_column_is_equivalent_to_repeated_rows():
    rng = np.random.default_rng(0)
    actual, predicted, weight = rng.uniform(1, 3, (3, 50))
    count = rng.integers(1, 5, 50)
    repeated_indices = np.arange(50).repeat(count)
    aggregated = ErrorSample.from_predictions(
        actual, predicted, 2.0, SamplingDesign(count * 1.0, weight, None), 2.0
    )
    partitions = [
        ErrorSample.from_predictions(
            actual[part],
            predicted[part],
            2.0,
            SamplingDesign(np.ones(len(part)), weight[part], None),
            2.0,
        )
        for part in (repeated_indices[:70], repeated_indices[:0], repeated_indices[70:])
    ]
    merged, expected = (
        ErrorSample.merge_samples(partitions).compute_statistics(),
        aggregated.compute_statistics(),
    )
    for ratio in (*RATIOS, *(ratio.replace_with_baseline() for ratio in RATIOS[:3])):
        assert merged.compute_value(ratio) == expected.compute_value(ratio)
        assert merged.compute_interval(ratio) == expected.compute_interval(ratio)


def test_calibration_bin_statistics_match_their_rows():
    actual, predicted = np.random.default_rng(0).normal(size=(2, 200))
    bins = compute_calibration_bins(
        sum_by_prediction(actual, predicted, SamplingDesign(np.ones(200), None, None))
    )
    for calibration_bin, indices in zip(bins, np.argsort(predicted).reshape(10, -1), strict=True):
        expected = 20, 0.1, predicted[indices].mean(), actual[indices].mean(), actual[indices].std()
        assert tuple(dict(calibration_bin).values()) == pytest.approx(expected, abs=1e-5)


def test_single_row_calibration_bins_are_merged():
    predicted = np.repeat([1.0, 2, 3, 4], [1, 40, 30, 1])
    bins = compute_calibration_bins(
        sum_by_prediction(predicted, predicted, SamplingDesign(np.ones(72), None, None))
    )
    assert [calibration_bin.rows for calibration_bin in bins] == [41, 31]
