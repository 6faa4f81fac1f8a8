"""Hashes the cells of an identifier column, so that its millions of values need not be stored."""

import numpy as np
import pyarrow as pa

from ....model import Column
from ....model.core.arrays import Ints, to_readonly
from ....model.core.arrow import combine_chunks, from_texts, pc, to_flags, to_floats
from ....model.core.hashing import mix_hashes
from ....model.core.jit import kernel
from ....model.data.parsing.scalars import NOT_A_NUMBER, SPACES, to_text
from ....model.data.raw_column import RawColumn
from ....model.data.raw_table import RawTable

NO_GROUP = np.uint64(0)


def hash_identifiers(raw_table: RawTable, column: Column) -> Ints:
    """Return a hash for each row; `NO_GROUP` if the cell is missing or a marker such as `NA`."""
    raw_column, renames = raw_table[column.name].exact, column.renames
    is_integer = pa.types.is_integer(getattr(raw_column.data, "type", pa.null()))
    if column.map or not (raw_column.is_text or is_integer):
        codes, cells = raw_column.python_encoding
        texts = from_texts([renames.get(text, text) for text in map(to_text, cells)])
        return _hash_cells(texts, [""])[codes]
    return _hash_cells(raw_column.data, list(renames))


def is_strictly_increasing(raw_column: RawColumn) -> bool:
    """Return whether each cell exceeds the previous one, as serial numbers do, so none repeats.

    Texts are compared by length, then lexicographically.
    """
    if raw_column.typed_numbers is not None:
        return bool((np.diff(raw_column.typed_numbers) > 0).all())
    if not raw_column.is_text:
        return False
    texts = combine_chunks(raw_column.data)
    length_steps = np.diff(to_floats(pc.binary_length(texts)))
    is_greater = to_flags(pc.less(texts[:-1], texts[1:]))
    return bool(((length_steps > 0) | (length_steps == 0) & is_greater).all())


def _hash_cells(cells: pa.Array, missing_texts: list[str]) -> Ints:
    if not len(cells):
        return np.empty(0, np.uint64)
    texts = combine_chunks(pc.utf8_trim(cells.cast(pa.large_string()), SPACES))
    _, offset_buffer, text_bytes = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
    hashes = np.empty(len(texts), np.uint64)
    _hash_texts(
        to_readonly(offsets), to_readonly(np.frombuffer(text_bytes or b"", np.uint8)), hashes
    )
    hashes = mix_hashes(hashes, np.diff(offsets))
    markers = [
        *missing_texts,
        *(to_case(marker) for marker in NOT_A_NUMBER for to_case in (str, str.upper, str.title)),
    ]
    is_missing = pc.is_in(texts, from_texts([*markers, "NaN"]).cast(texts.type))
    hashes[to_flags(is_missing) | to_flags(texts.is_null())] = NO_GROUP
    return hashes


@kernel
def _hash_texts(offsets: Ints, text_bytes: Ints, hashes: Ints) -> None:
    """Write the FNV-1a hash (Fowler, Noll and Vo) of each text to `hashes`."""
    for row in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for index in range(offsets[row], offsets[row + 1]):
            state = (state ^ np.uint64(text_bytes[index])) * np.uint64(0x100000001B3)
        hashes[row] = state
