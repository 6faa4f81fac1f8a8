"""Test stratified sampling by class."""

import numpy as np
import pandas as pd

from rulemill.model.data.sampling import sample_by_class
from rulemill.pipeline import run


def count_draws(frame, sample_sizes, **load_options):
    """Return the number of draws of each (class, x) pair."""
    (table,) = run(
        {"steps": [{"stage": "load", "target": "y", **load_options}]}, data=frame
    ).values()
    block = sample_by_class(table, [sample_sizes[name] for name in table.classes], ["x"])
    labels = [block.target.get_cell(code).popitem()[0] for code in block.target.codes]
    return pd.Series(block.count).groupby([labels, block.cells["x"]]).sum()


def test_rare_low_weight_class_gets_requested_sample_size():
    x = np.random.default_rng(0).normal(size=20_000)
    frame = pd.DataFrame({"x": x, "y": "common", "w": 1000.5})
    frame.loc[:9, ["y", "w"]] = ["rare", 1e-6]
    draw_counts = count_draws(frame, {"common": 500, "rare": 30}, weight="w")
    assert draw_counts["common"].tolist() == [1] * 500
    assert draw_counts["rare"].to_dict() == dict.fromkeys(x[:10], 3)


def test_probabilistic_target_is_sampled_in_proportion_to_class_probability():
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": ["p", "p:1, q:3", "q"]})
    draw_counts = count_draws(frame, {"p": 50, "q": 70}, columns={"y": "weighted"})
    assert draw_counts.to_dict() == {("p", 0.5): 40, ("p", 1.5): 10, ("q", 1.5): 30, ("q", 2.5): 40}


def test_sample_is_invariant_to_row_order_and_expanded_repeats():
    rng, sample_sizes = np.random.default_rng(1), {"p": 300, "q": 0, "r": 41}
    frame = pd.DataFrame({"x": rng.normal(size=5000), "y": rng.choice(list("pqr"), 5000)})
    repeats = rng.integers(1, 5, len(frame))
    repeated = frame.loc[frame.index.repeat(repeats)].sample(frac=1, random_state=0)
    draw_counts = count_draws(frame.assign(n=repeats), sample_sizes, count="n")
    assert draw_counts.groupby(level=0).sum().to_dict() == {"p": 300, "r": 41}
    assert draw_counts.equals(count_draws(repeated, sample_sizes))
