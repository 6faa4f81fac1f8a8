"""Measure the quality, size and fit time of each form and each peer, all fitted in this run.

The directory contains NAME.folds (one fold number per row) and NAME.csv. The last CSV column is the
target: `class`, whose rare class is "yes", or `amount`.
"""

import argparse
import json
import logging
import subprocess
import sys
from functools import partial
from pathlib import Path

import form_peers
import numpy as np
import pandas as pd
import synthetic
import timing

from rulemill.model import RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps

FORMS = ("points", "falling", "list")
TIMING_PEERS = {"class": ["figs", "optbinning", "fasterrisk"], "amount": ["cubist"]}
"""The peers whose fit time is compared with that of `points`."""


def learn_rules(form: str, frame: pd.DataFrame) -> RuleSet:
    steps = build_learning_steps({"target": frame.columns[-1]}, {}, {}, form=form)
    return list(run({"steps": steps}, data=frame).values())[-1]


def fit_form(form: str, target: str, train: pd.DataFrame, y: np.ndarray) -> form_peers.FittedModel:
    if target == "amount":
        rules = learn_rules(form, train.assign(amount=y))
        return rules.predict, rules.condition_count
    rules = learn_rules(form, train.assign(**{"class": np.where(y, "yes", "no")}))
    positive_index = rules.classes.index("yes")
    return lambda rows: rules.predict_proba(rows)[:, positive_index], rules.condition_count


def run_peer(name: str, paths: list[Path], options: argparse.Namespace) -> list[dict]:
    seed_arguments = [] if options.fold_seed is None else ["--fold-seed", options.fold_seed]
    try:
        output = timing.run_process(
            options.peers_python, form_peers.__file__, name, *paths, *seed_arguments
        )
    except subprocess.CalledProcessError as error:
        sys.exit(f"{name} failed. Does --peers-python have it?\n{error.stderr}")
    return json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", nargs="*", help="default: all")
    parser.add_argument("--forms", nargs="+", default=FORMS)
    parser.add_argument("--peers-python", default=sys.executable, help="one that has the peers")
    parser.add_argument("--fold-seed", type=int, help="draw new folds, to confirm a gain")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of a large table; 0 for none")
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    paths = sorted(options.folder.glob("*.csv"))
    target = form_peers.read_target_name(paths[0])
    peers = form_peers.PEERS[target] if options.peers is None else options.peers
    records = {
        form: form_peers.cross_validate(partial(fit_form, form, target), paths, options.fold_seed)
        for form in options.forms
    }
    records |= {name: run_peer(name, paths, options) for name in peers}
    by_table = {
        name: pd.DataFrame(results).groupby("table").mean() for name, results in records.items()
    }
    means = pd.DataFrame({name: results.mean() for name, results in by_table.items()}).T
    formatters = {"conditions": "{:.1f}".format, "fit_s": "{:.3f}".format}
    for table in (by_table[options.forms[0]], means):
        print(table.to_string(formatters=formatters, float_format="{:.4f}".format, na_rep=""), "\n")
    if len(peer_seconds := means["fit_s"].filter(TIMING_PEERS[target])) and "points" in records:
        ratio = means["fit_s"]["points"] / peer_seconds.min()
        print(f"points takes {ratio:.2f} of the time of {peer_seconds.idxmin()}.")
    if options.rows:
        large_frame = synthetic.generate_table(
            options.rows, class_count=None if target == "amount" else 2
        )
        for form in ("points", "list"):
            seconds = timing.measure_seconds(partial(learn_rules, form, large_frame), warm_up=True)
            print(f"{form} on {options.rows:,} rows and 20 columns: {seconds:.2f} s")


if __name__ == "__main__":
    main()
