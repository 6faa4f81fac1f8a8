"""Trigger each message that recommends an option or a flag, and apply the advice in its text.

A new message that names an option needs a case in `advice_cases.py`, or an entry in `EXEMPTIONS`.
"""

import logging
import shlex
import shutil
import subprocess
import sys
from ast import literal_eval
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from advice import apply_to_recipe, contains_fragment, extract_group
from advice_cases import CASES, create_files, create_recipe, create_table
from advice_exemptions import EXEMPT_PATHS, EXEMPTIONS
from source_messages import find_option_messages

from rulemill.model import RulemillError
from rulemill.model.core import limits
from rulemill.pipeline import RuleClassifier
from rulemill.pipeline.commands.cli import app


@pytest.fixture
def invoke(tmp_path, monkeypatch, caplog, capsys):
    """A function that runs a command in this process, and returns `(is_success, messages)`."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "rulemill")

    def invoke_command(arguments):
        caplog.clear()
        errors = []
        try:
            app(arguments, standalone_mode=False)
        except RulemillError as error:
            errors.append(str(error))
        return not errors, [*errors, *caplog.messages, capsys.readouterr().out]

    return invoke_command


def write_file(path, content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    if callable(content):
        content(path)
    else:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def list_commands(edit, command, recipe_path, recipe_text):
    """Yield the commands that apply `edit`: on the command line, and in a copy of the recipe."""
    match edit.arguments:
        case ["rulemill", *arguments]:
            yield arguments
        case ["--column", declaration] if command.startswith("run "):
            yield [*shlex.split(command), "--set", f"load.columns.{declaration}"]
        case [*arguments]:
            yield shlex.split(command.replace(edit.removed, "")) + arguments
    if edit.yaml and recipe_text:  # `learn` writes no recipe if its arguments are invalid
        edited_path = recipe_path.with_name("edited.yaml")
        edited_path.write_text(apply_to_recipe(recipe_text, edit), "utf-8")
        yield ["run", str(edited_path)]


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=[pytest.mark.slow] if c.is_slow else []) for c in CASES],
    ids=lambda case: case.fragments[0],
)
def test_advice_resolves_its_message(case, invoke, monkeypatch):
    for name, content in case.files.items():
        write_file(Path(name), content)
    for name, maximum in case.limits.items():
        monkeypatch.setattr(limits, name, limits.Limit(maximum, getattr(limits, name).description))
    for command in case.setup:
        is_success, messages = invoke(shlex.split(command))
        assert is_success, messages
    command = shlex.split(case.command)
    _, messages = invoke(command)
    main_fragment = case.fragments[0]
    indices = [i for i, text in enumerate(messages) if contains_fragment(text, main_fragment)]
    assert indices, messages
    # A suggested command is logged after its notice, as a separate indented message.
    message, *following = messages[indices[0] :]
    message += "".join(f"\n{text}" for text in following[:1] if text.startswith("  rulemill "))
    assert all(contains_fragment(message, fragment) for fragment in case.fragments), message

    recipe_path = Path(command[1] if command[0] == "run" else "out/t/recipe.yaml")
    recipe_text = recipe_path.read_text("utf-8") if recipe_path.exists() else None
    for advice in case.advice:
        commands = list(list_commands(advice(message), case.command, recipe_path, recipe_text))
        assert commands
        for arguments in commands:
            is_success, messages = invoke(arguments)
            assert is_success, (arguments, messages)
            assert not contains_fragment("\n".join(messages), main_fragment), arguments


ESTIMATOR_CASES = [
    ("Only binary classification", {"form": "points"}, r"Use (form='list')", False),
    ("`positive` needs two classes", {"positive": "a"}, r"`(positive=True)`", True),
]


@pytest.mark.parametrize(("fragment", "parameters", "pattern", "is_binarized"), ESTIMATOR_CASES)
def test_estimator_advice_resolves_its_message(fragment, parameters, pattern, is_binarized):
    frame = create_table(y="abc")
    features, labels = frame[["z"]], frame["y"]
    with pytest.raises(ValueError, match=fragment) as raised:
        RuleClassifier(**parameters).fit(features, labels)
    name, value = extract_group(pattern, str(raised.value)).split("=")
    if is_binarized:
        labels = labels == literal_eval(extract_group(r"`y == ([^`]+)`", str(raised.value)))
    estimator = RuleClassifier(**parameters | {name: literal_eval(value)}).fit(features, labels)
    assert set(estimator.classes_) == set(labels)


SPILL_FRAGMENT = "a worker cannot spill its partitions"


@contextmanager
def start_worker(client, arguments):
    """Run `dask worker` for the scheduler of `client`, and yield the worker's local directory."""
    command = [sys.executable, "-m", *arguments, client.scheduler.address, "--host", "127.0.0.1"]
    with subprocess.Popen([*command, "--no-nanny", "--no-dashboard", "--nthreads", "1"]) as process:
        try:
            client.wait_for_workers(1, timeout=60)
            [directory] = client.run(lambda dask_worker: dask_worker.local_directory).values()
            yield Path(directory)
            client.retire_workers(list(client.nthreads()))
        finally:
            process.kill()  # a worker that is closing may ignore SIGTERM


@pytest.mark.slow
def test_worker_directory_advice_resolves_its_message(invoke, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    for name, content in (create_recipe() | create_files(5000, x=range(5000))).items():
        write_file(Path(name), content)
    for name in ("unusable", "by_variable", "by_flag"):
        (tmp_path / name).mkdir()
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        command = ["run", "r.yaml", "--scheduler", cluster.scheduler_address]
        monkeypatch.setenv("TMPDIR", str(tmp_path / "unusable"))
        with start_worker(client, ["dask", "worker"]) as directory:
            shutil.rmtree(directory)  # a write fails, as on a full disk
            _, [message, *_] = invoke(command)
        assert SPILL_FRAGMENT in message and str(tmp_path / "unusable") in message

        flag_arguments = [*extract_group(r"`(dask [^`]+)`", message).split(), "by_flag"]
        variable = extract_group(r"by ([A-Z]+) or", message)
        for name, arguments in (("by_flag", flag_arguments), ("by_variable", ["dask", "worker"])):
            if name == "by_variable":
                monkeypatch.setenv(variable, str(tmp_path / name))
            with start_worker(client, arguments) as directory:
                is_success, messages = invoke(command)
            assert is_success and directory.is_relative_to(tmp_path / name), messages


def test_every_message_that_names_an_option_has_a_case():
    fragments = [fragment for case in CASES for fragment in case.fragments]
    fragments += [SPILL_FRAGMENT, *(fragment for fragment, *_ in ESTIMATOR_CASES)]
    fragments += [fragment for group in EXEMPTIONS.values() for fragment in group]
    messages = find_option_messages()
    texts = {text for _, text in messages}
    # A fragment that equals a whole literal covers only that one.
    matches = {f: {f} & texts or {text for text in texts if f in text} for f in fragments}
    covered = set().union(*matches.values())
    covered |= {text for path, text in messages if path.startswith(EXEMPT_PATHS)}
    uncovered = [f"{path}: {text}" for path, text in messages if text not in covered]
    assert not uncovered, "\n".join(uncovered)
    # A fragment with no match is stale. One with several would leave a message untested.
    assert {fragment: matched for fragment, matched in matches.items() if len(matched) != 1} == {}
