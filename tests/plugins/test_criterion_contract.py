"""Test the inputs and declarations of a criterion, and that its rejected splits are unused."""

import numpy as np
import pandas as pd
import pytest

from rulemill.model.core.errors import RulemillError
from rulemill.pipeline import run
from rulemill.plugins import Criterion, Splits, check_criterion
from rulemill.plugins.criteria.eg2 import Eg2
from rulemill.plugins.criteria.fair_gain import FairGain
from rulemill.plugins.criteria.twoing import Twoing

ROW_COUNT = 1500


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    sex, skill, other = rng.integers(2, size=ROW_COUNT), *rng.normal(size=(2, ROW_COUNT))
    town = rng.integers(7, size=ROW_COUNT)
    latent_score = 2.5 * sex + skill + 0.5 * other + town % 2 + rng.normal(size=ROW_COUNT) / 3
    columns = {
        "sex": np.array(["f", "m"])[sex],
        "proxy": sex + rng.normal(size=ROW_COUNT) / 5,
        "skill": skill,
        "other": other,
        "town": np.array(list("abcdefg"))[town],
        "class": np.where(latent_score > 1.7, "yes", "no"),
    }
    return pd.DataFrame(columns)


def learn_rules(frame, criterion, *extra_stages, load=None, scheduler=None, **grow_options):
    steps = [
        {"stage": "load", "target": "class", **(load or {})},
        {"stage": "lcm-expand"},
        {"stage": "split-criterion", "criterion": criterion, **grow_options},
        {"stage": "leaf-probability"},
        *({"stage": stage} for stage in extra_stages),
    ]
    return run({"steps": steps}, data=frame, scheduler=scheduler)[steps[-1]["stage"]]


def get_used_columns(rules):
    return {condition.column for rule in rules.rules for condition in rule.conditions}


def get_rule_conditions(rules):
    return [rule.conditions for rule in rules.rules]


class ExcludeInScore(Criterion):
    name = "ban"
    banned: tuple[str, ...]

    def score(self, splits):
        return splits.gain + splits.by_column(dict.fromkeys(self.banned, -np.inf))


class ExcludeInRank(ExcludeInScore):
    def score(self, splits):
        return splits.gain

    def rank(self, best, scores):
        return super().score(best)


class OrdinalGini(Criterion):
    name = "ordinal-gini"
    ordered_classes = True

    def score(self, splits):
        cumulative = splits.shares.cumsum(axis=2)
        return -(splits.branch_shares * (cumulative * (1 - cumulative)).sum(axis=2)).sum(axis=1)


@pytest.mark.parametrize("kind", [ExcludeInScore, ExcludeInRank])
def test_always_rejected_column_is_absent_from_condensed_list(frame, kind):
    rules = learn_rules(frame, kind(banned=("sex", "proxy")), "condense")
    assert "skill" in get_used_columns(rules) <= {"skill", "other", "town"}


def test_rejecting_every_column_leaves_one_rule(frame):
    assert len(learn_rules(frame, ExcludeInScore(banned=tuple(frame.columns)), "condense")) == 1


@pytest.mark.parametrize("branching", ["binary", "multiway"])
@pytest.mark.parametrize("by", ["sex", "town"])
def test_grouping_counts_by_column_does_not_change_tree(frame, by, branching):
    grouped = learn_rules(frame, FairGain(by=by, weight=0), branching=branching)
    assert get_rule_conditions(grouped) == get_rule_conditions(
        learn_rules(frame, ExcludeInScore(banned=(by,)), branching=branching)
    )


def test_counts_by_accounts_for_weights_probabilistic_and_missing_cells(frame):
    recorded_splits = []

    class Spy(Criterion):
        name = "spy"
        by: str = "sex"

        def score(self, splits):
            recorded_splits.append(splits)
            return splits.gain

    index = np.arange(ROW_COUNT)
    sex = frame["sex"].mask(index % 5 == 0, "f, m").mask(index % 7 == 0)
    data = frame.assign(sex=sex, w=1 + index % 3)
    learn_rules(data, Spy(), load={"weight": "w", "columns": {"sex": "one-of"}}, max_depth=1)
    fractions = {value: (sex == value) + (sex == "f, m") / 2 for value in "fm"} | {"": sex.isna()}
    # One call for the bins, then more for the raw values near the threshold.
    assert len(recorded_splits) > 1
    for splits in recorded_splits:
        expected = np.array([
            [(fractions[value] * data["w"])[data["class"] == name].sum() for name in splits.classes]
            for value in splits.by_values
        ])  # fmt: skip
        actual = splits.counts_by.sum(axis=1) / splits.total[:, None, None]
        assert np.allclose(actual, expected / data["w"].sum())


