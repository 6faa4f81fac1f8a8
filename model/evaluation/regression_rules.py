"""Build regression rule sets, compute their per-rule statistics and round their predictions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats
from ..core.partitions import LocalPartitions, Partitions
from ..data.condition import Condition
from ..data.sampling import sample_by_class
from ..data.table import Block, Table
from ..rules.base_rule_set import BaseRuleSet, MatchResult, R
from ..rules.form import create_list_form
from ..rules.matcher import Matches
from ..rules.rule import Bounds, Rule, TargetSummary
from ..statistics.quantiles import GroupedValues, compute_quantiles
from ..statistics.rounding import round_for_display, round_to_steps
from ..statistics.target_statistics import RegressionStatistics, TargetBatch

Conditions = Sequence[tuple[Condition, ...]]


def build_regression_list(
    template: R, conditions: Conditions, table: Table, predictions: Floats | None = None
) -> R:
    """Build a first-match list with statistics from `table`. The last `conditions` must be empty.

    Each rule predicts its rounded entry of `predictions`. The default is the mean of its rows,
    regardless of clip bounds.
    """
    placeholders = tuple(Rule(rule_conditions, 0.0, (), (), 0) for rule_conditions in conditions)
    model = recount_regression(
        replace(template, rules=placeholders, form=create_list_form()), table
    )
    summaries = [rule.spread for rule in model.rules if rule.spread]
    means, deviations = np.array([summary[:2] for summary in summaries]).T
    rounded = round_for_display(means if predictions is None else predictions, deviations)
    rules = (
        rule._replace(prediction=value) for rule, value in zip(model.rules, rounded, strict=True)
    )
    return replace(model, rules=tuple(rules))


def find_target_bounds(table: Table) -> Bounds:
    """Return a lower bound of 0 if no target is negative, and an upper one if none is positive."""
    has_negative, has_positive = np.any(table.blocks.map(_find_target_signs), axis=0)
    return Bounds(-math.inf if has_negative else 0.0, math.inf if has_positive else 0.0)


def find_centred_bounds(table: Table) -> Bounds:
    """Return `find_target_bounds` relative to the target offset, like the target's statistics."""
    return Bounds(*(bound - table.target.centre for bound in find_target_bounds(table)))


def _find_target_signs(block: Block) -> tuple[bool, bool]:
    """Return whether any row of nonzero weight has a negative target, and any a positive one."""
    targets = block.amounts[block.mass > 0]
    return bool((targets < 0).any()), bool((targets > 0).any())


def recount_regression(model: R, table: Table) -> R:
    """Return `model` with per-rule statistics from `table`, which must have the used columns.

    Conditions and predictions are unchanged. A rule that no row reaches gets the summary of all
    rows.
    """
    blocks = table.blocks
    matched = blocks.map_partitions(_match_block, model).persist()
    statistics = np.sum(matched.map(attrgetter("tally")), axis=0)
    if table.stored_row_count > (sample_size := model.form.quartile_sample_size):
        weights = table.compute_stratum_weights()
        sizes = np.ceil(sample_size * weights / weights.sum())
        blocks = LocalPartitions(
            sample_by_class(table, sizes, [column.name for column in model.tested])
        )
        matched = blocks.map_partitions(_match_block, model)
    means, deviations = _compute_means_and_deviations(model, statistics)
    quartiles = _compute_quartiles(matched.map_partitions(_group_by_rule), len(model))
    is_empty = statistics[:, 0] == 0
    if is_empty.any():
        quartiles[is_empty] = _compute_quartiles(blocks.map_partitions(_group_all_rows), 1)
    if model.closes_tree:
        statistics[-1] = model.form.compute_overall(statistics)
    # A rule that matches no sampled row uses its mean for both quartiles.
    quartiles = np.where(np.isnan(quartiles), means[:, None], quartiles)
    summaries = map(TargetSummary, means.tolist(), deviations.tolist(), *quartiles.T.tolist())
    rule_results = zip(model.rules, summaries, statistics.tolist(), strict=True)
    rules = (
        rule._replace(counts=(totals[0],), rows=totals[-1], spread=summary)
        for rule, summary, totals in rule_results
    )
    return replace(model, rules=tuple(rules))


def _compute_means_and_deviations(model: BaseRuleSet, statistics: Floats) -> Floats:
    """Return (2, rules): each rule's rounded mean and standard deviation."""
    moments = RegressionStatistics(
        np.where(statistics[:, :1] == 0, model.form.compute_overall(statistics), statistics)
    )
    deviations = np.sqrt(moments.variance)
    # Round each mean to a millionth of its deviation, so that it does not depend on row order.
    means = round_to_steps(model.target.centre + moments.mean, deviations * 1e-6)
    steps = np.maximum(deviations * 1e-5, np.abs(moments.mean) * 1e-6)
    return np.array([means, round_to_steps(deviations, steps)])


def _compute_quartiles(partitions: Partitions[GroupedValues], group_count: int) -> Floats:
    return compute_quantiles(partitions, group_count, (0.25, 0.75))


class _MatchedBlock(NamedTuple):
    matches: MatchResult
    targets: TargetBatch
    target_values: Floats
    tally: Floats


def _match_block(block: Block, model: BaseRuleSet) -> _MatchedBlock:
    matches = model.transformed_matcher.match(block.cells, len(block))
    targets = block.to_target_batch(model.target, ())
    return _MatchedBlock(matches, targets, block.amounts, matches.sum_by_rule(len(model), targets))


def _group_by_rule(matched: _MatchedBlock) -> GroupedValues:
    matches, targets, target_values, _ = matched
    if isinstance(matches, Matches) and not len(matches.row):
        return GroupedValues(matches.rule, target_values, targets.sample_weight)
    row, rule, probability = matches.list_entries()
    return GroupedValues(rule, target_values[row], targets.sample_weight[row] * probability)


def _group_all_rows(block: Block) -> GroupedValues:
    return GroupedValues(np.zeros(len(block), np.intp), block.amounts, block.mass)
