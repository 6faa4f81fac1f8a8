"""The report sections on the training data. They show aggregates, never individual rows."""

from collections.abc import Iterator

from ....model import RuleSet
from ....model.core.errors import format_count, format_weight, quote_text
from ....model.core.names import format_name
from ....model.metadata import DataNote
from ....model.reporting.palette import create_palette
from ....model.syntax.proportions import create_rate_formatter
from .blocks import (
    MAX_EXPANDED_ROWS,
    Caption,
    Heading,
    ReportBlock,
    TextTable,
    collapse_if,
    collapse_long_table,
)


def build_data_section(rules: RuleSet) -> Iterator[ReportBlock]:
    note = rules.typed_notes.data
    if not note:
        yield from rules.typed_notes.notices
        return
    source = f" of {note.name}" if note.name else ""
    weight = create_rate_formatter(rules).weight_name
    statistics = (f"weighted by {weight}; " if weight else "") + create_palette(
        rules
    ).describe_target(note)
    target = f"{format_name(rules.target.name)} ({statistics})"
    yield f"{format_count(note.rows, 'row')}{source}. The target is {target}."
    yield from _build_column_table(rules, note)
    # Dropped columns have their own table, so their notices are not repeated.
    exclusions = {str(n) for n in rules.typed_notes.notice_records if n.excluded_columns}
    yield from (text for text in rules.typed_notes.notices if text not in exclusions)
    yield from _build_exclusion_table(rules, note)


def _build_column_table(rules: RuleSet, note: DataNote) -> Iterator[ReportBlock]:
    theta = rules.typed_notes.theta
    used_names = {column.name for column in (*rules.tested, *rules.inputs)}
    roles = dict.fromkeys(used_names, "yes") | {rules.target.name: "target"}
    rows = [
        [c.name, c.kind or "", "" if c.numeric else format_weight(c.value_count)]
        + [format_weight(note.missing.get(c.name, 0))]
        + ([str(theta.get(c.name, ""))] if theta else [])
        + [roles.get(c.name, "")]
        for c in (*rules.columns, *([rules.target] if rules.target.name in theta else []))
    ]
    header = ["Column", "Kind", "Values", "Missing", *(["θ"] if theta else []), "Used"]
    yield from collapse_long_table(
        TextTable(header, rows, "llrrrl" if theta else "llrrl"), "column"
    )
    if theta:
        yield Caption(
            "θ is the least common multiple of the numbers of values in a column's cells."
        )


def _build_exclusion_table(rules: RuleSet, note: DataNote) -> Iterator[ReportBlock]:
    inputs = {column.name for column in rules.inputs}
    rows = [
        [f"Column {quote_text(name)}", reason]
        for name, reason in note.left_out.items()
        if name not in inputs
    ]
    if note.unlabelled:
        reason = f"no value for {quote_text(rules.target.name)}"
        rows.insert(0, [format_count(note.unlabelled, "row"), reason])
    if not rows:
        yield f"No column was left out, and every row had {rules.task.prediction_noun}."
        return
    yield Heading("Left out")
    table = TextTable(["What", "Why"], rows, "ll")
    yield from collapse_if(
        len(rows) > MAX_EXPANDED_ROWS, f"All {format_weight(len(rows))}, with reasons", table
    )


def build_contradictions_section(rules: RuleSet) -> Iterator[ReportBlock]:
    note = rules.typed_notes.contradictions
    if note and note.groups:
        yield from create_palette(rules).describe_contradictions(note)
