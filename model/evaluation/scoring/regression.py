"""Score regression rules against a baseline that always predicts the training mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...core.arrays import Floats
from ...core.partitions import LocalPartitions, Partitions
from ...data.standard_errors import KeyedTotals, Moments, SamplingDesign
from ...data.table import Block, Table
from ...metadata.comparison import PooledResult
from ...metadata.evaluation import (
    BaseEvaluation,
    MeanBaseline,
    RegressionEvaluation,
    RegressionResult,
    RegressionRuleResult,
)
from ...metadata.metric import BaseMetric, get_metric
from ...rules.base_rule_set import BaseRuleSet
from ...statistics.rounding import METRIC_DIGITS, round_significant, round_to_steps
from ...statistics.target_statistics import RegressionStatistics
from ..calibration import compute_calibration_bins, sum_by_prediction
from ..regression_errors import MEAN_ABSOLUTE_ERROR, RELATIVE_RMSE, ErrorSample, ErrorStatistics
from .predictions import MatchedRows, Predictions
from .scorer import ROW_COUNT_DECIMALS, Score, Scorer

_ErrorSums = tuple[ErrorSample, KeyedTotals]


@dataclass(frozen=True, kw_only=True)
class RegressionScore(Score):
    errors: ErrorStatistics
    calibration_totals: KeyedTotals
    """Summed over all repeats."""

    @classmethod
    def pool_folds(cls, scores: Sequence[Any], repeat_count: int) -> Self:
        return replace(
            super().pool_folds(scores, repeat_count),
            errors=ErrorStatistics.average_repeats(
                [score.errors for score in scores], repeat_count
            ),
            calibration_totals=KeyedTotals.merge_totals(
                [score.calibration_totals for score in scores]
            ),
        )

    def _compute_effective_size(self) -> float:
        return round_significant(self.errors.effective_sample_size)


@dataclass(frozen=True, kw_only=True)
class RegressionScorer(Scorer[RegressionScore]):
    task_name, target_noun, target_predicate = "regression", "a number", "is a number"
    # Unlike the RMSE, R² does not scale with the spread of each fold's target values.
    metric_names = ("r2", "mae", "rmse")
    fallback_metric, fold_requirement = "rmse", "two different amounts"

    training_mean: float
    """The baseline's prediction."""
    target_offset: float
    """A value near the held-out targets, subtracted before summing to preserve precision."""

    @classmethod
    def from_table(
        cls, rules: BaseRuleSet, source: Table, extra_metrics: tuple[BaseMetric, ...] = ()
    ) -> Self:
        offset = source.target.centre
        mean = _compute_target_mean(source.blocks, offset)
        return cls(training_mean=mean, target_offset=offset, extra_metrics=extra_metrics)

    def refit_baseline(
        self, blocks: Partitions[Block], select_training: Callable[[Block], Block]
    ) -> Self:
        mean = _compute_target_mean(blocks.map_partitions(select_training), self.target_offset)
        return replace(self, training_mean=mean)

    def adapt_to_test_file(self, rules: BaseRuleSet, block: Block) -> Self:
        """The file's target values may be far from the training values."""
        offset = _compute_target_mean(LocalPartitions(block), float(block.amounts[0]))
        return replace(self, target_offset=offset)

    def _predict_rows(self, matched: MatchedRows) -> Predictions:
        return Predictions.from_values(matched)

    def _predict_baseline(self, rows: Predictions) -> Predictions:
        return replace(rows, predicted=np.full(len(rows.actual), self.training_mean))

    def _sum_predictions(self, rows: Predictions) -> _ErrorSums:
        sample = ErrorSample.from_predictions(
            rows.actual, rows.predicted, self.training_mean, rows.design, self.target_offset
        )
        return sample, sum_by_prediction(rows.actual, rows.predicted, rows.design)

    def _merge_sums(self, batches: Sequence[_ErrorSums]) -> _ErrorSums:
        samples, totals = zip(*batches, strict=True)
        return ErrorSample.merge_samples(samples), KeyedTotals.merge_totals(totals)

    def _build_score(
        self, moments: dict[tuple[str, bool], Moments], sums: _ErrorSums
    ) -> RegressionScore:
        errors = sums[0].compute_statistics()
        row_count = round(errors.row_count, ROW_COUNT_DECIMALS)
        return RegressionScore(
            row_count=row_count, moments=moments, errors=errors, calibration_totals=sums[1]
        )

    def summarize_errors(self, score: RegressionScore) -> RegressionResult:
        r2, mae, rmse = (get_metric(name).compute_result(score) for name in ("r2", "mae", "rmse"))
        [mean] = round_to_steps(np.array([self.training_mean]), rmse.baseline / 10**METRIC_DIGITS)
        return RegressionResult(
            r2=r2.value,
            r2_interval=r2.interval,
            mae=mae.value,
            mae_interval=mae.interval,
            rmse=rmse.value,
            rmse_interval=rmse.interval,
            relative_rmse=score.errors.compute_value(RELATIVE_RMSE),
            relative_rmse_interval=score.errors.compute_interval(RELATIVE_RMSE),
            baseline=MeanBaseline(mean=mean, r2=r2.baseline, mae=mae.baseline, rmse=rmse.baseline),
        )

    def build_evaluation(
        self, common: BaseEvaluation, score: RegressionScore
    ) -> RegressionEvaluation:
        bins = compute_calibration_bins(score.calibration_totals, score.repeat_count)
        return RegressionEvaluation(
            **dict(common), **dict(self.summarize_errors(score)), calibration=bins
        )

    def list_pooled_results(
        self, score: RegressionScore, dataset: str, method: str
    ) -> list[PooledResult]:
        return [PooledResult(dataset=dataset, method=method, **dict(self.summarize_errors(score)))]

    def compute_rule_results(self, matched: MatchedRows) -> list[RegressionRuleResult]:
        predicted = matched.rules.estimate_targets(matched.block, matched.matches)
        return [
            _summarize_rule_errors(number, matched.block.amounts[rows], predicted[rows], design)
            for number, (rows, design) in enumerate(matched.split_by_rule(), 1)
        ]

    @staticmethod
    def list_rule_outcomes(rules: BaseRuleSet) -> list[Any]:
        """Return the side of the mean on which each rule's prediction lies."""
        predictions = rules.estimates_by_rule[:, 0] - rules.estimates_by_rule[0, 0]
        weights = rules.counts[:, 0]
        return np.sign(predictions * weights.sum() - (predictions * weights).sum()).tolist()

    def compute_target_moments(
        self, rules: BaseRuleSet, statistics: Floats, tracked_class: str | None
    ) -> tuple[float, float]:
        moments = RegressionStatistics(statistics)
        return rules.target.centre + float(moments.mean), float(moments.variance)


def _compute_target_mean(blocks: Partitions[Block], offset: float) -> float:
    weight, total = np.sum(blocks.map(_sum_weights_and_targets, offset), axis=0).tolist()
    return offset + total / weight


def _sum_weights_and_targets(block: Block, offset: float) -> Floats:
    sample_weight = block.mass
    return np.array([sample_weight.sum(), (sample_weight * (block.amounts - offset)).sum()])


def _summarize_rule_errors(
    number: int, actual: Floats, predicted: Floats, design: SamplingDesign
) -> RegressionRuleResult:
    if not design.sample_weight.any():
        return RegressionRuleResult(id=number, rows=0.0)
    mean = float(np.average(actual - actual[0], weights=design.sample_weight) + actual[0])
    errors = ErrorSample.from_predictions(
        actual, predicted, mean, design, mean
    ).compute_statistics()
    return RegressionRuleResult(
        id=number,
        rows=round(errors.row_count, ROW_COUNT_DECIMALS),
        predicted=errors.mean_prediction,
        mean=errors.mean,
        interval=errors.mean_interval,
        mae=errors.compute_value(MEAN_ABSOLUTE_ERROR),
    )
