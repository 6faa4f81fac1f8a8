"""Import the Python export, and assert that it matches `predict`."""

import math
from types import ModuleType

import numpy as np
import pytest
from reference import generate_new_data

from rulemill.model.evaluation.prediction import apply_rules
from rulemill.model.reporting.explanation import create_explainer
from rulemill.stages.export.formats.python import Python

KINDS = ["one-of", "weighted", "number", "category"]


def import_python_export(rules):
    module = ModuleType("exported")
    exec(compile(Python().render(rules).encode(), "exported.py", "exec"), module.__dict__)
    return module


def assert_python_matches(rules, rows):
    module, expected = import_python_export(rules), apply_rules(rules, rows)
    rule_or_points, *matched_rules = (
        column.to_pylist() for column in create_explainer(rules).build_columns(expected.matches)
    )
    predictions, tolerance = rules.predict(rows).tolist(), 2e-9
    if rules.target.is_amount:
        # Only a mean over probabilistic cells may differ, by rounding error.
        uncertain = any(column.uncertain for column in rules.tested)
        tolerance = 1e-14 * max(map(abs, predictions)) if uncertain else 0
        predictions = pytest.approx(predictions, abs=tolerance, rel=0)
    assert [module.predict(row) for row in rows] == predictions
    if rules.form_name == "points":
        assert [module.points(row) for row in rows] == pytest.approx(
            rule_or_points, abs=tolerance, rel=0
        )
        assert [";".join(map(str, module.rule_numbers(row))) for row in rows] == matched_rules[0]
    else:
        assert [module.rule_number(row) for row in rows] == rule_or_points
    assert all(hasattr(module, name) for name in module.__all__)
    if rules.target.is_amount:
        assert all(type(module.predict(row)) is float for row in rows)
        assert not hasattr(module, "predict_proba")
        return
    actual = [module.predict_proba(row) for row in rows]
    assert all(tuple(probabilities) == rules.classes for probabilities in actual)
    actual = [list(probabilities.values()) for probabilities in actual]
    np.testing.assert_allclose(actual, expected.predict_probabilities(), rtol=0, atol=1e-12)


def generate_boundary_rows(rules, rng, rows):
    bounds = {(c.column, c.value) for r in rules.rules for c in r.conditions if c.op in ("<=", ">")}
    return [
        row | {name: number}
        for name, bound in sorted(bounds)
        for row in rng.choices(rows, k=2)
        for number in (math.nextafter(bound, -math.inf), bound, math.nextafter(bound, math.inf))
    ]


def assert_python_matches_on_probes(rules, rng, data):
    rows = data.to_records()
    assert_python_matches(rules, rows + generate_boundary_rows(rules, rng, rows))
    assert_python_matches(rules, generate_new_data(rng, data, 40).to_records())
