"""Test learning from user-defined rules (`start_from`) and comparing with them (`against`)."""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from rulemill.model import RulemillError, RuleSet
from rulemill.model.reporting.baseline_comparison import format_verdict
from rulemill.pipeline import RuleClassifier, RuleRegressor, run
from rulemill.pipeline.recipe.default import build_learning_steps


def make_loans(row_count=4000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.integers(100, size=row_count) for name in "abcd"})
    frame["grade"] = rng.choice(list("ABC"), row_count)
    frame["loan_id"] = [f"L{i}" for i in range(row_count)]
    risk = 0.02 + 0.6 * (frame.a >= 92) + 0.7 * (frame.b >= 93)
    frame["class"] = np.where(rng.random(row_count) < risk, "bad", "good")
    return frame


DATA = make_loans()
X, Y = DATA.drop(columns="class"), DATA["class"]
LIST_TEXT = 'IF a >= 92 THEN bad\nIF grade is "C" AND d < 3 THEN bad\nELSE good'
POINTS_TEXT = 'IF a >= 92 THEN +40\nIF d < 3 THEN +5\nAnswer "bad" from 40 points, else "good".'


def learn_rules(
    start=None, against=None, form=None, line=None, load=None, search=None, data=DATA, **run_options
):
    load = {"target": "class"} | (load or {})
    steps = build_learning_steps(
        load, {}, search or {}, None, form, line, start and {"text": start}
    )
    steps += [{"stage": "evaluate", "against": against, "folds": 3}] if against else []
    return list(run({"steps": steps}, data=data, **run_options).values())[-1]


def get_user_defined_rules(rules):
    return [
        (rule.conditions, rule.prediction)
        for rule in rules.rules
        if rule.is_user_defined and rule.conditions
    ]


def get_learned_columns(rules):
    return {
        condition.column
        for rule in rules.rules[rules.fixed_rule_count :]
        for condition in rule.conditions
    }


@pytest.mark.parametrize(
    ("start", "form", "line"),
    [
        (LIST_TEXT, None, None),
        (LIST_TEXT, "list", None),
        (LIST_TEXT, "best", None),
        (LIST_TEXT, None, {"recall": 0.8}),
        (POINTS_TEXT, "points", None),
        (POINTS_TEXT, "best", {"budget": 0.2}),
    ],
)
def test_user_defined_rules_precede_learned_rules(start, form, line, tmp_path):
    rules = learn_rules(start, form=form, line=line)
    assert get_user_defined_rules(rules) == get_user_defined_rules(
        RuleSet.parse(start, DATA, "class")
    )
    assert rules.fixed_rule_count == 2
    assert [condition.column for condition in rules.rules[2].conditions] == ["b"]
    assert (rules.predict(X[(X.b >= 95)]) == "bad").all()
    assert str(rules).index("# Written") < str(rules).index("# Learned")
    rules.save(tmp_path / "model.json")
    assert str(RuleSet.load(tmp_path / "model.json")) == str(rules)
    assert (RuleSet.parse(str(rules), DATA, "class").predict(X) == rules.predict(X)).all()


def test_learned_points_use_scale_of_user_defined_points():
    [learned_points] = [
        rule.points
        for rule in learn_rules(POINTS_TEXT, form="points").rules[2:-1]
        if rule.conditions[0].column == "b"
    ]
    assert 30 <= learned_points <= 80


def test_budget_includes_rows_flagged_by_user_defined_rules():
    uninformative_rules = "IF c < 10 THEN bad\nIF d < 50 THEN good"
    flags = learn_rules(uninformative_rules, line={"budget": 0.15}).predict(X) == "bad"
    assert flags[X.c < 10].all()
    assert not flags[(X.c >= 10) & (X.d < 50)].any()
    assert 0.11 < flags.mean() <= 0.15


def test_user_defined_rules_exceeding_budget_log_warning(caplog):
    flags = learn_rules("IF c < 30 THEN bad", line={"budget": 0.1}).predict(X) == "bad"
    assert (flags == (X.c < 30)).all()
    assert "budget of 10.0% out of reach" in caplog.text


def test_excluded_columns_are_available_only_to_user_defined_rules():
    rules = learn_rules(
        'IF loan_id is "L7" THEN bad IF b = 0 THEN good', load={"columns": {"b": "ignore"}}
    )
    assert rules.predict(X[7:8]).tolist() == ["bad"]
    assert get_learned_columns(rules) & {"a", "b", "loan_id"} == {"a"}


def test_user_defined_rules_covering_all_rows_prevent_learning(caplog):
    assert len(learn_rules("IF a >= 0 THEN good")) == 2
    assert "nothing was left" in caplog.text


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"start": LIST_TEXT, "form": "points"}, "only a list"),
        ({"start": POINTS_TEXT, "form": "list"}, "only the form `points`"),
        ({"start": LIST_TEXT, "form": "tree"}, "a tree cannot"),
        (
            {"start": LIST_TEXT, "search": {"max_rules": 2}},
            "2 must be greater than the number of rules",
        ),
        ({"start": LIST_TEXT, "load": {"columns": {"a": {"direction": "down"}}}}, "direction"),
        (
            {
                "start": POINTS_TEXT,
                "form": "points",
                "load": {"columns": {"a": {"direction": "down"}}},
            },
            "direction",
        ),
        ({"against": "IF a > 1 THEN bad"}, "no ELSE"),
        ({"against": "IF a > 1 THEN +1"}, "Answer"),
    ],
)
def test_incompatible_start_from_or_against_is_rejected(options, expected_message):
    with pytest.raises(RulemillError, match=expected_message):
        learn_rules(**options)


