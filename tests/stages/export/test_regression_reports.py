"""Regression models in the HTML and Markdown reports and the SVG export."""

import re
from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from rulemill.model import Condition, RuleSet
from rulemill.model.evaluation.importance import compute_importance
from rulemill.model.evaluation.regression_rules import build_regression_list
from rulemill.model.metadata.metric import get_metric
from rulemill.pipeline import run
from rulemill.plugins.forms.additive_regression import build_additive_regression
from rulemill.stages.export.formats.html import Html
from rulemill.stages.export.formats.markdown import Markdown
from rulemill.stages.export.formats.svg import Svg
from rulemill.stages.export.plots.plot import MethodPoint, Plot
from rulemill.stages.export.report.sections import build_sections

PRICE = "</svg><img src=x> | *price*"
IS_LARGE, IS_OLD = (Condition("size", ">", 70.0),), (Condition("age", ">", 50.0),)
TREE_STEPS = [{"stage": "split-criterion", "max_depth": 2}, {"stage": "leaf-probability"}]
STEPS_BY_FORM = {
    "tree": TREE_STEPS,
    "list": [*TREE_STEPS, {"stage": "condense", "effort": 0.05}],
    "falling": [*TREE_STEPS, {"stage": "condense", "effort": 0.05, "falling": True}],
    "points": [*TREE_STEPS, {"stage": "points"}],
}


def make_houses(offset=0.0, scale=1.0, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(0, 100, (400, 2)), columns=["size", "age"])
    price = 30 * (frame["size"] > 70) - 10 * (frame.age > 50) + rng.normal(20, 3, 400)
    return frame.assign(**{PRICE: offset + scale * price})


def learn_rules(form, frame):
    steps = [
        {"stage": "load", "target": PRICE},
        *STEPS_BY_FORM[form],
        {"stage": "evaluate", "folds": 2},
    ]
    return run({"steps": steps}, data=frame)["evaluate"]


def build_model(frame, conditions, points=None):
    load = {"stage": "load", "target": PRICE, "columns": {PRICE: "number"}}
    table = run({"steps": [load]}, data=frame)["load"]
    template = RuleSet(table.columns, table.target, (), (), notes=table.notes)
    if points is None:
        return build_regression_list(template, [*conditions, ()], table)
    return build_additive_regression(template, conditions, points, 20, table)


@pytest.mark.parametrize("form", STEPS_BY_FORM)
def test_reports_use_regression_terms_for_every_form(form, tmp_path):
    learn_rules(form, make_houses()).save(tmp_path / "model.json")
    model = RuleSet.load(tmp_path / "model.json")
    note, metric_cards = model.notes["evaluation"], build_sections(model)["Summary"][1].metrics
    assert metric_cards[0].value == f"{note['r2']:.3f}"
    assert metric_cards[2].detail.startswith(f"against {note['baseline']['rmse']:.2f} for always")
    for rules in (model, model.recount(make_houses(seed=1))):
        markdown = MarkdownIt().enable("table").render(Markdown().render(rules))
        for page in (Html().render(rules).partition("<body>")[2], markdown):
            assert "<img" not in page and "<em>" not in page
            assert not re.search(
                r"accura|probabilit(?<!leaf-probabilit)|entropy|\bclass(?!=| n)\b", page
            )
        assert PRICE in "".join(ElementTree.fromstring(Svg().render(rules)).itertext())
    plot = Markdown().render(model).partition("Actual\n")[2].partition("predicted")[0]
    # Prices form four clusters, and nearby bins are drawn in the same character cell.
    columns = [line.index("o") for line in plot.splitlines() if "o" in line]
    assert len(columns) >= 4 and columns == sorted(columns, reverse=True)
    audit = model.audit(make_houses(seed=1))
    assert re.search(rf"R² +{note['r2']:.3f} → {audit.results['r2']:.3f} \(95%", str(audit))
    assert not audit.shifts


def test_equal_rows_with_different_targets_are_reported_as_contradictions():
    frame = pd.DataFrame({"size": [1, 1, 2, 3], PRICE: [10, 90, 20, 30]})
    load = {"stage": "load", "target": PRICE, "columns": {PRICE: "number"}}
    model = run({"steps": [load, *TREE_STEPS, {"stage": "export"}]}, data=frame)["export"]
    [text] = build_sections(model)["Contradictions"]
    assert text.startswith("2 of 4 rows fall in 1 group")
    assert "class" not in text


def test_rule_card_shows_quartiles_and_confidence_interval_of_mean():
    frame = make_houses()
    [_, cards, _] = build_sections(build_model(frame, [IS_LARGE]))["Rules"]
    large, rest = (frame[PRICE][(frame["size"] > 70) == side] for side in (True, False))
    lower, upper = (
        np.quantile(*arguments, method="inverted_cdf")
        for arguments in ((rest, 0.25), (large, 0.75))
    )
    for card, prices in zip(cards.cards, (large, rest), strict=True):
        quartiles = np.quantile(prices, [0.25, 0.75], method="inverted_cdf")
        positions = (np.array([*quartiles, prices.mean(), frame[PRICE].mean()]) - lower) / (
            upper - lower
        )
        assert card.quartile_bar[:4] == pytest.approx(positions, abs=1e-5)
        interval = stats.ttest_1samp(prices, 0).confidence_interval()
        assert list(map(float, card.interval.split(" to "))) == pytest.approx(interval, abs=0.05)


