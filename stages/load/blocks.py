"""Parses a raw table into blocks of attributes, target values, counts and weights."""

import math
from dataclasses import dataclass

import numpy as np

from ...model import Block, Column
from ...model.core.partitions import Partitions
from ...model.data.parsing.columns import parse_weights
from ...model.data.raw_table import RawTable
from ...model.data.target import (
    parse_role_values,
    parse_target,
)
from ...model.io.new_data import parse_columns
from .grouping.hashes import hash_identifiers


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that have a role other than attribute."""

    target: Column
    count: Column | None = None
    weight: Column | None = None
    group: Column | None = None
    task_columns: tuple[Column, ...] = ()


def parse_block(raw_table: RawTable, columns: list[Column], roles: ColumnRoles) -> Block:
    """Parse `columns` and `roles` into a block, dropping rows whose count or weight is 0."""
    block = Block(
        parse_columns(raw_table, columns),
        parse_target(raw_table, roles.target),
        raw_table.global_indices,
        None if roles.count is None else parse_weights(raw_table, roles.count, "a count"),
        None if roles.weight is None else parse_weights(raw_table, roles.weight, "a weight"),
        group=None if roles.group is None else hash_identifiers(raw_table, roles.group),
        amount=roles.target.task.parse_values(raw_table, roles.target),
        role_values=parse_role_values(raw_table, roles.task_columns),
    )
    if block.count is None and block.weight is None:
        return block
    return block if block.mass.all() else block[block.mass > 0]


def parse_blocks(
    raw_partitions: Partitions[RawTable], columns: list[Column], roles: ColumnRoles
) -> Partitions[Block]:
    """Parse each partition. Sampling weights are rescaled to sum to the row count with repeats."""
    blocks = raw_partitions.map_partitions(parse_block, columns, roles).persist()
    if not roles.weight:
        return blocks
    # Exact sums, so that the weights do not depend on the order of the rows.
    sums = blocks.map(lambda block: (math.fsum(block.repeats), math.fsum(block.mass)))
    row_count, total_weight = np.sum([(0.0, 0.0), *sums], axis=0)
    return blocks.map_partitions(
        Block.scale_weights, row_count / total_weight if total_weight else 1.0
    )
