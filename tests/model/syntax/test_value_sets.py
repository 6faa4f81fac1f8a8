"""Test named value sets: large sets are printed once by name, and users can define their own."""

import json
import logging
import re
from dataclasses import replace
from xml.etree import ElementTree

import lxml.html
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rulesets import EDGE_CASE_STRINGS, make_rule_set, to_points_model, to_regression_model
from text_exports import parse_csv_export, render_template

from rulemill.model import Column, Condition, RulemillError, RuleSet
from rulemill.model.core.formatting import LINE_WIDTH, measure_width
from rulemill.model.data.column_types import Kind
from rulemill.model.evaluation.prediction import apply_rules
from rulemill.model.reporting.explanation import create_explainer
from rulemill.model.syntax.parser.grammar import parse_rules
from rulemill.model.syntax.parser.resolver import resolve_rules
from rulemill.pipeline import RuleClassifier, run
from rulemill.stages.export.formats.html import Html
from rulemill.stages.export.formats.markdown import Markdown
from rulemill.stages.export.formats.plain import TreeText
from rulemill.stages.export.formats.svg import Svg
from rulemill.stages.export.formats.template import Template

ITEMS = tuple(f"Item {number:03}" for number in range(500))
EDGE_CASE_LABELS = (
    *EDGE_CASE_STRINGS,
    "x was edited, so its counts",
    "Set B: y",
    "</svg></td>",
    "IF",
    "a, b",
)
FORMS = ["list", "falling", "points", "amounts", "added amounts"]


