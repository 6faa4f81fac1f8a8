"""Build models that expose the values of formulas and conditions."""

import math
from dataclasses import replace

from rulesets import make_rule_set, to_regression_model

from rulemill.model import Column, Condition
from rulemill.model.data.formulas.derived_columns import build_derived_column
from rulemill.model.data.formulas.parser import parse_formula
from rulemill.model.evaluation.prediction import apply_rules

COLUMNS = [
    Column(name="a", kind="number"),
    Column(name="floor", kind="number"),
    Column(name="whole n", kind="number"),
    Column(name="d", kind="date"),
    Column(name="e", kind="date"),
    Column(name="t", kind="time"),
    Column(
        name="pets", kind="tags", separator=";", values=("cat", "dog"), spellings={"Cat": "cat"}
    ),
]


def build_bitmask_model(columns, conditions, transforms=()):
    """Return an additive model whose total is a bitmask of the `conditions` that hold."""
    rules = replace(
        make_rule_set(columns, [[condition] for condition in conditions]),
        transforms=tuple(transforms),
    )
    return to_regression_model(rules, "points", [*(2.0**k for k in range(len(conditions))), 0.0])


def compute_formula_values(formula, rows):
    column, transform = build_derived_column("x", parse_formula(formula), COLUMNS)
    rules = build_bitmask_model([*COLUMNS, column], [Condition("x", "missing")], [transform])
    cells = rules.apply_transforms(apply_rules(rules, rows).cells, len(rows))["x"]
    if column.numeric:
        return [None if math.isnan(value) else value for value in cells]
    return [next(iter(cells.get_cell(code))) for code in cells.codes]
