"""Test that `run` and `learn` never overwrite an output that was edited, or that is an input."""

import os
from pathlib import Path

import pytest
from loans_dataset import DATA_PATH, OUTPUT_DIRECTORY, loans  # noqa: F401

from rulemill.model import RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.learning import learn
from rulemill.pipeline.run_outputs import MANIFEST_NAME

RULES_PATH, MODEL_PATH = OUTPUT_DIRECTORY / "rules.txt", OUTPUT_DIRECTORY / "model.json"
LOAD_STEP = {"stage": "load", "path": str(DATA_PATH), "target": "paid"}
EXPORT_STEPS = [{"stage": "export", "to": name} for name in ("rules.txt", "model.json")]
LEARN_NAMES = {"recipe.yaml", "model.json", "rules.txt", "report.html"}
STUMP_RULE_COUNT = 3  # two leaves and ELSE
EDITED_RULES = "IF age > 33 THEN yes\nELSE no\n"


def run_tree(max_depth, exports=EXPORT_STEPS, **options):
    steps = [{"stage": "split-criterion", "max_depth": max_depth}, {"stage": "leaf-probability"}]
    return run({"steps": [LOAD_STEP, *steps, *exports], **options}, out=OUTPUT_DIRECTORY)


def read_outputs():
    paths = (path for path in OUTPUT_DIRECTORY.rglob("[!.]*") if path.is_file())
    return {path.relative_to(OUTPUT_DIRECTORY).as_posix(): path.read_bytes() for path in paths}


def get_added_names(before):
    """Assert that the files in `before` are unchanged, and return the names of the new files."""
    after = read_outputs()
    assert after.items() >= before.items()
    return after.keys() - before.keys()


def add_suffix(names, number):
    return {name.replace(".", f"-{number}.") for name in names}


def test_unedited_outputs_are_replaced(caplog):
    caplog.set_level("INFO", "rulemill")
    run_tree(2)
    run_tree(1)
    assert read_outputs().keys() == {"rules.txt", "model.json"}
    assert len(RuleSet.load(MODEL_PATH)) == STUMP_RULE_COUNT
    assert f"Wrote {RULES_PATH}, {MODEL_PATH}" in caplog.messages


@pytest.mark.parametrize("name", ["rules.txt", "model.json"])
def test_edited_output_is_kept(name, caplog):
    run_tree(1)
    (OUTPUT_DIRECTORY / name).write_text("edited")
    before = read_outputs()
    run_tree(2)
    run_tree(1)
    assert get_added_names(before) == {"rules-2.txt", "model-2.json"}
    assert len(RuleSet.load(OUTPUT_DIRECTORY / "model-2.json")) == STUMP_RULE_COUNT
    assert f"Kept your edited or added {OUTPUT_DIRECTORY / name}," in caplog.text
    (OUTPUT_DIRECTORY / name).unlink()
    run_tree(2)
    assert len(RuleSet.load(MODEL_PATH)) > STUMP_RULE_COUNT


def test_edited_numbered_output_is_kept():
    run_tree(1)
    RULES_PATH.write_text(EDITED_RULES)
    run_tree(1)
    (OUTPUT_DIRECTORY / "rules-2.txt").write_text("edited")
    before = read_outputs()
    run_tree(2)
    assert get_added_names(before) == {"rules-3.txt", "model-3.json"}


@pytest.mark.parametrize("manifest", ["", "[]", "{}"])
def test_output_without_checksum_is_backed_up(manifest, caplog):
    run_tree(1)
    original = read_outputs()
    RULES_PATH.chmod(0o600)
    for number in (1, 2):
        (OUTPUT_DIRECTORY / MANIFEST_NAME).write_text(manifest)
        RULES_PATH.write_text(f"edit {number}")
        run_tree(1)
    assert read_outputs() == original | {"rules.txt.1.bak": b"edit 1", "rules.txt.2.bak": b"edit 2"}
    assert (OUTPUT_DIRECTORY / "rules.txt.1.bak").stat().st_mode & 0o777 == 0o600
    assert f"Saved the previous {RULES_PATH} as {RULES_PATH}.2.bak" in caplog.text


