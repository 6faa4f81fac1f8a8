"""Map the variants of a label to one value.

A variant is a spelling that differs only in case, spacing or typography, or a label that an import
converted to another type, as `yes` to true or `01` to 1.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ...core.dictionary_array import MISSING
from ...core.errors import quote_text
from ...metadata.notice import DataValue, Notice
from ..column import Column
from .scalars import NOT_A_NUMBER, TICKED, UNTICKED, fold, to_text

_MAX_LISTED_SPELLINGS = 3  # per column, in a notice
_MAX_TYPO_RATIO = 0.05  # relative to the most frequent spelling; typo rates rarely exceed this

# The strings that pandas, DuckDB and PostgreSQL parse as booleans.
_TRUE_TEXTS: tuple[str, ...] = ("true", "t", "yes", "y", "on")
_FALSE_TEXTS: tuple[str, ...] = ("false", "f", "no", "n", "off")
_BOOLEAN_BY_TEXT = {word: word in _TRUE_TEXTS for word in (*_TRUE_TEXTS, *_FALSE_TEXTS)}
_INTEGER = re.compile(r"[+-]?[0-9]{1,38}")  # the maximum precision of databases
_NUMERAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def learn_spellings(
    column: Column, counts: Mapping[str, float], declared: Collection[str] = ()
) -> dict[str, str]:
    """Map each variant spelling to the recipe's spelling, or else to the most frequent one.

    Values that the recipe or the source has `declared` are not merged, nor are case-sensitive codes
    such as `Aa`.
    """
    mapped = {to_text(old): to_text(new) for old, new in column.map.items()}
    canonical = {value: value for value in (*column.options, *mapped.values(), *column.levels)}
    if not canonical and len({fold(text, column.keep_case) for text in counts}) == len(counts):
        return {}
    variants = defaultdict[str, list[str]](list)
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        variants[fold(text)].append(text)
    recipe_spellings = defaultdict[str, dict[str, str]](dict)
    for text, value in (canonical | mapped).items():
        recipe_spellings[fold(text)][text] = value
    spellings = {}
    for key, texts in variants.items():
        recipe_values = recipe_spellings[key]
        is_case_sensitive = len(set(recipe_values.values())) > 1 or (
            not recipe_values and _are_case_sensitive_codes(texts, counts)
        )
        keep_case = column.keep_case or is_case_sensitive
        value_by_key = {fold(text, keep_case): value for text, value in recipe_values.items()}
        for text in texts:
            if (
                text != MISSING
                and text not in canonical
                and (recipe_values or text not in declared)
            ):
                value = value_by_key.setdefault(fold(text, keep_case), text)
                if value != text:
                    spellings[text] = value
    return spellings


def is_likely_typo(count: float, dominant_count: float) -> bool:
    """Return whether `count` is small enough, relative to `dominant_count`, to suggest a typo."""
    return count <= _MAX_TYPO_RATIO * dominant_count or count == 1 < dominant_count


def _are_case_sensitive_codes(texts: list[str], counts: Mapping[str, float]) -> bool:
    """Return whether `texts` are not an ordinary word and have two frequent case variants."""
    case_counts = Counter[str]()
    for text in texts:
        case_counts[fold(text, keep_case=True)] += int(counts[text])
    if len(case_counts) < 2:
        return False
    key = fold(texts[0])
    # `AA`, `mW` and `AaBb` are not words; `No`, `YES` and `New york` are.
    is_word = len(set(filter(str.isalpha, key))) > 2 or key in (*TICKED, *UNTICKED)
    if is_word and not any(re.search("[a-z][A-Z]", text) for text in texts):
        return False
    (_, top_count), (_, second_count) = case_counts.most_common(2)
    return not is_likely_typo(second_count, top_count)


class NameIndex:
    """Looks up a name exactly or, if the match is unique, ignoring case and spacing."""

    def __init__(
        self, names: Iterable[str], spellings: Mapping[str, str] = {}, keep_case: bool = False
    ) -> None:
        self.exact, self.keep_case = {**spellings} | {name: name for name in names}, keep_case
        self.folded: dict[str, set[str]] = {}
        for spelling, name in self.exact.items():
            self.folded.setdefault(fold(spelling, keep_case), set()).add(name)

    def find_name(self, text: str) -> str | None:
        matches = self.folded.get(fold(text, self.keep_case), ())
        return self.exact.get(text) or (next(iter(matches)) if len(matches) == 1 else None)


def match_new_spellings(column: Column, labels: Iterable[str]) -> dict[str, str]:
    """Map each unknown label that is a variant of exactly one known value to that value."""
    known = {value: value for value in column.values} | column.spellings
    known |= {to_text(old): column.renames[to_text(old)] for old in column.map}
    unknown = [text for text in labels if text != MISSING and text not in known]
    if not unknown:
        return {}
    index = NameIndex((), known, column.keep_case)
    return {text: value for text in unknown if (value := index.find_name(text)) is not None}


def build_spellings_notice(name: str, spellings: Mapping[str, str], comment: str) -> Notice:
    pairs = [f"{quote_text(text)} as {quote_text(value)}" for text, value in spellings.items()]
    suffix = (
        f" and {len(pairs) - _MAX_LISTED_SPELLINGS:,} more like them"
        if len(pairs) > _MAX_LISTED_SPELLINGS
        else ""
    )
    value = DataValue(column=name, text=", ".join(pairs[:_MAX_LISTED_SPELLINGS]))
    return Notice.from_parts(f"In {quote_text(name)}, read ", value, f"{suffix}{comment}.")


class RetypedLabels(NamedTuple):
    """The value for each boolean or number that matches exactly one value of the column.

    The value is not renamed further, and "" means missing. Text cells and unlisted typed cells are
    parsed as text.
    """

    truths: dict[bool, str]
    numbers: dict[float, str]
    """Integer keys have type int. A label that equals the number's text is included."""


