"""Serial and compact dates, `first_year` and durations with units, in the exports."""

import engines
import pytest
from engine_assertions import assert_dmn_matches
from formula_models import build_bitmask_model
from python_exports import assert_python_matches, import_python_export

from rulemill.model import Column, Condition, RulemillError, RuleSet

CASES = {
    "excel": ({"format": "excel"}, [45352, 45352.7291666, 45352.9999999, 61, 2958465.5]),
    "excel text": ({"format": "excel"}, ["45352", "45352.75", "2024-03-02 10:00"]),
    "unix": ({"format": "unix"}, [1709314200, 1709314201.75, 0, -0.5, -86400]),
    "unix text": ({"format": "unix"}, ["1709314200", "-1", "2024-03-01T10:00+02:00"]),
    "unix_ms": ({"format": "unix_ms"}, [1709314200999, 1709314201000, -1]),
    "compact number": ({"format": "%Y%m%d"}, [20240229, 19991231]),
    "compact": ({"format": "%Y%m%dT%H%M%S"}, ["20231107T000000", "20240229T173001", "20240301"]),
    "underscore": ({"format": "%Y%m%d_%H%M%S"}, ["20231107_000000", "20240229_173001"]),
    "hyphen": ({"format": "%Y%m%d-%H%M"}, ["20231107-0000", "20240229-1730"]),
    "clock duration": ({"unit": "hours"}, ["79:45:00", "0:30:00", "179:03:45"]),
    "compact UTC": ({"format": "%Y%m%dT%H%MZ"}, ["20231107T0000Z", "20240229T1730Z"]),
    "century": (
        {"format": "%d/%m/%y", "first_year": 1930},
        ["1/1/30", "31/12/29", "29/02/00", "31/12/68", "1/1/69 17:30"],
    ),
    "one century": ({"format": "%d/%m/%y", "first_year": 1900}, ["1/1/00", "31/12/99"]),
    "month-day": ({"format": "%b-%d", "first_year": 2024}, ["Feb-29", "Jul-30", "2023-07-30"]),
    "duration": (
        {"unit": "hours"},
        ["2h 30m", "19h", "45m", "1 day, 2 hours", "PT1H15M", "P2D", "7 hours", "3", "1h0m900s"],
    ),
}
INVALID_CELLS = {
    "excel": 60,
    "excel text": "4.5e4",
    "unix": 1709314200000,
    "one century": "29/02/00",
    "compact number": 2024111,
    "duration": "1h30",
}


def build_case(name):
    """Return rules that distinguish each cell's value from its neighbours, and the rows."""
    options, cells = CASES[name]
    column = Column.model_validate({"name": "e", **options})
    values = [column.numeric_handler.parse_number(cell, column) for cell in cells]
    conditions = [Condition("e", op, value) for value in values for op in ("<", "=")]
    rules = build_bitmask_model([column], [*conditions, Condition("e", "missing")])
    return rules, [{"e": cell} for cell in (*cells, None)]


@pytest.mark.parametrize("name", CASES)
def test_python_and_saved_model_match_predict(name, tmp_path):
    rules, rows = build_case(name)
    rules.save(tmp_path / "model.json")
    saved = RuleSet.load(tmp_path / "model.json")
    assert list(saved.predict(rows)) == list(rules.predict(rows))
    assert_python_matches(saved, rows)


@pytest.mark.parametrize("name", CASES)
def test_drools_matches_predict(drools, name):
    assert_dmn_matches(drools, *build_case(name))


@pytest.mark.parametrize(
    "name", ["excel", "unix_ms", "century", "duration", "clock duration", "underscore", "hyphen"]
)
def test_feelin_matches_predict(name):
    assert_dmn_matches(engines.predict_with_feelin, *build_case(name))


@pytest.mark.parametrize("name", INVALID_CELLS)
def test_invalid_cells_fail_in_predict_python_and_drools(drools, name):
    rules, row = build_case(name)[0], {"e": INVALID_CELLS[name]}
    with pytest.raises(RulemillError, match="is not a"):
        rules.predict([row])
    with pytest.raises(ValueError, match="is not a"):
        import_python_export(rules).predict(row)
    assert drools(rules, [row]) == [None]
