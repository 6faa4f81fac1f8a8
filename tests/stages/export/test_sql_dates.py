"""SQL reads typed and text dates as `predict` does, whatever the session's settings."""

import datetime as dt
import re
import sqlite3
from contextlib import closing, suppress
from functools import cache
from random import Random

import engines
import pandas as pd
import pytest
import sqlglot
from engine_assertions import assert_sql_matches, compute_expected_results
from export_cases import build_single_column_rules, make_rows
from formula_models import build_bitmask_model
from rulesets import make_rule_set
from sqlglot import exp

from rulemill.model import Column, Condition, RulemillError, RuleSet
from rulemill.model.data.condition import COMPARISONS
from rulemill.model.data.formulas.derived_columns import build_derived_column
from rulemill.model.data.formulas.parser import parse_formula
from rulemill.model.data.parsing.date_inference import FORMATS
from rulemill.model.data.parsing.dates import CLOCKS, to_seconds
from rulemill.pipeline import run
from rulemill.stages.export.sql.dates import parse_timestamp
from rulemill.stages.export.sql.dialects import DIALECTS, DuckDB
from rulemill.stages.export.sql.query import Sql

# Before 1906, Kolkata's offset from UTC had seconds.
SESSION_SETTINGS = {
    "postgresql": {"DateStyle": "SQL, DMY", "TimeZone": "Asia/Kolkata"},
    "duckdb": {"TimeZone": "Asia/Kolkata"},
    "mysql": {"time_zone": "+05:30"},
    "sqlite": {},
}
COLUMN_TYPES = {
    "naive": {"mysql": "DATETIME(6)", "postgresql": "TIMESTAMP", "duckdb": "TIMESTAMP"},
    "zoned": {"mysql": "TIMESTAMP(6)", "postgresql": "TIMESTAMPTZ", "duckdb": "TIMESTAMPTZ"},
    "date": dict.fromkeys(("mysql", "postgresql", "duckdb"), "DATE"),
    "time": {"mysql": "TIME(6)", "postgresql": "TIME", "duckdb": "TIME"},
}
TIMESTAMPS = ["2024-03-10 23:59:59.75", "2024-10-03 00:00:00", "2024-02-29 20:00:00"]
EXTREME_TIMESTAMPS = ["1900-01-01 00:00:00", "1969-12-31 23:59:59.5", "0001-01-01 00:00:00"]
EXTREME_TIMESTAMPS += ["9999-12-31 23:59:59.999999"]


def query_in_session(database, rules, column_type, values, **options):
    """Insert `values` in UTC, then return the added columns under `SESSION_SETTINGS`."""
    settings = SESSION_SETTINGS[database.dialect]
    for name in settings.keys() - {"DateStyle"}:
        database.execute(f"SET {name} = '{'+00:00' if database.dialect == 'mysql' else 'UTC'}'")
    database.load({"x": column_type}, make_rows(*values))
    query = Sql(dialect=database.dialect, **options).render(rules)
    for name, value in settings.items():
        database.execute(f"SET {name} = '{value}'")
    try:
        outer_query = f"SELECT prediction, points, rules FROM ({query}) AS scored ORDER BY row_id"
        return [tuple(row) for row in database.execute(outer_query).fetchall()]
    finally:
        if "DateStyle" in settings:
            database.execute("RESET DateStyle")


def create_probe_rules(values, **options):
    """Return rules whose points identify each of `values`, and its calendar fields."""
    column = Column(name="x", **{"kind": "date"} | options)
    seconds = [to_seconds(value, "", column.kind == "time", column.in_utc) for value in values]
    conditions = [Condition("x", op, value) for value in seconds for op in ("=", "<")]
    conditions = [condition.mark_sentinel(column.sentinel_codes) for condition in conditions]
    columns, transforms = [column], []
    probes = {
        "hour": [("<", 12.0), ("=", 20.0), ("=", 23.0)],
        "weekday": [("in", None, (name,)) for name in ("Sunday", "Monday", "Thursday")],
        "month": [("in", None, (name,)) for name in ("February", "March", "December")],
    }
    for function in ["hour"] if column.kind == "time" else probes:
        output, transform = build_derived_column(function, parse_formula(f"{function}(x)"), columns)
        columns.append(output)
        transforms.append(transform)
        conditions += (Condition(function, *probe) for probe in probes[function])
    if column.kind == "date":
        output, transform = build_derived_column("utc_hour", parse_formula("hour(utc(x))"), columns)
        columns.append(output)
        transforms.append(transform)
        conditions += (Condition("utc_hour", *probe) for probe in probes["hour"])
    return build_bitmask_model(columns, [*conditions, Condition("x", "missing")], transforms)


