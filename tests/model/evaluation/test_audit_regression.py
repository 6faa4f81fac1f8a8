"""Test audits and recounts of regression rules on new data."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from partitions import save_partitions, to_dask_frame
from sklearn import metrics

from rulemill.model import Condition, RulemillError, RuleSet
from rulemill.model.evaluation.regression_rules import build_regression_list
from rulemill.pipeline import run
from rulemill.pipeline.auditing import audit_file, audit_page
from rulemill.plugins.forms.additive_regression import build_additive_regression

IS_LARGE = (Condition("size", ">", 70.0),)
IS_NORTH = (Condition("side", "in", values=("north",)),)
PARAMETRIZE_FORMS = pytest.mark.parametrize("form", ["list", "points"])


def make_houses(seed, row_count=1000, size_effect=30, offset=0.0, skewed=False):
    rng = np.random.default_rng(seed)
    size, side = rng.uniform(0, 100, row_count), rng.choice(["north", "south"], row_count)
    noise = rng.lognormal(0, 1.5, row_count) if skewed else rng.normal(10, 3, row_count)
    price = offset + size_effect * (size > 70) + 5 * (side == "north") + noise
    return pd.DataFrame({"size": size, "side": side, "price": price})


def build_model(form, frame, offset=0.0, **load_options):
    table = run({"steps": [{"stage": "load", "target": "price", **load_options}]}, data=frame)[
        "load"
    ]
    template = RuleSet(
        table.columns, table.target, (), (), weighted=table.weighted, notes=table.notes
    )
    if form == "points":
        return build_additive_regression(
            template, [IS_LARGE, IS_NORTH], [30, 5], offset + 10, table
        )
    return build_regression_list(template, [IS_LARGE, IS_NORTH, ()], table)


def find_mean_shift_rules(shifts):
    return {shift.rule for shift in shifts if shift.label == "mean"}


@PARAMETRIZE_FORMS
@pytest.mark.parametrize("base", [0, 1e9])
def test_audit_metrics_and_means_match_reference(form, base):
    rules = build_model(form, make_houses(0, offset=base), base)
    new_data = make_houses(1, offset=base).assign(n=np.arange(1000) % 3, w=np.arange(1000) % 7 + 1)
    new_data.loc[:9, "price"] = np.nan
    audit, labelled = rules.audit(new_data, count="n", weight="w"), new_data.dropna()
    true_and_predicted = (labelled.price, rules.predict(labelled))
    sample_weight = labelled.n * labelled.w
    assert audit.results["r2"] == pytest.approx(
        metrics.r2_score(*true_and_predicted, sample_weight=sample_weight)
    )
    error = metrics.mean_absolute_error(*true_and_predicted, sample_weight=sample_weight)
    assert audit.results["mae"] == pytest.approx(error)
    error = metrics.root_mean_squared_error(*true_and_predicted, sample_weight=sample_weight)
    assert audit.results["rmse"] == pytest.approx(error)
    current_means = {shift.rule: shift.now for shift in audit.comparisons if shift.label}
    for rule, rule_weights in ((None, sample_weight), (1, sample_weight * (labelled["size"] > 70))):
        assert current_means[rule] == pytest.approx(
            np.average(labelled.price, weights=rule_weights), abs=1e-5, rel=0
        )
    assert audit.shifts == []


def test_audit_attributes_injected_shift_to_affected_rule():
    audit = build_model("list", make_houses(0, offset=1e9)).audit(
        make_houses(1, size_effect=28, offset=1e9)
    )
    assert [(shift.rule, shift.label) for shift in audit.shifts] == [(1, "mean")]
    assert re.search(r"1,000,000,04[\d.]+ → 1,000,000,04[\d.]+ \*", str(audit))
    assert 'class="caution">Shifts beyond chance (*): rule 1.' in audit_page(audit)


def test_audit_flags_global_shift_in_overall_mean():
    audit = build_model("points", make_houses(0)).audit(make_houses(1, offset=5))
    assert find_mean_shift_rules(audit.shifts) == {None, 1, 2}
    assert "the overall mean, rule 1, rule 2." in str(audit)


def test_audit_flags_no_drift_on_same_skewed_distribution():
    rules = build_model("list", make_houses(0, skewed=True))
    samples = (
        make_houses(seed, row_count, skewed=True)
        for seed, row_count in enumerate([3, 20, 500] * 15, 1)
    )
    assert [shift for sample in samples for shift in rules.audit(sample).shifts] == []


def make_grouped_houses(seed, group_size=25):
    """Return houses in 40 streets, with nearly identical rows within each street."""
    frame = make_houses(seed, 40).loc[np.arange(40).repeat(group_size)].reset_index(names="street")
    return frame.assign(price=frame.price + np.random.default_rng(seed).normal(0, 0.5, len(frame)))


def test_audit_accounts_for_within_group_correlation():
    grouped = build_model("list", make_grouped_houses(0), group="street")
    ungrouped = replace(grouped, notes={})
    assert not any(grouped.audit(make_grouped_houses(seed)).shifts for seed in range(1, 8))
    assert all(
        find_mean_shift_rules(ungrouped.audit(make_grouped_houses(seed)).shifts)
        for seed in range(1, 4)
    )
    assert find_mean_shift_rules(
        grouped.audit(make_grouped_houses(1).eval("price = price + 25")).shifts
    ) >= {2, 3}


def test_constant_target_is_flagged_only_when_it_changes():
    def make_fixed_fee_data(fee):
        return make_houses(0).assign(price=lambda rows: rows.price.where(rows["size"] <= 70, fee))

    rules = build_model("list", make_fixed_fee_data(0.1))
    assert rules.audit(make_fixed_fee_data(0.1).sample(700, random_state=0)).shifts == []
    audit = rules.audit(make_fixed_fee_data(0.11))
    assert find_mean_shift_rules(audit.shifts) == {1}
    assert "0.1 → 0.11 *" in str(audit)
    audit = rules.audit(make_houses(1).assign(price=0.1))
    assert audit.results["r2"] is None
    assert re.search(r"Mean of price +\d\.\d\d → 0.1 \*", str(audit))


@PARAMETRIZE_FORMS
def test_recount_on_training_data_preserves_model(form):
    frame = make_houses(0).assign(n=2, w=np.arange(1000) % 7 + 1)
    rules = build_model(form, frame, count="n", weight="w")
    recounted = rules.recount(frame).recount(frame)
    assert recounted.weighted
    for old_rule, new_rule in zip(rules.rules, recounted.rules, strict=True):
        assert new_rule.prediction == old_rule.prediction
        assert (*new_rule.spread, *new_rule.counts, new_rule.rows) == pytest.approx(
            (*old_rule.spread, *old_rule.counts, old_rule.rows)
        )


@PARAMETRIZE_FORMS
def test_recount_preserves_edited_predictions(form, tmp_path, caplog):
    model_path, data_path, new_data = tmp_path / "model.json", tmp_path / "new.csv", make_houses(1)
    document = json.loads(build_model(form, make_houses(0)).to_json())
    for threshold in (10, -1):
        added_rule = {"conditions": [{"column": "size", "op": "<=", "value": threshold}]}
        document["rules"].insert(
            0, added_rule | {"points" if form == "points" else "prediction": 1234}
        )
    model_path.write_text(json.dumps(document))
    edited = RuleSet.load(model_path)
    assert {shift.then for shift in edited.audit(new_data).comparisons} == {None}
    new_data.to_csv(data_path, index=False)
    audit_file(model_path, data_path, tmp_path / "audit.html", model_path)
    recounted, small_prices = RuleSet.load(model_path), new_data.price[new_data["size"] <= 10]
    assert not recounted.stale
    assert recounted.predict(new_data).tolist() == edited.predict(new_data).tolist()
    assert recounted.rules[1].rows == len(small_prices)
    assert recounted.rules[1].spread.mean == pytest.approx(small_prices.mean(), abs=1e-4)
    assert "No row reaches rule 1." in caplog.text
    assert recounted.audit(new_data).shifts == []


def test_recount_keeps_falling_flag_only_if_predictions_decrease():
    rules = replace(build_model("list", make_houses(0)), falling=True)
    assert rules.recount(make_houses(1)).falling
    non_monotonic_rules = (*rules.rules[:-1], rules.rules[-1]._replace(prediction="99"))
    assert not replace(rules, rules=non_monotonic_rules).recount(make_houses(1)).falling


@PARAMETRIZE_FORMS
def test_audit_without_target_reports_only_coverage(form):
    rules = build_model(form, make_houses(0))
    for new_data in (make_houses(1).drop(columns="price"), make_houses(1).assign(price=np.nan)):
        audit = rules.audit(new_data[new_data["size"] > 50])
        assert {shift.label for shift in audit.shifts} == {None}
        assert "Mean of" not in str(audit)
        with pytest.raises(
            RulemillError, match='a recount needs rows with a value for the target "price"'
        ):
            audit.recount_rules()


@pytest.mark.parametrize("cell, cause", [(np.inf, "finite"), ("dear", "number")])
def test_invalid_target_error_names_row(cell, cause):
    new_data = make_houses(1).astype({"price": object})
    new_data.loc[7, "price"] = cell
    with pytest.raises(RulemillError, match=f"row 8.*{cause}"):
        build_model("list", make_houses(0)).audit(new_data)


@PARAMETRIZE_FORMS
def test_probabilistic_row_is_weighted_across_matching_rules(form):
    def make_probabilistic_data(seed):
        return make_houses(seed).assign(
            side=lambda rows: rows.side.mask(rows.index < 300, "north, south")
        )

    rules = build_model(form, make_probabilistic_data(0), columns={"side": "one-of"})
    new_data = make_probabilistic_data(1)
    north_probability = new_data.side.map({"north": 1, "north, south": 0.5, "south": 0})
    rule_weights = (
        north_probability if form == "points" else north_probability * (new_data["size"] <= 70)
    )
    audit = rules.audit(new_data)
    assert audit.results["r2"] == pytest.approx(
        metrics.r2_score(new_data.price, rules.predict(new_data))
    )
    [current_mean] = (shift.now for shift in audit.comparisons if shift[:2] == (2, "mean"))
    assert current_mean == pytest.approx(np.average(new_data.price, weights=rule_weights))
    assert audit.recount_rules().rules[1].spread.mean == pytest.approx(current_mean, abs=1e-4)


def test_dask_model_is_audited_on_directory_of_partitions(address, tmp_path):
    frame = make_grouped_houses(0).assign(w=lambda rows: rows.street % 3 + 1)
    partitions = [frame[:1], frame[1:600], frame[600:]]
    load_step = {"stage": "load", "target": "price", "group": "street", "weight": "w"}
    steps = [load_step, {"stage": "split-criterion", "max_depth": 2}, {"stage": "leaf-probability"}]
    rules = run({"steps": steps}, data=to_dask_frame(partitions), scheduler=address)[
        "leaf-probability"
    ]
    audit = rules.audit(save_partitions(partitions, tmp_path / "rows", "parquet"))
    assert {shift.p_value for shift in audit.comparisons if shift.label} == {1, None}
    assert rules.audit(to_dask_frame(partitions)).results == audit.results
    recounted = audit.recount_rules()
    assert recounted.typed_notes.design_effect == pytest.approx(rules.typed_notes.design_effect)
    for old_rule, new_rule in zip(rules.rules[:-1], recounted.rules, strict=False):
        assert new_rule.spread == pytest.approx(old_rule.spread)
    assert (recounted.rules[-1].rows, recounted.form_name) == (0, "list")
