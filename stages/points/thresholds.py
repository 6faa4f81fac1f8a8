"""Refine the thresholds of a points model from the search's bins to the table's raw values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...model import Block, Column, Condition, Table
from ...model.core.arrays import Floats
from ...model.rules.additive_matcher import AdditiveMatcher
from ..shared.list_thresholds import refine_thresholds
from .scorecard import WeightedRule

_MIN_EFFECT_SIZE = 1.0  # In standard deviations; a smaller step cannot be located within a bin.
_NEARBY_BINS = 8  # A threshold is refined on the rows of this many bins on either side.


def refine_rule_thresholds(
    rules: list[WeightedRule], table: Table, edges: Mapping[str, Floats], on_residuals: bool
) -> list[WeightedRule]:
    """Refine each threshold in the strongest rule that has it, and apply the result to all rules.

    Rules that become identical are merged. `edges` has the bin edges of the columns whose values
    the search did not fully resolve. If `on_residuals`, the other rules' points are subtracted from
    the target.
    """
    refined: dict[tuple[str, object], Condition] = {}
    # A single additive rule makes no prediction, so it has no error cost.
    no_costs = np.zeros((len(table.classes),) * 2)
    for rule in sorted(rules, key=lambda rule: -rule.effect_size):
        others = [other for other in rules if on_residuals and other is not rule]
        for index, condition in enumerate(
            rule.conditions if rule.effect_size >= _MIN_EFFECT_SIZE else ()
        ):
            if (
                condition.op in ("<=", ">")
                and condition.column in edges
                and _get_threshold_key(condition) not in refined
            ):
                column_edges = edges[condition.column]
                edge_indices = column_edges.searchsorted(condition.value) + np.array(
                    [0, 2 * _NEARBY_BINS + 1]
                )
                low, high = np.pad(
                    column_edges, _NEARBY_BINS + 1, constant_values=(-np.inf, np.inf)
                )[edge_indices]
                arguments = table.columns, table.target, rule, others, condition.column, low, high
                blocks = table.blocks.map_partitions(_select_nearby_rows, *arguments).persist()
                nearby = replace(table, blocks=blocks, target=table.target.replace(caps=None))
                [refined_rule] = refine_thresholds(
                    [rule.conditions], nearby, no_costs, {condition.column: column_edges}
                )
                refined[_get_threshold_key(condition)] = refined_rule[index]
    merged: dict[frozenset[Condition], WeightedRule] = {}
    for rule in rules:
        conditions = tuple(
            t._replace(value=refined.get(_get_threshold_key(t), t).value) for t in rule.conditions
        )
        duplicate = merged.get(
            frozenset(conditions), rule._replace(conditions=conditions, coefficient=0)
        )
        merged[frozenset(conditions)] = duplicate._replace(
            coefficient=duplicate.coefficient + rule.coefficient
        )
    return [rule for rule in merged.values() if rule.coefficient]


def _get_threshold_key(condition: Condition) -> tuple[str, object]:
    return condition.column, condition.value


def _select_nearby_rows(
    block: Block,
    columns: Sequence[Column],
    target: Column,
    rule: WeightedRule,
    others: list[WeightedRule],
    name: str,
    low: float,
    high: float,
) -> Block:
    """Return the rows whose column `name` is in (`low`, `high`], minus the points of `others`."""
    values = np.asarray(block.cells[name])
    names = {
        condition.column for needed_rule in (rule, *others) for condition in needed_rule.conditions
    }
    block = replace(block, cells={name: block.cells[name] for name in names})
    block = block[(values > low) & (values <= high)].clip_target(target)
    if not others:
        return block
    used_columns = [column for column in columns if column.name in names]
    rules, coefficients, _ = zip(*others, strict=True)
    other_points = (
        AdditiveMatcher(rules, used_columns, coefficients).match(block.cells, len(block)).total
    )
    return replace(block, amount=block.amounts - other_points)
