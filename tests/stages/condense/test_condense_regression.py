"""Test rule lists and falling lists for regression targets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from partitions import (
    MULTI_VALUED_KINDS,
    assert_same_model,
    build_json_export_recipe,
    make_mixed_frame,
    split_frame,
    to_dask_frame,
)

from rulemill.model import RulemillError, RuleSet, Table
from rulemill.pipeline import Stage, run
from rulemill.pipeline.recipe.default import build_learning_steps
from rulemill.plugins import Criterion


def learn_rules(frame, load=None, form="list", grow=None, **options):
    load = {"target": "y", "columns": {"y": "number"}} | (load or {})
    steps = build_learning_steps(load, grow or {}, options, form=form)
    return run({"steps": steps}, data=frame)["condense"]


def make_random_features(row_count, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{i}": rng.integers(100, size=row_count) * 1.0 for i in range(4)})
    return frame.assign(c=rng.choice(list("abcdef"), row_count)), rng


def compute_planted_target(frame):
    return np.select([(frame.x0 > 60) & frame.c.isin(["a", "b"]), frame.x1 <= 30], [50, 20], 5)


def make_step_data(row_count=1500, seed=0):
    frame, rng = make_random_features(row_count, seed)
    return frame.assign(y=compute_planted_target(frame) + rng.normal(0, 2, row_count))


def make_piecewise_linear_data(row_count=1500):
    frame, rng = make_random_features(row_count)
    return frame.assign(y=frame.x0 + frame.x1 - abs(frame.x2 - 50) + rng.normal(0, 10, row_count))


def get_used_columns(rules):
    return {condition.column for rule in rules.rules for condition in rule.conditions}


def get_rule_predictions(rules):
    return np.array([rule.prediction for rule in rules.rules])


@pytest.mark.parametrize("form", ["list", "falling"])
@pytest.mark.parametrize("base, unit", [(0, 1), (1e9, 1), (0, 1e-9), (0, 1e50)])
def test_planted_rules_are_recovered_at_any_scale_and_offset(form, base, unit):
    frame = make_step_data()
    rules = learn_rules(frame.assign(y=base + unit * frame.y), form=form)
    assert (rules.form_name, rules.condition_count) == (form, 3)
    assert (rules.predict(frame) - base) / unit == pytest.approx(
        compute_planted_target(frame), abs=0.5
    )


def test_rule_predicts_rounded_mean_of_covered_rows():
    frame = make_piecewise_linear_data()
    rules = learn_rules(frame)
    targets_by_prediction = frame.y.groupby(rules.predict(frame))
    assert len(rules) > 8
    assert sum(rule.rows for rule in rules.rules) == len(frame)
    for prediction, targets in targets_by_prediction:
        assert (
            prediction
            == round(prediction, 1)
            == pytest.approx(targets.mean(), abs=targets.std() / 10)
        )


NOISE_GENERATORS = {
    "normal": lambda rng, rows: rng.normal(size=rows),
    "skewed": lambda rng, rows: rng.lognormal(0, 2, rows),
    "heavy tails": lambda rng, rows: rng.standard_cauchy(rows),
    "mostly zero": lambda rng, rows: rng.exponential(size=rows) * (rng.random(rows) < 0.05),
}


@pytest.mark.parametrize("rows", [60, 2000])
@pytest.mark.parametrize("shape", NOISE_GENERATORS)
def test_noise_of_any_distribution_gives_no_rule(shape, rows):
    frame, rng = make_random_features(rows)
    assert len(learn_rules(frame.assign(y=NOISE_GENERATORS[shape](rng, rows)))) == 1


def test_skewed_weights_give_no_rule_on_noise():
    frame, rng = make_random_features(500)
    frame = frame.assign(y=rng.normal(size=500), w=rng.lognormal(0, 1.5, 500))
    assert len(learn_rules(frame, {"weight": "w"})) == 1


def test_group_level_noise_is_ignored_when_group_is_declared():
    shops, rng = make_random_features(40)
    frame = shops.assign(shop=range(40), y=rng.normal(size=40)).loc[np.arange(1200) % 40]
    frame = frame.assign(y=frame.y + rng.normal(0, 0.3, 1200), sale=rng.integers(2, size=1200))
    assert len(learn_rules(frame.drop(columns="shop"))) > 1
    assert len(learn_rules(frame, {"group": "shop"})) == 1
    assert "sale" in get_used_columns(
        learn_rules(frame.assign(y=frame.y + frame.sale), {"group": "shop"})
    )


@pytest.mark.parametrize("usual, odd", [(0, 100), (100, 0)])
def test_rare_pattern_in_nearly_constant_target_is_found(usual, odd):
    frame, rng = make_random_features(2000)
    is_rare = (frame.x0 > 79) & (frame.c == "a")
    rules = learn_rules(frame.assign(y=np.where(is_rare, odd + rng.normal(0, 3, 2000), usual)))
    assert rules.predict(frame) == pytest.approx(np.where(is_rare, odd, usual), abs=2)


class SetClipBounds(Stage):
    name, takes, gives = "capped", Table, Table

    def run(self, table, context):
        return replace(table, target=table.target.replace(caps=(-10, 60)))


def test_clip_bounds_affect_search_but_not_rule_means():
    frame = make_step_data()
    frame.loc[[3, 500, 900], "y"] = 1e7
    load_step, *later_steps = build_learning_steps({"target": "y"}, {}, {}, form="list")
    rules = run({"steps": [load_step, {"stage": SetClipBounds}, *later_steps]}, data=frame)[
        "condense"
    ]
    assert get_used_columns(rules) == {"x0", "x1", "c"}
    predictions = pd.Series(rules.predict(frame))
    assert (pd.Series(compute_planted_target(frame)).groupby(predictions).nunique() == 1).all()
    assert list(frame.y.groupby(predictions).mean()) == pytest.approx(
        sorted({*predictions}), rel=0.05, abs=0.2
    )


def test_sampling_weights_affect_search_and_means():
    frame, rng = make_random_features(2000)
    has_high_weight = np.arange(2000) % 2 == 0
    y = np.where(has_high_weight, frame.x0 > 50, frame.x1 > 50) * 10 + rng.normal(size=2000)
    rules = learn_rules(frame.assign(y=y, w=np.where(has_high_weight, 100, 1)), {"weight": "w"})
    assert get_used_columns(rules) == {"x0"}
    assert sorted(get_rule_predictions(rules)) == pytest.approx([0, 10], abs=0.3)
    assert sum(rule.rows for rule in rules.rules) == 2000


def test_list_is_invariant_to_row_order_and_expanded_repeats():
    frame = make_piecewise_linear_data(400).assign(n=np.arange(400) % 3 + 1)
    repeated = frame.loc[frame.index.repeat(frame.n)].drop(columns="n")
    shuffled = learn_rules(repeated.sample(frac=1, random_state=0), {"group": False})
    assert str(shuffled) == str(learn_rules(frame, {"count": "n", "group": False}))


def test_probabilistic_rows_contribute_fractional_counts():
    frame = pd.DataFrame({"sky": ["sun", "rain", "sun|rain"] * 40, "y": [10, 40, 22] * 40})
    rules = learn_rules(frame, {"columns": {"sky": "one-of", "y": "number"}})
    assert [rule.rows for rule in rules.rules] == [60, 60]
    assert rules.predict(frame[:3]).tolist() == [14, 34, 24]


def test_informative_values_of_high_cardinality_column_are_found():
    frame, rng = make_random_features(4000)
    shop = rng.integers(200, size=4000)
    frame = frame.assign(shop=[f"s{n}" for n in shop], y=10 * (shop < 7) + rng.normal(size=4000))
    assert learn_rules(frame).predict(frame) == pytest.approx(10 * (shop < 7), abs=0.5)


def test_large_table_threshold_is_refined_on_all_rows():
    rng = np.random.default_rng(0)
    x = rng.random(60_000)
    frame = pd.DataFrame({"x": x, "y": 1e9 + 10 * (x > 0.61803) + rng.normal(size=60_000)})
    rules = learn_rules(frame, effort=0.05)
    assert sorted(rule.rows for rule in rules.rules) == [(x > 0.61803).sum(), (x <= 0.61803).sum()]


@pytest.mark.parametrize("form", ["list", "falling"])
@pytest.mark.parametrize(
    ("max_rules", "max_conditions", "min_support"), [(1, 3, 2), (4, 3, 2), (30, 1, 2), (30, 3, 200)]
)
def test_final_list_satisfies_size_limits(form, max_rules, max_conditions, min_support):
    rules = learn_rules(
        make_piecewise_linear_data(),
        form=form,
        max_rules=max_rules,
        max_conditions=max_conditions,
        min_support=min_support,
    )
    assert min(max_rules, 4) <= len(rules) <= max_rules
    assert all(
        len(rule.conditions) <= max_conditions and rule.rows >= min_support for rule in rules.rules
    )


def test_simplicity_shortens_the_list():
    assert (
        1
        < len(learn_rules(make_piecewise_linear_data(), simplicity=8))
        < len(learn_rules(make_piecewise_linear_data()))
    )


def test_falling_list_predictions_decrease_and_model_round_trips(tmp_path):
    rules = learn_rules(make_piecewise_linear_data(), form="falling")
    assert len(rules) > 4
    assert (np.diff(get_rule_predictions(rules)) < 0).all()
    rules.save(tmp_path / "model.json")
    reloaded = RuleSet.load(tmp_path / "model.json")
    assert (reloaded.form_name, str(reloaded), reloaded.stale) == ("falling", str(rules), None)


@pytest.mark.parametrize("direction, sign", [("up", 1), ("down", -1)])
def test_monotonic_constraint_holds_on_non_monotonic_data(direction, sign):
    frame = make_piecewise_linear_data()
    rules = learn_rules(frame, {"columns": {"x2": {"direction": direction}}}, "falling")
    predictions = np.array([rules.predict(frame[:200].assign(x2=x)) for x in range(0, 100, 3)])
    increments = sign * np.diff(predictions, axis=0)
    assert increments.min() == 0 < increments.max()


@pytest.mark.parametrize("change", [{"y": 7.5}, dict.fromkeys(["x0", "x1", "x2", "x3", "c"], 1)])
def test_uninformative_table_predicts_mean(change):
    frame = make_step_data(100).assign(**change)
    assert get_rule_predictions(learn_rules(frame)) == pytest.approx([frame.y.mean()], abs=0.5)


@pytest.mark.parametrize("option", [{"budget": 0.1}, {"costs": {"a": {"b": 2}}}])
def test_classification_options_are_rejected(option):
    with pytest.raises(RulemillError, match="needs classes"):
        learn_rules(make_step_data(100), **option)


class ExcludeX0(Criterion):
    """Never splits on x0."""

    name = "blind"
    needs_amounts = True

    def score(self, splits):
        return splits.variance_fall + splits.by_column({"x0": -np.inf})


def test_column_rejected_by_criterion_is_not_used():
    frame, rng = make_random_features(1000)
    frame["y"] = 10 * (frame.x0 > 50) + 10 * (frame.x1 > 50) + rng.normal(size=1000)
    assert get_used_columns(learn_rules(frame)) == {"x0", "x1"}
    assert get_used_columns(learn_rules(frame, grow={"criterion": ExcludeX0()})) == {"x1"}


def test_distributed_list_equals_local_list(address):
    frame = make_mixed_frame()
    frame["y"] = 1e9 + frame.x.fillna(0) + frame.level + frame.either.str.contains("u")
    steps = build_learning_steps({}, {"max_depth": 4}, {"max_rules": 6}, form="list")[1:]
    config = build_json_export_recipe(steps, columns=MULTI_VALUED_KINDS, weight="w")
    dask_results = run(config, data=to_dask_frame(split_frame(frame)), scheduler=address)
    assert_same_model(run(config, data=frame), dask_results)
