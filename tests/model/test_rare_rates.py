"""Test that shrinkage preserves a low rate that is supported by thousands of rows."""

import numpy as np
import pandas as pd

from rulemill.pipeline import run


def test_rows_without_risk_factors_keep_low_rate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame((rng.random((6000, 4)) < 0.06) * 1, columns=list("abcd"))
    has_risk_factor = frame.any(axis=1).to_numpy()
    is_positive = np.where(
        has_risk_factor, np.cumsum(has_risk_factor) % 8 == 0, np.cumsum(~has_risk_factor) % 800 == 0
    )
    frame["y"] = np.where(is_positive, "yes", "no")
    steps = [
        {"stage": "load", "target": "y"},
        {"stage": "split-criterion"},
        {"stage": "leaf-probability"},
        {"stage": "condense"},
        {"stage": "decide", "costs": {"yes": {"no": 250}}},
    ]
    rules = run({"steps": steps}, data=frame)["decide"].rules
    assert [len(rule.conditions) for rule in rules] == [4, 0]
    assert [rule.prediction for rule in rules] == ["no", "yes"]
