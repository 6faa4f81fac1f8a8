"""Execute one step: check its inputs, run its stage, and extend the result's lineage."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..model import RulemillError, RuleSet, Table, Tree
from ..model.core.errors import format_count, locate_definition, quote_text, wrap_plugin_errors
from ..model.data.target import describe_direction_conflict, format_direction_error
from ..model.evaluation.score_distribution import record_score_distribution
from ..model.metadata.notice import Notice
from .context import Context
from .lineage import Lineage, StepResult
from .run_state import Run
from .stage import Step, log
from .table_changes import CellGuard

_MIN_ROWS_TO_LOG_STEPS = 200_000  # runs of this size take seconds, so each step is logged


def execute_step(step: Step, inputs: Mapping[str, StepResult], run: Run) -> StepResult:
    """Run the stage of `step` on `inputs`, validate its result, and attach notes and lineage."""
    stage = step.stage
    context = Context(step, run, {name: result.lineage for name, result in inputs.items()})
    if inputs:
        _check_inputs(context)
        _log_progress(context)
    values = {name: result.value for name, result in inputs.items()}
    guard = CellGuard(stage, [lineage.table for lineage in context.lineages.values()])
    with wrap_plugin_errors(stage.run, f"stage {quote_text(stage.name)}"):
        value: Any = stage.run(
            values if stage.joins else next(iter(values.values()), None), context
        )
    if not isinstance(value, stage.gives):
        raise RulemillError(
            f"{locate_definition(stage.run)}: stage {quote_text(stage.name)} returned "
            f"{type(value).__name__}, not a {stage.gives.__name__}"
        )
    guard.check_result(value)
    selected_input = context.selected_input or next(
        (name for name in values if values[name] is value), None
    )
    previous = inputs[selected_input or next(iter(inputs))] if inputs else None
    notes = {**(previous.value.notes if previous else {}), **vars(value)["notes"], **context.notes}
    if context.notices:
        notes["notices"] = [*notes.get("notices", ()), *map(str, context.notices)]
    if records := [n.to_json_data() for n in context.notices if isinstance(n, Notice)]:
        notes["notice_records"] = [*notes.get("notice_records", ()), *records]
    result: Any = replace(value, notes=notes)  # pyright: ignore[reportArgumentType]
    if previous is None:
        return StepResult(result, Lineage(run, (step,), result, result))
    if isinstance(result, Table | Tree | RuleSet) and not result.transforms:
        result = replace(result, transforms=previous.lineage.table.transforms)
    table = result if isinstance(result, Table) else previous.lineage.table
    if isinstance(result, RuleSet) and stage.learns and not context.refitting:
        result = record_score_distribution(result, table)
    lineage = replace(previous.lineage, run=run, steps=(*previous.lineage.steps, step), table=table)
    if len(inputs) > 1 and stage.learns:
        # A refit starts from the source tables, so the branches' later tables can be freed.
        branches = {
            name: replace(branch, table=branch.source_table)
            for name, branch in context.lineages.items()
        }
        lineage = replace(lineage, join_inputs={**lineage.join_inputs, step.id: branches})
    return StepResult(result, lineage)


def _check_inputs(context: Context) -> None:
    """Raise `UnsupportedDataError` if the step does not support its tables' columns or target."""
    columns = (column for lineage in context.lineages.values() for column in lineage.table.columns)
    monotonic_columns = [column.name for column in columns if column.direction]
    if monotonic_columns and context.run.recipe.violates_monotonic_constraints(context.step):
        error = context.make_unsupported_error(format_direction_error(monotonic_columns))
        # The reason omits the advice, which a skipped step does not need.
        error.reason = describe_direction_conflict(monotonic_columns)
        raise error
    if reason := context.step.stage.check_target(context.table.target):
        raise context.make_unsupported_error(reason)


def _log_progress(context: Context) -> None:
    step, table = context.step, context.table
    if (
        not (step.stage.writes() or context.refitting)
        and table.rows >= _MIN_ROWS_TO_LOG_STEPS
        and table.stored_row_count >= _MIN_ROWS_TO_LOG_STEPS
    ):
        log.info("Running %s on %s", step.id, format_count(table.rows, "row"))
