"""Rank a comparison's methods by one metric, choose among them, and test their differences."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...model.metadata.comparison import SIZE_FIELDS, Comparison, MethodResult, get_statistic_field
from ...model.metadata.metric import BaseMetric
from .fold_metrics import MethodFolds, average_fields
from .significance import (
    compute_ranks,
    run_corrected_t_test,
    run_friedman_test,
    run_paired_tests,
    run_wilcoxon_test,
)

# of the favoured input's condition count; a shorter input displaces it
_SHORTER_RATIO = 2 / 3


class MethodRanking:
    def __init__(
        self,
        grid: list[list[MethodFolds]],
        metric: BaseMetric,
        averaged_metrics: Sequence[BaseMetric],
    ) -> None:
        """`grid` has a list for each data set, with the same methods in each."""
        self.grid, self.metric = grid, metric
        self.names = [folds.labels["method"] for folds in grid[0]]
        baselines = (
            metric.compute_baseline(row[0].pooled_score) if metric.unit == "target" else 1.0
            for row in grid
        )
        self.scales = np.array(
            [[metric.definition.sign * abs(baseline or 1.0)] for baseline in baselines]
        )
        """(data sets, 1): divisors that make higher better, whatever the target's unit."""
        self.scores = (
            np.array([[folds.summary[metric.name] for folds in row] for row in grid]) / self.scales
        )
        self.ranks = np.array([compute_ranks(-row) for row in self.scores])
        summaries = [
            folds.summary | {"rank": rank}
            for row, ranks in zip(grid, self.ranks.tolist(), strict=True)
            for folds, rank in zip(row, ranks, strict=True)
        ]
        self.results = [MethodResult(**summary) for summary in summaries]
        fields = [*(averaged.name for averaged in averaged_metrics), *SIZE_FIELDS, "rank"]
        self.methods = [
            MethodResult(method=name, **average_fields(summaries[index :: len(self.names)], fields))
            for index, name in enumerate(self.names)
        ]
        self.best = min(
            range(len(self.names)),
            key=lambda i: (round(self.methods[i].rank, 9), *self._get_size(i)),
        )

    def _get_size(self, index: int) -> tuple[float, float]:
        return self.methods[index].conditions, self.methods[index].rules

    @property
    def standard_error(self) -> float | None:
        """That of the best method on the first data set."""
        return self.results[self.best].get_value(get_statistic_field(self.metric.name, "se"))

    def build_note(self) -> Comparison:
        """Return the note in which the best method is chosen, without tests."""
        is_standard = self.metric.name in self.grid[0][0].scorer.metric_names
        return Comparison(
            datasets=[row[0].labels["dataset"] for row in self.grid],
            metric=self.metric.name,
            definition=None if is_standard else self.metric.definition,
            choose="best" if len(self.grid) == 1 else "rank",
            best=self.names[self.best],
            chosen=self.names[self.best],
            results=self.results,
            methods=self.methods,
            tests=[],
            pooled=[
                result
                for row in self.grid
                for folds in row
                for result in folds.scorer.list_pooled_results(folds.pooled_score, **folds.labels)
            ],
        )

    def choose_shortest(self, note: Comparison, favour: str | None) -> Comparison:
        """Choose the shortest method within `note.within` standard errors of the best."""
        scores, error = self.scores[0], (self.standard_error or 0) / abs(self.scales.item(0))
        deficit = scores[self.best] - scores
        near_best = np.flatnonzero((deficit - note.within * error).round(9) <= 0).tolist()
        chosen = min(near_best, key=lambda i: (*self._get_size(i), -scores[i]))
        if self.metric.name == "brier" and favour in self.names:
            favoured = self.names.index(favour)
            is_similar_size = (
                self.methods[chosen].conditions
                >= _SHORTER_RATIO * self.methods[favoured].conditions
            )
            if favoured != chosen and is_similar_size and deficit[favoured] <= error:
                return note.replace(choose="favoured", chosen=favour)
        return note.replace(choose="shortest", chosen=self.names[chosen])

    def add_tests(self, note: Comparison, row_count: float) -> Comparison:
        """Test across data sets or, for a single data set of `row_count` rows, across its folds."""
        if len(self.names) < 2:
            return note
        if len(self.grid) > 1:
            tests = run_paired_tests(self.names, self.scores, run_wilcoxon_test)
            return note.replace(tests=tests, friedman=run_friedman_test(self.ranks))
        values, test_sizes = (
            np.array(
                [[record[name] for record in folds.records] for folds in self.grid[0]], np.float64
            )
            for name in (self.metric.name, "rows")
        )
        scores = values.T[~np.isnan(values).any(axis=0)] / self.scales
        if len(scores) < 2:
            return note
        test_size = float(test_sizes.mean())
        test = partial(run_corrected_t_test, test_to_training=test_size / (row_count - test_size))
        return note.replace(tests=run_paired_tests(self.names, scores, test))
