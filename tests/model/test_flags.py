"""Test `is 0` and `is 1` on binary columns, and the exact `=` and `!=` that implement them."""

import math
import operator
import re
import sys
from itertools import product

import engines
import numpy as np
import pandas as pd
import pytest
from engine_assertions import assert_dmn_matches, assert_sql_matches
from python_exports import assert_python_matches
from rulesets import compute_match_keys, make_rule_set

from rulemill.model import Column, Condition, RuleSet
from rulemill.model.data.condition import merge_conditions
from rulemill.model.rules.condition_normalization import normalize_conditions
from rulemill.model.syntax.conditions import format_rule_lines
from rulemill.pipeline import run
from rulemill.stages.export.formats.csv import Csv
from rulemill.stages.export.formats.svg import Svg

COLUMNS = [Column(name=name, kind="number") for name in "xz"]
NUMBERS = [-1.0, -0.0, 0.0, 1e-9, 0.5, 1 - 1e-9, 1.0, 1 + 1e-9, 2.0, 3.0, 7.0, None]
ROWS = [{"x": x, "z": z} for x, z in product(NUMBERS, [0.0, 1.0, 2.0, None])]
RULES = make_rule_set(
    COLUMNS,
    [
        [Condition("x", "=", 1.0), Condition("z", "=", 0.0, (), True)],
        [Condition("x", "=", 0.0), Condition("z", "!=", 1.0)],
        [Condition("x", ">", 0.5), Condition("x", "!=", 2.0), Condition("x", "<=", 3.0)],
        [Condition("x", "=", 2.0), Condition("x", "=", 7.0)],
        [Condition("x", "!=", 7.0, (), True), Condition("z", "=", 1.0)],
    ],
)


def test_equality_is_formatted_with_is():
    lines = format_rule_lines(RULES)
    assert lines[0] == "x is 1 AND (z is 0 or missing)"
    assert lines[4] == "(x is not 7, or is missing) AND z is 1"


@pytest.mark.parametrize("value", [0.0, 1.0, -2.5, 1e300, sys.float_info.max, -sys.float_info.max])
@pytest.mark.parametrize(("op", "holds"), [("=", operator.eq), ("!=", operator.ne)])
def test_equality_is_exact(value, op, holds):
    adjacent_floats = [
        math.nextafter(value, direction) for direction in (-math.inf, value, math.inf)
    ]
    numbers = [*adjacent_floats, -0.0, 0.5, 2.0, -math.inf, math.inf] * 20
    rules = make_rule_set(COLUMNS, [[Condition("x", op, value)]])
    rule_indices = compute_match_keys(rules, [{"x": x} for x in [*numbers, None]])
    assert (rule_indices == 0).tolist() == [*(holds(x, value) for x in numbers), False]


def test_merging_conditions_preserves_matches():
    conditions = [
        Condition("x", op, value, (), or_missing)
        for op in ("=", "!=", ">", "<=")
        for value in (0.0, 1.0)
        for or_missing in (False, True)
    ]
    for pair in product(conditions, repeat=2):
        unmerged_rules, merged_rules = (
            make_rule_set(COLUMNS, [conjunction]) for conjunction in (pair, merge_conditions(pair))
        )
        assert (
            compute_match_keys(unmerged_rules, ROWS).tolist()
            == compute_match_keys(merged_rules, ROWS).tolist()
        ), pair


def test_equality_is_preserved_by_model_file_and_python_export(tmp_path):
    RULES.save(tmp_path / "m.json")
    assert RuleSet.load(tmp_path / "m.json").rules == RULES.rules
    assert_python_matches(RULES, ROWS)


def test_equality_in_sql_matches_model(database):
    assert_sql_matches(database, RULES, ROWS)


def test_equality_in_drools_matches_model(drools):
    assert_dmn_matches(drools, RULES, ROWS)


def test_equality_in_feelin_matches_model():
    assert_dmn_matches(engines.predict_with_feelin, RULES, ROWS)


def test_only_binary_columns_are_normalized_to_equality():
    flag = np.arange(200) % 2.0
    frame = pd.DataFrame({"flag": flag, "cut": flag, "gaps": flag, "late": flag, "y": flag})
    frame.loc[3, "gaps"], frame.loc[199, "late"] = np.nan, 2
    load_step = {"stage": "load", "target": "y", "columns": {"cut": {"cuts": [0.5]}}}
    table = run({"steps": [load_step]}, data=frame)["load"]
    conditions = [
        (Condition("flag", ">", 0.0), Condition("gaps", "<=", 0.0, (), True)),
        (Condition("cut", ">", 0.5), Condition("late", ">", 0.0), Condition("flag", "<=", 1.0)),
    ]
    normalized = normalize_conditions(conditions, table)
    assert normalized == [
        (Condition("flag", "=", 1), Condition("gaps", "=", 0, (), True)),
        conditions[1],
    ]


@pytest.mark.parametrize("last", [[], [{"stage": "condense"}]])
def test_learned_rules_use_exact_equality_on_binary_columns(last):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"smoker": rng.integers(2, size=400), "visits": rng.integers(8, size=400)})
    frame["risk"] = np.where((frame.smoker == 1) & (frame.visits > 2), "high", "low")
    steps = [{"stage": name} for name in ("split-criterion", "leaf-probability")]
    results = run({"steps": [{"stage": "load", "target": "risk"}, *steps, *last]}, data=frame)
    rules = [*results.values()][-1]
    assert rules.predict(frame).tolist() == frame.risk.tolist()
    for text in (str(rules), Csv().render(rules), Svg().render(rules)):
        assert set(re.findall(r"smoker (\S+) [01]\b", text)) == {"is"}
    rows = [{"smoker": smoker, "visits": 5} for smoker in (0.5, 2, -1)]
    for index in compute_match_keys(rules, rows):
        assert all(condition.column != "smoker" for condition in rules.rules[index].conditions)
