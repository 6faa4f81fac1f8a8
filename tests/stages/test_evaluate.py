"""Test the `evaluate` stage on classification targets."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from rulemill.model import RulemillError, Table
from rulemill.pipeline import run
from rulemill.pipeline.lineage import Lineage
from rulemill.stages.evaluate import stage
from rulemill.stages.validation import folds


def build_recipe(load=None, preprocessing=(), **evaluate_options):
    return {
        "steps": [
            {"stage": "load", "target": "y", **(load or {})},
            *({"stage": name} for name in preprocessing),
            {"stage": "lcm-expand"},
            {"stage": "split-criterion", "min_leaf": 1},
            {"stage": "leaf-probability"},
            {"stage": "evaluate", **evaluate_options},
        ]
    }


def run_evaluation(frame, load=None, preprocessing=(), **options):
    return run(build_recipe(load, preprocessing, **options), data=frame)["evaluate"].notes[
        "evaluation"
    ]


def make_noisy_data(row_count=150, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 6, row_count)
    y = np.where(rng.random(row_count) < 0.7, x // 2, rng.integers(0, 3, row_count))
    color = rng.choice(["red", "blue"], row_count)
    return pd.DataFrame({"x": x, "color": color, "y": np.array(["a", "b", "c"])[y]})


@pytest.fixture
def trainings(monkeypatch):
    """The training table of every refit."""
    tables, original_rerun = [], Lineage.rerun

    def record_rerun(lineage, table):
        tables.append(table)
        return original_rerun(lineage, table)

    monkeypatch.setattr(Lineage, "rerun", record_rerun)
    return tables


def test_folds_from_a_file_match_separate_fits_scored_by_scikit_learn(tmp_path):
    frame = make_noisy_data()
    fold = np.arange(len(frame)) % 3
    np.savetxt(tmp_path / "f.folds", fold, "%d")
    note = run_evaluation(frame, folds=str(tmp_path / "f.folds"))

    predicted, proba, sizes = np.empty(len(frame), object), np.empty((len(frame), 3)), []
    for fold_index in range(3):
        rules = run({"steps": build_recipe()["steps"][:-1]}, data=frame[fold != fold_index])[
            "leaf-probability"
        ]
        predicted[fold == fold_index] = rules.predict(frame[fold == fold_index])
        proba[fold == fold_index] = rules.predict_proba(frame[fold == fold_index])
        sizes.append((len(rules), rules.condition_count))
    correct_count = int((predicted == frame.y).sum())
    assert note["accuracy"] == pytest.approx(correct_count / 150)
    assert note["interval"] == pytest.approx(
        binomtest(correct_count, 150).proportion_ci(method="wilson")
    )
    assert note["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(frame.y, predicted)
    )
    assert note["brier"] == pytest.approx(
        ((proba - pd.get_dummies(frame.y)) ** 2).sum().sum() / 150
    )
    confusion = [list(row.values()) for row in note["confusion"].values()]
    assert confusion == metrics.confusion_matrix(frame.y, predicted).tolist()
    precision, recall, _, _ = metrics.precision_recall_fscore_support(frame.y, predicted)
    assert [
        class_metrics["precision"] for class_metrics in note["classes"].values()
    ] == pytest.approx(precision)
    assert [class_metrics["recall"] for class_metrics in note["classes"].values()] == pytest.approx(
        recall
    )
    is_a = [(frame.y[fold == fold_index] == "a") for fold_index in range(3)]
    aucs = [
        metrics.roc_auc_score(is_a[fold_index], proba[fold == fold_index, 0])
        for fold_index in range(3)
    ]
    pair_counts = [mask.sum() * (~mask).sum() for mask in is_a]
    assert note["classes"]["a"]["auc"] == pytest.approx(np.average(aucs, weights=pair_counts))
    assert note["baseline"]["accuracy"] == pytest.approx(frame.y.value_counts().max() / 150)
    assert [note["mean_rules"], note["mean_conditions"]] == pytest.approx(np.mean(sizes, axis=0))


def test_cross_validation_exposes_overfitting_to_noise():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(240), "y": rng.choice(["a", "b"], 240)})
    rules = run(build_recipe(), data=frame, set={"split-criterion.criterion": "gini"})["evaluate"]
    assert (rules.predict(frame) == frame.y).mean() > 0.8
    assert rules.rules[-1].rows == 240
    assert rules.notes["evaluation"]["accuracy"] < 0.6


def test_folds_are_stratified_and_do_not_leak_held_out_values(trainings):
    frame = pd.DataFrame({"x": ["p", "q"] * 24 + ["rare", None], "y": ["a"] * 40 + ["b"] * 10})
    run_evaluation(frame)
    assert [table.class_weights().tolist() for table in trainings] == [[32, 8]] * 5
    assert (
        np.bincount(np.concatenate([table.gather_rows().origin for table in trainings])).tolist()
        == [4] * 50
    )
    assert sum("rare" in table.columns[0].values for table in trainings) == 4
    assert sum(table.columns[0].has_missing for table in trainings) == 4


def test_held_out_rows_are_not_merged_relabelled_or_dropped():
    frame = make_noisy_data()
    recipe = build_recipe(preprocessing=["consistency-substitute"])
    rules = run(recipe, data=frame, set={"consistency-substitute.policy": "majority"})["evaluate"]
    support = {
        label: class_metrics["support"]
        for label, class_metrics in rules.notes["evaluation"]["classes"].items()
    }
    assert support == frame.y.value_counts().to_dict()


@pytest.mark.parametrize("scale", [1, 0.25, 10**10])
def test_counts_are_divided_among_folds(trainings, scale):
    counts = np.array([90, 10, 10, 90]) * scale
    frame = pd.DataFrame({"x": list("ppqq"), "y": list("abab"), "n": counts})
    note = run_evaluation(frame, {"count": "n"})
    assert note["rows"] == pytest.approx(counts.sum())
    assert note["accuracy"] == pytest.approx(0.9)
    blocks = [table.gather_rows() for table in trainings]
    assert sum(np.bincount(block.origin, block.count, 4) for block in blocks) == pytest.approx(
        4 * counts
    )
    assert [table.rows for table in trainings] == pytest.approx([0.8 * counts.sum()] * 5, rel=0.05)


def test_repeats_are_assigned_to_folds_randomly_to_avoid_leakage():
    rng = np.random.default_rng(0)
    a_counts = rng.binomial(20, 0.5, 200)
    frame = pd.DataFrame(
        {"x": [*range(200)] * 2, "y": ["a"] * 200 + ["b"] * 200, "n": [*a_counts, *(20 - a_counts)]}
    )
    assert np.maximum(a_counts, 20 - a_counts).mean() / 20 > 0.58  # Training accuracy.
    assert run_evaluation(frame, {"count": "n"})["accuracy"] < 0.54


def test_weights_affect_accuracy_and_widen_interval(trainings):
    frame = pd.DataFrame({"x": ["p"] * 20, "y": ["a"] * 5 + ["b"] * 15, "w": [90] * 5 + [10] * 15})
    note = run_evaluation(frame, {"weight": "w"})
    assert note["accuracy"] == pytest.approx(0.75)
    assert note["rows"] == 20
    kish_size = frame.w.sum() ** 2 / (frame.w**2).sum()
    assert note["effective_rows"] == pytest.approx(kish_size)
    # The Wilson interval for 8.6 effective rows.
    assert note["interval"] == pytest.approx([0.4196, 0.9256], abs=1e-4)
    assert [table.class_weights().sum() for table in trainings] == pytest.approx([16] * 5)


def test_probabilistic_target_gets_fractional_credit():
    frame = pd.DataFrame({"x": ["p, q", "q"] * 5, "y": ["a:0.75, b:0.25"] * 10})
    note = run_evaluation(frame, {"columns": {"x": "one-of", "y": "weighted"}})
    p = (6 + 0.5) / 9
    assert note["accuracy"] == pytest.approx(0.75)
    assert note["brier"] == pytest.approx(0.75 * 2 * (1 - p) ** 2 + 0.25 * 2 * p**2, abs=0.01)


def test_test_file_gives_per_rule_metrics(tmp_path):
    train = pd.DataFrame({"x": list("pppqqq"), "y": list("aaabbb")})
    (tmp_path / "t.csv").write_text('x,y\np,a\np,a\np,b\nq,b\nq,new\n"p, q",a\n')
    recipe = build_recipe({"columns": {"x": "one-of"}}, test=str(tmp_path / "t.csv"))
    rules = run(recipe, data=train)["evaluate"]
    note = rules.notes["evaluation"]
    assert note["accuracy"] == pytest.approx(4 / 6)
    assert note["confusion"]["new"] == {"a": 0, "b": 1, "new": 0}
    assert [rule["rows"] for rule in note["rules"]] == [3.5, 2.5, 0]
    assert [rule["accuracy"] for rule in note["rules"]] == [2.5 / 3.5, 1 / 2.5, None]
    # Each rule assigns probability q to the other class. The probabilistic row gets 0.5 for each
    # class.
    q = min(rules.rules[0].probabilities)
    errors = [2 * q**2] * 3 + [2 * (1 - q) ** 2, 1 + q**2 + (1 - q) ** 2, 0.5]
    assert note["brier"] == pytest.approx(np.mean(errors))


def test_training_file_is_rejected_as_test_file(tmp_path):
    path = str(tmp_path / "t.csv")
    make_noisy_data().to_csv(path, index=False)
    with pytest.raises(RulemillError, match="it is the training file"):
        run(build_recipe({"path": path}, test=path))


def test_results_depend_on_the_seed_but_not_on_order_or_threads(monkeypatch):
    frame = make_noisy_data()
    note = run_evaluation(frame, repeats=2)
    assert note["rows"] == 150
    assert run_evaluation(frame, repeats=2, seed=1)["brier"] != note["brier"]
    assert run_evaluation(frame)["brier"] != note["brier"]
    monkeypatch.setenv("RULEMILL_THREADS", "1")
    assert run_evaluation(frame[::-1], repeats=2) == note


def test_large_table_defaults_to_holdout(monkeypatch, trainings):
    monkeypatch.setattr(stage, "LARGE_TABLE_ROWS", 100)
    note = run_evaluation(make_noisy_data())
    assert (note["method"], note["rows"], [table.rows for table in trainings]) == (
        "holdout",
        30,
        [120],
    )
    assert run_evaluation(make_noisy_data(), folds=3)["method"] == "cross-validation"
    assert run_evaluation(make_noisy_data(), holdout=0.4)["rows"] == 60


@pytest.mark.parametrize("y", ["ab", "aa", "aab", "aaaaaaab", "abcdefg"])
@pytest.mark.parametrize("options", [{}, {"holdout": 0.01}, {"holdout": 0.99}, {"folds": 100}])
def test_tiny_tables_give_valid_serializable_metrics(y, options):
    note = run_evaluation(pd.DataFrame({"x": np.arange(len(y)) / 2, "y": list(y)}), **options)
    assert 0 <= note["interval"][0] <= note["accuracy"] <= note["interval"][1] <= 1
    json.dumps(note, allow_nan=False)


def test_one_row_is_not_evaluated():
    notes = run(build_recipe(), data=pd.DataFrame({"x": [1], "y": ["a"]}))["evaluate"].notes
    assert "evaluation" not in notes
    assert "too few" in notes["notices"][-1]


def test_folds_file_includes_rows_with_missing_target(tmp_path, trainings):
    (tmp_path / "f").write_text("1\n2\n1\n2\n2\n1\n")
    frame = pd.DataFrame({"x": list("pqpqpq"), "y": ["a", None, "b", "a", "b", None]})
    run_evaluation(frame, folds=str(tmp_path / "f"))
    assert sorted(table.gather_rows().origin.tolist() for table in trainings) == [[0, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n1\n", "has 2 lines, but the data has 150 rows"),
        ("0\n1\n" * 76, "has 152 lines"),
        ("fold\n" + "0\n1\n" * 75, 'line 1: "fold" is not a fold'),
        ("3\n" * 150, "every row in one fold"),
    ],
    ids=["short", "long", "header", "one"],
)
def test_invalid_folds_file_is_rejected(tmp_path, text, message):
    (tmp_path / "f").write_text(text)
    with pytest.raises(RulemillError, match=message):
        run_evaluation(make_noisy_data(), folds=str(tmp_path / "f"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": "1"}, "integer of at least 2"),
        ({"folds": 2.5}, "integer of at least 2"),
        ({"folds": 3, "holdout": 0.2}, "not both"),
        ({"test": "t.csv", "repeats": 2}, "must be 1 when a file defines the held-out rows, not 2"),
        ({"test": "absent.csv"}, "absent.csv"),
        ({"holdout": 1}, "less than 1"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(RulemillError, match=message):
        run_evaluation(make_noisy_data(), **options)


def test_fold_sizes_differ_by_at_most_one():
    table: Table = run({"steps": build_recipe()["steps"][:1]}, data=make_noisy_data(103))["load"]
    [assignment] = folds.draw_assignments(table, partial(folds.compute_kfold_sizes, 10), [[0]])
    assert set(np.bincount(assignment.fold)) == {10, 11}
