"""The SVG, HTML and Markdown exports, checked as text and as rendered by Chromium."""

import itertools
import re
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from rulemill.model import Condition, RuleSet, Tree
from rulemill.model.core.names import format_name
from rulemill.model.rules.base_rule_set import make_rules
from rulemill.model.rules.probabilities import smooth_counts
from rulemill.model.syntax.conditions import format_rule_clauses, format_rule_lines
from rulemill.pipeline import run
from rulemill.stages.export.formats.html import Html
from rulemill.stages.export.formats.markdown import Markdown
from rulemill.stages.export.formats.svg import Svg
from rulemill.stages.export.plots.diagram import build_diagram
from rulemill.stages.export.plots.layout import layout_diagram
from rulemill.stages.export.plots.text_metrics import estimate_text_width, wrap_text

GROW_STEP = {"stage": "split-criterion", "criterion": "gini", "min_leaf": 0}
LEAF_STEP, EVALUATE_STEP = {"stage": "leaf-probability"}, {"stage": "evaluate", "folds": 2}
EDGE_CASE_NAMES = [
    "<script>alert(1)</script>",
    "</style></svg><img src=x>",
    '"""\'\\ -- {{ 7 * 7 }} |',
    "two\nlines\x07",
    "``` *a* _b_ [c](d) &amp; $e$ #f;",
    "纹理清晰的西瓜" * 6 + "🍉",
    "W" * 90,
    "=SUM(A1)",
]
SECTIONS = ["Summary", "Rules", "Picture", "Importance", "Evaluation", "Data"]
SECTIONS += ["Recipe", "Repeat the run", "Top splits"]
MODEL_NAMES = ["short", "long", "odd", "odd list"]


def learn_and_reload(directory, load_options, *steps, data=None):
    """Learn rules and reload them from the model file, the only input that a report may need."""
    save = {"stage": "export", "format": "json", "to": "model.json"}
    run({"steps": [{"stage": "load"} | load_options, *steps, save]}, out=directory, data=data)
    return RuleSet.load(directory / "model.json")


