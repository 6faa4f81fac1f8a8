"""Measure how often a budget, recall or precision target is met on new rows.

Each fit learns from a generated table whose risk rises smoothly with several columns, and is scored
on 100,000 further rows.
"""

import argparse
import logging
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps

TARGETS = (("recall", 0.8), ("recall", 0.95), ("precision", 0.4), ("budget", 0.1))
TEST_ROW_COUNT = 100_000


def generate_table(row_count: int, seed: int) -> pd.DataFrame:
    """Return a table whose effect sizes and base rate are also drawn from `seed`."""
    rng = np.random.default_rng(seed)
    effects = rng.uniform(0.6, 1.4) * np.array([1, 0.7, 0.5, 0.3, 0, 0, 0, 0])
    intercept = rng.uniform(-3, -1.5)
    numbers, category = rng.normal(size=(row_count, 8)).round(2), rng.integers(5, size=row_count)
    risk = expit(intercept + numbers @ effects + 0.6 * (category == 0))
    frame = pd.DataFrame(numbers).add_prefix("x").assign(plan=np.array(list("abcde"))[category])
    return frame.assign(status=np.where(rng.random(row_count) < risk, "bad", "good"))


def measure_fit(frame: pd.DataFrame, form: str, name: str, level: float) -> dict[str, float]:
    train, test = frame[:-TEST_ROW_COUNT], frame[-TEST_ROW_COUNT:]
    load = {"target": "status", "positive": "bad"}
    steps = build_learning_steps(load, {}, {}, form=form, target={name: level})
    rules = list(run({"steps": steps}, data=train).values())[-1]
    flagged, positive = rules.predict(test) == "bad", (test["status"] == "bad").to_numpy()
    if not flagged.any():
        return {"flags nothing": 1.0}
    achieved = {"budget": flagged, "recall": flagged[positive], "precision": positive[flagged]}
    value = achieved[name].mean()
    is_met = value <= level if name == "budget" else value >= level
    return {"flags nothing": 0.0, "holds": float(is_met), "mean": value, "flagged": flagged.mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 4_000, 20_000])
    parser.add_argument("--forms", nargs="+", default=["falling", "points"])
    parser.add_argument("--tables", type=int, default=30, help="for each size")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    records = []
    seeds = range(options.first_seed, options.first_seed + options.tables)
    for row_count, seed in product(options.rows, seeds):
        frame = generate_table(row_count + TEST_ROW_COUNT, seed)
        for form, (name, level) in product(options.forms, TARGETS):
            keys = {"target": f"{name} {level:.0%}", "form": form, "rows": row_count}
            records.append(keys | measure_fit(frame, form, name, level))
    results = pd.DataFrame(records)
    for keys in (["target", "form", "rows"], ["target", "form"]):
        means = results.groupby(keys)[["holds", "mean", "flagged", "flags nothing"]].mean()
        print(means.to_string(float_format="{:.1%}".format), "\n")


if __name__ == "__main__":
    main()
