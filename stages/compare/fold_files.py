"""Write a comparison's folds as files that the `folds` option can read."""

import re
from pathlib import PurePath

import numpy as np

from ...model import Block, Table
from ...model.core.arrays import Ints
from ...pipeline import Context
from ..validation.folds import FoldAssignment, FoldSplit

DATA_PLACEHOLDER, REPEAT_PLACEHOLDER = "{data}", "{repeat}"
_DROPPED_ROW_FOLD = -1  # written for a row that `load` dropped


def write_folds(
    pattern: str, plans: dict[str, tuple[Table, list[FoldSplit]]], context: Context
) -> None:
    """Write a file per data set and repeat. `plans` maps each name to its table and splits."""
    if len(plans) > 1 and DATA_PLACEHOLDER not in pattern:
        raise context.error(
            f"there are several data sets, so put {DATA_PLACEHOLDER} in it", "save_folds"
        )
    notes = (source.data_note for source, _ in plans.values())
    stems = [PurePath(note.name if note and note.name else "").stem for note in notes]
    if not all(stems) or len(set(stems)) < len(stems):
        stems = [re.sub(r"[^\w=-]+", "_", name) for name in plans]
    for stem, (source, splits) in zip(stems, plans.values(), strict=True):
        for repeat, assignment in enumerate(dict.fromkeys(other for other, _ in splits)):
            test_folds = [fold for other, fold in splits if other is assignment]
            partitions = source.blocks.map(_list_row_folds, assignment, test_folds)
            if any(partition is None for partition in partitions):
                raise context.error(
                    "a row with a count above 1 is split across folds, but a fold file has one "
                    "fold per row. Give `folds` a file of your own instead.",
                    "save_folds",
                )
            origin, fold = np.concatenate(partitions, axis=1)  # pyright: ignore
            unlabelled = note.unlabelled if (note := source.data_note) else 0
            lines = np.full(max(origin.max() + 1, len(origin) + unlabelled), _DROPPED_ROW_FOLD)
            lines[origin] = fold
            path = pattern.replace(REPEAT_PLACEHOLDER, str(repeat)).replace(DATA_PLACEHOLDER, stem)
            context.write(path, "".join(f"{line}\n" for line in lines.tolist()))


def _list_row_folds(block: Block, assignment: FoldAssignment, test_folds: list[int]) -> Ints | None:
    """Return each row's source index and fold, or None if a row's repeats span folds.

    The training rows of a holdout get fold 1.
    """
    row_folds = np.ones(len(block), np.int64)
    for fold in test_folds:
        held_out = assignment.count_held_out(block, fold)
        if ((held_out > 0) & (held_out < block.repeats)).any():
            return None
        row_folds[held_out > 0] = fold
    return np.stack([block.origin, row_folds])
