"""Compute the positions of a diagram's boxes and arrows. All lengths are in pixels."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Protocol

from ....model.syntax.value_sets import NamedSet
from .diagram import Diagram, DiagramBox
from .text_metrics import estimate_text_width, wrap_text

_PADDING, _BAR_HEIGHT, _MARGIN = 10, 5, 16
_FONT_SIZES = {"title": 17, "test": 13, "outcome": 14, "detail": 11}
_LINE_HEIGHT = 1.35
_CHILD_GAP, _SIBLING_GAP, _OUTLINE_INDENT = 28, 10, 28
_YES_ARROW_LENGTH, _NO_ARROW_LENGTH = 48, 34  # in a flow chart
_TREE_TEXT_WIDTHS, _WIDE_TEXT_WIDTH = (220, 165), 380  # maximum line widths
_MAX_EMBEDDED_WIDTH = 1200  # a wider tree is illegible when scaled to fit paper
_MAX_STANDALONE_WIDTH = 2400
_MIN_STANDALONE_WIDTH = 340


class TextLine(NamedTuple):
    text: str
    role: str
    size: int
    y: int
    """The baseline, measured from the top of its box."""


@dataclass
class BoxLayout:
    box: DiagramBox
    lines: list[TextLine]
    width: int
    height: int
    x: int = 0
    y: int = 0

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def middle(self) -> int:
        return self.y + self.height // 2

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def bar(self) -> list[tuple[str, float, float]]:
        """The colour, left edge and width of each segment of the box's bar."""
        segments, x = [], float(_PADDING)
        for segment in self.box.segments:
            width = segment.fraction * (self.width - 2 * _PADDING)
            segments.append((segment.colour, round(x, 1), round(width, 1)))
            x += width
        return segments


class Arrow(NamedTuple):
    path: str
    label: str = ""
    x: int = 0
    y: int = 0


class LegendEntry(NamedTuple):
    colour: str
    lines: list[TextLine]
    x: int
    y: int


class ChartAnnotations(Protocol):
    """The text that is drawn above and below any chart."""

    @property
    def title(self) -> str: ...
    @property
    def caption(self) -> str: ...
    @property
    def legend(self) -> dict[str, str]: ...
    @property
    def sets(self) -> list[NamedSet]: ...


@dataclass
class Drawing:
    annotations: ChartAnnotations
    frames: list[BoxLayout]
    arrows: list[Arrow]
    width: int
    height: int
    header: list[TextLine] = field(default_factory=list)
    legend_entries: list[LegendEntry] = field(default_factory=list)
    footer: list[TextLine] = field(default_factory=list)
    top: int = _MARGIN
    """The y coordinate at which `frames` begin."""
    margin: int = _MARGIN
    pad: int = _PADDING
    bar: int = _BAR_HEIGHT


def layout_diagram(diagram: Diagram, standalone: bool) -> Drawing:
    """Lay out `diagram`. `standalone` adds the title, caption, legend and named sets."""
    frames, arrows = _arrange_boxes(
        diagram, _MAX_STANDALONE_WIDTH if standalone else _MAX_EMBEDDED_WIDTH
    )
    width = max(_MIN_STANDALONE_WIDTH * standalone, *(frame.right for frame in frames))
    height = max(frame.bottom for frame in frames)
    drawing = Drawing(diagram, frames, arrows, width + 2 * _MARGIN, height + 2 * _MARGIN)
    if standalone:
        add_header(drawing, width)
        add_footer(drawing, width)
    return drawing


def _arrange_boxes(diagram: Diagram, max_width: int) -> tuple[list[BoxLayout], list[Arrow]]:
    """Position the boxes. A tree over `max_width` gets narrower boxes, or becomes an outline."""
    for text_width in _TREE_TEXT_WIDTHS if diagram.is_tree else ():
        frames = [_measure_box(box, text_width) for box in diagram.boxes]
        arrows = _arrange_tree(frames)
        if max(frame.right for frame in frames) <= max_width:
            return frames, arrows
    frames = [_measure_box(box, _WIDE_TEXT_WIDTH) for box in diagram.boxes]
    return frames, _arrange_outline(frames) if diagram.is_tree else _arrange_flow_chart(frames)


def typeset_lines(
    texts: list[tuple[str, str]], max_width: int, top: int
) -> tuple[list[TextLine], int, int]:
    """Wrap and stack (text, role) pairs from `top`. Return the lines, their width and bottom."""
    lines, width = [], 0.0
    for text, role in texts:
        size, bold = _FONT_SIZES[role], role in ("title", "outcome")
        for line in wrap_text(text, max_width, size, bold):
            lines.append(TextLine(line, role, size, top + size))
            width = max(width, estimate_text_width(line, size, bold))
            top += round(size * _LINE_HEIGHT)
    return lines, math.ceil(width), top


