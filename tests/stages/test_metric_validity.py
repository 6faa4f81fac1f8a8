"""Test that metrics stay valid with groups and sampling weights, and audits of unsuitable data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from partitions import assert_close, split_frame, to_dask_frame
from scipy.stats import binomtest
from sklearn.utils.class_weight import compute_sample_weight

from rulemill.model import RulemillError, RuleSet
from rulemill.model.data.standard_errors import MeanSample, SamplingDesign, compute_design_effects
from rulemill.model.metadata import ClassificationEvaluation
from rulemill.model.reporting.evaluation.classification import ClassificationEvaluationFormatter
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.auditing import audit_file
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.lineage import Lineage
from rulemill.stages.validation import folds

TREE_STEPS = [
    {"stage": "split-criterion", "criterion": "gini", "min_leaf": 1},
    {"stage": "leaf-probability"},
]
STUMP_STEPS = [{"stage": "split-criterion", "max_depth": 1}, {"stage": "leaf-probability"}]
EVALUATE_STEP = {"stage": "evaluate"}
EXPORT_STEP = {"stage": "export", "format": "json", "to": "model.json"}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trainings(monkeypatch):
    """The source row indices of the training table of every refit."""
    row_indices, original_rerun = [], Lineage.rerun

    def record_rerun(lineage, table, shared=None):
        row_indices.append(table.gather_rows().origin)
        return original_rerun(lineage, table, shared)

    monkeypatch.setattr(Lineage, "rerun", record_rerun)
    return row_indices


def create_formatter(note):
    return ClassificationEvaluationFormatter(ClassificationEvaluation(**note))


def run_steps(data, *steps, run_options=(), **load_options):
    recipe = {"steps": [{"stage": "load", "target": "y"} | load_options, *steps]}
    return run(recipe, data=data, out=".", **dict(run_options))[steps[-1]["stage"]]


def make_customers(seed=0, customer_count=200, max_group_size=9, signal=0.0, rate=0.5):
    """Return grouped data in which all rows of a customer have the same `x` and class."""
    rng = np.random.default_rng(seed)
    x = rng.random(customer_count).round(4)
    y = np.where(rng.random(customer_count) < rate + signal * np.sign(x - 0.5), "a", "b")
    customer_ids = np.repeat(
        np.arange(customer_count), rng.integers(1, max_group_size + 1, customer_count)
    )
    return pd.DataFrame(
        {
            "id": customer_ids,
            "x": x[customer_ids],
            "z": rng.random(len(customer_ids)),
            "y": y[customer_ids],
        }
    )


def make_independent_rows(seed=0, row_count=600):
    rng = np.random.default_rng(seed)
    x = rng.random(row_count).round(3)
    y = np.where((x > 0.5) ^ (rng.random(row_count) < 0.15), "a", "b")
    return pd.DataFrame({"x": x, "z": rng.random(row_count).round(3), "y": y})


def render_report(format="markdown"):
    export_file(Path("model.json"), {"format": format}, (), Path("report"))
    return Path("report").read_text("utf-8")


class TestFoldsByGroup:
    def test_random_group_labels_score_at_chance(self):
        note = run_steps(make_customers(), *TREE_STEPS, EVALUATE_STEP, group="id").notes[
            "evaluation"
        ]
        assert note["interval"][0] < 0.5 < note["interval"][1]
        assert 120 < note["effective_rows"] < 260
        assert "each group kept whole" in create_formatter(note).format_summary()[0]

    @pytest.mark.parametrize("max_stratified_rows", [10, 10**6])
    @pytest.mark.parametrize(("options", "fraction"), [({}, 0.2), ({"holdout": 0.3}, 0.3)])
    def test_folds_are_stratified_and_never_split_groups(
        self, trainings, monkeypatch, options, fraction, max_stratified_rows
    ):
        monkeypatch.setattr(folds, "MAX_STRATIFIED_ROWS", max_stratified_rows)
        data = make_customers(customer_count=400, rate=0.1)
        run_steps(data, *STUMP_STEPS, EVALUATE_STEP | options | {"repeats": 2}, group="id")
        for indices in trainings:
            held_out = data.drop(indices)
            assert set(held_out.id).isdisjoint(data.id[indices])
            assert list(held_out.y.value_counts() / data.y.value_counts()) == pytest.approx(
                [fraction] * 2, abs=0.02
            )
        assert len({tuple(indices) for indices in trainings}) == len(trainings)

    @pytest.mark.parametrize("people", [2, 3])
    @pytest.mark.parametrize("options", [{}, {"holdout": 0.01}, {"holdout": 0.99}])
    def test_fold_count_is_limited_to_group_count(self, people, options):
        data = make_independent_rows(row_count=60).assign(id=np.minimum(np.arange(60), people - 1))
        note = run_steps(data, *STUMP_STEPS, EVALUATE_STEP | options, group="id").notes[
            "evaluation"
        ]
        assert note.get("folds", people) == people
        assert 0 < note["rows"] <= 60 - bool(options)
        assert note["interval"][1] - note["interval"][0] > 0.5
        json.dumps(note, allow_nan=False)

    def test_metrics_are_invariant_to_row_order_and_partitioning(self, address):
        data = make_customers(signal=0.3).assign(w=lambda frame: 1 + frame.id % 3)
        steps = *STUMP_STEPS, {"stage": "decide", "costs": {"a": {"b": 3}}}, EVALUATE_STEP
        shuffled = data.sample(frac=1, random_state=0)
        partitions = to_dask_frame(split_frame(shuffled, (0, 1, 300, 300, len(data))))
        local_model = run_steps(data, *steps, group="id", weight="w")
        dask_model = run_steps(
            partitions, *steps, run_options={"scheduler": address}, group="id", weight="w"
        )
        assert_close(local_model.notes["evaluation"], dask_model.notes["evaluation"])

    @pytest.mark.parametrize("splits", [True, False])
    def test_folds_file_that_splits_groups_emits_notice(self, splits):
        data = make_customers()
        np.savetxt("f", (data.index if splits else data.id) % 3, "%d")
        notes = run_steps(data, *STUMP_STEPS, EVALUATE_STEP | {"folds": "f"}, group="id").notes
        assert ("into different folds" in " ".join(notes.get("notices", ()))) == splits
        assert ("by_group" in notes["evaluation"]) != splits

    def test_compare_applies_grouped_folds_to_ungrouped_branch(self, trainings):
        data = make_customers()
        data.to_csv("d.csv", index=False)
        load_step = {"stage": "load", "path": "d.csv", "target": "y", "columns": {"id": "ignore"}}
        recipe = {"matrix": {"load.group": [False, "id"]}}
        run(recipe | {"steps": [load_step, *STUMP_STEPS, {"stage": "compare"}]}, out=".")
        assert len(trainings) == 10
        assert all(set(data.drop(indices).id).isdisjoint(data.id[indices]) for indices in trainings)

    def test_test_file_intervals_account_for_groups(self):
        test_data = make_customers(1, signal=0.3)
        test_data.to_csv("t.csv", index=False)
        step = EVALUATE_STEP | {"test": "t.csv"}
        notes = run_steps(make_customers(signal=0.3), *STUMP_STEPS, step, group="id").notes
        assert "groups that the rules were learned from" in notes["notices"][-1]
        rule = notes["evaluation"]["rules"][0]
        naive = binomtest(round(rule["accuracy"] * rule["rows"]), round(rule["rows"]))
        assert np.ptp(rule["interval"]) > 2 * np.ptp(naive.proportion_ci(method="wilson"))


def simulate_weight_correlated_errors(rng):
    has_high_weight = rng.random(500) < 0.05
    is_error = rng.random(500) < np.where(has_high_weight, 0.5, 0.05)
    true_mean = (0.05 * 20 * 0.5 + 0.95 * 0.05) / (0.05 * 20 + 0.95)
    return (
        is_error,
        SamplingDesign(np.ones(500), np.where(has_high_weight, 20.0, 1.0), None),
        true_mean,
        1,
    )


def simulate_skewed_weights(rng):
    return (
        rng.random(500) < 0.2,
        SamplingDesign(np.ones(500), rng.lognormal(0, 1.5, 500), None),
        0.2,
        1,
    )


def simulate_few_groups(rng):
    group_ids = np.repeat(np.arange(8, dtype=np.uint64), 60)
    return (
        rng.random(480) < rng.beta(2, 6, 8)[group_ids],
        SamplingDesign(np.ones(480), None, group_ids),
        0.25,
        1,
    )


def simulate_rare_costly_errors(rng):
    cost = rng.choice([0, 1, 100], 500, p=[0.794, 0.2, 0.006])
    return cost, SamplingDesign(np.ones(500), None, None), 0.8, 100


class TestIntervals:
    @pytest.mark.parametrize(
        "draw",
        [
            simulate_weight_correlated_errors,
            simulate_skewed_weights,
            simulate_few_groups,
            simulate_rare_costly_errors,
        ],
    )
    def test_intervals_have_nominal_coverage(self, draw):
        rng, covered = np.random.default_rng(0), []
        for _ in range(600):
            values, rows, true_mean, max_value = draw(rng)
            low, high = (
                MeanSample.from_values(values.astype(float), rows)
                .compute_moments()
                .compute_interval(0, max_value)
            )
            covered.append(low <= true_mean <= high)
        assert 0.92 <= np.mean(covered) <= 0.995

    def test_design_effect_reflects_within_group_correlation(self):
        rng, group_ids = np.random.default_rng(0), np.repeat(np.arange(1000, dtype=np.uint64), 5)
        label = np.concatenate([rng.integers(2, size=500).repeat(5), rng.integers(2, size=2500)])
        subset = np.arange(5000) // 2500
        effects = compute_design_effects(
            SamplingDesign(np.ones(5000), None, group_ids), subset, label, (3, 2)
        )
        assert effects[:, 0] == pytest.approx([5, 1, 1], rel=0.12)

    def test_entire_cost_interval_must_be_below_baseline(self):
        decide_step = {"stage": "decide", "costs": {"a": {"b": 3}}}
        note = run_steps(
            make_independent_rows(), *STUMP_STEPS, decide_step, EVALUATE_STEP, EXPORT_STEP
        ).notes["evaluation"]
        cost, confusion = note["cost"], note["confusion"]
        costs = np.repeat([3, 1], [round(confusion["a"]["b"]), round(confusion["b"]["a"])])
        standard_error = np.pad(costs, (0, 600 - len(costs))).std() / 600**0.5
        low, high = cost["interval"]
        assert high - low == pytest.approx(2 * 1.96 * standard_error, rel=0.05)
        assert all(
            f"{low:.3f} to {high:.3f}" in text
            for text in (create_formatter(note).format_summary()[0], render_report("html"))
        )
        assert create_formatter(note).is_better_than_baseline()
        cost["baseline"]["per_row"] = (cost["per_row"] + high) / 2
        assert not create_formatter(note).is_better_than_baseline()

    def test_reported_rule_interval_accounts_for_weights(self):
        def parse_interval_width(text):
            cells = next(line for line in text.splitlines() if line.startswith("| 1 |")).split("|")
            return np.ptp([float(bound.strip(" %")) for bound in cells[5].split("to")])

        run_steps(make_independent_rows(), *STUMP_STEPS, EXPORT_STEP)
        unweighted_width = parse_interval_width(render_report())
        data = make_independent_rows().assign(w=np.random.default_rng(1).lognormal(0, 1.3, 600))
        rules = run_steps(data, *STUMP_STEPS, EXPORT_STEP, weight="w")
        weighted_width = parse_interval_width(render_report())
        assert weighted_width > 1.5 * unweighted_width
        rules.recount(data).save("model.json")
        assert parse_interval_width(render_report()) == weighted_width


class TestRecurrence:
    def test_true_rule_recurs_and_noise_rules_do_not(self):
        recurrence = run_steps(
            make_independent_rows(), *STUMP_STEPS, EVALUATE_STEP, EXPORT_STEP
        ).notes["evaluation"]["recurrence"]
        assert recurrence == {"refits": 5, "found": [5, 5, 0]}
        assert (
            render_report().count("5 of 5 refits")
            == render_report("html").count("found in 5 of 5")
            == 2
        )
        assert "0 of 5" not in render_report()
        noise = pd.DataFrame(np.random.default_rng(0).random((300, 12))).add_prefix("x")
        rules = run_steps(noise.assign(y=["a", "b"] * 150), *TREE_STEPS, EVALUATE_STEP)
        assert np.mean(rules.notes["evaluation"]["recurrence"]["found"]) < 2

    def test_recurrence_is_hidden_after_rules_change(self):
        run_steps(
            make_independent_rows(),
            *STUMP_STEPS,
            EVALUATE_STEP,
            {"stage": "decide", "costs": {"a": {"b": 90}}},
            EXPORT_STEP,
        )
        assert "of 5 refits" not in render_report()
        run_steps(make_independent_rows(), *STUMP_STEPS, EVALUATE_STEP).recount(
            make_independent_rows(1)
        ).save("model.json")
        assert "of 5 refits" not in render_report()


class TestEstimator:
    @pytest.mark.parametrize("weight", [0.02, 1e-9, 7.3])
    def test_uniform_sample_weight_does_not_change_model(self, weight):
        X, y = make_independent_rows()[["x", "z"]], make_independent_rows().y
        weighted = RuleClassifier().fit(X, y, sample_weight=np.full(len(X), weight))
        assert len(weighted.rules_) > 1
        assert weighted.rules_.to_json() == RuleClassifier().fit(X, y).rules_.to_json()

    @pytest.mark.parametrize("seed", range(3))
    def test_balancing_weights_make_no_rules_from_noise(self, seed):
        rng = np.random.default_rng(seed)
        X, y = rng.random((2000, 6)), rng.random(2000) < 0.03
        weights = compute_sample_weight("balanced", y)
        assert len(RuleClassifier().fit(X, y, sample_weight=weights).rules_) == 1

    def test_rows_of_one_group_are_not_treated_as_independent(self):
        data = make_customers(max_group_size=20)
        X, group_labels = data[["x", "z"]], [f"c{n}" for n in data.id]
        assert len(RuleClassifier().fit(X, data.y).rules_) > 1
        assert len(RuleClassifier().fit(X, data.y, groups=group_labels).rules_) == 1
        with pytest.raises(ValueError, match="groups has shape"):
            RuleClassifier().fit(X, data.y, groups=group_labels[1:])


class TestAudit:
    def test_new_groups_from_same_distribution_show_no_drift(self):
        rules = run_steps(make_customers(max_group_size=30, signal=0.3), *STUMP_STEPS, group="id")
        new_samples = [make_customers(seed, max_group_size=30, signal=0.3) for seed in range(1, 11)]
        assert not any(rules.audit(data).shifts for data in new_samples)
        assert rules.audit(make_customers(1, max_group_size=30, signal=-0.2)).shifts
        assert rules.recount(new_samples[0]).notes["recounted"]["group"]["design_effect"] > 10

    def test_duplicated_rows_from_same_distribution_show_no_drift(self):
        def make_duplicated_rows(seed):
            return pd.concat([make_independent_rows(seed, 300)] * 10)

        rules = run_steps(make_duplicated_rows(0), *STUMP_STEPS)
        assert not any(rules.audit(make_duplicated_rows(seed)).shifts for seed in range(1, 8))

    def test_data_without_any_model_class_is_rejected(self):
        rules = run_steps(make_independent_rows(), *STUMP_STEPS, EXPORT_STEP)
        relabelled = make_independent_rows().replace({"a": "yes", "b": "no"})
        relabelled.to_csv("t.csv", index=False)
        original = Path("model.json").read_bytes()
        message = 'has "no", "yes", and the model has "a", "b"'
        for operation in (
            lambda: rules.audit(relabelled),
            lambda: rules.recount(relabelled),
            lambda: audit_file(Path("model.json"), Path("t.csv"), recount=Path("model.json")),
            lambda: run_steps(
                make_independent_rows(), *STUMP_STEPS, EVALUATE_STEP | {"test": "t.csv"}
            ),
        ):
            with pytest.raises(RulemillError, match=message):
                operation()
        assert Path("model.json").read_bytes() == original

    def test_single_class_recount_cannot_overwrite_model(self, caplog):
        run_steps(make_independent_rows(), *STUMP_STEPS, EXPORT_STEP)
        make_independent_rows().query("y == 'a'").to_csv("t.csv", index=False)
        model_path, data_path = Path("model.json"), Path("t.csv")
        with pytest.raises(RulemillError, match='no row of "b"'):
            audit_file(model_path, data_path, recount=model_path.absolute())
        assert "recounted" not in RuleSet.load(model_path).notes
        audit_file(model_path, data_path, recount=Path("other.json"))
        assert 'No row has the class "b"' in caplog.text
