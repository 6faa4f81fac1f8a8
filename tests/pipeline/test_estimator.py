"""Test RuleClassifier as a scikit-learn estimator."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from estimator_checks import get_expected_failures
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from rulemill.pipeline import RuleClassifier
from rulemill.pipeline.learning import learn


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": np.where(rng.random(200) < 0.1, np.nan, rng.integers(18, 80, 200)),
            "job": rng.choice(np.array(["<b>cook</b>", "clerk", None]), 200),
            "zip": pd.Categorical(rng.integers(1, 4, 200)),
        },
        index=[7] * 200,
    )
    return X, ((X.age > 40) | (X.job == "<b>cook</b>")).to_numpy()


@parametrize_with_checks([RuleClassifier(effort=0.1)], expected_failed_checks=get_expected_failures)
def test_classifier_passes_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # One check is skipped without it.
    check(estimator)


@pytest.mark.parametrize(
    "labels",
    [[False, True], [2, 10], [-1.0, 1.0], ["no", "yes"], ["A", "a"], ["", "?"], [" a", "a"],
     ["NA", "None"], ["1", "1.0"], ["a b", "a  b"]],
)  # fmt: skip
def test_predict_preserves_label_dtype(data, labels):
    X, is_positive = data
    y = np.array(labels)[is_positive.astype(int)]
    model = RuleClassifier().fit(X, y)
    predicted = model.predict(X)
    assert predicted.dtype == y.dtype
    assert (predicted == y).all()
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == y).all()


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "category", "string", object])
def test_predict_preserves_pandas_label_type(data, dtype):
    X, is_positive = data
    y = pd.Series(is_positive, name="age").astype(dtype)
    predicted = RuleClassifier().fit(X, y).predict(X).tolist()
    assert predicted == y.tolist()
    assert type(predicted[0]) is type(y.tolist()[0])


def test_tie_predicts_first_class():
    assert RuleClassifier().fit([[0], [0]], [10, 2]).predict([[0]]).tolist() == [2]


def test_estimator_learns_same_rules_as_cli(data, tmp_path):
    X, y = data
    X.assign(y=y).to_csv(tmp_path / "d.csv", index=False)
    learned = learn(Path(tmp_path / "d.csv"), "y", tmp_path, ["zip=category"])["condense"]
    text_labels = np.where(y, "True", "False")
    assert RuleClassifier().fit(X, text_labels).rules_.rules == learned.rules


def test_counts_are_not_rescaled(data):
    X, y = data
    original = X.copy()
    model = RuleClassifier().fit(X, y, counts=np.full(200, 3))
    assert sum(rule.support for rule in model.rules_.rules) == 600
    pd.testing.assert_frame_equal(X, original)


@pytest.mark.parametrize(
    "arguments", [{"counts": [0, 20, 30]}, {"counts": 25, "sample_weight": [0, 2, 3]}]
)
def test_zero_weight_class_keeps_probability_column(arguments):
    model = RuleClassifier().fit([[0], [1], [2]], list("abc"), **arguments)
    assert model.predict_proba([[0]])[0, 0] == 0
    assert model.predict([[1], [2]]).tolist() == ["b", "c"]


def test_estimator_parameters_are_passed_to_recipe(data):
    X, y = data
    columns = {"job": "ignore", 2: "number"}
    rules = RuleClassifier(columns=columns, max_rules=2, criterion="gini").fit(X, y).rules_
    assert {column.name: column.kind for column in rules.columns} == {
        "age": "number",
        "zip": "number",
    }
    assert len(rules) == 2
    assert rules.notes["splits"]["criterion"] == "gini"
    with pytest.raises(ValueError, match='Did you mean "gini"'):
        RuleClassifier(criterion="ginni").fit(X, y)


def test_fit_accepts_arrow_table_array_and_list(data):
    X, y = data
    for features in (
        pa.Table.from_pandas(X, preserve_index=False),
        X.to_numpy(),
        X.values.tolist(),
    ):
        assert RuleClassifier().fit(features, y).score(features, y) == 1


def test_estimator_supports_pipeline_grid_search_and_pickle(data):
    X, y = data
    search = GridSearchCV(RuleClassifier(effort=0.1), {"max_rules": np.array([1, 4])}, n_jobs=2)
    best = search.fit(X, y).best_estimator_
    assert best.max_rules == 4
    assert (pickle.loads(pickle.dumps(best)).predict_proba(X) == best.predict_proba(X)).all()
    ages, is_old = X[["age"]], X.age > 60
    assert (
        make_pipeline(SimpleImputer(), RuleClassifier()).fit(ages, is_old).score(ages, is_old) == 1
    )


def test_notebook_repr_escapes_html(data):
    assert "RuleClassifier" in RuleClassifier()._repr_mimebundle_()["text/html"]
    X, _ = data
    mime_bundle = RuleClassifier().fit(X, X.job == "<b>cook</b>")._repr_mimebundle_()
    assert "&lt;b&gt;cook" in mime_bundle["text/html"]
    assert "<b>" not in mime_bundle["text/html"]
    assert "ELSE" in mime_bundle["text/plain"]
