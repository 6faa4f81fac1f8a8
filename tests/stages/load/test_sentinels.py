"""Sentinel codes: their inference, conditions on them, and predictions in every export."""

import math
import runpy
from itertools import combinations

import engines
import numpy as np
import pandas as pd
import pytest
from rulesets import compute_match_keys

from rulemill.model import Condition, RulemillError, RuleSet
from rulemill.model.data.condition import merge_conditions
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.recipe.default import build_learning_steps
from rulemill.stages.export.formats.csv import Csv
from rulemill.stages.export.formats.python import Python

ROW_COUNT = 3000
FORMS = ("list", "falling", "points", "tree")


def load_table(frame, **options):
    return run({"steps": [{"stage": "load", "target": "y", **options}]}, data=frame)["load"]


def learn_rules(frame, form, **load_options):
    steps = build_learning_steps({"target": "y", **load_options}, {}, {}, form=form)
    return list(run({"steps": steps}, data=frame).values())[-1]


def create_credit_frame(missing_fraction=0.0, seed=0):
    """Return a frame whose risk is high for a recent late payment and for -9, and low for -7."""
    rng = np.random.default_rng(seed)
    months = rng.integers(0, 80, ROW_COUNT).astype(float)
    draws = rng.random(ROW_COUNT)
    months[draws < 0.4] = -7
    months[draws < 0.15] = -9
    months[draws > 1 - missing_fraction] = np.nan
    risk = np.select([months == -9, months == -7, months <= 20], [0.85, 0.03, 0.75], 0.3)
    outcome = np.where(rng.random(ROW_COUNT) < risk, "bad", "good")
    return pd.DataFrame({"months": months, "age": rng.integers(18, 80, ROW_COUNT), "y": outcome})


def infer_codes(values, codes, repeats=40):
    cells = np.concatenate([values, np.repeat(codes, repeats)]).astype(float)
    frame = pd.DataFrame({"x": cells, "y": np.resize(["a", "b"], len(cells))})
    [column] = load_table(frame, columns={"x": "number"}).columns
    return list(column.sentinel_codes)


RNG = np.random.default_rng(0)
SENTINEL_CASES = {
    "negative codes": (RNG.integers(0, 80, 900), [-9, -8, -7], 40),
    "negative code beside signed values": (RNG.normal(15, 9, 900).round(1), [-200], 40),
    "one row of -999": (RNG.gamma(2, 400, 900), [-999], 1),
    "-1 as a spike": (RNG.integers(0, 400, 900), [-1], 500),
    "nines above a long tail": (RNG.lognormal(11, 1, 900).round(), [9999998, 9999999], 40),
    "survey codes": (RNG.integers(1, 6, 900), [77, 99], 40),
    "decimal nines": (RNG.normal(20, 5, 900).round(1), [999.9], 40),
    "-999 beside prices": (RNG.choice([19, 49, 99, 199, 899], 900), [-999], 40),
    "nines beside prices": (RNG.choice([19, 49, 99, 199, 899], 900), [9999999], 40),
    "an outlier beyond nines": (np.append(RNG.integers(1, 9000, 900), 12e6), [9999999], 40),
    "an outlier beyond -999": (np.append(RNG.integers(1, 90, 900), -1500), [-999], 40),
    "an integer limit": (RNG.integers(1, 9000, 900), [2**31 - 1], 40),
    "negative survey codes": (RNG.integers(1, 6, 900), [-9, -8], 40),
    "both ends": (RNG.integers(1, 6, 900), [-999, 99], 40),
    "positive code beside negative days": (-RNG.integers(0, 9000, 900), [365243], 40),
    "eights": (RNG.integers(1, 900, 900), [8888], 40),
    "sevens and eights beside a scale": (RNG.integers(1, 6, 900), [777, 888], 40),
    "negative eights beside signed values": (RNG.normal(0, 90, 900).round(), [-8888], 40),
    "-999 beside one value": (np.ones(900), [-999], 40),
    "nines just beyond a bounded range": (RNG.integers(1, 400, 900), [999], 40),
}
QUANTITY_CASES = {
    "signed integers": RNG.integers(-20, 20, 900),
    "a short negative tail": RNG.poisson(4, 900) - 2,
    "signs": RNG.integers(-1, 2, 900),
    "ages up to 99": RNG.integers(18, 100, 900),
    "prices": RNG.choice([19, 49, 99, 199, 999], 900),
    "a price list": RNG.choice([5, 10, 15, 20, 25, 99], 900),
    "UTC offsets": RNG.choice([-8, -5, 0, 1, 2], 900),
    "steps of ten": 10 * RNG.integers(-1, 30, 900),
    "a cap": RNG.lognormal(5, 1, 900).clip(max=500),
    "zeros beside large values": RNG.normal(120, 10, 900) * (RNG.random(900) < 0.8),
    "one outlier": np.append(RNG.poisson(5, 900), 97),
    "a fixed loss among profits": np.append(RNG.normal(0, 6, 900).round(1), [-100] * 40),
    "a fixed loss among a few losses": np.append(RNG.integers(-10, 50, 900), [-100] * 40),
    "a fixed loss among losses": np.append(RNG.integers(-30, 0, 900), [-100] * 40),
    "a top code on a long tail": np.append(np.geomspace(100, 41310, 60).round(), [99999] * 40),
    "lucky prices": RNG.choice([18, 28, 68, 88, 168, 888], 900),
    "one row of eights": np.append(RNG.integers(1, 900, 900), 8888),
    "a fee or none": RNG.choice([0, 999], 900),
    "a flag of -1 and 1": RNG.choice([-1, 1], 900),
}


