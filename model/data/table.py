"""`Table`, the data set that stages exchange, and `Block`, one partition of its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Flags, Floats, Ints, sum_by_index
from ..core.dictionary_array import MISSING, Cells, DictionaryArray, concatenate_cells, merge_counts
from ..core.errors import RulemillError
from ..core.hashing import hash_rows
from ..core.partitions import Partitions, get_partition
from ..core.sentinels import find_untagged_nans
from ..core.threads import choose_thread_count, lazy, map_parallel
from ..metadata import DataNote, Notes
from ..statistics.design_effect import GroupTotals, aggregate_group_totals, merge_group_totals
from ..statistics.target_statistics import TargetBatch
from .column import Column
from .task import BaseTask
from .transforms import FittedTransform

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Block:
    """A batch of parsed rows, stored by column."""

    cells: Mapping[str, Cells]
    target: DictionaryArray
    """Each row's stratum: its class or, for a numeric target, its quantile bin."""
    origin: Ints
    """Each row's 0-based index among the data rows of its source."""
    count: Floats | None = None
    """Each row's number of repeats; None means 1."""
    weight: Floats | None = None
    """The sampling weight of each repeat of a row; None means 1."""
    decision: DictionaryArray | None = None
    """The substituted decisions, which the grower scores instead of the target."""
    group: Ints | None = None
    """A 64-bit hash shared by dependent rows, such as one customer's or duplicates."""
    amount: Floats | None = None
    """Each row's target value, for a numeric target."""
    role_values: Floats | None = None
    """(rows, roles): the values of the task's role columns, if it has any."""

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, rows: Ints | Flags) -> "Block":
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)
        selected = map_parallel(
            lambda cells: cells[rows], self.cells.values(), choose_thread_count(len(rows))
        )
        row_arrays: list[Any] = [
            None if array is None else array[rows] for array in self._row_arrays
        ]
        return Block(dict(zip(self.cells, selected, strict=True)), *row_arrays)

    def get_numbers(self, name: str) -> Floats:
        """Return the cells of the numeric column `name`."""
        return np.asarray(self.cells[name])

    def select_columns(self, names: Sequence[str]) -> "Block":
        return replace(self, cells={name: self.cells[name] for name in names})

    @property
    def _row_arrays(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self)[1:])

    @staticmethod
    def concatenate_blocks(blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        cells = {
            name: concatenate_cells([block.cells[name] for block in blocks])
            for name in blocks[0].cells
        }
        by_field = zip(*(block._row_arrays for block in blocks), strict=True)
        row_arrays: list[Any] = [
            None if arrays[0] is None else concatenate_cells(arrays) for arrays in by_field
        ]
        return Block(cells, *row_arrays)

    @property
    def repeats(self) -> Floats:
        return np.ones(len(self)) if self.count is None else self.count

    @property
    def mass(self) -> Floats:
        """Each row's sample weight: its repeats times its sampling weight."""
        return self.repeats if self.weight is None else self.repeats * self.weight

    @property
    def amounts(self) -> Floats:
        """`amount`, for callers that know that the target is numeric."""
        assert self.amount is not None
        return self.amount

    @property
    def target_cells(self) -> Cells:
        """The target column: class labels, or numeric values rather than quantile bins."""
        return self.target if self.amount is None else self.amount

    def to_target_batch(self, target: Column, classes: Sequence[str]) -> TargetBatch:
        return target.task.create_batch(self, target, classes)

    def clip_target(self, target: Column) -> "Block":
        """Return the rows as used for learning, with target values clipped to the clip bounds."""
        return replace(self, amount=self.amounts.clip(*target.caps)) if target.caps else self

    def scale_weights(self, factor: float) -> "Block":
        return self if self.weight is None else replace(self, weight=self.weight * factor)

    @property
    def optional_sample_weight(self) -> Floats | None:
        """`mass`, or None if the block has neither counts nor sampling weights."""
        return None if self.count is None and self.weight is None else self.mass

    @lazy
    def attribute_hashes(self) -> Ints:
        return hash_rows(self.cells.values(), np.zeros(len(self), np.uint64))

    @lazy
    def row_hashes(self) -> Ints:
        roles = () if self.role_values is None else self.role_values.T.copy()
        return hash_rows([self.target_cells, *roles], self.attribute_hashes)

    def expand_target(self, classes: Sequence[str]) -> tuple[Ints, Ints, Floats]:
        """Return (row, class index, probability) arrays, for each possible class of each row."""
        row, item = self.target.expand_entries()
        return (
            row,
            self.target.get_value_indices(classes, -1, -1)[item],
            self.target.fractions[item],
        )

    def class_weights(self, classes: Sequence[str]) -> Floats:
        target, sample_weight = self.target, self.optional_sample_weight
        by_cell = (
            target.cell_counts
            if sample_weight is None
            else sum_by_index(target.codes, sample_weight, len(target.cell_sizes))
        )
        class_index = target.get_value_indices(classes, len(classes), len(classes))
        return sum_by_index(
            class_index, np.repeat(by_cell, target.cell_sizes) * target.fractions, len(classes) + 1
        )[:-1]

    def has_any_group(self, groups: Ints) -> bool:
        return self.group is not None and bool(np.isin(self.group, groups).any())

    def compute_group_totals(self, classes: Sequence[str]) -> GroupTotals | None:
        if self.group is None:
            return None
        row, class_index, probability = self.expand_target(classes)
        if self.amount is not None:
            # Split each row between two pseudo-classes, low and high, by the rank of its quantile
            # bin. Close values then count as similar, and outliers get no extra weight.
            high = class_index / len(classes) if classes else probability
            row, probability = np.tile(row, 2), np.concatenate([1 - high, high])
            class_index = np.repeat([0, 1], len(high))
        class_index = class_index + 1  # an unlisted class has the index -1
        counts = probability * self.repeats[row]
        return aggregate_group_totals(
            GroupTotals(self.group[row], class_index, counts, counts * probability)
        )


@dataclass(frozen=True, eq=False)
class Table:
    columns: tuple[Column, ...]
    """The attributes, in the order of the source."""
    target: Column
    strata: tuple[str, ...]
    """The labels that stratify samples and folds: the classes, or a number's quantile bins."""
    blocks: Partitions[Block]
    rows: float = 0
    """The row count, including repeats."""
    missing: Mapping[str, float] = field(default_factory=dict)
    """The number of rows with a missing value, by column name."""
    weighted: bool = False
    """Whether the rows have sampling weights."""
    expanded: bool = False
    """Whether `one-of` cells are treated as probability distributions yet."""
    decisions: tuple[str, ...] = ()
    """The substituted decisions, if there are any."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    design_effect: float = 1.0
    """The number of rows equivalent to one independent row; above 1 if rows are grouped."""
    grouped: bool = False
    """Whether the blocks' rows carry their `group`."""
    transforms: tuple[FittedTransform, ...] = ()
    """The transforms that produced `columns` from the loaded columns, in order."""
    default_positive: str | None = None
    """For two classes, the positive class to use if a step needs one and the target has none."""
    carried: tuple[Column, ...] = ()
    """Columns that the blocks hold for a later step, and that are excluded from learning."""
    ambiguous_target: bool = False
    """Whether the target was read as classes although it may be a count."""

    @property
    def task(self) -> BaseTask:
        return self.target.task

    @property
    def classes(self) -> tuple[str, ...]:
        """The target's classes, in order. Empty for a numeric target."""
        return self.task.get_classes(self.strata)

    @property
    def data_note(self) -> DataNote | None:
        return Notes.from_mapping(self.notes).data

    def replace_blocks(self, blocks: Partitions[Block]) -> "Table":
        """Return the table with other rows, and with column metadata recomputed from them."""
        blocks = blocks.persist()
        row_count, value_counts = blocks.map_reduce(_merge_value_counts, count_values)
        columns = tuple(
            _update_column_values(column, value_counts[column.name]) for column in self.columns
        )
        missing = {name: counts.get(MISSING, 0) for name, counts in value_counts.items()}
        carried = tuple(
            _update_column_values(c, value_counts[c.name])
            for c in self.carried
            if c.name in value_counts
        )
        table = replace(
            self, blocks=blocks, columns=columns, carried=carried, rows=row_count, missing=missing
        )
        totals = table.compute_group_totals() if self.grouped else None
        return table if totals is None else replace(table, design_effect=totals.design_effect)

    def drop_carried_columns(self) -> "Table":
        """Return the table without `carried`, which would distinguish otherwise equal rows."""
        if not self.carried:
            return self
        blocks = self.blocks.map_partitions(
            Block.select_columns, [column.name for column in self.columns]
        )
        return replace(self, blocks=blocks, carried=())

    def compute_group_totals(self) -> GroupTotals | None:
        """Return the class totals of each group, or None if the rows are not grouped."""
        return self.blocks.map_reduce(merge_group_totals, Block.compute_group_totals, self.strata)

    def gather_rows(self) -> Block:
        """Collect all rows into one block in this process. Intended for small tables."""
        blocks = self.blocks.map(get_partition)
        block = Block.concatenate_blocks(blocks)
        return block if len(blocks) == 1 else block[np.argsort(block.origin)]

    def to_frame(self) -> "pd.DataFrame":
        """Return the attributes, the target and any counts and weights, indexed by source row.

        Numbers are floats, labels are strings, and an ordinal is an ordered categorical. A cell of
        tags is a tuple, and a probabilistic cell is a dict of each value's probability.
        """
        return self._make_frame_converter()(self.gather_rows())

    def where(self, keep: Callable[["pd.DataFrame"], Any]) -> "Table":
        """Return the rows for which `keep` is true. It gets each partition as from `to_frame`."""
        table = self.replace_blocks(
            self.blocks.map_partitions(_filter_block, self._make_frame_converter(), keep)
        )
        if not table.rows:
            raise RulemillError("the filter kept no row")
        return table.normalize_weights()

    def normalize_weights(self) -> "Table":
        """Return the table with any sampling weights scaled to a mean of 1, as `load` does."""
        if not self.weighted:
            return self
        scale = self.rows / self.compute_stratum_weights().sum()
        return replace(self, blocks=self.blocks.map_partitions(Block.scale_weights, scale))

    def _make_frame_converter(self) -> Callable[[Block], "pd.DataFrame"]:
        """Return a block-to-DataFrame function that holds no rows, so it can be sent to workers."""
        names = {role: getattr(self.data_note, role, None) or role for role in ("count", "weight")}
        return partial(_convert_to_frame, self.columns, self.target, names)

    @lazy
    def stored_row_count(self) -> int:
        """The number of rows that the blocks store, not counting repeats."""
        return sum(self.blocks.map(len))

    def class_weights(self) -> Floats:
        return self.compute_stratum_weights()[: len(self.classes)]

    def compute_stratum_weights(self) -> Floats:
        return np.sum(self.blocks.map(Block.class_weights, self.strata), axis=0)


def _convert_to_frame(
    columns: Sequence[Column], target: Column, role_names: Mapping[str, str], block: Block
) -> "pd.DataFrame":
    from .frames import build_frame  # pandas is slow to import

    frame = build_frame(
        (*columns, target), {**block.cells, target.name: block.target_cells}, block.origin
    )
    for role, name in role_names.items():
        if (values := getattr(block, role)) is not None:
            while name in frame:
                name += "_"
            frame[name] = values
    return frame


def _filter_block(
    block: Block, to_frame: Callable[[Block], Any], predicate: Callable[[Any], Any]
) -> Block:
    if not len(block):
        return block
    frame = to_frame(block)
    result = predicate(frame)
    # Align a reordered Series by its index, as pandas would.
    mask = np.asarray(result.reindex(frame.index) if hasattr(result, "reindex") else result)
    if mask.dtype != bool or mask.shape != (len(block),):
        raise RulemillError("a filter must give True or False for each row")
    return block[mask]


ValueCounts = tuple[float, dict[str, dict[str, float]]]


def count_values(block: Block) -> ValueCounts:
    """Return the row count including repeats and, per column, the rows that hold each value."""

    def count_column(cells: Cells) -> dict[str, float]:
        if isinstance(cells, DictionaryArray):
            return cells.count_values(block.count)
        is_missing = find_untagged_nans(cells)
        missing_count = (
            np.count_nonzero(is_missing) if block.count is None else block.count[is_missing].sum()
        )
        return {MISSING: float(missing_count)} if missing_count else {}

    counts = map_parallel(count_column, block.cells.values(), choose_thread_count(len(block)))
    row_count = len(block) if block.count is None else block.count.sum()
    return float(row_count), dict(zip(block.cells, counts, strict=True))


def _merge_value_counts(results: list[ValueCounts]) -> ValueCounts:
    merged_counts = {
        name: merge_counts([counts[name] for _, counts in results]) for name in results[0][1]
    }
    return sum(row_count for row_count, _ in results), merged_counts


def _update_column_values(column: Column, value_counts: Mapping[str, float]) -> Column:
    values = column.levels or tuple(sorted(value for value in value_counts if value != MISSING))
    return column.replace(values=values, has_missing=MISSING in value_counts)
