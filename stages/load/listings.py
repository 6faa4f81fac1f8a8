"""Detects cells that hold lists or ranges, and infers the options of lists and tag groups."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ...model import Column, RulemillError
from ...model.core.errors import format_names, quote_text
from ...model.core.partitions import Partitions
from ...model.data.parsing.columns import parse_list_cells
from ...model.data.parsing.scalars import (
    BASIC_TICKS,
    BLANKS,
    TICKED,
    UNTICKED,
    to_number,
    to_text,
    to_tick,
)
from ...model.data.raw_table import RawTable
from ...model.metadata.notice import DataValue, Notice, Notifier
from .excerpts import sample_distinct_cells

# In order of precedence: in a cell with a bar or a semicolon, commas are part of the values.
_SEPARATORS = ("|", ";", "；", ",", "，", "、")
_SAMPLE_SIZE = 2_000
_RANGE = re.compile(r"(.+?)(?:-|–|to|\.\.)(.+)")
_WEIGHTED_VALUES = re.compile(r"\{?(\s*[^:,;|]*[^\d\s:,;|][^:,;|]*:\s*[\d.]+%?\s*([,;|]|\}?$))+")


def find_group_members(pattern: str | Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the column names that a group's `from` selects. Only `*` is special in `pattern`."""
    if not isinstance(pattern, str):
        return list(pattern)
    regex = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
    return [name for name in names if regex.fullmatch(name)]


def infer_list_options(
    raw_partitions: Partitions[RawTable], column: Column, notify: Notifier
) -> Column:
    """Return `column` with the `separator` of its cells and, for `one-of`, their list lengths."""
    if column.group:
        _warn_on_multiple_tags(raw_partitions, column, notify)
    if not column.is_multivalued or column.group:
        return column
    if column.separator is None:
        cells = sample_distinct_cells(raw_partitions, column.name, _SAMPLE_SIZE)
        separator = _choose_separator(
            [_remove_options(c, column) for c in cells if isinstance(c, str)]
        )
        if separator and separator != column.effective_separator:
            column = column.replace(separator=separator)
            notify(
                f"Split the cells of {quote_text(column.name)} at {quote_text(separator)}; "
                "the column's `separator` overrides this."
            )
    if column.kind != "one-of":
        return column
    lengths = raw_partitions.map(
        lambda raw_table: {
            len(items) if items else 1 for items in parse_list_cells(raw_table, column)
        }
    )
    return column.replace(lengths=tuple(sorted(set().union(*lengths))))


def _choose_separator(texts: Sequence[str]) -> str | None:
    """Return the first of `_SEPARATORS` that is in at least half as many `texts` as any other."""
    counts = {symbol: sum(symbol in text for text in texts) for symbol in _SEPARATORS}
    return next(
        (symbol for symbol in counts if 2 * counts[symbol] >= max(counts.values()) > 0), None
    )


def infer_group_indicators(
    raw_partitions: Partitions[RawTable], column: Column, names: Sequence[str]
) -> Column:
    """Return the group `column`, with its member `names` and the indicator columns among them.

    An indicator column's tag is the part of its heading that `*` matched. In the other columns, the
    cells are the tags.
    """
    pattern = column.group if isinstance(column.group, str) else "*"
    prefix, suffix = pattern.split("*")[0], pattern.split("*")[-1]
    column = column.replace(group=tuple(names))
    indicators = {}
    for name in names:
        texts = {text.lower() for text in _sample_member_texts(raw_partitions, column, name)}
        flags = texts & {*TICKED, *UNTICKED}
        # 1 and 2, or yes and maybe, are indicators with a data error, which reading them as tags
        # would hide. But one `ja` among other labels may be a language code.
        is_mostly_flags = flags & set(TICKED) and 2 * len(flags) > len(texts)
        if flags & set(BASIC_TICKS) or is_mostly_flags or (flags and flags == texts):
            tag = to_text(name.removeprefix(prefix).removesuffix(suffix).strip(" _-.:[]"))
            indicators[name] = tag if re.search(r"[^\W\d]", tag) else name
    column = column.replace(ticks=indicators)
    tags_by_column = _collect_tags_by_column(raw_partitions, column)
    all_tags = {key: text for tags in tags_by_column.values() for key, text in tags.items()}
    with_all_tags = [name for name, tags in tags_by_column.items() if len(tags) == len(all_tags)]
    if (
        len(all_tags) in (1, 2)
        and len(with_all_tags) > 1
        and not _are_tags_declared(column, all_tags)
    ):
        raise RulemillError(
            f"the columns {format_names(with_all_tags)} of {quote_text(column.name)} hold only "
            f"{format_names(sorted(all_tags.values()))}. If these are ticks, use `map` to give 1 "
            "for ticked and 0 for not. If they are the tags, list them in `options`"
        )
    return column


