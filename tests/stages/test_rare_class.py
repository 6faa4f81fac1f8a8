"""Test falling lists, decision targets, monotonic constraints and reports for a positive class."""

import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from partitions import assert_same_model, split_frame, to_dask_frame
from sklearn.metrics import roc_auc_score

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import RuleClassifier, Transform, run
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.recipe.default import build_learning_steps

GRADES = ["A", "B", "C", "D"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_loans(row_count=4000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "rate": rng.uniform(5, 25, row_count).round(1),
            "income": rng.lognormal(10.5, 0.5, row_count).round(),
            "grade": rng.choice(GRADES, row_count),
            "late": rng.integers(2, size=row_count),
            "noise": rng.normal(size=row_count).round(2),
        }
    )
    log_odds = -5.8 + 0.16 * frame.rate + 0.9 * (frame.income < 25_000) + 0.6 * (frame.grade == "D")
    risk = 1 / (1 + np.exp(-log_odds - 0.5 * frame.late))
    return frame.assign(y=np.where(rng.random(row_count) < risk, "bad", "good"))


def build_recipe(*extra_steps, load=None, **condense_options):
    steps = build_learning_steps(
        {"target": "y", **(load or {})}, {}, {"effort": 0.3} | condense_options
    )
    return {"steps": [*steps, *extra_steps]}


def learn_rules(frame, *extra_steps, **options):
    return list(run(build_recipe(*extra_steps, **options), data=frame).values())[-1]


def make_decide_step(**target):
    return {"stage": "decide", **target}


def get_positive_probabilities(rules, frame=None):
    probabilities = rules.probabilities if frame is None else rules.predict_proba(frame)
    return probabilities[:, rules.classes.index(rules.positive)]


def test_rare_class_gives_falling_list_with_rate_lift_and_cumulative_coverage():
    frame = make_loans()
    rules = learn_rules(frame)
    assert (rules.positive, rules.falling) == ("bad", True)
    assert len(rules) > 3
    assert (np.diff(get_positive_probabilities(rules)) < 0).all()
    top, prior, lines = rules.rules[0], (frame.y == "bad").mean(), str(rules).splitlines()
    assert lines[0] == f"{prior:.1%} of all rows are bad."
    then_line = " ".join(next(line for line in lines if "THEN" in line).split())
    assert then_line == (
        f"THEN {get_positive_probabilities(rules)[0]:.0%} are bad "
        f"{get_positive_probabilities(rules)[0] / prior:.1f} times the average "
        f"({top.counts[0]:.0f} of {top.rows:.0f} rows; so far {top.rows / 4000:.1%} of rows, "
        f"{top.counts[0] / prior / 4000:.0%} of bad)"
    )
    assert 'Every row gets the answer "good"' in lines[-1]
    assert "--budget" in lines[-1]


def test_falling_list_requires_rare_class_or_explicit_option():
    frame = make_loans()
    assert not learn_rules(frame, falling=False).falling
    balanced = frame.assign(y=np.where(frame.rate > 17, "high", "low"))
    assert (learn_rules(balanced).positive, learn_rules(balanced).falling) == (None, False)
    assert learn_rules(balanced, falling=True).positive == "high"
    assert learn_rules(balanced, load={"positive": "low"}).rules[0].prediction == "low"


def test_positive_class_makes_target_one_vs_rest():
    frame = make_loans()
    frame["y"] = frame.y.where(frame.y == "bad", frame.grade)
    rules = learn_rules(frame, load={"positive": "bad"})
    assert rules.classes == ("bad", "not bad")
    rules.save("m.json")
    assert RuleSet.load("m.json").audit(frame).counts.tolist() == rules.counts.tolist()


@pytest.mark.parametrize("seed", range(4))
def test_noise_gives_one_rule(seed):
    frame = make_loans(2000, seed)
    frame["y"] = np.random.default_rng(seed).permutation(frame.y)
    assert (
        len(learn_rules(frame, effort=1))
        == len(learn_rules(frame, make_decide_step(budget=0.1)))
        == 1
    )


