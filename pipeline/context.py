"""`Context`: a stage's access to the run that executes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os.path import normpath, realpath
from pathlib import Path
from typing import Any, TypeVar

from ..model import RulemillError, Table
from ..model.core.errors import UnsupportedDataError
from ..model.metadata.notice import Notice
from .lineage import Lineage
from .run_state import Run
from .stage import Stage, Step, log

S = TypeVar("S", bound=Stage)


@dataclass
class Context:
    """A stage's access to its step, its inputs' lineages and the run."""

    step: Step
    run: Run
    lineages: Mapping[str, Lineage]
    """The lineage of each input, by step id."""
    notes: dict[str, Any] = field(default_factory=dict)
    notices: list[Notice | str] = field(default_factory=list)
    selected_input: str | None = None
    """The id of the input whose lineage a join's result continues; the first by default."""

    @property
    def trail(self) -> Lineage:
        return self.lineages[self.selected_input or next(iter(self.lineages))]

    @property
    def table(self) -> Table:
        """The table from which this step's input was learned."""
        return self.trail.table

    @property
    def refitting(self) -> bool:
        """Whether this is a rerun on other rows, whose notes and files are discarded."""
        return self.run.outputs is None

    def upstream(self, kind: type[S]) -> S | None:
        """Return the nearest upstream stage that is an instance of `kind`, or None."""
        return next((s.stage for s in self.trail.steps[::-1] if isinstance(s.stage, kind)), None)

    def find_downstream_steps(self) -> list[Step]:
        """Return the steps downstream of this one, in execution order."""
        return self.run.recipe.list_downstream_steps(self.step.id)

    def steering(self, option: str) -> list[tuple[Step, Any]]:
        """Return the (step, value) pairs of a `steered_by` option.

        They come from this step if it sets `option`, otherwise from the downstream steps.
        """
        steps = [self.run.recipe.steps[self.step.id]]
        if getattr(self.step.stage, option) is None:
            steps = [step for step in self.find_downstream_steps() if option in step.stage.steers]
        pairs = ((step, getattr(step.stage, option)) for step in steps)
        return [(step, value) for step, value in pairs if value is not None]

    def note(self, key: str, value: Any) -> None:
        """Attach JSON-like data to the result. It propagates to reports and the model file."""
        self.notes[key] = value

    def notice(self, text: Notice | str) -> None:
        """Log `text` as a warning and record it for reports. Does nothing in a refit."""
        if not self.refitting:
            self.notices.append(text)
            log.warning("%s", str(text))

    def input(self, path: str) -> Path:
        """Resolve `path` against the recipe's directory.

        A path such as `out/loans/../../loans.csv` is normalized if it still names the same file.
        """
        joined = self.run.recipe.directory / path
        normalized = Path(normpath(joined))
        return normalized if realpath(normalized) == realpath(joined) else joined

    def write(self, path: str | None, text: str) -> None:
        """Write `text` to `path`, or to standard output for None, after the run has succeeded."""
        if self.run.outputs is None:
            return
        if path is None:
            heading = f"# {self.step.id}\n" if self.step.spec.branch else ""
            self.run.stdout_texts.setdefault(self.step.id, []).append(heading + text)
        else:
            self.run.outputs.write_content(
                self.run.output_directory / self.step.spec.subdirectory / path, text
            )

    def error(self, message: str, *option: str) -> RulemillError:
        """Return an error that names this step and the line of `option`."""
        return self.step.spec.make_error(message, *option)

    def make_unsupported_error(self, message: str, *option: str) -> UnsupportedDataError:
        """Return the error for a step that does not support the table. A join may skip the step."""
        error = UnsupportedDataError(*self.error(message, *option).args)
        error.reason = message
        return error
