"""Compute the exact probability that each rule of a list is a probabilistic row's first match.

A *state* is the row with some of its cells' values excluded, and a weight. A rule takes the part of
a state that passes all its conditions. The remainder continues as disjoint states, one for each
cell that could be the first to fail. So two conditions on one cell are never treated as
independent.

A state drops each cell that can no longer affect its rule, and states that become equal are merged.
Otherwise, every rule with two probabilistic conditions would double the number of states.
"""

from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import TOLERANCE, Floats, Ints, compute_offsets
from ..core.dictionary_array import DictionaryArray
from ..core.jit import find_lowest_bit, inline, kernel
from .value_classes import ValueClassColumn

_RESIDUAL_TOLERANCE = 1e-12  # rounding error left after subtracting probabilities that sum to 1


class MixtureTable(NamedTuple):
    """The probabilistic cells of all used columns, as a ragged array of value classes."""

    column_offsets: Ints
    """The index of each column's first cell."""
    cell_offsets: Ints
    value_class: Ints
    probability: Floats
    max_row_entries: int
    """The maximum number of value classes that one row's cells can list."""


def collect_mixtures(columns: list[ValueClassColumn]) -> MixtureTable:
    empty = np.empty(0, np.int64)
    by_column = [
        (column.cells.cell_sizes, column.members, column.cells.fractions)
        if column.members is not None and isinstance(column.cells, DictionaryArray)
        else (empty, empty, np.empty(0))
        for column in columns
    ]
    return MixtureTable(
        compute_offsets([len(sizes) for sizes, _, _ in by_column]),
        compute_offsets(np.concatenate([empty, *(sizes for sizes, _, _ in by_column)])),
        np.concatenate([empty, *(value_classes for _, value_classes, _ in by_column)]),
        np.concatenate([np.empty(0), *(probabilities for _, _, probabilities in by_column)]),
        sum(int(sizes.max(initial=0)) for sizes, _, _ in by_column),
    )


class MatchScratch(NamedTuple):
    """Scratch buffers, reused for each row."""

    offsets: Ints
    """Cell c has the value classes `value_class[offsets[c]:offsets[c + 1]]`."""
    value_class: Ints
    probability: Floats
    entry_index: Ints
    """Each value class's index in `value_class`, if it is present there."""
    key: Ints
    """A bitset for each state: the rules that it may match, then its remaining value classes."""
    working_keys: Ints
    """Two more keys: the state that is being split, and the child state that is being built."""
    undecided: Ints
    """(cells, words): the rules that some of a cell's value classes pass and others fail."""
    weight: Floats
    queue_head: Ints
    """The first state in each rule's queue, or -1."""
    queue_next: Ints
    """The next state in the same queue, or -1."""
    hash_table: Ints
    """State indices by the hash of their keys; -1 is an empty slot."""
    slot: Ints
    """Each state's index in `hash_table`."""
    rule_probability: Floats

    @staticmethod
    def allocate_buffers(
        bits: Ints, rule_count: int, cell_count: int, max_row_entries: int, state_capacity: int
    ) -> "MatchScratch":
        word_count = bits.shape[1]
        key_words = word_count + (max_row_entries + 63) // 64
        return MatchScratch(
            np.zeros(cell_count + 1, np.int64), np.empty(max_row_entries, np.int64),
            np.empty(max_row_entries), np.zeros(len(bits), np.int64),
            np.empty((state_capacity, key_words), np.uint64),
            np.empty((2, key_words), np.uint64), np.empty((cell_count, word_count), np.uint64),
            np.empty(state_capacity), np.full(rule_count, -1), np.empty(state_capacity, np.int64),
            np.full(2 << state_capacity.bit_length(), -1), np.empty(state_capacity, np.int64),
            np.zeros(rule_count),
        )  # fmt: skip


@inline
def _make_bit(index: Any) -> Any:
    return np.uint64(1) << np.uint64(index & 63)


@inline
def _has_bit(bitset: Ints, index: Any) -> bool:
    return bitset[index >> 6] & _make_bit(index) != 0


@inline
def _restrict_rules(bits: Ints, scratch: MatchScratch, cell_count: int) -> None:
    """Clear the rules that the child state's value classes cannot pass, and fill `undecided`."""
    word_count, child = bits.shape[1], scratch.working_keys[1]
    remaining = child[word_count:]
    for cell in range(cell_count):
        for word in range(word_count):
            any_pass, all_pass = np.uint64(0), ~np.uint64(0)
            for i in range(scratch.offsets[cell], scratch.offsets[cell + 1]):
                if _has_bit(remaining, i):
                    any_pass = any_pass | bits[scratch.value_class[i], word]
                    all_pass = all_pass & bits[scratch.value_class[i], word]
            # A dropped cell has no value classes, so it passes every rule and leaves none
            # undecided.
            child[word] &= any_pass | all_pass
            scratch.undecided[cell, word] = any_pass & ~all_pass


