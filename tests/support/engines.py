"""Run exports in real SQL and DMN engines. Each returns the columns that `predict` adds, by row."""

import atexit
import http.client
import json
import os
import platform
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pg8000.dbapi
import pymysql
import pytest

from rulemill.stages.export.formats.dmn import Dmn
from rulemill.stages.export.formats.dmn_inputs import build_input_names
from rulemill.stages.export.sql.query import Sql

TESTS_DIRECTORY = Path(__file__).parents[1]


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection, placeholder="?"):
        self.dialect, self.connection, self.placeholder = dialect, connection, placeholder

    def execute(self, statement, values=()):
        cursor = self.connection.cursor()
        cursor.execute(statement, values)
        return cursor

    def load(self, types, rows, table="data"):
        columns = "".join(
            f", {quote_identifier(name)} {sql_type}" for name, sql_type in types.items()
        )
        self.execute(f"DROP TABLE IF EXISTS {table}")
        self.execute(f"CREATE TABLE {table} (row_id INTEGER{columns})")
        cells = [[i, *(row[name] for name in types)] for i, row in enumerate(rows)]
        placeholders = "(" + ", ".join([self.placeholder] * (len(types) + 1)) + ")"
        insert = f"INSERT INTO {table} VALUES " + ", ".join([placeholders] * len(rows))
        self.execute(insert, [cell for row in cells for cell in row])

    def predict_rows(self, rules, types, rows, **options):
        self.load(types, rows)
        query = Sql(dialect=self.dialect, **options).render(rules)
        cursor = self.execute(query)
        return [tuple(row[len(types) + 1 :]) for row in sorted(cursor.fetchall())]


@contextmanager
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield Database("sqlite", connection)


@contextmanager
def duck():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield Database("duckdb", connection)


@contextmanager
def postgresql():
    """Start a PostgreSQL server that listens only on a socket in a temporary directory."""
    initdb_path = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not initdb_path:
        pytest.skip("PostgreSQL is not installed (apt-get install postgresql)")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [
                Path(initdb_path).resolve().with_name(program),
                "-D",
                f"{directory}/db",
                *arguments,
            ]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-k {directory} -p 5432 -c listen_addresses= -c fsync=off"
        run_program("pg_ctl", "-o", settings, "-l", f"{directory}/log", "-w", "start")
        try:
            socket = f"{directory}/.s.PGSQL.5432"
            with closing(pg8000.dbapi.connect("test", database="postgres", unix_sock=socket)) as db:
                db.autocommit = True
                database = Database("postgresql", db, "%s")
                database.directory = Path(directory)
                yield database
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")


class MySQL(Database):
    """Adapts the SQL and values that tests use for every database to what MySQL supports."""

    def load(self, types, rows, table="data"):
        rows = [{name: _to_finite(cell) for name, cell in row.items()} for row in rows]
        self.execute("SET sql_mode = CONCAT(@@global.sql_mode, ',ANSI_QUOTES')")
        try:
            super().load(types, rows, table)
        finally:
            self.execute("SET sql_mode = DEFAULT")

    def execute(self, statement, values=()):
        if values:  # with values, the client parses % as the start of a placeholder
            statement = re.sub("%(?!s)", "%%", statement)
        return super().execute(statement, values or None)


def _to_finite(cell):
    """Map NaN to None and infinity to the largest float, because MySQL can store neither."""
    if not isinstance(cell, float):
        return cell
    return None if cell != cell else max(-sys.float_info.max, min(cell, sys.float_info.max))


