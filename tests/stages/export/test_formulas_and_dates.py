"""Every executable export computes derived columns and parses dates as `predict` does."""

import datetime as dt
import math
from functools import cache
from random import Random

import engines
import pytest
import sqlglot
from engine_assertions import assert_dmn_matches, compute_expected_results
from formula_models import COLUMNS, build_bitmask_model, compute_formula_values
from python_exports import assert_python_matches, import_python_export

from rulemill.model import Column, Condition, RulemillError
from rulemill.model.data.condition import COMPARISONS
from rulemill.model.data.formulas.derived_columns import build_derived_column
from rulemill.model.data.formulas.evaluation import MONTHS, WEEKDAYS
from rulemill.model.data.formulas.parser import parse_formula
from rulemill.model.data.parsing.dates import to_seconds
from rulemill.model.evaluation.prediction import apply_rules
from rulemill.stages.export.sql.query import Sql

SQL_TYPES = {"a": "DOUBLE PRECISION", "floor": "DOUBLE PRECISION", "whole n": "INTEGER"}
SQL_TYPES |= {"d": "DATE", "e": "TEXT", "t": "TEXT", "pets": "TEXT"}
DAYS = [
    "2024-02-29", "2024-03-01", "2023-02-28", "2023-12-31", "2024-01-01", "2000-02-29",
    "1900-03-01", "1969-12-31", "1970-01-01", "2100-02-28", "9999-12-31", "2024-07-31",
]  # fmt: skip
TIME_SUFFIXES = ["", " 00:00", "T00:00:00", " 23:59:59", "T23:59:59.999", " 17:30", "T00:30:00Z"]
TIME_SUFFIXES += [" 00:30:00+02", "T23:00:00-05:30", " 12:00:00.5+0100"]
TIMES = ["00:00", "0:00:01", "17:30", "17:29:59.9", "5:30 PM", "12:00 am", "12:30PM", "23:59:59"]


def generate_row(rng):
    numbers = [0.0, 0.0, 1.0, -2.0, 0.1, 0.2, 0.3, 45.0, 100.0, 2500.75, 1e7]
    row = {"a": rng.choice(numbers), "floor": rng.choice(numbers), "whole n": rng.randint(-2, 7)}
    row |= {"d": rng.choice(DAYS), "e": rng.choice(DAYS[:-2]) + rng.choice(TIME_SUFFIXES)}
    row["t"] = rng.choice([*TIMES, "2024-02-29 08:15:00"])
    row["pets"] = rng.choice(["cat", "cat;dog", "Cat; cat;eel", "eel;fox;dog", "[]", "dog;?"])
    return {name: None if rng.random() < 0.06 else cell for name, cell in row.items()}


def generate_formula(rng, depth):
    if not depth:
        leaves = ["a", "floor", "`whole n`", "`whole n`", "days(d, e)", "hour(e)", "hour(t)"]
        return rng.choice([*leaves, "count(pets)"])
    left = generate_formula(rng, depth - 1)
    right = rng.choice([generate_formula(rng, rng.randrange(depth))] * 3 + ["2", "0.1"])
    patterns = ["({} + {})", "({} - {})", "{} * {}", "{} / {}", "({}) / ({})", "min({}, {})"]
    return rng.choice([*patterns, "max({}, {})", "abs({} - {})", "-{} / {}"]).format(left, right)


def build_formula_model(formulas, rows, rng):
    """Return a model over the derived `formulas`, with thresholds drawn from their values."""
    columns, transforms, conditions = list(COLUMNS), [], []
    for name, text in formulas.items():
        column, transform = build_derived_column(name, parse_formula(text), columns)
        columns.append(column)
        transforms.append(transform)
    probe = build_bitmask_model(
        columns, [Condition(name, "missing") for name in formulas], transforms
    )
    cells = probe.apply_transforms(apply_rules(probe, rows).cells, len(rows))
    for column in columns[len(COLUMNS) :]:
        conditions.append(Condition(column.name, "missing"))
        if not column.numeric:
            # One value set per bit of the value's index, so that all values are distinguished.
            sets = ([v for k, v in enumerate(column.values) if k >> bit & 1] for bit in range(4))
            conditions += [
                Condition(column.name, "in", None, tuple(subset)) for subset in sets if subset
            ]
            continue
        observed = [v for v in cells[column.name].tolist() if abs(v) < 1e9] or [0.0]
        conditions += [Condition(column.name, op, rng.choice(observed)) for op in COMPARISONS]
    return build_bitmask_model(columns, conditions, transforms)


@cache
def build_formula_case(seed):
    rng = Random(seed)
    rows = [generate_row(rng) for _ in range(40)]
    formulas = {"x": generate_formula(rng, 2), "y": generate_formula(rng, 3), "z": "x / `whole n`"}
    if seed == 0:
        formulas = {"w": "weekday(d)", "v": "weekday(e)", "m": "month(d)", "n": "month(e)"}
    if seed == 1:
        formulas = {"x": "`whole n` / 2", "y": "a / (floor - 0.1 - 0.2)", "z": "a / floor"}
        rows += [rows[0] | {"a": 0.3, "floor": f} for f in (0.1, 0.3, 0.0)]
    return build_formula_model(formulas, rows, rng), rows


TEXTS_BY_FORMAT = {
    "%d/%m/%Y": ["29/02/2024", "1/3/2024", "01/03/2024 0:00", "31/12/1999 23:59:59", "2024-02-29"],
    "%m/%d/%y": ["2/29/24", "12/31/68", "1/1/69 12:00 AM", "3/1/24 12:30:01 pm", "3/1/24 1:05 PM"],
    "%b-%y": ["Apr-19", "may-19", "DEC-99", "Feb-24", "2019-04-15"],
    "%d %B %Y": ["1 May 2024", "29 February 2024", "31 march 1999 17:30", "9 September 2001"],
    "%Y%m%d": ["20240229", "19991231", "20240301"],
    "": [day + clock for day, clock in zip(DAYS, TIME_SUFFIXES * 2, strict=False)],
    "time": TIMES,
}