@pytest.mark.parametrize("case", SENTINEL_CASES)
def test_codes_are_inferred(case):
    values, codes, repeats = SENTINEL_CASES[case]
    assert infer_codes(values, codes, repeats) == codes


@pytest.mark.parametrize("case", QUANTITY_CASES)
def test_quantities_have_no_codes(case):
    assert infer_codes(QUANTITY_CASES[case], []) == []


def test_declared_sentinels_override_inference():
    frame = create_credit_frame()
    for declared in ([], [-9]):
        table = load_table(frame, columns={"months": {"sentinels": declared}})
        assert list(table.columns[0].sentinel_codes) == declared
        assert table.to_frame()["months"].tolist() == frame["months"].tolist()


@pytest.mark.parametrize("declared", [["none"], [1e30]])
def test_invalid_sentinel_is_rejected(declared):
    with pytest.raises(RulemillError, match="sentinels"):
        load_table(create_credit_frame(), columns={"months": {"sentinels": declared}})


@pytest.mark.parametrize("options", [{}, {"cuts": [30]}])
def test_sentinel_in_target_raises_with_advice(options):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(500), "y": rng.uniform(10, 60, 500).round(1)})
    frame.loc[:19, "y"] = -999
    with pytest.raises(RulemillError, match=r"-999 in 20 rows.*`missing: \[-999\]`"):
        load_table(frame, columns={"y": options} if options else {})
    assert load_table(frame, columns={"y": options | {"missing": [-999]}}).rows == 480
    assert load_table(frame, columns={"y": options | {"sentinels": []}}).rows == 500


@pytest.mark.parametrize("blank_share", [0, 0.1])
@pytest.mark.parametrize("form", FORMS)
def test_codes_get_separate_risks(form, blank_share):
    frame = create_credit_frame(blank_share)
    rules = learn_rules(frame, form, positive="bad")
    thresholds = [c.value for rule in rules.rules for c in rule.conditions if c.bound]
    assert thresholds
    assert min(thresholds) > 0
    probe = pd.DataFrame({"months": [-9, -7, 5, 60], "age": 40})
    risks = np.asarray(rules.predict_proba(probe))[:, rules.classes.index("bad")]
    assert risks[1] < 0.25 and risks[3] < 0.4
    assert risks[0] > 0.65 and risks[2] > 0.65