def build_rules(form, labels=ITEMS):
    """Return four rules: 1 and 3 share a set, 2 has another, and 4 has a short value list."""
    columns = [
        Column(name="product", kind="category", values=labels),
        Column(name="n", kind="number"),
    ]
    first_half, second_half = labels[: len(labels) // 2], labels[len(labels) // 2 :]
    conditions = [
        [Condition("product", "in", None, first_half), Condition("n", ">", 3.0)],
        [Condition("product", "in", None, second_half, True), Condition("n", ">", 5.0)],
        [Condition("product", "not in", None, first_half, True)],
        [Condition("product", "in", None, labels[:2])],
    ]
    rules = make_rule_set(columns, conditions)
    if form == "falling":
        return replace(rules, falling=True, target=rules.target.replace(positive="b"))
    if form == "points":
        return to_points_model(rules, [3, 2, -1, 1, 0])
    if form == "list":
        return rules
    return to_regression_model(rules, "list" if form == "amounts" else "points", [30, 20, 10, 5, 1])


def get_conditions_and_predictions(rules):
    return [(rule.conditions, rule.prediction) for rule in rules.rules]


@pytest.mark.parametrize("form", FORMS)
def test_large_set_is_printed_once_after_rules(form):
    text = str(build_rules(form))
    body, _, definitions = text.partition("\n\nSet A (250 values):\n")
    assert "1. IF   product is in set A (250 values)\n" in body
    assert "2. IF   product is in set B (250 values) or missing\n" in body
    assert "3. IF   product is not in set A (250 values), or is missing" in body
    assert '4. IF   product is one of "Item 000", "Item 001"' in body
    assert tuple(re.findall(r'"(Item \d+)"', definitions)) == ITEMS
    assert max(map(measure_width, definitions.splitlines())) <= LINE_WIDTH


@pytest.mark.parametrize("labels", [ITEMS, EDGE_CASE_LABELS, tuple(f"商品{n}" for n in range(99))])
@pytest.mark.parametrize("form", FORMS)
def test_named_sets_round_trip(form, labels):
    rules = build_rules(form, labels)
    assert "is in set B" in str(rules)
    assert max(map(measure_width, str(rules).partition("\nSet A")[2].splitlines())) <= LINE_WIDTH
    assert get_conditions_and_predictions(
        resolve_rules(parse_rules(str(rules), "rules.txt"), rules)
    ) == get_conditions_and_predictions(rules)


def test_more_than_26_sets_round_trip():
    column = Column(name="product", kind="category", values=ITEMS)
    rules = make_rule_set(
        [column], [[Condition("product", "in", None, ITEMS[n:])] for n in range(60)]
    )
    assert "is in set H3 (441 values)" in str(rules)
    assert get_conditions_and_predictions(
        resolve_rules(parse_rules(str(rules), "rules.txt"), rules)
    ) == get_conditions_and_predictions(rules)


def test_ordinal_range_and_few_long_labels_stay_inline():
    long_labels = tuple(f"{n} " + "long answer " * 5 + "!" for n in range(3))
    columns = [
        Column(name="size", kind="ordinal", levels=ITEMS, values=ITEMS),
        Column(name="answer", kind="category", values=long_labels),
    ]
    conditions = [
        Condition("size", "in", None, ITEMS[:99]),
        Condition("answer", "in", None, long_labels),
    ]
    text = str(make_rule_set(columns, [conditions]))
    assert 'size is at most "Item 098"' in text
    assert "set" not in text.lower()


LOANS = pd.DataFrame(
    {
        "grade": ["A", "always", "F", "G"] * 50,
        "term": [12, 36, 60, 60, 36] * 40,
        "class": ["good", "good", "bad", "bad"] * 50,
    }
)
RULE_TEXT = "IF grade is in set risky THEN bad\nELSE good\n"


def read_rule_set(text):
    return RuleSet.parse(text, LOANS, "class")


@pytest.mark.parametrize(
    "text",
    [
        RULE_TEXT + 'Set risky: "F", "G"',
        (RULE_TEXT + "Set risky (2 values): F, G").replace(" ", "\u00a0"),
        RULE_TEXT + "SET Risky = (f, g)  # the lowest two",
        RULE_TEXT + "set risky (7 values):\n\n  “F”,  # why\n  ‘G’,\n",
        RULE_TEXT + "Set risky: F, G, F\nSet unused: nothing",
        "Set risky: F,\nG,\n1. " + RULE_TEXT,
        "Set risky: [F, G]\r\n" + RULE_TEXT.replace("set risky", "SET RISKY (1 value)"),
        "Set safe: always, A\nIF grade is not in set safe THEN bad ELSE good",
        'IF grade is in set risky THEN +1\nSet risky: F, G,\nAnswer "bad" from 1 point, else good',
    ],
)
def test_set_syntax_variants_give_same_predictions(text):
    assert read_rule_set(text).predict(LOANS).tolist() == LOANS["class"].tolist()


def test_set_of_numerals_makes_column_categorical():
    rules = read_rule_set("IF term is in set long THEN bad ELSE good\nSet long: 36, 60")
    assert rules.rules[0].conditions == (Condition("term", "in", None, ("36", "60")),)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (RULE_TEXT, 1, 'the set "risky" is not defined. Add a line such as: Set risky: '),
        (RULE_TEXT + "Set riksy: F", 1, 'the set "risky" is not defined. Did you mean "riksy"?'),
        (
            RULE_TEXT + "Set risky: F\nSet RISKY: G",
            4,
            'the set "RISKY" is already defined on line 3',
        ),
        (RULE_TEXT + "Set risky:", 3, 'the set "risky" is empty'),
        (RULE_TEXT + "Set risky = ()", 3, 'the set "risky" is empty'),
        (RULE_TEXT + "Set risky:\nSet other: F", 3, 'the set "risky" is empty'),
        ("Set risky:\n1. " + RULE_TEXT, 1, 'the set "risky" is empty'),
        ("Set risky:\nStart from 3.\nIF grade is in set risky THEN +1", 1, "is empty"),
        (RULE_TEXT + "Set risky:\n  F\n  G", 5, "expected a comma between the set's values"),
        (RULE_TEXT + "Set risky: {F, G}", 3, "expected a value of the set at character 12"),
        (RULE_TEXT + 'Set risky: "F", "G', 3, "This quote is not closed"),
        (RULE_TEXT + "Set high risk: F", 3, "A set has a one-word name and a colon"),
        (RULE_TEXT + 'Set risky: F, "?"', 1, "is read as missing"),
        ("Set risky: F\nIF grade is in risky THEN bad ELSE good", 2, "`is in set risky`"),
        ("Set risky: F\nIF grade is one of risky THEN bad ELSE good", 2, "`is in set risky`"),
    ],
)
def test_set_error_names_file_and_line(tmp_path, text, line, message):
    path = tmp_path / "policy.txt"
    path.write_text(text, "utf-8")
    with pytest.raises(RulemillError) as exc_info:
        read_rule_set(path)
    assert str(exc_info.value).startswith(f"{path}:{line}: ")
    assert message in str(exc_info.value)


