"""`rulemill run`: run a recipe file for its outputs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..recipe.graph import Recipe
from ..runner import execute_recipe
from ..stage import log


def run_recipe_file(path: Path, settings: Iterable[str] = (), **options: Any) -> None:
    """Run the recipe at `path` with `execute_recipe`'s `options`, and warn if it has no output."""
    recipe = Recipe.read(path, settings)
    result = execute_recipe(recipe, **options)
    result.publish()
    declares_output = any(step.stage.writes() for step in recipe.steps.values())
    if not (result.files or result.stdout_text or declares_output):
        log.warning(
            "The recipe wrote and printed nothing. To see rules, follow the step that gives them "
            "with `- stage: export`; to save them, add `to: model.json` to that."
        )
