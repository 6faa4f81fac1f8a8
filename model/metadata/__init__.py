"""Typed records for the notes (metadata) that the built-in stages write.

Notes are stored as JSON-like data, which is what model files, templates and plugins see. Internal
code reads them through `Notes`, which declares the fields that it needs and ignores plugins' notes.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from ..core.errors import RulemillError, quote_text
from ..core.options import describe_validation_error
from .comparison import Comparison
from .evaluation import ClassificationEvaluation, RegressionEvaluation, parse_evaluation
from .notice import Notice
from .record import Count, DesignEffect, NoteRecord, Proportion, Weight

# The stages that write the evaluation. A model file identifies them only by name.
EVALUATION_STAGES = ("evaluate", "compare")


class GroupRecord(NoteRecord):
    column: str | None
    """The group column, or None if the groups are duplicates of a row."""
    design_effect: DesignEffect


class CountedRowsNote(NoteRecord):
    """The data that the rules were counted on. `count` and `weight` are column names."""

    name: str | None
    rows: Weight
    count: str | None = None
    weight: str | None = None
    weight_effect: DesignEffect = 1.0
    group: GroupRecord | None = None


class DataNote(CountedRowsNote):
    sha256: str | None
    unlabelled: Count
    classes: dict[str, Weight]
    missing: dict[str, Weight]
    left_out: dict[str, str]
    """The reason that each excluded column was excluded."""
    code_limits: dict[str, list[float]] = {}
    """By column, the limits beyond which a typical sentinel code was not seen in training."""


class ContradictionsNote(NoteRecord):
    of_rows: Weight
    groups: Weight
    rows: Weight
    outvoted: Weight
    policy: Literal["substitute", "majority", "drop"] | None = None


class ColumnScoreRecord(NoteRecord):
    column: str
    tag: str | None
    score: float | None
    rank: float | None
    outcome: str


class SetConditionRecord(NoteRecord):
    column: str
    op: Literal["in", "not in"]
    values: list[str]
    or_missing: bool


class SplitRecord(NoteRecord):
    path: list[str]
    set_conditions: list[SetConditionRecord] = []
    """The conditions in `path` that list several labels, so that a report can name their sets."""
    counts: dict[str, Weight]
    columns: list[ColumnScoreRecord]
    weight: Weight | None = None
    mean: float | None = None
    variance: Weight | None = None
    """For regression, `weight`, `mean` and `variance` replace `counts`."""


class SplitsNote(NoteRecord):
    criterion: str
    nodes: list[SplitRecord]


class CondensedNote(NoteRecord):
    """The size of the model before condensing."""

    rules: Count
    conditions: Count


class ScoreDistribution(NoteRecord):
    """The distribution of an additive regression's predictions on the counted rows."""

    thresholds: list[float]
    shares_above: list[Proportion]

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.thresholds) != len(self.shares_above):
            raise ValueError("`shares_above` needs a share for each of the `thresholds`")
        return self


class RowSet(NoteRecord):
    weight: Weight
    size: Count
    rows: list[int]
    """The row numbers of the first few rows."""


class Conflict(RowSet):
    classes: dict[str, Weight]


class Approximation(NoteRecord):
    lower: RowSet
    upper: RowSet


class RoughSetsNote(NoteRecord):
    granules: Count
    dependency: float
    groups: Count
    conflicts: list[Conflict]
    classes: dict[str, Approximation]
    core: list[str]
    reduct: list[str]


class StepRecord(NoteRecord):
    id: str
    stage: str
    options: dict[str, Any]
    learns: bool = True
    """`Stage.learns`. It is recorded only for the steps after the evaluation."""
    withheld: list[str] = []
    """The columns whose values were redacted from `options`."""


class RunRecord(NoteRecord):
    steps: list[StepRecord]
    versions: dict[str, str]
    plugins: list[str] = []
    """The names of the plugin files that define the steps."""

    @property
    def steps_after_evaluation(self) -> list[StepRecord]:
        evaluation_indices = [
            i for i, step in enumerate(self.steps) if step.stage in EVALUATION_STAGES
        ]
        return self.steps[evaluation_indices[-1] + 1 :] if evaluation_indices else []


class Notes(NoteRecord):
    data: DataNote | None = None
    notices: list[str] = []
    notice_records: list[Notice] = []
    """The records from which some of `notices` were formatted."""
    theta: dict[str, int] = {}
    contradictions: ContradictionsNote | None = None
    splits: SplitsNote | None = None
    condensed: CondensedNote | None = None
    evaluation: ClassificationEvaluation | RegressionEvaluation | None = None
    comparison: Comparison | None = None
    rough_sets: RoughSetsNote | None = None
    run: RunRecord = Field(default_factory=lambda: RunRecord(steps=[], versions={}))
    recounted: CountedRowsNote | None = None
    score_distribution: ScoreDistribution | None = None

    @classmethod
    def from_mapping(cls, notes: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(dict(notes))
        except ValidationError as error:
            path, reason = describe_validation_error(error)
            raise RulemillError(
                f"the note {quote_text(path[0])} is a built-in one, and has the wrong shape "
                f"({', '.join(map(str, path))}: {reason}). A plugin's note needs a name of its own."
            ) from None

    @field_validator("evaluation", mode="before")
    @classmethod
    def _parse_evaluation_field(cls, note: Any) -> ClassificationEvaluation | RegressionEvaluation:
        """Select the record type here, so that an error names the invalid field, not both types."""
        return parse_evaluation(note)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_null(cls, note: Any) -> Any:
        if note is None:
            raise ValueError("it should be a mapping or a list, or be left out")
        return note

    @property
    def counted_rows(self) -> CountedRowsNote | None:
        return self.recounted or self.data

    @property
    def group(self) -> GroupRecord | None:
        return self.counted_rows.group if self.counted_rows else None

    @property
    def design_effect(self) -> float:
        """The number of counted rows that is equivalent to one independent, unweighted row."""
        weight_effect = self.counted_rows.weight_effect if self.counted_rows else 1.0
        return weight_effect * (self.group.design_effect if self.group else 1.0)

    @property
    def changes_since_evaluation(self) -> list[str]:
        """The ids of the steps after the evaluation that may have changed the rules."""
        return [step.id for step in self.run.steps_after_evaluation if step.learns]
