"""Test cost-sensitive predictions, deferral, and the use of costs in pruning and `condense`."""

import csv
import io
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.learning import learn

LOAD_STEP, GROW_STEP = {"stage": "load", "target": "y"}, {"stage": "split-criterion"}
PRUNE_STEP, LEAF_STEP = {"stage": "prune-by-error"}, {"stage": "leaf-probability", "smoothing": 0}
CONDENSE_STEP = {"stage": "condense", "effort": 0.1}
COSTS_STEP = {"stage": "decide", "costs": {"bad": {"good": 5}}}
LOSSES_STEP = {"stage": "decide", "losses": {}}
BAD_COUNTS = {"a": 5, "b": 30, "c": 60, "d": 90}  # Out of 100 rows for each value.
FRAME = pd.DataFrame(
    [(x, "bad" if i < bad else "good") for x, bad in BAD_COUNTS.items() for i in range(100)],
    columns=["x", "y"],
)
DISTINCT_ROWS = pd.DataFrame({"x": list(BAD_COUNTS)})


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_steps(*steps, data=FRAME):
    return list(run({"steps": list(steps)}, data=data).values())[-1]


def learn_rule_per_value(*steps, load=LOAD_STEP):
    return run_steps(load, GROW_STEP | {"branching": "multiway"}, LEAF_STEP, *steps)


def export_text(rules, format):
    rules.save("m.json")
    export_file(Path("m.json"), {"format": format}, (), Path("exported"))
    return Path("exported").read_text("utf-8")


def load_python_export(rules):
    namespace = {}
    exec(export_text(rules, "python"), namespace)
    return namespace


def test_costs_change_predictions_but_not_probabilities():
    baseline, rules = learn_rule_per_value(), learn_rule_per_value(COSTS_STEP)
    assert list(rules.predict(DISTINCT_ROWS)) == ["good", "bad", "bad", "bad"]
    assert np.array_equal(rules.probabilities, baseline.probabilities)
    assert "THEN bad         (by cost; 30% are bad: 30 of 100 rows)" in str(rules)
    assert 'predicting "good" for a row that is really "bad" costs 5; any other' in str(rules)
    assert export_text(rules, "rules") == f"{rules}\n"
    assert RuleSet.load("m.json").to_json() == rules.to_json()


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_predictions_are_invariant_to_cost_scale(unit):
    costs = {"bad": {"good": 5 * unit}, "good": {"bad": unit}}
    assert list(learn_rule_per_value(COSTS_STEP | {"costs": costs}).predict(DISTINCT_ROWS)) == [
        "good",
        "bad",
        "bad",
        "bad",
    ]


def test_probability_equal_to_alpha_is_accepted():
    rules = learn_rule_per_value(
        LOSSES_STEP | {"losses": {"PN": 3, "BN": 2 / 3}, "defer_as": "ask"}
    )
    assert rules.policy.losses.alpha == pytest.approx(0.7)
    assert list(rules.predict(DISTINCT_ROWS)) == ["good", "good", "ask", "bad"]


def test_deferral_appears_in_predict_and_every_export():
    rules, expected = learn_rule_per_value(LOSSES_STEP), ["good", "defer", "defer", "bad"]
    assert "THEN defer        (by cost; 70% are good: 70 of 100 rows)" in str(rules)
    for format in ("rules", "markdown", "html", "svg", "dmn", "json"):
        assert "70% are good" in export_text(rules, format) or format == "json"
        assert "defer" in export_text(rules, format)
    records = list(csv.DictReader(io.StringIO(export_text(rules, "csv"))))
    assert [record["prediction"] for record in records[:4]] == expected
    assert [load_python_export(rules)["predict"]({"x": x}) for x in BAD_COUNTS] == expected
    database = sqlite3.connect(":memory:")
    DISTINCT_ROWS.to_sql("data", database, index=False)
    assert list(pd.read_sql(export_text(rules, "sql"), database).prediction) == expected
    DISTINCT_ROWS.to_csv("new.csv", index=False)
    predict_file(Path("m.json"), Path("new.csv"), Path("p.csv"))
    assert list(pd.read_csv("p.csv").prediction) == expected


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("decide", "expected"),
    [(COSTS_STEP, ["good", "bad", "bad", "bad"]), (LOSSES_STEP, ["good", "defer", "defer", "bad"])],
)
def test_probabilistic_row_is_decided_on_mean_probability(decide, expected, listed):
    rules = learn_rule_per_value(decide, load=LOAD_STEP | {"columns": {"x": "weighted"}})
    rules = replace(rules, tree=None) if listed else rules
    cells = ["a:9, b:1", "a:8, d:2", "a:1, d:1", "c:1, d:9"]
    assert list(rules.predict(pd.DataFrame({"x": cells}))) == expected
    assert [load_python_export(rules)["predict"]({"x": cell}) for cell in cells] == expected


