"""Test that exceeding a limit raises an error naming it, and that extreme valid input works.

Every case runs in a child process with limited memory and time.
"""

import contextlib
import gzip
import io
import json
import multiprocessing
import os
import re
import runpy
import signal
import warnings
import zipfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from rulemill.model import Column, Condition, RulemillError, RuleSet
from rulemill.model.core import limits
from rulemill.model.rules.base_rule_set import Rule
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.commands.cli import app

resource = pytest.importorskip("resource")

MEMORY_LIMIT_BYTES = 4 << 30  # Address space, of which the libraries reserve nearly half.
TIMEOUT_SECONDS = 300  # Enough to compile every kernel on a busy machine.
FORMATS = ("rules", "markdown", "html", "svg", "python", "sql", "dmn", "csv", "json")


def run_with_resource_limits(directory, function, args):
    resource.setrlimit(
        resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1])
    )
    os.chdir(directory)
    # With no handler, SIGALRM terminates the process even inside a kernel.
    signal.alarm(TIMEOUT_SECONDS)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            return function(*args)
    finally:
        signal.alarm(0)


@pytest.fixture(scope="module")
def children():
    """A list holding the child's executor, which all tests reuse until the child dies."""
    executors = []
    yield executors
    for executor in executors:
        executor.shutdown()


@pytest.fixture
def capped(children, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # each thread reserves address space

    def run_in_child(function, *args):
        if not children:
            children.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        try:
            return children[0].submit(run_with_resource_limits, tmp_path, function, args).result()
        except BrokenProcessPool:
            children.clear()
            pytest.fail("the child ran out of time or memory")

    return run_in_child


def run_cli(*args):
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        app(list(args), standalone_mode=False)
    return stdout.getvalue()


def run_learn(table, *options):
    pd.DataFrame(table).to_csv("t.csv", index=False)
    run_cli("learn", "t.csv", "--target", "y", "--out", ".", *options)
    return RuleSet.load("model.json")


def learn_full_tree(table, *, expand=None, grow=None, **load_options):
    steps = [
        {"stage": "load", "target": "y", **load_options},
        {"stage": "lcm-expand", **(expand or {})},
        {"stage": "split-criterion", **(grow or {})},
        {"stage": "leaf-probability"},
        {"stage": "export", "format": "json", "to": "model.json"},
    ]
    return run({"steps": steps}, data=pd.DataFrame(table), out=".")["export"]


def format_value_list(values):
    return "|".join(f"v{value}" for value in values)


def build_probabilistic_rules(conjunctions):
    """Return one rule per conjunction of (column, value) pairs, over 20 columns of 50 values."""
    values = format_value_list(range(50)).split("|")
    columns = tuple(
        Column(name=f"c{column_index}", kind="one-of", values=values, separator="|")
        for column_index in range(20)
    )
    rules = [
        Rule(
            tuple(
                Condition(f"c{column_index}", "in", None, (f"v{value_index}",))
                for column_index, value_index in pairs
            ),
            "u",
            (1, 0),
            (1, 0),
            1,
        )
        for pairs in conjunctions
    ]
    rules.append(Rule((), "v", (0, 1), (0, 1), 1))
    target = Column(name="y", kind="category", values=("u", "v"))
    return RuleSet(columns, target, ("u", "v"), tuple(rules))


ALL_VALUES_ROW = {f"c{c}": format_value_list(range(50)) for c in range(20)}
SMALL_TABLE = {"x": np.arange(40) - 19.5, "y": ["u"] * 20 + ["v"] * 20}


# Input that exceeds a limit


def check_recipe(recipe):
    Path("r.yaml").write_text(recipe)
    run_cli("check", "r.yaml")


def check_long_recipe():
    check_recipe("#" * 1_000_001)


def check_nested_recipe(depth):
    check_recipe("steps: " + "[" * depth + "]" * depth)


def check_exponential_aliases():
    levels = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(12))
    check_recipe("\n".join(["a0: &a0 x", *levels]))


def run_large_matrix():
    axes = ("split-criterion.max_depth", "split-criterion.min_leaf", "leaf-probability.smoothing")
    matrix = {axis: list(range(1, 1001)) for axis in axes}
    load_step = {"stage": "load", "path": "t.csv", "target": "y"}
    run(
        {
            "matrix": matrix,
            "steps": [load_step, {"stage": "split-criterion"}, {"stage": "leaf-probability"}],
        }
    )


