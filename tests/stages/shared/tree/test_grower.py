"""Test classification tree growth against a reference implementation, and its invariants."""

from random import Random

import numpy as np
import pandas as pd
import pytest
from reference import (
    SCORE_FUNCTIONS,
    ReferenceGrower,
    find_shortest_decimals,
    generate_dataset,
    learn_unpruned_rules,
)

from rulemill.model.core.thresholds import choose_threshold
from rulemill.pipeline import run


def get_leaf_conditions_and_counts(rules):
    return [(rule.conditions, rule.counts) for rule in rules.rules]


def assert_counts_match_covered_rows(rules, frame, table_steps):
    (table,) = run({"steps": table_steps}, data=frame, keep=False).values()
    stored_counts = np.array([[*rule.counts, rule.rows] for rule in rules.rules])
    # The default rule stores the training distribution, but the leaves cover every row before it.
    if len(rules) > 1:
        np.testing.assert_allclose(stored_counts[:-1].sum(axis=0), stored_counts[-1])
        stored_counts[-1] = 0
    np.testing.assert_allclose(rules.sum_by_rule(table.gather_rows()), stored_counts, atol=1e-9)


def make_noisy_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "fine": rng.normal(size=row_count),
            "coarse": rng.integers(0, 40, row_count).astype(float),
            "spiked": np.where(rng.random(row_count) < 0.6, 0, rng.exponential(size=row_count)),
            "kind": rng.choice(list("abcdefgh"), row_count),
            "vague": rng.choice(["u", "v", "u:1, v:2", "v:3, w:4", "u:1, v:1, w:5"], row_count),
        }
    )
    signal = frame.fine + frame.coarse / 20 - frame.spiked + frame.kind.isin(["b", "e"])
    signal += frame.vague.str.contains("w") + rng.normal(size=row_count)
    frame.loc[rng.random(row_count) < 0.05, "fine"] = np.nan
    return frame.assign(y=np.array(list("pqr"))[np.digitize(signal, [0.5, 2])])


@pytest.mark.parametrize("substitute", [False, True])
@pytest.mark.parametrize("branching", ["binary", "multiway"])
@pytest.mark.parametrize("criterion", SCORE_FUNCTIONS)
@pytest.mark.parametrize("seed", range(8))
def test_tree_matches_reference_implementation(seed, criterion, branching, substitute):
    rng = Random(f"{seed} {criterion} {branching} {substitute}")
    data = generate_dataset(rng)
    options = {
        "criterion": criterion,
        "branching": branching,
        "min_leaf": rng.choice([0, 0.5, 1, 2, 5]),
        "max_depth": rng.choice([None, None, 1, 3, 5]),
    }
    rules = data.learn(substitute, **options)
    tree, depths = rules.tree, {-1: -1}
    expected = ReferenceGrower(data, substitute, **options).grow_nodes()
    for node, (depth, conditions, counts) in zip(tree.walk(), expected, strict=True):
        depths[node] = depths[tree.parent[node]] + 1
        assert depths[node] == depth
        assert (tree.condition(node) if node else None) in conditions
        assert tree.counts[node].tolist() == pytest.approx(
            [counts[label] for label in tree.classes]
        )
    assert_counts_match_covered_rows(rules, data.to_frame(), data.build_table_steps())


@pytest.mark.parametrize(
    ("below", "above", "threshold"),
    [
        (1, 2, 1.5),
        (8, 30, 20),
        (0.36, 0.403, 0.4),
        (0.36, 0.398, 0.38),
        (0, 1.5, 1),
        (-0.0013, 0.0021, 0),
        (0.02, 0.11, 0.1),
        (1e-300, 3e-300, 2e-300),
        (1e308, 1.6e308, 1.3e308),
        (0.3, 0.1 + 0.2, 0.3),
        (5, np.inf, 5),
        (-np.inf, np.inf, 0),
    ],
)
def test_threshold_between_values_matches_expected_decimal(below, above, threshold):
    assert choose_threshold(below, above) == threshold


def test_thresholds_are_the_shortest_decimals():
    rng = Random(0)
    for _ in range(1000):
        scale, start = 10 ** rng.randint(0, 5), rng.randint(-300, 300)
        below, above = start / scale, (start + rng.randint(1, 300)) / scale
        assert choose_threshold(below, above) in find_shortest_decimals(below, above)


@pytest.mark.parametrize("size", [255, 40_000])
def test_up_to_255_distinct_values_get_separate_bins(size):
    x = np.concatenate([np.arange(255), np.zeros(size - 255)])
    frame = pd.DataFrame({"x": x, "y": np.where(x % 2, "odd", "even")})
    rules = learn_unpruned_rules(frame)
    assert len(rules) == 256
    assert rules.predict(frame).tolist() == frame.y.tolist()


