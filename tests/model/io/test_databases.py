"""Test reading tables and queries from SQLite, DuckDB and a temporary PostgreSQL server."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import duckdb
import engines
import pandas as pd
import pytest
from adbc_driver_postgresql import dbapi

from rulemill.model import RulemillError, RuleSet
from rulemill.model.io.readers import ReaderOptions, read_raw_table
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.recipe.default import build_learning_steps

PASSWORD = "s3cr@t/w:rd"
ROWS = [
    (
        k,
        f"{k % 90}.25" if k % 11 else None,
        f"2024-03-{1 + k % 28:02}",
        "bad" if k % 90 > 60 and k % 11 else "good",
    )
    for k in range(300)
]
SETUP_STATEMENTS = [
    "CREATE TABLE loans (id INTEGER, amount DECIMAL(9, 2), opened DATE, outcome TEXT)",
    "INSERT INTO loans VALUES " + str(ROWS)[1:-1].replace("None", "NULL"),
    'CREATE VIEW "odd ""name" AS SELECT * FROM loans',
]
FRAME = pd.DataFrame(ROWS, columns=["id", "amount", "opened", "outcome"])


@pytest.fixture(scope="module")
def server():
    """The URL, with its password, of a server that listens only on a socket in its directory."""
    with engines.postgresql() as database:
        for statement in SETUP_STATEMENTS:
            database.execute(statement)
        database.execute(f"CREATE ROLE analyst LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
        (database.directory / "db/pg_hba.conf").write_text("local all all scram-sha-256\n")
        database.execute("SELECT pg_reload_conf(), pg_sleep(0.2)")
        yield f"postgresql://analyst:{quote(PASSWORD, '')}@/postgres?host={database.directory}"


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def source(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("server")
    path = tmp_path / f"my #shop?.{request.param}"
    connect = sqlite3.connect if request.param == "sqlite" else duckdb.connect
    with closing(connect(path)) as database:
        for statement in SETUP_STATEMENTS:
            database.execute(statement)
        database.commit()
    return str(path)


def learn_rules(data=None, run_options=None, **load_options):
    steps = build_learning_steps({"target": "outcome", **load_options}, {}, {})
    return list(run({"steps": steps}, data=data, **(run_options or {})).values())[-1]


@pytest.mark.parametrize(
    "selection", [{"table": "Loans"}, {"table": 'odd "name'}, {"query": "select * from loans; "}]
)
def test_database_and_dataframe_give_same_rules(source, selection):
    assert str(learn_rules(path=source, **selection)) == str(learn_rules(FRAME))


@pytest.mark.parametrize("ending", ["-- why", "; -- why", "; /* why */\n", "-- it's\n;"])
def test_query_may_end_in_comment(source, ending):
    query = f"""SELECT ';--' AS "a;--b" FROM loans {ending}"""
    assert read_raw_table(source, options=ReaderOptions(query=query))["a;--b"].get_cell(0) == ";--"


@pytest.mark.parametrize("table", ["shop.main.loans", "Shop.loans", "main.loans"])
def test_duckdb_table_name_may_be_qualified(tmp_path, table):
    with duckdb.connect(tmp_path / "shop.duckdb") as database:
        database.execute(";".join(SETUP_STATEMENTS))
    for options in (ReaderOptions(table=table), ReaderOptions(query=f"FROM {table}")):
        assert read_raw_table(tmp_path / "shop.duckdb", options=options).row_count == len(ROWS)


def test_postgresql_table_name_may_be_qualified(server):
    assert read_raw_table(
        server, options=ReaderOptions(table="postgres.public.loans")
    ).row_count == len(ROWS)


@pytest.mark.parametrize("source", ["duckdb"], indirect=True)
def test_duckdb_pivot_query_is_read(source):
    query = "PIVOT (SELECT outcome FROM loans) ON outcome USING count(*); -- by class"
    raw_table = read_raw_table(source, options=ReaderOptions(query=query))
    counts = {name: column.get_cell(0) for name, column in raw_table.columns.items()}
    assert counts == FRAME["outcome"].value_counts().to_dict()


def test_database_on_dask_gives_same_rules(source, address):
    assert str(learn_rules(run_options={"scheduler": address}, path=source, table="loans")) == str(
        learn_rules(FRAME)
    )


def test_batched_predictions_from_database_match_dataframe(source, tmp_path):
    rules = learn_rules(FRAME)
    rules.save(tmp_path / "m.json")
    predict_file(tmp_path / "m.json", source, tmp_path / "p.parquet", ["table=loans"], batch_rows=1)
    assert (pd.read_parquet(tmp_path / "p.parquet")["prediction"] == rules.predict(FRAME)).all()


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ({"table": "lones"}, 'no table "lones". Did you mean "loans"'),
        ({}, "give the `table`"),
        ({"query": "SELECT nothing_ FROM loans"}, "nothing_"),
        ({"query": "SELECT * FROM loans WHERE id < 0"}, "no rows"),
        ({"table": "loans", "query": "SELECT 1"}, "not both"),
    ],
)
def test_invalid_table_or_query_gives_specific_error(source, selection, words):
    with pytest.raises(RulemillError, match=words):
        learn_rules(path=source, **selection)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM loans RETURNING *",
        "SELECT 1; DROP TABLE loans",
        "WITH gone AS (DELETE FROM loans RETURNING *) SELECT * FROM gone",
        "VACUUM INTO '{}'",
        "COPY loans TO '{}'",
        "COPY (PIVOT loans ON outcome) TO '{}'",
        "WITH copied AS (COPY loans TO '{}') SELECT 1",
        "SELECT 1); COPY loans TO '{}'; SELECT (1",
    ],
)
def test_query_that_writes_is_rejected(source, query, tmp_path):
    with pytest.raises(RulemillError):
        read_raw_table(source, options=ReaderOptions(query=query.format(tmp_path / "copy")))
    assert read_raw_table(source, options=ReaderOptions(table="loans")).row_count == len(ROWS)
    assert not (tmp_path / "copy").exists()


def test_postgresql_types_map_to_column_kinds(server):
    query = """SELECT id::text::bigint AS n, amount, id > 5 AS flag, opened::timestamptz AS at,
        make_interval(days => id) AS wait, time '17:30' + make_interval(mins => id % 9) AS clock,
        outcome FROM loans"""
    load_step = {"stage": "load", "path": server, "query": query, "target": "outcome"}
    table = run({"steps": [load_step | {"columns": {"at": "date", "n": "number"}}]})["load"]
    assert [(c.kind, c.unit) for c in table.columns] == [
        ("number", ""), ("number", ""), ("category", ""), ("date", ""), ("number", "days"),
        ("time", ""),
    ]  # fmt: skip


def test_postgresql_types_without_arrow_equivalent_are_converted(server):
    query = """SELECT 1.5::numeric::money AS price, '10:30+02'::timetz AS at,
        '10.0.0.1'::inet AS address, B'101' AS bits, 2.25::numeric AS share"""
    raw_table = read_raw_table(server, options=ReaderOptions(query=query))
    cells = [str(column.get_cell(0)) for column in raw_table.columns.values()]
    assert cells == ["1.5", "08:30:00", "10.0.0.1/32", "101", "2.25"]


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
@pytest.mark.parametrize("source", ["duckdb", "postgresql"], indirect=True)
def test_infinite_date_is_missing(source, kind):
    days = "('infinity'), ('-infinity'), ('2024-02-29 12:00'), ('9999-12-31 12:00')"
    query = f"SELECT day::{kind} AS day FROM (VALUES {days}) AS days(day)"
    cells = read_raw_table(source, options=ReaderOptions(query=query))["day"].data.to_pylist()
    assert [cell and cell.year for cell in cells] == [None, None, 2024, 9999]


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "postgresql://me:S3cret@/shop?host=/nowhere"],
        ["learn", "host=/nowhere password=S3cret dbname=shop", "--target", "y"],
        ["learn", "service=none password=S3cret", "--target", "y", "--quiet=wrong"],
        ["run", "host=/nowhere dbname=shop oauth_client_secret=S3cret"],
        ["run", "host=/nowhere password=it's S3cret"],
        ["run", "postgresql://me:S3cret@[::1/shop"],
        ["run", "a.yaml", "load.path=host=/nowhere password=S3cret"],
        ["run", "a.yaml", "--set", "load.pth=host=/nowhere password=S3cret"],
        ["learn", "Server=db;Uid=me;Pwd=S3cret", "--target", "y", "--out", "out"],
    ],
)
def test_password_is_redacted_in_errors(cli, tmp_path, arguments):
    result = cli(*arguments)
    recipe_text = "".join(f"{path}{path.read_text()}" for path in tmp_path.rglob("*.yaml"))
    assert result.returncode == 2
    assert "S3cret" not in result.stderr + recipe_text


def test_password_appears_in_no_output_file_or_message(server, cli, tmp_path):
    table, model = ("--table", "loans"), "out/postgres/model.json"
    (tmp_path / "mine.yaml").write_text(
        f"steps:\n- {{stage: load, path: '{server}', table: loans, target: outcome}}\n"
        "- stage: split-criterion\n- stage: leaf-probability\n- {stage: export, to: r.html}\n"
    )
    successes = [
        cli("learn", server, *table, "--target", "outcome"),
        cli("predict", model, server, *table),
        cli("audit", model, server, *table, "--page", "out/a.html", "--recount", "out/m.json"),
        cli("run", "mine.yaml", "--set", f"load.path={server}"),
    ]
    failures = [
        cli("learn", server, "--table", "none", "--target", "outcome", "--out", "out/failed"),
        cli("predict", model, server.replace("analyst:", "analyst:x"), *table),
        cli("run", "mine.yaml", "--set", f"load.pth={server}"),
    ]
    assert [result.returncode for result in successes + failures] == [0] * 4 + [2] * 3
    assert "password authentication failed" in failures[1].stderr
    texts = [result.stdout + result.stderr for result in successes + failures]
    texts += [path.read_text("utf-8") for path in (tmp_path / "out").rglob("*.*")]
    assert not any("s3cr" in text for text in texts)
    assert RuleSet.load(tmp_path / model).typed_notes.data.name == "postgres"


def test_generated_recipe_runs_with_pgpassword(server, cli, monkeypatch):
    learn_result = cli("learn", server, "--table", "loans", "--target", "outcome")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert cli("run", "out/postgres/recipe.yaml").stdout == learn_result.stdout != ""


@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1252"])
def test_non_utf8_database_is_decoded(server, encoding):
    with dbapi.connect(server, autocommit=True) as database, database.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE \"{encoding}\" ENCODING '{encoding}' TEMPLATE template0")
    query = """SELECT 'caf' || chr(233) AS "crème", length('é') AS length"""
    result = read_raw_table(
        f"{server}&dbname={encoding}&client_encoding=LATIN1", options=ReaderOptions(query=query)
    )
    assert (result["crème"].get_cell(0), result["length"].get_cell(0)) == ("café", 1)


def test_invalid_utf8_in_sql_ascii_database_is_rejected(server):
    with dbapi.connect(server, autocommit=True) as database, database.cursor() as cursor:
        cursor.execute("CREATE DATABASE untyped ENCODING 'SQL_ASCII' TEMPLATE template0")
    with pytest.raises(RulemillError, match='invalid byte sequence for encoding "UTF8": 0xe9'):
        read_raw_table(f"{server}&dbname=untyped", options=ReaderOptions(query="SELECT chr(233)"))


def test_connection_supports_multiple_hosts_and_at_sign_in_user(server, tmp_path):
    """Both hosts are socket directories, and only the second has a server."""
    directory = Path(server.partition("?host=")[2])
    with dbapi.connect(server, autocommit=True) as database, database.cursor() as cursor:
        cursor.execute("CREATE ROLE \"me@corp\" LOGIN PASSWORD 'it''s'")
    hosts = ",".join(f"{quote(str(host), '')}:5432" for host in (tmp_path, directory))
    for source in (
        f"postgresql://{hosts}/postgres?user=me@corp&password=it's",
        f"host={tmp_path},{directory} dbname=postgres user=me@corp password=it's",
    ):
        raw_table = read_raw_table(
            source, options=ReaderOptions(query="SELECT current_user AS name")
        )
        assert raw_table["name"].get_cell(0) == "me@corp"


def test_missing_server_or_driver_gives_specific_error(tmp_path, monkeypatch):
    url = f"postgresql:///shop?host={tmp_path}"
    with pytest.raises(RulemillError, match="Is the server running"):
        learn_rules(path=url, table="loans")
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql", None)
    with pytest.raises(RulemillError, match=r"pip install 'rulemill\[postgresql\]'"):
        learn_rules(path=url, table="loans")


def test_missing_database_file_is_not_created(tmp_path):
    with pytest.raises(RulemillError, match="cannot read it"):
        read_raw_table(tmp_path / "absent.sqlite")
    assert not list(tmp_path.iterdir())
