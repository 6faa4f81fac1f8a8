"""Warm start for points: keep the incoming rules fixed, and use their total as an offset."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ...model import Block, RuleSet, Table
from ...model.core.arrays import Floats
from ...model.statistics.logistic import fit_logistic_regression
from ...model.statistics.quantiles import GroupedValues, compute_quantiles
from ...plugins.forms.additive import AdditiveForm
from ...plugins.forms.scorecard import AdditiveClassification
from ..load.extremes import infer_clip_bounds
from ..shared.search.sample import SearchSample
from .bitsets import unpack_bits
from .loss import LogisticLoss
from .pruning import PrunedModel
from .scorecard import MAX_POINTS

_MIN_FIXED_LOG_ODDS = 0.1  # The minimum effect assumed for the fixed rule with the most points.


def sum_fixed_points(block: Block, fixed: RuleSet) -> Floats:
    """Return each row's points from the `fixed` rules, without their intercept."""
    matches: Any = fixed.transformed_matcher.match(block.cells, len(block))
    return cast(AdditiveForm, fixed.form).compute_totals(fixed, matches) - fixed.base_points


def build_residual_table(fixed: RuleSet, table: Table) -> Table:
    """Return `table` with the points of the `fixed` rules subtracted from the target."""
    blocks = table.blocks.map_partitions(_subtract_fixed_points, fixed).persist()
    median = compute_quantiles(blocks.map_partitions(_get_target_values), 1, [0.5]).item()
    residuals = replace(
        table, blocks=blocks, target=table.target.replace(centre=median, caps=None, bands=())
    )
    return infer_clip_bounds(residuals, lambda _: None) if table.target.caps else residuals


def _subtract_fixed_points(block: Block, fixed: RuleSet) -> Block:
    return replace(block, amount=block.amounts - sum_fixed_points(block, fixed))


def _get_target_values(block: Block) -> GroupedValues:
    return GroupedValues(np.zeros(len(block), np.intp), block.amounts, block.mass)


def search_with_fixed_rules(
    fixed: RuleSet,
    sample: SearchSample,
    loss: LogisticLoss,
    run_search: Callable[[LogisticLoss], PrunedModel],
) -> tuple[PrunedModel, float]:
    """Search for rules to add to `fixed`; return the model and the log-odds per point.

    The slope of the fixed points is underestimated without the other rules. The search therefore
    runs a second time, with the slope refitted alongside the rules of the first run.
    """
    assert sample.source_rows is not None
    total = sum_fixed_points(sample.source_rows, fixed).repeat(
        sample.source_rows.repeats.astype(np.intp)
    )
    total, design = total - total.mean(), np.ones((1, len(total)))
    # Label smoothing, so that no class is certain.
    positives = loss.positive_weight + (loss.sample_weight - 2 * loss.positive_weight) / (
        len(total) + 2
    )

    direction = get_direction(fixed)

    def fit_slope_and_search(design: Floats) -> tuple[PrunedModel, float]:
        slope = fit_logistic_regression(
            np.vstack([design, total]).T, 0.0, positives, loss.sample_weight
        )[-1]
        # However weak the fixed points are on this table, they keep their direction.
        slope = direction * max(direction * slope, _MIN_FIXED_LOG_ODDS / _get_max_points(fixed))
        [intercept] = fit_logistic_regression(
            design[:1].T, slope * total, positives, loss.sample_weight
        )
        return run_search(
            loss._replace(offset=intercept + slope * total - loss.initial_score)
        ), float(slope)

    model, slope = fit_slope_and_search(design)
    if not model.rules:
        return model, slope
    return fit_slope_and_search(unpack_bits(model.fit.bits, len(total)).astype(np.float64))


def get_direction(fixed: RuleSet) -> int:
    """Return 1 if the points of `fixed` count towards the positive class, else -1.

    The predictions of the score intervals determine it. With one interval, it is the sign of the
    slope, if that is significant.
    """
    form = cast(AdditiveClassification, fixed.form)
    # Points must then raise the risk.
    if any(column.direction for column in fixed.columns):
        return 1
    if len(form.intervals) > 1:
        return -1 if form.intervals[0].prediction == fixed.positive else 1
    return -1 if form.slope < 0 else 1


def scale_to_fixed_points(weights: Floats, slope: float, fixed: RuleSet) -> list[int]:
    """Convert log-odds `weights` to integer points on the scale of `fixed`. Some may be 0.

    They are scaled down to at most `MAX_POINTS`, or twice the largest fixed points if that is more.
    """
    points, max_points = weights / slope, max(MAX_POINTS, 2 * _get_max_points(fixed))
    return np.rint(points * min(1, max_points / np.abs(points).max())).astype(int).tolist()


def _get_max_points(fixed: RuleSet) -> float:
    return max([1, *(abs(rule.points) for rule in fixed.conditional_rules)])
