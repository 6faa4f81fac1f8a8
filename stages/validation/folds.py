"""Assign rows to folds, which determines the rows held out of each fit."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...model import Block, RulemillError, Table
from ...model.core.arrays import Floats, Ints, compute_offsets, expand_segment_ids
from ...model.core.errors import format_count, quote_text
from ...model.core.hashing import mix_hashes
from ...model.data.standard_errors import KeyedTotals
from ...pipeline.row_alignment import build_subset_table
from .group_folds import compute_group_buckets

FoldQuota = Callable[[int], Ints]
"""Maps a row count n to the number of the first n rows that each fold gets."""

# stratifying gathers every row's keys; above this, random folds are balanced enough
MAX_STRATIFIED_ROWS = 1_000_000
_MAX_HYPERGEOMETRIC_SIZE = 10**9  # numpy's limit on the population size


class FoldAssignment(ABC):
    """Maps rows to folds. An assignment by source row index applies to any load of that source."""

    @property
    def required_columns(self) -> tuple[str, ...]:
        """The columns whose cells the assignment reads."""
        return ()

    @abstractmethod
    def count_held_out(self, block: Block, fold: int) -> Floats:
        """Return how many of each row's repeats are in `fold`."""

    def select_rows(self, block: Block, fold: int, held_out: bool) -> Block:
        """Return the rows in `fold` if `held_out`, else the rows outside it."""
        count = self.count_held_out(block, fold)
        if not held_out:
            count = block.repeats - count
        return (block if block.count is None else replace(block, count=count))[count > 0]


FoldSplit = tuple[FoldAssignment, int]  # the int is the fold to hold out


@dataclass(frozen=True, eq=False)
class ExplicitFolds(FoldAssignment):
    """Assigns each row, with all its repeats, to `folds[source row index]`."""

    folds: Ints

    def count_held_out(self, block: Block, fold: int) -> Floats:
        return block.repeats * (self.folds[block.origin] == fold)

    def collect_folds(self, block: Block) -> set[int]:
        return set(np.unique(self.folds[block.origin]).tolist())

    def has_split_group(self, source: Table) -> bool:
        """Return whether some group has rows in more than one fold."""
        _, fold_ranks = np.unique(self.folds, return_inverse=True)
        _, (counts, total, squares) = source.blocks.map_reduce(
            KeyedTotals.merge_totals, _sum_folds_by_group, fold_ranks
        )
        return bool(
            (squares != counts * (total / counts).round() ** 2).any() or (total % counts).any()
        )


def _sum_folds_by_group(block: Block, folds: Ints) -> KeyedTotals:
    """Return, per group, the row count and the sums of the fold numbers and of their squares."""
    assert block.group is not None
    fold = folds[block.origin].astype(np.float64)
    return KeyedTotals.from_terms(block.group, np.ones(len(block)), fold, fold**2)


@dataclass(frozen=True, eq=False)
class GroupFolds(FoldAssignment):
    """Assigns each row, with all its repeats, to `folds[hash bucket of its group]`."""

    folds: Ints

    def count_held_out(self, block: Block, fold: int) -> Floats:
        return block.repeats * (self.folds[compute_group_buckets(block)] == fold)

    def to_explicit_folds(self, source: Table) -> ExplicitFolds:
        """Return the same folds by row index, for loads of `source` with other groups or none."""
        origin, fold = map(
            np.concatenate, zip(*source.blocks.map(self._list_row_folds), strict=True)
        )
        folds = np.zeros(origin.max() + 1, self.folds.dtype)
        folds[origin] = fold
        return ExplicitFolds(folds)

    def _list_row_folds(self, block: Block) -> tuple[Ints, Ints]:
        return block.origin, self.folds[compute_group_buckets(block)]


@dataclass(frozen=True, eq=False)
class SampledFolds(FoldAssignment):
    """Assigns `unit_counts[i]` units of source row `origin[i]` to `fold[i]`. `origin` is sorted."""

    origin: Ints
    fold: Ints
    unit_counts: Ints

    def count_held_out(self, block: Block, fold: int) -> Floats:
        in_fold = self.fold == fold
        origin = np.append(self.origin[in_fold], -1)
        unit_counts = np.append(self.unit_counts[in_fold], 0)
        indices = origin[:-1].searchsorted(block.origin)
        return _convert_units_to_repeats(
            block, np.where(origin[indices] == block.origin, unit_counts[indices], 0)
        )


