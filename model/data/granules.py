"""Group rows into granules (rows equal in every attribute) and count conflicting targets."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..core.arrays import Flags, Floats, Ints, sum_by_index
from ..core.hashing import factorize_hashes, hash_cells
from ..core.jit import kernel
from ..core.threads import lazy
from .table import Block, Table


@dataclass(frozen=True, eq=False)
class Granules:
    block: Block
    granule_ids: Ints
    first_rows: Ints
    conflict_weight_cache: dict[tuple[str, ...], Floats] = field(default_factory=dict, repr=False)

    @staticmethod
    def from_block(block: Block) -> "Granules":
        return Granules(block, *factorize_hashes(block.attribute_hashes))

    def __len__(self) -> int:
        return len(self.first_rows)

    @lazy
    def row_counts(self) -> Floats:
        return sum_by_index(self.granule_ids, self.block.count, len(self))

    @lazy
    def duplicate_groups(self) -> tuple[Ints, Ints]:
        """Like `granule_ids` and `first_rows`, for groups of rows that also have equal targets."""
        return factorize_hashes(self.block.row_hashes)

    @lazy
    def has_conflict(self) -> Flags:
        """Mask of the granules whose rows have different targets."""
        if self.block.amount is not None:
            return sum_by_index(self.granule_ids[self.duplicate_groups[1]], None, len(self)) > 1
        has_conflict = np.zeros(len(self), bool)
        if len(self) < len(self.block):
            target = self.block.target
            hashes = hash_cells(target)
            first_hashes = hashes[target.codes[self.first_rows]]
            _mark_conflicts(self.granule_ids, target.codes, hashes, first_hashes, has_conflict)
        return has_conflict

    def compute_conflict_weights(self, classes: tuple[str, ...]) -> Floats:
        """Return the class weights of the conflicting granules, with shape (granules, classes)."""
        if classes not in self.conflict_weight_cache:
            block, conflict_count = self.block, int(np.count_nonzero(self.has_conflict))
            conflict_index = np.where(
                self.has_conflict, np.cumsum(self.has_conflict) - 1, conflict_count
            ).astype(np.int32)
            class_weights = block.target.sum_weights(
                classes,
                conflict_index.take(self.granule_ids),
                block.optional_sample_weight,
                conflict_count + 1,
            )
            self.conflict_weight_cache[classes] = class_weights[:-1]
        return self.conflict_weight_cache[classes]

    def _compute_majority_fractions(self, classes: tuple[str, ...]) -> Floats:
        """Return the weight fraction of the most frequent target in each conflicting granule."""
        if self.block.amount is None:
            weights = self.compute_conflict_weights(classes)
            return weights.max(axis=1) / weights.sum(axis=1)
        group_ids, first_rows = self.duplicate_groups
        sample_weight, max_weight = self.block.optional_sample_weight, np.zeros(len(self))
        np.maximum.at(
            max_weight,
            self.granule_ids[first_rows],
            sum_by_index(group_ids, sample_weight, len(first_rows)),
        )
        return (max_weight / sum_by_index(self.granule_ids, sample_weight, len(self)))[
            self.has_conflict
        ]

    def compute_totals(self, classes: tuple[str, ...]) -> Floats:
        """Return the additive statistics that `summarize_contradictions` names."""
        row_counts = self.row_counts[self.has_conflict]
        minority_counts = row_counts * (1 - self._compute_majority_fractions(classes))
        return np.array(
            [
                self.row_counts.sum(),
                len(self),
                len(row_counts),
                row_counts.sum(),
                minority_counts.sum(),
            ]
        )


@kernel
def _mark_conflicts(
    granule_ids: Ints, codes: Ints, hashes: Ints, first_hashes: Ints, has_conflict: Flags
) -> None:
    for row in range(len(granule_ids)):
        granule = np.uint32(granule_ids[row])
        has_conflict[granule] |= hashes[np.uint32(codes[row])] != first_hashes[granule]


def summarize_contradictions(totals: list[Floats]) -> dict[str, float]:
    """Build the `contradictions` note from each partition's `totals`.

    `outvoted` counts the rows outside their granule's majority class.
    """
    names = ("of_rows", "granules", "groups", "rows", "outvoted")
    return dict(zip(names, np.sum(totals, axis=0).round(9).tolist(), strict=True))


def count_contradictions(table: Table) -> dict[str, float]:
    return summarize_contradictions(
        table.blocks.map_partitions(_replace_attributes_with_hash)
        .shuffle_by_attributes()
        .map(_compute_block_totals, table.strata)
    )


def _replace_attributes_with_hash(block: Block) -> Block:
    """Replace the attributes with the two halves of their hash, which is cheaper to shuffle."""
    halves = block.attribute_hashes.view(np.uint32).reshape(-1, 2).T.astype(np.float64, order="C")
    return replace(block, cells=dict(zip("ab", halves, strict=True)), decision=None, group=None)


def _compute_block_totals(block: Block, classes: tuple[str, ...]) -> Floats:
    return Granules.from_block(block).compute_totals(classes)
