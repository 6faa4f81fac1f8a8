"""Reads a file, a database or an in-memory table as a `RawTable`."""

import errno
import hashlib
import logging
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from ...core.errors import RulemillError, format_names
from ...data.raw_table import RawTable
from ...metadata.notice import Notice
from ..database_files import is_database_input
from .batches import BATCH_BYTES, BATCH_ROWS, Batches
from .directories import align_partitions, find_text_files
from .request import ReaderOptions, ReadRequest
from .servers import DatabaseServer, Source, parse_source

__all__ = [
    "Batches",
    "ReaderOptions",
    "hash_file",
    "is_database",
    "is_parquet",
    "log_notice",
    "read_batches",
    "read_raw_table",
]

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DEFAULT_OPTIONS = ReaderOptions.model_construct()


def log_notice(notice: Notice | str) -> None:
    logging.getLogger("rulemill").warning("%s", str(notice))


def read_raw_table(
    source: Any,
    needed_columns: Collection[str] | None = None,
    options: ReaderOptions | None = None,
    *,
    expected_columns: Collection[str] = (),
    notify: Callable[[str], None] = log_notice,
) -> RawTable:
    """Read all of `source`. Columns that are not in `needed_columns` may be left unread.

    The names in `needed_columns` and `expected_columns` locate a file's header row and a workbook's
    worksheet.
    """
    options = options or _DEFAULT_OPTIONS
    if database := _resolve_database(source, options):
        from .databases import read_database

        with _wrap_read_errors(database):
            return _finalize_file_table(read_database(database, options), options, notify)
    if not isinstance(source, str | PathLike):
        from .frames import read_frame

        return _report_duplicate_headings(
            replace(read_frame(source, needed_columns), decimal=options.decimal), notify
        )
    path = Path(source)
    with _wrap_read_errors(source):
        if files := find_text_files(path):
            notify_once = cache(notify)
            tables = (
                read_raw_table(
                    file,
                    needed_columns,
                    options,
                    expected_columns=expected_columns,
                    notify=notify_once,
                )
                for file in files
            )
            return RawTable.concatenate_tables(list(align_partitions(path, tables)))
        request = ReadRequest(path, options, [*(needed_columns or ()), *expected_columns], notify)
        return _finalize_file_table(_select_reader(path)(request), options, notify)


def read_batches(
    path: Source,
    options: ReaderOptions,
    expected_columns: Collection[str] = (),
    batch_size: int | None = None,
    notify: Callable[[str], None] = log_notice,
) -> Batches[RawTable]:
    """Return the rows of `read_raw_table` in batches of at most `batch_size` rows.

    By default the size depends on the file. A workbook or an ARFF file is always one batch.
    """
    notify_once = cache(notify)
    if database := _resolve_database(path, options):
        from .databases import read_database_batches

        with _wrap_read_errors(database):
            return read_database_batches(
                database, options, batch_size or BATCH_ROWS
            ).map_partitions(_finalize_file_table, options, notify_once)
    assert isinstance(path, Path)
    request = ReadRequest(path, options, expected_columns, notify)
    with _wrap_read_errors(path):
        if files := find_text_files(path):
            # Reread on each pass, because the spool files of a thousand inputs cannot all stay
            # open.
            read_file = partial(
                read_batches,
                options=options,
                expected_columns=expected_columns,
                batch_size=batch_size,
                notify=notify_once,
            )
            return Batches(
                lambda: align_partitions(path, chain.from_iterable(map(read_file, files)))
            )
        is_uncompressed = path.is_file() and path.suffix.lower() != ".gz"
        is_small = is_uncompressed and not batch_size and path.stat().st_size <= BATCH_BYTES
        if is_parquet(path):
            from .parquet import read_parquet_batches as reader
        elif is_small or _get_format_suffix(path) in (*_WORKBOOK_SUFFIXES, ".arff"):
            full_table = _finalize_file_table(_select_reader(path)(request), options, notify)
            return Batches(lambda: iter([full_table]))
        else:
            from .delimited import read_delimited_batches as reader
        batches = reader(request, batch_size or BATCH_ROWS)

    def iterate_batches() -> Iterator[RawTable]:
        with _wrap_read_errors(path):
            for table in batches:
                yield _finalize_file_table(table, options, notify_once)

    return Batches(iterate_batches)


def _finalize_file_table(
    table: RawTable, options: ReaderOptions, notify: Callable[[str], None]
) -> RawTable:
    updated = replace(
        table, is_from_file=True, decimal=options.decimal, has_header=bool(options.header)
    )
    return _report_duplicate_headings(updated, notify)


def _report_duplicate_headings(table: RawTable, notify: Callable[[str], None]) -> RawTable:
    if renamed := [name for name, heading in table.duplicate_headings.items() if name != heading]:
        notify(
            f"Some columns share a heading, so the later ones are called {format_names(renamed)}."
        )
    return table


@contextmanager
def _wrap_read_errors(source: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise RulemillError(
                f"{source}: no space in {tempfile.gettempdir()} for a temporary copy of it: "
                f"{error.strerror}. Set TMPDIR to another directory."
            ) from None
        raise RulemillError(f"{source}: cannot read it: {error.strerror or error}") from None


def _get_format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_database(source: Source) -> bool:
    with _wrap_read_errors(source):
        return not isinstance(source, Path) or is_database_input(source)


def hash_file(source: object) -> str | None:
    """Return a file's SHA-256, or None for a directory, a pipe or a database.

    A pipe cannot be read twice, and only its driver may open a database.
    """
    if not isinstance(source, Path) or not source.is_file() or is_database(source):
        return None
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _resolve_database(source: Any, options: ReaderOptions) -> Source | None:
    """Return the parsed `source` if it is a database, else None."""
    if not isinstance(source, str | PathLike | DatabaseServer):
        return None
    if is_database(location := parse_source(source)):
        return location
    if options.table or options.query:
        raise RulemillError(
            f"{location}: `table` and `query` are for a database: a .sqlite, .db or .duckdb file, "
            "or a URL that starts with postgresql://"
        )
    return None


def is_parquet(path: Path) -> bool:
    return _get_format_suffix(path) in (".parquet", ".pq") or path.is_dir()


def _select_reader(path: Path) -> Callable[[ReadRequest], RawTable]:
    suffix = _get_format_suffix(path)
    if suffix in _WORKBOOK_SUFFIXES:
        from .workbook import read_workbook as reader
    elif is_parquet(path):
        from .parquet import read_parquet as reader
    elif suffix == ".arff":
        from .weka import read_arff as reader
    else:
        from .delimited import read_delimited as reader
    return reader
