"""Test that reading a database file keeps the process's locks and leaves no sidecar files."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

import duckdb
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.model.io.readers import ReaderOptions, read_raw_table
from rulemill.model.io.readers.databases.sqlite_driver import build_uri, connect_sqlite
from rulemill.pipeline import run
from rulemill.pipeline.auditing import audit_file
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.recipe.default import build_learning_steps

ROWS = [(n % 20, "high" if n % 20 > 9 else "low") for n in range(100)]
SCHEMA = f"CREATE TABLE t (x INTEGER, y TEXT); INSERT INTO t VALUES {str(ROWS)[1:-1]};"
OWNER_UID, READER_UID = 60_001, 60_002


def learn_rules(path):
    steps = build_learning_steps({"target": "y", "path": str(path)}, {}, {})
    return list(run({"steps": steps}).values())[-1]


def open_sqlite(path, journal_mode="wal"):
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(f"PRAGMA journal_mode = {journal_mode}; {SCHEMA}")
    return database


def query_in_subprocess(driver, path):
    script = (
        f"import sys, {driver}; database = {driver}.connect(sys.argv[1]); "
        "print(database.execute('SELECT count(*) FROM t').fetchall()[0][0]); database.close()"
    )
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """The path of a model learned from a CSV file, so that it has a hash for `audit` to compare."""
    directory = tmp_path_factory.mktemp("model")
    pd.DataFrame(ROWS, columns=["x", "y"]).to_csv(directory / "t.csv", index=False)
    learn_rules(directory / "t.csv").save(directory / "model.json")
    return directory / "model.json"


@pytest.fixture(params=["predict", "predict_file", "learn", "audit", "directory"])
def use_database(request, model_path):
    def read_directory(path):
        with pytest.raises(RulemillError, match=f"{path.name} is a database"):
            read_raw_table(path.parent)

    return {
        "predict": RuleSet.load(model_path).predict,
        "predict_file": lambda path: predict_file(model_path, path, path.with_name("p.csv")),
        "learn": learn_rules,
        "audit": lambda path: audit_file(model_path, path, against=model_path),
        "directory": read_directory,
    }[request.param]


@pytest.mark.parametrize("name", ["a.sqlite", "a.db", "a.dat", "History"])
def test_rows_committed_after_a_read_are_not_lost(use_database, tmp_path, name):
    path = tmp_path / name
    with closing(open_sqlite(path)) as database:
        use_database(path)
        # If the lock was released, the subprocess deletes the -wal file when it disconnects.
        query_in_subprocess("sqlite3", path)
        database.execute("INSERT INTO t VALUES (1, 'low')")
        assert query_in_subprocess("sqlite3", path).stdout == "101\n"


def test_open_transaction_keeps_its_lock(tmp_path):
    path = tmp_path / "a.db"
    with closing(open_sqlite(path, "delete")) as database:
        database.executescript("BEGIN; DELETE FROM t")
        assert read_raw_table(path).row_count == len(ROWS)
        script = "import sys, sqlite3; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
        writer = subprocess.run([sys.executable, "-c", script, path], capture_output=True)
        assert b"database is locked" in writer.stderr


@pytest.mark.parametrize(
    ("name", "read_only"), [("a.duckdb", True), ("a.db", False), ("a.store", False)]
)
def test_duckdb_keeps_its_lock(use_database, tmp_path, name, read_only):
    path = tmp_path / name
    with duckdb.connect(path) as database:
        database.execute(SCHEMA)
    with duckdb.connect(path, read_only=read_only) as database:
        use_database(path)
        assert "Could not set lock" in query_in_subprocess("duckdb", path).stderr
        assert database.execute("SELECT current_setting('enable_external_access')").fetchone()[0]
    assert query_in_subprocess("duckdb", path).stdout == "100\n"


def test_query_on_shared_duckdb_instance_is_read_only(tmp_path):
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        database.execute(f"{SCHEMA} CREATE SEQUENCE counter")
        with pytest.raises(RulemillError, match="read-only"):
            read_raw_table(
                tmp_path / "a.duckdb", options=ReaderOptions(query="SELECT nextval('counter')")
            )


def test_duckdb_with_custom_config_is_rejected_and_keeps_its_lock(tmp_path):
    path = tmp_path / "a.db"
    with duckdb.connect(path, config={"threads": 1}):
        with pytest.raises(RulemillError, match="custom `config`"):
            read_raw_table(path)
        assert "Could not set lock" in query_in_subprocess("duckdb", path).stderr


@pytest.mark.parametrize("query", ["SELECT * FROM t", "SELECT absent FROM t"])
def test_read_leaves_directory_unchanged(tmp_path, query):
    path = tmp_path / "a.sqlite"
    open_sqlite(path).close()
    content = path.read_bytes()
    with suppress(RulemillError):
        read_raw_table(path, options=ReaderOptions(query=query))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)


@pytest.fixture
def public_directory():
    """A directory that any user can enter, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        yield Path(directory)


