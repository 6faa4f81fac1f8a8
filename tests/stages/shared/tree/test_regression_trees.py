"""Test growing, pruning and saving regression trees."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pandas as pd
import pytest
from partitions import (
    MULTI_VALUED_KINDS,
    UNPRUNED_TREE_STEPS,
    assert_same_model,
    build_json_export_recipe,
    make_mixed_frame,
    split_frame,
    to_dask_frame,
)
from reference import (
    RegressionReferenceGrower,
    compute_weighted_mean,
    compute_weighted_variance,
    generate_dataset,
)
from sklearn.tree import DecisionTreeRegressor

from rulemill.model import RulemillError, RuleSet, Table, Tree
from rulemill.model.syntax.tree import format_rule_tree
from rulemill.pipeline import Stage, run
from rulemill.pipeline.recipe.graph import Recipe
from rulemill.plugins import Criterion, check_criterion

LEAF_STEP = {"stage": "leaf-probability"}
PRUNE_STEP = {"stage": "prune-by-error"}


def make_grow_step(**options):
    return {"stage": "split-criterion", **options}


def run_steps(frame, *steps, columns=None, **load_options):
    """Load `frame`, run `steps`, and return the result of the last step."""
    load_step = {
        "stage": "load",
        "target": "y",
        "columns": {"y": "number", **(columns or {})},
        **load_options,
    }
    return list(run({"steps": [load_step, *steps]}, data=frame).values())[-1]


def get_tree_structure(tree):
    return [(tree.parent[node], tree.condition(node)) for node in range(1, len(tree))]


def make_noisy_data(row_count, seed=0):
    """Return regression data with bounded noise, so that the target has no outliers."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "fine": rng.random(row_count),
            "coarse": rng.integers(0, 40, row_count).astype(float),
            "kind": rng.choice(list("abcdefgh"), row_count),
        }
    )
    signal = 3 * (frame.fine > 0.4) + frame.coarse / 20 + 2 * frame.kind.isin(["b", "e", "f"])
    return frame.assign(y=signal + rng.integers(-64, 65, row_count) / 64)


@pytest.mark.parametrize("substitute", [False, True])
@pytest.mark.parametrize("branching", ["binary", "multiway"])
@pytest.mark.parametrize("seed", range(12))
def test_tree_matches_reference_implementation(seed, branching, substitute):
    rng = Random(f"{seed} {branching} {substitute}")
    data, offset = generate_dataset(rng), rng.choice([0, -20, 10**9])
    data.target_kind = "number"
    data.rows = [row | {"y": offset + rng.randint(0, 40) / 4} for row in data.rows]
    options = {
        "branching": branching,
        "min_leaf": rng.choice([0, 0.5, 1, 2, 5]),
        "max_depth": rng.choice([None, None, 1, 3, 5]),
    }
    rules = data.learn(substitute, **options)
    tree, leaves = rules.tree, iter(rules.rules)
    expected = RegressionReferenceGrower(data, False, "variance", **options).grow_nodes()
    for node, (depth, conditions, weights) in zip(tree.walk(), expected, strict=True):
        assert tree.depth[node] == depth
        assert (tree.condition(node) if node else None) in conditions
        assert tree.weights[node] == pytest.approx(weights.total())
        rule = next(leaves) if tree.is_leaf[node] else None
        if target_weights := Counter({(y,): weight for y, weight in weights.items()}):
            assert tree.means[node] == pytest.approx(
                compute_weighted_mean(target_weights), abs=1e-3 if offset else 1e-7
            )
            assert tree.variances[node] == pytest.approx(
                compute_weighted_variance(target_weights), abs=1e-9
            )
        if rule:
            assert rule.support == pytest.approx(weights.total())
            assert rule.prediction == pytest.approx(tree.means[node], abs=0.25, rel=0)


def test_threshold_among_many_values_matches_exact_search():
    frame = make_noisy_data(20_000)[["fine", "y"]].round(6)
    tree = run_steps(frame, make_grow_step(max_depth=1))
    sklearn_tree = DecisionTreeRegressor(max_depth=1).fit(frame[["fine"]], frame.y).tree_
    assert tree.rows.tolist() == sklearn_tree.n_node_samples.tolist()
    assert tree.means == pytest.approx(sklearn_tree.value.ravel())


