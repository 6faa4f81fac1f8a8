"""Read an audit's rows the way the training rows were read, with counts, weights and groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Flags, Floats, Ints
from ...core.dictionary_array import MISSING, DictionaryArray
from ...core.errors import RulemillError, format_count, quote_text
from ...core.hashing import hash_rows
from ...core.partitions import LocalPartitions
from ...data.column import Column
from ...data.parsing.columns import parse_weights
from ...data.parsing.scalars import BLANKS, to_text
from ...data.raw_table import RawTable
from ...data.standard_errors import SamplingDesign, compute_weight_effect
from ...data.table import Block, Table
from ...data.target import parse_role_values
from ...io.new_data import adapt_columns, parse_columns, read_labelled_table
from ...io.readers import ReaderOptions, log_notice
from ...io.readers.servers import DatabaseServer, parse_source
from ...rules.base_rule_set import BaseRuleSet
from ..prediction import UnseenValueTracker
from ..undefined_values import apply_transforms


@dataclass(frozen=True, eq=False)
class AuditData:
    source: str
    """The name of the data in messages."""
    file_name: str
    """The file name, or "" if the data is not a file or database."""
    columns: tuple[Column, ...]
    """The columns that the rules use."""
    target: Column
    strata: tuple[str, ...]
    """The model's classes, then any new ones. For regression, the quantile bins of these rows."""
    block: Block
    """All the rows, after any transforms."""
    has_target: Flags
    """Mask of the rows that have a target and a nonzero weight."""
    role_columns: dict[str, str]
    """The `count` and `weight` columns, if used."""
    group_column: str | None
    unseen_values: Mapping[str, Mapping[str, float]]
    """By column, the row count of each value not seen in training; "" means missing."""

    @property
    def design(self) -> SamplingDesign:
        return SamplingDesign.from_block(self.block)

    @cached_property
    def labelled_design(self) -> SamplingDesign:
        """`design` with zero repeats for unlabelled rows, and a mean weight of 1 for the others."""
        repeats, weight, group = self.design
        repeats = repeats * self.has_target
        if weight is not None and self.has_target.any():
            weight = weight * (repeats.sum() / (repeats * weight).sum())
        return SamplingDesign(repeats, weight, group)

    @cached_property
    def table(self) -> Table:
        """The rows that have a target."""
        block = self.block[self.has_target]
        table = Table(
            self.columns, self.target, self.strata, LocalPartitions(block),
            weighted=block.weight is not None, grouped=block.group is not None,
        )  # fmt: skip
        return table.replace_blocks(table.blocks).normalize_weights()

    def build_note(self) -> dict[str, Any]:
        """Return the `CountedRowsNote` data that a recounted model stores for these rows."""
        table = self.table
        note: dict[str, Any] = {"name": self.file_name, "rows": table.rows, **self.role_columns}
        if table.weighted:
            note["weight_effect"] = compute_weight_effect(table)
        if table.grouped:
            note["group"] = {"column": self.group_column, "design_effect": table.design_effect}
        return note


