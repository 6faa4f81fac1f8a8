"""The chart of a points model: a bar per rule and, for classes, the probability by total.

All lengths are in pixels.
"""

import math
from itertools import groupby
from typing import NamedTuple

from ....model.core.formatting import TextTable
from ....model.reporting.palette import ClassificationPalette, Palette
from ....model.syntax.conditions import (
    NO_RULE_MESSAGE,
    describe_recount_source,
    format_rule_lines,
    format_title,
)
from ....model.syntax.printer.points import AdditiveClassificationFormatter
from ....model.syntax.value_sets import NamedSet, register_rule_sets
from .layout import Drawing, TextLine, add_footer, add_header, typeset_lines
from .text_metrics import estimate_text_width
from .ticks import choose_ticks

_WIDTH = 480  # still legible when scaled to a phone screen
_LEFT_MARGIN = 40  # for the curve's tick labels; the minimum for a rule's points label
_POINTS_FONT_SIZE, _GAP = 13, 8  # the gap follows a rule's points label
_BAR_HEIGHT, _BAR_ROW_HEIGHT = 12, 26  # the row is the space for a bar under its rule
_CURVE_HEIGHT, _AXIS_HEIGHT = 180, 44
_MIN_RADIUS, _MAX_RADIUS = 1.5, 8
_MAX_TICKS = 10
_MIN_PERCENT_STEP = 0.01  # a label with more decimals would not fit in the left margin
_TEXT_BAR_LENGTH = 20  # characters in the longest plain-text bar


class PointsBar(NamedTuple):
    condition_text: str
    points: str
    colour: str
    fraction: float
    """The bar's length, as a fraction of the chart's width."""
    text: list[TextLine]
    y: int
    start: float = 0.0
    """The bar's left edge, as a fraction of the chart's width."""


class OutcomeZone(NamedTuple):
    """A range of adjacent totals that have the same outcome."""

    colour: str
    left: float
    right: float


class ProbabilityCurve(NamedTuple):
    """Positions are relative to the top left corner of the axes."""

    label: list[TextLine]
    top: int
    path: list[tuple[float, float]]
    dots: list[tuple[float, float, float]]
    """The (x, y, radius) of the observed rate at each total that has training rows."""
    zones: list[OutcomeZone]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


class PointsChart(NamedTuple):
    title: str
    caption: str
    legend: dict[str, str]
    sets: list[NamedSet]
    bars: list[PointsBar]
    height: int
    curve: ProbabilityCurve | None = None
    zero: float | None = None
    """The position of 0 points as a fraction of the width, if negative bars extend to the left."""
    left: int = _LEFT_MARGIN
    bar: int = _BAR_HEIGHT
    curve_height: int = _CURVE_HEIGHT

    @property
    def width(self) -> int:
        """The width of the area for the bars and the curve."""
        return _WIDTH - self.left

    def build_drawing(self, standalone: bool) -> Drawing:
        """Lay out the chart. `standalone` adds the title, caption, legend and named sets."""
        margins = 2 * Drawing.margin
        drawing = Drawing(self, [], [], _WIDTH + margins, self.height + margins)
        if standalone:
            add_header(drawing, _WIDTH)
            add_footer(drawing, _WIDTH)
        return drawing

    def to_text_table(self) -> TextTable:
        """Return the bars as a plain-text table."""
        rows = [
            [bar.condition_text, bar.points, "█" * math.ceil(bar.fraction * _TEXT_BAR_LENGTH)]
            for bar in self.bars
        ]
        return TextTable(["If", "Points", "Size"], rows, "lrl")


def _build_bars(palette: Palette, full_width: float) -> tuple[list[PointsBar], int]:
    """Return the bars and their bottom y coordinate. `full_width` is in points."""
    bars, top = [], 0
    rule_texts = zip(
        palette.formatter.visible_rules, format_rule_lines(palette.rules), strict=False
    )
    for number, (rule, line) in enumerate(rule_texts, 1):
        line = line if rule.conditions else "always"
        text, _, end = typeset_lines([(f"{number}. {line}", "test")], _WIDTH, top)
        fraction = abs(rule.points) / full_width
        bars.append(
            PointsBar(line, rule.prediction, palette.get_rule_colour(rule), fraction, text, end + 2)
        )
        top = end + _BAR_ROW_HEIGHT
    return bars, top


