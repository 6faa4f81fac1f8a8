"""Derived columns in a complete run, and out-of-time evaluation."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps
from rulemill.stages.export import Export


def make_loans(row_count=2000):
    rng = np.random.default_rng(0)
    applied = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(730, size=row_count), "D")
    frame = pd.DataFrame(
        {"debt": rng.integers(900, size=row_count), "income": rng.integers(1000, size=row_count)}
    )
    frame["applied"] = applied.strftime("%d/%m/%Y")
    frame["decided"] = applied + pd.to_timedelta(rng.integers(30, size=row_count), "D")
    is_bad = (frame.debt > 2 * frame.income) & (frame.income > 0) | (
        (frame.decided - applied).dt.days > 25
    )
    return frame.assign(y=np.where(is_bad, "bad", "good"))


LOANS = make_loans()
FORMULAS = {"ratio": "debt / income", "wait": "days(applied, decided)", "day": "weekday(applied)"}


def learn_rules(
    formulas=FORMULAS, data=LOANS, evaluate=None, start=None, form=None, load=None, **run_options
):
    steps = build_learning_steps(
        {"target": "y"} | (load or {}), {}, {}, None, form, None, start and {"text": start}
    )
    steps[1:1] = [{"stage": "derive", "columns": formulas}] if formulas else []
    steps += [{"stage": "evaluate", **evaluate}] if evaluate else []
    return list(run({"steps": steps}, data=data, **run_options).values())[-1]


@pytest.mark.parametrize("form", ["list", "points", "tree"])
def test_derived_columns_persist_in_model_file_and_text(form, tmp_path):
    rules = learn_rules(form=form)
    assert str(rules).startswith("Let ratio = debt / income\nLet wait = days(applied, decided)\n")
    assert "weekday" not in str(rules)
    assert {column.name for column in rules.tested}.isdisjoint({"applied", "decided"})
    rules.save(tmp_path / "model.json")
    for reloaded in (RuleSet.load(tmp_path / "model.json"), RuleSet.parse(str(rules), LOANS, "y")):
        assert (reloaded.predict(LOANS) == LOANS["y"]).mean() > 0.995
        assert (reloaded.predict(LOANS) == rules.predict(LOANS)).all()


def test_edited_formula_overrides_saved_formula(tmp_path):
    learn_rules().save(tmp_path / "model.json")
    template = RuleSet.load(tmp_path / "model.json")
    text = "ratio = income / debt\nIF ratio > 2 THEN bad ELSE good"
    is_flagged = RuleSet.parse(text, LOANS, like=template).predict(LOANS) == "bad"
    assert (is_flagged == (LOANS.income > 2 * LOANS.debt) & (LOANS.debt > 0)).all()


@pytest.mark.parametrize("formulas", [None, FORMULAS])
@pytest.mark.parametrize(
    ("form", "then"),
    [("list", "bad ELSE good"), ("points", '+5\nAnswer "bad" from 5 points, else "good".')],
)
def test_user_rules_can_define_formulas(formulas, form, then):
    policy = f"Let wait = days(applied, decided)\nIF wait > 25 THEN {then}"
    rules = learn_rules(formulas, start=policy, form=form, evaluate={"against": policy, "folds": 2})
    assert rules.typed_notes.evaluation.against.verdict == "better"
    assert (rules.predict(LOANS) == LOANS["y"]).mean() > 0.9


def test_direction_on_derived_column_gives_falling_list():
    rules = learn_rules({"ratio": {"formula": "debt / income", "direction": "up"}})
    assert rules.form_name == "falling"


def test_dask_result_equals_local_result(address):
    evaluate = {"by_time": "applied"}
    distributed = learn_rules(evaluate=evaluate, scheduler=address)
    local = learn_rules(evaluate=evaluate)
    assert str(distributed) == str(local)
    assert distributed.notes["evaluation"]["by_time"] == local.notes["evaluation"]["by_time"]


@pytest.mark.parametrize(
    ("formulas", "expected_message"),
    [
        ({"x": "debt / incme"}, 'Did you mean "income"'),
        ({"x": "debt /"}, "the formula ends"),
        ({"x": "(debt + 1"}, "closing bracket"),
        ({"x": "debt ** 2"}, "at character 7"),
        ({"x": "__import__('os')"}, "no function"),
        ({"x": "days(applied)"}, "takes 2 arguments"),
        ({"x": "decided - applied"}, "Use days"),
        ({"x": "weekday(applied) + 1"}, "of kind category"),
        ({"x": "3"}, "at least one column"),
        ({"x": "y"}, "the target"),
        ({"debt": "income"}, "another name"),
        ({"x": "debt / 1e12"}, "too small"),
    ],
)
def test_invalid_formula_error_states_cause(formulas, expected_message):
    with pytest.raises(RulemillError, match=expected_message):
        learn_rules(formulas)


def test_template_export_rejects_derived_columns(recipes):
    with pytest.raises(RulemillError, match='cannot export the transform "derive"'):
        Export(template="rules_zh.txt.j2").render(learn_rules(), recipes)


def make_drifting_data(is_regression):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"a": rng.integers(2, size=2000), "b": rng.integers(2, size=2000)})
    frame["when"] = rng.permutation(pd.date_range("2023-01-01", periods=500).repeat(4))
    is_high = (frame.b == 1) | ((frame.a == 1) & (frame.when < "2024-02-05"))
    return frame.assign(
        y=10.0 * is_high + rng.random(2000) if is_regression else np.where(is_high, "bad", "good")
    )


@pytest.mark.parametrize("is_regression", [False, True])
def test_out_of_time_evaluation_flags_drifted_rule(is_regression):
    data = make_drifting_data(is_regression)
    rules = learn_rules(None, data, {"by_time": "when"}, form="list")
    note = rules.typed_notes.evaluation
    assert (note.by_time.first, note.rows) == ("2024-02-05", 400)
    assert (note.r2 if is_regression else note.accuracy) < 0.8
    assert note.by_time.periods == [f"{y} Q{q}" for y in (2023, 2024) for q in (1, 2, 3, 4)][:6]
    assert sum(sum(rule.rows) for rule in note.by_time.rules) == len(data)
    [changed] = [rule for rule in note.by_time.rules if rule.changed]
    assert abs(changed.values[0] - changed.values[-1]) > 0.9
    assert "has changed" in Export(format="markdown").render(rules, None)


def test_rows_with_missing_time_are_excluded_from_split(caplog):
    data = make_drifting_data(False).assign(
        year=lambda frame: frame.when.dt.year.mask(frame.index < 100)
    )
    note = learn_rules(None, data, {"by_time": "year"}).typed_notes.evaluation
    assert note.rows == (data.year == 2024).sum()
    assert "leaves out 100 rows" in caplog.text


@pytest.mark.parametrize(
    ("evaluate", "expected_message"),
    [
        ({"by_time": "wen"}, 'Did you mean "when"'),
        ({"by_time": "when", "folds": 3}, "a single holdout"),
    ],
)
def test_invalid_by_time_error_states_cause(evaluate, expected_message):
    with pytest.raises(RulemillError, match=expected_message):
        learn_rules(None, make_drifting_data(False), evaluate)


def test_orders_recipe_reads_sqlite_and_exports_matching_sql(recipes, tmp_path):
    rules = run(recipes / "orders.yaml", out=tmp_path)["model"]
    assert set(rules.formulas) == {"discount_share", "day"}
    assert [rule.changed for rule in rules.typed_notes.evaluation.by_time.rules].count(True) == 1
    path = shutil.copy(recipes / "data/orders.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as database:
        scored = pd.read_sql((tmp_path / "orders.sql").read_text("utf-8"), database)
    assert (scored["prediction"] == rules.predict(path)).all()
