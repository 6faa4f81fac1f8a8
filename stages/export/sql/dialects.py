"""Each database's differences from standard SQL, and the registry of dialects by name."""

from collections.abc import Sequence

from ....model.core.errors import format_exact_number
from ....model.data.parsing.scalars import SPACES
from .date_functions import (
    BIGQUERY_DATES,
    DUCKDB_DATES,
    MYSQL_DATES,
    MYSQL_JSON,
    MYSQL_TYPE,
    POSTGRESQL_DATES,
    SNOWFLAKE_DATES,
    SQL_SERVER_DATES,
)
from .dialect import ASCII_LOWER, Dialect, TableSchema
from .language import TAG_CLOSE, TAG_OPEN
from .sqlite import SQLite
from .wildcards import ExpressionStep, WildcardDialect

_ESCAPED_STRING_PATTERN = r"'(?:\\.|[^'\\])*'"


def _quote_with_escapes(text: str, quote: str) -> str:
    """Enclose `text` in `quote`, for a database that has backslash escapes."""
    text = text.replace("\\", "\\\\").replace(quote, "\\" + quote)
    characters = (c if c.isprintable() or ord(c) > 0xFFFF else f"\\u{ord(c):04x}" for c in text)
    return quote + "".join(characters) + quote


class DuckDB(Dialect):
    title = "DuckDB"
    dates = DUCKDB_DATES
    regex_match_template = "REGEXP_MATCHES({0}, {1})"
    regex_replace_template = "REGEXP_REPLACE({0}, {1}, {2}, 'g')"
    as_text = (
        "CASE WHEN REGEXP_MATCHES(TYPEOF({0}), '^(FLOAT|DOUBLE|DECIMAL)') "
        "THEN REGEXP_REPLACE(CAST({0} AS VARCHAR), '^-?nan$|[.]0+$', '') "
        'ELSE CAST({0} AS VARCHAR) END COLLATE "binary"'
    )
    number_as_text = 'CAST({0} AS VARCHAR) COLLATE "binary"'
    is_number = "REGEXP_MATCHES(TYPEOF({0}), '^(FLOAT|DOUBLE|DECIMAL|[A-Z]*INT(EGER)?$)')"
    is_boolean = "TYPEOF({0}) = 'BOOLEAN'"
    nan_to_null = "NULLIF({0}, 'NaN')"
    is_array = "TYPEOF({0}) LIKE '%]'"
    infinity = "CAST('inf' AS DOUBLE)"
    error_template = "ERROR({0})"

    def normalize_identifier(self, text: str) -> object:
        return text.translate(ASCII_LOWER)


class PostgreSQL(Dialect):
    title = "PostgreSQL"
    dates = POSTGRESQL_DATES
    to_double = "CAST({0} AS DOUBLE PRECISION)".format
    regex_match_template = "{0} ~ {1}"
    regex_replace_template = "REGEXP_REPLACE({0}, {1}, {2}, 'g')"
    position_template = "STRPOS({0}, {1})"
    trim_template = "BTRIM({0}, {1})"
    optimization_fence = "OFFSET 0"
    as_text = (
        "CASE WHEN CAST(PG_TYPEOF({0}) AS TEXT) IN ('real', 'double precision', 'numeric') "
        "THEN REGEXP_REPLACE(CAST({0} AS TEXT) COLLATE \"C\", '^NaN$|[.]0+$', '') "
        'ELSE CAST({0} AS TEXT) COLLATE "C" END'
    )
    number_as_text = 'CAST({0} AS TEXT) COLLATE "C"'
    is_number = (
        "CAST(PG_TYPEOF({0}) AS TEXT) "
        "IN ('smallint', 'integer', 'bigint', 'real', 'double precision', 'numeric')"
    )
    is_boolean = "CAST(PG_TYPEOF({0}) AS TEXT) = 'boolean'"
    # Cast through text, because a boolean has no cast to a double.
    as_double = (
        "CASE WHEN CAST(PG_TYPEOF({0}) AS TEXT) = 'real' THEN CAST(CAST({0} AS TEXT) AS REAL) "
        "ELSE CAST(CAST({0} AS TEXT) AS DOUBLE PRECISION) END"
    )
    nan_to_null = "NULLIF({0}, 'NaN')"
    is_array = "RIGHT(CAST(PG_TYPEOF({0}) AS TEXT), 2) = '[]'"
    infinity = "CAST('Infinity' AS DOUBLE PRECISION)"
    error_template = "CAST(CAST({0} AS INTEGER) AS TEXT)"

    def normalize_identifier(self, text: str) -> object:
        return text.encode()[:63].decode(errors="ignore")

    def format_string(self, text: str) -> str:
        # An E string does not depend on the setting standard_conforming_strings.
        if text.isprintable() and "\\" not in text:
            return self._quote_printable(text)
        return "E'" + _quote_with_escapes(text, "\0")[1:-1].replace("'", "''") + "'"

    def format_float(self, value: float) -> str:
        return format_exact_number(value)


