"""Test the prediction bounds of additive regression models.

The SQL and DMN exports are covered by test_same_answers.
"""

import json
import math
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from partitions import to_dask_frame
from python_exports import import_python_export
from rulesets import generate_points_model, to_regression_model
from text_exports import LIST_MODEL, parse_csv_export, render_template

from rulemill.model import Condition, RulemillError, RuleSet
from rulemill.model.evaluation.regression_rules import find_target_bounds
from rulemill.model.rules.rule import UNBOUNDED, Bounds
from rulemill.pipeline import RuleRegressor, run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.plugins.forms.additive_regression import AdditiveRegression, build_additive_regression
from rulemill.stages.export.formats.html import Html
from rulemill.stages.export.formats.markdown import Markdown
from rulemill.stages.export.formats.svg import Svg
from rulemill.stages.export.formats.template import Template

BOUND_SENTENCE = "A total below 0 counts as 0."
UNBOUNDED_TEXT = "Start from 50.\nIF a is 1 THEN -40\nIF b is 1 THEN -30\nIF c is 1 THEN +25\n"
BOUNDED_TEXT = f"{UNBOUNDED_TEXT}{BOUND_SENTENCE}\n"
GRID = pd.DataFrame(product([0, 1], repeat=3), columns=list("abc"))
TOTALS = (50 - 40 * GRID.a - 30 * GRID.b + 25 * GRID.c).to_numpy()
DATA = pd.concat([GRID.assign(y=TOTALS.clip(0))] * 10, ignore_index=True)
NUMERIC_TARGET = {"y": "number"}


def parse_rules(text, data=DATA):
    return RuleSet.parse(text, data, "y", columns=NUMERIC_TARGET)


def load_table(data, **options):
    load_step = {"stage": "load", "target": "y", "columns": NUMERIC_TARGET} | options
    return run({"steps": [load_step]}, data=data)["load"]


def generate_prices(sign=1):
    """Return a target that is a product of five factors.

    An additive model underestimates it where all the factors are low.
    """
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.integers(0, 2, (2000, 5)), columns=list("abcde"))
    prices = 3.0 ** features.sum(axis=1) * rng.uniform(0.9, 1.1, len(features))
    return features.assign(y=sign * prices)


LEARNING_STEPS = [
    {"stage": "load", "target": "y", "cap_extremes": False},
    {"stage": "split-criterion", "max_depth": 1},
    {"stage": "leaf-probability"},
    {"stage": "points", "max_conditions": 1},
]


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([0, 1, 2, 3], Bounds(lower=0)),
        ([0, -1, -2, -3], Bounds(upper=0)),
        ([-0.001, 1, 2, 3], UNBOUNDED),
    ],
)
def test_bounds_follow_the_signs_of_the_target(targets, expected):
    assert find_target_bounds(load_table(GRID.assign(y=targets * 2))) == expected


def test_zero_weight_row_does_not_remove_bound():
    data = GRID.assign(y=range(-1, 7), w=[0, *[1.5] * 7])
    assert find_target_bounds(load_table(data, weight="w")) == Bounds(lower=0)


@pytest.mark.parametrize(("sign", "side"), [(1, "below"), (-1, "above")])
def test_learned_predictions_keep_the_sign_of_the_target(sign, side):
    data = generate_prices(sign)
    rules = run({"steps": LEARNING_STEPS}, data=data)["points"]
    assert (sign * replace(rules, form=AdditiveRegression()).predict(data)).min() < 0
    assert (sign * rules.predict(data)).min() == 0
    assert str(rules).endswith(f"\nA total {side} 0 counts as 0.")
    assert parse_rules(str(rules), data).form == rules.form


@pytest.mark.parametrize(
    ("conditions", "points", "expected"),
    [
        ([("a", "=", 1.0), ("b", "=", 1.0)], [-30, -21], Bounds(lower=0)),
        ([("a", "=", 1.0), ("b", "=", 1.0)], [-30, -20], UNBOUNDED),
        ([("a", "=", 1.0), ("a", "=", 0.0)], [-30, -30], UNBOUNDED),
    ],
)
def test_unreachable_bound_is_omitted(conditions, points, expected):
    table = load_table(DATA)
    template = RuleSet(table.columns, table.target, (), ())
    rules = build_additive_regression(
        template, [(Condition(*arguments),) for arguments in conditions], points, 50, table
    )
    assert rules.form.bounds == expected
    assert (BOUND_SENTENCE in str(rules)) == (expected != UNBOUNDED)


