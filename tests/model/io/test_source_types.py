"""Test how each database and Parquet column type is read, and how `predict` writes it."""

import csv
import pickle
import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import duckdb
import engines
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

from rulemill.model.io.readers import ReaderOptions, read_batches, read_raw_table
from rulemill.model.io.readers.parquet import plan_parquet_slices
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.recipe.default import build_learning_steps

INT64_VALUES = ["9223372036854775807", "-9007199254740993", None, "1"]
UINT64_VALUES = ["18446744073709551615", "18446744073709551614", None, "1"]
DECIMAL_VALUES = ["12345678901234567890.0123456789", "-0.0000000001", None, "0"]
EXACT_COLUMNS = {
    "postgresql": {
        "bigint": INT64_VALUES,
        "numeric(20, 0)": UINT64_VALUES,
        "key": UINT64_VALUES,
        "numeric(30, 10)": DECIMAL_VALUES,
        "numeric": ["1", "9" * 50, None, "0.000000000000000000001"],
        "decimal": ["1", "9" * 90, None, "Infinity"],
        "money": ["92233720368547758.07", "-0.01", None, "1"],
    },
    "duckdb": {
        "bigint": INT64_VALUES,
        "ubigint": UINT64_VALUES,
        "decimal(20, 0)": UINT64_VALUES,
        "decimal(30, 10)": DECIMAL_VALUES,
        "hugeint": ["1", str(2**127 - 1), None, str(1 - 2**127)],
        "uhugeint": ["1", str(2**128 - 1), None, "0"],
        "bignum": ["1", "9" * 90, None, "-1"],
    },
    "sqlite": {"integer": INT64_VALUES, "numeric": ["9007199254740993", "0.5", None, "2"]},
    "parquet": {
        "bigint": INT64_VALUES,
        "ubigint": UINT64_VALUES,
        "decimal(20, 0)": UINT64_VALUES,
        "dec(30, 10)": DECIMAL_VALUES,
    },
}


@pytest.fixture(scope="module")
def server():
    with engines.postgresql() as database:
        for statement in (
            "CREATE EXTENSION citext",
            "CREATE DOMAIN key AS numeric(20, 0)",
            "CREATE DOMAIN price AS money",
            "CREATE DOMAIN net_price AS price",
            "CREATE TYPE offer AS (count int, price money)",
        ):
            database.execute(statement)
        database.url = f"postgresql://test@/postgres?host={database.directory}"
        yield database


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    frame = pd.DataFrame({"x": [0, 1, 2, 3] * 20, "y": list("aabb") * 20})
    steps = build_learning_steps({"target": "y"}, {}, {})
    list(run({"steps": steps}, data=frame).values())[-1].save(path)
    return path


@pytest.fixture
def duckdb_path(tmp_path):
    duckdb.connect(tmp_path / "a.duckdb").close()
    return tmp_path / "a.duckdb"


@pytest.fixture(params=EXACT_COLUMNS)
def exact_source(request, tmp_path):
    """A source with one column of each type, and the values expected in those columns."""
    columns, path = EXACT_COLUMNS[request.param], tmp_path / f"a.{request.param}"
    definitions = ", ".join(f'"{name}" {name}' for name in columns)
    rows = [(index, *row) for index, row in enumerate(zip(*columns.values(), strict=True))]
    statements = [
        "DROP TABLE IF EXISTS t",
        f"CREATE TABLE t (x int, {definitions})",
        f"INSERT INTO t VALUES {str(rows)[1:-1].replace('None', 'NULL')}",
    ]
    if request.param == "postgresql":
        server = request.getfixturevalue("server")
        server.execute(";".join(statements))
        return server.url, columns
    connect = sqlite3.connect if request.param == "sqlite" else duckdb.connect
    with closing(connect(":memory:" if request.param == "parquet" else path)) as database:
        for statement in statements:
            database.execute(statement)
        database.commit()
        if request.param == "parquet":
            database.execute(f"COPY t TO '{path}'")
    return path, columns


