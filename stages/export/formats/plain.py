"""The rules and the tree as text, and the model file."""

from ....model import RuleSet
from ....model.syntax.tree import format_rule_tree
from ....pipeline import Format


class Rules(Format):
    """The rules as text to read."""

    name = "rules"
    allows_transforms = True
    needs_counts = False

    def render(self, rules: RuleSet) -> str:
        return f"{rules}\n"


class TreeText(Format):
    """The tree as indented text, for rules that are a tree's leaves."""

    name = "tree"
    allows_transforms = True

    def render(self, rules: RuleSet) -> str:
        return f"{format_rule_tree(rules)}\n"


class Json(Format):
    """The model file."""

    name = "json"
    allows_transforms = True

    def render(self, rules: RuleSet) -> str:
        return rules.to_json()