@pytest.mark.parametrize("seed", range(10))
def test_total_range_contains_every_total(seed):
    rules = generate_points_model(seed)
    min_total, max_total = rules.matcher.compute_total_range()
    totals = rules.matcher.list_possible_totals()
    assert min_total <= totals[0] <= totals[-1] <= max_total


@pytest.mark.parametrize(
    ("sentences", "lower", "upper"),
    [
        ("", -math.inf, math.inf),
        (BOUND_SENTENCE, 0, math.inf),
        ("a  TOTAL above $1,000.5 counts as 1000.5  # policy", -math.inf, 1000.5),
        ("A total below -2.5 counts as -2.5.\nA total above 60 counts as 60.", -2.5, 60),
        (f"The total is the predicted y. {BOUND_SENTENCE} A total above 60 counts as 60.", 0, 60),
    ],
)
def test_user_defined_bounds_apply_and_round_trip(sentences, lower, upper):
    rules = parse_rules(UNBOUNDED_TEXT + sentences)
    assert rules.predict(GRID).tolist() == TOTALS.clip(lower, upper).tolist()
    assert parse_rules(str(rules)).form == rules.form == AdditiveRegression(Bounds(lower, upper))


def test_parse_does_not_inherit_bound_from_like_argument():
    assert (
        RuleSet.parse(UNBOUNDED_TEXT, DATA, like=parse_rules(BOUNDED_TEXT)).form.bounds == UNBOUNDED
    )


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (
            f"{UNBOUNDED_TEXT}A total below 0 is 0.",
            5,
            "expected a sentence such as `A total below 0",
        ),
        (f"{UNBOUNDED_TEXT}A total below 0 counts as 1.", 5, "write `counts as 0`"),
        (
            f"{UNBOUNDED_TEXT}A total below zero counts as 0.",
            5,
            'expected a number, but found "zero"',
        ),
        (BOUNDED_TEXT + BOUND_SENTENCE, 6, "line 5 has set the lower bound already"),
        (f"{BOUNDED_TEXT}A total above -1 counts as -1.", 6, "must not exceed the upper bound"),
        (f"IF a is 1 THEN 5\nELSE 6\n{BOUND_SENTENCE}", 3, "these rules are a list"),
    ],
)
def test_invalid_bound_error_names_line(text, line, message):
    with pytest.raises(RulemillError, match=f"the rules:{line}: ") as exc_info:
        parse_rules(text)
    assert message in str(exc_info.value)


def test_model_fingerprint_covers_bounds(tmp_path):
    path = tmp_path / "model.json"
    parse_rules(BOUNDED_TEXT).save(path)
    loaded, document = RuleSet.load(path), json.loads(path.read_text())
    assert (loaded.form.bounds, loaded.stale) == (Bounds(lower=0), None)
    for bounds in ({}, {"upper": 0}, {"lower": 1}):
        path.write_text(json.dumps(document | {"bounds": bounds}))
        edited = RuleSet.load(path)
        assert edited.stale
        assert edited.recount(DATA).form.bounds == Bounds(**bounds)


@pytest.mark.parametrize(
    ("text", "bounds", "message"),
    [
        (BOUNDED_TEXT, {"lower": 2, "upper": 1}, "`lower` must not exceed `upper`"),
        (BOUNDED_TEXT, {"lower": math.nan}, "bounds, lower: "),
        (BOUNDED_TEXT, {"lowr": 0}, 'Did you mean "lower"?'),
        ("IF a is 1 THEN 5 ELSE 6", {"lower": 0}, "need the form points"),
    ],
)
def test_load_rejects_invalid_bounds(tmp_path, text, bounds, message):
    document = json.loads(parse_rules(text).to_json()) | {"bounds": bounds}
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(RulemillError) as exc_info:
        RuleSet.load(tmp_path / "model.json")
    assert message in str(exc_info.value)


def test_format_3_file_predictions_are_unchanged():
    directory = Path(__file__).parents[2] / "format_3"
    rules = RuleSet.load(directory / "bounded_points.json")
    assert not rules.stale
    assert rules.predict(GRID).tolist() == TOTALS.clip(0).tolist()


def test_recount_preserves_bound_on_negative_targets():
    assert parse_rules(BOUNDED_TEXT).recount(DATA.assign(y=DATA.y - 9)).form.bounds == Bounds(
        lower=0
    )


@pytest.mark.parametrize("offset", [0, -500])
def test_start_from_preserves_user_defined_bounds(offset):
    text = f"{BOUNDED_TEXT}A total above 70 counts as 70."
    model = RuleRegressor(start_from=text).fit(DATA[list("abc")], DATA.y + offset)
    assert model.rules_.form.bounds == Bounds(0, 70)


