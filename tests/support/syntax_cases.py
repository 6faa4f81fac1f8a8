"""Generate rule sets for round trips through the printer and the parser."""

from dataclasses import replace
from random import Random

from rulesets import (
    EDGE_CASE_STRINGS,
    generate_column,
    generate_column_condition,
    generate_number,
    make_rule_set,
    to_points_model,
    to_regression_model,
)

from rulemill.model import Column, Condition
from rulemill.model.data.condition import COMPARISONS
from rulemill.model.rules.policy import Policy

EDGE_CASE_NAMES = [
    *EDGE_CASE_STRINGS, "if", "THEN", "a and b", "x or y", "else", "is missing", "has car",
    "debt to income",
    "# of kids", "a # b", "length (cm)", "(x)", "a (b", "x <= 3", "≥", "1. IF", "midpoint of x",
    "5% are bad", "good  97%", "bad (3 of 4 rows)", "Points", "Answer", "+1", "-1", "1,000", "“q”",
    "'s", "a, b", "in (x)", "x between", "not x", "от 5", "otherwise;", "a  b", "3", "x!",
    "Start from 3.",
]  # fmt: skip


def generate_condition(rng, column):
    if column.numeric and rng.random() < 0.8:
        op = rng.choice(list(COMPARISONS))
        return Condition(column.name, op, generate_number(rng), (), rng.random() < 0.3)
    if column.levels and rng.random() < 0.5:
        start = rng.randrange(len(column.levels))
        level_range = column.levels[start : rng.randint(start + 1, len(column.levels))]
        return Condition(column.name, "in", None, level_range, rng.random() < 0.3)
    return generate_column_condition(rng, column)


def generate_rules(form, seed):
    rng = Random(f"{form} {seed}")
    target, *names = rng.sample(EDGE_CASE_NAMES, 7)
    kinds = ["number", "number", "category", "ordinal", "tags"]
    columns = [generate_column(rng, name, kind) for name, kind in zip(names, kinds, strict=False)]
    columns.append(Column(name=names[-1], kind="range"))
    conditions = []
    for _ in range(rng.randint(0, 11)):
        conjunction = [
            generate_condition(rng, column) for column in rng.sample(columns, rng.randint(1, 3))
        ]
        if conjunction[0].op in (">", ">="):
            conjunction.insert(
                1, conjunction[0]._replace(op=rng.choice(["<", "<="]), value=generate_number(rng))
            )
        conditions.append(conjunction)
    classes = rng.sample(EDGE_CASE_NAMES, 2 if form in ("falling", "points") else 4)
    rules = make_rule_set(columns, conditions, classes, target, seed)
    rule_count = len(rules)
    if form == "costs":
        return rules.apply_policy(Policy(costs={classes[0]: {classes[1]: 7.5}}))
    if form == "deferring":
        return rules.apply_policy(Policy(losses={}, defer_as="ask; a person"))
    if form == "falling":
        return replace(rules, falling=True, target=rules.target.replace(positive=classes[seed % 2]))
    if form == "points":
        policy = rng.choice([None, Policy(losses={})])
        return to_points_model(rules, [rng.randint(-9, 9) for _ in range(rule_count)], policy)
    if form == "amounts":
        return to_regression_model(rules, "list", [generate_number(rng) for _ in range(rule_count)])
    if form == "added amounts":
        return to_regression_model(
            rules, "points", [rng.randint(-(9**6), 9**6) / 100 for _ in range(rule_count)]
        )
    return rules


def extract_semantics(rules):
    """Return the parts of `rules` that determine predictions, without the statistics."""
    definitions = [(rule.conditions, rule.prediction, rule.points) for rule in rules.rules]
    return definitions, rules.form_name == "points", getattr(rules.form, "intervals", None)
