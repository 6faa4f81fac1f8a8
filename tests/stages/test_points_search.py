"""Test the `points` stage on classification targets."""

from itertools import groupby

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rulemill.model import RulemillError
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps
from rulemill.plugins.criteria.gain_ratio import GainRatio


def make_additive_data(row_count=4000, seed=0):
    """Return a table and each row's true risk.

    Three conditions add 2, 1 and 1 to the log-odds, and one column is noise.
    """
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "debt": rng.integers(100, size=row_count),
            "age": rng.integers(20, 70, size=row_count),
            "job": rng.choice(list("abcd"), row_count),
            "noise": rng.normal(size=row_count),
        }
    )
    log_odds = -3 + 2 * (frame.debt > 60) + (frame.age <= 35) + 1.0 * (frame.job == "c")
    risk = 1 / (1 + np.exp(-log_odds.to_numpy()))
    return frame.assign(y=np.where(rng.random(row_count) < risk, "yes", "no")), risk


def learn_points(frame, load=None, grow=None, scheduler=None, **options):
    steps = build_learning_steps(
        {"target": "y", **(load or {})}, grow or {}, options, form="points"
    )
    return list(run({"steps": steps}, data=frame, scheduler=scheduler).values())[-1]


def get_conditions_and_points(rules):
    return [(rule.conditions, rule.points) for rule in rules.rules[:-1]]


def get_used_columns(rules):
    return {condition.column for rule in rules.rules for condition in rule.conditions}


def predict_risk(rules, frame):
    return rules.predict_proba(frame)[:, rules.classes.index("yes")]


def test_search_recovers_effects_and_true_risk():
    rules = learn_points(make_additive_data()[0])
    assert get_used_columns(rules) == {"debt", "age", "job"}
    assert all(points in range(1, 11) for _, points in get_conditions_and_points(rules))
    test_data, risk = make_additive_data(seed=1)
    assert np.abs(predict_risk(rules, test_data) - risk).mean() < 0.02


def test_rules_on_same_column_are_adjacent():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5000, 3)).round(2), columns=list("abc"))
    frame["y"] = np.where(frame.sum(axis=1) + rng.logistic(size=5000) > 1, "yes", "no")
    first_columns = [
        conditions[0].column for conditions, _ in get_conditions_and_points(learn_points(frame))
    ]
    assert len(first_columns) > 6
    assert sorted(name for name, _ in groupby(first_columns)) == list("abc")


def test_two_column_rule_is_ordered_between_rules_of_its_columns():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((20_000, 3)).round(1), columns=list("abc"))
    a, b, c = (frame[name] for name in "abc")
    main_effects = sum(
        effect * ((x > 0.25) * 1.0 + (x > 0.75)) for effect, x in [(1.5, a), (1.2, b), (0.7, c)]
    )
    log_odds = main_effects + 2 * ((a > 0.5) & (c > 0.5)) - 4
    frame["y"] = np.where(log_odds + rng.logistic(size=20_000) > 0, "yes", "no")
    columns_by_rule = [
        {condition.column for condition in conditions}
        for conditions, _ in get_conditions_and_points(learn_points(frame))
    ]
    assert {"a", "c"} in columns_by_rule
    for name in "abc":
        assert [
            uses_column
            for uses_column, _ in groupby(name in rule_columns for rule_columns in columns_by_rule)
        ].count(True) == 1


def test_negated_rule_preserves_risk_of_missing_values():
    frame, _ = make_additive_data()
    frame.loc[(frame.age <= 35) & (frame.index % 3 == 0), "age"] = np.nan
    rules = learn_points(frame)
    assert all(points > 0 for _, points in get_conditions_and_points(rules))
    missing, young, old = predict_risk(rules, frame.iloc[[0] * 3].assign(age=[np.nan, 25, 60]))
    assert missing == young > old


def test_interaction_rule_is_learned_unless_max_conditions_is_1():
    frame, _ = make_additive_data()
    risk = np.where((frame.debt > 60) & (frame.job == "c"), 0.7, 0.15)
    frame["y"] = np.where(np.random.default_rng(1).random(4000) < risk, "yes", "no")
    [(conditions, points)] = get_conditions_and_points(learn_points(frame))
    assert {condition.column for condition in conditions} == {"debt", "job"} and points > 0
    assert {
        len(conditions)
        for conditions, _ in get_conditions_and_points(learn_points(frame, max_conditions=1))
    } == {1}