def learn_many_columns():
    Path("t.csv").write_text(
        ",".join(f"c{i}" for i in range(20_000)) + ",y\n" + "1," * 20_000 + "u\n"
    )
    run_cli("learn", "t.csv", "--target", "y")


def learn_many_tags():
    tags = [format_value_list(range(start, start + 1000)) for start in range(0, 21_000, 1000)]
    learn_full_tree({"x": tags, "y": list("uvw") * 7}, columns={"x": "tags"})


def learn_many_classes():
    run_learn({"x": 1, "y": [f"k{i}" for i in range(1001)]})


def learn_many_values():
    values = np.arange(1_000_001).astype(str)
    learn_full_tree({"x": values, "y": "u"}, columns={"x": "category"})


def learn_many_values_and_classes():
    codes = np.arange(100_000)
    labels = (codes % 500).astype(str)
    kinds = {"x": "category", "y": "category"}
    learn_full_tree({"x": codes.astype(str), "y": labels}, columns=kinds)


def learn_many_columns_and_classes():
    table = pd.DataFrame(np.random.default_rng(0).random((1000, 1100))).add_prefix("c")
    learn_full_tree(table.assign(y=[f"k{i}" for i in range(1000)]))


def learn_long_cell():
    run_learn(
        {"x": [format_value_list(range(1001)), "v1"], "y": ["u", "v"]}, "--column", "x=one-of"
    )


def write_workbook(*filled, formatted=()):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet("A & B")
        for cell in filled:
            sheet.write(cell, "y")
        for cell in formatted:
            sheet.write_blank(cell, None, book.add_format({"bold": True}))


def learn_distant_cells(*filled):
    write_workbook(*filled)
    run_cli("learn", "t.xlsx", "--target", "y")


def learn_oversized_workbook():
    write_workbook("A1")
    with zipfile.ZipFile("t.xlsx", "a") as archive:
        archive.writestr("xl/worksheets/sheet2.xml", "")
        # Fake the size: compressing that much data would take seconds.
        archive.filelist[-1].file_size = 2_000_000_001
    run_cli("learn", "t.xlsx", "--target", "y")


def learn_sparse_arff():
    header = "".join(f"@attribute c{i} numeric\n" for i in range(10_000))
    Path("t.arff").write_text(f"@relation t\n{header}@data\n" + "{0 1}\n" * 100_000)
    run_cli("learn", "t.arff", "--target", "c0")


def learn_oversized_gzip():
    Path("t.csv.gz").write_bytes(gzip.compress(b"x,y\n" * 2_500_000) * 401)
    run_cli("learn", "t.csv.gz", "--target", "y")


def export_oversized_model():
    with Path("model.json").open("wb") as file:
        file.truncate(1_000_000_001)
    run_cli("export", "model.json")


def export_points_model(kind, *points):
    """Write a points model whose rules have `points`, and export it."""
    target = {"name": "y", "kind": kind} | ({} if kind == "number" else {"positive": "b"})
    model = {"format_version": 2, "form": "points", "target": "y", "target_column": target}
    model |= {
        "columns": [],
        "rules": [{"points": rule_points, "conditions": []} for rule_points in points],
    }
    if kind != "number":
        model |= {"classes": ["a", "b"], "answers": [{"from": None, "prediction": "a"}]}
    Path("model.json").write_text(json.dumps(model))
    run_cli("export", "model.json")


def learn_tree_with_many_fractional_rows():
    """Learn a tree in which each of 400,000 rows can take any of 150 branches."""
    single_values = [f"v{value}" for value in range(150)] * 2
    table = {
        "x": single_values + [format_value_list(range(150))] * 400_000,
        "y": list("uv") * 200_150,
    }
    learn_full_tree(table, columns={"x": "one-of"}, grow={"branching": "multiway"})


def predict_with_overlapping_rules():
    rng = np.random.default_rng(0)
    conjunctions = [
        zip(rng.permutation(20)[:3], rng.integers(50, size=3), strict=True) for _ in range(60)
    ]
    build_probabilistic_rules(conjunctions).predict([ALL_VALUES_ROW])


def write_long_expansion():
    cells = [format_value_list(range(size)) for size in (7, 11, 13, 17, 19)]
    learn_full_tree(
        {"x": cells, "y": list("uvuvu")}, columns={"x": "one-of"}, expand={"to": "e.csv"}
    )


def learn_with_weight(role, value):
    run_learn(SMALL_TABLE | {"w": value}, "--set", f"load.{role}=w")


def render_template(source):
    learn_full_tree(SMALL_TABLE)
    Path("t.j2").write_text(source)
    return run_cli("export", "model.json", "--template", "t.j2")