def read_output(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if path.suffix == ".xlsx":
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
        rows = sheet.to_python()
    else:
        lines = path.read_text("utf-8-sig").splitlines()
        rows = csv.reader(lines, delimiter="\t" if path.suffix == ".tsv" else ",")
    return {name: cells for name, *cells in zip(*rows, strict=True)}


def parse_decimals(columns, names):
    return {
        name: [None if cell in (None, "") else Decimal(str(cell)) for cell in columns[name]]
        for name in names
    }


@pytest.mark.parametrize("batch_rows", [1, None])
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_pass_through_columns_are_exact(exact_source, model_path, tmp_path, suffix, batch_rows):
    source, expected = exact_source
    output = tmp_path / f"p{suffix}"
    predict_file(model_path, source, output, batch_rows=batch_rows)
    assert parse_decimals(read_output(output), expected) == parse_decimals(expected, expected)


def test_pass_through_columns_are_exact_on_dask(address, model_path, tmp_path):
    """The rows span several batches, which a worker concatenates."""
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        database.execute(
            f"CREATE TABLE t AS SELECT range % 4 AS x, {10**19} + range AS key FROM range(60000)"
        )
    predict_file(model_path, tmp_path / "a.duckdb", tmp_path / "p.parquet", scheduler=address)
    assert read_output(tmp_path / "p.parquet")["key"] == list(range(10**19, 10**19 + 60_000))


@pytest.mark.parametrize("exact_source", ["postgresql"], indirect=True)
def test_numeric_is_a_decimal_in_parquet_and_has_no_exponent_in_csv(
    exact_source, model_path, tmp_path
):
    for name in ("p.parquet", "p.csv"):
        predict_file(model_path, exact_source[0], tmp_path / name)
    assert pq.read_schema(tmp_path / "p.parquet").field("money").type == pa.decimal128(38, 2)
    assert read_output(tmp_path / "p.csv")["numeric(30, 10)"][1] == "-0.0000000001"


def read_cell(source, expression):
    return read_raw_table(source, options=ReaderOptions(query=f"SELECT {expression} AS a"))[
        "a"
    ].get_cell(0)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("ARRAY['a', 'B']::citext[]", ["a", "B"]),
        ("1.5::price", 1.5),
        ("1.5::net_price", 1.5),
        ("ARRAY[1.5::money]", ["1.50"]),
        ("ARRAY[1.5::price]", ["$1.50"]),
        ("ROW(1, '2')::offer", "(1,$2.00)"),
        ("ROW(1, 'a')", "(1,a)"),
        ("ARRAY[9007199254740993]", [9007199254740993]),
        ("ARRAY['10:00+02'::timetz]", ["10:00:00+02"]),
        ("ARRAY['10.0.0.1'::inet]", ["10.0.0.1/32"]),
        ("ARRAY['1 day'::interval]", ["1 day"]),
        ("ARRAY['infinity'::date, '2024-02-29']", [None, date(2024, 2, 29)]),
        ("4000000000::oid", 4_000_000_000),
        ("'now'::regproc", "now"),
        ("'NaN'::numeric", None),
        ("'178000000 years'::interval", None),
    ],
)
def test_postgresql_type_is_converted(server, expression, expected):
    assert read_cell(server.url, expression) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'-123'::bignum", -123),
        (f"'{2**128 - 1}'::uhugeint", 2.0**128),
        ("'0101'::bit", "0101"),
        ("'a'::variant", "a"),
        ("12::variant", "12"),
        ("union_value(age := 5)", "5"),
        ("'POINT (1 2)'::geometry", "POINT (1 2)"),
        ("['1'::bignum]", ["1"]),
        ("{'bits': '01'::bit}", "{'bits': 01}"),
        ("'infinity'::timestamp_ns", None),
        ("'-infinity'::timestamp_ns", None),
        ("'infinity'::timestamp_s", None),
        ("'2262-04-11'::timestamp_ns", datetime(2262, 4, 11)),
        ("[{'end': 'infinity'::date}, NULL]", [{"end": None}, None]),
        ("MAP {'end': 'infinity'::date}", [("end", None)]),
    ],
)
def test_duckdb_type_is_converted(duckdb_path, expression, expected):
    assert read_cell(duckdb_path, expression) == expected


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_every_duckdb_type_passes_through(duckdb_path, model_path, tmp_path, suffix):
    # The Parquet writer of pyarrow 20 rejects a null in a column of fixed-size lists.
    is_limited = suffix == ".parquet" and pa.__version__.startswith("20.")
    columns = "* NOT LIKE '%fixed%'" if is_limited else "*"
    settings = [f"query=SELECT 1 AS x, {columns} FROM test_all_types()"]
    predict_file(model_path, duckdb_path, tmp_path / f"p{suffix}", settings)
    assert read_output(tmp_path / f"p{suffix}")["prediction"] == ["a"] * 3


