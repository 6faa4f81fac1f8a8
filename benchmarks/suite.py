"""Measure the accuracy and size of the default rules on each data set, and list peers' results.

The directory contains NAME.csv (target `class`), NAME.folds (one fold number per row) and,
optionally, peers.tsv (dataset, peer, accuracy, brier, conditions).
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from rulemill.model import RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import FORMS, build_learning_steps

PEERS = ("c50_rules", "c50_tree", "jrip", "j48", "lightgbm")
MAX_SMALL_RULE_ROWS = 100  # training rows


def learn_rules(train: pd.DataFrame, options: argparse.Namespace) -> RuleSet:
    steps = build_learning_steps({}, {}, {}, form=options.form)
    results = run({"steps": steps}, data=train, set=["load.target=class", *options.set])
    return list(results.values())[-1]


def cross_validate(path: Path, options: argparse.Namespace) -> pd.Series:
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
    folds = np.loadtxt(path.with_suffix(".folds"), dtype=int)
    if options.fold_seed is not None:
        splitter = StratifiedKFold(5, shuffle=True, random_state=options.fold_seed)
        for fold, (_, test_indices) in enumerate(splitter.split(frame, frame["class"])):
            folds[test_indices] = fold
    fold_metrics = []
    for fold in np.unique(folds):
        train, test = frame[folds != fold], frame[folds == fold]
        start = time.perf_counter()
        rules = learn_rules(train, options)
        seconds = time.perf_counter() - start
        labels = test["class"].to_numpy(str)
        residuals = rules.predict_proba(test) - (labels[:, None] == np.array(rules.classes))
        conditions = [condition for rule in rules.rules for condition in rule.conditions]
        fold_metrics.append(
            {
                "accuracy": np.mean(rules.predict(test) == labels),
                "conditions": len(conditions),
                "values": sum(max(1, len(condition.values)) for condition in conditions),
                "rules": len(rules),
                "brier": np.mean(np.sum(residuals**2, axis=1)),
                "fit_s": seconds,
                **measure_small_rules(rules, test),
            }
        )
    return pd.DataFrame(fold_metrics).mean()


def measure_small_rules(rules: RuleSet, test: pd.DataFrame) -> dict[str, float]:
    """Return the held-out row count of small rules, and their predicted minus observed class count.

    Each rule is measured on the class whose proportion most exceeds its overall proportion.
    """
    test_counts = rules.audit(test).counts[:, : len(rules.classes)]
    train_counts = rules.counts
    proportions = train_counts / train_counts.sum(axis=1, keepdims=True).clip(1e-9)
    top_class = (
        np.arange(len(rules)),
        (proportions - train_counts.sum(axis=0) / train_counts.sum()).argmax(axis=1),
    )
    is_small = np.array([rule.rows <= MAX_SMALL_RULE_ROWS for rule in rules.rules])
    excess = rules.probabilities[top_class] * test_counts.sum(axis=1) - test_counts[top_class]
    return {"small_rows": test_counts[is_small].sum(), "excess": excess[is_small].sum()}


def summarize_metrics(by_dataset: pd.DataFrame) -> pd.Series:
    """Return the means of accuracy and Brier score, and the geometric means of sizes and times."""
    means = np.exp(np.log(by_dataset.where(by_dataset > 0, 1)).mean())
    means[["accuracy", "brier"]] = by_dataset[["accuracy", "brier"]].mean()
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--form", choices=FORMS, help="as for `rulemill learn`")
    parser.add_argument("--fold-seed", type=int, help="draw new folds, to confirm a gain")
    parser.add_argument("--set", action="append", default=[], metavar="ID.OPTION=VALUE")
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    paths = sorted(options.folder.glob("*.csv"))
    by_dataset = pd.DataFrame({path.stem: cross_validate(path, options) for path in paths}).T
    small_rows, excess = by_dataset.pop("small_rows").sum(), by_dataset.pop("excess").sum()
    rows = {"rulemill": summarize_metrics(by_dataset)}
    if (options.folder / "peers.tsv").exists() and options.fold_seed is None:
        peers = pd.read_csv(options.folder / "peers.tsv", sep="\t")
        peers = peers[peers["dataset"].isin(by_dataset.index) & peers["peer"].isin(PEERS)]
        for name, results in peers.groupby("peer") if "accuracy" in peers else ():
            rows[name] = summarize_metrics(results[["accuracy", "conditions", "rules", "brier"]])
    formatters = {"accuracy": "{:.2%}".format, "brier": "{:.3f}".format, "fit_s": "{:.3f}".format}
    for table in (by_dataset, pd.DataFrame(rows).T[by_dataset.columns]):
        print(table.to_string(formatters=formatters, float_format="{:.1f}".format, na_rep=""), "\n")
    print(
        f"Rules of up to {MAX_SMALL_RULE_ROWS} rows print {100 * excess / small_rows:+.1f} "
        "points from "
        "their held-out rates."
    )


if __name__ == "__main__":
    main()
