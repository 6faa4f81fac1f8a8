"""Selects the attributes to exclude from the predictors, and reports each with its reason."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...model import Column
from ...model.core.errors import format_names
from ...model.core.partitions import Partitions
from ...model.core.threads import choose_thread_count, map_parallel
from ...model.data.raw_table import RawTable
from ...model.io.readers import log_notice
from ...model.io.readers.servers import Source
from ...model.metadata.notice import Notice, Notifier
from .advice import format_declaration_hint, format_json
from .date_formats import list_format_candidates
from .dates import has_dates
from .grouping.choosing import (
    count_rows_per_value,
)
from .grouping.hashes import is_strictly_increasing
from .guards import identifiers
from .guards.profile import MIN_VALUES, ColumnProfile, can_profile
from .options import LoadOptions

_DATE_REASON = "it holds dates"
_ROW_NUMBER_REASON = "it numbers the rows"
_ROW_KEY_REASON = "it identifies rows"
_SUBJECT_KEY_REASON = "it identifies people or things"
_GROUP_REASONS = (_ROW_NUMBER_REASON, _ROW_KEY_REASON, _SUBJECT_KEY_REASON)
"""A column excluded for one of these is the default `group`, if its values repeat."""

_MIN_SENTENCE_WORDS = 4


def _is_free_text(profile: ColumnProfile) -> bool:
    return (
        len(profile.labels) >= MIN_VALUES
        and profile.is_mostly_distinct
        and not (profile.has_count_column or profile.apparent_kind)
        and bool(np.mean([len(label.split()) for label in profile.labels]) >= _MIN_SENTENCE_WORDS)
    )


# The order determines only which reason is reported.
_CHECKS: tuple[tuple[Callable[[ColumnProfile], bool], str], ...] = (
    (lambda profile: has_dates(profile.raw_column, profile.column), _DATE_REASON),
    (identifiers.is_row_number, _ROW_NUMBER_REASON),
    (identifiers.is_named_row_key, _ROW_KEY_REASON),
    (_is_free_text, "it is free text"),
    (identifiers.is_unique_key, _ROW_KEY_REASON),
    (identifiers.is_named_subject_key, _SUBJECT_KEY_REASON),
    (identifiers.is_anonymous_key, _SUBJECT_KEY_REASON),
    (identifiers.has_personal_data, "it holds personal data"),
    (identifiers.has_person_names, "it holds people's names"),
    (lambda profile: profile.is_nearly_unique, "nearly all its values are distinct"),
)


def _find_exclusion_reason(profile: ColumnProfile) -> str | None:
    return next((reason for matches, reason in _CHECKS if matches(profile)), None)


def _create_profiles(
    options: LoadOptions,
    raw_excerpt: RawTable,
    columns: list[Column],
    raw_partitions: Partitions[RawTable],
    target: Column,
) -> list[ColumnProfile]:
    count_rows = partial(count_rows_per_value, raw_partitions, target)
    has_count_column = options.count is not None
    return [ColumnProfile(raw_excerpt, c, target, has_count_column, count_rows) for c in columns]


def find_identifiers(
    options: LoadOptions,
    raw_excerpt: RawTable,
    ignored: list[Column],
    excluded: dict[str, str],
    raw_partitions: Partitions[RawTable],
    target: Column,
) -> list[Column]:
    """Return the `excluded` and `ignored` columns that are identifiers whose values may repeat."""
    readable = [c for c in ignored if not c.group and can_profile(raw_excerpt[c.name])]
    profiles = _create_profiles(options, raw_excerpt, readable, raw_partitions, target)
    reasons = excluded | {p.column.name: _find_exclusion_reason(p) for p in profiles}
    return [
        options.create_column(name)
        for name, reason in reasons.items()
        if reason in _GROUP_REASONS and not is_strictly_increasing(raw_excerpt[name])
    ]


def screen_attributes(
    options: LoadOptions,
    raw_excerpt: RawTable,
    attributes: list[Column],
    is_only_attribute: bool,
    raw_partitions: Partitions[RawTable],
    target: Column,
    required: Collection[str],
    path: Source | None,
    notify: Notifier,
) -> dict[str, str]:
    """Return the names of the `attributes` to exclude, each with the reason.

    A column that is named in `columns` is never excluded.
    """
    unnamed = [column for column in attributes if column.name not in options.columns]
    profiles = _create_profiles(
        options, raw_excerpt, [c for c in unnamed if not c.is_temporal], raw_partitions, target
    )
    results = map_parallel(
        _find_exclusion_reason, profiles, choose_thread_count(raw_excerpt.row_count)
    )
    reasons = {p.column.name: reason for p, reason in zip(profiles, results, strict=True) if reason}
    if is_only_attribute and _ROW_NUMBER_REASON in reasons.values():
        return {}
    # An unnamed column has the kind `date` only if a later step requested it.
    reasons |= {c.name: _DATE_REASON for c in unnamed if c.kind == "date"}
    kinds = {
        p.column.name: p.apparent_kind
        for p in profiles
        if not p.column.kind and p.apparent_kind and reasons.get(p.column.name) != _DATE_REASON
    }
    settings = options.model_dump(exclude_defaults=True, exclude={"path", "summary"}, by_alias=True)
    # A date that a later step reads is in use, though no rule is learned on it.
    date_columns = [
        c for c in unnamed if reasons.get(c.name) == _DATE_REASON and c.name not in required
    ]
    if date_columns:
        advice = (
            "A rule on the calendar seldom holds next month, but a wait or a weekday from "
            "`derive` may. To use a column anyway, give it the kind `date`."
        )
        notify(Notice.from_exclusion((c.name for c in date_columns), _DATE_REASON, advice))
        log_notice(f"  {_format_date_hint(raw_partitions, date_columns, path, settings)}")
    for reason in dict.fromkeys(reason for reason in reasons.values() if reason != _DATE_REASON):
        names = [name for name in reasons if reasons[name] == reason]
        advice = "To use a column anyway, give it the kind `category` or `number`."
        notify(Notice.from_exclusion(names, reason, advice))
    if kinds:
        notify(
            f"The cells of {format_names(kinds)} look like lists or ranges, and are split only if "
            "declared so (tags: all of the values hold; one-of: only one does, and it is not "
            "known which)."
        )
        # Not a notice, since notices appear in reports, which must not contain local paths.
        log_notice(f"  {format_declaration_hint(kinds, path, settings)}")
    return reasons


def _format_date_hint(
    raw_partitions: Partitions[RawTable],
    date_columns: list[Column],
    path: Source | None,
    options: Mapping[str, Any],
) -> str:
    """Return the hint that declares `date_columns` as dates.

    An ambiguous column gets its most likely format. For the first such column, a trailing comment
    gives the alternative.
    """
    kinds, alternatives = {}, []
    for column in date_columns:
        (first, *others), ambiguity = list_format_candidates(
            raw_partitions, column.replace(kind="date")
        )
        kinds[column.name] = first if ambiguity else "date"
        alternatives += [f"  # or {format_json(others[0])}: {ambiguity}"] if others else []
    return format_declaration_hint(kinds, path, options) + "".join(alternatives[:1])
