"""The data types that stages exchange: tables, trees and rule sets."""

from .core.errors import RulemillError
from .data.column import Column
from .data.condition import Condition
from .data.table import Block, Table
from .rule_set import RuleSet
from .rules.base_rule_set import Rule
from .tree import Tree

__all__ = ["Block", "Column", "Condition", "Rule", "RuleSet", "RulemillError", "Table", "Tree"]
