"""The `consistency-substitute` stage: Liu Jun's method for an inconsistent decision table."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from ..model import Block, Column, Table
from ..model.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    expand_segment_ids,
    find_argmax,
    sum_by_index,
)
from ..model.core.dictionary_array import DictionaryArray
from ..model.core.errors import format_exact_number
from ..model.data.column import ColumnOptions
from ..model.data.granules import Granules, summarize_contradictions
from ..model.data.target import bin_target_values
from ..model.io.csv_writer import format_cells, format_csv
from ..model.statistics.target_statistics import RegressionStatistics
from ..pipeline import Context, Stage

ConflictPolicy = Literal["substitute", "majority", "drop"]


class ConsistencySubstitute(Stage):
    """Merge rows that are equal in every attribute, and settle those whose decisions differ."""

    name = "consistency-substitute"
    takes = Table
    gives = Table

    policy: ConflictPolicy = Field(
        "substitute",
        description="For rows that disagree: make their set of decisions a decision of its own, "
        "give them all the commonest one, or leave them out. Amounts are kept as they are, all "
        "given their mean, or left out.",
    )
    conflicts: str | None = Field(None, description="A CSV file to write the conflicting rows to.")

    def writes(self) -> list[str]:
        return [self.conflicts] if self.conflicts else []

    def check_target(self, target: ColumnOptions) -> str | None:
        return target.task.find_search_error(self.name)

    def run(self, value: Table, context: Context) -> Table:
        value = value.drop_carried_columns()
        granules = (
            value.blocks.shuffle_by_attributes().map_partitions(Granules.from_block).persist()
        )
        note = summarize_contradictions(granules.map(Granules.compute_totals, value.strata))
        context.note("contradictions", {**note, "policy": self.policy})
        if self.conflicts and not context.refitting:
            conflicting = granules.map(
                lambda partition: partition.block[partition.has_conflict[partition.granule_ids]]
            )
            context.write(
                self.conflicts, _format_conflicts_csv(value, Block.concatenate_blocks(conflicting))
            )
        if self.policy == "drop" and note["groups"] == note["granules"]:
            raise context.error("every row is contradicted by another, so none is left", "policy")
        if value.target.is_amount:
            blocks = granules.map_partitions(
                _merge_regression_granules, value.target, self.policy
            ).persist()
        else:
            blocks = granules.map_partitions(
                _merge_classification_granules, value.classes, self.policy
            ).persist()
        decisions = sorted(
            {name for partition in blocks.map(_list_decisions) for name in partition}
        )
        value = replace(value, blocks=blocks, decisions=tuple(decisions), grouped=False)
        return value.replace_blocks(blocks) if self.policy == "drop" else value


def _merge_rows(block: Block, merge_ids: Ints, first_rows: Ints) -> Block:
    """Return the first row of each set in `merge_ids`, with the set's total count and weight."""
    merged = block if len(first_rows) == len(block) else block[first_rows]
    counts = sum_by_index(merge_ids, block.count, len(first_rows))
    weight = (
        None if block.weight is None else sum_by_index(merge_ids, block.mass, len(counts)) / counts
    )
    # A granule may span groups. The table keeps the design effect of the unmerged rows.
    return replace(merged, count=counts, weight=weight, decision=None, group=None)


def _merge_regression_granules(granules: Granules, target: Column, policy: ConflictPolicy) -> Block:
    """Merge each granule's rows; for `substitute`, only those with equal target values.

    That preserves each rule's true spread. No split divides a granule, so the grower still sees its
    target values as one unit, through their sums.
    """
    block, conflicted = granules.block, granules.has_conflict
    if policy == "substitute":
        return _merge_rows(block, *granules.duplicate_groups)
    merged = _merge_rows(block, granules.granule_ids, granules.first_rows)
    if policy == "drop":
        return merged[~conflicted]
    statistics = RegressionStatistics(
        block.to_target_batch(target, ()).sum_by_group(granules.granule_ids, len(granules))
    )
    means = np.where(conflicted, target.centre + statistics.mean, merged.amounts)
    return replace(merged, amount=means, target=bin_target_values(means, target))


def _merge_classification_granules(
    granules: Granules, classes: tuple[str, ...], policy: ConflictPolicy
) -> Block:
    """Return one row per granule, whose target holds the proportions of its original decisions."""
    merged = _merge_rows(granules.block, granules.granule_ids, granules.first_rows)
    conflicted = granules.has_conflict
    if policy == "drop":
        return merged[~conflicted]
    weights = granules.compute_conflict_weights(classes)
    if policy == "majority":
        weights = np.eye(len(classes))[find_argmax(weights)]
    target = _replace_target_cells(merged.target, np.flatnonzero(conflicted), weights, classes)
    return replace(
        merged,
        target=target,
        decision=_encode_decision_sets(target) if policy == "substitute" else None,
    )


def _replace_target_cells(
    target: DictionaryArray, rows: Ints, weights: Floats, classes: tuple[str, ...]
) -> DictionaryArray:
    """Return `target` with a new cell for each of `rows`, from its normalised class `weights`."""
    cell_index, class_index = np.nonzero(weights)
    codes = target.codes.copy()
    codes[rows] = len(target.cell_sizes) + np.arange(len(rows))
    return DictionaryArray(
        codes,
        classes,
        compute_offsets(
            np.concatenate([target.cell_sizes, np.bincount(cell_index, minlength=len(rows))])
        ),
        np.concatenate([target.get_value_indices(classes, 0, 0), class_index]),
        np.concatenate(
            [target.fractions, weights[cell_index, class_index] / weights.sum(axis=1)[cell_index]]
        ),
    )[:]


def _encode_decision_sets(target: DictionaryArray) -> DictionaryArray:
    """Encode each row's set of decisions as a single label."""
    has_class = np.zeros((len(target.cell_sizes), len(target.values)), bool)
    has_class[expand_segment_ids(target.offsets), target.value_indices] = True
    packed = np.packbits(has_class, axis=1)
    _, first_cells, set_ids = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    labels = [
        " ".join(f"{index:04}" for index in np.flatnonzero(has_class[cell])) for cell in first_cells
    ]
    return DictionaryArray.from_labels(set_ids[target.codes], labels)


def _list_decisions(block: Block) -> list[str]:
    return [] if block.decision is None else list(block.decision.count_values())


def _format_conflicts_csv(table: Table, block: Block) -> str:
    """Format the conflicting rows in `block` as CSV, sorted by granule."""
    block = block[np.argsort(block.origin, kind="stable")]
    group = Granules.from_block(block).granule_ids
    columns = [
        (group + 1).tolist(),
        *(format_cells(column, block.cells[column.name]) for column in table.columns),
        format_cells(table.target, block.target_cells),
        list(map(format_exact_number, block.repeats.tolist())),
    ]
    header = ["group", *(column.name for column in table.columns), table.target.name, "rows"]
    rows = sorted(zip(*columns, strict=True), key=lambda row: row[0])
    return format_csv([header, *rows])
