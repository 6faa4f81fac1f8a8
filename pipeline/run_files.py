"""Write the files of one `rulemill learn` run, whose recipe lists the other files' checksums."""

import itertools
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..model.io.atomic import AtomicOutputs, is_stream
from .recipe.writing import (
    compute_checksum,
    format_recipe,
    is_unedited_recipe,
    read_listed_checksums,
)
from .run_outputs import Checksums, RunOutputs, add_number, is_same_file_as_any
from .stage import Step

_RECIPE_NAME = "recipe.yaml"


class RunFiles(RunOutputs):
    """The outputs of `learn`. The input paths of `recipe` are relative to the working directory."""

    never_mixed = True

    @property
    def recipe_path(self) -> Path:
        return self.get_recipe_path(self.number)

    def get_recipe_path(self, number: int) -> Path:
        return add_number(self.output_directory / _RECIPE_NAME, number)

    def render_recipe(self, checksums: Mapping[str, str] | None = None) -> str:
        """Return the recipe's YAML as it is written to the output directory."""
        steps = [(step, self._rewrite_path_options(step)) for step in self.recipe.steps.values()]
        return format_recipe(steps, checksums)

    def read_checksums(self, paths: Collection[Path], number: int) -> Checksums:
        recipe_path = self.get_recipe_path(number)
        if recipe_path.exists() and not (
            recipe_path.is_file() and is_unedited_recipe(recipe_path.read_bytes())
        ):
            return {recipe_path: ()}
        listed = read_listed_checksums(recipe_path)
        listed = {self.output_directory / name: value for name, value in listed.items()}
        numbered_paths = (add_number(path, number) for path in paths)
        # A listed file that this run does not write would be left beside the wrong recipe.
        return dict.fromkeys(listed, ()) | {path: [listed.get(path, "")] for path in numbered_paths}

    def render_records(self, contents: Mapping[Path, bytes]) -> dict[Path, str]:
        checksums = {
            self._get_numbered_name(name): compute_checksum(contents[self.output_directory / name])
            for name in self._list_output_names()
        }
        return {self.recipe_path: self.render_recipe(checksums)}

    def get_first_number(self) -> int:
        """Return the number after that of any input, so retraining never replaces an ancestor."""
        first_number = 1
        for input_path in self.recipe.get_rule_inputs():
            match = re.search(r"-(\d+)$", input_path.stem)
            number = int(match[1]) if match else 1
            paths = (
                add_number(self.output_directory / name, number)
                for name in self._list_output_names()
            )
            if is_same_file_as_any(input_path, paths):
                first_number = max(first_number, number + 1)
        return first_number

    def write_recipe_only(self) -> None:
        """Write the recipe of a failed run, under the first number that no other run has used."""
        with AtomicOutputs(self.recipe.get_input_paths()) as outputs:
            outputs.lock_directory(self.output_directory)
            self.number = self.find_unused_number()
            outputs.write_content(self.recipe_path, self.render_recipe())

    def find_unused_number(self) -> int:
        paths = [self.output_directory / name for name in self._list_output_names()]
        numbers = itertools.count(self.get_first_number())
        return next(
            n for n in numbers if not any(map(os.path.exists, self.read_checksums(paths, n)))
        )

    def _list_output_names(self) -> list[str]:
        """Return the names of the files that the steps write, excluding pipes and devices."""
        names = (name for step in self.recipe.steps.values() for name in step.stage.writes())
        return [name for name in names if not is_stream(self.output_directory / name)]

    def _get_numbered_name(self, name: str) -> str:
        return add_number(Path(name), self.number).as_posix()

    def _rewrite_path_options(self, step: Step) -> dict[str, Any]:
        """Return the options with input paths relative to the output directory and outputs
        numbered.
        """
        paths = {
            name: _make_relative_path(self.output_directory, Path(name))
            for name in step.stage.reads()
        }
        paths |= {
            n: self._get_numbered_name(n)
            for n in step.stage.writes()
            if n in self._list_output_names()
        }
        return {
            key: paths.get(value, value)
            if isinstance(value, str) and key not in step.stage.non_path_options
            else value
            for key, value in step.spec.options.items()
        }


def _make_relative_path(directory: Path, path: Path) -> str:
    """Return `path` relative to `directory`, or an absolute path if it is one or must be one."""
    if path.is_absolute():
        return str(path)
    try:
        # Resolve symbolic links, because `..` is relative to a link's target, not to the link.
        return Path(
            os.path.relpath(path.parent.resolve(), directory.resolve()), path.name
        ).as_posix()
    except ValueError:  # on another drive
        return str(path.absolute())
