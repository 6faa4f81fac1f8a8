"""The `points` stage: its options, and the choice of its search driver."""

from dataclasses import replace

from pydantic import Field

from ...model import RuleSet
from ...model.data.formulas.derived_columns import add_derived_columns
from ...pipeline import Context
from ...plugins.forms.additive import AdditiveForm
from ..decide import require_positive_class
from ..shared.search.stage import SearchStage, require_directions
from .drivers import RegressionPointsDriver, ScorecardDriver
from .regularization import MAX_RULES
from .warm_start import build_residual_table


class PointsSearch(SearchStage):
    """Search for a few rules that each add points, whose total gives a risk or an amount."""

    name = "points"
    form_class = AdditiveForm
    form_mismatch_reason = "the fixed rules are a list, so only a list can extend them"

    max_rules: int | None = Field(None, ge=1, description="The most rules that give points.")
    max_conditions: int | None = Field(
        None,
        ge=1,
        description="The most conditions in a rule, on at most two columns. A band is two.",
    )

    def supports_monotonic_constraints(self) -> bool:
        return True

    def get_kernel_workload(self, has_positive_class: bool) -> str:
        return "points"

    def run(self, value: RuleSet, context: Context) -> RuleSet:
        stage, incoming, fixed_count = self, value, 0
        if self.keep_rules:
            stage, fixed_count = self.build_continuation(value, context), len(value) - 1
            incoming = replace(value, rules=value.rules[-1:])
            if not context.refitting:
                signs = [rule.points for rule in value.rules]
                require_directions(value, signs, context.table, context)
        table = add_derived_columns(context.table, value.transforms, value.columns)
        fixed_conditions = self.get_fixed_conditions(value)
        if table.target.is_amount:
            residuals = build_residual_table(value, table) if fixed_count else table
            driver = RegressionPointsDriver(
                stage, context, residuals, incoming, fixed_conditions, value, table
            )
        else:
            positive = (self.keep_rules and value.positive) or require_positive_class(
                context, "a points model"
            )
            template = replace(value, target=value.target.replace(positive=positive))
            driver = ScorecardDriver(stage, context, table, incoming, fixed_conditions, template)
        learned = driver.learn_rules()
        if len(learned) - 1 - fixed_count == MAX_RULES != stage.max_rules:
            context.notice(f"The points reached the search's limit of {MAX_RULES} rules.")
        return learned
