"""Test that refined thresholds fall in the true gap between classes, even for rare ones."""

import numpy as np
import pandas as pd
import pytest
from partitions import (
    CONDENSE_STEPS,
    UNPRUNED_TREE_STEPS,
    assert_same_model,
    build_json_export_recipe,
    split_frame,
    to_dask_frame,
)

from rulemill.model import Condition
from rulemill.model.core.thresholds import choose_threshold
from rulemill.pipeline import run
from rulemill.stages.shared.tree import refine_thresholds

TREE_STEPS = [{"stage": "split-criterion"}, {"stage": "leaf-probability"}]


def load_table(frame, **options):
    return run({"steps": [{"stage": "load", "target": "y", **options}]}, data=frame)["load"]


def learn_tree(frame, **options):
    steps = [{"stage": "load", "target": "y", **options}, *TREE_STEPS]
    return run({"steps": steps}, data=frame)["leaf-probability"]


def make_transactions(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "amount": rng.uniform(0, 2000, row_count).round(3),
            "days": rng.integers(5000, size=row_count),
            "kind": rng.choice(list("abc"), row_count),
        }
    )


def add_labels(frame, is_rare):
    return frame.assign(y=np.where(is_rare, "rare", "usual"))


def get_thresholds(conjunctions):
    return sorted(
        {
            condition.value
            for conditions in conjunctions
            for condition in conditions
            if condition.op in ("<=", ">")
        }
    )


def get_leaf_conditions(rules):
    return [rule.conditions for rule in rules.rules[:-1]]


@pytest.mark.parametrize(
    ("below", "above", "threshold"),
    [(2, 3, 2), (-1, 0, -1), (0, 1, 0), (999, 1000, 999), (1000, 1004, 1000), (8, 30, 20)],
)
def test_threshold_between_integers_is_integer(below, above, threshold):
    assert choose_threshold(below, above, is_integer=True) == threshold


RARE_PATTERNS = {
    "top": (lambda frame: frame.amount > 1997, 2),
    "bottom": (lambda frame: frame.amount <= 3, 2),
    "interval": (lambda frame: frame.amount.between(700, 703), 3),
    "both ends": (lambda frame: ~frame.amount.between(2, 1998), 3),
    "in a branch": (lambda frame: (frame.kind == "b") & (frame.amount > 1991), 3),
}


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("size", [20_000, 60_000])
@pytest.mark.parametrize("shape", RARE_PATTERNS)
def test_tree_separates_class_smaller_than_one_bin(shape, size, weight):
    frame, (predicate, expected) = make_transactions(size), RARE_PATTERNS[shape]
    frame = add_labels(frame, predicate(frame))
    if weight:
        frame["w"] = np.where(frame.y == "rare", 0.05, 10.5)
    rules = learn_tree(frame, weight=weight)
    assert len(get_leaf_conditions(rules)) == expected
    assert all(np.count_nonzero(rule.counts) == 1 for rule in rules.rules[:-1])
    counts = rules.sum_by_rule(load_table(frame, weight=weight).gather_rows())
    np.testing.assert_allclose(
        counts[:-1], [[*rule.counts, rule.rows] for rule in rules.rules[:-1]]
    )


@pytest.mark.parametrize("groups", [1 << 18, 4])
def test_exact_boundary_gives_one_split_at_round_number(monkeypatch, groups):
    for name in ("_LEVEL_GROUPS", "_MIN_WINDOW_GROUPS"):
        monkeypatch.setattr(f"rulemill.stages.shared.tree.tree_thresholds.{name}", groups)
    frame = make_transactions(150_000)
    assert get_thresholds(
        get_leaf_conditions(learn_tree(add_labels(frame, frame.amount > 1750)))
    ) == [1750]
    assert get_thresholds(
        get_leaf_conditions(learn_tree(add_labels(frame, frame.days >= 1000)))
    ) == [999]


def test_refinement_preserves_branch_of_missing_values():
    frame = make_transactions(80_000)
    frame.loc[::9, "amount"] = np.nan
    frame = add_labels(frame, ~(frame.amount > 1250))
    assert get_leaf_conditions(learn_tree(frame)) == [
        (Condition("amount", "<=", 1250, (), True),),
        (Condition("amount", ">", 1250),),
    ]


