"""`Tree`, the public tree class, with methods to print, draw and route rows."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .core.arrays import Floats, Ints
from .data.table import Block, Table
from .reporting.drawing import render_tree_html
from .rules.base_rule_set import BaseRuleSet
from .rules.tree_arrays import TreeArrays
from .syntax.tree import format_tree


class Tree(TreeArrays):
    """A decision tree. docs/tables-and-trees.md lists what a plugin may use."""

    def __str__(self) -> str:
        return format_tree(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return render_tree_html(self)

    def route(self, data: Any) -> Ints:
        """Return the node at which each row ends: a leaf, or a node with no matching branch.

        `data` is a Table, a Block, or anything that `RuleSet.predict` accepts. A probabilistic row
        gets its most probable node, and a non-data row, such as a total, gets -1.
        """
        from .evaluation.prediction import apply_rules  # Arrow is slow to import

        if isinstance(data, Table | Block):
            block = data.gather_rows() if isinstance(data, Table) else data
            return self._to_node_indices(
                self._get_node_rules(data).matcher.match(block.cells, len(block))
            )
        batch = apply_rules(self._node_rules, data)
        nodes = np.full(len(batch.is_data_row), -1)
        nodes[batch.is_data_row] = self._to_node_indices(batch.matches)
        return nodes

    def _to_node_indices(self, matches: Any) -> Ints:
        return len(self) - 1 - matches.rule

    def tally(self, rows: Table | Block) -> Floats:
        """Return `statistics` computed from the fraction of `rows` that reaches each node."""
        rules = self._get_node_rules(rows)
        partials = (
            rows.blocks.map(_sum_block_by_rule, rules)
            if isinstance(rows, Table)
            else [_sum_block_by_rule(rows, rules)]
        )
        counts = np.sum(partials, axis=0)[::-1, :-1].copy()
        for level in reversed(self.levels[1:]):
            np.add.at(counts, self.parent[level], counts[level])
        return counts

    @cached_property
    def _node_rules(self) -> BaseRuleSet:
        """One rule per node, in reverse order, so that a row first matches its deepest node."""
        empty_rule = self.task.create_empty_rule(self.classes)
        rules = tuple(empty_rule._replace(conditions=path) for path in self.build_paths()[::-1])
        return BaseRuleSet(
            self.columns, self.target, self.classes, rules, transforms=self.transforms
        )

    def _get_node_rules(self, rows: Table | Block) -> BaseRuleSet:
        """Return `_node_rules` without the transforms that `rows` has had. A Block has had all."""
        applied_count = len(rows.transforms if isinstance(rows, Table) else self.transforms)
        rules = self._node_rules
        return (
            replace(rules, transforms=self.transforms[applied_count:]) if applied_count else rules
        )


def _sum_block_by_rule(block: Block, rules: BaseRuleSet) -> Floats:
    block = replace(block, cells=rules.apply_transforms(block.cells, len(block)))
    return rules.sum_by_rule(block.clip_target(rules.target))
