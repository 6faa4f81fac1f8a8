"""A `weight` column is a predictor if it is a quantity, and never if it is a design weight."""

import re

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.learning import learn

ROW_COUNT = 3000


def make_sample(seed=0):
    """Return a frame in which `base` is a skewed, independent quantity; `hidden` is not loaded."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4))).add_prefix("x")
    return frame.assign(
        region=rng.integers(0, 6, ROW_COUNT),
        sex=rng.integers(0, 2, ROW_COUNT),
        age=rng.integers(18, 80, ROW_COUNT),
        hidden=rng.integers(0, 30, ROW_COUNT),
        base=rng.lognormal(4, 1, ROW_COUNT).round(2),
        y=(rng.random(ROW_COUNT) < np.where(frame.x0 > 0, 0.35, 0.15)).astype(int),
    )


def load_weighted_table(frame, name, weights, *steps, **options):
    frame = frame.drop(columns=["hidden", "base"], errors="ignore").assign(**{name: weights})
    load_step = {"stage": "load", "target": "y", "weight": name} | options
    return run({"steps": [load_step, *steps]}, data=frame)["load"]


def is_predictor(frame, name, weights, **options):
    table = load_weighted_table(frame, name, weights, **options)
    assert table.weighted
    return name in [column.name for column in table.columns]


def make_transactions(seed=0):
    rng = np.random.default_rng(seed)
    amount, foreign = rng.lognormal(4.3, 1, 8000).round(2), rng.random(8000) < 0.15
    fraud = rng.random(8000) < np.where(foreign & (amount > 300), 0.8, 0.002)
    return pd.DataFrame({"amount": amount, "foreign": np.where(foreign, "yes", "no"), "y": fraud})


def test_learn_finds_a_rule_on_the_weight_column(tmp_path):
    make_transactions().to_csv(tmp_path / "data.csv", index=False)
    make_transactions(1).to_csv(tmp_path / "test.csv", index=False)
    settings = [f"evaluate.test={tmp_path / 'test.csv'}"]
    rules = learn(tmp_path / "data.csv", "y", tmp_path, weight="amount", settings=settings)["model"]
    conditions = {condition.column: condition for condition in rules.rules[0].conditions}
    assert conditions["foreign"].values == ("yes",)
    assert (conditions["amount"].op, conditions["amount"].value) == (
        ">",
        pytest.approx(300, abs=15),
    )
    assert rules.notes["evaluation"]["auc"] > 0.9
    assert "also a predictor" in " ".join(rules.notes["notices"])


DESIGN_WEIGHTS = {
    "class": lambda f: np.where(f.y, 9, 1),
    "class by stratum": lambda f: (1 + f.region) * np.where(f.y, 2, 1),
    "class by two strata": lambda f: np.where(f.y ^ f.sex ^ (f.region > 2), 5, 2),
    "class by age band": lambda f: np.where(f.y ^ (f.age > 50), 4, 1),
    "cases constant": lambda f: np.where(f.y, 1, 1 + f.hidden % 3),
    "controls constant": lambda f: np.where(f.y, f.base, 5),
}
OTHER_DESIGN_WEIGHTS = {
    "class by hidden stratum": lambda f: 3 + f.hidden + 0.37 * f.y,
    "separated classes": lambda f: (1 + f.base % 1) * np.where(f.y, 1, 20),
    "inverse propensity": lambda f: 1 + np.exp(np.where(f.y, -f.x0, f.x0)),
    "stratum": lambda f: 10 + 7 * f.region + f.sex,
    "normalized": lambda f: (f.base / f.base.mean()).round(4),
    "constant": lambda f: 2,
}


@pytest.mark.parametrize("design", [*DESIGN_WEIGHTS, *OTHER_DESIGN_WEIGHTS])
def test_design_weight_is_excluded(design):
    frame = make_sample()
    table = load_weighted_table(frame, "v", (DESIGN_WEIGHTS | OTHER_DESIGN_WEIGHTS)[design](frame))
    assert list(table.notes["data"]["left_out"]) == ["v"]
    assert "v" not in table.gather_rows().cells
    assert "`--column v=number`" in table.notes["notices"][0]


@pytest.mark.parametrize("design", DESIGN_WEIGHTS)
def test_function_of_target_is_excluded_under_any_heading(design):
    frame = make_sample()
    assert not is_predictor(frame, "amount", DESIGN_WEIGHTS[design](frame))


@pytest.mark.parametrize(
    "function",
    [lambda f: 1 / f.y, lambda f: 1 + np.sin(f.y) ** 2, lambda f: np.where(f.y > 4, 3, 1 + f.sex)],
)
def test_function_of_numeric_target_is_excluded(function):
    frame = make_sample().assign(y=lambda frame: np.exp(1 + frame.x0 / 4 + frame.hidden / 30))
    assert not is_predictor(frame, "v", function(frame))


def test_cell_totals_of_aggregated_table_are_excluded():
    cells = make_sample().groupby(["region", "age", "y"], as_index=False).base.sum()
    assert not is_predictor(cells, "amount", cells.base)


@pytest.mark.parametrize(
    "name",
    ["weight", "WT", "wgt", "fnlwgt", "sample_weight", "Sampling weight", "PERWT", "WTMEC2YR", "w"],
)
def test_survey_weight_heading_is_excluded(name):
    frame = make_sample()
    assert not is_predictor(frame, name, frame.base)


@pytest.mark.parametrize("name", ["v", "amount", "weight_kg"])
@pytest.mark.parametrize(
    "quantity",
    [
        lambda f: f.base,
        lambda f: f.base * np.where(f.y, 3, 1),
        lambda f: 1 + f.hidden % 4 + f.y * (f.hidden > 20),
        lambda f: np.minimum(f.base / 50, 1),
        lambda f: f.base * (1 + f.region),
    ],
)
def test_quantity_is_a_predictor(name, quantity):
    frame = make_sample()
    assert is_predictor(frame, name, quantity(frame))


def test_copied_rows_do_not_make_a_quantity_a_design_weight():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 150, (150, 20))).add_prefix("x")
    frame = frame.assign(base=rng.lognormal(4, 1, 150), y=rng.integers(0, 2, 150))
    frame = pd.concat([frame, frame.head(10)], ignore_index=True)
    assert is_predictor(frame, "amount", frame.base)


def test_quantity_may_predict_the_target_closely():
    frame = make_sample()
    assert is_predictor(frame.assign(y=frame.base > 100), "amount", frame.base)
    assert is_predictor(frame.assign(y=frame.base * np.exp(frame.hidden / 20)), "v", frame.base)


def test_declared_kind_overrides_the_inference():
    frame = make_sample()
    assert is_predictor(frame, "weight", frame.base, columns={"weight": "number"})
    assert not is_predictor(frame, "amount", frame.base, columns={"amount": "ignore"})
    assert not is_predictor(frame, "amount", frame.base, columns={"*": "ignore"})
    assert not is_predictor(frame, "weight", frame.base, columns={"*": "number"})
    with pytest.raises(RulemillError, match="takes the kind `number` or `ignore`"):
        load_weighted_table(frame, "amount", frame.base, columns={"amount": "category"})


def test_weight_with_a_unit_is_read_in_learning_and_in_an_audit():
    frame = make_transactions().assign(amount=lambda frame: frame.amount.map("${:,.2f}".format))
    load_step = {
        "stage": "load",
        "target": "y",
        "weight": "amount",
        "columns": {"amount": {"unit": "$"}},
    }
    steps = [load_step, {"stage": "split-criterion", "max_depth": 2}, {"stage": "leaf-probability"}]
    rules = run({"steps": steps}, data=frame)["leaf-probability"]
    assert rules.recount(frame).counts[0] == pytest.approx(rules.counts[0])


def test_formula_may_read_an_ignored_weight():
    frame = make_sample()
    derive = {"stage": "derive", "columns": {"double": "2 * amount"}}
    table = load_weighted_table(frame, "amount", frame.base, derive, columns={"amount": "ignore"})
    assert [column.name for column in table.carried] == ["amount"]
    assert (table.gather_rows().cells["amount"] == frame.base).all()


def test_estimator_sample_weight_is_never_a_predictor(caplog):
    frame = make_transactions()
    model = RuleClassifier().fit(frame[["foreign"]], frame.y, sample_weight=frame.amount)
    assert [column.name for column in model.rules_.columns] == ["foreign"]
    assert "sample_weight" not in caplog.text


def test_weighted_fractions_name_weight_column(tmp_path, caplog):
    caplog.set_level("INFO", "rulemill")
    frame = make_transactions()
    frame.to_csv(tmp_path / "data.csv", index=False)
    rules = learn(tmp_path / "data.csv", "y", tmp_path, weight="amount")["model"]
    assert "The riskiest tenth of amount holds" in caplog.text
    assert re.search(r"flags [\d.]+% \(.*?\) of unseen amount", caplog.text)
    assert "Share of amount" in (tmp_path / "report.html").read_text("utf-8")
    audit = rules.audit(frame)
    fraction = frame.amount[rules.predict(frame, dtype=bool)].sum() / frame.amount.sum()
    assert audit.distributions[0].now == pytest.approx(fraction)
    assert "Share of amount" in str(audit) and "Share of rows" not in str(audit)
