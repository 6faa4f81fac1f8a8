"""Assert that SQL and DMN exports return the same results as `predict`."""

import pytest

from rulemill.model.evaluation.prediction import UnseenValueTracker, apply_rules
from rulemill.model.reporting.explanation import create_explainer


def compute_expected_results(rules, rows, unfamiliar=False):
    result = apply_rules(rules, rows)
    flags = UnseenValueTracker().record_rows(rules, result.cells, len(rows))
    explanations = zip(
        *(c.to_pylist() for c in create_explainer(rules).build_columns(result.matches)), strict=True
    )
    if rules.target.is_amount:
        fields = zip(
            result.predict_values().tolist(), [()] * len(rows), explanations, flags, strict=True
        )
    else:
        fields = zip(
            result.predict_labels(),
            result.predict_probabilities(),
            explanations,
            flags,
            strict=True,
        )
    return [
        (
            label,
            *(pytest.approx(p, abs=1e-15) for p in probabilities),
            *explanation,
            *[int(flag)] * unfamiliar,
        )
        for label, probabilities, explanation, flag in fields
    ]


def get_sql_types(rules):
    return {
        name: "DOUBLE PRECISION" if column.numeric else "TEXT"
        for column in rules.columns
        for name in column.sources
    }


def assert_sql_matches(database, rules, rows, types=None, **options):
    actual = database.predict_rows(
        rules, types or get_sql_types(rules), rows, unfamiliar=True, **options
    )
    expected_rows = compute_expected_results(rules, rows, unfamiliar=True)
    assert list(zip(rows, actual, strict=True)) == list(zip(rows, expected_rows, strict=True))


def assert_dmn_matches(evaluate, rules, rows, **options):
    rows = [{k: None if v != v else v for k, v in row.items()} for row in rows]  # FEEL has no NaN
    actual = evaluate(rules, rows, **options)
    # DMN has no `rules` output.
    expected_rows = [row[: len(rules.classes) + 2] for row in compute_expected_results(rules, rows)]
    assert list(zip(rows, actual, strict=True)) == list(zip(rows, expected_rows, strict=True))
