"""Reads a directory whose files are the partitions of one table."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from os.path import relpath
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from ...core.arrow import from_texts
from ...core.errors import RulemillError
from ...data.raw_column import RawColumn
from ...data.raw_table import RawTable
from ..database_files import is_database_input

# Dask's `to_csv` writes `0.part`. Any other `.part` is a download that has not finished.
_TEXT_FILE_NAME = re.compile(r"(\.[ct]sv(\.gz)?|^\d+\.part)$")
_HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


def find_text_files(directory: Path) -> list[Path]:
    """Return the sorted CSV and TSV files under `directory`; none for a Parquet directory.

    As for Parquet, names that start with a dot or an underscore are skipped.
    """
    files = sorted(
        path
        for path in (directory.rglob("*") if directory.is_dir() else ())
        if path.is_file()
        and not any(segment[0] in "._" for segment in path.relative_to(directory).parts)
    )
    text_paths = [path for path in files if _TEXT_FILE_NAME.search(path.name.lower())]
    if text_paths and any(path.suffix.lower() in (".parquet", ".pq") for path in files):
        raise RulemillError(
            f"{directory}: it contains both Parquet and text files; keep only one file type in it"
        )
    # The Parquet reader would open every file, and so release the locks on a database.
    if not text_paths and (database := next(filter(is_database_input, files), None)):
        raise RulemillError(
            f"{directory}: a directory is read as Parquet or CSV files, but {database} is a "
            "database. Give that file's path, or move it out of the directory."
        )
    return text_paths


def parse_partition_keys(directory: Path, file: str) -> dict[str, str]:
    """Return the Hive-style `name=value` pairs in the path from `directory` to `file`."""
    segments = (segment.partition("=") for segment in Path(relpath(file, directory)).parent.parts)
    return {unquote(name): unquote(value) for name, equals, value in segments if equals}


def to_directory_partition(directory: Path, table: RawTable) -> RawTable:
    """Convert one file's `table` to a partition of `directory`. Cell errors still name the file.

    As for Parquet, a subdirectory named `year=2024` adds that column to its rows.
    """
    columns = dict(table.columns)
    for name, value in parse_partition_keys(directory, table.name).items():
        if name not in columns:
            cell = from_texts(["" if value == _HIVE_NULL_VALUE else value])
            columns[name] = RawColumn(pa.chunked_array([pa.repeat(cell[0], table.row_count)]))
    return replace(table, name=str(directory), columns=columns, file_offsets=((0, table.name),))


def align_partitions(directory: Path, tables: Iterable[RawTable]) -> Iterator[RawTable]:
    """Yield `tables` as partitions of `directory`. All must have the columns of the first."""
    outline = None
    for table in tables:
        partition = to_directory_partition(directory, table)
        outline = outline or partition.drop_cells()
        yield partition.align_columns(list(outline.columns), outline.first_file)
