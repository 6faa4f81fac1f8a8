"""Generate random rule sets with edge-case names, and rows that test their boundaries."""

import math
from dataclasses import replace
from random import Random

from rulemill.model import Column, Condition, Rule, RuleSet
from rulemill.model.data.condition import COMPARISONS
from rulemill.model.data.parsing.scalars import SPACES
from rulemill.model.evaluation.prediction import apply_rules
from rulemill.model.rules.rule import TargetSummary, format_signed_points
from rulemill.plugins.forms.additive_regression import AdditiveRegression
from rulemill.plugins.forms.scorecard import AdditiveClassification

EDGE_CASE_STRINGS = [
    'say "no"', "it's", "back\\slash", "ends\\", "two\nlines", "cr\r\nlf", '"""', "'''", "{{ x }}",
    "{0}", "<script>", "]]>", "a&amp;b", "-- note", "/* c", "a|b", "=1+1", "@cmd", "select",
    "class", "null", "not", "好瓜", "🙂", "a\u2028b", "a\tb", "a\x01b", "007", "100%", "a_c", "$1",
    "`tick`", "x]y", "a.b", "\\u0041", "é", "e\u0301", "rule", "prediction", "src", "value",
]  # fmt: skip
CASE_VARIANTS = ["yes", "Yes", "YES"]
"""Values that differ only in case. Columns that use them set `keep_case`."""


def generate_number(rng):
    return rng.choice(
        [
            rng.randint(-5, 5) * 1.0,
            round(rng.uniform(-100, 100), rng.randint(1, 6)),
            rng.random(),
            rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300),
            0.1 + 0.2,
        ]
    )


def generate_column(rng, name, kind):
    has_missing = rng.random() < 0.5
    if kind == "number":
        options = rng.choice([{}, {"missing": ("-99",), "map": {"77": "1.5"}}])
        return Column(name=name, kind=kind, has_missing=has_missing, **options)
    separator = rng.choice([";", "|", ", ", "\\", "\n"]) if kind == "tags" else None
    pool = [text for text in EDGE_CASE_STRINGS if not separator or separator not in text]
    *values, mapped_value, marker, spelling = rng.sample(pool, 6)
    options = {}
    if kind == "tags":
        values += ["ab", "b", f"p{separator}q", "q"]
        options = {"separator": separator, "options": (f"p{separator}q",)}
    if kind == "ordinal":
        options = {"levels": tuple(values + CASE_VARIANTS[:2])}
    return Column(
        name=name,
        kind=kind,
        values=tuple(values + CASE_VARIANTS[:2]),
        has_missing=has_missing,
        keep_case=True,
        map={mapped_value: values[0], "gone": None},
        missing=(marker,),
        spellings={spelling: values[1]},
        **options,
    )


def generate_column_condition(rng, column):
    or_missing = rng.random() < 0.3
    if rng.random() < 0.12:
        return Condition(column.name, rng.choice(["missing", "present"]))
    if column.numeric:
        return Condition(column.name, rng.choice(["<=", ">"]), generate_number(rng), (), or_missing)
    if column.kind == "tags":
        op = rng.choice(["has", "has", "lacks"])
        return Condition(column.name, op, rng.choice(column.values), (), or_missing)
    values = tuple(rng.sample(column.values, rng.randint(1, 3)))
    return Condition(column.name, rng.choice(["in", "not in"]), None, values, or_missing)


def make_rule_set(columns, conditions, classes=("a", "b"), target="y", seed=0):
    rng, rules = Random(seed), []
    for rule_conditions in [*conditions, ()]:
        counts = tuple(float(rng.randint(1, 50)) for _ in classes)
        probabilities = tuple(count / sum(counts) for count in counts)
        rules.append(
            Rule(
                tuple(rule_conditions),
                classes[counts.index(max(counts))],
                probabilities,
                counts,
                sum(counts),
            )
        )
    target = Column(name=target, kind="category", values=tuple(classes))
    return RuleSet(tuple(columns), target, tuple(classes), tuple(rules))


def generate_rule_set(seed, size=8):
    rng = Random(seed)
    kinds = ["number", "number", "category", "ordinal", "tags"]
    # Consecutive seeds cycle through all the names.
    target, *names = (
        EDGE_CASE_STRINGS[(seed * len(kinds) + i) % len(EDGE_CASE_STRINGS)]
        for i in range(len(kinds) + 1)
    )
    columns = [generate_column(rng, name, kind) for name, kind in zip(names, kinds, strict=True)]
    conditions = [
        [
            generate_column_condition(rng, column)
            for column in rng.choices(columns, k=rng.randint(2, 3))
        ]
        for _ in range(size)
    ]
    return make_rule_set(columns, conditions, sorted([*names, *CASE_VARIANTS[:2]]), target, seed)