@pytest.mark.parametrize(("scale", "base"), [(1, 2.0**30), (2.0**-40, 0), (2.0**150, 0), (-1, 0)])
def test_tree_is_invariant_to_target_scale_and_offset(scale, base):
    frame = make_noisy_data(3000).assign(y=lambda rows: (rows.y * 64).round() / 64)
    rescaled_frame = frame.assign(y=frame.y * scale + base)
    steps = (make_grow_step(max_depth=6), PRUNE_STEP)
    original, rescaled = run_steps(frame, *steps), run_steps(rescaled_frame, *steps)
    assert len(original) > 10
    assert get_tree_structure(original) == get_tree_structure(rescaled)
    assert rescaled.variances / scale**2 == pytest.approx(original.variances)


def test_node_with_constant_target_is_not_split():
    frame = make_noisy_data(30_000).assign(y=lambda rows: np.where(rows.fine > 0.4, 0.1, 1234.567))
    assert len(run_steps(frame, make_grow_step())) == 3
    assert len(run_steps(frame.assign(y=0.3), make_grow_step(), PRUNE_STEP, LEAF_STEP)) == 1


def test_histogram_subtraction_matches_direct_counting(monkeypatch):
    frame, trees = make_noisy_data(20_000), []
    for rows_per_cell in (0.01, 10**9):
        monkeypatch.setattr(
            "rulemill.stages.shared.tree.subtraction._MIN_ROWS_PER_CELL", rows_per_cell
        )
        trees.append(get_tree_structure(run_steps(frame, make_grow_step(max_depth=7))))
    assert trees[0] == trees[1]


def test_counts_and_weights_are_equivalent_to_repeated_rows():
    frame = make_noisy_data(2000)
    repeats = np.random.default_rng(1).integers(1, 6, len(frame))
    step = make_grow_step(max_depth=4, min_leaf=0)
    repeated = run_steps(frame.loc[frame.index.repeat(repeats)], step)
    for role, row_count in {"count": repeats.sum(), "weight": len(frame)}.items():
        tree = run_steps(frame.assign(n=repeats), step, **{role: "n"})
        assert get_tree_structure(tree) == get_tree_structure(repeated)
        assert tree.means == pytest.approx(repeated.means)
        assert tree.rows[0] == pytest.approx(row_count)


class SetClipBounds(Stage):
    name, takes, gives = "capped", Table, Table
    caps: tuple[float, float] | None

    def run(self, table, context):
        return replace(table, target=table.target.replace(caps=self.caps))


def test_clip_bounds_prevent_outlier_from_determining_split():
    frame = make_noisy_data(2000)
    frame.loc[frame.coarse.idxmax(), "y"] = 1e7
    unclipped, clipped = (
        run_steps(
            frame,
            {"stage": SetClipBounds, "caps": clip_bounds},
            make_grow_step(max_depth=1),
            LEAF_STEP,
        )
        for clip_bounds in (None, (-10, 10))
    )
    assert [column.name for column in unclipped.tested] == ["coarse"]
    assert clipped.rules[0].conditions[0].value == pytest.approx(0.4, abs=0.01)
    assert clipped.predict(frame).sum() == pytest.approx(frame.y.sum(), rel=0.03)


@pytest.mark.parametrize("first", [[], [{"stage": "consistency-substitute"}]])
def test_distributed_tree_equals_local_tree(address, first):
    frame = make_mixed_frame().assign(
        y=lambda rows: rows.level * 3 + (rows.y == "yes") * 5 + rows.w / 7
    )
    frame = frame.drop(columns="x") if first else frame
    config = build_json_export_recipe(
        [*first, *UNPRUNED_TREE_STEPS[:2], PRUNE_STEP, LEAF_STEP],
        columns=MULTI_VALUED_KINDS | {"y": "number"},
        weight="w",
    )
    dask_results = run(config, data=to_dask_frame(split_frame(frame)), scheduler=address)
    assert_same_model(run(config, data=frame), dask_results, ["splits"])


# Pruning


def test_error_pruning_keeps_true_splits_and_removes_noise_splits():
    frame = make_noisy_data(4000).assign(y=lambda rows: rows.y - rows.coarse / 20)
    # At the default confidence, each of the four true leaves may keep a spurious split.
    assert 4 <= run_steps(frame, make_grow_step(), PRUNE_STEP).is_leaf.sum() <= 8
    assert run_steps(frame, make_grow_step(), PRUNE_STEP | {"confidence": 0.001}).is_leaf.sum() == 4
    assert (
        len(
            run_steps(
                frame.assign(y=frame.y.sample(frac=1, random_state=0).array),
                make_grow_step(),
                PRUNE_STEP,
            )
        )
        == 1
    )


