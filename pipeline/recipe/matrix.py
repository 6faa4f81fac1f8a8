"""Expand a recipe's `matrix` into branches of the step graph."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import PurePath
from typing import Any, NamedTuple

import networkx as nx

from ...model import RulemillError, RuleSet
from ...model.core import limits
from ...model.core.errors import quote_text
from ..registry import STAGES, Registry
from ..stage import Stage
from .document import Document, KeyPath, Setting
from .objects import is_stage, register_stage
from .step_specs import StepSpec, build_input_graph, locate_option

_MAX_DIRECTORY_NAME_BYTES = 120  # well within every file system's limit
_STAGE_PATH = ("stage",)
_NO_STAGE_VALUES = (None, "none", "null", "~")  # in a YAML list, null remains a string


class OptionOverride(NamedTuple):
    step_id: str
    option_path: KeyPath
    value: Any
    origin: str


Axis = dict[str, list[OptionOverride]]
"""The overrides of each entry on a matrix axis, by the entry's label."""


def parse_axes(
    matrix: Mapping[str, Any], settings: list[Setting], specs: list[StepSpec], document: Document
) -> dict[str, Axis]:
    """Parse `matrix` into axes by name. Each `matrix.AXIS` in `settings` replaces or adds one."""
    origins = {key.removeprefix("matrix."): origin for key, _, origin in settings}
    definitions = dict(matrix) | {key.removeprefix("matrix."): value for key, value, _ in settings}
    axes: dict[str, Axis] = {}
    axis_by_option: dict[tuple[str, KeyPath], str] = {}
    for name, entries in definitions.items():
        axis_origin = origins.get(name) or document.find_origin(("matrix", name))
        axis = axes[name] = {}
        for key, label, options in _iter_axis_entries(name, entries, axis_origin):
            if label in axis:
                raise RulemillError(f"{axis_origin}: the matrix has {quote_text(label)} twice")
            axis[label] = []
            for option, value in options.items():
                origin = origins.get(name) or document.find_origin(("matrix", name, key, option))
                spec, option_path = locate_option(specs, str(option), origin)
                if axis_by_option.setdefault((spec.id, option_path), name) != name:
                    other_axis = quote_text(axis_by_option[spec.id, option_path])
                    raise RulemillError(f"{origin}: the matrix sets {option} in {other_axis} too")
                axis[label].append(OptionOverride(spec.id, option_path, value, origin))
        if not any(axis.values()):
            raise RulemillError(f"{axis_origin}: {quote_text(name)} of the matrix sets no option")
    return axes


def _iter_axis_entries(
    axis_name: str, entries: Any, origin: str
) -> Iterator[tuple[Any, str, Mapping[str, Any]]]:
    """Yield the key in the document, the label and the options of each entry of an axis."""
    if isinstance(entries, list | tuple) and entries:
        labels = [_format_label(axis_name, value) for value in entries]
        # Files in different directories may have the same name.
        if len(set(labels)) < len(labels):
            labels = list(map(_format_value, entries))
        for i, (label, value) in enumerate(zip(labels, entries, strict=True)):
            yield i, label, {axis_name: value}
    elif isinstance(entries, dict) and all(
        isinstance(entry, dict | None) for entry in entries.values()
    ):
        for label, options in entries.items():
            yield label, str(label), options or {}
    else:
        raise RulemillError(
            f"{origin}: give the matrix `ID.OPTION: [VALUE, ...]`, "
            "or named entries such as `data: {loans: {load.path: loans.csv}}`"
        )


def _format_label(axis_name: str, value: Any) -> str:
    """Return an entry's label: a name alone, or `OPTION=VALUE` for a number or a boolean."""
    step_id, _, option = axis_name.rpartition(".")
    if option == "stage" and value in _NO_STAGE_VALUES:
        return f"no-{step_id}"
    if option == "path" and value:
        return PurePath(str(value)).stem
    text = _format_value(value)
    is_name = text[:1].isalpha() and text.lower() not in ("true", "false", "none")
    return text if is_name else f"{option}={text}"


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(
            _format_value(item) if key == "name" else f"{key}={_format_value(item)}"
            for key, item in value.items()
        )
    if isinstance(value, list | tuple):
        return "/".join(map(_format_value, value))
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return _format_value(
            {"name": getattr(value, "name", "")} | value.model_dump(exclude_unset=True)
        )
    return "none" if value is None else str(getattr(value, "name", value))


