"""Test that marker values in columns that no rule uses appear in no output."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from engine_assertions import assert_sql_matches
from python_exports import assert_python_matches
from rulesets import compute_match_keys, make_rule_set
from support.notes import make_data_note

from rulemill.model import Column, Condition, RulemillError, RuleSet
from rulemill.model.serialization import writer as modelfile
from rulemill.model.serialization.redaction import redact_private_values
from rulemill.pipeline import run
from rulemill.pipeline.auditing import audit_page
from rulemill.pipeline.commands.export import export_file

FORMATS = ["rules", "json", "html", "markdown", "svg", "python", "sql", "dmn", "csv"]
MARKERS = ("secret", "7777", "0077")
COLUMN_OPTIONS = {
    "email": "category",
    "mapped": {"map": {"secret old": "secret0"}},
    "grade": {"levels": ["secret0", "secret1", "secret2"]},
    "tags": {"kind": "tags", "options": ["secret;whole"]},
    "either": "one-of",
    "gone": {"kind": "ignore", "map": {"secret0": "secret1"}},
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_private_frame(row_count=600):
    """Return a frame in which `x` nearly determines the class, and other columns hold markers.

    The tree also splits on other columns, but the single condensed rule can use only `x`.
    """
    rng = np.random.default_rng(0)

    def draw_labels(count, template="secret{}"):
        return np.array([template.format(i) for i in rng.integers(count, size=row_count)], object)

    frame = pd.DataFrame(
        {"x": rng.integers(100, size=row_count), "email": draw_labels(20, "secret{}@a.org")}
    )
    frame = frame.assign(
        mapped=draw_labels(3), grade=draw_labels(3), gone=draw_labels(3), spelt=draw_labels(3),
        tags=draw_labels(4, "secret{};secret"), either=draw_labels(3, "secret{},secret9"),
        pay=draw_labels(50, "7777{:02}"), stray=draw_labels(3, "7777{}"),
        code=draw_labels(3, "0077{}"),
    )  # fmt: skip
    frame.loc[5, ["mapped", "spelt"]] = "secret old", "SECRET1"
    frame.loc[::3, "stray"] = "secret stray"
    flipped = (frame.grade == "secret0") & (frame.pay.astype(int) > 777725)
    return frame.assign(y=np.where((frame.x > 50) ^ flipped, "yes", "no"))


def learn_rules(frame, *extra_steps, columns=COLUMN_OPTIONS):
    frame.to_csv("people.csv", index=False)
    steps = [
        {"stage": "load", "path": "people.csv", "target": "y", "columns": columns},
        {"stage": "lcm-expand"},
        {"stage": "split-criterion", "max_depth": 4},
        {"stage": "leaf-probability"},
        {"stage": "condense", "max_rules": 2, "max_conditions": 1},
        *extra_steps,
    ]
    rules = [*run({"steps": steps}, out="out").values()][-1]
    assert [column.name for column in rules.tested] == ["x"]
    return rules


def find_markers(text):
    """Return the markers in `text`, ignoring digits that are part of a score or a hash."""
    return [marker for marker in MARKERS if re.search(rf"(?<![\da-f.]){marker}", text.lower())]


def prepare_exports():
    """Write a template that dumps the model, and return each export's options by file name."""
    Path("all.j2").write_text("{{ notes }} {{ columns }} {{ rules }}")
    return {name: {"format": name} for name in FORMATS} | {"own": {"template": "all.j2"}}


def test_run_outputs_contain_no_markers():
    steps = [
        {"stage": "export", "to": name} | options for name, options in prepare_exports().items()
    ]
    rules = learn_rules(make_private_frame(), {"stage": "evaluate", "folds": 2}, *steps)
    for note in ("notices", "splits", "run"):
        assert find_markers(str(rules.notes[note])), note
    rules.save("out/saved")
    markers = {path.name: find_markers(path.read_text("utf-8")) for path in Path("out").iterdir()}
    assert markers == {
        name: [] for name in [*prepare_exports(), "saved", ".rulemill-checksums.json"]
    }
    report = Path("out/markdown").read_text("utf-8")
    assert "| email | category | 20 |" in " ".join(report.split())
    assert "copy them from your own recipe" in report
    assert RuleSet.load("out/saved").to_json() == Path("out/saved").read_text("utf-8")


def test_exports_of_unredacted_model_contain_no_markers(monkeypatch):
    rules = learn_rules(make_private_frame(), {"stage": "export", "to": "rules"})
    with monkeypatch.context() as patch:
        patch.setattr(modelfile, "redact_private_values", lambda rules: rules)
        rules.save("old.json")
    assert find_markers(Path("old.json").read_text("utf-8")) == list(MARKERS)
    for name, options in prepare_exports().items():
        export_file(Path("old.json"), options, (), Path(name))
        assert find_markers(Path(name).read_text("utf-8")) == [], name


