"""A decision tree as flat arrays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..core.arrays import Flags, Floats, Ints, find_argmax, is_at_least
from ..data.column import Column
from ..data.condition import Condition, add_condition
from ..data.task import BaseTask
from ..data.transforms import FittedTransform
from ..statistics.rounding import round_to_steps
from ..statistics.target_statistics import RegressionStatistics


@dataclass(frozen=True, eq=False, repr=False)
class TreeArrays:
    """A tree in breadth-first order: node 0 is the root, and siblings are adjacent.

    The modules that print and store a tree take this class. `Tree` exposes them as methods.
    """

    columns: tuple[Column, ...]
    target: Column
    classes: tuple[str, ...]
    """Empty for a numeric target."""
    parent: Ints
    """-1 for the root."""
    statistics: Floats
    """(nodes, statistics): the `counts` or, for a numeric target, the `sums`."""
    rows: Floats
    """Row counts including repeats. They differ from `weights` under sampling weights."""
    branch_ids: Ints
    decode_branch: Callable[[int], Condition]
    """Builds the condition for a branch id on demand, since pruning discards most branches."""
    weighted: bool = False
    notes: Mapping[str, Any] = field(default_factory=dict)
    row_weights: Floats | None = None
    """Under sampling weights, the mean row weight of each class. Not stored in a model file."""
    transforms: tuple[FittedTransform, ...] = ()
    """The transforms that produce `columns` from the source's columns, in order."""

    def __len__(self) -> int:
        return len(self.parent)

    @property
    def task(self) -> BaseTask:
        return self.target.task

    @property
    def counts(self) -> Floats:
        """(nodes, classes): the weight of each original class."""
        return self.task.get_class_counts(self.statistics)

    @property
    def regression_statistics(self) -> RegressionStatistics:
        """Each node's sums of the clipped target values."""
        return self.task.get_moments(self.statistics)

    @cached_property
    def weights(self) -> Floats:
        return self.task.compute_weights(self.statistics)

    @cached_property
    def means(self) -> Floats:
        """Each node's mean target value. An empty node has its parent's."""
        means = self.target.centre + self.fill_from_parents(self.regression_statistics.mean)
        # Round to 1e-9 standard deviations, so that the summation order has no effect.
        return np.array(
            round_to_steps(means, np.sqrt(self.fill_from_parents(self.variances)) * 1e-9)
        )

    @cached_property
    def variances(self) -> Floats:
        return self.regression_statistics.variance

    def fill_from_parents(self, values: Any) -> Any:
        """Return `values`, in which each node without rows has its parent's value."""
        return np.where(self.weights > 0, values, values[np.maximum(self.parent, 0)])

    def condition(self, node: int) -> Condition:
        """Return the condition on the branch from the parent of `node` to `node`."""
        return self.decode_branch(int(self.branch_ids[node]))

    @cached_property
    def first_child(self) -> Ints:
        """Node n's children are `first_child[n]:first_child[n + 1]`."""
        return np.searchsorted(self.parent, np.arange(len(self) + 1))

    @property
    def is_leaf(self) -> Flags:
        return np.diff(self.first_child) == 0

    def children(self, node: int) -> range:
        return range(self.first_child[node], self.first_child[node + 1])

    @cached_property
    def depth(self) -> Ints:
        """The number of conditions on the path to each node."""
        sizes = [level.stop - level.start for level in self.levels]
        return np.arange(len(sizes)).repeat(sizes)

    @cached_property
    def majority(self) -> Ints:
        """The index in `classes` of each node's majority class. An empty node has its parent's."""
        return self.fill_from_parents(find_argmax(self.counts))

    def errors(self, statistics: Floats) -> Floats:
        """Return each node's misclassified weight as a leaf, for rows with these `statistics`.

        For regression, return their squared error around the node's mean.
        """
        return self.task.compute_tree_errors(self, statistics)

    @cached_property
    def levels(self) -> list[slice]:
        levels = [slice(0, 1)]
        while levels[-1].stop < len(self):
            levels.append(slice(levels[-1].stop, int(self.first_child[levels[-1].stop])))
        return levels

    def walk(self) -> Iterator[int]:
        """Yield the nodes in preorder."""
        first_child, stack = self.first_child.tolist(), [0]
        while stack:
            node = stack.pop()
            yield node
            stack += range(first_child[node + 1] - 1, first_child[node] - 1, -1)

    def list_leaves(self) -> list[int]:
        """Return the leaves in preorder, which is the order of their rules."""
        is_leaf = self.is_leaf.tolist()
        return [node for node in self.walk() if is_leaf[node]]

    def build_paths(self) -> list[tuple[Condition, ...]]:
        """Return the merged conditions on the path to each node."""
        paths: list[tuple[Condition, ...]] = [()]
        for node, parent in enumerate(self.parent[1:].tolist(), 1):
            paths.append(add_condition(paths[parent], self.condition(node)))
        return paths

    def cheapest_pruning(
        self, as_leaf: Floats, as_split: Floats | None = None, bonus: float = 0.0
    ) -> tuple[Flags, float]:
        """Return a mask of the nodes to make leaves, and the cost of the pruned tree.

        `as_leaf` and `as_split` are each node's own cost in that role. A node becomes a leaf if it
        then costs at most `bonus` more than its subtree.
        """
        is_leaf = self.is_leaf
        subtree_cost = np.zeros(len(self)) if as_split is None else as_split.astype(float)
        for level in reversed(self.levels):
            is_leaf[level] |= is_at_least(subtree_cost[level] + bonus, as_leaf[level])
            subtree_cost[level] = np.where(is_leaf[level], as_leaf[level], subtree_cost[level])
            if level.start:
                np.add.at(subtree_cost, self.parent[level], subtree_cost[level])
        return is_leaf, float(subtree_cost[0])

    def pruned(self, stop: Flags) -> Self:
        """Return a new tree in which the nodes marked in `stop` are leaves."""
        is_retained = np.ones(len(self), bool)
        for level in self.levels[1:]:
            parents = self.parent[level]
            is_retained[level] = is_retained[parents] & ~stop[parents]
        parent = (np.cumsum(is_retained) - 1)[self.parent[is_retained]]
        parent[0] = -1
        return replace(
            self,
            parent=parent,
            statistics=self.statistics[is_retained],
            rows=self.rows[is_retained],
            branch_ids=self.branch_ids[is_retained],
        )
