"""Test audits and recounts of classification rules on new data, including edited models."""

import json
import re
import shlex
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.model.evaluation.prediction import apply_rules
from rulemill.pipeline import run
from rulemill.pipeline.auditing import audit_file, audit_page
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.learning import learn as learn_file
from rulemill.plugins.criteria.cpadt import Cpadt
from rulemill.stages.export.sql.query import Sql

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_sample(seed, row_count=2000, young_bad_rate=0.6, age_limit=80):
    rng = np.random.default_rng(seed)
    age, home = rng.integers(18, age_limit, row_count), rng.choice(["own", "rent"], row_count)
    probability = np.where(age <= 32, young_bad_rate, np.where(home == "rent", 0.3, 0.1))
    y = np.where(rng.random(row_count) < probability, "bad", "good")
    return pd.DataFrame({"age": age, "home": home, "y": y})


def learn_rules(data, *extra_steps, **load_options):
    steps = [
        {"stage": "load", "target": "y"} | load_options,
        {"stage": "split-criterion", "max_depth": 2, "min_leaf": 200},
        {"stage": "leaf-probability"},
        *extra_steps,
        {"stage": "export", "format": "json", "to": "model.json"},
    ]
    return run({"steps": steps}, data=data, out=".")["export"]


@pytest.fixture
def rules():
    return learn_rules(make_sample(0), {"stage": "evaluate"})


def edit_model_file(edit):
    document = json.loads(Path("model.json").read_text("utf-8"))
    edit(document["rules"])
    Path("model.json").write_text(json.dumps(document), "utf-8")
    return RuleSet.load("model.json")


def find_young_rule_numbers(rules):
    return set((apply_rules(rules, make_sample(1).query("age <= 30")).matches.rule + 1).tolist())


def test_audit_flags_no_drift_on_same_distribution(rules):
    sample_sizes = [30, 300, 3000] * 10
    assert [
        seed
        for seed, row_count in enumerate(sample_sizes, 1)
        if rules.audit(make_sample(seed, row_count)).shifts
    ] == []
    assert "No shift is beyond chance." in str(rules.audit(make_sample(1)))


def test_audit_attributes_injected_rate_change_to_affected_rules(rules):
    audit = rules.audit(make_sample(1, young_bad_rate=0.3))
    assert {shift.rule for shift in audit.shifts} - {None} == find_young_rule_numbers(rules)
    assert all(shift.label for shift in audit.shifts)
    assert re.search(r"\d% → [\d.]+% \*", str(audit))
    assert 'class="caution">Shifts beyond chance' in audit_page(audit)


def test_audit_without_target_reports_only_coverage(rules):
    audit = rules.audit(make_sample(1, age_limit=50).drop(columns="y"))
    assert find_young_rule_numbers(rules) <= {shift.rule for shift in audit.shifts}
    assert not any(shift.label for shift in audit.comparisons)
    assert "Rate of" not in str(audit)
    with pytest.raises(RulemillError, match='a recount needs rows with a value for the target "y"'):
        audit.recount_rules()


def test_audit_on_training_data_reproduces_model_statistics(rules):
    pairs = [(shift.then, shift.now) for shift in rules.audit(make_sample(0)).comparisons]
    assert all(
        baseline == current or baseline == pytest.approx(current) for baseline, current in pairs
    )
    assert rules.recount(make_sample(0)).rules[:-1] == rules.rules[:-1]


def test_audit_lists_unseen_values_missing_values_and_classes(rules):
    data = make_sample(1).astype(object)
    data.loc[:2, "home"], data.loc[:4, "age"] = "<boat>", None
    data.loc[10:11, "y"], data.loc[12, "y"] = "ugly", None
    audit = rules.audit(data)
    assert audit.unseen_values == {"home": {"<boat>": 3}, "age": {"": 5}}
    assert re.search(r'y +"ugly" +2 +a new class', str(audit))
    assert "<boat>" not in audit_page(audit)
    assert audit.labelled_row_counts.sum() == 1999
    assert audit.recount_rules().classes == ("bad", "good", "ugly")


def test_recount_reuses_training_count_and_weight_columns():
    data = make_sample(0).assign(n=2, w=lambda frame: 1 + frame.age % 3)
    rules = learn_rules(data, count="n", weight="w")
    recounted = rules.recount(data).recount(data)
    assert recounted.weighted
    for old_rule, new_rule in zip(rules.rules[:-1], recounted.rules, strict=False):
        assert (*new_rule.counts, new_rule.rows) == pytest.approx((*old_rule.counts, old_rule.rows))


