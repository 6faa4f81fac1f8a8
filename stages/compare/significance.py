"""Ranks and paired tests across data sets, following Demšar (2006), and across folds."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from ...model.core.arrays import Floats
from ...model.metadata.comparison import FriedmanTest, PairedTest
from ...model.reporting.comparison import SIGNIFICANCE_LEVEL

_TIE_DECIMALS = 9  # values equal to this many decimals are tied


def compute_ranks(values: Floats) -> Floats:
    """Rank `values` from 1 for the lowest. Tied values get the mean of their ranks."""
    # Avoid scipy.stats, whose import would add half a second to every choice of a form.
    _, value_index, tie_counts = np.unique(
        values.round(_TIE_DECIMALS), return_inverse=True, return_counts=True
    )
    return (tie_counts.cumsum() - (tie_counts - 1) / 2)[value_index]


def run_wilcoxon_test(differences: Floats) -> float:
    """Return the two-sided p-value of the signed-rank test. Zero differences are dropped."""
    from scipy import stats  # slow to import

    differences = differences.round(_TIE_DECIMALS)
    if not differences.any():
        return 1.0
    result: Any = stats.wilcoxon(differences[differences != 0])
    return float(result.pvalue)


def run_corrected_t_test(differences: Floats, test_to_training: float) -> float:
    """Return the two-sided p-value of Nadeau and Bengio's (2003) corrected resampled t-test.

    Folds share training rows, so the variance of their mean is inflated by `test_to_training`, the
    ratio of test rows to training rows.
    """
    from scipy import stats

    fit_count, mean = len(differences), abs(float(differences.mean()))
    standard_error = math.sqrt((1 / fit_count + test_to_training) * differences.var(ddof=1))
    if not standard_error:
        return 0.0 if mean else 1.0
    return float(2 * stats.t.sf(mean / standard_error, fit_count - 1))


def run_friedman_test(rank_matrix: Floats) -> FriedmanTest:
    """Return Friedman's tie-corrected test, and Nemenyi's critical difference of mean ranks.

    `rank_matrix` is (data sets, methods). scipy's version fails for two methods, and when all ranks
    are tied.
    """
    from scipy import stats

    dataset_count, method_count = rank_matrix.shape
    centred = rank_matrix - (method_count + 1) / 2
    sum_of_squares = float((centred**2).sum())
    statistic = (
        (method_count - 1) * float((centred.sum(axis=0) ** 2).sum()) / sum_of_squares
        if sum_of_squares
        else 0.0
    )
    q = float(stats.studentized_range.ppf(1 - SIGNIFICANCE_LEVEL, method_count, np.inf))
    return FriedmanTest(
        statistic=statistic,
        p=float(stats.chi2.sf(statistic, method_count - 1)),
        critical_difference=q * math.sqrt(method_count * (method_count + 1) / (12 * dataset_count)),
    )


def apply_holm_correction(p_values: Floats) -> Floats:
    """Return `p_values` adjusted for multiple comparisons by Holm's method."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)


def run_paired_tests(
    methods: list[str], scores: Floats, compute_p_value: Callable[[Floats], float]
) -> list[PairedTest]:
    """Test every pair of `methods`. `scores` is (data sets or folds, methods); higher is better."""
    differences = {
        (methods[i], methods[j]): (scores[:, i] - scores[:, j]).round(_TIE_DECIMALS)
        for i, j in combinations(range(len(methods)), 2)
    }
    p_values = [compute_p_value(leads) for leads in differences.values()]
    adjusted = apply_holm_correction(np.array(p_values)).tolist()
    return [
        PairedTest(
            method=method,
            against=other,
            wins=int((leads > 0).sum()),
            ties=int((leads == 0).sum()),
            losses=int((leads < 0).sum()),
            p=p,
            p_holm=p_holm,
        )
        for ((method, other), leads), p, p_holm in zip(
            differences.items(), p_values, adjusted, strict=True
        )
    ]