def test_error_pruning_keeps_well_separated_split_of_few_rows():
    frame = pd.DataFrame({"side": [*"aaabbb"], "y": [1.0, 1.1, 0.9, 5.0, 5.1, 4.9]})
    assert run_steps(frame, make_grow_step(), PRUNE_STEP).means.tolist() == [3, 1, 5]


@pytest.mark.parametrize("alpha", [0.002, 0.02, 0.3])
def test_complexity_pruning_matches_scikit_learn(alpha):
    frame = make_noisy_data(200).drop(columns="kind")
    sklearn_tree = DecisionTreeRegressor(min_samples_leaf=5, ccp_alpha=alpha, random_state=0)
    sklearn_tree.fit(frame.drop(columns="y"), frame.y)
    for options in ({"risk": "variance", "alpha": alpha}, {"alpha": alpha / frame.y.var(ddof=0)}):
        tree = run_steps(
            frame, make_grow_step(min_leaf=5), {"stage": "prune-by-complexity", **options}
        )
        assert tree.means[tree.route(frame)] == pytest.approx(
            sklearn_tree.predict(frame.drop(columns="y"))
        )


def test_tree_errors_on_new_data_sum_to_squared_error():
    tree = run_steps(make_noisy_data(500), make_grow_step(max_depth=3))
    new_data = make_noisy_data(300, seed=1)
    errors = tree.errors(tree.tally(run_steps(new_data.assign(y=new_data.y + 1))))
    expected = ((new_data.y + 1 - tree.means[tree.route(new_data)]) ** 2).sum()
    assert errors[tree.is_leaf].sum() == pytest.approx(expected)


# Duplicate rows


@pytest.mark.parametrize(
    ("policy", "rows"),
    [
        ("substitute", [("a", 1, 2), ("a", 1.3, 1), ("b", 7, 2)]),
        ("majority", [("a", 1.1, 3), ("b", 7, 2)]),
        ("drop", [("b", 7, 2)]),
    ],
)
def test_policy_resolves_duplicate_rows_with_different_targets(policy, rows):
    frame = pd.DataFrame({"side": [*"aaabb"], "y": [1, 1.3, 1, 7, 7]})
    merged = run_steps(frame, {"stage": "consistency-substitute", "policy": policy})
    assert list(merged.to_frame().round(9).itertuples(index=False, name=None)) == rows
    note = merged.notes["contradictions"]
    assert (note["groups"], note["rows"], note["outvoted"]) == (1, 3, 1)


def test_csv_listings_contain_target_values(tmp_path):
    steps = [
        {"stage": "load", "target": "y", "columns": {"y": "number"}},
        {"stage": "lcm-expand", "to": "all.csv"},
        {"stage": "consistency-substitute", "conflicts": "some.csv"},
    ]
    run({"steps": steps}, data=pd.DataFrame({"side": [*"aab"], "y": [1, 1.3, 7]}), out=tmp_path)
    assert pd.read_csv(tmp_path / "all.csv").y.tolist() == [1, 1.3, 7]
    assert pd.read_csv(tmp_path / "some.csv").y.tolist() == [1, 1.3]


# Criteria


class LowestVariance(Criterion):
    name = "steady"

    def score(self, splits):
        return -(splits.branch_shares * splits.variances).sum(axis=1)


class HighestMean(Criterion):
    name = "highest"

    def score(self, splits):
        return splits.means.max(axis=1)


class Uplift(Criterion):
    name = "uplift"
    by: str

    def score(self, splits):
        effect = splits.means_by[:, :, 1] - splits.means_by[:, :, 0]
        average = (splits.branch_shares * effect).sum(axis=1, keepdims=True)
        return (splits.branch_shares * (effect - average) ** 2).sum(axis=1)


class Purity(Criterion):
    name = "purity"

    def score(self, splits):
        return splits.counts.max(axis=2).sum(axis=1)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_criterion_reads_variances_without_declaration(scale):
    frame = make_noisy_data(3000).assign(y=lambda rows: rows.y * scale)
    built_in_tree, plugin_tree = (
        run_steps(frame, make_grow_step(max_depth=4, criterion=criterion))
        for criterion in ("variance", LowestVariance)
    )
    assert get_tree_structure(built_in_tree) == get_tree_structure(plugin_tree)


