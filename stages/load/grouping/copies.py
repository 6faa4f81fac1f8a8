"""Distinguishes duplicated rows from rows that are equal by chance.

Where chance makes rows equal, it also makes many that are nearly equal. So split the columns in
two, and count the pairs of rows that agree in one half only. These predict how many would agree in
both by chance, however the columns within a half are correlated. Equal rows are duplicates only if
they are far more frequent than that for every split that is tried.

Chance also gives rows uneven multiplicities. So if nearly every row has the same multiplicity, such
as 3, it is enough that equal rows are far more frequent than with independent columns.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....model import Block, Table
from ....model.core.arrays import TOLERANCE, Flags, Floats, Ints, sum_by_index
from ....model.core.dictionary_array import DictionaryArray
from ....model.core.hashing import factorize_hashes, hash_rows, mix_hashes

_SAMPLE_ROWS, _SAMPLE_CELLS = 10_000, 1_000_000
_MAX_SCREENING_FRACTION = 0.1  # with a larger sample, hashing all rows costs little more
_SCREENING_COLUMNS = 8  # usually enough to distinguish all rows of a wide table
_MIN_DISTINCT_ROWS = 20  # fewer cannot estimate the rate of chance matches
_MIN_SAMPLED_ROWS = 200  # the same limit for a sample, whose rows share fewer values
# Distinct rows that repeat; a few do so by chance where measurements are censored at a limit.
_MIN_DUPLICATED_ROWS = 10
_MIN_DUPLICATE_FRACTION = 0.02  # of some class's rows; fewer affect no metric
_MIN_RATIO_TO_CHANCE = 10
# Of the distinct rows; by chance, at most about half occur a multiple of the modal count.
_MIN_UNIFORM_FRACTION = 0.9
_MAX_SPLITS = 50  # of each type: single columns and prefixes
_PLACEHOLDER_RATIO = 10  # times the median row count of the repeated values
# A column whose matching pairs are at most this many times the pairs of equal rows is a lookup key.
_MAX_LOOKUP_RATIO = 1.1


def find_placeholders(sizes: Floats) -> Flags:
    """Return a mask of the values whose row count in `sizes` far exceeds that of repeated values.

    Such values are placeholders, such as a row of zeros or the customer "guest".
    """
    repeated_sizes = sizes[sizes > 1]
    median_size = np.median(repeated_sizes) if len(repeated_sizes) >= _MIN_DUPLICATED_ROWS else 1
    is_large = sizes > _PLACEHOLDER_RATIO * median_size
    # Many such values are not placeholders, but a class that was oversampled to balance it.
    return is_large & (np.count_nonzero(is_large) < _MIN_DISTINCT_ROWS)


def detect_duplicates(table: Table) -> Ints | None:
    """Return None unless equal rows are duplicates; if so, the hashes of any placeholder rows."""
    if len(table.columns) < 2:
        return None
    # Rows are sampled by content, so that either all duplicates of a row are taken or none.
    fraction = min(1.0, min(_SAMPLE_ROWS, _SAMPLE_CELLS / len(table.columns)) / table.rows)
    if (
        table.stored_row_count <= _SAMPLE_ROWS / _MAX_SCREENING_FRACTION
        and len(table.columns) > _SCREENING_COLUMNS
    ):
        hashes = np.concatenate(table.blocks.map(_hash_first_columns))
        if table.rows - len(factorize_hashes(hashes)[1]) < _MIN_DUPLICATED_ROWS:
            return None
    if fraction < _MAX_SCREENING_FRACTION and _is_sample_distinct(table, fraction):
        return None
    samples = table.blocks.map(_sample_distinct_rows, fraction)
    if len(samples) == 1 and samples[0].repeats.max(initial=0) < 2:
        return None
    distinct_rows = _deduplicate_rows(Block.concatenate_blocks(samples))
    is_placeholder = find_placeholders(distinct_rows.repeats)
    regular_rows = distinct_rows[~is_placeholder]
    if (
        len(regular_rows) < (_MIN_DISTINCT_ROWS if fraction == 1 else _MIN_SAMPLED_ROWS)
        or not _has_many_duplicates(regular_rows)
        or not _is_beyond_chance(regular_rows, fraction)
    ):
        return None
    if fraction == 1:
        return distinct_rows.row_hashes[is_placeholder]
    max_count = regular_rows.repeats.max() * _PLACEHOLDER_RATIO
    return np.concatenate(
        table.blocks.shuffle_by_attributes().map(_find_frequent_hashes, max_count)
    )


def _hash_first_columns(block: Block) -> Ints:
    return hash_rows(
        list(block.cells.values())[:_SCREENING_COLUMNS], np.zeros(len(block), np.uint64)
    )


def _is_sample_distinct(table: Table, fraction: float) -> bool:
    """Return whether no row repeats in a sample selected by the hash of one numeric column.

    This avoids hashing every cell.
    """
    name = next((column.name for column in table.columns if column.numeric), None)
    return name is not None and are_hashes_distinct(
        table.blocks.map(_sample_hashes_by_column, name, fraction), fraction * table.rows
    )


def are_hashes_distinct(hash_arrays: list[Ints], expected_count: float) -> bool:
    """Return whether the hashes are distinct and number at least half of `expected_count`."""
    hashes = np.concatenate(hash_arrays)
    return len(factorize_hashes(hashes)[1]) == len(hashes) >= expected_count / 2


def select_lowest_hashes(hashes: Ints, fraction: float) -> Ints:
    """Return the indices of the `hashes` in the lowest `fraction` of the 64-bit range."""
    return np.flatnonzero(hashes < np.uint64(fraction * 2**64))


def _sample_hashes_by_column(block: Block, name: str, fraction: float) -> Ints:
    keys = hash_rows([block.cells[name]], np.zeros(len(block), np.uint64))
    rows = select_lowest_hashes(keys, fraction)
    # A column with few values may select most rows. Two equal hashes make the check inconclusive.
    return block[rows].row_hashes if len(rows) <= 2 * _SAMPLE_ROWS else np.zeros(2, np.uint64)


def _sample_distinct_rows(block: Block, fraction: float) -> Block:
    if fraction < 1:
        block = block[select_lowest_hashes(block.attribute_hashes, fraction)]
    return _deduplicate_rows(block)


def _deduplicate_rows(block: Block) -> Block:
    """Return each distinct row once, with its multiplicity as `count`."""
    group_ids, first_rows = factorize_hashes(block.row_hashes)
    if len(first_rows) == len(block):
        return replace(block, count=block.repeats)
    return replace(block[first_rows], count=sum_by_index(group_ids, block.count, len(first_rows)))


def _find_frequent_hashes(block: Block, max_count: float) -> Ints:
    group_ids, first_rows = factorize_hashes(block.row_hashes)
    return block.row_hashes[first_rows[np.bincount(group_ids) > max_count]]


def _has_many_duplicates(block: Block) -> bool:
    labels = block.target.codes
    surplus, total = np.bincount(labels, block.repeats - 1), np.bincount(labels, block.repeats)
    duplicated = np.bincount(labels, block.repeats > 1)
    return bool(
        duplicated[surplus >= _MIN_DUPLICATE_FRACTION * total].sum() >= _MIN_DUPLICATED_ROWS
    )


def _is_beyond_chance(block: Block, fraction: float) -> bool:
    """Return whether equal rows are far more frequent than chance explains.

    `block` holds this `fraction` of the table's distinct rows.
    """
    sizes, zeros = block.repeats, np.zeros(len(block), np.uint64)
    total = sizes.sum() / fraction
    p_equal = sizes @ (sizes - 1) / fraction / total**2

    def estimate_match(hashes: Ints) -> float:
        """Return the probability that two rows of the table have the same value in `hashes`."""
        counts = np.bincount(factorize_hashes(mix_hashes(hashes, zeros))[0], sizes)
        return p_equal + (counts @ counts - sizes @ sizes) / (fraction * total) ** 2

    # The hashes are additive: the hash of a set of columns is the sum of their hashes.
    columns = [*block.cells.values(), block.target_cells]
    hashes = np.array(
        [hash_rows([c], mix_hashes(zeros, zeros + index)) for index, c in enumerate(columns)]
    )
    attributes, target = hashes[:-1].sum(axis=0), hashes[-1]
    p_attributes, p_by_column = estimate_match(attributes), list(map(estimate_match, hashes[:-1]))
    # A category that determines every other column, as a product does its price, is a lookup key.
    p_by_category = [
        p
        for p, cells in zip(p_by_column, columns, strict=False)
        if isinstance(cells, DictionaryArray)
    ]
    if min(p_by_category, default=1) <= _MAX_LOOKUP_RATIO * p_equal:
        return False
    if _has_uniform_multiplicity(sizes) and p_attributes >= _MIN_RATIO_TO_CHANCE * np.prod(
        p_by_column
    ):
        return True
    for half in _iter_split_hashes(hashes[:-1]):
        p_left = estimate_match(half) - p_attributes
        p_right = estimate_match(attributes - half) - p_attributes
        p_neither = 1 - p_left - p_right - p_attributes
        if _MIN_RATIO_TO_CHANCE * p_left * p_right > p_attributes * (p_neither + TOLERANCE):
            return False
    # Duplicates share their target. Rows that share only their attributes are separate trials.
    return 1 - p_equal / p_attributes <= (1 - estimate_match(target)) / 2


def _has_uniform_multiplicity(sizes: Floats) -> bool:
    """Return whether nearly all `sizes` are multiples of their mode, and that mode exceeds 1."""
    multiplicities, row_counts = np.unique(sizes, return_counts=True)
    mode = multiplicities[row_counts.argmax()]
    return bool(mode > 1 and np.mean(sizes % mode == 0) >= _MIN_UNIFORM_FRACTION)


def _iter_split_hashes(hashes: Ints) -> Iterator[Ints]:
    """Yield the hashes of one side of each split: prefixes of the columns, then single columns."""
    step = -(-len(hashes) // _MAX_SPLITS)
    yield from np.cumsum(hashes, axis=0)[:-1:step]
    yield from hashes[::step]
