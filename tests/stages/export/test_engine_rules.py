"""Exports handle typed cells, formatted numbers and identifiers as each engine requires."""

import csv
import re
from itertools import product
from random import Random

import engines
import pandas as pd
import pytest
import sqlglot
from engine_assertions import assert_dmn_matches, assert_sql_matches
from export_cases import (
    build_points_case,
    build_random_case,
    build_single_column_rules,
    make_rows,
)
from python_exports import import_python_export
from reference import learn_unpruned_rules
from rulesets import make_rule_set

from rulemill.model import Column, Condition
from rulemill.model.data.parsing.scalars import to_number, to_tags
from rulemill.stages.export.formats.dmn import Dmn
from rulemill.stages.export.sql.dialects import DIALECTS, DuckDB
from rulemill.stages.export.sql.query import Sql


def build_label_rules(*labels, **options):
    """Return a rule set with one rule per label, in order."""
    conditions = [("in", None, (label,)) for label in labels]
    return build_single_column_rules(conditions, kind="category", values=labels, **options)


def get_rule_numbers(results):
    return [result and result[-1] for result in results]


def query_rule_numbers(database, rules, column_type, *values):
    return get_rule_numbers(database.predict_rows(rules, {"x": column_type}, make_rows(*values)))


@pytest.fixture
def mysql():
    with engines.mysql() as connection:
        yield connection


def generate_numerals(unit, count):
    """Return numerals with signs, units and separators; about 40% get a random extra character."""
    rng, texts = Random(0), set()
    bodies = ["5", "950", "0", "1e3", "2E-2", "1 000", "1'000", "1\u202f000", "0,500", "1234,567"]
    bodies += [a + b for a in ("", "7", "2,978", "2.978", "1,234,567") for b in ("", ".50", ",5")]
    while len(texts) < count:
        prefix = rng.choice(["", "", "-", "+", "("]) + rng.choice(["", unit, f"{unit} "])
        suffix = rng.choice(["", "", unit, f"\u00a0{unit}"]) + rng.choice(["", "", "-", ")"])
        text = [*prefix, *rng.choice(bodies), *suffix]
        if rng.random() < 0.4:
            text.insert(rng.randint(0, len(text)), rng.choice("01,.' -()e" + unit))
        texts.add("".join(text).strip())
    return sorted(texts - {"", "-", "."})


@pytest.mark.parametrize(("decimal", "unit"), [(".", "$"), (",", "kr."), (".", "")])
def test_sql_parses_numerals_like_to_number(database, decimal, unit):
    def parse_number(text):
        try:
            return to_number(text, decimal, unit)
        except ValueError:
            return None

    texts = [text for text in generate_numerals(unit, 1500) if abs(parse_number(text) or 0) < 1e100]
    texts = [text for text in texts if not re.search(r"[eE]-?\d{3}", text)]
    assert 50 < sum(parse_number(text) is not None for text in texts) < len(texts) - 100
    database.load({"x": "TEXT"}, make_rows(*texts))
    dialect = DIALECTS[database.dialect]
    expression = dialect.parse_numeral(dialect.as_text.format("x"), decimal, unit, "NULL")
    actual = database.execute(f"SELECT x, {expression} FROM data").fetchall()
    assert dict(actual) == {text: parse_number(text) for text in texts}


RULE_BY_PRICE = {
    "$2,978.50": 4,
    "($950)": 1,
    "$(950)": 1,
    "950-": 1,
    "\u2212$5": 2,
    "$ 50.5": 3,
    "n/a": 5,
}
PRICE_RULES = build_single_column_rules(
    [("<=", n) for n in (-950.0, 0.0, 50.5, 2978.5)], kind="number", unit="$"
)


def test_sql_parses_currency_text(database):
    assert query_rule_numbers(database, PRICE_RULES, "TEXT", *RULE_BY_PRICE) == list(
        RULE_BY_PRICE.values()
    )


def test_python_parses_currency_text():
    module = import_python_export(PRICE_RULES)
    assert [module.rule_number(row) for row in make_rows(*RULE_BY_PRICE)] == list(
        RULE_BY_PRICE.values()
    )


def test_dmn_parses_currency_text(drools):
    expected = RULE_BY_PRICE | {50.5: 3, "+$.5": 3, "$7.": 3, "$1e3": 4, None: 5}
    for evaluate in (drools, engines.predict_with_feelin):
        assert get_rule_numbers(evaluate(PRICE_RULES, make_rows(*expected))) == list(
            expected.values()
        )
    assert drools(PRICE_RULES, make_rows("2$50", "$2,50", "$")) == [None] * 3


def test_decimal_value_matches_numeric_label(database):
    values = ("1.50", "2.00", "0.10", "7.00", "1.55")
    rules = build_label_rules("1.5", "2", "0.100", "007")
    assert query_rule_numbers(database, rules, "DECIMAL(5, 2)", *values) == [1, 2, 3, 4, 5]


