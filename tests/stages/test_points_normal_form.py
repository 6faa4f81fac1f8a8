"""Test that each points rule is meaningful alone, and that predicted totals are unbiased."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulemill.pipeline import RuleClassifier, RuleRegressor
from rulemill.stages.points.normal_form import _split_into_steps


def get_points_by_condition(model):
    """Return each rule's points by its condition text, excluding the intercept."""
    frame = model.rules_.to_frame()
    return dict(zip(frame.conditions, frame.points, strict=True))


def get_intercept(model):
    return model.rules_.rules[-1].points


def generate_weather(row_count=4000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"temp": rng.integers(40, size=row_count), "other": rng.random(row_count)})
    X["open"] = rng.choice(["yes", "no"], row_count, p=[0.4, 0.6])
    return X, (X.temp > 17) & (X.temp <= 22), rng


@pytest.mark.parametrize("effect", [50, -50])
def test_regression_interval_is_one_rule(effect):
    X, in_interval, rng = generate_weather()
    model = RuleRegressor().fit(X, 100 + effect * in_interval + rng.normal(0, 10, len(X)))
    assert get_points_by_condition(model) == {"17 < temp <= 22": pytest.approx(effect, abs=1)}
    assert get_intercept(model) == pytest.approx(100, abs=1)


def test_classification_interval_is_one_rule():
    X, in_interval, rng = generate_weather()
    model = RuleClassifier(form="points").fit(X, rng.random(len(X)) < 0.05 + 0.5 * in_interval)
    assert list(get_points_by_condition(model)) == ["17 < temp <= 22"]


def test_interval_with_another_condition_is_one_rule():
    X, in_interval, rng = generate_weather()
    y = 100 + 50 * (in_interval & (X.open == "yes")) + rng.normal(0, 5, len(X))
    [rule, _] = RuleRegressor().fit(X, y).rules_.rules
    assert sorted(condition.column for condition in rule.conditions) == ["open", "temp", "temp"]
    assert rule.points == pytest.approx(50, abs=1)


@pytest.mark.parametrize("max_conditions", [1, 2])
def test_interval_rule_respects_max_conditions(max_conditions):
    X, in_interval, rng = generate_weather()
    y = 50 * (in_interval & (X.open == "yes")) + 30 * in_interval + rng.normal(0, 5, len(X))
    rules = RuleRegressor(max_conditions=max_conditions).fit(X, y).rules_
    assert max(len(rule.conditions) for rule in rules.rules) == max_conditions


def test_intercept_is_prediction_for_typical_row():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(5000, 3)), columns=["area", "distance", "age"])
    y = 400 + 100 * X.area - 30 * X.distance - 20 * X.age + rng.normal(0, 20, len(X))
    model = RuleRegressor().fit(X, y)
    assert y.quantile(0.25) < get_intercept(model) < y.quantile(0.75)
    assert all(rule.support <= 0.56 * len(X) for rule in model.rules_.rules[:-1])


@pytest.mark.parametrize("is_numeric", [False, True])
def test_value_sets_of_one_column_are_disjoint(is_numeric):
    rng = np.random.default_rng(0)
    codes = rng.integers(12, size=12_000)
    X = pd.DataFrame({"town": np.array(list("abcdefghijkl"))[codes]})
    y = codes // 3 + 1.5 * rng.normal(size=len(X))
    estimator = (RuleRegressor if is_numeric else RuleClassifier)(form="points")
    rules = estimator.fit(X, y if is_numeric else y > 2).rules_
    groups = [set(rule.conditions[0].values) for rule in rules.rules[:-1]]
    assert all(rule.conditions[0].op == "in" for rule in rules.rules[:-1])
    assert len(groups) == 3 and not any(a & b for a, b in combinations(groups, 2))
    assert all(sorted(group) in map(list, ["abc", "def", "ghi", "jkl"]) for group in groups)


@pytest.mark.parametrize("missing_effect", [20, 40, 100])
@pytest.mark.parametrize("is_conditional", [False, True])
def test_missing_value_never_matches_both_threshold_directions(missing_effect, is_conditional):
    X, _, rng = generate_weather(8000)
    is_missing = rng.random(len(X)) < 0.1
    is_low = (X.temp < 8) * ((X.open == "yes") | (not is_conditional))
    expected = np.where(is_missing, missing_effect, 20 * is_low + 20 * (X.temp > 30))
    X["temp"] = X.temp.mask(is_missing)
    model = RuleRegressor().fit(X, expected + rng.normal(0, 3, len(X)))
    missing_operators = {
        condition.op
        for rule in model.rules_.rules
        for condition in rule.conditions
        if condition.or_missing
    }
    assert not {"<=", ">"} <= missing_operators
    assert model.predict(X) == pytest.approx(expected, abs=1.5)


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=9), st.booleans(), st.data())
def test_step_and_interval_terms_sum_to_original_levels(levels, allows_intervals, data):
    levels = np.array(levels, float)
    levels[data.draw(st.integers(0, len(levels) - 2))] = 0
    terms = _split_into_steps(levels, allows_intervals)
    masks = [np.logical_and.reduce(term.masks) for term in terms]
    totals = sum((mask * term.weight for mask, term in zip(masks, terms, strict=True)), 0 * levels)
    assert totals.tolist() == levels.tolist()
    # With intervals, no term has the opposite sign to the levels that it covers.
    if allows_intervals:
        assert all(
            (levels[mask] * term.weight > 0).all() for mask, term in zip(masks, terms, strict=True)
        )


