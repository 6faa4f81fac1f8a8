"""Test drift detection on the distributions of predictions and scores."""

import json

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.auditing import audit_page
from rulemill.pipeline.recipe.default import build_learning_steps

FLAGS = [f"flag{index}" for index in range(6)]
SCORECARD = "".join(f'IF {name} is "yes" THEN +1 points\n' for name in FLAGS)
THRESHOLD_SENTENCE = 'Answer "bad" from 5 points, else "good".\n'
REGRESSION_SENTENCE = "The total is the predicted y.\n"


def make_flags(seed, task="binary", correlation=0.0, row_count=2000):
    """Return correlated flags and a target. Each flag has probability 0.5 at any `correlation`."""
    rng = np.random.default_rng(seed)
    common_factor = correlation**0.5 * rng.normal(size=(row_count, 1))
    flags = common_factor + (1 - correlation) ** 0.5 * rng.normal(size=(row_count, len(FLAGS))) > 0
    score = flags.sum(axis=1) + rng.normal(0, 0.7, row_count)
    targets = {
        "binary": np.where(score > 4.5, "bad", "good"),
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(score, [1.5, 4.5])],
        "regression": score,
    }
    return pd.DataFrame(np.where(flags, "yes", "no"), columns=FLAGS).assign(y=targets[task])


def learn_rules(frame, form):
    steps = build_learning_steps({"target": "y"}, {}, {}, None, form)
    return list(run({"steps": steps}, data=frame).values())[-1]


def reload_model(rules, directory, edit=lambda document: None):
    document = json.loads(rules.to_json())
    edit(document)
    (directory / "model.json").write_text(json.dumps(document), "utf-8")
    return RuleSet.load(directory / "model.json")


@pytest.mark.parametrize("has_target", [False, True])
def test_audit_reports_changed_positive_rate_first(has_target):
    before, after = make_flags(0), make_flags(1, correlation=0.6)
    rules = RuleSet.parse(SCORECARD + THRESHOLD_SENTENCE, before, "y")
    audit = rules.audit(after if has_target else after.drop(columns="y"))
    baseline, current = ((rules.predict(frame) == "bad").mean() for frame in (before, after))
    first = audit.shifts[0]
    assert (first.answer, first.then, first.now) == (
        "bad",
        pytest.approx(baseline),
        pytest.approx(current),
    )
    assert not any(shift.rule and not shift.label for shift in audit.shifts)
    verdict = (
        f'Shifts beyond chance (*): the answers (flagged as "bad": {baseline:.1%} → {current:.1%})'
    )
    assert str(audit).splitlines()[1].startswith(verdict)
    assert "Answers and scores" in audit_page(audit)


@pytest.mark.parametrize(
    ("task", "form"),
    [
        *(("binary", form) for form in ("points", "list", "falling", "tree")),
        *(("multiclass", form) for form in ("list", "tree")),
        *(("regression", form) for form in ("points", "list", "falling", "tree")),
    ],
)
def test_distribution_drift_is_detected_for_every_form_and_task(task, form, tmp_path):
    rules = reload_model(learn_rules(make_flags(0, task), form), tmp_path)
    shifts = rules.audit(make_flags(1, task, 0.6).drop(columns="y")).shifts
    assert shifts[0].is_distribution
    assert any(shift.score_above is not None for shift in shifts)
    assert any(shift.answer for shift in shifts) == (task != "regression")
    assert rules.audit(make_flags(1, task).drop(columns="y")).shifts == []
    comparisons = rules.audit(make_flags(0, task)).distributions
    assert [shift.now for shift in comparisons] == pytest.approx(
        [shift.then for shift in comparisons]
    )


def test_score_drift_is_detected_without_prediction_drift():
    rules = RuleSet.parse(SCORECARD + THRESHOLD_SENTENCE.replace("5", "7"), make_flags(0), "y")
    audit = rules.audit(make_flags(1, correlation=0.6).drop(columns="y"))
    assert audit.shifts and all(shift.score_above is not None for shift in audit.shifts)
    assert "(*): the scores (points above" in str(audit)


def test_recount_restores_missing_score_distribution(tmp_path):
    before, after = make_flags(0, "regression"), make_flags(1, "regression", 0.6)[FLAGS]
    rules = RuleSet.parse(SCORECARD + REGRESSION_SENTENCE, before, "y")
    assert rules.audit(after).shifts
    legacy_model = reload_model(
        rules, tmp_path, lambda document: document["notes"].pop("score_distribution")
    )
    assert (legacy_model.predict(after) == rules.predict(after)).all()
    assert legacy_model.audit(after).shifts == []
    assert "no distribution of its predictions" in str(legacy_model.audit(after))
    assert legacy_model.recount(before).audit(after).shifts == rules.audit(after).shifts


def test_edited_model_has_no_baseline_distribution(tmp_path):
    frame = make_flags(0, "regression")
    rules = RuleSet.parse(SCORECARD + REGRESSION_SENTENCE, frame, "y")
    edited = reload_model(rules, tmp_path, lambda document: document["rules"][0].update(points=9))
    assert rules.audit(frame).distributions and not edited.audit(frame).distributions


@pytest.mark.parametrize("ending", [THRESHOLD_SENTENCE, REGRESSION_SENTENCE])
def test_derived_and_probabilistic_columns_are_counted_as_in_training(ending):
    frame = make_flags(0, "binary" if ending == THRESHOLD_SENTENCE else "regression")
    frame.loc[::3, "flag0"] = "yes:0.3|no:0.7"
    text = f"Let half = x / 2\n{SCORECARD}IF half > 3 THEN +2 points\n{ending}"
    frame["x"] = frame.index % 10
    rules = RuleSet.parse(text, frame, "y", columns={"flag0": "weighted"}, group=False)
    for model in (rules, rules.recount(frame)):
        shifts = model.audit(frame).distributions
        assert len(shifts) > 3
        assert [shift.now for shift in shifts] == pytest.approx([shift.then for shift in shifts])


def make_design_sample(seed, task, design):
    frame = make_flags(seed, task, row_count=600)
    if design == "weight":
        noise = np.random.default_rng(seed).lognormal(0, 0.7, len(frame))
        return frame.assign(weight=noise * np.where(frame.flag0 == "yes", 3, 1))
    if design == "group":
        return frame.head(150).assign(group=range(150)).loc[np.arange(600) % 150]
    return frame


@pytest.mark.parametrize("design", [None, "weight", "group"])
@pytest.mark.parametrize(
    ("task", "ending"), [("binary", THRESHOLD_SENTENCE), ("regression", REGRESSION_SENTENCE)]
)
def test_false_positive_rate_is_low(task, ending, design):
    options = {design: design} if design else {}
    rules = RuleSet.parse(SCORECARD + ending, make_design_sample(0, task, design), "y", **options)
    false_positives = 0
    for seed in range(1, 120, 2):
        before, after = (make_design_sample(seed + step, task, design) for step in (0, 1))
        false_positives += bool(rules.recount(before).audit(after.drop(columns="y")).shifts)
    # Of 60 trials. At a false positive rate of 1%, more than 2 has a probability of 2%.
    assert false_positives <= 2