@pytest.mark.parametrize(
    ("target", "low", "high"),
    [
        ({"budget": "10%"}, 0.08, 0.105),
        ({"recall": 0.8}, 0.785, 0.9),
        ({"precision": 0.2}, 0.2, 0.3),
    ],
)
def test_decision_target_is_met_on_held_out_rows(target, low, high):
    held_out, achieved = make_loans(20_000, 99), []
    for seed in range(4):
        flagged = (
            learn_rules(make_loans(seed=seed), make_decide_step(**target)).predict(held_out)
            == "bad"
        )
        is_positive = (held_out.y == "bad").to_numpy()
        metric_masks = {
            "budget": flagged,
            "recall": flagged[is_positive],
            "precision": is_positive[flagged],
        }
        achieved.append(metric_masks[next(iter(target))].mean())
    assert low <= np.mean(achieved) <= high


def test_unreachable_precision_flags_no_row_and_emits_notice():
    rules = learn_rules(make_loans(), make_decide_step(precision=0.95))
    assert {rule.prediction for rule in rules.rules} == {"good"}
    assert any("riskiest rule takes" in notice for notice in rules.notes["notices"])
    assert "No row is flagged" in str(rules) and "was set so" not in str(rules)


def test_decision_threshold_is_preserved_by_model_file_and_exports():
    frame = make_loans()
    rules = learn_rules(frame, make_decide_step(budget=0.1), load={"columns": {"grade": "one-of"}})
    assert 'Answer "bad" at rule' in str(rules)
    rules.save("m.json")
    assert str(RuleSet.load("m.json")) == str(rules)
    export_file(Path("m.json"), {"format": "python"}, (), Path("m.py"))
    namespace = {}
    exec(Path("m.py").read_text("utf-8"), namespace)
    probabilistic_rows = frame[:300].assign(grade="A, D")
    assert list(map(namespace["predict"], probabilistic_rows.to_dict("records"))) == list(
        rules.predict(probabilistic_rows)
    )
    rules = learn_rules(frame, make_decide_step(budget=0.1))
    rules.save("m.json")
    export_file(Path("m.json"), {"format": "sql"}, (), Path("m.sql"))
    database = sqlite3.connect(":memory:")
    frame.to_sql("data", database, index=False)
    predictions = pd.read_sql(Path("m.sql").read_text("utf-8"), database).prediction
    assert list(predictions) == list(rules.predict(frame))


@pytest.mark.parametrize("seed", range(6))
def test_risk_is_monotonic_in_constrained_columns(seed):
    rng, frame = np.random.default_rng(seed), make_loans(1500, seed)
    # The true risk violates each monotonic constraint somewhere.
    effects = 2 * (frame.noise.abs() < 0.4) + (frame.grade == "B") + np.sin(frame.rate) + frame.late
    frame["y"] = np.where(rng.random(1500) < 1 / (1 + np.exp(4 - effects)), "bad", "good")
    frame.loc[rng.random(1500) < 0.1, "rate"] = np.nan
    directions = dict(
        zip(["rate", "noise", "late", "grade"], rng.choice(["up", "down"], 4), strict=True)
    )
    columns = {name: {"direction": str(direction)} for name, direction in directions.items()}
    columns["grade"]["levels"] = GRADES
    rules = learn_rules(frame, load={"columns": columns}, simplicity=0.3)
    assert len(rules) > 2
    grids = {"rate": range(0, 30, 2), "noise": np.arange(-4, 4, 0.5), "late": range(-1, 4)}
    for model in (rules, rules.recount(make_loans(300, seed))):
        for name, values in (grids | {"grade": GRADES}).items():
            risk_curves = np.array(
                [
                    get_positive_probabilities(model, frame[:200].assign(**{name: value}))
                    for value in values
                ]
            )
            assert (
                np.diff(risk_curves, axis=0) * (1 if directions[name] == "up" else -1) >= 0
            ).all()


