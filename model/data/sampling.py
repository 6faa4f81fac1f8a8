"""Draw a bounded sample that is independent of row order, repetition and partitioning.

This is systematic sampling: each class's distinct rows are sorted by hash, and evenly spaced points
on their cumulative weight select the sample. Weight totals by hash prefix (bucket) locate the
points, so only the rows in buckets that contain a point are collected.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import (
    Flags,
    Floats,
    Ints,
    compute_offsets,
    compute_segment_lengths,
    expand_segment_ids,
    sum_by_index,
    to_readonly,
)
from ..core.dictionary_array import DictionaryArray
from ..core.hashing import factorize_hashes
from ..core.jit import kernel
from .table import Block, Table

# Trades the number of bucket totals against the rows collected per bucket.
_ROWS_PER_BUCKET = 4
_MAX_BUCKETS = 1 << 22
_NO_MASK = np.empty(0, bool)
# A point on the boundary of two rows selects the second, regardless of rounding error.
_TIE_BREAK_FACTOR = 1 + 1e-11


def sample_by_class(
    table: Table, sizes: Sequence[int] | Ints, column_names: list[str] | None = None
) -> Block:
    """Draw `sizes[k]` rows by weight from class k, as distinct rows with the draws in `count`.

    Rows are ordered by class, then by hash. A row with a probabilistic target is drawn for each
    class in proportion to its probability, and is returned as a row of that class. An empty class
    gets no draws. If `column_names` is provided, only those columns are returned.
    """
    sizes = np.asarray(sizes, np.int64)
    bucket_count = min(_MAX_BUCKETS, table.stored_row_count // _ROWS_PER_BUCKET)
    layout = _BucketLayout(
        table.strata, compute_offsets(1 + sizes * bucket_count // max(1, sizes.sum()))
    )
    bucket_weights = table.blocks.map_reduce(partial(reduce, np.add), _sum_bucket_weights, layout)
    # Scale each class's total weight to its number of draws, so that the points are 1 apart.
    class_weights = np.add.reduceat(bucket_weights, layout.offsets[:-1])
    points = (np.arange(sizes[class_weights > 0].sum()) + 0.5) * _TIE_BREAK_FACTOR
    class_weights[class_weights == 0] = 1
    bucket_class = expand_segment_ids(layout.offsets)
    bucket_weights = bucket_weights / class_weights[bucket_class] * sizes[bucket_class]
    is_selected = np.zeros(len(bucket_weights), bool)
    is_selected[np.searchsorted(np.cumsum(bucket_weights), points, side="right")] = True

    keys, key_weights = table.blocks.map_reduce(
        _merge_key_weights, _collect_key_weights, layout, is_selected
    )
    class_index, hashes = layout.parse_keys(keys)
    skipped_weight = np.cumsum(np.where(is_selected, 0.0, bucket_weights))[
        layout.find_buckets(class_index, hashes)
    ]
    cumulative_weight = (
        np.cumsum(key_weights / class_weights[class_index] * sizes[class_index]) + skipped_weight
    )
    drawn_indices = np.searchsorted(cumulative_weight, points, side="right")
    draw_counts = sum_by_index(np.minimum(drawn_indices, len(keys) - 1), None, len(keys))

    is_drawn = draw_counts > 0
    _, block = table.blocks.map_reduce(
        _merge_rows, _select_rows_by_key, layout, is_selected, keys[is_drawn], column_names
    )
    target = DictionaryArray.from_labels(class_index[is_drawn], table.strata)
    return replace(block, target=target, count=draw_counts[is_drawn], weight=None)


@dataclass(frozen=True, eq=False)
class _BucketLayout:
    """The sort order and buckets of the rows. A row's *key* is its class index, then its hash."""

    classes: tuple[str, ...]
    offsets: Ints
    """Each class's first bucket, followed by the total number of buckets."""

    @property
    def _class_bits(self) -> int:
        return len(self.classes).bit_length()

    def make_keys(self, class_index: Ints, hashes: Ints) -> Ints:
        bits = self._class_bits
        return class_index.astype(np.uint64) << np.uint64(64 - bits) | hashes >> np.uint64(bits)

    def parse_keys(self, keys: Ints) -> tuple[Ints, Ints]:
        """Return the class index and the truncated hash in each key."""
        bits = self._class_bits
        return (keys >> np.uint64(64 - bits)).astype(np.int32), keys << np.uint64(bits)

    def find_buckets(self, class_index: Ints, hashes: Ints) -> Ints:
        return self.locate_entries(
            _Entries(None, class_index, np.arange(len(self.classes)), hashes, None), _NO_MASK
        )

    def locate_entries(self, entries: "_Entries", is_selected: Flags) -> Ints:
        """Return the indices of the entries in the buckets where `is_selected` is true.

        If `is_selected` is `_NO_MASK`, return every entry's bucket instead.
        """
        out = np.empty(len(entries.hashes) + 1, np.int64)
        out_count = _assign_buckets(
            to_readonly(entries.codes.astype(np.int32, copy=False)),
            self.offsets[entries.class_index],
            compute_segment_lengths(self.offsets)[entries.class_index],
            to_readonly(entries.hashes),
            to_readonly(is_selected),
            out,
        )
        return out[:out_count]

    def build_entries(self, block: Block) -> "_Entries":
        target = block.target
        if target.is_single_valued:
            class_index = target.get_value_indices(self.classes, 0, 0)
            return _Entries(
                None, target.codes, class_index, block.row_hashes, block.optional_sample_weight
            )
        row, class_index, probability = block.expand_target(self.classes)
        all_classes = np.arange(len(self.classes))
        return _Entries(
            row, class_index, all_classes, block.row_hashes[row], block.mass[row] * probability
        )

    def select_entries(self, block: Block, is_selected: Flags) -> tuple[Ints, Ints, Floats | None]:
        """Return the row, key and weight of each entry in the `is_selected` buckets."""
        row, codes, class_index, hashes, sample_weight = entries = self.build_entries(block)
        indices = self.locate_entries(entries, is_selected)
        keys = self.make_keys(class_index[codes[indices]], hashes[indices])
        return (
            indices if row is None else row[indices],
            keys,
            None if sample_weight is None else sample_weight[indices],
        )


