"""Choose the type of chart for a model."""

from ....model import RuleSet
from ....model.reporting.palette import ClassificationPalette, create_palette
from ....model.syntax.printer import create_rule_formatter
from ....model.syntax.printer.points import AdditiveClassificationFormatter
from ....model.syntax.printer.regression import AdditiveRegressionFormatter
from .diagram import Diagram, build_diagram
from .points import PointsChart, build_classification_chart, build_regression_chart


def build_model_chart(rules: RuleSet) -> Diagram | PointsChart:
    formatter = create_rule_formatter(rules)
    if isinstance(formatter, AdditiveClassificationFormatter):
        return build_classification_chart(formatter, ClassificationPalette(rules))
    if isinstance(formatter, AdditiveRegressionFormatter):
        return build_regression_chart(create_palette(rules))
    return build_diagram(rules)