def test_points_give_each_code_one_rule():
    rules = learn_rules(create_credit_frame(), "points", positive="bad")
    rule_conditions = {rule.conditions for rule in rules.rules[:-1]}
    assert {conditions[0][1:3] for conditions in rule_conditions if conditions[0].is_sentinel} == {
        ("=", -9),
        ("=", -7),
    }
    assert all(
        len(conditions) == 1 and not conditions[0].or_missing for conditions in rule_conditions
    )


def test_direction_does_not_constrain_codes():
    columns = {"months": {"direction": "down"}}
    rules = learn_rules(create_credit_frame(), "points", positive="bad", columns=columns)
    assert rules.predict(pd.DataFrame({"months": [-7, 0], "age": 40})).tolist() == ["good", "bad"]


def test_min_and_max_dates_are_codes():
    rng = np.random.default_rng(0)
    days = pd.date_range("2023-01-01", "2023-12-31").strftime("%Y-%m-%d")
    sold = rng.choice([*days, *["9999-12-31", "0001-01-01"] * 30], 1000)
    price = np.select([sold == "9999-12-31", sold < "2023-07"], [20, 100], 200) + rng.random(1000)
    frame = pd.DataFrame({"sold": sold, "y": price})
    rules = learn_rules(frame, "points", columns={"sold": "date"})
    assert "Treat 0001-01-01 and 9999-12-31 in sold as missing." in str(rules)
    assert "sold is 9999-12-31 " in str(rules)
    for model in (rules, RuleSet.parse(str(rules), frame, target="y")):
        assert np.abs(model.predict(frame) - price).max() < 2


RULE_TEXT = """\
Treat -9 and -7 in months as missing.
Let ratio = months / age
IF months is -9 AND age <= 20 THEN bad
IF months <= 20 AND age <= 30 THEN bad
IF months > 50 or missing AND months is not -7, or is missing AND age <= 40 THEN good
IF months is -9 or -7 or missing AND age <= 50 THEN bad
IF months is present AND age <= 60 THEN good
IF ratio <= 0.1 THEN bad
IF 30 < months <= 70 or missing AND months is not -9 THEN bad
ELSE good
"""
PROBE_MONTHS = (-9.0, -7.0, -8.0, None, 5.0, 60.0)
EXPECTED_RULES = {
    20: (1, 4, 2, 3, 2, 3),
    30: (3, 4, 2, 3, 2, 3),
    50: (4, 4, 5, 4, 5, 5),
    60: (8, 7, 5, 8, 5, 5),
    70: (8, 7, 6, 8, 6, 7),
}
PROBE_ROWS = [{"months": m, "age": float(age)} for age in EXPECTED_RULES for m in PROBE_MONTHS]


def compute_rule_numbers(route, rules, tmp_path):
    if route == "python":
        (tmp_path / "exported.py").write_text(Python().render(rules), encoding="utf-8")
        return list(map(runpy.run_path(str(tmp_path / "exported.py"))["rule_number"], PROBE_ROWS))
    if route == "feelin":
        return [result[-1] for result in engines.predict_with_feelin(rules, PROBE_ROWS)]
    with getattr(engines, route)() as engine:
        if route == "drools":
            return [result[-1] for result in engine(rules, PROBE_ROWS)]
        types = dict.fromkeys(("months", "age"), "DOUBLE PRECISION")
        return [result[-1] for result in engine.predict_rows(rules, types, PROBE_ROWS)]


@pytest.fixture(scope="module")
def written_rules():
    return RuleSet.parse(RULE_TEXT, create_credit_frame(0.1), target="y")


def test_text_and_model_file_keep_the_codes(written_rules, tmp_path):
    written_rules.save(tmp_path / "model.json")
    reparsed = RuleSet.parse(str(written_rules), create_credit_frame(), target="y")
    for model in (written_rules, RuleSet.load(tmp_path / "model.json"), reparsed):
        numbers = (compute_match_keys(model, PROBE_ROWS) + 1).tolist()
        assert numbers == [number for row in EXPECTED_RULES.values() for number in row]
    assert "Treat -9 and -7 in months as missing." in Csv().render(written_rules)


