"""Align the rows of two loads of one data set by their source indices."""

import zlib
from dataclasses import replace

import numpy as np

from ..model import Block, Table
from ..model.core.arrays import Floats, Ints, sum_by_index
from ..model.core.partitions import Partitions


def compute_checksums(table: Table) -> tuple[int, ...]:
    """Return a checksum per partition of the source indices and repeat counts of its rows."""
    return tuple(table.blocks.map(_compute_block_checksum))


def _compute_block_checksum(block: Block) -> int:
    return zlib.crc32(block.origin.tobytes() + block.repeats.tobytes())


def build_subset_table(source: Table, blocks: Partitions[Block]) -> Table:
    """Return the table that `load` would produce if `source` had only the rows in `blocks`."""
    return source.replace_blocks(blocks).normalize_weights()


def select_same_rows(table: Table, sample: Table) -> Table:
    """Return the rows of `table` that are in `sample`, with the repeat counts of `sample`."""
    origin, repeats = map(
        np.concatenate, zip(*sample.blocks.map(_get_indices_and_repeats), strict=True)
    )
    # The appended 0 is the count for every index beyond the sample's last.
    return build_subset_table(
        table,
        table.blocks.map_partitions(_apply_repeats, np.append(sum_by_index(origin, repeats, 0), 0)),
    )


def _get_indices_and_repeats(block: Block) -> tuple[Ints, Floats]:
    return block.origin, block.repeats


def _apply_repeats(block: Block, repeats: Floats) -> Block:
    count = repeats.take(block.origin, mode="clip")
    has_no_repeats = block.count is None and np.isin(count, (0, 1)).all()
    return (block if has_no_repeats else replace(block, count=count))[count > 0]
