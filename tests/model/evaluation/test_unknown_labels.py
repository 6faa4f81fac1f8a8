"""Test the warnings for a label that occurs in an edited rule but in no data."""

import json
from pathlib import Path

import pandas as pd
import pytest
from rulesets import make_rule_set

from rulemill.model import Column, Condition, RuleSet
from rulemill.pipeline.auditing import audit_file
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.commands.predict.command import predict_file

TOWNS = tuple(f"town {i}" for i in range(300))
COLUMNS = [
    Column(name="home", kind="category", values=("own", "rent"), map={"let": "rent"}),
    Column(name="size", kind="ordinal", values=("small",), levels=("small", "large")),
    Column(name="pets", kind="tags", values=("cat", "dog")),
    Column(name="town", kind="category", values=TOWNS),
]
LEARNED_CONDITIONS = [
    Condition("home", "in", None, ("own",)),
    Condition("size", "in", None, ("small", "large")),
    Condition("pets", "has", "cat"),
    Condition("town", "in", None, ("town 7",)),
]
ROW = {"home": "rent", "size": "small", "pets": "dog", "town": "town 20", "y": "a"}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pop_warnings(caplog):
    def pop_warnings():
        messages = [
            text for text in caplog.messages if " tests " in text or "unknown label" in text
        ]
        caplog.clear()
        return messages

    return pop_warnings


def write_model_and_data(column=None, *labels, last_row=()):
    """Write model.json and new.csv, in which only the last row differs from `ROW`.

    If `column` is provided, insert a second rule that compares it with `labels`.
    """
    document = json.loads(make_rule_set(COLUMNS, [LEARNED_CONDITIONS]).to_json())
    if column:
        condition = {"op": "lacks", "value": labels[0]} if column == "pets" else {"values": labels}
        added_rule = {"prediction": "b", "conditions": [{"column": column, "op": "in"} | condition]}
        document["rules"].insert(1, added_rule)
    Path("model.json").write_text(json.dumps(document))
    pd.DataFrame([ROW] * 9 + [ROW | {"y": "b"} | dict(last_row)]).to_csv("new.csv", index=False)


MODEL_PATH, DATA_PATH = Path("model.json"), Path("new.csv")
DATA_OPERATIONS = {
    "command": lambda: predict_file(MODEL_PATH, DATA_PATH, Path("out.csv"), batch_rows=3),
    "python": lambda: RuleSet.load(MODEL_PATH).predict(DATA_PATH),
    "audit": lambda: audit_file(MODEL_PATH, DATA_PATH),
}


def export_model(format="rules"):
    export_file(MODEL_PATH, {"format": format}, [], Path("out.txt"))


@pytest.mark.parametrize(
    ("column", "label", "hint"),
    [
        ("home", "rnet", 'Did you mean "rent"?'),
        ("home", "Rent", 'Did you mean "rent"?'),
        ("home", "let", 'Such a cell is read as "rent".'),
        ("home", "xyz", 'Choose from "own", "rent".'),
        ("size", "lrage", 'Did you mean "large"?'),
        ("pets", "dogs", 'Did you mean "dog"?'),
    ],
)
def test_unknown_label_warns_once_per_operation(pop_warnings, column, label, hint):
    write_model_and_data(column, label, label)
    prefix = f'Rule 2 tests "{column}" for "{label}", which'
    for operation in DATA_OPERATIONS.values():
        operation()
        assert pop_warnings() == [f"{prefix} neither training nor this data has. {hint}"]
    export_model()
    assert pop_warnings() == [f"{prefix} training never had. {hint}"]


def test_learned_labels_absent_from_new_data_do_not_warn(pop_warnings):
    write_model_and_data()
    for operation in [*DATA_OPERATIONS.values(), export_model]:
        operation()
    assert pop_warnings() == []


@pytest.mark.parametrize("column", ["home", "size", "pets", "town"])
def test_label_present_only_in_new_data_does_not_warn(pop_warnings, column):
    write_model_and_data(column, "boat", last_row={column: "boat"})
    for operation in DATA_OPERATIONS.values():
        operation()
    audit_file(MODEL_PATH, DATA_PATH, recount=MODEL_PATH)
    export_model("sql")
    RuleSet.load(MODEL_PATH).predict(ROW)
    assert pop_warnings() == []


@pytest.mark.parametrize("column", ["home", "town"])
def test_unseen_label_still_warns_after_recount(pop_warnings, column):
    write_model_and_data(column, "boat")
    audit_file(MODEL_PATH, DATA_PATH, recount=MODEL_PATH)
    assert len(pop_warnings()) == 1
    export_model("sql")
    assert len(pop_warnings()) == 1


def test_warning_does_not_report_redacted_labels_as_unseen(pop_warnings):
    write_model_and_data("town", "twon 20")
    for operation in DATA_OPERATIONS.values():
        operation()
        (warning,) = pop_warnings()
        assert "this data lacks; training's values were withheld" in warning
        assert warning.endswith('Did you mean "town 20"?')
    export_model()
    (warning,) = pop_warnings()
    assert "only an audit can check" in warning


def test_repeated_predict_calls_warn_once(pop_warnings):
    write_model_and_data("home", "rnet")
    rules = RuleSet.load(MODEL_PATH)
    for _ in range(3):
        rules.predict(ROW)
    assert len(pop_warnings()) == 1


def test_warnings_beyond_ten_are_summarized_as_count(pop_warnings):
    write_model_and_data("home", *(f"x{i}" for i in range(25)))
    export_model()
    assert pop_warnings()[10:] == ["The rules name 15 more unknown labels, from rule 2."]
