"""Each database's functions for dates and times. None depends on a session setting."""

from dataclasses import dataclass

# The years 1 to 9999, as seconds since 1970. `predict` reads any other typed value as missing.
MIN_SECONDS, MAX_SECONDS = -62_135_596_800, 253_402_300_799


@dataclass(frozen=True, kw_only=True)
class DateFunctions:
    """Templates for `str.format`, whose defaults are standard SQL.

    A timestamp is of the type that has no time zone, and has no fraction of a second.
    """

    literal: str = "TIMESTAMP '{0}'"
    time_literal: str = "TIME '{0}'"
    from_text: str = "CAST({0} AS TIMESTAMP)"
    """A timestamp from valid text of the form `YYYY-MM-DD HH:MM:SS`."""
    try_from_text: str = ""
    """Like `from_text`, but NULL for invalid text. If empty, regular expressions validate it."""
    from_typed: tuple[tuple[str, str], ...] = ()
    """CASE branches that convert a typed column to a timestamp, in UTC if it has a time zone."""
    coerces_text: bool = True
    """Whether `from_typed` compiles for a text column, which must then fail at run time."""
    from_typed_time: str = ""
    """A TIME column without its fraction, if `from_typed` does not accept one."""
    to_local: str = "{utc}"
    """The clock time of the typed column {0} by its stored offset. {utc} is its value in UTC."""
    is_zoned: str = ""
    """Whether a typed column holds instants without an offset, which `to_zone` must convert."""
    to_zone: str = "(({0} AT TIME ZONE 'UTC') AT TIME ZONE {1})"
    """From UTC to the clock time of a named time zone."""
    as_text: str = ""
    """A column of any type as text, in ISO 8601 if typed. `{text}` is the dialect's `as_text`."""
    from_seconds: str
    """A timestamp from a double that holds whole seconds since 1970."""
    to_time: str = "CAST({0} AS TIME)"
    add_seconds: str = "({0} + {1} * INTERVAL '1 second')"
    seconds_between: str
    """The number of seconds from {0} to {1}."""
    hour: str = "EXTRACT(HOUR FROM {0})"
    month: str = "EXTRACT(MONTH FROM {0})"
    weekday: str = "EXTRACT(DOW FROM {0})"
    """From 0 for Sunday to 6 for Saturday."""


# SQLite has no date type: its timestamp is the text that DATETIME returns.
SQLITE_DATES = DateFunctions(
    literal="'{0}'",
    time_literal="'{0}'",
    from_text="{0}",
    # Adding 0 days normalizes 30 February to a day in March, which differs from the input.
    try_from_text="CASE WHEN DATETIME({0}, '+0 days') = {0} AND {0} > '0001' THEN {0} END",
    from_seconds="DATETIME({0}, 'unixepoch')",
    to_time="TIME({0})",
    add_seconds="DATETIME({0}, {1} || ' seconds')",
    seconds_between="UNIXEPOCH({1}) - UNIXEPOCH({0})",
    hour="CAST(STRFTIME('%H', {0}) AS INTEGER)",
    month="CAST(STRFTIME('%m', {0}) AS INTEGER)",
    weekday="CAST(STRFTIME('%w', {0}) AS INTEGER)",
)

DUCKDB_DATES = DateFunctions(
    from_typed=(
        (
            f"EPOCH_US({{0}}) BETWEEN {MIN_SECONDS}000000 AND {MAX_SECONDS}999999",
            "DATE_TRUNC('second', MAKE_TIMESTAMP(EPOCH_US({0})))",
        ),
    ),
    coerces_text=False,
    is_zoned="TYPEOF({0}) LIKE '%ZONE'",
    as_text=(
        "CASE WHEN NOT REGEXP_MATCHES(TYPEOF({0}), '^(DATE|TIMESTAMP)') THEN {text} "
        "ELSE REGEXP_REPLACE(CASE WHEN TYPEOF({0}) LIKE '%ZONE' "
        "THEN MAKE_TIMESTAMP(EPOCH_US(CAST({0} AS TIMESTAMPTZ))) || '+00:00' "
        "ELSE CAST({0} AS VARCHAR) END, '^(-?infinity|[0-9]{{5}}|.*BC).*', '') END"
    ),
    from_seconds="MAKE_TIMESTAMP(CAST({0} AS BIGINT) * 1000000)",
    seconds_between="DATE_DIFF('second', {0}, {1})",
)

