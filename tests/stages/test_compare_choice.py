"""Test that `evaluate` after `compare` repeats model selection in every fold."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.pipeline import run
from rulemill.stages.validation import folds

ROW_COUNT = 90
LOAD_VARIANTS = {f"no {name}": {"load.columns": {name: "ignore"}} for name in "xyz"}


@pytest.fixture(autouse=True)
def noise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.integers(0, 30, (ROW_COUNT, 3)), columns=["x", "y", "z"])
        frame.assign(d=rng.choice(["p", "q"], ROW_COUNT)).to_csv(f"{name}.csv", index=False)
    Path("three").write_text("0\n1\n2\n" * (ROW_COUNT // 3))
    Path("two").write_text("0\n1\n" * (ROW_COUNT // 2))


def run_comparison(matrix, compare_options, *extra_steps, path="a.csv"):
    steps = [
        {"stage": "load", "path": path, "target": "d"},
        {"stage": "split-criterion", "id": "grow", "criterion": "gini"},
        {"stage": "leaf-probability"},
        {"stage": "compare", **compare_options},
        *extra_steps,
    ]
    return [*run({"matrix": matrix, "steps": steps}, out="out").values()][-1]


@pytest.mark.parametrize("matrix", [{"grow.max_depth": [1, 2, 3, 6]}, {"reading": LOAD_VARIANTS}])
def test_nested_selection_uses_only_training_rows_of_each_fold(matrix):
    frame, fold = pd.read_csv("a.csv"), np.arange(ROW_COUNT) % 3
    correct_count, chosen_methods = 0, set()
    for fold_index in range(3):
        frame[fold != fold_index].to_csv("part.csv", index=False)
        np.savetxt("inner", fold[fold != fold_index], "%d")
        rules = run_comparison(matrix, {"folds": "inner"}, path="part.csv")
        correct_count += (
            rules.predict(frame[fold == fold_index]) == frame.d[fold == fold_index]
        ).sum()
        chosen_methods.add(rules.notes["comparison"]["chosen"])
    assert len(chosen_methods) > 1
    evaluated = run_comparison(matrix, {"folds": "three"}, {"stage": "evaluate", "folds": "three"})
    assert evaluated.notes["evaluation"]["accuracy"] == pytest.approx(correct_count / ROW_COUNT)


@pytest.mark.parametrize("how", [{"folds": "two"}, {"holdout": 0.3}, {"folds": 2}])
def test_inner_folds_are_never_empty(how, monkeypatch, capsys):
    monkeypatch.setattr(folds, "MAX_STRATIFIED_ROWS", 0)
    matrix = {"load.path": ["a.csv", "b.csv"], "grow.max_depth": [1, 2]}
    evaluated = run_comparison(matrix, how, {"stage": "evaluate", **how})
    assert evaluated.notes["evaluation"]["rows"] > 0
    assert capsys.readouterr().out.count("# Comparison") == 1