def test_split_means_are_in_target_units():
    frame = pd.DataFrame({"side": [*"aabbcc"], "y": [100, 102, 110, 112, 130, 132]})
    [root] = run_steps(frame, make_grow_step(max_depth=1, criterion=HighestMean)).notes["splits"][
        "nodes"
    ]
    assert root["columns"][0]["score"] == 131


def test_criterion_reads_means_grouped_by_second_column():
    frame = make_noisy_data(6000).assign(
        treated=np.random.default_rng(2).choice(["no", "yes"], 6000)
    )
    frame["y"] += 2 * (frame.treated == "yes") * (frame.coarse > 24)
    tree = run_steps(
        frame, make_grow_step(max_depth=1, min_leaf=500, criterion=Uplift(by="treated"))
    )
    assert (tree.condition(1).column, tree.condition(1).value) == ("coarse", 24)


class ExcludeFineColumn(LowestVariance):
    name = "banning"

    def score(self, splits):
        return np.where(splits.by_column({"fine": 1}), -np.inf, super().score(splits))


@pytest.mark.parametrize("search", ["condense", "points"])
def test_column_rejected_by_criterion_is_excluded_from_search(search):
    rules = run_steps(
        make_noisy_data(600),
        make_grow_step(max_depth=3, criterion=ExcludeFineColumn),
        LEAF_STEP,
        {"stage": search},
    )
    assert {column.name for column in rules.tested} == {"coarse", "kind"}


class FirstBranchMean(Criterion):
    name = "lopsided"

    def score(self, splits):
        return splits.means[:, 0]


def test_check_criterion_uses_regression_splits_for_regression_criteria():
    for criterion in (LowestVariance, HighestMean, Uplift):
        check_criterion(criterion)
    with pytest.raises(RulemillError, match=r"order of branches: .* the means \["):
        check_criterion(FirstBranchMean)


class PruneByMajority(Stage):
    name, takes, gives = "majorities", Tree, Tree

    def run(self, tree, context):
        return tree.pruned(tree.majority > 0)


@pytest.mark.parametrize(
    ("steps", "kind", "message"),
    [
        (
            [make_grow_step(criterion=Purity)],
            "number",
            r'trees.py:\d+: criterion "purity" .*splits.means',
        ),
        (
            [make_grow_step(criterion=LowestVariance)],
            "category",
            r'criterion "steady" .*splits.counts',
        ),
        (
            [make_grow_step(), {"stage": PruneByMajority}],
            "number",
            r'stage "majorities" .*tree.means',
        ),
    ],
)
def test_target_type_mismatch_error_names_plugin(steps, kind, message):
    frame = make_noisy_data(100).assign(y=lambda rows: rows.y.round())
    with pytest.raises(RulemillError, match=message):
        run_steps(frame, *steps, columns={"y": kind})


@pytest.mark.parametrize(
    ("steps", "kind", "message"),
    [
        ([make_grow_step(criterion="gini")], "number", '"gini" needs classes'),
        ([make_grow_step(criterion="variance")], "category", "needs a numeric target"),
        (
            [make_grow_step(), {"stage": "prune-by-confidence"}],
            "number",
            "confidence needs classes",
        ),
        (
            [make_grow_step(), {"stage": "prune-by-complexity", "risk": "gini"}],
            "number",
            "needs classes",
        ),
        (
            [make_grow_step(), {"stage": "prune-by-complexity", "risk": "variance"}],
            "category",
            "numeric",
        ),
    ],
)
def test_built_in_rejects_target_type_before_reading_data(steps, kind, message):
    load_step = {"stage": "load", "path": "absent.csv", "target": "y", "columns": {"y": kind}}
    with pytest.raises(RulemillError, match=message):
        Recipe.read({"steps": [load_step, *steps]})


# Text and model file


def test_tree_renders_and_round_trips_through_model_file(tmp_path):
    frame = pd.DataFrame({"side": [*"aabb"], "y": [1000, 1020, 2000, 2040]})
    run_steps(frame, make_grow_step(), LEAF_STEP).save(tmp_path / "model.json")
    rules = RuleSet.load(tmp_path / "model.json")
    assert format_rule_tree(rules).splitlines() == [
        "all rows  (mean 1,520, sd 510; 4 rows)",
        '|   side is "a"  (mean 1,010, sd 10; 2 rows)  -> 1,010, rule 1',
        '|   side is "b"  (mean 2,020, sd 20; 2 rows)  -> 2,020, rule 2',
    ]
    assert "mean 2,020" in rules.tree._repr_html_()
    assert rules.to_json() == (tmp_path / "model.json").read_text()
