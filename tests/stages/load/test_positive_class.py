"""Inference of the positive class when `positive` is not set."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.learning import learn

DIRECTION_ARGUMENT = "discount={direction: up}"
TREE_STEPS = [{"stage": "split-criterion", "max_depth": 2}, {"stage": "leaf-probability"}]


def make_conversions(intercept=-1.2, labels=(0, 1)):
    """Return a frame in which the rate of the second label rises with `discount`.

    That rate is 56% by default, and 90% at `intercept` 1.
    """
    rng = np.random.default_rng(0)
    discount, visits = rng.integers(0, 31, 1500), rng.integers(0, 10, 1500)
    converted = rng.random(1500) < 1 / (1 + np.exp(-intercept - 0.1 * discount))
    y = np.array(labels)[converted.astype(int)]
    return pd.DataFrame({"discount": discount, "visits": visits, "y": y})


def learn_file(frame, directory, **options):
    frame.to_csv(directory / "data.csv", index=False)
    settings = ["evaluate.folds=2"]
    return learn(directory / "data.csv", "y", directory, settings=settings, **options)["evaluate"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ((0, 1), "1"), ((0.0, 1.0), "1"), (("0.0", "1.0"), "1.0"), ((-1, 1), "1"),
        ((False, True), "true"), (("FALSE", "TRUE"), "TRUE"), (("No", "Yes"), "Yes"),
        (("N", "Y"), "Y"), (("f", "t"), "t"), (("Nein", "Ja"), "Ja"),
        (("bad", "good"), "bad"), (("F", "M"), "F"), ((1, 2), "1"), (("o", "x"), "o"),
    ],
)  # fmt: skip
def test_default_is_the_affirmative_label_else_the_rarer(labels, expected):
    steps = [{"stage": "load", "target": "y"}, *TREE_STEPS, {"stage": "decide", "budget": 0.5}]
    results = run({"steps": steps}, data=make_conversions(labels=labels))
    assert results["load"].target.positive is None
    assert results["decide"].positive == expected


@pytest.mark.parametrize("form", ["points", "falling", "best"])
def test_direction_applies_to_the_affirmative_majority(form, tmp_path):
    frame = make_conversions()
    rules = learn_file(frame, tmp_path, form=form, columns=[DIRECTION_ARGUMENT])
    assert rules.positive == "1"
    assert roc_auc_score(frame.y, rules.predict_proba(frame)[:, 1]) > 0.68


def test_estimator_recall_applies_to_true():
    X = make_conversions(labels=(False, True))
    y = X.pop("y")
    assert RuleClassifier(recall=0.8).fit(X, y).predict(X)[y].mean() >= 0.8


@pytest.mark.parametrize("form", [None, "points", "best"])
@pytest.mark.parametrize(
    "options",
    [
        {"columns": [DIRECTION_ARGUMENT]},
        *({name: "50%"} for name in ("budget", "recall", "precision")),
    ],
)
def test_rare_negative_label_requires_positive(form, options, tmp_path):
    with pytest.raises(RulemillError, match=r'either class.*"0" is rare.*--positive CLASS'):
        learn_file(make_conversions(1), tmp_path, form=form, **options)


def test_rare_negative_label_requires_positive_in_recipes_and_estimators():
    frame = make_conversions(1)
    derive = {"stage": "derive", "columns": {"d": {"formula": "discount * 2", "direction": "up"}}}
    with pytest.raises(RulemillError, match="`direction` could apply to either class"):
        run({"steps": [{"stage": "load", "target": "y"}, derive]}, data=frame)
    with pytest.raises(RulemillError, match="`budget` could apply to either class"):
        RuleClassifier(budget=0.1).fit(frame[["discount"]], frame.y)


@pytest.mark.parametrize("positive", ["0", "1"])
def test_named_positive_resolves_the_ambiguity(positive, tmp_path):
    rules = learn_file(make_conversions(1), tmp_path, positive=positive, budget="50%")
    assert rules.positive == positive


def test_rare_negative_label_is_positive_without_a_direction_or_target(tmp_path):
    assert learn_file(make_conversions(1), tmp_path).positive == "0"


def test_rare_affirmative_label_needs_no_positive(tmp_path):
    assert learn_file(make_conversions(-4), tmp_path, budget="20%").positive == "1"


def test_comparisons_flag_the_affirmative_label():
    frame, text = make_conversions(), "IF discount > 20 THEN 1\nELSE 0"
    steps = [{"stage": "load", "target": "y"}, *TREE_STEPS, {"stage": "evaluate", "against": text}]
    rules = run({"steps": steps}, data=frame)["evaluate"]
    assert rules.notes["evaluation"]["against"]["flagged"] == "1"
    assert rules.audit(frame, against=RuleSet.parse(text, frame, "y")).against.flagged == "1"


def test_compare_measures_the_recall_of_the_affirmative_label():
    steps = [
        {"stage": "load", "target": "y"},
        *TREE_STEPS,
        {"stage": "compare", "metric": "recall"},
    ]
    notes = run({"steps": steps}, data=make_conversions())["compare"].notes
    assert notes["evaluation"]["ranking"]["positive"] == "1"
    with pytest.raises(RulemillError, match="`recall` could apply to either class"):
        run({"steps": steps}, data=make_conversions(1))


def test_user_points_without_outcome_apply_to_affirmative_label():
    rules = RuleSet.parse("IF discount > 15 THEN +2 points\n", make_conversions(), "y")
    assert rules.positive == "1"
    assert rules.predict([{"discount": 0}, {"discount": 30}]).tolist() == ["0", "1"]
