"""Refine the thresholds of a first-match rule list on the raw values of the whole table.

A threshold *affects* the rows that reach its rule and pass the rule's other conditions. Thresholds
are refined sequentially, since moving one changes the rows that the others affect.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...model import Block, Column, Condition, RuleSet, Table
from ...model.core.arrays import TOLERANCE, Floats, Ints
from ...model.core.partitions import Partitions
from ...model.core.thresholds import are_all_integers
from ...model.evaluation.row_losses import ClassificationLosses, RegressionLosses
from ...model.rules.base_rule_set import Rule
from ...model.rules.matcher import FirstRuleMatcher
from .tree.edges import compute_bin_edges
from .tree.value_groups import ValueGroups, compute_shifts, reduce_shifts

Conditions = tuple[Condition, ...]

# Bins on either side of a threshold's bin, within which it may move in one round.
_SEARCH_RADIUS = 1
_MAX_ROUNDS = 8  # Rules with sharp boundaries get another round if such a threshold moved.
# A boundary is sharp if it leaves less than this fraction of the log loss that the nearby rows can
# gain or lose. Pure noise leaves half.
_MAX_SHARP_NOISE = 0.1
# The standard errors that a move must gain. The best of many positions often gains 2 by chance.
_MIN_MOVE_Z_SCORE = 3.0
_MAX_SMALL_TABLE_ROWS = (
    1 << 15
)  # In a larger table, only the rows near a threshold are read repeatedly.
# Value groups that summarise a large table's rows on one side of a threshold.
_GROUPS_PER_SIDE = 1 << 12

# Indices of the summed statistics. A row adds the log-likelihood that it loses on the side where it
# fits worse to the first or the second, its extra cost likewise to the next two, and its squared
# loss to the last.
_LOSS_BELOW, _LOSS_ABOVE, _COST_BELOW, _COST_ABOVE, _SQUARES = range(5)
_STATISTIC_COUNT = 5


class _Threshold(NamedTuple):
    rule: int
    condition_index: int
    """The index among the rule's conditions."""
    column: str
    low: float
    high: float
    """Only rows with a value in (`low`, `high`] may change sides."""


def refine_thresholds(
    rules: Sequence[Conditions],
    table: Table,
    costs: Floats | None = None,
    edges: Mapping[str, Floats] | None = None,
) -> list[Conditions]:
    """Return `rules` (without the ELSE) with each threshold moved to the best nearby position.

    A threshold moves only if the fit improves by more than the local noise explains, and the cost
    of the predictions does not rise. `costs` is (actual, predicted), by default 1 per error. Moved
    or not, a threshold becomes the roundest number in its gap. `edges` are the bin edges at which
    the thresholds were found. Columns with declared `cuts` or without `edges` are left unchanged.
    """
    refined = list(rules)
    used_columns = {condition.column for rule in rules for condition in rule}
    threshold_columns = {
        condition.column for rule in rules for condition in rule if condition.bound
    }
    refinable = tuple(c for c in table.columns if c.name in threshold_columns and not c.cuts)
    if edges is None:
        edges = compute_bin_edges(replace(table, columns=refinable))
    edges = {column.name: edges[column.name] for column in refinable if column.name in edges}
    if not edges:
        return refined
    is_integer = dict(
        zip(
            edges,
            np.all(table.blocks.map(_check_integer_columns, list(edges)), axis=0),
            strict=True,
        )
    )
    columns = tuple(column for column in table.columns if column.name in used_columns)
    is_small = table.rows <= _MAX_SMALL_TABLE_ROWS
    if table.target.caps:
        table = replace(table, blocks=table.blocks.map_partitions(Block.clip_target, table.target))
    pending = set(range(len(rules)))
    for _ in range(_MAX_ROUNDS):
        thresholds = [
            _Threshold(
                rule_index,
                index,
                condition.column,
                *_compute_search_range(edges[condition.column], condition.cut),
            )
            for rule_index, rule in enumerate(refined)
            for index, condition in enumerate(rule)
            if rule_index in pending and condition.bound and condition.column in edges
        ]
        evaluator = _ThresholdEvaluator(
            columns, _compute_rule_losses(refined, table, costs), is_small
        )
        blocks = (
            table.blocks
            if is_small
            else table.blocks.map_partitions(
                _select_nearby_rows, thresholds, used_columns
            ).persist()
        )
        has_moved, pending = False, set()
        for threshold in thresholds:
            rule = list(refined[threshold.rule])
            condition = rule[threshold.condition_index]
            affected = blocks.map_partitions(
                evaluator.find_affected_rows, tuple(refined), threshold
            )
            below, above, is_sharp = _find_best_gap(affected, condition.cut, threshold, is_small)
            if np.isfinite([below, above]).all():
                kind = next(c for c in columns if c.name == condition.column).numeric_handler
                value = kind.choose_threshold(below, above, is_integer[condition.column])
                rule[threshold.condition_index] = condition.replace_cut(value)
                refined[threshold.rule] = tuple(rule)
            if is_sharp:
                pending.add(threshold.rule)
                has_moved |= not below <= condition.cut < above
        if not has_moved:
            break
    return refined


