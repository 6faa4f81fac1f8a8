"""Test the rule parser: round trips of printed rules, syntax variants and error locations."""

import logging
from dataclasses import replace
from random import Random

import pandas as pd
import pytest
from rulesets import (
    make_rule_set,
)
from syntax_cases import extract_semantics, generate_rules

from rulemill.model import Column, RulemillError, RuleSet
from rulemill.model.syntax.parser.grammar import parse_rules
from rulemill.model.syntax.parser.resolver import resolve_rules
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import FORMS, build_learning_steps

TEXT_FORMS = ["list", "costs", "deferring", "falling", "points", "amounts", "added amounts"]


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_printed_rules_round_trip(form):
    for seed in range(60):
        rules = generate_rules(form, seed)
        if seed % 7 == 0 and form != "falling":
            rules = replace(rules, stale="my model.json")
        template = replace(rules, policy=rules.policy if rules.stale else None, falling=False)
        reparsed = resolve_rules(parse_rules(str(rules), "rules.txt"), template)
        assert extract_semantics(reparsed) == extract_semantics(rules), str(rules)
        if form == "costs":
            assert reparsed.policy == rules.policy


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "load", "line"),
    [
        ("credit_g", {"target": "class"}, {"budget": 0.2}),
        ("penguins", {"target": "class", "positive": "Adelie"}, {}),
        ("concrete", {"target": "amount"}, {}),
    ],
)
def test_learned_rules_round_trip_with_only_training_data(recipes, form, name, load, line):
    data = pd.read_csv(recipes / f"data/{name}.csv").sample(300, random_state=0)
    steps = build_learning_steps(load, {}, {}, None, form, line)
    rules = list(run({"steps": steps}, data=data).values())[-1]
    reparsed = RuleSet.parse(str(rules), data, load["target"])
    assert extract_semantics(reparsed) == extract_semantics(rules)
    assert (reparsed.predict(data) == rules.predict(data)).all()
    assert extract_semantics(RuleSet.parse(str(reparsed), data, like=rules)) == extract_semantics(
        rules
    )


LOANS = pd.DataFrame(
    {
        "grade": list("ABFG") * 10,
        "income": range(10_000, 50_000, 1000),
        "debt to income": [0.45, 0.2, 0.7, None, 0.1] * 8,
        "term": [36, 60] * 20,
        "pets": ["cat;dog", "dog", "cat", "eel"] * 10,
        "class": ["good", "good", "bad", "bad", "good"] * 8,
    }
)


def read_rule_set(text, **options):
    return RuleSet.parse(text, LOANS, "class", **options)


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("GRADE is one of “F”, ‘G’", 'grade is one of "F", "G"'),
        ("grade in (f, g)", 'grade is one of "F", "G"'),
        ("grade is F or G", 'grade is one of "F", "G"'),
        ("grade not in ['A','B']", 'grade is none of "A", "B"'),
        ("grade<>A", 'grade is not "A"'),
        ("income<$30,000", "income < 30000"),
        ("30000 > income", "income < 30000"),
        ("income is at least 3e4", "income >= 30000"),
        ("income is 30000 or more", "income >= 30000"),
        ("income between 20,000 and 30,000", "20000 <= income <= 30000"),
        ("(debt to income ≥ .45 or is missing)", "debt to income >= 0.45 or missing"),
        ("`debt to income` is not missing", "debt to income is present"),
        ("term == 60", "term is 60"),
        ("term is one of 36,60", 'term is one of "36", "60"'),
        ("pets has cat\n  # why\n  and pets lacks dog", 'pets has "cat" AND pets lacks "dog"'),
    ],
)
def test_condition_syntax_variants_parse_to_canonical_form(typed, printed):
    assert read_rule_set(f"if {typed} then bad\nelse good").to_frame()["conditions"][0] == printed