def test_declared_cuts_are_not_refined():
    frame = make_transactions(3000)
    frame, columns = add_labels(frame, frame.days > 1010), {"days": {"cuts": [1000.5]}}
    frame = frame[["days", "y"]]
    assert get_thresholds(get_leaf_conditions(learn_tree(frame, columns=columns))) == [1000.5]
    rules = [(Condition("days", ">", 1000.5),)]
    assert refine_thresholds(rules, load_table(frame, columns=columns)) == rules


def make_three_class_data(row_count):
    frame = make_transactions(row_count)
    is_high = (frame.amount > 1500) & (frame.days <= 2999)
    frame["y"] = np.select([is_high, frame.amount <= 250], ["high", "low"], "usual")
    return frame


APPROXIMATE_RULES = [
    (Condition("amount", ">", 1490.5), Condition("days", "<=", 3020)),
    (Condition("amount", "<=", 259.25),),
]


@pytest.mark.parametrize(("size", "groups"), [(30_000, 4096), (150_000, 4096), (150_000, 4)])
def test_list_thresholds_are_refined_to_exact_boundaries(monkeypatch, size, groups):
    monkeypatch.setattr("rulemill.stages.shared.list_thresholds._GROUPS_PER_SIDE", groups)
    assert get_thresholds(
        refine_thresholds(APPROXIMATE_RULES, load_table(make_three_class_data(size)))
    ) == [250, 1500, 2999]


def test_list_threshold_is_refined_for_rare_low_weight_class_not_yet_predicted():
    frame = make_transactions(100_000)
    frame = add_labels(frame, frame.amount > 1999)
    table = load_table(frame.assign(w=np.where(frame.y == "rare", 0.001, 7.5)), weight="w")
    assert get_thresholds(refine_thresholds([(Condition("amount", ">", 1995),)], table)) == [1999]


def test_refinement_does_not_fit_noise():
    moved_count = 0
    for seed in range(10):
        frame = make_transactions(5000, seed)
        frame = add_labels(
            frame, np.random.default_rng(seed + 50).random(5000) < frame.amount / 2000
        )
        (threshold,) = get_thresholds(
            refine_thresholds([(Condition("amount", ">", 1000),)], load_table(frame))
        )
        assert abs(threshold - 1000) < 30
        moved_count += threshold != 1000
    assert moved_count <= 1


def test_refinement_never_increases_cost():
    frame = make_transactions(30_000)
    is_rare = frame.amount > 1500
    is_rare[(frame.amount - 1490).abs().idxmin()] = True
    table, rules = load_table(add_labels(frame, is_rare)), [(Condition("amount", ">", 1485),)]
    costs = 1 - np.eye(2)
    assert get_thresholds(refine_thresholds(rules, table, costs)) == [1500]
    costs[table.classes.index("rare")] *= 1000
    assert 1485 < get_thresholds(refine_thresholds(rules, table, costs))[0] <= 1490


def test_round_lower_value_is_used_as_threshold():
    assert choose_threshold(1750.0, 1750.02) == 1750
    assert choose_threshold(0.0, 0.004) == 0


@pytest.mark.parametrize("steps", [UNPRUNED_TREE_STEPS, CONDENSE_STEPS])
def test_distributed_thresholds_equal_local_thresholds(address, steps):
    frame = make_three_class_data(70_000)
    frame.loc[::50, "y"] = "usual"
    partitions = to_dask_frame(split_frame(frame, (0, 1, 1, 30_000, 70_000)))
    dask_results = run(build_json_export_recipe(steps), data=partitions, scheduler=address)
    assert_same_model(run(build_json_export_recipe(steps), data=frame), dask_results)


def test_threshold_is_refined_to_zero_despite_float_density(monkeypatch):
    for name in ("_LEVEL_GROUPS", "_MIN_WINDOW_GROUPS"):
        monkeypatch.setattr(f"rulemill.stages.shared.tree.tree_thresholds.{name}", 4)
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=80_000)})
    frame = add_labels(frame, frame.x > 0)
    assert get_thresholds(get_leaf_conditions(learn_tree(frame))) == [0]
    assert get_thresholds(
        refine_thresholds([(Condition("x", ">", 0.004),)], load_table(frame))
    ) == [0]
