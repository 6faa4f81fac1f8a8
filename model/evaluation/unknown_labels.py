"""Find labels, tags and levels in user-defined rules that are not known to occur in any data.

A mistyped label matches no row, which would otherwise go unnoticed.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from ..core.dictionary_array import MISSING, Cells, DictionaryArray
from ..core.errors import format_choices_hint, format_count, quote_text, suggest_closest_name
from ..data.column import Column
from ..io.readers import log_notice
from ..metadata.notice import DataValue, Notice
from ..rules.base_rule_set import BaseRuleSet

_MAX_WARNINGS = 10  # fits one screen; the rest are summarized as a count

LabelsByColumn = Mapping[str, Collection[str]]
"""The labels that occur in a data set, by column."""


def find_unknown_labels(rules: BaseRuleSet) -> list[tuple[int, Column, str]]:
    """Return (rule number, column, label) for each label that the model's columns do not know."""
    columns = {column.name: column for column in rules.tested}
    known = {name: set(_list_known_labels(column)) for name, column in columns.items()}
    unknown = dict.fromkeys(
        (number, condition.column, label)
        for number, rule in enumerate(rules.rules, 1)
        for condition in rule.conditions
        for label in condition.labels
        if label not in known[condition.column]
    )
    return [(number, columns[name], label) for number, name, label in unknown]


def collect_labels(cells: Mapping[str, Cells]) -> LabelsByColumn:
    return {
        name: column_cells.values
        for name, column_cells in cells.items()
        if isinstance(column_cells, DictionaryArray)
    }


def warn_of_unknown_labels(rules: BaseRuleSet, data_labels: LabelsByColumn | None = None) -> None:
    for notice in build_unknown_label_notices(rules, data_labels):
        log_notice(notice)


def build_unknown_label_notices(
    rules: BaseRuleSet,
    data_labels: LabelsByColumn | None = None,
    locations: Mapping[tuple[int, str, str], str] | None = None,
) -> Iterator[Notice | str]:
    """Yield a notice for each unknown label that is not in `data_labels` (None if there is no
    data).

    `locations` has the source location of each (rule number, column, label) in parsed rule text.
    """
    present_labels = {name: set(labels) - {MISSING} for name, labels in (data_labels or {}).items()}
    absent = [
        (number, column, label)
        for number, column, label in find_unknown_labels(rules)
        if label not in present_labels.get(column.name, ())
    ]
    for number, column, label in absent[:_MAX_WARNINGS]:
        reason = _describe_unknown_reason(column, has_data=data_labels is not None)
        hint = _format_hint(column, label, sorted(present_labels.get(column.name, ())))
        prefix = f"{locations[number, column.name, label]}: rule" if locations else "Rule"
        reason = "the data never has" if locations and not column.withheld_values else reason
        yield Notice.from_parts(
            f"{prefix} {number} tests {quote_text(column.name)} for ",
            DataValue(column=column.name, text=quote_text(label)),
            f", which {reason}.",
            *([" ", DataValue(column=column.name, text=hint)] if hint else []),
        )
    if rest := absent[_MAX_WARNINGS:]:
        yield (
            f"The rules name {format_count(len(rest), 'more unknown label')}, "
            f"from rule {rest[0][0]}."
        )


def confirm_column_labels(rules: BaseRuleSet, data_labels: LabelsByColumn) -> tuple[Column, ...]:
    """Return the model's columns, with the rules' unknown labels in `data_labels` now known."""
    columns = {column.name: column for column in rules.columns}
    for _, original, label in find_unknown_labels(rules):
        column = columns[original.name]
        if label in data_labels.get(column.name, ()):
            columns[column.name] = column.replace(
                values=tuple(dict.fromkeys([*column.values, label])),
                unconfirmed=tuple(other for other in column.unconfirmed if other != label),
            )
    return tuple(columns.values())


def _list_known_labels(column: Column) -> list[str]:
    unconfirmed = set(column.unconfirmed)
    seen = [value for value in column.values if value not in unconfirmed]
    return [*seen, *column.levels, *column.options]


def _describe_unknown_reason(column: Column, has_data: bool) -> str:
    if not column.withheld_values:
        return "neither training nor this data has" if has_data else "training never had"
    privacy_reason = "training's values were withheld for privacy"
    return (
        f"this data lacks; {privacy_reason}"
        if has_data
        else f"only an audit can check: {privacy_reason}"
    )


def _format_hint(column: Column, label: str, data_labels: Iterable[str]) -> str:
    if (renamed := column.renames.get(label)) is not None:
        return f"Such a cell is read as {quote_text(renamed) if renamed else 'missing'}."
    # Listing the data's values would disclose those that were withheld.
    return (suggest_closest_name if column.withheld_values else format_choices_hint)(
        label, [*_list_known_labels(column), *data_labels]
    )