@pytest.mark.parametrize(
    "route", ["python", "sqlite", "duck", "postgresql", "mysql", "feelin", "drools"]
)
def test_exports_keep_the_codes(route, written_rules, tmp_path):
    expected = [number for row in EXPECTED_RULES.values() for number in row]
    assert compute_rule_numbers(route, written_rules, tmp_path) == expected


def test_merged_conditions_pass_same_cells():
    def is_match(conditions, cell):
        if math.isnan(cell):
            return all(condition.passes_missing for condition in conditions)
        check = Condition.accepts_sentinel if cell < 0 else Condition.accepts_number
        return all(check(condition, cell) for condition in conditions)

    comparisons = [("<=", 20), (">", 10), ("=", -9), ("!=", -9), ("=", -7), ("!=", -7), ("=", 15)]
    conditions = [Condition("x", "missing"), Condition("x", "present")] + [
        Condition("x", op, value, (), or_missing).mark_sentinel((-9, -7))
        for op, value in comparisons
        for or_missing in (False, True)
    ]
    for subset in combinations(conditions, 3):
        for cell in (-9, -7, 5, 15, 25, math.nan):
            assert is_match(merge_conditions(subset), cell) == is_match(subset, cell), (
                subset,
                cell,
            )


TEXT_WITHOUT_SENTINELS = "IF months <= 20 THEN bad\nELSE good\n"


def test_user_rules_without_directive_compare_codes_as_numbers():
    frame = create_credit_frame()
    rules = RuleSet.parse(TEXT_WITHOUT_SENTINELS, frame, target="y")
    assert rules.rules[0].rows == (frame["months"] <= 20).sum()
    assert "Treat" not in str(rules)


def test_start_from_rules_comparing_code_fails_with_advice(cli, tmp_path):
    create_credit_frame().to_csv(tmp_path / "credit.csv", index=False)
    (tmp_path / "policy.txt").write_text(TEXT_WITHOUT_SENTINELS)
    command = ["learn", "credit.csv", "--target", "y", "--start-from", "policy.txt"]
    result = cli(*command)
    assert result.returncode == 2
    assert cli(*command, "--column", "months={sentinels: []}").returncode == 0
    directive = result.stderr.partition("above the rules: ")[2].splitlines()[0]
    (tmp_path / "policy.txt").write_text(f"{directive}\n{TEXT_WITHOUT_SENTINELS}")
    assert directive in cli(*command).stdout


