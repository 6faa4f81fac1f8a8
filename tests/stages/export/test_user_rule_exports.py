"""User-defined rules that no learner produces predict the same in `predict` and every export."""

import html
import json
import math
import sys
import tempfile
from functools import cache
from itertools import product
from pathlib import Path
from random import Random

import engines
import pytest
from engine_assertions import assert_dmn_matches, assert_sql_matches
from export_cases import build_single_column_rules, make_rows
from python_exports import assert_python_matches
from rulesets import make_rule_set, to_points_model, to_regression_model

from rulemill.model import Column, Condition, RuleSet
from rulemill.model.data.condition import COMPARISONS, merge_conditions
from rulemill.model.evaluation.prediction import apply_rules
from rulemill.model.reporting.explanation import create_explainer
from rulemill.model.syntax.conditions import format_rule_lines
from rulemill.stages.export import Export

MAX_FLOAT = sys.float_info.max
# Excludes the smallest float, 5e-324, which Java passes to Drools as 4.9e-324.
THRESHOLDS = [
    -MAX_FLOAT,
    -1e22,
    -3.0,
    -1e-300,
    0.0,
    0.1 + 0.2,
    10.0,
    2.0**31,
    2.0**53,
    1e22,
    MAX_FLOAT,
]


def list_float_neighbours(numbers):
    neighbours = {
        math.nextafter(n, direction) for n in numbers for direction in (-math.inf, n, math.inf)
    }
    return sorted(filter(math.isfinite, neighbours))


def evaluate_condition(condition, value):
    """Evaluate `condition` on `value` with Python's operators, as a reference implementation."""
    if value is None:
        return condition.or_missing or condition.op == "missing"
    if condition.op in ("missing", "present"):
        return condition.op == "present"
    if condition.op in ("in", "not in"):
        return (value in condition.values) == (condition.op == "in")
    if condition.op in ("has", "lacks"):
        return (condition.value in value.split(";")) == (condition.op == "has")
    threshold = condition.value
    return {
        "<": value < threshold, "<=": value <= threshold,
        ">": value > threshold, ">=": value >= threshold,
        "=": value == threshold, "!=": value != threshold,
    }[condition.op]  # fmt: skip


def assert_matches_reference(rules, rows):
    expected = []
    for row in rows:
        matches = (
            all(evaluate_condition(t, row[t.column]) for t in rule.conditions)
            for rule in rules.rules
        )
        numbers = [number for number, is_match in enumerate(matches, 1) if is_match]
        expected.append(
            ";".join(map(str, numbers[:-1])) if rules.form_name == "points" else numbers[0]
        )
    assert (
        create_explainer(rules).build_columns(apply_rules(rules, rows).matches)[-1].to_pylist()
        == expected
    )


@cache
def build_comparison_case(op):
    """Return a model whose total is a bitmask of `op` against each threshold, and probe rows."""
    rules = build_single_column_rules(
        [(op, n, (), i % 2 == 0) for i, n in enumerate(THRESHOLDS)], kind="number"
    )
    points = [float(2**i) for i in range(len(THRESHOLDS))]
    return to_regression_model(rules, "points", [*points, 0.0]), make_rows(
        *list_float_neighbours(THRESHOLDS), -0.0, None
    )


@cache
def build_interval_case():
    bounds = product([">", ">="], ["<", "<="], [(10.0, 20.0), (-0.0, 0.0)])
    conditions = [[Condition("x", low, a), Condition("x", high, b)] for low, high, (a, b) in bounds]
    rules = make_rule_set([Column(name="x", kind="number")], conditions)
    points = [float(2**i) for i in range(len(conditions))]
    return to_regression_model(rules, "points", [*points, 0.0]), make_rows(
        *list_float_neighbours([0.0, 10.0, 20.0]), None
    )


COLUMNS = [
    Column(name="n", kind="number"),
    Column(name="m", kind="number", has_missing=True),
    Column(name="home", kind="category", values=("own", "rent")),
    Column(name="size", kind="ordinal", values=("low", "high"), levels=("low", "mid", "high")),
    Column(name="pets", kind="tags", separator=";", values=("cat", "dog")),
]
NUMBERS = [0.0, 1.0, 2.5]
LABELS = {"home": ["own", "rent", "boat"], "size": ["low", "mid", "high", "vast"]}
TAGS = ["cat", "dog", "eel"]


def generate_condition(rng, column):
    """Draw a condition from few values, so that a rule's conditions often repeat or conflict."""
    fields = {"column": column.name, "or_missing": rng.random() < 0.4}
    if rng.random() < 0.15:
        return {"column": column.name, "op": rng.choice(["missing", "present"])}
    if column.numeric:
        return fields | {"op": rng.choice(list(COMPARISONS)), "value": rng.choice(NUMBERS)}
    if column.kind == "tags":
        return fields | {"op": rng.choice(["has", "lacks"]), "value": rng.choice(TAGS)}
    values = rng.choices(LABELS[column.name], k=rng.randint(1, 3))
    return fields | {"op": rng.choice(["in", "not in"]), "values": values}


def generate_row(rng):
    pools = {"n": list_float_neighbours(NUMBERS), "m": [*NUMBERS, -0.0, 7.0], **LABELS}
    pools["pets"] = [*TAGS, "cat;dog", "dog;eel", "fox"]
    return {name: None if rng.random() < 0.2 else rng.choice(pool) for name, pool in pools.items()}