def check_override_conflicts(axes: Mapping[str, Axis], specs: list[StepSpec]) -> None:
    """Raise an error for a `--set` option that the matrix would overwrite."""
    origins_by_step = {spec.id: spec.override_origins for spec in specs}
    for name, axis in axes.items():
        for override in (override for entry in axis.values() for override in entry):
            for option_path, origin in origins_by_step[override.step_id].items():
                if option_path[: len(override.option_path)] == override.option_path:
                    raise RulemillError(
                        f"{origin}: the matrix sets this option. Set matrix.{name} instead."
                    )


def expand_matrix(
    specs: list[StepSpec], axes: Mapping[str, Axis], registry: Registry
) -> list[StepSpec]:
    """Return a copy of each step for each combination of entries on the axes that affect it.

    A join receives all copies of its inputs, except along an axis that sets its own options. An
    axis that sets a steering option also affects the upstream steps that the option steers.
    """
    specs_by_id = {spec.id: spec for spec in specs}
    graph = build_input_graph(specs)
    if not axes or not nx.is_directed_acyclic_graph(graph):
        return specs
    stages = {spec.id: registry.find_plugin(STAGES, spec.stage) for spec in specs}
    graph_without_joins = graph.subgraph(name for name in specs_by_id if not stages[name].joins)
    overrides = [
        override for axis in axes.values() for entry in axis.values() for override in entry
    ]
    # Every stage class that each step may have.
    stage_classes = {name: [stage] for name, stage in stages.items()}
    for override in overrides:
        if override.option_path == _STAGE_PATH:
            swapped = _replace_stage(specs_by_id[override.step_id], override, registry)
            stage_classes[override.step_id].append(registry.find_plugin(STAGES, swapped.stage))
    axes_by_step: dict[str, list[str]] = {}
    copies: dict[str, list[tuple[dict[str, str], StepSpec]]] = {}
    for name in nx.topological_sort(graph):
        spec, stage = specs_by_id[name], stages[name]
        sources = spec.input_ids or ()
        upstream_axes = (
            set() if stage.joins else {axis for source in sources for axis in axes_by_step[source]}
        )
        descendants = (
            nx.descendants(graph_without_joins, name) if name in graph_without_joins else ()
        )
        steering_axes = {
            axis
            for stage_class in stage_classes[name]
            for option in (
                _find_unset_steered_options(spec, stage_class)
                if stage_class is stage
                else stage_class.steered_by
            )
            for step in descendants
            if any(option in other_class.steers for other_class in stage_classes[step])
            for axis in axes
            if _sets_option(axes[axis], step, option)
            or _sets_option(axes[axis], step, *_STAGE_PATH)
        }
        axes_by_step[name] = [
            axis
            for axis in axes
            if axis in upstream_axes | steering_axes or _sets_option(axes[axis], name)
        ]
        step_count = math.prod(len(axes[axis]) for axis in axes_by_step[name]) + sum(
            map(len, copies.values())
        )
        limits.STEPS.check_size(
            step_count, spec.document.find_origin(("matrix",)), "Make the matrix smaller."
        )
        # A result that is returned or joined keeps its branch's id, even if it duplicates another.
        keeps_id = issubclass(stage.gives, RuleSet) or not graph.out_degree(name)
        keeps_id = keeps_id or any(stages[successor].joins for successor in graph.successors(name))
        copies[name], copies_by_inputs = [], dict[tuple[str, ...], list[StepSpec]]()
        for labels in product(*(axes[axis] for axis in axes_by_step[name])):
            branch = dict(zip(axes_by_step[name], labels, strict=True))
            input_ids = tuple(
                copy.id
                for source in sources
                for input_branch, copy in copies[source]
                if all(branch.get(axis, label) == label for axis, label in input_branch.items())
            )
            copy = _copy_for_branch(spec, branch, input_ids, axes, registry)
            candidates = copies_by_inputs.setdefault(input_ids, [])
            is_distinct = keeps_id or (
                steering_axes
                and _find_unset_steered_options(copy, registry.find_plugin(STAGES, copy.stage))
            )
            duplicate = (
                None
                if is_distinct
                else next(
                    (
                        other
                        for other in candidates
                        if _get_computation_key(other) == _get_computation_key(copy)
                    ),
                    None,
                )
            )
            if duplicate is None:
                candidates.append(copy)
            copies[name].append((branch, duplicate or copy))
    return _deduplicate_specs([copy for spec in specs for _, copy in copies[spec.id]])


