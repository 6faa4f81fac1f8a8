"""Validate a recipe's options and step graph, and build the executable `Recipe`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from os import PathLike
from os.path import exists, isdir, normpath
from pathlib import Path
from typing import Any

import networkx as nx
from pydantic import Field, ValidationError, field_validator

from ...model import RulemillError
from ...model.core import limits
from ...model.core.errors import (
    describe_exception,
    format_choices_hint,
    format_names,
    quote_text,
    suggest_closest_name,
)
from ...model.core.options import Options, describe_option_error, make_option_error
from ...model.data.column import Column, ColumnOptions
from ...model.data.target import format_cuts_suggestion, format_direction_error
from ..registry import STAGES, Registry
from ..stage import Step, log
from .document import Document, Settings, parse_settings
from .hints import MISSING_STAGE_HINTS, make_options_error
from .matrix import check_override_conflicts, expand_matrix, parse_axes
from .objects import create_pass_through_stage, is_stage, normalize_stage_object
from .step_specs import StepSpec, build_input_graph, locate_option, parse_step_specs


class RecipeOptions(Options):
    plugins: tuple[str, ...] = Field(
        (), description="Python files of stages, criteria and formats. They are run."
    )
    matrix: dict[str, Any] = Field(
        {}, description="Values to try by ID.OPTION, or named entries that each set several."
    )
    steps: list[dict[str, Any]] = Field(min_length=1)

    @field_validator("plugins", mode="before")
    @classmethod
    def _wrap_single_plugin(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value or ()

    @field_validator("matrix", mode="before")
    @classmethod
    def _reject_matrix_list(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise make_option_error("write each axis as `ID.OPTION: [VALUE, ...]`, with no dash")
        return value

    @field_validator("steps", mode="before")
    @classmethod
    def _normalize_steps(cls, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return value
        for i, step in enumerate(value):
            if isinstance(step, str) and step:
                message = f"a step is a mapping; write it as `- stage: {step}`"
                raise make_option_error(message, i, standalone=True)
        return [{"stage": step} if is_stage(step) else step for step in value]


@dataclass(frozen=True, eq=False)
class Recipe:
    """A validated recipe, with its matrix expanded into an acyclic graph of steps."""

    name: str
    directory: Path
    """The base directory of input paths."""
    steps: dict[str, Step]
    """The steps by id, in topological order."""
    graph: "nx.DiGraph[str]"
    files: tuple[Path, ...]
    """The recipe file and its plugin files."""

    @staticmethod
    def read(source: str | PathLike[str] | Mapping[str, Any], settings: Settings = ()) -> "Recipe":
        if isinstance(source, Mapping):
            return Recipe.from_document(Document("the recipe", dict(source)), None, settings)
        return Recipe.from_document(Document.read(Path(source)), Path(source), settings)

    @staticmethod
    def from_document(document: Document, path: Path | None, settings: Settings = ()) -> "Recipe":
        """Validate `document` with `settings` applied. `path` is its actual or intended file."""
        recipe_options = parse_recipe_options(document)
        directory = path.parent if path else Path()
        registry = Registry()
        for i, plugin in enumerate(recipe_options.plugins):
            try:
                registry.add_file(directory / plugin)
            except RulemillError as error:
                raise RulemillError(f"{document.find_origin(('plugins', i))}: {error}") from error
        limits.STEPS.check_size(len(recipe_options.steps), document.name)
        specs = parse_step_specs(
            document, [normalize_stage_object(step, registry) for step in recipe_options.steps]
        )
        matrix_settings = []
        for key, value, origin in parse_settings(settings):
            if key.startswith("matrix.") and all(spec.id != "matrix" for spec in specs):
                matrix_settings.append((key, value, origin))
            else:
                spec, option = locate_option(specs, key, origin)
                spec.override_option(option, value, origin)
        axes = parse_axes(recipe_options.matrix, matrix_settings, specs, document)
        check_override_conflicts(axes, specs)
        _resolve_inputs(specs, registry)
        specs = expand_matrix(specs, axes, registry)
        steps = {spec.id: _build_step(spec, registry) for spec in specs}
        graph = _build_graph(steps)
        _check_unique_outputs(steps)
        _warn_about_single_input_joins(steps, graph)
        step_indices = {name: i for i, name in enumerate(steps)}
        order = nx.lexicographical_topological_sort(graph, key=step_indices.__getitem__)
        files = (
            *([path] if path else []),
            *(directory / plugin for plugin in recipe_options.plugins),
        )
        name = path.stem if path else "recipe"
        recipe = Recipe(name, directory, {name: steps[name] for name in order}, graph, files)
        for step in recipe.steps.values():
            _check_declarations(recipe, step)
        return recipe

    def get_input_paths(self) -> list[Path]:
        paths = (path for step in self.steps.values() for path in step.stage.reads())
        return [*self.files, *(self.directory / path for path in paths)]

    def get_rule_inputs(self) -> list[Path]:
        paths = (path for step in self.steps.values() for path in step.stage.get_rule_inputs())
        return [self.directory / path for path in paths]

    def check_inputs(self, skip_ids: Collection[str] = ()) -> None:
        """Raise an error if an input file is missing.

        `skip_ids` are the steps that receive a DataFrame instead of their file.
        """
        for step in self.steps.values():
            for name in [] if step.id in skip_ids else step.stage.reads():
                path = self.directory / name
                if not exists(path):
                    options = [key for key, value in step.spec.options.items() if value == name]
                    siblings = [p.name for p in path.parent.iterdir()] if isdir(path.parent) else []
                    hint = suggest_closest_name(path.name, siblings)
                    raise step.spec.make_error(
                        f"there is no file {path}. {hint}".strip(), *options[:1]
                    )

    def list_downstream_steps(self, step_id: str) -> list[Step]:
        """Return the steps downstream of `step_id`, in execution order."""
        descendants = nx.descendants(self.graph, step_id)
        return [step for step in self.steps.values() if step.id in descendants]

    def violates_monotonic_constraints(self, step: Step) -> bool:
        """Return whether `step` makes rules that ignore `direction` and become a final result."""
        return step.stage.supports_monotonic_constraints() is False and self._reaches_output(step)

    def _reaches_output(self, step: Step) -> bool:
        """Return whether the step's rules are published or terminal before others replace them."""
        successors = [self.steps[step_id] for step_id in self.graph.successors(step.id)]
        return (
            not successors
            or step.stage.publishes_input
            or any(
                self._reaches_output(successor)
                for successor in successors
                if successor.stage.supports_monotonic_constraints() is None
            )
        )

    def can_skip(self, step_id: str) -> bool:
        """Return whether every path from `step_id` reaches a join that can continue without it."""
        successors = list(self.graph.successors(step_id))
        return bool(successors) and all(
            self.steps[successor].stage.skips_unsupported_inputs() or self.can_skip(successor)
            for successor in successors
        )

    def is_last_learner(self, step_id: str) -> bool:
        """Return whether the step learns and no downstream step does, so its result is final."""
        return self.steps[step_id].stage.learns and not any(
            step.stage.learns for step in self.list_downstream_steps(step_id)
        )

    def check_target(self, source_id: str, target: ColumnOptions) -> None:
        """Raise an error if a required step downstream of `source_id` does not support `target`."""
        for step in self.list_downstream_steps(source_id):
            if (reason := step.stage.check_target(target)) and not self.can_skip(step.id):
                cuts_hint = format_cuts_suggestion(target) if isinstance(target, Column) else ""
                raise step.spec.make_error(reason + cuts_hint)

    def format_graph(self) -> str:
        """Format the graph as text, with one line per step."""
        width = max(map(len, self.steps))
        lines = []
        for step in self.steps.values():
            stage = step.stage
            signature = (
                f"{stage.takes.__name__ if stage.takes else '':>7} -> {stage.gives.__name__:<7}"
            )
            details = [] if step.id == stage.name else [stage.name]
            details += [f"from {', '.join(step.input_ids)}"] if step.input_ids else []
            details += [f"writes {name}" for name in step.get_output_paths()]
            lines.append(f"{step.id:<{width}}  {signature}  {'; '.join(details)}".rstrip())
        return "\n".join(lines)


