"""Compare new rules with the present (baseline) rules on the same rows.

This computes paired metric differences and counts the changed predictions. All statistics are
additive over partitions and folds.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints, sum_by_index
from ..data.standard_errors import Z_95, MeanSample, Moments
from ..data.table import Block
from ..metadata.baseline_comparison import (
    BaselineComparison,
    MetricComparison,
    PredictionChange,
    Verdict,
)
from ..metadata.metric import get_metric
from ..rules.base_rule_set import BaseRuleSet, MatchResult
from .scoring.predictions import ClassPredictions, LabelSet, MatchedRows, Predictions

_Gain = tuple[float, float]
"""An improvement in a metric, and its margin of error."""
_Changes = tuple[list[tuple[str, str]], Ints, list[Any]]
"""Prediction pairs, each row's index among them, and its values for `PredictionChange.means`."""

# Discordant pseudo-rows, one in each direction. With these, a few rows that all favour one model
# get the result of an exact sign test.
_PSEUDO_ROW_COUNT = 2


class PairedStatistics(NamedTuple):
    """The additive statistics of a comparison on a batch of rows."""

    differences: dict[str, MeanSample]
    """By metric: each row's new value minus its present value."""
    present_totals: dict[str, float]
    """By metric: the weighted total of the present values."""
    changes: dict[tuple[str, str], Floats]
    """By pair of predictions: row count, weight, and the totals for `PredictionChange.means`."""

    @staticmethod
    def merge_batches(batches: Sequence["PairedStatistics"]) -> "PairedStatistics":
        names, changes = batches[0].present_totals, dict[tuple[str, str], Floats]()
        for pair, totals in (change for batch in batches for change in batch.changes.items()):
            changes[pair] = changes.get(pair, 0) + totals
        return PairedStatistics(
            {
                name: MeanSample.merge_samples([batch.differences[name] for batch in batches])
                for name in names
            },
            {name: sum(batch.present_totals[name] for batch in batches) for name in names},
            changes,
        )


class PairedComparator(ABC):
    """Compares two models of one task."""

    metric_names: Sequence[str]
    flagged_class: str | None = None
    """The class that is treated as positive in the metrics and the table of changes."""

    def __init__(  # noqa: B027
        self,
        new: BaseRuleSet,
        present: BaseRuleSet,
        classes: Sequence[str],
        default_positive: str | None,
    ) -> None:
        """`classes` are those of the rows. `default_positive` serves if neither model names one."""

    @abstractmethod
    def predict_outputs(self, rules: BaseRuleSet, matches: MatchResult) -> Floats | Ints:
        """Return each row's predicted value or outcome index. It needs no target."""

    @abstractmethod
    def _predict_pair(self, present: MatchedRows, new: MatchedRows) -> Sequence[Predictions]: ...

    @abstractmethod
    def _classify_changes(self, present: Any, new: Any) -> _Changes: ...

    @abstractmethod
    def _select_deciding_gains(self, gains: Mapping[str, _Gain]) -> list[_Gain]:
        """Return the gains that determine the verdict."""

    def compare_block(
        self, block: Block, present: BaseRuleSet, new: BaseRuleSet
    ) -> PairedStatistics:
        return self.compare_matches(
            MatchedRows.from_block(block, present), MatchedRows.from_block(block, new)
        )

    def compare_matches(self, present: MatchedRows, new: MatchedRows) -> PairedStatistics:
        """Compare two models' matches for the same block and design."""
        old_rows, new_rows = self._predict_pair(present, new)
        pairs, pair_ids, values = self._classify_changes(old_rows, new_rows)
        weight = new_rows.design.sample_weight
        terms = new_rows.design.repeats, weight, *(weight * value for value in values)
        totals = np.column_stack([sum_by_index(pair_ids, term, len(pairs)) for term in terms])
        statistics = PairedStatistics({}, {}, dict(zip(pairs, totals, strict=True)))
        for metric in map(get_metric, self.metric_names):
            old_values, subset = metric.compute_row_values(old_rows), metric.select_rows(new_rows)
            differences = 1.0 * metric.compute_row_values(new_rows) - old_values
            # Mask the other rows instead of selecting the subset, to copy no more arrays.
            design = new_rows.design._replace(
                repeats=new_rows.design.repeats * (1 if subset is None else subset)
            )
            statistics.differences[metric.name] = MeanSample.from_values(differences, design)
            statistics.present_totals[metric.name] = float(
                (old_values * design.sample_weight).sum()
            )
        return statistics

    def build_note(
        self, name: str, folds: Sequence[PairedStatistics], repeat_count: int = 1
    ) -> BaselineComparison:
        combined, measures, gains = PairedStatistics.merge_batches(folds), {}, {}
        for key, total in combined.present_totals.items():
            by_fold = [fold.differences[key].compute_moments() for fold in folds]
            moments, metric = Moments.average_repeats(by_fold, repeat_count), get_metric(key)
            if moments.weight:
                measures[key] = measure = _compare_metric(
                    metric, total / repeat_count / moments.weight, moments
                )
                low, high = measure.interval or (-math.inf, math.inf)
                gains[key] = (
                    (measure.new - measure.present) * metric.definition.sign,
                    (high - low) / 2,
                )
        weight = sum(totals[1] for totals in combined.changes.values())
        changes = [
            PredictionChange(
                present=present_outcome,
                new=new_outcome,
                rows=row_count / repeat_count,
                share=pair_weight / weight,
                means=[total / pair_weight for total in weighted_totals],
            )
            for (present_outcome, new_outcome), totals in sorted(combined.changes.items())
            for row_count, pair_weight, *weighted_totals in [totals.tolist()]
            if pair_weight
        ]
        verdict = _decide_verdict(self._select_deciding_gains(gains))
        return BaselineComparison(
            name=name, flagged=self.flagged_class, measures=measures, swaps=changes, verdict=verdict
        )