def test_deterministic_condition_is_not_duplicated():
    frame, _ = make_additive_data()
    frame["y"] = np.where((frame.debt > 60) | (frame.job == "c"), "yes", "no")
    assert learn_points(frame).condition_count == 2


def test_size_options_limit_model():
    frame, _ = make_additive_data()
    assert get_used_columns(learn_points(frame, max_rules=1)) == {"debt"}
    assert get_used_columns(learn_points(frame, simplicity=40)) == {"debt"}
    assert min(rule.rows for rule in learn_points(frame, min_support=1400).rules) >= 1400


@pytest.mark.parametrize("rows", [60, 400, 3000])
def test_noise_gives_no_rule(rows):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(rows, 12))).add_prefix("x")
        frame["code"] = rng.choice(list("abcdefghijkl"), rows)
        assert not get_conditions_and_points(
            learn_points(frame.assign(y=rng.choice(["yes", "no"], rows, p=[0.3, 0.7])))
        )


def test_rows_of_one_group_are_not_treated_as_independent():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(60, 4))).add_prefix("x")
    people = people.assign(who=range(60), y=rng.choice(["yes", "no"], 60))
    frame = people.loc[people.index.repeat(30)].assign(visit=rng.normal(size=1800))
    assert get_conditions_and_points(learn_points(frame.drop(columns="who"), {"group": False}))
    assert not get_conditions_and_points(learn_points(frame, {"group": "who"}))


def test_low_weight_rows_have_little_effect():
    frame, _ = make_additive_data()
    flipped = frame.assign(debt=99 - frame.debt, w=0.02)
    rules = learn_points(
        pd.concat([frame.assign(w=1.5), flipped, flipped]), {"weight": "w", "group": False}
    )
    assert roc_auc_score(frame.y == "yes", predict_risk(rules, frame)) > 0.75


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_monotonic_constraint_holds_on_non_monotonic_data(direction, sign):
    frame, _ = make_additive_data()
    frame.loc[(frame.debt < 15) & (frame.job < "c"), "y"] = "yes"
    rules = learn_points(frame, {"columns": {"debt": {"direction": direction}}, "positive": "yes"})
    risks = [predict_risk(rules, frame[:200].assign(debt=debt)) for debt in range(0, 100, 3)]
    increments = sign * np.diff(risks, axis=0)
    assert increments.min() >= 0 and increments.max() > 0


def test_column_rejected_by_criterion_is_not_used():
    class NoDebt(GainRatio):
        name = "no-debt"

        def score(self, splits):
            return super().score(splits) + splits.by_column({"debt": -np.inf})

    assert get_used_columns(
        learn_points(make_additive_data()[0], grow={"criterion": NoDebt()})
    ) == {"age", "job"}


def test_multiclass_target_requires_positive_class():
    frame, _ = make_additive_data()
    frame.loc[(frame.y == "no") & (frame.noise > 0), "y"] = "maybe"
    assert get_used_columns(learn_points(frame, {"positive": "yes"})) == {"debt", "age", "job"}
    with pytest.raises(RulemillError, match="needs a positive class"):
        learn_points(frame)


def test_search_uses_missing_values_tags_and_probabilistic_cells():
    frame, _ = make_additive_data()
    rng = np.random.default_rng(1)
    is_positive = (frame.y == "yes").to_numpy()
    frame["income"] = np.where(rng.random(4000) < 0.1 + 0.4 * is_positive, np.nan, rng.random(4000))
    frame["tags"] = np.where(rng.random(4000) < 0.1 + 0.4 * is_positive, "late;new", "new;web")
    frame.loc[::5, "job"] = frame.job[::5] + "|e"
    rules = learn_points(frame, {"columns": {"tags": "tags", "job": "one-of"}})
    operators = {
        (condition.column, condition.op)
        for conditions, _ in get_conditions_and_points(rules)
        for condition in conditions
    }
    assert ("income", "missing") in operators
    assert {"tags", "job"} <= get_used_columns(rules)


def test_exact_threshold_is_refined_within_bin():
    x = np.random.default_rng(0).random(20_000)
    frame = pd.DataFrame({"x": x, "y": np.where(x > 0.7123, "yes", "no")})
    assert (learn_points(frame).predict(frame) == frame.y).all()


def test_distributed_rules_equal_local_rules(address):
    frame, _ = make_additive_data()
    local_model = learn_points(frame)
    dask_model = learn_points(dd.from_pandas(frame, npartitions=3), scheduler=address)
    assert get_conditions_and_points(dask_model) == get_conditions_and_points(local_model)
    assert predict_risk(dask_model, frame) == pytest.approx(predict_risk(local_model, frame))