@contextmanager
def switch_user(uid):
    if os.geteuid():
        pytest.skip("only root can switch users")
    os.setresuid(uid, uid, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@pytest.mark.parametrize("directory_mode", [0o777, 0o555])
@pytest.mark.parametrize("uid", [OWNER_UID, READER_UID])
@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_read_by_any_user_leaves_no_sidecar_files(
    public_directory, directory_mode, uid, journal_mode
):
    path = public_directory / "a.sqlite"
    with switch_user(OWNER_UID):
        open_sqlite(path, journal_mode).close()
    read_raw_table(path)  # imports modules, which another user may be unable to read
    public_directory.chmod(directory_mode)
    with switch_user(uid):
        assert read_raw_table(path).row_count == len(ROWS)
    assert list(public_directory.iterdir()) == [path]


def test_duckdb_is_readable_in_read_only_directory(public_directory):
    path = public_directory / "a.duckdb"
    with duckdb.connect(path) as database:
        database.execute(SCHEMA)
    read_raw_table(path)
    public_directory.chmod(0o555)
    with switch_user(READER_UID):
        assert read_raw_table(path).row_count == len(ROWS)


def test_other_user_reads_commits_in_wal_file(public_directory, tmp_path):
    path = public_directory / "a.sqlite"
    with closing(open_sqlite(tmp_path / "a.sqlite")):
        shutil.copytree(tmp_path, public_directory, dirs_exist_ok=True)
    public_directory.chmod(0o555)
    read_raw_table(tmp_path / "a.sqlite")
    with switch_user(READER_UID):
        assert read_raw_table(path).row_count == len(ROWS)
    Path(f"{path}-shm").unlink()
    with switch_user(READER_UID), pytest.raises(RulemillError, match=r"without a\.sqlite-shm"):
        read_raw_table(path)


def test_write_during_unlocked_read_raises_error(public_directory):
    path = public_directory / "a.sqlite"
    open_sqlite(path).close()
    read_context = connect_sqlite(path)
    with switch_user(READER_UID):
        read_context.__enter__()
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("INSERT INTO t VALUES (0, zeroblob(10000))")
    with pytest.raises(RulemillError, match="changed during the read"):
        read_context.__exit__(None, None, None)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"\\server\share\a b.db"), "file:////server/share/a%20b.db?mode=ro"),
        (PureWindowsPath(r"C:\data\50%#.db"), "file:///C:/data/50%25%23.db?mode=ro"),
        (PurePosixPath("/data/é?.db"), "file:///data/%C3%A9%3F.db?mode=ro"),
    ],
)
def test_sqlite_uri_has_empty_authority(path, expected):
    assert build_uri(path, "mode=ro") == expected


def test_sqlite_opens_a_path_with_two_leading_slashes(tmp_path):
    open_sqlite(tmp_path / "a.db").close()
    assert read_raw_table(Path(f"/{tmp_path}/a.db")).row_count == len(ROWS)


def test_file_that_is_neither_sqlite_nor_duckdb_is_rejected(tmp_path):
    (tmp_path / "a.db").write_text("x,y\n" * 100)
    with pytest.raises(RulemillError, match="not a SQLite database, and DuckDB cannot open it"):
        read_raw_table(tmp_path / "a.db")
