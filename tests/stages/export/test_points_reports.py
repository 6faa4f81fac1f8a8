"""Points models in the reports, the SVG export and the evaluation metrics."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from rulemill.model import Condition
from rulemill.model.core.formatting import format_percent
from rulemill.model.evaluation.importance import compute_importance
from rulemill.model.evaluation.recurrence import find_recurring_rules
from rulemill.model.evaluation.scoring.predictions import MatchedRows
from rulemill.model.metadata.evaluation import ValidationMethod
from rulemill.model.reporting.evaluation.classification import ClassificationEvaluationFormatter
from rulemill.pipeline import run
from rulemill.plugins.forms.scorecard import build_scorecard
from rulemill.stages.export.formats.html import Html
from rulemill.stages.export.formats.markdown import Markdown
from rulemill.stages.export.formats.svg import Svg
from rulemill.stages.export.report.sections import build_sections
from rulemill.stages.validation.fold_results import FoldResult, build_evaluation, create_scorer

MARKUP_COLUMN = "</style></svg><img src=x> | *a* " + "W" * 90
POSITIVE_CLASS = "<script>bad</script>"


def build_greater_than(column, value):
    return (Condition(column, ">", value),)


RULES = [
    build_greater_than("a", 0.5),
    build_greater_than("a", 0.8),
    build_greater_than(MARKUP_COLUMN, 0.5) + build_greater_than("c", 0.3),
]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((600, 3)).round(2), columns=["a", MARKUP_COLUMN, "c"])
    risk = 1 / (1 + np.exp(3 - 4 * frame["a"] - 2 * frame[MARKUP_COLUMN] * frame["c"]))
    return frame.assign(y=np.where(rng.random(600) < risk, POSITIVE_CLASS, "good"))


@pytest.fixture(scope="module")
def held(frame):
    """A boolean matrix of shape (rows, rules) that marks where each of `RULES` holds."""
    return np.column_stack(
        [frame.a > 0.5, frame.a > 0.8, (frame[MARKUP_COLUMN] > 0.5) & (frame.c > 0.3)]
    )


@pytest.fixture(scope="module")
def results(frame):
    load = {"stage": "load", "target": "y", "positive": POSITIVE_CLASS}
    grow = {"stage": "split-criterion", "max_depth": 2}
    return run({"steps": [load, grow, {"stage": "leaf-probability"}]}, data=frame)


@pytest.fixture(scope="module")
def make(results):
    return lambda rules, points: build_scorecard(
        results["leaf-probability"], rules, points, results["load"]
    )


@pytest.fixture(scope="module")
def model(make):
    return make(RULES, [4, 2, 1])


def test_intercept_rule_is_neither_rendered_nor_counted(model):
    for text in Html().render(model), Markdown().render(model), Svg().render(model):
        assert "Add the points of every rule that holds." in text
        assert not [w for w in ("first rule", "ELSE", "otherwise", "+0", "4 rules") if w in text]
    assert build_sections(model)["Summary"][0].startswith("3 rules predict y")


def test_totals_table_lists_probability_row_count_rate_and_prediction(model, frame, held):
    totals, rows = held @ [4, 2, 1], build_sections(model)["Totals"][-1].rows
    probabilities = model.predict_proba(frame)[:, model.classes.index(POSITIVE_CLASS)]
    predictions = model.predict(frame)
    assert [row[0] for row in rows] == ["0", "1", "4", "5", "6", "7"]
    for total, *cells in rows:
        mask = totals == int(total)
        rate = format_percent((frame.y[mask] == POSITIVE_CLASS).mean())
        assert cells == [
            format_percent(probabilities[mask][0]),
            str(mask.sum()),
            rate,
            predictions[mask][0],
        ]


def test_markdown_escapes_user_text(model):
    page = MarkdownIt().enable("table").render(Markdown().render(model))
    assert "<img" not in page and "<script" not in page and "<em>" not in page


@pytest.mark.parametrize(
    ("rules", "points"), [([], []), (RULES[:1], [3]), ([(), *RULES], [1, -4, 0, 90])]
)
def test_reports_render_few_rules_and_edge_case_points(make, rules, points):
    model = make(rules, points)
    svg = ElementTree.fromstring(Svg().render(model))
    assert len(svg.findall(".//*[@class='rule']")) == len(rules)
    page = Html().render(model)
    assert page.count('<li id="rule-') == len(rules) and "ELSE" not in page
    assert ("No rule was learned" in Markdown().render(model)) == (not rules)


def test_importance_is_fraction_of_difference_between_class_mean_totals(model, frame, held):
    is_positive = (frame.y == POSITIVE_CLASS).to_numpy()
    differences = (held[is_positive].mean(axis=0) - held[~is_positive].mean(axis=0)) * [4, 2, 1]
    first, second, pair = differences / differences.sum()
    assert compute_importance(model) == pytest.approx(
        {"a": first + second, MARKUP_COLUMN: pair / 2, "c": pair / 2}
    )


@pytest.mark.parametrize(
    ("condition", "refitted_condition", "points", "expected"),
    [
        (build_greater_than("a", 0.5), build_greater_than("a", 0.55), 7, True),
        (build_greater_than("a", 0.5), build_greater_than("a", 0.8), 2, False),
        (build_greater_than("a", 0.5), build_greater_than("a", 0.5), -2, False),
        (build_greater_than("a", 0.5), (Condition("a", "<=", 0.5),), -2, True),
        (build_greater_than("a", 0.5), (Condition("a", "<=", 0.5),), 2, False),
        # they overlap only because both are broad
        (build_greater_than("a", 0.1), build_greater_than("c", 0.1), 2, False),
    ],
)
def test_rule_recurs_if_it_favours_same_rows(
    make, results, condition, refitted_condition, points, expected
):
    refitted = make([build_greater_than(MARKUP_COLUMN, 0.5), refitted_condition], [1, points])
    assert find_recurring_rules(make([condition], [2]), refitted, results["load"]).tolist() == [
        expected
    ]


def test_rules_do_not_recur_across_forms(model, results):
    tree, table = results["leaf-probability"], results["load"]
    assert find_recurring_rules(model, tree, table).tolist() == [False] * 3
    assert find_recurring_rules(tree, model, table).tolist() == [False] * len(tree)


def test_falling_list_markdown_bar_is_proportional_to_probability(frame):
    load = {"stage": "load", "target": "y", "positive": POSITIVE_CLASS}
    condense = {"stage": "condense", "falling": True, "effort": 0.05}
    steps = [load, {"stage": "split-criterion"}, {"stage": "leaf-probability"}, condense]
    rules = run({"steps": steps}, data=frame)["condense"]
    line = next(line for line in Markdown().render(rules).splitlines() if line.startswith("| 1 |"))
    assert line.count("█") == round(10 * rules.rules[0].probabilities[rules.falling_class]) > 0


def test_test_file_metrics_include_per_rule_rates(model, results, frame, held):
    table = results["load"]
    [block] = table.blocks.map(lambda block: block)
    scorer, matched = create_scorer(model, table, []), MatchedRows.from_block(block, model)
    by_rule = scorer.compute_rule_results(matched)[:-1]
    assert [entry.rows for entry in by_rule] == held.sum(axis=0).tolist()
    rates = [(frame.y[rows] == POSITIVE_CLASS).mean() for rows in held.T]
    assert [entry.rate for entry in by_rule] == pytest.approx(rates)
    result = FoldResult.from_rules(scorer.score_matches(matched), model)
    note = build_evaluation(scorer, ValidationMethod(method="test", file="t.csv"), [result], table)
    assert note.mean_rules == 3
    formatter = ClassificationEvaluationFormatter(note.replace(rules=by_rule))
    text_table = formatter.build_tables()["By rule"]
    assert (text_table.header[2], text_table.rows[0][2]) == (
        f"Really {POSITIVE_CLASS}",
        f"{rates[0]:.1%}",
    )


class TestInChromium:
    def test_page_fits_360_pixel_viewport(self, browser, model, tmp_path):
        (path := tmp_path / "report.html").write_text(Html().render(model), encoding="utf-8")
        browser.open(path, width=360)
        assert not browser.map_elements("script, img")
        assert browser.map_elements("dd b") == ["+4", "+2", "+1"]
        assert browser.evaluate_script("document.documentElement.scrollWidth") <= 360

    def test_svg_bars_and_threshold_are_to_scale(self, browser, model, tmp_path):
        (path := tmp_path / "rules.svg").write_text(Svg().render(model), encoding="utf-8")
        browser.open(path)
        assert not browser.map_elements("parsererror, script, img")
        widths = browser.map_elements(".rule rect", "e.getBBox().width")
        assert widths == pytest.approx([widths[-1] * points for points in (4, 2, 1)])
        svg_width = browser.evaluate_script("document.documentElement.width.baseVal.value")
        assert (
            max(browser.map_elements("text, rect", "e.getBoundingClientRect().right")) <= svg_width
        )
        [threshold_x] = browser.map_elements(".curve .line", "e.getBBox().x")
        flagged = [x > threshold_x for x in browser.map_elements("circle", "e.cx.baseVal.value")]
        assert flagged == [entry.prediction == POSITIVE_CLASS for entry in model.levels]
