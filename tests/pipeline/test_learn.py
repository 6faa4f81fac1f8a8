"""Test the `learn` command and the recipe that it generates."""

import json
import subprocess
import sys
from inspect import signature
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loans_dataset import DATA_PATH, OUTPUT_DIRECTORY, loans  # noqa: F401

from rulemill.model import RulemillError
from rulemill.pipeline import RuleClassifier, RuleRegressor, execution, run
from rulemill.pipeline.commands import recipe_commands
from rulemill.pipeline.learning import learn
from rulemill.pipeline.recipe.default import LearningOptions
from rulemill.pipeline.recipe.document import Document
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.pipeline.recipe.writing import format_recipe


def test_learn_prints_rules_and_generated_recipe_reproduces_outputs(cli):
    process = cli(
        "learn", DATA_PATH, "--target", "paid", "--column", "zip=category", "--max-rules", 3
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout == (OUTPUT_DIRECTORY / "rules.txt").read_text()
    assert "zip is" in process.stdout
    assert "Accuracy on unseen rows" in process.stderr
    assert "5-fold cross-validation of 200 rows" in (OUTPUT_DIRECTORY / "report.html").read_text(
        "utf-8"
    )
    run(OUTPUT_DIRECTORY / "recipe.yaml", out="again")
    for name in ("model.json", "rules.txt", "report.html"):
        assert Path("again", name).read_bytes() == (OUTPUT_DIRECTORY / name).read_bytes()


def test_recipe_records_all_settings_and_resolves_paths_from_working_directory(loans):  # noqa: F811
    special_name = 'a=b: "#c" é'
    loans.rename(columns={"zip": special_name}).assign(w=2).to_csv("a #b.csv", index=False)
    Path("f.folds").write_text("0\n1\n" * 100)
    Path("deep/er").mkdir(parents=True)
    Path("link").symlink_to("deep/er")
    overrides = ["evaluate.folds=f.folds", "split-criterion.criterion={name: cpadt, mu: 0.3}"]
    learn(
        Path("a #b.csv"),
        "paid",
        Path("link/out"),
        [f"{special_name}=category"],
        weight="w",
        max_rules=2,
        settings=overrides,
    )
    stages = {id: step.stage for id, step in Recipe.read("link/out/recipe.yaml").steps.items()}
    assert stages["load"].columns[special_name].kind == "category"
    assert (stages["load"].weight, stages["condense"].max_rules) == ("w", 2)
    assert stages["split-criterion"].criterion.mu == 0.3
    model = json.loads(Path("link/out/model.json").read_text("utf-8"))
    assert model["notes"]["evaluation"]["file"] == "f.folds"


@settings(max_examples=60)
@given(st.text() | st.sampled_from(["null", "~", "<<", "*", "007", "-", "...", "x" * 2000]))
def test_arbitrary_names_round_trip_through_recipe(name):
    step = Recipe.read({"steps": [{"stage": "load", "target": "y"}]}).steps["load"]
    options = {"target": name, "columns": {name: {"map": {name: None}, "missing": [name]}}}
    parsed = Document.parse(format_recipe([(step, options)]).encode(), "recipe.yaml")
    assert parsed.data == {"steps": [{"stage": "load", **options}]}


def test_commented_options_equal_actual_defaults():
    learn(DATA_PATH, "paid")
    text = (OUTPUT_DIRECTORY / "recipe.yaml").read_text("utf-8")
    generated_steps = Recipe.read(OUTPUT_DIRECTORY / "recipe.yaml").steps
    for name in {
        name for step in generated_steps.values() for name in step.stage.list_option_names()
    }:
        text = text.replace(f"    # {name}: ", f"    {name}: ")
    uncommented_steps = Recipe.from_document(Document.parse(text, "opened"), None).steps
    assert "effort" in uncommented_steps["condense"].spec.options
    assert [step.stage.model_dump() for step in uncommented_steps.values()] == [
        step.stage.model_dump() for step in generated_steps.values()
    ]


@pytest.mark.parametrize(
    ("data", "target", "message"),
    [(DATA_PATH, "payd", 'Did you mean "paid"'), (Path("loan.csv"), "paid", "no file loan.csv")],
)
def test_recipe_is_written_when_loading_fails(data, target, message):
    with pytest.raises(RulemillError, match=message):
        learn(data, target, OUTPUT_DIRECTORY)
    assert [path.name for path in OUTPUT_DIRECTORY.iterdir()] == ["recipe.yaml"]
    learn(DATA_PATH, "paid")
    assert not (OUTPUT_DIRECTORY / "recipe-2.yaml").exists()


@pytest.mark.parametrize("edit", ["# mine\n{}", "{}# mine\n", ""])
def test_edited_recipe_is_not_overwritten(edit, caplog):
    with pytest.raises(RulemillError):
        learn(DATA_PATH, "payd")
    edited = edit.format((OUTPUT_DIRECTORY / "recipe.yaml").read_text("utf-8"))
    (OUTPUT_DIRECTORY / "recipe.yaml").write_text(edited, "utf-8")
    learn(DATA_PATH, "paid", max_rules=2)
    learn(DATA_PATH, "paid", max_rules=3)
    assert (OUTPUT_DIRECTORY / "recipe.yaml").read_text("utf-8") == edited
    assert Recipe.read(OUTPUT_DIRECTORY / "recipe-2.yaml").steps["condense"].stage.max_rules == 3
    assert "Kept your edited" in caplog.text


def test_input_file_is_never_overwritten():
    original = DATA_PATH.read_bytes()
    DATA_PATH.rename("rules.txt")
    with pytest.raises(RulemillError, match="this is an input"):
        learn(Path("rules.txt"), "paid", Path())
    assert Path("rules.txt").read_bytes() == original


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["zip"]}, "^--column zip: write it as NAME=KIND"),
        ({"columns": ["zip=categry"]}, '^--column zip=categry: .*Did you mean "category"'),
        ({"max_rules": 0}, "^--max-rules: "),
        ({"settings": ["condense.efort=2"]}, '^--set condense.efort=2: .*"effort"'),
    ],
)
def test_invalid_argument_error_names_flag(options, message):
    with pytest.raises(RulemillError, match=message):
        learn(DATA_PATH, "paid", **options)


def test_progress_is_logged_only_for_large_workloads(monkeypatch, caplog):
    caplog.set_level("INFO", "rulemill")
    learn(DATA_PATH, "paid")
    assert "Running" not in caplog.text
    monkeypatch.setattr(execution, "_MIN_ROWS_TO_LOG_STEPS", 100)
    learn(DATA_PATH, "paid")
    assert caplog.text.count("Running condense on 200 rows") == 1


def test_learning_does_not_import_scikit_learn():
    code = (
        "import sys, pathlib; from rulemill.pipeline.learning import learn;"
        "learn(pathlib.Path('loans.csv'), 'paid'); assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_count_flag_sets_row_multiplicity(cli, tmp_path):
    (tmp_path / "t.csv").write_text("sky,n,play\nsun,30,yes\nrain,20,no\n")
    assert "30 of 30 rows" in cli("learn", "t.csv", "--target", "play", "--count", "n").stdout


def test_flags_and_estimator_parameters_are_fields_of_learning_options():
    fields = set(LearningOptions.model_fields)
    flags = set(signature(recipe_commands.learn).parameters)
    assert flags - fields == {"source", "out", "settings", "engine", "scheduler"}
    for estimator in (RuleClassifier(), RuleRegressor()):
        assert set(estimator.get_params()) - fields == {"recipe", "random_state"}
