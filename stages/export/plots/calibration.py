"""The layout of a regression calibration plot: the positions of its dots and ticks, in pixels."""

import math
from typing import NamedTuple

from ....model.core.errors import format_number
from ....model.core.formatting import format_target_value
from ....model.metadata.evaluation import RegressionBin, RegressionEvaluation
from .plot import render_text_plot, to_text_cell
from .text_metrics import estimate_text_width
from .ticks import choose_ticks

_WIDTH, _HEIGHT, _TOP = 520, 300, 28
_FONT_SIZE, _GAP = 13, 12  # the gap is beside a tick label
_MAX_TICKS = 7
_MIN_RADIUS, _MAX_RADIUS = 3, 7
# As a fraction of the dots' range. A longer error bar, as outliers cause, is clipped.
_MAX_ERROR_BAR_MARGIN = 0.5


class CalibrationDot(NamedTuple):
    x: float
    y: float
    radius: float
    top: float
    bottom: float
    """The error bar runs from `top` to `bottom`."""
    text: str


class CalibrationPlot:
    """Both axes have the same scale, so that calibrated predictions lie on the diagonal."""

    width, height, top = _WIDTH, _HEIGHT, _TOP

    def __init__(self, target: str, note: RegressionEvaluation) -> None:
        self.target, self.note, bins = target, note, note.calibration
        means = [note.baseline.mean, *(mean for b in bins for mean in (b.predicted, b.actual))]
        margin = _MAX_ERROR_BAR_MARGIN * (max(means) - min(means)) if len(bins) > 1 else math.inf
        low = max(min(means) - margin, min(*means, *(b.actual - b.deviation for b in bins)))
        high = min(max(means) + margin, max(*means, *(b.actual + b.deviation for b in bins)))
        self.ticks = {tick: format_number(tick) for tick in choose_ticks(low, high, _MAX_TICKS)}
        self.axis_min, self.axis_max = min(self.ticks), max(self.ticks)
        label_width = max(estimate_text_width(text, _FONT_SIZE) for text in self.ticks.values())
        self.left = math.ceil(label_width) + 2 * _GAP
        self.right = math.ceil(label_width / 2) + _GAP
        self.label_stride = math.ceil((label_width + _GAP) * (len(self.ticks) - 1) / _WIDTH)
        """Only every n-th tick of the x axis is labelled, so that long labels do not overlap."""

    def _normalize_value(self, value: float) -> float:
        return min(1.0, max(0.0, (value - self.axis_min) / (self.axis_max - self.axis_min)))

    def scale_x(self, value: float) -> float:
        return round(self.left + _WIDTH * self._normalize_value(value), 1)

    def scale_y(self, value: float) -> float:
        return round(_TOP + _HEIGHT * (1 - self._normalize_value(value)), 1)

    def build_dots(self) -> list[CalibrationDot]:
        max_fraction = max(b.share for b in self.note.calibration) or 1
        return [self._build_dot(b, b.share / max_fraction) for b in self.note.calibration]

    def _build_dot(self, record: RegressionBin, relative_size: float) -> CalibrationDot:
        radius = round(max(_MIN_RADIUS, _MAX_RADIUS * math.sqrt(relative_size)), 1)
        error_bar = (
            self.scale_y(record.actual + record.deviation),
            self.scale_y(record.actual - record.deviation),
        )
        predicted, actual = (
            format_target_value(value, self.note.rmse)
            for value in (record.predicted, record.actual)
        )
        text = f"predicted {predicted}, actual {actual}"
        return CalibrationDot(
            self.scale_x(record.predicted), self.scale_y(record.actual), radius, *error_bar, text
        )

    def render_text(self) -> str:
        """Render the plot as plain text."""
        ticks = {self._normalize_value(tick): text for tick, text in self.ticks.items()}
        markers = {to_text_cell(position, position): "·" for position in ticks}
        for record in self.note.calibration:
            markers[
                to_text_cell(
                    self._normalize_value(record.predicted), self._normalize_value(record.actual)
                )
            ] = "o"
        x_ticks = dict(list(ticks.items())[:: self.label_stride])
        legend = "o is the mean of unseen rows with similar predictions; · marks actual = predicted"
        return "\n".join(
            ["Actual", f"{render_text_plot(markers, x_ticks, ticks)}  predicted", "", legend]
        )
