"""Test the recipe matrix, `jobs`, and the `compare` and `rough-sets` stages."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.model.metadata.metric import get_metric
from rulemill.pipeline import run
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.stages.compare.significance import (
    apply_holm_correction,
    compute_ranks,
    run_wilcoxon_test,
)
from rulemill.stages.export.plots.plot import MethodPoint, Plot

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
STEPS_YAML = """
steps:
  - {stage: load, path: a.csv, target: class}
  - {stage: split-criterion, id: grow}
  - {stage: prune-by-confidence, id: prune, threshold: 1}
  - {stage: leaf-probability, id: rules}
"""
DEPTH_MATRIX = "matrix:\n  grow.max_depth: [0, 1, 2, 9]"
DATA_AND_DEPTH_MATRIX = "matrix:\n  load.path: [a.csv, b.csv]\n  grow.max_depth: [0, 2]"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.integers(0, 9, (120, 3)), columns=["x", "y", "z"])
        is_good = ((frame.x > 2) & (frame.y > 2)) ^ (rng.random(120) < 0.1)
        frame.assign(**{"class": np.where(is_good, "good", "bad")}).to_csv(
            f"{name}.csv", index=False
        )
        Path(f"{name}.folds").write_text("0\n1\n2\n" * 40)


def write_recipe(text):
    Path("r.yaml").write_text(text, encoding="utf-8")
    return "r.yaml"


def run_comparison(matrix, options="", extra_steps="", **run_options):
    compare_step = f"  - {{stage: compare, csv: all.csv, per_fold: folds.csv, {options}}}\n"
    return run(
        write_recipe(matrix + STEPS_YAML + compare_step + extra_steps), out="out", **run_options
    )


def test_matrix_branches_are_named_and_share_common_steps():
    matrix = "matrix:\n  grow.criterion: [gini, {name: cpadt, mu: 0}]\n  prune.threshold: [0.7, 1]"
    assert list(Recipe.read(write_recipe(matrix + STEPS_YAML)).steps)[:5] == [
        "load",
        "grow[gini]",
        "grow[cpadt mu=0]",
        "prune[gini, threshold=0.7]",
        "prune[gini, threshold=1]",
    ]


def test_named_matrix_entries_share_identical_steps():
    matrix = "matrix:\n  way:\n    p: {}\n    q: {prune.threshold: 0.6}\n    r: {grow.max_depth: 1}"
    steps = Recipe.read(write_recipe(matrix + STEPS_YAML)).steps
    assert [steps[f"prune[{entry}]"].input_ids[0] for entry in "pqr"] == [
        "grow[p]",
        "grow[p]",
        "grow[r]",
    ]
    assert "grow[q]" not in steps


def test_branch_equals_standalone_run_and_has_separate_directory():
    export = "  - {stage: export, format: rules, to: rules.txt}\n"
    branches = run(write_recipe(DATA_AND_DEPTH_MATRIX + STEPS_YAML + export), out="out")
    standalone = run(write_recipe(STEPS_YAML), set={"load.path": "b.csv", "grow.max_depth": 2})[
        "rules"
    ]
    assert branches["rules[b, max_depth=2]"].rules == standalone.rules
    assert Path("out/b/max_depth=2/rules.txt").read_text("utf-8").strip() == str(standalone).strip()


def test_set_replaces_axis_and_rejects_option_that_matrix_overrides():
    recipe = write_recipe(DEPTH_MATRIX + STEPS_YAML)
    results = run(recipe, set=["matrix.grow.max_depth=[3, 4]"], keep=False)
    assert list(results) == ["rules[max_depth=3]", "rules[max_depth=4]"]
    with pytest.raises(RulemillError, match=r"Set matrix.grow.max_depth instead"):
        run(recipe, set=["grow.max_depth=3"])


@pytest.mark.parametrize(
    ("axis", "expected_message"),
    [
        ("gro.max_depth: [1]", 'Did you mean "grow"?'),
        ("grow.max_dept: [1]", 'Did you mean "max_depth"?'),
        ("grow.max_depth: [1, -1]", 'step "grow[max_depth=-1]": `max_depth`'),
        ("grow.max_depth: [1, 1]", "twice"),
        ("grow.max_depth: []", "give the matrix"),
        ("grow.max_depth: 3", "give the matrix"),
        ("way: {a: {}}", "sets no option"),
        ("load.path: [a.csv, c.csv]", "no file c.csv"),
        ("{grow.max_depth: [1], way: {a: {grow.max_depth: 2}}}", "too"),
    ],
)
def test_invalid_matrix_error_names_line(axis, expected_message):
    with pytest.raises(RulemillError, match=r"^r.yaml:2: ") as exc_info:
        run(write_recipe(f"matrix:\n  {axis}{STEPS_YAML}"))
    assert expected_message in str(exc_info.value)


def test_oversized_matrix_is_rejected():
    values = list(range(100))
    with pytest.raises(RulemillError, match="past the limit"):
        run(
            write_recipe(
                f"matrix: {{grow.max_depth: {values}, grow.min_leaf: {values}}}{STEPS_YAML}"
            )
        )


def test_results_are_independent_of_job_count(capsys):
    extra_steps = "  - {stage: export, format: json}\n  - {stage: export, from: rules}\n"
    outputs = []
    for jobs in (None, 3):
        steps = list(run_comparison(DATA_AND_DEPTH_MATRIX, "to: table.md", extra_steps, jobs=jobs))
        by_fold = pd.read_csv("out/folds.csv").drop(columns="seconds")
        outputs.append((steps, capsys.readouterr().out, by_fold.to_csv()))
    assert outputs[0] == outputs[1]
    assert "# export-2[b, max_depth=2]\n1. IF" in outputs[0][1]


def test_jobs_run_branches_concurrently():
    Path("meet.py").write_text(
        "import threading\n"
        "from rulemill.model import RuleSet\n"
        "from rulemill.pipeline import Stage\n"
        "both = threading.Barrier(2, timeout=20)\n"
        "class Meet(Stage):\n"
        "    name = 'meet'\n"
        "    takes = gives = RuleSet\n"
        "    def run(self, rules, context):\n"
        "        both.wait()\n"
        "        return rules\n"
    )
    header = "plugins: [meet.py]\nmatrix: {grow.max_depth: [1, 2]}"
    assert (
        len(run(write_recipe(header + STEPS_YAML + "  - stage: meet\n"), jobs=2, keep=False)) == 4
    )


def test_comparison_metrics_match_manual_cross_validation():
    run_comparison(DATA_AND_DEPTH_MATRIX, "folds: '{data}.folds', tests: tests.csv")
    frame, fold, metrics = pd.read_csv("b.csv"), np.arange(120) % 3, []
    for fold_index in range(3):
        rules = run(
            write_recipe(STEPS_YAML), data=frame[fold != fold_index], set={"grow.max_depth": 2}
        )["rules"]
        is_correct = rules.predict(frame[fold == fold_index]) == frame["class"][fold == fold_index]
        metrics.append([is_correct.mean(), len(rules) - 1, rules.condition_count, 2])
    metric_names = ["accuracy", "rules", "conditions", "depth"]
    by_fold = pd.read_csv("out/folds.csv").query("dataset == 'b' and method == 'max_depth=2'")
    assert by_fold[metric_names].to_numpy() == pytest.approx(np.array(metrics))
    last_row = pd.read_csv("out/all.csv").iloc[-1]
    assert list(last_row[metric_names]) == pytest.approx(np.mean(metrics, axis=0))
    assert (last_row["sd"], last_row["rank"]) == pytest.approx((by_fold["accuracy"].std(), 1))
    test_row = pd.read_csv("out/tests.csv").iloc[0]
    assert list(test_row) == ["max_depth=0", "max_depth=2", 0, 0, 2, 0.5, 0.5]


def test_two_load_configurations_of_one_file_share_folds():
    frame = pd.read_csv("a.csv")
    frame.assign(copy=frame.z).to_csv("a.csv", index=False)
    no_smoothing = {"rules.smoothing": 0}  # Smoothed probabilities depend on the number of columns.
    results = run_comparison("matrix: {load.columns.copy: [number, ignore]}", set=no_smoothing)
    note = results["compare"].notes["comparison"]
    assert note["datasets"] == ["a"]
    number_folds = pd.read_csv("out/folds.csv").query("method == 'number'")
    ignore_folds = pd.read_csv("out/folds.csv").query("method == 'ignore'")
    assert list(number_folds["accuracy"]) == list(ignore_folds["accuracy"])
    assert number_folds["accuracy"].nunique() > 1


def test_compare_returns_best_model_with_its_evaluation(capsys):
    results = run_comparison(DEPTH_MATRIX, "repeats: 2")
    best_model, table = results["compare"], pd.read_csv("out/all.csv", index_col="method")
    assert best_model.rules == results[f"rules[{table['accuracy'].idxmax()}]"].rules
    best_settings = {"grow.max_depth": int(table["accuracy"].idxmax().partition("=")[2])}
    evaluated = run(
        write_recipe(STEPS_YAML + "  - {stage: evaluate, repeats: 2}"), set=best_settings
    )["evaluate"]
    assert best_model.notes["evaluation"] == evaluated.notes["evaluation"]
    assert "Its score is optimistic" in capsys.readouterr().out


def test_shortest_selects_smallest_model_within_one_standard_error(recipes):
    settings = {"load.path": str(recipes / "data/penguins.csv"), "rules.smoothing": 0}
    matrix = "matrix: {grow.max_depth: [1, 2, 3, 4], grow.min_leaf: [1, 4]}"
    note = run_comparison(matrix, "choose: shortest", set=settings)["compare"].notes["comparison"]
    table = pd.read_csv("out/all.csv", index_col="method")
    best = table.loc[note["best"]]
    within_one_se = table[table["accuracy"] >= best["accuracy"] - best["sd"] / 5**0.5]
    assert best["accuracy"] == table["accuracy"].max()
    assert note["chosen"] == within_one_se["conditions"].idxmin() != note["best"]


def test_axis_on_compare_option_creates_one_comparison_per_value():
    results = run_comparison(
        DATA_AND_DEPTH_MATRIX.replace("load.path: [a.csv, b.csv]", "compare.holdout: [0.2, 0.5]")
    )
    assert results["compare[holdout=0.5]"].notes["evaluation"]["rows"] == 60
    assert Path("out/holdout=0.2/all.csv").exists()


def test_methods_on_different_data_are_not_compared():
    second_branch = "  - {stage: load, path: b.csv, target: class}\n  - {stage: split-criterion}\n"
    second_branch += (
        "  - {stage: leaf-probability, id: other}\n  - {stage: compare, from: [rules, other]}"
    )
    with pytest.raises(RulemillError, match='"other" was not run on "a"'):
        run(write_recipe(STEPS_YAML + second_branch))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("folds: 1", "`folds`: it must be an integer of at least 2"),
        ("folds: 3, holdout: 0.2", "`holdout`: give `folds` or `holdout`, not both"),
        ("folds: '{data}.none'", "cannot read a.none"),
    ],
)
def test_invalid_folds_error_names_step_and_reason(options, expected_message):
    with pytest.raises(RulemillError, match=r'^r.yaml:8: step "compare": ') as exc_info:
        run_comparison(DEPTH_MATRIX, options)
    assert expected_message in str(exc_info.value)


def test_wilcoxon_ranks_and_holm_match_reference_values():
    assert run_wilcoxon_test(np.arange(1.0, 7)) == pytest.approx(2 / 2**6)
    tied = np.array([1.0, 1, -1, 2, 2, 3, 0])
    # The extreme cases have no negative sign, or one among the three smallest differences.
    assert run_wilcoxon_test(tied) == pytest.approx(2 * 4 / 2**6)
    assert run_wilcoxon_test(np.zeros(3)) == 1
    assert compute_ranks(np.array([0.3, 0.1 + 0.2, 0.1])).tolist() == [2.5, 2.5, 1]
    assert apply_holm_correction(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_reports_contain_comparison_table_and_plot(format):
    matrix = "matrix: {way: {'<b>one': {grow.max_depth: 1}, two: {grow.max_depth: 2}}}"
    export_step = f"  - {{stage: export, format: {format}, to: report}}\n"
    run_comparison(matrix, "", export_step + "  - {stage: export, format: json, to: model.json}\n")
    report = Path("out/report").read_text("utf-8")
    assert all(
        text in report for text in ("optimistic", "Size against accuracy", "two (passed on)")
    )
    assert RuleSet.load("out/model.json").notes["comparison"]["chosen"] == "two"
    if format == "html":
        assert "<b>one" not in report
        assert report.partition('class="plot"')[2].partition("</svg>")[0].count("<circle") == 2


@pytest.mark.parametrize("spots", [[(0, 1)], [(0, 0), (1e5, 1)], [(5, 0.7), (5, 0.7)], [(3, 0)]])
def test_every_point_is_within_the_plot(spots):
    plot = Plot(
        [MethodPoint("m", *coordinates, False) for coordinates in spots],
        get_metric("accuracy").definition,
    )
    assert all(
        0 <= round(mark.x, 9) <= 1 and 0 <= round(mark.y, 9) <= 1 for mark in plot.build_markers()
    )
    assert re.search(r"\| *1", plot.render_text())


def test_documented_recipe_runs():
    Path("a.csv").rename("loans.csv")
    pd.read_csv("b.csv").rename(columns={"class": "left"}).to_csv("churn.csv", index=False)
    text = re.findall(
        r"```yaml\n(.*?)```", (DOCS_DIRECTORY / "compare.md").read_text("utf-8"), re.S
    )[0]
    note = run(write_recipe(text))["compare"].notes["comparison"]
    assert (note["datasets"], len(note["methods"])) == (["loans", "churn"], 4)


def compute_rough_sets(frame, kind="category", *extra_steps):
    load_step = {"stage": "load", "target": "d", "columns": dict.fromkeys(frame.columns[:-1], kind)}
    stages = ("split-criterion", "leaf-probability", "rough-sets")
    steps = [load_step, *({"stage": stage} for stage in stages), *extra_steps]
    return run({"steps": steps}, data=frame)["rough-sets"].notes["rough_sets"]


def test_rough_sets_match_six_patient_example(capsys):
    # Rows 2 and 5 differ only in the decision. Without temperature, rows 1 and 6 are indiscernible
    # from row 4. Either headache or pain is dispensable, but not both: row 1 would be indiscernible
    # from row 5.
    rows = ["n y high yes", "y n high yes", "y y top yes", "n y normal no", "y n high no"]
    frame = pd.DataFrame(
        [row.split() for row in [*rows, "n y top yes"]],
        columns=["headache", "pain", "temperature", "d"],
    )
    note = compute_rough_sets(frame, "category", {"stage": "export", "format": "markdown"})
    approximations = {
        label: [approximation["lower"]["rows"], approximation["upper"]["rows"]]
        for label, approximation in note["classes"].items()
    }
    assert approximations == {"yes": [[1, 3, 6], [1, 2, 3, 5, 6]], "no": [[4], [2, 4, 5]]}
    assert [group["rows"] for group in note["conflicts"]] == [[2, 5]]
    assert note["dependency"] == pytest.approx(4 / 6)
    assert (note["core"], note["reduct"]) == (["temperature"], ["headache", "temperature"])
    assert "| yes | 3 | 1, 3, 6 | 5 | 1, 2, 3, 5, 6 |" in capsys.readouterr().out


def test_rough_sets_count_repeated_rows(recipes):
    note = run(recipes / "contradiction_policies.yaml")["rough-sets"].notes["rough_sets"]
    assert note["dependency"] == pytest.approx(90 / 240)
    report = Path("out/contradiction_policies/report.html").read_text("utf-8")
    assert "Rough sets" in report
    assert "evaluation came before" not in report
    assert [group["classes"] for group in note["conflicts"]] == [
        {"0": 40, "1": 50},
        {"0": 30, "1": 30},
    ]


@pytest.mark.parametrize("seed", range(8))
def test_core_is_intersection_of_all_reducts(seed):
    cells = np.random.default_rng(seed).choice(["p", "q"], (9, 6))
    frame, names = pd.DataFrame(cells, columns=list("vwxyzd")), "vwxyz"

    def count_positive_region(columns):
        keys = frame[list(columns)].sum(axis=1)
        return (frame["d"].groupby(keys).transform("nunique") == 1).sum()

    full_region_size = count_positive_region(names)
    sufficient_subsets = [
        set(subset)
        for size in range(6)
        for subset in combinations(names, size)
        if count_positive_region(subset) == full_region_size
    ]
    reducts = [
        subset
        for subset in sufficient_subsets
        if not any(other < subset for other in sufficient_subsets)
    ]
    note = compute_rough_sets(frame)
    assert set(note["reduct"]) in reducts
    assert set(note["core"]) == set.intersection(*reducts)


def test_rough_sets_reject_numeric_columns():
    with pytest.raises(RulemillError, match='does not hold for "x", "y", "z"'):
        compute_rough_sets(pd.read_csv("a.csv").rename(columns={"class": "d"}), "number")


@pytest.mark.parametrize(("name", "lines"), [("cpadt_experiment", 22), ("rule_budget", 5)])
def test_bundled_comparison_recipe_runs(name, lines, recipes):
    run(recipes / f"{name}.yaml", out="out", set={"compare.folds": 2})
    assert len(pd.read_csv("out/comparison.csv")) == lines
    assert "Size against accuracy" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize("choose", ["best", "shortest"])
def test_methods_with_same_costs_are_compared_by_cost(choose, recipes, capsys):
    steps = [
        {"stage": "load", "path": str(recipes / "data/credit_g.csv"), "target": "class"},
        {"stage": "split-criterion", "criterion": "gini"},
        {"stage": "leaf-probability"},
        {"stage": "decide", "costs": {"bad": {"good": 5}}},
        {"stage": "compare", "choose": choose, "csv": "all.csv", "per_fold": "folds.csv"},
    ]
    matrix = {"split-criterion.max_depth": [0, 1, 2, 5]}
    note = run({"matrix": matrix, "steps": steps}, out="out")["compare"].notes["comparison"]
    table, folds = pd.read_csv("out/all.csv", index_col="method"), pd.read_csv("out/folds.csv")
    assert table.cost.iloc[0] == pytest.approx(0.7)
    assert list(table["rank"]) == list(table.cost.rank())
    assert note["best"] == table.cost.idxmin() != table.accuracy.idxmax()
    assert list(table.cost_se) == pytest.approx(list(folds.groupby("method").cost.sem()))
    within_one_se = table[table.cost <= table.cost.min() + table.cost_se[note["best"]]]
    assert note["chosen"] == (
        note["best"] if choose == "best" else within_one_se.conditions.idxmin()
    )
    printed = capsys.readouterr().out
    assert "cost per row." in printed
    assert "| Cost per row |" in printed


def test_holdout_cost_standard_error_is_computed_from_rows():
    decide = "  - {stage: decide, costs: {bad: {good: 3}, good: {bad: 3}}}\n"
    compare = "  - {stage: compare, holdout: 0.3, csv: all.csv}\n"
    run(write_recipe(DEPTH_MATRIX + STEPS_YAML + decide + compare), out="out")
    table = pd.read_csv("out/all.csv")
    assert list(table.cost_se) == pytest.approx(list(3 * table.se))


def test_differing_costs_are_compared_by_accuracy(capsys):
    matrix = "matrix:\n  decide.costs: [{bad: {good: 5}}, {bad: {good: 1}}]"
    extra_steps = "  - {stage: decide}\n  - {stage: compare, csv: all.csv}\n"
    run(write_recipe(matrix + STEPS_YAML + extra_steps), out="out")
    assert "cost" not in pd.read_csv("out/all.csv")
    assert "costs differ, so they were compared by accuracy" in capsys.readouterr().out
