"""`Run`: the state that the steps of one recipe execution share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..model.io.atomic import AtomicOutputs
from .engines import ClusterReader
from .recipe.graph import Recipe


@dataclass(frozen=True)
class Run:
    """The state that all steps of one recipe execution share."""

    recipe: Recipe
    output_directory: Path
    execute_step: Callable[..., Any]
    """The function that executes a step, which a refit calls too."""
    data: Any = None
    """An in-memory table, which the step reads instead of its file."""
    outputs: AtomicOutputs | None = None
    """None in a refit, which writes no files and emits no notices."""
    jobs: int | None = None
    """The maximum number of concurrent branches or folds, if the user set one."""
    read_on_cluster: ClusterReader | None = None
    """The reader of sources on a cluster; None if the rows stay in this process."""
    stdout_texts: dict[str, list[str]] = field(default_factory=dict)
    """The texts for standard output, by step id."""
    refit_cache: dict[str, Any] = field(default_factory=dict)
    """By step id, what a stage computed on the full table for reuse in its refits."""
