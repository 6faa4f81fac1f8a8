"""Test that `predict`, `audit`, a test file and `RuleSet` all parse new rows identically."""

import csv
import io
from codecs import BOM_UTF8

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file

CSV_ROWS = [
    f"{z},{v}.5,{'good' if z == '020' and v > 2 else 'bad'}\n"
    for z in ("020", "007")
    for v in range(6)
]
CSV_TEXT = "zip,v,y\n" + "".join(CSV_ROWS * 3)
EXPECTED_LABELS = [row.split(",")[2].strip() for row in CSV_ROWS * 3]


@pytest.fixture
def save(tmp_path):
    def write_csv(text, name="new.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_csv


def learn_rules(data, *extra_steps, **options):
    is_frame = isinstance(data, pd.DataFrame)
    steps = [
        {"stage": "load", "target": "y"} | ({} if is_frame else {"path": str(data)}) | options,
        {"stage": "lcm-expand"},
        {"stage": "split-criterion", "min_leaf": 0},
        {"stage": "leaf-probability"},
        *extra_steps,
    ]
    return run({"steps": steps}, data=data if is_frame else None)[steps[-1]["stage"]]


@pytest.fixture
def rules(save):
    return learn_rules(save(CSV_TEXT, "train.csv"))


@pytest.fixture
def predict(rules, tmp_path):
    def run_predict(path, *settings, model=rules, **options):
        model.save(tmp_path / "m.json")
        predict_file(tmp_path / "m.json", path, tmp_path / "out.csv", settings, **options)
        return (tmp_path / "out.csv").read_bytes()

    return run_predict


def read_column(content, name="prediction", separator=","):
    lines = io.StringIO(content.decode("utf-8-sig"))
    return [row[name] for row in csv.DictReader(lines, delimiter=separator)]


@pytest.mark.parametrize("batch_rows", [None, 1, 7])
def test_repeated_header_row_is_kept_without_prediction(predict, save, caplog, batch_rows):
    output = predict(
        save(CSV_TEXT + CSV_TEXT), batch_rows=batch_rows, explained=True, unfamiliar=True
    )
    assert read_column(output) == [*EXPECTED_LABELS, "", *EXPECTED_LABELS]
    assert b"\nzip,v,y,,,,,,\n" in output
    assert "no prediction for 1 row" in caplog.text and "first in row 38" in caplog.text
    assert "training never had" not in caplog.text


def test_concatenated_csv_is_consistent_in_predict_audit_and_evaluate(rules, save):
    path = save(CSV_TEXT + CSV_TEXT)
    assert rules.predict(path).tolist() == [*EXPECTED_LABELS, None, *EXPECTED_LABELS]
    assert np.isnan(rules.predict_proba(path)).any(axis=1).nonzero()[0].tolist() == [36]
    for data in (path, pd.read_csv(path)):
        audit = rules.audit(data)
        assert (audit.classes, audit.counts.sum()) == (("bad", "good"), 72)
        assert audit.results["accuracy"] == 1
    evaluated = learn_rules(save(CSV_TEXT, "train.csv"), {"stage": "evaluate", "test": str(path)})
    assert evaluated.notes["evaluation"]["accuracy"] == 1


def test_row_of_known_values_equal_to_header_is_data(save):
    rules = learn_rules(save("bus,car,y\n" + "bus,car,a\nbus,-,b\n-,car,b\n" * 4))
    assert rules.predict(save("bus,car\nbus,car\nbus,-\n")).tolist() == ["a", "b"]


def test_every_input_row_has_an_output_row(predict, rules, save, tmp_path):
    brand_path = save("brand,zip,v\nShell,020,5\nBP,007,1\nTotal,020,4\n")
    assert read_column(predict(brand_path)) == ["good", "bad", "good"]
    footer_path = save("v,zip\n5,020\n1,007\n2,007\nTotal,3\n")
    assert read_column(predict(footer_path)) == ["good", "bad", "bad", ""]
    assert rules.audit(footer_path).coverage[:, 1].sum() == 3
    frame = pd.DataFrame({"zip": ["020", None, "007"], "v": [5, None, 1]})
    frame.to_excel(tmp_path / "new.xlsx", index=False)
    assert read_column(predict(tmp_path / "new.xlsx"), "zip") == ["020", "", "007"]


def test_dataframe_is_parsed_like_file(rules, save):
    assert rules.predict(pd.read_csv(io.StringIO(CSV_TEXT))).tolist() == EXPECTED_LABELS
    comma_frame = pd.DataFrame({"zip": ["020", "020"], "v": ["4,5", "0,5"]})
    assert rules.predict(comma_frame).tolist() == ["good", "bad"]
    assert rules.predict({"zip": "20", "v": 5}) == rules.predict({"zip": "other", "v": 5})


def test_typed_booleans_match_training_labels(save):
    path = save("a,b,y\n" + "TRUE,yes,p\nTRUE,no,q\nFALSE,yes,r\n,yes,s\nFALSE,no,t\n" * 4)
    frame = pd.read_csv(path, true_values=["yes"], false_values=["no"])
    assert learn_rules(path).predict(frame).tolist() == frame["y"].tolist()


def test_saved_model_keeps_labels_that_make_typed_cell_ambiguous():
    codes = ["01", "001", *(f"x{n}" for n in range(300))]
    frame = pd.DataFrame({"c": codes * 5, "y": ["a", *"b" * 301] * 5})
    steps = [{"stage": "load", "target": "y", "columns": {"c": "category"}}]
    stages = ("lcm-expand", "split-criterion", "leaf-probability", "condense")
    rules = run({"steps": [*steps, *({"stage": stage} for stage in stages)]}, data=frame)
    model_json = rules["condense"].to_json()
    assert '"001"' in model_json and '"x17"' not in model_json


@pytest.mark.parametrize("dtype", ["int64", "uint8", "Int64", "float64", "bool", "category"])
def test_predict_casts_labels_to_requested_dtype(dtype, caplog):
    frame = pd.DataFrame({"x": list("ab") * 5, "y": pd.Series([0, 1] * 5).astype(dtype)})
    rules = learn_rules(frame)
    assert (rules.predict(frame, dtype=frame["y"].dtype) == frame["y"]).all()
    assert "predictions are text" not in caplog.text
    assert all(isinstance(label, str) for label in rules.predict(frame))
    assert dtype == "category" or "predictions are text" in caplog.text


@pytest.mark.parametrize("labels", [["good", "bad"], ["1.5", "2"], ["01", "001"]])
def test_dtype_that_cannot_represent_every_class_is_rejected(labels):
    frame = pd.DataFrame({"x": list("ab") * 5, "y": labels * 5})
    with pytest.raises(RulemillError, match="no distinct value in the dtype int64"):
        learn_rules(frame).predict(frame, dtype=int)


def test_csv_output_follows_input_separator_and_decimal_mark(predict, save):
    output = predict(save("zip;v;note\n020;4,5;1.2.3\n"))
    assert output.splitlines()[1].startswith(b"020;4,5;1.2.3;good;0,")
    assert b"020;4.5;good;0." in predict(save("zip;v\n020;4.5\n"))
    assert b"020;4;good;0," in predict(save("zip;v\n020;4\n"))


def test_output_separator_and_decimal_mark_can_be_set(predict, save, tmp_path):
    path = save("zip,v,site\n020,4.5,a.org\n")
    pd.read_csv(path, dtype={"zip": str}).to_parquet(tmp_path / "new.parquet")
    for data in (path, tmp_path / "new.parquet"):
        assert b"020;4,5;a.org;good;0," in predict(data, "output_separator=;")
        assert b"020;4.5;a.org;good;0." in predict(data, "output_separator=;", "output_decimal=.")
    assert b"020,4.5,good,0." in predict(save("zip;v\n020;4,5\n"), "output_separator=,")


def test_byte_order_mark_defaults_to_non_ascii_files_only(predict, save, tmp_path, capfdbinary):
    assert predict(save(CSV_TEXT)).startswith(b"zip")
    assert predict(save(CSV_TEXT), "byte_order_mark=true").startswith(BOM_UTF8)
    accented_path = save(CSV_TEXT + "020,1,très\n")
    assert predict(accented_path, batch_rows=5).startswith(BOM_UTF8 + b"zip")
    assert predict(accented_path, "byte_order_mark=false").startswith(b"zip")
    long_path = save(
        CSV_TEXT + "".join(CSV_ROWS) * 6000 + "020,1,très\n", "long.csv"
    )  # several megabytes
    assert predict(long_path) == BOM_UTF8 + predict(long_path, "byte_order_mark=false")
    capfdbinary.readouterr()
    predict_file(tmp_path / "m.json", accented_path, None)
    assert capfdbinary.readouterr().out.startswith(b"zip")