def read_with_every_reader(path, name):
    """Yield a Parquet column as read whole, in batches, and as a Dask worker reads it."""
    for source in (path, path.parent):
        yield read_raw_table(source)[name].data.to_pylist()
        for batches in (
            read_batches(source, ReaderOptions(), batch_size=1),
            [
                chunk.to_raw_table()
                for chunk in pickle.loads(pickle.dumps(plan_parquet_slices(source, 1)))
            ],
        ):
            yield [cell for batch in batches for cell in batch[name].data.to_pylist()]


@pytest.mark.parametrize("type_name", ["date", "timestamp", "timestamptz", "timestamp_ns"])
def test_infinite_date_in_parquet_is_missing(tmp_path, type_name):
    days = f"unnest(['infinity', '-infinity', '2024-02-29']::{type_name}[])"
    duckdb.connect().execute(f"COPY (SELECT {days} AS day) TO '{tmp_path / 'a.parquet'}'")
    for cells in read_with_every_reader(tmp_path / "a.parquet", "day"):
        assert [cell and cell.year for cell in cells] == [None, None, 2024]


def test_infinite_date_in_sliced_nested_column_is_missing():
    day, infinity = date(2024, 2, 29), 2**31 - 1
    maps = pa.array([[(day, day)], None, [(day, infinity)]], pa.map_(pa.date32(), pa.date32()))
    lists = pa.array([[day], None, [infinity, day]], pa.list_(pa.date32()))
    raw_table = read_raw_table(pa.table({"maps": maps, "lists": lists}).slice(1))
    assert raw_table["maps"].data.to_pylist() == [None, [(day, None)]]
    assert raw_table["lists"].data.to_pylist() == [None, [None, day]]


@pytest.mark.parametrize("type_name", ["DATE", "TIMESTAMP", "TIMESTAMP_NS"])
@pytest.mark.parametrize("name", ["a.duckdb", "a.parquet"])
def test_map_entry_with_infinite_key_is_dropped(tmp_path, name, type_name):
    keys = ["['infinity', '2024-02-29']", "['2023-01-01', '-infinity']"]
    maps = ", NULL, ".join(f"MAP({key}::{type_name}[], [1, 2])" for key in keys)
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        database.execute(f"CREATE TABLE t AS SELECT unnest([{maps}]) AS m")
        database.execute(f"COPY t TO '{tmp_path / 'a.parquet'}'")
    raw_column = read_raw_table(tmp_path / name)["m"]
    cells = [cell and [(key.year, n) for key, n in cell] for cell in raw_column.data.to_pylist()]
    assert cells == [[(2024, 2)], None, [(2023, 1)]]


def test_infinite_key_in_sliced_map_is_dropped():
    day, infinity = date(2024, 2, 29), 2**31 - 1
    cells = [[(infinity, 1)], [(infinity, 2), (day, 3)], [(day, 4)]]
    table = pa.table({"m": pa.array(cells, pa.map_(pa.date32(), pa.int8()))})
    assert read_raw_table(table.slice(1))["m"].data.to_pylist() == [[(day, 3)], [(day, 4)]]


@pytest.mark.parametrize("zone", ["+02:00", "Europe/Athens"])
def test_timestamp_after_year_9999_in_local_time_is_missing(zone):
    instants = pa.array([datetime(9999, 12, 31, 1), datetime(9999, 12, 31, 23)])
    table = pa.table({"end": instants.cast(pa.timestamp("us", zone))})
    assert [cell and cell.hour for cell in read_raw_table(table)["end"].data.to_pylist()] == [
        3,
        None,
    ]


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_do_not_overflow(tmp_path, store_schema):
    expected = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 2, 29, 1, 2, 3, 456789)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    pq.write_table(pa.table({"end": expected}), tmp_path / "a.parquet", **options)
    assert list(read_with_every_reader(tmp_path / "a.parquet", "end")) == [expected] * 6