@pytest.fixture(scope="module")
def models(recipes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    penguins_path = recipes / "data" / "penguins.csv"
    target = pd.read_csv(penguins_path).columns[-1]
    penguins = {"path": str(penguins_path), "target": target, "columns": {"year": "ignore"}}
    credit = {"path": str(recipes / "data" / "credit_g.csv"), "target": "class"}
    condense = {"stage": "condense", "max_rules": 4, "effort": 0.05}
    frame = pd.DataFrame(
        {
            EDGE_CASE_NAMES[2]: EDGE_CASE_NAMES * 4,
            EDGE_CASE_NAMES[1]: "same",
            EDGE_CASE_NAMES[0]: EDGE_CASE_NAMES[::-1] * 4,
        }
    )
    multiway = GROW_STEP | {"branching": "multiway"}
    edge_case_model = learn_and_reload(
        directory, {"target": EDGE_CASE_NAMES[0]}, multiway, LEAF_STEP, EVALUATE_STEP, data=frame
    )
    return {
        "short": learn_and_reload(
            directory, penguins, GROW_STEP, LEAF_STEP, condense, EVALUATE_STEP
        ),
        "long": learn_and_reload(
            directory, credit, GROW_STEP | {"max_depth": 7, "min_leaf": 4}, LEAF_STEP, EVALUATE_STEP
        ),
        "odd": edge_case_model,
        "odd list": replace(edge_case_model, tree=None),
    }


def render_html_text(rules):
    return unescape(re.sub(r"<style>.*?</style>|<[^>]*>", "", Html().render(rules), flags=re.S))


def render_reports(rules):
    return render_html_text(rules), Markdown().render(rules)


def parse_markdown_report(rules):
    return MarkdownIt("commonmark").enable("table").parse(Markdown().render(rules))


def find_code_blocks(rules, language):
    return [
        t.content for t in parse_markdown_report(rules) if t.type == "fence" and t.info == language
    ]


def build_synthetic_tree(template, parent):
    """Return a tree of the shape `parent` on one numeric column, with arbitrary thresholds."""
    parent, name = np.array(parent), next(c.name for c in template.columns if c.numeric)
    counts = np.random.default_rng(0).integers(1, 50, (len(parent), len(template.classes))) * 1.0
    row_counts, nodes = counts.sum(axis=1), np.arange(len(parent))
    conditions = [
        Condition(name, "<=" if node % 2 else ">", node / 4) for node in range(len(parent))
    ]
    tree = Tree(
        template.columns,
        template.target,
        template.classes,
        parent,
        counts,
        row_counts,
        nodes,
        conditions.__getitem__,
    )
    is_leaf = tree.is_leaf
    rule_nodes = [*(node for node in tree.walk() if is_leaf[node]), 0]
    paths = [(conditions[node],) if node else () for node in rule_nodes]
    rules = make_rules(
        paths,
        template.classes,
        smooth_counts(counts[rule_nodes], 1),
        counts[rule_nodes],
        row_counts[rule_nodes],
    )
    return replace(template, rules=rules, tree=tree)


class TestContent:
    def test_html_and_markdown_have_sections_in_order(self, models):
        assert re.findall("<h2>(.*)</h2>", Html().render(models["short"])) == SECTIONS
        assert re.findall("^## (.*)", Markdown().render(models["short"]), re.M) == SECTIONS

    def test_summary_compares_held_out_accuracy_with_baseline(self, models):
        note = models["long"].notes["evaluation"]
        for text in render_reports(models["long"]):
            summary = text[: text.index("The first rule")]
            assert f"{note['accuracy']:.1%}" in summary
            assert "70.0%" in summary
            assert "2-fold cross-validation of 1,000 rows" in summary

    def test_accuracy_is_omitted_without_metadata(self, models):
        for text in render_reports(replace(models["short"], notes={})):
            assert "not been tested on unseen rows" in text
            assert "Accuracy" not in text

    def test_stale_evaluation_is_marked(self, models, tmp_path):
        frame = pd.DataFrame({"x": list("ab") * 6, "y": list("pq") * 6})
        steps = GROW_STEP, LEAF_STEP, EVALUATE_STEP, {"stage": "condense", "max_rules": 1}
        rules = learn_and_reload(tmp_path, {"target": "y"}, *steps, data=frame)
        for text in render_reports(rules):
            assert 'came before "condense"' in text or "not been tested" in text
            assert "No rule was learned" in text
        assert "came before" not in render_html_text(models["short"])

    def test_wilson_interval_is_labelled_as_from_training_rows(self, tmp_path):
        frame = pd.DataFrame({"x": list("a" * 10 + "b" * 5), "y": list("p" * 8 + "q" * 7)})
        for text in render_reports(
            learn_and_reload(tmp_path, {"target": "y"}, GROW_STEP, LEAF_STEP, data=frame)
        ):
            assert re.search(r"8 of 10 rows.*49% to 94%", text)
            assert "intervals are of the training rows" in text
            assert "10 of 15 rows contradict each other" in text

    def test_splits_before_condensing_are_marked_and_collapsed(self, models):
        text = Markdown().render(models["short"]).partition("## Top splits")[2]
        assert text.index("before condensing") < text.index("<details>") < text.index("### Root")

    def test_excluded_columns_are_listed_with_reason(self, models):
        assert re.search(r'"year".*the recipe ignores it', render_html_text(models["short"]))

    def test_reports_contain_no_training_rows_or_directory_names(self, tmp_path):
        secrets = [f"private{i}" for i in range(3)]
        frame = pd.DataFrame({"x": list("ab") * 6, "note": secrets * 4, "y": list("pq") * 6})
        # Leading zeros trigger a notice, which begins with the file's path.
        frame.assign(floor=["01", "02", "03"] * 4).to_csv(tmp_path / "rows.csv", index=False)
        rules = learn_and_reload(
            tmp_path, {"path": str(tmp_path / "rows.csv"), "target": "y"}, GROW_STEP, LEAF_STEP
        )
        assert "rows.csv, row 2" in render_html_text(rules)
        for format in (Html(), Markdown(), Svg()):
            assert not re.search(f"private|{tmp_path.name}", format.render(rules))

    def test_embedded_recipe_reproduces_rules(self, models, recipes, tmp_path):
        rules = models["short"]
        (tmp_path / "recipe.yaml").write_text(*find_code_blocks(rules, "yaml"), encoding="utf-8")
        (tmp_path / "penguins.csv").write_bytes((recipes / "data" / "penguins.csv").read_bytes())
        run(tmp_path / "recipe.yaml", out=tmp_path / "again")
        assert RuleSet.load(tmp_path / "again" / "model.json").rules == rules.rules
        assert all(rules.notes["data"]["sha256"] in text for text in render_reports(rules))

    @pytest.mark.parametrize("format", [Html(), Svg()], ids=["html", "svg"])
    def test_export_command_prints_rendered_report(self, models, cli, tmp_path, format):
        models["odd"].save(tmp_path / "model.json")
        result = cli("export", "model.json", "--format", format.name)
        assert (result.returncode, result.stdout) == (0, format.render(models["odd"]))


class TestMarkdown:
    @pytest.mark.parametrize("name", MODEL_NAMES)
    def test_user_text_is_escaped(self, models, name):
        inline = [t.children for t in parse_markdown_report(models[name]) if t.type == "inline"]
        assert {c.type for children in inline for c in children} <= {
            "text",
            "strong_open",
            "strong_close",
        }
        assert set(format_rule_lines(models[name])) <= {
            "".join(c.content for c in s) for s in inline
        }

    def test_mermaid_labels_contain_no_markup(self, models):
        flowchart, recipe = find_code_blocks(models["odd"], "mermaid")
        labels = re.findall(r'\("(.*)"\)$', flowchart + recipe, re.M)
        assert not re.search(r'[<>"`&$*#\\|]', re.sub(r"<br>|#\d+;", "", "".join(labels)))
        decoded = re.sub(r"#(\d+);", lambda match: chr(int(match[1])), flowchart)
        assert "\\n" not in decoded  # which Mermaid would turn into a line break
        decoded = decoded.replace("\u2060", "")
        assert all(
            clause in decoded
            for clauses in format_rule_clauses(models["odd"])
            for clause in clauses
        )


class TestLayout:
    @pytest.mark.parametrize("text", [*EDGE_CASE_NAMES, "a  b <= 3 " * 9])
    def test_wrapping_preserves_text_and_respects_width(self, text):
        lines = wrap_text(text, 120, 13)
        assert "".join(lines) == text
        assert max(estimate_text_width(line.rstrip(), 13) for line in lines) <= 120

    @pytest.mark.parametrize("seed", range(8))
    def test_boxes_never_overlap(self, models, seed):
        rng, parent = np.random.default_rng(seed), [-1, 0, 0]
        for node in range(1, 5 * seed):
            parent += [node] * rng.choice([0, 2, 3] if node + 1 < len(parent) else [2])
        drawing = layout_diagram(build_diagram(build_synthetic_tree(models["long"], parent)), False)
        assert len(drawing.frames) == len(drawing.arrows) + 1 == len(parent)
        for a, b in itertools.combinations(drawing.frames, 2):
            assert a.right < b.x or b.right < a.x or a.bottom < b.y or b.bottom < a.y
        assert min(frame.y for frame in drawing.frames) == 0

    def test_tree_deeper_than_recursion_limit_renders(self, models):
        parent = [-1, *(max(0, 2 * level - 1) for level in range(1200) for _ in "ab")]
        assert Svg().render(build_synthetic_tree(models["long"], parent)).count(
            'class="box"'
        ) == len(parent)

    def test_5000_rules_render_without_truncation(self, models):
        tree = build_synthetic_tree(models["long"], [(node - 1) // 2 for node in range(9997)])
        page, report = Html().render(tree), Markdown().render(tree)
        chart = Svg().render(replace(tree, tree=None))
        assert len(tree) == page.count('<li id="rule-') == 5000
        assert len(re.findall(r"^\| \d+ \|.*[█░]", report, re.M)) == 5000
        assert (page.count('class="box"'), chart.count('class="box"')) == (9997, 9999)
        assert "too large for Mermaid" in report
        ElementTree.fromstring(chart)


@pytest.fixture
def show(browser, models, tmp_path):
    def open_report(name, format=None, **options):
        format = format or Html()
        path = tmp_path / f"report.{format.name}"
        path.write_text(format.render(models[name]), encoding="utf-8")
        browser.open(path, **options)
        return path

    return open_report


class TestInChromium:
    @pytest.mark.parametrize("name", MODEL_NAMES)
    def test_page_is_complete_self_contained_and_fits_360_pixel_viewport(
        self, browser, show, models, name
    ):
        path, rules = show(name, width=360), models[name]
        browser.map_elements("details", "e.open = true")
        requests = [
            event["request"]["url"] for event in browser.get_events("Network.requestWillBeSent")
        ]
        assert [url for url in requests if url != "data:,"] == [path.as_uri()]
        assert not browser.get_events("Log.entryAdded")
        assert not browser.map_elements("script, img, iframe")
        assert browser.map_elements("h1") == [f"Rules for {format_name(rules.target.name)}"]
        assert browser.map_elements(".test", "e.innerText") == [
            *itertools.chain(*format_rule_clauses(rules))
        ]
        assert browser.map_elements("dd b") == [
            format_name(rule.prediction) for rule in rules.rules
        ]
        assert all(browser.map_elements("nav a", "!!document.querySelector(e.hash)"))
        assert browser.evaluate_script("document.documentElement.scrollWidth") <= 360

    @pytest.mark.parametrize("name", MODEL_NAMES)
    def test_svg_text_fits_its_boxes(self, browser, show, models, name):
        show(name, Svg())
        assert not browser.map_elements("parsererror, script, img")
        box_width = "e.parentNode.querySelector('rect').width.baseVal.value"
        assert (
            min(
                browser.map_elements(
                    ".box text", f"{box_width} - e.getBBox().x - e.getBBox().width"
                )
            )
            > 2
        )
        svg_width = browser.evaluate_script("document.documentElement.width.baseVal.value")
        assert (
            max(browser.map_elements("text, .box", "e.getBoundingClientRect().right")) <= svg_width
        )
        box_text = "".join(browser.map_elements(".box text"))
        assert all(format_name(rule.prediction) in box_text for rule in models[name].rules)

    def test_bars_are_to_scale(self, browser, show, models):
        show("short")
        widths = browser.map_elements("#rule-1 .bar i", "e.offsetWidth / e.parentNode.offsetWidth")
        assert widths == pytest.approx(models["short"].rules[0].probabilities, abs=0.01)

    @pytest.mark.parametrize(
        ("scheme", "media", "dark"),
        [("light", "screen", False), ("dark", "screen", True), ("dark", "print", False)],
    )
    def test_colours_follow_scheme_and_media(self, browser, show, scheme, media, dark):
        show("short", scheme=scheme, media=media)

        def is_light(selector, style):
            colour = browser.map_elements(selector, f"getComputedStyle(e).{style}")[0]
            return min(map(int, re.findall(r"\d+", colour)[:3])) > 200

        assert is_light("html", "backgroundColor") == is_light(".plain", "fill") == (not dark)
        assert is_light(".test", "color") == is_light(".box text", "fill") == dark

    def test_long_list_is_collapsed_on_screen_and_expanded_in_print(self, browser, show, models):
        show("long")
        assert sum(browser.map_elements(".rules li", "e.checkVisibility()")) == 10
        assert f"Rules 11 to {len(models['long'])} of" in browser.map_elements("summary")[0]
        show("long", media="print", width=680)
        assert all(browser.map_elements(".rules li, .diagram", "e.checkVisibility()"))
        assert browser.evaluate_script("document.documentElement.scrollWidth") <= 680
