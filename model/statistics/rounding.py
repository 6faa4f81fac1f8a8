"""Round target values to the digits that are significant relative to their standard deviation."""

import numpy as np

from ..core.arrays import Floats

METRIC_DIGITS = 8  # significant digits of a metric that do not depend on row order
_MAX_DIGITS = 13  # further digits of a mean depend on summation order
# Rounding to this fraction of a standard deviation adds under 0.1% of error.
_STEP_PER_DEVIATION = 0.1


def round_to_steps(values: Floats, steps: Floats | float) -> list[float]:
    """Round each value to the largest power of ten that does not exceed its step."""
    steps = np.maximum(steps, np.maximum(np.abs(values) * 10.0 ** (1 - _MAX_DIGITS), 1e-300))
    decimals = (-np.floor(np.log10(steps))).astype(int).tolist()
    return [
        round(value, digits) + 0.0 for value, digits in zip(values.tolist(), decimals, strict=True)
    ]


def round_significant(value: float) -> float:
    return float(f"{value:.{METRIC_DIGITS}g}")


def round_for_display(values: Floats, deviations: Floats | float) -> list[float]:
    """Round `values` to within 2% or better, unless one is negligible relative to its deviation."""
    max_step = np.asarray(deviations) * _STEP_PER_DEVIATION
    return round_to_steps(values, np.clip(np.abs(values) / 25, max_step / 100, max_step))