@pytest.mark.parametrize("size", [256, 3000, 40_000])
def test_threshold_is_within_one_bin_of_truth_above_255_values(size):
    x = np.random.default_rng(size).lognormal(size=size).round(6)
    frame = pd.DataFrame({"x": x, "y": np.where(x > 1.7, "high", "low")})
    rules = learn_unpruned_rules(frame, max_depth=1)
    threshold = rules.rules[0].conditions[0].value
    assert threshold in find_shortest_decimals(x[x <= threshold].max(), x[x > threshold].min())
    assert (rules.predict(frame) != frame.y).mean() <= 1 / 255


@pytest.mark.parametrize("size", [2000, 40_000])
def test_counts_stay_exact_when_numbers_share_bins(size):
    frame, columns = make_noisy_data(size), {"vague": "weighted"}
    load_step = {"stage": "load", "target": "y", "columns": columns}
    assert_counts_match_covered_rows(
        learn_unpruned_rules(frame, columns, max_depth=8), frame, [load_step]
    )


@pytest.mark.parametrize("branching", ["binary", "multiway"])
@pytest.mark.parametrize("values", [255, 256, 257, 700])
def test_category_codes_can_exceed_one_byte(values, branching):
    codes = np.tile(np.arange(values + 1), 3)
    x = [f"v{code}" if code < values else None for code in codes]
    frame = pd.DataFrame({"x": x, "y": np.where(codes % 3, "p", "q")})
    rules = learn_unpruned_rules(frame, {"x": "category"}, branching=branching)
    assert len(rules) == (3 if branching == "binary" else values + 2)
    assert rules.predict(frame).tolist() == frame.y.tolist()


@pytest.mark.parametrize("size", [1500, 50_000])
def test_tree_is_invariant_to_row_order(size):
    frame = make_noisy_data(size)
    first, second = (
        learn_unpruned_rules(rows, {"vague": "weighted"}, max_depth=7)
        for rows in (frame, frame.sample(frac=1, random_state=1))
    )
    assert [rule.conditions for rule in first.rules] == [rule.conditions for rule in second.rules]
    np.testing.assert_allclose(first.probabilities, second.probabilities)


def test_count_column_is_equivalent_to_repeated_rows():
    frame = make_noisy_data(15_000).drop(columns="vague")
    repeats = np.random.default_rng(1).integers(1, 6, len(frame))
    steps = [
        {"stage": "load", "target": "y", "count": "n"},
        {"stage": "split-criterion", "criterion": "gini", "max_depth": 6, "min_leaf": 1},
        {"stage": "leaf-probability"},
    ]
    counted = run({"steps": steps}, data=frame.assign(n=repeats))["leaf-probability"]
    repeated = learn_unpruned_rules(
        frame.loc[frame.index.repeat(repeats)], criterion="gini", max_depth=6
    )
    assert get_leaf_conditions_and_counts(counted) == get_leaf_conditions_and_counts(repeated)


def test_output_is_byte_identical_for_any_thread_count(monkeypatch):
    # Large enough that the root's features are also divided among threads.
    frame = make_noisy_data(540_000)
    outputs = set()
    for thread_count in ("1", "2", "5"):
        monkeypatch.setenv("RULEMILL_THREADS", thread_count)
        rules = learn_unpruned_rules(frame, {"vague": "weighted"}, max_depth=6)
        outputs.add((rules.to_json(), rules.predict_proba(frame[:100_000]).tobytes()))
    assert len(outputs) == 1


@pytest.mark.parametrize("branching", ["binary", "multiway"])
def test_histogram_subtraction_matches_direct_counting(monkeypatch, branching):
    grow_step = {"stage": "split-criterion", "max_depth": 7, "branching": branching}
    steps = [{"stage": "load", "target": "y"}, grow_step, {"stage": "leaf-probability"}]
    frame, documents = make_noisy_data(150_000), []
    for rows_per_cell in (0.01, 10**9):
        monkeypatch.setattr(
            "rulemill.stages.shared.tree.subtraction._MIN_ROWS_PER_CELL", rows_per_cell
        )
        documents.append(run({"steps": steps}, data=frame)["leaf-probability"].to_json())
    assert documents[0] == documents[1]


@pytest.mark.parametrize(
    ("role", "weight", "target"),
    [("count", 5e-324, "p:1, q:1"), ("weight", 1e-300, "p"), ("count", 1e-90, "p:1, q:1e-300")],
)
def test_row_with_negligible_weight_does_not_change_predictions(role, weight, target):
    frame = pd.DataFrame({"c": [*"aaaaabbbbbz"], "y": [*"pppppqqqqq", target]})
    load_step = {"stage": "load", "target": "y", role: "w", "columns": {"y": "weighted"}}
    steps = [load_step, {"stage": "split-criterion"}, {"stage": "leaf-probability"}]
    rules = run({"steps": steps}, data=frame.assign(w=[1e15] * 10 + [weight]))["leaf-probability"]
    assert list(rules.predict(frame[:10])) == [*"pppppqqqqq"]
    assert rules.rules[-1].rows == pytest.approx(10 if role == "weight" else 1e16)
