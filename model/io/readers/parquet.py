"""Reads a Parquet file, or a directory of Parquet files."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ...core.arrays import compute_offsets
from ...core.errors import RulemillError, quote_text
from ...core.threads import split_by_load
from ...data.parsing.scalars import to_text
from ...data.raw_column import RawColumn
from ...data.raw_table import RawTable, check_same_columns
from .batches import Batches, limit_batch_size
from .directories import parse_partition_keys
from .frames import convert_arrow_field
from .layout import build_raw_table
from .request import ReadRequest

# In the default unit, nanoseconds, an INT96 timestamp outside the years 1677 to 2262 overflows.
_INT96_OPTIONS: Any = {"coerce_int96_timestamp_unit": "us"}
_LOW_MEMORY_OPTIONS: Any = {"pre_buffer": False, "buffer_size": 1 << 16, **_INT96_OPTIONS}
_NO_PARTITIONING: Any = None
_PANDAS_INDEX_NAME = re.compile(r"__index_level_\d+__")


def read_parquet(request: ReadRequest) -> RawTable:
    path = request.path
    with _wrap_parquet_errors(path):
        if not path.is_dir():
            # One chunk for each row group: `read_table` gives smaller ones, which cost a copy.
            with pyarrow.parquet.ParquetFile(path, **_INT96_OPTIONS) as file:
                groups = list(map(file.read_row_group, range(file.num_row_groups)))
                return _convert_table(path, pa.concat_tables(groups or [file.read()]), 0)
        files, schema = _open_dataset(path)
        tables = [file.to_table(schema) for file in files]
    sizes = [len(table) for table in tables]
    return replace(
        _convert_table(path, pa.concat_tables(tables), 0),
        row_numbers=np.concatenate([np.arange(1, size + 1) for size in sizes]),
        file_offsets=tuple(
            zip(compute_offsets(sizes).tolist(), (file.path for file in files), strict=False)
        ),
    )


def read_parquet_batches(request: ReadRequest, batch_size: int) -> Batches[RawTable]:
    def iterate_tables() -> Iterator[RawTable]:
        has_rows = False
        with _wrap_parquet_errors(request.path):
            for name, batches in _iterate_file_batches(request.path, batch_size):
                row_offset = 0
                for batch in filter(len, batches):
                    yield replace(
                        _convert_table(request.path, batch, row_offset), file_offsets=((0, name),)
                    )
                    row_offset, has_rows = row_offset + len(batch), True
        if not has_rows:
            yield read_parquet(request)

    return Batches(iterate_tables)


def _iterate_file_batches(path: Path, batch_size: int) -> Iterator[tuple[str, Iterator[Any]]]:
    if path.is_dir():
        files, schema = _open_dataset(path)
        batch_size = limit_batch_size(batch_size, len(schema))
        for fragment in files:
            yield (
                fragment.path,
                fragment.to_batches(schema, batch_size=batch_size, batch_readahead=0),
            )
    else:
        with pyarrow.parquet.ParquetFile(path, **_LOW_MEMORY_OPTIONS) as file:
            batch_size = limit_batch_size(batch_size, len(file.schema_arrow))
            yield str(path), file.iter_batches(batch_size, use_threads=False)


def _open_dataset(path: Path) -> tuple[list[Any], Any]:
    """Return the dataset's files, and a schema that covers them all."""
    dataset = pyarrow.parquet.ParquetDataset(
        path, partitioning=_NO_PARTITIONING, **_LOW_MEMORY_OPTIONS
    )
    files = dataset.fragments
    if not files:
        raise RulemillError(f"{path}: it contains no Parquet, CSV or TSV file")
    keys = dict.fromkeys(key for file in files for key in parse_partition_keys(path, file.path))
    if key_fields := [(key, pa.string()) for key in keys if key not in dataset.schema.names]:
        from pyarrow.dataset import partitioning

        # With type inference, Arrow would read the key `007` as 7.
        hive: Any = partitioning(pa.schema(key_fields), flavor="hive")
        dataset = pyarrow.parquet.ParquetDataset(path, partitioning=hive, **_LOW_MEMORY_OPTIONS)
        files = dataset.fragments
    schemas = [file.physical_schema for file in files]
    if all(schema == schemas[0] for schema in schemas):
        return files, dataset.schema
    # pandas writes its index only if rows were dropped, so some files may lack it.
    common_names = set(schemas[0].names).intersection(*(schema.names for schema in schemas))
    partial_indexes = {
        name for schema in schemas for name in schema.names if _PANDAS_INDEX_NAME.fullmatch(name)
    } - common_names
    names = [[name for name in schema.names if name not in partial_indexes] for schema in schemas]
    for file, file_names in zip(files, names, strict=True):
        check_same_columns(file.path, file_names, files[0].path, names[0])
    fields = (field for field in dataset.schema if field.name not in partial_indexes)
    return files, pa.schema([_unify_field(field, files, schemas) for field in fields])


