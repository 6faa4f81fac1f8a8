"""Render a comparison's plots as standalone SVG files."""

from typing import NamedTuple

from ...model.metadata.comparison import Comparison, FriedmanTest
from ...model.reporting import comparison
from ..export.formats.html import escape_control_characters
from ..export.plots.text_metrics import estimate_text_width
from ..export.report.comparison import build_size_plot
from ..export.templating import render_template

_FONT_SIZE = 13  # pixels, as in the templates


class _MethodLabel(NamedTuple):
    text: str
    rank: float
    left: bool
    line: int


def render_size_plot(note: Comparison) -> str:
    axes = build_size_plot(note)
    legend = [escape_control_characters(line) for line in axes.list_legend_labels()]
    return render_template(
        "plot.svg.j2",
        axes=axes,
        key=legend,
        key_width=max(estimate_text_width(line, _FONT_SIZE) for line in legend),
    )


def render_critical_difference(note: Comparison, test: FriedmanTest) -> str:
    """Render Demšar's diagram: methods by mean rank, with bars joining indistinguishable ones."""
    methods = sorted(note.methods, key=lambda method: method.rank)
    left_count = (len(methods) + 1) // 2
    labels = [
        _MethodLabel(
            f"{escape_control_characters(method.method)} ({method.rank:.2f})",
            method.rank,
            i < left_count,
            min(i, len(methods) - 1 - i),
        )
        for i, method in enumerate(methods)
    ]
    left_width, right_width = (
        max(estimate_text_width(label.text, _FONT_SIZE) for label in side)
        for side in (labels[:left_count], labels[left_count:])
    )
    ranks = [method.rank for method in methods]
    # Nemenyi's test applies only after a significant Friedman test.
    max_gap = test.critical_difference if test.p < comparison.SIGNIFICANCE_LEVEL else len(ranks)
    return render_template(
        "critical_difference.svg.j2",
        labels=labels,
        left_width=left_width,
        right_width=right_width,
        bars=find_rank_cliques(ranks, max_gap),
        test=test,
        metric=note.ranking_metric.title,
    )


def find_rank_cliques(ranks: list[float], max_gap: float) -> list[tuple[float, float]]:
    """Return the end ranks of each maximal run of sorted `ranks` that spans under `max_gap`."""
    runs: dict[int, int] = {}
    for first, rank in enumerate(ranks):
        last = sum(other - rank < max_gap for other in ranks) - 1
        if last > first:
            runs.setdefault(last, first)
    return [(ranks[first], ranks[last]) for last, first in runs.items()]
