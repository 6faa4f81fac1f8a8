"""The runner learns about stages only through the `Stage` contract."""

import ast
import re
from importlib.resources import files

import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import Stage
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.pipeline.registry import STAGES, Registry
from rulemill.pipeline.runner import Runner
from rulemill.pipeline.workloads import list_workloads
from rulemill.stages.condense import Condense
from rulemill.stages.load import Load

RUNNER_MODULES = [
    "context", "execution", "lineage", "recipe/graph", "recipe/matrix", "run_files", "run_outputs",
    "run_state", "runner", "stage", "workloads",
]  # fmt: skip
TREE_STEPS = [{"stage": "split-criterion"}, {"stage": "leaf-probability"}]
MONOTONIC_COLUMNS = {"x": {"direction": "up"}}


class RenamedLoad(Load):
    name = "renamed-load"


class RenamedCondense(Condense):
    name = "renamed-condense"


class Publish(Stage):
    name = "publish"
    takes = gives = RuleSet
    publishes_input = True

    def run(self, value, context):
        return value


@pytest.mark.parametrize("module", RUNNER_MODULES)
def test_runner_module_names_no_stage(module):
    registry = Registry()
    names = set(registry.list_names(STAGES))
    class_names = {registry.find_plugin(STAGES, name).__name__ for name in names}
    source = (files("rulemill.pipeline") / f"{module}.py").read_text("utf-8")
    nodes = list(ast.walk(ast.parse(source)))
    literals = {node.value for node in nodes if isinstance(node, ast.Constant)}
    identifiers = {node.id for node in nodes if isinstance(node, ast.Name)}
    quoted_names = set(re.findall(r"`(?:- stage: )?([\w-]+)`", source))
    assert {"load", "export"} <= names
    assert (literals | identifiers | quoted_names) & (names | class_names) == set()


def test_declarations_of_any_source_stage_are_checked_before_the_run():
    with pytest.raises(RulemillError, match="direction"):
        Recipe.read({"steps": [RenamedLoad(target="y", columns=MONOTONIC_COLUMNS), *TREE_STEPS]})
    source = RenamedLoad(target="y", columns={"y": "number"})
    with pytest.raises(RulemillError, match="needs classes"):
        Recipe.read({"steps": [source, *TREE_STEPS, {"stage": "rough-sets"}]})


def test_rules_are_final_at_any_stage_that_publishes_them():
    steps = [Load(target="y", columns=MONOTONIC_COLUMNS), *TREE_STEPS]
    assert "points" in Recipe.read({"steps": [*steps, {"stage": "points"}]}).steps
    with pytest.raises(RulemillError, match="direction"):
        Recipe.read({"steps": [*steps, Publish, {"stage": "points"}]})


def test_stages_declare_their_kernel_workloads():
    recipe = Recipe.read(
        {"steps": [Load(target="y"), *TREE_STEPS, RenamedCondense(falling="auto")]}
    )
    steps = recipe.steps.values()
    assert list_workloads(steps, "two classes") == ["list of two classes", "tree of two classes"]
    assert list_workloads(steps, "a positive class")[0] == "falling of two classes"


def test_runner_starts_from_a_table_that_another_runner_loaded():
    frame = pd.DataFrame({"x": [1, 2] * 20, "y": ["a", "b"] * 20})
    loader = Runner(Recipe.read({"steps": [Load(target="y")]}), None, frame)
    recipe = Recipe.read({"steps": [Load(target="y"), *TREE_STEPS]})
    with loader.open_resources(None, None) as resources:
        tables = loader.run_steps(resources, {}).values
        result = Runner(recipe, None).run_steps(resources, tables)
    assert result.values["leaf-probability"].predict(frame).tolist() == frame.y.tolist()
    assert tables == {}
