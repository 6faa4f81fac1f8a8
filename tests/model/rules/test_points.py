"""Test prediction, decision policies, saving, editing and auditing of points models."""

import itertools
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from rulemill.model import Condition, RulemillError, RuleSet
from rulemill.model.evaluation.prediction import apply_rules
from rulemill.model.reporting.explanation import create_explainer
from rulemill.model.rules.policy import Policy
from rulemill.pipeline import run
from rulemill.plugins.forms.scorecard import build_scorecard

RULE_CONDITIONS = [
    (Condition("x", ">", 0.3),),
    (Condition("x", ">", 0.7),),
    (Condition("colour", "in", values=("red",)),),
    (Condition("z", "<=", 0.5), Condition("colour", "not in", values=("blue",))),
]
POINTS = [2, 3, 4, -1]


def compute_totals(data):
    rule_masks = [
        data.x > 0.3,
        data.x > 0.7,
        data.colour == "red",
        (data.z <= 0.5) & (data.colour != "blue"),
    ]
    return np.column_stack(rule_masks) @ POINTS


def make_data(row_count=4000, seed=0, intercept=-2.75):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.random(row_count), "z": rng.random(row_count)})
    data["colour"] = rng.choice(["red", "green", "blue"], row_count)
    is_bad = rng.random(row_count) < 1 / (1 + np.exp(-intercept - 0.5 * compute_totals(data)))
    return data.assign(y=np.where(is_bad, "bad", "good"))


def build_model(data, conditions=RULE_CONDITIONS, points=POINTS, **load_options):
    steps = [
        {"stage": "load", "target": "y", "positive": "bad", **load_options},
        {"stage": "lcm-expand"},
    ]
    steps += [{"stage": "split-criterion", "max_depth": 1}, {"stage": "leaf-probability"}]
    results = run({"steps": steps}, data=data)
    return build_scorecard(results["leaf-probability"], conditions, points, results["lcm-expand"])


@pytest.fixture(scope="module")
def points():
    return build_model(make_data())


def load_edited_model(rules, path, edit):
    document = json.loads(rules.to_json())
    edit(document)
    path.write_text(json.dumps(document))
    return RuleSet.load(path)


def test_probability_matches_logistic_regression_on_total(points):
    data = make_data()
    totals = compute_totals(data)[:, None]
    expected = LogisticRegression(C=1e9).fit(totals, data.y).predict_proba(totals)
    assert points.predict_proba(data) == pytest.approx(expected, abs=0.003)
    assert list(points.predict(data)) == list(np.where(expected[:, 0] > 0.5, "bad", "good"))


def test_text_lists_rules_totals_and_decision_threshold(points):
    lines = str(points).splitlines()
    assert lines[0] == "Add the points of every rule that holds."
    assert lines[1].split() == ["1.", "IF", "x", ">", "0.3", "THEN", "+2"]
    assert lines[5].endswith("THEN -1")
    assert set(compute_totals(make_data())) <= set(map(int, lines[7].split()[1:]))
    assert lines[-1] == 'Answer "bad" from 6 points, else "good".'


def test_nested_thresholds_list_only_reachable_totals():
    assert [
        level.key for level in build_model(make_data(), RULE_CONDITIONS[:2], [2, 3]).levels
    ] == [0, 2, 5]


def test_separable_classes_get_probabilities_strictly_between_0_and_1():
    data = make_data(200).assign(y=lambda frame: np.where(frame.x > 0.3, "bad", "good"))
    probabilities = build_model(data, RULE_CONDITIONS[:1], [1]).predict_proba(data)[:, 0]
    assert 0 < probabilities.min() < 0.03 and 0.97 < probabilities.max() < 1


def test_totals_and_row_counts_are_correct_with_70_rules():
    data, thresholds = make_data(500), np.linspace(0.01, 0.99, 70).tolist()
    rules = build_model(
        data, [(Condition("x", ">", threshold),) for threshold in thresholds], [1] * 70
    )
    assert list(apply_rules(rules, data).matches.total) == [
        sum(x > threshold for threshold in thresholds) for x in data.x
    ]
    assert [rule.rows for rule in rules.rules] == [
        *(sum(data.x > threshold) for threshold in thresholds),
        500,
    ]


