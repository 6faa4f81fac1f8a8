"""Additive forms, in which every matching rule adds its points to the total.

The last rule has no conditions. It stores the base points and the statistics of all rows.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from ...model.core.arrays import Flags, Floats
from ...model.data.column import Column
from ...model.data.condition import Condition
from ...model.data.table import Table
from ...model.data.task import BaseTask
from ...model.evaluation.recurrence import match_additive_rules
from ...model.rules.additive_matcher import AdditiveMatcher, AdditiveMatches
from ...model.rules.base_rule_set import BaseRuleSet
from ...model.rules.expression import MatchingRules, Output
from ...model.rules.form import Form
from ...model.rules.rule import Rule, format_signed_points
from ...model.serialization.schema import ModelFile, RuleEntry

MATCHING_RULES = Output("rules", MatchingRules(), "the 1-based numbers of the matching rules")


class AdditiveForm(Form):
    key = "points"
    entry_noun = "total"
    needs_positive_class = True
    result_field = "points"
    quartile_sample_size = 20_000  # A row matches many rules, so all rows would be slow.

    def get_name(self, model: BaseRuleSet) -> str:
        return "points"

    def build_matcher(self, model: BaseRuleSet) -> AdditiveMatcher:
        return AdditiveMatcher(
            [rule.conditions for rule in model.rules], model.tested, self.compute_terms(model)
        )

    def compute_totals(self, model: BaseRuleSet, matches: AdditiveMatches) -> Floats:
        """Return each row's base points plus the points of its rules, before any clamping."""
        return matches.total

    def compute_overall(self, by_rule: Floats) -> Any:
        return by_rule[-1]

    def list_evidence(self, model: BaseRuleSet) -> list[str]:
        """Return `Expression.evidence`."""
        formatter = self.create_formatter(model)
        outcomes = map(formatter.format_outcome, formatter.visible_rules)
        return [*(outcome.evidence for outcome in outcomes), "the start"]

    def get_rated_class(self, model: BaseRuleSet) -> str | None:
        return model.positive

    def is_risk_model(self, model: BaseRuleSet) -> bool:
        return True

    def find_recurring_rules(
        self, model: BaseRuleSet, refitted: BaseRuleSet, source: Table
    ) -> Flags:
        return match_additive_rules(model, refitted, source)

    @classmethod
    def read_file(cls, file: ModelFile, target: Column) -> Form:
        return target.task.additive_form.read_fields(file)

    @classmethod
    @abstractmethod
    def read_fields(cls, file: ModelFile) -> Form:
        """Read the fields that map a total to a prediction."""

    def read_result(
        self, entry: RuleEntry, task: BaseTask, outcomes: tuple[str, ...]
    ) -> dict[str, Any]:
        points = self.read_points(entry.points or 0.0)
        return {"prediction": format_signed_points(points), "points": points}

    @abstractmethod
    def read_points(self, points: float) -> float:
        """Validate and return one rule's `points` in a model file."""


def build_additive_rules(
    conditions: Sequence[tuple[Condition, ...]], points: Sequence[float], base_points: float
) -> tuple[Rule, ...]:
    """Return rules without statistics, followed by the rule that holds `base_points`."""
    return tuple(
        Rule(rule_conditions, format_signed_points(rule_points), (), (), 0, rule_points)
        for rule_conditions, rule_points in zip(
            [*conditions, ()], [*points, base_points], strict=True
        )
    )
