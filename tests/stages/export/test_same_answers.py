"""Every executable export returns the same rule, prediction and probabilities as `predict`."""

import math
import re
import time
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import product
from random import Random

import engines
import pandas as pd
import pytest
import sqlglot
from engine_assertions import (
    assert_dmn_matches,
    assert_sql_matches,
    get_sql_types,
)
from export_cases import (
    POINTS_CASES,
    build_points_case,
    build_random_case,
    build_single_column_rules,
    build_tag_group_case,
    make_rows,
)
from lxml import etree
from python_exports import assert_python_matches
from reference import learn_unpruned_rules
from rulesets import (
    generate_number,
    make_rule_set,
    to_points_model,
    to_regression_model,
)

from rulemill.model import Column, Condition, RulemillError
from rulemill.model.rules.rule import Bounds
from rulemill.pipeline import RuleRegressor
from rulemill.plugins.forms.additive_regression import AdditiveRegression
from rulemill.stages.export.formats.csv import Csv
from rulemill.stages.export.formats.dmn import Dmn
from rulemill.stages.export.formats.plain import Rules
from rulemill.stages.export.sql.dialects import DIALECTS
from rulemill.stages.export.sql.query import Sql

SEEDS = range(9)  # enough to use every edge-case name as a column name and as a class


@pytest.fixture(scope="module")
def schema():
    return etree.XMLSchema(
        file=str(engines.find_npm_file("dmn-moddle/resources/dmn/xsd/DMN13.xsd"))
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_python_matches_predict(seed):
    assert_python_matches(*build_random_case(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_sql_matches_predict(database, seed):
    assert_sql_matches(database, *build_random_case(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_drools_matches_predict(drools, seed):
    assert_dmn_matches(drools, *build_random_case(seed))


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_feelin_matches_predict(seed):
    assert_dmn_matches(engines.predict_with_feelin, *build_random_case(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_dmn_conforms_to_schema(schema, seed):
    schema.assertValid(etree.fromstring(Dmn().render(build_random_case(seed)[0]).encode()))


@pytest.mark.parametrize("dialect", ["sqlserver", "bigquery", "snowflake"])
def test_sql_parses_in_dialects_without_engine(dialect):
    for rules in [build_tag_group_case()[0], *(build_random_case(seed)[0] for seed in SEEDS)]:
        text = Sql(dialect=dialect, unfamiliar=True, table="a b.order").render(rules)
        (query,) = sqlglot.parse(text, read={"sqlserver": "tsql"}.get(dialect, dialect))
        assert isinstance(query, sqlglot.exp.Select)
        names = {column.name for column in (rules.target, *rules.columns)}
        suffix = "_2" if names & {"rule", "prediction"} else ""
        assert query.named_selects[-2:] == ["rule" + suffix, "unfamiliar" + suffix]
        assert len(query.selects) == len(rules.classes) + 4
        if dialect != "bigquery":  # sqlglot does not decode BigQuery's \u escapes
            referenced = {c.name for c in query.find_all(sqlglot.exp.Column) if c.table == "src"}
            referenced = {name for name in referenced if not name.startswith("rulemill ")}
            assert referenced == {
                "*",
                *(name for column in rules.tested for name in column.sources),
            }


def test_thresholds_are_exact(database):
    rng = Random(0)
    bounds = sorted({generate_number(rng) for _ in range(300)} | {5e-324, 1e22, 2.0**53, 1.7e308})
    rules = build_single_column_rules([("<=", bound) for bound in bounds], kind="number")
    neighbours = [
        math.nextafter(b, direction) for b in bounds for direction in (-math.inf, b, math.inf)
    ]
    assert_sql_matches(database, rules, make_rows(*neighbours, math.inf, -math.inf, -0.0, math.nan))


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("DOUBLE PRECISION", [1.0, 2.5, 10.0, 7.0, math.nan, None]),
        ("INTEGER", [1, 10, 7, 0]),
        ("NUMERIC(4, 1)", [1.0, 2.5, 10.0]),
        ("TEXT", ["1", "01", "007", "7", "nan"]),
    ],
)
def test_typed_values_match_category_labels(database, kind, values):
    labels = ("007", "1", "10", "2.5")
    rules = build_single_column_rules(
        [("in", None, (v,)) for v in labels], kind="category", values=labels
    )
    assert_sql_matches(database, rules, make_rows(*values), {"x": kind})


def test_boolean_values_match_category_labels(database):
    conditions = [("in", None, ("true",)), ("in", None, ("false",))]
    rules = build_single_column_rules(conditions, kind="category", values=("false", "true"))
    assert_sql_matches(database, rules, make_rows(True, False, None), {"x": "BOOLEAN"})


def test_comparison_is_case_sensitive_under_any_collation(database):
    column_type = "TEXT COLLATE NOCASE"
    if database.dialect == "postgresql":
        database.execute(
            "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', "
            "deterministic = false)"
        )
    if database.dialect == "mysql":
        column_type = "TEXT COLLATE utf8mb4_0900_ai_ci"
    conditions = [("in", None, ("a",)), ("in", None, ("A", "b"))]
    rules = build_single_column_rules(
        conditions, kind="category", values=("A", "a", "b"), keep_case=True
    )
    assert_sql_matches(database, rules, make_rows("a", "A", "B", "b"), {"x": column_type})


@pytest.mark.parametrize("decimal", ".,")
def test_numbers_stored_as_text_match_predict(database, decimal):
    conditions = [("missing",), ("<=", -1.0), ("<=", 2.5), ("<=", 10.0)]
    options = {"decimal": decimal, "missing": ("-99", "lost"), "map": {"many": "50"}}
    rules = build_single_column_rules(conditions, kind="number", **options)
    texts = ["9", " 10 ", "100", "2.5", "2.6", "\u22123", "1e1", "-inf", "Infinity", "-99", "-99.0"]
    markers = ["", "?", "NA", "nan", "-", "lost", "many", None]
    rows = make_rows(*(text.replace(".", decimal) for text in texts), *markers)
    assert_sql_matches(database, rules, rows, {"x": "TEXT"})
    assert_sql_matches(database, rules, make_rows(2.5, 2.6, -99.0))


@pytest.mark.parametrize(
    ("options", "test", "cell"),
    [
        ({"kind": "number"}, ("<=", 1.0), "old"),
        ({"kind": "number"}, ("<=", 3.0), "2,50"),
        ({"kind": "number", "unit": "h"}, ("<=", 3.0), "1h30"),
        ({"kind": "range"}, ("<=", 3.0), "(2)"),
        ({"kind": "range"}, ("<=", 3.0), "2-8"),
        ({"kind": "tags"}, ("has", "a"), "['a', 'b']"),
        ({"kind": "one-of"}, ("in", None, ("a",)), "a, b"),
        ({"kind": "weighted"}, ("in", None, ("a",)), "a:1"),
    ],
)
def test_unparsable_cell_fails_sql_query(database, options, test, cell):
    with pytest.raises(Exception, match=re.escape(cell[:1]) + ".*" + re.escape(cell[-1:])):
        database.predict_rows(
            build_single_column_rules([test], **options),
            {"x": "TEXT"},
            make_rows(cell),
            single_values=True,
        )


def test_unparsable_cell_returns_null_in_drools(drools):
    rules = build_single_column_rules([("in", None, ("a",))], kind="one-of", values=("a", "b"))
    assert drools(rules, make_rows("a, b"), single_values=True) == [None]
    assert_dmn_matches(drools, rules, make_rows("a", "b", None), single_values=True)


def test_clean_inputs_option_matches_predict_in_drools(drools):
    rules = build_single_column_rules(
        [("not in", None, ("a",))], kind="category", values=("a", "b")
    )
    assert "<text>x</text>" in Dmn(clean_inputs=True).render(rules)
    assert_dmn_matches(drools, rules, make_rows("a", "b", "new", None), clean_inputs=True)


def test_tag_group_matches_predict_in_sql(database):
    rules, rows = build_tag_group_case()
    assert_sql_matches(database, rules, rows, get_sql_types(rules) | {"Q_1": "DOUBLE PRECISION"})
    with pytest.raises(Exception, match="maybe"):
        database.predict_rows(rules, get_sql_types(rules), [dict.fromkeys(rows[0], "maybe")])


def test_tag_group_matches_predict_in_drools(drools, schema):
    schema.assertValid(etree.fromstring(Dmn().render(build_tag_group_case()[0]).encode()))
    assert_dmn_matches(drools, *build_tag_group_case())


def test_many_options_containing_separator_match_predict(database):
    options = tuple(f"a{i}, b{i}" for i in range(40))
    conditions = [("has", tag) for tag in ("b3", *options)]
    rules = build_single_column_rules(
        conditions, kind="tags", separator=",", options=options, values=("b3", *options)
    )
    assert_sql_matches(database, rules, make_rows(*options, "b3, a3", "a1, a3, b3", "a3"))


def test_query_runs_as_subquery(database):
    rules = build_single_column_rules(
        [("has", "a")], kind="tags", separator="\n", options=("p\nq", "r\ns", "t\nu")
    )
    database.load({"x": "TEXT"}, make_rows("b\na"))
    query = Sql(dialect=database.dialect, unfamiliar=True).render(rules)
    assert database.execute(f"SELECT rule FROM ({query}) AS scored").fetchone()[0] == 1


def test_numbers_with_units_match_predict(database):
    rules = build_single_column_rules([("<=", 2.5)], kind="number", unit="kg")
    assert_sql_matches(database, rules, make_rows("2.5 kg", "3kg", "1", None), {"x": "TEXT"})


def test_absent_column_fails_query(database):
    rules = build_single_column_rules([("not in", None, ("a",))], kind="category")
    with pytest.raises(Exception, match=r"\bx\b"):
        database.predict_rows(rules, {"other": "TEXT"}, [{"other": "a"}])


def test_default_rule_alone_runs_in_sql(database):
    assert_sql_matches(database, build_single_column_rules([], kind="number"), make_rows(1.0, None))


def test_default_rule_alone_runs_in_drools(drools, schema):
    rules = build_single_column_rules([], kind="number")
    schema.assertValid(etree.fromstring(Dmn().render(rules).encode()))
    assert_dmn_matches(drools, rules, make_rows(1.0))


def test_learned_tree_runs_on_schema_qualified_table(database, recipes):
    frame = pd.read_csv(recipes / "data/penguins.csv").rename(columns={"class": "y"})
    rules = learn_unpruned_rules(frame)
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert_sql_matches(database, rules, rows)
    schema_name = "public" if database.dialect == "postgresql" else "main"
    database.load(get_sql_types(rules), rows[:2], f'{schema_name}."order ""1"""')
    query = Sql(dialect=database.dialect, table=f'{schema_name}.order "1"').render(rules)
    names = [column[0] for column in database.execute(query).description]
    output_columns = ["prediction", *(f"p_{label}" for label in rules.classes), "rule"]
    assert names == ["row_id", *get_sql_types(rules), *output_columns]


@pytest.mark.parametrize("format", [Sql, Dmn])
@pytest.mark.parametrize("kind", ["one-of", "weighted", "range"])
def test_probabilistic_columns_are_rejected(format, kind):
    rules = build_single_column_rules([("missing",)], kind=kind)
    with pytest.raises(RulemillError, match=rf'column "x": a `{kind}` cell.*single_values'):
        format().render(rules)


def test_single_values_option_allows_probabilistic_columns(database):
    rules = build_single_column_rules([("in", None, ("a",))], kind="one-of", values=("a", "b"))
    assert_sql_matches(database, rules, make_rows("a", " b", "z", None), single_values=True)
    rules = build_single_column_rules([("<=", 2.0)], kind="range")
    assert_sql_matches(database, rules, make_rows(2.0, 3.0, None), single_values=True)


def test_unsupported_column_errors_name_column():
    with pytest.raises(RulemillError, match=r'column "x".*U\+0000'):
        Sql().render(build_single_column_rules([("in", None, ("a\0",))], kind="category"))
    with pytest.raises(RulemillError, match=r'column "x".*overlap'):
        Sql().render(build_single_column_rules([("has", "a")], kind="tags", options=("a;b", "b;c")))
    columns = [Column(name=name, kind="number") for name in ("age", "Age")]
    rules = make_rule_set(columns, [[Condition(column.name, "missing") for column in columns]])
    with pytest.raises(RulemillError, match=r'column "Age".*same identifier'):
        Sql().render(rules)
    assert Sql(dialect="postgres").render(rules)


@cache
def build_5000_rules():
    columns = [Column(name="n", kind="number"), Column(name="c", kind="category", values=("a",))]
    label = Condition("c", "in", None, ("a",))
    return make_rule_set(columns, [[Condition("n", "<=", i + 0.1), label] for i in range(4999)])


def test_5000_rules_export_within_5_seconds():
    for format in [*(Sql(dialect=dialect) for dialect in DIALECTS), Dmn(), Csv(), Rules()]:
        start_time = time.process_time()
        format.render(build_5000_rules())
        assert time.process_time() - start_time < 5


def test_5000_rules_match_predict_in_sql(database):
    rows = [{"n": n, "c": "a"} for n in (0.0, 2500.1, 4998.0, 6000.0)]
    assert_sql_matches(database, build_5000_rules(), rows)


def get_points_sql_types(rules):
    return get_sql_types(rules) | (
        {"Q_1": "DOUBLE PRECISION"} if "Q_1" in get_sql_types(rules) else {}
    )


@pytest.mark.parametrize("name", POINTS_CASES)
def test_points_match_predict_in_python(name):
    assert_python_matches(*build_points_case(name))


@pytest.mark.parametrize("name", POINTS_CASES)
def test_points_match_predict_in_sql(database, name):
    rules, rows = build_points_case(name)
    assert_sql_matches(database, rules, rows, get_points_sql_types(rules))


@pytest.mark.parametrize("name", POINTS_CASES)
def test_points_match_predict_in_drools(drools, schema, name):
    rules, rows = build_points_case(name)
    schema.assertValid(etree.fromstring(Dmn().render(rules).encode()))
    assert_dmn_matches(drools, rules, rows)


@pytest.mark.parametrize("name", ["deferring", "no rules", "named alike"])
def test_points_match_predict_in_feelin(name):
    assert_dmn_matches(engines.predict_with_feelin, *build_points_case(name))


@pytest.mark.parametrize("dialect", ["sqlserver", "bigquery", "snowflake"])
@pytest.mark.parametrize(("name", "end"), [("plain", ""), ("no rules", ""), ("named alike", "_2")])
def test_points_sql_parses_in_dialects_without_engine(dialect, name, end):
    text = Sql(dialect=dialect).render(build_points_case(name)[0])
    (query,) = sqlglot.parse(text, read={"sqlserver": "tsql"}.get(dialect, dialect))
    assert query.named_selects[-2:] == ["points" + end, "rules" + end]


def test_sum_of_1200_rules_matches_predict_in_sql(database):
    rules = build_single_column_rules([(">", float(i)) for i in range(1200)], kind="number")
    assert_sql_matches(
        database, to_points_model(rules, [1, -1, 1] * 400 + [0]), make_rows(0.0, 700.5, 2e3, None)
    )


def test_unparsable_cell_returns_null_total_in_drools(drools):
    rules = build_single_column_rules([("in", None, ("a",))], kind="one-of", values=("a", "b"))
    assert drools(to_points_model(rules, [1, 0]), make_rows("a, b"), single_values=True) == [None]


RULE_VALUES = {
    "tenths": [0.1, 0.2, 0.7, -0.3, 1.1, 0.1, 2.2, -0.6, 0.0],
    "near 1e9": [0.01, -0.07, 12.35, 0.2, -1500.5, 0.1, 3.3, 0.29, 1_000_000_000.13],
    "past 32 bits": [2_000_000_001, 2_000_000_003, -7, 5, 2_100_000_000, 1, 1, 1, -2_000_000_000],
    "thousands": [12e3, -5e3, 7e6, 1e3, 3e9, 2e3, -9e3, 1e3, 25e3],
    "tiny": [1e-7, 2e-7, -3.5e-9, 7e-8, 1.1e-7, 4e-9, 1e-9, 3e-7, -2.9e-7],
}
REGRESSION_CASES = [
    *product(["list", "points"], [*RULE_VALUES, "no rules"]),
    ("points", "named alike"),
]
BOUNDS = {"lower": Bounds(lower=0.0), "upper": Bounds(upper=0.0), "both": Bounds(-0.35, 0.3)}
REGRESSION_CASES += [("points", "long"), ("list", "any double"), *product(["points"], BOUNDS)]


@cache
def build_regression_case(form, name):
    if name == "no rules":
        return to_regression_model(
            build_single_column_rules([], kind="number"), form, [-2.5]
        ), make_rows(1.0, None)
    if name == "named alike":
        names = ("prediction", "points", "total", "decimal")
        columns = [Column(name=name, kind="number") for name in names]
        rules = make_rule_set(columns, [[], *([Condition(name, ">", 0.0)] for name in names)])
        rows = [dict(zip(names, values, strict=True)) for values in product([0.0, 1.0], repeat=4)]
        return to_regression_model(rules, form, [1, 0.1, 0.2, -0.7, 2, 0]), rows
    if name in BOUNDS:
        names = ("max", "min", "total", "lower_bound")
        columns = [Column(name=name, kind="number") for name in names]
        rules = make_rule_set(columns, [[Condition(name, ">", 0.0)] for name in names])
        rules = to_regression_model(rules, form, [0.1, 0.2, -0.7, 2, -0.3])
        rows = [dict(zip(names, values, strict=True)) for values in product([0.0, 1.0], repeat=4)]
        bounded = replace(rules, form=AdditiveRegression(BOUNDS[name]))
        assert 0 < (bounded.predict(rows) != rules.predict(rows)).sum() < len(rows)
        return bounded, rows
    if name in ("long", "any double"):
        rules = build_single_column_rules([("<=", float(i)) for i in range(120)], kind="number")
        rng = Random(0)
        rule_values = [
            rng.randint(0, 2**31) / 10 if name == "long" else generate_number(rng)
            for _ in rules.rules
        ]
        return to_regression_model(rules, form, rule_values), make_rows(
            *map(float, range(0, 121, 4)), None
        )
    rules, rows = build_random_case(list(RULE_VALUES).index(name))
    return to_regression_model(rules, form, RULE_VALUES[name]), rows[::2]


@pytest.mark.parametrize(("form", "name"), REGRESSION_CASES)
def test_regression_matches_predict_in_python(form, name):
    assert_python_matches(*build_regression_case(form, name))


@pytest.mark.parametrize(("form", "name"), REGRESSION_CASES)
def test_regression_matches_predict_in_sql(database, form, name):
    rules, rows = build_regression_case(form, name)
    assert_sql_matches(database, rules, rows)
    assert type(database.predict_rows(rules, get_sql_types(rules), rows[:1])[0][0]) is float


@pytest.mark.parametrize(("form", "name"), REGRESSION_CASES)
def test_regression_matches_predict_in_drools(drools, schema, form, name):
    rules, rows = build_regression_case(form, name)
    schema.assertValid(etree.fromstring(Dmn().render(rules).encode()))
    assert_dmn_matches(drools, rules, rows[:16])


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("list", "near 1e9"),
        *product(["points"], ["tenths", "near 1e9", "tiny", "named alike", *BOUNDS]),
    ],
)
def test_regression_matches_predict_in_feelin(form, name):
    rules, rows = build_regression_case(form, name)
    assert_dmn_matches(engines.predict_with_feelin, rules, rows[:16])


@pytest.mark.parametrize("dialect", ["sqlserver", "bigquery", "snowflake"])
@pytest.mark.parametrize("name", ["near 1e9", "no rules"])
@pytest.mark.parametrize(("form", "added"), [("list", ["rule"]), ("points", ["points", "rules"])])
def test_regression_sql_parses_in_dialects_without_engine(dialect, name, form, added):
    text = Sql(dialect=dialect).render(build_regression_case(form, name)[0])
    (query,) = sqlglot.parse(text, read={"sqlserver": "tsql"}.get(dialect, dialect))
    assert query.named_selects[1:] == ["prediction", *added]
    assert "prediction STRING" not in text


@pytest.mark.parametrize("dialect", ["sqlserver", "bigquery", "snowflake"])
@pytest.mark.parametrize("name", BOUNDS)
def test_bounds_match_predict_in_dialects_without_engine(dialect, name):
    """These dialects have no test engine, so the clamp is transpiled and run in DuckDB."""
    rules, rows = build_regression_case("points", name)
    text = Sql(dialect=dialect).render(rules)
    query = sqlglot.parse_one(text, read={"sqlserver": "tsql"}.get(dialect, dialect))
    prediction = query.selects[1].transform(
        lambda node: (
            sqlglot.column(node.name.split()[-1], quoted=True)
            if isinstance(node, sqlglot.exp.Column)
            else node
        )
    )
    with engines.duck() as database:
        database.load(get_sql_types(rules), rows)
        cursor = database.execute(f"SELECT {prediction.sql('duckdb')} FROM data ORDER BY row_id")
        assert [value for (value,) in cursor.fetchall()] == pytest.approx(rules.predict(rows))


LEARNED_FORMS = ["points", "list", "falling", "tree"]


@cache
def build_learned_case(form):
    """Fit penguin body mass, offset to near 1e9, and return the rules and a sample of rows.

    Some cells are missing.
    """
    frame = pd.read_csv(files("rulemill.recipes") / "data/penguins.csv")
    body_mass = frame.pop("body_mass_g").fillna(4000) / 7 + 1e9
    rules = RuleRegressor(form=form).fit(frame, body_mass).rules_
    assert (rules.form_name, len(rules) > 2) == (form, True)
    return rules, frame.astype(object).where(frame.notna(), None).to_dict("records")[3::12]


@pytest.mark.parametrize("form", LEARNED_FORMS)
def test_learned_regression_matches_predict_in_sql(database, form):
    assert_sql_matches(database, *build_learned_case(form))


@pytest.mark.parametrize("form", LEARNED_FORMS)
def test_learned_regression_matches_predict_in_python_and_dmn(drools, form):
    assert_python_matches(*build_learned_case(form))
    assert_dmn_matches(drools, *build_learned_case(form))
    assert_dmn_matches(engines.predict_with_feelin, *build_learned_case(form))
