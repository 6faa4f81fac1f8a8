"""Grow a tree whose splits are significant, or lead to significant splits below them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....model import Block, Table, Tree
from ....model.core.arrays import Flags, Floats, sum_by_index
from .growth import GrowthResult
from .significance import SplitTester
from .targets import TreeTarget

_MAX_REGROWTHS = 8  # In addition to the first growth; most trees need none.

GrowFunction = Callable[[SplitTester], tuple[Tree, GrowthResult]]


class _Attempt(NamedTuple):
    pruned: Tree
    grown: Tree
    growth: GrowthResult
    shortfall: float
    """The sum of the shortfalls of the retained splits; at most 0."""
    used_features: set[int]
    unproven_features: set[int]
    """The features that are retained only because of the splits below them."""


def grow_significant_tree(
    grow: GrowFunction, table: Table, feature_count: int
) -> tuple[Tree, Tree, GrowthResult]:
    """Return the pruned tree, the same tree before pruning, and its `GrowthResult`.

    No split above an interaction is significant, so a noise feature is as likely to be chosen as
    one of the interacting ones. The tree is therefore regrown without the unproven features, and
    with each of them alone.
    """
    best = first = _grow_and_prune(grow, table, np.ones(feature_count, bool))
    is_proven = np.isin(np.arange(feature_count), [*first.used_features - first.unproven_features])
    unproven = sorted(first.unproven_features)[:_MAX_REGROWTHS]
    for feature in [-1, *unproven] if unproven else []:
        attempt = _grow_and_prune(grow, table, is_proven | (np.arange(feature_count) == feature))
        best = min(best, attempt, key=lambda candidate: candidate.shortfall)
    return best.pruned, best.grown, best.growth


def _grow_and_prune(grow: GrowFunction, table: Table, is_allowed: Flags) -> _Attempt:
    """Grow a tree, and retain the subtrees whose splits are jointly significant."""
    tester = SplitTester(is_allowed)
    tree, growth = grow(tester)
    if not growth.levels:
        return _Attempt(tree, tree, growth, 0.0, set(), set())
    splits, shortfall = np.flatnonzero(~tree.is_leaf), np.zeros(len(tree))
    feature = np.concatenate([routes.feature for routes, _ in growth.levels])
    net_significance = np.concatenate(growth.net_significance)
    shortfall[splits], is_proven = tester.compute_shortfall(feature, net_significance)
    make_leaf, total = tree.cheapest_pruning(np.zeros(len(tree)), shortfall)
    # Until a tree's conditions are normalised, a node's `branch` is its index in the grown tree.
    pruned = tree.pruned(make_leaf)
    if table.weighted and len(pruned) > 1:
        shortfall = shortfall[pruned.branch_ids] + _compute_weight_bias(
            pruned, table, growth.target
        )
        make_leaf, total = pruned.cheapest_pruning(
            np.zeros(len(pruned)), shortfall * ~pruned.is_leaf
        )
        pruned = pruned.pruned(make_leaf)
    is_retained = np.isin(splits, pruned.branch_ids[~pruned.is_leaf])
    used, unproven = (
        set(feature[mask].tolist()) for mask in (is_retained, is_retained & ~is_proven)
    )
    return _Attempt(pruned, tree, growth, total, used, unproven)


def _compute_weight_bias(tree: Tree, table: Table, target: TreeTarget) -> Floats:
    """Return, for each split, the part of its significance that is due to a few heavy rows.

    The grower assumes that every node has the whole table's effective sample size per unit of
    weight.
    """
    squared = replace(table, blocks=table.blocks.map_partitions(_square_weights))
    weight_columns = slice(1 if target.moment_count else None)
    weights, squares = tree.statistics[:, weight_columns], tree.tally(squared)[:, weight_columns]
    statistics = tree.statistics * target.scale
    effective = (weights**2 / np.maximum(squares, 1e-300)).sum(axis=1) / table.design_effect
    parent, child_statistics = tree.parent[1:], statistics[1:]
    assumed = child_statistics[:, weight_columns].sum(axis=1)
    # The variance of a difference is the sum of the sides' inverse sizes.
    assumed_variance, variance = (
        sum_by_index(parent, 1 / np.maximum(sizes, 1e-9), len(tree))
        for sizes in (assumed, effective[1:])
    )
    siblings = np.maximum(statistics[parent] - child_statistics, target.lower_bounds)
    significance = np.zeros(len(tree))
    np.maximum.at(
        significance, parent, target.task.compare_samples(child_statistics, siblings).significance
    )
    return significance * np.maximum(0, 1 - assumed_variance / np.maximum(variance, 1e-300))


def _square_weights(block: Block) -> Block:
    return block if block.weight is None else replace(block, weight=block.weight**2)