def test_edited_model_applies_edits_and_hides_stale_statistics(rules, caplog):
    added_rule = {"prediction": "good", "conditions": [{"column": "age", "op": "<=", "value": 20}]}
    edited, data = edit_model_file(lambda rules: rules.insert(0, added_rule)), make_sample(1)
    command = "rulemill audit model.json DATA --recount model.json"
    assert list(edited.predict(data)) == list(np.where(data.age <= 20, "good", rules.predict(data)))
    assert command in str(edited)
    assert "%" not in str(edited)
    assert list(edited.to_frame()) == ["rule", "conditions", "prediction"]
    assert "evaluation" not in edited.notes
    assert {shift.then for shift in edited.audit(data).comparisons} == {None}
    with pytest.raises(RulemillError, match=command):
        edited.predict_proba(data)
    for format in ("markdown", "html", "svg", "python", "sql", "dmn", "csv", "json"):
        with pytest.raises(RulemillError, match=command):
            export_file(Path("model.json"), {"format": format}, (), None)
    export_file(Path("model.json"), {}, (), Path("rules.txt"))
    assert Path("rules.txt").read_text("utf-8") == f"{edited}\n"
    data.to_csv("new.csv", index=False)
    predict_file(Path("model.json"), Path("new.csv"), Path("p.csv"))
    assert list(pd.read_csv("p.csv")) == ["age", "home", "y", "prediction", "rule"]
    assert command in caplog.text
    edited.save("again.json")
    assert RuleSet.load("again.json").stale


def test_recount_preserves_edits_and_refreshes_statistics(rules):
    def replace_rules(rules):
        condition = {"column": "age", "op": "<=", "value": 30}
        rules[:-1] = [rules[0] | {"conditions": [condition], "prediction": "good"}]

    edit_model_file(replace_rules)
    data = make_sample(1)
    data.to_csv("new.csv", index=False)
    audit_file(Path("model.json"), Path("new.csv"), Path("a.html"), Path("model.json"))
    recounted, young_labels = RuleSet.load("model.json"), data.y[data.age <= 30]
    bad_count = (young_labels == "bad").sum()
    assert not recounted.stale
    assert "evaluation" not in recounted.notes
    assert recounted.rules[0].prediction == "good"
    assert recounted.rules[0].counts == (bad_count, len(young_labels) - bad_count)
    # The probability is shrunk slightly towards the overall rate.
    bad_rate = bad_count / len(young_labels)
    standard_error = np.sqrt(bad_rate * (1 - bad_rate) / len(young_labels))
    assert (
        0.25 * standard_error
        < bad_rate - recounted.rules[0].probabilities[0]
        < 1.5 * standard_error
    )
    assert "kept as written" in str(recounted)
    for format in ("markdown", "html", "svg", "python", "sql", "dmn", "csv"):
        export_file(Path("model.json"), {"format": format}, (), Path("exported"))
    with pytest.raises(RulemillError, match="is an input"):
        audit_file(Path("model.json"), Path("new.csv"), Path("model.json"))


def test_edited_predictions_apply_to_probabilistic_rows():
    learn_rules(make_sample(0), columns={"home": "weighted"})
    edited = edit_model_file(lambda rules: [rule.update(prediction="bad") for rule in rules])
    row, namespace = {"age": 60, "home": "own:1, rent:2"}, {}
    recounted = edited.recount(make_sample(0))
    recounted.save("fresh.json")
    export_file(Path("fresh.json"), {"format": "python"}, (), Path("fresh.py"))
    exec(Path("fresh.py").read_text("utf-8"), namespace)
    assert [*edited.predict([row]), *recounted.predict([row]), namespace["predict"](row)] == [
        "bad"
    ] * 3


def test_costs_page_commands_produce_documented_output(cli, recipes):
    page = (ROOT / "docs/costs.md").read_text("utf-8")
    Path("recipes").symlink_to(recipes)
    commands = re.findall(r"^\$ (.*)\n((?:[^$`].*\n|\n)*)", page, re.MULTILINE)
    assert len(commands) == 5
    for line, expected_output in commands:
        program, *args = shlex.split(line)
        if program == "sed":
            _, old, new, _ = args[1].split("/")
            text = Path(args[2]).read_text("utf-8")
            assert old in text
            Path(args[2]).write_text(text.replace(old, new), "utf-8")
        else:
            process = cli(*args)
            assert process.returncode == 0, process.stderr
            assert expected_output in process.stdout
    rules, data = RuleSet.load("out/model.json"), pd.read_csv("recipes/data/credit_g.csv")
    assert len(rules) <= 6
    database = sqlite3.connect(":memory:")
    data.to_sql("data", database, index=False)
    sql_output = pd.read_sql(Path("out/credit.sql").read_text("utf-8"), database)
    assert list(sql_output.prediction) == list(rules.predict(data))