def test_max_rules_includes_user_defined_rules():
    assert len(learn_rules("IF c < 5 THEN bad", search={"max_rules": 3})) == 3


@pytest.mark.parametrize("start", ["IF a > 50 THEN +25.5", "IF a > 50 THEN 100"])
def test_regressor_extends_user_defined_rules(start):
    y = 7 + 25.5 * (X.a > 50) + 10 * (X.b > 30)
    model = RuleRegressor(start_from=start).fit(X, y)
    is_additive = "+" in start
    assert (model.rules_.form_name == "points") == is_additive
    assert get_learned_columns(model.rules_) == {"b"}
    assert (model.predict(X) == (y if is_additive else y.where(X.a <= 50, 100))).all()


def test_start_from_accepts_text_path_or_model(tmp_path):
    (tmp_path / "policy.txt").write_text(LIST_TEXT)
    model = RuleSet.parse(LIST_TEXT, DATA, "class")
    model.save(tmp_path / "policy.json")
    sources = LIST_TEXT, tmp_path / "policy.txt", str(tmp_path / "policy.json"), model
    [text] = {str(RuleClassifier(start_from=source).fit(X, Y).rules_) for source in sources}
    assert text == str(learn_rules(LIST_TEXT))


def test_distributed_start_from_and_against_match_local_run(address):
    dask_model = learn_rules(LIST_TEXT, LIST_TEXT, scheduler=address)
    local_model = learn_rules(LIST_TEXT, LIST_TEXT)
    assert str(dask_model) == str(local_model)
    assert (
        dask_model.typed_notes.evaluation.against.swaps
        == local_model.typed_notes.evaluation.against.swaps
    )


def test_against_uses_same_held_out_rows():
    evaluation = learn_rules(against=LIST_TEXT).typed_notes.evaluation
    note, baseline = evaluation.against, RuleSet.parse(LIST_TEXT, DATA, "class")
    assert note.measures["accuracy"].new == pytest.approx(evaluation.accuracy)
    assert note.measures["accuracy"].present == pytest.approx((baseline.predict(X) == Y).mean())
    assert sum(swap.rows for swap in note.swaps) == len(X)
    assert note.verdict == "better"


def test_against_does_not_affect_learned_rules():
    assert str(learn_rules(against='IF loan_id is "L7" THEN bad ELSE good')) == str(learn_rules())


def test_swap_table_matches_observed_rates():
    baseline, candidate = (
        RuleSet.parse(text, DATA, "class") for text in (LIST_TEXT, "IF b >= 93 THEN bad ELSE good")
    )
    swaps = {
        (swap.present, swap.new): swap
        for swap in candidate.audit(DATA, against=baseline).against.swaps
    }
    for pair, rows in DATA.groupby([baseline.predict(X), candidate.predict(X)]):
        assert swaps[pair].rows == len(rows)
        assert swaps[pair].means[2] == pytest.approx((rows["class"] == "bad").mean())


def test_all_negative_model_with_higher_accuracy_is_trade_off():
    baseline, candidate = (
        RuleSet.parse(text, DATA, "class")
        for text in ("IF a >= 70 THEN bad ELSE good", "ELSE good")
    )
    note = candidate.audit(DATA, against=baseline).against
    assert note.measures["accuracy"].interval[0] > 0
    assert note.verdict == "trade-off"
    assert "not clearly better" in format_verdict(note)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (4, 0), (7, 0), (20, 12), (40, 12), (3, 30)])
def test_verdict_matches_sign_test(wins, losses):
    rows = [(1, "y")] * wins + [(1, "n")] * losses + [(0, "n"), (2, "y")] * 300
    data = pd.DataFrame(rows, columns=["x", "class"])
    baseline, candidate = (
        RuleSet.parse(f"IF x > {threshold} THEN y ELSE n", data, "class") for threshold in (1, 0)
    )
    is_significant = wins + losses and binomtest(wins, wins + losses).pvalue < 0.05
    expected = "unclear" if not is_significant else "better" if wins > losses else "worse"
    assert candidate.audit(data, against=baseline).against.verdict == expected


def test_against_compares_regression_models():
    data = X.assign(y=X.a * 1.0)
    baseline, candidate = (
        RuleSet.parse(text, data, "y") for text in ("ELSE 50", "IF a > 50 THEN 75 ELSE 25")
    )
    audit = candidate.audit(data, against=baseline)
    assert audit.against.verdict == "better"
    assert audit.against.measures["rmse"].new == pytest.approx(audit.results["rmse"])
    assert "Higher" in str(audit)


