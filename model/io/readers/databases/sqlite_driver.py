"""Reads a SQLite file, and leaves its locks and its directory as they were."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from ....core.errors import RulemillError
from ....data.parsing.scalars import to_text
from .column_types import MAX_FLOAT_INTEGER
from .connection import Connection, wrap_driver_errors

_TABLES_QUERY = (
    "SELECT NULL, 'main', name, 1 FROM sqlite_master "
    "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name"
)


def build_uri(path: PurePath, parameters: str) -> str:
    """Build the URI of an absolute `path`.

    `Path.as_uri` makes a UNC path's server the URI's authority, which SQLite rejects.
    """
    encoded = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{'' if encoded.startswith('/') else '/'}{encoded}?{parameters}"


def is_sqlite(path: Path) -> bool:
    return _read_header(path, "mode=ro&immutable=1") != sqlite3.SQLITE_NOTADB


@contextmanager
def connect_sqlite(path: Path) -> Iterator[Connection]:
    def fetch_tables(query: str, batch_size: int) -> Iterator[Any]:
        names = [column[0] for column in cursor.execute(query).description or ()]
        rows = cursor.fetchmany(batch_size)
        while True:
            columns = zip(*rows, strict=True) if rows else [()] * len(names)
            yield pa.table(list(map(_build_array, columns)), names)
            if not (rows := cursor.fetchmany(batch_size)):
                return

    with (
        wrap_driver_errors(path, sqlite3.Error, sqlite3.Warning),
        _choose_parameters(path) as parameters,
        _open_database(path, parameters) as database,
        closing(database.cursor()) as cursor,
    ):
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO write files
        database.text_factory = lambda text: text.decode(errors="replace")
        yield Connection(fetch_tables, _TABLES_QUERY)


@contextmanager
def _choose_parameters(path: Path) -> Iterator[str]:
    """Yield the URI parameters of a read-only connection that leaves no file behind.

    In WAL mode such a connection creates any missing -wal and -shm file, and cannot delete it.
    If another user owns those files, the database's owner can no longer write.
    """
    target = path.resolve()
    is_owner = _has_owner_access(target)
    # SQLite cannot open a WAL database without locking, which identifies the journal mode.
    if _read_header(path, "mode=ro&nolock=1") != sqlite3.SQLITE_CANTOPEN:
        yield "mode=ro"
    elif Path(f"{target}-wal").exists():
        if not is_owner and not Path(f"{target}-shm").exists():
            raise RulemillError(
                f"{path}: cannot read {target.name}-wal without {target.name}-shm, which only the "
                "database's owner should create. Copy the database and its -wal file to a "
                "writable directory, and read the copy."
            )
        yield "mode=ro"
    elif is_owner:
        try:
            yield "mode=ro"
        finally:
            _read_header(path, "mode=rw")  # the last writable connection deletes both files
    else:
        # Without a -wal file the main file has every commit. `immutable` takes no lock.
        before = target.stat()
        try:
            yield "mode=ro&immutable=1"
        finally:
            after = target.stat()
            if (before.st_mtime_ns, before.st_size) != (after.st_mtime_ns, after.st_size):
                raise RulemillError(f"{path}: the database changed during the read. Try again.")


def _has_owner_access(path: Path) -> bool:
    """Whether files that SQLite creates beside `path` can be deleted, and belong to its owner."""
    # Under root, SQLite gives them the database's owner. On Windows they inherit permissions.
    is_owner = os.name == "nt" or os.geteuid() in (0, path.stat().st_uid)
    return is_owner and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def _open_database(path: Path, parameters: str) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(build_uri(path.absolute(), parameters), uri=True))


def _read_header(path: Path, parameters: str) -> int:
    """Have SQLite read the file's header, and return its result code."""
    try:
        with _open_database(path, parameters) as database:
            database.execute("PRAGMA schema_version").fetchall()
    except sqlite3.Error as error:
        return error.sqlite_errorcode
    return sqlite3.SQLITE_OK


def _build_array(cells: Sequence[Any]) -> Any:
    """Build an array of numbers if one Arrow type holds every cell exactly, else of text."""
    types = set(map(type, cells)) - {type(None)}
    if types <= {int} or types == {float}:
        return pa.array(cells)
    if types == {int, float} and all(
        abs(cell) <= MAX_FLOAT_INTEGER for cell in cells if type(cell) is int
    ):
        return pa.array(cells, pa.float64())
    if types != {str}:
        cells = [cell.hex() if isinstance(cell, bytes) else to_text(cell) for cell in cells]
    return pa.array(cells, pa.large_string())