@pytest.mark.parametrize("base, unit", [(0, 1), (1e9, 1), (0, 1e-9)])
def test_importance_is_fraction_of_explained_variance(base, unit):
    frame, price = make_houses(base, unit), make_houses()[PRICE]
    is_large, is_old = frame["size"] > 70, frame.age > 50

    def compute_sse(*masks):
        return sum(price[mask].var(ddof=0) * mask.sum() for mask in masks)

    reductions = (
        compute_sse(is_large | ~is_large) - compute_sse(is_large, ~is_large),
        compute_sse(~is_large) - compute_sse(~is_large & is_old, ~is_large & ~is_old),
    )
    expected = dict(zip(["size", "age"], reductions / np.sum(reductions), strict=True))
    assert compute_importance(build_model(frame, [IS_LARGE, IS_OLD])) == pytest.approx(
        expected, rel=1e-3
    )
    covariances = np.array([price.cov(30.0 * is_large), price.cov(-10.0 * is_old)])
    expected = dict(zip(["size", "age"], covariances / covariances.sum(), strict=True))
    points = build_model(frame, [IS_LARGE, IS_OLD], [30 * unit, -10 * unit])
    assert compute_importance(points) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("conditions", [[], [(Condition("size", ">", 999.0),), IS_LARGE]])
def test_reports_stay_finite_without_rules_rows_or_variance(conditions, adds):
    frame = make_houses().assign(**{PRICE: lambda rows: 5.0 * (rows["size"] > 70)})
    model = build_model(frame, conditions, [1] * len(conditions) if adds else None)
    page = Html().render(model)
    assert page.count('<li id="rule-') == len(conditions) + (not adds)
    assert not re.search(r"\b(nan|inf)\b", page + Markdown().render(model) + Svg().render(model))


@pytest.mark.parametrize("errors", [(3e-7, 4e-7), (25e6, 25.1e6), (0, 0), (7, 7)])
def test_error_comparison_plot_scales_to_error_range(errors):
    plot = Plot(
        [MethodPoint("m", 3, error, False) for error in errors], get_metric("rmse").definition
    )
    low, high = (mark.y for mark in plot.build_markers())
    assert 0 <= low <= high <= 1
    assert high - low > 0.3 or errors[0] == errors[1]
    assert len(set(map(plot.metric.format_value, plot.score_ticks))) == len(plot.score_ticks)


class TestInChromium:
    @pytest.mark.parametrize("base", [0, 1e9])
    def test_calibration_points_match_axes_and_ticks_do_not_overlap(self, browser, base, tmp_path):
        model = learn_rules("tree", make_houses(base))
        bins = [b | {"actual": b["actual"] + 5} for b in model.notes["evaluation"]["calibration"]]
        note = model.notes["evaluation"] | {"calibration": bins}
        page = Html().render(replace(model, notes={**model.notes, "evaluation": note}))
        (path := tmp_path / "report.html").write_text(page, encoding="utf-8")
        browser.open(path, width=360)
        assert not browser.map_elements("script, img")
        assert browser.evaluate_script("document.documentElement.scrollWidth") <= 360
        for axis, anchor, key in (("x", "middle", "predicted"), ("y", "end", "actual")):
            selector = f".calibration text[text-anchor={anchor}]"
            ticks = browser.map_elements(selector, f"[e.textContent, e.{axis}.baseVal[0].value]")
            texts, positions = zip(*(tick for tick in ticks if tick[0] != "Predicted"), strict=True)
            scale = np.polyfit(positions, [float(t.replace(",", "")) - base for t in texts], 1)
            dots = browser.map_elements(".calibration circle", f"e.c{axis}.baseVal.value")
            assert np.polyval(scale, dots) == pytest.approx([b[key] - base for b in bins], abs=0.05)
        boxes = browser.map_elements(".calibration text", "(b => [b.x, b.width])(e.getBBox())")
        assert min(x for x, _ in boxes) >= 0
        x_labels = browser.map_elements(
            ".calibration [text-anchor=middle]", "(b => [b.x, b.width])(e.getBBox())"
        )
        assert all(x + width < next_x for (x, width), (next_x, _) in pairwise(x_labels[:-1]))

    def test_positive_and_negative_bars_extend_from_zero(self, browser, tmp_path):
        svg = Svg().render(build_model(make_houses(), [IS_LARGE, IS_OLD], [3e9, -1e9]))
        (path := tmp_path / "rules.svg").write_text(svg, encoding="utf-8")
        browser.open(path)
        assert not browser.map_elements("parsererror, script, img")
        (zero, positive), (start, negative) = browser.map_elements(
            ".rule rect", "[e.getBBox().x, e.getBBox().width]"
        )
        assert (start + negative, positive) == pytest.approx((zero, 3 * negative), abs=0.3)
        assert min(browser.map_elements("text", "e.getBoundingClientRect().left")) >= 0
