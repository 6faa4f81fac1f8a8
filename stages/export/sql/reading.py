"""Build the SQL and FEEL expressions that parse a cell.

The expressions follow `model.data.parsing`. A cell that they cannot parse as the model does makes
the query fail: it never gets a different value.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import product
from math import inf, isfinite
from typing import cast

from ....model import Column, RulemillError
from ....model.core.errors import quote_text
from ....model.data.column_types.numbers import Number
from ....model.data.parsing.label_variants import (
    RetypedLabels,
    build_retyped_labels,
    match_new_spellings,
)
from ....model.data.parsing.scalars import NOT_A_NUMBER, TICKED, UNTICKED, to_text, to_tick
from .language import TAG_CLOSE, TAG_OPEN, ExpressionLanguage
from .single_valued import build_unsupported_error

MISSING_DATE_WORDS = (*NOT_A_NUMBER, "nat")
_BRACKETS = ("[]", "{}", "()")
_INFINITIES = {inf: ("inf", "+inf", "infinity", "+infinity"), -inf: ("-inf", "-infinity")}


def invert_renames(renames: Mapping[str, str]) -> dict[str, list[str]]:
    """Map each target of `renames` to the texts renamed to it. The key "" means missing."""
    grouped: dict[str, list[str]] = {}
    for old, new in renames.items():
        if old != new or not new:
            grouped.setdefault(new, []).append(old)
    return grouped


def parse_number_renames(column: Column) -> dict[str, float | None]:
    """Return `column.renames` with each target parsed as a number, or as None for missing."""
    kind = cast(Number, column.kind_handler)
    try:
        return {old: kind.parse_number(new, column) for old, new in column.renames.items()}
    except ValueError:
        name = quote_text(column.name)
        raise RulemillError(f"the `map` of {name} gives something that is not a number") from None


def select_typed_renames(column: Column) -> dict[float, float | None]:
    """Return the entries of `parse_number_renames` whose key a typed number can match."""
    renames: dict[float, float | None] = {}
    for old, new in parse_number_renames(column).items():
        with suppress(ValueError):
            if isfinite(float(old)) and to_text(float(old)) == old:
                renames[float(old)] = new
    return renames


def list_rename_branches(
    language: ExpressionLanguage,
    cell: str,
    renames: Mapping[str, str],
    format_value: Callable[[str], str],
) -> list[tuple[str, str]]:
    """Return one branch for each target of `renames`, whose result is `format_value(target)`."""
    groups = invert_renames(renames).items()
    return [(language.is_in(cell, old_texts), format_value(new)) for new, old_texts in groups]


def list_number_rename_branches(
    language: ExpressionLanguage,
    column: Column,
    cell: str,
    missing_words: Iterable[str] = NOT_A_NUMBER,
) -> list[tuple[str, str]]:
    """Return the branches for the texts in a numeric column that are mapped or missing."""
    renames = {
        old: language.format_optional_number(new)
        for old, new in parse_number_renames(column).items()
    }
    is_missing = language.is_in(language.lower(cell), missing_words)
    return [*list_rename_branches(language, cell, renames, str), (is_missing, language.null)]


def read_number(language: ExpressionLanguage, column: Column, cell: str, failure: str) -> str:
    """Parse the trimmed text `cell` as a number, as null if missing, or else as `failure`."""
    branches = list_number_rename_branches(language, column, cell)
    for value, words in _INFINITIES.items():
        branches.append(
            (language.is_in(language.lower(cell), words), language.format_number(value))
        )
    if column.kind == "range":  # in a range, `(5)` and `5-` are not accounting negatives
        branches.append((language.is_in(language.substring(cell, 1, 1), "("), failure))
        branches.append(
            (language.is_in(language.substring(cell, language.length(cell), 1), "-"), failure)
        )
    normalized = language.replace_text(language.replace_text(cell, "\u2212", "-"), "\uff0e", ".")
    return language.build_case(
        branches, language.parse_numeral(normalized, column.decimal, column.unit, failure)
    )


def get_typed_labels(column: Column) -> RetypedLabels:
    """Return the labels of typed booleans and numbers; empty for a numeric or list column."""
    return (
        RetypedLabels({}, {})
        if column.numeric or column.is_multivalued
        else build_retyped_labels(column)
    )


def read_label(language: ExpressionLanguage, column: Column, cell: str) -> str:
    """Parse the trimmed text `cell` as a label, or as null if missing."""
    # The only unseen spellings that are handled are those of a boolean converted back to text.
    renames = match_new_spellings(column, ("true", "false")) | column.renames
    branches = list_rename_branches(language, cell, renames, language.format_optional_label)
    if column.uncertain:
        separators = [column.effective_separator, *([":"] if column.kind == "weighted" else [])]
        is_multivalued = [
            *(language.has_substring(cell, char) for char in separators),
            _is_bracketed(language, cell),
        ]
        if column.options:
            branches.append((language.is_in(cell, column.options), cell))
        failure = language.build_error(f"{quote_text(column.name)} must hold one value", cell)
        branches.append((language.join_terms(language.or_operator, is_multivalued), failure))
    return language.build_case(branches, cell)


def read_tags(language: ExpressionLanguage, column: Column, cell: str) -> str:
    """Parse the trimmed text `cell` as ⟦a⟧⟦b⟧, or as null if missing. Tags are not renamed."""
    inner = language.trim_spaces(language.strip_brackets(cell))
    is_bracketed = _is_bracketed(language, cell)
    is_missing = language.is_in(cell, invert_renames(column.renames)[""])
    branches = [(language.is_null(cell), language.null), (is_missing, language.null)]
    if bracketed_options := [text for text in column.options if text[:1] + text[-1:] in _BRACKETS]:
        branches.append((language.is_in(cell, bracketed_options), language.delimit_tag(cell)))
    # In `(a) Bus;Car (own)`, the outer brackets are not a pair.
    first, rest = language.substring(cell, 1, 1), language.strip_brackets(cell)
    unpaired_branches = [
        (
            f"{language.is_in(first, opener)} {language.and_operator} "
            f"{language.is_found_before(rest, closer, opener)}",
            cell,
        )
        for opener, closer in _BRACKETS
    ]
    flat, nested = language.format_string("flat"), language.format_string("nested")
    shape_branches = [
        (condition, nested) for condition in _list_python_literal_conditions(language, cell, inner)
    ]
    shape_branches += [(condition, flat) for condition, _ in unpaired_branches]
    shape_branches += [
        (condition, nested) for condition in _list_nesting_conditions(language, column, cell)
    ]
    shape = language.build_case([(is_bracketed, language.build_case(shape_branches, flat))], flat)
    is_invalid = [
        f"{shape} = {nested}",
        language.has_substring(cell, TAG_OPEN),
        language.has_substring(cell, TAG_CLOSE),
    ]
    message = f"{quote_text(column.name)} must hold one flat list of unquoted items"
    branches.append(
        (language.join_terms(language.or_operator, is_invalid), language.build_error(message, cell))
    )
    items = language.delimit_tag_list(
        language.build_case([(is_bracketed, language.build_case(unpaired_branches, inner))], cell),
        column.effective_separator,
    )
    joins = [
        ("".join(map(delimit_tag_text, segments)), delimit_tag_text(option))
        for segments, option in _split_options(language, column)
    ]
    return language.build_case(branches, language.apply_replacements(items, joins))


def _list_python_literal_conditions(
    language: ExpressionLanguage, cell: str, inner: str
) -> list[str]:
    """Return conditions, any of which means that the bracketed `cell` is a Python list or dict."""
    first_char = language.substring(inner, 1, 1)
    is_mapping = [
        language.is_in(language.substring(cell, 1, 1), "{"),
        language.is_in(first_char, ".0123456789"),
    ]
    return [
        language.is_in(first_char, "'\""),
        language.is_in(language.substring(inner, 1, 2), ("['", '["')),
        language.join_terms(
            language.and_operator, [*is_mapping, language.has_substring(cell, ":")]
        ),
    ]


def _list_nesting_conditions(language: ExpressionLanguage, column: Column, cell: str) -> list[str]:
    """Return conditions, any of which means that the bracketed `cell` is nested, as `[[a;b];c]`."""
    conditions = []
    for opener, closer in _BRACKETS:
        removals = [(text, "") for text in column.options if opener in text or closer in text]
        segments = language.apply_replacements(
            language.strip_brackets(cell), [*removals, (column.effective_separator, TAG_CLOSE)]
        )
        opened, closed = (
            language.length(language.replace_text(cell, char, "")) for char in (opener, closer)
        )
        has_opener = language.is_in(language.substring(cell, 1, 1), opener)
        terms = [
            has_opener,
            f"{opened} = {closed}",
            language.has_unbalanced_brackets(segments, opener, closer),
        ]
        conditions.append(language.join_terms(language.and_operator, terms))
    return conditions


def read_group(language: ExpressionLanguage, column: Column, cells: Mapping[str, str]) -> str:
    """Combine a tag group's trimmed `cells` as renamed tags ⟦a⟧⟦b⟧, or null if all are missing."""
    renames = column.renames
    missing_conditions, parts = [], []
    for source, cell in cells.items():
        tag = column.ticks.get(source, "")
        failure = language.build_error(
            f"{quote_text(source)} must hold {'ticks' if tag else 'one tag'}", cell
        )

        def format_tag(raw_tag: str | None) -> str:
            renamed = raw_tag and renames.get(raw_tag, raw_tag)
            return language.format_string(delimit_tag_text(renamed) if renamed else "")

        missing_texts: list[str] = []
        texts_by_value: dict[str, list[str]] = {}
        for old, new in ({"NA": "", "N/A": ""} | renames).items():
            try:
                raw_tag = to_tick(new, tag)
            except ValueError:
                texts_by_value.setdefault(failure, []).append(old)
            else:
                (
                    missing_texts
                    if raw_tag is None
                    else texts_by_value.setdefault(format_tag(raw_tag), [])
                ).append(old)
        missing_conditions.append(
            language.join_terms(
                language.or_operator, [language.is_null(cell), language.is_in(cell, missing_texts)]
            )
        )
        branches = [(missing_conditions[-1], format_tag(None))]
        branches += [
            (language.is_in(cell, old_texts), value) for value, old_texts in texts_by_value.items()
        ]
        false_words = [word for word in UNTICKED if to_tick(word, tag) == ""]
        branches.append(
            (
                language.is_in(language.lower(cell), _expand_non_ascii_cases(false_words)),
                format_tag(None),
            )
        )
        if tag:
            branches.append(
                (
                    language.is_in(language.lower(cell), _expand_non_ascii_cases(TICKED)),
                    format_tag(tag),
                )
            )
        else:
            branches += [
                (language.has_substring(cell, delimiter), failure)
                for delimiter in (TAG_OPEN, TAG_CLOSE)
            ]
        parts.append(language.build_case(branches, failure if tag else language.delimit_tag(cell)))
    return language.build_case(
        [(language.join_terms(language.and_operator, missing_conditions), language.null)],
        language.concatenate(parts),
    )