def to_points_model(rules, points, policy=None):
    """Return a points model with the conditions of `rules` and the intercept `points[-1]`."""
    classes = rules.classes[:2]
    pairs = zip(rules.rules, points, strict=True)
    point_rules = [
        Rule(r.conditions, format_signed_points(p), (0.5, 0.5), (2.0, 2.0), 4.0, p)
        for r, p in pairs
    ]
    positive = len(points) % 2
    target = rules.target.replace(values=classes, positive=classes[positive])
    form = AdditiveClassification(positive, intercept=-0.9, slope=0.31)
    changes = {"target": target, "classes": classes, "rules": tuple(point_rules), "form": form}
    return replace(rules, tree=None, **changes).apply_policy(policy)


def to_regression_model(rules, form, values):
    """Return a regression model with the conditions of `rules`.

    If `form` is "points", the last of `values` is the intercept.
    """
    is_additive, summary = form == "points", TargetSummary(2.5, 1.5, 1.0, 4.0)
    new_rules = tuple(
        Rule(
            rule.conditions,
            (format_signed_points if is_additive else float)(n),
            (),
            (4.0,),
            4.0,
            n * is_additive,
            summary,
        )
        for rule, n in zip(rules.rules, values, strict=True)
    )
    target = Column(name=rules.target.name, kind="number")
    rules = replace(rules, target=target, classes=(), rules=new_rules, tree=None)
    return replace(rules, form=AdditiveRegression()) if is_additive else rules


def generate_points_model(seed, size=8, policy=None):
    rng = Random(seed)
    points = [rng.choice([-4, -1, 1, 2, 2, 3, 10]) for _ in range(size)]
    return to_points_model(generate_rule_set(seed, size), [*points, (0, 3, -2)[seed % 3]], policy)


def generate_cell(rng, column):
    def pad_text(text):
        return (
            "".join(rng.choices(SPACES, k=rng.choice([0, 0, 1, 3])))
            + text
            + rng.choice(["", *SPACES])
        )

    if column.numeric:
        return rng.choice([generate_number(rng)] * 6 + [None, math.nan, -99.0, 77.0])
    if rng.random() < 0.12:
        return rng.choice([None, "", "?", " ? ", "\u3000"])
    texts = [*column.values * 3, *column.renames, "unseen", CASE_VARIANTS[2], "abc"]
    if column.kind != "tags":
        return pad_text(rng.choice(texts))
    cell = column.effective_separator.join(map(pad_text, rng.sample(texts, rng.randint(0, 4))))
    stripped = cell.strip(SPACES)
    if stripped[:1] not in ("'", '"') and rng.random() < 0.2:
        return f"[{cell}]"
    # Brackets around a cell are list syntax, so a single item in braces would lose them.
    return "b" if stripped[:1] + stripped[-1:] == "{}" else cell


def generate_boundary_rows(rules, seed, extra=20):
    """Return `extra` random rows, boundary rows, and one row per distinct match.

    Boundary rows lie just below, at and just above each threshold, where possible in a row whose
    match depends on that threshold.
    """
    rng = Random(seed)
    pool = [{c.name: generate_cell(rng, c) for c in rules.columns} for _ in range(300)]
    rows = pool[:extra]
    for rule in rules.rules:
        for condition in rule.conditions:
            if condition.op in COMPARISONS:
                values = [
                    math.nextafter(condition.value, direction)
                    for direction in (-math.inf, condition.value, math.inf)
                ]
                trials = [[row | {condition.column: value} for value in values] for row in pool]
                matched = compute_match_keys(
                    rules, [row for trial in trials for row in trial]
                ).reshape(-1, 3)
                rows += trials[(matched.min(axis=1) != matched.max(axis=1)).argmax()]
    row_by_match = dict(zip(compute_match_keys(rules, pool).tolist(), pool, strict=True))
    return rows + list(row_by_match.values())


def compute_match_keys(rules, rows):
    """Return each row's matching rule index or, for an additive model, its total."""
    matches = apply_rules(rules, rows).matches
    return matches.total if rules.form_name == "points" else matches.rule
