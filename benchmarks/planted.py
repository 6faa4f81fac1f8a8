"""Measure how often rules use a noise column, and how often a planted rule is recovered.

Each table has 0 to 3 planted rules with additive effects, 8 numeric noise columns, and 7
categorical noise columns of 2 to 3,000 values.
"""

import argparse
import logging
import math
from collections.abc import Collection
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from rulemill.model import Condition, RuleSet
from rulemill.model.data.condition import COMPARISONS
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps

BINARY_FORMS = ("list", "falling", "points", "tree", "best")
FORMS_BY_TASK = {
    "binary": BINARY_FORMS,
    "rare": BINARY_FORMS,
    "multiclass": ("list", "tree", "best"),
    "regression": BINARY_FORMS,
    "skewed": BINARY_FORMS,
}
CARDINALITIES = (2, 5, 12, 30, 100, 500, 3000)
# A rule is clearly detectable if each of its conditions, given all other planted effects, has an
# expected z statistic of at least this value.
DETECTABLE_Z = 7
# A learned condition recovers a planted one if their masks have at least this correlation.
MIN_CORRELATION = 0.7


class PlantedTable(NamedTuple):
    frame: pd.DataFrame
    rules: list[list[Condition]]
    detectable_rules: list[list[Condition]]


def evaluate_condition(condition: Condition, frame: pd.DataFrame) -> np.ndarray:
    cells = frame[condition.column]
    if condition.op in COMPARISONS:
        return COMPARISONS[condition.op](cells, condition.value).to_numpy()
    return cells.isin(condition.values).to_numpy() != (condition.op == "not in")


def evaluate_rule(conditions: list[Condition], frame: pd.DataFrame) -> np.ndarray:
    masks = [evaluate_condition(condition, frame) for condition in conditions]
    return np.all([np.ones(len(frame), bool), *masks], axis=0)


def generate_columns(row_count: int, correlation: float, rng: np.random.Generator) -> pd.DataFrame:
    columns = {name: rng.uniform(0, 100, row_count).round(2) for name in ("age", "load", "temp")}
    columns["plan"] = rng.choice(list("ABCDEF"), row_count)
    columns["region"] = rng.choice(["north", "south", "east"], row_count)
    for index in range(4):
        signal = (columns[("age", "load", "temp")[index % 3]] - 50) / 29  # of variance 1
        noise = math.sqrt(1 - correlation**2) * rng.normal(size=row_count)
        values = (correlation * signal + noise).round(3)
        columns[f"noise_float{index}"] = np.where(
            rng.random(row_count) < index / 20, np.nan, values
        )
        columns[f"noise_integer{index}"] = rng.integers(0, 3 * 4**index, row_count)
    for cardinality in CARDINALITIES:
        frequencies = np.arange(1, cardinality + 1) ** -rng.choice([0.0, 1.0])  # uniform or Zipf
        codes = rng.choice(cardinality, row_count, p=frequencies / frequencies.sum())
        columns[f"noise_category{cardinality}"] = np.char.add("v", codes.astype(str))
    return pd.DataFrame(columns)


def draw_rules(rng: np.random.Generator) -> list[list[Condition]]:
    lower_bound = rng.uniform(15, 55)
    rules = [
        [Condition("age", ">", rng.uniform(50, 88))],
        [Condition("plan", "in", None, ("B", "E"))],
        [Condition("temp", ">", lower_bound), Condition("temp", "<=", lower_bound + 25)],
        [Condition("region", "in", None, ("north",)), Condition("load", "<=", rng.uniform(35, 65))],
    ]
    rule_count = rng.choice(4, p=[0.1, 0.3, 0.3, 0.3])
    return [rules[index] for index in rng.permutation(len(rules))[:rule_count]]


