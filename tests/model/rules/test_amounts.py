"""Test the statistics, text, model file and predictions of regression rules."""

import json

import numpy as np
import pandas as pd
import pytest

from rulemill.model import Condition, RulemillError, RuleSet
from rulemill.model.evaluation.regression_rules import build_regression_list
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.plugins.forms.additive_regression import build_additive_regression

IS_LARGE = (Condition("size", ">", 50.0),)
IS_NORTH = (Condition("side", "in", values=("north",)),)
ROUGH_SET_STEPS = [
    {"stage": name} for name in ("split-criterion", "leaf-probability", "rough-sets")
]


def make_houses(offset=0.0):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"size": rng.uniform(0, 100, 400), "side": rng.choice(["north", "south"], 400)}
    )
    return frame.assign(price=offset + 30 * (frame["size"] > 50) + rng.normal(10, 3, 400))


def load_table_and_template(frame, **options):
    table = run({"steps": [{"stage": "load", "target": "price", **options}]}, data=frame)["load"]
    return table, RuleSet(table.columns, table.target, (), ())


@pytest.fixture(scope="module")
def models():
    table, template = load_table_and_template(make_houses())
    return {
        "list": build_regression_list(template, [IS_LARGE, ()], table),
        "points": build_additive_regression(template, [IS_LARGE, IS_NORTH], [0.1, 0.2], 0.0, table),
    }


@pytest.mark.parametrize("base", [0, 1e9])
def test_rule_statistics_match_covered_rows(base):
    frame = make_houses(base)
    table, template = load_table_and_template(frame)
    model = build_regression_list(template, [IS_LARGE, ()], table)
    for rule, is_large in zip(model.rules, [True, False], strict=True):
        prices = frame["price"][(frame["size"] > 50) == is_large]
        quartiles = np.quantile(prices, [0.25, 0.75], method="inverted_cdf").tolist()
        assert rule.spread.mean == pytest.approx(prices.mean(), abs=1e-3, rel=0)
        assert rule.spread.deviation == pytest.approx(prices.std(ddof=0), rel=1e-4)
        assert [rule.spread.low, rule.spread.high] == quartiles
        assert rule.prediction == round(prices.mean(), 1)
        assert rule.rows == len(prices)


def test_printed_value_equals_prediction(models):
    [prediction] = models["list"].predict({"size": 70}).tolist()
    assert f"THEN {prediction:g} on average" in str(models["list"])
    assert "(half lie between 3" in str(models["list"])


def test_points_sum_has_no_floating_point_error(models):
    assert models["points"].predict({"size": 70, "side": "north"}).tolist() == [0.3]


@pytest.mark.parametrize("form", ["list", "points"])
def test_model_file_round_trips_and_edit_marks_it_stale(form, models, tmp_path):
    path, frame = tmp_path / "model.json", make_houses()
    models[form].save(path)
    reloaded = RuleSet.load(path)
    assert (reloaded.to_json(), reloaded.stale) == (models[form].to_json(), None)
    assert reloaded.predict(frame).tolist() == models[form].predict(frame).tolist()
    document = json.loads(path.read_text())
    document["rules"][0]["points" if form == "points" else "prediction"] = 1234.5
    path.write_text(json.dumps(document))
    edited = RuleSet.load(path)
    assert edited.stale
    assert edited.predict({"size": 70, "side": "south"}).tolist() == [1234.5]
    assert "1,234.5" in str(edited)


@pytest.mark.parametrize(
    "form, key, value, cause",
    [
        ("list", "prediction", "high", "rule 1: .*must be an unquoted number"),
        ("points", "points", 1e20, "digits"),
    ],
)
def test_load_rejects_invalid_prediction_value(form, key, value, cause, models, tmp_path):
    document = json.loads(models[form].to_json())
    document["rules"][0][key] = value
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(RulemillError, match=cause):
        RuleSet.load(path)


@pytest.mark.parametrize("form, added", [("list", ["rule"]), ("points", ["points", "rules"])])
def test_predict_outputs_no_probability_columns(form, added, models, tmp_path):
    frame = make_houses()
    frame.to_csv(tmp_path / "new.csv", index=False)
    models[form].save(tmp_path / "model.json")
    predict_file(tmp_path / "model.json", tmp_path / "new.csv", tmp_path / "out.csv")
    output = pd.read_csv(tmp_path / "out.csv")
    assert list(output) == [*frame, "prediction", *added]
    assert output["prediction"].tolist() == models[form].predict(frame).tolist()
    with pytest.raises(RulemillError, match="no probabilities"):
        models[form].predict_proba(frame)


def test_infinite_target_error_names_row():
    frame = make_houses()
    frame.loc[7, "price"] = np.inf
    with pytest.raises(RulemillError, match=r"row 8.*finite"):
        load_table_and_template(frame)


def test_low_cardinality_numeric_target_defaults_to_classification():
    frame = make_houses().assign(price=lambda rows: rows["price"] // 10)
    assert not load_table_and_template(frame)[0].target.is_amount
    assert load_table_and_template(frame, columns={"price": "number"})[0].target.is_amount


def test_classification_stage_rejects_declared_regression_before_reading_data():
    load_step = {"stage": "load", "path": "absent.csv", "target": "y", "columns": {"y": "number"}}
    with pytest.raises(RulemillError, match="rough-sets needs classes"):
        Recipe.read({"steps": [load_step, *ROUGH_SET_STEPS]})


def test_classification_stage_rejects_inferred_regression():
    steps = [{"stage": "load", "target": "price"}, *ROUGH_SET_STEPS]
    with pytest.raises(RulemillError, match="rough-sets needs classes"):
        run({"steps": steps}, data=make_houses())
