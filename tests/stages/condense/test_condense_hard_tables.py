"""Test the list search on rare classes, high cardinality, many classes and extreme costs."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps
from rulemill.stages.shared.search import sample

CATEGORY_OPTIONS = {"columns": {"v": "category"}}
RANDOM_CODES = np.random.default_rng(5).integers(10**6, size=50_000)


def learn_tree_and_list(frame, load=None, costs=None, **options):
    steps = build_learning_steps(
        {"target": "y", **(load or {})}, {}, {"effort": 0.2} | options, costs
    )
    results = run({"steps": steps}, data=frame)
    return results["leaf-probability"], results[steps[-1]["stage"]]


def make_random_features(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({f"x{i}": rng.normal(size=row_count).round(3) for i in range(3)}), rng


def make_lookup_data(row_count, value_count, class_count, clean_fraction, seed=0):
    """Return data in which column `v` determines the class of a `clean_fraction` of the rows.

    The other rows have a random class.
    """
    frame, rng = make_random_features(row_count, seed)
    codes = rng.integers(value_count, size=row_count)
    true_class = codes if class_count == value_count else RANDOM_CODES[codes] % class_count
    y = np.where(
        rng.random(row_count) < clean_fraction,
        true_class,
        rng.integers(class_count, size=row_count),
    )
    return frame.assign(v=[f"v{i}" for i in codes], y=[f"c{i}" for i in y])


def compute_accuracy(rules, frame):
    return np.mean(rules.predict(frame) == frame.y)


def test_falling_list_size_penalty_costs_under_2_percent_accuracy(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(20_000, 6)).round(1)).add_prefix("x")
    frame["y"] = np.where(frame.sum(axis=1) + rng.logistic(size=20_000) > 0, "a", "b")
    short = learn_tree_and_list(frame, {"positive": "a"}, effort=1)[1]
    monkeypatch.setattr("rulemill.stages.condense.falling._REFERENCE_MINORITY_SIZE", np.inf)
    long = learn_tree_and_list(frame, {"positive": "a"}, effort=1)[1]
    assert short.falling
    assert short.condition_count < 0.8 * long.condition_count
    assert short.counts.max(axis=1).sum() > long.counts.max(axis=1).sum() - 0.02 * len(frame)


@pytest.mark.parametrize(
    ("rows", "values", "classes", "clean_fraction"),
    [(2000, 200, 2, 1), (4000, 200, 2, 0.9), (6000, 300, 5, 0.9), (1500, 100, 100, 1)],
)
def test_high_cardinality_column_gives_one_rule_per_class(rows, values, classes, clean_fraction):
    _, rules = learn_tree_and_list(
        make_lookup_data(rows, values, classes, clean_fraction), CATEGORY_OPTIONS
    )
    assert len(rules) == classes
    bayes_accuracy = clean_fraction + (1 - clean_fraction) / classes
    assert (
        compute_accuracy(rules, make_lookup_data(5000, values, classes, clean_fraction, 1))
        > bayes_accuracy - 0.015
    )


@pytest.mark.parametrize(("values", "classes"), [(300, 2), (300, 300)])
def test_high_cardinality_noise_column_gives_no_rule(values, classes):
    _, rules = learn_tree_and_list(make_lookup_data(3000, values, classes, 0), CATEGORY_OPTIONS)
    assert len(rules) == 1


def test_large_value_sets_can_differ_between_branches():
    frame, rng = make_random_features(12_000, 0)
    codes = rng.integers(100, size=len(frame))
    y = np.where(frame.x0 > 0, RANDOM_CODES[codes], RANDOM_CODES[codes + 500]) % 2
    frame = frame.assign(v=[f"v{i}" for i in codes], y=[f"c{i}" for i in y])
    assert compute_accuracy(learn_tree_and_list(frame, CATEGORY_OPTIONS, effort=1)[1], frame) > 0.98


def test_input_rules_are_kept_when_classes_exceed_search_capacity():
    _, rules = learn_tree_and_list(make_lookup_data(6000, 500, 500, 1), CATEGORY_OPTIONS)
    assert (len(rules), rules.condition_count) == (500, 499)
    assert compute_accuracy(rules, make_lookup_data(2000, 500, 500, 1, 1)) == 1
    assert any("500 of those were kept" in notice for notice in rules.notes["notices"])


def test_explicit_max_rules_applies_with_many_classes():
    _, rules = learn_tree_and_list(
        make_lookup_data(3000, 250, 250, 1), CATEGORY_OPTIONS, max_rules=10, effort=0.05
    )
    assert len(rules) == 10
    assert not any("were kept" in notice for notice in rules.notes["notices"])


def test_pattern_with_more_values_than_search_sample_is_kept(monkeypatch):
    monkeypatch.setattr(sample, "MAX_SAMPLES", 1000)
    _, rules = learn_tree_and_list(make_lookup_data(30_000, 2000, 2, 0.9), CATEGORY_OPTIONS)
    assert compute_accuracy(rules, make_lookup_data(5000, 2000, 2, 0.9, 1)) > 0.93


def test_low_effort_search_starts_from_tree_rules():
    frame, rng = make_random_features(5000, 0)
    a, b = rng.integers(8, size=(2, len(frame)))
    frame = frame.assign(a=a, b=b, y=[f"c{i}" for i in RANDOM_CODES[8 * a + b] % 3])
    tree, rules = learn_tree_and_list(frame, effort=0.001)
    assert compute_accuracy(rules, frame) > compute_accuracy(tree, frame) - 0.02 > 0.97
    assert rules.condition_count < tree.condition_count


def test_class_too_rare_for_uniform_sample_is_found(monkeypatch):
    monkeypatch.setattr(sample, "MAX_SAMPLES", 1000)
    frame, _ = make_random_features(200_000, 0)
    frame["y"] = np.where((frame.x0 > 2.1) & (frame.x1 > 2.1), "bad", "ok")
    assert (frame.y == "bad").sum() < 100
    # The tree has no splits, so the search must find the class without initial rules.
    steps = build_learning_steps({"target": "y"}, {"max_depth": 0}, {})
    rules = run({"steps": steps}, data=frame)["condense"]
    assert (rules.condition_count, compute_accuracy(rules, frame)) == (2, 1)


def test_low_weight_class_is_found_by_tree_and_list():
    frame, rng = make_random_features(5000, 0)
    is_bad = (frame.x0 > 1.3) & (frame.x1 > 1)
    weights = np.where(is_bad, 1, 500) * rng.uniform(0.5, 2, len(frame))
    frame = frame.assign(y=np.where(is_bad, "bad", "ok"), w=weights)
    for rules in learn_tree_and_list(frame, {"weight": "w"}):
        assert compute_accuracy(rules, frame) == 1


def make_symptom_data(row_count, seed):
    """Return a table and each row's true risk.

    Six of the nine symptoms raise the risk, the last three of those only slightly.
    """
    rng = np.random.default_rng(seed)
    symptoms = rng.random((row_count, 9)) < [0.05, 0.08, 0.04, 0.1, 0.06, 0.08, 0.5, 0.3, 0.2]
    risk = 1 / (1 + np.exp(8 - symptoms[:, :6] @ [7, 6.5, 6, 4, 4, 4]))
    frame = pd.DataFrame(np.where(symptoms, "y", "n"), columns=[f"s{i}" for i in range(9)])
    return frame.assign(y=np.where(rng.random(row_count) < risk, "ill", "well")), risk


def test_higher_miss_cost_flags_more_rows_and_matches_any_symptom_baseline():
    (train, _), (test, risk) = make_symptom_data(12_000, 0), make_symptom_data(20_000, 1)
    has_symptom = (test.iloc[:, :6] == "y").any(axis=1)
    flagged = {}
    for cost in (20, 200):
        _, rules = learn_tree_and_list(train, costs={"ill": {"well": cost}}, effort=1)
        flagged[cost] = rules.predict(test) == "ill"
        expected_costs = [
            np.where(flags, 1 - risk, cost * risk).sum() for flags in (flagged[cost], has_symptom)
        ]
        assert expected_costs[0] <= expected_costs[1] * 1.01
    assert flagged[200].mean() > flagged[20].mean() + 0.1


def test_within_group_effect_is_found_with_few_large_groups():
    frame, rng = make_random_features(6000, 0)
    site = rng.integers(12, size=len(frame))
    log_odds = rng.normal(0, 1.5, 12)[site] + 1.2 * (frame.x0 > 0.5)
    frame["site"] = site
    frame["y"] = np.where(rng.random(len(frame)) < 1 / (1 + np.exp(-log_odds)), "ill", "well")
    _, rules = learn_tree_and_list(frame, {"group": "site"})
    assert "x0" in {column.name for column in rules.tested}


def test_shrinkage_halves_selection_bias_of_small_rules():
    def make_data(row_count, seed):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(row_count, 8)).round(2)).add_prefix("x")
        risk = 1 / (1 + np.exp(1.5 - frame.x0 - 0.7 * frame.x1 - 0.5 * frame.x2))
        return frame.assign(y=np.where(rng.random(row_count) < risk, "bad", "ok"))

    held_out, shrunk_errors, raw_errors = make_data(20_000, 99), [], []
    for seed in range(16):
        _, rules = learn_tree_and_list(make_data(600, seed))
        for rule, test_counts in zip(rules.rules, rules.audit(held_out).counts, strict=True):
            if rule.conditions and rule.rows <= 100 and rule.counts[0] > rule.rows / 3:
                shrunk_errors.append(rule.probabilities[0] - test_counts[0] / test_counts.sum())
                raw_errors.append(rule.counts[0] / rule.rows - test_counts[0] / test_counts.sum())
    assert np.mean(raw_errors) > 0.1
    assert abs(np.mean(shrunk_errors)) < np.mean(raw_errors) / 2


def test_pure_rules_get_smoothing_but_no_shrinkage():
    _, rules = learn_tree_and_list(make_lookup_data(300, 6, 6, 1))
    assert [max(rule.probabilities) for rule in rules.rules] == pytest.approx(
        [(rule.rows + 1 / 6) / (rule.rows + 1) for rule in rules.rules]
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_interrupts_long_search(tmp_path, jobs):
    frame, rng = make_random_features(20_000, 0)
    frame["y"] = frame.x0 * frame.x1 + rng.normal(size=len(frame)) > 0
    frame.to_csv(tmp_path / "t.csv", index=False)
    learn_tree_and_list(
        frame[:500]
    )  # Compile the kernels first, so that the command does not have to.
    (tmp_path / "announce.py").write_text(
        "import sys\n"
        "from rulemill.stages.condense import search\n"
        "plain = search.anneal_list\n"
        "search.anneal_list = lambda *args: print('searching', flush=True) or plain(*args)\n"
    )
    (tmp_path / "r.yaml").write_text(
        "plugins: announce.py\n"
        "matrix: {condense.seed: [0, 1]}\n"
        "steps: [{stage: load, path: t.csv, target: y}, {stage: split-criterion, max_depth: 2},\n"
        "  {stage: leaf-probability}, {stage: condense, effort: 1000}]\n"
    )
    command = [Path(sys.executable).with_name("rulemill"), "run", "r.yaml", "--jobs", str(jobs)]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:  # fmt: skip
        try:
            assert all("searching" in process.stdout.readline() for _ in range(jobs))
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            process.send_signal(signal.SIGINT)
            # An uninterrupted search would take many minutes.
            assert process.wait(60) == 130
        finally:
            process.kill()