_MYSQL_TEXT = "CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_0900_bin"


class MySQL(Dialect):
    title = "MySQL"
    dates = MYSQL_DATES
    to_integer = "CAST({0} AS SIGNED)"
    to_text = "CAST({0} AS CHAR)"
    strip_leading_digits = "REGEXP_REPLACE({0}, '^[0-9]+', '')"
    quoted_token_pattern = "'[^']*'|`[^`]*`"
    length = "CHAR_LENGTH({0})".format
    row_keyword = "ROW"
    identifier_quotes = "``"
    backreference_prefix = "$"
    optimization_fence = "LIMIT 1"
    as_text = (
        f"CASE {MYSQL_TYPE} WHEN 'NULL' THEN NULL "
        f"WHEN 'STRING' THEN CAST(JSON_UNQUOTE({MYSQL_JSON}) AS {_MYSQL_TEXT} "
        f"WHEN 'BIT' THEN CAST(CAST({{0}} AS UNSIGNED) AS {_MYSQL_TEXT} "
        f"ELSE REGEXP_REPLACE(CAST({{0}} AS {_MYSQL_TEXT}, "
        f"IF({MYSQL_TYPE} IN ('DECIMAL', 'DOUBLE'), '[.]0+$', '^$'), '') END"
    )
    is_number = f"{MYSQL_TYPE} IN ('INTEGER', 'UNSIGNED INTEGER', 'DECIMAL', 'DOUBLE', 'BIT')"
    is_boolean = f"{MYSQL_TYPE} = 'BOOLEAN'"
    is_array = f"{MYSQL_TYPE} IN ('ARRAY', 'OBJECT')"
    # A failed cast only warns. UUID_TO_BIN raises "Incorrect string value: ..." with its argument.
    error_template = f"CAST(UUID_TO_BIN({{0}}) AS {_MYSQL_TEXT}"

    def format_string(self, text: str) -> str:
        # Hexadecimal means the same whether or not NO_BACKSLASH_ESCAPES is set.
        if not text.isprintable() or "\\" in text:
            return f"_utf8mb4 X'{text.encode().hex()}'"
        return ("" if text.isascii() else "_utf8mb4") + self._quote_printable(text)

    def concatenate(self, values: Sequence[str]) -> str:
        return f"CONCAT({', '.join(values)})"

    def trim_spaces(self, value: str) -> str:
        return self.replace_regex(value, rf"^[{SPACES}]+|[{SPACES}]+\z", "")


class SQLServer(WildcardDialect):
    title = "SQL Server"
    dates = SQL_SERVER_DATES
    to_text = "CAST({0} AS NVARCHAR(MAX))"
    strip_leading_digits = "SUBSTRING({0}, PATINDEX('%[^0-9]%', {0} + '$'), 99)"
    quoted_token_pattern = r"'[^']*'|\[(?:\]\]|[^\]])*\]"
    # CROSS APPLY is inlined at each reference, and an expression may have 65,535 identifiers and
    # constants. An aggregate over two rows is not inlined. The filter avoids a warning about NULL.
    materialize = "(SELECT MAX(v) FROM (VALUES ({0}), (NULL)) AS once (v) WHERE v IS NOT NULL)"
    concat_operator = "+"
    length = "LEN({0})".format
    substring = "SUBSTRING({0}, {1}, {2})".format
    to_double = "CAST({0} AS FLOAT)".format
    position_template = "CHARINDEX({1}, {0})"
    trim_template = "TRIM({1} FROM {0})"
    identifier_quotes = "[]"
    char_function = "NCHAR"
    lateral_join = ("CROSS APPLY (SELECT", ")")
    as_text = "CAST({0} AS NVARCHAR(MAX)) COLLATE Latin1_General_100_BIN2"
    # COALESCE gives '00' the column's type, and only text keeps both zeros. A BIT allows no `+`.
    is_number = "CAST(COALESCE(NULLIF({0}, {0}), '00') AS NVARCHAR(MAX)) <> '00'"
    is_text_zero_padded = True
    error_template = "CAST(CAST({0} AS INT) AS NVARCHAR(MAX))"

    def _quote_printable(self, text: str) -> str:
        return "N" + super()._quote_printable(text)

    def delimit_tag_list(self, value: str, separator_text: str) -> str:
        split = self.replace_text(value, separator_text, TAG_OPEN)
        item = self.delimit_tag(self.trim_spaces("item.value"))
        return (
            f"(SELECT STRING_AGG({item}, N'') WITHIN GROUP (ORDER BY item.ordinal) "
            f"FROM STRING_SPLIT({split}, {self.format_string(TAG_OPEN)}, 1) AS item)"
        )

    def has_matching_segment(self, value: str, predicate: ExpressionStep) -> str:
        segments = f"STRING_SPLIT({value}, {self.format_string(TAG_CLOSE)}) AS item"
        return f"EXISTS (SELECT 1 FROM {segments} WHERE {predicate('item.value')})"

    def is_like(self, value: str, pattern: str) -> str:
        return f"{value} LIKE {self.format_string(pattern.replace('*', '%').replace('?', '_'))}"

    def is_numeral(self, value: str) -> str:
        # A cast converts empty text or a lone sign to 0, and accepts `d` as an exponent marker.
        return f"{self.is_like(value, '*[0-9]*')} AND NOT {self.is_like(value, '*[^0-9.eE+-]*')}"

    def apply_steps(self, value: str, steps: Sequence[ExpressionStep]) -> str:
        values = [value, *(step(f"step{i}.v") for i, step in enumerate(steps))]
        tables = [f"(SELECT {value} AS v) AS step{i}" for i, value in enumerate(values[:-1])]
        return f"(SELECT {values[-1]} FROM {' CROSS APPLY '.join(tables)})"


