"""Find the first matching rule of each row: the lowest bit in the intersection of its bitsets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import limits
from ..core.arrays import Floats, Ints, compute_offsets
from ..core.dictionary_array import Cells
from ..core.jit import find_lowest_bit, kernel
from ..core.threads import split_by_load
from ..data.column import Column
from ..data.condition import Condition
from ..statistics.target_statistics import TargetBatch
from .probabilistic_rows import (
    MatchScratch,
    MixtureTable,
    collect_mixtures,
    distribute_uncertain_rows,
)
from .value_classes import build_column_masks, count_words, match_in_chunks, pack_bits

_BATCH_WORDS = 1 << 11  # bitset words intersected per batch: half the L1 cache
_MAX_DIRECT_WORDS = 8
_INITIAL_STATE_CAPACITY = 1 << 8  # per probabilistic row; grows on demand
_MEAN_BATCH_TERMS = 1 << 18  # bounds memory when there are many classes


@dataclass(frozen=True)
class Matches:
    """Each row's first matching rule.

    A row that may reach several rules has an entry for each in the parallel arrays `row`,
    `reached_rule` and `probability`.
    """

    rule: Ints
    """The index of each row's most probable rule."""
    row: Ints
    reached_rule: Ints
    probability: Floats

    @property
    def uncertain(self) -> Ints:
        """The indices of the rows that may reach several rules."""
        return np.unique(self.row)

    def list_entries(self) -> tuple[Ints, Ints, Floats]:
        """Return parallel arrays of row, rule and probability, including the certain rows."""
        is_certain = np.ones(len(self.rule), bool)
        is_certain[self.row] = False
        rows = np.flatnonzero(is_certain)
        return (
            np.concatenate([rows, self.row]),
            np.concatenate([self.rule[rows], self.reached_rule]),
            np.concatenate([np.ones(len(rows)), self.probability]),
        )

    def sum_by_rule(self, rule_count: int, targets: TargetBatch) -> Floats:
        """Return (rule_count, statistics + 1): each rule's statistics, then its row count."""
        if not len(self.row):
            return targets.sum_by_group(self.rule, rule_count)
        row, rule, probability = self.list_entries()
        return targets.select_rows(row, probability).sum_by_group(rule, rule_count)

    def group_by_prediction(self) -> tuple[Ints, Ints]:
        """Group rows that must get one prediction. Return the first rows and the group ids."""
        # Rows that reach one rule share its prediction; a row that may reach several is its own
        # group.
        key = self.rule.astype(np.int64)
        key[self.row] = key.max(initial=0) + 1 + self.row
        group_by_key = np.cumsum(np.bincount(key) > 0) - 1  # as `np.unique`, without a sort
        group_ids = group_by_key.take(key)
        first_rows = np.full(group_ids.max(initial=-1) + 1, len(key))
        np.minimum.at(first_rows, group_ids, np.arange(len(key)))
        return first_rows, group_ids

    def compute_expected_values(self, by_rule: Floats, rows: Ints | None = None) -> Floats:
        """Return each row's expected value of the (rules, k) matrix `by_rule`.

        If `rows` is provided, it must include all of `uncertain`.
        """
        means = by_rule.take(self.rule if rows is None else self.rule[rows], axis=0)
        if not len(self.row):
            return means
        first_entries = np.flatnonzero(np.diff(self.row, prepend=-1))
        output_rows = self.row[first_entries]
        if rows is not None:
            order = np.argsort(rows)
            output_rows = order[np.searchsorted(rows, output_rows, sorter=order)]
        bounds = np.append(first_entries, len(self.row))
        for batch in split_by_load(np.diff(bounds) * by_rule.shape[1] / _MEAN_BATCH_TERMS):
            entries = slice(bounds[batch.start], bounds[batch.stop])
            terms = by_rule[self.reached_rule[entries]] * self.probability[entries, None]
            means[output_rows[batch]] = np.add.reduceat(terms, first_entries[batch] - entries.start)
        return means


