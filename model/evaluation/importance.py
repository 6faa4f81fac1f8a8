"""Compute column importance: each column's fraction of the model's impurity decrease."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..core.arrays import TOLERANCE, Floats, sum_by_index
from ..rules.base_rule_set import BaseRuleSet
from ..rules.tree_arrays import TreeArrays

ColumnGains = Iterator[tuple[str, float]]


def compute_weighted_gini(counts: Floats) -> Floats:
    """Return each node's Gini impurity times its weight, from (nodes, classes) `counts`."""
    sizes = counts.sum(axis=1)
    return sizes - (counts**2).sum(axis=1) / np.where(sizes > 0, sizes, 1)


def compute_importance(rules: BaseRuleSet) -> dict[str, float]:
    """Return each used column's fraction of the total gain, highest first; 0 with no gain."""
    gains = {column.name: 0.0 for column in rules.tested}
    for name, gain in rules.form.compute_gains(rules):
        if gain > 0:
            gains[name] = gains.get(name, 0.0) + gain
    total = sum(gains.values())
    scale = 1 / total if total > TOLERANCE * rules.counts.sum() else 0.0
    return {
        name: gains[name] * float(scale) for name in sorted(gains, key=lambda name: -gains[name])
    }


def compute_tree_gains(tree: TreeArrays, impurity: Floats) -> ColumnGains:
    gains = impurity - sum_by_index(tree.parent[1:], impurity[1:], len(tree))
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        yield tree.condition(tree.first_child[node]).column, float(gains[node])


def compute_list_gains(rules: BaseRuleSet, by_rule: Floats) -> ColumnGains:
    """Treat each rule as a split of the remaining rows into those that match it and the rest."""
    compute_impurity = rules.task.compute_impurity
    remaining_impurity = compute_impurity(np.cumsum(by_rule[::-1], axis=0)[::-1])
    return _distribute_to_columns(
        rules, remaining_impurity[:-1] - compute_impurity(by_rule[:-1]) - remaining_impurity[1:]
    )


def compute_additive_gains(rules: BaseRuleSet, totals: Floats, scale: float) -> ColumnGains:
    """Use each rule's contribution to the covariance of points and target (Pratt's measure).

    `totals` has the sum of the target over each rule's matching rows.
    """
    sizes, points = rules.counts.sum(axis=1), [rule.points for rule in rules.rules]
    excess = totals - sizes * totals[-1] / (sizes[-1] or 1)
    return _distribute_to_columns(rules, (excess * points)[:-1] * scale)


def _distribute_to_columns(rules: BaseRuleSet, rule_gains: Floats) -> ColumnGains:
    """Divide each rule's gain equally among the columns of its conditions."""
    column_gains = defaultdict[str, float](float)
    for rule, gain in zip(rules.conditional_rules, rule_gains.tolist(), strict=True):
        names = dict.fromkeys(condition.column for condition in rule.conditions)
        for name in names:
            column_gains[name] += gain / len(names)
    yield from column_gains.items()
