"""Implement `rulemill learn`: generate the default recipe for a table, and run it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..model import RulemillError
from ..model.data.column import Column, ColumnOptions
from ..model.data.target import format_cuts_suggestion
from ..model.io.atomic import AtomicOutputs
from ..model.io.readers.servers import parse_source
from ..model.rules.policy import TARGET_METRICS
from .arguments import FlagParser
from .log_buffer import buffer_log_messages
from .recipe.default import DEFAULT_REGRESSION_FORM, LearningOptions
from .recipe.document import Document, KeyPath
from .recipe.graph import Recipe
from .run_files import RunFiles
from .runner import Runner
from .stage import log


def learn(
    source: str | Path,
    target: str,
    out: Path | None = None,
    columns: Iterable[str] = (),
    *,
    derive: Iterable[str] = (),
    costs: Iterable[str] = (),
    settings: Iterable[str] = (),
    engine: str | None = None,
    scheduler: str | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Learn rules from `source`, write them with their recipe to `out`, and return the results.

    `columns`, `derive`, `costs` and `settings` hold command-line arguments, and `flags` are other
    fields of `LearningOptions`. All paths are relative to the working directory.
    """
    data, parser, settings = parse_source(source), FlagParser(), list(settings)
    directory = Path("out", data.stem) if out is None else out
    options = LearningOptions(
        path=str(data),
        target=target,
        columns=parser.parse_columns(columns) or None,
        derive=parser.parse_formulas(derive),
        costs=parser.parse_costs(costs) or None,
        **flags,
    )
    if options.initial_rules and not options.positive:
        positive = options.initial_rules.find_one_vs_rest_class()
        options = options.model_copy(update={"positive": positive})
    if (options.columns or {}).get(target) == "number":
        _check_classification_flags(options, ColumnOptions(kind="number"))

    def plan_run(default_form: str | None) -> RunFiles:
        planned = options.model_copy(update={"form": options.resolve_form() or default_form})
        document = _build_document(planned, flags, parser)
        return RunFiles(directory, Recipe.from_document(document, None, settings))

    def plan_run_for_target(column: Column) -> RunFiles:
        _check_classification_flags(options, column, format_cuts_suggestion(column))
        if not (form := column.task.default_form):
            return plan_run(None)
        try:
            return plan_run("list" if options.initial_rules else form)
        except RulemillError as error:
            reason = f"The target is a number, so the form is {form} unless --form names one."
            raise RulemillError(f"{error}\n{reason}") from None

    # The default form depends on the target's kind, so a draft recipe loads the table, and the
    # final recipe runs on that table. The draft has the form whose steps the settings name.
    has_points_setting = any(text.startswith(f"{DEFAULT_REGRESSION_FORM}.") for text in settings)
    files = plan_run(DEFAULT_REGRESSION_FORM if has_points_setting else None)
    AtomicOutputs(files.recipe.get_input_paths()).check_destination(files.recipe_path)
    directory.mkdir(parents=True, exist_ok=True)  # the recipe's input paths are relative to it
    try:
        files.recipe.check_inputs()
        with buffer_log_messages() as print_output:
            draft = Runner(_reparse_recipe(files), directory)
            with draft.open_resources(engine, scheduler) as resources:
                step = next(iter(draft.recipe.steps.values()))
                tables = {step.id: draft.execute(step, {}, resources).value}
                files = plan_run_for_target(tables[step.id].target)
                result = Runner(_reparse_recipe(files), directory).run_steps(resources, tables)
            result.publish(files, print_output)
    except RulemillError as error:
        try:
            files.write_recipe_only()
        except (RulemillError, OSError):
            raise error from None
        advice = f"The recipe is in {files.recipe_path}, to edit and run."
        raise RulemillError(f"{error}\n{advice}") from None
    engine_flags = " --engine dask" if engine == "dask" else ""
    engine_flags = f" --scheduler {scheduler}" if scheduler else engine_flags
    log.info(
        "To change anything, edit %s and give it to `rulemill run%s`.",
        files.recipe_path,
        engine_flags,
    )
    return result.values


def _check_classification_flags(
    options: LearningOptions, target: ColumnOptions, advice: str = ""
) -> None:
    """Raise an error for the first provided flag that needs classes, if `target` has none."""
    for name in ["cost"] if options.costs else options.select_options(*TARGET_METRICS):
        if reason := target.task.find_classes_error(f"--{name}"):
            raise RulemillError(reason + advice)


def _reparse_recipe(files: RunFiles) -> Recipe:
    """Parse the recipe from the text to be written, so that `rulemill run` gives the same model."""
    # Errors cite lines of the recipe, so use the path to which a failed run would write it.
    path = files.get_recipe_path(files.find_unused_number())
    return Recipe.from_document(Document.parse(files.render_recipe(), str(path)), path)


def _build_document(options: LearningOptions, flags: Iterable[str], parser: FlagParser) -> Document:
    """Build the default recipe, with origins that attribute each error to its argument."""
    steps = options.build_steps() + options.build_reporting_steps()
    flag_origins = {(name,): "--" + name.replace("_", "-") for name in flags}
    origins: dict[KeyPath, str] = {
        ("steps", index, *path): origin
        for index, step in enumerate(steps)
        for path, origin in (flag_origins | parser.origins.get(step["stage"], {})).items()
        if path[0] in step
    }
    parent_origins = {path[:length]: "learn" for path in origins for length in range(len(path))}
    return Document("learn", {"steps": steps}, parent_origins | origins)
