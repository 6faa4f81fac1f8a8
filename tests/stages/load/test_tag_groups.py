"""Indicator values, labels and brackets in tag columns, and the names of SQL output columns."""

from dataclasses import replace

import engines
import pandas as pd
import pytest
from engine_assertions import assert_dmn_matches, assert_sql_matches
from export_cases import build_single_column_rules, make_rows
from loading import get_cell_values
from python_exports import assert_python_matches
from rulesets import make_rule_set
from support.notes import make_data_note

from rulemill.model import Column, Condition, RulemillError
from rulemill.model.data.parsing.scalars import to_items
from rulemill.pipeline import run
from rulemill.stages.export.sql.query import Sql


def load_tags(first, second, **options):
    data = pd.DataFrame({"Q_a": first, "Q_b": second, "y": ["p", "q"]})
    step = {"stage": "load", "target": "y", "columns": {"q": {"from": "Q_*", **options}}}
    return get_cell_values(run({"steps": [step]}, data=data)["load"], "q")


@pytest.mark.parametrize(("yes", "no"), [("Ja", "Nein"), ("Oui", "Non"), ("是", "否"), ("✓", "")])
def test_common_indicator_values_are_recognized(yes, no):
    assert load_tags([yes, no], [no, yes]) == [{"a": 1}, {"b": 1}]


def test_unknown_indicator_values_are_rejected():
    columns = ["Tak", "Nie"], ["Nie", "Tak"]
    with pytest.raises(RulemillError, match=r'"Nie".*"Tak".*`map`'):
        load_tags(*columns)
    assert load_tags(*columns, map={"Tak": 1, "Nie": 0}) == [{"a": 1}, {"b": 1}]
    assert load_tags(*columns, options=["Tak", "Nie"]) == [{"Nie": 1, "Tak": 1}] * 2


def test_language_code_is_not_indicator_value():
    assert load_tags(["en", "ja"], ["fr", ""]) == [{"en": 1, "fr": 1}, {"ja": 1}]


def test_second_label_in_column_emits_notice_unless_it_means_unselected(caplog):
    assert load_tags(["Cough", "Not selected"], ["Unchecked", "Fever"]) == [
        {"Cough": 1},
        {"Fever": 1},
    ]
    assert "`map`" not in caplog.text
    load_tags(["Cough", "-99"], ["", "Fever"])
    assert '"-99"' in caplog.text
    assert "`map`" in caplog.text


def test_exports_read_indicator_values_case_insensitively(database):
    column = Column(name="x", kind="tags", group=("a", "b"), ticks={"a": "a"}, values=("a", "c"))
    rules = make_rule_set([column], [[Condition("x", "has", tag)] for tag in column.values])
    indicators = ["SÍ", "Да", "НЕТ", "NÃO", "✓", "否", "Ja"]
    responses = [
        {"a": indicator, "b": label} for indicator in indicators for label in ("c", "Not selected")
    ]
    assert_sql_matches(database, rules, responses)
    assert_python_matches(rules, responses)


def build_bracket_case():
    tags = ("(a) Bus", "Car (own)", "b")
    rules = build_single_column_rules(
        [("has", tag) for tag in tags], kind="tags", separator=";", values=tags
    )
    return rules, make_rows(
        "(a) Bus;Car (own)", "(b;Car (own))", "[(a) Bus;Car (own)]", "(b)", "()", "b"
    )


def test_only_enclosing_bracket_pair_is_stripped(database):
    assert to_items("(a) Bus;Car (own)", ";") == ["(a) Bus", "Car (own)"]
    assert to_items("(Bus;Car (own))", ";") == ["Bus", "Car (own)"]
    assert_sql_matches(database, *build_bracket_case())
    assert_python_matches(*build_bracket_case())


def test_brackets_match_predict_in_drools():
    with engines.drools() as evaluate:
        assert_dmn_matches(evaluate, *build_bracket_case())


@pytest.mark.parametrize("name", ["Rule", "prediction", "P_a"])
def test_output_column_names_do_not_collide_with_input_columns(database, name):
    with_excluded = replace(
        build_single_column_rules([], kind="number"),
        notes={"data": make_data_note(left_out={name: "why"})},
    )
    for rules in (with_excluded, make_rule_set([Column(name=name, kind="number")], [])):
        database.load({name: "TEXT"}, [{name: "1"}])
        cursor = database.execute(Sql(dialect=database.dialect).render(rules))
        names = [column[0] for column in cursor.description]
        cursor.fetchall()
        assert names[-5:] == [name, "prediction_2", "p_a_2", "p_b_2", "rule_2"]
