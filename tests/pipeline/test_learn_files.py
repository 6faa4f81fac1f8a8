"""Test that `learn` never overwrites an edited file, or mixes two runs under one suffix."""

import fcntl
import os
import threading
from pathlib import Path

import pytest
from loans_dataset import DATA_PATH, OUTPUT_DIRECTORY, loans  # noqa: F401

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import run
from rulemill.pipeline import run_files as runfiles
from rulemill.pipeline.auditing import audit_file
from rulemill.pipeline.learning import learn

MODEL_PATH = OUTPUT_DIRECTORY / "model.json"
FIRST_RUN_NAMES = {"recipe.yaml", "model.json", "rules.txt", "report.html"}
SECOND_RUN_NAMES = {name.replace(".", "-2.") for name in FIRST_RUN_NAMES}


def read_outputs(directory=OUTPUT_DIRECTORY):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name[0] != "."}


def edit_output(name, old, new):
    text = (OUTPUT_DIRECTORY / name).read_text("utf-8")
    assert old in text
    (OUTPUT_DIRECTORY / name).write_text(text.replace(old, new, 1), "utf-8")


CHANGES = {
    "rule": lambda: edit_output("model.json", '"prediction": "yes"', '"prediction": "no"'),
    "column": lambda: edit_output(
        "model.json", '"name": "age"', '"name": "age", "missing": ["99"]'
    ),
    "recount": lambda: audit_file(MODEL_PATH, DATA_PATH, recount=MODEL_PATH),
    "text": lambda: edit_output("rules.txt", "IF", "WHEN"),
    "recipe": lambda: edit_output("recipe.yaml", "steps:", "steps: # mine"),
    "no recipe": lambda: (OUTPUT_DIRECTORY / "recipe.yaml").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_editing_one_output_preserves_all_files_of_run(change, caplog):
    learn(DATA_PATH, "paid")
    CHANGES[change]()
    before = read_outputs()
    learn(DATA_PATH, "paid", max_rules=2)
    learn(DATA_PATH, "paid", max_rules=1)
    after = read_outputs()
    assert {name: after[name] for name in after.keys() - SECOND_RUN_NAMES} == before
    assert len(RuleSet.load(OUTPUT_DIRECTORY / "model-2.json")) == 1
    assert "This run's files end in -2" in caplog.text
    run(OUTPUT_DIRECTORY / "recipe-2.yaml", out="again")
    assert read_outputs(Path("again")) == {
        name: after[name] for name in SECOND_RUN_NAMES - {"recipe-2.yaml"}
    }


def test_unedited_outputs_are_replaced():
    learn(DATA_PATH, "paid")
    (OUTPUT_DIRECTORY / "report.html").unlink()
    learn(DATA_PATH, "paid", max_rules=1)
    assert read_outputs().keys() == FIRST_RUN_NAMES
    assert len(RuleSet.load(MODEL_PATH)) == 1


def test_failed_run_writes_recipe_under_new_suffix():
    learn(DATA_PATH, "paid")
    before = read_outputs()
    for _ in range(2):
        with pytest.raises(RulemillError, match=r"(?s)recipe-2.yaml:\d+.* in \S+recipe-2.yaml, to"):
            learn(DATA_PATH, "payd")
    edit_output("recipe-2.yaml", "payd", "paid")
    run(OUTPUT_DIRECTORY / "recipe-2.yaml", out=OUTPUT_DIRECTORY)
    assert read_outputs().keys() == FIRST_RUN_NAMES | SECOND_RUN_NAMES
    assert read_outputs().items() >= before.items()


def test_edit_made_during_run_is_kept(monkeypatch):
    learn(DATA_PATH, "paid")
    write = runfiles.RunFiles.write
    monkeypatch.setattr(runfiles.RunFiles, "write", lambda *a: (CHANGES["rule"](), write(*a))[1])
    learn(DATA_PATH, "paid", max_rules=1)
    assert RuleSet.load(MODEL_PATH).stale


def test_learn_never_mixes_output_files_of_two_runs(monkeypatch):
    learn(DATA_PATH, "paid")
    snapshots = [read_outputs()]
    for name in ("replace", "unlink"):
        call = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *a, call=call: (call(*a), snapshots.append(read_outputs()))
        )
    learn(DATA_PATH, "paid", max_rules=1)
    old, new = snapshots[0].items(), read_outputs().items()
    assert len(snapshots) > len(FIRST_RUN_NAMES)
    assert old.isdisjoint(new)
    assert all(state.items() <= old or state.items() <= new for state in snapshots)


def test_learn_waits_for_output_directory_lock(monkeypatch):
    OUTPUT_DIRECTORY.mkdir(parents=True)
    descriptor = os.open(OUTPUT_DIRECTORY, os.O_RDONLY)
    waiting = threading.Event()
    lock = fcntl.flock
    lock(descriptor, fcntl.LOCK_EX)
    monkeypatch.setattr(fcntl, "flock", lambda *a: (waiting.set(), lock(*a)))
    thread = threading.Thread(target=learn, args=(DATA_PATH, "paid"))
    thread.start()
    try:
        assert waiting.wait(300)
        MODEL_PATH.write_text("the other's")
    finally:
        os.close(descriptor)
        thread.join()
    assert read_outputs().keys() == {"model.json"} | SECOND_RUN_NAMES


def test_group_option_is_recorded_in_recipe_and_model(cli, loans):  # noqa: F811
    loans.assign(shop=loans.index % 40).to_csv(DATA_PATH, index=False)
    assert cli("learn", DATA_PATH, "--target", "paid", "--group", "shop").returncode == 0
    assert "group: shop" in (OUTPUT_DIRECTORY / "recipe.yaml").read_text("utf-8")
    assert RuleSet.load(MODEL_PATH).notes["data"]["group"]["groups"] == 40
    with pytest.raises(RulemillError, match=r"^--group: "):
        learn(DATA_PATH, "paid", group="paid")
