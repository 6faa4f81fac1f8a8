"""Test a task that is defined in one file outside the package: the example in docs/plugins.md."""

import json
import re
from pathlib import Path

import engines
import numpy as np
import pandas as pd
import pytest
from engine_assertions import assert_sql_matches
from partitions import split_frame, to_dask_frame
from python_exports import import_python_export

from rulemill.model import RulemillError, RuleSet
from rulemill.model.reporting.palette import create_palette
from rulemill.pipeline import run
from rulemill.plugins import Task
from rulemill.stages.export.report.cards import build_rule_cards

PLUGINS_PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text(encoding="utf-8")
[RATE_SOURCE] = re.findall(r"(?s)```python\n(# rate\.py\n.*?)```", PLUGINS_PAGE)
RATE_OPTION = {"name": "rate", "exposure": "years"}
TREE_STEPS = [
    {"stage": "split-criterion", "test_splits": True},
    {"stage": "prune-by-error"},
    {"stage": "leaf-probability"},
]
RISKY_REGIONS = ["b", "e"]


def compute_true_rates(frame):
    return 0.2 * np.where(frame.age <= 30, 3, 1) * np.where(frame.region.isin(RISKY_REGIONS), 2, 1)


def make_policies(row_count=6000, seed=0):
    """Riskier policies have less exposure, so every segment has the same mean claim count."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 60, row_count),
            "region": rng.choice(list("abcdef"), row_count),
            "noise": rng.normal(size=row_count).round(3),
        }
    )
    frame["years"] = (rng.uniform(0.2, 1, row_count) / compute_true_rates(frame)).round(3)
    frame["claims"] = rng.poisson(frame.years * compute_true_rates(frame))
    return frame


@pytest.fixture
def plugin_path(tmp_path):
    (tmp_path / "rate.py").write_text(RATE_SOURCE, encoding="utf-8")
    return tmp_path / "rate.py"


def learn_rules(plugin_path, data, steps=TREE_STEPS, run_options={}, **load_options):  # noqa: B006
    load = {"stage": "load", "target": "claims", "task": RATE_OPTION} | load_options
    recipe = {"plugins": [str(plugin_path)], "steps": [load, *steps]}
    return list(run(recipe, data=data, **run_options).values())[-1]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_task_learns_rates_that_the_target_alone_does_not_show(plugin_path, is_weighted):
    frame = make_policies()
    weights = {"w": np.random.default_rng(1).uniform(0.5, 1.5, len(frame))} if is_weighted else {}
    rules = learn_rules(plugin_path, frame.assign(**weights), weight=next(iter(weights), None))
    assert [column.name for column in rules.tested] == ["age", "region"]
    assert len(rules) == 5
    new_rows = make_policies(500, seed=1).drop(columns=["years", "claims"])
    assert rules.predict(new_rows) == pytest.approx(compute_true_rates(new_rows), rel=0.15)


class Mean(Task):
    name = "mean"

    def compute_terms(self, targets, roles):
        return targets, np.ones(len(targets)), targets**2

    def compute_node_loss(self, sums):
        return sums[..., 2] - sums[..., 0] ** 2 / sums[..., 1]


def learn_mean(frame):
    load = {"stage": "load", "target": "claims", "task": Mean()}
    return list(run({"steps": [load, *TREE_STEPS]}, data=frame).values())[-1]


@pytest.mark.parametrize("transform", [lambda z: np.exp(1.5 * z), lambda z: 1.0 * (z > 1.9)])
def test_skewed_noise_gives_no_rule(transform):
    rule_counts = []
    for seed in range(10):
        noise = transform(np.random.default_rng([seed, 1]).normal(size=2000))
        rule_counts.append(len(learn_mean(make_policies(2000, seed).assign(claims=noise))))
    assert rule_counts == [1] * 10


def test_rounding_keeps_close_predictions_apart():
    frame = make_policies(500)
    rules = learn_mean(
        frame.assign(
            claims=1000 + 2 * (frame.age > 40) + np.random.default_rng(1).normal(0, 0.1, 500)
        )
    )
    assert [rule.prediction for rule in rules.conditional_rules] == pytest.approx(
        [1000, 1002], abs=0.05
    )


def test_audit_tests_the_output_rather_than_the_mean_target(plugin_path):
    rules, frame = learn_rules(plugin_path, make_policies()), make_policies(seed=1)
    assert rules.audit(frame).shifts == []
    audit = rules.audit(frame.assign(years=frame.years * np.where(frame.age <= 30, 2, 1)))
    shifted = [shift for shift in audit.shifts if shift.rule]
    assert [shift.now / shift.then for shift in shifted] == pytest.approx([0.5, 0.5], rel=0.2)
    assert "Output of rate" in str(audit)


def test_text_names_the_task_and_reads_back(plugin_path):
    frame = make_policies()
    rules = learn_rules(plugin_path, frame)
    assert str(rules).startswith('# Each prediction is that of the task "rate" (exposure "years")')
    assert "on average" not in str(rules)
    assert (
        RuleSet.parse(str(rules), frame, like=rules).predict(frame).tolist()
        == rules.predict(frame).tolist()
    )


def test_node_sums_equal_those_of_the_node_rows(plugin_path):
    frame = make_policies()
    tree = learn_rules(plugin_path, frame, [{"stage": "split-criterion", "max_depth": 4}])
    expected = frame.groupby(tree.route(frame))[["claims", "years"]].sum()
    assert len(expected) == tree.is_leaf.sum() > 4
    assert tree.statistics[expected.index, 3:5] == pytest.approx(expected.to_numpy())


def test_evaluation_and_audit_compare_expected_with_actual_targets(plugin_path, tmp_path):
    test_frame = make_policies(2000, seed=1)
    test_frame.to_csv(tmp_path / "test.csv", index=False)
    steps = [*TREE_STEPS, {"stage": "evaluate", "test": str(tmp_path / "test.csv")}]
    rules = learn_rules(plugin_path, make_policies(), steps)
    errors = rules.predict(test_frame) * test_frame.years - test_frame.claims
    assert rules.notes["evaluation"]["mae"] == pytest.approx(errors.abs().mean())
    assert rules.audit(test_frame).results["mae"] == pytest.approx(errors.abs().mean())
    with pytest.raises(RulemillError, match='no column "years"'):
        rules.audit(test_frame.drop(columns="years"))


def test_saved_model_names_its_task_and_needs_the_plugin(plugin_path, tmp_path):
    frame, path = make_policies(), tmp_path / "model.json"
    rules = learn_rules(plugin_path, frame)
    rules.save(path)
    assert json.loads(path.read_text(encoding="utf-8"))["task"] == RATE_OPTION
    loaded = RuleSet.load(path, plugins=[plugin_path])
    assert loaded.to_json() == rules.to_json() and not loaded.stale
    assert loaded.predict(frame).tolist() == rules.predict(frame).tolist()
    path.write_text(rules.to_json().replace('"exposure": "years"', '"exposure": "age"', 1), "utf-8")
    assert RuleSet.load(path, plugins=[plugin_path]).stale
    with pytest.raises(RulemillError, match=r'model\.json: its rules need the task "rate"'):
        RuleSet.load(path)


def test_python_and_sql_exports_predict_the_same(plugin_path):
    rules = learn_rules(plugin_path, make_policies())
    rows = make_policies(200, seed=1)[["age", "region", "noise"]].to_dict("records")
    module = import_python_export(rules)
    assert list(map(module.predict, rows)) == rules.predict(rows).tolist()
    with engines.sqlite() as database:
        assert_sql_matches(database, rules, rows)


def test_report_compares_predictions_with_the_overall_prediction(plugin_path):
    rules = learn_rules(plugin_path, make_policies())
    palette, overall = create_palette(rules), rules.default_rule.prediction
    lower, higher = palette.legend[f"below {overall}"], palette.legend[f"above {overall}"]
    ascending = sorted(rules.conditional_rules, key=lambda rule: rule.prediction)
    assert list(map(palette.get_rule_colour, ascending)) == [lower, higher, higher, higher]
    assert {card.interval for card in build_rule_cards(palette)} == {""}


def test_recipe_file_cross_validates_and_writes_reports(plugin_path, tmp_path, cli):
    make_policies().to_csv(tmp_path / "policies.csv", index=False)
    [recipe] = re.findall(r"(?s)```yaml\n(plugins: \[rate\.py\]\n.*?)```", PLUGINS_PAGE)
    exports = [f"  - {{stage: export, id: {kind}, to: a.{kind}}}\n" for kind in ("html", "json")]
    (tmp_path / "recipe.yaml").write_text(recipe + "".join(exports), encoding="utf-8")
    result = cli("run", "recipe.yaml", "--out", ".")
    assert result.returncode == 0, result.stderr
    evaluation = json.loads((tmp_path / "a.json").read_text("utf-8"))["notes"]["evaluation"]
    assert evaluation["method"] == "cross-validation" and evaluation["r2"] > 0.05
    result = cli("predict", "a.json", "policies.csv", "--plugin", "rate.py")
    assert result.returncode == 0 and result.stdout.count("\n") == 6001


@pytest.mark.slow
def test_task_gives_the_same_rules_on_dask(plugin_path, address):
    frame = make_policies()
    partitions, options = (
        to_dask_frame(split_frame(frame, (0, 1000, 1000, 3500, 6000))),
        {"scheduler": address},
    )
    distributed = learn_rules(plugin_path, partitions, run_options=options)
    assert str(distributed) == str(learn_rules(plugin_path, frame))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": [*TREE_STEPS, {"stage": "condense"}]}, 'condense cannot learn the task "rate"'),
        ({"task": {"name": "rate", "exposure": "yeras"}}, 'no column "yeras"'),
        ({"task": {"name": "rate", "exposure": "claims"}}, "role columns is the target"),
        ({"task": {"name": "rat"}}, 'unknown task "rat"'),
        ({"columns": {"claims": "category"}}, 'the task "rate" does not suit "claims"'),
    ],
)
def test_invalid_recipe_names_the_cause(plugin_path, changes, message):
    with pytest.raises(RulemillError, match=message):
        learn_rules(plugin_path, make_policies(200), **changes)


def test_missing_role_value_names_its_row(plugin_path):
    frame = make_policies(200)
    frame.loc[7, "years"] = np.nan
    with pytest.raises(RulemillError, match=r'row 8.*"years".*finite number'):
        learn_rules(plugin_path, frame)


@pytest.mark.parametrize(
    ("correct", "faulty", "message"),
    [
        ("return targets, ", "return targets[1:], ", r"rate\.py:\d+: "),
        ("return 2 * (", "return float('nan') * (", "`compute_node_loss` .* is not finite"),
        ("return 2 * (", "return 2 // 0 * (", r"rate\.py:\d+: .* raised ZeroDivisionError"),
    ],
)
def test_faulty_task_is_reported_with_its_file(plugin_path, correct, faulty, message):
    plugin_path.write_text(RATE_SOURCE.replace(correct, faulty), encoding="utf-8")
    with pytest.raises(RulemillError, match=message):
        learn_rules(plugin_path, make_policies(200))


@pytest.mark.parametrize(("task", "classes"), [("regression", ()), ("classification", ("0", "1"))])
def test_built_in_task_sets_the_kind_of_its_target(plugin_path, task, classes):
    frame = make_policies(200).assign(claims=lambda rows: rows.claims.clip(0, 1))
    assert learn_rules(plugin_path, frame, task=task).classes == classes