def _check_integer_columns(block: Block, names: list[str]) -> list[bool]:
    return [are_all_integers(np.asarray(block.cells[name])) for name in names]


def _compute_search_range(edges: Floats, value: float) -> tuple[float, float]:
    bin_index = int(edges.searchsorted(value))
    low, high = bin_index - 1 - _SEARCH_RADIUS, bin_index + _SEARCH_RADIUS
    padded = np.concatenate([[-np.inf], edges, [np.inf]])
    return padded.item(max(low + 1, 0)), padded.item(min(high + 1, len(edges) + 1))


_Losses = ClassificationLosses | RegressionLosses


def _compute_rule_losses(rules: list[Conditions], table: Table, costs: Floats | None) -> _Losses:
    bare_rules = tuple(Rule(conditions, "", (), (), 0) for conditions in (*rules, ()))
    rule_set = RuleSet(table.columns, table.target, table.classes, bare_rules, 0, table.weighted)
    statistics = np.sum(table.blocks.map(rule_set.sum_by_rule), axis=0)
    return table.task.fit_rule_losses(statistics, table, costs)


def _select_nearby_rows(block: Block, thresholds: list[_Threshold], names: set[str]) -> Block:
    """Return the rows in the search range of any of `thresholds`, with only the columns `names`."""
    is_nearby = np.zeros(len(block), bool)
    for name, low, high in {threshold[2:] for threshold in thresholds}:
        values = np.asarray(block.cells[name])
        is_nearby |= (values > low) & (values <= high)
    return replace(block, cells={name: block.cells[name] for name in names})[is_nearby]


class _AffectedRows(NamedTuple):
    """The rows of one partition that a threshold affects."""

    values: Floats
    statistics: Floats
    """(statistics, rows): 0 for the rows outside the threshold's search range."""

    def group_values(self, bounds: Floats, ignored_bits: Ints) -> ValueGroups:
        """Group by value between consecutive `bounds`, with one group below and one above them."""
        shift = np.full(len(bounds) + 1, 64, np.uint64)
        shift[1:-1] = ignored_bits
        window, terms = bounds.searchsorted(self.values), list(enumerate(self.statistics))
        return ValueGroups.from_values(window, self.values, shift, len(terms), terms)


@dataclass(frozen=True, eq=False)
class _ThresholdEvaluator:
    columns: tuple[Column, ...]
    losses: _Losses
    is_small: bool

    def find_affected_rows(
        self, block: Block, rules: Sequence[Conditions], threshold: _Threshold
    ) -> _AffectedRows:
        rule_index, index, name, low, high = threshold
        values = np.asarray(block.cells[name])
        in_range = (values > low) & (values <= high)
        rows = np.flatnonzero(~np.isnan(values) if self.is_small else in_range)
        other_conditions = rules[rule_index][:index] + rules[rule_index][index + 1 :]
        if other_conditions:
            row, rule, _ = self._match_rows(block, rows, [other_conditions])
            rows = rows[np.sort(row[rule == 0])]
        row, rule, fraction = self._match_rows(
            block, rows, [*rules[:rule_index], *rules[rule_index + 1 :]]
        )
        failing = self.losses.compute_row_losses(
            block, rows, row, rule + (rule >= rule_index), fraction
        )
        if any(column.uncertain for column in self.columns):
            row, rule, fraction = self._match_rows(
                block, rows, [*rules[:rule_index], other_conditions, *rules[rule_index + 1 :]]
            )
        else:
            rule = np.minimum(rule, rule_index)
        passing = self.losses.compute_row_losses(block, rows, row, rule, fraction)
        # Drop the rows whose loss and cost are the same on both sides: those that an earlier rule
        # matches, and those for which both rules are pure in the row's class.
        is_affected = np.abs(passing - failing).max(axis=0) > TOLERANCE * passing.max(axis=0)
        rows, difference = rows[is_affected], (passing - failing)[:, is_affected]
        affected = replace(block, cells={})[rows]
        sample_weight, repeats = affected.mass, affected.repeats
        sign = -1 if rules[rule_index][index].is_lower_bound else 1
        loss, cost = difference * (sign * sample_weight * in_range[rows])
        statistics = np.maximum([loss, -loss, cost, -cost, loss**2 / repeats], 0)
        return _AffectedRows(values[rows], statistics)

    def _match_rows(
        self, block: Block, rows: Ints, rules: list[Conditions]
    ) -> tuple[Ints, Ints, Floats]:
        """Match `rows` to `rules`; return each match's index in `rows`, rule and row fraction."""
        names = {condition.column for rule in rules for condition in rule}
        cells = {name: block.cells[name][rows] for name in names}
        return (
            FirstRuleMatcher([*rules, ()], self.columns, False)
            .match(cells, len(rows))
            .list_entries()
        )


