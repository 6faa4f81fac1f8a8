"""Render the outputs of an `Expression` as the public functions of the exported Python module.

A function's result is one expression, which calls the functions that `module.py.j2` defines for
its nodes.
"""

from typing import NamedTuple

from ....model.rules.expression import (
    Clip,
    Expression,
    IntervalLookup,
    Logistic,
    Lookup,
    MatchingRules,
    Node,
    Output,
    RuleNumber,
    RuleSum,
)

# Any other output has a function of its own name.
_FUNCTION_NAMES = {
    "prediction": "predict",
    "probabilities": "predict_proba",
    "rule": "rule_number",
    "rules": "rule_numbers",
}
_RETURN_TYPES = {tuple: "dict[str, float]", list: "list[int]"}
_SUM_DECIMAL_PLACES = 9  # of an expected sum of integers, as in the output of `predict`


class OutputFunction(NamedTuple):
    name: str
    description: str
    return_type: str
    value: str
    """The expression of the output's node, which `result` converts to `return_type`."""
    result: str


def build_output_functions(expression: Expression, is_uncertain: bool) -> list[OutputFunction]:
    """With `is_uncertain`, each result reads the local variable `shares` instead of `row`."""
    return [_build_function(output, is_uncertain) for output in expression.outputs]


def list_rule_fields(expression: Expression) -> dict[str, Lookup]:
    """Return the lookups by rule number, by output name. Each is a field of the module's `Rule`."""
    return {
        name: node
        for name, value, _ in expression.outputs
        for node in value.iterate_nodes()
        if isinstance(node, Lookup) and not node.function
    }


def _build_function(output: Output, is_uncertain: bool) -> OutputFunction:
    name, node, description = output
    value = _format_node(name, node, is_uncertain)
    result, value_type = value, node.value_type
    if value_type is tuple:
        result = f"dict(zip(CLASSES, {result}, strict=True))"
    if value_type is int and is_uncertain and isinstance(node, RuleSum):
        result, value_type = f"round({result}, {_SUM_DECIMAL_PLACES})", float
    return_type = _RETURN_TYPES.get(value_type, value_type.__name__)
    return OutputFunction(_FUNCTION_NAMES.get(name, name), description, return_type, value, result)


def _format_node(name: str, node: Node, is_uncertain: bool) -> str:
    """Return the Python expression of `node`, which belongs to the output `name`."""
    matches = "shares" if is_uncertain else "_match_rules(row)"
    rule_index = "_find_argmax(shares)" if is_uncertain else matches
    match node:
        case RuleNumber():
            return f"{rule_index} + 1"
        case MatchingRules():
            return f"[number for number, share in enumerate({matches}[:-1], 1) if share]"
        case RuleSum():
            return f"_sum_points({matches}{'' if node.includes_base else '[:-1]'})"
        case Lookup(function=Node() as function):
            return _format_node(name, function, is_uncertain)
        case Lookup() if is_uncertain and node.value_type is not str:
            return f"_compute_mean_{name}(shares)"
        case Lookup():
            return f"RULES[{rule_index}].{name}"
        case IntervalLookup():
            return f"_find_answer({_format_node(name, node.operand, is_uncertain)})"
        case Logistic():
            return f"_compute_probabilities({_format_node(name, node.operand, is_uncertain)})"
        case Clip():
            value = _format_node(name, node.operand, is_uncertain)
            value = value if node.lower is None else f"max({float(node.lower)!r}, {value})"
            return value if node.upper is None else f"min({float(node.upper)!r}, {value})"
    raise NotImplementedError(f"Python has no case for the node {type(node).__name__}")
