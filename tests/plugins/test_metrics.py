"""Test metrics that are defined outside the package, in `evaluate` and `compare`."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from partitions import assert_close, split_frame, to_dask_frame
from scipy import stats
from sklearn.metrics import f1_score, log_loss, mean_pinball_loss

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.commands.export import export_file

PLUGIN_SOURCE = """
import numpy as np

from rulemill.plugins import Metric


class CrossEntropy(Metric):
    name = "cross-entropy"
    title = "cross entropy"
    tasks = ("classification",)
    lower_is_better = True

    def compute_row_values(self, rows):
        return -np.log(rows.probabilities[np.arange(len(rows.actual)), rows.actual])


class Pinball(Metric):
    name = "pinball"
    tasks = ("regression",)
    lower_is_better = True
    unit = "target"
    quantile: float = 0.5

    def compute_row_values(self, rows):
        error = rows.actual - rows.predicted
        return np.maximum(self.quantile * error, (self.quantile - 1) * error)


class ErrorRate(Metric):
    name = "most-errors"
    tasks = ("classification",)
    unit = "proportion"

    def compute_row_values(self, rows):
        return rows.predicted != rows.actual
"""
TREE_STEPS = [{"stage": "split-criterion", "max_depth": 2}, {"stage": "leaf-probability"}]
PINBALL = {"name": "pinball", "quantile": 0.9}
CASES = [("label", "cross-entropy", "Cross entropy"), ("amount", PINBALL, "Pinball")]


@pytest.fixture(autouse=True)
def plugin_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLUGIN_SOURCE)


def make_frame(target, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=600).round(2), "w": rng.choice([0.5, 2.5], 600)})
    signal = frame.x * 2 + rng.normal(size=600)
    return frame.assign(
        y=np.where(signal > 0, "up", "down") if target == "label" else signal.round(3) * 100
    )


def run_steps(data, *steps, matrix=None, **load_options):
    load_step = {"stage": "load", "target": "y", "columns": {"w": "ignore"}} | load_options
    recipe = {"plugins": ["mine.py"], "steps": [load_step, *TREE_STEPS, *steps]}
    return list(run(recipe | ({"matrix": matrix} if matrix else {}), data=data, out=".").values())[
        -1
    ]


def compare_depths(data, metric, *steps, **options):
    compare_step = {"stage": "compare", "metric": metric, "to": "comparison.md"} | options
    return run_steps(data, compare_step, *steps, matrix={"split-criterion.max_depth": [0, 2]})


def evaluate_on_file(target, metrics, **load_options):
    training, held_out = make_frame(target), make_frame(target, seed=1)
    held_out.to_csv("test.csv", index=False)
    step = {"stage": "evaluate", "test": "test.csv", "metrics": metrics}
    rules = run_steps(training, step, **load_options)
    return rules, training, held_out, rules.notes["evaluation"]["metrics"]


def test_classification_metric_and_baseline_match_scikit_learn():
    rules, training, held_out, [result, f1] = evaluate_on_file(
        "label", ["cross-entropy", "f1"], weight="w", columns={}
    )
    probabilities, weights = np.asarray(rules.predict_proba(held_out)), held_out.w
    assert rules.classes == ("down", "up")
    assert result["value"] == pytest.approx(
        log_loss(held_out.y, probabilities, sample_weight=weights)
    )
    prior = np.full(len(held_out), np.average(training.y == "up", weights=training.w))
    assert result["baseline"] == pytest.approx(log_loss(held_out.y, prior, sample_weight=weights))
    expected_f1 = f1_score(
        held_out.y, rules.predict(held_out), average="macro", sample_weight=weights
    )
    assert f1["value"] == pytest.approx(expected_f1)


def test_regression_metric_has_options_baseline_and_t_interval():
    rules, training, held_out, [result] = evaluate_on_file("amount", [PINBALL])
    error = held_out.y - rules.predict(held_out)
    losses = np.maximum(0.9 * error, -0.1 * error)
    assert result["value"] == pytest.approx(losses.mean())
    assert result["interval"] == pytest.approx(
        list(stats.ttest_1samp(losses, 0).confidence_interval())
    )
    training_mean = np.full(len(held_out), training.y.mean())
    assert result["baseline"] == pytest.approx(
        mean_pinball_loss(held_out.y, training_mean, alpha=0.9)
    )


@pytest.mark.parametrize(("target", "metric", "heading"), CASES)
def test_evaluation_is_reported_in_every_format(target, metric, heading, caplog):
    steps = {"stage": "evaluate", "metrics": [metric]}, {"stage": "export", "to": "model.json"}
    with caplog.at_level(logging.INFO, "rulemill"):
        run_steps(make_frame(target), *steps)
    notes = json.loads(Path("model.json").read_text())["notes"]
    [result] = notes["evaluation"]["metrics"]
    assert result["interval"][0] < result["value"] < result["interval"][1] < result["baseline"]
    assert notes["run"]["plugins"] == ["mine.py"]
    decimals = 3 if target == "label" else 1
    sentence = f"{heading} on unseen rows: {result['value']:.{decimals}f} (95% interval "
    assert sentence in caplog.text
    Path("mine.py").unlink()
    for name in ("markdown", "html"):
        export_file(Path("model.json"), {"format": name}, [], Path(f"report.{name}"))
        report = Path(f"report.{name}").read_text()
        assert sentence in report and report.count(heading) == 2  # the second is in a table


@pytest.mark.parametrize(("target", "metric", "heading"), CASES)
def test_comparison_ranks_by_metric_and_reports_without_plugin(target, metric, heading):
    rules = compare_depths(
        make_frame(target), metric, {"stage": "export", "to": "model.json"}, csv="results.csv"
    )
    note, results = rules.notes["comparison"], pd.read_csv("results.csv")
    name = note["metric"]
    assert note["chosen"] == "max_depth=2" and results[name][1] < results[name][0]
    assert results["rank"].tolist() == [2, 1] and (results[f"{name}_se"] > 0).all()
    assert note["tests"][0]["losses"] == 5
    [pooled] = rules.notes["evaluation"]["metrics"]
    assert pooled["value"] == pytest.approx(results[name][1], rel=0.01)
    verdict = f"having the least {heading.lower()}"
    assert verdict in Path("comparison.md").read_text()
    Path("mine.py").unlink()
    assert RuleSet.load("model.json").notes["comparison"] == note
    for format_name in ("markdown", "html"):
        export_file(Path("model.json"), {"format": format_name}, [], Path(f"report.{format_name}"))
        report = Path(f"report.{format_name}").read_text()
        assert verdict in report and f"Size against {heading.lower()}" in report


def test_comparison_follows_metric_direction_and_unit():
    rules = compare_depths(make_frame("label"), "most-errors")
    worst = rules.notes["comparison"]["results"][0]
    assert rules.notes["comparison"]["chosen"] == "max_depth=0"
    assert worst["most-errors"] == pytest.approx(1 - worst["accuracy"])
    assert f"| max_depth=0 | {worst['most-errors']:.1%} ± " in Path("comparison.md").read_text()


@pytest.mark.parametrize(("target", "metric", "heading"), CASES)
def test_partitions_give_the_same_results(target, metric, heading):
    frame = make_frame(target)
    local, distributed = (
        compare_depths(data, metric, folds=2).notes
        for data in (frame, to_dask_frame(split_frame(frame)))
    )
    assert local["evaluation"]["metrics"][0]["metric"]["title"] == heading.lower()
    assert_close(distributed["evaluation"]["metrics"], local["evaluation"]["metrics"])
    assert_close(distributed["comparison"]["methods"], local["comparison"]["methods"])


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["pinball"], 'the metric "pinball" needs a numeric target, and the target has classes'),
        (["cross-entrop"], 'unknown metric "cross-entrop". .*"cross-entropy"'),
        (["cost"], "`cost` needs costs, from a `decide` step"),
        (["recall"], "`recall` needs a class to be named as `positive`"),
        (["f1", "f1"], "it should name each metric once"),
    ],
)
def test_unsuitable_metric_is_rejected(metrics, message):
    with pytest.raises(RulemillError, match=message):
        run_steps(make_frame("label"), {"stage": "evaluate", "metrics": metrics})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rows.predicted != rows.actual", "1 / 0", r"mine.py:\d+: .* raised ZeroDivisionError"),
        ("rows.predicted != rows.actual", "0.5", "must return one number for each row"),
        ("rows.predicted != rows.actual", "rows.actual * np.nan", "returned NaN or infinity"),
        ("rows.predicted != rows.actual", "rows.actual * 2", "a value is outside 0 to 1"),
        ('tasks = ("classification",)\n    unit', "unit", "ErrorRate needs `tasks`"),
        ('unit = "proportion"', 'unit = "percent"', r"mine.py:\d+: .*`unit`"),
        ('tasks = ("classification",)\n    unit', 'tasks = "classification"\n    unit', "`tasks`"),
    ],
)
def test_faulty_metric_is_reported(old, new, message):
    Path("mine.py").write_text(PLUGIN_SOURCE.replace(old, new))
    with pytest.raises(RulemillError, match=message):
        run_steps(make_frame("label"), {"stage": "evaluate", "metrics": ["most-errors"]})


def test_comparison_rejects_metric_named_like_a_column():
    Path("mine.py").write_text(PLUGIN_SOURCE.replace("most-errors", "depth"))
    with pytest.raises(RulemillError, match='"depth" is a reserved column name'):
        compare_depths(make_frame("label"), "depth")