def _warn_on_multiple_tags(
    raw_partitions: Partitions[RawTable], column: Column, notify: Notifier
) -> None:
    for name, tags in _collect_tags_by_column(raw_partitions, column).items():
        if len(tags) > 1 and not _are_tags_declared(column, tags):
            notify(
                Notice.from_parts(
                    "Read each of ",
                    DataValue(column=column.name, text=format_names(sorted(tags.values()))),
                    f" in {quote_text(name)} as a tag of {quote_text(column.name)}. "
                    "If one means not ticked, use `map` to make it 0.",
                )
            )
            return


def _collect_tags_by_column(
    raw_partitions: Partitions[RawTable], column: Column
) -> dict[str, dict[str, str]]:
    """Return the tags in each non-indicator column of the group, keyed by their lowercase form."""
    return {
        name: {
            text.lower(): text
            for text in sorted(_sample_member_texts(raw_partitions, column, name))
            if to_tick(text, "")
        }
        for name in column.sources
        if name not in column.ticks
    }


def _are_tags_declared(column: Column, tags: Iterable[str]) -> bool:
    return {option.lower() for option in column.options}.issuperset(tags)


def _sample_member_texts(
    raw_partitions: Partitions[RawTable], column: Column, name: str
) -> set[str]:
    renames = column.renames
    texts = map(to_text, sample_distinct_cells(raw_partitions, name, _SAMPLE_SIZE))
    return {text for text in (renames.get(t, t) for t in texts) if to_tick(text, "") is not None}


def _remove_options(text: str, column: Column) -> str:
    """Remove the declared `options` of `column` from `text`, since they may contain separators."""
    for option in column.options:
        text = text.replace(option, "")
    return text


def detect_apparent_kind(cells: Sequence[Any]) -> str | None:
    """Return the list or range kind that the distinct `cells` appear to have, or None."""
    if any(isinstance(cell, Mapping) for cell in cells):
        return "weighted"
    if any(isinstance(cell, Collection) and not isinstance(cell, str | bytes) for cell in cells):
        return "tags"
    texts = [text for text in map(to_text, cells) if text not in BLANKS]
    if not texts:
        return None
    if all(map(_is_bracketed_range, texts)) or _are_overlapping_ranges(texts):
        return "range"
    if all(text[0] + text[-1] == "[]" and ":" not in text for text in texts):
        # `[a, b]` is how papers write an uncertain value; a program quotes the items of its lists.
        return "tags" if any(text[1] in "'\"" for text in texts) else "one-of"
    if len(texts) < 3 or (separator := _choose_separator(texts)) is None:
        return None
    list_texts = [text for text in texts if separator in text]
    if all(len(text) < 1_000 and _WEIGHTED_VALUES.fullmatch(text) for text in list_texts):
        return "weighted"
    if all(text[0] + text[-1] in ("[]", "{}") for text in list_texts):
        return "one-of"
    # In lists, unlike in "Paris, Texas", items recur, and in more than one position.
    item_lists = [[item.strip() for item in text.split(separator)] for text in texts]
    first_items = {items[0] for items in item_lists}
    later_items = [item for items in item_lists for item in items[1:]]
    recurring_count = sum(item in first_items for item in later_items)
    return "tags" if len(list_texts) > 1 and 2 * recurring_count >= len(later_items) else None


def _parse_all_numbers(texts: Sequence[str]) -> list[float]:
    """Return `texts` as numbers, or an empty list if any of them is not a number."""
    try:
        numbers = [number for number in map(to_number, texts) if number is not None]
    except ValueError:
        return []
    return numbers if len(numbers) == len(texts) else []


def _is_bracketed_range(text: str) -> bool:
    return text[0] + text[-1] == "[]" and len(_parse_all_numbers(re.split("[,;]", text[1:-1]))) in (
        1,
        2,
    )


def _are_overlapping_ranges(texts: Sequence[str]) -> bool:
    """Return whether `texts` are ranges that overlap. Disjoint ones (20-29, 30-39) are labels."""
    ranges = []
    for text in texts:
        match = _RANGE.fullmatch(text)
        bounds = _parse_all_numbers(match.groups()) if match else []
        if not bounds or bounds[0] > bounds[1]:
            return False
        ranges.append(bounds)
    return any(low < high for (_, high), (low, _) in pairwise(sorted(ranges)))
