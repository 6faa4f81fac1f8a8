"""Compute a scorecard's statistics by rule and by total, and fit its logistic function."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import Floats, sum_by_index
from ..data.column import Column
from ..data.effective_counts import compute_class_sample_sizes
from ..data.table import Block, Table
from ..rules.additive_matcher import AdditiveMatcher
from ..rules.base_rule_set import R
from ..rules.probabilities import smooth_counts
from ..rules.rule import GRID_STEPS_PER_POINT, Rule, ScoreCounts, find_nearest_totals
from ..statistics.logistic import fit_platt_scaling


def recount_scorecard(rules: R, table: Table, slope_factor: float = 1.0, direction: int = 0) -> R:
    """Return `rules` with statistics from `table`, which must have the used columns.

    Points and outcomes are unchanged. A `direction` of 1 or -1 is the required sign of the slope; a
    slope of the opposite sign is set to 0.
    """
    form: Any = rules.form  # an `AdditiveClassification`, which is in a higher layer
    matcher: AdditiveMatcher = form.build_matcher(rules)
    possible_totals = matcher.list_possible_totals()
    grid = (
        np.arange(
            possible_totals[0] * GRID_STEPS_PER_POINT,
            possible_totals[-1] * GRID_STEPS_PER_POINT + 1,
        )
        / GRID_STEPS_PER_POINT
    )
    statistics = np.sum(
        table.blocks.map(_count_block, matcher, rules.target, rules.classes, grid), axis=0
    )
    by_rule, by_total = statistics[: len(rules)], statistics[len(rules) :]
    class_order = [form.positive_index, 1 - form.positive_index]
    effective_sizes = compute_class_sample_sizes(table).effective_sizes[class_order]
    intercept, slope = fit_platt_scaling(
        grid, by_total[:, class_order], effective_sizes, slope_factor
    )
    if slope * (any(column.direction for column in rules.tested) or direction) < 0:
        intercept, slope = fit_platt_scaling(grid, by_total[:, class_order], effective_sizes, 0.0)
    nearest = find_nearest_totals(possible_totals, grid)
    by_level = np.column_stack(
        [sum_by_index(nearest, column_sums, len(possible_totals)) for column_sums in by_total.T]
    )
    counts_by_total = {
        int(total): ScoreCounts(tuple(counts), row_count)
        for total, (*counts, row_count) in zip(possible_totals, by_level.tolist(), strict=True)
        if row_count
    }
    form = replace(form, intercept=intercept, slope=slope, counts_by_total=counts_by_total)
    return replace(rules, rules=tuple(_attach_statistics(rules.rules, by_rule)), form=form)


def _count_block(
    block: Block, matcher: AdditiveMatcher, target: Column, classes: tuple[str, ...], grid: Floats
) -> Floats:
    """Return the class weights and row count of each rule, then of each `grid` total."""
    matches = matcher.match(block.cells, len(block))
    targets = block.to_target_batch(target, classes)
    grid_index = np.rint((matches.total - grid[0]) * GRID_STEPS_PER_POINT).astype(np.intp)
    return np.vstack(
        [
            matches.sum_by_rule(len(matcher.points), targets),
            targets.sum_by_group(grid_index, len(grid)),
        ]
    )


def _attach_statistics(rules: Sequence[Rule], statistics: Floats) -> Iterable[Rule]:
    rule_probabilities = smooth_counts(statistics[:, :-1], 1.0).tolist()
    for rule, probabilities, (*counts, row_count) in zip(
        rules, rule_probabilities, statistics.tolist(), strict=True
    ):
        yield rule._replace(
            probabilities=tuple(probabilities), counts=tuple(counts), rows=row_count
        )