def wrap_in_loop(body, times=100_000):
    return f"{{% for _ in range({times}) %}}{body}{{% endfor %}}"


RECURSIVE_TEMPLATE = (
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}"
)
DOUBLING_TEMPLATE = "{% set s = namespace(s='x' * 10000000) %}" + wrap_in_loop(
    "{% set s.s = s.s ~ s.s %}", 60
)


def parse_repeated_text(text, times):
    RuleSet.parse(text * times + "\nELSE b", [{"x": 1, "y": "a"}, {"x": 2, "y": "b"}], "y")


OVER_LIMIT_CASES = [
    (limits.RECIPE_BYTES, check_long_recipe),
    (limits.RECIPE_DEPTH, check_nested_recipe, 21),
    (limits.RECIPE_DEPTH, check_nested_recipe, 400),
    (limits.RECIPE_VALUES, check_exponential_aliases),
    (limits.STEPS, run_large_matrix),
    (limits.COLUMNS, learn_many_columns),
    (limits.COLUMNS, learn_many_tags),
    (limits.CLASSES, learn_many_classes),
    (limits.VALUES, learn_many_values),
    (limits.COLUMN_COUNTS, learn_many_values_and_classes),
    (limits.TABLE_COUNTS, learn_many_columns_and_classes),
    (limits.CELL_VALUES, learn_long_cell),
    (limits.WORKBOOK_BYTES, learn_oversized_workbook),
    (limits.GRID_CELLS, learn_distant_cells, "XFD1048576"),
    (limits.GRID_CELLS, learn_distant_cells, "A1", "XFD1048576"),
    (limits.GRID_CELLS, learn_distant_cells, "XFD1", "A1048576"),
    (limits.GRID_CELLS, learn_sparse_arff),
    (limits.UNZIPPED_BYTES, learn_oversized_gzip),
    (limits.MODEL_BYTES, export_oversized_model),
    (limits.RULES_TEXT, parse_repeated_text, " ", 20_000_001),
    (limits.RULES, parse_repeated_text, "IF x > 1 THEN a ", 100_001),
    (limits.RULE_CLAUSES, parse_repeated_text, "IF " + "x > 1 AND " * 1000 + "x > 1 THEN a", 1),
    (
        limits.SET_VALUES,
        parse_repeated_text,
        "IF x is in set s THEN a\n" * 1001 + "Set s: " + "1," * 10_000,
        1,
    ),
    (limits.FORMULA_TEXT, parse_repeated_text, "Let z = " + "x" * 10_001, 1),
    (limits.FORMULA_TERMS, parse_repeated_text, "Let z = " + "-" * 2000 + "x", 1),
    (limits.POINTS, export_points_model, "category", 6000, -6000),
    (limits.TOTAL_DIGITS, export_points_model, "number", 1e12, 0.0001),
    (limits.FRACTIONAL_ROWS, learn_tree_with_many_fractional_rows),
    (limits.FRACTIONS_PER_ROW, predict_with_overlapping_rules),
    (limits.EXPANDED_VALUES, write_long_expansion),
    (limits.WEIGHT, learn_with_weight, "weight", 1e300),
    (limits.WEIGHT, learn_with_weight, "weight", -1),
    (limits.WEIGHT, learn_with_weight, "count", np.inf),
    (limits.TEMPLATE_STEPS, render_template, wrap_in_loop(wrap_in_loop(wrap_in_loop("")))),
    (limits.TEMPLATE_TEXT, render_template, wrap_in_loop("{{ 'x' * 1000000 }}")),
    (limits.TEMPLATE_TEXT, render_template, DOUBLING_TEMPLATE),
]


@pytest.mark.parametrize("past", OVER_LIMIT_CASES, ids=lambda past: past[1].__name__)
def test_exceeded_limit_error_names_limit(capped, past):
    limit, *function_and_args = past
    name = "" if limit is limits.WEIGHT else f" {limit.description}"
    with pytest.raises(RulemillError, match=re.escape(f"the limit of {limit.maximum:,}{name}")):
        capped(*function_and_args)


def test_every_limit_has_test_case():
    defined_limits = {limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)}
    assert defined_limits == {limit for limit, *_ in OVER_LIMIT_CASES}


def render_recursive_template():
    # Macro calls are slow: reaching the real limit would take seconds.
    with mock.patch.object(limits, "TEMPLATE_STEPS", limits.Limit(10_000, "loop iterations")):
        render_template(RECURSIVE_TEMPLATE)


