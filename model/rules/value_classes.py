"""Partition each column's values by the rules that they pass, for both matchers.

A *value class* is a set of values that no condition distinguishes: an interval between a column's
thresholds, a named value, all other values, or missing. Each has a bitset of the rules that it
passes, so the rules that a row matches are the intersection of its value classes' bitsets.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter, methodcaller
from typing import TypeVar

import numpy as np

from ..core.arrays import Flags, Floats, Ints, compute_offsets, expand_segment_ids, sum_by_index
from ..core.dictionary_array import MISSING, Cells, DictionaryArray
from ..core.jit import allocating_kernel
from ..core.sentinels import restore_sentinels
from ..core.threads import map_parallel
from ..core.thresholds import find_interval_indices
from ..data.column import Column
from ..data.condition import Condition

MatchesT = TypeVar("MatchesT")

_accepts_missing = attrgetter("passes_missing")
_CHUNK_ROWS = 1 << 15  # small enough that the value classes stay in the CPU cache

_IndexedConditions = list[tuple[int, Condition]]  # conditions, each with its rule's index


def match_in_chunks(match_chunk: Callable[[slice], MatchesT], row_count: int) -> MatchesT:
    """Call `match_chunk` on slices of rows in parallel, and concatenate the results' fields."""
    starts = range(0, max(row_count, 1), _CHUNK_ROWS)
    chunks = map_parallel(
        match_chunk, (slice(start, min(start + _CHUNK_ROWS, row_count)) for start in starts)
    )
    by_field = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
    return type(chunks[0])(*map(np.concatenate, by_field))


@dataclass(frozen=True)
class ValueClassColumn:
    """A column's cells mapped to value classes. A probabilistic cell becomes -1 - its code."""

    cells: Cells
    lookup: Ints
    """For numbers, the sorted thresholds; otherwise the value class of each distinct cell."""
    members: Ints | None = None
    """The value class of each member of each cell, if any cell is probabilistic."""

    def classify_rows(self, rows: slice) -> Ints:
        if isinstance(self.cells, DictionaryArray):
            return self.lookup.take(self.cells.codes[rows])
        return find_interval_indices(restore_sentinels(self.cells[rows]), self.lookup)


@dataclass(frozen=True)
class ColumnMasks:
    """The rule bitsets of one column, or of one tag. The last value class is missing."""

    column: str
    bits: Ints
    """(value classes, words): the rules that each value class passes."""
    bounds: Floats | None = None
    named_values: tuple[str, ...] = ()
    tag: str | None = None

    def classify_cells(self, cells: Cells) -> ValueClassColumn:
        if not isinstance(cells, DictionaryArray):
            assert self.bounds is not None
            return ValueClassColumn(cells, self.bounds)
        if self.tag is not None:
            value_class = np.where(
                cells.find_cells_containing([MISSING]), 2, cells.find_cells_containing([self.tag])
            )
            return ValueClassColumn(cells, value_class.astype(np.int32))
        members = cells.get_value_indices(
            self.named_values, len(self.named_values) + 1, len(self.named_values)
        )
        first_member, cell_ids = members[cells.offsets[:-1]], expand_segment_ids(cells.offsets)
        differs = members != first_member[cell_ids]
        is_mixture = sum_by_index(cell_ids, differs.astype(float), len(first_member)) > 0
        value_class = np.where(is_mixture, -1 - np.arange(len(first_member)), first_member)
        return ValueClassColumn(
            cells, value_class.astype(np.int32), members if is_mixture.any() else None
        )


def build_column_masks(
    rules: Sequence[Sequence[Condition]], columns: Sequence[Column]
) -> Iterator[ColumnMasks]:
    """Yield the masks of each column, or each tag, that `rules` test."""
    conditions_by_column = defaultdict[str, _IndexedConditions](list)
    for rule, conditions in enumerate(rules):
        for condition in conditions:
            conditions_by_column[condition.column].append((rule, condition))
    for column in (column for column in columns if column.name in conditions_by_column):
        conditions = conditions_by_column[column.name]
        if column.kind == "tags":
            yield from _build_tag_masks(column, conditions, len(rules))
        else:
            build_masks = _build_numeric_masks if column.numeric else _build_label_masks
            yield build_masks(column, conditions, len(rules))


def _build_tag_masks(
    column: Column, conditions: _IndexedConditions, rule_count: int
) -> Iterator[ColumnMasks]:
    """Yield each tag's masks. Value class 0 lacks the tag, and value class 1 has it."""
    by_tag = defaultdict[str, _IndexedConditions](list)
    for rule, condition in conditions:
        by_tag[condition.value or MISSING].append((rule, condition))
    for tag, tag_conditions in by_tag.items():
        accepts_by_class = (
            lambda condition: condition.op in ("lacks", "present"),
            lambda condition: condition.op in ("has", "present"),
            _accepts_missing,
        )
        bits = [_build_mask(tag_conditions, rule_count, accepts) for accepts in accepts_by_class]
        yield ColumnMasks(column.name, np.concatenate(bits), tag=tag)


