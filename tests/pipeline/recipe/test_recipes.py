"""Test YAML recipes: errors, graphs, plugins, overrides and outputs."""

import re
from pathlib import Path

import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet, Tree
from rulemill.pipeline import run

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"
LOANS_CSV = "sky,age,class\n" + "sun,20,good\nsun,60,bad\nrain,20,bad\nrain,60,bad\n" * 6
LOAD_YAML = "steps:\n  - stage: load\n    path: loans.csv\n    target: class\n"  # lines 1 to 4
GROW_YAML = "  - stage: split-criterion\n"  # line 5
LEAF_YAML = "  - stage: leaf-probability\n"
RULES_YAML = LOAD_YAML + GROW_YAML + LEAF_YAML
CPADT_YAML = LOAD_YAML + GROW_YAML + "    criterion:\n      name: cpadt\n"
PLUGIN_TEMPLATE = """\
import numpy as np
from rulemill.model import RuleSet, Table
from rulemill.pipeline import Stage

class Mine(Stage):
    name = "mine"
    takes = gives = {flow}

    def run(self, value, context):
        {body}
        return value
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loans.csv").write_text(LOANS_CSV)


def run_yaml(text, **options):
    Path("r.yaml").write_text(text, encoding="utf-8")
    return run("r.yaml", **options)


def capture_error(text, **options):
    with pytest.raises(RulemillError) as caught:
        run_yaml(text, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def write_plugin(body="pass", flow="RuleSet"):
    Path("mine.py").write_text(PLUGIN_TEMPLATE.format(body=body, flow=flow))
    return "plugins: [mine.py]\n"


def format_export_step(to, format="rules"):
    return f"  - {{stage: export, format: {format}, to: {to}}}\n"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS_DIRECTORY / page).read_text("utf-8"), re.S)


SPLIT_ID = "split-criterion"
INVALID_RECIPES = [
    (LOAD_YAML + "  - stage: split-criteria\n", 5, "split-criteria", 'Did you mean '
    '"split-criterion"?'),
    (LOAD_YAML + GROW_YAML + "    max_dept: 3\n", 6, SPLIT_ID, 'option "max_dept". Did you mean '
    '"max_depth"?'),
    (LOAD_YAML + GROW_YAML + "    form: load\n", 6, SPLIT_ID, 'option "form". Did you '
    'mean "from"?'),
    (LOAD_YAML + GROW_YAML + "    criterion: ginny\n", 6, SPLIT_ID, 'criterion "ginny". Did you '
    'mean "gini"?'),
    (LOAD_YAML + GROW_YAML + "    branching: multi\n", 6, SPLIT_ID, 'Did you mean "multiway"?'),
    (LOAD_YAML + GROW_YAML + "    max_depth: deep\n", 6, SPLIT_ID, 'valid integer, but is "deep"'),
    (LOAD_YAML + GROW_YAML + "    min_leaf: -1\n", 6, SPLIT_ID, "`min_leaf`: it should be "
    "greater than"),
    (LOAD_YAML + "    columns:\n      age: numbr\n", 6, "load", 'Did you mean "number"?'),
    ("steps:\n  - stage: load\n    path: loans.csv\n", 2, "load", "`target`: this is required"),
    (LOAD_YAML.replace("loans", "loan"), 3, "load", 'no file loan.csv. Did you mean "loans.csv"?'),
    (RULES_YAML + "  - stage: export\n    format: jsn\n", 8, "export", 'Did you mean "json"?'),
    (RULES_YAML + "  - stage: export\n    too: a\n", 8, "export", 'Did you mean "to"?'),
    (RULES_YAML + "  - stage: export\n    to: ''\n", 8, "export", "`to`"),
    (RULES_YAML + format_export_step("a") + format_export_step("./a"), 8, "export-2",
     'as step "export" does'),
    (LOAD_YAML + "    target: sky\n", 5, "load", 'duplicate key "target"; it is already on line 4'),
    (LOAD_YAML + "    columns: {a: number, a: ignore}\n", 5, "load", 'duplicate key "a"'),
    (LOAD_YAML + "  - {to: a, to: b, stage: lcm-expand, "
    "id: wide}\n", 5, "wide", 'duplicate key "to"'),
    (RULES_YAML + format_export_step("a") + format_export_step("b, to: c"), 8, "export-2",
     'duplicate key "to"'),
    (LOAD_YAML + GROW_YAML + "    id: load\n", 6, "load", "duplicate id; the step at r.yaml:2"),
    (LOAD_YAML + GROW_YAML + "    from: lod\n", 6, SPLIT_ID, 'no step "lod". Did you mean "load"?'),
    (
        LOAD_YAML + "  - {stage: lcm-expand, id: a, from: b}\n  - {stage: lcm-expand, id: b}\n",
        5, "a", "cycle: a -> b -> a",
    ),
    (LOAD_YAML + GROW_YAML + "  - stage: lcm-expand\n", 6, "lcm-expand", f'but "{SPLIT_ID}" gives '
    'a Tree'),
    (LOAD_YAML + GROW_YAML + "  - stage: export\n", 6, "export", "Put leaf-probability "
    "between them."),
    ("steps:\n" + GROW_YAML, 2, SPLIT_ID, "has no input step"),
    (RULES_YAML + f"    from: [load, {SPLIT_ID}]\n", 7, "leaf-probability", "takes one input"),
    (CPADT_YAML + "      muu: 1\n", 8, SPLIT_ID, 'Did you mean "mu"?'),
    (CPADT_YAML + "      k: [0.5, 0.5, 0.5]\n", 8, SPLIT_ID, "must sum to 1, but sum to 1.5"),
    (CPADT_YAML + "      k: [-1, 1, 1]\n", 8, SPLIT_ID, "`criterion.k`"),
    (CPADT_YAML + "      k: [0.5, 0.5]\n", 8, SPLIT_ID, "`criterion.k`: it has too few items"),
    (CPADT_YAML + "      losses: {BP: 9}\n", 8, SPLIT_ID, "PP <= BP < NP"),
    (CPADT_YAML + "      losses: {BN: 9}\n", 8, SPLIT_ID, "NN <= BN < PN"),
    (CPADT_YAML + "      losses: {BP: 3.9, BN: 5.9}\n", 8, SPLIT_ID, "below beta"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "line", "step", "expected_message"),
    INVALID_RECIPES,
    ids=[case[3] for case in INVALID_RECIPES],
)
def test_invalid_recipe_error_gives_line_and_step_before_reading_data(
    text, line, step, expected_message
):
    Path("loans.csv").write_text("")  # loading this would give another error
    message = capture_error(text)
    assert message.startswith(f'r.yaml:{line}: step "{step}": ')
    assert expected_message in message
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "a recipe is a mapping"),
        ("step: []\n", 'r.yaml:1: unknown option "step". Did you mean "steps"?'),
        ("steps: []\n", "r.yaml:1: `steps`: it needs at least 1 item"),
        ("steps:\n  - load\n", "r.yaml:2: a step is a mapping; write it as `- stage: load`"),
        ("steps:\n\t- stage: load\n", "spaces, not tabs"),
        (LOAD_YAML + "    columns: {*: category}\n", "Write * in quotes"),
        ("steps: &a [*a]\n", "r.yaml:1"),
        ("plugins: [none.py]\n" + LOAD_YAML, "r.yaml:1: cannot read none.py"),
    ],
)
def test_malformed_recipe_file_gives_specific_error(text, expected_message):
    assert expected_message in capture_error(text)


def test_unknown_column_error_names_line_and_file():
    message = capture_error(LOAD_YAML + "    columns:\n      agee: number\n")
    assert message.startswith('r.yaml:6: step "load": ')
    assert 'loans.csv has no column "agee". Did you mean "age"?' in message


def test_malformed_cell_error_names_file_row_column_and_value():
    Path("loans.csv").write_text("age,class\n1,a\n2,b\nold,a\n")
    message = capture_error(LOAD_YAML + "    columns: {age: number}\n")
    assert message.startswith('loans.csv, row 4, column "age": ')  # the header is row 1
    assert '"old"' in message


def test_yaml_labels_are_not_coerced_to_numbers_or_booleans():
    Path("loans.csv").write_text("007,no\n" + "007,no\n7,true\n1.10,x\n" * 3)
    load_yaml = (
        LOAD_YAML.replace("class", "no") + "    columns: {007: category, no: {map: {x: 010}}}\n"
    )
    rules = run_yaml(load_yaml + GROW_YAML + LEAF_YAML)["leaf-probability"]
    assert (rules.target.name, rules.classes) == ("no", ("010", "no", "true"))
    assert list(rules.predict([{"007": "007"}, {"007": "7"}])) == ["no", "true"]


def test_shared_step_runs_once(capsys):
    prefix = write_plugin("print('ran')", "Table") + LOAD_YAML + "  - stage: mine\n"
    results = run_yaml(
        prefix + GROW_YAML + LEAF_YAML + GROW_YAML + "    from: mine\n    max_depth: 0\n"
    )
    assert capsys.readouterr().out == "ran\n"
    assert {"load", "leaf-probability", "split-criterion-2"} < set(results)
    assert isinstance(results["split-criterion-2"], Tree)
    assert len(results["split-criterion-2"]) == 1 < len(results["leaf-probability"])


def test_documented_plugins_branch_and_join(capsys):
    Path("mine.py").write_text("\n".join(read_code_blocks("plugins.md", "python")))
    results = run_yaml(read_code_blocks("plugins.md", "yaml")[-1])
    shallow, joined = results["shallow"], results["shortest"]
    assert joined.rules == shallow.rules
    assert joined.notes["lengths"] == {"deep": 4, "shallow": 3}
    assert joined.notes["splits"]["criterion"] == "purity"
    assert capsys.readouterr().out == "".join(f"then {r.prediction}\n" for r in shallow.rules)
    assert "unknown criterion" in capture_error(LOAD_YAML + GROW_YAML + "    criterion: purity\n")


@pytest.mark.parametrize(
    "text", read_code_blocks("recipes.md", "yaml"), ids=["chain", "branches", "swap"]
)
def test_documented_recipes_run(text):
    Path("mine.py").touch()
    assert isinstance([*run_yaml(text).values()][-1], RuleSet)


@pytest.mark.parametrize(
    ("body", "flow", "expected_message"),
    [
        ("1 / 0", "RuleSet", 'mine.py:10: stage "mine" raised ZeroDivisionError'),
        ("return 1", "RuleSet", "returned int, not a RuleSet"),
        ("1 +", "RuleSet", "mine.py:10: cannot import it: SyntaxError"),
        ("pass", "'RuleSet'", "must take and give the class Table, Tree or RuleSet"),
        ("context.note('n', {1})", "RuleSet", "a note holds a set"),
    ],
)
def test_faulty_plugin_gives_specific_error(body, flow, expected_message):
    assert expected_message in capture_error(
        write_plugin(body, flow)
        + RULES_YAML
        + "  - stage: mine\n"
        + format_export_step("m", "json")
    )


def test_plugin_validator_error_names_its_line():
    prefix = write_plugin()
    with Path("mine.py").open("a") as file:
        file.write("    def model_post_init(self, _):\n        {}['k']\n")
    message = capture_error(prefix + RULES_YAML + "  - stage: mine\n")
    assert message.startswith('r.yaml:8: step "mine": mine.py:13: ')
    assert "KeyError" in message


def test_note_with_numpy_values_is_serialized():
    prefix = write_plugin("context.note('n', [np.int64(2), np.arange(2)])")
    run_yaml(prefix + RULES_YAML + "  - stage: mine\n" + format_export_step("m", "json"))
    assert RuleSet.load("out/r/m").notes["n"] == [2, [0, 1]]


def test_inputs_are_relative_to_the_recipe():
    Path("sub").mkdir()
    Path("loans.csv").rename("sub/loans.csv")
    Path("sub/mill.yaml").write_text(RULES_YAML + format_export_step("rules.txt"))
    run("sub/mill.yaml")
    assert "IF" in Path("out/mill/rules.txt").read_text("utf-8")


def test_dict_recipe_with_dataframe_matches_yaml_recipe():
    steps = [
        {"stage": "load", "target": "class"},
        {"stage": SPLIT_ID},
        {"stage": "leaf-probability"},
    ]
    rules = run({"steps": steps}, data=pd.read_csv("loans.csv"))["leaf-probability"]
    assert rules.rules == run_yaml(RULES_YAML)["leaf-probability"].rules


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({f"{SPLIT_ID}.max_depth": 0}, 1),
        ([f"{SPLIT_ID}.max_depth=1"], 3),
        ([f"{SPLIT_ID}.max_depth=1", f"{SPLIT_ID}.max_depth=null"], 4),
        (["load.columns.age=ignore"], 3),
        (["load.columns={age: ignore}"], 3),
        ([f"{SPLIT_ID}.criterion=cpadt", f"{SPLIT_ID}.criterion.mu=0.3"], 4),
    ],
)
def test_set_overrides_options(settings, length):
    assert len(run_yaml(RULES_YAML, set=settings)["leaf-probability"]) == length


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("lod.path=x", 'Did you mean "load"?'),
        ("load.pth=x", 'Did you mean "path"?'),
        ("load.path", "ID.OPTION=VALUE"),
        (f"{SPLIT_ID}.max_depth=-1", "`max_depth`"),
        (f"{SPLIT_ID}.from=load", "Only a stage's own options"),
    ],
)
def test_invalid_override_error_names_set_argument(setting, expected_message):
    message = capture_error(RULES_YAML, set=[setting])
    assert message.startswith(f"--set {setting}: ")
    assert expected_message in message


@pytest.mark.parametrize(
    "last", ["  - stage: mine\n", format_export_step("b") + format_export_step("b/c")]
)
def test_failed_run_leaves_earlier_outputs_unchanged(last, capsys):
    run_yaml(RULES_YAML + format_export_step("a"))
    before = {path.name: path.read_bytes() for path in Path("out/r").iterdir()}
    assert before.keys() == {"a", ".rulemill-checksums.json"}
    capture_error(
        write_plugin("1 / 0")
        + RULES_YAML
        + format_export_step("a", "json")
        + "  - stage: export\n"
        + last
    )
    assert {path.name: path.read_bytes() for path in Path("out/r").iterdir()} == before
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("to", "expected_message"),
    [("loans.csv", "is an input"), ("r.yaml", "is an input"), ("r.yaml/a", "is not a directory")],
)
def test_invalid_output_path_is_rejected_before_reading_data(to, expected_message):
    Path("loans.csv").write_text("")
    assert expected_message in capture_error(RULES_YAML + format_export_step(to), out=".")
