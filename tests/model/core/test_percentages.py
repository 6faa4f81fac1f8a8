"""Test that percentages near 0% or 100% keep two significant digits of their distance from it."""

import re
from dataclasses import replace

import pandas as pd
import pytest
from rulesets import make_rule_set, to_points_model

from rulemill.model import Column, Condition, Rule, RuleSet
from rulemill.model.core.formatting import (
    choose_percent_format,
    format_percent,
    format_precise_percent,
)
from rulemill.stages.export.formats.html import Html
from rulemill.stages.export.formats.markdown import Markdown
from rulemill.stages.export.formats.svg import Svg


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [
        (0, "0%"),
        (1e-9, "<0.0001%"),
        (1.24e-6, "0.00012%"),
        (0.00016, "0.016%"),
        (0.0024, "0.24%"),
        (0.00996, "1.0%"),
        (0.063, "6.3%"),
        (0.0996, "10%"),
        (0.45, "45%"),
        (0.986, "99%"),
        (0.9981, "99.81%"),
        (0.999984, "99.9984%"),
        (1 - 1e-9, ">99.9999%"),
        (1 - 1e-15, "100%"),
        (1, "100%"),
    ],
)
def test_format_percent(fraction, expected):
    assert format_percent(fraction) == expected


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0, "0.0%"), (0.0024, "0.24%"), (0.45, "45.0%"), (0.9924, "99.24%")]
)
def test_min_decimals_never_removes_a_significant_digit(fraction, expected):
    assert format_precise_percent(fraction, 1) == expected


@pytest.mark.parametrize(
    ("fractions", "expected"),
    [
        ([0.99, 0.96, 0.61, 0.612], ["99%", "96%", "61%", "61%"]),
        ([0.986, 0.994, 0.6], ["98.6%", "99.40%", "60%"]),
        ([0.9981, 0.97], ["99.81%", "97.0%"]),
        ([1.0, 0.97], ["100%", "97%"]),
    ],
)
def test_high_percentages_get_decimals_when_needed_to_distinguish_them(fractions, expected):
    assert list(map(choose_percent_format(fractions), fractions)) == expected


def build_rare_class_list(falling):
    """Return three rules that cover a million rows each, of which 2,400, 1,600 and 31 are bad."""
    conditions = [[Condition("x", ">", 2.0)], [Condition("x", ">", 1.0)]]
    rules = make_rule_set([Column(name="x", kind="number")], conditions, ("good", "bad"))
    counted_rules = tuple(
        Rule(
            rule.conditions,
            "good",
            (1 - bad_count / 1e6, bad_count / 1e6),
            (1e6 - bad_count, bad_count),
            1e6,
        )
        for rule, bad_count in zip(rules.rules, (2400, 1600, 31), strict=True)
    )
    return replace(
        rules, rules=counted_rules, falling=falling, target=rules.target.replace(positive="bad")
    )


@pytest.mark.parametrize("render", [str, Html().render, Markdown().render, Svg().render])
@pytest.mark.parametrize(
    ("falling", "expected"),
    [(True, {"0.24%", "0.16%", "0.0031%"}), (False, {"99.76%", "99.84%", "99.9969%"})],
)
def test_rare_rates_are_rendered_distinctly(render, falling, expected):
    assert expected <= set(re.findall(r"[\d.]+%", render(build_rare_class_list(falling))))


@pytest.mark.parametrize("format", [Html(), Markdown()], ids=lambda format: format.name)
def test_rare_rate_interval_has_distinct_bounds(format):
    assert "0.23% to 0.25%" in format.render(build_rare_class_list(falling=True))
    assert "99.75% to 99.77%" in format.render(build_rare_class_list(falling=False))


def test_points_table_and_axis_keep_precision_of_rare_rates():
    rules = to_points_model(build_rare_class_list(falling=False), [1, 1, 0])
    form = replace(rules.form, intercept=-8.0, slope=0.4)
    rules = replace(rules, form=form)
    assert "\nbad     0.034%  0.050%  0.075%\n" in str(rules)
    assert ">0.08%</text>" in Svg().render(rules)


def test_audit_keeps_two_digits_of_rates_and_differences():
    data = pd.DataFrame({"x": [1, 1, 0, 0], "y": ["bad", "good"] * 2, "n": [24, 6, 16, 99_954]})
    rules = RuleSet.parse("IF x is 1 THEN bad ELSE good", data, "y", count="n")
    baseline = RuleSet.parse("ELSE good", data, "y", count="n")
    tokens = str(rules.audit(data, against=baseline)).split()
    # Rule 1's coverage, the default rule's rate, the accuracy, and rule 1's accuracy gain.
    assert {"0.030%", "0.016%", "99.978%", "+0.018", "-0.018"} <= set(tokens)
