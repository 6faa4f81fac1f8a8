"""The report section on a comparison: its tables, and a plot of size against its metric."""

from collections.abc import Iterator

from ....model import RuleSet
from ....model.metadata import Comparison
from ....model.reporting import comparison
from ..plots.plot import MethodPoint, Plot
from .blocks import Caption, Heading, ReportBlock, WarningBlock, collapse_long_table


def build_comparison_section(rules: RuleSet) -> Iterator[ReportBlock]:
    note = rules.typed_notes.comparison
    if not note:
        return
    yield WarningBlock(comparison.format_verdict(note))
    for title, table in comparison.build_tables(note).items():
        yield Heading(title)
        yield from collapse_long_table(table)
    yield Caption(comparison.format_legend(note))
    yield Heading(f"Size against {note.ranking_metric.title}")
    yield build_size_plot(note)


def build_size_plot(note: Comparison) -> Plot:
    metric = note.ranking_metric
    points = [
        MethodPoint(
            result.method,
            result.conditions,
            result.get_value(metric.name),
            result.method == note.chosen,
        )
        for result in note.methods
    ]
    return Plot(points, metric)
