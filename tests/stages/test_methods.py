"""Test the papers' worked examples through the bundled recipes, and each method on small tables."""

import csv
import json
import math
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.model.rules.policy import Losses
from rulemill.model.rules.probabilities import smooth_counts
from rulemill.pipeline import run
from rulemill.plugins import entropy
from rulemill.stages.prune_by_error import compute_pessimistic_errors

RECIPE_FILES = sorted(
    path.name for path in files("rulemill.recipes").iterdir() if path.name.endswith(".yaml")
)
WEATHER_COLUMNS = ["outlook", "temperature", "humidity", "windy"]
GROW_STEP = {
    "stage": "split-criterion",
    "criterion": "information-gain",
    "branching": "multiway",
    "min_leaf": 0,
}


@pytest.fixture
def shipped(recipes, tmp_path):
    def run_recipe(name, settings=()):
        return run(recipes / f"{name}.yaml", out=tmp_path, set=settings)["leaf-probability"]

    return run_recipe


@pytest.fixture
def learn(tmp_path):
    """A function that runs steps on CSV text with target `y` and an optional count column `n`."""

    def learn_from_csv(text, *steps, columns=None, smoothing=0):
        path = tmp_path / "rows.csv"
        path.write_text(text, encoding="utf-8")
        load_step = {"stage": "load", "path": str(path), "target": "y", "columns": columns or {}}
        if "n" in text.splitlines()[0].split(","):
            load_step["count"] = "n"
        leaf_step = {"stage": "leaf-probability", "smoothing": smoothing}
        return run({"steps": [load_step, *steps, leaf_step]}, out=tmp_path / "out")[
            "leaf-probability"
        ]

    return learn_from_csv


def to_approx(expected, decimals=4):
    """Return a matcher for values that round to `expected` at `decimals` decimal places."""
    return pytest.approx(expected, abs=0.5 * 10**-decimals)


def get_split_diagnostics(rules, **path):
    expected_path = [f'{column} is "{value}"' for column, value in path.items()]
    (matching_node,) = (
        node for node in rules.notes["splits"]["nodes"] if node["path"] == expected_path
    )
    return {entry["column"]: entry for entry in matching_node["columns"]}


def get_split_scores(rules, columns=None, **path):
    diagnostics = get_split_diagnostics(rules, **path)
    return [diagnostics[column]["score"] for column in columns or diagnostics]


def find_node(rules, **path):
    tree, node = rules.tree, 0
    for column, value in path.items():
        (node,) = (
            child
            for child in np.flatnonzero(tree.parent == node)
            if tree.condition(child).column == column and value in tree.condition(child).values
        )
    return node


def get_class_weights(rules, **path):
    return dict(zip(rules.classes, rules.tree.counts[find_node(rules, **path)], strict=True))


def get_split_column(rules, **path):
    """Return the split column of the node at `path`, or None for a leaf."""
    children = np.flatnonzero(rules.tree.parent == find_node(rules, **path))
    return rules.tree.condition(children[0]).column if len(children) else None


def predict_probability(rules, label, **row):
    return rules.predict_proba(pd.DataFrame([row]))[0, rules.classes.index(label)]


def read_rows(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))


class TestBundledRecipes:
    @pytest.mark.parametrize("name", RECIPE_FILES)
    def test_recipe_learns_multiple_rules(self, name, recipes, tmp_path):
        results = run(recipes / name, out=tmp_path)
        assert any(isinstance(result, RuleSet) and len(result) > 1 for result in results.values())

    @pytest.mark.parametrize(
        "name", ["weather_multivalued", "weather_probabilistic", "inconsistent", "watermelon"]
    )
    def test_worked_example_prints_rules_and_writes_outputs(self, name, shipped, tmp_path, capsys):
        rules = shipped(name)
        assert capsys.readouterr().out.strip() == str(rules).strip()
        assert "## Top splits" in (tmp_path / "report.md").read_text(encoding="utf-8")
        assert str(RuleSet.load(tmp_path / "model.json")) == str(rules)

    def test_every_stage_of_all_stages_recipe_has_effect(self, shipped):
        rules = shipped("all_stages")
        assert rules.notes["contradictions"]["groups"] == 3
        assert rules.notes["theta"] == {"topic": 6}
        assert get_class_weights(rules, topic="login") == pytest.approx({"no": 77, "yes": 7})
        assert len(rules) < len(shipped("all_stages", {"prune-by-confidence.threshold": 1}))

    def test_three_criteria_recipe_writes_report_per_criterion(self, recipes, tmp_path):
        results = run(recipes / "three_criteria.yaml", out=tmp_path)
        for name in ("information-gain", "gain-ratio", "gini"):
            assert results[f"{name}-rules"].notes["splits"]["criterion"] == name
            assert (tmp_path / f"{name}.md").exists()