def test_start_from_adds_to_the_unclamped_points():
    """The intercept is refitted, so the bound of the initial rules does not affect the fit."""
    model = RuleRegressor(start_from=BOUNDED_TEXT).fit(DATA[list("abc")], np.tile(TOTALS, 10) + 100)
    assert model.predict(GRID).tolist() == (TOTALS + 100).tolist()


def test_audit_and_evaluation_score_the_clamped_predictions():
    assert parse_rules(UNBOUNDED_TEXT).audit(DATA).results["mae"] == 20 / 8
    assert parse_rules(BOUNDED_TEXT).audit(DATA).results["mae"] == 0
    steps = [
        {"stage": "load", "target": "y", "columns": NUMERIC_TARGET},
        {"stage": "read-rules", "text": BOUNDED_TEXT},
        {"stage": "evaluate", "folds": 2},
    ]
    assert run({"steps": steps}, data=DATA)["evaluate"].notes["evaluation"]["mae"] == 0


def test_explanation_reports_clamping(tmp_path):
    parse_rules(BOUNDED_TEXT).save(tmp_path / "model.json")
    GRID.to_csv(tmp_path / "new.csv", index=False)
    predict_file(tmp_path / "model.json", tmp_path / "new.csv", tmp_path / "p.csv", explained=True)
    output = pd.read_csv(tmp_path / "p.csv")
    assert output.prediction.tolist() == TOTALS.clip(0).tolist()
    assert output.points.tolist() == (TOTALS - 50).tolist()
    assert output.explanation[6] == "a is 1 (-40); b is 1 (-30); the total of -20 counts as 0"
    assert output.explanation.str.contains("counts as").tolist() == (TOTALS < 0).tolist()


def test_probabilistic_row_predicts_clamped_mean_total():
    rules = replace(
        to_regression_model(LIST_MODEL, "points", [3, -4, 1]),
        form=AdditiveRegression(Bounds(lower=0)),
    )
    rows = [{"n": n, "c": "u, v"} for n in (0, 3)]
    assert (
        rules.predict(rows).tolist()
        == list(map(import_python_export(rules).predict, rows))
        == [0, 2]
    )


def test_csv_export_suffices_to_reproduce_predictions():
    _, *rows = parse_csv_export(parse_rules(f"{BOUNDED_TEXT}A total above 60 counts as 60."))
    points = {row[0]: float(row[2]) for row in rows}
    totals = points["start"] + GRID.to_numpy() @ [points[number] for number in "123"]
    clamped = totals.clip(points["lower_bound"], points["upper_bound"])
    assert clamped.tolist() == TOTALS.clip(0, 60).tolist()


def test_template_context_suffices_to_reproduce_predictions(tmp_path):
    source = (
        "max({{ scorecard.lower_bound }}, {{ scorecard.start }}{% for rule in scorecard.rules %}"
        " + {{ rule.points }} * {{ rule.conditions[0].column }}{% endfor %}"
        ") if {{ scorecard.upper_bound }} is None else None"
    )
    program = render_template(tmp_path, source, parse_rules(BOUNDED_TEXT))
    assert [eval(program, row) for row in GRID.to_dict("records")] == TOTALS.clip(0).tolist()


@pytest.mark.parametrize("format", [Html(), Markdown(), Svg()], ids=lambda format: format.name)
def test_reports_and_svg_state_bound(format):
    assert BOUND_SENTENCE in format.render(parse_rules(BOUNDED_TEXT))
    assert "counts as" not in format.render(parse_rules(UNBOUNDED_TEXT))


def test_chinese_template_states_bound(recipes):
    template = Template(template=str(recipes / "rules_zh.txt.j2"))
    assert "总分低于 0 时按 0 计。\n" in template.render(parse_rules(BOUNDED_TEXT))


@pytest.mark.parametrize("has_negative", [False, True])
def test_cluster_computes_bound_over_all_partitions(address, tmp_path, has_negative):
    data = generate_prices()
    data.loc[1999, "y"] = -1 if has_negative else 0
    partitions = to_dask_frame([data[:900], data[900:900], data[900:]])
    rules = run({"steps": LEARNING_STEPS}, data=partitions, scheduler=address)["points"]
    assert rules.form.bounds == (UNBOUNDED if has_negative else Bounds(lower=0))
    rules.save("model.json")
    data.to_parquet("new.parquet")
    predict_file(Path("model.json"), "new.parquet", tmp_path / "p.parquet", scheduler=address)
    predictions = pd.read_parquet("p.parquet").prediction
    assert predictions.tolist() == rules.predict(data).tolist()
    assert (predictions.min() < 0) == has_negative