def read_audit_data(
    rules: BaseRuleSet,
    data: Any,
    count: str | None,
    weight: str | None,
    reading: ReaderOptions | None,
    read_target: "TargetReader",
    statistic_noun: str,
) -> AuditData:
    """Read `data` for an audit of `rules`.

    `count` and `weight` are column names. They default to the training columns, if `data` has them.
    `statistic_noun` names, in a notice, the statistic that the rows with a target give.
    """
    input_names = [name for column in rules.inputs for name in column.sources]
    requested_roles = {role: name for role, name in (("count", count), ("weight", weight)) if name}
    roles = _get_training_role_columns(rules) | requested_roles
    task_names = list(rules.task.get_role_columns().values())
    model_columns = {*rules.source_names, *rules.target.sources, *task_names}
    grouping = rules.typed_notes.group
    group_column = grouping.column if grouping else None
    referenced_columns = {*model_columns, *roles.values(), *filter(None, [group_column])}
    raw_table = read_labelled_table(
        data, reading, rules.target.name, input_names, referenced_columns
    )
    raw_table.require_columns(requested_roles.values())
    if not raw_table.row_count:
        raise RulemillError(f"{raw_table.name}: it has no rows of data")
    for role, name in list(roles.items()):
        if name not in raw_table.columns:
            log_notice(
                f"Training had the {role} column {quote_text(name)}. Without "
                "it, each row counts once."
            )
            del roles[role]
    repeats, weights = (
        _read_counts_or_weights(raw_table, roles.get(role), rules) for role in ("count", "weight")
    )
    repeats = repeats * (repeats * weights > 0)
    if not repeats.any():
        raise RulemillError(f"{raw_table.name}: every row has a count or a weight of 0")
    group = _hash_groups(raw_table, group_column, model_columns) if grouping else None

    missing = reading.missing if reading else ()
    columns = adapt_columns(LocalPartitions(raw_table), rules.inputs, missing)
    inputs = parse_columns(raw_table, columns)
    cells, undefined = apply_transforms(rules, inputs, raw_table.row_count)
    tracker = UnseenValueTracker()
    tracker.record_rows(rules, inputs, raw_table.row_count, undefined)

    parsed = None
    if rules.target.name in raw_table.columns:
        [column] = adapt_columns(LocalPartitions(raw_table), [rules.target], missing)
        parsed = read_target(raw_table, rules, column, repeats * weights)
    all_missing = DictionaryArray.from_labels(np.zeros(raw_table.row_count, np.int32), [MISSING])
    target, strata, labels, target_values = parsed or ParsedTarget(
        rules.target, rules.classes, all_missing
    )
    is_unlabelled = (labels.find_cells_containing([MISSING]) & (labels.cell_sizes == 1))[
        labels.codes
    ]
    has_target = ~is_unlabelled & (repeats > 0)
    if has_target.any() and is_unlabelled.any():
        rows_text = format_count(int(is_unlabelled.sum()), "row")
        log_notice(
            f"Left {rows_text} with no {quote_text(target.name)} out of the "
            f"{statistic_noun}s and results."
        )
    weights = weights / weights.max() if "weight" in roles else None
    block = Block(
        cells,
        labels,
        np.arange(raw_table.row_count),
        repeats,
        weights,
        group=group,
        amount=target_values,
        role_values=_read_role_values(raw_table, task_names) if has_target.any() else None,
    )
    name = parse_source(data).name if isinstance(data, str | PathLike | DatabaseServer) else ""
    return AuditData(
        raw_table.name, name, rules.tested, target, strata, block, has_target, roles,
        group_column,
        tracker.value_counts,
    )  # fmt: skip


class ParsedTarget(NamedTuple):
    column: Column
    strata: tuple[str, ...]
    labels: DictionaryArray
    values: Floats | None = None


TargetReader = Callable[[RawTable, BaseRuleSet, Column, Floats], ParsedTarget | None]
"""Parses the target column, given each row's sample weight. Returns None if no row has a value."""


def _get_training_role_columns(rules: BaseRuleSet) -> dict[str, str]:
    notes = rules.typed_notes
    options = notes.run.steps[0].options if notes.run.steps else dict(notes.counted_rows or {})
    return {role: str(options[role]) for role in ("count", "weight") if options.get(role)}


def _read_counts_or_weights(raw_table: RawTable, name: str | None, rules: BaseRuleSet) -> Floats:
    """Parse the count or weight column `name`. Return ones if `name` is None."""
    if name is None:
        return np.ones(raw_table.row_count)
    # A weight that is also a predictor may have a unit.
    model_columns = (
        candidate
        for candidate in rules.columns
        if candidate.name == name and candidate.kind == "number"
    )
    [column] = adapt_columns(
        LocalPartitions(raw_table), [next(model_columns, Column(name=name, kind="number"))]
    )
    return parse_weights(raw_table, column, "it")


def _read_role_values(raw_table: RawTable, names: list[str]) -> Floats | None:
    raw_table.require_columns(names)
    columns = [Column(name=name, kind="number") for name in names]
    return parse_role_values(raw_table, adapt_columns(LocalPartitions(raw_table), columns))


def _hash_groups(raw_table: RawTable, column: str | None, model_columns: set[str]) -> Ints | None:
    """Return a hash for each row, equal for rows that are not independent.

    `column` is the model's group column, or None if its groups were duplicate rows.
    """
    if column is None:
        compared_cells = (
            _read_text_column(raw_table, name)
            for name in sorted(model_columns & {*raw_table.columns})
        )
        return hash_rows(compared_cells, np.zeros(raw_table.row_count, np.uint64))
    if column not in raw_table.columns:
        log_notice(
            f"Training had the group column {quote_text(column)}. Without "
            "it, each row stands alone."
        )
        return None
    cells = _read_text_column(raw_table, column)
    # A row with a missing group cell is its own group.
    seeds = np.where(
        cells.find_cells_containing(BLANKS)[cells.codes], np.arange(1, raw_table.row_count + 1), 0
    )
    return hash_rows([cells], seeds.astype(np.uint64))


def _read_text_column(raw_table: RawTable, name: str) -> DictionaryArray:
    codes, cells = raw_table[name].python_encoding
    return DictionaryArray.from_labels(codes, [to_text(cell) for cell in cells])
