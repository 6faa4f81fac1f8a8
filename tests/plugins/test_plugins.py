"""Test writing, checking, listing, installing and using criterion plugins."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, chi2_contingency, norm
from sklearn.model_selection import GridSearchCV

from rulemill.model import RulemillError
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.binding import create_registry
from rulemill.pipeline.commands.catalogue import (
    check_criteria,
    format_markdown_reference,
    format_plugin_listing,
)
from rulemill.pipeline.recipe.schema import build_recipe_schema
from rulemill.pipeline.registry import CRITERIA, Registry
from rulemill.plugins import Criterion, Splits, check_criterion

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
TSALLIS_PATH = DOCS_DIRECTORY / "tutorial/rulemill_tsallis.py"
FAULTY_PLUGIN_TEMPLATE = """\
import numpy as np
from rulemill.plugins import Criterion

class Faulty(Criterion):
    name = "faulty"

    def {method}:
        {body}
"""


def compute_scores(name, *counts):
    return Registry().find_plugin(CRITERIA, name)().score(Splits(np.array(counts, float))).tolist()


def write_faulty_plugin(directory, body, method="score(self, s)"):
    (directory / "faulty.py").write_text(FAULTY_PLUGIN_TEMPLATE.format(body=body, method=method))
    return str(directory / "faulty.py")


def learn_tree(recipes, criterion, *plugins, target="class"):
    load_step = {"stage": "load", "path": str(recipes / "data/penguins.csv"), "target": target}
    grow_step = {"stage": "split-criterion", "criterion": criterion}
    steps = [load_step, grow_step, {"stage": "leaf-probability"}]
    return run({"plugins": list(map(str, plugins)), "steps": steps})["leaf-probability"]


@pytest.mark.parametrize("name", Registry().list_names(CRITERIA))
def test_built_in_criterion_satisfies_contract_and_grows_tree(name, recipes):
    check_criterion(Registry().find_plugin(CRITERIA, name))
    required_options = {"by": "sex"} if name == "fair-gain" else {}
    target = "body_mass_g" if name == "variance" else "class"
    assert len(learn_tree(recipes, {"name": name, **required_options}, target=target)) > 3


@pytest.mark.parametrize("table", [[[20, 10], [10, 20]], [[9, 3, 4], [2, 8, 5], [4, 4, 9]]])
def test_chi_square_approximates_z_score_of_p_value(table):
    statistic, _, degrees_of_freedom, _ = chi2_contingency(table, correction=False)
    z_score = norm.isf(chi2.sf(statistic, degrees_of_freedom))
    assert compute_scores("chi-square", table) == pytest.approx([z_score], abs=0.02)


def test_chi_square_penalizes_uninformative_branches():
    two_branch_score, four_branch_score = compute_scores(
        "chi-square", [[20, 10], [10, 20], [0, 0], [0, 0]], [[10, 5], [5, 10]] * 2
    )
    assert two_branch_score > four_branch_score


def test_hellinger_is_invariant_to_class_imbalance():
    scores = compute_scores(
        "hellinger", [[9, 16], [16, 9]], [[9, 1600], [16, 900]], [[1, 0], [0, 99]]
    )
    assert scores == pytest.approx([0.08**0.5, 0.08**0.5, 2**0.5])  # 2 (0.8 - 0.6)² = 0.08
    assert compute_scores("hellinger", [[9, 16, 0], [16, 9, 0]]) == pytest.approx([0.08**0.5])


def test_rough_dependency_is_fraction_of_rows_in_pure_branches():
    assert compute_scores("rough-dependency", [[3, 0], [4, 1], [0, 2], [0, 0]]) == pytest.approx(
        [0.5]
    )


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("return s.sizes", "shape: `score` returned shape"),
        ("return (s.shares * np.log(s.shares)).sum(axis=(1, 2))", "no NaN: `score` returned NaN"),
        ("return s.entropy.mean(axis=1)", "empty branches: "),
        ("return type(s)(s.counts // 1).gain", "fractional weights: `score` ignores"),
        ("return s.sizes[:, 0]", "order of branches: "),
        ("return s.shares[:, :, 0].max(axis=1)", "order of classes: "),
        ("return s.gain - s.gain.mean()", "other nodes: "),
        ("s.counts[:] *= 2; return s.gain", "input unchanged: `score` changed `splits.counts`"),
        ("s.sizes[:] = 1; return s.gain", "input unchanged: `score` changed `splits.sizes`"),
        ("return 1 / 0", "faulty.py:8: `score` raised ZeroDivisionError"),
    ],
)
def test_check_criteria_detects_contract_violations(body, expected_message, tmp_path):
    with pytest.raises(RulemillError, match=r'faulty.py:7: criterion "faulty" fails') as exc_info:
        check_criteria(write_faulty_plugin(tmp_path, body), [], [])
    assert expected_message in str(exc_info.value)


def test_check_criteria_validates_rank(tmp_path):
    body = "return s.gain\n    def rank(self, best, scores):\n        return scores * np.nan"
    with pytest.raises(RulemillError, match="`rank` returned NaN"):
        check_criteria(write_faulty_plugin(tmp_path, body), [], [])


def test_check_criteria_accepts_options_and_column_names():
    assert "cpadt passes" in check_criteria("cpadt", ["preferences.sky=1"], ["sky", "age"])
    with pytest.raises(RulemillError, match="`mu`: it should be less"):
        check_criteria("cpadt", ["mu=2"], [])


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("return s.gain * np.nan", r"faulty.py:7: .* returned NaN"),
        ("return 1 / 0", r"faulty.py:8: .* raised ZeroDivisionError"),
        ("return (", r"faulty.py:8: cannot import it"),
    ],
)
def test_plugin_error_during_run_names_source_line(body, expected_message, recipes, tmp_path):
    with pytest.raises(RulemillError, match=expected_message):
        learn_tree(recipes, "faulty", write_faulty_plugin(tmp_path, body))


def test_duplicate_criterion_name_is_rejected(recipes, tmp_path):
    (tmp_path / "mine.py").write_text(TSALLIS_PATH.read_text().replace('"tsallis"', '"gini"'))
    with pytest.raises(RulemillError, match=r'mine.py:6: the criterion name "gini" is taken'):
        learn_tree(recipes, "gini", tmp_path / "mine.py")


def test_plugin_file_options_appear_in_listing_and_schema():
    registry = create_registry([TSALLIS_PATH])
    assert (
        "tsallis\n    The fall in Tsallis entropy.\n      q: number > 1 [2]"
        in format_plugin_listing(registry)
    )
    schema = build_recipe_schema(registry)
    names, long_form = schema["definitions"]["Criterion"]["anyOf"]
    index = [choice["const"] for choice in names["anyOf"]].index("tsallis")
    assert long_form["allOf"][index]["then"]["properties"]["q"]["exclusiveMinimum"] == 1
    assert set(schema["properties"]) >= {"plugins", "matrix", "steps"}
    assert "#/$defs" not in json.dumps(schema)


def test_option_reference_is_up_to_date():
    hint = "run: rulemill plugins --markdown > docs/options.md"
    assert (DOCS_DIRECTORY / "options.md").read_text("utf-8") == format_markdown_reference(
        Registry()
    ) + "\n", hint


def test_file_criterion_unpickles_in_another_process():
    criterion = create_registry([TSALLIS_PATH]).find_plugin(CRITERIA, "tsallis")(q=3)
    script = "import pickle, sys; print(repr(pickle.load(sys.stdin.buffer)))"
    process = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(criterion), capture_output=True
    )
    assert process.stdout.strip() == b"Tsallis(q=3.0)", process.stderr


class Purity(Criterion):
    name = "purity"
    power: float = 1.0

    def score(self, splits):
        return (splits.counts.max(axis=2).sum(axis=1) / splits.total) ** self.power


def test_custom_criterion_survives_grid_search_and_pickle(recipes):
    frame = pd.read_csv(recipes / "data/penguins.csv")
    X, y = frame.drop(columns="class"), frame["class"]
    file_criterion = create_registry([TSALLIS_PATH]).find_plugin(CRITERIA, "tsallis")(q=3)
    grid = {"criterion": [Purity, Purity(power=2), file_criterion]}
    search = GridSearchCV(RuleClassifier(effort=0.05), grid, cv=2, error_score="raise").fit(X, y)
    assert min(search.cv_results_["mean_test_score"]) > 0.7
    unpickled = pickle.loads(pickle.dumps(search))
    assert unpickled.param_grid == grid
    assert list(unpickled.predict(X)) == list(search.predict(X))


def test_tutorial_plugin_installs_and_runs(cli, tmp_path):
    assert TSALLIS_PATH.read_text() in (DOCS_DIRECTORY / "plugins.md").read_text("utf-8")
    site = tmp_path / "site"
    package = shutil.copytree(DOCS_DIRECTORY / "tutorial", tmp_path / "package")
    offline_flags = [
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--disable-pip-version-check",
    ]
    pip_command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        *offline_flags,
        "--target",
        site,
        package,
    ]
    subprocess.run(pip_command, check=True)
    # A broken plugin in the same directory must not affect the others.
    (site / "broken.py").write_text("\nimport no_such_module\n")
    (site / "broken-1.dist-info").mkdir()
    (site / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (site / "broken-1.dist-info/entry_points.txt").write_text("[rulemill.criteria]\nb = broken:B\n")
    env = os.environ | {"PYTHONPATH": str(site)}

    assert cli("check-criterion", "tsallis", env=env).stdout.startswith("tsallis passes")
    plugin_listing = cli("plugins", env=env).stdout
    assert "  tsallis\n" in plugin_listing
    assert f"BROKEN: {site / 'broken.py'}:2: cannot import" in plugin_listing
    assert "tsallis" in json.dumps(json.loads(cli("schema", env=env).stdout))
    process = cli("run", DOCS_DIRECTORY / "tutorial/recipe.yaml", "--jobs", 2, env=env)
    assert process.returncode == 0, process.stderr
    table = pd.read_csv(tmp_path / "out/recipe/comparison.csv", index_col="method")
    assert list(table.index) == ["gain-ratio", "gini", "tsallis", "tsallis q=4"]
    metrics = table[["accuracy", "conditions"]]
    assert list(metrics.loc["tsallis"]) == list(metrics.loc["gini"])
