"""The `condense` stage: its options, and the choice of its search driver."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from ...model import Condition, RuleSet
from ...model.data.column import ColumnOptions
from ...model.rules.policy import TARGET_METRICS
from ...pipeline import Context
from ...plugins.forms.first_match import FirstMatch
from ..decide import (
    CostsOption,
    TargetOption,
    apply_policy,
    require_positive_class,
    resolve_cost_policy,
    resolve_target_option,
)
from ..shared.search.stage import SearchStage
from .drivers import ClassificationListDriver, RegressionListDriver
from .falling import FallingConstraint
from .warm_start import extend_fixed_rules


class Condense(SearchStage):
    """Search for a short first-match list that does the work of the incoming rules."""

    name = "condense"
    form_class = FirstMatch
    form_mismatch_reason = (
        "the fixed rules are a points model, so only the form `points` can extend them"
    )
    steered_by = ("costs", *TARGET_METRICS)

    falling: bool | Literal["auto", "needed"] = Field(
        False,
        description="Make every rule describe the positive class, riskiest first, or put the "
        "highest amount first. "
        "`auto` does so if the table has such a class, or a target or a direction needs one. "
        "`needed` is the same, but otherwise gives no list, so that `compare` can skip it.",
    )
    costs: CostsOption = None
    budget: TargetOption = None
    recall: TargetOption = None
    precision: TargetOption = None

    def supports_monotonic_constraints(self) -> bool:
        return bool(self.falling)

    def check_target(self, target: ColumnOptions) -> str | None:
        provided = [name for name in self.steered_by if getattr(self, name)]
        error = target.task.find_classes_error(f"`{provided[0]}`") if provided else None
        return error or super().check_target(target)

    def get_kernel_workload(self, has_positive_class: bool) -> str:
        return (
            "falling" if self.falling is True or (self.falling and has_positive_class) else "list"
        )

    def run(self, value: RuleSet, context: Context) -> RuleSet:
        if self.keep_rules:
            return extend_fixed_rules(self, value, context, Condense.condense_rules)
        return self.condense_rules(value, context)

    def condense_rules(
        self, value: RuleSet, context: Context, fixed_conditions: Sequence[Condition] = ()
    ) -> RuleSet:
        """Return a list that replaces `value`, to follow rules that have `fixed_conditions`."""
        context.note("condensed", {"rules": len(value), "conditions": value.condition_count})
        table = context.table
        if value.target.is_amount:
            is_falling = self.falling is True or any(column.direction for column in table.columns)
            self._check_falling_needed(is_falling, context)
            template = replace(value, tree=None, falling=is_falling)
            return RegressionListDriver(
                self, context, table, value, fixed_conditions, template
            ).learn_rules()
        policy = resolve_cost_policy(context)
        if policy is None and self.costs is None:
            policy = value.policy
        regrets = policy.compute_regrets(table.classes) if policy and policy.costs else None
        template = replace(value, tree=None, falling=False)
        if constraint := self._build_falling_constraint(context):
            target = value.target.replace(positive=value.classes[constraint.positive])
            template = replace(template, target=target, falling=True)
        driver = ClassificationListDriver(
            self, context, table, value, fixed_conditions, template, regrets, constraint
        )
        return apply_policy(driver.learn_rules(), policy or value.policy, context)

    def _check_falling_needed(self, is_falling: bool, context: Context) -> None:
        if self.falling == "needed" and not is_falling:
            reason = (
                "a falling list is not needed: there is no direction, positive class, budget, "
                "recall or precision"
            )
            raise context.make_unsupported_error(reason, "falling")

    def _build_falling_constraint(self, context: Context) -> FallingConstraint | None:
        """Return the constraint of a falling list, or None for an ordinary list."""
        table, target = context.table, resolve_target_option(context)
        directed = [column.name for column in table.columns if column.direction]
        is_falling = self.falling is True or bool(
            directed or (self.falling and (target or table.target.positive))
        )
        self._check_falling_needed(is_falling, context)
        if not is_falling:
            return None
        positive = require_positive_class(context, "a direction" if directed else "a falling list")
        # A cross-validation fold may have no positive rows.
        if len(table.classes) != 2 or not table.class_weights().all():
            return None
        return FallingConstraint(table.classes.index(positive), target)
