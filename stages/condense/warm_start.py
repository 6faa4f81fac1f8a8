"""Warm start for a list: keep the incoming rules fixed, and search on the rows they don't match."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ...model import Condition, RuleSet
from ...model.core.errors import format_names
from ...model.data.formulas.derived_columns import add_derived_columns
from ...model.evaluation.user_rules import (
    append_learned_rules,
    count_user_rules,
    select_remaining_rows,
)
from ...model.rules.policy import TARGET_METRICS
from ...pipeline import Context
from ..decide import (
    apply_policy,
    require_positive_class,
    resolve_cost_policy,
    resolve_target_option,
)
from ..shared.search.stage import SearchStage, mark_fixed_rules, require_directions

StageT = TypeVar("StageT", bound=SearchStage)

_MIN_TARGET_LEVEL = 0.01  # For a recall or budget that the fixed rules already reach.


def extend_fixed_rules(
    stage: StageT,
    fixed: RuleSet,
    context: Context,
    condense: Callable[[StageT, RuleSet, Context, Sequence[Condition]], RuleSet],
) -> RuleSet:
    """Return `fixed`, then the rules that `condense` learns from the rows that reach its ELSE."""
    search = stage.build_continuation(fixed, context)
    table = add_derived_columns(context.table, fixed.transforms, fixed.columns)
    fixed = replace(mark_fixed_rules(fixed, len(fixed) - 1), tree=None)
    remaining = select_remaining_rows(fixed, table)
    if not remaining.rows:
        context.notice("The rules that are kept take every row, so nothing was left to learn from.")
        return fixed
    search = search.model_copy(update=_compute_remaining_target(fixed, context))
    lineages = {
        name: replace(lineage, table=remaining) for name, lineage in context.lineages.items()
    }
    inner_context = replace(
        context, step=replace(context.step, stage=search), lineages=lineages, notes={}
    )
    default_only = count_user_rules(
        replace(fixed, columns=remaining.columns, rules=fixed.rules[-1:]), remaining
    )
    learned = condense(search, default_only, inner_context, stage.get_fixed_conditions(fixed))
    joined = append_learned_rules(replace(fixed, target=learned.target), learned.rules, table)
    if learned.falling:
        joined = _check_falling_order(joined, context)
    if not joined.classes:  # A policy chooses among classes.
        return joined
    policy = resolve_cost_policy(context) or fixed.policy
    return apply_policy(joined, policy, context)


def _compute_remaining_target(fixed: RuleSet, context: Context) -> dict[str, Any]:
    """Return the stage's target options, with a budget or recall rescaled to the unmatched rows."""
    if not (target := resolve_target_option(context)):
        return {}
    name, level = target
    positive = require_positive_class(context, f"a {name}")
    if name != "precision":
        counts = fixed.counts
        weight = (
            counts.sum(axis=1) if name == "budget" else counts[:, fixed.classes.index(positive)]
        )
        flagged = [rule.prediction == positive for rule in fixed.conditional_rules]
        remaining = level * weight.sum() - weight[:-1][flagged].sum()
        level = float(np.clip(remaining / (weight[-1] or 1), _MIN_TARGET_LEVEL, 1))
    return dict.fromkeys(TARGET_METRICS) | {name: level}


def _check_falling_order(joined: RuleSet, context: Context) -> RuleSet:
    """Return `joined` with `falling` set to whether all its estimates decrease.

    The learned rules are in falling order, so this depends on the fixed rules. Raise an error if
    those violate a column's `direction`.
    """
    class_index = joined.classes.index(joined.positive or "") if joined.classes else 0
    is_falling = bool((np.diff(joined.estimates_by_rule[:, class_index]) < 0).all())
    if not context.refitting:
        require_directions(joined, [1] * joined.fixed_rule_count, context.table, context)
        used_columns = {
            condition.column
            for rule in joined.rules[: joined.fixed_rule_count]
            for condition in rule.conditions
        }
        directed = [
            column.name
            for column in context.table.columns
            if column.direction and column.name in used_columns
        ]
        if directed and not is_falling:
            raise context.error(
                f"the fixed rules test {format_names(directed)} but are not the highest-risk "
                "rules in descending order, so its `direction` would not hold. Reorder the rules, "
                "or drop the direction.",
                "keep_rules",
            )
    return replace(joined, falling=is_falling)
