"""A table or a query in SQLite, DuckDB or PostgreSQL, read in batches and never written to.

Only its own driver may open a database file: closing any other descriptor of the file releases
all of this process's POSIX locks on it, and another connection can then lose committed rows.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from ....core.errors import RulemillError, format_choices_hint, format_names, quote_text
from ....data.parsing.scalars import to_text
from ....data.raw_table import RawTable
from ..batches import BATCH_ROWS, Batches, Spool
from ..layout import build_raw_table
from ..request import ReaderOptions
from ..servers import DatabaseServer, Source
from .column_types import choose_column_types, convert_column
from .connection import Connection
from .postgresql_driver import connect_postgresql
from .sqlite_driver import connect_sqlite, is_sqlite


def read_database(source: Source, options: ReaderOptions) -> RawTable:
    tables = list(_fetch_tables(source, options, BATCH_ROWS))
    # Only `predict` writes columns out, and it reads batches. So decimals are not needed here.
    return _build_raw_table(source, tables, choose_column_types(tables, as_decimal=False), 0)


def read_database_batches(
    source: Source, options: ReaderOptions, batch_size: int
) -> Batches[RawTable]:
    """Run the query once, and spool its rows to a temporary file."""
    tables = Spool(_fetch_tables(source, options, batch_size))
    types = choose_column_types(tables, as_decimal=True)

    def iterate_batches() -> Iterator[RawTable]:
        first_row = 0
        for table in tables:
            yield _build_raw_table(source, [table], types, first_row)
            first_row += len(table)

    return Batches(iterate_batches)


def _build_raw_table(
    source: Source, tables: list[Any], types: list[Any], first_row: int
) -> RawTable:
    columns = [
        (to_text(name), convert_column([table.column(index) for table in tables], types[index]))
        for index, name in enumerate(tables[0].column_names)
    ]
    row_count = sum(map(len, tables))
    name = source.name if isinstance(source, DatabaseServer) else str(source)
    return build_raw_table(
        name, columns, row_count, range(first_row + 1, first_row + 1 + row_count)
    )


def _fetch_tables(source: Source, options: ReaderOptions, batch_size: int) -> Iterator[Any]:
    with _connect_database(source) as connection:
        query = options.query or f"SELECT * FROM {_find_table(source, connection, options.table)}"
        for table in connection.fetch_tables(query, batch_size):
            if not table.num_columns:
                raise RulemillError(f"{source}: the query returns no columns")
            yield table


def _find_table(source: Source, connection: Connection, requested: str | None) -> str:
    """Return the quoted, qualified name of the `requested` table, or of the only table."""
    short_names: dict[str, str] = {}
    names: dict[str, str] = {}
    for table in connection.fetch_tables(connection.tables_query, BATCH_ROWS):
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        for catalog, schema, name, in_current_schema in rows:
            segments = [catalog, schema, name] if catalog else [schema, name]
            identifier = ".".join('"' + segment.replace('"', '""') + '"' for segment in segments)
            short_names[name if in_current_schema else f"{schema}.{name}"] = identifier
            names[".".join(segments)] = names[f"{schema}.{name}"] = identifier
            if catalog and in_current_schema:
                names.setdefault(f"{catalog}.{name}", identifier)
    if requested is None and len(short_names) != 1:
        available = f"It has {format_names(short_names)}" if short_names else "It has no table"
        raise RulemillError(
            f"{source}: give the `table` to read (--table), or a `query`. {available}."
        )
    names |= short_names
    requested = requested or next(iter(short_names))
    matches = {names[name] for name in names if name.lower() == requested.lower()}
    if requested not in names and len(matches) != 1:
        raise RulemillError(
            f"{source}: there is no table {quote_text(requested)}. "
            f"{format_choices_hint(requested, short_names)}"
        )
    return names.get(requested) or matches.pop()


def _connect_database(source: Source) -> AbstractContextManager[Connection]:
    if isinstance(source, DatabaseServer):
        return connect_postgresql(source)
    source.stat()  # the drivers' errors for a missing file do not name the cause
    # SQLite must not probe a file that DuckDB has locked. DuckDB is slow to import.
    if "duckdb" in sys.modules or not is_sqlite(source):
        from .duckdb_driver import connect_duckdb, is_open_in_process

        if is_open_in_process(source) or not is_sqlite(source):
            return connect_duckdb(source)
    return connect_sqlite(source)
