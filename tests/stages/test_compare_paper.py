"""Test the metrics, significance tests, tables, plots and fold files of `compare`."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import run
from rulemill.stages.compare.plots import find_rank_cliques
from rulemill.stages.compare.significance import compute_ranks, run_friedman_test

STEPS = [
    {"stage": "load", "path": "a.csv", "target": "d"},
    {"stage": "split-criterion", "id": "grow", "criterion": "gini"},
    {"stage": "leaf-probability", "id": "rules"},
]
DEPTH_AXIS = {"grow.max_depth": [0, 2, 5]}
DATASET_AXIS = {"load.path": ["a.csv", "b.csv"]}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.integers(0, 20, (120, 3)), columns=["x", "y", "z"])
        level = np.digitize(frame.x + rng.normal(0, 4, 120), [12, 17])
        frame.assign(d=np.array(["p", "q", "r"])[level]).to_csv(f"{name}.csv", index=False)


def run_comparison(matrix, *extra_steps, **options):
    steps = [*STEPS, {"stage": "compare", "per_fold": "folds.csv", **options}, *extra_steps]
    return run({"matrix": matrix, "steps": steps}, out="out")["compare"].notes["comparison"]


def test_per_fold_metrics_match_scikit_learn():
    run_comparison(DEPTH_AXIS, save_folds="saved")
    frame, fold = pd.read_csv("a.csv"), np.loadtxt("out/saved")
    for fold_row in pd.read_csv("out/folds.csv").query("method == 'max_depth=2'").itertuples():
        training, held_out = frame[fold != fold_row.fold], frame[fold == fold_row.fold]
        rules = run({"steps": STEPS}, data=training, set={"grow.max_depth": 2})["rules"]
        predictions = rules.predict(held_out)
        probabilities = np.asarray(rules.predict_proba(held_out))
        aucs = [
            metrics.roc_auc_score(held_out.d == label, scores)
            for label, scores in zip(rules.classes, probabilities.T, strict=True)
        ]
        assert fold_row.auc == pytest.approx(np.mean(aucs))
        assert fold_row.f1 == pytest.approx(
            metrics.f1_score(held_out.d, predictions, average="macro")
        )
        balanced_accuracy = metrics.balanced_accuracy_score(held_out.d, predictions)
        assert fold_row.balanced_accuracy == pytest.approx(balanced_accuracy)
        assert fold_row.rules == fold_row.leaves == len(rules) - 1 == (fold_row.nodes + 1) / 2


@pytest.mark.parametrize("metric", ["auc", "balanced_accuracy", "f1", "brier"])
def test_metric_determines_selection_and_corrected_t_test(metric):
    note = run_comparison(DEPTH_AXIS, metric=metric, repeats=2)
    by_fold = pd.read_csv("out/folds.csv").groupby("method")[metric]
    means = by_fold.mean()
    assert note["chosen"] == (means.idxmin() if metric == "brier" else means.idxmax())
    for t_test in note["tests"]:
        pair = [by_fold.get_group(t_test[side]).to_numpy() for side in ("method", "against")]
        statistic = stats.ttest_rel(*pair).statistic * (1 / 10 / (1 / 10 + 1 / 4)) ** 0.5
        assert t_test["p"] == pytest.approx(2 * stats.t.sf(abs(statistic), 9), abs=1e-6)
    assert len(note["tests"]) == 3


def test_friedman_test_and_critical_difference_match_reference():
    scores = np.random.default_rng(0).integers(0, 4, (14, 4)).astype(float)
    result = run_friedman_test(np.array([compute_ranks(row) for row in scores]))
    assert (result.statistic, result.p) == pytest.approx(stats.friedmanchisquare(*scores.T))
    assert result.critical_difference == pytest.approx(2.569 * (20 / 84) ** 0.5, abs=1e-3)
    assert run_friedman_test(np.full((3, 2), 1.5)).p == 1
    assert find_rank_cliques([1, 1.5, 1.8, 2.6, 4], 1) == [(1, 1.8), (1.8, 2.6)]


def test_method_names_are_escaped_in_latex_and_svg():
    name = r"<b>_5% & \x"
    method_axis = {"way": {name: {"grow.max_depth": 0}, "deep": {"grow.max_depth": 2}}}
    files = {"latex": "t.tex", "plot": "p.svg", "critical_difference": "cd.svg"}
    run_comparison(
        DATASET_AXIS | method_axis,
        {"stage": "export", "format": "json", "to": "m"},
        metric="auc",
        **files,
    )
    table = Path("out/t.tex").read_text("utf-8")
    assert r"Data set & \textless{}b\textgreater{}\_5\% \& \textbackslash{}x & deep \\" in table
    assert r"a & 0.500 $\pm$ 0.000 & \textbf{" in table
    assert r"Mean rank & 2.00 & \textbf{1.00} \\" in table
    for file_name in ("p.svg", "cd.svg"):
        assert name in "".join(ElementTree.parse(f"out/{file_name}").getroot().itertext())
    assert RuleSet.load("out/m").notes["comparison"]["friedman"]["statistic"] == 2


def test_saved_folds_reproduce_metrics():
    frame = pd.read_csv("b.csv")
    frame.loc[[3, 119], "d"] = None
    frame.to_csv("b.csv", index=False)
    expected = run_comparison(DATASET_AXIS | DEPTH_AXIS, seed=7, save_folds="{data}.folds")
    for name in ("a.folds", "b.folds"):
        assert len(Path("out", name).rename(name).read_text().split()) == 120
    assert run_comparison(DATASET_AXIS | DEPTH_AXIS, folds="{data}.folds") == expected


@pytest.mark.parametrize(
    ("matrix", "options", "expected_message"),
    [
        ({}, {"metric": "cost"}, "needs the same costs"),
        ({}, {"metric": "auc", "holdout": 0.001}, "holds two classes"),
        ({}, {"metric": "f1", "holdout": 0.3, "choose": "shortest"}, "no standard error"),
        ({}, {"critical_difference": "cd.svg"}, "two data sets"),
        ({}, {"plot": "size.png"}, "end in .svg"),
        ({}, {"save_folds": "f", "repeats": 2}, "put {repeat}"),
        (DATASET_AXIS, {"save_folds": "f"}, "put {data}"),
    ],
)
def test_unsupported_options_raise_descriptive_error(matrix, options, expected_message):
    with pytest.raises(RulemillError, match=expected_message):
        run_comparison(matrix | DEPTH_AXIS, **options)
