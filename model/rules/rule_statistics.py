"""Reconstruct the statistics of a model's training rows from the summaries in its rules."""

import numpy as np

from ..core.arrays import Floats
from ..statistics.target_statistics import RegressionStatistics
from .base_rule_set import BaseRuleSet


def compute_rule_statistics(rules: BaseRuleSet, offset: float) -> RegressionStatistics:
    """Return each rule's regression statistics, relative to `offset`.

    A tree's final default rule gets zeros.
    """
    summaries = [(rule.support, *(rule.spread or (0, 0))[:2]) for rule in rules.rules]
    weight, mean, deviation = np.array(summaries, np.float64).T
    if rules.closes_tree:
        weight[-1] = 0
    mean = mean - offset
    return RegressionStatistics(
        np.column_stack([weight, weight * mean, weight * (deviation**2 + mean**2)])
    )


def compute_target_mean_and_deviation(rules: BaseRuleSet) -> tuple[float, float]:
    """Return the mean and standard deviation of a numeric target over all of a model's rows."""
    # Any rule's mean is close enough to the others to keep the squares precise.
    offset = last_summary.mean if (last_summary := rules.default_rule.spread) else 0.0
    overall = RegressionStatistics(
        rules.form.compute_overall(compute_rule_statistics(rules, offset).statistics)
    )
    return offset + float(overall.mean), float(np.sqrt(overall.variance))


def list_leaf_nodes(rules: BaseRuleSet) -> list[int]:
    """Return the tree node of each rule. The last rule maps to the root."""
    assert rules.tree is not None
    return [*rules.tree.list_leaves(), 0][: len(rules)]


def sum_by_node(rules: BaseRuleSet, by_rule: Floats) -> Floats:
    """Aggregate the leaves' (rules, statistics) array `by_rule` into one row per tree node."""
    tree = rules.tree
    assert tree is not None
    totals = np.zeros((len(tree), by_rule.shape[1]))
    totals[list_leaf_nodes(rules)] = by_rule
    for level in tree.levels[:0:-1]:
        np.add.at(totals, tree.parent[level], totals[level])
    return totals
