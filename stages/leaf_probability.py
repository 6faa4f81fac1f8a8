"""The `leaf-probability` stage: convert each leaf of a tree to a rule."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from ..model import Block, RuleSet, Table, Tree
from ..model.core.arrays import Flags, expand_segment_ids, is_at_least
from ..model.rules.condition_normalization import normalize_conditions
from ..model.rules.set_shrinkage import estimate_set_bias
from ..pipeline import Context, Stage


class LeafProbability(Stage):
    """Turn each leaf into a rule, with its classes' shares as probabilities, or its mean."""

    name = "leaf-probability"
    takes = Tree
    gives = RuleSet

    smoothing: float = Field(
        1,
        ge=0,
        description="Rows added to each rule, shared among the classes. 0 keeps the raw shares, "
        "with no correction for the luck of the search either. A mean is not smoothed.",
    )

    def supports_monotonic_constraints(self) -> bool:
        return False

    def run(self, value: Tree, context: Context) -> RuleSet:
        rules = self._build_rules(value, context.table)
        if len(context.table.decisions) and not context.refitting:
            _warn_on_opposite_majorities(rules, context)
        return rules

    def _build_rules(self, tree: Tree, table: Table) -> RuleSet:
        # One sequence, not a tuple per node: each live object costs garbage collection time.
        branches = list(map(tree.condition, range(1, len(tree))))
        [normalized] = normalize_conditions([branches], table)
        biases = estimate_set_bias([(), *zip(branches)], table.columns)
        tree = replace(
            tree,
            branch_ids=np.arange(len(tree)) - 1,
            decode_branch=normalized.__getitem__,
            notes={},
        )
        paths = tree.build_paths()
        is_leaf = tree.is_leaf.tolist()
        # The root is the final default rule, for rows that reach no leaf.
        nodes = np.array([*(node for node in tree.walk() if node and is_leaf[node]), 0])
        conditions = [paths[node] for node in nodes.tolist()]
        template = RuleSet(
            tree.columns, tree.target, tree.classes, (), self.smoothing, tree.weighted, tree
        )
        return tree.task.build_leaf_rules(template, conditions, nodes, table, biases)


def _warn_on_opposite_majorities(rules: RuleSet, context: Context) -> None:
    majorities = np.any(context.table.blocks.map(_find_majority_classes, rules), axis=0)
    mixed_rules = (np.flatnonzero(majorities.sum(axis=1) > 1) + 1).tolist()
    if mixed_rules:
        subject = (
            f"Rule {mixed_rules[0]} joins"
            if len(mixed_rules) == 1
            else f"Rules {str(mixed_rules)[1:-1]} join"
        )
        context.notice(
            f"{subject} groups of equal rows with opposite majorities, which substitution made "
            "look alike. Without consistency-substitute, the tree could tell them apart."
        )


def _find_majority_classes(block: Block, rules: RuleSet) -> Flags:
    """Return (rules, classes): whether the rule has a conflicting granule with that majority."""
    block = block[(block.target.cell_sizes > 1)[block.target.codes]]
    target = block.target
    cell = expand_segment_ids(target.offsets)
    is_majority = is_at_least(
        target.fractions, np.maximum.reduceat(target.fractions, target.offsets[:-1])[cell]
    )
    is_majority &= (np.bincount(cell[is_majority], minlength=len(target.cell_sizes)) == 1)[cell]
    majority_class = np.full(len(target.cell_sizes), len(rules.classes))
    majority_class[cell[is_majority]] = target.get_value_indices(rules.classes, 0, 0)[is_majority]
    row, rule, _ = rules.matcher.match(block.cells, len(block)).list_entries()
    has_majority = np.zeros((len(rules), len(rules.classes) + 1), bool)
    has_majority[rule, majority_class[target.codes[row]]] = True
    return has_majority[:, :-1]
