"""Test the Tree API for notebooks and plugins, against scikit-learn and reference calculations."""

import csv
import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from rulemill.model import RulemillError, RuleSet
from rulemill.model.evaluation.importance import compute_importance
from rulemill.pipeline import Transform, run
from rulemill.stages.export.formats.markdown import Markdown
from rulemill.stages.export.formats.plain import TreeText
from rulemill.stages.export.formats.template import build_template_context
from rulemill.stages.validation.hold_out import hold_out

LEAF_STEP = {"stage": "leaf-probability"}
GROW_STEP = {"stage": "split-criterion", "criterion": "gini", "min_leaf": 1}


def run_steps(frame, *steps, plugins=(), **load_options):
    """Load `frame`, run `steps`, and return the result of the last step."""
    steps = [{"stage": "load", "target": "y", **load_options}, *steps]
    results = run({"plugins": list(plugins), "steps": steps}, data=frame)
    return results[steps[-1].get("id", steps[-1]["stage"])]


@pytest.fixture(scope="module")
def noisy():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.integers(0, 30, (3000, 3)), columns=["a", "b", "c"])
    score = frame.a + 0.6 * frame.b + 0.3 * frame.c + rng.normal(0, 6, len(frame))
    return frame.assign(y=np.where(score > 28, "yes", "no"))


@pytest.fixture(scope="module")
def small():
    rows = [("<p>", "u", "no")] * 6 + [("q", "u", "no")] * 2 + [("q", "v", "yes")] * 4
    return pd.DataFrame(rows + [("<p>", "v", "no")] * 5, columns=["a", "b", "y"])


def test_tree_renders_as_text_html_and_template_context(small, tmp_path):
    rules = run_steps(small, GROW_STEP, LEAF_STEP)
    rules.save(tmp_path / "model.json")
    expected_lines = [
        "all rows  (no: 13, yes: 4)",
        '|   a is "<p>"  (no: 11, yes: 0)  -> y = no',
        '|   a is "q"  (no: 2, yes: 4)',
        '|   |   b is "u"  (no: 2, yes: 0)  -> y = no',
        '|   |   b is "v"  (no: 0, yes: 4)  -> y = yes',
    ]
    assert repr(RuleSet.load(tmp_path / "model.json").tree).splitlines() == expected_lines
    assert TreeText().render(rules).endswith(f"{expected_lines[-1]}, rule 3\n")
    html = rules.tree._repr_html_()
    assert html.count("<details") == 2
    assert "&lt;p&gt;" in html
    assert "<p>" not in html
    nodes = [
        (node["parent"], node["children"], node["rule"])
        for node in build_template_context(rules)["tree"]
    ]
    assert nodes == [(None, [1, 2], None), (0, [], 1), (0, [3, 4], None), (2, [], 2), (2, [], 3)]


def test_large_tree_html_is_truncated_to_500_nodes(noisy):
    html = run_steps(noisy, GROW_STEP)._repr_html_()
    assert html.count("(no: ") == 500
    assert "print the tree for all" in html


def test_route_stops_at_internal_node_when_no_branch_matches(small):
    tree = run_steps(small, GROW_STEP | {"branching": "multiway"})
    rows = pd.DataFrame({"a": ["<p>", "q", "q", None], "b": ["u", "v", None, "u"]})
    assert tree.route(rows).tolist() == [1, 4, 2, 0]


def test_route_and_tally_reproduce_training_counts(noisy):
    frame = noisy.assign(b=noisy.b.mask(noisy.c < 4))
    tree, table = run_steps(frame, GROW_STEP), run_steps(frame)
    nodes = tree.route(frame)
    assert np.array_equal(np.bincount(nodes, minlength=len(tree)), tree.rows * tree.is_leaf)
    assert np.array_equal(tree.route(table), nodes)
    assert np.array_equal(tree.tally(table), tree.counts)


class Shift(Transform):
    """Move a column far from its own values."""

    name = "shift"

    def fit(self, frame):
        return {"by": 100}

    def apply(self, frame, state):
        return frame[["a"]] + state["by"]