def _build_label_masks(
    column: Column, conditions: _IndexedConditions, rule_count: int
) -> ColumnMasks:
    """Build a label column's masks: one for each named value, then one for all other values."""
    values = [value for _, condition in conditions for value in condition.values]
    value_index = {value: i for i, value in enumerate(dict.fromkeys(values))}
    bits = np.repeat(pack_bits(np.ones((1, rule_count), bool)), len(value_index) + 1, axis=0)
    _apply_set_conditions(
        bits,
        np.array([rule for rule, _ in conditions]),
        np.array([condition.op in ("in", "missing") for _, condition in conditions]),
        compute_offsets([len(condition.values) for _, condition in conditions]),
        np.array([value_index[value] for value in values], np.int64),
    )
    bits = np.concatenate([bits, _build_mask(conditions, rule_count, _accepts_missing)])
    return ColumnMasks(column.name, bits, named_values=tuple(value_index))


def _build_numeric_masks(
    column: Column, conditions: _IndexedConditions, rule_count: int
) -> ColumnMasks:
    """Build the masks of a numeric column. Value class i is (bounds[i - 1], bounds[i]]."""
    cuts = [condition.cut for _, condition in conditions if condition.bound]
    # A number tested for equality is its own value class: the interval from the previous float.
    exact_values = [
        float(condition.value) for _, condition in conditions if condition.op in ("=", "!=")
    ]
    exact_values += column.sentinel_codes
    bounds = np.unique(
        [*cuts, *exact_values, *(math.nextafter(value, -math.inf) for value in exact_values)]
    )
    bound_index = {bound: i for i, bound in enumerate(bounds.tolist())}
    low, high = [0] * rule_count, [len(bounds)] * rule_count
    for rule, condition in conditions:
        if condition.is_lower_bound:
            low[rule] = max(low[rule], bound_index[condition.cut] + 1)
        elif condition.bound:
            high[rule] = min(high[rule], bound_index[condition.cut])
        elif condition.op == "=":
            low[rule] = max(low[rule], bound_index[condition.value])
            high[rule] = min(high[rule], bound_index[condition.value])
        elif condition.op not in ("present", "!="):
            high[rule] = -1
    # A rule's bit is flipped at its first value class, and again after its last.
    flips = np.zeros((len(bounds) + 2, count_words(rule_count)), np.uint64)
    satisfiable = np.flatnonzero(np.less_equal(low, high))
    for value_class in (np.array(low)[satisfiable], np.array(high)[satisfiable] + 1):
        np.bitwise_xor.at(
            flips,
            (value_class, satisfiable >> 6),
            np.uint64(1) << (satisfiable & 63).astype(np.uint64),
        )
    bits = np.bitwise_xor.accumulate(flips[:-1])
    for rule, condition in conditions:
        if condition.op == "!=":
            bits[bound_index[condition.value], rule >> 6] &= ~np.uint64(1 << (rule & 63))
    for code in column.sentinel_codes:
        accepts = methodcaller("accepts_sentinel", code)
        bits[bound_index[code]] = _build_mask(conditions, rule_count, accepts)
    bits = np.concatenate([bits, _build_mask(conditions, rule_count, _accepts_missing)])
    return ColumnMasks(column.name, bits, bounds=bounds)


def _build_mask(
    conditions: _IndexedConditions, rule_count: int, accepts: Callable[[Condition], bool]
) -> Ints:
    """Return (1, words): the bitset of the rules whose `conditions` all satisfy `accepts`."""
    passes = np.ones((1, rule_count), bool)
    passes[0, [rule for rule, condition in conditions if not accepts(condition)]] = False
    return pack_bits(passes)


def count_words(rule_count: int) -> int:
    return (rule_count + 63) // 64


def pack_bits(passes: Flags) -> Ints:
    packed = np.zeros((len(passes), 8 * count_words(passes.shape[1])), np.uint8)
    packed[:, : (passes.shape[1] + 7) // 8] = np.packbits(passes, axis=1, bitorder="little")
    return packed.view("<u8")


@allocating_kernel
def _apply_set_conditions(
    bits: Ints, rule: Ints, is_inclusive: Flags, offsets: Ints, value_indices: Ints
) -> None:
    """Clear each condition's rule bit from the value classes that fail it.

    These are the listed ones or, if `is_inclusive`, all the others.
    """
    is_listed = np.zeros(len(bits), np.bool_)
    for condition in range(len(rule)):
        word, clear_mask = rule[condition] >> 6, ~(np.uint64(1) << np.uint64(rule[condition] & 63))
        for i in range(offsets[condition], offsets[condition + 1]):
            is_listed[value_indices[i]] = True
        for value_class in range(len(bits)):
            if is_listed[value_class] != is_inclusive[condition]:
                bits[value_class, word] &= clear_mask
            is_listed[value_class] = False
