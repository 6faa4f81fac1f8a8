"""Reads from a PostgreSQL server, in a read-only transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from ....core.errors import RulemillError
from ..servers import DatabaseServer
from .connection import Connection, iterate_tables, strip_terminator, wrap_driver_errors

_DEFAULT_PARAMETERS = {"application_name": "rulemill", "connect_timeout": "5"}
_TABLES_QUERY = """
    SELECT current_database(), table_schema, table_name, table_schema = current_schema() FROM (
        SELECT table_schema, table_name FROM information_schema.tables
        UNION SELECT schemaname, matviewname FROM pg_matviews
    ) AS tables WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 2, 3"""
_NUMERIC_TYPES = ("numeric", "money")
# By base type. The driver gives money in cents, timetz as bytes, and object identifiers as int32.
_CASTS = dict.fromkeys(_NUMERIC_TYPES, "NULLIF({}::numeric, 'NaN')::text") | {
    "time with time zone": "({} AT TIME ZONE 'UTC')::time",
    "oid": "{}::bigint",
    "oid[]": "{}::bigint[]",
    "record": "{}::text",
    "record[]": "{}::text[]",
    "regproc": "{}::text",
    "regproc[]": "{}::text[]",
    "bigint[]": "{}",
    "money[]": "{}::numeric[]::text[]",
}


@contextmanager
def connect_postgresql(server: DatabaseServer) -> Iterator[Connection]:
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise RulemillError(
            f"{server}: reading PostgreSQL needs its driver: pip install 'rulemill[postgresql]'"
        ) from None

    def fetch_tables(query: str, batch_size: int) -> Iterator[Any]:
        # As a subquery it can be nothing but one SELECT.
        source = f"({strip_terminator(query)}) AS source"
        cursor.execute(f"SELECT * FROM {source} LIMIT 0")
        schema = cursor.fetch_arrow_table().schema
        aliases = [f"c{index}" for index in range(len(schema))]
        source += f"({', '.join(aliases)})"
        # COALESCE with an untyped NULL resolves a domain to its base type.
        base_types = ", ".join(f"pg_typeof(COALESCE({alias}, NULL))::text" for alias in aliases)
        cursor.execute(
            f"SELECT ARRAY[{base_types}] "
            f"FROM (SELECT 1) AS one LEFT JOIN (SELECT * FROM {source} LIMIT 0) AS empty ON true"
        )
        type_names = cursor.fetch_arrow_table()[0][0].as_py()
        casts = (
            _choose_cast(type_name, arrow_type).format(alias)
            for alias, type_name, arrow_type in zip(aliases, type_names, schema.types, strict=True)
        )
        cursor.execute(f"SELECT {', '.join(casts)} FROM {source}")
        is_numeric = [type_name in _NUMERIC_TYPES for type_name in type_names]
        return iterate_tables(cursor.fetch_record_batch(), schema.names, is_numeric)

    # The driver decodes all text as UTF-8.
    url = server.build_url(_DEFAULT_PARAMETERS, {"client_encoding": "UTF8"})
    with (
        wrap_driver_errors(server, dbapi.Error),
        dbapi.connect(url) as database,
        database.cursor() as cursor,
    ):
        cursor.execute("SET TRANSACTION READ ONLY")
        yield Connection(fetch_tables, _TABLES_QUERY)


def _choose_cast(type_name: str, arrow_type: Any) -> str:
    """Return a template of the expression to select. A type that Arrow lacks becomes text."""
    if type_name in _CASTS:
        return _CASTS[type_name]
    if pa.types.is_list(arrow_type):
        return "{}" if _is_portable(arrow_type) else "{}::text[]"
    is_lossy_struct = pa.types.is_struct(arrow_type) and not _is_portable(arrow_type)
    return "{}::text" if is_lossy_struct or isinstance(arrow_type, pa.OpaqueType) else "{}"


def _is_portable(member_type: Any) -> bool:
    """Whether a nested value of this type is unchanged in Arrow, and can be written as Parquet."""
    if pa.types.is_nested(member_type):
        fields = map(member_type.field, range(member_type.num_fields))
        return all(_is_portable(field.type) for field in fields)
    # An int64 may be money in cents.
    is_lossy = member_type in (pa.int64(), pa.binary(), pa.month_day_nano_interval())
    return not is_lossy and not isinstance(member_type, pa.BaseExtensionType)