@pytest.mark.parametrize("is_typed", [True, False])
@pytest.mark.parametrize("family", COLUMN_TYPES)
def test_typed_columns_ignore_session_settings(database, family, is_typed):
    """With `is_typed` false, the model was trained on text or saved without a source type."""
    has_limited_range = family == "zoned" and database.dialect == "mysql"
    values = TIMESTAMPS + ([] if has_limited_range else EXTREME_TIMESTAMPS)
    substring = {"date": slice(10), "time": slice(11, None)}.get(family, slice(None))
    values = [value[substring] for value in values]
    source_type = family if family in ("date", "time") else "timestamp"
    rules = create_probe_rules(
        values,
        kind="time" if family == "time" else "date",
        source_type=source_type if is_typed else "text",
    )
    column_type = COLUMN_TYPES[family].get(database.dialect, "TEXT")
    actual = query_in_session(database, rules, column_type, [*values, None])
    assert actual == compute_expected_results(rules, make_rows(*values, None))


@pytest.mark.parametrize("source_type", ["timestamp", "text"])
@pytest.mark.parametrize("column_type", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
@pytest.mark.parametrize("database", ["postgresql", "duckdb"], indirect=True)
def test_dates_outside_years_1_to_9999_are_missing(database, column_type, source_type):
    before_christ = "0044-03-15 BC" if database.dialect == "postgresql" else "0044-03-15 (BC)"
    values = ["infinity", "-infinity", "10000-01-01", before_christ]
    rules = create_probe_rules(TIMESTAMPS, source_type=source_type)
    actual = query_in_session(database, rules, column_type, values)
    assert actual == compute_expected_results(rules, make_rows(None)) * len(values)


@pytest.mark.parametrize("kind", ["date", "time"])
@pytest.mark.parametrize("time_zone", ["America/New_York", "-04:00"])
def test_zoned_columns_use_training_time_zone(database, time_zone, kind):
    instants = pd.to_datetime(TIMESTAMPS, format="ISO8601", utc=True)
    values = list(map(str, instants.tz_convert(time_zone)))
    rules = create_probe_rules(values, kind=kind, source_type="timestamp", time_zone=time_zone)
    column_type = COLUMN_TYPES["zoned"].get(database.dialect, "TEXT")
    stored = values if database.dialect == "sqlite" else TIMESTAMPS
    if database.dialect == "mysql" and "/" in time_zone:  # this server has no time zone tables
        with pytest.raises(Exception, match="needs the time zone America/New_York"):
            query_in_session(database, rules, column_type, stored)
    else:
        actual = query_in_session(database, rules, column_type, [*stored, None])
        assert actual == compute_expected_results(rules, make_rows(*values, None))
    # A column without a time zone holds clock times already.
    column_type = COLUMN_TYPES["naive"].get(database.dialect, "TEXT")
    actual = query_in_session(database, rules, column_type, TIMESTAMPS)
    assert actual == compute_expected_results(rules, make_rows(*TIMESTAMPS))


@pytest.mark.parametrize("options", [{}, {"kind": "time"}, {"kind": "time", "in_utc": True}])
def test_text_with_offsets_equals_predict(database, options):
    offsets = ["", "Z", "+02", "-0330", " -00:30", "+14:00", "+05:53:28", "-00:44:30"]
    values = [f"2024-02-29T23:20:00.5{offset}" for offset in offsets]
    rules = create_probe_rules(values, **options)
    assert query_in_session(database, rules, "TEXT", values) == compute_expected_results(
        rules, make_rows(*values)
    )


def test_postgresql_domain_over_timestamptz_ignores_the_session_zone():
    rules = create_probe_rules(TIMESTAMPS)
    with engines.postgresql() as database:
        database.execute("CREATE DOMAIN instant AS TIMESTAMPTZ")
        actual = query_in_session(database, rules, "instant", TIMESTAMPS)
    assert actual == compute_expected_results(rules, make_rows(*TIMESTAMPS))


@pytest.mark.parametrize("source_type", ["date", "text"])
def test_missing_and_map_apply_to_typed_dates(database, source_type):
    options = {"missing": ("9999-12-31", "0000-00-00"), "map": {"1900-01-01": "2024-03-10"}}
    values = ["9999-12-31", "1900-01-01", "2024-03-10", "2024-03-11"]
    rules = create_probe_rules(values, source_type=source_type, **options)
    rows = make_rows(*map(dt.date.fromisoformat, values))
    assert query_in_session(database, rules, "DATE", values) == compute_expected_results(
        rules, rows
    )


@pytest.mark.parametrize("source_type", ["date", "text"])
def test_sentinel_dates_are_missing_except_to_equality(database, source_type):
    values = ["9999-12-31", "0001-01-01", "2024-03-10", "2024-03-11"]
    rules = create_probe_rules(values, source_type=source_type, sentinels=values[:2])
    assert query_in_session(database, rules, "DATE", values) == compute_expected_results(
        rules, make_rows(*values)
    )


def test_fractional_and_out_of_range_thresholds_equal_predict(database):
    values = ["0001-01-01 00:00:00", "1969-12-31 23:59:59", "1970-01-01", "9999-12-31 23:59:59"]
    conditions = [Condition("x", op, t) for t in (-1e12, -0.5, 0.0, 1e12) for op in COMPARISONS]
    rules = build_bitmask_model([Column(name="x", kind="date")], conditions)
    assert_sql_matches(database, rules, make_rows(*values, None), {"x": "TEXT"})


def test_column_types_overrides_the_training_type(database):
    rules = create_probe_rules(TIMESTAMPS, source_type="timestamp")
    actual = query_in_session(database, rules, "TEXT", TIMESTAMPS, column_types={"x": "text"})
    assert actual == compute_expected_results(rules, make_rows(*TIMESTAMPS))
    if database.dialect != "sqlite":
        with pytest.raises(Exception, match=r"(?i)must have a date type|epoch_us|extract"):
            query_in_session(database, rules, "TEXT", ["03/10/2024"])


@pytest.mark.parametrize(
    ("column_types", "message"),
    [({"y": "date"}, 'no column "y"'), ({"x": "time"}, "must be text or number or date or")],
)
def test_invalid_column_types_are_rejected(column_types, message):
    with pytest.raises(RulemillError, match=message):
        Sql(column_types=column_types).render(create_probe_rules(TIMESTAMPS))


@pytest.mark.parametrize("dialect", sorted(DIALECTS.keys() - {"sqlite"}))
def test_typed_dates_are_not_parsed_as_text(dialect):
    typed = Sql(dialect=dialect).render(create_probe_rules(TIMESTAMPS, source_type="timestamp"))
    rules = create_probe_rules(TIMESTAMPS)
    assert Sql(dialect=dialect, column_types={"x": "timestamp"}).render(rules) == typed
    assert "txt." not in typed and "REPLACE" not in typed
    assert DIALECTS[dialect].dates.literal.format("2024-10-03 00:00:00") in typed


@pytest.mark.parametrize("dialect", ["sqlserver", "bigquery", "snowflake"])
@pytest.mark.parametrize(
    "options",
    [
        {"source_type": "timestamp", "time_zone": "Europe/Berlin"},
        {"format": "%d %b %y, %I:%M %p"},
        {"format": "excel"},
        {"kind": "time"},
        {"kind": "time", "source_type": "time"},
    ],
)
def test_dates_parse_in_dialects_without_an_engine(dialect, options):
    text = Sql(dialect=dialect).render(create_probe_rules(TIMESTAMPS, **options))
    query = sqlglot.parse_one(text, read={"sqlserver": "tsql"}.get(dialect, dialect))
    assert query.named_selects[1:] == ["prediction", "points", "rules"]


@pytest.mark.parametrize("source_type", ["timestamp", "text"])
def test_snowflake_layout_with_dates_runs_in_duckdb(monkeypatch, source_type):
    monkeypatch.setattr(DuckDB, "lateral_join", None)
    monkeypatch.setattr(DuckDB, "uses_subqueries", True)
    rules = create_probe_rules(TIMESTAMPS, source_type=source_type)
    with engines.duck() as database:
        actual = database.predict_rows(rules, {"x": "TIMESTAMP"}, make_rows(*TIMESTAMPS))
    assert actual == compute_expected_results(rules, make_rows(*TIMESTAMPS))


def test_load_records_source_types(tmp_path):
    timestamps = pd.date_range("2024-01-01", periods=40, freq="37h")
    frame = pd.DataFrame(
        {
            "naive": timestamps,
            "zoned": timestamps.tz_localize("Asia/Tokyo"),
            "day": timestamps.date,
            "clock": timestamps.time,
            "text": timestamps.strftime("%Y-%m-%d"),
            "amount": timestamps.hour,
            "y": ["a", "b"] * 20,
        }
    )
    frame.to_parquet(tmp_path / "data.parquet")
    frame.to_csv(tmp_path / "data.csv", index=False)
    with engines.duck() as database:
        database.execute(f"ATTACH '{tmp_path}/data.duckdb' AS target")
        database.execute(f"CREATE TABLE target.data AS FROM '{tmp_path}/data.parquet'")
    kinds = dict.fromkeys(["naive", "zoned", "day", "text"], "date") | {"clock": "time"}
    typed = ["timestamp", "timestamp", "date", "time", "text", "number"]
    for extension, source_types in {"parquet": typed, "duckdb": typed, "csv": ["text"] * 6}.items():
        load = {"path": str(tmp_path / f"data.{extension}"), "target": "y", "columns": kinds}
        steps = [{"stage": "load", **load}, {"stage": "split-criterion"}]
        rules = run({"steps": [*steps, {"stage": "leaf-probability"}]})["leaf-probability"]
        rules.save(tmp_path / f"{extension}.json")
        columns = RuleSet.load(tmp_path / f"{extension}.json").columns
        assert [column.source_type for column in columns] == source_types
        assert columns[1].time_zone == ("Asia/Tokyo" if extension == "parquet" else "")


def test_typed_number_column_accepts_plain_text_and_rejects_formatted_text(database):
    rules = build_single_column_rules(
        [("missing",), ("<=", 2.5)], kind="number", source_type="number"
    )
    assert_sql_matches(database, rules, make_rows(2.5, 3.0, float("nan"), None))
    assert_sql_matches(
        database, rules, make_rows(" 2.5", "-1e3", "3.", "", "NA", None), {"x": "TEXT"}
    )
    with pytest.raises(Exception, match="must hold numbers: 1,000"):
        database.predict_rows(rules, {"x": "TEXT"}, make_rows("1,000"))
    assert_sql_matches(
        database, rules, make_rows("1,000"), {"x": "TEXT"}, column_types={"x": "text"}
    )


@pytest.mark.parametrize("text", ["2h 50m", "PT2H", "2d", "2 days 05:00:00", "79:53:00"])
def test_duration_text_fails_query(database, text):
    rules = build_single_column_rules([("<=", 2.5)], kind="number", unit="hours")
    with pytest.raises(Exception, match=f"must hold numbers: {text}"):
        database.predict_rows(rules, {"x": "TEXT"}, make_rows(text))


EXPLICIT_FORMATS = [
    *("%d/%m/%Y, %H:%M", "%d.%m.%Y %H.%M.%S", "%H:%M %d/%m/%Y", "%Y%m%dT%H%M%S", "%Y%m%d%H"),
    *("%m/%d/%Y %I:%M:%S %p UTC", "%d/%m/%Y %H:%M:%S.%f %z", "%Y_%m_%d", "%d.%m.%Y г."),
    *("%Y%m%dT%H%M%S%z", "%Y%m%dT%H%M%S.%f", "%Y%m%dT%H%MZ", "%Y%m", "%d/%m/%Y, %H:%M %z"),
    *("%Y%m%d_%H%M%S", "%Y%m%d-%H%M"),
    *("%d/%m/%Y %I:%M", "%Y-%m-%d %H:%M %p", "%Y-%m-%dT%H:%M:%S", "%d (%b) '%y"),
]


def generate_texts(format, count):
    """Return dates in `format` and in ISO 8601, with and without times and leading zeros."""
    rng, texts = Random(format), []
    for _ in range(count):
        zone = dt.timezone(dt.timedelta(minutes=rng.choice([-570, -30, 0, 345])))
        timestamp = dt.datetime.fromtimestamp(rng.randrange(-(10**7), 3 * 10**9), zone)
        has_time = "%H" in format or "%I" in format
        layout = format + ("" if has_time else rng.choice(["", *(f" {c}" for c in CLOCKS)]))
        if not re.search("%[YmdH]%[mdHM]", format):
            layout = re.sub("%([mdHI])", lambda code: rng.choice(["%", "%-"]) + code[1], layout)
        texts.append(timestamp.strftime(layout) if rng.random() < 0.9 else timestamp.isoformat())
    return texts


def create_equality_rules(column, texts):
    seconds = {column.numeric_handler.parse_number(text, column) for text in texts}
    return make_rule_set([column], [[Condition("x", "=", value)] for value in sorted(seconds)])


@pytest.mark.parametrize("format", [*FORMATS, *EXPLICIT_FORMATS])
def test_text_dates_equal_predict(database, format):
    texts = generate_texts(format, 25)
    rules = create_equality_rules(Column(name="x", kind="date", format=format), texts)
    assert database.predict_rows(
        rules, {"x": "TEXT"}, make_rows(*texts)
    ) == compute_expected_results(rules, make_rows(*texts))


@pytest.mark.parametrize("format", ["%d/%m/%y", "%b-%d"])
@pytest.mark.parametrize("first_year", [1904, 1930, 2000])
def test_first_year_equals_predict(database, format, first_year):
    years = (1903, 1904, 1929, 1930, 1968, 1969, 1999, 2000)
    texts = [dt.date(year, 3, 1 + year % 7).strftime(format) for year in years]
    column = Column(name="x", kind="date", format=format, first_year=first_year)
    rules = create_equality_rules(column, texts)
    assert database.predict_rows(
        rules, {"x": "TEXT"}, make_rows(*texts)
    ) == compute_expected_results(rules, make_rows(*texts))


SERIAL_NUMBERS = {
    "excel": [61, 45_351, 45_351.75, 45_351 + 1 / 3, 25_568.999_999, 2_958_465.999_98],
    "unix": [0, -1, -0.5, 1_709_251_199.999_999, -62_135_596_800, 253_402_300_799],
    "unix_ms": [0, -1, 1_709_251_199_999, -62_135_596_800_000, 253_402_300_799_999],
    "%Y%m%d": [20_240_229, 19_991_231],
}


@pytest.mark.parametrize("source_type", ["number", "text"])
@pytest.mark.parametrize("format", SERIAL_NUMBERS)
def test_numeric_dates_equal_predict(database, format, source_type):
    numbers = SERIAL_NUMBERS[format]
    column = Column(name="x", kind="date", format=format, source_type=source_type, missing=["-9"])
    rules = create_equality_rules(column, numbers)
    iso_texts = ["2024-02-29 18:00"] if source_type == "text" else []
    for column_type, values in {
        "DOUBLE PRECISION": [*map(float, numbers), -9.0, float("nan")],
        "BIGINT": [number for number in (*numbers, -9) if isinstance(number, int)],
        "TEXT": [*map(str, numbers), "-9", "NA", *iso_texts],
    }.items():
        rows = make_rows(*values, None)
        assert database.predict_rows(rules, {"x": column_type}, rows) == compute_expected_results(
            rules, rows
        )
    with pytest.raises(Exception, match="must hold dates: 300000000000000"):
        database.predict_rows(rules, {"x": "BIGINT"}, make_rows(3 * 10**14))


def test_map_applies_to_numeric_dates(database):
    options = {"format": "excel", "map": {"0": "2024-02-29", "1": "45352"}}
    rules = create_probe_rules(["2024-02-29", "2024-03-01"], source_type="number", **options)
    values = [0, 1, 45_351]
    assert query_in_session(database, rules, "INTEGER", values) == compute_expected_results(
        rules, make_rows(*values)
    )


@pytest.mark.parametrize("format", ["%H%M", "%H.%M.%S", "%I%p", "%M:%S", "%Hh%M"])
def test_text_times_equal_predict(database, format):
    texts = [dt.time(hour, 7, 9).strftime(format) for hour in (0, 1, 11, 12, 13, 23)]
    rules = create_equality_rules(Column(name="x", kind="time", format=format), texts)
    assert database.predict_rows(
        rules, {"x": "TEXT"}, make_rows(*texts)
    ) == compute_expected_results(rules, make_rows(*texts))


@pytest.mark.parametrize("format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y%m%d"])
def test_corrupted_text_is_never_read_as_another_date(format):
    rng, column = Random(0), Column(name="x", kind="date", format=format)
    agreed_count = 0
    with engines.sqlite() as database:
        for text in generate_texts(format, 150):
            index = rng.randrange(len(text))
            text = text[:index] + rng.choice(["", *"0139 /:-."]) + text[index + rng.randrange(2) :]
            try:
                rules = create_equality_rules(column, [text])
            except ValueError:
                continue
            with suppress(sqlite3.OperationalError):
                actual = database.predict_rows(rules, {"x": "TEXT"}, make_rows(text))
                assert actual == compute_expected_results(rules, make_rows(text)), text
                agreed_count += 1
    assert agreed_count > 10