def test_unknown_member_warning_names_definition_line(caplog):
    with caplog.at_level(logging.WARNING):
        read_rule_set(RULE_TEXT + "Set risky: F,\n  alwys")
    [message] = caplog.messages
    assert message.startswith('the rules:4: rule 1 tests "grade" for "alwys"')


def test_shared_set_is_resolved_once(monkeypatch):
    calls, original = [], Kind.parse_conditions
    monkeypatch.setattr(Kind, "parse_conditions", lambda *args: calls.append(1) or original(*args))
    text = "IF product is in set s THEN a\n" * 300 + f"ELSE b\nSet s: {', '.join(ITEMS)}"
    rules = resolve_rules(parse_rules(text, "rules.txt"), build_rules("list"))
    assert len(calls) == 1
    assert {rule.conditions[0].values for rule in rules.rules[:-1]} == {ITEMS}


def test_user_defined_set_name_survives_save_recount_and_start_from(tmp_path):
    text = RULE_TEXT + "Set risky: F\nSet unused: secret"
    read_rule_set(text).save(tmp_path / "model.json")
    loaded = RuleSet.load(tmp_path / "model.json")
    warm_started = RuleClassifier(start_from=tmp_path / "model.json")
    warm_started.fit(LOANS[["grade", "term"]], LOANS["class"])
    assert not loaded.stale
    for rules in (loaded, loaded.recount(LOANS), warm_started.rules_):
        assert "grade is in set risky (1 value)\n" in str(rules)
        assert str(rules).endswith('\nSet risky (1 value):\n  "F"')
        assert "secret" not in rules.to_json()


def test_generated_set_name_never_collides_with_user_defined_name():
    user_defined_names = {frozenset(ITEMS[:2]): "a", frozenset(ITEMS[250:]): "a"}
    rules = replace(build_rules("list"), set_names=user_defined_names)
    assert re.findall(r"\nSet (\w+)", str(rules)) == ["B", "a"]
    assert get_conditions_and_predictions(
        resolve_rules(parse_rules(str(rules), "rules.txt"), rules)
    ) == get_conditions_and_predictions(rules)


def test_load_rejects_invalid_set_name(tmp_path):
    document = json.loads(read_rule_set(RULE_TEXT + "Set risky: F").to_json())
    document["rules"][0]["conditions"][0]["set"] = "<b>high risk"
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(RulemillError, match="rule 1: `set` must be a one-word name"):
        RuleSet.load(tmp_path / "model.json")


@pytest.mark.parametrize("form", FORMS)
def test_machine_readable_outputs_list_every_value(form, tmp_path):
    rules = build_rules(form)
    expected = "product is one of " + ", ".join(f'"{item}"' for item in ITEMS[:250]) + " AND n > 3"
    assert rules.to_frame()["conditions"][0] == parse_csv_export(rules)[1][1] == expected
    assert (
        render_template(tmp_path, "{{ (scorecard.rules if scorecard else rules)[0].text }}", rules)
        == expected
    )


@pytest.mark.parametrize("form", FORMS)
def test_explanations_use_same_set_names_as_rule_text(form):
    rules = build_rules(form)
    matches = apply_rules(rules, [{"product": ITEMS[-1], "n": 9}]).matches
    [explanation] = create_explainer(rules).explain_rows(matches).to_pylist()
    assert explanation.startswith("(product is in set B (250 values) or missing) AND n > 5")
    assert "Item" not in explanation