def test_evaluation_report_and_audit_include_ranking_metrics(caplog):
    new_data = make_loans(5000, 1)
    new_data.to_csv("new.csv", index=False)
    caplog.set_level("INFO", "rulemill")
    export_steps = [
        {"stage": "export", "format": format_name, "to": f"r.{format_name}", "id": format_name}
        for format_name in ("html", "markdown")
    ]
    recipe = build_recipe(
        make_decide_step(budget=0.1), {"stage": "evaluate", "test": "new.csv"}, *export_steps
    )
    rules = run(recipe, data=make_loans(), out=".")["evaluate"]
    note, is_positive = rules.notes["evaluation"]["ranking"], (new_data.y == "bad").to_numpy()
    flagged = rules.predict(new_data) == "bad"
    assert note["auc"] == pytest.approx(
        roc_auc_score(is_positive, get_positive_probabilities(rules, new_data))
    )
    metric_masks = {
        "flagged": flagged,
        "recall": flagged[is_positive],
        "precision": is_positive[flagged],
    }
    audit = rules.audit(new_data)
    for name, mask in metric_masks.items():
        low, high = note[name]["interval"]
        assert low < note[name]["share"] == pytest.approx(mask.mean())
        assert high - low == pytest.approx(3.92 * mask.std() / len(mask) ** 0.5, rel=0.1)
        assert audit.results[name] == pytest.approx(mask.mean())
    assert note["caught_in_top_tenth"] == pytest.approx(note["recall"]["share"], abs=0.04)
    assert sum(
        calibration_bin["share"] * calibration_bin["actual"]
        for calibration_bin in note["calibration"]
    ) == pytest.approx(is_positive.mean())
    assert "AUC on unseen rows" in caplog.text
    assert "Accuracy on unseen" not in caplog.text
    assert "Share flagged" in str(audit)
    page, text = Path("r.html").read_text("utf-8"), Path("r.markdown").read_text("utf-8")
    assert page.index('id="rule-1"') < page.index("<polyline") < page.index("Calibration")
    assert "Riskiest rows" in text


def test_budget_is_fraction_of_total_weight():
    frame = make_loans(8000)
    undersampled = frame[(frame.y == "bad") | (np.arange(8000) % 5 == 0)]
    sample = undersampled.assign(w=np.where(undersampled.y == "bad", 1.0, 5.0))
    rules = learn_rules(sample, make_decide_step(budget=0.1), load={"weight": "w"})
    assert 0.08 < np.mean(rules.predict(make_loans(20_000, 99)) == "bad") < 0.115


def test_distributed_list_equals_local_list(address):
    frame = make_loans(1500)
    extra_steps = (
        {"stage": "evaluate", "folds": 2},
        {"stage": "export", "format": "json", "to": "m.json"},
    )
    recipe = build_recipe(make_decide_step(recall=0.7), *extra_steps, load={"positive": "bad"})
    dask_results = run(
        recipe, data=to_dask_frame(split_frame(frame, (0, 400, 900, 1500))), scheduler=address
    )
    assert_same_model(run(recipe, data=frame), dask_results)


def test_estimator_accepts_positive_class_budget_and_directions():
    frame = make_loans()
    X, y = frame.drop(columns="y"), (frame.y == "bad").astype(int)
    model = RuleClassifier(budget=0.1, columns={"rate": {"direction": "up"}}, effort=0.3).fit(X, y)
    assert 0.08 < model.predict(X).mean() <= 0.1
    assert RuleClassifier(positive=0, effort=0.1).fit(X, y).rules_.positive == "0"
    assert not RuleClassifier(form="list", effort=0.1).fit(X, y).rules_.falling
    with pytest.raises(RulemillError, match="fit on `y == 'D'`"):
        RuleClassifier(positive="D").fit(X, frame.grade)


