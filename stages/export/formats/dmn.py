"""DMN 1.3 decision tables: one with the hit policy FIRST, or a COLLECT SUM and its lookup."""

import hashlib
import html
from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup
from pydantic import Field

from ....model import RuleSet
from ....model.core.errors import format_count
from ....model.core.names import format_name
from ....model.rules.expression import Clip, Expression, Lookup, MatchingRules, Node, RuleSum
from ....model.syntax.conditions import find_unused_suffix
from ....model.syntax.printer import create_rule_formatter
from ..sql.language import build_identifiers
from ..sql.single_valued import SingleValuedFormat
from ..templating import render_template
from .dmn_entries import format_input_entries
from .dmn_inputs import InputBuilder, InputClause, build_input_names
from .feel import FEEL, to_feel_name

_FORBIDDEN_CHARACTERS = "[\ud800-\udfff]"


class _DecisionTable(NamedTuple):
    name: str
    label: str
    hit_policy: str
    inputs: list[InputClause]
    outputs: list[tuple[str, str, str]]
    """The name, label and type of each output."""
    rows: list[tuple[list[str], list[str], str]]
    """The input entries, output entries and description of each row."""


class Dmn(SingleValuedFormat):
    """A DMN 1.3 decision table, whose outputs are `prediction`, `p_<class>` and `rule`."""

    name = "dmn"

    clean_inputs: bool = Field(
        False,
        description="State that labels and numbers arrive as the rules write them, or as null.",
    )

    def render(self, rules: RuleSet) -> str:
        self.check_model(rules, "DMN", _FORBIDDEN_CHARACTERS)
        expression = rules.expression
        variables = build_input_names(rules, expression)
        inputs = InputBuilder(rules, variables, self.clean_inputs)
        total_name = "total" + find_unused_suffix(["total"], variables.values())
        tables = _build_tables(
            rules, expression, [*map(inputs.build_clause, rules.tested)], total_name
        )
        return render_template(
            "decision.dmn.xml.j2",
            target=format_name(rules.target.name),
            key=hashlib.sha256(repr([table.rows for table in tables]).encode()).hexdigest()[:12],
            variables=[
                (variables[name], format_name(name), inputs.get_data_type(column))
                for column in rules.inputs
                for name in column.sources
            ],
            formatter=create_rule_formatter(rules),
            tables=tables,
            text=_escape_element_text,
        )


def _build_tables(
    rules: RuleSet, expression: Expression, inputs: list[InputClause], total_name: str
) -> list[_DecisionTable]:
    """Return the table of the outputs and then, if it reads a sum, the table of that sum."""
    outputs, output_rows = _build_outputs(expression, rules.classes, total_name)
    entries = [format_input_entries(rules, rule.conditions) for rule in expression.rules]
    target = format_name(rules.target.name)
    if not isinstance(expression.key, RuleSum):
        rows = list(zip(entries, output_rows, expression.evidence, strict=True))
        return [_DecisionTable("decision", target, "FIRST", inputs, outputs, rows)]
    # FEEL's numbers are decimals, so the points are written unscaled. The last rule stays even if
    # it adds 0, because the sum of no rules is null.
    points = ([FEEL.format_number(value)] for value in expression.key.points)
    rule_rows = list(zip(entries, points, expression.evidence, strict=True))
    rows = [(["-"], output_rows[0], "the total, with the start and without")]
    if expression.find_node(Lookup):
        rows = [
            ([str(entry.key)], values, format_count(entry.rows, "row"))
            for entry, values in zip(rules.levels, output_rows, strict=True)
        ]
    total_input = InputClause("points", "number", total_name)
    total_output = (total_name, "points", "number")
    return [
        _DecisionTable("decision", target, "UNIQUE", [total_input], outputs, rows),
        _DecisionTable(total_name, "points", "COLLECT", inputs, [total_output], rule_rows),
    ]


def _build_outputs(
    expression: Expression, classes: Sequence[str], total_name: str
) -> tuple[list[tuple[str, str, str]], list[list[str]]]:
    """Return the output clauses, and the output entries of each lookup key or of a single row."""
    lookup = expression.find_node(Lookup)
    probability_names = build_identifiers((f"p_{label}" for label in classes), to_feel_name)

    def format_node(node: Node, key: Any) -> str:
        match node:
            case _ if lookup and node == lookup.operand:
                return str(key)
            case Lookup():
                return FEEL.format_literal(node.values[key])
            case RuleSum():
                return _format_sum(node, total_name)
            case Clip():
                return FEEL.clip_value(format_node(node.operand, key), node)
        raise NotImplementedError(f"DMN has no case for the node {type(node).__name__}")

    clauses, rows = [], {key: [] for key in (lookup.values if lookup else [None])}
    for name, node, _ in expression.outputs:
        if isinstance(node, Lookup) and node.value_type is tuple:
            for label in classes:
                clauses.append(
                    (probability_names[f"p_{label}"], format_name(f"p_{label}"), "number")
                )
            for key, probabilities in node.values.items():
                rows[key] += map(FEEL.format_number, probabilities)
        elif not isinstance(node, MatchingRules):  # a COLLECT SUM table does not list its matches
            clauses.append((name, name, "string" if node.value_type is str else "number"))
            for key, row in rows.items():
                row.append(format_node(node, key))
    return clauses, list(rows.values())


def _format_sum(node: RuleSum, total_name: str) -> str:
    """Return `node` in terms of the variable `total_name`, which includes the base value."""
    base, value = node.points[-1], total_name
    if not node.includes_base:
        value += f" {'+' if base < 0 else '-'} {FEEL.format_number(abs(base))}"
    # rounded for engines that add in binary floating point
    return f"decimal({value}, {node.decimal_places})" if node.decimal_places else value


def _escape_element_text(expression: object) -> Markup:
    """Escape `expression` for XML, but leave its quotes unescaped for readability."""
    return Markup(html.escape(str(expression), quote=False))
