"""Formatters for each model form: the heading, the text after each THEN, and the remarks."""

from ...rules.base_rule_set import BaseRuleSet
from .lists import RuleFormatter


def create_rule_formatter(model: BaseRuleSet) -> RuleFormatter:
    return model.form.create_formatter(model)


def format_rules(model: BaseRuleSet) -> str:
    return create_rule_formatter(model).format_model()
