"""Test `evaluate` and `compare` on regression targets."""

import inspect
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixed_steps import FixedThresholdLearner
from partitions import assert_close, split_frame, to_dask_frame
from sklearn import metrics

from rulemill.model import RulemillError, RuleSet
from rulemill.model.reporting.evaluation.regression import RegressionEvaluationFormatter
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.stages.export.report.comparison import build_size_plot

METRIC_FUNCTIONS = {
    "r2": metrics.r2_score,
    "mae": metrics.mean_absolute_error,
    "rmse": metrics.root_mean_squared_error,
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_houses(row_count=300, seed=0, offset=0.0, scale=1.0):
    rng = np.random.default_rng(seed)
    size = rng.uniform(0, 100, row_count)
    price = offset + scale * (30 * (size > 50) + rng.normal(10, 6, row_count))
    return pd.DataFrame({"size": size, "price": price})


def learn_and_evaluate(frame, load=None, learner_options=None, run_options=None, **options):
    load_step = {"stage": "load", "target": "price", "columns": {"price": "number"}, **(load or {})}
    steps = [
        load_step,
        FixedThresholdLearner(**learner_options or {}),
        {"stage": "evaluate", **options},
    ]
    return run({"steps": steps}, data=frame, **run_options or {})["evaluate"]


def compute_evaluation(frame, *settings, **options):
    return learn_and_evaluate(frame, *settings, **options).notes["evaluation"]


def format_summary(rules):
    return " ".join(RegressionEvaluationFormatter(rules.typed_notes.evaluation).format_summary())


def get_interval_width(note, metric="mae"):
    return np.ptp(note[f"{metric}_interval"])


class TestEvaluate:
    def test_metrics_and_baseline_match_out_of_fold_predictions(self):
        frame = make_houses().assign(w=np.arange(300) % 4 + 1)
        fold = (frame["price"].rank() // 7 % 3).astype(int)
        Path("f").write_text("\n".join(map(str, fold)))
        predicted, baseline = np.empty(300), np.empty(300)
        for fold_index in range(3):
            training = frame[fold != fold_index]
            predicted[fold == fold_index] = learn_and_evaluate(training, {"weight": "w"}).predict(
                frame[fold == fold_index]
            )
            baseline[fold == fold_index] = np.average(training["price"], weights=training["w"])
        note = compute_evaluation(frame, {"weight": "w"}, folds="f")
        for name, metric_function in METRIC_FUNCTIONS.items():
            for actual, predictions in ((note, predicted), (note["baseline"], baseline)):
                expected = metric_function(frame["price"], predictions, sample_weight=frame["w"])
                assert actual[name] == pytest.approx(expected, rel=1e-6)
            assert note[f"{name}_interval"][0] < note[name] < note[f"{name}_interval"][1]
        assert note["baseline"]["r2"] < 0
        assert note["effective_rows"] < 260
        assert note["recurrence"] == {"refits": 3, "found": [3, 3]}

    @pytest.mark.parametrize("adds", [False, True])
    def test_test_file_gives_per_rule_metrics(self, adds):
        new_data = make_houses(seed=1, offset=4)
        new_data.to_csv("new.csv", index=False)
        rules = learn_and_evaluate(
            make_houses(), None, {"over": (200, 50), "adds": adds}, test="new.csv"
        )
        note, large_houses = rules.notes["evaluation"], new_data[new_data["size"] > 50]
        assert note["r2"] == pytest.approx(
            metrics.r2_score(new_data["price"], rules.predict(new_data))
        )
        unmatched_rule, rule = note["rules"][:2]
        assert (unmatched_rule, len(note["rules"])) == ({"id": 1, "rows": 0}, 3 - adds)
        assert (rule["rows"], rule["mean"]) == (
            len(large_houses),
            pytest.approx(large_houses["price"].mean()),
        )
        assert (
            rule["predicted"] == rules.predict(large_houses)[0] < rule["interval"][0] < rule["mean"]
        )
        assert rule["mae"] == pytest.approx(
            (large_houses["price"] - rule["predicted"]).abs().mean()
        )
        table = RegressionEvaluationFormatter(rules.typed_notes.evaluation).build_tables()[
            "By rule"
        ]
        assert table.rows[1][3] == f"{large_houses['price'].mean():.2f}"

    def test_probabilistic_row_is_scored_by_mean_prediction(self):
        side = np.random.default_rng(0).choice(["n", "s", "n, s"], 300)
        frame = make_houses().assign(
            side=side, price=lambda rows: rows["price"] + 40 * (side == "n")
        )
        frame[200:].to_csv("new.csv", index=False)
        load = {"target": "price", "columns": {"side": "one-of"}}
        steps = build_learning_steps(load, {"max_depth": 2}, {}, form="tree")
        steps.append({"stage": "evaluate", "test": "new.csv"})
        rules = run({"steps": steps}, data=frame[:200])["evaluate"]
        note, predicted = rules.notes["evaluation"], rules.predict("new.csv")
        assert len(set(predicted)) > len(rules)
        assert note["mae"] == pytest.approx((frame["price"][200:] - predicted).abs().mean())
        assert sum(rule["rows"] for rule in note["rules"]) == pytest.approx(100)

    def test_r2_keeps_precision_when_test_targets_have_large_offset(self):
        (new_data := make_houses(seed=1, offset=1e9)).to_csv("new.csv", index=False)
        rules = learn_and_evaluate(make_houses(), test="new.csv")
        expected = metrics.r2_score(new_data["price"], rules.predict(new_data))
        assert rules.notes["evaluation"]["r2"] == pytest.approx(expected, rel=1e-6)

    @pytest.mark.parametrize("base, unit", [(1e9, 1), (0, 1e-12), (0, 1e50)])
    def test_metrics_follow_target_scale_and_offset(self, base, unit):
        Path("f").write_text("0\n1\n2\n" * 100)
        reference = compute_evaluation(make_houses(), folds="f")
        note = compute_evaluation(make_houses(offset=base, scale=unit), folds="f")
        assert note["r2_interval"] == pytest.approx(reference["r2_interval"], rel=1e-6)
        assert np.divide(note["rmse_interval"], unit) == pytest.approx(reference["rmse_interval"])
        for scaled_bin, reference_bin in zip(
            note["calibration"], reference["calibration"], strict=True
        ):
            assert (scaled_bin["actual"] - base) / unit == pytest.approx(
                reference_bin["actual"], abs=1e-2
            )
            assert scaled_bin["deviation"] / unit == pytest.approx(
                reference_bin["deviation"], rel=1e-4
            )

    def test_holdout_is_stratified_by_quantile_bin(self):
        frame = make_houses(240).assign(price=np.arange(240) // 20 * 100.0)
        note = compute_evaluation(frame, holdout=0.25)
        assert (note["rows"], note["baseline"]["r2"]) == (60, pytest.approx(0, abs=1e-12))

    def test_repeats_and_duplicates_within_group_do_not_narrow_interval(self):
        frame = make_houses().assign(who=np.arange(300))
        base_width = get_interval_width(compute_evaluation(frame.drop(columns="who")))
        repeated = compute_evaluation(frame.drop(columns="who"), repeats=4)
        assert (repeated["rows"], get_interval_width(repeated)) == (
            300,
            pytest.approx(base_width, rel=0.05),
        )
        assert sum(
            calibration_bin["rows"] for calibration_bin in repeated["calibration"]
        ) == pytest.approx(300)
        grouped = compute_evaluation(pd.concat([frame] * 4, ignore_index=True), {"group": "who"})
        assert get_interval_width(grouped) == pytest.approx(base_width, rel=0.05)
        assert grouped["effective_rows"] == pytest.approx(300, rel=0.05)
        counted = compute_evaluation(make_houses().assign(n=4), {"count": "n"})
        assert get_interval_width(counted) == pytest.approx(base_width / 2, rel=0.1)

    def test_summary_reports_model_no_better_than_baseline(self):
        assert "not clearly lower" not in format_summary(learn_and_evaluate(make_houses()))
        noise = make_houses().assign(price=make_houses(seed=1)["price"])
        assert "not clearly lower" in format_summary(learn_and_evaluate(noise))

    @pytest.mark.parametrize("options", [{}, {"holdout": 0.1}])
    @pytest.mark.parametrize("prices", [[1, 2], [0.1] * 7, [0] * 7, [5] * 6 + [1e9]])
    def test_tiny_and_constant_tables_give_serializable_metrics(self, prices, options):
        rules = learn_and_evaluate(make_houses(len(prices)).assign(price=prices), **options)
        note = json.loads(json.dumps(rules.notes["evaluation"], allow_nan=False))
        assert (note["r2"] is None) == (len(set(prices)) == 1 or note["rows"] == 1)
        assert (note["mae_interval"] is None) == (note["rows"] == 1)
        assert "not clearly lower" in format_summary(rules)
        rules.save("model.json")
        assert RuleSet.load("model.json").notes["evaluation"] == note

    def test_metrics_are_invariant_to_row_order_and_partitioning(self, address):
        frame = make_houses().assign(who=np.arange(300) // 3, w=np.arange(300) % 5 + 1)
        partitions = to_dask_frame(
            split_frame(frame.sample(frac=1, random_state=0), (0, 1, 99, 99, 300))
        )
        load = {"group": "who", "weight": "w"}
        assert_close(
            compute_evaluation(frame, load),
            compute_evaluation(partitions, load, None, {"scheduler": address}),
        )


METHOD_THRESHOLDS = {"none": (), "wrong": (80,), "right": (50,), "long": (75, 50, 25)}


def run_comparison(*frames, **options):
    for number, frame in enumerate(frames):
        frame.to_csv(f"{number}.csv", index=False)
    matrix = {
        "data": {str(n): {"load.path": f"{n}.csv"} for n in range(len(frames))},
        "method": {
            name: {"steps.over": list(thresholds)} for name, thresholds in METHOD_THRESHOLDS.items()
        },
    }
    compare_step = {"stage": "compare", "to": "table.md", **options}
    steps = [{"stage": "load", "target": "price"}, {"stage": "steps"}, compare_step]
    return run(
        {"matrix": matrix, "steps": steps, "plugins": [inspect.getfile(FixedThresholdLearner)]},
        out=".",
    )["compare"]


class TestCompare:
    def test_comparison_reports_each_method_and_mean_baseline(self):
        files = {"per_fold": "folds.csv", "plot": "plot.svg", "latex": "table.tex"}
        rules = run_comparison(make_houses(), choose="shortest", **files)
        note, evaluation_note = rules.notes["comparison"], rules.notes["evaluation"]
        assert (note["metric"], note["chosen"]) == ("r2", "right")
        assert evaluation_note == compute_evaluation(make_houses())
        by_method = pd.read_csv("folds.csv").groupby("method", sort=False)
        for name in METRIC_FUNCTIONS:
            assert [result[name] for result in note["results"]] == pytest.approx(
                list(by_method[name].mean())
            )
            assert note["pooled"][2][f"{name}_interval"] == evaluation_note[f"{name}_interval"]
        table = Path("table.md").read_text("utf-8")
        assert (
            f"{evaluation_note['r2']:.3f} ({evaluation_note['r2_interval'][0]:.3f} to"
            in table.replace("\\", "")
        )
        assert "always answering the mean" in table
        assert "Accuracy" not in table
        assert "-0.000" not in table

    @pytest.mark.parametrize("metric", METRIC_FUNCTIONS)
    def test_one_holdout_has_a_standard_error(self, metric):
        rules = run_comparison(make_houses(2000), metric=metric, holdout=0.5, choose="shortest")
        note = rules.notes["comparison"]
        assert note["chosen"] == "right"
        expected = get_interval_width(rules.notes["evaluation"], metric) / 4
        assert note["results"][2][f"{metric}_se"] == pytest.approx(expected, rel=0.2)

    def test_ranks_and_p_values_are_invariant_to_target_scale(self):
        Path("f").write_text("0\n1\n" * 30)

        def compute_ranks_and_p_values(*units):
            frames = (make_houses(60, seed, scale=unit) for seed, unit in enumerate(units))
            note = run_comparison(*frames, metric="rmse", folds="f").notes["comparison"]
            return [result["rank"] for result in note["results"]], [
                test["p"] for test in note["tests"]
            ]

        assert compute_ranks_and_p_values(1e-12, 1, 1e6) == compute_ranks_and_p_values(1, 1, 1)

    @pytest.mark.parametrize("unit", [1e-6, 1e6])
    def test_error_plot_separates_points_at_any_scale(self, unit):
        plot = build_size_plot(
            run_comparison(make_houses(60, scale=unit), metric="mae").typed_notes.comparison
        )
        assert np.ptp([mark.y for mark in plot.build_markers()]) > 0.5
        assert len(set(map(plot.metric.format_value, plot.score_ticks))) == len(plot.score_ticks)

    def test_leave_one_out_falls_back_to_rmse_only_in_brief_mode(self):
        assert (
            run_comparison(make_houses(24), folds=24, brief=True).notes["comparison"]["metric"]
            == "rmse"
        )
        with pytest.raises(RulemillError, match="holds two different amounts, as `r2` needs"):
            run_comparison(make_houses(24), folds=24)

    @pytest.mark.parametrize(
        "kind, options, cause",
        [
            ("number", {"metric": "auc"}, '"auc" needs classes.*"r2", "mae", "rmse"'),
            ("number", {"budget": 0.1}, "`budget` needs classes"),
            ("category", {"metric": "mae"}, '"mae" needs a numeric target.*"accuracy"'),
        ],
    )
    def test_option_for_other_target_type_is_rejected_before_reading_data(
        self, kind, options, cause
    ):
        load_step = {"stage": "load", "path": "absent.csv", "target": "y", "columns": {"y": kind}}
        steps = [load_step, {"stage": "split-criterion"}, {"stage": "leaf-probability"}]
        with pytest.raises(RulemillError, match=cause):
            Recipe.read({"steps": [*steps, {"stage": "compare", **options}]})

    def test_classification_and_regression_cannot_be_compared(self):
        steps = [
            {"stage": "load", "id": "a", "target": "price", "columns": {"price": {"cuts": [25]}}},
            {"stage": "split-criterion"},
            {"stage": "leaf-probability"},
            {"stage": "load", "id": "b", "target": "price"},
            FixedThresholdLearner(),
            {"stage": "compare", "from": ["leaf-probability", "steps"]},
        ]
        with pytest.raises(RulemillError, match='"steps" predicts a number and "leaf-prob'):
            run({"steps": steps}, data=make_houses())


@pytest.mark.parametrize("adds, form", [(True, "points"), (False, "list")])
def test_best_form_matches_data_generating_form(adds, form):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.integers(2, size=(600, 6)), columns=list("abcdef"))
    list_target = np.select([features[name] == 1 for name in "abcd"], [0, 9, 3, 12], 6)
    frame = features.assign(
        y=(3 * features.sum(axis=1) if adds else list_target) + rng.normal(size=600)
    )
    steps = build_learning_steps({"target": "y"}, {}, {"effort": 0.1}, form="best")
    rules = run({"steps": steps}, data=frame)["compare"]
    assert (rules.form_name, rules.notes["comparison"]["metric"]) == (form, "r2")
