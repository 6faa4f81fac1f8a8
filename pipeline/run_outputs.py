"""Write a run's files without replacing one that a user edited or that the run read.

A run's files share a number: `model.json` and `rules.txt`, or `model-2.json` and `rules-2.txt`. A
run takes the first number under which every existing file matches its recorded checksum.
"""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ..model.io.atomic import AtomicOutputs
from ..model.io.database_files import is_database_path
from .recipe.graph import Recipe
from .recipe.writing import compute_checksum, read_listed_checksums
from .stage import log

MANIFEST_NAME = ".rulemill-checksums.json"

Checksums = Mapping[Path, Collection[str] | None]
"""By path, the checksums at which a file may be replaced; None to replace it after a backup."""


@dataclass
class RunOutputs(ABC):
    """The overwrite policy. A subclass defines where the checksums are recorded."""

    output_directory: Path
    recipe: Recipe
    number: int = 1
    """The number in the names of the most recently written files."""
    never_mixed: ClassVar[bool] = False
    """Whether an interrupted write must not mix old and new files. See `AtomicOutputs`."""

    @abstractmethod
    def read_checksums(self, paths: Collection[Path], number: int) -> Checksums:
        """Return the checksums of every file that belongs to `number`. `paths` are unnumbered."""

    @abstractmethod
    def render_records(self, contents: Mapping[Path, bytes]) -> dict[Path, str]:
        """Return the texts, by path, that record the checksums of `contents` for `self.number`."""

    def get_first_number(self) -> int:
        return 1

    def write(self, contents: Mapping[Path, bytes]) -> list[Path]:
        """Write `contents`, which is keyed by unnumbered path, and return the paths written."""
        protected_paths: list[Path] = []
        backups: dict[Path, Path] = {}
        with AtomicOutputs(self.recipe.get_input_paths(), self.never_mixed) as outputs:
            if contents:
                outputs.lock_directory(self.output_directory)
            self.number = self.get_first_number()
            checksums = self.read_checksums(contents, self.number)
            while conflicts := self._find_protected_paths(checksums):
                protected_paths += conflicts
                self.number += 1
                checksums = self.read_checksums(contents, self.number)
            # Write the checksum records first, so that the files beside them belong to their run.
            for path, text in self.render_records(contents).items():
                outputs.write_content(path, text)
            for path, content in contents.items():
                outputs.write_content(add_number(path, self.number), content)
            written = [path for path in outputs.written_paths if path.name != MANIFEST_NAME]
            for path in (path for path in checksums if checksums[path] is None):
                if _read_file(path) not in (None, b"", contents[path]):
                    backups[path] = outputs.create_backup(path)
        for path, backup in backups.items():
            log.warning("Saved the previous %s as %s: no run had recorded it.", path, backup)
        if self.number > 1:
            self._warn_about_numbering(protected_paths)
        return written

    def _find_protected_paths(self, checksums: Checksums) -> list[Path]:
        """Return the existing files that are inputs or that may not be replaced."""
        inputs = self.recipe.get_input_paths()
        return [
            path
            for path, expected in checksums.items()
            if os.path.exists(path)
            and (is_same_file_as_any(path, inputs) or not _is_replaceable(path, expected))
        ]

    def _warn_about_numbering(self, protected_paths: list[Path]) -> None:
        inputs = self.recipe.get_input_paths()
        edited = [str(path) for path in protected_paths if not is_same_file_as_any(path, inputs)]
        description = f"your edited or added {', '.join(edited)}" if edited else "this run's input"
        log.warning(
            "Kept %s, and the other files of that run. This run's files end in -%d.",
            description,
            self.number,
        )


class ManifestOutputs(RunOutputs):
    """For `run`: records checksums in a hidden manifest in the directory of each output.

    A manifest is keyed by number and unnumbered name, such as "2/model.json", so that the
    `model-2.json` of another recipe is not mistaken for this recipe's.
    """

    def read_checksums(self, paths: Collection[Path], number: int) -> Checksums:
        manifests = _read_manifests(paths)
        checksums: dict[Path, list[str]] = {add_number(path, number): [] for path in paths}
        for path in paths:
            if recorded := manifests[_resolve_directory(path)].get(f"{number}/{path.name}"):
                checksums[add_number(path, number)].append(recorded)
        if number > 1:
            return checksums
        # `learn` records its checksums in its recipe, which the user edits and then runs.
        for recipe_path in self.output_directory.glob("recipe*.yaml"):
            for name, listed in read_listed_checksums(recipe_path).items():
                checksums.get(self.output_directory / name, []).append(listed)
        # A program that reads the paths in its recipe must find the new files there, also in a
        # directory that has no manifest yet.
        return {path: recorded or None for path, recorded in checksums.items()}

    def render_records(self, contents: Mapping[Path, bytes]) -> dict[Path, str]:
        manifests = _read_manifests(contents)
        for path, content in contents.items():
            manifests[_resolve_directory(path)][f"{self.number}/{path.name}"] = compute_checksum(
                content
            )
        return {
            directory / MANIFEST_NAME: json.dumps(manifest, indent=1, sort_keys=True) + "\n"
            for directory, manifest in manifests.items()
        }


def add_number(path: Path, number: int) -> Path:
    """Return `path` with `-NUMBER` before its extension, or unchanged if `number` is 1."""
    root, extension = os.path.splitext(path)
    return path if number == 1 else Path(f"{root}-{number}{extension}")


def is_same_file_as_any(path: Path, others: Iterable[Path]) -> bool:
    """Return whether `path` is an existing file that one of `others` also names."""
    return os.path.exists(path) and any(os.path.exists(o) and path.samefile(o) for o in others)


def _is_replaceable(path: Path, expected: Collection[str] | None) -> bool:
    content = _read_file(path)
    return content is not None and (expected is None or compute_checksum(content) in expected)


def _read_file(path: Path) -> bytes | None:
    """Return a readable file's content, or None. A database must not be opened, so gives None."""
    with suppress(OSError):
        if path.is_file() and not is_database_path(path):
            return path.read_bytes()
    return None


def _read_manifests(paths: Iterable[Path]) -> dict[Path, dict[str, str]]:
    directories = dict.fromkeys(map(_resolve_directory, paths))
    return {directory: _read_manifest(directory) for directory in directories}


def _resolve_directory(path: Path) -> Path:
    """Return the real parent directory of `path`, so that its aliases share one manifest."""
    return Path(os.path.realpath(path.parent))


def _read_manifest(directory: Path) -> dict[str, str]:
    """Return the manifest in `directory`, or an empty one if it is missing or corrupt."""
    with suppress(OSError, ValueError):
        if isinstance(manifest := json.loads((directory / MANIFEST_NAME).read_bytes()), dict):
            return manifest
    return {}