def generate_table(task: str, row_count: int, seed: int, correlation: float) -> PlantedTable:
    rng = np.random.default_rng([seed, row_count, list(FORMS_BY_TASK).index(task)])
    frame, rules = generate_columns(row_count, correlation, rng), draw_rules(rng)
    design = np.reshape([evaluate_rule(rule, frame) for rule in rules], (-1, row_count)).T
    sizes = rng.uniform(0.8, 2.5, len(rules))
    signs = np.where(task == "rare", 1, rng.choice([-1, 1], len(rules)))
    if task in ("regression", "skewed"):
        score = design @ (signs * sizes / 2)
        target = score + rng.normal(size=row_count)
        mean, variance = score, np.ones(row_count)
        if task == "skewed":
            target, mean = np.exp(target), np.exp(score + 0.5)
            variance = mean**2 * (np.e - 1)
        frame["target"] = (100 * target).round(2)
        responses = [(mean, variance)] * len(rules)
    else:
        class_count = 4 if task == "multiclass" else 2
        favored = rng.integers(1, class_count, len(rules))
        logits = np.zeros((row_count, class_count))
        for mask, effect, label in zip(design.T, signs * sizes, favored, strict=True):
            logits[:, label] += effect * (mask - mask.mean())
        logits[:, 1] -= 3.2 * (task == "rare")
        probabilities = softmax(logits, axis=1)
        labels = (rng.random((row_count, 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
        frame["target"] = np.array(["no", "yes", "maybe", "never"])[labels]
        responses = [(rate, rate * (1 - rate)) for rate in probabilities.T[favored]]
    detectable_rules = [
        rule
        for rule, response in zip(rules, responses, strict=True)
        if compute_weakest_z(rule, frame, *response) >= DETECTABLE_Z
    ]
    return PlantedTable(frame, rules, detectable_rules)


def compute_weakest_z(
    rule: list[Condition], frame: pd.DataFrame, mean: np.ndarray, variance: np.ndarray
) -> float:
    """Return the minimum expected z statistic of a condition, on the rows that pass the others."""
    statistics = []
    for condition in rule:
        passes_others = evaluate_rule([other for other in rule if other is not condition], frame)
        inside = evaluate_condition(condition, frame)[passes_others]
        difference = mean[passes_others][inside].mean() - mean[passes_others][~inside].mean()
        # Use the larger variance: the normal approximation is optimistic for the lower rate.
        max_variance = max(variance[passes_others][side].mean() for side in (inside, ~inside))
        statistics.append(
            abs(difference) / np.sqrt(max_variance * (1 / inside.sum() + 1 / (~inside).sum()))
        )
    return min(statistics)


def is_matched(condition: Condition, others: Collection[Condition], frame: pd.DataFrame) -> bool:
    """Return whether one of `others`, or its negation, passes nearly the rows of `condition`."""
    mask = evaluate_condition(condition, frame)
    masks = (evaluate_condition(other, frame) for other in others if other[0] == condition.column)
    return any(abs(np.corrcoef(mask, other)[0, 1]) >= MIN_CORRELATION for other in masks)


def learn_rules(frame: pd.DataFrame, form: str) -> RuleSet:
    # A category of mostly unique values would otherwise be excluded as an identifier.
    kinds = {name: "category" for name in frame if name.startswith("noise_category")}
    steps = build_learning_steps({"target": "target", "columns": kinds}, {}, {}, form=form)
    return list(run({"steps": steps}, data=frame).values())[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    parser.add_argument("--tasks", nargs="+", choices=FORMS_BY_TASK, default=list(FORMS_BY_TASK))
    parser.add_argument("--forms", nargs="+", choices=BINARY_FORMS, default=BINARY_FORMS)
    parser.add_argument("--tables", type=int, default=20, help="for each task and size")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--correlation", type=float, default=0, help="of 4 noise columns with real ones"
    )
    parser.add_argument("--show-failures", action="store_true")
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    seeds = range(options.first_seed, options.first_seed + options.tables)
    records = []
    for task, row_count, seed in product(options.tasks, options.rows, seeds):
        frame, rules, detectable = generate_table(task, row_count, seed, options.correlation)
        for form in (form for form in FORMS_BY_TASK[task] if form in options.forms):
            model = learn_rules(frame, form)
            learned = {condition for rule in model.rules for condition in rule.conditions}
            is_noisy = any(column.name.startswith("noise") for column in model.tested)
            has_extra = not all(
                is_matched(condition, [*chain(*rules)], frame) for condition in learned
            )
            missed = [r for r in detectable if not all(is_matched(c, learned, frame) for c in r)]
            records.append(
                {"task": task, "form": form, "rows": row_count, "fits": 1}
                | {"noise column": int(is_noisy), "any extra condition": int(has_extra)}
                | {"planted": len(detectable), "found": len(detectable) - len(missed)}
            )
            if options.show_failures and (has_extra or missed):
                print(f"{task}, {row_count} rows, seed {seed}, {form}; missed {missed}\n{model}\n")
    results = pd.DataFrame(records).assign(all="all")
    for keys in (["task", "form"], "rows", "form", "all"):
        totals = results.groupby(keys).sum(numeric_only=True).drop(columns="rows", errors="ignore")
        for name in ("noise column", "any extra condition"):
            totals[name] /= totals["fits"]
        totals["found"] /= totals["planted"]
        print(totals.to_string(float_format="{:.1%}".format), "\n")


if __name__ == "__main__":
    main()