def test_credit_recipe_mean_cost_is_at_most_058_over_five_seeds(recipes):
    def compute_cost(seed):
        rules = run(recipes / "credit_costs.yaml", set={"evaluate.seed": seed})["evaluate"]
        return rules.notes["evaluation"]["cost"]["per_row"]

    assert np.mean([compute_cost(seed) for seed in range(5)]) <= 0.58


def test_learn_mean_cost_is_at_most_060_over_five_seeds(recipes):
    def compute_cost(seed):
        options = {"settings": [f"evaluate.seed={seed}"], "costs": ["bad:good=5"]}
        rules = learn_file(recipes / "data/credit_g.csv", "class", **options)["evaluate"]
        return rules.notes["evaluation"]["cost"]["per_row"]

    assert np.mean([compute_cost(seed) for seed in range(5)]) <= 0.60


DECIDE_STEP = {"stage": "decide", "costs": {"bad": {"good": 5}}}


def render_report(rules):
    rules.save("fresh.json")
    export_file(Path("fresh.json"), {"format": "html"}, (), Path("report.html"))
    return Path("report.html").read_text("utf-8")


def test_audit_ignores_evaluation_that_precedes_decide():
    evaluated_before = str(
        learn_rules(make_sample(0), {"stage": "evaluate"}, DECIDE_STEP).audit(make_sample(1))
    )
    assert re.search("Accuracy +– →", evaluated_before)
    assert "The evaluation came before" in evaluated_before
    evaluated_after = str(
        learn_rules(make_sample(0), DECIDE_STEP, {"stage": "evaluate"}).audit(make_sample(1))
    )
    assert re.search(r"Accuracy +[\d.]+% →", evaluated_after)


def test_recount_warns_about_misspelled_label(rules, caplog):
    rules.recount(make_sample(1))
    assert "neither training" not in caplog.text
    assert "No row reaches" not in caplog.text
    condition = {"column": "home", "op": "in", "values": ["rnet"]}
    edited = edit_model_file(
        lambda rules: rules.insert(0, {"prediction": "bad", "conditions": [condition]})
    )
    edited.audit(make_sample(1).replace("rent", "rnet"))
    assert "neither training" not in caplog.text
    edited.recount(make_sample(1))
    assert '"rnet", which neither training nor this data has. Did you mean "rent"?' in caplog.text
    assert "No row reaches rule 1." in caplog.text


@pytest.mark.parametrize("decide", [DECIDE_STEP, {"stage": "decide", "losses": {}}])
def test_manual_predictions_are_not_attributed_to_costs(decide):
    learn_rules(make_sample(0), decide)
    edited = edit_model_file(lambda rules: [rule.update(prediction="good") for rule in rules])
    recounted = edited.recount(make_sample(1))
    for text in (
        str(recounted),
        render_report(recounted),
        *(str(model.audit(make_sample(2))) for model in (edited, recounted)),
    ):
        assert "outcomes are as written" in text
        assert "chosen by cost" not in text


def test_recounted_report_names_data_source(rules):
    make_sample(1).to_csv("new.csv", index=False)
    text = render_report(rules.recount("new.csv"))
    assert "recounted on 2,000 rows of new.csv" in text
    assert "rulemill audit" in text
    assert "training rows" not in text
    assert "evaluate step" not in text


def test_unexported_rules_retain_count_column():
    frame = pd.DataFrame({"x": [*"aabb"], "y": [*"pqpq"], "rule": [90, 10, 10, 90]})
    steps = [{"stage": "load", "target": "y", "count": "rule"}, {"stage": "split-criterion"}]
    rules = run({"steps": [*steps, {"stage": "leaf-probability"}]}, data=frame)["leaf-probability"]
    assert [rule.counts for rule in rules.recount(frame).rules[:2]] == [(90, 10), (10, 90)]
    assert '"rule_2"' in Sql().render(rules)


def test_run_metadata_serializes_object_options():
    tree_step = {"stage": "split-criterion", "criterion": Cpadt(mu=0.1), "max_depth": np.int64(2)}
    steps = [{"stage": "load", "target": "y"}, tree_step, {"stage": "leaf-probability"}]
    frame = pd.DataFrame({"x": [*"aabb"], "y": [*"ppqq"]})
    rules = run({"steps": [*steps, {"stage": "export"}]}, data=frame)["export"]
    recorded = rules.notes["run"]["steps"][1]["options"]
    assert recorded == {"criterion": {"name": "cpadt", "mu": 0.1}, "max_depth": 2}
