"""The search drivers of points: for a scorecard, and for regression."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ...model import RuleSet, Table
from ...model.evaluation.regression_rules import find_centred_bounds
from ...model.rules.condition_normalization import normalize_conditions
from ...model.rules.rule import UNBOUNDED
from ...plugins.forms.additive_regression import build_additive_regression
from ...plugins.forms.scorecard import build_scorecard
from ..decide import apply_policy
from ..shared.list_thresholds import Conditions
from ..shared.search.codes import Codebook
from ..shared.search.driver import SearchDriver, SearchInput
from ..shared.search.sample import SearchSample
from ..shared.search.stage import mark_fixed_rules
from .coefficients import fit_rounded_points
from .loss import GaussianLoss, LogisticLoss
from .pruning import PointsPruner, PrunedModel
from .regularization import CLASSIFICATION_PENALTIES, REGRESSION_PENALTIES
from .scorecard import (
    MAX_POINTS,
    WeightedRule,
    build_weighted_rules,
    compute_shrinkage,
    round_to_integer_points,
)
from .search import StepwiseSearch
from .thresholds import refine_rule_thresholds
from .warm_start import get_direction, scale_to_fixed_points, search_with_fixed_rules

# A regression's intercept is the level of a typical row. This quantile is just below the median, so
# that if two levels are about equally common, the rule's points are positive.
_TYPICAL_QUANTILE = 0.45


@dataclass
class _PointsDriver(SearchDriver[WeightedRule]):
    template: RuleSet
    """Has the columns and the target of the result. With `keep_rules`, its rules are fixed."""

    refines_on_residuals: ClassVar[bool]

    def __post_init__(self) -> None:
        self.fixed_rules = self.template.conditional_rules if self.stage.keep_rules else ()

    def refine_rules(self, rules: list[WeightedRule], sample: SearchSample) -> list[WeightedRule]:
        return refine_rule_thresholds(
            rules, self.table, sample.coarse_edges, self.refines_on_residuals
        )

    def _build_conditions(self, learned: list[Conditions]) -> list[Conditions]:
        """Return the conditions of the fixed rules, then those of `learned`, normalised."""
        return [
            *(r.conditions for r in self.fixed_rules),
            *normalize_conditions(learned, self.table),
        ]


@dataclass
class ScorecardDriver(_PointsDriver):
    shrinkage_factor: float = 1.0
    """Set by the search: the factor that corrects the slope of the points for new rows."""

    refines_on_residuals = False

    def can_search(self) -> bool:
        # A cross-validation fold may have no positive rows.
        has_positive = self.template.target.positive in self.table.classes
        return has_positive and int(np.count_nonzero(self.class_sizes.weight)) > 1

    def search_rules(self, inputs: SearchInput) -> list[WeightedRule]:
        sample = inputs.codebook.sample
        sample_weight = np.full(len(sample), sample.evidence)
        is_positive = sample.labels == self.table.classes.index(self.template.target.positive or "")
        loss = LogisticLoss(sample_weight * is_positive, sample_weight)

        def run_search(loss: LogisticLoss) -> PrunedModel:
            search = StepwiseSearch(inputs, loss, CLASSIFICATION_PENALTIES)
            return PointsPruner(
                search, search.find_model(), float(self._get_direction() < 0)
            ).prune_model()

        model, slope = (
            search_with_fixed_rules(self.template, sample, loss, run_search)
            if self.fixed_rules
            else (run_search(loss), 0)
        )
        if not model.rules:
            return []
        self.shrinkage_factor = compute_shrinkage(model, loss)
        points = (
            scale_to_fixed_points(model.fit.weights[1:], slope, self.template)
            if self.fixed_rules
            else round_to_integer_points(model.fit).tolist()
        )
        return build_weighted_rules(model, points)

    def count_rules(self, rules: list[WeightedRule], codebook: Codebook | None) -> RuleSet:
        max_points = np.inf if self.fixed_rules else MAX_POINTS
        points = [int(np.clip(rule.coefficient, -max_points, max_points)) for rule in rules]
        scorecard = build_scorecard(
            replace(self.template, tree=None, falling=False),
            self._build_conditions([rule.conditions for rule in rules]),
            [*(int(rule.points) for rule in self.fixed_rules), *points],
            self.table,
            self.shrinkage_factor,
            int(self.template.base_points) if self.stage.keep_rules else 0,
            self._get_direction(),
        )
        marked = mark_fixed_rules(scorecard, len(self.fixed_rules))
        return apply_policy(marked, self.template.policy, self.context)

    def _get_direction(self) -> int:
        return get_direction(self.template) if self.fixed_rules else 0


@dataclass
class RegressionPointsDriver(_PointsDriver):
    original_table: Table
    """`table` before the points of the fixed rules were subtracted from its target."""

    refines_on_residuals = True

    def search_rules(self, inputs: SearchInput) -> list[WeightedRule]:
        sample = inputs.codebook.sample
        assert sample.target_values is not None
        sample_weight = sample.weight[sample.labels]
        loss = GaussianLoss.from_values(
            sample.target_values, sample_weight / sample_weight.mean() * sample.evidence
        )
        search = StepwiseSearch(inputs, loss, REGRESSION_PENALTIES)
        model = PointsPruner(search, search.find_model(), _TYPICAL_QUANTILE).prune_model()
        points = model.fit.weights[1:] * np.ptp(sample.target_values) / np.ptp(loss.target_values)
        return build_weighted_rules(model, points.tolist())

    def count_rules(self, rules: list[WeightedRule], codebook: Codebook | None) -> RuleSet:
        discounts = codebook.sample.set_discounts_by_name if codebook else {}
        bounds = UNBOUNDED if self.fixed_rules else find_centred_bounds(self.table)
        conditions, points, intercept = fit_rounded_points(rules, self.table, bounds, discounts)
        model = build_additive_regression(
            self.template,
            self._build_conditions(conditions),
            [*(rule.points for rule in self.fixed_rules), *points],
            intercept,
            self.original_table,
        )
        return mark_fixed_rules(model, len(self.fixed_rules))