def test_points_sign_agrees_with_mean_of_covered_rows():
    """An exact fit of a product of flags needs corrections such as "closed: +146"."""
    rng = np.random.default_rng(0)
    flags = rng.random((2000, 4)) < [0.9, 0.85, 0.7, 0.7]
    X = pd.DataFrame(np.where(flags, "yes", "no"), columns=["open", "dry", "warm", "day"])
    y = flags.all(axis=1) * rng.normal(500, 20, len(X))
    *rules, intercept_rule = RuleRegressor().fit(X, y).rules_.rules
    assert len(rules) > 3
    assert all(rule.points * (rule.spread.mean - intercept_rule.spread.mean) > 0 for rule in rules)


@pytest.mark.parametrize(("fraction", "exception"), [(0.3, -30), (0.8, -90)])
def test_true_exception_within_rule_is_kept(fraction, exception):
    rng = np.random.default_rng(0)
    flags = rng.random((4000, 2)) < [0.3, fraction]
    X = pd.DataFrame(np.where(flags, "yes", "no"), columns=["student", "part_time"])
    expected = 100 + 50 * flags[:, 0] + exception * flags.all(axis=1)
    model = RuleRegressor().fit(X, expected + rng.normal(0, 5, len(X)))
    assert model.predict(X) == pytest.approx(expected, abs=1.5)


def generate_claims(seed, row_count=8000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"age": rng.integers(18, 80, row_count), "car": rng.choice([*"abc"], row_count)}
    )
    has_claim = rng.random(row_count) < np.where(X.age < 28, 0.3, 0.06)
    return X, has_claim * rng.lognormal(7, 1.8, row_count).round()


@pytest.mark.parametrize("form", ["points", "list", "falling", "tree"])
@pytest.mark.parametrize("seed", range(2))
def test_clipping_does_not_bias_predicted_total(form, seed):
    X, claims = generate_claims(seed)
    model = RuleRegressor(form=form).fit(X, claims)
    predictions, is_young = model.predict(X), X.age < 28
    assert model.rules_.target.caps
    assert predictions.sum() == pytest.approx(claims.sum(), rel=0.03)
    assert predictions[is_young].sum() == pytest.approx(claims[is_young].sum(), rel=0.1)


@pytest.mark.parametrize("form", ["points", "list", "tree"])
def test_outlier_segment_does_not_bias_other_rules(form):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"plan": rng.choice(["standard", "enterprise"], 3000, p=[0.99, 0.01])})
    X["region"] = rng.choice(["north", "south"], len(X))
    expected = np.where(X.plan == "enterprise", 50_000, np.where(X.region == "north", 125, 100))
    y = expected * rng.lognormal(-0.02, 0.2, len(X))
    predictions = RuleRegressor(form=form).fit(X, y).predict(X)
    assert predictions == pytest.approx(expected, rel=0.1)
    assert predictions.sum() == pytest.approx(y.sum(), rel=0.03)


def test_clamped_predictions_preserve_total():
    X, _, rng = generate_weather()
    y = (X.open == "yes") * (X.other > 0.3) * X.temp * 10 * rng.lognormal(0, 0.1, len(X))
    model = RuleRegressor(max_conditions=1).fit(X, y)
    predictions = model.predict(X)
    assert predictions.min() == 0
    assert predictions.sum() == pytest.approx(y.sum(), rel=0.01)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("positive", ["bad", "good"])
@pytest.mark.parametrize("threshold_line", ['Answer "bad" from 4 points, else "good".', ""])
def test_fixed_points_keep_their_class_orientation(seed, positive, threshold_line):
    """The user-defined rules are noise, so the data can contradict them by chance."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(100, size=(1000, 3)), columns=["age", "wait", "debt"])
    y = np.where(rng.random(len(X)) < np.where(X.age < 25, 0.7, 0.35), "bad", "good")
    text = f"IF wait > 50 THEN +2\nIF debt > 70 THEN +2\n{threshold_line}"
    model = RuleClassifier(start_from=text, positive=positive).fit(X, y)
    rows = pd.DataFrame({"age": [50, 50, 10], "wait": [0, 99, 0], "debt": [0, 99, 0]})
    class_index = model.classes_.tolist().index("bad" if threshold_line else positive)
    baseline, with_points, young = model.predict_proba(rows)[:, class_index]
    assert with_points > baseline
    assert (young > baseline) == (class_index == 0)
    assert all(rule.points > 0 for rule in model.rules_.rules[:-1])
