"""An unparsed source table, with the row positions that error messages need."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ..core.arrays import Flags, Ints, compute_offsets
from ..core.errors import (
    RulemillError,
    format_choices_hint,
    format_names,
    quote_text,
    suggest_closest_name,
)
from ..core.threads import choose_thread_count, map_parallel
from ..metadata.notice import DataValue, Notice
from .parsing.scalars import fold, to_text
from .raw_column import RawColumn

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class RawTable:
    name: str
    """The table's name in messages."""
    columns: Mapping[str, RawColumn]
    row_count: int
    row_numbers: Ints | range | None = None
    """The user-visible number of each of the source's data rows. None means consecutive from 1."""
    source_indices: Ints | None = None
    """Each row's index among the source's data rows, or None if no row was dropped."""
    duplicate_headings: Mapping[str, str] = field(default_factory=dict)
    """Maps the name of each column whose heading is not unique to that heading."""
    count_column: str | None = None
    """The name of the column of row repeat counts, if the source itself has one."""
    has_header: bool = True
    """False if the columns are named only by position."""
    is_from_file: bool = False
    """Whether it was read from a file or a database, not from memory."""
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if the user specified it."""
    row_offset: int = 0
    """For a partition of a table, the number of data rows in the preceding partitions."""
    footer_rows: Mapping[int, tuple[str, str]] = field(default_factory=dict)
    """Maps the source index of each trailing non-data row to its type and its text."""
    file_offsets: tuple[tuple[int, str], ...] = ()
    """For a directory source, the source index of each file's first row, and the file's name."""
    notices: tuple[str, ...] = ()
    """The reader's notices, if it ran in another process."""

    @property
    def global_indices(self) -> Ints:
        """Each row's index among the data rows of all partitions."""
        indices = (
            np.arange(self.row_count, dtype=np.int32)
            if self.source_indices is None
            else self.source_indices
        )
        return indices + np.int64(self.row_offset) if self.row_offset else indices

    @property
    def footer_mask(self) -> Flags:
        """A mask of the rows that seem to be totals or footnotes."""
        if not self.footer_rows:
            return np.zeros(self.row_count, bool)
        return np.isin(self.global_indices - self.row_offset, list(self.footer_rows))

    def __getitem__(self, name: str) -> RawColumn:
        self.require_columns([name])
        return self.columns[name]

    def require_columns(self, names: Iterable[str]) -> None:
        """Raise if any of `names` is not a column."""
        if absent := [name for name in names if name not in self.columns]:
            others = f" (nor {format_names(absent[1:])})" if absent[1:] else ""
            hint = self.format_column_hint(absent[0])
            raise RulemillError(
                f"{self.name}: there is no column {quote_text(absent[0])}{others}. {hint}"
            )

    def format_column_hint(self, name: str) -> str:
        """Return advice for an error about the absent column `name`."""
        hint = format_choices_hint(name, self.columns)
        if self.is_from_file and (
            len(self.columns) == 1 or not suggest_closest_name(name, self.columns)
        ):
            text_options = ", `separator` or `encoding`" if self.separator else ""
            hint += f" If those are not the columns' names, set `header_row`{text_options}."
            hint += " If the file has no names, set `header: false`."
        return hint

    @staticmethod
    def concatenate_tables(tables: Sequence["RawTable"]) -> "RawTable":
        """Concatenate the files or batches `tables`, from which no row may have been dropped."""
        offsets = compute_offsets([table.row_count for table in tables]).tolist()
        offset_tables = list(zip(offsets, tables, strict=False))
        return replace(
            tables[0],
            columns=concatenate_table_columns(tables),
            row_count=offsets[-1],
            row_numbers=np.concatenate(
                [np.asarray(table.row_numbers, np.int64) for table in tables]
            ),
            file_offsets=tuple(
                (offset + index, name)
                for offset, table in offset_tables
                for index, name in table.file_offsets
            ),
            footer_rows={
                offset + index: description
                for offset, table in offset_tables
                for index, description in table.footer_rows.items()
            },
        )

    @property
    def first_file(self) -> str:
        return self.file_offsets[0][1] if self.file_offsets else self.name

    def map_columns(
        self, function: Callable[..., R], columns: Sequence[Any], *args: Any
    ) -> list[R]:
        """Return `function(self, column, *args)` for each column; in parallel for many rows."""
        return map_parallel(
            lambda column: function(self, column, *args),
            columns,
            choose_thread_count(self.row_count),
        )

    def select_column(self, name: str) -> "RawTable":
        return replace(self, columns={name: self[name]})

    def drop_cells(self) -> "RawTable":
        """Return a copy with the name, column names and row count, but no cells."""
        return replace(
            self, columns=dict.fromkeys(self.columns), row_numbers=None, source_indices=None
        )

    def get_row_number(self, row: int) -> int:
        """Return the user-visible number of the row at index `row`."""
        index = int(row if self.source_indices is None else self.source_indices[row])
        return (
            self.row_offset + index + 1
            if self.row_numbers is None
            else int(self.row_numbers[index])
        )

    def refer_to_cell(self, row: int, column: str) -> "CellReference":
        index = row if self.source_indices is None else self.source_indices[row]
        file_name = next(
            (name for offset, name in self.file_offsets[::-1] if offset <= index), self.name
        )
        text = quote_text(to_text(self[column].get_cell(row))[:80])
        return CellReference(self.name, file_name, self.get_row_number(row), column, text)

    def format_location(self, row: int, column: str) -> str:
        return self.refer_to_cell(row, column).location

    def make_cell_error(self, row: int, column: str, reason: str) -> RulemillError:
        cell = self[column].get_cell(row)
        text = "" if cell is None else str(cell)
        excerpt = quote_text(text if len(text) <= 80 else text[:77] + "...")
        return RulemillError(
            f"{self.format_location(row, column)}: cannot read {excerpt}: {reason}"
        )

    def filter_rows(self, mask: Flags) -> "RawTable":
        if mask.all():
            return self
        indices = np.flatnonzero(mask)
        columns = {name: column.take_rows(indices) for name, column in self.columns.items()}
        source_indices = indices if self.source_indices is None else self.source_indices[indices]
        return replace(self, columns=columns, row_count=len(indices), source_indices=source_indices)

    def slice_rows(self, start: int, stop: int) -> "RawTable":
        rows = slice(start, min(stop, self.row_count))
        columns = {name: column.slice_rows(rows) for name, column in self.columns.items()}
        source_indices = (
            np.arange(rows.start, rows.stop)
            if self.source_indices is None
            else self.source_indices[rows]
        )
        return replace(
            self, columns=columns, row_count=len(source_indices), source_indices=source_indices
        )

    def align_columns(self, names: Sequence[str], reference_file: str) -> "RawTable":
        """Reorder the columns to `names`, which are those of `reference_file`.

        Raise if they differ.
        """
        if list(self.columns) == list(names):
            return self
        renamed = self.rename_to_match(names)
        check_same_columns(self.first_file, renamed.columns, reference_file, names)
        return replace(renamed, columns={name: renamed.columns[name] for name in names})

    def rename_to_match(self, names: Collection[str]) -> "RawTable":
        """Rename a file's columns to the `names` from which they differ only in case or spacing."""
        absent = [name for name in names if name not in self.columns]
        if not self.is_from_file or not absent:
            return self
        unmatched: dict[str, list[str]] = {}
        for heading in self.columns:
            if heading not in names:
                unmatched.setdefault(normalize_heading(heading), []).append(heading)
        keys = [normalize_heading(name) for name in absent]
        renames = {
            unmatched[key][0]: name
            for name, key in zip(absent, keys, strict=True)
            if len(unmatched.get(key, ())) == 1 == keys.count(key)
        }
        return replace(
            self,
            columns={renames.get(name, name): column for name, column in self.columns.items()},
            duplicate_headings={
                renames.get(name, name): heading
                for name, heading in self.duplicate_headings.items()
            },
        )