# COALESCE resolves a domain to its base type. JSON has ISO 8601 under any DateStyle.
_POSTGRESQL_TYPE = "CAST(PG_TYPEOF(COALESCE({0}, NULL)) AS TEXT)"
POSTGRESQL_DATES = DateFunctions(
    from_typed=(
        (
            f"FLOOR(EXTRACT(EPOCH FROM {{0}})) BETWEEN {MIN_SECONDS} AND {MAX_SECONDS}",
            "TO_TIMESTAMP(FLOOR(EXTRACT(EPOCH FROM {0}))) AT TIME ZONE 'UTC'",
        ),
    ),
    coerces_text=False,
    is_zoned=f"{_POSTGRESQL_TYPE} LIKE '%with time zone'",
    as_text=(
        f"CASE WHEN {_POSTGRESQL_TYPE} !~ '^(date$|timestamp )' THEN {{text}} "
        f"ELSE REGEXP_REPLACE(TRANSLATE(CASE WHEN {_POSTGRESQL_TYPE} LIKE '%with time zone' "
        "THEN TO_JSON(CAST(TO_JSON({0}) #>> '{{}}' AS TIMESTAMPTZ) AT TIME ZONE 'UTC') "
        "|| '+00:00' ELSE TO_JSON({0}) || '' END COLLATE \"C\", 'T\"', ' '), "
        "'^(-?infinity|[0-9]{{5}}|.*BC).*', '') END"
    ),
    from_seconds="TO_TIMESTAMP({0}) AT TIME ZONE 'UTC'",
    seconds_between="EXTRACT(EPOCH FROM {1} - {0})",
)

# MySQL has no TYPEOF, but a value keeps its type in JSON. NULL and JSON's null are both 'NULL'.
MYSQL_JSON = "JSON_EXTRACT(JSON_ARRAY({0}), '$[0]')"
MYSQL_TYPE = f"JSON_TYPE({MYSQL_JSON})"
# A TIMESTAMP is displayed in the session's zone, but UNIX_TIMESTAMP returns the stored value.
_MYSQL_UTC = (
    "TIMESTAMPADD(SECOND, NULLIF(FLOOR(UNIX_TIMESTAMP({0})), 0), TIMESTAMP '1970-01-01 00:00:00')"
)
MYSQL_DATES = DateFunctions(
    from_text="CAST({0} AS DATETIME)",
    from_typed=(
        (f"{MYSQL_TYPE} = 'TIMESTAMP'", _MYSQL_UTC),
        (f"{MYSQL_TYPE} IN ('DATE', 'DATETIME')", "CAST(LEFT({0}, 19) AS DATETIME)"),
    ),
    from_typed_time="CAST(TIME_FORMAT({0}, '%T') AS TIME)",
    is_zoned=f"{MYSQL_TYPE} = 'TIMESTAMP'",
    to_zone="CONVERT_TZ({0}, '+00:00', {1})",
    as_text=(
        f"CASE WHEN {MYSQL_TYPE} = 'TIMESTAMP' THEN CONCAT({_MYSQL_UTC}, '+00:00') "
        "ELSE {text} END"
    ),
    from_seconds="TIMESTAMPADD(SECOND, CAST({0} AS SIGNED), TIMESTAMP '1970-01-01 00:00:00')",
    add_seconds="TIMESTAMPADD(SECOND, {1}, {0})",
    seconds_between="TIMESTAMPDIFF(SECOND, {0}, {1})",
    weekday="DAYOFWEEK({0}) - 1",
)

# Style 120 is `YYYY-MM-DD HH:MM:SS`. It drops a fraction, which a cast to DATETIME2(0) rounds.
SQL_SERVER_DATES = DateFunctions(
    literal="CONVERT(DATETIME2(0), '{0}', 120)",
    time_literal="CAST('{0}' AS TIME(0))",
    from_text="CONVERT(DATETIME2(0), {0}, 120)",
    try_from_text=(
        "CASE WHEN CONVERT(CHAR(19), TRY_CONVERT(DATETIME2(0), {0}, 120), 120) = {0} "
        "THEN TRY_CONVERT(DATETIME2(0), {0}, 120) END"
    ),
    from_typed=(
        (
            "CAST(SQL_VARIANT_PROPERTY({0}, 'BaseType') AS VARCHAR(20)) LIKE '%date%'",
            "CONVERT(DATETIME2(0), "
            "CONVERT(CHAR(19), SWITCHOFFSET(CAST({0} AS DATETIMEOFFSET), 0), 120), 120)",
        ),
    ),
    from_typed_time="CAST(CONVERT(CHAR(8), {0}, 108) AS TIME(0))",
    to_local="DATEADD(MINUTE, DATEPART(TZOFFSET, CAST({0} AS DATETIMEOFFSET)), {utc})",
    as_text="CONVERT(NVARCHAR(MAX), {0}, 121) COLLATE Latin1_General_100_BIN2",
    from_seconds=(  # DATEADD takes a 32-bit integer
        "DATEADD(SECOND, {0} - 86400 * FLOOR({0} / 86400), "
        "DATEADD(DAY, FLOOR({0} / 86400), CAST('19700101' AS DATETIME2(0))))"
    ),
    add_seconds="DATEADD(SECOND, {1}, {0})",
    seconds_between="DATEDIFF_BIG(SECOND, {0}, {1})",
    hour="DATEPART(HOUR, {0})",
    month="MONTH({0})",
    # DATEPART(WEEKDAY) depends on DATEFIRST. 0001-01-01 was a Monday.
    weekday="(DATEDIFF(DAY, CAST('00010101' AS DATE), {0}) + 1) % 7",
)

