"""A regression learner that is simple enough for a test to reproduce its predictions."""

from rulemill.model import Condition, RuleSet, Table
from rulemill.model.evaluation.regression_rules import build_regression_list
from rulemill.pipeline import Stage
from rulemill.plugins.forms.additive_regression import build_additive_regression


class FixedThresholdLearner(Stage):
    """Fixed thresholds, with the means of the training rows or with fixed points."""

    name = "steps"
    takes = Table
    gives = RuleSet

    over: tuple[float, ...] = (50.0,)
    adds: bool = False

    def run(self, table, context):
        template = RuleSet(table.columns, table.target, (), ())
        conditions = [(Condition("size", ">", threshold),) for threshold in self.over]
        if self.adds:
            return build_additive_regression(
                template, conditions, [30.0] * len(conditions), 10.0, table
            )
        return build_regression_list(template, [*conditions, ()], table)