def extract_text(format, rules):
    """Return the visible text of `rules` rendered in `format`, with all whitespace removed."""
    page = format.render(rules)
    if format.name == "markdown":
        page = MarkdownIt("commonmark").enable("table").render(page)
    root = ElementTree.fromstring(page) if format.name == "svg" else lxml.html.fromstring(page)
    return "".join("".join(root.itertext()).split())


PARAMETRIZE_FORMATS = pytest.mark.parametrize(
    "format", [Html(), Markdown(), Svg()], ids=lambda item: item.name
)


@PARAMETRIZE_FORMATS
@pytest.mark.parametrize("form", FORMS)
def test_reports_define_each_set_once_with_markup_escaped(form, format):
    markup = ("<script>alert(1)</script>", "</svg>*a*|[b](c)&amp;")
    text = extract_text(format, build_rules(form, (*ITEMS[:38], *markup)))
    assert "productisnotinsetA(20values)" in text
    assert [text.count(f'"{label}"') for label in ("Item010", "Item030", *markup)] == [1] * 4


def test_audit_defines_referenced_sets():
    rules = build_rules("list", (*ITEMS[:39], "<script>"))
    audit = rules.audit([{"product": ITEMS[0], "n": 4}])
    for text in (str(audit), lxml.html.fromstring(Html().render_audit(audit)).text_content()):
        conditions, _, definitions = text.rpartition("\nSets\n")
        assert "product is in set A (20 values) AND n > 3" in conditions
        assert re.findall(r'"(.+?)"', definitions) == [*ITEMS[:39], "<script>"]


def test_chinese_template_defines_referenced_sets(recipes):
    text = Template(template=str(recipes / "rules_zh.txt.j2")).render(build_rules("list"))
    assert "product 不属于集合 A（250 个值），或者缺失" in text
    assert (
        tuple(re.findall(r'"(Item \d+)"', text.partition("\n集合 A（250 个值）：\n")[2])) == ITEMS
    )


@pytest.fixture(scope="module")
def tree_rules():
    """Tree rules for data in which 60 products fall into three classes of 20."""
    codes = np.arange(3000) % 60
    data = pd.DataFrame({"product": np.take(ITEMS, codes), "y": np.take(list("abc"), codes % 3)})
    steps = [
        {"stage": "load", "target": "y", "group": False},
        {"stage": "split-criterion", "criterion": "gini"},
        {"stage": "leaf-probability"},
    ]
    return run({"steps": steps}, data=data)["leaf-probability"]


def parse_definitions(text):
    matches = re.findall(r"\nSet (\w+) \(\d+ values\):((?:\n  .*)+)", text)
    return {name: re.findall(r"Item \d+", values) for name, values in matches}


def test_tree_text_defines_referenced_sets(tree_rules):
    for text in (TreeText().render(tree_rules), str(tree_rules.tree)):
        outline, definitions = text.partition("\n\n")[0], parse_definitions(text)
        assert "Item" not in outline
        assert set(re.findall(r"in set (\w+)", outline)) == set(definitions) != set()
    tree_sets, rule_sets = map(parse_definitions, (TreeText().render(tree_rules), str(tree_rules)))
    assert tree_sets["A"] == rule_sets["A"]
    notebook_html = tree_rules.tree._repr_html_()
    assert notebook_html.count("<summary>Set ") == len(tree_sets)
    assert notebook_html.index("Item") > notebook_html.index("<summary>Set A (20 values)")


@PARAMETRIZE_FORMATS
def test_tree_reports_list_no_large_set_inline(tree_rules, format):
    text = extract_text(format, tree_rules)
    assert 'of"Item' not in text
    for name, size in set(re.findall(r"inset(\w+)\((\d+)values\)", text)):
        assert len(re.findall(rf'{name}\(?{size}(?:values\):)?"Item', text)) == 1


def test_top_splits_section_defines_sets_of_discarded_tree(tree_rules):
    text = extract_text(Markdown(), replace(tree_rules, rules=tree_rules.rules[-1:], tree=None))
    assert 'of"Item' not in text
    assert re.search(r'insetA\(20values\).*A20"Item', text.partition("Topsplits")[2])
