"""A method's metrics on each fold, and their means, deviations and standard errors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...model import RuleSet
from ...model.evaluation.scoring.scorer import Scorer
from ...model.metadata.comparison import SIZE_FIELDS, get_statistic_field
from ...model.metadata.evaluation import ValidationMethod
from ...model.metadata.metric import BaseMetric
from ..validation.fold_results import FoldResult, pool_scores

FoldRecord = dict[str, Any]
"""A line of the `per_fold` file."""


def build_fold_record(
    result: FoldResult, rules: RuleSet, metrics: Sequence[BaseMetric]
) -> FoldRecord:
    tree = rules.tree
    max_conditions = max(len(rule.conditions) for rule in rules.rules)
    return {
        "rows": result.score.row_count,
        **{metric.name: metric.compute_fold_value(result.score) for metric in metrics},
        "rules": result.rule_count - rules.closes_tree,
        "conditions": result.condition_count,
        "depth": max_conditions if tree is None else len(tree.levels) - 1,
        "leaves": None if tree is None else int(tree.is_leaf.sum()),
        "nodes": None if tree is None else len(tree),
    }


class MethodFolds:
    """One method's results on the folds of one data set."""

    def __init__(
        self,
        labels: dict[str, str],
        scorer: Scorer[Any],
        metrics: Sequence[BaseMetric],
        validation: ValidationMethod,
        folds: Sequence[tuple[FoldResult, FoldRecord]],
    ) -> None:
        """`labels` has the names of the `dataset` and the `method`."""
        self.labels, self.scorer, self.validation = labels, scorer, validation
        self.results = [result for result, _ in folds]
        self.records = [labels | record for _, record in folds]
        self.pooled_score = pool_scores(self.results, validation)
        self.summary: dict[str, Any] = labels | {"fits": len(folds)}
        """The fields of its `MethodResult`, except the rank."""
        for metric in metrics:
            self.summary |= self._summarize_metric(metric)
        self.summary |= average_fields(self.records, SIZE_FIELDS)

    def _summarize_metric(self, metric: BaseMetric) -> dict[str, float | None]:
        values, repeat_count = (
            _list_known_values(self.records, metric.name),
            self.validation.repeat_count,
        )
        sd = float(np.std(values, ddof=1)) if len(values) > 1 else None
        is_holdout = len(self.records) < 2 * repeat_count
        se = metric.compute_standard_error(self.pooled_score) if is_holdout else None
        if se is None and sd is not None:
            # Repeats test the same rows again, so they do not reduce the standard error.
            se = sd / math.sqrt(max(len(values) / repeat_count, 1))
        return average_fields(self.records, [metric.name]) | {
            get_statistic_field(metric.name, "sd"): sd,
            get_statistic_field(metric.name, "se"): se,
        }


def average_fields(records: Sequence[Mapping[str, Any]], names: Iterable[str]) -> dict[str, Any]:
    """Return the mean of each field in `names`, over the records in which it is not None."""
    known = {name: _list_known_values(records, name) for name in names}
    return {name: float(np.mean(values)) if values else None for name, values in known.items()}


def _list_known_values(records: Sequence[Mapping[str, Any]], name: str) -> list[float]:
    return [record[name] for record in records if record[name] is not None]
