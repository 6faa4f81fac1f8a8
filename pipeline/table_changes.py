"""Reject a stage that changes cells, since held-out and new rows would not pass through it."""

from collections.abc import Sequence

import numpy as np

from ..model import Block, RulemillError, Table
from ..model.core.arrays import Ints
from ..model.core.dictionary_array import DictionaryArray
from ..model.core.errors import format_names, locate_definition, quote_text
from ..model.core.hashing import hash_rows, mix_hashes
from .stage import Stage


class CellGuard:
    """Records digests of a stage's input tables before it runs, to check its result against."""

    def __init__(self, stage: Stage, tables: Sequence[Table]) -> None:
        # Built-in stages, including `Transform.run`, are trusted to follow the contract.
        needs_check = stage.gives is Table and not stage.run.__module__.startswith("rulemill.")
        self.stage, self.tables = stage, tables if needs_check else ()
        self.digests = list(map(_compute_digests, self.tables))

    def check_result(self, result: Table) -> None:
        """Raise if cells changed.

        Dropping columns, or dropping, repeating, reweighting or relabelling rows, is allowed.
        """
        if self.tables and (violation := self._find_violation(result)):
            raise RulemillError(
                f"{locate_definition(self.stage.run)}: stage {quote_text(self.stage.name)} "
                f"{violation}, but "
                "held-out and new rows would not pass through it. To add or change columns, "
                "subclass rulemill.pipeline.Transform; see docs/plugins.md."
            )

    def _find_violation(self, result: Table) -> str | None:
        if list(map(_compute_digests, self.tables)) != self.digests:
            return "changed the cells of its input"
        kinds = {(c.name, c.numeric) for table in self.tables for c in table.columns}
        if added := [c.name for c in result.columns if (c.name, c.numeric) not in kinds]:
            return f"added or retyped {format_names(added)}"
        names = [column.name for column in result.columns]
        if any(result.blocks is table.blocks for table in self.tables) or self._are_cells_unchanged(
            result, names
        ):
            return None
        changed = [name for name in names if not self._are_cells_unchanged(result, [name])]
        return f"changed the cells of {format_names(changed or names)}"

    def _are_cells_unchanged(self, result: Table, names: list[str]) -> bool:
        """Return whether each row of `result` has its original cells in the columns `names`."""
        sources = (table for table in self.tables if set(names) <= {c.name for c in table.columns})
        before = [
            hashes for table in sources for hashes in table.blocks.map(_hash_block_rows, names)
        ]
        after = np.concatenate(result.blocks.map(_hash_block_rows, names))
        known = np.sort(np.concatenate(before)) if before else after[:0]
        after.sort()
        return bool((known.searchsorted(after) < known.searchsorted(after, "right")).all())


def _hash_block_rows(block: Block, names: Sequence[str]) -> Ints:
    """Return a hash of each row's source index and its cells in the columns `names`."""
    index_hashes = mix_hashes(np.zeros(len(block), np.uint64), block.origin)
    cells = (block.cells[name] for name in names)
    return hash_rows(
        (c if isinstance(c, DictionaryArray) else np.asarray(c, float) for c in cells), index_hashes
    )


def _compute_digests(table: Table) -> list[int]:
    return table.blocks.map(_compute_block_digest, [column.name for column in table.columns])


def _compute_block_digest(block: Block, names: Sequence[str]) -> int:
    return int(_hash_block_rows(block, names).sum())
