"""Execute a recipe: schedule its steps, then write their outputs."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx

from ..model import RulemillError, RuleSet, Table
from ..model.core.errors import UnsupportedDataError, quote_text
from ..model.core.precompilation import Precompiler, open_precompiler
from ..model.core.threads import map_parallel
from ..model.io.atomic import AtomicOutputs
from .ambiguous_target import check_ambiguous_target
from .engines import ClusterReader, open_engine
from .execution import execute_step
from .input_frames import assign_frames
from .lineage import Lineage, StepResult
from .recipe.document import Settings
from .recipe.graph import Recipe
from .run_outputs import ManifestOutputs, RunOutputs
from .run_state import Run
from .stage import Step, log
from .workloads import TARGET_TYPES, get_target_type, list_workloads


def run(
    recipe: str | PathLike[str] | Mapping[str, Any],
    *,
    out: str | PathLike[str] | None = None,
    set: Settings = (),
    data: Any = None,
    jobs: int | None = None,
    engine: str | None = None,
    scheduler: str | None = None,
    keep: bool = True,
) -> dict[str, Any]:
    """Run a recipe, and return each step's result by its id.

    `recipe` is a YAML file or the same thing as a dict. Files go to `out`, by default `out/` and
    the recipe's name. `set` overrides options, as in `{"STEP_ID.max_depth": 3}`. `data` is
    a DataFrame to read in place of a source step's `path`, or several in a dict, each under the
    `path` or the id of the step that reads it. `jobs` is how many branches or folds may run at
    once; it changes no result. With the `engine` "dask", the address of a `scheduler` or a Dask
    DataFrame as `data`, the rows stay on the workers of a cluster.

    If an earlier output was edited, all are kept and the new ones are numbered: `rules-2.txt`.

    With `keep=False`, a table or tree is freed once the steps that it feeds have run, and is not
    returned. A table on a cluster is always freed so.
    """
    result = execute_recipe(Recipe.read(recipe, set), out, data, jobs, engine, scheduler, keep)
    result.publish()
    return result.values


class Resources(NamedTuple):
    """The cluster connection and compiler processes, which consecutive runs may share."""

    read_on_cluster: ClusterReader | None
    precompiler: Precompiler


class RunResult(NamedTuple):
    """The results of a run, and its outputs, which are not yet written."""

    values: dict[str, Any]
    """The retained results, by step id."""
    files: dict[Path, bytes]
    stdout_text: str
    default_outputs: RunOutputs

    def publish(
        self, outputs: RunOutputs | None = None, print_output: Callable[[str], object] | None = None
    ) -> None:
        """Write the files through `outputs`, and pass `stdout_text` to `print_output`."""
        written_paths = (outputs or self.default_outputs).write(self.files)
        (print_output or sys.stdout.write)(self.stdout_text)
        if written_paths:
            log.info("Wrote %s", ", ".join(map(str, written_paths)))


def execute_recipe(
    recipe: Recipe,
    out: str | PathLike[str] | None = None,
    data: Any = None,
    jobs: int | None = None,
    engine: str | None = None,
    scheduler: str | None = None,
    keep: bool = False,
) -> RunResult:
    """Run a validated recipe without publishing its outputs. The parameters are those of `run`."""
    runner = Runner(recipe, out, data, jobs)
    with runner.open_resources(engine, scheduler) as resources:
        return runner.run_steps(resources, {}, keep)


class Runner:
    """One execution of one recipe. The constructor checks its input and output paths."""

    def __init__(
        self,
        recipe: Recipe,
        out: str | PathLike[str] | None,
        data: Any = None,
        jobs: int | None = None,
    ) -> None:
        if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
            raise RulemillError(f"`jobs` must be an integer of at least 1, but is {jobs!r}")
        directory = Path("out", recipe.name) if out is None else Path(out)
        self.recipe, self._frames = recipe, assign_frames(recipe, data)
        recipe.check_inputs(skip_ids=self._frames)
        # An output with the path of a rule input is numbered when it is published. An output with
        # the path of any other input is rejected.
        rule_inputs = recipe.get_rule_inputs()
        self._outputs = AtomicOutputs(p for p in recipe.get_input_paths() if p not in rule_inputs)
        for step in recipe.steps.values():
            for name in step.get_output_paths():
                self._outputs.check_destination(directory / name)
        self._run = Run(recipe, directory, execute_step, outputs=self._outputs, jobs=jobs)
        self._results: dict[str, StepResult] = {}
        self._skipped: dict[str, UnsupportedDataError] = {}

    @contextmanager
    def open_resources(self, engine: str | None, scheduler: str | None) -> Iterator[Resources]:
        steps = self.recipe.steps.values()
        workloads = [name for target in TARGET_TYPES for name in list_workloads(steps, target)]
        with (
            open_engine(engine, scheduler, *self._frames.values()) as reader,
            open_precompiler(workloads) as precompiler,
        ):
            yield Resources(reader, precompiler)

    def execute(
        self, step: Step, inputs: Mapping[str, StepResult], resources: Resources
    ) -> StepResult:
        """Execute `step` alone, with its frame if it has one."""
        data, reader = self._frames.get(step.id), resources.read_on_cluster
        return execute_step(step, inputs, replace(self._run, data=data, read_on_cluster=reader))

    def run_steps(
        self, resources: Resources, source_tables: dict[str, Table], keep: bool = False
    ) -> RunResult:
        """Run every step, except those whose results are in `source_tables`, by step id.

        `source_tables` is emptied, so that each table is freed after its last consumer has run.
        """
        recipe, jobs = self.recipe, self._run.jobs or 1
        self._results = {
            name: StepResult(table, Lineage(self._run, (recipe.steps[name],), table, table))
            for name, table in source_tables.items()
        }
        source_tables.clear()
        retained: dict[str, Any] = {}
        consumer_counts = Counter(dict(recipe.graph.out_degree))
        for batch in _batch_steps(recipe, jobs):
            map_parallel(lambda step: self._run_or_skip(step, resources), batch, jobs)
            consumer_counts.subtract(name for step in batch for name in step.input_ids)
            retained |= {
                step.id: self._results[step.id].value
                for step in batch
                if step.id not in self._skipped
                and (not consumer_counts[step.id] or _is_retained(self._results[step.id], keep))
            }
            # Dropping a result with no remaining consumers releases its tables.
            self._results = {n: result for n, result in self._results.items() if consumer_counts[n]}
        texts = (text for name in recipe.steps for text in self._run.stdout_texts.get(name, ()))
        return RunResult(
            {name: retained[name] for name in recipe.steps if name in retained},
            self._outputs.pop_contents(),
            "\n".join(texts),
            ManifestOutputs(self._run.output_directory, recipe),
        )

    def _run_or_skip(self, step: Step, resources: Resources) -> None:
        """Record the step's result, or its error if a join can continue without it."""
        recipe, results, skipped = self.recipe, self._results, self._skipped
        inputs = {name: results[name] for name in step.input_ids if name not in skipped}
        input_errors = [skipped[name] for name in step.input_ids if name in skipped]
        try:
            if input_errors and not (inputs and step.stage.skips_unsupported_inputs()):
                raise input_errors[0]
            if step.id not in results:
                results[step.id] = self.execute(step, inputs, resources)
            value, lineage = results[step.id]
            if not step.input_ids:
                recipe.check_target(step.id, lineage.table.target)
                target_type = get_target_type(lineage.table)
                resources.precompiler.finish(list_workloads(recipe.steps.values(), target_type))
            if isinstance(value, RuleSet) and recipe.is_last_learner(step.id):
                check_ambiguous_target(value, lineage.source_table)
        except UnsupportedDataError as error:
            if not recipe.can_skip(step.id):
                raise
            skipped[step.id] = error
            if not input_errors:
                log.info("Skipped %s: %s", quote_text(step.id), error.reason)


def _is_retained(result: StepResult, keep: bool) -> bool:
    """Return whether to return an intermediate result. Rows on a cluster do not outlive the run."""
    is_remote = isinstance(result.value, Table) and result.value.blocks.is_remote
    return isinstance(result.value, RuleSet) or (keep and not is_remote)


def _batch_steps(recipe: Recipe, jobs: int) -> list[list[Step]]:
    """Group the steps, in execution order, into batches of mutually independent steps."""
    if jobs == 1:
        return [[step] for step in recipe.steps.values()]
    step_indices = {name: i for i, name in enumerate(recipe.steps)}
    generations = nx.topological_generations(recipe.graph)
    return [
        [recipe.steps[name] for name in sorted(generation, key=step_indices.__getitem__)]
        for generation in generations
    ]
