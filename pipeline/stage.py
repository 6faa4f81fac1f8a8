"""The `Stage` contract, and `Step`, which is one use of a stage in a recipe."""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from os.path import join
from typing import Any, ClassVar

from ..model.core.options import Options
from ..model.data.column import ColumnOptions
from ..model.rules.policy import TARGET_METRICS
from .recipe.step_specs import StepSpec

log = logging.getLogger("rulemill")


class Stage(Options):
    """One kind of step. Its pydantic fields are its recipe options.

    Each `context` parameter is a `Context`, which depends on this class.
    """

    name: ClassVar[str]
    takes: ClassVar[type | None]
    """Table, Tree or RuleSet; None for a stage that starts a chain."""
    gives: ClassVar[type]
    joins: ClassVar[bool] = False
    """Whether the stage takes the results of several steps, as a dict by step id."""
    needs_classes: ClassVar[bool] = False
    """Whether the stage supports only classification."""
    learns: ClassVar[bool] = True
    """False if the stage returns its input with at most a new note, so that a refit can skip it."""
    steers: ClassVar[tuple[str, ...]] = ()
    """The names of the options whose values propagate to upstream steps."""
    steered_by: ClassVar[tuple[str, ...]] = ()
    """The names of the options that, when None, come from downstream steps' `steers` options."""
    publishes_input: ClassVar[bool] = False
    """Whether the stage outputs its input, which is then final whatever steps follow."""
    non_path_options: ClassVar[tuple[str, ...]] = ()
    """The options that are never paths, even if their value equals one in `reads`."""

    @abstractmethod
    def run(self, value: Any, context: Any, /) -> Any:
        """Return the step's result. Must not modify `value`, which other steps may share."""

    def reads(self) -> list[str]:
        """Return the input paths, relative to the recipe. No output may replace one."""
        return []

    def get_rule_inputs(self) -> list[str]:
        """Return the paths in `reads` that hold rules or a model, possibly from an earlier run."""
        return []

    def writes(self) -> list[str]:
        """Return the output paths, relative to the output directory."""
        return []

    def get_declared_columns(self) -> Mapping[str, ColumnOptions]:
        """For a stage that starts a chain: return the column options known before it runs."""
        return {}

    def get_declared_target(self) -> ColumnOptions | None:
        """For a stage that starts a chain: return the target's options, if it declares any."""
        return None

    def get_source_section(self) -> str | None:
        """For a stage that starts a chain: return the part of its file that it reads, if named."""
        return None

    def get_kernel_workload(self, has_positive_class: bool) -> str | None:
        """Return the form under which model/core/kernels.json lists the stage's kernels."""
        return None

    def needs_columns(self, context: Any) -> Mapping[str, ColumnOptions]:
        """Return the source columns that the stage reads by name, each with its kind if known.

        The source stage then carries any that it would have dropped. Use `context` only to
        resolve paths.
        """
        return {}

    def get_excluded_columns(self) -> Mapping[str, str]:
        """Return the source columns that must not be predictors, each with the reason."""
        return {}

    def requires_classes(self, context: Any) -> bool:
        """Return whether a numeric target is unsupported, so that no count is inferred.

        Use `context` only to resolve paths.
        """
        return self.check_target(ColumnOptions(kind="number")) is not None

    def get_positive_class_options(self) -> list[str]:
        """Return the names of the provided options that depend on which class is positive."""
        steering_options = (*self.steers, *self.steered_by)
        return [
            name
            for name in TARGET_METRICS
            if name in steering_options and getattr(self, name, None)
        ]

    def supports_monotonic_constraints(self) -> bool | None:
        """Return whether its rules respect each column's `direction`; None if it makes no rules."""
        return None

    def check_target(self, target: ColumnOptions) -> str | None:
        """Return the reason why `target` is unsupported, or None. Inspect only its kind."""
        return target.task.find_classes_error(self.name) if self.needs_classes else None

    def skips_unsupported_inputs(self) -> bool:
        """Return whether this join continues without inputs that raise `UnsupportedDataError`."""
        return False


@dataclass(frozen=True, eq=False)
class Step:
    """One use of a stage in a recipe, with validated options."""

    id: str
    stage: Stage
    input_ids: tuple[str, ...]
    spec: StepSpec

    def get_output_paths(self) -> list[str]:
        """Return the step's output paths, relative to the run's output directory."""
        return [join(self.spec.subdirectory, name) for name in self.stage.writes()]
