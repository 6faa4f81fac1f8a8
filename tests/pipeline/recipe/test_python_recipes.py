"""Test recipes built in Python: forms, swapped stages, stage objects, hints and reproduction."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from rulemill.model import RulemillError, RuleSet, Table, Tree
from rulemill.pipeline import RuleClassifier, Stage, run
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.commands.run import run_recipe_file
from rulemill.pipeline.learning import learn
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.stages.load.stage import Load
from rulemill.stages.prune_by_error import PruneByError

LOAD_STEP = {"stage": "load", "path": "t.csv", "target": "y"}
GROW_STEP = {"stage": "split-criterion", "max_depth": 4}
LEAF_STEP = {"stage": "leaf-probability"}
CONDENSE_STEP = {"stage": "condense", "effort": 0.05}
REPORT_STEP = {"stage": "export", "to": "report.md"}
DECIDE_STEP = {"stage": "decide", "costs": {"bad": {"good": 9}}}

PLUGIN_SOURCE = """
from rulemill.model import RuleSet
from rulemill.pipeline import Stage

class Shortest(Stage):
    name = "second-unless-longer"
    takes = gives = RuleSet
    joins = True

    def run(self, inputs, context):
        first, second = inputs.values()
        return second if len(second) <= len(first) else first
"""


class Stump(Stage):
    name = "stump"
    takes = gives = Tree
    cut: bool = False

    def run(self, tree, context):
        return tree.pruned(np.ones(len(tree), bool)) if self.cut else replace(tree)


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.integers(0, 10, 400), "b": rng.integers(0, 10, 400)})
    risk = 0.02 + 0.25 * (rows["a"] > 4) + 0.6 * (rows["b"] > 7)
    rows["y"] = np.where(rng.random(400) < risk, "bad", "good")
    rows.to_csv("t.csv", index=False)
    return rows


def rerun_report_recipe(report_path):
    """Run the recipe embedded in a Markdown report, and return the model that it saves."""
    Path("again.yaml").write_text(
        re.search(r"```+yaml\n(.*?)```", report_path.read_text(), re.S)[1]
    )
    run("again.yaml", out="again")
    return RuleSet.load("again/model.json")


def test_report_recipe_includes_costs_propagated_to_search():
    steps = [
        LOAD_STEP,
        GROW_STEP,
        {"stage": "prune-by-error"},
        LEAF_STEP,
        CONDENSE_STEP,
        REPORT_STEP,
    ]
    cost_sensitive_rules = run({"steps": [*steps, DECIDE_STEP]}, out="o")["export"]
    assert str(rerun_report_recipe(Path("o/report.md"))) == str(cost_sensitive_rules)
    assert str(run({"steps": steps}, out="o")["export"]) != str(cost_sensitive_rules)


@pytest.mark.parametrize("join", [{"stage": "second-unless-longer"}, {"stage": "compare"}])
def test_report_recipe_includes_plugins_and_join_inputs(join):
    Path("mine.py").write_text(PLUGIN_SOURCE)
    matrix = {"split-criterion.max_depth": [3, 1]}
    steps = [LOAD_STEP, {"stage": "split-criterion"}, LEAF_STEP, join, REPORT_STEP]
    rules = run({"plugins": "mine.py", "matrix": matrix, "steps": steps}, out="o")["export"]
    assert str(rerun_report_recipe(Path("o/report.md"))) == str(rules)


def test_report_recipe_of_comparison_has_only_selected_method():
    pd.read_csv("t.csv").head(300).to_csv("u.csv", index=False)
    matrix = {"load.path": ["t.csv", "u.csv"], "split-criterion.max_depth": [3, 1]}
    compare = {"stage": "compare", "folds": 2, "critical_difference": "ranks.svg"}
    steps = [LOAD_STEP, {"stage": "split-criterion"}, LEAF_STEP, compare, REPORT_STEP]
    rules = run({"matrix": matrix, "steps": steps}, out="o")["export"]
    assert str(rerun_report_recipe(Path("o/report.md"))) == str(rules)
    assert "stage: compare" not in Path("again.yaml").read_text()


def test_export_format_is_inferred_from_extension():
    files = {"m.JSON": {}, "q.sql": {"dialect": "duckdb"}, "r.txt": {}, "p.md": {"format": "rules"}}
    exports = [{"stage": "export", "to": name} | options for name, options in files.items()]
    rules = run({"steps": [LOAD_STEP, GROW_STEP, LEAF_STEP, *exports]}, out=".")["export"]
    assert str(RuleSet.load("m.JSON")) == str(rules)
    assert "CASE" in Path("q.sql").read_text()
    assert Path("p.md").read_text() == Path("r.txt").read_text()
    export_file(Path("m.JSON"), {}, (), Path("copy.json"))
    assert json.loads(Path("copy.json").read_text()) == json.loads(Path("m.JSON").read_text())


def test_run_returns_intermediate_results_unless_keep_is_false():
    recipe = {"steps": [LOAD_STEP, GROW_STEP, LEAF_STEP]}
    table, tree, _ = run(recipe).values()
    assert isinstance(table, Table) and isinstance(tree, Tree)
    assert list(run(recipe, keep=False)) == ["leaf-probability"]


def test_steps_accept_stage_classes_and_instances():
    load_step = Load(path="t.csv", target="y", columns={"a": {"kind": "number", "cuts": [4.5]}})
    cut_step = {"stage": Stump, "id": "cut", "cut": True, "from": "stump"}
    steps = [
        load_step,
        GROW_STEP,
        PruneByError(confidence=0.1),
        Stump,
        LEAF_STEP,
        REPORT_STEP,
        cut_step,
    ]
    results = run({"steps": steps}, out="o")
    assert len(results["cut"]) == 1 < len(results["stump"])
    recorded = results["export"].typed_notes.run.steps
    assert recorded[0].options["columns"] == {"a": {"kind": "number", "cuts": [4.5]}}
    assert recorded[2].options == {"confidence": 0.1}


def test_named_frames_are_matched_to_load_paths(frame):
    matrix = {"load.path": ["one", "two", "t.csv"], "split-criterion.criterion": ["gini", "cpadt"]}
    recipe = {
        "matrix": matrix,
        "steps": [LOAD_STEP, GROW_STEP, LEAF_STEP, {"stage": "compare", "folds": 2}],
    }
    results = run(recipe, data={"one": frame[:100], "two": frame[100:200]})
    assert [results[f"load[{name}]"].rows for name in ("one", "two", "t")] == [100, 100, 400]
    assert results["compare"].notes["comparison"]["datasets"] == ["one", "two", "t"]
    with pytest.raises(RulemillError, match='no step reads "onne"'):
        run(recipe, data={"onne": frame})


def test_matrix_axis_swaps_or_omits_stage():
    prune = {"stage": "prune-by-error", "id": "prune", "confidence": 0.01}
    matrix = {"prune.stage": ["prune-by-error", Stump(cut=True), "null"]}
    steps = [LOAD_STEP, GROW_STEP, prune, LEAF_STEP, {"stage": "compare", "folds": 2}]
    results = run({"matrix": matrix, "steps": steps})
    pruned, stump, unpruned = (len(r) for name, r in results.items() if name.startswith("prune["))
    assert 1 == stump < pruned < unpruned == len(results["split-criterion"])
    assert results["compare"].notes["comparison"]["methods"][2]["method"] == "no-prune"
    with pytest.raises(RulemillError, match="can be omitted"):
        run({"matrix": {"split-criterion.stage": [None]}, "steps": steps})


def test_omitted_step_propagates_no_options():
    steps = [LOAD_STEP, GROW_STEP, LEAF_STEP, CONDENSE_STEP, DECIDE_STEP]
    results = run({"matrix": {"decide.stage": ["decide", "none"]}, "steps": steps})
    assert str(results["decide[no-decide]"]) == str(run({"steps": steps[:-1]})["condense"])
    assert str(results["decide[decide]"]) == str(run({"steps": steps})["decide"])


@pytest.mark.parametrize(
    ("steps", "hint"),
    [
        (["split-criterion"], "write it as `- stage: split-criterion`"),
        ([{"split-criterion": {"max_depth": 2}}], "`- stage: NAME`"),
        ([GROW_STEP | {"max_depth": [2, 3]}], "`matrix: {split-criterion.max_depth: [2, 3]}`"),
        (
            [GROW_STEP | {"criterion": ["gini", "cpadt"]}],
            "{split-criterion.criterion: [gini, cpadt]}",
        ),
        ([GROW_STEP | {"criterion": {"name": "cpadt", "mu": [0.1]}}], "criterion.mu: [0.1]}"),
        ([GROW_STEP, LEAF_STEP, GROW_STEP], "add `from: load`"),
        ([GROW_STEP | {"criterion": "cpadt", "mu": 0.3}], "`criterion: {name: cpadt, mu: 0.3}`"),
    ],
)
def test_recipe_error_includes_hint(steps, hint):
    with pytest.raises(RulemillError, match=re.escape(hint)):
        Recipe.read({"steps": [LOAD_STEP, *steps]})


def test_unjoined_branch_and_recipe_without_output_emit_warnings(caplog):
    branches = [LOAD_STEP, GROW_STEP, LEAF_STEP, GROW_STEP | {"from": "load"}, LEAF_STEP]
    Path("branches.yaml").write_text(json.dumps({"steps": branches}))
    run_recipe_file(Path("branches.yaml"), out="o")
    assert "wrote and printed nothing" in caplog.text
    Recipe.read({"steps": [*branches, {"stage": "compare"}]})
    assert "`from: [leaf-probability, leaf-probability-2]`" in caplog.text


def test_tree_form_equals_leaves_of_pruned_tree(frame):
    grow = {"stage": "split-criterion", "test_splits": True}
    leaves = run({"steps": [LOAD_STEP, grow, PruneByError(keep_significant=True), LEAF_STEP]})
    X, y = frame[["a", "b"]], frame["y"]
    model = RuleClassifier(form="tree").fit(X, y)
    learned = learn(Path("t.csv"), "y", form="tree")["leaf-probability"]
    assert str(model.rules_) == str(learned) == str(leaves["leaf-probability"])
    with pytest.raises(RulemillError, match="`max_rules` is an option of the rule search"):
        RuleClassifier(form="tree", max_rules=3).fit(X, y)
    with pytest.raises(RulemillError, match='Did you mean "tree"'):
        RuleClassifier(form="tre").fit(X, y)


def test_estimator_runs_recipe_without_writing_output(frame, capsys):
    X, y = frame[["a", "b"]], frame["y"]
    expected = str(run({"steps": [LOAD_STEP, GROW_STEP, LEAF_STEP]})["leaf-probability"])
    steps = [
        LOAD_STEP | {"path": "gone.csv"},
        GROW_STEP,
        LEAF_STEP,
        REPORT_STEP,
        {"stage": "export"},
    ]
    Path("r.yaml").write_text(json.dumps({"steps": steps}))
    for recipe in ("r.yaml", {"steps": steps}, [GROW_STEP, Stump(), LEAF_STEP]):
        assert str(clone(RuleClassifier(recipe=recipe)).fit(X, y).rules_) == expected
    assert not Path("out").exists() and not capsys.readouterr().out
    with pytest.raises(RulemillError, match="must end with one set of rules"):
        RuleClassifier(recipe=[GROW_STEP]).fit(X, y)
    with pytest.raises(RulemillError, match="`max_rules` is for the default recipe"):
        RuleClassifier(recipe="r.yaml", max_rules=2).fit(X, y)