class CellReference(NamedTuple):
    """A cell's location and quoted text, for an error or a notice."""

    table_name: str
    file_name: str
    row_number: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"{self.location}: {self.text}"

    @property
    def location(self) -> str:
        return f"{self.file_name}, row {self.row_number}, column {quote_text(self.column)}"

    def build_notice(self, predicate: str) -> Notice:
        """Return a notice about the cell. It is saved, so it omits the table's parent directory."""
        *directories, file_name = Path(self.file_name).parts
        root = Path(self.table_name).name
        prefix: list[str | DataValue] = []
        if root != file_name and root in directories:
            # The name of a subdirectory may hold a value, as in `region=north`.
            for name in takewhile(lambda name: name != root, reversed(directories)):
                prefix = [DataValue(column=None, text=name), os.sep, *prefix]
            prefix = [root, os.sep, *prefix]
        return Notice.from_parts(
            *prefix,
            f"{self._replace(file_name=file_name).location}: ",
            DataValue(column=self.column, text=self.text),
            f" {predicate}",
        )


def check_same_columns(
    source: str, actual: Collection[str], reference: str, expected: Collection[str]
) -> None:
    expected_set = set(expected)
    absent = [name for name in expected if name not in actual]
    extra = [name for name in actual if name not in expected_set]
    if absent or extra:
        problems = [
            f"{verb} {format_names(group)}"
            for verb, group in (("lacks", absent), ("has", extra))
            if group
        ]
        raise RulemillError(
            f"{source}: its columns are not those of {reference}: it {' and '.join(problems)}"
        )


def concatenate_table_columns(tables: Sequence[RawTable]) -> dict[str, RawColumn]:
    return {
        name: RawColumn.concatenate_columns([table.columns[name] for table in tables])
        for name in tables[0].columns
    }


def normalize_heading(name: str) -> str:
    """Return a key that is equal for `Body Mass`, `body_mass` and `bodyMass`."""
    return re.sub(r"[\s_-]", "", fold(name))