@pytest.mark.parametrize(
    "text",
    [
        "IF income < 30000 THEN bad ELSE IF term = 60 THEN bad ELSE good",
        "\ufeff1) if income < 30000, then BAD.\r\n2) if term = 60 then 'bad'  # why"
        "\r\notherwise: good",
        "IF\tincome\u00a0<\u00a030000\nTHEN\n  class = bad\n\n\nIF term = 60 THEN bad"
        " (old rule)\rELSE good",
    ],
)
def test_layout_variants_parse_to_same_rules(text):
    canonical_text = "IF income < 30000 THEN bad\nIF term = 60 THEN bad\nELSE good"
    assert extract_semantics(read_rule_set(text)) == extract_semantics(
        read_rule_set(canonical_text)
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_rule_file_is_parsed_in_common_encodings(tmp_path, encoding):
    text = "# The branch’s policy\r\nIF grade is one of “F”, “G” THEN bad\r\nELSE good\r\n"
    (tmp_path / "policy.txt").write_bytes(text.encode(encoding))
    assert extract_semantics(read_rule_set(tmp_path / "policy.txt")) == extract_semantics(
        read_rule_set(text)
    )


def test_strict_and_inclusive_bounds_are_exact():
    rules = read_rule_set("IF income < 30000 THEN bad IF debt to income >= 0.45 THEN bad ELSE good")
    rows = [
        {"income": income, "debt to income": ratio}
        for income, ratio in [(29999.99, 0), (30000, 0), (1e5, 0.45)]
    ]
    assert rules.predict(rows).tolist() == ["bad", "good", "bad"]


def test_points_without_threshold_predict_most_probable_class():
    rules = read_rule_set(
        "IF debt to income > 0.5 THEN +3\nIF debt to income is missing THEN 2 points",
        positive="bad",
    )
    assert rules.form_name == "points"
    assert (rules.predict(LOANS) == LOANS["class"]).all()


def test_answer_directive_uses_rule_numbers_from_text():
    text = (
        '2. IF term = 60 THEN 40% are bad\n3. ELSE 9% are bad\nAnswer "bad" at rule 2, else "good".'
    )
    assert [rule.prediction for rule in read_rule_set(text).rules] == ["bad", "good"]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("# a\nIF incom > 5 THEN bad\nELSE good", 2, 'no column "incom". Did you mean "income"?'),
        ("IF income > 5\nTHEN bda\nELSE good", 2, '"bda" is not a class. Did you mean "bad"?'),
        ("IF income > 5\nIF term = 60 THEN bad", 2, "expected AND or THEN at character 1"),
        ("IF income THEN bad", 1, "expected a test"),
        ("IF income > 5 THEN\nELSE good", 2, "expected a class"),
        ("IF income >", 1, "the text ends"),
        ("IF income > 5 OR term = 60 THEN bad", 1, "a rule for each alternative"),
        ('IF grade is "F THEN bad', 1, "not closed"),
        ("IF income > lots THEN bad ELSE good", 1, '"lots" is not a number'),
        ("IF income > inf THEN bad ELSE good", 1, '"inf" is not a number'),
        ("IF debt to income > 0,45 THEN bad ELSE good", 1, "with a point"),
        ("IF debt to income > 45% THEN bad ELSE good", 1, "without %"),
        ("IF grade > C THEN bad ELSE good", 1, "unordered labels"),
        ('IF grade is "?" THEN bad ELSE good', 1, "is missing"),
        ("IF class is bad THEN bad ELSE good", 1, "is the target"),
        ("IF NOT grade is A THEN bad ELSE good", 1, "NOT cannot"),
        ("IF income > 5 THEN bad", 1, "no ELSE"),
        ("ELSE good\nIF income > 5 THEN bad", 2, "no rule can follow"),
        ("", 1, "there is no rule"),
        ("Dear all,", 1, "expected IF or ELSE"),
        ("IF income > 5 THEN +1.5", 1, "whole number"),
        ("IF income > 5 THEN +1\nAnswer bad when high", 2, "expected a sentence"),
        ("IF income > 5 THEN 9% are bad\nELSE 2% are bad", 1, "a rate but no class"),
        (
            'IF term = 60 THEN 9% are bad\nELSE good\nAnswer "bad" at rule 4, else "good".',
            3,
            "number 4",
        ),
        ("IF __import__('os') > 1 THEN bad ELSE good", 1, "no column"),
    ],
)
def test_parse_error_names_file_and_line(tmp_path, text, line, words):
    path = tmp_path / "policy.txt"
    path.write_text(text, "utf-8")
    with pytest.raises(RulemillError) as exc_info:
        read_rule_set(path)
    assert f"{path}:{line}: " in str(exc_info.value)
    assert words in str(exc_info.value)


