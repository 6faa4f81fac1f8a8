"""Rule sets and input rows that every executable export is tested on."""

from functools import cache
from itertools import product

from rulesets import (
    generate_boundary_rows,
    generate_points_model,
    generate_rule_set,
    make_rule_set,
    to_points_model,
)

from rulemill.model import Column, Condition
from rulemill.model.rules.policy import Losses, Policy


@cache
def build_random_case(seed):
    rules = generate_rule_set(seed)
    return rules, generate_boundary_rows(rules, seed)


def build_single_column_rules(conditions, **options):
    return make_rule_set(
        [Column(name="x", **options)], [[Condition("x", *condition)] for condition in conditions]
    )


def make_rows(*values):
    return [{"x": value} for value in values]


def build_tag_group_case():
    """Return rules and all value combinations for two indicator columns and one tag-name column."""
    column = Column(
        name="x",
        kind="tags",
        group=("Q_1", "Q 2", "other"),
        ticks={"Q_1": "it's", "Q 2": "old"},
        values=("it's", "new", "好瓜"),
        map={"old": "new", "sure": "1", "melon": "好瓜"},
        missing=("-9",),
    )
    conditions = [
        [("missing", None)],
        [("has", "it's"), ("lacks", "new")],
        [("has", "好瓜")],
        [("has", "new")],
    ]
    rules = make_rule_set(
        [column], [[Condition("x", *condition) for condition in rule] for rule in conditions]
    )
    combinations = product(
        [1, 0, None], [" Yes", "no", "NA", "sure", "-9"], ["melon", "its", "0", "?"]
    )
    return rules, [dict(zip(column.sources, values, strict=True)) for values in combinations]


POINTS_CASES = [
    "plain",
    "deferring",
    "costed",
    "long",
    "no rules",
    "one rule",
    "group",
    "named alike",
]


@cache
def build_points_case(name):
    if name == "group":
        rules, rows = build_tag_group_case()
        return to_points_model(rules, [1, 2, 4, 8, 0]), rows[::7]
    if name == "no rules":
        return to_points_model(build_single_column_rules([], kind="number"), [-2]), make_rows(
            1.0, None
        )
    if name == "one rule":
        return to_points_model(
            build_single_column_rules([(">", 1.0)], kind="number"), [3, 0]
        ), make_rows(1.0, 2.0, None)
    if name == "named alike":
        names = ("points", "rules", "total", "lookup")
        columns = [Column(name=name, kind="number") for name in names]
        rules = make_rule_set(columns, [[], *([Condition(name, ">", 0.0)] for name in names)])
        rows = [dict(zip(names, values, strict=True)) for values in product([0.0, 1.0], repeat=4)]
        return to_points_model(rules, [1, 2, 2, 2, 2, 0]), rows
    if name == "long":
        return generate_points_model(3, 75), generate_boundary_rows(generate_points_model(3, 1), 3)[
            :20
        ]
    policies = {"deferring": Policy(losses=Losses())}
    seed = POINTS_CASES.index(name)
    first, second = generate_points_model(seed).classes
    policies["costed"] = Policy(costs={first: {second: 5}})
    rules = generate_points_model(seed, policy=policies.get(name))
    return rules, generate_boundary_rows(rules, seed)