def test_number_equal_to_two_labels_matches_by_exact_text(database):
    rules = build_label_rules("01", "1", "02", "002", "9007199254740992", "09007199254740993")
    assert query_rule_numbers(database, rules, "BIGINT", 1, 2, 2**53, 2**53 + 1, None) == [
        2,
        7,
        5,
        6,
        7,
    ]
    assert query_rule_numbers(database, build_label_rules("01"), "TEXT", "1", "01") == [2, 1]


@pytest.mark.parametrize("labels", [("yes", "no"), ("TRUE", "FALSE"), ("1", "0")])
def test_boolean_value_matches_boolean_label(database, labels):
    assert query_rule_numbers(
        database, build_label_rules(*labels), "BOOLEAN", True, False, None
    ) == [1, 2, 3]


def test_boolean_in_number_column_is_read_as_0_or_1(database):
    rules = build_single_column_rules([("=", 1.0), ("=", 0.0)], kind="number")
    assert query_rule_numbers(database, rules, "BOOLEAN", True, False, None) == [1, 2, 3]


def test_dmn_matches_typed_values_to_labels(drools):
    for evaluate in (drools, engines.predict_with_feelin):
        assert get_rule_numbers(
            evaluate(build_label_rules("yes", "no"), make_rows(True, False, "no", None))
        ) == [
            1,
            2,
            2,
            3,
        ]
        codes = make_rows(1, 1.0, 2.5, "01", "1", 3)
        assert get_rule_numbers(evaluate(build_label_rules("01", "2.50"), codes)) == [
            1,
            1,
            2,
            1,
            3,
            3,
        ]


def test_exports_accept_types_inferred_by_pandas_and_duckdb(tmp_path):
    combinations = list(product(["True", "False", ""], ["yes", "no"], ["01", "02", ""]))
    rows = [(*values, f"class {i}") for i, values in enumerate(combinations)]
    names = ["smoker", "member", "branch", "y"]
    rules = learn_unpruned_rules(
        pd.DataFrame(rows, columns=names), dict.fromkeys(names[:3], "category")
    )
    expected, path = [row[-1] for row in rows], tmp_path / "rows.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([names, *rows])
    module = import_python_export(rules)
    assert [module.predict(row) for row in pd.read_csv(path).to_dict("records")] == expected
    with engines.duck() as duck, engines.sqlite() as sqlite:
        duck.execute("CREATE TABLE data AS FROM read_csv(?)", [str(path)])
        pd.read_csv(path).to_sql("data", sqlite.connection, index=False)
        for engine in (duck, sqlite):
            results = engine.execute(Sql(dialect=engine.dialect).render(rules)).fetchall()
            assert {row[3]: row[4] for row in results} == {label: label for label in expected}


def test_python_normalizes_new_spellings_like_predict(tmp_path):
    rules = build_label_rules(
        "New York", "AA", "Aa", "it's", "other", map={"gone": None, "NYC": "New York"}
    )
    texts = ["new  york", "ＮＹＣ", "aa", "Aa", "It\u2019s", "OTHER.", "Gone", "elsewhere"]
    pd.DataFrame({"x": texts, "z": 1}).to_csv(tmp_path / "new.csv", index=False)
    module = import_python_export(rules)
    assert [module.rule_number(row) for row in make_rows(*texts)] == [1, 1, 6, 3, 4, 5, 6, 6]
    actual = [list(module.predict_proba(row).values()) for row in make_rows(*texts)]
    assert actual == rules.predict_proba(tmp_path / "new.csv").tolist()


def test_sql_flags_new_spelling_without_normalizing_it(database):
    results = database.predict_rows(
        build_label_rules("yes"), {"x": "TEXT"}, make_rows("YES"), unfamiliar=True
    )
    assert results[0][-2:] == (2, 1)


def test_mysql_reads_bit_columns(mysql):
    assert query_rule_numbers(mysql, build_label_rules("true", "false"), "BIT(1)", 1, 0, None) == [
        1,
        2,
        3,
    ]
    assert query_rule_numbers(
        mysql, build_single_column_rules([("=", 1.0)], kind="number"), "BIT(1)", 1, 0
    ) == [1, 2]


def test_mysql_rejects_non_numeric_values_in_number_columns(mysql):
    rules = build_single_column_rules([("missing",), ("<=", 5.0)], kind="number")
    assert query_rule_numbers(mysql, rules, "JSON", "null", "4", '"6"', "true", None) == [
        1,
        2,
        3,
        2,
        1,
    ]
    assert query_rule_numbers(mysql, rules, "VARBINARY(9)", b"NA", b"4", b"1,000") == [1, 2, 3]
    assert query_rule_numbers(mysql, build_label_rules("v1.0"), "VARBINARY(9)", b"v1.0") == [1]
    assert query_rule_numbers(mysql, build_label_rules("a"), "JSON", '"a"', "null") == [1, 2]
    for column_type, cell in [("VARBINARY(9)", "old"), ("DATE", "2024-01-31"), ("TEXT", "old")]:
        with pytest.raises(Exception, match=f'column "x" must hold numbers: {cell}'):
            query_rule_numbers(mysql, rules, column_type, cell)


