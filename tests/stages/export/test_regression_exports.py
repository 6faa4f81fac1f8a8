"""Regression models in the Python, CSV and template exports.

`test_same_answers` covers the SQL and DMN engines.
"""

import json
import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from random import Random

import pandas as pd
import pytest
from python_exports import KINDS, assert_python_matches_on_probes, import_python_export
from reference import generate_dataset, generate_rule_list, learn_leaf_rules
from rulesets import to_regression_model
from text_exports import LIST_MODEL, parse_csv_export, render_template

from rulemill.model import RulemillError, RuleSet
from rulemill.stages.export.formats.template import Template, build_template_context

REGRESSION_LIST = to_regression_model(LIST_MODEL, "list", [1_000_000_000.25, -0.2, 7])
ADDITIVE_MODEL = to_regression_model(LIST_MODEL, "points", [0.1, 0.2, -1200])
ROWS = [{"n": n, "c": c} for n in (0, 3) for c in "uv"]


@pytest.mark.parametrize("base", [0, 1e9])
@pytest.mark.parametrize("size", [1, 9, 72])
@pytest.mark.parametrize("form", ["list", "points"])
def test_python_matches_predict_on_probabilistic_cells(form, size, base):
    rng = Random(size)
    data = generate_dataset(rng, KINDS)
    rules = generate_rule_list(rng, data.learn(max_depth=0), size)
    values = [rng.randint(-999, 999) / 100 + base * (form == "list") for _ in range(size - 1)]
    assert_python_matches_on_probes(
        to_regression_model(rules, form, [*values, base + 0.1]), rng, data
    )


def test_regression_tree_export_matches_predict_on_probabilistic_cells():
    rng = Random(0)
    data = generate_dataset(rng, KINDS, 80)
    frame = data.to_frame().assign(y=[rng.uniform(-50, 50) for _ in range(80)], n=1)
    steps = replace(data, target_kind="number").build_table_steps()
    rules = learn_leaf_rules(frame, steps, max_depth=4)
    assert any(column.uncertain for column in rules.tested)
    assert_python_matches_on_probes(rules, rng, data)
    root = build_template_context(rules)["tree"][0]
    assert [root["mean"], root["deviation"]] == pytest.approx([frame.y.mean(), frame.y.std(ddof=0)])


def test_probabilistic_row_gets_mean_prediction():
    row, module = {"n": 3, "c": "u, v"}, import_python_export(ADDITIVE_MODEL)
    assert (module.predict(row), module.points(row)) == (-1199.8, 0.2)
    assert module.points({"n": 3, "c": "u"}) == 0.3
    assert import_python_export(REGRESSION_LIST).predict(row | {"n": 0}) == 3.4


def test_list_csv_has_predictions_and_target_statistics():
    header, *rows = parse_csv_export(REGRESSION_LIST)
    assert ",".join(header) == "rule,conditions,prediction,mean,deviation,low,high,support,rows"
    assert rows[1] == ["2", 'c is "u"', "-0.2", "2.5", "1.5", "1", "4", "4", "4"]
    assert [row[2] for row in rows] == ["1000000000.25", "-0.2", "7"]


def test_csv_points_sum_to_prediction():
    header, *rows = parse_csv_export(ADDITIVE_MODEL)
    assert ",".join(header) == "rule,conditions,points,mean,deviation,low,high,support,rows"
    assert [row[0] for row in rows] == ["1", "2", "start"]
    assert (
        float(sum(Decimal(row[2]) for row in rows)) == ADDITIVE_MODEL.predict({"n": 3, "c": "u"})[0]
    )


EXPRESSION_TEMPLATE = """
{% macro holds(rule) %}
True{% for test in rule.conditions %} and {{ test.column }} {{ test.op }} {{ test["values"] or test.value }}{% endfor %}
{% endmacro %}
{% if scorecard %}
round({{ scorecard.start | numeral }}
{% for rule in scorecard.rules %} + ({{ rule.points | numeral }} if {{ holds(rule) }} else 0){% endfor %}
, {{ scorecard.decimals }})
{% else %}
{% for rule in rules %}{{ rule.prediction | numeral }} if {{ holds(rule) }} else {% endfor %}None
{% endif %}
"""  # noqa: E501


@pytest.mark.parametrize(
    "rules",
    [REGRESSION_LIST, ADDITIVE_MODEL, to_regression_model(LIST_MODEL, "points", [0.1, 0.2, 0])],
)
def test_template_context_can_reproduce_predictions(rules, tmp_path):
    program = render_template(tmp_path, EXPRESSION_TEMPLATE, rules)
    assert [eval(program, dict(row)) for row in ROWS] == rules.predict(ROWS).tolist()


@pytest.mark.parametrize("rules", [REGRESSION_LIST, ADDITIVE_MODEL])
def test_template_context_is_json_serializable_and_documented(rules):
    context = build_template_context(rules)
    assert json.loads(json.dumps(context)) == context
    section = context["scorecard"] or context
    page = (Path(__file__).parents[3] / "docs/templates.md").read_text("utf-8")
    assert {*section, *section["rules"][0]} <= set(re.findall(r"`(\w+)`", page))


@pytest.mark.parametrize(
    ("rules", "source"),
    [
        (REGRESSION_LIST, "{{ rules[0].probability }}"),
        (ADDITIVE_MODEL, "{% for t in scorecard.totals %}{% endfor %}"),
    ],
)
def test_classification_template_raises_for_regression(rules, source, tmp_path):
    with pytest.raises(RulemillError, match=r"my.j2:1: .*(probability|totals)"):
        render_template(tmp_path, source, rules)


def test_chinese_template_renders_regression_models(recipes):
    template = Template(template=str(recipes / "rules_zh.txt.j2"))
    assert "那么 1,000,000,000.25（一半在 1 到 4 之间，训练样本 4 行）\n" in template.render(
        REGRESSION_LIST
    )
    text = template.render(ADDITIVE_MODEL)
    assert all(
        phrase in text for phrase in ("从 -1,200 分开始", "总分就是预测值", "那么 加 0.1 分")
    )


@pytest.mark.parametrize("form", ["points", "tree"])
def test_format_2_model_reproduces_saved_predictions(form, recipes):
    directory = Path(__file__).parents[2] / "format_2"
    rules = RuleSet.load(directory / f"regression_{form}.json")
    expected = pd.read_csv(directory / f"regression_{form}.csv")
    data = pd.read_csv(recipes / "data/concrete.csv")[: len(expected)]
    assert (rules.form_name, rules.stale) == (form, None)
    assert rules.predict(data).tolist() == expected["prediction"].tolist()