@cache
def build_edited_case(form, seed):
    """Return a model with rules replaced in its JSON, recounted without class `c`, and rows."""
    rng = Random(f"{form} {seed}")
    model = make_rule_set(
        COLUMNS, [[Condition(c.name, "present") for c in COLUMNS]], ("a", "b", "c")
    )
    if form == "points":
        model = to_points_model(model, [1, 0])
    elif form != "list":
        model = to_regression_model(model, form.split()[0], [1.0, 0.5])
    document, rules = json.loads(model.to_json()), []
    for _ in range(12):
        columns = rng.choices(rng.sample(COLUMNS, 2), k=rng.randint(2, 5))
        outcome = rng.choice(model.classes if form == "list" else [-2, 0, 1, 3])
        outcome_key = "points" if model.form_name == "points" else "prediction"
        rules.append(
            {outcome_key: outcome, "conditions": [generate_condition(rng, c) for c in columns]}
        )
    rules[rng.randint(8, 10)]["conditions"] = []
    document["rules"][:1] = rules
    rows = [generate_row(rng) for _ in range(60)]
    labelled_rows = [row | {"y": rng.choice("ab" if model.classes else [1, 4])} for row in rows[:8]]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.json")
        path.write_text(json.dumps(document))
        RuleSet.load(path).recount(labelled_rows).save(path)
        return RuleSet.load(path), rows


FORMS = ["list", "points", "list of amounts", "points of amounts"]
CASES = {
    **{op: (build_comparison_case, op) for op in COMPARISONS},
    "intervals": (build_interval_case,),
    **{f"{form} {seed}": (build_edited_case, form, seed) for form in FORMS for seed in range(2)},
}


@pytest.fixture(params=CASES)
def case(request):
    build_case, *arguments = CASES[request.param]
    return build_case(*arguments)


def test_predict_and_python_match_reference(case):
    assert_matches_reference(*case)
    assert_python_matches(*case)


def test_sql_matches_predict(database, case):
    assert_sql_matches(database, *case)


def test_drools_matches_predict(drools, case):
    assert_dmn_matches(drools, *case)


@pytest.mark.parametrize("name", ["<", "intervals", "list 0", "points 0"])
def test_feelin_matches_predict(name):
    build_case, *arguments = CASES[name]
    assert_dmn_matches(engines.predict_with_feelin, *build_case(*arguments))


@pytest.mark.parametrize("op", COMPARISONS)
def test_integers_and_infinities_compare_exactly(database, op):
    rules, _ = build_comparison_case(op)
    integer_rows = make_rows(
        *(n + step for n in (-3, 0, 10, 2**31) for step in (-1, 0, 1)), 2**53 - 1, 2**53
    )
    assert_matches_reference(rules, [*integer_rows, *make_rows(math.inf, -math.inf)])
    assert_python_matches(rules, [*integer_rows, *make_rows(math.inf, -math.inf)])
    assert_sql_matches(database, rules, integer_rows, {"x": "BIGINT"})


def test_merged_conditions_are_equivalent():
    rng = Random(0)
    for _ in range(1500):
        column = rng.choice(COLUMNS)
        conditions = [
            Condition(**generate_condition(rng, column)) for _ in range(rng.randint(1, 4))
        ]
        conditions = [
            condition._replace(values=tuple(condition.values)) for condition in conditions
        ]
        for value in {generate_row(rng)[column.name] for _ in range(8)}:
            assert all(evaluate_condition(t, value) for t in merge_conditions(conditions)) == all(
                evaluate_condition(t, value) for t in conditions
            )


def test_merging_keeps_tighter_bound():
    conditions = [
        Condition("x", *bound) for bound in [("<=", 9.0), ("<", 9.0), (">=", 2.0), (">", 2.0)]
    ]
    assert (
        merge_conditions(conditions)
        == merge_conditions(conditions[::-1])
        == (conditions[3], conditions[1])
    )


def test_intervals_format_as_chained_comparisons():
    assert format_rule_lines(build_interval_case()[0])[:8:2] == [
        "10 < x < 20", "10 < x <= 20", "10 <= x < 20", "10 <= x <= 20"
    ]  # fmt: skip


@pytest.mark.parametrize("format", ["rules", "csv", "markdown", "html", "svg"])
def test_text_formats_render_less_than_and_greater_or_equal(format):
    conditions = [
        [Condition("x", "<", 20.0), Condition("x", ">=", 10.0)],
        [Condition("x", ">=", 30.0)],
    ]
    rules = make_rule_set([Column(name="x", kind="number")], conditions)
    text = html.unescape(Export(format=format).render(rules, Path())).replace("\\", "")
    text = text.replace("≤", "<=").replace("≥", ">=")
    assert "10 <= x < 20" in text
    assert "x >= 30" in text


def test_chinese_template_renders_every_comparison(recipes):
    rules = build_single_column_rules([(op, 5.0) for op in COMPARISONS], kind="number")
    text = Export(template="rules_zh.txt.j2").render(rules, recipes)
    assert all(f"x {operator} 5" in text for operator in ("≤", ">", "<", "≥", "是", "不是"))


@pytest.mark.parametrize("form", FORMS)
def test_edited_model_renders_in_every_text_format(form, recipes):
    rules, _ = build_edited_case(form, 0)
    for format in ("rules", "csv", "markdown", "html", "svg"):
        assert format_rule_lines(rules)[0].split()[-1].strip('")') in Export(format=format).render(
            rules, Path()
        )
    assert "规则 12" in Export(template="rules_zh.txt.j2").render(rules, recipes)
