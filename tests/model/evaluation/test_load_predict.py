"""Test how the `predict` command, RuleSet and the Python export parse new rows."""

import csv
import itertools

import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.stages.export.formats.python import Python


def learn_rules(frame, **options):
    steps = [
        {"stage": "load", "target": "y"} | options,
        {"stage": "lcm-expand"},
        {"stage": "split-criterion", "min_leaf": 0},
        {"stage": "leaf-probability", "smoothing": 0},
    ]
    return run({"steps": steps}, data=pd.DataFrame(frame))["leaf-probability"]


def load_python_export(rules):
    namespace = {}
    exec(Python().render(rules), namespace)
    return namespace


@pytest.fixture
def rules():
    return learn_rules(
        {
            "smokes": ["Yes", "Yes", "yes", "No", "No", "No"],
            "body_mass": [1.0, 9.0, 9.0, 1.0, 9.0, 9.0],
            "unused": [1] * 6,
            "y": ["low", "high", "high", "low", "low", "low"],
        }
    )


@pytest.fixture
def predict(rules, tmp_path):
    def predict_csv(text, *settings):
        rules.save(tmp_path / "m.json")
        (tmp_path / "new.csv").write_text(text, encoding="utf-8")
        predict_file(tmp_path / "m.json", tmp_path / "new.csv", tmp_path / "out.csv", settings)
        return (tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()

    return predict_csv


def parse_predictions(lines, separator=","):
    return [row["prediction"] for row in csv.DictReader(lines, delimiter=separator)]


def test_output_preserves_every_row_with_minimal_quoting(predict):
    lines = predict('note,body_mass,smokes,note\n"a, ""b""",9.50,Yes,007\n,,,\n"x",1,No,\n')
    assert lines[0] == "note,body_mass,smokes,note,prediction,p_high,p_low,rule"
    assert lines[1].startswith('"a, ""b""",9.50,Yes,007,high,1,0,')
    assert lines[2].startswith(",,,,low,")
    assert lines[3].startswith("x,1,No,,low,0,1,")


def test_output_preserves_typed_input_values(rules, tmp_path):
    rules.save(tmp_path / "m.json")
    frame = pd.DataFrame({"smokes": ["Yes", None], "body_mass": [8.5, None], "n": [2**60, 1]})
    frame.to_parquet(tmp_path / "new.parquet")
    predict_file(tmp_path / "m.json", tmp_path / "new.parquet", tmp_path / "out.tsv")
    rows = [line.split("\t")[:4] for line in (tmp_path / "out.tsv").read_text().splitlines()]
    assert rows[1:] == [["Yes", "8.5", str(2**60), "high"], ["", "", "1", "low"]]


def test_empty_input_produces_header_only(predict):
    assert predict("smokes,body_mass\n") == ["smokes,body_mass,prediction,p_high,p_low,rule"]


def test_existing_columns_are_not_replaced(predict):
    lines = predict("smokes,body_mass,rule\nYes,9,mine\n")
    assert lines[0] == "smokes,body_mass,rule,prediction_2,p_high_2,p_low_2,rule_2"
    assert lines[1].startswith("Yes,9,mine,high,")


def test_spreadsheet_formulas_are_escaped(predict):
    text = "a,smokes,body_mass\n=1+1,No,-2\n"
    assert predict(text)[1].startswith("'=1+1,No,-2,")
    assert predict(text, "defuse=false")[1].startswith("=1+1,No,-2,")


def test_missing_column_error_names_column(predict):
    with pytest.raises(RulemillError, match='no column "smokes"'):
        predict("body_mass,other\n1,2\n")


def test_predict_accepts_different_csv_dialect(predict):
    lines = predict("Clinic\n\nBody Mass;SMOKES\n8,5;Yes\n1,5;Yes\n")
    assert parse_predictions(lines, ";") == ["high", "low"]
    text = "body_mass;smokes\n1.234;Yes\nlost;Yes\n"
    assert parse_predictions(predict(text, 'decimal=","', "load.missing=[lost]"), ";")[0] == "high"


def test_unseen_letter_case_is_normalized_by_every_interface(rules, predict, caplog):
    assert parse_predictions(predict("smokes,body_mass\nYES,9\n")) == ["high"]
    assert 'read "YES" as "Yes"' in caplog.text
    rows = [{"smokes": spelling, "body_mass": 9} for spelling in ("Yes", "yes", "YES")]
    assert list(rules.predict(rows)) == ["high", "high", "high"]
    assert list(map(load_python_export(rules)["predict"], rows)) == ["high", "high", "high"]


@pytest.mark.parametrize(
    ("options", "training", "new"),
    [
        ({"levels": ["low", "mid", "high"]}, ["low", "Mid", "high"], ["mid", "MID", "", "other"]),
        ("tags", ["a|b", "A", "[]", "", "b|a|c"], [["a"], "c|z", set(), None]),
        ("range", ["[1, 3]", "5-9", "20"], [[4, 6], "2 to 30", "NA", 4.5]),
        ("one-of", ["a, b", "A", "c", "a"], ["b, c, A", ["a", "z"], None]),
        ("weighted", ["a:1|b:3", "c", "a"], [{"a": 1, "c": 1}, "b:1|z:1", "?"]),
        ({"unit": "kg", "missing": ["-9"]}, ["1 kg", "5kg", "-9"], [3, "3 kg", -9.0, "-9.0"]),
        ({"map": {"none": 0}, "cuts": [0.5, 4]}, ["none", "2", "7"], [0.5, 4, "4.1", None]),
    ],
)
def test_python_export_matches_model_for_every_column_type(options, training, new):
    rules = learn_rules(
        {"x": training, "y": list("pqrst")[: len(training)]}, columns={"x": options}
    )
    assert rules.tested
    assert_export_matches_model(rules, [{"x": cell} for cell in training + new])


@pytest.mark.parametrize("uncertain", [False, True])
def test_python_export_matches_model_for_column_group(tmp_path, uncertain):
    frame = {
        "Q_a": [1, 1, 0, 0, None, 0],
        "Q_2": ["Bus", None, "bus", None, None, None],
        "o": ["u"] * 5 + ["v, w"],
        "y": list("pqrstu"),
    }
    columns = {"q": {"from": "Q_*"}, "o": "one-of" if uncertain else "ignore"}
    learn_rules(frame, columns=columns).save(tmp_path / "m.json")
    cells = itertools.product(
        [1, "yes", 0.0, None, "?"], ["Bus", "bus", "BUS", "", 0], ["u", "u, v"]
    )
    rows = [dict(zip(("Q_a", "Q_2", "o"), row, strict=True)) for row in cells]
    assert_export_matches_model(RuleSet.load(tmp_path / "m.json"), rows)


def assert_export_matches_model(rules, rows):
    namespace = load_python_export(rules)
    assert [namespace["predict"](row) for row in rows] == list(rules.predict(rows))
    for row, probabilities in zip(rows, rules.predict_proba(rows), strict=True):
        assert list(namespace["predict_proba"](row).values()) == pytest.approx(probabilities)


def test_survey_recipe_learns_weighted_model_that_matches_export(recipes, tmp_path):
    rules = run(recipes / "survey.yaml", out=tmp_path)["leaf-probability"]
    assert rules.weighted
    assert {column.name for column in rules.tested} >= {"problems", "satisfaction"}
    assert "respondent_id" in rules.notes["data"]["left_out"]
    frame = pd.read_csv(recipes / "data/survey_generated.csv", skiprows=[1])
    assert_export_matches_model(rules, frame.to_dict("records"))


def test_penguins_recipe_accuracy_exceeds_94_percent(recipes, tmp_path):
    rules = run(recipes / "penguins.yaml", out=tmp_path)["leaf-probability"]
    path = recipes / "data/penguins.csv"
    assert (rules.predict(path) == pd.read_csv(path)["class"]).mean() > 0.94