def _unify_field(field: Any, files: list[Any], schemas: list[Any]) -> Any:
    """Return `field` with a type that holds its values in every file where it is not all null."""
    name = field.name
    if name not in schemas[0].names:  # a partition key from the directory names
        return field
    types = [schema.field(schema.names.index(name)).type for schema in schemas]
    if len(set(types)) == 1:
        return field.with_nullable(True)
    non_null = [pair for pair in zip(files, types, strict=True) if not _is_all_null(pair[0], name)]
    all_dictionaries = all(map(pa.types.is_dictionary, types))
    unified = pa.schema([(name, pa.null())])
    for file, file_type in non_null:
        value_type = (
            file_type.value_type
            if pa.types.is_dictionary(file_type) and not all_dictionaries
            else file_type
        )
        try:
            unified = pa.unify_schemas(
                [unified, pa.schema([(name, value_type)])], promote_options="permissive"
            )
        except pa.ArrowException:
            raise RulemillError(
                f"{file.path}: its column {quote_text(name)} is of type {value_type}, "
                f"but {unified.types[0]} in the files before it"
            ) from None
    return unified.field(0) if non_null else pa.field(name, pa.large_string())


def _is_all_null(file: Any, name: str) -> bool:
    """Whether column `name` of `file` is all null, according to the footer's statistics."""
    footer = file.metadata
    paths = [footer.schema.column(i).path for i in range(footer.num_columns)]
    if not footer.num_rows or name not in paths:
        return not footer.num_rows
    groups = map(footer.row_group, range(footer.num_row_groups))
    statistics = (group.column(paths.index(name)).statistics for group in groups)
    return (
        sum(entry.null_count for entry in statistics if entry and entry.has_null_count)
        == footer.num_rows
    )


@dataclass(frozen=True)
class ParquetSlice:
    """A range of rows of one file, which another process can read."""

    path: Path
    fragment: Any
    """The row groups that contain the rows."""
    schema: Any
    fragment_offset: int
    row_count: int
    file_offset: int
    """The number of rows of the file before this slice."""

    def to_raw_table(self) -> RawTable:
        """Return a table whose columns are each read on first access."""
        empty_table = _convert_table(self.path, self.schema.empty_table(), 0)
        names = dict(zip(empty_table.columns, self.schema.names, strict=True))
        return replace(
            empty_table,
            columns=_LazyColumns(names, self._read_column),
            row_count=self.row_count,
            row_numbers=range(self.file_offset + 1, self.file_offset + 1 + self.row_count),
            file_offsets=((0, self.fragment.path),),
        )

    def _read_column(self, name: str) -> RawColumn:
        chunks, offset, end = [], 0, self.fragment_offset + self.row_count
        with _wrap_parquet_errors(Path(self.fragment.path)):
            for batch in self.fragment.to_batches(self.schema, [name], use_threads=False):
                if offset + len(batch) > self.fragment_offset:
                    chunks.append(
                        batch.column(0)[max(0, self.fragment_offset - offset) : end - offset]
                    )
                if (offset := offset + len(batch)) >= end:
                    break
        field = self.schema.field(name)
        return convert_arrow_field(field, pa.chunked_array(chunks, field.type))


class _LazyColumns(Mapping[str, RawColumn]):
    def __init__(self, names: dict[str, str], read_column: Callable[[str], RawColumn]) -> None:
        self._names, self._read_column, self._cache = names, read_column, dict[str, RawColumn]()

    def __getitem__(self, name: str) -> RawColumn:
        if name not in self._cache:
            self._cache[name] = self._read_column(self._names[name])
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def plan_parquet_slices(path: Path, cell_count: int) -> list[ParquetSlice]:
    """Split the rows, in order, into slices of about `cell_count` cells. Reads only the footers."""
    slices = []
    with _wrap_parquet_errors(path):
        files, schema = _open_dataset(path.absolute())
        target_rows = max(1, cell_count // max(1, len(schema)))
        for file in files:
            sizes = np.array([group.num_rows for group in file.row_groups], np.int64)
            offsets = compute_offsets(sizes).tolist()
            for run in split_by_load(sizes / target_rows):
                groups = file.subset(row_group_ids=list(range(run.start, run.stop)))
                start, size = offsets[run.start], offsets[run.stop] - offsets[run.start]
                step = max(1, -(-size // max(1, round(size / target_rows))))
                slices += (
                    ParquetSlice(path, groups, schema, skip, min(step, size - skip), start + skip)
                    for skip in range(0, size, step)
                )
    return slices or [ParquetSlice(path, files[0], schema, 0, 0, 0)]


@contextmanager
def _wrap_parquet_errors(path: Path) -> Iterator[None]:
    try:
        path.stat()  # Arrow's message for an absent file is only its name
        yield
    except pa.ArrowException as error:
        raise RulemillError(f"{path}: cannot read it as Parquet: {error}") from None
    except OSError as error:
        raise RulemillError(f"{path}: cannot read it: {error.strerror or error}") from None


def _convert_table(path: Path, table: Any, row_offset: int) -> RawTable:
    if not table.num_columns:
        raise RulemillError(f"{path}: it contains no Parquet table")
    names = map(to_text, table.column_names)
    columns = map(convert_arrow_field, table.schema, table.columns)
    row_numbers = range(row_offset + 1, row_offset + 1 + len(table))
    return build_raw_table(
        str(path), list(zip(names, columns, strict=True)), len(table), row_numbers
    )
