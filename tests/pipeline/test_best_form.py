"""Test `form: best` and `form: points` through `learn` and the estimator."""

import json
import logging
import pickle

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.learning import learn
from rulemill.pipeline.recipe.default import build_learning_steps
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.stages.split_criterion import SplitCriterion

LOW_EFFORT = {"effort": 0.1}
INCREASING_CONSTRAINT = {"columns": {"a": {"direction": "up"}}}


def make_additive_data(row_count=1200, offset=0.0):
    """Return seven binary features that contribute equally to the log-odds."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(row_count, 7)), columns=list("abcdefg"))
    log_odds = 2 * (frame.sum(axis=1) - 3.5) + offset + rng.logistic(size=row_count)
    return frame.assign(y=np.where(log_odds > 0, "bad", "good"))


def make_boolean_data(row_count=600):
    """Return data whose class is a disjunction of two conjunctions of three features."""
    frame = make_additive_data(row_count)
    is_bad = frame[["a", "b", "c"]].all(axis=1) | frame[["d", "e", "f"]].all(axis=1)
    return frame.assign(y=np.where(is_bad, "bad", "good"))


def learn_best_form(frame, load=None, search=None, extra_steps=(), settings=(), **decision):
    load = {"target": "y"} | (load or {})
    steps = build_learning_steps(load, {}, LOW_EFFORT | (search or {}), form="best", **decision)
    return list(run({"steps": [*steps, *extra_steps]}, data=frame, set=settings).values())[-1]


def get_candidate_names(rules):
    return [method["method"] for method in rules.notes["comparison"]["methods"]]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_best_selects_points_on_additive_data_and_logs_choice(caplog, capsys):
    with caplog.at_level(logging.INFO, "rulemill"):
        rules = learn_best_form(make_additive_data())
    assert rules.form_name == "points"
    assert get_candidate_names(rules) == ["list", "points"]
    assert rules.notes["comparison"]["metric"] == "brier"
    assert 'Chose "points"' in caplog.text
    assert not capsys.readouterr().out


def test_best_selects_list_on_boolean_data():
    frame = make_boolean_data()
    rules = learn_best_form(frame)
    assert rules.form_name == "list"
    assert (rules.predict(frame) == frame["y"]).all()


def test_best_selects_list_for_multiclass_target(caplog):
    frame = make_additive_data(300).assign(y=lambda rows: "c" + (rows["a"] + rows["b"]).astype(str))
    with caplog.at_level(logging.INFO, "rulemill"):
        rules = learn_best_form(frame)
    assert (rules.form_name, len(rules.classes)) == ("list", 3)
    assert 'Skipped "points"' in caplog.text
    assert get_candidate_names(learn_best_form(frame, {"positive": "c2"})) == [
        "list",
        "falling",
        "points",
    ]


def test_best_raises_when_no_form_supports_data():
    frame = make_additive_data(100).assign(y=lambda rows: "c" + (rows["b"] + rows["c"]).astype(str))
    with pytest.raises(RulemillError, match="direction"):
        learn_best_form(frame, INCREASING_CONSTRAINT)


def test_unsupported_form_raises_when_skipping_is_disabled():
    frame = make_additive_data(100).assign(y=lambda rows: "c" + (rows["b"] + rows["c"]).astype(str))
    with pytest.raises(RulemillError, match="a falling list is not needed"):
        learn_best_form(frame, settings=["compare.skip_unsuited=false"])


def test_monotonic_constraint_excludes_unsupported_forms():
    rules = learn_best_form(
        make_additive_data(400),
        INCREASING_CONSTRAINT,
        extra_steps=[{"stage": "evaluate", "folds": 2}],
    )
    assert get_candidate_names(rules) == ["falling", "points"]


@pytest.mark.parametrize("form", ["list", "tree"])
def test_unsupported_monotonic_constraint_is_rejected_before_reading_data(form):
    steps = build_learning_steps(
        {"path": "absent.csv", "target": "y"} | INCREASING_CONSTRAINT, {}, {}, form=form
    )
    with pytest.raises(RulemillError, match=r'`direction` of "a".*`points`.*--form'):
        Recipe.read({"steps": steps})


@pytest.mark.parametrize(
    "decision, metric",
    [
        ({}, "auc"),
        ({"costs": {"bad": {"good": 8}}}, "cost"),
        ({"target": {"budget": 0.1}}, "recall"),
        ({"target": {"recall": 0.8}}, "precision"),
        ({"target": {"precision": 0.5}}, "recall"),
    ],
)
def test_rare_class_metric_follows_decision_options(decision, metric):
    frame = make_additive_data(800, offset=-4)
    rules = learn_best_form(frame, settings=["compare.folds=2"], **decision)
    note = rules.notes["comparison"]
    assert note["metric"] == metric
    if decision == {"target": {"budget": 0.1}}:
        assert (rules.predict(frame) == "bad").mean() <= 0.1
        # Without a decision threshold the more probable class would be predicted, and the budget
        # would not limit the recall.
        max_recall = 0.13 / (frame["y"] == "bad").mean()
        assert 0.2 < max(method["recall"] for method in note["methods"]) < max_recall


@pytest.mark.parametrize("decision", [{}, {"target": {"budget": 0.1}}])
def test_holdout_comparison_reports_standard_error(decision):
    rules = learn_best_form(
        make_additive_data(800, offset=-4), settings=["compare.holdout=0.3"], **decision
    )
    note = rules.notes["comparison"]
    [chosen] = [result for result in note["results"] if result["method"] == note["best"]]
    assert 0 < chosen[f"{note['metric']}_se"] < 0.15


def test_single_class_is_rejected_as_positive():
    with pytest.raises(RulemillError, match='every row is "bad"'):
        learn_best_form(make_additive_data(20).assign(y="bad"), {"positive": "bad"})
    assert len(learn_best_form(make_additive_data(1))) == 1


@pytest.mark.parametrize("rows", [2, 3, 7])
@pytest.mark.parametrize("load", [{}, {"positive": "bad"}])
def test_best_handles_tiny_tables(rows, load):
    frame = pd.DataFrame({"a": range(rows), "y": ["bad"] + ["good"] * (rows - 1)})
    rules = learn_best_form(frame, load, extra_steps=[{"stage": "evaluate"}])
    assert set(rules.predict(frame)) <= set(frame["y"])


def test_size_limits_apply_to_every_candidate():
    note = learn_best_form(
        make_additive_data(400), search={"max_rules": 3, "max_conditions": 1}
    ).notes["comparison"]
    assert all(method["rules"] <= 3 and method["depth"] <= 1 for method in note["methods"])


def test_candidates_share_one_tree_per_fold(monkeypatch):
    calls, original_run = [], SplitCriterion.run
    monkeypatch.setattr(SplitCriterion, "run", lambda *args: calls.append(1) or original_run(*args))
    learn_best_form(
        make_additive_data(200),
        settings=["compare.folds=2"],
        extra_steps=[{"stage": "evaluate", "folds": 3}],
    )
    assert len(calls) == (1 + 2) * (1 + 3)


@pytest.mark.parametrize("form", ["best", "points"])
def test_generated_recipe_reproduces_model(form, working_directory):
    make_additive_data(300).to_csv("signs.csv", index=False)
    learn(
        working_directory / "signs.csv",
        "y",
        working_directory / "one",
        form=form,
        settings=["evaluate.folds=2"],
    )
    run(working_directory / "one/recipe.yaml", out="two")
    model = (working_directory / "one/model.json").read_bytes()
    assert model == (working_directory / "two/model.json").read_bytes()
    assert json.loads(model)["form"] == "points"


def test_errors_name_command_line_flag(working_directory):
    make_additive_data(60).assign(y=list("pqr") * 20).to_csv("signs.csv", index=False)
    with pytest.raises(RulemillError, match="--positive CLASS"):
        learn(working_directory / "signs.csv", "y", form="points")
    for form in ("points", "best"):
        with pytest.raises(RulemillError, match=r"^--max-rules"):
            learn(working_directory / "signs.csv", "y", form=form, max_rules=0)


@pytest.mark.parametrize("form", ["best", "points"])
def test_estimator_learns_points_and_survives_pickling(form):
    X = make_additive_data(600)
    y = X.pop("y") == "bad"
    weights, groups = np.linspace(0.5, 1.5, len(X)), np.arange(len(X)) // 2
    model = RuleClassifier(form=form, **LOW_EFFORT).fit(X, y, weights, groups)
    assert model.rules_.form_name == "points"
    assert model.score(X, y) > 0.8
    unpickled = pickle.loads(pickle.dumps(model))
    assert (unpickled.classes_[unpickled.predict_proba(X).argmax(axis=1)] == model.predict(X)).all()


def test_points_estimator_rejects_multiclass_target():
    with pytest.raises(RulemillError, match="form='points', but y has 3 classes"):
        RuleClassifier(form="points").fit(np.arange(9)[:, None], [0, 1, 2] * 3)
