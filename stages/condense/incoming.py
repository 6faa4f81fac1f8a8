"""The incoming rules as the baseline that a condensed list must match.

A tree always fits its training rows better than a short list does. It is therefore first pruned by
minimum description length, and counts as better only if it then has a shorter description length
than the list, conditions included, and makes clearly fewer errors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...model import RuleSet, Tree
from ...model.core.arrays import Flags, Floats, is_at_least
from ...model.data.condition import merge_conditions
from ...plugins import shares
from ..shared.list_thresholds import Conditions
from ..shared.search.codes import Codebook
from ..shared.search.missing_sides import find_side_conflicts
from .problem import compute_class_lengths

# The loss that a list may add for being short: two percentage points of accuracy or, with a rare
# class, a tenth of the errors of the best constant prediction. A short list is expected to add
# about half of that.
_MAX_ACCURACY_LOSS, _MAX_CONSTANT_LOSS_FRACTION = 0.02, 0.1
_MIN_LENGTH_MARGIN = 2.0  # Nats by which a description is clearly shorter: odds of 7 to 1.


@dataclass(frozen=True, eq=False)
class IncomingBaseline:
    rules: RuleSet
    codebook: Codebook
    class_weights: Floats
    """Each class's weight in the table."""
    effective_sizes: Floats
    """Each class's effective sample size."""
    regrets: Floats | None
    simplicity: float
    """At least 1. A higher value requests a shorter list, and so tolerates a larger loss."""

    def is_clearly_better(self, other: RuleSet) -> bool:
        """Return whether the pruned incoming rules beat `other` in loss and description length."""
        max_loss = self.compute_loss(other) - self.tolerance
        # A fast check that usually suffices.
        if self._compute_rule_losses(self._get_leaf_counts(self.rules.tree)).sum() >= max_loss:
            return False
        return (
            self.pruned_loss < max_loss
            and self._mdl_pruning[1] < self._compute_description_length(other) - _MIN_LENGTH_MARGIN
        )

    @cached_property
    def tolerance(self) -> float:
        weight = self.class_weights
        constant_loss = float(self._compute_rule_losses(weight[None])[0])
        return (
            min(_MAX_ACCURACY_LOSS * weight.sum(), _MAX_CONSTANT_LOSS_FRACTION * constant_loss)
            * self.simplicity
        )

    @property
    def pruned_loss(self) -> float:
        return float(self._compute_rule_losses(self._get_leaf_counts(self._mdl_pruning[0])).sum())

    def compute_loss(self, rules: RuleSet) -> float:
        return float(self._compute_rule_losses(rules.counts).sum())

    def is_worth_length(self, longer: RuleSet, shorter: RuleSet) -> bool:
        """Return whether the loss of `longer` is below that of `shorter` by over half the
        tolerance.
        """
        return self.compute_loss(longer) < self.compute_loss(shorter) - self.tolerance / 2

    def _compute_rule_losses(self, counts: Floats) -> Floats:
        """Return the misclassified weight, or the cost, of each rule's best prediction."""
        if self.regrets is None:
            return counts.sum(axis=1) - counts.max(axis=1)
        return (counts @ self.regrets).min(axis=1)

    def as_list(self, min_support: float, positive: int | None) -> list[Conditions] | None:
        """Return the rules as a first-match list without its ELSE.

        With `positive`, the list falls in that class's rate; that needs a tree, else return None.
        """
        tree = self._mdl_pruning[0]
        if tree is None:
            return (
                [rule.conditions for rule in self.rules.conditional_rules]
                if positive is None
                else None
            )
        # Also prune splits that save few errors, up to a quarter of the tolerance in total.
        split_cost = self.tolerance / 4 / len(tree)
        make_leaf, _ = tree.cheapest_pruning(
            self._compute_rule_losses(tree.counts), np.full(len(tree), split_cost)
        )
        tree = tree.pruned(make_leaf)
        has_support = is_at_least(tree.rows, min_support) & (tree.rows > 0)
        if positive is None:
            return self._clear_side_conflicts(_convert_tree_to_list(tree, has_support))
        rates, paths = shares(tree.counts)[:, positive], tree.build_paths()
        risky_leaves = np.flatnonzero(has_support & tree.is_leaf & (rates > rates[0]))
        order = np.lexsort((-tree.rows[risky_leaves], -rates[risky_leaves]))
        return self._clear_side_conflicts([paths[leaf] for leaf in risky_leaves[order]])

    def _clear_side_conflicts(self, rules: list[Conditions]) -> list[Conditions]:
        """Remove `or missing` from the thresholds that oppose an earlier rule's side."""
        sides = np.array([self.codebook.find_missing_sides(rule) for rule in rules])
        for feature in np.flatnonzero(sides.any(axis=0)).tolist():
            for index in np.flatnonzero(find_side_conflicts(sides[:, feature].tolist())).tolist():
                rules[index] = merge_conditions(
                    c._replace(or_missing=False) if self.codebook.find_feature(c) == feature else c
                    for c in rules[index]
                )
        return rules

    def _get_leaf_counts(self, tree: Tree | None) -> Floats:
        return self.rules.counts if tree is None else tree.counts[tree.is_leaf]

    @cached_property
    def _mdl_pruning(self) -> tuple[Tree | None, float]:
        """The tree, if any, pruned by minimum description length, and the rules' description
        length.
        """
        tree = self.rules.tree
        if tree is None:
            return None, self._compute_description_length(self.rules)
        paths, lengths = tree.build_paths(), np.zeros(len(tree))
        for node in np.flatnonzero(~tree.is_leaf).tolist():
            lengths[node] = self.codebook.compute_description_length(
                tree.condition(tree.first_child[node]), paths[node]
            )
        make_leaf, length = tree.cheapest_pruning(
            self._compute_class_lengths(tree.counts), self.simplicity * lengths
        )
        return tree.pruned(make_leaf), length

    def _compute_description_length(self, rules: RuleSet) -> float:
        condition_length = sum(
            self.codebook.compute_description_length(condition)
            for rule in rules.rules
            for condition in rule.conditions
        )
        return (
            float(self._compute_class_lengths(rules.counts).sum())
            + self.simplicity * condition_length
        )

    def _compute_class_lengths(self, counts: Floats) -> Floats:
        return compute_class_lengths(
            counts * self.effective_sizes / np.where(self.class_weights > 0, self.class_weights, 1)
        )


def _convert_tree_to_list(tree: Tree, has_support: Flags) -> list[Conditions]:
    """Return the supported leaves as rules, smaller branches first.

    A node's last branch omits its condition, since the earlier rules match its siblings' rows.
    """
    paths, first_child, rules = tree.build_paths(), tree.first_child.tolist(), []
    stack: list[tuple[int, frozenset[str]]] = [(0, frozenset())]
    while stack:
        node, needed_columns = stack.pop()
        children = sorted(
            range(first_child[node], first_child[node + 1]), key=lambda child: -tree.rows[child]
        )
        for child in children:
            column = tree.condition(child).column
            stack.append(
                (child, needed_columns if child == children[0] else needed_columns | {column})
            )
        if needed_columns and not children and has_support[node]:
            rules.append(
                tuple(condition for condition in paths[node] if condition.column in needed_columns)
            )
    return rules
