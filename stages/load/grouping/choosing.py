"""Infers groups of dependent rows: rows that share an identifier, or duplicates of one row."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ....model import Block, Column, Table
from ....model.core.arrays import Ints
from ....model.core.errors import format_count, quote_text
from ....model.core.hashing import factorize_hashes, mix_hashes
from ....model.core.partitions import Partitions
from ....model.data.raw_table import RawTable
from ....model.statistics.design_effect import GroupTotals, merge_group_totals
from ..blocks import ColumnRoles, parse_block, parse_blocks
from .copies import are_hashes_distinct, detect_duplicates, find_placeholders, select_lowest_hashes
from .hashes import NO_GROUP, hash_identifiers

_MIN_GROUPS = 10  # fewer inferred groups cannot fill the folds of an evaluation
_MIN_PLACEHOLDER_FRACTION = 0.05  # of the rows; even a frequent customer has fewer
_MIN_ROWS_PER_GROUP = 1.02  # fewer repeats are data errors that affect no metric
_SCREENING_ROWS = 50_000  # sample size that shows whether an identifier repeats
_MAX_EXACT_GROUPS = 1_000_000  # a larger count is estimated, to within about 0.1%


class _GroupCandidate(NamedTuple):
    """An identifier column whose values repeat."""

    column: Column
    placeholders: Ints
    """The hashes of values, such as "guest", that identify no single entity."""
    design_effect: float
    rows_per_group: float


def infer_groups(
    table: Table,
    raw_partitions: Partitions[RawTable],
    roles: ColumnRoles,
    identifiers: Sequence[Column],
) -> tuple[Table, dict[str, Any] | None]:
    """Return `table` with the grouping that has the largest design effect, and its metadata.

    Given identifiers of households and of their members, it chooses the household. If no grouping
    is found, the table is unchanged and the metadata is None.
    """
    # With `count`, the user has declared that equal rows are separate observations.
    by_duplicates = None if roles.count else _group_duplicates(table)
    candidates = _find_group_candidates(raw_partitions, identifiers, roles.target, table)
    best = max(candidates, key=lambda c: (c.design_effect, c.rows_per_group), default=None)
    if best and (by_duplicates is None or best.design_effect >= by_duplicates.design_effect):
        blocks = parse_blocks(
            raw_partitions, list(table.columns), replace(roles, group=best.column)
        )
        table = finalize_groups(replace(table, blocks=blocks), best.placeholders)
        return table, build_group_note(table, best.column.name)
    return (
        (table, None)
        if by_duplicates is None
        else (by_duplicates, build_group_note(by_duplicates, None))
    )


def _find_group_candidates(
    raw_partitions: Partitions[RawTable],
    identifiers: Sequence[Column],
    target: Column,
    table: Table,
) -> list[_GroupCandidate]:
    candidates = []
    fraction = _SCREENING_ROWS / table.stored_row_count
    for column in identifiers:
        if fraction < 1 and are_hashes_distinct(
            raw_partitions.map(_sample_identifier_hashes, column, fraction), _SCREENING_ROWS
        ):
            continue
        totals = _compute_totals_by_column(raw_partitions, column, target, table.strata)
        if len(sizes := totals.group_sizes) < _MIN_GROUPS:
            continue
        is_placeholder = find_placeholders(sizes) & (
            sizes > _MIN_PLACEHOLDER_FRACTION * sizes.sum()
        )
        placeholders = totals.group[factorize_hashes(totals.group)[1]][is_placeholder]
        design_effect = totals.select_entries(~np.isin(totals.group, placeholders)).design_effect
        mean_size = round(sizes[~is_placeholder].mean(), 6)
        if mean_size >= _MIN_ROWS_PER_GROUP or (
            mean_size > 1 and design_effect >= _MIN_ROWS_PER_GROUP
        ):
            candidates.append(_GroupCandidate(column, placeholders, design_effect, mean_size))
    return candidates


def _sample_identifier_hashes(raw_table: RawTable, column: Column, fraction: float) -> Ints:
    hashes = hash_identifiers(raw_table, column)
    hashes = hashes[select_lowest_hashes(hashes, fraction)]
    return hashes[hashes != NO_GROUP]


def count_rows_per_value(
    raw_partitions: Partitions[RawTable], target: Column, column: Column
) -> float:
    """Return the mean, over non-missing rows, of the number of rows with that value of `column`."""
    sizes = _compute_totals_by_column(raw_partitions, column, target, ()).group_sizes
    return float(sizes @ sizes / sizes.sum()) if len(sizes) else math.inf


def _compute_totals_by_column(
    raw_partitions: Partitions[RawTable], column: Column, target: Column, classes: tuple[str, ...]
) -> GroupTotals:
    """Return the totals for each value of `column`.

    Counts are ignored, since the repeats of a single row do not make an identifier repeat.
    """
    totals = raw_partitions.map_reduce(
        merge_group_totals,
        _compute_partition_totals,
        ColumnRoles(target, group=column),
        classes,
    )
    assert totals is not None
    return totals


def _compute_partition_totals(
    raw_table: RawTable, roles: ColumnRoles, classes: tuple[str, ...]
) -> GroupTotals | None:
    block = parse_block(raw_table, [], roles)
    return block[block.group != NO_GROUP].compute_group_totals(classes)


def _group_duplicates(table: Table) -> Table | None:
    """Return `table` with the duplicates of each row as a group, or None if it has none."""
    placeholders = detect_duplicates(table)
    if placeholders is None:
        return None
    blocks = table.blocks.map_partitions(lambda block: replace(block, group=block.row_hashes))
    return finalize_groups(replace(table, blocks=blocks), placeholders)


def finalize_groups(table: Table, placeholders: Sequence[int] | Ints = ()) -> Table:
    """Mark `table`, whose blocks hold group hashes, as grouped.

    Each row whose group is missing or in `placeholders` gets a singleton group.
    """
    ungrouped_hashes = np.append(np.asarray(placeholders, np.uint64), NO_GROUP)
    blocks = table.blocks.persist()
    if any(blocks.map(Block.has_any_group, ungrouped_hashes)):
        blocks = blocks.shuffle_by_attributes().map_partitions(
            _assign_singleton_groups, ungrouped_hashes
        )
    return replace(table, grouped=True).replace_blocks(blocks)


def _assign_singleton_groups(block: Block, ungrouped_hashes: Ints) -> Block:
    """Give a unique group to each row whose group is in `ungrouped_hashes`.

    The new groups are derived from the rows' content, so they do not depend on the row order.
    """
    assert block.group is not None
    rows = np.flatnonzero(np.isin(block.group, ungrouped_hashes))
    rows = rows[np.lexsort((block.mass[rows], block.row_hashes[rows]))]
    hashes, group = block.row_hashes[rows], block.group.copy()
    group[rows] = mix_hashes(hashes, np.arange(len(rows)) - hashes.searchsorted(hashes))
    return replace(block, group=group)


def _merge_hashes(hash_arrays: list[Ints]) -> Ints:
    """Return the distinct hashes, or only the lowest `_MAX_EXACT_GROUPS + 1` if there are more."""
    hashes = np.concatenate(hash_arrays)
    hashes = hashes[factorize_hashes(hashes)[1]]
    if len(hashes) <= _MAX_EXACT_GROUPS:
        return hashes
    return np.partition(hashes, _MAX_EXACT_GROUPS)[: _MAX_EXACT_GROUPS + 1]


def build_group_note(table: Table, column: str | None) -> dict[str, Any]:
    """Return the `group` entry of the "data" note. `column` is None for groups of duplicates."""
    hashes = table.blocks.map_reduce(_merge_hashes, lambda b: _merge_hashes([np.asarray(b.group)]))
    group_count = len(hashes)
    if group_count > _MAX_EXACT_GROUPS:
        group_count = min(
            round(_MAX_EXACT_GROUPS * 2**64 / int(hashes.max())), table.stored_row_count
        )
    return {"column": column, "groups": group_count, "design_effect": table.design_effect}


def format_group_notice(note: dict[str, Any], row_count: float) -> str:
    """Return the notice for a grouping that was inferred rather than declared."""
    group_count = note["groups"]
    if note["column"] is None:
        finding = (
            "Far more rows are equal than chance explains, so "
            f"{format_count(row_count - group_count, 'row')} were taken as copies of others"
        )
    else:
        finding = (
            f"{quote_text(note['column'])} repeats, so it was taken as the `group` "
            f"({group_count:,} groups)"
        )
    return (
        f"{finding}. Such rows stay together in one fold, and are not separate "
        "evidence; `group: false` (--set load.group=false) treats every row as independent."
    )
