"""Test that `sample_weight` acts as a sampling weight and `counts` as repeated rows."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_sample_weight_equivalence_on_dense_data

from rulemill.pipeline import RuleClassifier, RuleRegressor

ESTIMATORS = [RuleClassifier, RuleRegressor]


def make_data(row_count=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    y = (rng.random(row_count) < np.where(X.a > 0, 0.8, 0.2)).astype(int)
    return X, y, rng.integers(0, 5, row_count)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("class_weight", [9, 9.01])
def test_class_weights_give_no_rule_on_noise(seed, class_weight):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 100, (1500, 5)), (rng.random(1500) < 0.1).astype(int)
    model = RuleClassifier().fit(X, y, sample_weight=np.where(y, class_weight, 1))
    assert model.rules_.condition_count == 0


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_model_is_invariant_to_sample_weight_scale(estimator):
    X, y, weights = make_data()
    unscaled, scaled = (
        estimator().fit(X, y, sample_weight=weights * scale).rules_ for scale in (1, 0.125)
    )
    assert unscaled.condition_count and unscaled.to_json() == scaled.to_json()
    assert unscaled.notes["data"]["rows"] == np.count_nonzero(weights)
    assert [column.name for column in unscaled.columns] == list("abc")


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_counts_pass_the_equivalence_check_of_scikit_learn(estimator):
    class WeightsAsCounts(estimator):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, y, counts=sample_weight)

    check_sample_weight_equivalence_on_dense_data(estimator.__name__, WeightsAsCounts(effort=0.1))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("class_weight", [1, 3])
def test_counts_equal_repeated_independent_rows(estimator, class_weight):
    X, y, counts = make_data()
    weights, indices = np.where(y, class_weight, 1), np.arange(len(y)).repeat(counts)
    counted = estimator().fit(X, y, sample_weight=weights, counts=counts)
    repeated = estimator().fit(
        X.iloc[indices], y[indices], sample_weight=weights[indices], groups=np.arange(len(indices))
    )
    assert counted.rules_.notes["data"]["rows"] == counts.sum()
    assert counted.rules_.weighted == (class_weight != 1)
    assert counted.rules_.condition_count
    assert counted.predict(X) == pytest.approx(repeated.predict(X))


@pytest.mark.parametrize("parameter", ["counts", "sample_weight"])
@pytest.mark.parametrize("values", [[1, 2], [1, -1, 1], [0, 0, 0], [1, np.nan, 1]])
def test_invalid_values_name_their_parameter(parameter, values):
    with pytest.raises(ValueError, match=parameter):
        RuleClassifier().fit([[0], [1], [2]], [0, 1, 1], **{parameter: values})


def test_sample_weight_does_not_override_recipe_count_column():
    X, y, _ = make_data()
    steps = [{"stage": "load", "count": "n"}, {"stage": "split-criterion", "max_depth": 1}]
    model = RuleClassifier(recipe=[*steps, {"stage": "leaf-probability"}])
    note = model.fit(X.assign(n=2), y, sample_weight=1 + y).rules_.notes["data"]
    assert (note["count"], note["weight"], note["rows"]) == ("n", "sample_weight", 800)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_counts_and_weights_are_routed_as_metadata(estimator):
    X, y, _ = make_data()
    metadata = {"counts": np.full(len(y), 3), "sample_weight": 1 + y}
    with sklearn.config_context(enable_metadata_routing=True):
        model = estimator(effort=0.1).set_fit_request(counts=True, sample_weight=True)
        model.set_score_request(sample_weight=True)
        cv_results = cross_validate(model, X, y, cv=2, params=metadata, return_estimator=True)
        search = GridSearchCV(model, {"max_rules": [2, 3]}, cv=2).fit(X, y, **metadata)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, model).fit(X, y, **metadata)
    fitted_models = [*cv_results["estimator"], search.best_estimator_, pipeline[-1]]
    assert [fitted_model.rules_.notes["data"]["rows"] for fitted_model in fitted_models] == [
        600,
        600,
        1200,
        1200,
    ]
    assert all(fitted_model.rules_.weighted for fitted_model in fitted_models)
