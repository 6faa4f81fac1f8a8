"""Distinguishes event counts from class codes in an undeclared target with few integer values.

The evidence is the heading and the histogram. A count whose rate varies between rows follows a
Poisson mixture, which includes the negative binomial and zero inflation, and has a thin tail.
"""

import re
from collections.abc import Mapping
from typing import Literal

import numpy as np

from ...model import Column
from ...model.core import limits
from ...model.core.arrays import Floats, Ints
from ...model.core.dictionary_array import MISSING, merge_counts
from ...model.core.partitions import Partitions
from ...model.data.parsing.columns import parse_labels
from ...model.data.parsing.numbers import parse_with_either_mark
from ...model.data.raw_table import RawTable
from .headings import split_heading

TargetType = Literal["count", "classes", "ambiguous"]

_SMALL_INTEGER = re.compile(r"(0|[1-9][0-9]{0,2})(?:[.,]00?)?")
_COUNT_PHRASE = re.compile(
    r"^(n|nb|nr|num|total) \w|\b(number|no) of\b|\b(counts?|cnt|qty|quantity|anzahl)\b|次数|数量"
)
_CLASS_WORD = re.compile(
    r"\b(class|label|type|kind|category|code|id|cluster|segment|group|grade|stage|level|tier"
    r"|status|state|digit|species|diagnosis|severity|priority"
    r"|reason|cause|outcome|result|band|bucket|rating)(e?s)?\b|类别|等级"
)
_COUNTED_NOUN = re.compile(
    r"\b(claims|visits|accidents|crashes|incidents|events|calls|complaints|tickets|orders"
    r"|purchases|items|units|clicks|defects|errors|failures|(re)?admissions|absences|deaths"
    r"|injuries|goals|children|kids|days|nights|trips|rentals|bookings|transactions)\b"
)

# The thresholds were set on simulated counts with means from 0.1 to 8, against class codes.
_MAX_COUNT_MISFIT, _MAX_AMBIGUOUS_MISFIT = 0.05, 0.15  # total variation beyond sampling error
_MAX_BALANCED_RATIO = 3  # of the largest frequency to the smallest
_UNIFORM_P_VALUE = 0.001
_MIN_LONG_RANGE = 11  # distinct values; that many class codes seldom fit a Poisson mixture
_MIN_RANGE_WITHOUT_ZERO = 6  # fewer values from 1 up are typically codes or a rating scale
# Limits on the rows at the maximum value, as fractions of all rows and of the nonzero rows.
_MAX_TAIL_FRACTION, _MAX_NONZERO_TAIL_FRACTION = 0.02, 0.15
# Rows at the maximum value that are always allowed, and that a small table may be allowed.
_MIN_TAIL_ROWS, _MAX_TAIL_ROWS = 2, 5
_RATE_STEP = 0.1  # between the square roots of the mixture's rates
_EM_ITERATIONS = 300


def infer_target_type(
    raw_partitions: Partitions[RawTable], target: Column, count: str | None, weight: str | None
) -> TargetType:
    """Return whether `target` holds counts or classes, or is ambiguous.

    `target` is parsed as a category. `count` and `weight` name the columns with those roles.
    """
    weight_sums, square_sums = map(
        merge_counts,
        zip(*raw_partitions.map(_sum_weights_by_label, target, count, weight), strict=True),
    )
    histogram: dict[int, float] = {}
    for label in sorted(weight_sums.keys() - {MISSING}):
        if not (match := _SMALL_INTEGER.fullmatch(label)):
            return "classes"
        histogram[int(match[1])] = histogram.get(int(match[1]), 0.0) + weight_sums[label]
    if len(histogram) < 3:
        return "classes"
    total_squares = sum(square for label, square in square_sums.items() if label != MISSING)
    scale = sum(histogram.values()) / total_squares  # to Kish's effective sample size
    return classify_histogram(
        target.name, {value: frequency * scale for value, frequency in histogram.items()}
    )


