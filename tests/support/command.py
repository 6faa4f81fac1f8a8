"""Run the CLI in a fork of a preloaded process, because imports take most of a run's time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

_PRELOAD_VARIABLE = "RULEMILL_TESTS_PRELOAD"

if os.environ.get(_PRELOAD_VARIABLE):
    from importlib.metadata import entry_points

    from numba.core.registry import cpu_target

    import rulemill.pipeline.learning  # noqa: F401

    for group in ("rulemill.stages", "rulemill.formats"):
        for entry in entry_points(group=group):
            entry.load()
    cpu_target.target_context.refresh()


@cache
def _start_forkserver():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with mock.patch.dict(
        os.environ, {_PRELOAD_VARIABLE: "1", "PYTHONPATH": str(Path(__file__).parent)}
    ):
        forkserver.ensure_running()
    return context


def _run_main(arguments, directory, environment, stream_paths):
    from rulemill.pipeline.commands.cli import main

    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(stream_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.argv = ["rulemill", *arguments]
    main()


def run_forked(arguments, directory):
    with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
        stream_paths = stdout.name, stderr.name
        process = _start_forkserver().Process(
            target=_run_main, args=(arguments, directory, {**os.environ}, stream_paths)
        )
        process.start()
        process.join()
        texts = (Path(name).read_text("utf-8") for name in stream_paths)
        return subprocess.CompletedProcess(arguments, process.exitcode, *texts)