def test_route_applies_transforms_exactly_once(noisy, tmp_path):
    shift_step, grow_step = {"stage": Shift, "id": "shift"}, GROW_STEP | {"max_depth": 3}
    run_steps(noisy, shift_step, grow_step, LEAF_STEP).save(tmp_path / "model.json")
    reloaded_tree = RuleSet.load(tmp_path / "model.json", plugins=[Shift]).tree
    tables = run_steps(noisy), run_steps(noisy, shift_step)
    expected = run_steps(noisy, grow_step).route(noisy)
    for tree in (run_steps(noisy, shift_step, grow_step), reloaded_tree):
        for rows in (noisy, *tables, tables[1].gather_rows()):
            assert np.array_equal(tree.route(rows), expected)
        for table in tables:
            assert np.array_equal(tree.tally(table), tree.counts)


def test_tally_splits_probabilistic_rows_across_branches(recipes):
    frame = pd.read_csv(recipes / "data/weather_probabilistic.csv", dtype=str)
    load_options = {"target": "play", "columns": {"*": "weighted"}}
    tree = run_steps(frame, GROW_STEP | {"min_leaf": 0}, **load_options)
    assert tree.tally(run_steps(frame, **load_options)) == pytest.approx(tree.counts)


@pytest.mark.parametrize("risk", ["gini", "entropy"])
def test_pruning_and_importances_match_scikit_learn(noisy, risk):
    x, grow_step = noisy[["a", "b", "c"]], GROW_STEP | {"max_depth": 4}
    grow_step["criterion"] = "gini" if risk == "gini" else "information-gain"
    sklearn_tree = DecisionTreeClassifier(criterion=risk, max_depth=4, random_state=0)
    alphas = sklearn_tree.cost_complexity_pruning_path(x, noisy.y).ccp_alphas
    assert len(alphas) > 10
    for alpha in (alphas[:-1] + alphas[1:]) / 2:
        prune_step = {"stage": "prune-by-complexity", "alpha": float(alpha), "risk": risk}
        rules = run_steps(noisy, grow_step, prune_step, LEAF_STEP | {"smoothing": 0})
        sklearn_tree.set_params(ccp_alpha=alpha).fit(x, noisy.y)
        assert len(rules.tree) == sklearn_tree.tree_.node_count
        assert np.allclose(rules.predict_proba(x), sklearn_tree.predict_proba(x))
        if risk == "gini":
            importances = [compute_importance(rules).get(name, 0) for name in x]
            assert importances == pytest.approx(sklearn_tree.feature_importances_)


@pytest.mark.parametrize(("alpha", "nodes"), [(1.99 / 17, 5), (2 / 17, 1)])
def test_pruning_keeps_split_only_if_error_reduction_exceeds_alpha(small, alpha, nodes):
    assert (
        len(run_steps(small, GROW_STEP, {"stage": "prune-by-complexity", "alpha": alpha})) == nodes
    )


def test_cost_sensitive_pruning_keeps_split_without_error_reduction():
    rows = [("p", "no")] * 80 + [("q", "no")] * 14 + [("q", "yes")] * 6
    frame = pd.DataFrame(rows, columns=["a", "y"])
    steps = GROW_STEP, {"stage": "prune-by-complexity"}, LEAF_STEP
    assert len(run_steps(frame, *steps).tree) == 1
    decide = {"stage": "decide", "costs": {"yes": {"no": 10}, "no": {"yes": 1}}}
    assert len(run_steps(frame, *steps, decide).tree) == 3


def test_rule_list_importance_is_gini_decrease(small):
    rules = run_steps(small, GROW_STEP, LEAF_STEP).recount(small)
    # Weighted Gini falls from 104/17 to 8/3 by the rule on a, then to 0 by that on a and b.
    assert compute_importance(rules) == pytest.approx({"a": 61 / 78, "b": 17 / 78})
    assert re.search(r"\| a +\| +78% \|", Markdown().render(rules))
    with pytest.raises(RulemillError, match="not a tree's leaves"):
        TreeText().render(rules)


