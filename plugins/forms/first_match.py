"""The form of lists and trees, in which the first matching rule gives the prediction."""

from dataclasses import dataclass
from typing import Any

from ...model.core.arrays import Flags, Floats, Ints
from ...model.data.column import Column
from ...model.data.table import Table
from ...model.data.task import BaseTask
from ...model.evaluation.importance import ColumnGains, compute_list_gains, compute_tree_gains
from ...model.evaluation.recurrence import match_list_rules
from ...model.reporting.palette import Palette
from ...model.rules.base_rule_set import BaseRuleSet, R
from ...model.rules.expression import Expression, Lookup, Output, RuleNumber
from ...model.rules.form import Form
from ...model.rules.matcher import FirstRuleMatcher, Matches
from ...model.rules.rule import PredictionEntry, Rule
from ...model.rules.rule_statistics import sum_by_node
from ...model.serialization.schema import ModelFile, RuleEntry
from ...model.syntax.printer.lists import RuleFormatter


@dataclass(frozen=True)
class FirstMatch(Form):
    key = "rule"
    entry_noun = "rule"
    selects_tree_paths = True
    result_field = "prediction"

    def get_name(self, model: BaseRuleSet) -> str:
        return "falling" if model.falling else "list" if model.tree is None else "tree"

    def compute_terms(self, model: BaseRuleSet) -> list[int]:
        return list(range(1, len(model.rules) + 1))

    def list_prediction_entries(self, model: BaseRuleSet) -> tuple[PredictionEntry, ...]:
        levels = [PredictionEntry(number, *rule[1:5]) for number, rule in enumerate(model.rules, 1)]
        if model.closes_tree:
            levels[-1] = levels[-1]._replace(counts=(0.0,) * len(levels[-1].counts), rows=0.0)
        return tuple(levels)

    def build_matcher(self, model: BaseRuleSet) -> FirstRuleMatcher:
        conditions = [rule.conditions for rule in model.rules]
        return FirstRuleMatcher(conditions, model.tested, exclusive=model.closes_tree)

    def compute_estimates(self, model: BaseRuleSet, matches: Matches, rows: Ints | None) -> Floats:
        return matches.compute_expected_values(model.estimates_by_rule, rows)

    def find_outcome_indices(self, model: BaseRuleSet, matches: Matches) -> Ints:
        return model.level_outcomes.take(matches.rule)

    def assign_outcomes(self, model: BaseRuleSet) -> tuple[Form, tuple[Rule, ...]]:
        rule_outcomes = zip(
            model.rules, model.choose(model.estimates_by_rule).tolist(), strict=True
        )
        rules = [
            rule._replace(prediction=model.outcomes[outcome_index])
            for rule, outcome_index in rule_outcomes
        ]
        for index, rule in enumerate(model.rules[: model.fixed_rule_count]):
            if rule.prediction in model.outcomes:
                rules[index] = rule
        return self, tuple(rules)

    def compute_overall(self, by_rule: Floats) -> Any:
        return by_rule.sum(axis=0)

    def count_user_rules(self, model: R, table: Table) -> R:
        return model.task.count_user_list(model, table)

    def compute_gains(self, model: BaseRuleSet) -> ColumnGains:
        by_rule = model.task.compute_importance_statistics(model)
        if model.tree is None:
            return compute_list_gains(model, by_rule)
        impurity = model.task.compute_impurity(sum_by_node(model, by_rule))
        return compute_tree_gains(model.tree, impurity)

    def build_expression(self, model: BaseRuleSet) -> Expression:
        key, levels = RuleNumber(model.tree is not None), model.levels
        predictions = Lookup(key, {entry.key: entry.prediction for entry in levels})
        outputs = [Output("prediction", predictions, "the prediction of the row's rule")]
        if levels[0].probabilities:
            probabilities = Lookup(key, {entry.key: entry.probabilities for entry in levels})
            outputs.append(Output("probabilities", probabilities, "each class's probability"))
        outputs.append(Output("rule", key, "the 1-based number of the row's rule"))
        evidence = list(map(self.create_formatter(model).describe_evidence, model.rules))
        return Expression(self.get_name(model), model.rules, evidence, key, outputs)

    def list_fixed_outcomes(self, model: BaseRuleSet) -> list[str]:
        return [rule.prediction for rule in model.rules[: model.fixed_rule_count]]

    def create_palette(self, model: BaseRuleSet) -> Palette:
        return model.task.create_list_palette(model)

    def is_risk_model(self, model: BaseRuleSet) -> bool:
        return model.falling

    def find_recurring_rules(
        self, model: BaseRuleSet, refitted: BaseRuleSet, source: Table
    ) -> Flags:
        return match_list_rules(model, refitted, source)

    def create_formatter(self, model: BaseRuleSet) -> RuleFormatter:
        return model.task.create_list_formatter(model)

    def create_explainer(self, model: BaseRuleSet) -> Any:
        from ...model.reporting.explanation import Explainer  # Arrow is slow to import

        return Explainer(model)

    @classmethod
    def read_file(cls, file: ModelFile, target: Column) -> Form:
        file.reject_bounds()
        return FirstMatch()  # A recount may end a list's falling order, so the model records that.

    def read_result(
        self, entry: RuleEntry, task: BaseTask, outcomes: tuple[str, ...]
    ) -> dict[str, Any]:
        return {"prediction": task.read_prediction(entry.prediction, outcomes)}


class FallingList(FirstMatch):
    """A first-match list whose risks, or predicted values, descend."""

    needs_positive_class = True
    is_falling = True
