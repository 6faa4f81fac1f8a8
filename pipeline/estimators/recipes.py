"""Run a recipe for an estimator, on in-memory rows and without output."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ...model import RulemillError, RuleSet
from ...model.core.errors import format_names
from ..recipe.document import Document
from ..recipe.graph import Recipe, parse_recipe_options
from ..recipe.objects import normalize_stage_object
from ..registry import Registry
from ..runner import execute_recipe


def build_estimator_recipe(source: Any, load: dict[str, Any], names: Collection[str]) -> Recipe:
    """Read a user's recipe, and merge the options `load` into its `load` steps or a new one.

    `names` are the columns of X.
    """
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path:
        document = Document.read(path)
    else:
        content = dict(source) if isinstance(source, Mapping) else {"steps": source}
        document = Document("the recipe", content)
    head = parse_recipe_options(document)
    steps, load_count = list(head.steps), 0
    for i, step in enumerate(normalize_stage_object(step, Registry()) for step in head.steps):
        if step.get("stage") == "load":
            steps[i], load_count = _merge_load_options(step, load, names), load_count + 1
    if not load_count:
        # Append it, so that the other steps keep their indices in error messages.
        steps = [{"from": "load"} | steps[0], *steps[1:], {"stage": "load"} | load]
    document.data = document.data | {"steps": steps}
    return Recipe.from_document(document, path)


def _merge_load_options(
    step: dict[str, Any], load: dict[str, Any], names: Collection[str]
) -> dict[str, Any]:
    """Override the step's target, weight and count with y, `sample_weight` and `counts`."""
    columns = dict(step.get("columns") or {})
    if step.get("target") not in names:
        columns.pop(step.get("target"), None)
    return step | load | {"columns": columns | load["columns"]}


def fit_recipe(recipe: Recipe, data: Any) -> RuleSet:
    """Run `recipe` on `data`, and return its final rule set."""
    final_steps = [step for name, step in recipe.steps.items() if not recipe.graph.out_degree(name)]
    learners = set()
    for step in final_steps:
        while not step.stage.learns and len(step.input_ids) == 1:
            step = recipe.steps[step.input_ids[0]]
        learners.add(step.id)
    if len(learners) > 1 or not issubclass(final_steps[-1].stage.gives, RuleSet):
        raise RulemillError(
            "an estimator's recipe must end with one set of rules, as `leaf-probability` or "
            f"`compare` gives, but it ends with {format_names(sorted(learners))}"
        )
    return execute_recipe(recipe, data=data).values[final_steps[-1].id]
