"""Time common user workloads, and print each time divided by that of its baseline.

--before is the Python interpreter of an environment with version 0.1.0 installed. JRip needs a JDK
and Weka's jar (Debian's weka).
"""

import argparse
import logging
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lightgbm
import load
import numpy as np
import pandas as pd
import peers
import synthetic
from timing import COMMAND, measure_seconds, run_process

from rulemill.pipeline import RuleClassifier, RuleRegressor

DATA_DIRECTORY = peers.BENCHMARK_DIRECTORY.parent / "recipes/data"
FORMS = ("list", "falling", "points", "tree", "best")
Measurement = tuple[str, float, str, float]

# Prints the minimum seconds of four runs, with the rulemill version of its interpreter.
FULL_TREE_SCRIPT = """import sys, timeit, pandas
from rulemill.pipeline import run
frame = pandas.read_csv(sys.argv[1])
steps = [{"stage": "load", "target": "class"}, {"stage": "split-criterion"},
    {"stage": "leaf-probability"}, {"stage": "export", "to": "rules.txt"}]
work = lambda: run({"steps": steps}, data=frame, out=sys.argv[2])
print(min(timeit.repeat(work, "import gc; gc.enable()", repeat=4, number=1)))"""


def first_run(_: argparse.Namespace, directory: Path) -> Iterator[Measurement]:
    script = partial(
        run_process,
        sys.executable,
        peers.BENCHMARK_DIRECTORY / "script.py",
        DATA_DIRECTORY / "credit_g.csv",
        "class",
    )
    cases = [(form, "credit_g", ["class", "--form", form, "--positive", "bad"]) for form in FORMS]
    for name, dataset, arguments in [*cases, ("amounts", "concrete", ["amount"])]:
        cold_cache = os.environ | {"NUMBA_CACHE_DIR": str(directory / f"cache of {name}")}
        learn = [
            COMMAND,
            "learn",
            DATA_DIRECTORY / f"{dataset}.csv",
            "--out",
            directory / name,
            "--target",
            *arguments,
        ]
        seconds = measure_seconds(partial(run_process, *learn, env=cold_cache), 0)
        yield f"The first `learn`, {name}", seconds, "Script", measure_seconds(script)


def suite(options: argparse.Namespace, _: Path) -> Iterator[Measurement]:
    paths = sorted(options.suite.glob("*.csv")) if options.suite else []
    frames = [pd.read_csv(path, keep_default_na=False, na_values=[""]) for path in paths]
    if frames:
        fits = (partial(RuleClassifier().fit, f.drop(columns="class"), f["class"]) for f in frames)
        seconds = statistics.geometric_mean(measure_seconds(fit, warm_up=True) for fit in fits)
        baseline = statistics.geometric_mean(peers.time_jrip(frames, options.weka))
        yield f"Default fit, {len(frames)} sets, geometric mean", seconds, "JRip", baseline


def million(_: argparse.Namespace, __: Path) -> Iterator[Measurement]:
    for class_count, estimator, peer_class in (
        (2, partial(RuleClassifier, positive="class 1"), lightgbm.LGBMClassifier),
        (None, RuleRegressor, lightgbm.LGBMRegressor),
    ):
        features = synthetic.generate_table(1_000_000, class_count=class_count)
        target, fit_peer = features.pop("class"), peer_class(verbose=-1).fit
        baseline = measure_seconds(
            lambda b=fit_peer, c=features, t=target: b(peers.to_categorical(c), t), 8
        )
        for form in FORMS:
            seconds = measure_seconds(
                partial(estimator(form=form).fit, features, target), 2, warm_up=True
            )
            yield (
                f"Fit 1M × 20, {form}{'' if class_count else ', amounts'}",
                seconds,
                "LightGBM",
                baseline,
            )


def generate_extreme_tables() -> Iterator[tuple[str, pd.DataFrame, list[str]]]:
    rng = np.random.default_rng(0)
    yield "500 classes", synthetic.generate_table(10_000, class_count=500), []
    yield "10,000 columns", synthetic.generate_table(400, column_count=10_000).astype(object), []
    frame = synthetic.generate_table(10_000, column_count=8)
    tag_ids = rng.integers(4_000, size=(10_000, 5))
    tag_ids[:, 0] = np.where(frame["class"] == "class 1", tag_ids[:, 0] % 20, tag_ids[:, 0])
    tags = [";".join(f"tag {k}" for k in row) for row in tag_ids]
    yield "4,000 tags", frame.assign(tags=tags), ["--column", "tags=tags"]


def shapes(options: argparse.Namespace, directory: Path) -> Iterator[Measurement]:
    for name, frame, arguments in generate_extreme_tables() if options.before else ():
        frame.to_csv(path := directory / "table.csv", index=False)
        frame.iloc[:300, -9:].to_csv(warmup_path := directory / "few.csv", index=False)
        times = []
        for command in (COMMAND, options.before.with_name("rulemill")):
            learn = partial(
                run_process, command, "learn", "--target=class", f"--out={directory}/o", *arguments
            )
            learn(warmup_path)  # compiles the kernels
            times.append(measure_seconds(partial(learn, path), 8))
        yield f"`learn` with {name}", times[0], "0.1.0", times[1]


def loading(_: argparse.Namespace, directory: Path) -> Iterator[Measurement]:
    for name, seconds, baseline in load.compare_with_pandas(1_000_000, directory / "table.csv"):
        yield f"Load 1M × 20, {name}", seconds, "`pandas.read_csv`", baseline


def whole_tree(options: argparse.Namespace, directory: Path) -> Iterator[Measurement]:
    if options.before:
        frame = synthetic.generate_customers(300_000).drop(columns=["tags", "either"])
        frame.to_csv(path := directory / "table.csv", index=False)
        seconds, baseline = (
            float(run_process(python, "-c", FULL_TREE_SCRIPT, path, directory, cwd=directory))
            for python in (sys.executable, options.before)
        )
        yield "A whole tree of 44,000 leaves, to text", seconds, "0.1.0", baseline


def main() -> None:
    cases = {c.__name__: c for c in (first_run, suite, million, shapes, loading, whole_tree)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--suite", type=Path, help="a folder of CSV files whose target is `class`")
    parser.add_argument("--before", type=lambda text: Path(text).absolute(), metavar="PYTHON")
    parser.add_argument("--weka", type=Path, default=Path("/usr/share/java/weka.jar"))
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    print("| Work | Ours, s | Beside | Theirs, s | Times as long |")
    print("| --- | ---: | --- | ---: | ---: |")
    for name in options.only:
        with tempfile.TemporaryDirectory() as directory:
            for workload, seconds, peer, baseline in cases[name](options, Path(directory)):
                cells = f"{seconds:.3g} | {peer} | {baseline:.3g} | {seconds / baseline:.2f}"
                print(f"| {workload} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
