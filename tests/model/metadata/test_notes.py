"""Test the validation of a model's notes (the metadata that stages attach)."""

import copy
import json
import random
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.commands.export import export_file

PLUGIN_SOURCE = """
from rulemill.model import RuleSet
from rulemill.pipeline import Stage

class Remark(Stage):
    name = "remark"
    takes = gives = RuleSet
    learns = False
    key: str = "mine"

    def run(self, rules, context):
        context.note(self.key, [1, {"any": None}])
        return rules
"""
LEARNING_STEPS = [
    {"stage": "load", "target": "y", "weight": "w", "group": "who"},
    {"stage": "split-criterion", "max_depth": 2},
    {"stage": "leaf-probability"},
]
EXPORT_STEP = {"stage": "export", "format": "json", "to": "m.json"}
DELETE_KEY = object()


def make_frame():
    rng = np.random.default_rng(0)
    a, b = rng.choice(list("pq"), (2, 120))
    y = np.where((a == "p") ^ (rng.random(120) < 0.1), "yes", "no")
    group_ids = np.arange(120) // 3
    return pd.DataFrame({"a": a, "b": b, "w": rng.integers(1, 4, 120), "who": group_ids, "y": y})


def learn_model_document(*extra_steps):
    Path("remark.py").write_text(PLUGIN_SOURCE)
    run(
        {"plugins": ["remark.py"], "steps": [*LEARNING_STEPS, *extra_steps, EXPORT_STEP]},
        data=make_frame(),
        out=".",
    )
    return json.loads(Path("m.json").read_text())


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def document():
    decide = {"stage": "decide", "costs": {"yes": {"no": 2}}}
    compare = {"stage": "compare", "from": ["decide"]}
    return learn_model_document({"stage": "condense"}, decide, compare, {"stage": "rough-sets"})


def write_edited_model(document, key_path, value):
    document = copy.deepcopy(document)
    parent = reduce(getitem, key_path[:-1], document["notes"])
    if value is DELETE_KEY:
        del parent[key_path[-1]]
    else:
        parent[key_path[-1]] = value
    Path("edited.json").write_text(json.dumps(document))
    return Path("edited.json")


def test_load_rejects_malformed_note_with_path_and_reason(document):
    for key_path, value, message in [
        (("data", "classes"), DELETE_KEY, "data, classes: this is required"),
        (("run", "steps", 0), 7, "run, step 1: it should be a mapping"),
        (("evaluation", "interval"), [0.5], "evaluation, interval: it needs at least 2 items"),
        (("evaluation", "confusion"), {}, "evaluation: `confusion` needs rows"),
        (("evaluation", "folds"), DELETE_KEY, "evaluation: a test needs"),
        (("comparison", "methods", 0, "rank"), "1", "comparison, methods 1, rank: it should be"),
        (("contradictions", "policy"), "vote", 'contradictions, policy: "vote" is not a choice'),
        (("data", "group", "design_effect"), 0, "data, group, design_effect: it should be greater"),
    ]:
        with pytest.raises(RulemillError) as exc_info:
            RuleSet.load(write_edited_model(document, key_path, value))
        assert f"edited.json: notes, {message}" in str(exc_info.value)


def iterate_key_paths(value, prefix=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value))[:1]:
            yield (*prefix, key)
            yield from iterate_key_paths(value[key], (*prefix, key))


def test_mutated_notes_are_rejected_or_support_report_and_audit(document):
    values = [DELETE_KEY, None, 0, -1, 2.5, 1e308, "x", [], {}]
    edits = [
        (key_path, value) for key_path in iterate_key_paths(document["notes"]) for value in values
    ]
    accepted_count = 0
    for key_path, value in random.Random(0).sample(edits, 150):
        path = write_edited_model(document, key_path, value)
        with suppress(RulemillError):
            export_file(path, {"format": "html"}, (), Path("report.html"))
            str(RuleSet.load(path).audit(make_frame()))
            accepted_count += 1
    assert 0 < accepted_count < 150


def test_plugin_note_accepts_any_value_except_under_built_in_key():
    learn_model_document({"stage": "remark"})
    assert RuleSet.load("m.json").notes["mine"] == [1, {"any": None}]
    with pytest.raises(RulemillError, match='the note "evaluation" is a built-in one'):
        learn_model_document({"stage": "remark", "key": "evaluation"})


def test_only_learning_steps_invalidate_evaluation():
    later_steps = [{"stage": name} for name in ("evaluate", "remark", "condense", "rough-sets")]
    steps = learn_model_document(*later_steps)["notes"]["run"]["steps"]
    assert [step["id"] for step in steps if "learns" in step] == ["remark", "rough-sets"]
    assert RuleSet.load("m.json").typed_notes.changes_since_evaluation == ["condense"]
