"""The base class of the search stages, with the options that they share."""

from dataclasses import replace
from typing import ClassVar, Self

from pydantic import Field

from ....model import Condition, RuleSet, Table
from ....model.core.errors import quote_text
from ....model.data.column import ColumnOptions
from ....model.rules.form import Form
from ....pipeline import Context, Stage
from ....pipeline.registry import CriterionOption
from ....plugins import Criterion
from ...split_criterion import SplitCriterion


class SearchStage(Stage):
    takes = RuleSet
    gives = RuleSet
    form_class: ClassVar[type[Form]]
    """The form of the rules that it learns."""
    form_mismatch_reason: ClassVar[str]
    """The error for `keep_rules` with incoming rules of another form."""

    max_rules: int | None = Field(None, ge=1, description="The most rules; the ELSE counts.")
    max_conditions: int | None = Field(
        None, ge=1, description="The most conditions in a rule; an interval is two."
    )
    min_support: float = Field(2, ge=0, description="The fewest training rows that reach a rule.")
    simplicity: float = Field(
        1,
        gt=0,
        le=1e6,
        description="The price of a condition: 2 is shorter, 0.5 fits more closely.",
    )
    effort: float = Field(1, gt=0, le=1000, description="Multiplies the length of the search.")
    seed: int = Field(0, ge=0, description="The same seed gives the same rules.")
    keep_rules: bool = Field(
        False,
        description="Keep the incoming rules first and unchanged, and learn from what they leave.",
    )
    criterion: CriterionOption | None = Field(
        None, description="As in `split-criterion`; by default, that of the step above."
    )

    def check_target(self, target: ColumnOptions) -> str | None:
        return target.task.find_search_error(self.name) or self._build_grower().check_target(target)

    def _build_grower(self) -> SplitCriterion:
        return SplitCriterion.model_validate({"criterion": self.criterion})

    def resolve_criterion(self, context: Context) -> Criterion:
        """Return the `criterion` option, else that of the upstream tree, else the default."""
        table = context.table
        grower = None if self.criterion else context.upstream(SplitCriterion)
        criterion = (grower or self._build_grower()).resolve_criterion(table.target)
        try:
            criterion.check([column.name for column in table.columns])
        except ValueError as error:
            raise context.error(str(error), "criterion") from None
        return criterion

    def get_fixed_conditions(self, incoming: RuleSet) -> list[Condition]:
        """Return the conditions of the `incoming` rules if `keep_rules` retains them."""
        return [c for rule in incoming.rules for c in rule.conditions] if self.keep_rules else []

    def build_continuation(self, fixed_rules: RuleSet, context: Context) -> Self:
        """Return a copy whose `max_rules` excludes the `fixed_rules` before the ELSE."""
        if not isinstance(fixed_rules.form, self.form_class):
            raise context.make_unsupported_error(self.form_mismatch_reason, "keep_rules")
        fixed_count = len(fixed_rules) - 1
        if self.max_rules is not None and self.max_rules <= fixed_count:
            reason = (
                f"{self.max_rules} must be greater than the number of rules fixed by keep_rules "
                f"({fixed_count})"
            )
            raise context.error(reason, "max_rules")
        return self.model_copy(
            update={"max_rules": self.max_rules and self.max_rules - fixed_count}
        )


def mark_fixed_rules(rules: RuleSet, fixed_count: int) -> RuleSet:
    """Return `rules` with only the first `fixed_count` marked as user-defined."""
    marked = (r._replace(is_user_defined=i < fixed_count) for i, r in enumerate(rules.rules))
    return replace(rules, rules=tuple(marked))


def require_directions(
    fixed_rules: RuleSet, signs: list[float], table: Table, context: Context
) -> None:
    """Raise an error if a condition of `fixed_rules` violates its column's `direction`.

    `signs` is positive for the rules that raise the risk or the predicted value, and negative for
    those that lower it.
    """
    is_increasing = {
        column.name: column.direction == "up" for column in table.columns if column.direction
    }
    levels = {column.name: column.levels for column in table.columns}
    for number, (rule, sign) in enumerate(zip(fixed_rules.rules, signs, strict=False), 1):
        for condition in rule.conditions if sign else ():
            if (
                condition.column not in is_increasing
                or condition.op in ("missing", "present")
                or condition.is_sentinel
            ):
                continue
            needs_high = is_increasing[condition.column] == (sign > 0)
            column_levels = levels[condition.column]
            end_levels = (
                column_levels[-len(condition.values) :]
                if needs_high
                else column_levels[: len(condition.values)]
            )
            has_end_levels = condition.op == "in" and set(condition.values) == set(end_levels)
            if not has_end_levels and not (
                condition.bound and condition.is_lower_bound == needs_high
            ):
                raise context.error(
                    f"rule {number} tests {quote_text(condition.column)} in a "
                    "way that its `direction` "
                    "does not allow. Change the rule, or drop the direction.",
                    "keep_rules",
                )
