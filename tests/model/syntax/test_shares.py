"""Test that printed proportions name the target of a boolean class, and any weight column."""

import html
import logging
import re
from dataclasses import replace
from random import Random

import numpy as np
import pandas as pd
import pytest
from syntax_cases import EDGE_CASE_NAMES, extract_semantics, generate_rules

from rulemill.model import RulemillError, RuleSet
from rulemill.model.rules.decision_threshold import ThresholdPolicy
from rulemill.model.syntax.parser.grammar import parse_rules
from rulemill.model.syntax.parser.resolver import resolve_rules
from rulemill.model.syntax.proportions import find_flag_classes
from rulemill.pipeline import run
from rulemill.stages.export.formats.html import Html
from rulemill.stages.export.formats.markdown import Markdown
from rulemill.stages.export.formats.svg import Svg

RULE_TEXTS = {
    "list": 'IF foreign is "yes" THEN {1}\nELSE {0}',
    "falling": 'IF foreign is "yes" THEN 9% are {1}\nELSE 1% are {1}\n'
    'Answer "{1}" at rule 1, else "{0}".',
    "points": 'IF foreign is "yes" THEN +2\nAnswer "{1}" from 2 points, else "{0}".',
}


def generate_transactions(labels=("0", "1")):
    """Return 1,000 rows, of which 100 are foreign and hold half of the total `amount`.

    80 of the foreign rows are fraud, as are 9 of the 900 others.
    """
    index = np.arange(1000)
    is_fraud = (index < 80) | (index >= 991)
    return pd.DataFrame(
        {
            "foreign": np.where(index < 100, "yes", "no"),
            "amount": np.where(index < 100, 4.5, 0.5),
            "fraud": np.take(labels, is_fraud * 1),
        }
    )


def build_rules(form, labels=("0", "1"), **options):
    return RuleSet.parse(
        RULE_TEXTS[form].format(*labels), generate_transactions(labels), "fraud", **options
    )


def normalize_text(text):
    return " ".join(html.unescape(text).split())


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["0", "1"], {"0", "1"}),
        (["-1", "1"], {"-1", "1"}),
        (["False", "True"], {"False", "True"}),
        (["N", "Y"], {"N", "Y"}),
        (["3", "not 3"], {"3"}),
        (["F", "M"], set()),
        (["bad", "good"], set()),
        (["maybe", "no", "yes"], set()),
    ],
)
def test_find_flag_classes_selects_boolean_and_numeric_labels(classes, expected):
    assert find_flag_classes(classes) == expected


@pytest.mark.parametrize("labels", [("0", "1"), ("false", "true"), ("no", "yes")])
@pytest.mark.parametrize(
    ("form", "phrases"),
    [
        ("list", ["THEN fraud = {1} 80% (80 of 100 rows)", "ELSE fraud = {0} 99% (891 of"]),
        (
            "falling",
            [
                "8.9% of all rows have fraud = {1}.",
                "THEN 80% have fraud = {1}",
                "so far 10% of rows, 90% of rows with fraud = {1})",
            ],
        ),
        ("points", ["Points 0 2 fraud = {1} "]),
    ],
)
def test_boolean_class_is_qualified_by_target_name(form, phrases, labels):
    rules = build_rules(form, labels)
    for phrase in phrases:
        assert phrase.format(*labels) in normalize_text(str(rules))
    reparsed = RuleSet.parse(str(rules), generate_transactions(labels), "fraud")
    assert (str(reparsed), reparsed.form_name) == (str(rules), form)


@pytest.mark.parametrize("format", [Html(), Markdown(), Svg()], ids=lambda format: format.name)
@pytest.mark.parametrize("form", RULE_TEXTS)
def test_reports_never_show_unqualified_boolean_class(form, format):
    page = normalize_text(format.render(build_rules(form)))
    assert "fraud = 1" in page
    assert not re.search(r"\b(are|of|Really) 1(?![\d,.]\d|\d| rule)", page)


@pytest.mark.parametrize("weight", [None, "amount"])
def test_unavoidable_error_count_is_reported_only_when_unweighted(weight):
    note = {"of_rows": 1000, "groups": 2, "rows": 1000, "outvoted": 29}
    rules = build_rules("list", weight=weight)
    report = Markdown().render(replace(rules, notes=rules.notes | {"contradictions": note}))
    assert "1,000 of 1,000 rows contradict each other" in report
    assert ("at least 29 of them wrong" in report) == (weight is None)