def test_classes_differing_in_case_get_distinct_view_columns(database):
    columns = [Column(name="x", kind="number")]
    rules = make_rule_set(columns, [[Condition("x", "missing")]], ("Yes", "yes", "no way"))
    database.load({"x": "INTEGER"}, make_rows(1))
    database.execute(f"CREATE VIEW scored AS {Sql(dialect=database.dialect).render(rules)}")
    cursor = database.execute("SELECT * FROM scored")
    names, (row,) = [column[0] for column in cursor.description], cursor.fetchall()
    database.execute("DROP VIEW scored")
    second_name = "p_yes" if database.dialect == "postgresql" else "p_yes_2"
    assert names[3:6] == ["p_Yes", second_name, "p_no way"]
    assert tuple(row[3:6]) == pytest.approx(rules.rules[1].probabilities)


def test_snowflake_subquery_layout_runs_in_duckdb(monkeypatch):
    assert "LATERAL" not in Sql(dialect="snowflake").render(build_random_case(0)[0])
    monkeypatch.setattr(DuckDB, "lateral_join", None)
    monkeypatch.setattr(DuckDB, "uses_subqueries", True)
    with engines.duck() as duck:
        assert_sql_matches(duck, *build_random_case(0))
        assert_sql_matches(duck, *build_points_case("plain"))
        assert_sql_matches(duck, build_single_column_rules([], kind="number"), make_rows(1.0))


def test_names_option_uppercases_identifiers_only():
    text = Sql(dialect="snowflake", names="upper", table="shop.loans").render(
        build_label_rules("a")
    )
    query = sqlglot.parse_one(text, read="snowflake")
    assert query.named_selects[-3:] == ["P_A", "P_B", "RULE"]
    assert '"SHOP"."LOANS"' in text and 'src."X"' in text and 'src."x"' not in text
    assert "'a'" in text and "'A'" not in text


@pytest.mark.parametrize("dialect", ["bigquery", "sqlserver", "snowflake"])
def test_sql_avoids_casts_and_sums_invalid_for_booleans(dialect):
    for rules in (PRICE_RULES, build_label_rules("yes", "no")):
        text = Sql(dialect=dialect).render(rules)
        assert sqlglot.parse_one(text, read={"sqlserver": "tsql"}.get(dialect, dialect))
        assert not re.search(r'CAST\(src\.[`"]x[`"] AS (FLOAT64|DOUBLE)|src\.\[x\] \+', text)


def test_feel_writes_unicode_characters_unescaped(drools):
    rules = build_label_rules("a\u00a0b", "c\u200bd", "e\u2028f", "g\th\ni")
    assert "\\u" not in Dmn().render(rules)
    rows = make_rows(*(f"\u3000{label}\r\n" for label in rules.columns[0].values))
    assert (
        get_rule_numbers(drools(rules, rows))
        == get_rule_numbers(engines.predict_with_feelin(rules, rows))
        == [1, 2, 3, 4]
    )


TAG_RULES = build_single_column_rules([("has", "c")], kind="tags", options=("p (q;r)", "s)"))
NESTED_LISTS = [
    "[[a;b];c]",
    "[c;[a;b]]",
    "((a;b);c)",
    "{c;{a;b}}",
    "[['a'];c]",
    '[["a", "b"], ["c"]]',
]
FLAT_LISTS = [
    "[a [1];c]",
    "[(a;b);c]",
    "(a) x;c;y (b)",
    "(p (q;r);c)",
    "[a [[1] 2];c]",
    "[a[;c]",
    "[]",
]


@pytest.mark.parametrize("cell", NESTED_LISTS)
def test_nested_tags_are_rejected(database, cell):
    with pytest.raises(ValueError, match="brackets"):
        to_tags(cell, ";")
    with pytest.raises(Exception, match="one flat list"):
        query_rule_numbers(database, TAG_RULES, "TEXT", cell)


def test_brackets_within_tag_are_accepted(database):
    assert_sql_matches(database, TAG_RULES, make_rows(*FLAT_LISTS))


def test_dmn_rejects_nested_tags_and_accepts_brackets_within_tag(drools):
    assert drools(TAG_RULES, make_rows(*NESTED_LISTS)) == [None] * len(NESTED_LISTS)
    assert_dmn_matches(drools, TAG_RULES, make_rows(*FLAT_LISTS))
    assert_dmn_matches(engines.predict_with_feelin, TAG_RULES, make_rows(*FLAT_LISTS))