def test_fair_gain_avoids_proxy_column(frame):
    assert get_used_columns(learn_rules(frame, ExcludeInScore(banned=("sex",)), max_depth=1)) == {
        "proxy"
    }
    numeric_frame = frame.assign(sex=(frame["sex"] == "m") * 1)
    for data in (frame, numeric_frame):
        assert get_used_columns(learn_rules(data, FairGain(by="sex"), max_depth=1)) == {"skill"}
    assert "sex" not in get_used_columns(learn_rules(frame, FairGain(by="sex"), "condense"))


@pytest.mark.parametrize(
    ("by", "expected_message"), [("sx", "not an attribute"), ("skill", "Give it `cuts`")]
)
def test_by_requires_existing_categorical_column(frame, by, expected_message):
    with pytest.raises(RulemillError, match=expected_message):
        learn_rules(frame, FairGain(by=by))


def test_distributed_tree_equals_local_tree(frame, address):
    for criterion in (FairGain(by="sex"), Eg2(costs={"skill": 3, "proxy": 1})):
        dask_model = learn_rules(frame, criterion, max_depth=4, scheduler=address)
        assert get_rule_conditions(dask_model) == get_rule_conditions(
            learn_rules(frame, criterion, max_depth=4)
        )


def test_used_and_depth_reflect_node_path(frame):
    class SingleUse(Criterion):
        name = "once"

        def score(self, splits):
            assert (splits.path_columns.sum(axis=1) == splits.depth).all()
            return np.where(splits.used | (splits.depth > 2), -np.inf, splits.gain)

    numeric_frame = frame[["proxy", "skill", "other", "class"]].assign(
        more=np.sin(np.arange(ROW_COUNT))
    )
    rules = learn_rules(numeric_frame, SingleUse())
    assert max(map(len, get_rule_conditions(rules))) == 3
    assert all(
        len({condition.column for condition in rule}) == len(rule)
        for rule in get_rule_conditions(rules)
    )
    assert len(learn_rules(numeric_frame, SingleUse(), "condense")) > 1


def test_twoing_and_eg2_match_reference_values():
    assert Twoing().score(Splits(np.array([[[3.0, 1, 0], [0, 1, 3]]]))) == pytest.approx([9 / 64])
    counts, tested = np.array([[[2.0, 0], [0, 2]]] * 2), np.array([[False], [True]])
    splits = Splits(counts, np.zeros(2, int), ("a",), path_columns=tested)
    assert Eg2(costs={"a": 3}).score(splits) == pytest.approx([1 / 4, 1])


def test_declarations_skip_corresponding_contract_checks():
    for criterion_class in (Twoing, OrdinalGini, FairGain):
        check_criterion(criterion_class)

    class Undeclared(OrdinalGini):
        ordered_classes = False

    with pytest.raises(RulemillError, match="order of classes"):
        check_criterion(Undeclared)


def test_grower_enforces_criterion_declarations(frame):
    with pytest.raises(RulemillError, match="only binary"):
        learn_rules(frame, Twoing(), branching="multiway")
    levels, grade = ["low", "mid", "high"], np.digitize(frame["skill"], [-0.5, 0.5])
    graded = frame.assign(**{"class": np.array(levels)[grade]})
    with pytest.raises(RulemillError, match="Give it `levels`"):
        learn_rules(graded, OrdinalGini())
    assert (
        len(learn_rules(graded, OrdinalGini(), load={"columns": {"class": {"levels": levels}}}))
        == 4
    )
    # Includes the default rule.
    assert len(learn_rules(frame.assign(**{"class": grade}), OrdinalGini())) == 4
    # As text, 9 sorts after 11.
    with pytest.raises(RulemillError, match="Give it `levels`"):
        learn_rules(frame.assign(**{"class": grade + 9}), OrdinalGini())


def test_min_gain_above_best_gain_prevents_split():
    data = pd.DataFrame({"x": list("aabb") * 10, "class": list("pppq") * 10})  # 0.311 bits
    assert get_used_columns(learn_rules(data, "gain-ratio", min_gain=0.31)) == {"x"}
    assert len(learn_rules(data, "gain-ratio", min_gain=0.32)) == 1


def test_gain_ratio_keeps_xor_columns_available_to_condense():
    a, b = np.indices((10, 10)).reshape(2, -1).repeat(200, axis=1)
    data = pd.DataFrame({"a": a, "b": b, "class": np.where((a < 5) ^ (b < 5), "p", "q")})
    assert get_used_columns(learn_rules(data, "gain-ratio", "condense")) == {"a", "b"}
