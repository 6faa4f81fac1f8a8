"""Test the `condense` stage on classification targets."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from rulemill.pipeline import run


def learn_condensed_list(frame, load=None, **options):
    steps = [
        {"stage": "load", "target": "y", **(load or {})},
        {"stage": "lcm-expand"},
        {"stage": "split-criterion"},
        {"stage": "prune-by-error"},
        {"stage": "leaf-probability"},
        {"stage": "condense", "effort": 0.2, **options},
    ]
    return run({"steps": steps}, data=frame)["condense"]


def make_random_features(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{i}": rng.integers(100, size=row_count) * 1.0 for i in range(4)})
    for i in range(4):
        frame[f"c{i}"] = rng.choice(list("abcdef"), row_count)
    return frame, rng


@pytest.fixture(scope="module")
def credit(recipes):
    return pd.read_csv(recipes / "data/credit_g.csv").rename(columns={"class": "y"})


@pytest.fixture(scope="module")
def gappy():
    frame, rng = make_random_features(1500, 1)
    frame.loc[rng.random(1500) < 0.15, "x0"] = np.nan
    frame.loc[rng.random(1500) < 0.15, "c0"] = None
    risk = frame.x0.isna() * 2.0 + (frame.x1 > 60) * 2 + frame.c0.isin(["a", "b"]) * 2
    return frame.assign(y=np.digitize(risk + rng.normal(size=1500), [1, 3]))


def evaluate_condition(condition, cells):
    if condition.op in ("missing", "present"):
        return cells.isna() == (condition.op == "missing")
    if condition.op in ("in", "not in"):
        mask = cells.isin(condition.values) == (condition.op == "in")
    else:
        mask = (cells > condition.value) == (condition.op == ">")
    return mask.where(cells.notna(), condition.or_missing)


def find_first_matching_rule(rules, frame):
    rule_indices = np.zeros(len(frame), int)
    for i, rule in reversed(list(enumerate(rules))):
        mask = np.ones(len(frame), bool)
        for condition in rule.conditions:
            mask &= evaluate_condition(condition, frame[condition.column]).to_numpy(bool)
        rule_indices[mask] = i
    return rule_indices


def test_condense_recovers_planted_rule_with_centred_threshold():
    frame, _ = make_random_features(1000, 0)
    frame = frame[(frame.x1 <= 40) | (frame.x1 >= 60)]
    frame["y"] = np.where((frame.x1 > 50) & frame.c2.isin(["a", "e"]), "yes", "no")
    rules = learn_condensed_list(frame)
    assert {
        (condition.column, condition.op, condition.value, condition.values)
        for condition in rules.rules[0].conditions
    } == {
        ("x1", ">", 50, ()),
        ("c2", "in", None, ("a", "e")),
    }
    assert [rule.prediction for rule in rules.rules] == ["yes", "no"]


@pytest.mark.parametrize(("rows", "seed"), list(product([60, 500, 5000], range(3))))
def test_random_labels_give_only_default_rule_and_message(rows, seed):
    frame, rng = make_random_features(rows, seed)
    rules = learn_condensed_list(frame.assign(y=rng.choice(["p", "q"], rows)), effort=1)
    assert len(rules) == 1
    assert "No rule was learned" in str(rules)


@pytest.mark.parametrize("seed", range(3))
def test_condense_recovers_rare_class_pattern(seed):
    frame, rng = make_random_features(4000, seed)
    pattern = (frame.x0 >= 80) & (frame.c1 == "b")
    is_rare = rng.random(4000) < np.where(pattern, 0.75, 0.005)
    assert 0.02 < is_rare.mean() < 0.04
    rules = learn_condensed_list(frame.assign(y=np.where(is_rare, "rare", "usual")))
    assert np.mean((rules.predict(frame) == "rare") == pattern) > 0.995
    assert rules.condition_count <= 3


@pytest.mark.parametrize("table", ["credit", "gappy"])
def test_rule_statistics_match_covered_rows(table, request):
    frame = request.getfixturevalue(table)
    rules = learn_condensed_list(frame, simplicity=0.5)
    counts = pd.crosstab(find_first_matching_rule(rules.rules, frame), frame.y).to_numpy()
    assert len(rules) > 3
    assert counts.tolist() == [list(rule.counts) for rule in rules.rules]
    smoothed = (counts + 1 / counts.shape[1]) / (counts.sum(axis=1, keepdims=True) + 1)
    assert rules.probabilities[-1] == pytest.approx(smoothed[-1])
    remaining_counts = np.cumsum(counts[::-1], axis=0)[::-1]
    max_shift = (remaining_counts / remaining_counts.sum(axis=1, keepdims=True) - smoothed)[:-1]
    shrinkage = (rules.probabilities - smoothed)[:-1] / max_shift
    assert shrinkage == pytest.approx(shrinkage[:, :1] * np.ones_like(shrinkage))
    assert ((shrinkage > 0) & (shrinkage < 1 + 1e-9)).all()


@pytest.mark.parametrize("table", ["credit", "gappy"])
def test_no_condition_is_redundant(table, request):
    frame = request.getfixturevalue(table)
    rules = learn_condensed_list(frame, simplicity=0.5).rules
    rule_indices = find_first_matching_rule(rules, frame)
    for i, rule in enumerate(rules):
        for condition in rule.conditions:
            relaxed_rule = rule._replace(
                conditions=tuple(other for other in rule.conditions if other != condition)
            )
            assert (
                find_first_matching_rule([*rules[:i], relaxed_rule, *rules[i + 1 :]], frame)
                != rule_indices
            ).any()


def test_set_conditions_use_smaller_side_and_prefer_in_on_ties(credit):
    rules = learn_condensed_list(credit, simplicity=0.4)
    cardinalities = {column.name: len(column.values) for column in rules.columns}
    set_conditions = [
        condition for rule in rules.rules for condition in rule.conditions if condition.values
    ]
    assert {condition.op for condition in set_conditions} == {"in", "not in"}
    for condition in set_conditions:
        assert (
            2 * len(condition.values) + (condition.op == "not in")
            <= cardinalities[condition.column]
        )


@pytest.mark.parametrize(
    ("max_rules", "max_conditions", "min_support"), [(1, 3, 2), (2, 1, 2), (4, 2, 150), (30, 1, 60)]
)
def test_final_list_satisfies_size_limits(credit, max_rules, max_conditions, min_support):
    limits = {"max_rules": max_rules, "max_conditions": max_conditions, "min_support": min_support}
    rules = learn_condensed_list(credit, simplicity=0.2, **limits)
    assert min(max_rules, 3) <= len(rules) <= max_rules
    assert max(len(rule.conditions) for rule in rules.rules) <= max_conditions
    assert min(rule.rows for rule in rules.rules) >= min_support


def test_simplicity_trades_accuracy_for_size(credit):
    long, default, short = (
        learn_condensed_list(credit, simplicity=simplicity) for simplicity in (0.4, 1, 3)
    )
    assert long.condition_count > default.condition_count > short.condition_count
    assert np.mean(long.predict(credit) == credit.y) > np.mean(short.predict(credit) == credit.y)


def test_list_is_invariant_to_row_order_and_expanded_repeats(gappy):
    counted = gappy[:400].assign(n=np.random.default_rng(0).integers(4, size=400))
    repeated = counted.loc[counted.index.repeat(counted.n)].drop(columns="n")
    shuffled = repeated.sample(frac=1, random_state=0)
    assert (
        learn_condensed_list(counted, {"count": "n"}).rules
        == learn_condensed_list(shuffled, {"group": False}).rules
    )


def test_large_table_is_searched_on_sample_and_counted_in_full():
    frame, rng = make_random_features(70_000, 2)
    frame["y"] = np.where((frame.x0 > 30) ^ (rng.random(70_000) < 0.1), "high", "low")
    rules = learn_condensed_list(frame, effort=0.05, min_support=500)
    assert [condition.value for condition in rules.rules[0].conditions] == [30]
    assert [rule.rows for rule in rules.rules] == np.bincount(
        find_first_matching_rule(rules.rules, frame)
    ).tolist()


def test_probabilistic_rows_contribute_fractional_counts():
    cells = ["sun", "rain", "sun, rain", "sun, fog, rain", "fog"]
    targets = ["go", "stay", "go, stay", "stay", "stay"]
    frame = pd.DataFrame({"sky": cells, "y": targets, "n": [40, 40, 20, 9, 30]})
    rules = learn_condensed_list(frame, {"columns": {"sky": "one-of", "y": "one-of"}, "count": "n"})
    assert len(rules) == 2
    counts_by_prediction = {rule.prediction: rule.counts for rule in rules.rules}
    assert counts_by_prediction["go"] == pytest.approx((40 + 5, 5 + 3))
    assert counts_by_prediction["stay"] == pytest.approx((5, 40 + 5 + 6 + 30))


def test_sampling_weights_affect_search_but_not_row_counts():
    frame = pd.DataFrame(
        [("a", "a", "p", 9), ("b", "b", "q", 9), ("a", "b", "q", 0.01), ("b", "a", "p", 0.01)] * 50
        + [("a", "b", "p", 5), ("b", "a", "q", 5)] * 10,
        columns=["weighty", "common", "y", "w"],
    )
    rules = learn_condensed_list(frame, {"weight": "w"}, max_rules=2)
    assert rules.rules[0].conditions[0].column == "weighty"
    assert [rule.rows for rule in rules.rules] == [110, 110]


def test_condense_supports_tags_ordinals_ranges_and_cuts():
    frame, rng = make_random_features(1200, 3)
    levels = ["low", "mid", "high", "top"]
    level, has_cough = rng.integers(4, size=1200), rng.random(1200) < 0.6
    frame = frame.assign(
        level=np.array(levels)[level],
        signs=np.where(has_cough, "cough;fever", "fever"),
        size=[f"[{x:g}, {x + 10:g}]" for x in frame.x3],
        y=(level >= 2) & has_cough & (frame.x0 > 20) & (frame.x3 > 14),
    ).drop(columns="x3")
    columns = {
        "level": {"levels": levels},
        "signs": "tags",
        "size": "range",
        "x0": {"cuts": [20, 70]},
    }
    rules = learn_condensed_list(frame, {"columns": columns}, effort=0.5)
    assert (rules.predict(frame) == frame.y.map({True: "true", False: "false"})).all()
    assert rules.condition_count == 4
    assert [
        condition.value
        for rule in rules.rules
        for condition in rule.conditions
        if condition.column == "x0"
    ] == [20]


def test_informative_values_of_high_cardinality_column_are_found():
    frame, rng = make_random_features(6000, 4)
    frame["shop"] = [f"shop {i}" for i in rng.integers(300, size=6000)]
    frame["y"] = frame.shop.isin(["shop 7", "shop 250"])
    (condition,) = learn_condensed_list(frame).rules[0].conditions
    assert (condition.op, condition.values) == ("in", ("shop 250", "shop 7"))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"x": [1.5], "y": ["a"]}),
        pd.DataFrame({"x": [1.5, 2.5, 4.5], "y": "a"}),
        pd.DataFrame({"x": np.nan, "c": "same", "y": list("abab")}),
    ],
)
def test_uninformative_table_gives_only_default_rule(frame):
    assert len(learn_condensed_list(frame)) == 1


def test_search_is_deterministic_per_seed_and_varies_across_seeds(credit):
    first, same_seed, other_seed = (
        learn_condensed_list(credit, simplicity=0.4, seed=seed).rules for seed in (0, 0, 1)
    )
    assert first == same_seed != other_seed


@pytest.mark.parametrize("seed", range(3))
def test_skewed_weights_give_no_rule_on_noise(seed):
    frame, rng = make_random_features(1000, seed)
    frame = frame.assign(y=rng.choice(["p", "q"], 1000), w=rng.lognormal(0, 1.5, 1000))
    assert len(learn_condensed_list(frame, {"weight": "w"}, effort=1)) == 1


def test_min_support_uses_unweighted_row_count():
    frame = pd.DataFrame([("x", "ok", 4), ("z", "bad", 1)] * 500, columns=["a", "y", "w"])
    rules = learn_condensed_list(frame, {"weight": "w"}, min_support=400)
    assert [rule.rows for rule in rules.rules] == [500, 500]