@cache
def build_date_case(format):
    texts, is_time = TEXTS_BY_FORMAT[format], format == "time"
    column = (
        Column(name="e", kind="time") if is_time else Column(name="e", kind="date", format=format)
    )
    seconds = [to_seconds(text, column.format, is_time) for text in texts]
    conditions = [Condition("e", op, value) for value in seconds for op in ("<", "=", ">=")]
    rows = [{"e": text} for text in (*texts, f" {texts[0]} ", None, "", "NA")]
    return build_bitmask_model([column], [*conditions, Condition("e", "missing")]), rows


CASES = {f"formulas {seed}": (build_formula_case, seed) for seed in range(6)}
CASES |= {f"dates {format}": (build_date_case, format) for format in TEXTS_BY_FORMAT}


@pytest.fixture(params=CASES)
def case(request):
    build_case, argument = CASES[request.param]
    return build_case(argument)


def get_row_types(rows):
    return {name: SQL_TYPES[name] for name in rows[0]}


def test_python_matches_predict(case):
    assert_python_matches(*case)


def test_sql_matches_predict(database, case):
    rules, rows = case
    assert database.predict_rows(rules, get_row_types(rows), rows) == compute_expected_results(
        rules, rows
    )


def test_drools_matches_predict(drools, case):
    rules, rows = case
    assert_dmn_matches(drools, rules, rows[-20:])


@pytest.mark.parametrize("name", ["formulas 0", "formulas 1", "formulas 2", "dates %m/%d/%y"])
def test_feelin_matches_predict(name):
    build_case, argument = CASES[name]
    rules, rows = build_case(argument)
    assert_dmn_matches(engines.predict_with_feelin, rules, rows[-8:])


@pytest.mark.parametrize("dialect", ["sqlserver", "bigquery", "snowflake"])
def test_sql_parses_in_dialects_without_engine(dialect):
    text = Sql(dialect=dialect, unfamiliar=True).render(build_formula_case(2)[0])
    [query] = sqlglot.parse(text, read={"sqlserver": "tsql"}.get(dialect, dialect))
    assert query.named_selects[-1] == "unfamiliar"


def test_typed_timestamps_ignore_session_time_zone(database):
    column_type = {"mysql": "DATETIME(6)", "sqlite": "TEXT"}.get(database.dialect, "TIMESTAMPTZ")
    zone = "+00:00" if column_type == "TIMESTAMPTZ" else ""
    rules, _ = build_date_case("")
    rows = [{"e": f"2024-{text}{zone}"} for text in ("02-29 00:00:00", "02-28 23:59:59.75")]
    if zone:
        database.execute("SET TimeZone = 'Asia/Kolkata'")
    assert database.predict_rows(rules, {"e": column_type}, rows) == compute_expected_results(
        rules, rows
    )


@pytest.mark.parametrize(
    "text", ["2023-02-29", "2024-13-01", "2024-04-31", "soon", "1/3/2024", "2024-03-01 24:00"]
)
def test_invalid_date_is_rejected_by_predict_and_exports(database, drools, text):
    rules, rows = build_date_case("")[0], [{"e": text}]
    with pytest.raises(RulemillError, match="not a date"):
        rules.predict(rows)
    with pytest.raises(ValueError, match="not a date"):
        import_python_export(rules).predict(rows[0])
    with pytest.raises(Exception, match="must hold dates"):
        database.predict_rows(rules, {"e": "TEXT"}, rows)
    assert drools(rules, rows) == [None]


def test_month_and_weekday_match_datetime():
    days = [dt.date(1, 1, 1) + dt.timedelta(k) for k in range(0, 3_652_059, 173)]
    days += [
        dt.date(year, 1, 1) + dt.timedelta(k) for year in (1900, 2000, 2023) for k in range(800)
    ]
    rows = [{"d": day} for day in days]
    assert compute_formula_values("month(d)", rows) == [MONTHS[day.month - 1] for day in days]
    assert compute_formula_values("weekday(d)", rows) == [WEEKDAYS[day.weekday()] for day in days]


@pytest.mark.parametrize(
    ("formula", "row", "value"),
    [
        ("a / floor", {"a": 0.3, "floor": 0.1}, 3),
        ("a ÷ floor", {"a": 1, "floor": 0}, None),
        ("min(a, floor)", {"a": 1, "floor": None}, None),
        ("0 * a", {"a": math.inf}, None),
        ("a − floor × 2 - 1", {"a": 1, "floor": 3}, -6),
        ("a / floor / 2", {"a": 12, "floor": 3}, 2),
        ("MAX(-a, abs(a - 9), 2)", {"a": 5}, 4),
        ("days(d, e)", {"d": "2024-02-28", "e": "2024-03-01 12:00"}, 2.5),
        ("hour(e)", {"e": "1969-12-31T23:10:00+02:00"}, 23),
        ("count(pets)", {"pets": "Cat;cat;eel"}, 2),
        ("count(pets)", {"pets": "[]"}, 0),
    ],
)
def test_formula_evaluates_to_expected_value(formula, row, value):
    assert compute_formula_values(formula, [row]) == [value]


def test_formula_text_round_trips():
    rng = Random(0)
    for formula in (parse_formula(generate_formula(rng, 3)) for _ in range(200)):
        assert parse_formula(str(formula)) == formula
