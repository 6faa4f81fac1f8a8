"""Tabulate the values in an audit's rows that training never saw."""

from collections.abc import Iterator

from ...core.dictionary_array import MISSING
from ...core.errors import format_weight, quote_text
from ...core.names import format_name
from ...evaluation.audit.base import Audit
from ...evaluation.prediction import describe_missing, list_checked_columns

_MAX_LISTED_VALUES = 10  # unseen values listed per column


def iterate_unseen_rows(audit: Audit) -> Iterator[list[str]]:
    """Yield a table row for each unseen or missing value of a column, then for each new class."""
    rules = audit.rules
    for name in (name for name in list_checked_columns(rules) if name in audit.unseen_values):
        value_counts, missing_label = audit.unseen_values[name], describe_missing(rules, name)
        values = sorted(
            value_counts, key=lambda value: (value != MISSING, -value_counts[value], value)
        )
        entries = [
            (missing_label if value == MISSING else quote_text(value), value_counts[value])
            for value in values
        ]
        if overflow := entries[_MAX_LISTED_VALUES:]:
            entries[_MAX_LISTED_VALUES:] = [
                (f"{len(overflow):,} more", sum(count for _, count in overflow))
            ]
        yield from (
            [format_name(name), value, format_weight(count), "yes"] for value, count in entries
        )
    for class_index in range(len(rules.classes), len(audit.classes)):
        label = audit.classes[class_index]
        row_count = format_weight(
            audit.rows.block.target.count_values(audit.rows.block.repeats).get(label, 0)
        )
        yield [format_name(rules.target.name), quote_text(label), row_count, "a new class"]
