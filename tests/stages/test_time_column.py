"""Test that the time column of `evaluate.by_time` is excluded from the predictors."""

import numpy as np
import pandas as pd
import pytest

from rulemill.model.data.column import ColumnOptions
from rulemill.pipeline import Transform, run
from rulemill.pipeline.learning import learn


def make_vintages():
    """Return loans whose default rate is higher in the first four months."""
    rng = np.random.default_rng(0)
    month, late = rng.integers(1, 13, 3000), rng.integers(0, 3, 3000)
    is_bad = rng.random(3000) < 0.05 + 0.12 * late + 0.3 * (month <= 4)
    return pd.DataFrame(
        {"month": 202400 + month, "late": late, "y": np.where(is_bad, "bad", "good")}
    )


def learn_by_time(frame, directory, **options):
    frame.to_csv(directory / "data.csv", index=False)
    return learn(directory / "data.csv", "y", directory, by_time="month", **options)["evaluate"]


@pytest.mark.parametrize("form", ["points", "list", "tree"])
@pytest.mark.parametrize("columns", [[], ["month=number"]])
def test_numeric_time_column_is_excluded(form, columns, tmp_path):
    rules = learn_by_time(make_vintages(), tmp_path, form=form, columns=columns)
    assert [column.name for column in rules.columns] == ["late"]
    assert rules.notes["evaluation"]["by_time"]["column"] == "month"
    assert 'time column of `by_time`: "month"' in " ".join(rules.notes["notices"])


def test_declared_date_column_is_excluded(tmp_path):
    frame = make_vintages()
    frame["month"] = pd.to_datetime(frame.month.astype(str), format="%Y%m").dt.strftime("%d/%m/%Y")
    rules = learn_by_time(frame, tmp_path, form="points", columns=['month={format: "%d/%m/%Y"}'])
    assert [column.name for column in rules.tested] == ["late"]


def test_formula_may_read_the_time_column(tmp_path):
    rules = learn_by_time(make_vintages(), tmp_path, form="points", derive=["age=202412 - month"])
    assert [column.name for column in rules.tested] == ["late", "age"]


class MonthOfYear(Transform):
    name = "month-of-year"

    def needs_columns(self, context):
        return {"month": ColumnOptions()}

    def apply(self, frame, state):
        return (frame["month"] % 100).rename("season")


def test_transform_may_request_the_time_column():
    steps = [
        {"stage": "load", "target": "y"},
        MonthOfYear(),
        {"stage": "split-criterion", "max_depth": 2},
        {"stage": "leaf-probability"},
        {"stage": "evaluate", "by_time": "month"},
    ]
    rules = run({"steps": steps}, data=make_vintages())["evaluate"]
    assert [column.name for column in rules.tested] == ["late", "season"]
    february_risk, september_risk = rules.predict_proba(
        [{"month": month, "late": 2} for month in (202502, 202509)]
    )[:, 0]
    assert february_risk > september_risk + 0.2
