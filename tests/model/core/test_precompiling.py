"""Test the parallel compilation of kernels on the first run."""

import json
import os
import signal
import sys

import kernels
import pytest

from rulemill.model.core import precompilation
from rulemill.pipeline.recipe.default import build_learning_steps
from rulemill.pipeline.recipe.document import Document
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.pipeline.workloads import list_workloads

MANIFEST_ENTRIES = json.loads(precompilation.MANIFEST.read_bytes())


@pytest.mark.parametrize(("form", "target"), kernels.WORKLOADS)
def test_workload_calls_every_kernel_in_its_manifest(form, target):
    """If this fails, regenerate the manifest with tests/support/kernels.py."""
    name = f"{form} of {target}"
    expected = {
        (e["kernel"], json.dumps(e["types"])) for e in MANIFEST_ENTRIES if name in e["workloads"]
    }
    assert expected
    assert expected - set(kernels.find_workload_kernels(form, target)) == set()
    steps = build_learning_steps({"path": "t.csv", "target": "y"}, {}, {}, form=form)
    assert name in list_workloads(
        Recipe.from_document(Document("r", {"steps": steps}), None).steps.values(), target
    )


@pytest.fixture
def single_job(tmp_path, monkeypatch):
    """Configure a workload "mine" with one kernel, and enough threads for one worker process."""
    [entry] = [e for e in MANIFEST_ENTRIES if e["kernel"].endswith(":_transpose_matrix")]
    manifest = tmp_path / "kernels.json"
    manifest.write_text(json.dumps([entry | {"workloads": ["mine"]}]))
    monkeypatch.setattr(precompilation, "MANIFEST", manifest)
    monkeypatch.setattr(precompilation, "get_thread_count", lambda: 2)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def test_worker_writes_compiled_kernel_to_cache(tmp_path, single_job):
    with precompilation.open_precompiler(["mine"]) as precompiler:
        precompiler.start()
        precompiler.workloads_known.set()
        [(worker, dispatch_thread)] = precompiler.workers
        dispatch_thread.join()
    assert worker.poll() is not None
    assert len(list(tmp_path.rglob("binning._transpose_matrix-*.nbc"))) == 1


@pytest.mark.parametrize(
    ("executable", "is_frozen"),
    [
        ("prefix/bin/python", True),
        ("prefix/bin/uwsgi", False),
        ("host/python", False),
        ("", False),
        (None, False),
    ],
)
def test_host_program_is_not_relaunched(executable, is_frozen, tmp_path, monkeypatch, single_job):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "prefix"))
    monkeypatch.setattr(sys, "executable", executable and write_program(tmp_path / executable, ""))
    monkeypatch.setattr(sys, "frozen", is_frozen, raising=False)
    with precompilation.open_precompiler(["mine"]) as precompiler:
        precompiler.start()
        precompiler.finish(["mine"])
    assert precompiler.workers == []


def test_worker_that_never_starts_gets_no_job(tmp_path, monkeypatch, single_job):
    compiled_jobs = []
    monkeypatch.setattr(precompilation, "_compile_job", compiled_jobs.append)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(sys, "executable", write_program(tmp_path / "python", "read job"))
    with precompilation.open_precompiler(["mine"]) as precompiler:
        precompiler.start()
        precompiler.finish(["mine"])
    [(worker, _)] = precompiler.workers
    assert worker.returncode == -signal.SIGKILL
    assert [name for name, _ in compiled_jobs] == [
        "rulemill.stages.shared.tree.binning:_transpose_matrix"
    ]


def test_worker_is_killed_after_job_timeout(tmp_path, monkeypatch, single_job):
    os.mkfifo(fifo := tmp_path / "job")
    script = f'echo; read job; echo "$job" > "{fifo}"; read job'
    monkeypatch.setattr(precompilation, "_JOB_TIMEOUT", 0.0)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(sys, "executable", write_program(tmp_path / "python", script))
    with precompilation.open_precompiler(["mine"]) as precompiler:
        precompiler.start()
        assert "binning:_transpose_matrix" in fifo.read_text()
        precompiler.finish(["mine"])
        [(worker, _)] = precompiler.workers
        assert worker.wait() == -signal.SIGKILL
