"""Ranking, calibration and decision-threshold metrics for the positive class on held-out rows."""

import math

import numpy as np

from ...core.arrays import Floats, sum_by_index
from ...data.standard_errors import Z_95
from ...metadata.evaluation import ProbabilityBin, ProportionEstimate, RankingResult
from ...metadata.metric import get_metric
from .predictions import LabelSet, PredictionGroups
from .scorer import Score

THRESHOLD_METRICS = ("flagged", "recall", "precision")
_GAINS_STEPS = 50
_TOP_DECILE_STEP = _GAINS_STEPS // 10
# The bin edges of the calibration table, as multiples of the positive class's base rate.
_CALIBRATION_EDGES = (0.25, 0.5, 1, 2, 4)


def compute_ranking_result(
    score: Score, fold_groups: list[PredictionGroups], labels: LabelSet, auc: float
) -> RankingResult:
    """Summarize how well the positive class is ranked. The rows must have both classes."""
    index = labels.positive_index
    folds = [
        (groups.probabilities[:, index], groups.weights[:, index], groups.weights.sum(axis=1))
        for groups in fold_groups
    ]
    probability, positives, weight = map(np.concatenate, zip(*folds, strict=True))
    rate, margin = positives.sum() / weight.sum(), Z_95 * compute_auc_error(auc, score)
    gains = sum(_compute_gains(*fold) for fold in folds) / positives.sum()
    bin_index = np.searchsorted(rate * np.array(_CALIBRATION_EDGES), probability)
    totals = (
        sum_by_index(bin_index, values, len(_CALIBRATION_EDGES) + 1)[::-1].tolist()
        for values in (weight, probability * weight, positives)
    )
    results = (get_metric(name).compute_result(score) for name in THRESHOLD_METRICS)
    return RankingResult(
        positive=labels.classes[index],
        rate=float(rate),
        auc=auc,
        auc_interval=[max(0.0, auc - margin), min(1.0, auc + margin)],
        caught_in_top_tenth=float(gains[_TOP_DECILE_STEP]),
        gains=gains.round(4).tolist(),
        calibration=[
            ProbabilityBin(
                share=bin_weight / float(weight.sum()),
                predicted=expected / bin_weight,
                actual=actual / bin_weight,
            )
            for bin_weight, expected, actual in zip(*totals, strict=True)
            if bin_weight
        ],
        **{
            result.metric.name: ProportionEstimate(share=result.value, interval=result.interval)
            for result in results
            if result.interval
        },
    )


def _compute_gains(probability: Floats, positives: Floats, weight: Floats) -> Floats:
    """Return the gains curve: cumulative positive weight at even steps. Ties are prorated."""
    _, rank = np.unique(-probability.round(12), return_inverse=True)
    weight, positives = (
        np.append(0, np.bincount(rank, values).cumsum()) for values in (weight, positives)
    )
    return np.interp(np.linspace(0, weight[-1], _GAINS_STEPS + 1), weight, positives)


def compute_auc_error(auc: float, score: Score) -> float:
    """Return the standard error of Hanley and McNeil (1982). There must be a positive class."""
    recall = score.moments["recall", False]
    negative_count = score.moments["flagged", False].row_count - recall.row_count
    positives = min(recall.row_count, float(recall.compute_effective_size()))
    negatives = negative_count * positives / recall.row_count
    covariance_terms = (positives - 1) * (auc / (2 - auc) - auc**2) + (negatives - 1) * (
        2 * auc**2 / (1 + auc) - auc**2
    )
    return math.sqrt(max(0.0, auc * (1 - auc) + covariance_terms) / (positives * negatives))
