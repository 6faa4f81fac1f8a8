"""Test that a derived value is flagged as unfamiliar if it is missing for a reason unseen in
training.
"""

import re
import sqlite3

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RuleSet
from rulemill.pipeline import Transform, run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.stages.export.sql.query import Sql

TREE_STEPS = [{"stage": "split-criterion", "max_depth": 1}, {"stage": "leaf-probability"}]
RATIO_STEP = {"stage": "derive", "columns": {"dti": "debt / income"}}
CHAINED_RATIO_STEP = {
    "stage": "derive",
    "columns": {"ratio": "debt / income", "dti": "100 * ratio"},
}
# The rows are a defined ratio, x/0, 0/0, an overflow, an infinite input and a missing input.
NEW_DATA = pd.DataFrame(
    {"debt": [5, 5, 0, 1e250, np.inf, 5], "income": [1, 0, 0, 1e-250, 1, np.nan]}
)  # fmt: skip


def make_loans(*first_incomes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"debt": rng.uniform(1, 50, 400), "income": rng.uniform(9, 90, 400)})
    frame["y"] = np.where(frame.debt / frame.income > 0.6, "bad", "good")
    frame.loc[: len(first_incomes) - 1, "income"] = np.array(first_incomes, float)
    return frame


def learn_rules(frame, step):
    return run({"steps": [{"stage": "load", "target": "y"}, step, *TREE_STEPS]}, data=frame)[
        "leaf-probability"
    ]


def predict_flags(rules, frame, directory, plugins=()):
    rules.save(directory / "model.json")
    frame.to_csv(directory / "new.csv", index=False)
    paths = (directory / name for name in ("model.json", "new.csv", "out.csv"))
    predict_file(*paths, unfamiliar=True, batch_rows=2, plugins=plugins)
    return pd.read_csv(directory / "out.csv").unfamiliar.tolist()


@pytest.mark.parametrize("step", [RATIO_STEP, CHAINED_RATIO_STEP])
@pytest.mark.parametrize(
    ("first_incomes", "expected"),
    [
        ((), [0, 1, 1, 1, 1, 1]),
        ((np.nan,), [0, 1, 1, 1, 1, 0]),
        ((0,), [0, 1, 1, 1, 1, 1]),
        ((0, np.nan), [0, 1, 1, 1, 1, 0]),
        ((0,) * 30, [0, 0, 0, 0, 0, 1]),
        ((0,) * 30 + (np.nan,), [0, 0, 0, 0, 0, 0]),
    ],
)
def test_flag_depends_on_cause_of_missing_training_values(step, first_incomes, expected, tmp_path):
    rules = learn_rules(make_loans(*first_incomes), step)
    assert predict_flags(rules, NEW_DATA, tmp_path) == expected
    database = sqlite3.connect(":memory:")
    NEW_DATA.to_sql("data", database, index=False)
    assert pd.read_sql(Sql(unfamiliar=True).render(rules), database).unfamiliar.tolist() == expected
    database.close()


@pytest.mark.parametrize(
    ("first_incomes", "expected"), [((), 1), ((np.nan,), 1), ((0,), 1), ((0,) * 30, 0)]
)
def test_formula_in_user_defined_rules_is_checked(first_incomes, expected, tmp_path):
    text = "Let dti = debt / income\nIF dti > 0.6 THEN bad\nELSE good"
    rules = RuleSet.parse(text, make_loans(*first_incomes), "y")
    assert predict_flags(rules, NEW_DATA.head(2), tmp_path) == [0, expected]


def test_notice_and_audit_name_the_derived_column(caplog):
    rules = learn_rules(make_loans(np.nan), RATIO_STEP)
    rules.predict(NEW_DATA)
    assert re.search(r'4 rows had .*"dti" has an undefined value', caplog.text)
    audit = rules.audit(NEW_DATA)
    assert audit.unseen_values == {"dti": {"": 4}}
    assert re.search(r"dti +an undefined value +4 +yes", str(audit))


def test_unused_formula_is_not_checked(tmp_path):
    frame = make_loans().assign(y=lambda frame: frame.income > 50)
    assert predict_flags(learn_rules(frame, RATIO_STEP), NEW_DATA.head(3), tmp_path) == [0, 0, 0]


class Logarithm(Transform):
    name = "logarithm"
    output: str

    def apply(self, frame, state):
        with np.errstate(all="ignore"):
            ratio = np.log(frame["debt"]) - np.log(frame["income"])
            return pd.DataFrame({self.output: ratio, "unused": np.sqrt(frame["debt"] - 1) * 0})


@pytest.mark.parametrize("output", ["log_dti", "income"])
@pytest.mark.parametrize(("first_incomes", "missing_flag"), [((), 1), ((np.nan,), 0)])
def test_transform_output_is_checked(output, first_incomes, missing_flag, tmp_path):
    rules = learn_rules(make_loans(*first_incomes), Logarithm(output=output))
    new_data = pd.DataFrame({"debt": [0.5, 5, 5, 5], "income": [1, 0, -1, np.nan]})
    assert predict_flags(rules, new_data, tmp_path, [Logarithm]) == [0, 1, 1, missing_flag]
    assert rules.audit(new_data).unseen_values[output] == {"": 2 + missing_flag}
