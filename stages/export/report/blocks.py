"""The blocks that a report consists of. They hold plain text, and a `str` is a paragraph."""

from collections.abc import Sequence
from typing import NamedTuple

from ....model.core.errors import format_count, format_weight
from ....model.core.formatting import TextTable, build_numeric_table, format_proportion
from ....model.reporting.evaluation.formatter import MetricCard
from ....model.reporting.palette import BarSegment, OutcomeLabel, QuartileBar
from ....model.syntax.value_sets import NamedSet
from ..plots.calibration import CalibrationPlot
from ..plots.diagram import Diagram
from ..plots.plot import Plot
from ..plots.points import PointsChart

MAX_EXPANDED_ROWS = 25  # a longer table is collapsed
_MAX_EXPANDED_SET_VALUES = 200  # about as many as fill that many rows


class Heading(NamedTuple):
    text: str


class Caption(NamedTuple):
    """A paragraph that explains another block."""

    text: str


class WarningBlock(NamedTuple):
    text: str


class Listing(NamedTuple):
    """Preformatted text."""

    text: str
    language: str = "text"


class MetricCards(NamedTuple):
    """The headline metrics."""

    metrics: Sequence[MetricCard]


class RuleCard(NamedTuple):
    """The display of one rule."""

    number: int
    conditions: Sequence[str]
    condition_text: str
    """The conditions on one line."""
    outcome: OutcomeLabel
    evidence: str
    interval: str = ""
    segments: Sequence[BarSegment] = ()
    """The class proportions, for classification."""
    quartile_bar: QuartileBar | None = None
    """The target distribution, for regression."""
    recurrence: str = ""
    """How many refits found the rule, such as "4 of 5 refits"."""


class Cards(NamedTuple):
    cards: Sequence[RuleCard]
    bar_title: str
    """The heading of the cards' bars."""


class Chain(NamedTuple):
    """A sequence of steps. Each is a name, followed by lines of detail."""

    steps: Sequence[Sequence[str]]


class Gains(NamedTuple):
    """A cumulative gains curve: recall at evenly spaced fractions of the highest-risk rows."""

    positive: str
    recalls: Sequence[float]
    unit: str
    """What the x axis is a fraction of: `rows`, or the name of the weight column."""

    def to_text_table(self) -> TextTable:
        step_count, fractions = len(self.recalls) - 1, (0.02, 0.1, 0.2, 0.3, 0.5, 0.7)
        rows = [
            [f"{fraction:.0%}", format_proportion(self.recalls[round(fraction * step_count)])]
            for fraction in fractions
        ]
        return build_numeric_table(
            [f"Riskiest {self.unit}", f"Share of {self.positive} caught"], rows
        )


class Collapsible(NamedTuple):
    """Blocks that are hidden until the reader expands them. `title` must not contain user text."""

    title: str
    blocks: Sequence["ReportBlock"]


ReportBlock = (
    str
    | Heading
    | Caption
    | WarningBlock
    | Listing
    | TextTable
    | MetricCards
    | Cards
    | Chain
    | Diagram
    | PointsChart
    | Plot
    | CalibrationPlot
    | Gains
    | Collapsible
)


def collapse_if(is_large: bool, title: str, *blocks: ReportBlock) -> Sequence[ReportBlock]:
    return [Collapsible(title, blocks)] if is_large else blocks


def collapse_long_table(table: TextTable, noun: str = "line") -> Sequence[ReportBlock]:
    """Collapse `table` if it has over `MAX_EXPANDED_ROWS` rows. `noun` names one of its rows."""
    return collapse_if(
        len(table.rows) > MAX_EXPANDED_ROWS, f"All {format_count(len(table.rows), noun)}", table
    )


def tabulate_sets(sets: Sequence[NamedSet]) -> Sequence[ReportBlock]:
    """Return a table of the definitions of `sets`, or nothing if there are none."""
    if not sets:
        return []
    rows = [
        [named_set.name, format_weight(len(named_set.values)), named_set.format_values()]
        for named_set in sets
    ]
    value_count = sum(len(named_set.values) for named_set in sets)
    title = f"The values of {format_count(len(sets), 'set')}"
    return collapse_if(
        value_count > _MAX_EXPANDED_SET_VALUES,
        title,
        TextTable(["Set", "Size", "Values"], rows, "lrl"),
    )


def get_block_type(block: ReportBlock) -> str:
    """Return the class name of `block`, on which the templates dispatch."""
    return type(block).__name__
