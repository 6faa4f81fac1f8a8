"""Render the outputs of an `Expression` as the columns that a query adds."""

from collections.abc import Iterable

from ....model.rules.expression import (
    Clip,
    Expression,
    Lookup,
    MatchingRules,
    Node,
    RuleNumber,
    RuleSum,
)
from ..infix import format_scaling
from .dialect import Dialect


class OutputBuilder:
    """Renders the nodes of an expression. Lookups are columns of a joined table, `outcome`."""

    def __init__(self, dialect: Dialect, conditions: list[str], uses_json: bool) -> None:
        """`conditions` has one SQL condition for each rule except the last.

        With `uses_json`, they can be evaluated only in a subquery that returns a JSON array.
        """
        self.dialect, self.conditions, self.uses_json = dialect, conditions, uses_json
        self.json_elements: list[str] = []
        self.joined_node: Node | None = None
        self.join_key = ""
        """The SQL of `joined_node`, which selects a row of `outcome`; empty if there is no join."""
        self.schema: dict[str, type] = {}
        self.literals: list[list[str]] = []
        """The values of each column of `schema`."""

    def format_outputs(self, expression: Expression) -> list[str]:
        """Return the SQL of each output column. The probabilities have one for each class."""
        if lookup := expression.find_node(Lookup):
            self.join_key = self.format_node("lookup", lookup.operand)
            self.joined_node = lookup.operand
            self._add_column("lookup", int, map(str, lookup.values))
        values = []
        for name, node, _ in expression.outputs:
            if isinstance(node, Lookup) and node.value_type is tuple:
                values += (
                    self._add_column(f"p{number}", float, map(self.dialect.format_float, column))
                    for number, column in enumerate(zip(*node.values.values(), strict=True), 1)
                )
            else:
                values.append(self.format_node(name, node))
        return values

    def select(self, value: str) -> str:
        """Return the outer query's SQL for `value`, an integer or text that reads the layers."""
        if not self.uses_json:
            return value
        self.json_elements.append(value)
        return f"(result.value ->> {len(self.json_elements) - 1})"

    def format_lookup_table(self) -> tuple[str, str, str]:
        return self.dialect.format_lookup_table(self.schema, [*zip(*self.literals, strict=True)])

    def format_node(self, name: str, node: Node) -> str:
        """Return the SQL of `node`, which belongs to the output `name`."""
        dialect = self.dialect
        match node:
            case self.joined_node:
                return "outcome.lookup"
            case Lookup():
                literals = map(dialect.format_literal, node.values.values())
                return self._add_column(name, node.value_type, literals)
            case RuleNumber():
                return self.select(self._format_first_match())
            case MatchingRules():
                return self.select(self._format_matching_rules())
            case RuleSum(is_integer=True):
                return self.select(self._format_sum(node, "0"))
            case RuleSum():
                # 0e0 is a float, so no sum overflows 32 bits.
                total = self.select(self._format_sum(node, "0" if dialect.returns_json else "0e0"))
                return format_scaling(
                    dialect.to_double(total), node.factor, node.divisor, dialect.format_number
                )
            case Clip():
                return dialect.clip_value(self.format_node(name, node.operand), node)
        raise NotImplementedError(f"SQL has no case for the node {type(node).__name__}")

    def _add_column(self, name: str, value_type: type, literals: Iterable[str]) -> str:
        """Add a column to `outcome`, and return a reference to it."""
        self.schema[name] = value_type
        self.literals.append(list(literals))
        reference = f"outcome.{name}"
        return self.dialect.to_double(reference) if value_type is float else reference

    def _format_first_match(self) -> str:
        default = len(self.conditions) + 1
        whens = "".join(
            f"    WHEN {condition}\n      THEN {number}\n"
            for number, condition in enumerate(self.conditions, 1)
        )
        return f"CASE\n{whens}    ELSE {default}\n  END" if whens else str(default)

    def _format_sum(self, node: RuleSum, zero: str) -> str:
        """Return the sum of the integer terms of `node`."""
        base = node.terms[-1] if node.includes_base else 0
        terms = self._list_conditional_values(map(str, node.terms), zero)
        return self.dialect.join_terms("+", [str(base), *terms] if base or not terms else terms)

    def _format_matching_rules(self) -> str:
        """Return the numbers of the true conditions as text, such as `1;3`."""
        dialect, empty = self.dialect, self.dialect.format_string("")
        items = [f";{number}" for number in range(1, len(self.conditions) + 1)]
        values = self._list_conditional_values(map(dialect.format_string, items), empty)
        length = len("".join(items))
        return dialect.substring(dialect.concatenate(values), 2, length) if items else empty

    def _list_conditional_values(self, values: Iterable[str], default: str) -> list[str]:
        return [
            f"{self.dialect.build_case([pair], default)}\n   "
            for pair in zip(self.conditions, values, strict=False)
        ]
