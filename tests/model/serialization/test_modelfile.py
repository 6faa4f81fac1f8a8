"""Test that the model file round-trips, and that an invalid file gives a specific error."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import RuleClassifier, RuleRegressor, run
from rulemill.pipeline.commands.export import export_file


@pytest.fixture(scope="module")
def out(recipes, tmp_path_factory):
    """The output directory and the rule set of the credit_g recipe."""
    directory = tmp_path_factory.mktemp("credit")
    return directory, run(recipes / "credit_g.yaml", out=directory)["export-4"]


@pytest.fixture
def document(out):
    return json.loads(out[1].to_json())


@pytest.fixture
def load(tmp_path):
    def load_model(content):
        path = tmp_path / "m.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return RuleSet.load(path)

    return load_model


def test_save_and_load_round_trip(out, recipes, tmp_path):
    rules, data = out[1], recipes / "data/credit_g.csv"
    rules.save(tmp_path / "m.json")
    loaded = RuleSet.load(tmp_path / "m.json")
    assert loaded.rules == rules.rules
    assert loaded.tree is not None
    assert loaded.to_json() == rules.to_json()
    assert str(loaded) == str(rules)
    assert np.array_equal(loaded.predict_proba(data), rules.predict_proba(data))


@pytest.mark.parametrize(
    ("format", "name"), [("markdown", "report.md"), ("python", "credit_rules.py")]
)
def test_export_of_saved_model_matches_recipe_output(out, tmp_path, format, name):
    export_file(out[0] / "model.json", {"format": format}, (), tmp_path / name)
    assert (tmp_path / name).read_bytes() == (out[0] / name).read_bytes()


def test_model_file_is_strict_json(out):
    document = json.loads(out[1].to_json(), parse_constant=pytest.fail)
    assert (document["format_version"], document["classes"]) == (3, ["bad", "good"])
    assert document["rules"][-1]["counts"] == {"bad": 300, "good": 700}


def test_reformatted_json_is_not_treated_as_edited(document, load):
    assert load(json.dumps(document, indent=4, sort_keys=True)).tree is not None


def test_edited_rules_run_as_an_ordered_list(document, load, recipes):
    catch_all = {"conditions": [{"column": "age", "op": ">", "value": 0}], "prediction": "bad"}
    document["rules"].insert(0, document["rules"][-1] | catch_all)
    edited = load(document)
    assert edited.tree is None
    assert set(edited.predict(recipes / "data/credit_g.csv")) == {"bad"}


def test_truncated_file_is_rejected(out, load):
    text = out[1].to_json()
    for size in range(0, len(text) - 2, len(text) // 20):
        with pytest.raises(RulemillError, match=r"m\.json:\d+: this model file is truncated"):
            load(text[:size])


@pytest.mark.parametrize("text", ["[]", "{}", '{"a": 1, "a": 2}', "[" * 100_000], ids=range(4))
def test_non_model_json_is_rejected(load, text):
    with pytest.raises(RulemillError, match="not a model file"):
        load(text)


CONDITION_PATH = ("rules", 0, "conditions", 0)
AGE_CONDITION = {"column": "age", "op": ">", "value": 30}


@pytest.mark.parametrize(
    ("key_path", "value", "expected_message"),
    [
        (("format_version",), 4, "needs a newer rulemill"),
        (("format_version",), "1", "must be an integer"),
        (("classes",), ["bad", "bad"], "listed twice"),
        (("classes", 1), None, "class 2: "),
        (("columns", 1, "spellings"), {"6": "x"}, "column 2, spellings: a numeric column cannot"),
        (("tree", 1, "condition", "column"), "\ud800", 'tree: "\\ud800" is an unpaired'),
        (("notes", "recounted"), {"name": "a.csv"}, "notes, recounted, rows: this is required"),
        (("notes", "recounted"), {"name": "a", "rows": "9"}, "notes, recounted, rows: it should"),
        (("notes", "recounted"), None, "notes, recounted: it should be a mapping"),
        (("rules",), [], "rules: it needs at least 1 item"),
        (("rules", 0, "prediction"), "god", 'rule 1: "god" is not a class. Did you mean "good"?'),
        (("rules", 0, "probabilities"), {"bad": 1, "good": 1}, "do not sum to 1"),
        (("rules", 0, "probabilities", "bad"), -1, "rule 1, probabilities, bad: "),
        (("rules", 0, "counts"), {"bad": 1}, "must each name every class"),
        (("rules", -1, "conditions"), [AGE_CONDITION], "the last rule must have no conditions"),
        (CONDITION_PATH, AGE_CONDITION | {"column": "agee"}, 'Did you mean "age"?'),
        (CONDITION_PATH, AGE_CONDITION | {"op": "=<"}, "rule 1, condition 1, op: "),
        (CONDITION_PATH, AGE_CONDITION | {"op": "in"}, "column's kind is number"),
        (CONDITION_PATH, AGE_CONDITION | {"value": "30"}, "a finite number"),
        (CONDITION_PATH, AGE_CONDITION | {"value": float("nan")}, "a finite number"),
        (CONDITION_PATH, AGE_CONDITION | {"or_mising": True}, 'Did you mean "or_missing"?'),
    ],
)
def test_invalid_edit_error_gives_location_and_reason(
    document, load, key_path, value, expected_message
):
    reduce(getitem, key_path[:-1], document)[key_path[-1]] = value
    with pytest.raises(RulemillError, match=r"m\.json: ") as caught:
        load(document)
    assert expected_message in str(caught.value)


def test_model_file_omits_directory_of_data_path(tmp_path):
    data = tmp_path / "private" / "cars.csv"
    data.parent.mkdir()
    data.write_text("doors,y\n" + "2,a\n4,b\n5more,b\n3,a\n" * 5)
    stages = ("split-criterion", "leaf-probability")
    steps = [{"stage": "load", "path": str(data), "target": "y"}, *({"stage": s} for s in stages)]
    run({"steps": [*steps, {"stage": "export", "format": "json", "to": "m.json"}]}, out=tmp_path)
    text = (tmp_path / "m.json").read_text()
    assert "cars.csv, row 4" in text
    assert "private" not in text


@pytest.mark.parametrize(
    ("name", "data"),
    [("costed_list", "credit_g.csv"), ("uncertain_tree", "weather_probabilistic_new.csv")],
)
def test_format_1_file_gives_recorded_predictions(name, data, recipes):
    directory = Path(__file__).parents[2] / "format_1"
    rules = RuleSet.load(directory / f"{name}.json")
    expected = pd.read_csv(directory / f"{name}.csv")
    rows = pd.read_csv(recipes / "data" / data, dtype=str)[: len(expected)]
    assert not rules.stale
    assert list(rules.predict(rows)) == list(expected["prediction"])
    assert rules.predict_proba(rows) == pytest.approx(expected.filter(like="p_").to_numpy())


def test_unused_ordinal_with_direction_round_trips(tmp_path):
    frame = pd.DataFrame({"x": range(120), "size": ["S", "M", "L"] * 40})
    columns = {"x": "number", "size": {"levels": ["S", "M", "L"], "direction": "up"}}
    rules = RuleClassifier(form="points", columns=columns).fit(frame, frame.x > 80).rules_
    rules.save(tmp_path / "model.json")
    assert str(RuleSet.load(tmp_path / "model.json")) == str(rules)


def test_negative_zero_target_does_not_mark_model_stale(tmp_path):
    frame = pd.DataFrame({"x": [1, 2] * 40})
    rules = RuleRegressor(form="list").fit(frame, [-0.0, -5.0] * 40).rules_
    rules.save(tmp_path / "model.json")
    assert not RuleSet.load(tmp_path / "model.json").stale