def test_edited_output_of_a_matrix_branch_is_kept():
    matrix = {"split-criterion.criterion": ["gini", "gain-ratio"]}
    run_tree(1, matrix=matrix)
    next(OUTPUT_DIRECTORY.rglob("rules.txt")).write_text("edited")
    before = read_outputs()
    run_tree(2, matrix=matrix)
    assert len(before) == 4
    assert get_added_names(before) == add_suffix(before, 2)


def test_absolute_output_paths_do_not_create_the_output_directory():
    os.symlink(".", "link")
    exports = [{"stage": "export", "to": os.path.abspath(name)} for name in ("a", "link/b.json")]
    run_tree(2, exports)
    run_tree(1, exports)
    assert len(RuleSet.load("b.json")) == STUMP_RULE_COUNT
    assert not Path("out").exists()


@pytest.mark.parametrize("has_manifest", [True, False])
def test_recipe_reads_back_its_edited_output(has_manifest):
    run_tree(1)
    if not has_manifest:
        (OUTPUT_DIRECTORY / MANIFEST_NAME).unlink()
    RULES_PATH.write_text(EDITED_RULES)
    before = read_outputs()
    for _ in range(2):
        run(
            {"steps": [LOAD_STEP, {"stage": "read-rules", "path": str(RULES_PATH)}, *EXPORT_STEPS]},
            out=OUTPUT_DIRECTORY,
        )
    assert get_added_names(before) == {"rules-2.txt", "model-2.json"}
    assert "age > 33" in (OUTPUT_DIRECTORY / "rules-2.txt").read_text("utf-8")


def test_edited_recipe_of_learn_replaces_only_unedited_outputs(cli):
    learn(DATA_PATH, "paid")
    recipe = OUTPUT_DIRECTORY / "recipe.yaml"
    recipe.write_text(recipe.read_text("utf-8") + "# edited\n", "utf-8")
    for max_rules in (2, 1):
        run(recipe, out=OUTPUT_DIRECTORY, set={"condense.max_rules": max_rules})
    assert read_outputs().keys() == LEARN_NAMES
    assert len(RuleSet.load(MODEL_PATH)) == 1
    RULES_PATH.write_text(EDITED_RULES)
    before = read_outputs()
    result = cli("run", recipe, "--out", OUTPUT_DIRECTORY)
    assert result.returncode == 0
    assert "This run's files end in -2" in result.stderr
    assert get_added_names(before) == add_suffix(LEARN_NAMES - {"recipe.yaml"}, 2)


def test_run_does_not_reuse_suffix_of_another_recipe():
    learn(DATA_PATH, "paid")
    RULES_PATH.write_text(EDITED_RULES)
    learn(DATA_PATH, "paid", max_rules=1)
    before = read_outputs()
    run(OUTPUT_DIRECTORY / "recipe.yaml", out=OUTPUT_DIRECTORY)
    assert get_added_names(before) == add_suffix(LEARN_NAMES - {"recipe.yaml"}, 3)


@pytest.mark.parametrize("option", ["--against", "--start-from"])
@pytest.mark.parametrize("name", ["model.json", "rules.txt"])
def test_learn_reads_its_earlier_output(option, name, cli):
    learn(DATA_PATH, "paid")
    for number, input_name in ((2, name), (3, name.replace(".", "-2."))):
        before = read_outputs()
        result = cli("learn", DATA_PATH, "--target", "paid", option, OUTPUT_DIRECTORY / input_name)
        assert result.returncode == 0, result.stderr
        assert "Kept this run's input" in result.stderr
        assert get_added_names(before) == add_suffix(LEARN_NAMES, number)
    before = read_outputs()
    run(OUTPUT_DIRECTORY / "recipe-3.yaml", out=OUTPUT_DIRECTORY)
    assert read_outputs() == before


def test_learn_starts_from_its_edited_rules():
    learn(DATA_PATH, "paid")
    RULES_PATH.write_text(EDITED_RULES)
    before = read_outputs()
    learn(DATA_PATH, "paid", start_from=RULES_PATH, against=MODEL_PATH)
    assert get_added_names(before) == add_suffix(LEARN_NAMES, 2)
    assert "age > 33" in (OUTPUT_DIRECTORY / "rules-2.txt").read_text("utf-8")