@pytest.mark.parametrize(
    "text",
    ["31/04/2024", "1/13/2024", "1/3/24", "1-3-2024", "1/3/2024 13:00 PM", "1/3/2024 0:30 AM"],
)
def test_invalid_formatted_text_fails_query(database, text):
    rules = create_equality_rules(Column(name="x", kind="date", format="%d/%m/%Y"), ["1/3/2024"])
    with pytest.raises(Exception, match=f"must hold dates: {text}"):
        database.predict_rows(rules, {"x": "TEXT"}, make_rows(text))


def test_calendar_validation_matches_datetime(database):
    def is_valid(text):
        with suppress(ValueError):
            return bool(dt.datetime.fromisoformat(text))
        return False

    # SQLite 3.40 treats the year 300 as a leap year.
    days = [f"{year:04}-02-29" for year in (0, *range(1890, 2110), *range(400, 10_000, 100))]
    days += [f"2023-{month:02}-{day:02}" for month in range(14) for day in (0, 1, 29, 30, 31, 32)]
    texts = [f"{day} 00:00:00" for day in days]
    texts += [f"2024-01-01 {time}" for time in ("23:59:59", "24:00:00", "00:60:00", "00:00:60")]
    database.load({"x": "TEXT"}, make_rows(*texts))
    parsed = parse_timestamp(DIALECTS[database.dialect], "x")
    rows = database.execute(f"SELECT x FROM data WHERE {parsed} IS NOT NULL").fetchall()
    assert {text for (text,) in rows} == set(filter(is_valid, texts))


