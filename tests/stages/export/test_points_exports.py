"""Points models in the Python, CSV, template and `tree` exports.

`test_same_answers` covers the SQL and DMN engines.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from python_exports import KINDS, assert_python_matches_on_probes, import_python_export
from reference import generate_dataset, generate_rule_list
from rulesets import make_rule_set, to_points_model
from text_exports import LIST_MODEL, parse_csv_export, render_template

from rulemill.model import RulemillError
from rulemill.model.rules.decision_threshold import ThresholdPolicy
from rulemill.model.rules.policy import Losses, Policy
from rulemill.model.rules.rule import ScoreInterval
from rulemill.stages.export.formats.plain import TreeText
from rulemill.stages.export.formats.template import Template, build_template_context

POINTS_MODEL = to_points_model(
    LIST_MODEL, [4, -2, 1]
)  # "b" is the more probable class from 3 points


@pytest.mark.parametrize("size", [3, 9, 72])
@pytest.mark.parametrize("way", ["likeliest", "costs", "losses", "line"])
def test_python_matches_predict_on_probabilistic_cells(size, way):
    rng = Random(size)
    data = generate_dataset(rng, KINDS)
    rules = generate_rule_list(rng, data.learn(max_depth=0), size)
    rules = to_points_model(rules, [rng.choice([-3, -1, 1, 2, 4]) for _ in rules.rules])
    first, second = rules.classes
    policies = {
        "costs": Policy(costs={first: {second: 3}}),
        "losses": Policy(losses=Losses()),
        "line": ThresholdPolicy(budget=0.2, positive=rules.positive, line=0.4),
    }
    assert_python_matches_on_probes(rules.apply_policy(policies.get(way)), rng, data)


def test_probabilistic_row_gets_mean_total_and_respects_manual_outcomes():
    row = {"n": 3, "c": "u, v"}
    module = import_python_export(POINTS_MODEL)
    assert (module.points(row), module.rule_numbers(row), module.predict(row)) == (4, [1, 2], "b")
    for start, expected in [(4, "b"), (5, "a")]:
        form = replace(
            POINTS_MODEL.form,
            intervals=(ScoreInterval(None, "b"), ScoreInterval(0, "a"), ScoreInterval(start, "b")),
        )
        rules = replace(POINTS_MODEL, form=form, notes={"recounted": {"name": None, "rows": 4}})
        assert rules.has_manual_outcomes
        assert import_python_export(rules).predict(row) == rules.predict(row)[0] == expected


def test_large_slope_does_not_overflow():
    module = import_python_export(
        replace(POINTS_MODEL, form=replace(POINTS_MODEL.form, slope=2000.0))
    )
    assert module.predict_proba({"n": 3, "c": "v"}) == {"a": 0, "b": 1}
    assert module.predict_proba({"n": 0, "c": "u"}) == {"a": 1, "b": 0}


def test_csv_lists_rule_points_intercept_and_totals():
    header, *rows = parse_csv_export(POINTS_MODEL)
    assert header == ["rule", "conditions", "points", "prediction", "p_a", "p_b", "support", "rows"]
    assert [row[:4] for row in rows] == [
        ["1", "n > 2.5", "4", ""],
        ["2", 'c is "u"', "-2", ""],
        ["start", "", "1", ""],
        ["total", "", "-1", "a"],
        ["total", "", "1", "a"],
        ["total", "", "3", "b"],
        ["total", "", "5", "b"],
    ]
    assert float(rows[-1][5]) == POINTS_MODEL.predict_proba({"n": 3, "c": "v"})[0, 1]
    _, only_row = parse_csv_export(to_points_model(make_rule_set([], []), [0]))
    assert only_row[:3] == ["total", "", "0"]


@pytest.mark.parametrize(
    "source",
    ["{% for r in rules %}{% endfor %}", "{{ rules[0] }}", "{{ rules | map('string') | list }}"],
)
def test_list_template_raises_for_points_model(tmp_path, source):
    with pytest.raises(RulemillError, match=r"my.j2:1: .*is a points model.*scorecard.rules"):
        render_template(tmp_path, source, POINTS_MODEL)


def test_scorecard_context_is_json_serializable_and_documented(tmp_path):
    context = build_template_context(POINTS_MODEL)
    assert json.loads(json.dumps(context)) == context
    scorecard = context["scorecard"]
    assert (scorecard["start"], [rule["points"] for rule in scorecard["rules"]]) == (1, [4, -2])
    assert scorecard["answers"] == [
        {"from": None, "prediction": "a"},
        {"from": 3, "prediction": "b"},
    ]
    page = (Path(__file__).parents[3] / "docs/templates.md").read_text("utf-8")
    keys = {*scorecard, *scorecard["rules"][0], *scorecard["totals"][0], *scorecard["answers"][0]}
    assert keys <= set(re.findall(r"`(\w+)`", page))
    source = "{{ form }} {{ scorecard is none }}"
    assert [render_template(tmp_path, source, rules) for rules in (POINTS_MODEL, LIST_MODEL)] == [
        "points False",
        "list True",
    ]


def test_chinese_template_renders_points_model(recipes):
    text = Template(template=str(recipes / "rules_zh.txt.j2")).render(POINTS_MODEL)
    for phrase in ("从 1 分开始", "那么 加 4 分", "那么 减 2 分", "总分 5：b（b 的概率 66%）"):
        assert phrase in text
    assert "第一条" not in text


def test_tree_format_rejects_points_model():
    with pytest.raises(RulemillError, match=r"have the form points.*--form tree"):
        TreeText().render(POINTS_MODEL)
