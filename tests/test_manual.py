"""Run the code blocks of the README and docs, and check their links and references.

CONTRIBUTING.md defines each type of block.
"""

import io
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path
from textwrap import dedent

import pandas as pd
import pytest
import typer
from ruamel.yaml import YAML

from rulemill.model import RulemillError
from rulemill.model.core import limits
from rulemill.pipeline import run
from rulemill.pipeline.commands.cli import app
from rulemill.pipeline.registry import STAGES, Registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PAGE_TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
BENCHMARK_PAGES = ("benchmarks.md", "scale.md")
COMMAND = typer.main.get_command(app)

FENCE_PATTERN = re.compile(
    r"^```(.*)\n((?s:.*?))^```\n(?:\n```text\n((?s:.*?))^```\n)?", re.MULTILINE
)
FILE_NAME_PATTERN = re.compile(r"\{?# ([\w/]+\.(?:py|yaml|j2|txt))\b")
# These commands install something or need the benchmark suite. The last needs its plugin installed,
# and test_plugins.py covers it.
SKIPPED_COMMAND_PATTERN = re.compile(
    r"make |pip install |python3 -m venv |\. \S+/activate|python benchmarks/"
    r"|rulemill run docs/tutorial/"
)
STDERR_DELIMITER = "\0"  # Encloses the text that goes to standard error.


def run_cli(*args):
    """Run the command in this process, and return its interleaved output and log messages."""
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    handler = logging.StreamHandler(terminal)
    handler.setFormatter(logging.Formatter(f"{STDERR_DELIMITER}%(message)s\n{STDERR_DELIMITER}"))
    handler.terminator = ""
    handler.addFilter(lambda record: not record.getMessage().startswith("Compiling"))
    logger = logging.getLogger("rulemill")
    logger.addHandler(handler)
    try:
        with redirect_stdout(terminal):
            assert not COMMAND.main(list(args), "rulemill", standalone_mode=False)
    finally:
        logger.removeHandler(handler)
    return terminal.buffer.getvalue().decode()


def check_command(line, expected="", excerpt=False):
    tokens = shlex.split(line, comments=True)
    if SKIPPED_COMMAND_PATTERN.match(line):
        assert not expected
        if tokens[0] == "make":
            assert f"\n{tokens[1]}:" in (ROOT / "Makefile").read_text("utf-8")
        paths = [token for token in tokens if re.match(r"(\./)?(docs|benchmarks|recipes)/", token)]
        assert [path for path in paths if not (ROOT / path).exists()] == []
        return
    if tokens[0] != "rulemill" or {"|", ">"} & set(tokens):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path}
        output = subprocess.check_output(line, shell=True, env=env, encoding="utf-8")
    elif expected.startswith("error: "):
        with pytest.raises(RulemillError) as exc_info:
            run_cli(*tokens[1:])
        output = f"error: {exc_info.value}\n"
    else:
        output = run_cli(*tokens[1:])
    stdout = "".join(output.split(STDERR_DELIMITER)[::2])
    combined_output = output.replace(STDERR_DELIMITER, "")
    if excerpt:
        assert f"\n{expected}" in f"\n{combined_output}", f"$ {line}\n{combined_output}"
    elif expected and expected != stdout:
        assert expected == combined_output, f"$ {line}\n{combined_output}"


def build_recipe(text):
    """Return a runnable recipe for a YAML block.

    A complete recipe is saved to a file. A list of steps is combined with default loading and tree
    steps.
    """
    parsed = YAML(typ="safe").load(dedent(text))
    if isinstance(parsed, dict):
        Path("shown.yaml").write_text(text, "utf-8")
        return "shown.yaml"
    load_step = {"stage": "load", "path": "loans.csv", "target": "class"}
    tree_steps = [{"stage": "split-criterion", "max_depth": 3}, {"stage": "leaf-probability"}]
    return {
        "steps": [*parsed, *tree_steps]
        if parsed[0]["stage"] == "load"
        else [load_step, *tree_steps, *parsed]
    }


