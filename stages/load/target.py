"""Infers whether the target holds classes or numeric values, and which class is positive."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...model import Column, Table
from ...model.core.arrays import Floats
from ...model.core.errors import format_names, quote_text
from ...model.core.partitions import Partitions
from ...model.data.parsing.columns import find_common_levels, get_declared_levels
from ...model.data.parsing.numbers import parse_with_either_mark, read_numbers
from ...model.data.parsing.scalars import BLANKS, DURATIONS, to_text
from ...model.data.raw_table import RawTable
from ...model.data.target import (
    RARE_CLASS_FRACTION,
    choose_default_positive,
    find_affirmative_label,
    find_rare_class,
    fit_quantile_bins,
    format_kind_option,
    format_positive_request,
)
from ...model.metadata.notice import Notice, Notifier
from ...model.statistics.quantiles import GroupedValues
from ...pipeline import Context
from .blocks import ColumnRoles, parse_block
from .count_target import TargetType
from .dates import infer_duration_unit
from .excerpts import take_excerpt
from .kinds import infer_parsing_options
from .notations import MAX_SCALE_POINTS, infer_notation

_MAX_NUMBERED_CLASSES = 20
_MAX_CLASS_CODES = 100  # more distinct integers are unlikely to be class codes
# Each may mean a missing value, the number 0, or a class beside 1 and 2.
_AMBIGUOUS_MARKERS = ("none", "nil", "-")


def infer_target_column(
    outline: RawTable,
    raw_partitions: Partitions[RawTable],
    target: Column,
    other_columns: Sequence[Column],
    infer_type: Callable[[Column], TargetType],
    notify: Notifier,
) -> tuple[Column, bool]:
    """Return the inferred `target`, and whether it was read as classes but may be a count.

    A target with many distinct numbers is parsed like an attribute, and `other_columns` may
    indicate its decimal mark. With few numbers, `infer_type` decides, given the target as classes.
    """
    numbers, target_type = np.empty(0), None
    if not target.kind or target.numeric:
        raw_excerpt = take_excerpt(
            raw_partitions.map_partitions(RawTable.select_column, target.name), outline.row_count, 1
        )
        notices: list[Notice | str] = []
        with_notation = infer_notation(
            raw_excerpt, infer_duration_unit(raw_excerpt, target, notices.append), notices.append
        )
        if not target.kind:
            numbers = np.unique(
                np.concatenate(raw_partitions.map(_sample_distinct_numbers, with_notation))
            )
        if target.kind or with_notation.unit in DURATIONS or len(numbers) > _MAX_NUMBERED_CLASSES:
            target = with_notation
            for notice in notices:
                notify(notice)
        else:
            as_classes = _to_class_target(raw_partitions, target)
            target_type = infer_type(as_classes) if len(numbers) > 2 else "classes"
            target = target if target_type == "count" else as_classes
    [target] = infer_parsing_options(
        outline.name, raw_partitions, [target], other_columns, notify, is_target=True
    )
    _report_uncertain_kind(target, numbers, target_type, notify)
    _report_possible_zeros(raw_partitions, target, notify)
    return target, target_type == "ambiguous"


def _sample_distinct_numbers(raw_table: RawTable, target: Column) -> Floats:
    """Return up to `_MAX_CLASS_CODES + 1` distinct numbers of `target`, ignoring other cells."""
    raw_column = raw_table[target.name]
    if raw_column.declared_kind:
        return np.empty(0)
    parsed = parse_with_either_mark(raw_column, target)
    candidates = (
        [parsed]
        if parsed
        else [read_numbers(raw_column, target.replace(decimal=mark)) for mark in ".,"]
    )
    return max((_find_distinct_numbers(numbers.cells) for numbers in candidates), key=len)[
        : _MAX_CLASS_CODES + 1
    ]


def _find_distinct_numbers(values: Floats) -> Floats:
    """Return the distinct `values`, or only those of the first rows if they exceed the limit."""
    head = np.unique(values[: 10 * _MAX_CLASS_CODES])
    distinct = head if len(head) > _MAX_CLASS_CODES + 1 else np.unique(values)
    return distinct[~np.isnan(distinct)]


def _to_class_target(raw_partitions: Partitions[RawTable], target: Column) -> Column:
    """Return `target` as an ordinal or a category. Among numbered classes, `NA` is missing."""
    if levels := find_common_levels(raw_partitions.map(get_declared_levels, target)):
        return target.replace(kind="ordinal", levels=levels)
    markers = [
        word
        for word in _find_missing_words(raw_partitions, target)
        if word.lower() not in _AMBIGUOUS_MARKERS
    ]
    return target.replace(kind="category", missing=(*target.missing, *markers))


def _find_missing_words(raw_partitions: Partitions[RawTable], target: Column) -> list[str]:
    """Return the words, such as `NA`, that parse as missing, if `target` otherwise has numbers."""
    results = raw_partitions.map(_scan_missing_words, target)
    if None in results or not any(has_numbers for has_numbers, _ in filter(None, results)):
        return []
    return sorted({word for _, words in filter(None, results) for word in words})


def _scan_missing_words(raw_table: RawTable, target: Column) -> tuple[bool, list[str]] | None:
    """Return whether `target` has any number, and the words in it that parse as missing.

    Return None if it has other words too.
    """
    raw_column = raw_table[target.name]
    parsed = None if raw_column.declared_kind else parse_with_either_mark(raw_column, target)
    if parsed is None or parsed.is_all_text:
        return None
    is_missing = np.isnan(parsed.values)
    words = []
    if is_missing.any() and raw_column.typed_numbers is None:
        texts = (
            to_text(raw_column.python_encoding[1][code])
            for code in np.unique(raw_column.codes[is_missing]).tolist()
        )
        words = [t for t in texts if t.lower() not in BLANKS and t not in target.renames]
    return not is_missing.all(), words


def _report_uncertain_kind(
    target: Column, numbers: Floats, target_type: TargetType | None, notify: Notifier
) -> None:
    name, value_count = quote_text(target.name), len(numbers)
    if not target.is_amount:
        if target_type == "ambiguous" or MAX_SCALE_POINTS < value_count <= _MAX_NUMBERED_CLASSES:
            notify(
                f"{name} has only {value_count} different numbers, so each is a class. "
                "To predict an amount, give it the kind `number`."
            )
    elif target_type == "count":
        notify(
            f"{name} looks like a count, so it is predicted as an amount. If each value is a "
            f"class, add {format_kind_option(target.name, 'category')}."
        )
    elif 0 < value_count <= _MAX_CLASS_CODES and (numbers == np.floor(numbers)).all():
        notify(
            f"{name} has {value_count} different numbers, so it is predicted as an amount. "
            "If each is a class, give it the kind `category`."
        )


def _report_possible_zeros(
    raw_partitions: Partitions[RawTable], target: Column, notify: Notifier
) -> None:
    """Notify if a numeric `target` has cells such as `-`, which may mean 0 in accounts."""
    words = _find_missing_words(raw_partitions, target) if target.is_amount else []
    if ambiguous := [word for word in words if word.lower() in _AMBIGUOUS_MARKERS]:
        unit = f", unit: {quote_text(target.unit)}" if target.unit else ""
        notify(
            f"Read {format_names(ambiguous)} in {quote_text(target.name)} as missing. If it means "
            f"0, declare the column as `{{map: {{{quote_text(ambiguous[0])}: 0}}{unit}}}`."
        )


def add_target_quantiles(raw_partitions: Partitions[RawTable], roles: ColumnRoles) -> ColumnRoles:
    """Return `roles` with the weighted quantile edges of its target, if that is numeric."""
    if not roles.target.is_amount:
        return roles
    return replace(
        roles,
        target=fit_quantile_bins(
            raw_partitions.map_partitions(_read_target_values, roles), roles.target
        ),
    )


def _read_target_values(raw_table: RawTable, roles: ColumnRoles) -> GroupedValues:
    block = parse_block(raw_table, [], roles)
    return GroupedValues(np.zeros(len(block), np.intp), block.amounts, block.mass)


def infer_positive_class(table: Table, context: Context) -> Table:
    """Set `default_positive`, and make a rare class the target's `positive` unless one is named.

    Raises if a rare negative label leaves it ambiguous which class an option applies to.
    """
    weights = table.class_weights()
    table = replace(table, default_positive=choose_default_positive(table.classes, weights))
    rare_class = find_rare_class(table.classes, weights)
    if table.target.positive or rare_class is None:
        return table
    affirmative = find_affirmative_label(table.classes)
    # The recipe's options whose meaning depends on the positive class
    options = ["direction" for column in table.columns if column.direction] + [
        name
        for step in context.find_downstream_steps()
        for name in step.stage.get_positive_class_options()
    ]
    if options and affirmative not in (None, rare_class):
        raise context.error(
            f"`{options[0]}` could apply to either class of {quote_text(table.target.name)}: "
            f"{quote_text(affirmative)} is the affirmative label, but "
            f"{quote_text(rare_class)} is rare "
            f"(under {RARE_CLASS_FRACTION:.0%}). {format_positive_request(table.classes)}",
            "target",
        )
    return replace(table, target=table.target.replace(positive=rare_class))
