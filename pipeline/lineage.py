"""The steps and tables that produced a result, and refitting them on other rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..model import Table
from .row_alignment import compute_checksums, select_same_rows
from .run_state import Run
from .stage import Step


@dataclass(frozen=True)
class Lineage:
    """The steps and tables that produced a result, from which it can be refitted."""

    run: Run
    steps: tuple[Step, ...]
    source_table: Table
    """The table as it was loaded."""
    table: Table
    """The most recent table in the chain, from which the result was learned."""
    join_inputs: Mapping[str, Mapping[str, "Lineage"]] = field(default_factory=dict)
    """The lineages of all inputs of each join in the chain that learns, by the join's id."""

    @property
    def dataset_key(self) -> Hashable:
        """A key that is equal for the same rows and target, however other columns were parsed."""
        source, source_step = self.source_table, self.steps[0]
        content_id = note.sha256 if (note := source.data_note) else source_step.id
        row_signature = (
            compute_checksums(source),
            source.rows,
            tuple(source.compute_stratum_weights().tolist()),
        )
        return (
            content_id,
            source_step.stage.get_source_section(),
            source.target.name,
            source.strata,
            row_signature,
        )

    @property
    def source_tables(self) -> dict[str, Table]:
        """Every loaded table that contributed to the result, by its step's id."""
        tables = {self.steps[0].id: self.source_table}
        for inputs in self.join_inputs.values():
            for lineage in inputs.values():
                tables |= lineage.source_tables
        return tables

    def refit(self, table: Table) -> Any:
        """Repeat every step after the first on `table`, and return the resulting value."""
        return self.rerun(table).value

    def rerun(
        self, table: Table, shared_results: dict[str, "StepResult"] | None = None
    ) -> "StepResult":
        """Like `refit`, but also return the new lineage.

        A join receives all its inputs again, and may select a different one. Other loads of the
        same dataset are restricted to the rows of `table`; other datasets are used in full. Reruns
        on the same rows that receive the same `shared_results` run their common steps once.
        """
        refit_run = replace(self.run, outputs=None)
        results = dict(shared_results or {})

        def select_rows(lineage: Lineage) -> Table:
            if lineage.steps[0] is self.steps[0]:
                return table
            is_same_dataset = lineage.dataset_key == self.dataset_key
            return (
                select_same_rows(lineage.source_table, table)
                if is_same_dataset
                else lineage.source_table
            )

        def rerun_steps(lineage: Lineage, step_count: int) -> StepResult:
            steps = lineage.steps[:step_count]
            step = steps[-1]
            if step.id in results:
                return results[step.id]
            if step_count == 1:
                source = select_rows(lineage)
                result = StepResult(source, Lineage(refit_run, steps, source, source))
            elif inputs := lineage.join_inputs.get(step.id):
                input_results = {
                    name: rerun_steps(branch, len(branch.steps)) for name, branch in inputs.items()
                }
                result = self.run.execute_step(step, input_results, refit_run)
            elif step.stage.learns:
                result = self.run.execute_step(
                    step, {steps[-2].id: rerun_steps(lineage, step_count - 1)}, refit_run
                )
            else:
                value, previous = rerun_steps(lineage, step_count - 1)
                result = StepResult(value, replace(previous, steps=(*previous.steps, step)))
            results[step.id] = result
            return result

        try:
            return rerun_steps(self, len(self.steps))
        finally:
            if shared_results is not None:
                shared_results |= results
            # `rerun_steps` is a reference cycle, which would keep the tables alive.
            results.clear()


class StepResult(NamedTuple):
    value: Any
    lineage: Lineage