@inline
def _simplify_state(scratch: MatchScratch, cell_count: int) -> int:
    """Drop the rules after the first certain match, then the cells that affect no remaining rule.

    Return the child state's next rule, or -1 - that rule if it is certain to match.
    """
    word_count = scratch.undecided.shape[1]
    child = scratch.working_keys[1]
    undecided = scratch.undecided
    next_rule, certain_rule = -1, -1
    for word in range(word_count):
        if certain_rule >= 0:
            child[word] = 0
        certain_bits = child[word]
        for cell in range(cell_count):
            certain_bits &= ~undecided[cell, word]
        if certain_bits:
            certain_rule = 64 * word + find_lowest_bit(certain_bits)
            child[word] &= certain_bits ^ (certain_bits - np.uint64(1))
        if next_rule < 0 and child[word]:
            next_rule = 64 * word + find_lowest_bit(child[word])
    if next_rule == certain_rule:
        return -1 - next_rule
    for cell in range(cell_count):
        affected_rules = np.uint64(0)
        for word in range(word_count):
            affected_rules |= undecided[cell, word] & child[word]
        if not affected_rules:
            for i in range(scratch.offsets[cell], scratch.offsets[cell + 1]):
                child[word_count + (i >> 6)] &= ~_make_bit(i)
    return next_rule


@kernel
def _enqueue_state(
    bits: Ints, scratch: MatchScratch, cell_count: int, weight: Any, state_count: int
) -> int:
    """Queue the child state at its next rule, merging equal states. Return the state count."""
    _restrict_rules(bits, scratch, cell_count)
    rule = _simplify_state(scratch, cell_count)
    child = scratch.working_keys[1]
    hash_value = np.uint64(0)
    if rule < 0:
        scratch.rule_probability[-1 - rule] += weight
        return state_count
    for word in range(len(child)):
        # The multiplier is 2^64 over the golden ratio.
        hash_value = (hash_value ^ child[word]) * np.uint64(0x9E3779B97F4A7C15)
        hash_value ^= hash_value >> np.uint64(32)
    slot = np.int64(hash_value >> np.uint64(1)) & (len(scratch.hash_table) - 1)
    while scratch.hash_table[slot] >= 0:
        other, is_equal = scratch.hash_table[slot], True
        for word in range(len(child)):
            is_equal &= scratch.key[other, word] == child[word]
        if is_equal:
            scratch.weight[other] += weight
            return state_count
        slot = (slot + 1) & (len(scratch.hash_table) - 1)
    if state_count < len(scratch.key):
        for word in range(len(child)):
            scratch.key[state_count, word] = child[word]
        scratch.hash_table[slot], scratch.slot[state_count], scratch.weight[state_count] = (
            state_count,
            slot,
            weight,
        )
        scratch.queue_next[state_count], scratch.queue_head[rule] = (
            scratch.queue_head[rule],
            state_count,
        )
    return state_count + 1


@inline
def _split_state(
    bits: Ints, scratch: MatchScratch, cell_count: int, rule: int, state: Any, state_count: int
) -> int:
    """Add the matching part of `state` to `rule`, and enqueue the rest. Return the state count."""
    word_count, current, child = bits.shape[1], scratch.working_keys[0], scratch.working_keys[1]
    for word in range(len(current)):
        current[word] = scratch.key[state, word]
    weight, remaining = scratch.weight[state], current[word_count:]
    for cell in range(cell_count):
        passing = failing = 0.0
        for i in range(scratch.offsets[cell], scratch.offsets[cell + 1]):
            if _has_bit(remaining, i):
                passes = _has_bit(bits[scratch.value_class[i]], rule)
                passing += scratch.probability[i] * passes
                failing += scratch.probability[i] * (not passes)
        if failing:
            for word in range(len(current)):
                child[word] = current[word]
            for i in range(scratch.offsets[cell], scratch.offsets[cell + 1]):
                excluded_from = child if _has_bit(bits[scratch.value_class[i]], rule) else current
                excluded_from[word_count + (i >> 6)] &= ~_make_bit(i)
            state_count = _enqueue_state(
                bits, scratch, cell_count, weight * failing / (passing + failing), state_count
            )
            weight *= passing / (passing + failing)
    scratch.rule_probability[rule] += weight
    return state_count