def test_probabilistic_row_gets_mean_total():
    rules = build_model(make_data(), columns={"colour": {"kind": "one-of", "separator": "/"}})
    cells = ["/".join(pair) for pair in itertools.combinations(["red", "green", "blue"], 2)]
    for x, z, cell in itertools.product([0.1, 0.9], [0.1, 0.9], cells):
        alternatives = pd.DataFrame({"x": x, "z": z, "colour": cell.split("/")})
        row, mean_total = [{"x": x, "z": z, "colour": cell}], compute_totals(alternatives).mean()
        assert apply_rules(rules, row).matches.total == pytest.approx([mean_total])
        probability = 1 / (1 + math.exp(-rules.form.intercept - rules.form.slope * mean_total))
        assert rules.predict_proba(row)[0, 0] == pytest.approx(probability)
        assert rules.predict(row)[0] == ("bad" if probability > 0.5 else "good")


def test_explanation_lists_total_and_matching_rules(points):
    data = [{"x": 0.5, "z": 0.9, "colour": "red"}, {"x": None, "z": None, "colour": "blue"}]
    matches, explainer = apply_rules(points, data).matches, create_explainer(points)
    assert explainer.column_names == ("points", "rules")
    assert [column.to_pylist() for column in explainer.build_columns(matches)] == [
        [6, 0],
        ["1;3", ""],
    ]
    explanations = explainer.explain_rows(matches).to_pylist()
    assert explanations == ['x > 0.3 (+2); colour is "red" (+4)', "no rule holds"]


def test_costs_and_deferral_set_thresholds_on_total(points):
    cost_sensitive = points.apply_policy(Policy(costs={"bad": {"good": 5}}))
    data = make_data(seed=1)
    assert list(cost_sensitive.predict(data) == "bad") == list(
        points.predict_proba(data)[:, 0] > 1 / 6
    )
    losses = {"PP": 0, "BP": 2, "NP": 9, "PN": 9, "BN": 3, "NN": 0}
    deferring = points.apply_policy(Policy(losses=losses))
    assert [interval.prediction for interval in deferring.form.intervals] == [
        "good",
        "defer",
        "bad",
    ]
    is_confident = points.predict_proba(data).max(axis=1) >= deferring.policy.losses.alpha
    assert list(deferring.predict(data) != "defer") == list(is_confident)


def test_model_file_round_trips(points, tmp_path):
    points.save(tmp_path / "m.json")
    reloaded = RuleSet.load(tmp_path / "m.json")
    assert not reloaded.stale
    assert (reloaded.to_json(), reloaded.levels) == (points.to_json(), points.levels)
    document = json.loads(points.to_json())
    assert document["form"] == "points"
    assert [rule["points"] for rule in document["rules"]] == [*POINTS, 0]


def test_format_2_file_predictions_are_unchanged(recipes):
    directory = Path(__file__).parents[2] / "format_2"
    rules, expected = RuleSet.load(directory / "points.json"), pd.read_csv(directory / "points.csv")
    data = pd.read_csv(recipes / "data/credit_g.csv", dtype=str)[: len(expected)]
    assert not rules.stale
    assert list(rules.predict(data)) == list(expected["prediction"])
    assert rules.predict_proba(data) == pytest.approx(expected.filter(like="p_").to_numpy())


