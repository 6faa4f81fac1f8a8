import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import engines
import pytest
from browser import CHROMIUM, Browser
from command import run_forked
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("engine_assertions", "python_exports")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def recipes():
    return Path(str(files("rulemill.recipes")))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


DATABASES = {
    "sqlite": engines.sqlite,
    "duckdb": engines.duck,
    "postgresql": engines.postgresql,
    "mysql": engines.mysql,
}


@pytest.fixture(scope="module", params=DATABASES)
def database(request):
    with DATABASES[request.param]() as connection:
        yield connection


@pytest.fixture(scope="module")
def drools():
    with engines.drools() as evaluate:
        yield evaluate


@pytest.fixture
def cli(tmp_path):
    """A function that runs the CLI in `tmp_path`, by default in a fork of a preloaded process.

    Passing any option of `subprocess.run` starts a new interpreter instead.
    """

    def run_cli(*args, **options):
        if not options and "dask" not in args and sys.platform == "linux":
            return run_forked(list(map(str, args)), tmp_path)
        command = [Path(sys.executable).with_name("rulemill"), *map(str, args)]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, encoding="utf-8", **options
        )

    return run_cli


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    from distributed import LocalCluster

    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    directory = str(tmp_path_factory.mktemp("workers"))
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", local_directory=directory, **options
    ) as local_cluster:
        yield local_cluster


@pytest.fixture
def address(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return cluster.scheduler_address


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


_SLOW_FIXTURES = {"cluster", "browser"}
_SLOW_NAMES = re.compile(r"drools|mysql|/cluster/|test_limits\.py|test_nothing_lost\.py|ctrl_c")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark tests as `slow` if they start a JVM, MySQL, a browser or a cluster, or test a limit."""
    for item in items:
        if _SLOW_FIXTURES & set(item.fixturenames) or _SLOW_NAMES.search(item.nodeid):
            item.add_marker(pytest.mark.slow)


def _fail_if_skipped(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)