def test_boolean_class_rules_parse_with_renamed_target():
    data = generate_transactions().rename(columns={"fraud": "y"})
    for form in RULE_TEXTS:
        rules = build_rules(form)
        assert extract_semantics(RuleSet.parse(str(rules), data, "y")) == extract_semantics(rules)
    with pytest.raises(RulemillError, match='"foreign = 1" is not a class'):
        RuleSet.parse('IF foreign is "yes" THEN foreign = 1 ELSE 0', data, "y")


def test_one_vs_rest_numeric_class_round_trips():
    data = generate_transactions()
    data.loc[500:600, "fraud"] = "2"
    rules = RuleSet.parse('IF foreign is "yes" THEN 1 ELSE not 1', data, "fraud")
    assert "THEN fraud = 1" in str(rules)
    assert str(RuleSet.parse(str(rules), data, "fraud")) == str(rules)


@pytest.mark.parametrize(
    ("form", "labels", "phrases"),
    [
        ("list", ("0", "1"), ["(weighted by amount, 100 rows)"]),
        (
            "falling",
            ("0", "1"),
            [
                "% of total amount has fraud = 1.",
                "% of amount has fraud = 1",
                "(100 rows; so far 50% of amount, 99% of amount with fraud = 1)",
            ],
        ),
        (
            "falling",
            ("good", "bad"),
            ["of total amount is bad.", "% of amount is bad", "99% of amount that is bad)"],
        ),
    ],
)
def test_weighted_proportion_names_weight_column(form, labels, phrases):
    text = normalize_text(str(build_rules(form, labels, weight="amount")))
    for phrase in phrases:
        assert phrase in text


@pytest.mark.parametrize("format", [Html(), Markdown(), Svg()], ids=lambda format: format.name)
@pytest.mark.parametrize("form", RULE_TEXTS)
def test_reports_never_describe_weights_as_rows(form, format):
    page = normalize_text(format.render(build_rules(form, weight="amount")))
    assert re.search("(of|by) amount", page)
    assert not re.search(r"(%|[Ss]hare) of (all )?rows|% (are|have) ", page)


@pytest.mark.parametrize("weight", [None, "amount"])
@pytest.mark.parametrize("form", RULE_TEXTS)
def test_evaluation_names_target_and_weight_column(form, weight, caplog):
    text, unit = RULE_TEXTS[form].format("0", "1"), weight or "rows"
    steps = [
        {"stage": "load", "target": "fraud", "weight": weight, "positive": "1"},
        {"stage": "read-rules", "text": text},
        {"stage": "evaluate", "folds": 2, "against": text},
    ]
    with caplog.at_level(logging.INFO, "rulemill"):
        rules = run({"steps": steps}, data=generate_transactions())["evaluate"]
    for page in (caplog.text, Markdown().render(rules), Html().render(rules)):
        assert re.search(rf"tenth of {unit} holds [\d.]+% of {unit} with fraud = 1\.", page)
        assert f") of unseen {unit}, with a recall" in page
        assert "Really fraud = 1" in page
        assert not re.search(r'(of|Really) "?1"?[ .<]+(?![\d ]|rule)', html.unescape(page))
        assert not (weight and re.search(r"(%|[Ss]hare) of (all )?rows|Riskiest rows", page))


def test_audit_names_target_and_weight_column():
    text = str(build_rules("points").audit(generate_transactions(), weight="amount"))
    assert set(re.findall(r"Share of \w+(?: → \w+)?", text)) == {"Share of rows → amount"}
    assert set(re.findall(r"Rate of (\w+ = \d|\d)", text)) == {"fraud = 0", "fraud = 1"}


def test_points_and_regression_text_name_weight_column():
    report = Markdown().render(build_rules("points", weight="amount"))
    assert "holds for 50% of amount, of which 80% has fraud = 1" in report
    data = generate_transactions().assign(loss=np.arange(1000) % 100)
    options = {"weight": "amount", "columns": {"loss": "number"}}
    list_model = RuleSet.parse('IF foreign is "yes" THEN 50 ELSE 40', data, "loss", **options)
    assert re.search(r"between 2\d and 7\d for half of amount; 100 rows\)", str(list_model))
    additive_model = RuleSet.parse('IF foreign is "yes" THEN +5', data, "loss", **options)
    assert "holds for 50% of amount, with a weighted mean of 50" in Markdown().render(
        additive_model
    )


