"""Test the installed CLI. Each call takes about a second, so a test makes several assertions."""

import csv
import io
from importlib.metadata import version

import pytest

from rulemill.model import RuleSet
from rulemill.pipeline import run

RECIPE = """\
steps:
  - {stage: load, path: days.csv, target: play}
  - {stage: split-criterion, max_depth: 0}
  - {stage: leaf-probability, smoothing: 0}
  - {stage: export}
  - {stage: export, format: json, to: model.json}
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "days.csv").write_text("sky,play\n" + "sun,yes\nrain,no\n" * 4)
    (tmp_path / "days.yaml").write_text(RECIPE)


@pytest.fixture
def model(tmp_path):
    run(tmp_path / "days.yaml", out=tmp_path, set={"split-criterion.max_depth": 1})
    return RuleSet.load(tmp_path / "model.json")


def test_run_prints_results_and_writes_files(cli, tmp_path):
    result = cli("run", "days.yaml", "--set", "split-criterion.max_depth=1")
    assert result.returncode == 0, result.stderr
    rules = RuleSet.load(tmp_path / "out/days/model.json")
    assert len(rules) == 3
    assert result.stdout.strip() == str(rules).strip()
    assert "model.json" in result.stderr


def test_check_shows_the_graph_and_reads_no_data(cli, tmp_path):
    (tmp_path / "days.csv").write_text("")
    result = cli("check", "days.yaml")
    assert (result.returncode, result.stderr) == (0, "")
    ids = [line.split()[0] for line in result.stdout.splitlines()]
    assert ids == ["load", "split-criterion", "leaf-probability", "export", "export-2"]
    assert "writes model.json" in result.stdout
    assert not (tmp_path / "out").exists()


def test_predict_adds_columns_and_reports_new_values(cli, model, tmp_path):
    (tmp_path / "new.csv").write_text("id,sky\n007,sun\n008,fog\n")
    result = cli("predict", "model.json", "new.csv")
    header, sun_row, fog_row = csv.reader(io.StringIO(result.stdout))
    assert header == ["id", "sky", "prediction", "p_no", "p_yes", "rule"]
    assert sun_row[:3] == ["007", "sun", "yes"]
    assert list(map(float, sun_row[3:5])) == [0, 1]
    assert int(fog_row[5]) == len(model)
    assert "1 row" in result.stderr
    assert "fog" in result.stderr


def test_export_needs_only_the_model(cli, model, tmp_path):
    (tmp_path / "days.csv").unlink()
    result = cli("export", "model.json", "--format", "json", "-o", "copy.json")
    assert (result.returncode, result.stdout) == (0, "")
    assert (tmp_path / "copy.json").read_bytes() == (tmp_path / "model.json").read_bytes()


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("run none.yaml", "none.yaml: cannot read it"),
        ("check days.yaml --set split-criterion.criterion=ginny", 'Did you mean "gini"?'),
        ("predict days.yaml days.csv", "days.yaml:1: this model file is truncated"),
        ("export model.json --format pyton", 'Did you mean "python"?'),
        ("export model.json -o model.json", "will not be overwritten"),
        ("export model.json --set to=a", "name the file with -o"),
    ],
)
def test_user_error_exits_2_with_one_message(cli, model, command, expected_message):
    result = cli(*command.split())
    assert (result.returncode, result.stdout) == (2, "")
    (message,) = result.stderr.splitlines()
    assert message.startswith("error: ")
    assert expected_message in message


def test_version_flag_prints_package_version(cli):
    assert cli("--version").stdout == f"rulemill {version('rulemill')}\n"
