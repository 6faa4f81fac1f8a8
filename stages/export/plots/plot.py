"""The layout of a plot of model size against a metric, and plain-text plotting."""

import math
from typing import NamedTuple

from ....model.metadata.metric import MetricDefinition
from .text_metrics import estimate_text_width
from .ticks import choose_ticks

_ROUND_SIZES = [digit * 10**power for power in range(19) for digit in (1, 2, 5)]
_MIN_TICK_STEP = 0.002  # relative to the largest score if the metric is in the target's unit
_MIN_LEFT_MARGIN, _FONT_SIZE = 64, 13  # pixels, for the tick labels of the y axis
_MAX_TICKS = 6
_TEXT_COLUMNS, _TEXT_LINES = 56, 12  # the size of a plain-text plot


class MethodPoint(NamedTuple):
    label: str
    size: float
    score: float
    chosen: bool


class PlotMarker(NamedTuple):
    """A marker, labelled with method numbers. `x` and `y` run from 0 to 1, from the lower left."""

    numbers: str
    x: float
    y: float
    chosen: bool


class Plot:
    """Points and ticks. Sizes vary widely and may be 0, so the x axis is log(1 + size)."""

    def __init__(self, points: list[MethodPoint], metric: MetricDefinition) -> None:
        sizes, scores = [point.size for point in points], [point.score for point in points]
        ticks = [0, *_ROUND_SIZES]
        first = max(i for i, tick in enumerate(ticks) if tick <= min(sizes))
        last = min(i for i, tick in enumerate(ticks) if tick > max(sizes))
        self.points, self.metric, self.size_ticks = points, metric, ticks[first : last + 1]
        min_step = _MIN_TICK_STEP * (max(map(abs, scores)) if metric.unit == "target" else 1)
        # Leave space above the highest point for its label, but cap a proportion at 100%.
        high = max(scores) + min_step / 100
        high = min(high, 1) if metric.unit == "proportion" else high
        self.score_ticks = choose_ticks(
            min(*scores, high - min_step / 100), high, _MAX_TICKS, min_step
        )
        label_width = max(
            estimate_text_width(metric.format_value(tick), _FONT_SIZE) for tick in self.score_ticks
        )
        self.left = max(_MIN_LEFT_MARGIN, math.ceil(label_width) + _FONT_SIZE)

    def scale_x(self, size: float) -> float:
        low, high = math.log1p(self.size_ticks[0]), math.log1p(self.size_ticks[-1])
        return (math.log1p(size) - low) / (high - low)

    def scale_y(self, score: float) -> float:
        return (score - self.score_ticks[0]) / (self.score_ticks[-1] - self.score_ticks[0])

    def list_legend_labels(self) -> list[str]:
        """Return the method label for each marker number."""
        return [point.label + (" (passed on)" if point.chosen else "") for point in self.points]

    def build_markers(self) -> list[PlotMarker]:
        """Return one marker per point. Overlapping markers share one label."""
        markers: list[PlotMarker] = []
        for number, point in enumerate(self.points, 1):
            marker = PlotMarker(
                str(number), self.scale_x(point.size), self.scale_y(point.score), point.chosen
            )
            near = (
                abs(other.x - marker.x) < 0.03 and abs(other.y - marker.y) < 0.04
                for other in markers
            )
            i = next((i for i, is_near in enumerate(near) if is_near and markers[i].numbers), None)
            if i is not None:
                markers[i] = markers[i]._replace(numbers=f"{markers[i].numbers},{number}")
            markers.append(marker if i is None else marker._replace(numbers=""))
        return markers

    def render_text(self) -> str:
        """Render the plot and its legend as plain text."""
        numbers: dict[tuple[int, int], list[str]] = {}
        for number, point in enumerate(self.points, 1):
            cell = to_text_cell(self.scale_x(point.size), self.scale_y(point.score))
            numbers.setdefault(cell, []).append(str(number))
        plot = render_text_plot(
            {cell: ",".join(labels) for cell, labels in numbers.items()},
            {self.scale_x(tick): f"{tick:,}" for tick in self.size_ticks},
            {self.scale_y(tick): self.metric.format_value(tick) for tick in self.score_ticks},
        )
        legend = (
            f"{number:>6}  {line}" for number, line in enumerate(self.list_legend_labels(), 1)
        )
        return "\n".join([self.metric.heading, f"{plot}  conditions", "", *legend])


def to_text_cell(x: float, y: float) -> tuple[int, int]:
    """Return the (column, line) in a plain-text plot for `x` and `y`, which run from 0 to 1."""
    return round(x * _TEXT_COLUMNS), round(y * _TEXT_LINES)


def render_text_plot(
    markers: dict[tuple[int, int], str], x_ticks: dict[float, str], y_ticks: dict[float, str]
) -> str:
    """Render `markers` between two axes. Tick positions run from 0 to 1."""
    y_labels = {round(y * _TEXT_LINES): text for y, text in y_ticks.items()}
    margin, lines = max(6, *map(len, y_labels.values())), []
    for y in range(_TEXT_LINES, -1, -1):
        row = {x: marker for (x, line), marker in markers.items() if line == y}
        lines.append(f"{y_labels.get(y, ''):>{margin}} |{_align_at_columns(row)}")
    x_labels = _align_at_columns({round(x * _TEXT_COLUMNS): text for x, text in x_ticks.items()})
    return "\n".join(
        [*lines, f"{'':{margin}} +{'-' * (_TEXT_COLUMNS + 1)}", f"{'':{margin}}  {x_labels}"]
    )


def _align_at_columns(texts: dict[int, str]) -> str:
    line = ""
    for column in sorted(texts):
        line = (line + (" " if line else "")).ljust(column) + texts[column]
    return line