class TestMultiValued:
    @pytest.fixture
    def rules(self, shipped):
        return shipped("weather_multivalued")

    def test_theta_matches_worked_example(self, rules):
        assert rules.notes["theta"] == dict(zip(WEATHER_COLUMNS, [6, 6, 2, 2], strict=True))

    def test_gains_match_worked_example(self, rules):
        assert entropy(rules.tree.counts[0]) == to_approx(0.8813)
        assert get_split_scores(rules) == to_approx([0.1802, 0.0129, 0.0913, 0.0349])
        assert get_split_scores(rules, WEATHER_COLUMNS[1:], outlook="sunny") == to_approx(
            [0.0223, 0.1590, 0.0009]
        )
        assert get_split_scores(rules, WEATHER_COLUMNS[1:], outlook="rain") == to_approx(
            [0.0585, 0.1464, 0.0243]
        )
        third_level_scores = get_split_scores(
            rules, ["temperature", "windy"], outlook="rain", humidity="high"
        )
        assert third_level_scores == to_approx([0.1352, 0.1860])

    def test_splits_match_worked_example(self, rules):
        assert get_split_column(rules) == "outlook"
        assert (
            get_split_column(rules, outlook="sunny")
            == get_split_column(rules, outlook="rain")
            == "humidity"
        )
        for humidity in ("high", "normal"):
            assert get_split_column(rules, outlook="sunny", humidity=humidity) == "temperature"
            assert get_split_column(rules, outlook="rain", humidity=humidity) == "windy"

    @pytest.mark.parametrize(
        ("row", "expected"),
        [
            ("rain mild high false", 1),
            ("sunny cool high false", 2 / 11),
            ("sunny hot high true", 2 / 11),
        ],
    )
    def test_probabilities_match_worked_example(self, rules, row, expected):
        cells = dict(zip(WEATHER_COLUMNS, row.split(), strict=True))
        assert predict_probability(rules, "P", **cells) == pytest.approx(expected)

    def test_expanded_table_pads_cells_to_theta(self, rules, tmp_path):
        header, *rows = read_rows(tmp_path / "expanded.csv")
        assert header == [*WEATHER_COLUMNS, "play"]
        assert [[len(cell.split(", ")) for cell in row] for row in rows] == [[6, 6, 2, 2, 1]] * 10
        assert rows[8][0] == "sunny, sunny, sunny, rain, rain, rain"

    def test_expanded_table_grows_the_same_tree(self, rules, shipped, tmp_path):
        padded = (tmp_path / "expanded.csv").rename(tmp_path / "padded.csv")
        relearned = shipped("weather_multivalued", {"load.path": str(padded)})
        assert relearned.tree.counts == pytest.approx(rules.tree.counts)

    def test_expanded_table_keeps_a_merged_target_exact(self, learn, tmp_path):
        steps = {"stage": "consistency-substitute"}, {"stage": "lcm-expand", "to": "wide.csv"}
        learn('x,y,n\na,p,9\na,q,1\nb,"p, q",1\n', *steps, GROW_STEP, columns={"y": "one-of"})
        assert ["a", "p:0.9, q:0.1", "10"] in read_rows(tmp_path / "out" / "wide.csv")

    def test_theta_can_exceed_64_bits(self, learn, tmp_path):
        primes = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53]
        cells = [", ".join(f"v{i}" for i in range(length)) for length in primes]
        text = "x,y\n" + "".join(f'"{cell}",{"pq"[i % 2]}\n' for i, cell in enumerate(cells))
        rules = learn(text, {"stage": "lcm-expand"}, GROW_STEP, columns={"x": "one-of"})
        assert rules.notes["theta"]["x"] == math.prod(primes) > 2**64
        assert str(math.prod(primes)) in json.dumps(json.loads(rules.to_json()))
        assert get_class_weights(rules, x="v52") == pytest.approx({"p": 0, "q": 1 / 53})
        with pytest.raises(RulemillError, match="too large"):
            learn(
                text, {"stage": "lcm-expand", "to": "wide.csv"}, GROW_STEP, columns={"x": "one-of"}
            )
        assert not (tmp_path / "out" / "wide.csv").exists()

    def test_multi_valued_cells_require_lcm_expand(self, learn):
        with pytest.raises(RulemillError, match="Put the stage lcm-expand before"):
            learn('x,y\n"a, b",p\nb,q\n', GROW_STEP, columns={"x": "one-of"})