def test_where_filters_rows_and_rescales_weights(noisy):
    table = run_steps(noisy.assign(w=noisy.a + 1), weight="w")
    filtered = table.where(lambda frame: frame.a.sort_values() < 10)
    assert filtered.to_frame().index.tolist() == noisy.index[noisy.a < 10].tolist()
    assert filtered.class_weights().sum() == pytest.approx((noisy.a < 10).sum())
    with pytest.raises(RulemillError, match="kept no row"):
        table.where(lambda frame: frame.a < 0)
    with pytest.raises(RulemillError, match="True or False"):
        table.where(lambda frame: frame.a)


def test_hold_out_is_stratified_and_never_splits_groups(noisy):
    table = run_steps(noisy)
    train, held_out = hold_out(table, 0.25)
    assert held_out.class_weights() == pytest.approx(table.class_weights() / 4, abs=1)
    assert sorted([*train.to_frame().index, *held_out.to_frame().index]) == list(noisy.index)
    subsets = hold_out(run_steps(noisy.assign(g=noisy.index // 10), group="g"), 0.25)
    train, held_out = (set(subset.to_frame().index // 10) for subset in subsets)
    assert train.isdisjoint(held_out)
    assert len(held_out) == pytest.approx(75, abs=3)


def test_documented_pruning_plugin_improves_held_out_accuracy(noisy, tmp_path):
    page = (Path(__file__).parents[2] / "docs/tables-and-trees.md").read_text("utf-8")
    (tmp_path / "pruning.py").write_text(re.findall(r"# pruning.py(.*?)```", page, re.DOTALL)[0])
    step = GROW_STEP | {"stage": "reduced-error"}
    pruned = run_steps(noisy[:1500], step, LEAF_STEP, plugins=[str(tmp_path / "pruning.py")])
    unpruned, held_out = run_steps(noisy[:1500], GROW_STEP, LEAF_STEP), noisy[1500:]
    assert 1 < len(pruned) < len(unpruned) / 4
    assert (pruned.predict(held_out) == held_out.y).mean() > (
        unpruned.predict(held_out) == held_out.y
    ).mean()


def test_table_10_gains_at_sunny_not_windy_node_match_exact_values(recipes, tmp_path):
    def parse_probability(cell, value):
        probabilities = dict((f"{item}:1").split(":")[:2] for item in cell.split(", "))
        return Fraction(probabilities.get(value, 0))

    def compute_weighted_entropy(**path):
        """Return the entropy of the node at `path` multiplied by its weight, and that weight."""
        path |= {"outlook": "sunny", "windy": "false"}
        weights = {"P": Fraction(0), "N": Fraction(0)}
        for row in rows:
            weights[row["play"]] += math.prod(
                parse_probability(row[column], value) for column, value in path.items()
            )
        total = sum(weights.values())
        return sum(
            class_weight * math.log2(total / class_weight)
            for class_weight in weights.values()
            if class_weight
        ), total

    text = (recipes / "data/weather_probabilistic.csv").read_text("utf-8")
    rows = list(csv.DictReader(text.splitlines()))
    values = {"temperature": ["hot", "mild", "cool"], "humidity": ["high", "normal"]}
    parent_entropy, weight = compute_weighted_entropy()
    exact_gains = [
        (
            parent_entropy
            - sum(compute_weighted_entropy(**{column: value})[0] for value in values[column])
        )
        / weight
        for column in values
    ]
    assert [round(gain, 4) for gain in exact_gains] == [0.0065, 0.0569]
    rules = run(recipes / "weather_probabilistic.yaml", out=tmp_path)["leaf-probability"]
    path = ['outlook is "sunny"', 'windy is "false"']
    (node,) = (node for node in rules.notes["splits"]["nodes"] if node["path"] == path)
    scores = {diagnostics["column"]: diagnostics["score"] for diagnostics in node["columns"]}
    # Scores in the notes are rounded.
    assert [scores[column] for column in values] == pytest.approx(exact_gains, abs=1e-10)
