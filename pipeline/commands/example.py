"""`rulemill example`: copy a bundled recipe and the files that it reads."""

import shlex
from importlib.resources import files
from pathlib import Path

from ...model import RulemillError
from ...model.core.errors import format_choices_hint, quote_text
from ...model.io.atomic import AtomicOutputs
from ..recipe.graph import Recipe

RECIPE_DIRECTORY = Path(str(files("rulemill.recipes")))


def format_example_listing() -> str:
    """List each recipe's name and purpose, which is its first comment line."""
    recipes = _find_recipes()
    width = max(map(len, recipes))
    lines = [f"{name:<{width}}  {_read_comment_lines(path)[0]}" for name, path in recipes.items()]
    return "\n".join([*lines, "", "Copy one with: rulemill example NAME"])


def copy_example(name: str, output_directory: Path) -> str:
    """Copy all of the example's files or none, and return a message with the command to run."""
    recipes = _find_recipes()
    recipe = recipes.get(name.removesuffix(".yaml"))
    if recipe is None:
        raise RulemillError(
            f"there is no example {quote_text(name)}. {format_choices_hint(name, recipes)}"
        )
    copies = {
        output_directory / path.relative_to(RECIPE_DIRECTORY): path
        for path in _list_required_files(recipe)
    }
    # Renamed, since the user's data directory may already have a README.
    copies[output_directory / "data/CREDITS.md"] = RECIPE_DIRECTORY / "data/README.md"
    with AtomicOutputs(allow_databases=True) as outputs:
        for destination, source in copies.items():
            outputs.check_destination(destination)
            content = source.read_bytes()
            if not destination.exists():
                with outputs.open_file(destination) as file:
                    file.write(content)
            elif not destination.is_file() or destination.read_bytes() != content:
                raise RulemillError(
                    f"{destination} differs from the example's, so nothing was copied. "
                    "Move it, or choose another directory with --to."
                )
    written_paths = ", ".join(map(str, outputs.written_paths))
    status = f"Wrote {written_paths}" if written_paths else "Its files are already there."
    return f"{status}\nRun it with: rulemill run {shlex.quote(str(output_directory / recipe.name))}"


def _find_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.yaml"))}


def _read_comment_lines(recipe: Path) -> list[str]:
    lines = recipe.read_text(encoding="utf-8").splitlines()
    return [line.removeprefix("# ") for line in lines if line.startswith("# ")]


def _list_required_files(recipe: Path) -> list[Path]:
    """Return the recipe, its inputs, and any data files that its comments mention."""
    comments = " ".join(_read_comment_lines(recipe))
    suggested = [
        path for path in sorted(RECIPE_DIRECTORY.glob("data/*")) if f"data/{path.name}" in comments
    ]
    return [*Recipe.read(recipe).get_input_paths(), *suggested]
