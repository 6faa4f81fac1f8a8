"""Run a recipe's comparison over a directory of data sets, each with its own folds.

The directory contains NAME.csv (target `class`), NAME.folds (one fold number per row) and,
optionally, peers.tsv (dataset, peer, accuracy, brier, rules, conditions). The recipe needs a `load`
and a `compare` step. An axis `data` is added to its matrix, replacing any existing axis of that
name.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import pandas as pd

from rulemill.pipeline import run

METRICS = ["accuracy", "brier", "rules", "conditions"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the data sets; all by default")
    parser.add_argument("--out", type=Path, default=Path("out/compare"))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    directory = options.folder.resolve()
    names = options.names or sorted(path.stem for path in directory.glob("*.csv"))
    data_axis = {
        name: {"load.path": str(directory / f"{name}.csv"), "load.target": "class"}
        for name in names
    }
    settings = {
        "matrix.data": data_axis,
        "compare.folds": "{data}.folds",
        "compare.csv": "results.csv",
    }
    run(options.recipe, out=options.out, set=settings, jobs=options.jobs)
    results = pd.read_csv(options.out / "results.csv")
    if (directory / "peers.tsv").exists():
        peers = pd.read_csv(directory / "peers.tsv", sep="\t")
        peers["method"] = "peer " + peers["peer"]
        results = pd.concat([results, peers[peers["dataset"].isin(names)]])
    by_method: Any = results.dropna(subset="accuracy").groupby("method", sort=False)
    means = by_method[METRICS].mean()[by_method.size() == len(names)]
    print(f"\nMeans over {len(names)} data sets\n{means.round(4).to_string()}")


if __name__ == "__main__":
    main()
