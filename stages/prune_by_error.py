"""The `prune-by-error` stage: C4.5's pessimistic subtree replacement, and a regression analogue."""

from statistics import NormalDist

import numpy as np
from pydantic import Field

from ..model import Table, Tree
from ..model.core.arrays import Flags, Floats, find_argmax, sum_by_index
from ..model.data.column import ColumnOptions
from ..model.data.effective_counts import compute_class_sample_sizes
from ..model.statistics.significance import (
    ColumnScreen,
    compare_class_counts,
    compute_threshold_penalty,
)
from ..pipeline import Context, Stage
from ..plugins import shares
from .decide import CostsOption, normalize_costs, resolve_cost_policy

# errors by which a leaf may exceed its subtree and still replace it, as in C4.5
_LEAF_TOLERANCE = 0.1
# The effective number of independent tests among a column's thresholds or groupings. Held-out R² on
# eight tables is flat from 16 to 64, and lower below 16.
_TESTS_PER_COLUMN = 32
_MAX_EXPONENT = 50  # makes a split's penalty prohibitive without overflow


class PruneByError(Stage):
    """Replace a subtree by a leaf where that is not expected to add errors on new rows."""

    name = "prune-by-error"
    takes = Tree
    gives = Tree
    steered_by = ("costs",)

    confidence: float = Field(0.25, gt=0, le=0.5, description="C4.5's CF; lower prunes more.")
    keep_significant: bool = Field(
        False,
        description="Keep a split whose branches clearly differ in their probabilities, even if it "
        "saves no errors. The form `tree` does.",
    )
    costs: CostsOption = None

    def check_target(self, target: ColumnOptions) -> str | None:
        return target.task.find_classes_error("`costs`") if self.costs else None

    def run(self, value: Tree, context: Context) -> Tree:
        if value.target.is_amount:
            row_counts = value.rows * compute_class_sample_sizes(context.table).effective_fraction
            scale, losses = (
                value.task.get_loss_unit(value),
                value.task.compute_losses(value.statistics),
            )
            split_penalty = compute_chance_reduction(value, row_counts, self.confidence) / scale
            return value.pruned(value.cheapest_pruning(losses / scale, split_penalty)[0])
        sizes = value.rows[:, None] / context.table.design_effect
        policy = resolve_cost_policy(context)
        costs = (
            normalize_costs(policy.compute_regrets(value.classes), value.counts[0])
            if policy
            else None
        )
        make_leaf = self._find_prunable_nodes(value, shares(value.counts) * sizes, costs)
        if value.row_weights is not None:
            # A class of low-weight rows saves little weight, so unweighted counts may also keep a
            # split.
            row_counts = shares(value.counts / value.row_weights) * sizes
            make_leaf &= self._find_prunable_nodes(value, row_counts, None)
        if self.keep_significant:
            make_leaf &= ~_find_significant_subtrees(value, context.table)
        return value.pruned(make_leaf)

    def _find_prunable_nodes(self, tree: Tree, class_counts: Floats, costs: Floats | None) -> Flags:
        """Return whether each node is as good a leaf as a subtree, given its `class_counts`."""
        if costs is None:
            sizes = class_counts.sum(axis=1)
            leaf_errors = compute_pessimistic_errors(
                sizes, sizes - class_counts.max(axis=1), self.confidence
            )
        else:
            leaf_errors = self._compute_pessimistic_costs(class_counts, costs)
        return tree.cheapest_pruning(leaf_errors, np.zeros(len(tree)), _LEAF_TOLERANCE)[0]

    def _compute_pessimistic_costs(self, class_counts: Floats, costs: Floats) -> Floats:
        """Return each node's cost as a leaf, including the extra errors of the upper bound."""
        class_costs = costs.T[find_argmax(-class_counts @ costs)]
        errors = (class_counts * (class_costs > 0)).sum(axis=1)
        extra_errors = (
            compute_pessimistic_errors(class_counts.sum(axis=1), errors, self.confidence) - errors
        )
        # The extra errors follow the classes of the observed errors or, if there are none, the
        # table's other classes.
        error_mix = shares((class_counts + shares(class_counts[:1])) * (class_costs > 0))
        return ((class_counts + extra_errors[:, None] * error_mix) * class_costs).sum(axis=1)


def _find_significant_subtrees(tree: Tree, table: Table) -> Flags:
    """Return whether each node's subtree has a split significant after search correction."""
    evidence = compute_class_sample_sizes(table)
    counts = (
        tree.counts * evidence.effective_sizes / np.where(evidence.weight > 0, evidence.weight, 1)
    )
    parent = tree.parent[1:]
    significance = compare_class_counts(counts[1:], np.maximum(counts[parent] - counts[1:], 0))
    required = ColumnScreen(len(tree.columns) or 1).compute_required_significance(1, len(tree))
    required += compute_threshold_penalty(np.inf, True)
    is_significant = np.zeros(len(tree), bool)
    is_significant[parent[significance.significance > required]] = True
    for level in reversed(tree.levels[1:]):
        is_significant[tree.parent[level][is_significant[level]]] = True
    return is_significant


def compute_chance_reduction(tree: Tree, sample_sizes: Floats, confidence: float) -> Floats:
    """Return the reduction in loss that each node's best split could show on pure noise.

    This is the critical value of a likelihood-ratio test of the branch means, with a Bonferroni
    correction of the level `confidence` over all candidate splits. `sample_sizes` are the nodes'
    effective row counts.
    """
    parent, node_count = tree.parent[1:], len(tree)
    residual = sum_by_index(parent, tree.task.compute_losses(tree.statistics[1:]), node_count)
    branch_counts = np.maximum(sum_by_index(parent[tree.weights[1:] > 0], None, node_count), 2)
    z = NormalDist().inv_cdf(confidence / (2 * _TESTS_PER_COLUMN * max(1, len(tree.columns))))
    critical = z * z + 2 * (
        branch_counts - 2
    )  # each further branch costs 2, as in Akaike's criterion
    degrees_of_freedom = np.maximum(sample_sizes - branch_counts, 0.5)
    return residual * np.expm1(np.minimum(critical / degrees_of_freedom, _MAX_EXPONENT))


def compute_pessimistic_errors(row_counts: Floats, errors: Floats, confidence: float) -> Floats:
    """Return the upper confidence limit of each leaf's error count.

    The limit is exact for 0 errors, Wilson's bound with a continuity correction for 1 or more, and
    linearly interpolated in between.
    """
    z = NormalDist().inv_cdf(1 - confidence)
    n = np.maximum(row_counts, 1e-12)
    corrected = np.minimum(np.maximum(errors, 1) + 0.5, n)
    wilson_bound = (
        n
        * (corrected + z * z / 2 + z * np.sqrt(corrected * (1 - corrected / n) + z * z / 4))
        / (n + z * z)
    )
    exact_bound = n * (1 - confidence ** (1 / n))
    return np.where(
        errors < 1, exact_bound + errors * (wilson_bound - exact_bound), wilson_bound
    ) * (row_counts > 0)