def test_edited_points_apply_before_and_after_recount(points, tmp_path):
    def edit_document(document):
        document["rules"][2]["points"] = 10
        document["answers"][1]["from"] = 10

    rules, data = load_edited_model(points, tmp_path / "m.json", edit_document), make_data()
    expected = np.where(compute_totals(data) + 6 * (data.colour == "red") >= 10, "bad", "good")
    assert list(rules.predict(data)) == list(expected)
    assert "%" not in str(rules).replace(str(tmp_path), "")
    with pytest.raises(RulemillError, match="was edited"):
        rules.predict_proba(data)
    recounted = rules.recount(data)
    assert list(recounted.predict(data)) == list(expected)
    assert recounted.predict_proba(data)[:, 0].mean() == pytest.approx((data.y == "bad").mean())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda document: document["rules"][0].update(points=1.5),
            "rule 1: points: must be an integer .*, not 1.5",
        ),
        (lambda document: document["rules"][0].update(points=10**400), "limit of 10,000 points"),
        (
            lambda document: document["rules"][1].pop("points"),
            "rule 2: in the form points, a rule has `points`",
        ),
        (
            lambda document: document["answers"][1].update(prediction="bda"),
            'answer 2: "bda" is not a class',
        ),
        (lambda document: document["answers"].reverse(), "each later one a higher total"),
        (lambda document: document["answers"].clear(), "answers: the first needs"),
        (lambda document: document.update(form="list"), "a rule has `prediction`"),
    ],
)
def test_invalid_edit_error_names_location(points, tmp_path, change, message):
    with pytest.raises(RulemillError, match=message):
        load_edited_model(points, tmp_path / "m.json", change)


def test_recount_on_training_data_preserves_model(points):
    recounted = points.recount(make_data())
    assert (recounted.rules, recounted.levels) == (points.rules, points.levels)
    assert recounted.typed_notes.recounted.rows == 4000


@pytest.mark.parametrize("weighted", [False, True])
def test_audit_flags_only_drifted_rules(weighted):
    def add_weights(data):
        return data.assign(w=np.random.default_rng(5).uniform(1, 3, len(data)))

    rules = build_model(add_weights(make_data()), **({"weight": "w"} if weighted else {}))
    stable_audit = rules.audit(add_weights(make_data(seed=1)))
    assert not stable_audit.shifts
    assert "on 4,000 rows" in str(stable_audit) and "By total" in str(stable_audit)
    coverages = [shift.now for shift in stable_audit.comparisons if shift.label is None]
    assert coverages == pytest.approx([0.7, 0.3, 1 / 3, 1 / 3], abs=0.03)
    drift_audit = rules.audit(add_weights(make_data(seed=1).assign(z=0.9)))
    assert {shift.rule for shift in drift_audit.comparisons if shift.marked} == {4}
    assert any(shift.marked for shift in drift_audit.distributions)
    assert any(
        shift.rule is None for shift in rules.audit(add_weights(make_data(intercept=-1.75))).shifts
    )


def test_recount_rejects_third_class(points):
    data = make_data()
    data.loc[:50, "y"] = "odd"
    assert '"odd"' in str(points.audit(data))
    with pytest.raises(RulemillError, match='cannot be recounted on rows of "odd"'):
        points.recount(data)


def test_recount_preserves_monotonic_constraint(points):
    columns = tuple(
        column.replace(direction="up") if column.name == "x" else column
        for column in points.columns
    )
    flipped = make_data().assign(y=lambda frame: frame.y.map({"bad": "good", "good": "bad"}))
    assert points.recount(flipped).form.slope < 0
    assert replace(points, columns=columns).recount(flipped).form.slope == 0


def test_decide_warns_when_too_few_rows_support_precision():
    data = pd.DataFrame({"x": [0] * 200 + [1] * 30, "y": ["good"] * 200 + ["bad"] * 30})
    stage_names = ["lcm-expand", "split-criterion", "leaf-probability", "points"]
    steps = [{"stage": "load", "target": "y"}, *({"stage": name} for name in stage_names)]
    default_model = run({"steps": steps}, data=data)["points"]
    precision = default_model.levels[-1].probabilities[default_model.classes.index("bad")] - 0.001
    steps.append({"stage": "decide", "precision": precision})
    decided = run({"steps": steps}, data=data)["decide"]
    assert "too few to be sure of that precision" in str(decided.notes["notices"])