def test_unknown_label_logs_warning_with_suggestion(caplog):
    with caplog.at_level(logging.WARNING):
        read_rule_set("IF term = 60\nAND pets has dgo THEN bad ELSE good")
    [message] = caplog.messages
    assert message.startswith('the rules:2: rule 1 tests "pets" for "dgo"')
    assert 'Did you mean "dog"?' in message


def test_ambiguous_threshold_is_rejected_for_decimal_comma_column():
    template = make_rule_set([Column(name="x", kind="number", decimal=",")], [])
    assert (
        resolve_rules(parse_rules("IF x > 1.234 THEN a ELSE b", ""), template)
        .rules[0]
        .conditions[0]
        .value
        == 1.234
    )
    for literal in ("1,500", "30.000"):
        with pytest.raises(RulemillError, match="is ambiguous"):
            resolve_rules(parse_rules(f"IF x > {literal} THEN a ELSE b", ""), template)


def test_deeply_nested_parentheses_do_not_hit_recursion_limit():
    assert (
        len(read_rule_set("IF " + "(" * 3000 + "income > 1" + ")" * 3000 + " THEN bad ELSE good"))
        == 2
    )


FUZZ_TOKENS = [
    *"#\"`“”'(),.<%+-\\\n0\0٣", "IF", "THEN", "ELSE", "AND", "or", "is", "not", "one of", "has",
    ">=", "1.", "1e999", "9" * 400, "\\ud800", "missing", "Answer ", "Points 1\n", "Start from ",
    " at rule ", " points", " are ", "  (", " from ", " to ", "ALWAYS", "costs 1e99", "at least 0%",
]  # fmt: skip


def mutate_text(rng, text):
    for _ in range(rng.randint(1, 3)):
        position, copy_start = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        insertion = rng.choice(
            [
                rng.choice(FUZZ_TOKENS),
                f" {rng.choice(FUZZ_TOKENS)} ",
                "",
                text[copy_start : copy_start + 30],
            ]
        )
        text = text[:position] + insertion + text[position + rng.choice([0, 0, 1, 4, 25]) :]
    return text


def fuzz_parser(seed, trial_count):
    """Return how many mutated texts parse. The others must raise a located RulemillError."""
    rng, accepted_count = Random(seed), 0
    rules = generate_rules(TEXT_FORMS[seed % len(TEXT_FORMS)], seed)
    template = replace(rules, policy=None)
    for text in (mutate_text(rng, str(rules)) for _ in range(trial_count)):
        try:
            parsed = parse_rules(text, "rules.txt")
            parsed.infer_column_options()
            resolved = resolve_rules(parsed, template)
        except RulemillError as error:
            assert str(error).startswith("rules.txt"), text
            continue
        if getattr(resolved.form, "intervals", True):
            reparsed = resolve_rules(
                parse_rules(str(resolved), "rules.txt"), replace(template, policy=resolved.policy)
            )
            assert [rule[1] for rule in reparsed.rules] == [rule[1] for rule in resolved.rules], (
                text
            )
        accepted_count += 1
    return accepted_count


def test_mutated_text_parses_or_raises_located_error():
    assert 0 < sum(fuzz_parser(seed, 25) for seed in range(28)) < 700


@pytest.mark.parametrize(
    "text",
    [
        "The likeliest class is accepted " + "at least 1% " * 50_000,
        "IF income is " + '"\\' * 50_000,
        "IF income" + " (" * 50_000,
        "IF income > 1 THEN bad " * 100_001,
    ],
    ids=["sentence", "escapes", "brackets", "rules"],
)
def test_long_repetitive_text_is_rejected(text):
    with pytest.raises(RulemillError):
        read_rule_set(text)
