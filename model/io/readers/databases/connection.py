"""The interface that each database driver implements, and the code that drivers share."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from ....core.errors import RulemillError
from ..servers import DatabaseServer, Source

NUMERIC_TEXT = pa.opaque(pa.large_string(), "numeric", "rulemill")
"""Arbitrary-precision numbers, as the digits that the database prints."""

_SQL_TOKEN = re.compile(
    r"""(?P<ignored> \s+ | ; | --[^\r\n]* | /\*.*?\*/ )
    | [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | (?P<tag>\$\w*\$).*?(?P=tag) | \w[\w$]* | .""",
    re.VERBOSE | re.DOTALL,
)


class Connection(NamedTuple):
    fetch_tables: Callable[[str, int], Iterator[Any]]
    """Runs a query, and yields at least one Arrow table of about the given row count."""
    tables_query: str
    """Selects each table's catalog (or NULL), schema, name, and whether the schema is current."""


@contextmanager
def wrap_driver_errors(source: Source, *error_types: type[BaseException]) -> Iterator[None]:
    """Raise `error_types`, and Arrow and OS errors, as a `RulemillError` without secrets."""
    try:
        yield
    except (*error_types, pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).partition("\nLINE ")[0].split())
        for secret in source.secrets.values() if isinstance(source, DatabaseServer) else ():
            reason = reason.replace(secret, "…") if secret else reason
        raise RulemillError(f"{source}: cannot read it: {reason}") from None


def strip_terminator(query: str) -> str:
    """Remove trailing semicolons and comments, so that `query` can be a subquery."""
    ends = (token.end() for token in _SQL_TOKEN.finditer(query) if not token["ignored"])
    return query[: max(ends, default=0)]


def _set_utc_zone(column: Any) -> Any:
    """Label a zoned timestamp `column` as UTC.

    A `timestamptz` stores no zone. DuckDB assigns the machine's, which must not affect the result.
    """
    has_zone = pa.types.is_timestamp(column.type) and column.type.tz
    return column.cast(pa.timestamp(column.type.unit, "UTC")) if has_zone else column


def iterate_tables(reader: Any, names: list[str], is_numeric_text: list[bool]) -> Iterator[Any]:
    """Yield the batches of an Arrow `reader` as tables; one empty table if it has none."""

    def build_table(batch: Any) -> Any:
        columns = [
            column.cast(pa.large_string()).cast(NUMERIC_TEXT) if is_numeric else column
            for column, is_numeric in zip(batch.columns, is_numeric_text, strict=True)
        ]
        return pa.table(list(map(_set_utc_zone, columns)), names)

    is_empty = True
    for batch in reader:
        is_empty = False
        yield build_table(batch)
    if is_empty:
        yield build_table(reader.schema.empty_table())