def test_learn_accepts_positive_and_budget_flags(cli, tmp_path):
    make_loans(1500).to_csv(tmp_path / "loans.csv", index=False)
    process = cli("learn", "loans.csv", "--target", "y", "--positive", "bad", "--budget", "10%")
    assert process.returncode == 0, process.stderr
    assert 'Answer "bad" at rule' in process.stdout
    assert "with a recall of" in process.stderr
    process = cli("learn", "loans.csv", "--target", "y", "--budget", "10%", "--recall", "0.5")
    assert (process.returncode, "not both" in process.stderr) == (2, True)


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ([], {"load": {"positive": "bda"}}, 'not a class. Did you mean "bad"'),
        ([make_decide_step(budget=5)], {}, "fraction above 0 and up to 1"),
        ([make_decide_step(recall="0%")], {}, "fraction above 0 and up to 1"),
        ([make_decide_step(budget=0.1, recall=0.5)], {}, "either `budget` or `recall`"),
        ([make_decide_step(budget=0.1, costs={})], {}, "either `costs` or `budget`"),
        ([], {"load": {"columns": {"grade": {"direction": "up"}}}}, '"grade".*`direction`'),
        ([], {"load": {"columns": {"grade": {"kind": "category", "direction": "up"}}}}, "ordinal"),
        ([], {"load": {"columns": {"rate": {"direction": "up"}}}, "falling": False}, "`falling`"),
        ([], {"load": {"target": "grade"}, "falling": True}, "needs a positive class"),
    ],
)
def test_invalid_options_are_rejected(more, options, message):
    with pytest.raises(RulemillError, match=message):
        learn_rules(make_loans(300), *more, **options)


def test_tree_rejects_monotonic_constraint():
    load_step = {"stage": "load", "target": "y", "columns": {"rate": {"direction": "up"}}}
    steps = [load_step, {"stage": "split-criterion"}, {"stage": "leaf-probability"}]
    with pytest.raises(RulemillError, match="`falling`"):
        run({"steps": steps}, data=make_loans(300))


CONSTRAINED_LOAD_STEP = {"stage": "load", "target": "y", "columns": {"rate": {"direction": "up"}}}
TREE_STEPS = [{"stage": "split-criterion", "max_depth": 3}, {"stage": "leaf-probability"}]
FALLING_STEP = {"stage": "condense", "falling": True, "effort": 0.1}


def test_intermediate_tree_of_constrained_list_cannot_be_exported():
    steps = [
        CONSTRAINED_LOAD_STEP,
        *TREE_STEPS,
        {"stage": "export", "to": "tree.txt"},
        FALLING_STEP,
    ]
    with pytest.raises(RulemillError, match="direction"):
        run({"steps": steps}, data=make_loans())


@pytest.mark.parametrize("reads, makes", [("rate", "rate"), ("rate", "new"), ("noise", "rate")])
def test_transform_cannot_bypass_monotonic_constraint(reads, makes):
    class Negate(Transform):
        name = "negate"

        def apply(self, frame, state):
            return pd.DataFrame({makes: -frame[reads]})

    with pytest.raises(RulemillError, match='"rate", whose `direction`'):
        run(
            {"steps": [CONSTRAINED_LOAD_STEP, Negate, *TREE_STEPS, FALLING_STEP]}, data=make_loans()
        )


@pytest.mark.parametrize("weight", [1, 8])
def test_weighted_mean_risk_equals_base_rate_with_oversampling(weight):
    frame = make_loans(2000).assign(w=lambda rows: np.where(rows.y == "bad", 1, weight))
    rules = learn_rules(frame, load={"weight": "w"})
    rate = np.average(frame.y == "bad", weights=frame.w)
    assert np.average(get_positive_probabilities(rules, frame), weights=frame.w) == pytest.approx(
        rate, rel=0.05
    )
    assert get_positive_probabilities(rules)[0] > 2 * rate


def test_compare_ranks_falling_lists_by_auc():
    steps = [
        {"stage": "load", "target": "y"},
        *TREE_STEPS,
        FALLING_STEP,
        {"stage": "compare", "folds": 2},
    ]
    results = run(
        {"matrix": {"condense.falling": [True, False]}, "steps": steps}, data=make_loans()
    )
    assert results["compare"].notes["comparison"]["metric"] == "auc"


def test_recall_target_is_not_described_as_cost():
    text = str(learn_rules(make_loans(), make_decide_step(recall=0.8), falling=False))
    assert "by recall" in text and "by cost" not in text