@pytest.mark.parametrize(
    ("decide", "cost", "deferred", "rest", "fixed"),
    [
        (COSTS_STEP, 5 * 5 + 70 + 40 + 10, 0, 275 / 400, ("bad", 215)),
        (LOSSES_STEP, 6 * 15 + 130 + 2 * 70, 0.5, 185 / 200, ("defer", 215 + 2 * 185)),
    ],
)
def test_evaluate_and_audit_report_the_cost(decide, cost, deferred, rest, fixed):
    FRAME.to_csv("test.csv", index=False)
    rules = learn_rule_per_value(decide, {"stage": "evaluate", "test": "test.csv"})
    for cost_metrics in (rules.notes["evaluation"]["cost"], rules.audit(FRAME).results["cost"]):
        assert cost_metrics["per_row"] == pytest.approx(cost / 400)
        assert (cost_metrics["deferred"], cost_metrics["accuracy_of_rest"]) == pytest.approx(
            (deferred, rest)
        )
        assert cost_metrics["baseline"] == {"outcome": fixed[0], "per_row": fixed[1] / 400}
    assert f"{cost / 400:.3f}" in export_text(rules, "html")


@pytest.fixture(scope="module")
def rare():
    """Data in which fraud is a minority in every region, so no fraud rule reduces errors."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 10, (3000, 3)), columns=["u", "v", "w"])
    probability = np.where(frame.u == 9, 0.1, 0.002)
    return frame.assign(y=np.where(rng.random(3000) < probability, "fraud", "fine"))


FRAUD_OPTIONS = {"costs": {"fraud": {"fine": 40}}}


def test_decide_costs_propagate_to_pruning(rare):
    grow_step = GROW_STEP | {"max_depth": 1, "criterion": "gini"}
    decide_step = {"stage": "decide"} | FRAUD_OPTIONS
    assert (
        len(
            run_steps(
                LOAD_STEP, grow_step, PRUNE_STEP | {"costs": {}}, LEAF_STEP, decide_step, data=rare
            )
        )
        == 1
    )
    assert (
        len(run_steps(LOAD_STEP, grow_step, PRUNE_STEP | FRAUD_OPTIONS, LEAF_STEP, data=rare)) == 3
    )
    rules = run_steps(LOAD_STEP, grow_step, PRUNE_STEP, LEAF_STEP, decide_step, data=rare)
    assert np.array_equal(rules.predict(rare) == "fraud", rare.u == 9)


def test_symmetric_costs_do_not_change_pruning(recipes):
    load_step = {"stage": "load", "path": str(recipes / "data/credit_g.csv"), "target": "class"}
    symmetric_prune = PRUNE_STEP | {"costs": {"bad": {"good": 3}, "good": {"bad": 3}}}
    baseline, cost_sensitive = (
        run_steps(load_step, GROW_STEP, prune, LEAF_STEP, data=None)
        for prune in (PRUNE_STEP, symmetric_prune)
    )
    assert cost_sensitive.rules == baseline.rules


def test_costs_propagate_to_condense(rare):
    rules = run_steps(LOAD_STEP, GROW_STEP, LEAF_STEP, CONDENSE_STEP | FRAUD_OPTIONS, data=rare)
    assert np.mean((rules.predict(rare) == "fraud") == (rare.u == 9)) > 0.97
    # With two patterns and a limit of one, costs select the pattern that changes a decision.
    rng = np.random.default_rng(1)
    non_fraud_labels = np.where(rng.random(3000) < np.where(rare.v < 5, 0.4, 0.6), "cash", "fine")
    data = rare.assign(y=np.where(rare.y == "fraud", "fraud", non_fraud_labels))
    steps = LOAD_STEP, GROW_STEP, LEAF_STEP, CONDENSE_STEP | {"max_rules": 2, "max_conditions": 1}
    decide_step = {"stage": "decide", "costs": {"fraud": {"fine": 40, "cash": 40}}}
    assert [column.name for column in run_steps(*steps, data=data).tested] == ["v"]
    assert [column.name for column in run_steps(*steps, decide_step, data=data).tested] == ["u"]


def test_conflicting_downstream_costs_are_rejected():
    second_decide = {"stage": "decide", "from": "leaf-probability", "costs": {"bad": {"good": 2}}}
    with pytest.raises(RulemillError, match="have different costs"):
        run_steps(LOAD_STEP, GROW_STEP, PRUNE_STEP, LEAF_STEP, COSTS_STEP, second_decide)
    run_steps(
        LOAD_STEP, GROW_STEP, PRUNE_STEP | {"costs": {}}, LEAF_STEP, COSTS_STEP, second_decide
    )
    run_steps(
        LOAD_STEP,
        GROW_STEP,
        PRUNE_STEP,
        LEAF_STEP,
        COSTS_STEP,
        second_decide | {"costs": {"bad": {"good": 5, "bad": 0}}},
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "give either"),
        (COSTS_STEP | LOSSES_STEP, "give either"),
        ({"costs": {"bda": {"good": 5}}}, 'Did you mean "bad"'),
        ({"costs": {"bad": {"good": -1}}}, "greater than or equal to 0"),
        (LOSSES_STEP | {"defer_as": "bad"}, "is a class"),
    ],
)
def test_invalid_decide_options_raise_descriptive_error(options, expected_message):
    with pytest.raises(RulemillError, match=expected_message):
        learn_rule_per_value({"stage": "decide"} | options)


def test_learn_parses_and_prints_cost_flags(capsys):
    FRAME.replace("bad", "b:d").to_csv("d.csv", index=False)
    learn(Path("d.csv"), "y", costs=['"b:d":good=5'], settings=["condense.effort=0.1"])
    assert 'predicting "good" for a row that is really "b:d" costs 5' in capsys.readouterr().out
    assert list(RuleSet.load("out/d/model.json").predict(DISTINCT_ROWS)) == [
        "good",
        "b:d",
        "b:d",
        "b:d",
    ]
    for costs in (["bad=5"], ["bad:good"], ["bad:good=x"], ["bad:good=1", "bad:good=2"]):
        with pytest.raises(RulemillError, match=f"--cost {costs[-1]}"):
            learn(Path("d.csv"), "y", costs=costs)


@pytest.mark.parametrize("costs", [{1: {0: 5}}, np.array([[0, 1], [5, 0]])])
def test_estimator_accepts_costs_as_dict_or_matrix(costs):
    y = (FRAME.y == "bad").astype(int)
    model = RuleClassifier(costs=costs, effort=0.1).fit(FRAME[["x"]], y)
    assert list(model.predict(DISTINCT_ROWS)) == [0, 1, 1, 1]
    assert 'predicting "0" for a row that is really "1" costs 5' in str(model.rules_)
    with pytest.raises(RulemillError, match='"2" is not a class'):
        RuleClassifier(costs={2: {0: 5}}).fit(FRAME[["x"]], y)


@pytest.mark.parametrize("middle", [(PRUNE_STEP, LEAF_STEP), (LEAF_STEP, CONDENSE_STEP)])
def test_matrix_of_costs_branches_cost_dependent_steps(rare, middle):
    steps = [LOAD_STEP, GROW_STEP | {"max_depth": 1, "criterion": "gini"}, *middle]
    costs = [FRAUD_OPTIONS["costs"], {"fraud": {"fine": 1}}]
    recipe = {"matrix": {"decide.costs": costs}, "steps": [*steps, {"stage": "decide"}]}
    branch_rules = [
        result.rules for name, result in run(recipe, data=rare).items() if name.startswith("decide")
    ]
    assert branch_rules == [
        run_steps(*steps, COSTS_STEP | {"costs": cost_table}, data=rare).rules
        for cost_table in costs
    ]
    assert [{rule.prediction for rule in rules} for rules in branch_rules] == [
        {"fraud", "fine"},
        {"fine"},
    ]


def test_ragged_cost_matrix_is_rejected():
    with pytest.raises(RulemillError, match=r"a matrix of shape \(2, 2\)"):
        RuleClassifier(costs=[[0, 5], [1]]).fit(FRAME[["x"]], FRAME.y)


def test_report_does_not_count_default_losses():
    assert "0 given" not in export_text(learn_rule_per_value(LOSSES_STEP), "html")
