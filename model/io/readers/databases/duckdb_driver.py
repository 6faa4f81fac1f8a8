"""Reads a DuckDB file, through the database instance that this process already has, if any."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from ....core.errors import RulemillError
from .connection import Connection, iterate_tables, strip_terminator, wrap_driver_errors

_TABLES_QUERY = (
    "SELECT table_catalog, table_schema, table_name, table_schema = current_schema() "
    "FROM information_schema.tables WHERE table_catalog = current_database() ORDER BY 2, 3"
)
# In Arrow, BIGNUM is its internal bytes, and the 128-bit integers overflow a decimal.
_NUMERIC_TYPES = {"bignum", "hugeint", "uhugeint"}
# In Arrow these are their internal bytes, or a type that Parquet lacks.
_TEXT_TYPES = {"bit", "geometry", "type", "union", "variant"}
_NESTED_TYPES = {"array", "list", "map", "struct", "tuple"}
_SPILL_NAMESPACE = uuid.uuid4()


def is_open_in_process(path: Path) -> bool:
    """Whether a DuckDB connection of this process has the file open. The file is not opened.

    ATTACH looks for a conflict with other connections before it checks for file access.
    """
    literal = str(path.absolute()).replace("'", "''")
    try:
        with duckdb.connect(config={"enable_external_access": False, "threads": 1}) as database:
            database.execute(f"ATTACH '{literal}' AS source (TYPE duckdb)")
    except duckdb.Error as error:
        return not isinstance(error, duckdb.PermissionException)
    return False


@contextmanager
def connect_duckdb(path: Path) -> Iterator[Connection]:
    def fetch_tables(query: str, batch_size: int) -> Iterator[Any]:
        query = strip_terminator(query)
        # The first call reports syntax errors. The second accepts only what can be a subquery,
        # which includes a PIVOT, though its statement type is not SELECT.
        database.extract_statements(query)
        try:
            database.extract_statements(f"FROM ({query})")
        except duckdb.ParserException:
            raise RulemillError(f"{path}: the query must be one SELECT") from None
        relation = database.sql(query)
        names, types = relation.columns, relation.types
        casts = (f"#{index}{_choose_cast(type_)}" for index, type_ in enumerate(types, 1))
        reader = relation.project(", ".join(casts)).to_arrow_reader(batch_size)
        return iterate_tables(reader, names, [type_.id in _NUMERIC_TYPES for type_ in types])

    with wrap_driver_errors(path, duckdb.Error), _open_database(path) as database:
        database.execute("BEGIN TRANSACTION READ ONLY")
        yield Connection(fetch_tables, _TABLES_QUERY)


def _open_database(path: Path) -> duckdb.DuckDBPyConnection:
    """Connect to the file's one instance: closing a second would release the first one's lock.

    DuckDB shares an instance only among connections with the same configuration.
    """
    name = str(path.absolute())
    # The default is beside the file, in a directory that may be read-only.
    spill_directory = Path(tempfile.gettempdir(), f"rulemill-{uuid.uuid5(_SPILL_NAMESPACE, name)}")
    config: Any = {"temp_directory": str(spill_directory)}
    try:
        with suppress(duckdb.ConnectionException):
            database = duckdb.connect(name, read_only=True, config=config)
            database.execute("SET enable_external_access = false")
            return database
        # The instance is the calling program's, so its settings must not change.
        for read_only in (True, False):
            with suppress(duckdb.ConnectionException):
                return duckdb.connect(name, read_only=read_only)
    except duckdb.IOException as error:
        raise RulemillError(
            f"{path}: this is not a SQLite database, and DuckDB cannot open it: {error}"
        ) from None
    raise RulemillError(
        f"{path}: this process has the database open with a custom `config`. Close that "
        "connection, or pass the result of its query in place of the path."
    )


def _choose_cast(column_type: Any) -> str:
    if column_type.id in _NUMERIC_TYPES | _TEXT_TYPES:
        return "::VARCHAR"
    if column_type.id not in _NESTED_TYPES or _is_portable(column_type):
        return ""
    return "::VARCHAR[]" if column_type.id in ("array", "list") else "::VARCHAR"


def _is_portable(member_type: Any) -> bool:
    """Whether a nested value of this type is unchanged in Arrow, and can be written as Parquet."""
    if member_type.id not in _NESTED_TYPES:
        return member_type.id not in {*_NUMERIC_TYPES, *_TEXT_TYPES, "interval"}
    # An array lists its size among its children.
    children = [child for _, child in member_type.children if not isinstance(child, int)]
    return bool(children) and all(map(_is_portable, children))