def test_macro_calls_count_towards_template_step_limit(capped):
    with pytest.raises(RulemillError, match=r"t\.j2:1: it runs too long"):
        capped(render_recursive_template)


def test_child_memory_limit_is_enforced(capped):
    with pytest.raises(MemoryError):
        capped(np.empty, MEMORY_LIMIT_BYTES, np.uint8)


# Extreme input within the limits


def exercise_model(formats=FORMATS):
    """Predict, audit and export with model.json, and return its accuracy on t.csv."""
    table = pd.read_csv("t.csv", dtype=str, keep_default_na=False)
    run_cli("predict", "model.json", "t.csv", "-o", "p.csv")
    predicted = pd.read_csv("p.csv", usecols=["prediction"])["prediction"]
    audit = run_cli("audit", "model.json", "t.csv", "--page", "a.html", "--recount", "r.json")
    assert "No shift is beyond chance" in audit
    for format in formats:
        run_cli("export", "model.json", "--format", format, "-o", f"export.{format}")
    predict = runpy.run_path("export.python")["predict"]
    assert list(map(predict, table[:5].to_dict("records"))) == list(predicted[:5])
    return (predicted == table["y"]).mean()


def score_list_and_tree(table, load):
    """Return the accuracy of the condensed list and of the full tree."""
    run_learn(table, *(f"--set=load.{key}={value}" for key, value in load.items()))
    list_accuracy = exercise_model()
    learn_full_tree(table, **load)
    return list_accuracy, exercise_model()


SECOND_HALF_MASK = np.repeat([0, 1], 20)
EDGE_CASE_TABLES = {
    "one row": ({"x": [1], "y": ["u"]}, {}, 1),
    "one class": (SMALL_TABLE | {"y": "u"}, {}, 1),
    "a missing column": (SMALL_TABLE | {"m": np.nan}, {}, 1),
    "only missing columns": (SMALL_TABLE | {"x": np.nan, "m": np.nan}, {}, 0.5),
    "only infinities": (SMALL_TABLE | {"x": np.where(SECOND_HALF_MASK, np.inf, -np.inf)}, {}, 1),
    "some infinities": (
        SMALL_TABLE | {"x": np.where(SECOND_HALF_MASK, np.inf, SMALL_TABLE["x"])},
        {},
        1,
    ),
    "the largest floats": (
        SMALL_TABLE | {"x": np.where(SECOND_HALF_MASK, 1.7e308, 1.6e308)},
        {},
        1,
    ),
    "zero weights": (SMALL_TABLE | {"w": [0, 1] * 10 + [1, 0] * 10}, {"weight": "w"}, 1),
    "huge weights": (SMALL_TABLE | {"w": 1e15}, {"weight": "w"}, 1),
    "huge and tiny weights": (
        SMALL_TABLE | {"w": [1e-300, 1e15] * 10 + [1e15, 1e-300] * 10},
        {"weight": "w"},
        1,
    ),
}


@pytest.mark.parametrize("name", EDGE_CASE_TABLES)
def test_edge_case_table_gives_expected_accuracy(capped, name):
    table, load, accuracy = EDGE_CASE_TABLES[name]
    assert capped(score_list_and_tree, table, load) == (accuracy, accuracy)


def test_all_zero_weights_are_rejected(capped):
    with pytest.raises(RulemillError, match="every row has a count or a weight of 0"):
        capped(learn_with_weight, "weight", 0)


def fit_huge_counts():
    table = pd.DataFrame(SMALL_TABLE)
    model = RuleClassifier().fit(table[["x"]], table["y"], counts=1e15)
    return model.score(table[["x"]], table["y"]), [rule.rows for rule in model.rules_.rules]


def test_huge_counts_give_exact_row_counts(capped):
    assert capped(fit_huge_counts) == (1, [20e15, 20e15])


def learn_distant_formatted_cell():
    write_workbook("A1", "A2", formatted=["XFD1048576"])
    return run_cli("learn", "t.xlsx", "--target", "y")


def test_distant_empty_formatted_cell_does_not_count_towards_grid_limit(capped):
    assert "(1 of 1 row)" in capped(learn_distant_formatted_cell)


def fit_wide_table():
    table = pd.DataFrame(np.random.default_rng(0).random((40, 10_000))).add_prefix("c")
    labels = np.where(table["c9000"] > 0.5, "u", "v")
    model = RuleClassifier().fit(table, labels)
    model.rules_.save("model.json")
    run_cli("export", "model.json", "--format", "html")
    return [column.name for column in model.rules_.tested], model.score(table, labels)