def delimit_tag_text(tag: str) -> str:
    return TAG_OPEN + tag + TAG_CLOSE


def list_tag_spellings(column: Column, tags: Collection[str]) -> list[str]:
    """Return every text in a cell that counts as one of `tags` after renaming."""
    renames = {} if column.group else column.renames
    direct_tags = [tag for tag in tags if renames.get(tag, tag) in tags]
    return list(
        dict.fromkeys([*direct_tags, *(old for old, new in renames.items() if new in tags)])
    )


def has_tag(language: ExpressionLanguage, column: Column, cell: str, tag: str) -> str:
    # If `map` renames `tag` and maps nothing to it, no cell has it. ⟦⟦ matches no cell either.
    needles = [delimit_tag_text(spelling) for spelling in list_tag_spellings(column, [tag])] or [
        TAG_OPEN * 2
    ]
    return language.join_terms(
        language.or_operator, [language.has_substring(cell, needle) for needle in needles]
    )


def measure_occurrences(language: ExpressionLanguage, cell: str, text: str) -> str:
    """Return an expression for the total length of the occurrences of `text` in `cell`."""
    return f"({language.length(cell)} - {language.length(language.replace_text(cell, text, ''))})"


def list_known_tags(column: Column) -> list[str]:
    """Return every delimited spelling of the empty tag and of the tags seen in training."""
    return [*map(delimit_tag_text, list_tag_spellings(column, dict.fromkeys([*column.values, ""])))]


