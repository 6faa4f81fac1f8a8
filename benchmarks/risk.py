"""Measure how well the default rules rank a rare class, and meet their targets on unseen rows.

The directory contains NAME.csv (target `class`, whose rare class is "yes"), NAME.folds (one fold
number per row) and, optionally, peers.tsv (dataset, peer, auc, caught_in_top_10, conditions).
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps

TARGETS = {"budget": 0.1, "recall": 0.9, "precision": 0.3}
RANKING_METRICS = ["auc", "caught_in_top_10", "conditions"]


def compute_top_recall(risk: np.ndarray, positive: np.ndarray, fraction: float = 0.1) -> float:
    """Return the recall in the highest-risk `fraction` of rows, interpolating between tied rows."""
    cumulative = pd.Series(positive).groupby(-risk).agg(["size", "sum"]).cumsum()
    return (
        np.interp(fraction * len(risk), [0, *cumulative["size"]], [0, *cumulative["sum"]])
        / positive.sum()
    )


def cross_validate(
    path: Path, condense: dict, target: dict, options: argparse.Namespace
) -> pd.Series:
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
    folds = np.loadtxt(path.with_suffix(".folds"), dtype=int)
    steps = build_learning_steps({"target": "class"}, {}, condense, target=target)
    fold_metrics = []
    for fold in np.unique(folds):
        train, test = frame[folds != fold], frame[folds == fold]
        start = time.perf_counter()
        rules = list(run({"steps": steps}, data=train, set=options.set).values())[-1]
        seconds = time.perf_counter() - start
        positive = (test["class"] == "yes").to_numpy()
        risk = rules.predict_proba(test)[:, rules.classes.index("yes")]
        flagged = rules.predict(test) == "yes"
        fold_metrics.append(
            {
                "auc": roc_auc_score(positive, risk),
                "caught_in_top_10": compute_top_recall(risk, positive),
                "conditions": rules.condition_count,
                "fit_s": seconds,
                "flagged": flagged.mean(),
                "recall": flagged[positive].mean(),
                "flagged_positive": (flagged & positive).mean(),
            }
        )
    means = pd.DataFrame(fold_metrics).mean()
    means["precision"] = means.pop("flagged_positive") / (means["flagged"] or np.nan)
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=["falling", "list", *TARGETS])
    parser.add_argument("--set", action="append", default=[], metavar="ID.OPTION=VALUE")
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    paths = sorted(options.folder.glob("*.csv"))
    variants = {"falling": ({}, {}), "list": ({"falling": False}, {})}
    variants |= {name: ({}, {name: level}) for name, level in TARGETS.items()}
    rows = {}
    for name in options.only or variants:
        by_dataset = pd.DataFrame(
            {path.stem: cross_validate(path, *variants[name], options) for path in paths}
        ).T
        label = f"{name} {TARGETS[name]:.0%}" if name in TARGETS else name
        print(f"{label}\n{by_dataset.to_string(float_format='{:.3f}'.format)}\n")
        rows[label] = by_dataset.mean()
    if (options.folder / "peers.tsv").exists():
        peers = pd.read_csv(options.folder / "peers.tsv", sep="\t")
        rows |= {name: results[RANKING_METRICS].mean() for name, results in peers.groupby("peer")}
    table = pd.DataFrame(rows).T[by_dataset.columns]
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))


if __name__ == "__main__":
    main()