def _sum_weights_by_label(
    raw_table: RawTable, target: Column, count: str | None, weight: str | None
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the sum of the weights and the sum of the squared weights for each label."""
    labels = parse_labels(raw_table, target)
    repeats, weights = _read_factors(raw_table, count), _read_factors(raw_table, weight)
    return labels.count_values(repeats * weights), labels.count_values(repeats * weights**2)


def _read_factors(raw_table: RawTable, name: str | None) -> Floats:
    """Parse the count or weight column `name`. An invalid cell is 1; `load` rejects it later."""
    parsed = name and parse_with_either_mark(raw_table[name], Column(name=name, kind="number"))
    if not parsed or parsed.is_all_text:
        return np.ones(raw_table.row_count)
    return np.where(
        (parsed.values >= 0) & (parsed.values <= limits.WEIGHT.maximum), parsed.values, 1.0
    )


def classify_histogram(heading: str, histogram: Mapping[int, float]) -> TargetType:
    """Return the target type that `heading` and `histogram` suggest.

    `histogram` has the effective row count of each of three or more values.
    """
    values = np.array(sorted(histogram))
    frequencies = np.array([histogram[value] for value in values.tolist()])
    words = split_heading(heading)
    # In English, the last noun says what a column holds: `claims_status`, but `error_type_count`.
    last_word = words.rpartition(" ")[2]
    has_count_phrase = bool(_COUNT_PHRASE.search(words))
    is_plural = last_word.endswith("s") and last_word not in ("class", "status", "diagnosis")
    if (_CLASS_WORD.search(words) and not has_count_phrase) or (
        _CLASS_WORD.search(last_word) and not is_plural
    ):
        return "classes"
    if has_count_phrase or _COUNTED_NOUN.search(words):
        return (
            "classes"
            if frequencies.max() <= 2 * frequencies.min() and len(values) == 3
            else "count"
        )
    if _is_balanced(frequencies):
        return "classes"
    # Zeros can outweigh any misfit of the other values, so those are also fitted alone.
    nonzero = values > 0
    misfit = _compute_misfit(values[nonzero], frequencies[nonzero], truncated=True)
    if values[0] == 0:
        misfit = max(misfit, _compute_misfit(values, frequencies, truncated=False))
    if misfit <= _MAX_COUNT_MISFIT and _has_count_range(values, frequencies):
        return "count"
    return "ambiguous" if misfit <= _MAX_AMBIGUOUS_MISFIT else "classes"


def _has_count_range(values: Ints, frequencies: Floats) -> bool:
    """Return whether `values` span a long range or end in a thin tail."""
    if len(values) >= _MIN_LONG_RANGE:
        return True
    if values[0] > 0 and len(values) < _MIN_RANGE_WITHOUT_ZERO:
        return False
    nonzero_count = frequencies[values > 0].sum()
    # The more values a count has, the smaller the fraction of rows at its maximum.
    tail_fraction = _MAX_NONZERO_TAIL_FRACTION / max(1, len(values) - 3)
    limit = min(
        max(_MAX_TAIL_ROWS, _MAX_TAIL_FRACTION * frequencies.sum()), tail_fraction * nonzero_count
    )
    return bool(round(frequencies[-1]) <= max(_MIN_TAIL_ROWS, limit))


def _is_balanced(frequencies: Floats) -> bool:
    """Return whether `frequencies` are similar, or a chi-square test does not reject uniformity."""
    from scipy.special import chdtrc  # slow to import

    statistic = np.square(frequencies - frequencies.mean()).sum() / frequencies.mean()
    is_similar = frequencies.max() <= _MAX_BALANCED_RATIO * frequencies.min()
    return bool(is_similar or chdtrc(len(frequencies) - 1, statistic) > _UNIFORM_P_VALUE)


def _compute_misfit(values: Ints, frequencies: Floats, truncated: bool) -> float:
    """Return the total variation distance to the best Poisson mixture, minus its sampling error.

    The maximum value is right-censored, as in a top-coded count. With `truncated`, the mixture is
    conditional on a nonzero value.
    """
    from scipy.special import gammaln, pdtrc  # slow to import

    rates = np.square(np.arange(_RATE_STEP, np.sqrt(values[-1]) + 1, _RATE_STEP))[:, None]
    likelihood = np.exp(values * np.log(rates) - rates - gammaln(values + 1))
    likelihood[:, -1:] = pdtrc(values[-1] - 1, rates)
    if truncated:
        likelihood /= -np.expm1(-rates)
    observed, mixture = frequencies / frequencies.sum(), np.full(len(rates), 1 / len(rates))
    for _ in range(_EM_ITERATIONS):
        mixture *= likelihood @ (observed / (mixture @ likelihood))
    distance = np.maximum(0, observed - mixture @ likelihood).sum()
    return float(distance - np.sqrt(observed * (1 - observed) / frequencies.sum()).sum() / 2)
