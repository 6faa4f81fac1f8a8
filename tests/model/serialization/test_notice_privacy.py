"""Test that the values in notices are withheld from saved files by field, not by text search."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RuleSet
from rulemill.model.serialization import redaction
from rulemill.pipeline import run
from rulemill.pipeline.commands.export import export_file

FORMATS = ["rules", "json", "html", "markdown", "svg", "python", "sql", "dmn", "csv"]
ROW_COUNT = 300
MARKER = re.compile(r"(?i)zq|(?<![\da-f.])(00417|417[.,]319)")
# A fragment of each notice that can hold a value of an unused column.
NOTICE_FRAGMENTS = [
    "which holds a note",
    "is no clock time",
    "was not read as numbers, as it has",
    "has few values",
    "if that is wrong, set `decimal`",
    "starts with a zero",
    "is not a number, so",
    "as a tag of",
    "`keep_case` keeps them apart",
    "`map` can merge them",
    "which the data never has",
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_text_search(monkeypatch):
    monkeypatch.setattr(redaction._Redactor, "_redact_plain_notice", lambda _, text: text)


def create_messy_frame(seed):
    """Return a frame in which `x` determines `y`, and each other column triggers a notice."""
    rng = np.random.default_rng(seed)

    def draw_cells(*cells):
        return rng.choice(np.array(cells, object), ROW_COUNT)

    frame = pd.DataFrame(
        {
            "x": rng.integers(100, size=ROW_COUNT),
            "clock": draw_cells("09:30", "10:45", "17:05"),
            "mass": draw_cells(*(f"{i} zq{unit}" for i in range(1, 9) for unit in "ab")),
            "dose": draw_cells("1 zqc", "2 zqc", "3 zqc"),
            "fee": draw_cells("417,319"),
            "padded": draw_cells("00417"),
            "stray": draw_cells("1", "2", "3"),
            "tag 1": draw_cells("zq red", "zq blue", "zq green"),
            "tag 2": draw_cells("zq red", "zq blue", "zq green"),
            "spelt": draw_cells("zq north", "zq south"),
            "cased": draw_cells("ZQ", "Zq", "zq"),
        }
    )
    # A cell that equals a public column's name, or has quotes, defeats a search of the text.
    stray = rng.choice(['zq "x"', "zq\\", "zq {0} $x"])
    frame.loc[rng.integers(1, ROW_COUNT), ["clock", "stray", "spelt"]] = "zq", stray, "ZQ North"
    return frame.assign(y=np.where(frame.x > 50, "yes", "no"))


def learn_rules(path, *steps, **load_options):
    steps = [
        {"stage": "load", "path": str(path), "target": "y"} | load_options,
        {"stage": "split-criterion", "max_depth": 1},
        {"stage": "leaf-probability"},
        *steps,
    ]
    return [*run({"steps": steps}, out="out").values()][-1]


@pytest.mark.usefixtures("without_text_search")
@pytest.mark.parametrize("seed", range(3))
def test_saved_files_have_no_value_of_an_unused_column(seed):
    text = create_messy_frame(seed).to_csv(index=False)
    Path("messy.csv").write_text(text + "\nCompiled by zq\n")
    Path("present.txt").write_text('IF spelt is "zq nort" THEN yes\nELSE no\n')
    Path("all.j2").write_text("{{ notes }} {{ columns }} {{ rules }}")
    rules = learn_rules(
        "messy.csv",
        {"stage": "evaluate", "folds": 2, "against": "present.txt"},
        {"stage": "export", "to": "template", "template": "all.j2"},
        *({"stage": "export", "to": name, "format": name} for name in FORMATS),
        columns={"tags": {"kind": "tags", "from": "tag *"}},
    )
    assert [column.name for column in rules.tested] == ["x"]
    for fragment in NOTICE_FRAGMENTS:
        assert any(fragment in text and MARKER.search(text) for text in rules.notes["notices"]), (
            fragment
        )
    rules.save("out/saved")
    assert [p.name for p in Path("out").iterdir() if MARKER.search(p.read_text("utf-8"))] == []
    reloaded = RuleSet.load("out/saved")
    assert len(reloaded.notes["notices"]) == len(rules.notes["notices"])
    assert reloaded.to_json() == Path("out/saved").read_text("utf-8")


@pytest.mark.usefixtures("without_text_search")
def test_values_are_withheld_once_an_edit_removes_the_last_rule_on_their_column():
    frame = create_messy_frame(0)[["x", "spelt"]]
    frame.assign(y=np.where(frame.spelt == "zq south", "yes", "no")).to_csv("a.csv", index=False)
    model = json.loads(learn_rules("a.csv").to_json())
    assert any('"ZQ North" as "zq north"' in text for text in model["notes"]["notices"])
    condition = {"column": "x", "op": ">", "value": 50}
    model["rules"] = [
        {"conditions": [condition], "prediction": "yes"},
        {"conditions": [], "prediction": "no"},
    ]
    Path("edited.json").write_text(json.dumps(model))
    assert not MARKER.search(RuleSet.load("edited.json").to_json())


def test_saved_cell_location_has_no_parent_directory_or_partition_value(tmp_path):
    partition = tmp_path / "sales" / "region=zq"
    partition.mkdir(parents=True)
    create_messy_frame(0)[["x", "padded", "y"]].to_csv(partition / "0.csv", index=False)
    rules = learn_rules(tmp_path / "sales")
    [notice] = (text for text in rules.notes["notices"] if "starts with a zero" in text)
    assert notice.startswith(f'{Path("sales/region=zq/0.csv")}, row 2, column "padded": "00417"')
    assert not MARKER.search(rules.to_json())


def test_report_of_saved_model_gives_each_exclusion_once():
    frame = create_messy_frame(0)[["x", "y"]].assign(id=range(ROW_COUNT))
    frame.to_csv("a.csv", index=False)
    rules = learn_rules("a.csv")
    assert any("it identifies rows" in text for text in rules.notes["notices"])
    rules.save("model.json")
    export_file(Path("model.json"), {"format": "markdown"}, (), Path("report.md"))
    assert Path("report.md").read_text("utf-8").count("it identifies rows") == 1


def test_label_sets_of_top_splits_are_withheld_for_an_unused_column():
    codes = np.arange(ROW_COUNT) % 6
    labels = np.take(list("abc"), codes % 3)
    frame = pd.DataFrame({"shop": [f"zq{code}" for code in codes], "y": labels})
    steps = [
        {"stage": "load", "target": "y", "group": False},
        {"stage": "split-criterion", "criterion": "gini"},
        {"stage": "leaf-probability"},
    ]
    rules = run({"steps": steps}, data=frame)["leaf-probability"]
    assert MARKER.search(str(rules.notes["splits"]["nodes"][1]["set_conditions"]))
    assert not MARKER.search(replace(rules, rules=rules.rules[-1:], tree=None).to_json())