@pytest.mark.parametrize(
    ("notice", "left"),
    [
        ('Read "7,777" in "pay" as 7.777; if not', 'Read "…" in "pay" as …; if not'),
        ('Left out the notes: "by \\"Ann\\"", "b".', 'Left out the notes: "…", "…".'),
        ('Read "7,777" in "x" as 7.777.', None),
        ('Read the sheet "Loans".', None),
        ('Split the cells of "pay" at ";".', None),
    ],
)
def test_notice_redacts_only_cell_values_of_unused_columns(notice, left):
    columns = [Column(name=name, kind="number") for name in ("x", "pay")]
    rules = replace(
        make_rule_set(columns, [[Condition("x", ">", 1.0)]]), notes={"notices": [notice]}
    )
    assert redact_private_values(rules).notes["notices"] == [left or notice]


@pytest.mark.parametrize(("rows", "has_labels"), [(14, True), (5, False), (500, False)])
def test_split_labels_are_kept_only_for_small_low_cardinality_table(rows, has_labels):
    columns = [Column(name="x", kind="number"), Column(name="sky", values=("fog", "rain", "sun"))]
    node = {"path": ['sky is "sun"', "1 < x <= 2"], "counts": {}, "columns": []}
    notes = {"data": make_data_note(rows=rows), "splits": {"criterion": "gini", "nodes": [node]}}
    rules = replace(make_rule_set(columns, [[Condition("x", ">", 1.0)]]), notes=notes)
    [node] = redact_private_values(rules).notes["splits"]["nodes"]
    assert node["path"] == ['sky is "sun"' if has_labels else "sky …", "1 < x <= 2"]


def prepend_rule(rules, column, label, **options):
    model = json.loads(rules.to_json())
    condition = {"column": column, "op": "in", "values": [label]}
    model["rules"].insert(0, {"conditions": [condition], "prediction": "yes"})
    next(entry for entry in model["columns"] if entry["name"] == column).update(options)
    Path("edited.json").write_text(json.dumps(model))
    return RuleSet.load("edited.json")


def test_rule_on_unused_column_can_be_added_to_model_file(caplog):
    frame = make_private_frame()
    rules = learn_rules(frame)
    caplog.clear()
    for column, label in [("spelt", "secret1"), ("grade", "secret2")]:
        edited = prepend_rule(rules, column, label)
        edited.predict("people.csv")
        expected_count = (frame[column].str.lower() == label).sum()
        assert edited.recount("people.csv").rules[0].rows == expected_count
    assert "never had" not in caplog.text
    with pytest.raises(RulemillError, match="Copy `map` from the recipe"):
        prepend_rule(rules, "mapped", "secret0")
    edited = prepend_rule(rules, "mapped", "secret0", **COLUMN_OPTIONS["mapped"])
    assert compute_match_keys(edited, [{"x": 0, "mapped": "secret old"}]).tolist() == [0]


@pytest.mark.parametrize(("count", "is_retained"), [(50, True), (500, False)])
def test_unused_values_of_high_cardinality_column_are_redacted(database, count, is_retained):
    values = ("ann", *(f"secret{i}" for i in range(count)))
    spellings = {"Ann": "ann", "Secret1": "secret1"}
    column = Column(name="x", kind="category", values=values, spellings=spellings)
    make_rule_set([column], [[Condition("x", "in", None, ("ann",))]]).save("m.json")
    assert bool(find_markers(Path("m.json").read_text("utf-8"))) == is_retained
    rules = RuleSet.load("m.json")
    rows = [{"x": x} for x in ("ann", "Ann", "secret1", "Secret1", "new", None)]
    assert compute_match_keys(rules, rows).tolist() == [0, 0, 1, 1, 1, 1]
    assert_python_matches(rules, rows)
    assert_sql_matches(database, rules, rows)


def test_audit_omits_new_values_of_unused_columns():
    rules = learn_rules(make_private_frame())
    make_private_frame().assign(email="secret new").to_csv("new.csv", index=False)
    audit = rules.audit("new.csv")
    assert find_markers(str(audit) + audit_page(audit)) == []


def test_audit_warns_of_misspelled_label_in_redacted_column(caplog):
    prepend_rule(learn_rules(make_private_frame()), "grade", "secrit2").audit("people.csv")
    assert '"secrit2"' in caplog.text
    assert 'Did you mean "secret2"' in caplog.text