class TestProbabilistic:
    @pytest.fixture
    def rules(self, shipped):
        return shipped("weather_probabilistic")

    def test_class_weights_match_worked_example(self, rules):
        assert get_class_weights(rules) == pytest.approx({"P": 37, "N": 13})
        assert get_class_weights(rules, outlook="sunny") == pytest.approx({"P": 9.73, "N": 3.18})
        assert get_class_weights(rules, outlook="rain") == pytest.approx({"P": 11.74, "N": 9.82})
        assert get_class_weights(rules, outlook="overcast")["N"] == 0

    def test_gains_match_worked_example(self, rules):
        assert entropy(rules.tree.counts[0]) == to_approx(0.8267)
        assert get_split_scores(rules) == to_approx([0.1901, 0.0054, 0.0257, 0.0671])
        assert get_split_scores(rules, WEATHER_COLUMNS[1:], outlook="sunny") == to_approx(
            [0.0041, 0.0078, 0.1162]
        )
        assert get_split_scores(rules, WEATHER_COLUMNS[2:], outlook="rain") == to_approx(
            [0.0766, 0.0586]
        )

    def test_splits_match_worked_example(self, rules):
        assert get_split_column(rules) == "outlook"
        assert get_split_column(rules, outlook="overcast") is None
        assert get_split_column(rules, outlook="sunny") == "windy"
        assert get_split_column(rules, outlook="sunny", windy="true") == "temperature"
        assert get_split_column(rules, outlook="rain") == "humidity"

    def test_new_row_probabilities_match_worked_example(self, rules, recipes):
        new_data = pd.read_csv(recipes / "data" / "weather_probabilistic_new.csv", dtype=str)
        assert rules.predict_proba(new_data)[:, rules.classes.index("P")] == to_approx(
            [0.3342, 0.5994, 0.9273, 0.9713, 0.6085, 0.7890, 0.5517, 0.5510, 0.8008, 0.5806]
        )


class TestInconsistent:
    def test_scores_match_worked_example(self, shipped):
        rules = shipped("inconsistent")
        assert get_split_scores(rules, "bcdef") == to_approx([106.67, 80, 113.33, 106.67, 120], 2)
        assert get_split_scores(rules, "abcde", f="0") == [60, 50, 30, 60, 35]
        assert get_split_scores(rules, "abcde", f="1") == [120, 90, 90, 90, 180]
        assert get_split_diagnostics(rules)["c"]["outcome"] == "one value"
        assert [get_split_diagnostics(rules, f="0")[column]["outcome"] for column in "ad"] == [
            "chosen",
            "tied",
        ]

    def test_leaves_match_worked_example(self, shipped):
        rules = shipped("inconsistent")
        assert (
            get_split_column(rules),
            get_split_column(rules, f="0"),
            get_split_column(rules, f="1"),
        ) == ("f", "a", "e")
        assert rules.tree.is_leaf.sum() == 4
        assert get_class_weights(rules, f="1", e="1") == pytest.approx({"0": 70, "1": 80})
        assert rules.rules[3].probabilities == pytest.approx([70 / 150, 80 / 150])

    @pytest.mark.parametrize(
        ("policy", "counts"),
        [("substitute", [150, 90]), ("majority", [140, 100]), ("drop", [80, 10])],
    )
    def test_policy_determines_class_counts(self, shipped, policy, counts):
        # The groups are 40:50 and 30:30; the tie goes to the first class.
        rules = shipped("inconsistent", {"consistency-substitute.policy": policy})
        assert rules.tree.counts[0] == pytest.approx(counts)
        note = rules.notes["contradictions"]
        assert (note["groups"], note["rows"], note["outvoted"]) == (2, 150, 70)

    def test_dropping_every_row_is_rejected(self, learn):
        with pytest.raises(RulemillError, match="none is left"):
            learn(
                "x,y\na,p\na,q\n", {"stage": "consistency-substitute", "policy": "drop"}, GROW_STEP
            )

    def test_conflicts_file_lists_contradictory_groups(self, shipped, tmp_path):
        shipped("inconsistent")
        assert (tmp_path / "conflicts.csv").read_text().splitlines() == [
            "group,a,b,c,d,e,f,decision,rows",
            "1,1,0,0,1,1,1,0,40",
            "1,1,0,0,1,1,1,1,50",
            "2,0,0,0,1,1,1,0,30",
            "2,0,0,0,1,1,1,1,30",
        ]

    def test_report_states_that_scores_use_substituted_decisions(self, shipped, tmp_path):
        shipped("inconsistent")
        report = (tmp_path / "report.md").read_text(encoding="utf-8")
        assert "do not follow from the class weights" in report
        assert "all rows  (0: 150, 1: 90)" in report

    @pytest.mark.parametrize(("p", "q", "noticed"), [(1, 99, True), (60, 40, False), (5, 5, False)])
    def test_merging_opposite_majorities_emits_notice(self, learn, p, q, noticed):
        text = f"x,y,n\na,p,99\na,q,1\nb,p,{p}\nb,q,{q}\n"
        rules = learn(text, {"stage": "consistency-substitute"}, GROW_STEP)
        assert len(rules) == 1
        assert ("Rule 1 joins" in " ".join(rules.notes.get("notices", ()))) == noticed