def run_code_blocks(text):
    """Run the fenced code blocks of `text` in order, and check their documented output."""
    namespace = {"__name__": "page"}
    for language, body, expected_stdout in FENCE_PATTERN.findall(text):
        if file_match := FILE_NAME_PATTERN.match(body):
            with open(file_match[1], "a", encoding="utf-8") as output_file:
                output_file.write(body)
        if language == "sh":
            for line in body.splitlines():
                check_command(line)
        elif language in ("console", "console excerpt"):
            assert body.startswith("$ ")
            for line, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
                check_command(line, expected, excerpt=language != "console")
        elif language == "python":
            with redirect_stdout(io.StringIO()) as stdout:
                exec(body, namespace)
            assert not expected_stdout or expected_stdout == stdout.getvalue(), stdout.getvalue()
        elif language == "yaml":
            run(file_match[1] if file_match else build_recipe(body))
        elif language == "toml":
            tomllib.loads(body)
        else:
            assert language == "text" or (language == "jinja" and file_match), (
                f"nothing runs this:\n{body}"
            )


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, recipes):
    """A directory with the example files that the pages assume to exist."""
    directory = tmp_path_factory.mktemp("reader")
    shutil.copytree(recipes, directory / "recipes")
    shutil.copytree(ROOT / "docs/tutorial", directory / "docs/tutorial")
    shutil.copy(recipes / "data/survey_generated.csv", directory / "survey.csv")
    loans = pd.read_csv(recipes / "data/credit_g.csv")
    loans[:150].to_csv(directory / "loans.csv", index=False)
    loans[150:300].to_csv(directory / "new.csv", index=False)
    loans[300:450].rename(columns={"class": "left"}).to_csv(directory / "churn.csv", index=False)
    (directory / "mine.py").touch()
    run(recipes / "credit_g.yaml", out=directory)
    return directory


@pytest.fixture
def reader(stand_ins, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "reader"))
    monkeypatch.syspath_prepend(Path.cwd())
    caplog.set_level(logging.INFO, "rulemill")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```" in PAGE_TEXTS[page] and page.name not in BENCHMARK_PAGES],
    ids=lambda page: page.name,
)
def test_page_code_blocks_produce_documented_output(page, reader):
    assert 2 * len(FENCE_PATTERN.findall(PAGE_TEXTS[page])) + 2 * PAGE_TEXTS[page].count(
        "```\n\n```text"
    ) == (PAGE_TEXTS[page].count("```")), "a fence is indented or left open"
    run_code_blocks(PAGE_TEXTS[page])


@pytest.mark.parametrize(
    "block",
    [
        "console\n$ rulemill export model.json\n1. ELSE good\n",
        "console excerpt\n$ rulemill export model.json\n1. ELSE good\n",
        "sh\nrulemill export absent.json\n",
        "sh\npython benchmarks/absent.py\n",
        "python\nprint(1)\n```\n\n```text\n2\n",
        "yaml\n- {stage: evaluate, fold: 3}\n",
        "\nrulemill plugins\n",
    ],
)
def test_incorrect_code_block_fails(block, reader):
    with pytest.raises((AssertionError, RulemillError)):
        run_code_blocks(f"```{block}```\n")


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    text = re.sub(r"`[^`\n]*`", "", read_prose(page))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_commands_and_flags_in_prose_match_cli():
    spans = re.findall(r"`rulemill ([a-z-]+)([^`]*)`", "".join(map(read_prose, PAGES)))
    assert {name for name, _ in spans} - {"--help"} == set(COMMAND.commands)
    for name, arguments in spans:
        if name in COMMAND.commands:
            options = {option for param in COMMAND.commands[name].params for option in param.opts}
            assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", arguments)) <= options, name


def test_recipes_page_names_every_stage():
    page = PAGE_TEXTS[ROOT / "docs/recipes.md"]
    assert [name for name in Registry().list_names(STAGES) if f"`{name}`" not in page] == []


def test_readme_lists_every_page():
    readme = PAGE_TEXTS[ROOT / "README.md"]
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_every_limit_is_documented():
    page = PAGE_TEXTS[ROOT / "docs/limits.md"]
    defined_limits = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert defined_limits
    assert [
        limit
        for limit in defined_limits
        if f"| {limit.maximum:,} | {limit.description} |" not in page
    ] == []


def test_every_source_directory_is_packaged():
    setuptools_config = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"][
        "setuptools"
    ]
    roots = ("model", "pipeline", "plugins", "recipes", "stages")
    directories = {path.parent for root in roots for path in (ROOT / root).rglob("*.py")}
    packages = {
        ".".join(["rulemill", *directory.relative_to(ROOT).parts]) for directory in directories
    }
    assert packages == set(setuptools_config["packages"])
