"""Test predictions for probabilistic rows against exhaustive enumeration."""

from collections import Counter
from fractions import Fraction
from random import Random

import numpy as np
import pandas as pd
import pytest
from reference import (
    Dataset,
    compute_match_probabilities,
    generate_dataset,
    generate_new_data,
    generate_rule_list,
)

from rulemill.model import Condition, Rule, RuleSet
from rulemill.model.evaluation.prediction import apply_rules

COLUMN_KINDS = ["one-of", "weighted", "number", "category", "weighted"]


def find_first_argmax(weights):
    return next(i for i, weight in enumerate(weights) if weight >= max(weights) - 1e-9)


def assert_agrees_with_enumeration(rules, data):
    """Compare the predictions with enumeration, and return the indices of the matched rules."""
    rule_fractions = [compute_match_probabilities(rules, row) for row in data.rows]
    assert all(fractions.total() == 1 for fractions in rule_fractions)
    fraction_matrix = np.array(
        [[float(row[i]) for i in range(len(rules))] for row in rule_fractions]
    )
    means, frame = fraction_matrix @ rules.probabilities, data.to_frame()
    np.testing.assert_allclose(rules.predict_proba(frame), means, rtol=0, atol=1e-12)
    assert rules.predict(frame).tolist() == [
        rules.classes[find_first_argmax(mean)] for mean in means
    ]
    assert apply_rules(rules, frame).matches.rule.tolist() == [
        find_first_argmax(row) for row in fraction_matrix
    ]
    return set().union(*rule_fractions)


@pytest.mark.parametrize("branching", ["binary", "multiway"])
@pytest.mark.parametrize("seed", range(20))
def test_tree_rules_match_enumeration(seed, branching):
    rng = Random(seed)
    data = generate_dataset(rng)
    rules = data.learn(criterion="gini", branching=branching, min_leaf=rng.choice([0.5, 2]))
    assert_agrees_with_enumeration(rules, data)
    assert_agrees_with_enumeration(rules, generate_new_data(rng, data, 30))


@pytest.mark.parametrize("branching", ["binary", "multiway"])
def test_tree_with_over_64_rules_matches_enumeration(branching):
    rng = Random(1)
    data = generate_dataset(rng, COLUMN_KINDS, 200)
    rules = data.learn(criterion="gini", branching=branching, min_leaf=1)
    assert max(assert_agrees_with_enumeration(rules, generate_new_data(rng, data, 60))) > 64


@pytest.mark.parametrize("size", [1, 2, 5, 12, 63, 64, 65, 128, 150])
@pytest.mark.parametrize("seed", range(3))
def test_overlapping_rules_match_enumeration(seed, size):
    rng = Random(f"{seed} {size}")
    data = generate_dataset(rng, COLUMN_KINDS)
    rules = generate_rule_list(rng, data.learn(max_depth=0), size)
    matched_indices = assert_agrees_with_enumeration(rules, generate_new_data(rng, data, 50))
    assert size < 128 or max(matched_indices) >= 64


def test_conditions_on_same_cell_are_not_treated_as_independent():
    base = Dataset({"x": "one-of"}, [{"x": "a", "y": "p", "n": 1}, {"x": "b", "y": "q", "n": 1}])
    base = base.learn()
    rules = [
        Rule((Condition("x", "in", values=("a", "b")),), "p", (1.0, 0.0), (1.0, 0.0), 1),
        Rule((Condition("x", "in", values=("b", "c")),), "q", (0.0, 1.0), (0.0, 1.0), 1),
        Rule((), "p", (1.0, 0.0), (1.0, 0.0), 1),
    ]
    rules = RuleSet(base.columns, base.target, base.classes, tuple(rules))
    assert compute_match_probabilities(rules, {"x": Counter("abc")}) == {
        0: Fraction(2, 3),
        1: Fraction(1, 3),
    }
    assert rules.predict_proba({"x": "a, b, c"})[0] == pytest.approx([2 / 3, 1 / 3])


def test_single_row_and_batch_probabilities_are_identical():
    rng = Random(2)
    data = generate_dataset(rng, COLUMN_KINDS)
    rules = generate_rule_list(rng, data.learn(max_depth=0), 70)
    new_data = generate_new_data(rng, data, 50)
    single_results = np.concatenate([rules.predict_proba(row) for row in new_data.to_records()])
    batch_results = rules.predict_proba(pd.concat([new_data.to_frame()] * 700))
    np.testing.assert_array_equal(batch_results, np.tile(single_results, (700, 1)))