class TestCpadt:
    def test_default_losses_give_expected_thresholds_and_risk(self):
        losses = Losses()
        assert (losses.alpha, losses.beta, losses.max_risk) == pytest.approx((0.8, 0.4, 1.6))
        assert losses.compute_risk(np.array([0.3, 0.6, 0.9])) == pytest.approx([1.2, 1.4, 0.6])

    def test_gains_match_worked_example(self, shipped):
        rules = shipped("watermelon", {"split-criterion.criterion": "information-gain"})
        assert get_split_scores(rules) == to_approx(
            [0.1081, 0.1427, 0.1408, 0.3806, 0.2892, 0.0060]
        )

    def test_fitness_matches_worked_example(self, shipped):
        fitness = get_split_scores(shipped("watermelon"))
        assert fitness == to_approx([0.1572, 0.1401, 0.2021, 0.4268, 0.2333, 0.0383])

    def test_preferences_default_to_uniform(self, shipped):
        default_scores = get_split_scores(
            shipped("watermelon", {"split-criterion.criterion": "cpadt"})
        )
        criterion = {"name": "cpadt", "preferences": {"color": 1 / 6}}
        explicit_scores = get_split_scores(
            shipped("watermelon", {"split-criterion.criterion": criterion})
        )
        assert np.subtract(default_scores, explicit_scores) == pytest.approx(
            [0] + [0.25 / 6] * 5, abs=1e-9
        )

    def test_pruned_tree_matches_worked_example(self, shipped):
        rules = shipped("watermelon")
        assert rules.tree.is_leaf.sum() == 3
        assert get_class_weights(rules, texture="clear") == {"yes": 7, "no": 2}
        assert get_class_weights(rules, texture="hazy") == {"yes": 1, "no": 4}
        assert get_class_weights(rules, texture="blurred") == {"yes": 0, "no": 3}
        assert [rule.prediction for rule in rules.rules[:3]] == ["no", "yes", "no"]

    def test_unpruned_tree_matches_worked_example(self, shipped):
        rules = shipped("watermelon", {"prune-by-confidence.threshold": 1})
        assert sum(rule.support > 0 for rule in rules.rules[:-1]) == 8
        assert (
            get_split_column(rules, texture="clear"),
            get_split_column(rules, texture="hazy"),
        ) == ("sound", "touch")


class TestPruning:
    def test_confidence_equal_to_threshold_is_pruned(self, shipped):
        rules = shipped("watermelon", {"prune-by-confidence.threshold": 0.8})
        assert (
            get_split_column(rules, texture="clear"),
            get_split_column(rules, texture="hazy"),
        ) == ("sound", None)

    def test_confidence_pruning_keeps_root_split(self, shipped):
        assert shipped("watermelon", {"prune-by-confidence.threshold": 0}).tree.is_leaf.sum() == 3

    def test_confidence_pruning_uses_original_decisions(self, learn):
        # Under x = a, the substituted decisions are 50:50 and the classes 99:1.
        text = "x,z,y,n\na,c,p,50\na,d,p,49\na,d,q,1\nb,c,q,50\nb,d,q,50\n"
        steps = {"stage": "consistency-substitute"}, GROW_STEP
        assert get_split_column(learn(text, *steps), x="a") == "z"
        assert (
            get_split_column(learn(text, *steps, {"stage": "prune-by-confidence"}), x="a") is None
        )

    def test_error_upper_bounds_match_reference_values(self):
        upper_bounds = compute_pessimistic_errors(
            np.array([6.0, 9, 1, 16, 0]), np.array([0.0, 0, 0, 1, 0]), 0.25
        )
        assert upper_bounds == to_approx([1.238, 1.285, 0.75, 2.476, 0], 3)

    @pytest.mark.parametrize(("odd", "nodes"), [(1, 1), (5, 4)])
    def test_error_pruning_keeps_split_only_if_estimated_error_falls(self, learn, odd, nodes):
        text = f"x,y,n\na,p,6\nb,p,9\nc,q,{odd}\n"
        assert len(learn(text, GROW_STEP).tree) == 4
        assert len(learn(text, GROW_STEP, {"stage": "prune-by-error"}).tree) == nodes


