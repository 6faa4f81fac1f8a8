"""The report section on rough sets. It identifies rows by number, and shows no cell values."""

from collections.abc import Iterator, Mapping

from ....model import RuleSet
from ....model.core.errors import format_count, format_weight, quote_text
from ....model.core.formatting import format_proportion
from ....model.metadata import RowSet
from .blocks import Caption, Heading, ReportBlock, TextTable


def build_rough_sets_section(rules: RuleSet) -> Iterator[ReportBlock]:
    note = rules.typed_notes.rough_sets
    if not note:
        return
    yield (
        f"The attributes divide the rows into {format_count(note.granules, 'granule')}. The "
        f"dependency degree, the share of rows whose granule has one class, is "
        f"{format_proportion(note.dependency)}."
    )
    yield (
        "The core, of which no column can go without lowering that: "
        f"{_format_column_names(note.core)}."
    )
    yield (
        "One reduct, which keeps it and has no column to spare: "
        f"{_format_column_names(note.reduct)}."
    )
    yield Heading("Approximations")
    yield TextTable(
        ["Class", "Lower", "Its rows", "Upper", "Its rows"],
        [
            [label, *_format_row_set(sets.lower), *_format_row_set(sets.upper)]
            for label, sets in note.classes.items()
        ],
        "lrlrl",
    )
    yield Caption(
        "A class's lower approximation holds the granules that have only that class, and its "
        "upper approximation those that have it at all. Rows of data are numbered from 1."
    )
    if note.conflicts:
        yield Heading("Conflict groups")
        if len(note.conflicts) < note.groups:
            yield f"The largest {len(note.conflicts):,} of {note.groups:,}."
        rows = [
            [str(number), *_format_row_set(group), _format_class_weights(group.classes)]
            for number, group in enumerate(note.conflicts, 1)
        ]
        yield TextTable(["Group", "Size", "Its rows", "Classes"], rows, "lrll")


def _format_column_names(columns: list[str]) -> str:
    return ", ".join(map(quote_text, columns)) or "no column"


def _format_row_set(row_set: RowSet) -> list[str]:
    omitted_count = row_set.size - len(row_set.rows)
    row_numbers = [
        *map(str, row_set.rows),
        *([f"{omitted_count:,} not named"] if omitted_count else []),
    ]
    return [format_weight(row_set.weight), ", ".join(row_numbers)]


def _format_class_weights(weights: Mapping[str, float]) -> str:
    return ", ".join(
        f"{label}: {format_weight(weight)}" for label, weight in weights.items() if weight
    )
