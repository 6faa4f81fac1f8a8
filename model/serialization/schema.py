"""The fields of a model file, and their types. See docs/exports.md."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ..core.errors import RulemillError
from ..core.options import Options
from ..data.column import Column
from ..data.condition import Op
from ..data.transforms import FittedTransform
from ..metadata import Notes, Weight
from ..rules.decision_threshold import ThresholdPolicy
from ..rules.policy import TARGET_METRICS, Policy


class ConditionEntry(Options):
    column: str
    op: Op
    value: Any = None
    values: tuple[str, ...] = ()
    or_missing: bool = False


class _RuleCondition(ConditionEntry):
    set_name: str | None = Field(None, alias="set")


class _TargetSummaryEntry(Options):
    mean: float
    deviation: float
    low: float
    high: float


class RuleEntry(Options):
    id: int | None = None
    conditions: list[_RuleCondition]
    prediction: Any = None
    """An outcome label, or a number for a regression target."""
    points: int | float | None = None
    written: bool = False
    spread: _TargetSummaryEntry | None = None
    probabilities: dict[str, Weight] | None = None
    support: Weight = 0
    counts: dict[str, Weight] | None = None
    rows: Weight | None = None


class _NodeEntry(Options):
    parent: int
    condition: ConditionEntry | None = None
    counts: list[Weight] = []
    sums: list[float] = []
    """Replaces `counts` for a regression target."""
    rows: Weight


class _AnswerEntry(Options):
    start: int | None = Field(None, alias="from")
    prediction: str


class _CurveEntry(Options):
    intercept: float = 0.0
    slope: float = 0.0


class _BoundsEntry(Options):
    lower: float | None = None
    upper: float | None = None


class _TotalEntry(Options):
    points: int
    counts: dict[str, Weight]
    rows: Weight


def _parse_threshold_policy(decision: Any) -> Any:
    has_metric_target = isinstance(decision, dict) and not decision.keys().isdisjoint(
        TARGET_METRICS
    )
    return ThresholdPolicy.model_validate(decision) if has_metric_target else decision


class _TaskEntry(Options, extra="allow"):
    """A task's name, and its options as further fields."""

    name: str


class ModelFile(Options):
    format_version: int
    task: _TaskEntry | None = None
    """Absent in formats 1 and 2, where the target's kind implies it."""
    form: str = "list"
    """Absent in format 1, whose model is a rule list, or a tree if the file has one."""
    target: str
    classes: tuple[str, ...] = ()
    rules: Annotated[list[RuleEntry], Field(min_length=1)]
    answers: list[_AnswerEntry] = []
    curve: _CurveEntry = _CurveEntry()
    totals: list[_TotalEntry] = []
    bounds: _BoundsEntry = _BoundsEntry()
    smoothing: Weight = 1.0
    weighted: bool = False
    decision: Annotated[Policy | None, BeforeValidator(_parse_threshold_policy)] = None
    target_column: Column
    columns: tuple[Column, ...]
    transforms: tuple[FittedTransform, ...] = ()
    fingerprint: str | None = None
    tree: list[_NodeEntry] | None = None
    notes: Notes | None = None

    @property
    def outcomes(self) -> tuple[str, ...]:
        return self.decision.list_outcomes(self.classes) if self.decision else self.classes

    def reject_bounds(self) -> None:
        if self.bounds.model_dump(exclude_none=True):
            raise RulemillError("bounds: they need the form points and a numeric target")
