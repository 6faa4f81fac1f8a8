"""Test that writing an output never replaces a database or releases a connection's locks."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.model.io.atomic import write_file
from rulemill.pipeline import run
from rulemill.pipeline.auditing import audit_file
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.learning import learn

MODEL_PATH, DATA_PATH = Path("model.json"), Path("data.csv")
STEPS = [
    {"stage": "load", "path": str(DATA_PATH), "target": "class"},
    {"stage": "split-criterion", "max_depth": 1},
    {"stage": "leaf-probability"},
]
WRITERS = {
    "predict": lambda path: predict_file(MODEL_PATH, DATA_PATH, path),
    "export": lambda path: export_file(MODEL_PATH, {}, (), path),
    "audit page": lambda path: audit_file(MODEL_PATH, DATA_PATH, page=path),
    "audit recount": lambda path: audit_file(MODEL_PATH, DATA_PATH, recount=path),
    "run": lambda path: run({"steps": [*STEPS, {"stage": "export", "to": str(path)}]}, out="."),
    "learn": lambda path: learn(DATA_PATH, "class", Path(), settings=[f"rules.to={path}"]),
    "save": lambda path: RuleSet.load(MODEL_PATH).save(path),
}
DRIVERS = {"sqlite": sqlite3.connect, "duckdb": duckdb.connect}
LOCK_PROBE = (
    "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
)


@pytest.fixture(autouse=True)
def input_files(tmp_path, recipes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(Path(__file__).parents[2] / "format_1/costed_list.json", MODEL_PATH)
    shutil.copyfile(recipes / "data/credit_g.csv", DATA_PATH)


def create_database(driver, name):
    connection = DRIVERS[driver](os.path.abspath(name))
    if driver == "sqlite":
        connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("CREATE TABLE orders AS SELECT 1 AS id")
    return closing(connection)


def is_locked(name):
    probe = subprocess.run([sys.executable, "-c", LOCK_PROBE, name], capture_output=True)
    return b"BlockingIOError" in probe.stderr


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("driver", "name"),
    [("sqlite", "x.sqlite"), ("duckdb", "x.DuckDB"), ("sqlite", "x.csv"), ("duckdb", "warehouse")],
)
def test_database_is_not_replaced(writer, driver, name):
    with create_database(driver, name):
        pass
    expected = Path(name).read_bytes()
    with pytest.raises(RulemillError, match=f"^{name}: this is a database path"):
        WRITERS[writer](Path(name))
    assert Path(name).read_bytes() == expected


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("name", ["live.db", "live"])
def test_rejected_write_keeps_connection_locks(driver, name):
    with create_database(driver, name):
        assert is_locked(name)
        with pytest.raises(RulemillError, match="database path"):
            write_file(name, "text")
        assert is_locked(name)
    assert not is_locked(name)


@pytest.mark.parametrize("name", ["new.db", "new.sqlite-wal", "new.duckdb.wal", "link.csv"])
def test_nonexistent_path_with_database_extension_is_rejected(name):
    os.symlink("new.db", "link.csv")
    with pytest.raises(RulemillError, match="database path"):
        write_file(name, "text")
    assert not os.path.exists(name)


def test_text_file_of_page_size_is_replaced():
    Path("scores").write_text("x" * 4096)
    write_file("scores", "text")
    assert Path("scores").read_text() == "text"


def test_file_with_unreadable_header_is_not_replaced(monkeypatch, tmp_path):
    Path("scores").write_text("x" * 4096)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RulemillError, match=r"^scores: cannot write it: it may be a database"):
        write_file("scores", "text")
    assert Path("scores").stat().st_size == 4096
