"""Build the record of a run, from which it can be reproduced."""

import sys
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from pydantic import BaseModel

from ...model.core.errors import PLUGIN_MODULE_PREFIX
from ...model.io.readers.servers import parse_server, parse_source
from ...model.metadata import EVALUATION_STAGES, RunRecord, StepRecord
from ...model.metadata.metric import BaseMetric
from ...pipeline import Context
from ...pipeline.run_state import Run
from ...pipeline.stage import Step
from ...plugins import Criterion


def build_run_record(context: Context) -> RunRecord:
    """Record the steps that led to `context`, their plugin files, and the package versions."""
    steps = [step for step in _find_upstream_steps(context) if not _is_skipped(step)]
    records = []
    for previous, step in zip([None, *steps], steps, strict=False):
        options = _collect_step_options(step) | _collect_steered_options(step, steps, context.run)
        sources = [_resolve_skipped_step(name, context.run) for name in step.input_ids]
        sources = [name for name in dict.fromkeys(sources) if any(s.id == name for s in steps)]
        if previous and sources and sources != [previous.id]:
            options["from"] = sources
        records.append(StepRecord(id=step.id, stage=step.stage.name, options=options))
    run = RunRecord(steps=records, versions={name: version(name) for name in ("rulemill", "numpy")})
    if plugins := _list_plugin_files(steps):
        run = run.replace(plugins=plugins)
    non_learning_ids = {r.id for r in run.steps_after_evaluation} - {
        s.id for s in steps if s.stage.learns
    }
    return run.replace(
        steps=[r.replace(learns=False) if r.id in non_learning_ids else r for r in records]
    )


def _find_upstream_steps(context: Context) -> list[Step]:
    """Return the lineage, and the other inputs of its joins. `compare` needs only its choice."""
    lineage, run = context.trail.steps, context.run
    joins = [s for s in lineage if s.stage.joins and s.stage.name not in EVALUATION_STAGES]
    ancestor_ids = {name for join in joins for name in nx.ancestors(run.recipe.graph, join.id)}
    return [
        step for step in run.recipe.steps.values() if step.id in ancestor_ids or step in lineage
    ]


def _is_skipped(step: Step) -> bool:
    return step.stage.name == "export" or step.spec.is_omitted


def _resolve_skipped_step(step_id: str, run: Run) -> str:
    """Return `step_id` or, if that step is skipped, the step whose result it passes on."""
    while _is_skipped(run.recipe.steps[step_id]):
        [step_id] = run.recipe.steps[step_id].input_ids
    return step_id


def _collect_steered_options(step: Step, recorded: list[Step], run: Run) -> dict[str, Any]:
    """Return the options that `step` received from downstream steps that are not `recorded`."""
    options = {}
    for option in step.stage.steered_by:
        steering = Context(step, run, {}).steering(option)
        if steering and not any(source in recorded for source, _ in steering):
            options[option] = _to_json_data(steering[0][1])
    return options


def _list_plugin_files(steps: list[Step]) -> list[str]:
    """Return the names of the files that define the plugins of `steps`."""
    values = (value for step in steps for value in (step.stage, *vars(step.stage).values()))
    components = (item for value in values for item in (value if type(value) is list else [value]))
    modules = dict.fromkeys(type(component).__module__ for component in components)
    return [
        Path(str(sys.modules[m].__file__)).name
        for m in modules
        if m.startswith(PLUGIN_MODULE_PREFIX)
    ]


def _collect_step_options(step: Step) -> dict[str, Any]:
    """Return the options of `step`. Input paths lose their directories, as models are shared."""
    inputs, options = step.stage.reads(), _to_json_data(step.spec.options)
    file_names = {
        key: parse_source(v).name for key, v in options.items() if v in inputs or parse_server(v)
    }
    return options | file_names


def _to_json_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _to_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [_to_json_data(item) for item in value]
    if isinstance(value, Criterion | BaseMetric) and (
        options := value.model_dump(exclude_defaults=True)
    ):
        return _to_json_data({"name": value.name} | options)
    if isinstance(value, BaseModel) and not isinstance(value, Criterion | BaseMetric):
        return _to_json_data(value.model_dump(exclude_unset=True, by_alias=True))
    if isinstance(value, np.generic):
        return _to_json_data(value.item())
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "name", None) or str(value)
