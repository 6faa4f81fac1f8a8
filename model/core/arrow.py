"""Convert between Arrow and numpy arrays through their buffers, and dictionary-encode text.

Arrow's own conversions import pandas, which would take a third of a small run's time.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from .arrays import Flags, Floats, Ints, compute_offsets, to_readonly
from .jit import inline, kernel, read_word

pc: Any = pyarrow.compute  # its functions are generated at run time, so they have no types

_MIN_ENCODED_ROWS = 5_000  # below this, Arrow takes less time than the kernel's call overhead
_SLOT_BITS = 16  # the hash table then fits the L2 cache
_MAX_DISTINCT = 1 << (_SLOT_BITS - 2)  # a fuller table would often need a second probe
_MAX_INLINE_BYTES = 15  # the text and its length then fit in two 64-bit words
_MASKS = np.tril(np.full((_MAX_INLINE_BYTES + 1, 16), 255, np.uint8), -1).view("<u8")


def from_numpy(values: NDArray[Any]) -> Any:
    values = np.ascontiguousarray(values)
    arrow_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(arrow_type, len(values), [None, pa.py_buffer(values)])


def from_texts(texts: Iterable[str]) -> Any:
    encoded = [text.encode(errors="replace") for text in texts]
    buffers = [
        pa.py_buffer(compute_offsets(list(map(len, encoded)))),
        pa.py_buffer(b"".join(encoded)),
    ]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), [None, *buffers])


def make_text_scalar(text: str, template: Any) -> Any:
    """Return `text` as an Arrow scalar with the type of the array `template`."""
    return from_texts([text]).cast(template.type)[0]


def combine_chunks(array: Any) -> Any:
    """Return `array` as a single unchunked Arrow array."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def to_floats(array: Any) -> Floats:
    """Convert to float64, with NaN for null. Non-numeric text raises ArrowInvalid."""
    if not len(array):
        return np.empty(0)
    floats = combine_chunks(array.cast(pa.float64(), safe=False))
    if floats.null_count:
        floats = floats.fill_null(from_numpy(np.array([np.nan]))[0])
    return np.frombuffer(floats.buffers()[1], np.float64, len(floats), floats.offset * 8)


def to_flags(array: Any) -> Flags:
    """Convert Arrow booleans to a numpy mask, with False for null."""
    if not len(array):
        return np.empty(0, bool)
    return (
        np.from_dlpack(combine_chunks(pc.and_kleene(array, array.is_valid()).cast(pa.uint8()))) > 0
    )


def match_regex(texts: Any, pattern: str) -> Flags:
    return to_flags(pc.match_substring_regex(texts, pattern))


def encode_texts(column: Any) -> tuple[Ints, Any] | None:
    """Return each row's code and the distinct texts, in order of first occurrence with null last.

    This dominates the time to read text. It compares eight bytes at a time, and on short labels is
    over twice as fast as Arrow's encoder. Return None if `column` is too short or has too many
    distinct texts; the caller then uses Arrow.
    """
    if len(column) < _MIN_ENCODED_ROWS:
        return None
    texts = combine_chunks(column.cast(pa.large_string()))
    _, offsets, data = texts.buffers()
    offsets = to_readonly(np.frombuffer(offsets, np.int64, len(texts) + 1, texts.offset * 8))
    is_valid = to_flags(texts.is_valid()) if texts.null_count else np.empty(0, bool)
    codes, first_rows = np.empty(len(texts), np.int32), np.empty(_MAX_DISTINCT, np.int64)
    slots, keys = np.zeros(1 << _SLOT_BITS, np.uint16), np.empty((_MAX_DISTINCT + 1, 2), np.uint64)
    data = to_readonly(np.frombuffer(data or b"", np.uint8))
    distinct_count = _assign_codes(offsets, data, is_valid, slots, keys.ravel(), codes, first_rows)
    if distinct_count < 0:
        return None
    first_rows = first_rows[:distinct_count]
    if texts.null_count:
        codes[~is_valid] = distinct_count
        first_rows = np.append(first_rows, is_valid.argmin())
    return codes, texts.take(from_numpy(first_rows)).cast(column.type)


@inline
def _read_padded_word(data: Ints, offset: int) -> np.uint64:
    """Read the 64-bit word at `offset`, with zeros for bytes past the end of `data`."""
    word = np.uint64(0)
    for i in range(min(8, len(data) - offset)):
        word |= np.uint64(data[offset + i]) << np.uint64(8 * i)
    return word


@kernel
def _assign_codes(
    offsets: Ints,
    data: Ints,
    is_valid: Flags,
    slots: Ints,
    keys: Ints,
    codes: Ints,
    first_rows: Ints,
) -> int:
    """Fill `codes` and return the number of distinct texts, or -1 if it exceeds `len(first_rows)`.

    Each slot stores a code plus one. `keys` stores two words per code: a short text and its length,
    or a long text's hash and length.
    """
    one = np.uint64(1)
    half_word_bits = np.uint64(32)
    multiplier = np.uint64(0x9E3779B97F4A7C15)
    distinct_count = 0
    for signed_row in range(len(codes)):
        row = np.uint64(signed_row)
        if len(is_valid) and not is_valid[row]:
            continue
        offset = offsets[row]
        length = offsets[row + one] - offset
        unsigned_length = np.uint64(length)
        if length > _MAX_INLINE_BYTES:
            head, tail = read_word(data, offset + length - 8), ~unsigned_length
            for i in range(0, length - 8, 8):
                head = ((head >> half_word_bits) ^ head) * multiplier + read_word(data, offset + i)
        else:
            if offset + 16 <= len(data):
                head, tail = read_word(data, offset), read_word(data, offset + 8)
            else:
                head, tail = _read_padded_word(data, offset), _read_padded_word(data, offset + 8)
            head = head & _MASKS[unsigned_length, 0]
            tail = tail & _MASKS[unsigned_length, 1] | unsigned_length << np.uint64(56)
        hash_value = head * multiplier + tail
        slot = (((hash_value >> half_word_bits) ^ hash_value) * multiplier) >> np.uint64(
            64 - _SLOT_BITS
        )
        while True:
            entry = np.uint64(slots[slot])
            if not entry:
                if distinct_count == len(first_rows):
                    return -1
                first_rows[distinct_count] = signed_row
                distinct_count += 1
                slots[slot] = entry = np.uint64(distinct_count)
                keys[entry + entry], keys[entry + entry + one] = head, tail
                break
            difference = (keys[entry + entry] ^ head) | (keys[entry + entry + one] ^ tail)
            if length > _MAX_INLINE_BYTES and not difference:
                other_offset = offsets[np.uint64(first_rows[entry - one])]
                difference = read_word(data, offset + length - 8) ^ read_word(
                    data, other_offset + length - 8
                )
                for i in range(0, length - 8, 8):
                    difference |= read_word(data, offset + i) ^ read_word(data, other_offset + i)
            if not difference:
                break
            slot = (slot + one) & np.uint64(len(slots) - 1)
        codes[row] = entry - one
    return distinct_count