def test_review_reports_cause_of_unreachable_rules():
    text = """IF a > 50 THEN bad
        IF a <= 50 AND b > 50 THEN bad
        IF a >= 60 AND grade is A THEN good
        IF b > 70 THEN good
        IF c > 500 THEN bad
        IF d > 5 AND d < 3 THEN bad
        ELSE good"""
    review = RuleSet.parse(text, DATA, "class").audit(DATA).review
    assert [entry[:4] for entry in review if not entry.fires] == [
        (3, False, (1,), True), (4, False, (1, 2), False),
        (5, False, (), False), (6, False, (), True)
    ]  # fmt: skip


@pytest.mark.parametrize("text", [LIST_TEXT, POINTS_TEXT])
def test_review_reports_effect_of_deleting_each_rule(text):
    rules, lines = RuleSet.parse(text, DATA, "class"), text.splitlines()
    for index, entry in enumerate(rules.audit(DATA).review):
        reduced_rules = RuleSet.parse("\n".join(lines[:index] + lines[index + 1 :]), DATA, "class")
        before, after = rules.predict(X), reduced_rules.predict(X)
        assert entry.changed_rows == (before != after).sum()
        assert entry.effects["accuracy"] == pytest.approx(
            (after == Y).mean() - (before == Y).mean()
        )


def test_cli_supports_start_from_against_and_rule_text_audits(cli, tmp_path):
    DATA.to_csv(tmp_path / "loans.csv", index=False)
    (tmp_path / "policy.txt").write_text(LIST_TEXT)
    target_flags = "--target", "class"
    process = cli(
        "learn", "loans.csv", *target_flags, "--start-from", "policy.txt", "--against", "policy.txt"
    )
    assert "clearly better than policy.txt" in process.stderr
    report = (tmp_path / "out/loans/report.html").read_text("utf-8")
    assert all(phrase in report for phrase in ("written; ", "learned; ", "No longer"))
    assert cli("run", "out/loans/recipe.yaml", "--out", "again").stdout == process.stdout
    model_path, text_path = "out/loans/model.json", "out/loans/rules.txt"
    assert "Newly" in cli("audit", model_path, "loans.csv", "--against", "policy.txt").stdout
    assert (
        cli("audit", text_path, "loans.csv", "--like", model_path, "--recount", "m.json").returncode
        == 0
    )
    assert (
        RuleSet.load(tmp_path / "m.json").predict(X)
        == RuleSet.load(tmp_path / model_path).predict(X)
    ).all()
    assert "--target" in cli("audit", "policy.txt", "loans.csv").stderr
    assert cli(
        "audit", "policy.txt", "loans.csv", *target_flags, "--recount", "policy.txt"
    ).returncode
    assert (tmp_path / "policy.txt").read_text() == LIST_TEXT


def test_baseline_trained_on_same_file_logs_warning(tmp_path, caplog):
    DATA.to_csv(tmp_path / "loans.csv", index=False)
    load = {"path": str(tmp_path / "loans.csv")}
    learn_rules(load=load, data=None).save(tmp_path / "model.json")
    with caplog.at_level(logging.WARNING):
        learn_rules(against=str(tmp_path / "model.json"), load=load, data=None)
    assert "learned from this very file" in caplog.text


def test_points_with_thousands_separator_round_trip():
    data = X.assign(y=1500.0 + 6700 * (X.a > 50) + X.b)
    rules = RuleRegressor().fit(X, data.y).rules_
    assert "+6,700" in str(rules)
    assert (RuleSet.parse(str(rules), data, "y").predict(X) == rules.predict(X)).all()


def test_against_value_list_cannot_make_numeric_column_categorical():
    with pytest.raises(RulemillError, match="kind `category`"):
        learn_rules(against="IF a in (1, 2) THEN bad ELSE good")


def test_monotonic_constraint_holds_when_fixed_points_contradict_data():
    load = {"positive": "bad", "columns": {"b": {"direction": "up"}}}
    rules = learn_rules("IF a < 92 THEN +1", form="points", load=load)
    assert rules.form.slope > 0
    assert (rules.predict(X[X.b >= 95]) == "bad").all()


def test_precision_missed_due_to_user_defined_rules_is_reported():
    assert "misses the precision" in str(learn_rules("IF c < 50 THEN bad", line={"precision": 0.7}))


def test_negative_class_label_is_not_parsed_as_points():
    model = RuleClassifier(start_from="IF c > 70 THEN -1").fit(X, np.where(Y == "bad", -1, 1))
    assert (model.predict(X[X.c > 70]) == -1).all()


def test_baseline_rules_use_classes_of_audited_model(cli, tmp_path):
    X.assign(y=(Y == "bad") * 1).to_csv(tmp_path / "whole.csv", index=False)
    X.assign(y=(Y == "bad") * 1.0).to_csv(tmp_path / "floats.csv", index=False)
    (tmp_path / "p.txt").write_text("IF a >= 92 THEN 1 ELSE 0")
    cli("audit", "p.txt", "whole.csv", "--target", "y", "--recount", "p.json")
    assert "not clearly better" in cli("audit", "p.json", "floats.csv", "--against", "p.txt").stdout
