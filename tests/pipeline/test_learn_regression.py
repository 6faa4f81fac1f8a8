"""Test regression through `learn`, `RuleRegressor` and a transform."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from estimator_checks import get_expected_failures
from sklearn.utils.estimator_checks import parametrize_with_checks

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import RuleClassifier, RuleRegressor, Transform, run
from rulemill.pipeline.learning import learn
from rulemill.stages.load import Load

DATA_PATH, OUTPUT_DIRECTORY = Path("flats.csv"), Path("out/flats")
TWO_FOLD_SETTINGS = ["evaluate.folds=2"]


@pytest.fixture(autouse=True)
def flats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"area": rng.integers(20, 120, 300), "side": rng.choice(["north", "south"], 300)}
    )
    noise = rng.integers(-60, 60, 300)
    frame["rent"] = 900 + 600 * (frame.area > 70) + 300 * (frame.side == "south") + noise
    frame.assign(rent=frame.rent.map("${:,}".format)).to_csv(DATA_PATH, index=False)
    return frame


def test_learn_loads_once_defaults_to_points_and_is_reproducible(flats, monkeypatch):
    load_calls, original_run = [], Load.run
    monkeypatch.setattr(Load, "run", lambda *args: load_calls.append(1) or original_run(*args))
    learn(DATA_PATH, "rent", settings=TWO_FOLD_SETTINGS)
    assert len(load_calls) == 1
    model = RuleSet.load(OUTPUT_DIRECTORY / "model.json")
    assert model.form_name == "points"
    assert np.abs(model.predict(flats) - flats.rent).max() < 90
    assert RuleRegressor().fit(flats[["area", "side"]], flats.rent).rules_.rules == model.rules
    run(OUTPUT_DIRECTORY / "recipe.yaml", out="again")
    for name in ("model.json", "rules.txt", "report.html"):
        assert Path("again", name).read_bytes() == (OUTPUT_DIRECTORY / name).read_bytes()


@pytest.mark.parametrize("form", ["list", "falling", "tree", "best"])
def test_learn_supports_other_regression_forms(flats, form):
    learn(DATA_PATH, "rent", form=form, settings=TWO_FOLD_SETTINGS)
    model = RuleSet.load(OUTPUT_DIRECTORY / "model.json")
    # The list and the points fit about equally well.
    assert model.form_name in (("list", "points") if form == "best" else (form,))
    assert np.abs(model.predict(flats) - flats.rent).mean() < 40


@pytest.mark.parametrize("form", ["points", "falling"])
@pytest.mark.parametrize(("direction", "rise"), [("up", 600), ("down", 0)])
def test_predictions_satisfy_monotonic_constraint(flats, form, direction, rise):
    model = RuleRegressor(form=form, columns={"area": {"direction": direction}})
    model.fit(flats[["area", "side"]], flats.rent)
    predictions = model.predict(pd.DataFrame({"area": range(20, 120), "side": "north"}))
    assert (np.diff(predictions) * (1 if rise else -1) >= 0).all()
    assert predictions[-1] - predictions[0] == pytest.approx(rise, abs=30)


@pytest.mark.parametrize(
    ("options", "expected_name"),
    [
        ({"positive": "900"}, "`positive`"),
        ({"budget": "5%"}, "--budget"),
        ({"costs": ["a:b=2"]}, "--cost"),
        ({"recall": "5%", "columns": ["rent=number"]}, "--recall"),
    ],
)
def test_classification_only_flag_error_names_flag(options, expected_name):
    with pytest.raises(
        RulemillError, match=f"{expected_name} needs classes, and the target is a number"
    ):
        learn(DATA_PATH, "rent", **options)
    assert not (OUTPUT_DIRECTORY / "model.json").exists()


def test_settings_must_refer_to_steps_of_default_form_for_target():
    rules = learn(DATA_PATH, "rent", settings=[*TWO_FOLD_SETTINGS, "points.max_rules=1"])["points"]
    assert sum(bool(rule.conditions) for rule in rules.rules) == 1
    with pytest.raises(RulemillError, match="the form is points unless --form"):
        learn(DATA_PATH, "rent", settings=["condense.simplicity=2"])
    with pytest.raises(RulemillError, match='there is no step "points"'):
        learn(DATA_PATH, "side", settings=["points.max_rules=1"])


@parametrize_with_checks([RuleRegressor(effort=0.1)], expected_failed_checks=get_expected_failures)
def test_regressor_passes_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # One check is skipped without it.
    check(estimator)


def test_regressor_treats_low_cardinality_target_as_numeric(flats):
    X, y = flats[["side"]], (flats.area > 70) * 10
    assert RuleRegressor().fit(X, y).predict(X) == pytest.approx(y.mean(), abs=0.3)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [(np.inf, "infinity, first at position 7"), (None, "missing value"), ("a", "RuleClassifier")],
)
def test_regressor_rejects_non_finite_or_non_numeric_target(flats, cell, cause):
    y = flats.rent.astype(object)
    y[7] = cell
    with pytest.raises(ValueError, match=cause):
        RuleRegressor().fit(flats[["area"]], y)


def test_classifier_suggests_regressor_for_continuous_target(flats):
    with pytest.raises(ValueError, match="use RuleRegressor"):
        RuleClassifier().fit(flats[["area"]], flats.rent + 0.5)


class MeanBySide(Transform):
    name = "mean-by-side"

    def fit(self, frame):
        return frame.groupby("side")["rent"].mean()

    def apply(self, frame, state):
        return pd.DataFrame({"usual": frame["side"].map(state).astype(float)})


def test_transform_is_fitted_on_numeric_target_values(flats):
    stages = ["split-criterion", "leaf-probability", "points"]
    model = RuleRegressor(recipe=[MeanBySide(), *({"stage": name} for name in stages)])
    model.fit(flats[["area", "side"]], flats.rent)
    [fitted] = model.rules_.transforms
    assert fitted.state == pytest.approx(flats.groupby("side").rent.mean().to_dict())
    assert model.score(flats[["area", "side"]], flats.rent) > 0.95
