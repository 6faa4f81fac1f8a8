"""Split diagnostics: the score of every column at a node, so that a user can verify the split."""

import math
from typing import Any

import numpy as np

from ....model.core.arrays import Floats, is_at_least
from .histograms import Histograms
from .splitter import FeatureBestSplits, NodeBestSplits, Splitter, build_multiway_counts

_MAX_LISTED_FEATURES = 100  # Per node; a wider table lists only its best.


def build_split_diagnostics(
    splitter: Splitter,
    histograms: Histograms,
    best: FeatureBestSplits,
    ranks: Floats,
    splits: NodeBestSplits,
    node_count: int,
) -> dict[int, list[dict[str, Any]]]:
    """Return one entry per feature for each node that splits, among the batch's first `node_count`.

    `score` is the criterion's score of the feature's best candidate, and `rank` is the value by
    which features compete; None means rejected. A constant feature has a score but no split.
    """
    features, unit = splitter.features, splitter.target.score_unit
    diagnostics = {}
    for node, split_feature in zip(splits.node.tolist(), splits.feature.tolist(), strict=True):
        if node >= node_count:
            break
        first = node * len(features)
        node_range = slice(*np.searchsorted(best.segment, [first, first + len(features)]))
        score, rank = np.full((2, len(features)), -np.inf)
        score[best.segment[node_range] - first], rank[best.segment[node_range] - first] = (
            best.score[node_range],
            ranks[node_range],
        )
        is_constant = np.diff(histograms.start[first : first + len(features) + 1]) == 1
        if is_constant.any():
            segments = first + np.flatnonzero(is_constant)
            score[is_constant] = splitter.score_constant_features(
                build_multiway_counts(histograms, segments), segments
            )
        outcome = np.select(
            [np.arange(len(features)) == split_feature, is_constant, score == -np.inf,
             rank == -np.inf,
             is_at_least(rank / unit, min(rank.max() / unit, np.finfo(float).max))],
            ["chosen", "one value", "no split", "refused", "tied"],
            "",
        )  # fmt: skip
        diagnostics[node] = [
            {
                "column": features.items[feature].column.name,
                "tag": features.items[feature].tag,
                "score": _round_score(score[feature], unit),
                "rank": _round_score(rank[feature], unit),
                "outcome": str(outcome[feature]),
            }
            for feature in np.sort(np.argsort(-rank, kind="stable")[:_MAX_LISTED_FEATURES]).tolist()
        ]
    return diagnostics


def _round_score(score: Any, unit: float) -> float | None:
    # The last digits depend on the summation order and on the processor's logarithm.
    if not np.isfinite(score):
        return None
    decimals = 10 - math.floor(math.log10(unit if unit == 1 else max(unit, abs(score))))
    return round(float(score), decimals) + 0.0