def parse_recipe_options(document: Document) -> RecipeOptions:
    if not isinstance(document.data, dict):
        raise RulemillError(
            f"{document.find_origin(())}: a recipe is a mapping with a list of `steps`"
        )
    try:
        return RecipeOptions.model_validate(document.data)
    except ValidationError as error:
        path, message = describe_option_error(error)
        raise RulemillError(f"{document.find_origin(path)}: {message}") from None


def _resolve_inputs(specs: list[StepSpec], registry: Registry) -> None:
    """Set the default inputs of each step that has no `from`, and validate all inputs."""
    step_ids = dict.fromkeys(spec.id for spec in specs)
    for previous, spec in zip([None, *specs], specs, strict=False):
        try:
            stage = registry.find_plugin(STAGES, spec.stage)
        except RulemillError as error:
            raise spec.make_error(str(error), "stage") from error
        if spec.input_ids is None:
            spec.input_ids = (previous.id,) if previous and stage.takes else ()
            spec.has_implicit_input = True
        for input_id in spec.input_ids:
            if input_id not in step_ids:
                raise spec.make_error(
                    f"there is no step {quote_text(input_id)}. "
                    f"{format_choices_hint(input_id, step_ids)}",
                    "from",
                )
        if len(set(spec.input_ids)) < len(spec.input_ids):
            raise spec.make_error("`from` names a step twice", "from")
        if stage.takes and not spec.input_ids:
            raise spec.make_error(
                f"it needs a {stage.takes.__name__}, but has no input step", "from"
            )
        if spec.input_ids and not stage.takes:
            raise spec.make_error(f"{stage.name} starts a chain, so it takes no `from`", "from")
        if len(spec.input_ids) > 1 and not stage.joins:
            raise spec.make_error(
                f"{stage.name} takes one input, not {format_names(spec.input_ids)}", "from"
            )


