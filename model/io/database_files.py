"""Recognizes a database file without opening it in this process."""

import os
import re
import subprocess
from pathlib import Path

_DATABASE_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".db3", ".duckdb", ".ddb")
# An input with one of these is what its name says, so reading it never depends on `head`.
_TABLE_SUFFIX = re.compile(r"\.([ct]sv|txt|gz|arff|parquet|pq|xls[xmb]?|ods)")
_JOURNAL_SUFFIX = re.compile(r"(-wal|-shm|-journal|\.wal)$")
_MIN_PAGE_SIZE = 512  # bytes; the size of every SQLite or DuckDB file is a multiple of it
_HEADER_SIZE = 16  # bytes
_READ_TIMEOUT = 60  # seconds


def is_database_input(path: Path) -> bool:
    """Whether `path` has a database's suffix, or an unknown suffix and a database header."""
    suffix = path.suffix.lower()
    return suffix in _DATABASE_SUFFIXES or (
        not _TABLE_SUFFIX.fullmatch(suffix) and _has_database_header(path)
    )


def is_database_path(path: Path) -> bool:
    """Whether `path` has the name of a database or of its journal, or has a database header."""
    names = (_JOURNAL_SUFFIX.sub("", name) for name in (str(path), os.path.realpath(path)))
    is_named = any(Path(name).suffix.lower() in _DATABASE_SUFFIXES for name in names)
    return is_named or _has_database_header(path)


def _has_database_header(path: Path) -> bool:
    size = path.stat().st_size if path.is_file() else 0
    if size == 0 or size % _MIN_PAGE_SIZE:
        return False
    header = _read_header(path)
    return header == b"SQLite format 3\0" or header[8:12] == b"DUCK"


def _read_header(path: Path) -> bytes:
    if os.name != "posix":
        with path.open("rb") as file:
            return file.read(_HEADER_SIZE)
    # Closing any descriptor of a file releases all of the process's POSIX locks on it, including
    # those of a live database connection. A child process holds none of them.
    command = ["head", "-c", str(_HEADER_SIZE), path.absolute()]
    try:
        return subprocess.run(
            command, capture_output=True, check=True, timeout=_READ_TIMEOUT
        ).stdout
    except (OSError, subprocess.SubprocessError):
        raise OSError("it may be a database, and `head` cannot read its header") from None
