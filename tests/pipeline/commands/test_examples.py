"""Test the `example` command and the bundled recipes that it copies."""

from pathlib import Path

import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.commands import example as examples
from rulemill.pipeline.commands.example import (
    RECIPE_DIRECTORY,
    copy_example,
    format_example_listing,
)

EXAMPLE_NAMES = sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.yaml"))


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_copied_example_runs(name, tmp_path):
    copy_example(name, tmp_path)
    recipe = tmp_path / f"{name}.yaml"
    text = recipe.read_text("utf-8")
    option = "compare.repeats" if "holdout:" in text else "compare.folds"
    overrides = {option: 2} if "stage: compare" in text else {}
    results = run(recipe, out=tmp_path / "out", set=overrides)
    assert any(isinstance(result, RuleSet) and len(result) > 1 for result in results.values())


def test_every_bundled_file_belongs_to_an_example(tmp_path):
    for name in EXAMPLE_NAMES:
        copy_example(name, tmp_path)
    expected = {
        name: data for name, data in read_files(RECIPE_DIRECTORY).items() if "__" not in name
    }
    expected["data/CREDITS.md"] = expected.pop("data/README.md")
    assert read_files(tmp_path) == expected


def test_every_dataset_is_credited():
    page = (RECIPE_DIRECTORY / "data/README.md").read_text("utf-8")
    assert [
        path.name for path in RECIPE_DIRECTORY.glob("data/*.csv") if f"`{path.name}`" not in page
    ] == []


def test_plugin_files_are_copied(tmp_path, monkeypatch):
    bundled = tmp_path / "shipped"
    (bundled / "data").mkdir(parents=True)
    for name in ("data/README.md", "data/t.csv", "data/other.csv"):
        (bundled / name).write_text(name)
    plugin = Path(__file__).parents[3] / "docs/tutorial/rulemill_tsallis.py"
    (bundled / "mine.py").write_bytes(plugin.read_bytes())
    steps = "[{stage: load, path: data/t.csv, target: y}]"
    (bundled / "r.yaml").write_text(f"# Why.\nplugins: [mine.py]\nsteps: {steps}\n")
    monkeypatch.setattr(examples, "RECIPE_DIRECTORY", bundled)
    copy_example("r", tmp_path / "to")
    assert set(read_files(tmp_path / "to")) == {
        "r.yaml",
        "mine.py",
        "data/t.csv",
        "data/CREDITS.md",
    }


def test_listing_has_one_complete_sentence_per_example():
    lines = format_example_listing().partition("\n\n")[0].splitlines()
    assert [line.split()[0] for line in lines] == EXAMPLE_NAMES
    assert [line for line in lines if line[-1] not in ".?" or len(line) > 102] == []


def test_conflicting_file_aborts_copy(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/penguins.csv").write_text("mine")
    with pytest.raises(RulemillError, match=r"penguins\.csv differs .* --to"):
        copy_example("penguins", tmp_path)
    assert read_files(tmp_path) == {"data/penguins.csv": b"mine"}


def test_repeated_copy_writes_only_missing_files(tmp_path):
    copy_example("penguins", tmp_path)
    assert "already there" in copy_example("penguins.yaml", tmp_path)
    message = copy_example("three_criteria", tmp_path)
    assert message.splitlines()[0] == f"Wrote {tmp_path / 'three_criteria.yaml'}"


def test_destination_that_is_a_file_is_rejected(tmp_path):
    (tmp_path / "taken").write_text("")
    with pytest.raises(RulemillError, match="taken is not a directory"):
        copy_example("penguins", tmp_path / "taken")


def test_example_command_copies_files_or_suggests_name(cli, tmp_path):
    output = cli("example", "penguins", "--to", "my birds").stdout
    assert output.endswith("rulemill run 'my birds/penguins.yaml'\n")
    assert (tmp_path / "my birds/data/penguins.csv").exists()
    failure = cli("example", "pengiun")
    assert failure.returncode == 2
    assert failure.stderr == 'error: there is no example "pengiun". Did you mean "penguins"?\n'
