"""The task-independent interface by which `evaluate`, `compare` and `audit` score rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from ...core.arrays import Floats
from ...core.errors import format_names, quote_text
from ...core.partitions import Partitions
from ...data.standard_errors import MeanSample, Moments
from ...data.table import Block, Table
from ...data.task import BaseTask
from ...metadata.comparison import PooledResult
from ...metadata.evaluation import BaseEvaluation
from ...metadata.metric import BaseMetric
from ...rules.base_rule_set import BaseRuleSet, Rule
from .predictions import MatchedRows, Predictions

ROW_COUNT_DECIMALS = 9  # a probabilistic target's fractions sum to 1 only up to rounding
_TASK_REQUIREMENTS = {"classification": "classes", "regression": "a numeric target"}

_BatchSums = tuple[dict[tuple[str, bool], MeanSample], Any]
"""The samples for `Score.moments`, and the result of `Scorer._sum_predictions`."""


@dataclass(frozen=True, kw_only=True)
class Score(ABC):
    """The sums from which metrics are computed, for one fit or pooled over several."""

    row_count: float
    moments: dict[tuple[str, bool], Moments]
    """Keyed by the metric's name, and by whether the predictions are the baseline's."""
    repeat_count: int = 1

    @classmethod
    def pool_folds(cls, scores: Sequence[Any], repeat_count: int) -> Self:
        """Combine `scores`, which test each row `repeat_count` times."""
        moments = {
            key: Moments.average_repeats([score.moments[key] for score in scores], repeat_count)
            for key in scores[0].moments
        }
        row_count = sum(score.row_count for score in scores) / repeat_count
        return replace(scores[0], row_count=row_count, moments=moments, repeat_count=repeat_count)

    @property
    def effective_size(self) -> float:
        """The number of independent, unweighted rows that would give the same variance."""
        return min(self.row_count, round(self._compute_effective_size(), ROW_COUNT_DECIMALS))

    @abstractmethod
    def _compute_effective_size(self) -> float: ...


S = TypeVar("S", bound=Score)


@dataclass(frozen=True, kw_only=True)
class Scorer(ABC, Generic[S]):
    """Reduces predictions to a `Score`, and that to an evaluation, for one type of target."""

    task_name: ClassVar[str]
    """The task whose metrics it supports."""
    target_noun: ClassVar[str]
    """A phrase that follows "predicts"."""
    target_predicate: ClassVar[str]
    """A phrase that follows "the target"."""
    metric_names: ClassVar[tuple[str, ...]]
    """The metrics that need no `extra_metrics`. The first is the default of a comparison."""
    fallback_metric: ClassVar[str]
    """A metric that is defined on any rows."""
    fold_requirement: ClassVar[str]
    """A phrase for what a fold must contain for the other metrics to be defined."""

    extra_metrics: tuple[BaseMetric, ...] = ()
    """The metrics that a recipe names. Each is also computed for the baseline."""

    @classmethod
    @abstractmethod
    def from_table(
        cls, rules: BaseRuleSet, source: Table, extra_metrics: tuple[BaseMetric, ...] = ()
    ) -> Self:
        """Return a scorer for `rules`, which were learned from `source`, and for their refits."""

    @classmethod
    def find_metric_error(cls, metric: BaseMetric, task: BaseTask) -> str | None:
        """Return the reason why `metric` cannot measure `task`, which it scores, or None."""
        if {cls.task_name, task.name} & set(metric.tasks):
            return None
        required = (
            _TASK_REQUIREMENTS.get(name, f"the task {quote_text(name)}") for name in metric.tasks
        )
        return (
            f"the metric {quote_text(metric.name)} needs {' or '.join(required)}, and the target "
            f"{cls.target_predicate}. Choose from {format_names(cls.metric_names)}."
        )

    def find_missing_requirement(self, metric: BaseMetric) -> str | None:
        """Return a phrase for what the rules lack for `metric` to be defined, or None."""
        return "a target with classes" if metric.needs_positive or metric.needs_costs else None

    # Adapting to other rows

    def extend_outcomes(self, refits: Sequence[BaseRuleSet]) -> Self:
        """Return a scorer that can also score `refits`."""
        return self

    def refit_baseline(
        self, blocks: Partitions[Block], select_training: Callable[[Block], Block]
    ) -> Self:
        """Return a scorer whose baseline is fitted to the rows that `select_training` keeps."""
        return self

    @abstractmethod
    def adapt_to_test_file(self, rules: BaseRuleSet, block: Block) -> Self:
        """Return a scorer for a test file's `block`. Raise if `rules` do not suit its targets."""

    # Scoring

    def score_rows(self, rules: BaseRuleSet, held_out: Partitions[Block]) -> S:
        return self._create_score(held_out.map_reduce(self._merge_batches, self._sum_block, rules))

    def score_matches(self, matched: MatchedRows) -> S:
        return self._create_score(self._sum_matches(matched))

    def _sum_block(self, block: Block, rules: BaseRuleSet) -> _BatchSums:
        return self._sum_matches(MatchedRows.from_block(block, rules))

    def _sum_matches(self, matched: MatchedRows) -> _BatchSums:
        rows = self._predict_rows(matched)
        samples = {
            (metric.name, False): metric.create_sample(rows)
            for metric in (*self._list_sampled_metrics(), *self.extra_metrics)
        } | {
            (metric.name, True): metric.create_sample(self._predict_baseline(rows))
            for metric in self.extra_metrics
        }
        return {key: sample for key, sample in samples.items() if sample}, self._sum_predictions(
            rows
        )

    def _merge_batches(self, batches: list[_BatchSums]) -> _BatchSums:
        if len(batches) == 1:
            return batches[0]
        samples, sums = zip(*batches, strict=True)
        merged = {
            key: MeanSample.merge_samples([batch[key] for batch in samples]) for key in samples[0]
        }
        return merged, self._merge_sums(sums)

    def _create_score(self, batch: _BatchSums) -> S:
        samples, sums = batch
        return self._build_score(
            {key: sample.compute_moments() for key, sample in samples.items()}, sums
        )

    def _list_sampled_metrics(self) -> list[BaseMetric]:
        """Return the per-row metrics that every score has."""
        return []

    @abstractmethod
    def _predict_rows(self, matched: MatchedRows) -> Predictions: ...

    @abstractmethod
    def _predict_baseline(self, rows: Any) -> Predictions:
        """Return `rows` with the baseline's predictions."""

    @abstractmethod
    def _sum_predictions(self, rows: Any) -> Any:
        """Return the sums that are specific to this type of target."""

    @abstractmethod
    def _merge_sums(self, batches: Sequence[Any]) -> Any: ...

    @abstractmethod
    def _build_score(self, moments: dict[tuple[str, bool], Moments], sums: Any) -> S: ...

    # Results

    @abstractmethod
    def build_evaluation(self, common: BaseEvaluation, score: S) -> BaseEvaluation:
        """Return `common`, with the fields that are specific to this type of target."""

    def list_pooled_results(self, score: S, dataset: str, method: str) -> list[PooledResult]:
        """Return what a comparison shows of the metrics over all folds together."""
        return []

    @abstractmethod
    def compute_rule_results(self, matched: MatchedRows) -> list[Any]:
        """Return each rule's metrics on the rows that reach it."""

    @staticmethod
    @abstractmethod
    def list_rule_outcomes(rules: BaseRuleSet) -> list[Any]:
        """Return, for each rule of a list, what a refit's rule must share to count as the same."""

    def choose_tracked_class(self, rules: BaseRuleSet, rule: Rule, rated: str) -> str | None:
        """Return the class whose rate to track for `rule`, whose evidence is about `rated`."""
        return None

    @abstractmethod
    def compute_target_moments(
        self, rules: BaseRuleSet, statistics: Floats, tracked_class: str | None
    ) -> tuple[float, float]:
        """Return the mean and the variance of the tracked value, from a row of `sum_by_group`."""