def _get_computation_key(spec: StepSpec) -> tuple[Any, ...]:
    """Return a key that is equal for steps that compute the same result from the same inputs."""
    return spec.stage, spec.is_omitted, spec.options


def _replace_stage(spec: StepSpec, override: OptionOverride, registry: Registry) -> StepSpec:
    """Return `spec` with the stage that `override` names, or marked as omitted.

    The options in the recipe apply only to the original stage.
    """
    original, value = registry.find_plugin(STAGES, spec.stage), override.value
    if value in _NO_STAGE_VALUES:
        if original.joins or original.takes is not original.gives:
            reason = "only a stage that takes one input and gives the same type can be omitted"
            raise RulemillError(f"{override.origin}: step {quote_text(spec.id)}: {reason}")
        return replace(spec, is_omitted=True)
    if is_stage(value):
        name, options = register_stage(value, registry)
    else:
        options = dict(value) if isinstance(value, dict) else {"name": value}
        name = str(options.pop("name", spec.stage))
    try:
        stage = registry.find_plugin(STAGES, name)
    except RulemillError as error:
        raise RulemillError(f"{override.origin}: {error}") from error
    if stage.joins != original.joins or bool(stage.takes) != bool(original.takes):
        reason = f"{name} cannot replace {spec.stage}, which takes a different number of inputs"
        raise RulemillError(f"{override.origin}: {reason}")
    inherited = spec.options if stage is original else {}
    origins = spec.override_origins | {(key,): override.origin for key in options}
    return replace(spec, stage=name, options=inherited | options, override_origins=origins)


def _sets_option(axis: Axis, step_id: str, *option_path: str) -> bool:
    """Return whether an entry of `axis` sets an option of the step at or under `option_path`."""
    overrides = (override for overrides in axis.values() for override in overrides)
    return any(
        override.step_id == step_id and override.option_path[: len(option_path)] == option_path
        for override in overrides
    )


def _find_unset_steered_options(spec: StepSpec, stage_class: type[Stage]) -> list[str]:
    """Return the `steered_by` options that `spec` leaves to its downstream steps."""
    return [option for option in stage_class.steered_by if spec.options.get(option) is None]


def _copy_for_branch(
    spec: StepSpec,
    branch: dict[str, str],
    input_ids: tuple[str, ...],
    axes: Mapping[str, Axis],
    registry: Registry,
) -> StepSpec:
    copy = replace(spec, input_ids=input_ids, override_origins=dict(spec.override_origins))
    if branch:
        copy.id = f"{spec.id}[{', '.join(branch.values())}]"
        copy.original_id, copy.branch = spec.id, branch
        copy.subdirectory = "/".join(map(_to_directory_name, branch.values()))
    overrides = [
        override
        for axis, label in branch.items()
        for override in axes[axis][label]
        if override.step_id == spec.id
    ]
    if stage_override := next(
        (override for override in overrides if override.option_path == _STAGE_PATH), None
    ):
        copy = _replace_stage(copy, stage_override, registry)
        overrides.remove(stage_override)
    # Apply `criterion` before `criterion.mu`, which it would otherwise overwrite.
    for override in sorted(overrides, key=lambda override: len(override.option_path)):
        copy.override_option(override.option_path, override.value, override.origin)
    return copy


def _to_directory_name(label: str) -> str:
    name = (
        re.sub(r"[^\w=.+-]+", "_", label)
        .encode()[:_MAX_DIRECTORY_NAME_BYTES]
        .decode(errors="ignore")
    )
    return name.strip(".") or "_"


def _deduplicate_specs(specs: list[StepSpec]) -> list[StepSpec]:
    """Remove repeats of the same object. Raise an error if different steps have the same id."""
    specs_by_id: dict[str, StepSpec] = {}
    for spec in specs:
        if specs_by_id.setdefault(spec.id, spec) is not spec:
            raise spec.make_error("the matrix gives two steps this id", "id")
    return list(specs_by_id.values())