class BigQuery(Dialect):
    title = "BigQuery"
    dates = BIGQUERY_DATES
    to_text = "CAST({0} AS STRING)"
    quoted_token_pattern = _ESCAPED_STRING_PATTERN + "|" + _ESCAPED_STRING_PATTERN.replace("'", "`")
    to_double = "CAST({0} AS FLOAT64)".format
    regex_match_template = "REGEXP_CONTAINS({0}, {1})"
    position_template = "STRPOS({0}, {1})"
    lateral_join = ("CROSS JOIN UNNEST([STRUCT(", ")])")
    as_text = "COLLATE(CAST({0} AS STRING), '')"
    is_number = "TYPEOF({0}) IN ('INT64', 'NUMERIC', 'BIGNUMERIC', 'FLOAT64')"
    is_boolean = "TYPEOF({0}) = 'BOOL'"
    # Cast through text, because a BOOL has no cast to FLOAT64.
    as_double = "CAST(CAST({0} AS STRING) AS FLOAT64)"
    nan_to_null = "IF(IS_NAN({0}), NULL, {0})"
    infinity = "CAST('inf' AS FLOAT64)"
    error_template = "ERROR({0})"

    def quote_identifier(self, text: str) -> str:
        return _quote_with_escapes(text, "`")

    def format_string(self, text: str) -> str:
        return _quote_with_escapes(text, "'")

    def format_lookup_table(
        self, schema: TableSchema, rows: Sequence[Sequence[str]]
    ) -> tuple[str, str, str]:
        types = {int: "INT64", str: "STRING", float: "FLOAT64"}
        fields = ", ".join(f"{name} {types[value_type]}" for name, value_type in schema.items())
        prefix = f"(SELECT * FROM UNNEST(ARRAY<STRUCT<{fields}>>["
        return prefix, self.format_rows(rows), "])) AS outcome"


class Snowflake(Dialect):
    title = "Snowflake"
    dates = SNOWFLAKE_DATES
    quoted_token_pattern = _ESCAPED_STRING_PATTERN + '|"[^"]*"'
    regex_match_template = "REGEXP_INSTR({0}, {1}) > 0"  # its REGEXP_LIKE must match the whole text
    position_template = "CHARINDEX({1}, {0})"
    # Snowflake may reject a lateral join on the left side of a LEFT JOIN.
    lateral_join, uses_subqueries = None, True
    as_text = "COLLATE(CAST({0} AS VARCHAR), '')"
    is_number = "TYPEOF(TO_VARIANT({0})) IN ('INTEGER', 'DECIMAL', 'DOUBLE')"
    is_boolean = "TYPEOF(TO_VARIANT({0})) = 'BOOLEAN'"
    as_double = "CAST(TO_VARIANT({0}) AS DOUBLE)"
    is_text_exact, is_text_zero_padded = False, True
    nan_to_null = "NULLIF({0}, 'NaN')"
    infinity = "CAST('inf' AS DOUBLE)"
    error_template = "CAST(CAST({0} AS INTEGER) AS VARCHAR)"

    def normalize_identifier(self, text: str) -> object:
        return text

    def format_string(self, text: str) -> str:
        return _quote_with_escapes(text, "'")

    def has_substring(self, value: str, text: str) -> str:
        return f"CONTAINS({value}, {self.format_string(text)})"


DIALECTS: dict[str, Dialect] = {
    dialect.title.replace(" ", "").lower(): dialect()
    for dialect in (SQLite, DuckDB, PostgreSQL, MySQL, SQLServer, BigQuery, Snowflake)
}