def _find_best_gap(
    affected: Partitions[_AffectedRows], value: float, threshold: _Threshold, is_small: bool
) -> tuple[float, float, bool]:
    """Return the values on either side of the best threshold, and whether the boundary is sharp."""
    # In a large table, rows outside the search range were not read, so gaps end at its bounds.
    floor, ceiling = (-np.inf, np.inf) if is_small else (threshold.low, threshold.high)

    range_bounds = np.array([threshold.low, value, threshold.high])
    shift = compute_shifts(range_bounds[:-1], range_bounds[1:], _GROUPS_PER_SIDE) * (not is_small)

    def evaluate_cuts(*bounds: float) -> tuple[ValueGroups, Floats, Floats, Floats]:
        """Return the groups, and the gap, loss and cost of a cut before each and after the last."""
        groups = affected.map_reduce(
            ValueGroups.sum_partitions, _AffectedRows.group_values, np.array(bounds), shift
        )
        gaps = np.column_stack([np.append(floor, groups.high), np.append(groups.low, ceiling)])
        zeros = np.zeros((1, _STATISTIC_COUNT))
        below = np.concatenate([zeros, groups.sums.cumsum(axis=0)])
        above = np.concatenate([groups.sums[::-1].cumsum(axis=0)[::-1], zeros])
        loss = below[:, _LOSS_BELOW] + above[:, _LOSS_ABOVE]
        return groups, gaps, loss, below[:, _COST_BELOW] + above[:, _COST_ABOVE]

    groups, gaps, loss, cost = evaluate_cuts(threshold.low, value, threshold.high)
    current = int(groups.high.searchsorted(value, side="right"))
    current_gap, current_loss, current_cost = gaps[current].tolist(), loss[current], cost[current]
    total_loss = groups.sums[:, [_LOSS_BELOW, _LOSS_ABOVE]].sum()
    current_squares = groups.sums[:current, _SQUARES].sum()
    noise = 0.5 if current_loss > 0 else 0.0
    while current_loss > 0:
        allowed = np.isfinite(gaps).all(axis=1) & (gaps[:, 0] < gaps[:, 1])
        allowed &= cost <= current_cost * (1 + TOLERANCE)
        if not allowed.any():
            break
        best = int(np.argmax(allowed & (loss <= loss[allowed].min() * (1 + TOLERANCE))))
        adjacent = slice(max(0, best - 1), best + 1)
        low, high = groups.low[adjacent], groups.high[adjacent]
        inner = (groups.window[adjacent] > 0) & (groups.window[adjacent] < 3)
        if is_small or not (low < high)[inner].any():
            # Null model: each row that changes sides gains or loses its loss difference, as a
            # Bernoulli trial with probability `noise`.
            noise = min(0.5, loss[best] / total_loss)
            crossing_squares = abs(groups.sums[:best, _SQUARES].sum() - current_squares)
            min_gain = _MIN_MOVE_Z_SCORE * np.sqrt(4 * noise * (1 - noise) * crossing_squares)
            if current_loss * (1 - TOLERANCE) - loss[best] > min_gain:
                return gaps.item(best, 0), gaps.item(best, 1), bool(noise < _MAX_SHARP_NOISE)
            break
        low, high = low[inner], high[inner]
        shift = reduce_shifts(shift[groups.window[adjacent][inner][[0, -1]] - 1], _GROUPS_PER_SIDE)
        groups, gaps, loss, cost = evaluate_cuts(np.nextafter(low[0], -np.inf), high[0], high[-1])
    below, above = current_gap
    return (
        (below, above, bool(noise < _MAX_SHARP_NOISE))
        if below < above
        else (-np.inf, np.inf, False)
    )
