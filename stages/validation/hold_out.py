"""Split a table in two, for a stage that trains on some rows and validates on the rest."""

from functools import partial

import numpy as np

from ...model import RulemillError, Table
from ...model.core.errors import format_count
from . import folds
from .group_folds import GroupSplitter


def hold_out(table: Table, share: float, seed: int = 0) -> tuple[Table, Table]:
    """Return (training, held-out) tables, holding out `share` of each class. No group is split."""
    if not 0 < share < 1:
        raise RulemillError(f"`share` must be a fraction between 0 and 1, not {share}")
    # Reusing the seed of an enclosing fold would select by hash the rows already held out.
    seeds = (seed, 0, round(table.rows), 1)
    if table.grouped:
        assignment = folds.GroupFolds(
            GroupSplitter(table).assign_folds(np.array([share, 1 - share]), seeds)
        )
    else:
        (assignment,) = folds.draw_assignments(
            table, partial(folds.compute_holdout_sizes, share), [seeds]
        )
    held_out = table.replace_blocks(table.blocks.map_partitions(assignment.select_rows, 0, True))
    if held_out.rows >= table.rows:
        raise RulemillError(
            f"holding out {share:.0%} of {format_count(table.rows, 'row')} leaves no training rows"
        )
    return folds.build_training_table(table, (assignment, 0)), held_out