@pytest.mark.parametrize(
    ("smoothing", "expected"),
    [(0, [0.75, 0.25, 0]), (1, [10 / 15, 4 / 15, 1 / 15]), (3, [4 / 7, 2 / 7, 1 / 7])],
)
def test_smoothed_probabilities_shrink_towards_prior(learn, smoothing, expected):
    # The smoothed probabilities are shrunk part of the way to the overall class proportions.
    text = "x,y,n\na,p,3\na,q,1\nb,r,2\n"
    assert smooth_counts(np.array([3, 1, 0]), smoothing) == pytest.approx(expected)
    rule = learn(text, GROW_STEP, smoothing=smoothing).rules[0]
    shrinkage = (np.array(rule.probabilities) - expected) / (np.array([3, 1, 2]) / 6 - expected)
    assert shrinkage == pytest.approx([shrinkage[0]] * 3)
    assert 0 < shrinkage[0] < 1 if smoothing else shrinkage[0] == 0
    assert list(rule.counts) == [3, 1, 0]


class TestCriteria:
    GAIN_RATIO_STEP = GROW_STEP | {"criterion": "gain-ratio"}
    # `even` splits 8:8 into 6:2 and 2:6, and `lopsided` into 2:0 and 6:8.
    ROWS = ("a,c,p,2", "a,d,p,4", "b,d,p,2", "a,d,q,2", "b,d,q,6")
    CSV_TEXT = "even,lopsided,y,n\n" + "\n".join(ROWS)

    def test_tied_zero_scores_split_on_first_column(self, learn):
        rules = learn("x,z,y\na,a,p\na,b,q\nb,a,q\nb,b,p\n", GROW_STEP)
        assert (get_split_scores(rules), get_split_column(rules), rules.tree.is_leaf.sum()) == (
            [0, 0],
            "x",
            4,
        )

    def test_gini_scores_match_reference_values(self, learn):
        assert get_split_scores(
            learn(self.CSV_TEXT, GROW_STEP | {"criterion": "gini"})
        ) == to_approx([1 / 8, 1 / 14])

    def test_gain_ratio_rejects_below_average_gain(self, learn):
        rules = learn(self.CSV_TEXT, self.GAIN_RATIO_STEP)
        assert get_split_scores(rules) == to_approx([0.1887, 0.1379])
        assert [entry["outcome"] for entry in get_split_diagnostics(rules).values()] == [
            "chosen",
            "refused",
        ]

    def test_gain_ratio_decides_when_noise_column_lowers_average_gain(self, learn):
        rows = [f"{noise},{row}" for noise in "uv" for row in self.ROWS]
        rules = learn("noise,even,lopsided,y,n\n" + "\n".join(rows), self.GAIN_RATIO_STEP)
        assert get_split_column(rules) == "lopsided"
        assert get_split_diagnostics(rules)["lopsided"]["rank"] == to_approx(0.13793 / 0.54356, 3)

    @pytest.mark.parametrize(("min_leaf", "thresholds"), [(0, 7), (2, 5)])
    def test_gain_ratio_penalizes_threshold_count(self, learn, min_leaf, thresholds):
        text = "x,y\n" + "".join(f"{x}.5,{'pq'[x // 4]}\n" for x in range(8))
        diagnostics = get_split_diagnostics(
            learn(text, self.GAIN_RATIO_STEP | {"min_leaf": min_leaf})
        )["x"]
        assert diagnostics["score"] == pytest.approx(1)
        assert diagnostics["rank"] == pytest.approx(1 - math.log2(thresholds) / 8)

    def test_gain_ratio_stops_if_no_gain_exceeds_penalty(self, learn):
        text = "x,y\n" + "".join(f"{x}.5,{'pq'[x % 2]}\n" for x in range(8))
        assert len(learn(text, self.GAIN_RATIO_STEP).tree) == 1
