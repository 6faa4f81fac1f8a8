"""Compute 64-bit content hashes of rows, independent of row order, partition and process.

Rows with equal hashes are treated as equal. Among a million distinct rows, the probability of any
collision is 3 in 100 million.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from .arrays import TOLERANCE, Ints, expand_segment_ids, to_readonly
from .dictionary_array import Cells, DictionaryArray
from .jit import allocating_kernel, inline, kernel
from .sentinels import TAG_BITS
from .threads import map_parallel

_CHUNK_ROWS = 1 << 15  # small enough that the hashes stay in the CPU cache across columns
_NO_CODES = to_readonly(np.empty(0, np.int32))


def hash_rows(columns: Iterable[Cells], initial_hashes: Ints) -> Ints:
    """Return a copy of `initial_hashes` with each column's cells mixed in."""
    hashes = initial_hashes.copy()
    column_words = [
        (hash_cells(cells), cells.codes) if isinstance(cells, DictionaryArray) else (cells, None)
        for cells in columns
    ]

    def hash_chunk(start: int) -> None:
        rows = slice(start, start + _CHUNK_ROWS)
        for source, codes in column_words:
            if codes is None:
                _update_hashes(hashes[rows], to_readonly(source[rows].view(np.uint64)), _NO_CODES)
            else:
                _update_hashes(hashes[rows], to_readonly(source), codes[rows])

    map_parallel(hash_chunk, range(0, len(hashes), _CHUNK_ROWS))
    return hashes


def mix_hashes(hashes: Ints, words: Ints) -> Ints:
    """Return a copy of `hashes`, each mixed with the corresponding element of `words`."""
    mixed = hashes.copy()
    _update_hashes(mixed, to_readonly(words.astype(np.uint64)), _NO_CODES)
    return mixed


def hash_cells(cells: DictionaryArray) -> Ints:
    """Return a hash for each distinct cell."""
    digests = b"".join(
        blake2b(value.encode(errors="replace"), digest_size=8).digest() for value in cells.values
    )
    member_hashes = np.frombuffer(digests, "<u8")[cells.value_indices]
    hashes = np.zeros(len(cells.offsets) - 1, np.uint64)
    np.add.at(
        hashes,
        expand_segment_ids(cells.offsets),
        mix_hashes(member_hashes, np.round(cells.fractions / TOLERANCE)),
    )
    return hashes


@inline
def _mix_word(word: np.uint64) -> np.uint64:
    """Apply the finaliser of Steele, Lea and Flood's SplitMix64."""
    word += np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def _update_hashes(hashes: Ints, words: Ints, codes: Ints) -> None:
    if len(codes):
        for row in range(len(hashes)):
            hashes[row] = _mix_word(hashes[row] ^ words[np.uint32(codes[row])])
        return
    sign, infinity = np.uint64(1 << 63), np.uint64(0x7FF << 52)
    for row in range(len(hashes)):
        # Normalize floats: -0 hashes as 0, and all NaNs hash alike unless tagged with a sentinel.
        magnitude = words[row] & ~sign
        word = (
            magnitude if magnitude == 0 else sign if infinity < magnitude < TAG_BITS else words[row]
        )
        hashes[row] = _mix_word(hashes[row] ^ word)


@allocating_kernel
def factorize_hashes(hashes: Ints) -> tuple[Ints, Ints]:
    """Group equal hashes. Return each row's group id and each group's first row.

    Groups are numbered in order of first occurrence.
    """
    slot_count = 2
    while slot_count < 2 * len(hashes):
        slot_count *= 2
    slots = np.zeros(slot_count, np.int32)  # row index + 1; 0 is an empty slot
    group_ids = np.empty(len(hashes), np.int32)
    first_rows = np.empty(len(hashes), np.int32)
    group_count = 0
    for row in range(len(hashes)):
        slot = np.int64(hashes[row] & np.uint64(slot_count - 1))
        while slots[slot] and hashes[slots[slot] - 1] != hashes[row]:
            slot = (slot + 1) & (slot_count - 1)
        if slots[slot]:
            group_ids[row] = group_ids[slots[slot] - 1]
        else:
            slots[slot] = row + 1
            group_ids[row] = group_count
            first_rows[group_count] = row
            group_count += 1
    return group_ids, first_rows[:group_count]