def test_informative_column_is_found_among_10_000(capped):
    assert capped(fit_wide_table) == (["c9000"], 1)


def make_500_class_table(row_count):
    label = np.arange(row_count) % 500
    return pd.DataFrame(
        {"x": label // 2, "odd": label % 2, "y": np.char.add("k", label.astype(str))}
    )


def audit_500_class_tree():
    audit = learn_full_tree(make_500_class_table(1000)).audit(make_500_class_table(1000))
    return audit.results["accuracy"], audit.shifts


def test_full_tree_separates_500_classes(capped):
    assert capped(audit_500_class_tree) == (1, [])


def evaluate_large_500_class_table():
    """Evaluate on a table for which a rows-by-classes array would exceed the memory limit."""
    table = make_500_class_table(1_200_000)
    table.loc[::2, ["x", "y"]] = -1, "common"
    table[:2000].to_csv("few.csv", index=False)
    table.to_parquet("many.parquet")
    settings = ("condense.effort=0.05", "evaluate.test=many.parquet")
    options = ["--max-rules=2", "--cost=k1:common=2", *(f"--set={text}" for text in settings)]
    run_cli("learn", "few.csv", "--target=y", "--out=.", *options)
    rules = RuleSet.load("model.json")
    return rules.notes["evaluation"]["accuracy"], rules.audit("many.parquet").results["accuracy"]


def test_500_classes_with_costs_on_million_rows_fit_in_memory(capped):
    assert capped(evaluate_large_500_class_table) == pytest.approx((0.502, 0.502))


def learn_long_tag_lists():
    table = {
        f"c{column_index}": [format_value_list(range(start, start + 50)) for start in (0, 50) * 20]
        for column_index in range(20)
    }
    return run_learn(
        table | {"y": list("uv") * 20}, "--column=*=tags", "--set=evaluate.folds=2"
    ).classes


def test_long_tag_lists_are_not_parsed_as_columns(capped):
    assert capped(learn_long_tag_lists) == ("u", "v")


def score_high_cardinality_tree():
    codes = np.arange(200_000) // 2
    labels = np.where(codes % 3, "u", "v")
    table = pd.DataFrame({"x": np.char.add("v", codes.astype(str)), "y": labels})
    table.to_csv("t.csv", index=False)
    learn_full_tree(table, columns={"x": "category"}, grow={"criterion": "gini"})
    return exercise_model(["python", "sql"])


def test_category_with_100_000_values_is_learned_and_exported(capped):
    assert capped(score_high_cardinality_tree) == 1


def score_probabilistic_table():
    """Return the accuracy on cells that list 50 values, of which one has nearly all the weight.

    A row has class u if any of ten column pairs matches.
    """
    cells = np.array(
        [
            "|".join(f"v{v}:{1 + 9999 * (v == mode_index)}" for v in range(50))
            for mode_index in range(4)
        ]
    )
    mode_index = np.random.default_rng(0).integers(4, size=(1000, 20))
    has_pair = ((mode_index[:, ::2] == 0) & (mode_index[:, 1::2] == 1)).any(axis=1)
    table = pd.DataFrame(cells[mode_index]).add_prefix("c").assign(y=np.where(has_pair, "u", "v"))
    run_learn(table, "--column=*=weighted", "--set=evaluate.holdout=0.2")
    return exercise_model([format for format in FORMATS if format not in ("sql", "dmn")])


def test_20_columns_of_50_weighted_values_are_learned(capped):
    assert capped(score_probabilistic_table) > 0.99


def predict_with_thirty_rules():
    """Return the probability of class v from the model and from its Python export.

    Unless equivalent fractional rows are merged, these rules create tens of millions of them.
    """
    rules = build_probabilistic_rules(
        [(column_index, value_index), (column_index + 1, value_index)]
        for column_index in range(0, 20, 2)
        for value_index in range(3)
    )
    rules.save("model.json")
    run_cli("export", "model.json", "--format", "python", "-o", "rules.py")
    exported = runpy.run_path("rules.py")["predict_proba"](ALL_VALUES_ROW)
    return rules.predict_proba([ALL_VALUES_ROW])[0, 1], exported["v"]


def test_probabilistic_row_gets_exact_probability_with_many_rules(capped):
    no_match_probability = (1 - 3 / 50**2) ** 10
    assert capped(predict_with_thirty_rules) == pytest.approx(
        (no_match_probability, no_match_probability), abs=1e-12
    )