def _measure_box(box: DiagramBox, text_width: int) -> BoxLayout:
    texts = [(condition, "test") for condition in box.conditions]
    if box.outcome:
        texts.append((f"{box.outcome.label}  {box.outcome.chance}".rstrip(), "outcome"))
    if box.detail:
        texts.append((box.detail, "detail"))
    lines, width, bottom = typeset_lines(texts, text_width, _PADDING - 2)
    return BoxLayout(
        box,
        lines,
        width + 2 * _PADDING,
        bottom + _PADDING - 2 + (_BAR_HEIGHT + 4) * bool(box.segments),
    )


def _arrange_tree(frames: list[BoxLayout]) -> list[Arrow]:
    """Lay out a tree left to right. Each subtree has its own strip, and parents are centred."""
    children: list[list[int]] = [[] for _ in frames]
    for i, frame in enumerate(frames[1:], 1):
        children[frame.box.parent].append(i)
    # Bottom-up: each strip's height, and the offsets of the box and child strips within it.
    heights, offset = [frame.height for frame in frames], [0] * len(frames)
    for i in reversed(range(len(frames))):
        frame, child_indices = frames[i], children[i]
        if not child_indices:
            continue
        end, child_width = 0, max(frames[child].width for child in child_indices)
        for child in child_indices:
            offset[child], end = end, end + heights[child] + _SIBLING_GAP
            frames[child].width = child_width
        middles = (
            offset[child] + frames[child].middle for child in (child_indices[0], child_indices[-1])
        )
        top = sum(middles) // 2 - frame.height // 2
        frame.y, overhang = max(top, 0), max(-top, 0)
        for child in child_indices:
            offset[child] += overhang
        heights[i] = max(end - _SIBLING_GAP + overhang, frame.bottom)
    arrows = []
    for i, frame in enumerate(frames[1:], 1):
        parent = frames[frame.box.parent]
        offset[i] += offset[frame.box.parent]
        frame.x, frame.y = parent.right + _CHILD_GAP, frame.y + offset[i]
        fork = parent.right + _CHILD_GAP // 2 - 2
        arrows.append(Arrow(f"M{parent.right} {parent.middle}H{fork}V{frame.middle}H{frame.x}"))
    return arrows


def _arrange_outline(frames: list[BoxLayout]) -> list[Arrow]:
    """Lay out one box per line, indented under its parent."""
    arrows, width = [], max(frame.width for frame in frames)
    for frame in frames:
        frame.width = width  # so that the bars can be compared
    for previous, frame in pairwise(frames):
        parent = frames[frame.box.parent]
        frame.x, frame.y = parent.x + _OUTLINE_INDENT, previous.bottom + _SIBLING_GAP // 2 + 1
        arrows.append(Arrow(f"M{parent.x + _PADDING} {parent.bottom}V{frame.middle}H{frame.x}"))
    return arrows


def _arrange_flow_chart(frames: list[BoxLayout]) -> list[Arrow]:
    """Stack the condition boxes on the left, each with its outcome box to the right."""
    condition_boxes, outcome_boxes, last = frames[:-1:2], frames[1::2], frames[-1]
    left_width = max(frame.width for frame in (*condition_boxes, last))
    right_width = max((frame.width for frame in outcome_boxes), default=0)
    top = 0
    for condition, outcome in zip(condition_boxes, outcome_boxes, strict=True):
        height = max(condition.height, outcome.height)
        condition.width, condition.y = left_width, top + height // 2 - condition.height // 2
        outcome.width, outcome.y = right_width, top + height // 2 - outcome.height // 2
        outcome.x = left_width + _YES_ARROW_LENGTH
        top += height + _NO_ARROW_LENGTH
    last.width, last.y = left_width, top
    arrows = []
    for frame in frames[1:]:
        parent, label = frames[frame.box.parent], frame.box.arrow_label
        if frame.x:
            path = f"M{left_width} {frame.middle}H{frame.x}"
            x = left_width + _PADDING
            y = frame.middle - 6
        else:
            path = f"M{left_width // 2} {parent.bottom}V{frame.y}"
            x, y = left_width // 2 + 8, (parent.bottom + frame.y) // 2 + 2
        arrows.append(Arrow(path, label, x, y))
    return arrows


def add_header(drawing: Drawing, text_width: int) -> None:
    annotations, swatch_width = drawing.annotations, 15
    texts = [(annotations.title, "title"), (annotations.caption, "detail")]
    drawing.header, _, end = typeset_lines(texts, text_width, _MARGIN)
    x, y = 0, end + _PADDING // 2
    for label, colour in annotations.legend.items():
        lines, width, height = typeset_lines([(label, "test")], text_width - swatch_width, 0)
        if x and x + swatch_width + width > text_width:
            x, y = 0, end
        drawing.legend_entries.append(LegendEntry(colour, lines, x, y))
        x, end = x + swatch_width + width + _MARGIN, max(end, y + height)
    drawing.top += end
    drawing.height += end


def add_footer(drawing: Drawing, text_width: int) -> None:
    """Append the definitions of the named sets to the bottom of `drawing`."""
    for named_set in drawing.annotations.sets:
        texts = [
            (f"Set {named_set.format_title()}:", "test"),
            (named_set.format_values(), "detail"),
        ]
        lines, _, end = typeset_lines(texts, text_width, drawing.height)
        drawing.footer += lines
        drawing.height = end + _MARGIN
