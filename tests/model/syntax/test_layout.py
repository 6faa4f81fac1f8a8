"""Test that THEN and each field after it are aligned in printed rules."""

import re
from dataclasses import replace

import pytest
from rulesets import make_rule_set, to_points_model, to_regression_model
from syntax_cases import extract_semantics

from rulemill.model import Column, Condition
from rulemill.model.core.formatting import build_numeric_table, format_sections, measure_width
from rulemill.model.syntax.parser.grammar import parse_rules
from rulemill.model.syntax.parser.resolver import resolve_rules

COLUMN_NAMES = (
    "x",
    "纹理和颜色",
    "อายุผู้ใช้",
    "a rather long name of a column",
    "very " * 20 + "long",
)
COLUMNS = [Column(name=name, kind="number") for name in COLUMN_NAMES]
RULE_COUNT = 13


def build_rules(form, names=COLUMN_NAMES):
    """Return `RULE_COUNT` rules of one to three conditions, with one unconditional rule."""
    conditions = [
        [Condition(names[(n + k) % len(names)], ">", 10.0 ** (n % 4)) for k in range(1 + n % 3)]
        for n in range(RULE_COUNT - 2)
    ]
    rules = make_rule_set(COLUMNS, [*conditions, []], ("好瓜", "not good"))
    probabilities = [0.9981, *(0.5**n for n in range(1, RULE_COUNT))]
    updated_rules = (
        rule._replace(probabilities=(p, 1 - p), counts=(p * 3**n, (1 - p) * 3**n))
        for n, (rule, p) in enumerate(zip(rules.rules, probabilities, strict=True))
    )
    rules = replace(rules, rules=tuple(updated_rules)).apply_policy(None)
    if form == "falling":
        return replace(rules, falling=True, target=rules.target.replace(positive="好瓜"))
    if form == "points":
        return to_points_model(rules, [n - 3 for n in range(RULE_COUNT)])
    if form == "amounts":
        regression_rules = to_regression_model(
            rules, "list", [12.5 * 3**n for n in range(RULE_COUNT)]
        )
        updated_rules = (
            rule._replace(spread=rule.spread._replace(mean=float(rule.prediction)))
            for rule in regression_rules.rules
        )
        return replace(regression_rules, rules=tuple(updated_rules))
    return (
        to_regression_model(rules, "points", [(-7) ** (n % 6) for n in range(RULE_COUNT)])
        if form == "added"
        else rules
    )


def find_match_columns(rules, pattern):
    """Return the terminal column at which `pattern` matches in each THEN or ELSE line."""
    lines = [line for line in str(rules).splitlines() if re.search("THEN|ELSE", line)]
    return [
        measure_width(line[: match.start()])
        for line in lines
        if (match := re.search(pattern, line))
    ]


@pytest.mark.parametrize(
    ("form", "fields"),
    [
        ("list", ["好瓜|not good", "%", r"\("]),
        ("falling", ["% are", "times the average", r"\("]),
        ("amounts", ["on average", r"\("]),
        ("points", [r"[-+]\d+$"]),
        ("added", [r"[-+][\d,]+$"]),
    ],
)
def test_fields_are_aligned_and_text_round_trips(form, fields):
    rules = build_rules(form)
    for pattern in ["THEN|ELSE", *fields]:
        columns = find_match_columns(rules, pattern)
        assert len(columns) >= RULE_COUNT - 2
        assert len(set(columns)) == 1, f"{pattern}\n{rules}"
    assert extract_semantics(
        resolve_rules(parse_rules(str(rules), "rules.txt"), rules)
    ) == extract_semantics(rules)


def test_points_then_column_follows_widest_condition():
    conditions = [Condition(COLUMN_NAMES[3], ">", 1.0), Condition("x", ">", 1.0)]
    rules = to_points_model(make_rule_set(COLUMNS, [conditions]), [1, 0])
    assert str(rules).splitlines()[1:3] == [
        "1. IF   a rather long name of a column > 1",
        "   AND  x > 1                               THEN +1",
    ]


def test_then_wraps_to_next_line_after_overlong_condition():
    rules = to_points_model(
        make_rule_set(COLUMNS, [[Condition(COLUMN_NAMES[4], ">", 1.0)]]), [1, 0]
    )
    assert str(rules).splitlines()[2] == "   THEN +1"


@pytest.mark.parametrize(
    ("text", "expected"), [("好a", 3), ("ผู้", 1), ("e\u0301", 1), ("か\u3099", 2)]
)
def test_width_counts_terminal_cells(text, expected):
    assert measure_width(text) == expected


def test_double_width_heading_is_right_aligned():
    table = build_numeric_table(["Rule", "好瓜"], [["1", "12,345.6"]])
    *_, header, row = format_sections({"Title": ("", table)})
    assert measure_width(header) == measure_width(row)


def test_empty_model_message_does_not_mention_size_limits():
    rules = make_rule_set(COLUMNS, [])
    body, message = str(rules).splitlines()
    assert message == "No rule was learned, so every row gets the same answer."
    legacy_message = (
        "No pattern was strong enough for a rule within the size limits, so every row gets the "
        "same answer."
    )
    for sentence in (message, legacy_message):
        assert extract_semantics(
            resolve_rules(parse_rules(f"{body}\n{sentence}", ""), rules)
        ) == extract_semantics(rules)