@dataclass(frozen=True, eq=False)
class HashedFolds(FoldAssignment):
    """Assigns each unit of each row independently, by a hash of the source row index."""

    fold_fractions: Floats
    hash_seed: int

    def count_held_out(self, block: Block, fold: int) -> Floats:
        hashes = mix_hashes(np.full(len(block), self.hash_seed, np.uint64), block.origin)
        remaining = count_units(block)
        unit_counts = np.cumsum(self.fold_fractions).searchsorted(_to_uniform(hashes)) == fold
        if len(repeated_rows := np.flatnonzero(remaining > 1)):
            from scipy.stats import binom

            unit_counts = unit_counts.astype(np.int64)
            hashes = hashes[repeated_rows]
            remaining = remaining[repeated_rows]
            for current in range(fold + 1):
                hashes = mix_hashes(hashes, np.full(len(hashes), current))
                probability = min(
                    1, self.fold_fractions[current] / self.fold_fractions[current:].sum()
                )
                unit_counts[repeated_rows] = binom.ppf(_to_uniform(hashes), remaining, probability)
                remaining = remaining - unit_counts[repeated_rows]
        return _convert_units_to_repeats(block, unit_counts)


def _to_uniform(hashes: Ints) -> Floats:
    return ((hashes >> np.uint64(12)) + 0.5) / 2**52


def _convert_units_to_repeats(block: Block, unit_counts: Ints) -> Floats:
    if block.count is None:
        return unit_counts.astype(np.float64)
    total_units = count_units(block)
    return np.where(
        unit_counts == total_units, block.count, unit_counts * (block.count / total_units)
    )


def draw_assignments(
    source: Table, quota: FoldQuota, seeds: Iterable[Sequence[int]]
) -> list[FoldAssignment]:
    """Return one assignment per seed, independent of how `source` is partitioned."""
    if source.stored_row_count > MAX_STRATIFIED_ROWS:
        fractions = quota(_MAX_HYPERGEOMETRIC_SIZE) / _MAX_HYPERGEOMETRIC_SIZE
        return [
            HashedFolds(fractions, int(np.random.default_rng(seed).integers(2**63)))
            for seed in seeds
        ]
    partition_keys = source.blocks.map(_compute_row_keys, source.strata)
    keys = _RowKeys(*map(np.concatenate, zip(*partition_keys, strict=True)))
    return [_draw_stratified_folds(keys, quota, seed) for seed in seeds]


class _RowKeys(NamedTuple):
    origin: Ints
    hashes: Ints
    sample_weight: Floats
    unit_counts: Ints
    strata: Ints


def _compute_row_keys(block: Block, classes: Sequence[str]) -> _RowKeys:
    """A row's stratum is its likeliest class or, for regression, its quantile bin."""
    target, class_index = block.target, block.target.get_value_indices(classes, 0, 0)
    likeliest = class_index[
        np.lexsort((class_index, -target.fractions, expand_segment_ids(target.offsets)))[
            target.offsets[:-1]
        ]
    ]
    return _RowKeys(
        block.origin, block.row_hashes, block.mass, count_units(block), likeliest[target.codes]
    )


def compute_kfold_sizes(fold_count: int, row_count: int) -> Ints:
    return (row_count + np.arange(fold_count)[::-1]) // fold_count


def compute_holdout_sizes(fraction: float, row_count: int) -> Ints:
    held_out_count = int(row_count * fraction + 0.5)
    return np.array([held_out_count, row_count - held_out_count])


def count_units(block: Block) -> Ints:
    """Return the number of indivisible units in each row. A count of 2.5 is three equal units."""
    return np.ceil(block.repeats).astype(np.int64)


