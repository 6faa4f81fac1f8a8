"""Normalizes the spellings and missing markers of labels, and validates ordinal levels."""

from collections import Counter
from collections.abc import Collection, Sequence

from ...model import Column
from ...model.core import limits
from ...model.core.dictionary_array import MISSING, merge_counts
from ...model.core.errors import format_choices_hint, format_names, quote_text
from ...model.core.partitions import Partitions
from ...model.data.parsing.columns import parse_labels
from ...model.data.parsing.label_variants import build_spellings_notice, learn_spellings
from ...model.data.parsing.scalars import fold
from ...model.data.raw_table import RawTable
from ...model.data.target import find_affirmative_label
from ...model.metadata.notice import DataValue, Notice, Notifier

# With only these other labels, `NA` is R's missing value.
_BOOLEAN_LABEL_SETS = ({"true"}, {"false"}, {"true", "false"})
_MISSING_MARKERS = ("na", "n/a", "#n/a", "#na", "<na>", "n.a.", "nan", "null")

_LabelCounts = tuple[dict[str, float], frozenset[str]]
"""The row count of each label of a column, and the labels that its source declares."""


def normalize_labels(
    source_name: str,
    raw_partitions: Partitions[RawTable],
    columns: Sequence[Column],
    notify: Notifier,
    is_target: bool,
) -> list[Column]:
    """Return `columns` with their inferred missing markers and spelling variants."""
    normalized, na_column_names = [], []
    label_counts = raw_partitions.map_reduce(
        _merge_label_counts, RawTable.map_columns, _count_labels, columns
    )
    for column, (counts, declared) in zip(columns, label_counts, strict=True):
        _check_cardinality(len(counts), source_name, column)
        known_labels = {*declared, *column.levels, *column.options, *column.map.values()}
        if markers := sorted(_find_missing_markers(counts, is_target) - known_labels):
            column = column.replace(missing=(*column.missing, *markers))
            notify(f"Read {', '.join(markers)} in {quote_text(column.name)} as missing.")
            counts = {label: count for label, count in counts.items() if label not in markers}
        elif "NA" in counts and "NA" not in known_labels:
            na_column_names.append(column.name)
        if spellings := learn_spellings(column, counts, declared):
            differs_in_case = any(fold(a, True) != fold(b, True) for a, b in spellings.items())
            advice = "; `keep_case` keeps them apart" if differs_in_case else ""
            notify(build_spellings_notice(column.name, spellings, advice))
            column = column.replace(spellings=spellings)
        if not column.keep_case and (
            case_variants := _find_case_variants(counts.keys() - spellings - known_labels)
        ):
            notify(
                Notice.from_parts(
                    f"In {quote_text(column.name)}, kept ",
                    DataValue(column=column.name, text=format_names(case_variants)),
                    " apart; `map` can merge them.",
                )
            )
        if column.levels:
            raw_partitions.map(_check_levels, column)
        normalized.append(column)
    if na_column_names:
        notify(
            f"Kept NA as a value in {format_names(na_column_names)}. "
            "If it means no value, list it in `missing`."
        )
    return normalized


def _find_missing_markers(labels: Collection[str], is_target: bool) -> set[str]:
    """Return the `labels` that are markers such as `NA`, if all the others are boolean."""
    markers = {label for label in labels if label.lower() in _MISSING_MARKERS}
    if not markers:
        return markers
    others = {fold(label) for label in labels if label not in markers} - {MISSING}
    if is_target and find_affirmative_label(list(others)):
        return markers
    return markers & {"NA"} if others in _BOOLEAN_LABEL_SETS else set()


def _find_case_variants(labels: Collection[str]) -> list[str]:
    """Return the `labels` that differ from another only in case."""
    variant_counts = Counter(map(str.casefold, labels))
    return sorted(label for label in labels if variant_counts[label.casefold()] > 1)


def _check_cardinality(value_count: int, source_name: str, column: Column) -> None:
    location = f"{source_name}, column {quote_text(column.name)}"
    limits.VALUES.check_size(value_count, location, "Give it the kind `ignore`.")


def _merge_label_counts(by_partition: list[list[_LabelCounts]]) -> list[_LabelCounts]:
    columns = (zip(*results, strict=True) for results in zip(*by_partition, strict=True))
    return [(merge_counts(counts), frozenset().union(*declared)) for counts, declared in columns]


def _count_labels(raw_table: RawTable, column: Column) -> _LabelCounts:
    if column.numeric:
        return {}, frozenset()
    declared = ()
    if not column.group and not column.is_multivalued:
        _check_cardinality(raw_table[column.name].sample_distinct(0)[0], raw_table.name, column)
        declared = raw_table[column.name].declared_values
    return parse_labels(raw_table, column).count_values(), frozenset(declared)


def _check_levels(raw_table: RawTable, column: Column) -> None:
    cells = parse_labels(raw_table, column)
    is_invalid = cells.find_cells_containing(set(cells.values) - {MISSING, *column.levels})[
        cells.codes
    ]
    if is_invalid.any():
        row = int(is_invalid.argmax())
        hint = format_choices_hint(str(raw_table[column.name].get_cell(row)), column.levels)
        raise raw_table.make_cell_error(row, column.name, f"it is not one of the `levels`. {hint}")