class FirstRuleMatcher:
    def __init__(
        self, rules: Sequence[Sequence[Condition]], columns: Sequence[Column], exclusive: bool
    ) -> None:
        """`exclusive` guarantees that no row matches two rules, apart from the last rule."""
        self.rule_count, self.is_exclusive = len(rules), exclusive
        self.column_masks = list(build_column_masks(rules, columns))
        self.offsets = compute_offsets([len(masks.bits) for masks in self.column_masks])
        empty = np.empty((0, count_words(len(rules))), np.uint64)
        self.bits = np.concatenate([empty, *(masks.bits for masks in self.column_masks)])
        # With many rules, a summary bit for each nonzero word lets a row skip nearly all words.
        self.coarse_bits = (
            pack_bits(self.bits != 0) if count_words(len(rules)) > _MAX_DIRECT_WORDS else self.bits
        )

    def match(self, cells: Mapping[str, Cells], row_count: int) -> Matches:
        """Match `row_count` rows. `cells` must include every column that the rules use."""
        columns = [masks.classify_cells(cells[masks.column]) for masks in self.column_masks]
        mixtures, word_count = collect_mixtures(columns), self.coarse_bits.shape[1]

        def match_chunk(rows: slice) -> Matches:
            value_classes = np.empty((len(columns), rows.stop - rows.start), np.int32)
            for i, column in enumerate(columns):
                value_classes[i] = column.classify_rows(rows)
            rule = np.empty(value_classes.shape[1], np.int32)
            scratch = np.empty((1 + _BATCH_WORDS // word_count, word_count), np.uint64)
            _find_first_rules(
                value_classes, self.offsets, self.coarse_bits, self.bits, scratch, rule
            )
            row, reached_rule, probability = self._match_uncertain_rows(
                value_classes, mixtures, rule
            )
            return Matches(rule, row + rows.start, reached_rule, probability)

        return match_in_chunks(match_chunk, row_count)

    def _match_uncertain_rows(
        self, value_classes: Ints, mixtures: MixtureTable, rule: Ints
    ) -> tuple[Ints, ...]:
        """Fill in the probabilistic rows' `rule`. Return the entries of those with several."""
        batches = [_allocate_entries(0)]
        pending_rows, state_capacity = np.flatnonzero(rule < 0), _INITIAL_STATE_CAPACITY
        while len(pending_rows):
            scratch = MatchScratch.allocate_buffers(
                self.bits,
                self.rule_count,
                len(value_classes),
                mixtures.max_row_entries,
                state_capacity,
            )
            entries = _allocate_entries(4 * len(pending_rows) + 16 * self.rule_count)
            done_count, entry_count, is_overflow = distribute_uncertain_rows(
                pending_rows,
                value_classes,
                self.offsets,
                self.bits,
                mixtures,
                self.is_exclusive,
                scratch,
                rule,
                entries,
            )
            if is_overflow:
                limits.FRACTIONS_PER_ROW.check_size(
                    state_capacity + 1,
                    "A row is too uncertain for these rules",
                    "Use fewer rules, or list fewer values in each cell.",
                )
                state_capacity = min(8 * state_capacity, limits.FRACTIONS_PER_ROW.maximum)
            batches.append(tuple(array[:entry_count].copy() for array in entries))
            pending_rows = pending_rows[done_count:]
        return tuple(map(np.concatenate, zip(*batches, strict=True)))


def _allocate_entries(capacity: int) -> Any:
    """Return uninitialized arrays of row, reached rule and probability."""
    return np.empty(capacity, np.int64), np.empty(capacity, np.int64), np.empty(capacity)


@kernel
def _find_first_rules(
    value_classes: Ints, offsets: Ints, coarse_bits: Ints, bits: Ints, scratch: Ints, rule: Ints
) -> None:
    """Fill `rule` with each row's first matching rule, or -1 if it has a probabilistic cell.

    `scratch` has space for the bitsets of one batch of rows.
    """
    word_count, all_bits = coarse_bits.shape[1], ~np.uint64(0)
    for start in range(0, len(rule), len(scratch)):
        batch_rules = rule[start : start + len(scratch)]
        for row in range(len(batch_rules)):
            batch_rules[row] = 0
            for word in range(word_count):
                scratch[row, word] = all_bits
        for column in range(len(value_classes)):
            batch_classes = value_classes[column, start : start + len(batch_rules)]
            class_bits = coarse_bits[offsets[column] :]
            for row in range(len(batch_rules)):
                batch_rules[row] |= batch_classes[row] >> 31
            if word_count == 1:
                for row in range(len(batch_rules)):
                    scratch[row, 0] &= class_bits[np.uint32(max(0, batch_classes[row])), 0]
                continue
            for row in range(len(batch_rules)):
                value_class = np.uint32(max(0, batch_classes[row]))
                for word in range(word_count):
                    scratch[row, word] &= class_bits[value_class, word]
        for row in range(len(batch_rules)):
            word = 0
            while batch_rules[row] == 0:
                while scratch[row, word] == 0:
                    word += 1
                batch_rules[row] = bit_index = 64 * word + find_lowest_bit(scratch[row, word])
                if word_count == bits.shape[1]:
                    break
                # `bit_index` selects a word of `bits`, whose intersection may be empty.
                passed = all_bits
                for column in range(len(value_classes)):
                    passed &= bits[offsets[column] + value_classes[column, start + row], bit_index]
                if passed:
                    batch_rules[row] = 64 * bit_index + find_lowest_bit(passed)
                    break
                batch_rules[row] = 0
                scratch[row, word] &= scratch[row, word] - np.uint64(1)