def build_retyped_labels(column: Column) -> RetypedLabels:
    """Build the lookup tables from typed cells to labels, for a single-valued column."""
    value_by_text = {value: value for value in (*column.values, *column.levels)} | column.renames
    truths, numbers = defaultdict[bool, set[str]](set), defaultdict[float, set[str]](set)
    has_non_boolean = False
    for text, value in value_by_text.items():
        for typed_value in list_typed_values(text):
            (truths[typed_value] if isinstance(typed_value, bool) else numbers[typed_value]).add(
                value
            )
        has_non_boolean |= bool(value) and text.lower() not in (
            *_BOOLEAN_BY_TEXT,
            *NOT_A_NUMBER,
            "0",
            "1",
        )
    # In a purely boolean column, true and 1 are interchangeable: SQLite has no booleans.
    if not has_non_boolean and not column.withheld_values:
        for boolean in (False, True):
            truths[boolean] = truths[boolean] or numbers[int(boolean)]
            numbers[int(boolean)] = numbers[int(boolean)] or truths[boolean]
    return RetypedLabels(
        {boolean: min(values) for boolean, values in truths.items() if len(values) == 1},
        {number: min(values) for number, values in numbers.items() if len(values) == 1},
    )


def find_ambiguous_numbers(column: Column) -> dict[float, list[str]]:
    """Return the numbers that match several labels, as 1.1 matches `1.1` and `1.10`."""
    labels = defaultdict[float, list[str]](list)
    for label in column.values:
        for number in list_typed_values(label) if label.lower() not in _BOOLEAN_BY_TEXT else ():
            labels[number].append(label)
    return {number: matches for number, matches in labels.items() if len(matches) > 1}


def list_typed_values(label: str) -> list[bool | float]:
    """Return the booleans and numbers that an import may convert `label` to."""
    if label.lower() in _BOOLEAN_BY_TEXT:
        return [_BOOLEAN_BY_TEXT[label.lower()]]
    if not _NUMERAL.fullmatch(label) or math.isinf(number := float(label)):
        return []
    rounded = int(number) if number.is_integer() else number
    # A long code is exact in a column of integers, and rounded in one of floats.
    return list({rounded, int(label)}) if _INTEGER.fullmatch(label) else [rounded]


def retyped_label(
    cell: Any, truths: Mapping[bool, str], numbers: Mapping[float, str]
) -> str | None:
    """Return the label for a typed boolean or number, or None if `cell` is to be parsed as text."""
    text = to_text(cell)
    if not text or hasattr(cell, "__len__") or not hasattr(cell, "__float__"):
        return None
    if text in ("true", "false"):
        return truths.get(text == "true")
    try:
        return numbers.get(int(text) if text.lstrip("-").isdecimal() else float(text))
    except ValueError:  # such as a duration
        return None