def _build_step(spec: StepSpec, registry: Registry) -> Step:
    stage_class = registry.find_plugin(STAGES, spec.stage)
    if spec.is_omitted:
        return Step(spec.id, create_pass_through_stage(stage_class), spec.input_ids or (), spec)
    try:
        stage = stage_class.model_validate(spec.options, context=registry)
    except ValidationError as error:
        raise make_options_error(spec, stage_class, error, registry) from None
    except Exception as error:
        for file in registry.files:
            location, summary = describe_exception(error, file)
            if location:
                raise spec.make_error(
                    f"{location}: checking the options raised {summary}"
                ) from error
        raise
    return Step(spec.id, stage, spec.input_ids or (), spec)


def _build_graph(steps: dict[str, Step]) -> "nx.DiGraph[str]":
    """Build the step graph, and check that it is acyclic and that its types match."""
    graph = build_input_graph([step.spec for step in steps.values()])
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [edge[0] for edge in nx.find_cycle(graph)]
        spec = min((steps[name].spec for name in cycle), key=lambda spec: spec.index)
        raise spec.make_error(f"the steps form a cycle: {' -> '.join([*cycle, cycle[0]])}", "from")
    for source, name in graph.edges:
        gives, takes = steps[source].stage.gives, steps[name].stage.takes
        if takes and not issubclass(gives, takes):
            advice = MISSING_STAGE_HINTS.get((gives.__name__, takes.__name__), "")
            problem = (
                f"it needs a {takes.__name__}, but {quote_text(source)} gives a {gives.__name__}."
            )
            raise steps[name].spec.make_error(
                problem + advice + _format_from_hint(steps[name], steps), "from"
            )
    return graph


def _format_from_hint(step: Step, steps: dict[str, Step]) -> str:
    """For a step with no `from`, suggest the nearest earlier step that gives its input type."""
    earlier_steps = (
        other for other in reversed(steps.values()) if other.spec.index < step.spec.index
    )
    match = next(
        (other for other in earlier_steps if issubclass(other.stage.gives, step.stage.takes or ())),
        None,
    )
    if match is None or not step.spec.has_implicit_input:
        return ""
    return f" To start a branch, add `from: {match.spec.original_id or match.id}`."


def _warn_about_single_input_joins(steps: dict[str, Step], graph: "nx.DiGraph[str]") -> None:
    """Warn if a join with no `from` has one input while an earlier compatible result is unused."""
    for join in steps.values():
        if join.stage.joins and join.spec.has_implicit_input and len(join.input_ids) == 1:
            unused_ids = [
                step.id
                for step in steps.values()
                if step.spec.index < join.spec.index
                and not graph.out_degree(step.id)
                and issubclass(step.stage.gives, join.stage.takes or ())
            ]
            if unused_ids:
                input_list = ", ".join([*unused_ids, *join.input_ids])
                advice = (
                    f"it gets only the step above. To give it more, add `from: [{input_list}]`."
                )
                log.warning("%s", join.spec.make_error(advice))


def _check_declarations(recipe: Recipe, source: Step) -> None:
    """Check the columns that `source` declares against the steps downstream, before data is read.

    The runner checks a target of undeclared kind after `source` has run.
    """
    columns = source.stage.get_declared_columns()
    monotonic_columns = [name for name, options in columns.items() if options.direction]
    if monotonic_columns and any(
        recipe.violates_monotonic_constraints(step) and not recipe.can_skip(step.id)
        for step in recipe.list_downstream_steps(source.id)
    ):
        raise source.spec.make_error(
            format_direction_error(monotonic_columns), "columns", monotonic_columns[0]
        )
    if (target := source.stage.get_declared_target()) and (target.kind or target.cuts):
        recipe.check_target(source.id, target)


def _check_unique_outputs(steps: dict[str, Step]) -> None:
    writer_ids: dict[str, str] = {}
    for step in steps.values():
        for name in step.get_output_paths():
            if normpath(name) in writer_ids:
                other = quote_text(writer_ids[normpath(name)])
                raise step.spec.make_error(f"it writes {name}, as step {other} does", "to")
            writer_ids[normpath(name)] = step.id
