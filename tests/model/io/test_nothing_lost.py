"""Test that signals, full disks, read-only directories and closed pipes corrupt no file."""

import ctypes
import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.model.io.atomic import AtomicOutputs, write_file
from rulemill.pipeline import run
from rulemill.pipeline.auditing import audit_file
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.learning import learn

EXECUTABLE = Path(sys.executable).with_name("rulemill")
MODEL_PATH, DATA_PATH = Path("m.json"), Path("d.csv")
RECIPE = """\
steps:
  - {stage: load, path: d.csv, target: class}
  - {stage: split-criterion, max_depth: 1}
  - {stage: leaf-probability}
  - {stage: export, to: old.txt}
  - {stage: export, format: html, to: new/deep/report.html}
"""
PAUSE_PLUGIN_SOURCE = """\
import sys
from rulemill.model import RuleSet
from rulemill.pipeline import Stage

class Pause(Stage):
    name = "pause"
    takes = RuleSet
    gives = RuleSet

    def run(self, rules, context):
        print("paused", flush=True)
        sys.stdin.read()
        return rules
"""
KERNEL_TEMPLATE = """\
from rulemill.model.core.jit import kernel

@kernel
def answer():
    return {}

print(answer())
"""


@pytest.fixture(autouse=True)
def files(tmp_path, recipes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(Path(__file__).parents[2] / "format_1/costed_list.json", MODEL_PATH)
    shutil.copyfile(recipes / "data/credit_g.csv", DATA_PATH)
    Path("r.yaml").write_text(RECIPE)
    Path("old.txt").write_text("old")


def snapshot_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def make_file_size_limiter(max_bytes):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def run_python(*args, **options):
    command = [sys.executable, "-B", *args]
    return subprocess.run(command, capture_output=True, text=True, **options)


def reset_signal_handlers():
    """Restore the default handlers of SIGINT and SIGHUP, which a background job may ignore."""
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_DFL)


def drop_permission_override():
    """Drop CAP_DAC_OVERRIDE, so that file modes apply to root, which can still read its Python."""
    pr_capbset_drop, cap_dac_override = 24, 1
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0) == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_run_terminated_by_signal_changes_no_files(stop):
    Path("pause.py").write_text(PAUSE_PLUGIN_SOURCE)
    Path("r.yaml").write_text(f"plugins: pause.py\n{RECIPE}  - stage: pause\n")
    before = snapshot_files()
    with subprocess.Popen(
        [EXECUTABLE, "run", "r.yaml", "--out", "."],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=reset_signal_handlers,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    ) as child:
        assert child.stdout.readline() == b"paused\n"
        child.send_signal(stop)
        assert child.wait() in (-stop, 128 + stop)
        assert b"Traceback" not in child.stderr.read()
    assert snapshot_files() == before


def test_file_is_invisible_until_committed():
    before = snapshot_files()
    with AtomicOutputs() as outputs, outputs.open_file("new/p.csv") as file:
        file.write(b"rows" * 10_000)
        assert snapshot_files() == before
    assert Path("new/p.csv").read_bytes() == b"rows" * 10_000


def test_file_is_replaced_atomically_and_keeps_mode_and_symlinks():
    Path("old.txt").chmod(0o600)
    Path("link").symlink_to("old.txt")
    before = snapshot_files()
    with (
        pytest.raises(ZeroDivisionError),
        AtomicOutputs() as outputs,
        outputs.open_file("link") as file,
    ):
        file.write(bytes(file.write(b"half") // 0))
    assert snapshot_files() == before
    with AtomicOutputs() as outputs, outputs.open_file("link") as file:
        file.write(b"new")
    assert snapshot_files() == before | {Path("old.txt"): b"new", Path("link"): b"new"}
    assert Path("old.txt").stat().st_mode & 0o777 == 0o600


def test_directory_is_replaced_atomically_or_restored(monkeypatch):
    def write_directory(name):
        with AtomicOutputs() as outputs:
            (outputs.stage_directory(Path("new/parts")) / name).write_text(name)

    def raise_io_error(*_):
        raise OSError(errno.EIO, "it broke")

    write_directory("a")
    write_directory("b")
    assert sorted(Path("new").rglob("*")) == [Path("new/parts"), Path("new/parts/b")]
    before = snapshot_files()
    monkeypatch.setattr(os, "replace", raise_io_error)
    with pytest.raises(RulemillError, match="parts: cannot write it: it broke"):
        write_directory("c")
    assert snapshot_files() == before


def test_ctrl_c_is_deferred_until_all_renames_finish(monkeypatch):
    rename = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (rename(*paths), signal.raise_signal(2)))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run("r.yaml", out=".")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert "IF" in Path("old.txt").read_text()
    assert "</html>" in Path("new/deep/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run r.yaml --out .", "new/deep/report.html"),
        ("predict m.json d.csv -o old.txt", "old.txt"),
        ("audit m.json d.csv --recount m.json --page new/a.html", "new/a.html"),
    ],
)
def test_full_disk_changes_no_files(cli, command, name):
    before = snapshot_files()
    result = cli(*command.split(), preexec_fn=make_file_size_limiter(6000))
    assert result.returncode == 2
    assert result.stderr.endswith(f"error: {name}: cannot write it: {os.strerror(errno.EFBIG)}\n")
    assert snapshot_files() == before