def build_regression_chart(palette: Palette) -> PointsChart:
    formatter, points = palette.formatter, [rule.points for rule in palette.formatter.visible_rules]
    full_width = max([0, *points]) - min([0, *points]) or 1
    zero = -min([0, *points]) / full_width
    bars, height = _build_bars(palette, full_width)
    starts = (zero + min(rule_points, 0) / full_width for rule_points in points)
    bars = [bar._replace(start=start) for bar, start in zip(bars, starts, strict=True)]
    label_width = max(
        (estimate_text_width(bar.points, _POINTS_FONT_SIZE, bold=True) for bar in bars), default=0
    )
    left = min(max(_LEFT_MARGIN, math.ceil(label_width) + _GAP), _WIDTH // 2)
    result = formatter.describe_predictions() if bars else NO_RULE_MESSAGE
    caption = " ".join([*formatter.format_heading(), result, *formatter.describe_bounds()])
    sets = register_rule_sets(formatter.model).get_sets()
    return PointsChart(
        format_title(formatter.model), caption, palette.legend, sets, bars, height, None, zero, left
    )


def build_classification_chart(
    formatter: AdditiveClassificationFormatter, palette: ClassificationPalette
) -> PointsChart:
    rules, weight = formatter.model, formatter.rate_formatter.weight_name
    bars, top = _build_bars(
        palette, max((abs(rule.points) for rule in formatter.visible_rules), default=0) or 1
    )
    caption = [
        *(formatter.format_heading() if bars else [NO_RULE_MESSAGE]),
        formatter.describe_predictions(),
        "The curve is the model's chance, over the colour of its answer. The dots are the rates "
        f"in {describe_recount_source(rules) or 'the training rows'}"
        f"{f' as shares of {weight}' if weight else ''}, larger for more rows.",
    ]
    outcomes = dict.fromkeys(level.prediction for level in rules.levels)
    legend = palette.legend | {
        palette.format_class(outcome): palette.get_outcome_colour(outcome) for outcome in outcomes
    }
    curve = _build_curve(formatter, palette, top + _BAR_HEIGHT)
    height = curve.top + _CURVE_HEIGHT + _AXIS_HEIGHT
    sets = register_rule_sets(rules).get_sets()
    return PointsChart(format_title(rules), " ".join(caption), legend, sets, bars, height, curve)


def _build_curve(
    formatter: AdditiveClassificationFormatter, palette: ClassificationPalette, top: int
) -> ProbabilityCurve:
    levels, positive = formatter.model.levels, formatter.positive_index
    low, high = levels[0].key, levels[-1].key
    rates = {
        level: level.counts[positive] / sum(level.counts) for level in levels if any(level.counts)
    }
    max_rate = max(*rates.values(), *(level.probabilities[positive] for level in levels), 0)
    percents = choose_ticks(0, 100 * max_rate, _MAX_TICKS, _MIN_PERCENT_STEP)
    max_row_count = max((level.rows for level in rates), default=0) or 1

    def scale_x(total: float) -> float:
        return round((total - low + 0.5) / (high - low + 1) * (_WIDTH - _LEFT_MARGIN), 1)

    def scale_y(probability: float) -> float:
        return round((1 - 100 * probability / percents[-1]) * _CURVE_HEIGHT, 1)

    def compute_radius(row_count: float) -> float:
        return round(max(_MAX_RADIUS * math.sqrt(row_count / max_row_count), _MIN_RADIUS), 1)

    zone_starts = [next(run) for _, run in groupby(levels, lambda level: level.prediction)]
    edges = [*(scale_x(level.key - 0.5) for level in zone_starts), scale_x(high + 0.5)]
    colours = (palette.get_outcome_colour(level.prediction) for level in zone_starts)
    axis_title = f"Chance of {palette.format_class(formatter.positive)}"
    label, _, end = typeset_lines([(axis_title, "outcome")], _WIDTH, top)
    return ProbabilityCurve(
        label,
        end + _BAR_HEIGHT,
        [(scale_x(level.key), scale_y(level.probabilities[positive])) for level in levels],
        [
            (scale_x(level.key), scale_y(rate), compute_radius(level.rows))
            for level, rate in rates.items()
        ],
        list(map(OutcomeZone, colours, edges, edges[1:])),
        [
            (scale_x(total), f"{total:,}")
            for total in _choose_integer_ticks(low, high)
            if low <= total <= high
        ],
        [(scale_y(tick / 100), f"{tick:g}%") for tick in percents],
    )


def _choose_integer_ticks(low: float, high: float) -> list[int]:
    return list(map(round, choose_ticks(low, high, _MAX_TICKS, min_step=1)))
