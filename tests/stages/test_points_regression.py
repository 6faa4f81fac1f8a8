"""Test the `points` stage on regression targets."""

import logging

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from rulemill.model import RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps


def make_houses(row_count=2000, seed=0, noise=3.0):
    """Return data with three additive effects (30, 12 and 7) and one noise column."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.uniform(0, 100, row_count),
            "age": rng.integers(50, size=row_count),
            "side": rng.choice(list("nesw"), row_count),
            "noise": rng.normal(size=row_count),
        }
    )
    price = 100 + 30 * (frame["size"] > 61.23) + 12 * (frame.age <= 10) + 7 * (frame.side == "s")
    return frame.assign(y=price + noise * rng.normal(size=row_count))


def learn_points(frame, load=None, scheduler=None, **options):
    load = {"target": "y", **(load or {})}
    load["columns"] = {"y": "number"} | load.get("columns", {})
    steps = build_learning_steps(load, {}, options, form="points")
    return list(run({"steps": steps}, data=frame, scheduler=scheduler).values())[-1]


def get_columns_and_points(rules):
    return [
        ([condition.column for condition in rule.conditions], rule.points) for rule in rules.rules
    ]


def compute_mae(rules, offset=0.0):
    """Return the mean absolute error against the noise-free prices of new houses."""
    test_data = make_houses(seed=1, noise=0)
    return np.abs(rules.predict(test_data) - offset - test_data.y).mean()


@pytest.mark.parametrize("base", [0, 1e9])
def test_search_recovers_effects_and_rounds_points(base):
    frame = make_houses()
    rules = learn_points(frame.assign(y=frame.y + base))
    assert [names for names, _ in get_columns_and_points(rules)] == [
        ["size"],
        ["age"],
        ["side"],
        [],
    ]
    assert all(points == round(points, 1) for _, points in get_columns_and_points(rules))
    assert compute_mae(rules, base) < 0.25


def test_noise_free_effects_are_recovered_exactly():
    frame = make_houses(noise=0)
    rules = learn_points(frame)
    assert get_columns_and_points(rules) == [
        (["size"], 30),
        (["age"], 12),
        (["side"], 7),
        ([], 100),
    ]
    assert (rules.predict(frame) == frame.y).all()


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_predictions_scale_with_target_unit(unit):
    frame = make_houses()
    unscaled, scaled = learn_points(frame), learn_points(frame.assign(y=frame.y * unit))
    assert scaled.predict(frame) / unit == pytest.approx(unscaled.predict(frame))


def test_constant_target_is_predicted_exactly():
    assert get_columns_and_points(learn_points(make_houses().assign(y=12.345))) == [([], 12.345)]


@pytest.mark.parametrize("rows", [60, 400, 3000])
def test_noise_of_any_distribution_gives_no_rule(rows):
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame(rng.normal(size=(rows, 12))).add_prefix("x")
    frame["code"] = rng.choice(list("abcdefghijkl"), rows)
    claims = rng.lognormal(size=rows) * (rng.random(rows) < 0.1)
    for noise in rng.normal(size=rows), rng.lognormal(0, 2, rows), rng.standard_t(1, rows), claims:
        assert not learn_points(frame.assign(y=noise)).condition_count


def test_outliers_do_not_select_rules_but_count_in_total(caplog, tmp_path):
    frame = make_houses()
    frame.loc[[5, 600, 601, 1700], "y"] *= 1e4
    with caplog.at_level(logging.INFO, "rulemill"):
        rules = learn_points(frame)
    assert '"y" is very skewed: most of its variance comes from 4 rows above' in caplog.text
    assert {column.name for column in rules.tested} == {"size", "age", "side"}
    assert rules.condition_count == 3
    assert rules.predict(frame).sum() == pytest.approx(frame.y.sum(), rel=0.01)
    rules.save(tmp_path / "model.json")
    assert compute_mae(RuleSet.load(tmp_path / "model.json")) == compute_mae(rules)
    unclipped = learn_points(frame, {"cap_extremes": False})
    assert unclipped.predict(frame).mean() == pytest.approx(frame.y.mean(), rel=0.1)


def test_outliers_explained_by_rule_are_predicted_unclipped():
    frame = make_houses()
    frame.loc[:14, ["side", "y"]] = "castle", 50_000
    rules = learn_points(frame)
    assert rules.target.caps
    assert rules.predict(frame[:15]) == pytest.approx(50_000, rel=0.01)
    assert compute_mae(rules) < 1


def test_moderately_skewed_and_zero_inflated_targets_are_not_clipped():
    frame, rng = make_houses(), np.random.default_rng(0)
    for targets in rng.lognormal(size=2000), rng.exponential(size=2000) * (frame.index < 30):
        assert learn_points(frame.assign(y=targets)).target.caps is None


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_monotonic_constraint_holds_on_non_monotonic_data(direction, sign):
    frame = make_houses()
    frame.loc[frame["size"] < 15, "y"] += 40
    rules = learn_points(frame, {"columns": {"size": {"direction": direction}}})
    prices = [rules.predict(frame[:200].assign(size=size)) for size in range(0, 100, 3)]
    increments = sign * np.diff(prices, axis=0)
    assert increments.min() >= 0 and increments.max() > 0


def test_low_weight_rows_have_little_effect():
    frame = make_houses()
    flipped = frame.assign(size=100 - frame["size"], w=0.01)
    combined = pd.concat([frame.assign(w=1.5), flipped, flipped])
    assert compute_mae(learn_points(combined, {"weight": "w", "group": False})) < 1


def test_rows_of_one_group_are_not_treated_as_independent():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(60, 5)), columns=list("abcdy")).assign(who=range(60))
    frame = people.loc[people.index.repeat(30)].assign(visit=rng.normal(size=1800))
    assert learn_points(frame.drop(columns="who"), {"group": False}).condition_count
    assert not learn_points(frame, {"group": "who"}).condition_count


def test_probabilistic_cells_contribute_fractionally():
    frame = make_houses()
    probabilistic_frame = frame.assign(
        side=frame.side.mask(frame.side.isin(["s", "n"]) & (frame.age > 30), "s|n")
    )
    rules = learn_points(probabilistic_frame, {"columns": {"side": "one-of"}})
    assert compute_mae(rules) < 0.3
    assert r2_score(probabilistic_frame.y, rules.predict(probabilistic_frame)) > 0.95


def test_distributed_rules_equal_local_rules(address):
    frame = make_houses()
    frame.loc[[5, 1700], "y"] *= 1e4
    local_model = learn_points(frame)
    dask_model = learn_points(dd.from_pandas(frame, npartitions=3), scheduler=address)
    assert str(dask_model) == str(local_model) and dask_model.target.caps == local_model.target.caps
