"""Additive regression: the total of the points is the prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ...model.core import limits
from ...model.core.arrays import Floats, Ints
from ...model.core.errors import RulemillError
from ...model.data.condition import Condition
from ...model.data.table import Table
from ...model.data.task import BaseTask
from ...model.evaluation.importance import ColumnGains, compute_additive_gains
from ...model.evaluation.regression_rules import find_target_bounds, recount_regression
from ...model.reporting.palette import AdditiveRegressionPalette, Palette
from ...model.rules.additive_matcher import AdditiveMatches
from ...model.rules.base_rule_set import BaseRuleSet, R
from ...model.rules.expression import Clip, Expression, Output, RuleSum
from ...model.rules.form import Form
from ...model.rules.rule import UNBOUNDED, Bounds, DecimalScale
from ...model.rules.rule_statistics import compute_target_mean_and_deviation
from ...model.serialization.schema import ModelFile
from ...model.serialization.values import is_number, to_int_if_integral
from ...model.syntax.printer.lists import RuleFormatter
from ...model.syntax.printer.regression import AdditiveRegressionFormatter
from .additive import MATCHING_RULES, AdditiveForm, build_additive_rules


@dataclass(frozen=True)
class AdditiveRegression(AdditiveForm):
    """Additive regression: the prediction is the total in the target's unit, clamped to `bounds`.

    Points are summed as integer multiples of their last decimal place, so that 0.1 + 0.2 is 0.3
    here and in every export.
    """

    bounds: Bounds = UNBOUNDED

    is_discrete = False

    def compute_scale(self, model: BaseRuleSet) -> DecimalScale:
        """Return the scale that converts integer terms to the target's unit."""
        exponent = _find_min_exponent(model)
        return DecimalScale(float(f"1e{max(exponent, 0)}"), float(f"1e{max(-exponent, 0)}"))

    def compute_terms(self, model: BaseRuleSet) -> list[int]:
        exponent = _find_min_exponent(model)
        return [int(_to_decimal(rule.points).scaleb(-exponent)) for rule in model.rules]

    def check_size(self, model: BaseRuleSet, location: str) -> None:
        digit_count = len(str(sum(map(abs, self.compute_terms(model)))))
        limits.TOTAL_DIGITS.check_size(digit_count, location, "Round the smallest points.")

    def compute_estimates(
        self, model: BaseRuleSet, matches: AdditiveMatches, rows: Ints | None
    ) -> Floats:
        totals = self.compute_totals(model, matches)
        return self.bounds.clamp_values(totals if rows is None else totals[rows])[:, None]

    def compute_totals(self, model: BaseRuleSet, matches: AdditiveMatches) -> Floats:
        return self.compute_scale(model).scale_value(matches.total)

    def drop_unreachable_bounds(self, model: BaseRuleSet, bounds: Bounds) -> Bounds:
        """Return `bounds` without any bound that no total of the model's rules can cross."""
        min_total, max_total = map(
            self.compute_scale(model).scale_value, self.build_matcher(model).compute_total_range()
        )
        return Bounds(
            bounds.lower if min_total < bounds.lower else -math.inf,
            bounds.upper if max_total > bounds.upper else math.inf,
        )

    def count_user_rules(self, model: R, table: Table) -> R:
        return recount_regression(model, table)

    def compute_gains(self, model: BaseRuleSet) -> ColumnGains:
        deviation = compute_target_mean_and_deviation(model)[1] or 1.0
        totals = model.task.compute_importance_statistics(model)[:, 1]
        return compute_additive_gains(model, totals, 1 / deviation)

    def build_expression(self, model: BaseRuleSet) -> Expression:
        points = tuple(float(rule.points) for rule in model.rules)
        total = RuleSum(points, tuple(self.compute_terms(model)), *self.compute_scale(model))
        prediction = Clip(total, **self.bounds.get_finite_bounds())
        outputs = [
            Output("prediction", prediction, "the start plus the row's points"),
            Output(
                "points", replace(total, includes_base=False), "what the rules add to the start"
            ),
            MATCHING_RULES,
        ]
        return Expression(
            self.get_name(model), model.rules, self.list_evidence(model), total, outputs
        )

    def get_evaluation_factory(self, task: BaseTask) -> Any:
        # Arrow is slow to import.
        from ...model.evaluation.audit.additive import AdditiveRegressionAudit
        from ...model.reporting.audit.targets import AdditiveRegressionAuditFormatter

        return task.get_evaluation_factory()._replace(
            audit_class=AdditiveRegressionAudit,
            audit_formatter_class=AdditiveRegressionAuditFormatter,
        )

    def create_formatter(self, model: BaseRuleSet) -> RuleFormatter:
        return AdditiveRegressionFormatter(model, self.bounds)

    def create_palette(self, model: BaseRuleSet) -> Palette:
        return AdditiveRegressionPalette(model)

    def create_explainer(self, model: BaseRuleSet) -> Any:
        from ...model.reporting import explanation  # Arrow is slow to import

        return explanation.AdditiveRegressionExplainer(
            model, self.bounds, self.compute_scale(model)
        )

    @classmethod
    def read_fields(cls, file: ModelFile) -> Form:
        bounds = Bounds(**{side: bound + 0.0 for side, bound in file.bounds if bound is not None})
        if bounds.lower > bounds.upper:
            raise RulemillError("bounds: `lower` must not exceed `upper`")
        return cls(bounds)

    def read_points(self, points: float) -> float:
        if not is_number(points):
            raise RulemillError("points: the value is outside the floating-point range")
        return points

    def dump_fields(self, model: BaseRuleSet) -> dict[str, Any]:
        finite_bounds = self.bounds.get_finite_bounds().items()
        bounds = {side: to_int_if_integral(float(bound)) for side, bound in finite_bounds}
        return {"bounds": bounds} if bounds else {}


def build_additive_regression(
    template: R,
    conditions: Sequence[tuple[Condition, ...]],
    points: Sequence[float],
    base: float,
    table: Table,
) -> R:
    """Build rules whose `points`, which must already be rounded, are added to `base`.

    The result keeps the bounds of `template`, and adds those of `table` that a total can cross.
    """
    placeholders = build_additive_rules(conditions, points, base)
    form = AdditiveRegression()
    model = replace(template, rules=placeholders, form=form, tree=None, falling=False)
    inherited = getattr(template.form, "bounds", UNBOUNDED)
    observed = form.drop_unreachable_bounds(model, find_target_bounds(table))
    bounds = observed._replace(**inherited.get_finite_bounds())
    form = AdditiveRegression(bounds if bounds.lower <= bounds.upper else inherited)
    return recount_regression(replace(model, form=form), table)


def _to_decimal(points: float) -> Decimal:
    return Decimal(repr(float(points))).normalize()


def _find_min_exponent(model: BaseRuleSet) -> int:
    """Return the exponent of the largest power of ten that divides every rule's points."""
    exponents = (
        _to_decimal(rule.points).as_tuple().exponent for rule in model.rules if rule.points
    )
    return min(map(int, exponents), default=0)