@cache
def _start_mysql_server():
    """Start one MySQL server per process, and return the path of its socket.

    The server listens only on that socket, which is in a temporary directory.
    """
    program = shutil.which("mysqld")
    if not program or b"MariaDB" in subprocess.check_output([program, "--version"]):
        pytest.skip("MySQL's mysqld is not on PATH (conda-forge has it, as mysql-server)")
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    socket, log = Path(directory, "socket"), Path(directory, "log")
    command = [program, "--no-defaults", f"--datadir={directory}/db", f"--log-error={log}"]
    command += ["--user=root"] if os.geteuid() == 0 else []
    # Keep the files small, and skip disk syncs.
    command += ["--innodb-redo-log-capacity=8M", "--innodb-flush-method=nosync"]
    command += ["--innodb-doublewrite=OFF", "--performance-schema=OFF", "--skip-log-bin"]
    subprocess.run([*command, "--initialize-insecure"], check=True)
    server = subprocess.Popen([*command, "--skip-networking", "--mysqlx=OFF", f"--socket={socket}"])
    atexit.register(server.wait)
    atexit.register(server.kill)
    deadline = time.monotonic() + 60
    while not socket.exists():
        assert server.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.02)
    return str(socket)


@contextmanager
def mysql():
    with pymysql.connect(
        unix_socket=_start_mysql_server(), user="root", autocommit=True
    ) as connection:
        database = MySQL("mysql", connection, "%s")
        database.execute("DROP DATABASE IF EXISTS main")
        database.execute("CREATE DATABASE main CHARACTER SET utf8mb4")
        database.execute("USE main")
        yield database


def find_npm_file(path):
    full_path = TESTS_DIRECTORY / "node_modules" / path
    if not full_path.exists():
        pytest.skip("the DMN tools are not installed (cd tests; npm install --no-package-lock)")
    return full_path


def _build_dmn_contexts(rules, rows):
    names = build_input_names(rules, rules.expression)
    return [{variable: row[name] for name, variable in names.items()} for row in rows]


def _to_output_tuples(rules, model, results):
    outputs = re.findall(r'<output id="\w+" name="(\w+)"', model.split("</decision>")[0])
    assert len(outputs) == len(rules.classes) + 2
    return [result and tuple(result[name] for name in outputs) for result in results]


def predict_with_feelin(rules, rows, **options):
    find_npm_file("feelin")
    if not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    model = Dmn(**options).render(rules)
    request = json.dumps({"model": model, "rows": _build_dmn_contexts(rules, rows)})
    output = subprocess.check_output(
        ["node", TESTS_DIRECTORY / "decide.mjs"], input=request.encode()
    )
    return _to_output_tuples(rules, model, json.loads(output))


@contextmanager
def drools():
    """Start Apache KIE's DMN engine on loopback, and yield a function that predicts rows with it.

    The prediction is None for a row that the engine rejects.
    """
    program = find_npm_file("@kie-tools/jitexecutor-native/dist/linux/jitexecutor")
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("this build of Drools is for Linux on x86-64")
    program.chmod(0o755)
    command = [program, "-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port=0"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=Path(log.name).parent) as server,
    ):
        try:
            deadline = time.monotonic() + 60
            while not (port := re.search(rb"127\.0\.0\.1:(\d+)\s", Path(log.name).read_bytes())):
                assert server.poll() is None and time.monotonic() < deadline, "Drools did not start"
                time.sleep(0.02)

            def evaluate_decision(model, context):
                with closing(http.client.HTTPConnection("127.0.0.1", int(port[1]))) as connection:
                    body = json.dumps({"model": model, "context": context})
                    headers = {"Content-Type": "application/json"}
                    connection.request("POST", "/jitdmn/dmnresult", body, headers)
                    response = connection.getresponse()
                    assert response.status == 200, response.read()
                    reply = json.load(response)
                results = {
                    entry["decisionName"]: entry["result"] for entry in reply["decisionResults"]
                }
                result = results["decision"]
                assert result is None or not reply["messages"], reply["messages"]
                return result

            def predict_rows(rules, rows, **options):
                model = Dmn(**options).render(rules)
                return _to_output_tuples(
                    rules,
                    model,
                    [evaluate_decision(model, c) for c in _build_dmn_contexts(rules, rows)],
                )

            yield predict_rows
        finally:
            server.kill()