@inline
def _distribute_over_list(bits: Ints, scratch: MatchScratch, cell_count: int) -> int:
    """Distribute the row over the rules. Return the state count, which may exceed capacity."""
    state_count = 0
    state_count = _enqueue_state(bits, scratch, cell_count, 1.0, state_count)
    for rule in range(len(scratch.queue_head)):
        state, scratch.queue_head[rule] = scratch.queue_head[rule], -1
        while state >= 0 and state_count <= len(scratch.key):
            state_count = _split_state(bits, scratch, cell_count, rule, state, state_count)
            state = scratch.queue_next[state]
    for state in range(min(state_count, len(scratch.key))):
        scratch.hash_table[scratch.slot[state]] = -1
    return state_count


@inline
def _distribute_over_leaves(
    bits: Ints, scratch: MatchScratch, cell_count: int, reachable: Ints
) -> None:
    """Distribute the current row over rules that are mutually exclusive, except for the last."""
    remaining, last_rule = 1.0, len(scratch.rule_probability) - 1
    for word in range(bits.shape[1]):
        rule_bits = reachable[word]
        while rule_bits:
            rule, probability = 64 * word + find_lowest_bit(rule_bits), 1.0
            rule_bits &= rule_bits - np.uint64(1)
            for cell in range(cell_count):
                passing = 0.0
                for i in range(scratch.offsets[cell], scratch.offsets[cell + 1]):
                    if _has_bit(bits[scratch.value_class[i]], rule):
                        passing += scratch.probability[i]
                probability *= passing
            scratch.rule_probability[rule] = (
                probability
                if rule < last_rule
                else remaining
                if remaining > _RESIDUAL_TOLERANCE
                else 0.0
            )
            remaining -= probability


@inline
def _add_value_class(
    scratch: MatchScratch, entry_count: int, value_class: int, probability: float
) -> int:
    """Add `value_class` to the row's entries, or add `probability` to its existing entry.

    Return the new `entry_count`.
    """
    index = scratch.entry_index[value_class]
    if index < entry_count and scratch.value_class[index] == value_class:
        scratch.probability[index] += probability
    elif probability > 0:
        scratch.entry_index[value_class] = entry_count
        scratch.value_class[entry_count] = value_class
        scratch.probability[entry_count] = probability
        scratch.working_keys[1, scratch.undecided.shape[1] + (entry_count >> 6)] |= _make_bit(
            entry_count
        )
        return entry_count + 1
    return entry_count


@kernel
def distribute_uncertain_rows(
    rows: Ints, value_classes: Ints, offsets: Ints, bits: Ints, mixtures: MixtureTable,
    is_exclusive: bool, scratch: MatchScratch, best_rule: Ints, out: tuple[Ints, Ints, Floats],
) -> tuple[int, int, bool]:  # fmt: skip
    """Distribute `rows` over the rules, until `out` is full or a row's states exceed `scratch`.

    Return the number of rows done, the number of entries written, and whether the next row needs a
    larger `scratch`.
    """
    word_count = bits.shape[1]
    probabilities = scratch.rule_probability
    root_key = scratch.working_keys[1]
    (out_row, out_rule, out_probability), out_count = out, 0
    for done_count in range(len(rows)):
        if out_count + len(probabilities) > len(out_row):
            return done_count, out_count, False
        row, entry_count = rows[done_count], 0
        cell_count = 0
        for word in range(len(root_key)):
            root_key[word] = ~np.uint64(0) if word < word_count else np.uint64(0)
        for column in range(len(value_classes)):
            if value_classes[column, row] >= 0:
                for word in range(word_count):
                    root_key[word] &= bits[offsets[column] + value_classes[column, row], word]
                continue
            mixture = mixtures.column_offsets[column] - 1 - value_classes[column, row]
            for i in range(mixtures.cell_offsets[mixture], mixtures.cell_offsets[mixture + 1]):
                entry_count = _add_value_class(
                    scratch,
                    entry_count,
                    offsets[column] + mixtures.value_class[i],
                    mixtures.probability[i],
                )
            cell_count += 1
            scratch.offsets[cell_count] = entry_count
        if is_exclusive:
            _restrict_rules(bits, scratch, cell_count)
            _distribute_over_leaves(bits, scratch, cell_count, root_key)
        elif _distribute_over_list(bits, scratch, cell_count) > len(scratch.key):
            return done_count, out_count, True
        first_entry, max_probability = out_count, 0.0
        for rule in range(len(probabilities)):
            if probabilities[rule] > 0:
                out_row[out_count], out_rule[out_count], out_probability[out_count] = (
                    row,
                    rule,
                    probabilities[rule],
                )
                out_count = out_count + 1
                max_probability = max(max_probability, probabilities[rule])
                probabilities[rule] = 0.0
        for entry in range(first_entry, out_count):
            if best_rule[row] < 0 and out_probability[entry] >= max_probability - TOLERANCE:
                best_rule[row] = out_rule[entry]
        if out_count == first_entry + 1:
            out_count = first_entry
    return len(rows), out_count, False