def _draw_stratified_folds(keys: _RowKeys, quota: FoldQuota, seed: Sequence[int]) -> SampledFolds:
    """Assign each stratum's rows, including repeats, at random, independent of row order.

    Repeats are also assigned at random. If they were divided evenly, every fold would duplicate its
    training rows, and overfitting would go undetected.
    """
    rng = np.random.default_rng(list(seed))
    strata, unit_counts = keys.strata, keys.unit_counts
    order = np.lexsort((keys.sample_weight, keys.hashes, strata))
    assigned, assigned_count = [], 0
    for rows in np.split(order, compute_offsets(np.bincount(strata))[1:-1]):
        total = int(unit_counts[rows].sum(dtype=np.float64))
        sizes = quota(assigned_count + total) - quota(assigned_count)
        assigned_count += total
        if total == len(rows):
            fold = np.repeat(np.arange(len(sizes)), sizes)
            assigned.append((rng.permutation(rows), fold, np.ones(total, np.int64)))
        else:
            assigned += _distribute_units(rows, unit_counts[rows], sizes, rng)
    row, fold, fold_units = (np.concatenate(chunks) for chunks in zip(*assigned, strict=True))
    order = np.argsort(keys.origin[row])
    arrays = keys.origin[row][order], fold[order], fold_units[order]
    return SampledFolds(*(array.astype(np.min_scalar_type(-array.max() - 1)) for array in arrays))


def _distribute_units(
    rows: Ints, remaining: Ints, fold_sizes: Ints, rng: np.random.Generator
) -> list[tuple[Ints, Ints, Ints]]:
    """Sample the `remaining` units of `rows` into folds; return (rows, folds, counts) per fold."""
    assigned = []
    for fold in np.flatnonzero(fold_sizes).tolist():
        if fold_sizes.sum() < _MAX_HYPERGEOMETRIC_SIZE:
            unit_counts = rng.multivariate_hypergeometric(remaining, fold_sizes[fold])
        else:
            unit_counts = rng.binomial(remaining, fold_sizes[fold] / fold_sizes[fold:].sum())
        remaining = remaining - unit_counts
        nonzero = np.flatnonzero(unit_counts)
        assigned.append((rows[nonzero], np.full(len(nonzero), fold), unit_counts[nonzero]))
    return assigned


def read_folds(path: Path, source: Table, is_full_source: bool = True) -> Ints:
    """Read a file with one fold number per data row of `source`.

    Surplus lines are an error only if `is_full_source`.
    """
    try:
        lines = path.read_text("utf-8-sig", "replace").rstrip().splitlines()
    except OSError as error:
        raise RulemillError(f"cannot read {path}: {error.strerror}") from None
    for line in dict.fromkeys(lines):
        if not re.fullmatch(r"\s*-?[0-9]{1,18}\s*", line):
            location = f"{path}, line {lines.index(line) + 1}"
            raise RulemillError(f"{location}: {quote_text(line[:80])} is not a fold number")
    extents = source.blocks.map(_compute_source_extent)
    min_lines = max(end for end, _ in extents)
    # Unlabelled rows that `load` dropped may follow the last loaded row.
    max_lines = min_lines + (note.unlabelled if (note := source.data_note) else 0)
    has_too_many = (
        is_full_source
        and len(lines) > max_lines
        and not any(may_drop_rows for _, may_drop_rows in extents)
    )
    if len(lines) < min_lines or has_too_many:
        qualifier = "at least " if max_lines > min_lines else ""
        raise RulemillError(
            f"{path} has {format_count(len(lines), 'line')}, but the data has {qualifier}"
            f"{format_count(min_lines, 'row')}. It needs one line for each."
        )
    folds = np.array(list(map(int, lines)), np.int64)
    return folds.astype(np.min_scalar_type(-np.abs(folds).max() - 1))


def _compute_source_extent(block: Block) -> tuple[int, bool]:
    """Return the last source row index plus 1, and whether rows have counts or weights.

    If they do, `load` may have dropped rows whose count or weight is 0.
    """
    end = int(block.origin.max(initial=-1)) + 1
    return end, block.count is not None or block.weight is not None


def build_training_table(source: Table, split: FoldSplit) -> Table:
    """Return the table that `load` would produce without the held-out rows of `split`."""
    return build_subset_table(
        source, source.blocks.map_partitions(split[0].select_rows, split[1], False)
    )