def test_unfamiliar_flags_new_missing_value_but_not_code(cli, tmp_path):
    learn_rules(create_credit_frame(), "list").save(tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("months,age\n-9,30\n,30\n")
    lines = cli("predict", "model.json", "new.csv", "--unfamiliar").stdout.splitlines()
    assert [line.split(",")[-1] for line in lines] == ["unfamiliar", "0", "1"]


def flag_unfamiliar_rows(route, rules, column_type, rows, tmp_path):
    if route != "predict":
        with getattr(engines, route)() as engine:
            results = engine.predict_rows(rules, {"x": column_type}, rows, unfamiliar=True)
        return [result[-1] for result in results]
    paths = [tmp_path / name for name in ("model.json", "new.csv", "out.csv")]
    rules.save(paths[0])
    pd.DataFrame(rows).to_csv(paths[1], index=False)
    predict_file(*paths, unfamiliar=True)
    return pd.read_csv(paths[2])["unfamiliar"].tolist()


DAYS = pd.date_range("2023-01-01", periods=300).strftime("%Y-%m-%d").tolist()
UNSEEN_CODE_CASES = {
    "positive": (range(300), {-999: 1, -9: 1, -5: 0, 99: 0, 999: 1, 5000: 0, 9999999: 1}),
    "signed": (range(-3000, 3000, 20), {-999: 0, -9999: 1, 999: 0, 2**31 - 1: 1}),
    "a known code": ([*range(280), *[-999] * 20], {-999: 0, -99: 1, -9999: 1}),
    "dates": (
        DAYS,
        {"9999-12-31": 1, "9999-12-31 23:59:59": 1, "1900-01-01": 1, "2030-12-31": 0},
    ),
    "a known date": (
        [*DAYS[20:], *["9999-12-31"] * 20],
        {"9999-12-31": 0, "9999-12-31 23:59:59": 1, "0001-01-01": 1},
    ),
}


@pytest.mark.parametrize("route", ["predict", "sqlite", "duck", "postgresql"])
@pytest.mark.parametrize("case", UNSEEN_CODE_CASES)
def test_unseen_typical_code_is_unfamiliar(case, route, tmp_path):
    values, expected = UNSEEN_CODE_CASES[case]
    is_date = "date" in case
    frame = pd.DataFrame({"x": values, "y": ["a"] * 150 + ["b"] * 150})
    load = {"stage": "load", "target": "y", "columns": {"x": "date" if is_date else "number"}}
    steps = [load, {"stage": "split-criterion"}, {"stage": "leaf-probability"}]
    rules = run({"steps": steps}, data=frame)["leaf-probability"]
    rows, column_type = [{"x": cell} for cell in expected], "TEXT" if is_date else "BIGINT"
    assert flag_unfamiliar_rows(route, rules, column_type, rows, tmp_path) == [*expected.values()]


def test_unseen_code_is_named_in_notice_and_compared_as_number(caplog):
    rules = learn_rules(create_credit_frame(), "list", positive="bad")
    predictions = rules.predict(pd.DataFrame({"months": [-999, 0], "age": 40}))
    assert predictions.tolist() == ["bad", "bad"]
    assert (
        '1 row had a value or a blank that training never had: "months" has "-999"' in caplog.text
    )


@pytest.mark.parametrize("form", FORMS)
def test_code_beside_one_value_is_tested_as_code(form):
    frame = pd.DataFrame({"x": [1, -999] * 100, "y": ["a", "b"] * 100})
    rules = learn_rules(frame, form)
    assert "-999" in str(rules) and not any(c.bound for r in rules.rules for c in r.conditions)
    assert rules.predict(frame).tolist() == frame["y"].tolist()


def test_rows_that_differ_only_in_their_code_are_distinct():
    frame = pd.DataFrame({"x": [-9, -7, None, -9, 1], "y": list("ababa")})
    block = load_table(frame, columns={"x": {"sentinels": [-9, -7]}}).gather_rows()
    assert len(set(block.attribute_hashes.tolist())) == 4


@pytest.mark.parametrize("code", ["9999-09-09", "2079-06-06"])
def test_repeated_distant_date_is_a_code(code):
    days = [*pd.date_range("2023-01-01", periods=300).strftime("%Y-%m-%d"), *[code] * 20]
    table = load_table(pd.DataFrame({"day": days, "y": list("ab") * 160}), columns={"day": "date"})
    assert table.columns[0].sentinels == (code,)


def test_code_too_large_to_tag_raises_with_advice():
    frame = pd.DataFrame({"x": [*range(90), *[999_999_999_999] * 10], "y": list("ab") * 50})
    with pytest.raises(RulemillError, match=r"`missing: \[999999999999\]`"):
        load_table(frame, columns={"x": "number"})


@pytest.mark.parametrize("directive", ["", "Treat -9 in months as missing.\n"])
def test_baseline_rules_do_not_change_the_learned_codes(directive, cli, tmp_path):
    create_credit_frame().to_csv(tmp_path / "credit.csv", index=False)
    (tmp_path / "policy.txt").write_text(f"{directive}IF months <= 20 THEN bad\nELSE good\n")
    result = cli("learn", "credit.csv", "--target", "y", "--against", "policy.txt")
    assert result.stdout.startswith("Treat -9 and -7 in months as missing.")
    assert 'policy.txt compares codes in "months" as numbers' in result.stderr