class _Entries(NamedTuple):
    """One entry for each possible class of each row."""

    row: Ints | None
    """None means one entry per row, in order."""
    codes: Ints
    class_index: Ints
    """The class index of each code."""
    hashes: Ints
    sample_weight: Floats | None
    """None means that every weight is 1."""


@kernel
def _assign_buckets(
    codes: Ints,
    first_bucket: Ints,
    bucket_counts: Ints,
    hashes: Ints,
    is_selected: Flags,
    out: Ints,
) -> int:
    out_count: Any = 0
    for i in range(len(hashes)):
        code = np.uint32(codes[i])
        bucket = first_bucket[code] + (
            np.int64(hashes[i] >> np.uint64(32)) * bucket_counts[code] >> 32
        )
        out[np.uint64(out_count)] = i if len(is_selected) else bucket
        out_count += is_selected[np.uint64(bucket)] if len(is_selected) else True
    return out_count


def _sum_bucket_weights(block: Block, layout: _BucketLayout) -> Floats:
    entries = layout.build_entries(block)
    return sum_by_index(
        layout.locate_entries(entries, _NO_MASK), entries.sample_weight, layout.offsets[-1]
    )


def _collect_key_weights(
    block: Block, layout: _BucketLayout, is_selected: Flags
) -> tuple[Ints, Floats]:
    _, keys, sample_weight = layout.select_entries(block, is_selected)
    return _sum_by_key(keys, sample_weight)


def _merge_key_weights(partials: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    if len(partials) == 1:
        return partials[0]
    return _sum_by_key(
        np.concatenate([k for k, _ in partials]), np.concatenate([w for _, w in partials])
    )


def _sum_by_key(keys: Ints, weights: Floats | None) -> tuple[Ints, Floats]:
    """Return the sorted distinct keys and the total weight of each."""
    if weights is None:
        keys, counts = np.unique(keys, return_counts=True)
        return keys, counts.astype(np.float64)
    keys, inverse = np.unique(keys, return_inverse=True)
    return keys, sum_by_index(inverse, weights, len(keys))


def _select_rows_by_key(
    block: Block,
    layout: _BucketLayout,
    is_selected: Flags,
    sampled_keys: Ints,
    column_names: list[str] | None,
) -> tuple[Ints, Block]:
    """Return the `sampled_keys` that occur in `block`, in order, and one row for each."""
    rows, keys, _ = layout.select_entries(block, is_selected)
    group_ids, first_rows = factorize_hashes(np.concatenate([keys, sampled_keys]))
    indices = first_rows[group_ids[len(rows) :]]
    is_present = indices < len(rows)
    if column_names is not None:
        block = block.select_columns(column_names)
    return sampled_keys[is_present], block[rows[indices[is_present]]]


def _merge_rows(partials: list[tuple[Ints, Block]]) -> tuple[Ints, Block]:
    if len(partials) == 1:
        return partials[0]
    keys, first_rows = np.unique(np.concatenate([k for k, _ in partials]), return_index=True)
    return keys, Block.concatenate_blocks([block for _, block in partials])[first_rows]
