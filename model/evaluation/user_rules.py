"""Compute the statistics of user-defined rules, and combine them with learned rules."""

from dataclasses import replace

from ..core.arrays import sum_by_index
from ..data.table import Block, Table
from ..rules.base_rule_set import BaseRuleSet, R
from ..rules.rule import Rule


def count_user_rules(rules: R, table: Table) -> R:
    """Return `rules` with statistics from `table`, and the same conditions and outcomes.

    An outcome that the text did not specify becomes the most probable class.
    """
    return rules.form.count_user_rules(replace(rules, stale=None, weighted=table.weighted), table)


def select_remaining_rows(rules: BaseRuleSet, table: Table) -> Table:
    """Return the rows that reach the last rule, each weighted by its probability of doing so."""
    remaining = table.replace_blocks(table.blocks.map_partitions(_select_last_rule_rows, rules))
    return remaining.normalize_weights() if remaining.rows else remaining


def _select_last_rule_rows(block: Block, rules: BaseRuleSet) -> Block:
    row, rule, probability = rules.transformed_matcher.match(block.cells, len(block)).list_entries()
    is_last_rule = rule == len(rules) - 1
    fraction = sum_by_index(row[is_last_rule], probability[is_last_rule], len(block))
    if ((fraction > 0) & (fraction < 1)).any():
        block = replace(block, count=block.repeats * fraction)
    return block[fraction > 0]


def append_learned_rules(user_rules: R, learned_rules: tuple[Rule, ...], table: Table) -> R:
    """Replace the last of `user_rules` with `learned_rules`, learned from the remaining rows."""
    fixed_count = len(user_rules) - 1
    joined = replace(
        user_rules, rules=(*user_rules.rules[:fixed_count], *learned_rules), falling=False
    )
    return joined.task.recount_learned_rules(joined, table, fixed_count)