def test_full_disk_or_corrupt_kernel_cache_causes_recompilation():
    def run_kernel(**options):
        result = run_python("k.py", env=os.environ | {"NUMBA_CACHE_DIR": "cache"}, **options)
        assert result.returncode == 0, result.stderr
        return int(result.stdout)

    Path("k.py").write_text(KERNEL_TEMPLATE.format(1))
    assert run_kernel() == 1
    [index], [code] = Path("cache").rglob("*.nbi"), Path("cache").rglob("*.nbc")
    Path("k.py").write_text(KERNEL_TEMPLATE.format(22))
    # Only the new index fits within the size limit, and it would point to the stale code.
    assert (
        run_kernel(
            preexec_fn=make_file_size_limiter((index.stat().st_size + code.stat().st_size) // 2)
        )
        == 22
    )
    assert run_kernel() == 22
    index.write_bytes(b"")
    assert run_kernel() == 22
    assert index.stat().st_size


def test_read_only_output_is_rejected_before_reading_data():
    Path("shut").mkdir(0o555)
    Path("old.txt").chmod(0o444)
    DATA_PATH.write_text("")
    before = snapshot_files()
    script = """if True:
        from pathlib import Path
        from rulemill.model import RulemillError, RuleSet
        from rulemill.pipeline import auditing, learning, run
        for attempt in (
            lambda: run("r.yaml", out="shut/new"),
            lambda: learning.learn(Path("d.csv"), "class", Path("shut")),
            lambda: auditing.audit_file(Path("m.json"), Path("d.csv"), Path("shut/a.html")),
            lambda: RuleSet.load("m.json").save("old.txt"),
        ):
            try:
                attempt()
            except RulemillError as error:
                print(error)
    """
    result = run_python("-c", script, preexec_fn=drop_permission_override)
    message = f"cannot write it: the directory {Path('shut').resolve()} is read-only"
    assert result.stdout.splitlines() == [
        *(f"shut/{name}: {message}" for name in ("new/old.txt", "recipe.yaml", "a.html")),
        "old.txt: cannot write it: it is read-only",
    ], result.stderr
    assert snapshot_files() == before


WRITERS = {
    "predict": lambda data, to: predict_file(MODEL_PATH, data, to),
    "page": lambda data, to: audit_file(MODEL_PATH, data, page=to),
    "recount": lambda data, to: audit_file(MODEL_PATH, data, recount=to),
    "run": lambda data, to: run("r.yaml", out=".", set={"load.path": str(data), "export.to": to}),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("data", "to"),
    [
        *(("d.csv", to) for to in ("soft", "hard", "here/d.csv", "absent/../d.csv")),
        *(("parts", to) for to in ("parts/a.parquet", "parts/new/b.csv", "here/parts/b", "part")),
    ],
)
def test_output_path_that_aliases_input_is_rejected(writer, data, to):
    Path("parts").mkdir()
    pd.read_csv(DATA_PATH).to_parquet("parts/a.parquet")
    os.symlink(DATA_PATH, "soft")
    os.symlink(".", "here")
    os.link(DATA_PATH, "hard")
    os.link("parts/a.parquet", "part")
    before = snapshot_files()
    with pytest.raises(RulemillError, match=r"is an input|would be inside the input parts"):
        WRITERS[writer](Path(data), to if writer == "run" else Path(to))
    assert snapshot_files() == before


def test_learn_rejects_output_inside_input_directory():
    Path("parts").mkdir()
    with pytest.raises(RulemillError, match="would be inside the input parts"):
        learn(Path("parts"), "class", Path("parts/out"))
    assert not any(Path("parts").iterdir())


def test_export_does_not_overwrite_its_template():
    with pytest.raises(RulemillError, match="is an input"):
        export_file(MODEL_PATH, {"template": "old.txt"}, (), Path("old.txt"))


@pytest.mark.parametrize(("name", "why"), [("loop", "form a loop"), ("a\0b", "a NUL character")])
def test_invalid_output_path_gives_specific_error(name, why):
    os.symlink("loop", "loop")
    with pytest.raises(RulemillError, match=why):
        RuleSet.load(MODEL_PATH).save(name)


def test_write_to_open_descriptor_appends():
    with open("old.txt", "a") as log:
        write_file(f"/dev/fd/{log.fileno()}", " and new")
    assert Path("old.txt").read_text() == "old and new"


@pytest.mark.parametrize("command", ["predict m.json d.csv", "export m.json -o /dev/stdout"])
def test_closed_pipe_prints_no_error(command):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([EXECUTABLE, *command.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.returncode
    assert [line for line in result.stderr.splitlines() if b"Compiling" not in line] == []


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_stdout_on_full_disk_prints_one_error(unbuffered):
    with open("printed", "wb") as file:
        result = subprocess.run(
            [EXECUTABLE, "export", MODEL_PATH],
            stdout=file,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=make_file_size_limiter(100),
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
        )
    assert result.returncode == 2
    assert [line[:6] for line in result.stderr.splitlines()] == ["error:"]


def test_signal_during_finalizer_terminates_command():
    program = """\
import signal
from rulemill.pipeline.commands.process import run_command

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

run_command(lambda: (bool(Finalised()), print("went on")))
"""
    result = run_python("-c", program)
    assert (result.returncode, result.stdout, result.stderr) == (128 + signal.SIGTERM, "", "")
