"""Format the paired comparison of new rules with the present (baseline) rules."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..core.errors import format_number, format_weight, quote_text
from ..core.formatting import (
    UNDEFINED,
    Sections,
    TextTable,
    build_numeric_table,
    format_decimal,
    format_percentage_points,
    format_proportion,
)
from ..core.names import format_name
from ..metadata.baseline_comparison import BaselineComparison, MetricComparison, PredictionChange
from ..metadata.metric import get_metric
from ..statistics.rounding import round_for_display
from ..syntax.proportions import RateFormatter

_MAX_LISTED_CHANGES = 12  # (present, new) prediction pairs listed for a multiclass target


def format_verdict(note: BaselineComparison) -> str:
    sentence = {
        "better": "The new rules are clearly better than {}.",
        "worse": "The new rules are not better than {}: they are clearly worse.",
        "unclear": "The new rules are not clearly better than {}: the difference may be chance.",
        "trade-off": "The new rules are not clearly better than {}: they gain on one measure and "
        "lose on another.",
    }[note.verdict].format(note.name)
    flagged = note.measures.get("flagged")
    if note.verdict == "trade-off" and flagged and flagged.present:
        budget = f"{100 * flagged.present:.2g}%" if flagged.present < 0.995 else "100%"
        sentence += f" To compare like with like, learn with a budget of {budget}, as those flag."
    return sentence


def build_classification_sections(note: BaselineComparison, rates: RateFormatter) -> Sections:
    changes = (
        _tabulate_flags(note, note.flagged, rates) if note.flagged else _tabulate_outcomes(note)
    )
    return _build_sections(note, format_decimal, changes)


def build_regression_sections(note: BaselineComparison, rates: RateFormatter) -> Sections:
    errors = (
        value
        for name, measure in note.measures.items()
        if name == "rmse"
        for value in (measure.present, measure.new)
    )
    format_value = partial(format_at_scale, scale=min(filter(None, errors), default=0.0) / 10)
    rows = [
        [change.new.capitalize(), *_format_size([change]), *map(format_value, change.means)]
        for change in note.swaps
    ]
    header = ["New amount", "Rows", "Share", "Mean present", "Mean new", "Really"]
    return _build_sections(note, format_value, build_numeric_table(header, rows))


def format_at_scale(value: float | None, scale: float) -> str:
    """Format a value of the target, to the precision that a deviation of `scale` justifies."""
    return (
        UNDEFINED
        if value is None
        else format_number(round_for_display(np.array([value]), scale)[0])
    )


def _build_sections(
    note: BaselineComparison, format_value: Callable[[float], str], changes: TextTable
) -> Sections:
    """`format_value` formats the metrics that are not proportions."""
    metrics = sorted(map(get_metric, note.measures), key=lambda metric: not metric.needs_costs)
    rows = [
        [
            metric.definition.heading,
            *_format_comparison_cells(
                note.measures[metric.name], None if metric.unit == "proportion" else format_value
            ),
        ]
        for metric in metrics
    ]
    header = ["Measure", "Present", "New", "Difference", "95% interval"]
    return {
        f"Against {note.name}": (format_verdict(note), build_numeric_table(header, rows)),
        "Who changes": ("", changes),
    }


def _format_comparison_cells(
    comparison: MetricComparison, format_value: Callable[[float], str] | None
) -> list[str]:
    """Return the present value, the new value, their difference and its interval.

    `format_value` is None for a proportion, whose difference is in percentage points.
    """

    def format_difference(value: float) -> str:
        return (
            ("+" if value > 0 else "") + format_value(value)
            if format_value
            else format_percentage_points(value)
        )

    format_level = format_value or format_proportion
    difference = format_difference(comparison.new - comparison.present) + (
        "" if format_value else " points"
    )
    interval = " to ".join(map(format_difference, comparison.interval or ())) or UNDEFINED
    return [format_level(comparison.present), format_level(comparison.new), difference, interval]


def _tabulate_flags(note: BaselineComparison, flagged: str, rates: RateFormatter) -> TextTable:
    """Tabulate the rows by whether the present rules and the new ones flag them."""
    titles = {
        (False, True): "Newly",
        (True, False): "No longer",
        (True, True): "By both",
        (False, False): "By neither",
    }
    rows = []
    for flags, title in titles.items():
        changes = [
            change
            for change in note.swaps
            if (change.present == flagged, change.new == flagged) == flags
        ]
        rows.append([title, *_format_size(changes), _format_pooled_rate(changes, 2)])
    header = [
        f"Flagged as {quote_text(flagged)}",
        "Rows",
        "Share",
        f"Really {rates.format_class(flagged)}",
    ]
    return build_numeric_table(header, rows)


def _tabulate_outcomes(note: BaselineComparison) -> TextTable:
    """Tabulate the rows by how their outcome changes from the present rules to the new."""
    changed = sorted(
        (change for change in note.swaps if change.present != change.new),
        key=lambda change: -change.share,
    )
    groups = [
        *(
            (f"{format_name(change.present)} → {format_name(change.new)}", [change])
            for change in changed[:_MAX_LISTED_CHANGES]
        ),
        ("Other changes", changed[_MAX_LISTED_CHANGES:]),
        ("No change", [change for change in note.swaps if change.present == change.new]),
    ]
    rows = [
        [
            title,
            *_format_size(changes),
            _format_pooled_rate(changes, 0),
            _format_pooled_rate(changes, 1),
        ]
        for title, changes in groups
        if changes
    ]
    return build_numeric_table(
        ["Answer", "Rows", "Share", "Present is right", "New is right"], rows
    )


def _format_size(changes: list[PredictionChange]) -> list[str]:
    return [
        format_weight(round(sum(change.rows for change in changes), 1)),
        format_proportion(sum(change.share for change in changes)),
    ]


def _format_pooled_rate(changes: list[PredictionChange], mean_index: int) -> str:
    """Format the weighted mean of `means[mean_index]`."""
    total_fraction = sum(change.share for change in changes)
    return format_proportion(
        sum(change.share / total_fraction * change.means[mean_index] for change in changes)
        if total_fraction
        else None
    )