class ClassificationComparator(PairedComparator):
    def __init__(
        self,
        new: BaseRuleSet,
        present: BaseRuleSet,
        classes: Sequence[str],
        default_positive: str | None,
    ) -> None:
        classes = tuple(dict.fromkeys([*classes, *new.classes, *present.classes]))
        policy = new.policy or present.policy
        can_defer = any(len(rules.outcomes) > len(rules.classes) for rules in (new, present))
        has_costs = policy and not policy.metric_target and (policy.losses or not can_defer)
        self.has_explicit_positive = bool(new.positive or present.positive)
        """Whether the class is rare or user-specified, so that accuracy alone cannot decide."""
        self.flagged_class = new.positive or present.positive or default_positive
        self.labels = LabelSet(classes, classes, self.flagged_class, policy if has_costs else None)
        flag_metrics = ["flagged", "recall", "false_alarms"] if self.flagged_class else []
        self.metric_names = ["accuracy", *flag_metrics, *(["cost"] if has_costs else [])]

    def predict_outputs(self, rules: BaseRuleSet, matches: MatchResult) -> Ints:
        return rules.decide_outcomes(matches)

    def _predict_pair(self, present: MatchedRows, new: MatchedRows) -> list[ClassPredictions]:
        labels, pair = self.labels.add_outcomes([present.rules, new.rules]), []
        for matched in (present, new):
            rows = ClassPredictions.from_matches(matched, labels)
            if matched.rules.stale:  # A deferred row is costed as if its class were the likeliest.
                rows = replace(
                    rows, group_ids=rows.actual, group_probabilities=np.eye(len(labels.classes))
                )
            pair.append(rows)
        return pair

    def _classify_changes(self, present: ClassPredictions, new: ClassPredictions) -> _Changes:
        names = new.labels.outcomes
        keys, pair_ids = np.unique(
            present.predicted * len(names) + new.predicted, return_inverse=True
        )
        pairs = [(names[key // len(names)], names[key % len(names)]) for key in keys.tolist()]
        return (
            pairs,
            pair_ids,
            [present.predicted == new.actual, new.predicted == new.actual, new.is_positive],
        )

    def _select_deciding_gains(self, gains: Mapping[str, _Gain]) -> list[_Gain]:
        if self.labels.policy:
            return [gains["cost"]]
        if not self.has_explicit_positive or not {"recall", "false_alarms"} <= gains.keys():
            return [gains["accuracy"]]
        # Flagging no rows gives high accuracy, and flagging many gives high recall. A real
        # improvement shows in both accuracy and recall minus false alarms.
        changes, margins = zip(gains["recall"], gains["false_alarms"], strict=True)
        return [gains["accuracy"], (sum(changes), math.hypot(*margins))]


class RegressionComparator(PairedComparator):
    metric_names = ("mae", "rmse")

    def predict_outputs(self, rules: BaseRuleSet, matches: MatchResult) -> Floats:
        return rules.compute_estimates(matches)[:, 0]

    def _predict_pair(self, present: MatchedRows, new: MatchedRows) -> list[Predictions]:
        return [Predictions.from_values(present), Predictions.from_values(new)]

    def _classify_changes(self, present: Predictions, new: Predictions) -> _Changes:
        direction = np.sign(new.predicted - present.predicted).astype(np.intp) + 1
        pairs = [("", name) for name in ("lower", "the same", "higher")]
        return pairs, direction, [present.predicted, new.predicted, new.actual]

    def _select_deciding_gains(self, gains: Mapping[str, _Gain]) -> list[_Gain]:
        return list(gains.values())


def _compare_metric(metric: Any, present: float, difference: Moments) -> MetricComparison:
    """`present` is the mean of the present model's row values, and `metric` is a `Metric`."""
    margin = None
    if difference.effective_unit_count >= 2:
        pseudo_rows = _PSEUDO_ROW_COUNT if metric.unit == "proportion" else 0
        margin = math.hypot(
            difference.margin, Z_95 * pseudo_rows**0.5 / difference.effective_unit_count
        )
    new = max(0.0, present + difference.total / difference.weight)
    present, new, margin = metric.convert_means(present, new, margin)
    interval = None if margin is None else [new - present - margin, new - present + margin]
    return MetricComparison(present=present, new=new, interval=interval)


def _decide_verdict(gains: list[tuple[float, float]]) -> Verdict:
    """Return "better" if one gain is significant and none is negative; "worse" is the reverse."""
    has_gain, has_loss = (any(sign * gain > margin for gain, margin in gains) for sign in (1, -1))
    if has_gain and all(gain >= 0 for gain, _ in gains):
        return "better"
    if has_loss and all(gain <= 0 for gain, _ in gains):
        return "worse"
    return "trade-off" if has_gain or has_loss else "unclear"