BIGQUERY_DATES = DateFunctions(
    literal="DATETIME '{0}'",
    from_text="CAST({0} AS DATETIME)",
    from_typed=(
        (
            "TYPEOF({0}) = 'TIMESTAMP'",
            "DATETIME_TRUNC(DATETIME(CAST({0} AS TIMESTAMP), 'UTC'), SECOND)",
        ),
        ("TYPEOF({0}) IN ('DATE', 'DATETIME')", "DATETIME_TRUNC(CAST({0} AS DATETIME), SECOND)"),
    ),
    from_typed_time="TIME_TRUNC({0}, SECOND)",
    is_zoned="TYPEOF({0}) = 'TIMESTAMP'",
    to_zone="DATETIME(TIMESTAMP({0}, 'UTC'), {1})",
    as_text=(
        "CASE WHEN TYPEOF({0}) = 'TIMESTAMP' "
        "THEN STRING(CAST(CAST({0} AS STRING) AS TIMESTAMP), 'UTC') ELSE {text} END"
    ),
    from_seconds="DATETIME(TIMESTAMP_SECONDS(CAST({0} AS INT64)), 'UTC')",
    add_seconds="DATETIME_ADD({0}, INTERVAL {1} SECOND)",
    seconds_between="DATETIME_DIFF({1}, {0}, SECOND)",
    weekday="EXTRACT(DAYOFWEEK FROM {0}) - 1",
)

# Every conversion from or to text names its format, since the defaults are session parameters.
_SNOWFLAKE_FORMAT = "YYYY-MM-DD HH24:MI:SS"
SNOWFLAKE_DATES = DateFunctions(
    literal=f"TO_TIMESTAMP_NTZ('{{0}}', '{_SNOWFLAKE_FORMAT}')",
    time_literal="TO_TIME('{0}', 'HH24:MI:SS')",
    from_text=f"TRY_TO_TIMESTAMP_NTZ({{0}}, '{_SNOWFLAKE_FORMAT}')",
    from_typed=(
        (
            "TYPEOF(TO_VARIANT({0})) IN ('TIMESTAMP_LTZ', 'TIMESTAMP_TZ')",
            "DATE_TRUNC('SECOND', CAST(CONVERT_TIMEZONE('UTC', {0}) AS TIMESTAMP_NTZ))",
        ),
        (
            "TYPEOF(TO_VARIANT({0})) IN ('DATE', 'TIMESTAMP_NTZ')",
            "DATE_TRUNC('SECOND', CAST({0} AS TIMESTAMP_NTZ))",
        ),
    ),
    from_typed_time="DATE_TRUNC('SECOND', {0})",
    to_local=(
        "DATE_TRUNC('SECOND', "
        "COALESCE(CAST(AS_TIMESTAMP_TZ(TO_VARIANT({0})) AS TIMESTAMP_NTZ), {utc}))"
    ),
    is_zoned="TYPEOF(TO_VARIANT({0})) = 'TIMESTAMP_LTZ'",
    to_zone="CONVERT_TIMEZONE('UTC', {1}, {0})",
    # Each AS_ function returns NULL for a value of another type.
    as_text=(
        "COALESCE(TO_CHAR(AS_DATE(TO_VARIANT({0})), 'YYYY-MM-DD'), "
        "TO_CHAR(AS_TIME(TO_VARIANT({0})), 'HH24:MI:SS'), "
        f"TO_CHAR(AS_TIMESTAMP_NTZ(TO_VARIANT({{0}})), '{_SNOWFLAKE_FORMAT}'), "
        f"TO_CHAR(AS_TIMESTAMP_TZ(TO_VARIANT({{0}})), '{_SNOWFLAKE_FORMAT}TZH:TZM'), "
        "TO_CHAR(CONVERT_TIMEZONE('UTC', AS_TIMESTAMP_LTZ(TO_VARIANT({0}))), "
        f"'{_SNOWFLAKE_FORMAT}TZH:TZM'), {{text}})"
    ),
    from_seconds="TO_TIMESTAMP_NTZ(CAST({0} AS BIGINT), 0)",
    add_seconds="DATEADD(SECOND, {1}, {0})",
    seconds_between="DATEDIFF(SECOND, {0}, {1})",
    weekday="DAYOFWEEKISO({0}) % 7",  # DAYOFWEEK depends on WEEK_START
)
