"""Test that each learned rule and condition is significant given the others, in every form."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rulemill.model import RuleSet
from rulemill.model.evaluation.recurrence import find_recurring_rules
from rulemill.pipeline import RuleClassifier, RuleRegressor, run
from rulemill.pipeline.recipe.default import build_learning_steps

FORMS = ["list", "falling", "points", "tree"]
AS_CATEGORY = {"version": "category"}


def get_used_columns(model):
    return {column.name for column in model.rules_.tested}


def generate_fraud(seed, row_count=8000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(100, size=(row_count, 10))).add_prefix("noise")
    X["foreign"] = np.where(rng.random(row_count) < 0.05, "yes", "no")
    return X, rng.random(row_count) < np.where(X.foreign == "yes", 0.4, 0.02)


def generate_apps(seed, row_count=4000):
    """Return features and ratings that depend only on `reviews`.

    `version` is noise, with a few common values and many rare ones.
    """
    rng = np.random.default_rng(seed)
    codes = np.where(rng.random(row_count) < 0.3, 5, 3000)
    X = pd.DataFrame({"reviews": rng.integers(1000, size=row_count)})
    X["version"] = np.char.add("v", rng.integers(codes).astype(str))
    return X, 4 + 0.3 * (X.reviews > 500) - rng.exponential(0.4, row_count)


def generate_lookup(row_count, seed, log_odds):
    rng = np.random.default_rng(seed)
    codes = rng.integers(400, size=row_count)
    effects = log_odds * np.random.default_rng(0).choice([-1, 1], 400)[codes]
    X = pd.DataFrame({"version": np.char.add("v", codes.astype(str)), "x": rng.random(row_count)})
    labels = rng.random(row_count) < 1 / (1 + np.exp(-effects))
    return X, labels, effects + 2 * rng.normal(size=row_count)


@pytest.mark.parametrize("form", FORMS)
def test_noise_rules_are_rare_beside_true_rule(form):
    models = [RuleClassifier(form=form).fit(*generate_fraud(seed)) for seed in range(10)]
    assert all("foreign" in get_used_columns(model) for model in models)
    assert sum(get_used_columns(model) != {"foreign"} for model in models) <= 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(2))
def test_high_cardinality_noise_is_unused_and_does_not_mask_signal(form, seed):
    X, rating = generate_apps(seed)
    regressor = RuleRegressor(form=form, columns=AS_CATEGORY).fit(X, rating)
    classifier = RuleClassifier(form=form, columns=AS_CATEGORY).fit(X, rating < 3.3)
    assert get_used_columns(regressor) == get_used_columns(classifier) == {"reviews"}
    assert regressor.rules_.rules[0].conditions[0].value == pytest.approx(500, abs=10)


@pytest.mark.parametrize("form", FORMS)
def test_lookup_of_400_codes_is_learned(form):
    (X, labels, targets), (new_features, new_labels, new_targets) = (
        generate_lookup(4000, seed, 9) for seed in (1, 2)
    )
    options = {"form": form, "columns": AS_CATEGORY}
    assert RuleClassifier(**options).fit(X, labels).score(new_features, new_labels) > 0.99
    assert RuleRegressor(**options).fit(X, targets).score(new_features, new_targets) > 0.94


@pytest.mark.parametrize("form", FORMS)
def test_noisy_lookup_is_calibrated_on_new_rows(form):
    X, labels, targets = generate_lookup(4000, 1, 0.85)
    new_features, new_labels, new_targets = generate_lookup(30_000, 2, 0.85)
    options = {"form": form, "columns": AS_CATEGORY}
    risks = RuleClassifier(**options).fit(X, labels).predict_proba(new_features)[:, 1]
    predictions = RuleRegressor(**options).fit(X, targets).predict(new_features)
    assert roc_auc_score(new_labels, risks) > 0.64
    # Without shrinkage, the calibration slope is about 0.76.
    assert 0.88 < np.polyfit(risks, new_labels, 1)[0] < 1.25
    assert 0.88 < np.polyfit(predictions, new_targets, 1)[0] < 1.25


def test_lookup_with_skewed_target_is_learned():
    rng = np.random.default_rng(0)
    codes, prices = rng.integers(500, size=8000), rng.lognormal(4, 1, 500)
    X = pd.DataFrame({"version": np.char.add("v", codes.astype(str))})
    X["quantity"] = rng.integers(1, 9, len(X))
    sales = prices[codes] * X.quantity
    model = RuleRegressor(columns=AS_CATEGORY).fit(X[:4000], sales[:4000])
    assert model.score(X[4000:], sales[4000:]) > 0.8


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_numeric", [False, True])
def test_informative_column_rarely_gets_spurious_threshold(form, is_numeric):
    """The data has one true threshold, so any other on the same column is spurious."""
    rng, extra_count = np.random.default_rng(3), 0
    for _ in range(10):
        X = pd.DataFrame({"x": rng.uniform(0, 100, 3000).round(1)})
        y = (X.x > 60) + rng.normal(size=len(X))
        estimator = RuleRegressor if is_numeric else RuleClassifier
        rules = estimator(form=form).fit(X, y if is_numeric else y > 0.5).rules_
        extra_count += any(
            abs(condition.value - 60) > 3 for rule in rules.rules for condition in rule.conditions
        )
    assert extra_count <= 2


@pytest.mark.parametrize("column_count", [10, 60])
@pytest.mark.parametrize("is_numeric", [False, True])
def test_points_find_an_interaction_beside_a_main_effect(column_count, is_numeric):
    rng = np.random.default_rng(column_count)
    X = pd.DataFrame(rng.normal(size=(2000, column_count)).round(2)).add_prefix("x")
    y = X.x0 + 2 * ((X.x4 > 0) ^ (X.x7 > 0)) + rng.normal(size=len(X))
    estimator = (RuleRegressor if is_numeric else RuleClassifier)(form="points")
    rules = estimator.fit(X, y if is_numeric else y > 1).rules_
    pairs = [{condition.column for condition in rule.conditions} for rule in rules.rules]
    assert pairs.count({"x4", "x7"}) == 2
    assert get_used_columns(estimator) == {"x0", "x4", "x7"}


@pytest.mark.parametrize("seed", range(6))
def test_points_find_an_interaction_of_categories(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.integers(6, size=(2, 2000))
    X = pd.DataFrame({"a": np.array([*"abcdef"])[first], "b": np.array([*"uvwxyz"])[second]})
    X["x"] = rng.normal(size=len(X))
    y = 2 * ((first + second) % 2) + X.x + rng.normal(size=len(X))
    assert RuleRegressor().fit(X, y).score(X, y) > 0.6


@pytest.mark.parametrize("seed", range(8))
def test_tree_has_no_noise_split_above_interaction(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(2, size=(2000, 7))).add_prefix("x")
    y = rng.random(len(X)) < np.where(X.x0 ^ X.x1, 0.8, 0.2)
    assert get_used_columns(RuleClassifier(form="tree").fit(X, y)) == {"x0", "x1"}


@pytest.mark.parametrize("form", FORMS)
def test_proxies_of_informative_column_are_rarely_used(form):
    noisy_count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=3000).round(2)
        X = pd.DataFrame(
            {"x": x} | {f"proxy{i}": x + 3 * rng.normal(size=len(x)) for i in range(8)}
        )
        y = rng.random(len(x)) < np.where(x > 0.5, 0.38, 0.05)
        noisy_count += get_used_columns(RuleClassifier(form=form).fit(X, y)) != {"x"}
    assert noisy_count <= 3


@pytest.mark.parametrize("form", FORMS)
def test_few_high_weight_rows_rarely_create_noise_rules(form):
    noisy_count = 0
    for seed in range(10):
        X, y = generate_fraud(seed, 4000)
        weights = np.random.default_rng(seed).lognormal(0, 1.5, len(X))
        model = RuleClassifier(form=form).fit(X, y, sample_weight=weights)
        noisy_count += bool(get_used_columns(model) - {"foreign"})
    assert noisy_count <= 1


@pytest.mark.parametrize("form", ["list", "falling", "points"])
def test_weak_lookup_with_few_rows_per_code_is_learned(form):
    for seed in range(1, 5):
        X, labels, _ = generate_lookup(2000, seed, 1.1)
        model = RuleClassifier(form=form, columns=AS_CATEGORY).fit(X, labels)
        assert "version" in get_used_columns(model)


@pytest.mark.parametrize("form", ["list", "tree"])
@pytest.mark.parametrize("seed", range(4))
def test_shrinkage_keeps_prediction_near_mean_of_covered_rows(form, seed):
    rng = np.random.default_rng(seed)
    codes, prices = rng.integers(150, size=3000), rng.lognormal(2, 0.6, 150)
    X = pd.DataFrame({"version": np.char.add("v", codes.astype(str))})
    X["quantity"] = rng.choice([1, 10, 100], len(X))
    sales = prices[codes] * X.quantity * rng.lognormal(0, 1, len(X))
    load = {"target": "y", "columns": AS_CATEGORY, "cap_extremes": False}
    steps = build_learning_steps(load, {}, {}, form=form)
    rules = list(run({"steps": steps}, data=X.assign(y=sales)).values())[-1]
    assert all(0.5 <= float(rule.prediction) / rule.spread.mean < 1.6 for rule in rules.rules)
    assert rules.predict(X).sum() == pytest.approx(sales.sum(), rel=0.02)


def test_tree_keeps_split_that_changes_only_probability():
    X, y = generate_fraud(0)
    rules = RuleClassifier(form="tree").fit(X, y).rules_
    assert len(rules) == 3 and len({rule.prediction for rule in rules.rules}) == 1
    assert sorted(rules.probabilities[:2, 1]) == pytest.approx([0.02, 0.4], abs=0.05)


@pytest.mark.parametrize(
    ("delivered", "refitted", "expected"),
    [
        (
            'IF foreign is "yes" THEN bad IF noise0 > 5 THEN good ELSE good',
            'IF foreign is "yes" THEN bad ELSE good',
            [True, False, False],
        ),
        (
            'IF foreign is "yes" AND noise0 > 5 THEN bad ELSE good',
            'IF foreign is "yes" THEN bad ELSE good',
            [False, True],
        ),
        (
            'IF foreign is "yes" AND noise0 > 5 THEN bad ELSE good',
            'IF noise0 > 7 AND foreign is "yes" THEN bad ELSE good',
            [True, True],
        ),
        ('IF foreign is "yes" AND noise0 > 5 THEN +2', 'IF foreign is "yes" THEN +2', [False]),
    ],
)
def test_rule_recurs_only_if_refit_uses_its_columns(delivered, refitted, expected):
    X, y = generate_fraud(0)
    frame = X.assign(y=np.where(y, "bad", "good"))
    table = run({"steps": [{"stage": "load", "target": "y"}]}, data=frame)["load"]
    final_rules, refit_rules = (RuleSet.parse(text, frame, "y") for text in (delivered, refitted))
    assert find_recurring_rules(final_rules, refit_rules, table).tolist() == expected


@pytest.mark.parametrize("form", ["falling", "points"])
def test_recall_target_is_met_on_new_rows_in_most_fits(form):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(86_000, 6)).round(2)).add_prefix("x")
    y = rng.random(len(X)) < 1 / (1 + np.exp(2.4 - X.x0 - 0.6 * X.x1 + 0.4 * X.x2))
    frame, positives = X.assign(y=np.where(y, "bad", "good")), X[56_000:][y[56_000:]]
    steps = build_learning_steps({"target": "y"}, {}, {}, form=form, target={"recall": 0.8})
    fits = (
        run({"steps": steps}, data=frame[start : start + 4000]) for start in range(0, 56_000, 4000)
    )
    recalls = np.array([np.mean(fit["decide"].predict(positives) == "bad") for fit in fits])
    assert np.count_nonzero(recalls >= 0.8) >= 10
    assert recalls.mean() < 0.87
