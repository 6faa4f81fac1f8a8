"""Test that learned rules never present a column's missing values as both low and high."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.estimators.estimators import RuleRegressor
from rulemill.pipeline.recipe.default import build_learning_steps

LEVELS = list("abcdefghijkl")
FORMS = ["list", "falling", "points", "tree"]


def learn_rules(frame, form, columns=None, start_from=None, **search_options):
    load_options = {"target": "y", "columns": columns}
    read_rules_options = start_from and {"path": str(start_from)}
    steps = build_learning_steps(
        load_options, {}, search_options, form=form, read_rules_options=read_rules_options
    )
    return list(run({"steps": steps}, data=frame).values())[-1]


def get_missing_sides(condition):
    """Return the sides, low or high, with which `condition` groups missing values."""
    if not condition.or_missing or condition.is_sentinel:
        return []
    if condition.bound:
        return ["high" if condition.is_lower_bound else "low"]
    if condition.op == "=":
        return ["high" if condition.value else "low"]
    ends = {"low": LEVELS[-1], "high": LEVELS[0]}
    is_ordinal = set(condition.values) <= set(LEVELS)
    return [side for side, end in ends.items() if is_ordinal and end not in condition.values]


def find_conflicting_columns(rules):
    sides_by_rule = [
        {(c.column, side) for c in rule.conditions for side in get_missing_sides(c)}
        for rule in rules.rules
    ]
    return {
        column
        for first, second in permutations(sides_by_rule, 2)
        for column, side in first
        if side == "low" and (column, "high") in second
    }


def generate_opposite_effects(is_regression, row_count=4000):
    """Return a table whose missing `x` acts as low in one group and as high in the other."""
    rng = np.random.default_rng(0)
    x, group = rng.integers(12, size=row_count), rng.choice(["north", "south"], row_count)
    is_missing = rng.random(row_count) < 0.15
    is_raised = is_missing | np.where(group == "north", x <= 3, x > 8)
    expected = is_raised * np.where(group == "north", 0.9, 0.75)
    frame = pd.DataFrame({"x": np.where(is_missing, np.nan, x), "group": group})
    return frame.assign(y=draw_target(expected, is_regression, rng)), expected


def draw_target(expected, is_regression, rng):
    if is_regression:
        return expected + rng.normal(0, 0.1, len(expected))
    return np.where(rng.random(len(expected)) < 0.02 + expected, "yes", "no")


def assert_predicts_effects(rules, frame, expected):
    predictions = rules.predict(frame)
    if rules.classes:
        assert np.mean((predictions == "yes") == (expected > 0)) > 0.99
    else:
        assert np.abs(predictions - expected).mean() < 0.03


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_opposite_effects_are_learned_without_side_conflict(form, is_regression):
    frame, expected = generate_opposite_effects(is_regression)
    rules = learn_rules(frame, form)
    assert not find_conflicting_columns(rules)
    assert_predicts_effects(rules, frame, expected)


@pytest.mark.parametrize("kind", ["ordinal", "sentinel", "binary"])
@pytest.mark.parametrize("form", FORMS)
def test_every_ordered_kind_has_no_side_conflict(form, kind):
    frame, _ = generate_opposite_effects(True)
    values, options = {
        "ordinal": (frame.x.map(dict(enumerate(LEVELS))), {"levels": LEVELS}),
        "sentinel": (frame.x.fillna(-999), {}),
        "binary": ((frame.x > 5).astype(float).where(frame.x.notna()), {}),
    }[kind]
    rules = learn_rules(frame.assign(x=values), form, {"x": options})
    assert len(rules) > 2
    assert not find_conflicting_columns(rules)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("form", FORMS)
def test_random_interactions_have_no_side_conflict(form, seed):
    rng = np.random.default_rng(seed)
    values, is_missing = rng.random((3000, 4)), rng.random((3000, 4)) < 0.2
    expected = np.zeros(len(values))
    for _ in range(6):
        columns = rng.choice(4, 2, replace=False)
        passes = (values[:, columns] > rng.uniform(0.3, 0.7, 2)) == (rng.random(2) < 0.5)
        is_matched = (passes | is_missing[:, columns]).all(axis=1)
        expected += is_matched * rng.uniform(0.15, 0.35)
    frame = pd.DataFrame(np.where(is_missing, np.nan, values.round(2)), columns=list("pqrs"))
    rules = learn_rules(
        frame.assign(y=draw_target(expected, seed % 2, rng)),
        form,
        effort=None if form == "tree" else 0.3,
    )
    assert len(rules) > 2
    assert not find_conflicting_columns(rules)
    if rules.classes:
        parsed = RuleSet.parse(str(rules), frame.assign(y=rules.predict(frame)), target="y")
        assert parsed.predict(frame).tolist() == rules.predict(frame).tolist()


def test_tree_retained_as_list_has_no_side_conflict():
    """With more classes than a list may have rules, `condense` retains the tree's leaves."""
    rng = np.random.default_rng(0)
    values = rng.integers(16, size=(12_000, 2))
    frame = pd.DataFrame(values, columns=["p", "q"])
    is_extreme = frame.q == np.where(frame.p < 8, 1, 14)
    frame["q"] = frame.q.mask(is_extreme & (rng.random(len(frame)) < 0.5))
    labels = [f"class {p} {q}" for p, q in values]
    steps = [
        {"stage": "load", "target": "y"},
        {"stage": "split-criterion"},
        {"stage": "leaf-probability"},
        {"stage": "condense", "effort": 0.05},
    ]
    *_, leaves, rules = run({"steps": steps}, data=frame.assign(y=labels)).values()
    assert find_conflicting_columns(leaves)
    assert len(rules) > 200
    assert not find_conflicting_columns(rules)
    assert np.mean(rules.predict(frame) == labels) > 0.9


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("list", 'IF x <= 3 or missing AND group is "north" THEN 0.9\nELSE 0\n'),
        ("points", 'Start from 0.\nIF x <= 3 or missing AND group is "north" THEN +0.9\n'),
    ],
)
def test_learned_rules_do_not_oppose_fixed_rules(tmp_path, form, text):
    frame, expected = generate_opposite_effects(True)
    (tmp_path / "rules.txt").write_text(text)
    rules = learn_rules(frame, form, start_from=tmp_path / "rules.txt")
    assert rules.rules[0].conditions[0].or_missing
    assert not find_conflicting_columns(rules)
    assert_predicts_effects(rules, frame, expected)


def test_fixed_rules_retain_their_own_side_conflict(tmp_path):
    frame, _ = generate_opposite_effects(True)
    (tmp_path / "rules.txt").write_text(
        'IF x <= 3 or missing AND group is "north" THEN 0.9\n'
        'IF x > 8 or missing AND group is "south" THEN 0.75\nELSE 0\n'
    )
    rules = learn_rules(frame, "list", start_from=tmp_path / "rules.txt")
    assert find_conflicting_columns(rules) == {"x"}


def test_tree_does_not_join_extreme_values_to_missing_ones_by_chance():
    thresholds = set()
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x, group = rng.uniform(0, 10, 2500).round(1), rng.choice(list("ABC"), 2500)
        is_missing = rng.random(2500) < 0.25
        is_high = np.select([group == "A", group == "B"], [x < 3, x > 7], False)
        y = 3 * np.where(is_missing, group != "C", is_high) + rng.normal(size=2500)
        X = pd.DataFrame({"x": np.where(is_missing, np.nan, x), "group": group})
        rules = RuleRegressor(form="tree").fit(X, y).rules_.rules
        thresholds |= {round(c.value) for rule in rules for c in rule.conditions if c.bound}
    assert thresholds == {3, 7}
