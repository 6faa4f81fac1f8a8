"""The `rough-sets` stage: Pawlak's rough-set analysis of a categorical table, for the report."""

from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from ..model import Block, RuleSet, Table
from ..model.core.arrays import Flags, Floats, Ints, compute_offsets
from ..model.core.errors import format_names
from ..model.core.hashing import factorize_hashes, hash_rows, mix_hashes
from ..model.data.granules import Granules
from ..pipeline import Context, Stage


class RoughSets(Stage):
    """Add the rough-set view of the loaded table to the report. The rules pass on as they are."""

    name = "rough-sets"
    takes = RuleSet
    gives = RuleSet
    needs_classes = True
    learns = False

    listed: int = Field(
        20, ge=0, description="The most conflict groups, and rows of a set, to name."
    )

    def run(self, value: RuleSet, context: Context) -> RuleSet:
        table = context.trail.source_table
        unsupported = [
            column.name for column in table.columns if column.kind not in ("category", "ordinal")
        ]
        if unsupported := unsupported + ([table.target.name] if table.target.uncertain else []):
            raise context.error(
                "rough sets need one category in each cell, which does not hold for "
                f"{format_names(unsupported)}. Make such a column `category` or `ignore`."
            )
        context.note("rough_sets", compute_rough_sets(table, self.listed))
        return value


class _GranuleBatch(NamedTuple):
    """The granules of one partition. No granule spans partitions."""

    granules: Block
    """The first row of each granule."""
    weights: Floats
    sizes: Ints
    is_consistent: Flags
    row_numbers: Ints
    """The 1-based source numbers of the first few rows of each granule."""
    granule_origins: Ints
    """For each of `row_numbers`, the source index of the first row of its granule."""


def _summarize_granules(block: Block, classes: tuple[str, ...], max_listed: int) -> _GranuleBatch:
    granules = Granules.from_block(block)
    first_rows, sizes = block[granules.first_rows], np.bincount(granules.granule_ids)
    weights = block.target.sum_weights(classes, granules.granule_ids, block.mass, len(granules))
    order = np.lexsort((block.origin, granules.granule_ids))
    listed_rows = order[
        np.arange(len(order)) - compute_offsets(sizes)[granules.granule_ids[order]] < max_listed
    ]
    origins = first_rows.origin[granules.granule_ids[listed_rows]]
    return _GranuleBatch(
        first_rows, weights, sizes, ~granules.has_conflict, block.origin[listed_rows] + 1, origins
    )


def compute_rough_sets(table: Table, max_listed: int) -> dict[str, Any]:
    """Return the `rough_sets` note. Rows are numbered from 1, and missing is an ordinary value."""
    first_blocks, *other_fields = zip(
        *table.drop_carried_columns()
        .blocks.shuffle_by_attributes()
        .map(_summarize_granules, table.classes, max_listed),
        strict=True,
    )
    granules = Block.concatenate_blocks(first_blocks)
    weights, sizes, is_consistent, row_numbers, granule_ids = map(np.concatenate, other_fields)
    source_order = np.argsort(granules.origin)
    granule_ids = source_order[np.searchsorted(granules.origin, granule_ids, sorter=source_order)]

    def summarize_rows(mask: Flags) -> dict[str, Any]:
        weight = float(weights[mask].sum())
        first_rows = np.sort(row_numbers[mask[granule_ids]])[:max_listed]
        return {"weight": weight, "size": int(sizes[mask].sum()), "rows": first_rows.tolist()}

    conflicts = np.flatnonzero(~is_consistent)
    order = np.lexsort((granules.origin[conflicts], -weights[conflicts].sum(axis=1)))
    core, reduct = _find_core_and_reduct(
        granules, [column.name for column in table.columns], weights
    )
    return {
        "granules": len(granules),
        "dependency": float(weights[is_consistent].sum() / weights.sum()),
        "groups": len(conflicts),
        "conflicts": [
            summarize_rows(np.arange(len(granules)) == group)
            | {"classes": dict(zip(table.classes, weights[group].tolist(), strict=True))}
            for group in conflicts[order[:max_listed]]
        ],
        "classes": {
            label: {
                "lower": summarize_rows(is_consistent & (weight > 0)),
                "upper": summarize_rows(weight > 0),
            }
            for label, weight in zip(table.classes, weights.T, strict=True)
        },
        "core": core,
        "reduct": reduct,
    }


def _find_core_and_reduct(
    granules: Block, names: list[str], weights: Floats
) -> tuple[list[str], list[str]]:
    """Return the core, and the reduct found by backward elimination from the last column.

    A row's key is the sum of its columns' hashes, so dropping a column is a subtraction.
    """
    has_class = weights > 0
    decision = np.where(has_class.sum(axis=1) == 1, has_class.argmax(axis=1), -1)

    def hash_column(index: int) -> Ints:
        salt = mix_hashes(
            np.zeros(len(granules), np.uint64), np.full(len(granules), index + 1, np.uint64)
        )
        return hash_rows([granules.cells[names[index]]], salt)

    def is_sufficient(keys: Ints) -> bool:
        """Return whether no consistent granule shares a key with one that has another decision."""
        group, first_rows = factorize_hashes(keys)
        return bool((decision == decision[first_rows][group]).all())

    keys: Any = sum(map(hash_column, range(len(names))), np.zeros(len(granules), np.uint64))
    core = [name for i, name in enumerate(names) if not is_sufficient(keys - hash_column(i))]
    reduct = []
    for i in reversed(range(len(names))):
        if is_sufficient(reduced_keys := keys - hash_column(i)):
            keys = reduced_keys
        else:
            reduct.append(names[i])
    return core, reduct[::-1]
