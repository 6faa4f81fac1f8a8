"""Test that the Dask engine infers the same target and column roles as a local run."""

import numpy as np
import pandas as pd
import pytest
from partitions import assert_same_model, build_json_export_recipe, split_frame, to_dask_frame

from rulemill.model import RulemillError
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps

PARTITION_BOUNDARIES = [0, 700, 700, 2400, 3000]


def make_policies():
    """Return rows sorted by the target, so that no partition has its full distribution."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "amount": rng.lognormal(4, 0.5, 3000).round(2),
            "debt": rng.uniform(1, 50, 3000),
            "income": np.where(rng.random(3000) < 0.05, np.nan, rng.uniform(9, 90, 3000)),
            "month": rng.integers(202401, 202413, 3000),
        }
    )
    rate = 0.2 + (frame.amount > 70) + (frame.debt / frame.income > 0.8)
    return frame.assign(y=rng.poisson(rate)).sort_values("y", ignore_index=True)


def test_count_weight_time_and_formula_match_a_local_run(address):
    derive_step = {"stage": "derive", "columns": {"dti": "debt / income"}}
    steps = [derive_step, *build_learning_steps({}, {}, {}, form="points")[1:]]
    config = build_json_export_recipe(
        [*steps, {"stage": "evaluate", "by_time": "month"}], weight="amount"
    )
    frame = make_policies()
    local = run(config, data=frame)
    distributed = run(
        config, data=to_dask_frame(split_frame(frame, PARTITION_BOUNDARIES)), scheduler=address
    )
    assert_same_model(local, distributed, ["evaluation", "score_distribution"])
    rules = distributed["export"]
    assert rules.target.is_amount and rules.notes["score_distribution"]["thresholds"]
    assert [column.name for column in rules.columns] == ["amount", "debt", "income", "dti"]
    assert rules.columns[-1].missing_only_from_inputs


def test_class_weight_and_rare_negative_label_are_recognized(address):
    frame = make_policies().assign(y=lambda frame: (frame.y < 3).astype(int))
    data = to_dask_frame(split_frame(frame.assign(amount=2 - frame.y), PARTITION_BOUNDARIES))
    steps = build_learning_steps({}, {}, {}, form="points")[1:]
    rules = run(build_json_export_recipe(steps, weight="amount"), data=data, scheduler=address)[
        "export"
    ]
    assert list(rules.notes["data"]["left_out"]) == ["amount"]
    with pytest.raises(RulemillError, match="could apply to either class"):
        run(
            build_json_export_recipe([*steps, {"stage": "decide", "budget": 0.1}]),
            data=data,
            scheduler=address,
        )