def count_tags(language: ExpressionLanguage, column: Column, cell: str) -> str:
    """Return an expression for the number of tags in `cell`.

    A tag seen in training counts once, in any spelling. Any other tag counts once per occurrence.
    """

    def count_occurrences(text: str) -> str:
        return (
            f"{language.as_floating_point(measure_occurrences(language, cell, text))} / {len(text)}"
        )

    known_counts = list(map(count_occurrences, list_known_tags(column)))
    indicators = [
        language.build_case([(has_tag(language, column, cell, tag), "1")], "0")
        for tag in column.values
    ]
    return (
        f"({count_occurrences(TAG_OPEN)} - {language.join_terms('+', known_counts)} "
        f"+ {language.join_terms('+', indicators or ['0'])})"
    )


def _expand_non_ascii_cases(words: Iterable[str]) -> list[str]:
    """Return `words` with each non-ASCII letter in both cases: some databases lower only ASCII."""
    cases = ([c if c.isascii() else dict.fromkeys(c + c.upper()) for c in word] for word in words)
    return ["".join(letters) for word in cases for letters in product(*word)]


def _is_bracketed(language: ExpressionLanguage, cell: str) -> str:
    last_char = language.substring(cell, language.length(cell), 1)
    return language.is_in(
        language.concatenate([language.substring(cell, 1, 1), last_char]), _BRACKETS
    )


def _split_options(language: ExpressionLanguage, column: Column) -> list[tuple[list[str], str]]:
    """Return (segments, option) for each option that contains the separator, longest first."""
    options = [text for text in column.options if column.effective_separator in text]
    split = [([*map(to_text, text.split(column.effective_separator))], text) for text in options]
    for first, first_option in split:
        for second, second_option in split:
            overlaps = range(1, min(len(first), len(second)))
            if first_option != second_option and any(
                first[-size:] == second[:size] for size in overlaps
            ):
                reason = (
                    f"its options {quote_text(first_option)} and "
                    f"{quote_text(second_option)} overlap"
                )
                raise build_unsupported_error(language.title, column, reason)
    return sorted(split, key=lambda pair: -len(pair[0]))
