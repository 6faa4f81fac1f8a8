"""Test that the lookup table of a points model lists the reachable totals."""

from itertools import product
from random import Random

import pytest
from rulesets import make_rule_set, to_points_model

from rulemill.model import Column, Condition
from rulemill.model.evaluation.prediction import apply_rules

COLUMNS = [Column(name=name, kind="number") for name in "abcd"]
ROWS = [dict(zip("abcd", cells, strict=True)) for cells in product([0, 1, 2, None], repeat=4)]


@pytest.mark.parametrize("size", [1, 3, 5, 8, 20])
@pytest.mark.parametrize("seed", range(4))
def test_listed_totals_match_exhaustive_enumeration(size, seed):
    rng = Random(seed)
    rules = [
        [
            Condition(name, rng.choice(["<=", ">"]), rng.choice([0.5, 1.5]))
            for name in rng.sample("abcd", rng.choice([1, 2, 2, 3]))
        ]
        for _ in range(size)
    ]
    points = [rng.choice([-7, -2, 1, 3, 10]) for _ in range(size + 1)]
    model = to_points_model(make_rule_set(COLUMNS, rules), points)
    listed_totals = {level.key for level in model.levels}
    reachable_totals = set(apply_rules(model, ROWS).matches.total.tolist())
    assert reachable_totals == listed_totals if size <= 8 else reachable_totals <= listed_totals