def count_inlined_tokens(text):
    """Return the maximum count of identifiers and constants per expression, with CROSS APPLY
    inlined.

    The argument of an aggregate counts as a separate expression.
    """
    query = sqlglot.parse_one(text, read="tsql")
    definitions = {
        (lateral.alias or lateral.this.alias, value.alias): value.this
        for lateral in query.find_all(exp.Lateral)
        for value in lateral.this.this.selects
    }

    @cache
    def count_definition(key):
        return 1 if definitions[key].find(exp.Max) else count_tokens(definitions[key])

    def count_tokens(expression):
        keys = [(column.table, column.name) for column in expression.find_all(exp.Column)]
        references = sum(count_definition(key) if key in definitions else 1 for key in keys)
        return references + sum(1 for _ in expression.find_all(exp.Literal, exp.National))

    expressions = [*definitions.values(), *query.selects, query.args["joins"][-1].args["on"]]
    return max(map(count_tokens, expressions))


def test_sql_server_expressions_stay_below_the_identifier_limit():
    column = Column(name="x", kind="date", format="%d %B %y, %I:%M %p")
    rules = create_equality_rules(column, generate_texts(column.format, 1000))
    assert 1000 < count_inlined_tokens(Sql(dialect="sqlserver").render(rules)) < 65_535


def test_orders_example_fits_105_lines_and_equals_predict(recipes, tmp_path):
    run(recipes / "orders.yaml", out=tmp_path)
    query = (tmp_path / "orders.sql").read_text()
    assert len(query.splitlines()) <= 105
    assert max(map(len, query.splitlines())) <= 100
    assert query.count("must hold dates") == 1
    path = recipes / "data/orders.sqlite"
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        scored = pd.read_sql(f"{query} ORDER BY placed", connection)
    rows = scored.iloc[:, :4].to_dict("records")
    actual = list(scored.iloc[:, 5:].itertuples(index=False, name=None))
    assert actual == compute_expected_results(RuleSet.load(tmp_path / "model.json"), rows)
