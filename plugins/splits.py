"""`Splits`: the statistics of candidate splits that a criterion scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..model.core.arrays import Flags, Floats, Ints, sum_by_index
from ..model.core.errors import TargetTypeError
from ..model.core.threads import lazy
from ..model.statistics.split_scores import compute_between_variance, compute_conditional_entropy
from ..model.statistics.target_statistics import MOMENT_COUNT, RegressionStatistics

_TINY = 1e-300  # replaces 0 in a divisor or logarithm whose result is multiplied by 0


def shares(weights: Floats) -> Floats:
    """Normalize `weights` to sum to 1 along the last axis; all zero where the total is zero."""
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), _TINY)


def entropy(weights: Floats) -> Floats:
    """Return the entropy in bits along the last axis; zero where the total weight is zero."""
    total = weights.sum(axis=-1)
    return (_compute_xlogx(total) - _compute_xlogx(weights).sum(axis=-1)) / np.maximum(total, _TINY)


def _compute_xlogx(weights: Floats) -> Floats:
    terms = np.asarray(np.maximum(weights, _TINY))
    return np.multiply(np.log2(terms, out=terms), weights, out=terms)


@dataclass(frozen=True, eq=False)
class Splits:
    """A batch of candidate splits of one or more nodes. Every member handles empty branches."""

    statistics: Floats
    """(candidates, branches, statistics).

    A candidate with fewer branches is padded with empty ones.

    These are the `counts` or, for a numeric target, the moments that give `means` and `variances`.
    """
    column: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    """(candidates,): the index in `columns` of each candidate's column."""
    columns: tuple[str, ...] = ("column",)
    """The names of all the table's attributes."""
    node: Ints | None = None
    """(candidates,): each candidate's node index, ascending from 0. None means one node each."""
    alternatives: Ints | None = None
    """(candidates,), in `rank` only: how many thresholds or groupings each was selected from."""
    row_weights: Floats | None = None
    """(classes,), in `rank` only, under sampling weights: the mean weight of each class's rows."""
    classes: tuple[str, ...] = ()
    """The names along the last axis of `counts`."""
    depth: int = 0
    """The depth of the nodes, which are all on one level; 0 at the root."""
    path_columns: Flags | None = None
    """(nodes, columns): mask of the columns on each node's path. None if there are none."""
    statistics_by: Floats = field(default_factory=lambda: np.empty((0, 0, 0, MOMENT_COUNT)))
    """(candidates, branches, `by_values`, statistics): `statistics` grouped by the `by` column."""
    by_values: tuple[str, ...] = ()
    """The values of the `by` column. If it has missing cells, the last is "" and represents them.
    """
    centre: float | None = None
    """For a numeric target: the offset that is subtracted from its values before summing."""

    def __len__(self) -> int:
        return len(self.statistics)

    @property
    def is_amount(self) -> bool:
        """Whether the target is numeric (regression)."""
        return self.centre is not None

    @lazy
    def used(self) -> Flags:
        """(candidates,): whether the candidate's column is already tested on the node's path."""
        if self.path_columns is None:
            return np.zeros(len(self), bool)
        return self.path_columns[
            np.arange(len(self)) if self.node is None else self.node, self.column
        ]

    @lazy
    def sizes(self) -> Floats:
        """(candidates, branches): each branch's weight."""
        return self._compute_weights(self.statistics)

    @lazy
    def sizes_by(self) -> Floats:
        """(candidates, branches, `by_values`): `sizes` grouped by the `by` column."""
        return self._compute_weights(self.statistics_by)

    def _compute_weights(self, statistics: Floats) -> Floats:
        return (
            RegressionStatistics(statistics).weight if self.is_amount else statistics.sum(axis=-1)
        )

    @lazy
    def total(self) -> Floats:
        """(candidates,): the node's weight."""
        return self.sizes.sum(axis=1)

    @lazy
    def branch_shares(self) -> Floats:
        """(candidates, branches): each branch's fraction of the node's weight."""
        return shares(self.sizes)

    def format_candidate(self, candidate: int) -> str:
        """Format the statistics of `candidate` for an error message."""
        names = ("sizes", "means", "variances") if self.is_amount else ("counts",)
        return ", ".join(f"the {name} {getattr(self, name)[candidate].tolist()}" for name in names)

    def by_column(self, values: Mapping[str, float], default: float = 0.0) -> Floats:
        """(candidates,): the entry of `values` for each candidate's column name, or `default`."""
        column_values = np.array([values.get(name, default) for name in self.columns], np.float64)
        return np.broadcast_to(column_values[self.column], len(self))

    def node_mean(self, values: Floats, where: Flags) -> Floats:
        """(candidates,): the mean of `values` over the node's candidates selected by `where`."""
        node = np.arange(len(self)) if self.node is None else self.node
        node_count = int(node[-1]) + 1
        totals = sum_by_index(node[where], values[where], node_count)
        return (totals / np.maximum(sum_by_index(node[where], None, node_count), 1))[node]

    # Classification

    @property
    def counts(self) -> Floats:
        """(candidates, branches, classes): each class's weight in each branch."""
        return self._require_class_counts(self.statistics)

    @property
    def counts_by(self) -> Floats:
        """(candidates, branches, `by_values`, classes): `counts` grouped by the `by` column."""
        return self._require_class_counts(self.statistics_by)

    def _require_class_counts(self, statistics: Floats) -> Floats:
        if self.is_amount:
            raise TargetTypeError(
                "the target is a number, so there are no class counts, nor the proportions, "
                "entropy or gain derived from them. Read `splits.means` and `splits.variances`, "
                "or give the target `cuts` in load."
            )
        return statistics

    @lazy
    def parent(self) -> Floats:
        """(candidates, classes): the node's class weights."""
        return self.counts.sum(axis=1)

    @lazy
    def shares(self) -> Floats:
        """(candidates, branches, classes): each class's fraction of its branch's weight."""
        return self.counts / np.maximum(self.sizes, _TINY)[:, :, None]

    @lazy
    def entropy(self) -> Floats:
        """(candidates, branches): each branch's entropy in bits."""
        return entropy(self.counts)

    @lazy
    def parent_entropy(self) -> Floats:
        """(candidates,): the node's entropy in bits."""
        if self.node is None:
            return entropy(self.parent)
        first_candidates = np.searchsorted(self.node, np.arange(self.node[-1] + 1))
        return compute_conditional_entropy(
            self.counts[first_candidates].sum(axis=1, keepdims=True)
        ).take(self.node)

    @lazy
    def gain(self) -> Floats:
        """(candidates,): information gain in bits."""
        return self.parent_entropy - compute_conditional_entropy(self.counts)

    # Regression. An empty branch has its node's mean and zero variance.

    @lazy
    def means(self) -> Floats:
        """(candidates, branches): each branch's weighted mean."""
        return self._compute_means(self.statistics, self.parent_mean[:, None])

    @lazy
    def variances(self) -> Floats:
        """(candidates, branches): the weighted mean of the squared distances from `means`."""
        return self._require_regression_statistics(self.statistics).variance

    @lazy
    def means_by(self) -> Floats:
        """(candidates, branches, `by_values`). A value with no rows has its branch's mean."""
        return self._compute_means(self.statistics_by, self.means[:, :, None])

    @lazy
    def variances_by(self) -> Floats:
        """(candidates, branches, `by_values`): `variances` grouped by the `by` column."""
        return self._require_regression_statistics(self.statistics_by).variance

    @lazy
    def parent_mean(self) -> Floats:
        """(candidates,): the node's mean."""
        return self._compute_means(self.statistics.sum(axis=1), np.zeros(1))

    @lazy
    def parent_variance(self) -> Floats:
        """(candidates,): the node's variance."""
        return self._require_regression_statistics(self.statistics.sum(axis=1)).variance

    @lazy
    def variance_fall(self) -> Floats:
        """(candidates,): the node's variance minus the weighted mean of its branches' variances."""
        return compute_between_variance(
            self._require_regression_statistics(self.statistics).statistics
        )

    def _compute_means(self, statistics: Floats, default: Floats) -> Floats:
        moments = self._require_regression_statistics(statistics)
        return np.where(moments.weight > 0, moments.mean + (self.centre or 0.0), default)

    def _require_regression_statistics(self, statistics: Floats) -> RegressionStatistics:
        if not self.is_amount:
            raise TargetTypeError(
                "the target has classes, so there are no means or variances. Read `splits.counts`, "
                "or give the target the kind `number` in the `columns` of load."
            )
        return RegressionStatistics(statistics)