@pytest.mark.parametrize(
    ("aim", "expected"),
    [
        ("budget", "it flags at most 60% of amount."),
        ("recall", "it catches 60% of such rows' amount."),
        ("precision", "60% of the flagged amount is in such rows."),
    ],
)
def test_weighted_threshold_policy_names_weight_column(aim, expected):
    policy = ThresholdPolicy.model_validate({aim: 0.6, "positive": "1", "line": 0.5})
    rules = build_rules("points", weight="amount").apply_policy(policy)
    assert f"was set so that {expected}" in str(rules)
    assert extract_semantics(
        RuleSet.parse(str(rules), generate_transactions(), "fraud")
    ) == extract_semantics(rules)


def test_recounted_model_names_weight_column_of_recount():
    data = generate_transactions().rename(columns={"amount": "exposure"})
    assert "of total exposure" in str(build_rules("falling").recount(data, weight="exposure"))
    assert "of all rows" in str(build_rules("falling", weight="amount").recount(data))


@pytest.mark.parametrize("classes", [("0", "1"), ("-1", "+1"), ("no", "yes"), None])
@pytest.mark.parametrize("form", ["list", "falling", "points", "amounts"])
def test_edge_case_target_and_weight_names_round_trip(form, classes):
    extra_names = ["a  (3) b", "x is y", "x has y", "a = 1", "in", "are", "a.b-c d", "2020"]
    for seed, name in enumerate([*EDGE_CASE_NAMES, *extra_names]):
        rules = generate_rules(form, seed)
        if classes and rules.classes:
            rules = rename_classes(rules, classes)
        weight = Random(seed).choice([*EDGE_CASE_NAMES, *extra_names])
        note = {"name": None, "rows": 9.0, "weight": weight}
        rules = replace(rules, weighted=bool(seed % 3), notes={"recounted": note})
        if name not in (column.name for column in rules.columns):
            rules = replace(rules, target=rules.target.replace(name=name))
        reparsed = resolve_rules(
            parse_rules(str(rules), "rules.txt"), replace(rules, falling=False)
        )
        assert extract_semantics(reparsed) == extract_semantics(rules), str(rules)
        assert reparsed.falling == rules.falling


def rename_classes(rules, classes):
    """Keep two classes, renamed to `classes`. Each rule predicts the more probable one."""
    positive = rules.positive and classes[rules.classes.index(rules.positive)]
    binary_rules = tuple(
        rule._replace(probabilities=(p := rule.probabilities[0], 1 - p), counts=rule.counts[:2])
        for rule in rules.rules
    )
    target = rules.target.replace(values=classes, positive=positive)
    return replace(
        rules, target=target, classes=classes, rules=binary_rules, policy=None
    ).apply_policy(None)


@pytest.mark.parametrize(
    ("form", "text"),
    [
        (
            "list",
            '1. IF   foreign is "yes"\n   THEN 1   79%  (weighted, 100 rows)\n'
            "2. ELSE 0  >99%  (weighted, 900 rows)",
        ),
        (
            "falling",
            '1.9% of all rows are 1.\n1. IF   foreign is "yes"\n'
            "   THEN 17% are 1   9.1 times the average  (weighted, 2,041 rows; so far <1% of rows,"
            " 93% of 1)\n2. ELSE <0.1% are 1                         (weighted, 17,959 rows)\n"
            'Answer "1" at rule 1, else "0".',
        ),
        (
            "points",
            'Add the points of every rule that holds.\n1. IF   foreign is "yes"  THEN +2\n\n'
            'Points      0      2\n1       <0.1%    79%\nAnswer "1" from 2 points, else "0".',
        ),
    ],
)
def test_format_2_text_still_parses(form, text):
    rules = RuleSet.parse(text, generate_transactions(), "fraud")
    assert (rules.form_name, extract_semantics(rules)) == (
        form,
        extract_semantics(build_rules(form)),
    )
