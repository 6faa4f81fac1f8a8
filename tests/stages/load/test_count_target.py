"""Inference for an undeclared target of a few integers: a count, class codes, or ambiguous."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.learning import learn

TREE_STEPS = [{"stage": "split-criterion", "max_depth": 3}, {"stage": "leaf-probability"}]
ROW_COUNT = 1500


def make_counts(name="y"):
    rng = np.random.default_rng(0)
    a = rng.normal(size=ROW_COUNT).round(2)
    counts = rng.poisson(np.where(a > 0.5, 1.1, 0.25))
    return pd.DataFrame({"a": a, "b": rng.normal(size=ROW_COUNT), name: counts})


def load_table(frame, *steps, **options):
    load_step = {"stage": "load", "target": frame.columns[-1]} | options
    return run({"steps": [load_step, *steps]}, data=frame)["load"]


def is_regression(values, name="y"):
    return load_table(
        pd.DataFrame({"x": np.arange(len(values)) / 7, name: values})
    ).target.is_amount


def draw_codes(values, proportions):
    proportions = np.array(proportions) / sum(proportions)
    return np.random.default_rng(0).choice(values, ROW_COUNT, p=proportions)


@pytest.mark.parametrize("mean", [0.1, 0.3, 1, 3, 8])
def test_count_distributions_are_regressions(mean):
    rng = np.random.default_rng(1)
    poisson = rng.poisson(mean, 3000)
    assert is_regression(poisson)
    assert is_regression(rng.negative_binomial(2, 2 / (2 + mean), 3000))
    assert is_regression(poisson * (rng.random(3000) < 0.5))
    assert is_regression(np.minimum(poisson, 12))


@pytest.mark.parametrize("cell_format", ["{}", "{}.0", " {} "])
def test_count_with_gaps_and_missing_values_is_a_regression(cell_format):
    values = [*np.repeat([0, 1, 2, 3, 5, 9], [900, 300, 90, 20, 2, 1])]
    assert is_regression([*map(cell_format.format, values), "NA", ""])


@pytest.mark.parametrize("name", ["claims", "n_visits", "NumberOfLoans", "class_count"])
def test_count_heading_makes_top_coded_count_a_regression(name):
    assert is_regression(draw_codes([0, 1, 2, 3], [45, 25, 15, 15]), name)


@pytest.mark.parametrize(
    ("values", "shares"),
    [
        ([0, 1], [9, 1]), ([0, 1, 2], [1, 1, 1]), ([1, 2, 3], [1, 1, 1]), (range(10), [1] * 10),
        ([0, 1, 2], [70, 20, 10]), ([1, 2, 3], [90, 9, 1]), (range(1, 6), [9, 5, 8, 14, 64]),
        (range(3, 9), [10, 53, 681, 638, 199, 18]), (range(6), [90, 2, 2, 2, 2, 2]),
        ([200, 404, 500], [90, 9, 1]), ([-1, 0, 1], [90, 9, 1]), (["0", "1", "2+"], [90, 9, 1]),
        (["00", "01", "02"], [90, 9, 1]),
    ],
)  # fmt: skip
def test_class_codes_stay_classes(values, shares):
    assert not is_regression(draw_codes(list(values), shares))


def test_class_heading_or_categorical_type_keeps_classes():
    counts = make_counts().y
    for heading in ("fault_type", "no_show_reason", "total_risk_class", "claims_outcome"):
        assert not is_regression(counts, heading)
    assert is_regression(counts, "number_of_types")
    assert not is_regression(pd.Categorical(counts))


@pytest.mark.parametrize("role", ["count", "weight"])
def test_target_inference_uses_counts_and_weights(role):
    frame = pd.DataFrame({"x": list("ababa"), "n": [6065, 3033, 758, 126, 16], "y": range(5)})
    frame = frame.loc[frame.index.repeat(1 if role == "count" else 100)]
    assert load_table(frame, **{role: "n"}).target.is_amount


def test_learn_predicts_the_mean_and_its_advice_restores_classes(cli, tmp_path):
    frame = make_counts("paid out")
    frame.to_csv(tmp_path / "data.csv", index=False)
    command = ["learn", "data.csv", "--target", "paid out", "--out", "."]
    result = cli(*command)
    rules = RuleSet.load(tmp_path / "model.json")
    assert rules.predict(frame).mean() == pytest.approx(frame["paid out"].mean(), rel=0.05)
    advice = re.search(r"looks like a count.*`(--column [^`]+)`", result.stderr)[1]
    assert cli(*command, *shlex.split(advice)).returncode == 0
    assert RuleSet.load(tmp_path / "model.json").classes[:3] == ("0", "1", "2")


@pytest.mark.parametrize(
    "steps",
    [
        [*TREE_STEPS, {"stage": "decide", "costs": {"1": {"0": 3}}}],
        [*TREE_STEPS, {"stage": "compare", "metric": "accuracy", "folds": 2}],
        [*TREE_STEPS, {"stage": "evaluate", "folds": 2, "against": "IF a > 1 THEN 1\nELSE 0"}],
        [{"stage": "split-criterion", "criterion": "gini", "max_depth": 2}],
        [{"stage": "read-rules", "text": "IF a > 1 THEN 1\nELSE 0"}],
    ],
)
def test_classification_only_steps_imply_classification(steps):
    assert load_table(make_counts(), *steps).classes[:3] == ("0", "1", "2")


@pytest.mark.parametrize(
    "text", ["IF a > 1 THEN 1.1\nELSE 0.3", "Start from 0.3.\nIF a > 1 THEN +1"]
)
def test_user_rules_with_numeric_outcomes_imply_regression(text):
    assert load_table(make_counts(), {"stage": "read-rules", "text": text}).target.is_amount


def test_positive_option_and_classifier_imply_classification():
    frame = make_counts()
    assert load_table(frame, positive="0").classes == ("0", "not 0")
    assert RuleClassifier(effort=0.1).fit(frame[["a"]], frame.y).rules_.classes[:2] == ("0", "1")


@pytest.mark.parametrize("form", [None, "tree", "best", "points"])
def test_ambiguous_target_raises_if_classes_are_unpredictable(form, tmp_path):
    frame = make_counts().assign(y=draw_codes([0, 1, 2], [75, 17, 8]))
    frame.to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(RulemillError, match=r"a count.*`--column y=number`"):
        learn(tmp_path / "data.csv", "y", tmp_path, form=form)
    assert not (tmp_path / "model.json").exists()
    rules = learn(tmp_path / "data.csv", "y", tmp_path, ["y=number"], form=form)["evaluate"]
    assert rules.predict(frame).mean() == pytest.approx(frame.y.mean(), rel=0.05)


def test_ambiguous_target_stays_classes_if_they_are_predictable(tmp_path):
    frame = make_counts().assign(y=lambda frame: np.digitize(frame.a, [0.7, 1.4]))
    frame.to_csv(tmp_path / "data.csv", index=False)
    rules = learn(tmp_path / "data.csv", "y", tmp_path)["evaluate"]
    assert (rules.predict(frame, dtype=int) == frame.y).all()
    assert "so each is a class" in " ".join(rules.notes["notices"])
