"""Time rulemill and its peers, and print the median seconds and their ratio.

The ratio is the peer's time divided by rulemill's. C5.0 needs R with the C50 package (conda-forge's
r-c50).
"""

import argparse
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import synthetic
from timing import COMMAND, measure_peak_memory, measure_seconds, run_process

from rulemill.model import RuleSet
from rulemill.pipeline import RuleClassifier, run

MILLION = 1_000_000
RECIPES = peers.BENCHMARK_DIRECTORY.parent / "recipes"

get_table = cache(synthetic.generate_table)


def print_result(
    workload: str, seconds: float, peer: str, peer_seconds: float, remark: str = ""
) -> None:
    cells = f"{seconds:.3f} | {peer} | {peer_seconds:.3f} | {peer_seconds / seconds:.2f}"
    print(f"| {workload} | {cells} | {remark} |", flush=True)


def learn_tree(
    frame: pd.DataFrame,
    depth: int,
    min_leaf: int = 2,
    criterion: object = None,
    **load_options: object,
) -> RuleSet:
    criterion = criterion or ("variance" if frame["class"].dtype == float else "information-gain")
    grow = {"criterion": criterion, "max_depth": depth, "min_leaf": min_leaf}
    steps = [
        {"stage": "load", "target": "class", **load_options},
        {"stage": "lcm-expand"},
        {"stage": "split-criterion", **grow},
        {"stage": "leaf-probability"},
    ]
    return run({"steps": steps}, data=frame)["leaf-probability"]


def fit_classifier(frame: pd.DataFrame, **options: float) -> RuleClassifier:
    return RuleClassifier(**options).fit(frame.drop(columns="class"), frame["class"])


def compare_tree_growth(
    workload: str, frame: pd.DataFrame, depth: int, min_leaf: int, *peer_fits: Callable
) -> None:
    kinds = dict.fromkeys(frame.select_dtypes(exclude="number"), "category")
    seconds = measure_seconds(
        partial(learn_tree, frame, depth, min_leaf, columns=kinds), warm_up=True
    )
    for peer_fit in peer_fits:
        print_result(
            workload,
            seconds,
            peer_fit.__name__,
            measure_seconds(partial(peer_fit, frame, depth, min_leaf)),
        )


def grow(_: argparse.Namespace) -> None:
    for depth in (6, 10):
        peer_fits = peers.one_lightgbm_tree, peers.scikit_learn
        compare_tree_growth(
            f"Grow 1M x 20, depth {depth}", get_table(MILLION), depth, 2, *peer_fits
        )
    compare_tree_growth(
        "Grow 1M x 20, depth 14, min_leaf 20", get_table(MILLION), 14, 20, peers.one_lightgbm_tree
    )


def amounts(_: argparse.Namespace) -> None:
    frame = get_table(MILLION, class_count=None)
    kinds = dict.fromkeys(frame.select_dtypes(exclude="number"), "category")
    load = {"stage": "load", "target": "class", "columns": kinds}
    steps = [load, {"stage": "split-criterion", "max_depth": 10}]
    baseline = measure_seconds(
        partial(peers.one_lightgbm_tree, frame, 10, 2), time_budget=10, warm_up=True
    )
    seconds = measure_seconds(partial(run, {"steps": steps}, data=frame), warm_up=True)
    print_result("Grow 1M x 20, numeric target, depth 10", seconds, "one_lightgbm_tree", baseline)
    seconds = measure_seconds(partial(learn_tree, frame, 10, columns=kinds), warm_up=True)
    print_result(
        "The same, with each leaf's rule and quartiles", seconds, "one_lightgbm_tree", baseline
    )


def shapes(_: argparse.Namespace) -> None:
    shop = np.random.default_rng(0).integers(5000, size=100_000)
    frames = {
        "100,000 rows": get_table(100_000),
        "100,000 rows, 20 classes": get_table(100_000, class_count=20),
        "10,000 rows, 1,000 columns": get_table(10_000, column_count=1000),
        "100,000 rows, a 5,000-value column": get_table(100_000).assign(
            c19=[f"s{i}" for i in shop]
        ),
    }
    for name, frame in frames.items():
        peer_fits = peers.one_lightgbm_tree, peers.scikit_learn, peers.ydf_cart
        compare_tree_growth(f"Grow {name}, depth 8", frame, 8, 2, *peer_fits)


def uncertain(_: argparse.Namespace) -> None:
    single_valued, rng = get_table(MILLION), np.random.default_rng(0)
    names = [name for name in single_valued.columns[:-1] if name.startswith("c")]
    frame = single_valued.copy()
    for name in names:
        shuffled = single_valued[name].array.take(rng.permutation(MILLION))
        frame[name] = single_valued[name].where(
            rng.random(MILLION) > 0.3, single_valued[name] + ", " + shuffled
        )
    seconds = measure_seconds(partial(learn_tree, frame, 8, columns=dict.fromkeys(names, "one-of")))
    print_result(
        "Grow 1M, 30% of categories uncertain",
        seconds,
        "crisp",
        measure_seconds(partial(learn_tree, single_valued, 8)),
    )


def counts_by(_: argparse.Namespace) -> None:
    frame = get_table(MILLION).assign(group=np.random.default_rng(0).choice(["a", "b"], MILLION))
    seconds = measure_seconds(
        partial(learn_tree, frame, 8, criterion={"name": "fair-gain", "by": "group"})
    )
    print_result(
        "Grow 1M, a criterion with `by`",
        seconds,
        "without",
        measure_seconds(partial(learn_tree, frame, 8)),
    )


def substitute(_: argparse.Namespace) -> None:
    frame = get_table(MILLION)
    steps = [{"stage": "load", "target": "class"}, {"stage": "consistency-substitute"}]
    for name, subset in {
        "20 columns": frame,
        "4 categories": frame.iloc[:, [1, 3, 5, 7, -1]],
    }.items():
        keys = list(subset.columns[:-1])
        seconds = measure_seconds(partial(run, {"steps": steps}, data=subset))
        baseline = measure_seconds(
            lambda s=subset, k=keys: s.groupby(k, sort=False)["class"].nunique()
        )
        print_result(f"Load and substitute 1M, {name}", seconds, "pandas groupby", baseline)


def default_fit(options: argparse.Namespace) -> None:
    frame = get_table(MILLION + 50_000)
    test, train = frame[:50_000], frame[50_000:150_000]
    model, seconds = fit_classifier(train), measure_seconds(partial(fit_classifier, train))
    accuracy = model.score(test.drop(columns="class"), test["class"])
    c50_seconds, c50_size, c50_accuracy = peers.run_c50_rules(train, test, options.rscript)
    remark = (
        f"{len(model.rules_)} rules, {accuracy:.1%}; against {c50_size} rules, {c50_accuracy:.1%}"
    )
    print_result("Default fit, 100,000 rows", seconds, "C5.0 rules", c50_seconds, remark)
    print_result(
        "Default fit, 1M rows",
        measure_seconds(partial(fit_classifier, frame[50_000:])),
        "100,000 rows",
        seconds,
    )


def predict(_: argparse.Namespace) -> None:
    train, rows = get_table(MILLION)[:100_000], get_table(MILLION).drop(columns="class")
    for rules in (
        fit_classifier(train, simplicity=0.1, max_rules=60).rules_,
        learn_tree(get_table(MILLION), 10),
    ):
        peer = peers.scikit_learn(train, None, 1, max_leaf_nodes=len(rules))
        baseline = measure_seconds(lambda peer=peer: peer.predict(peers.to_category_codes(rows)))
        print_result(
            f"Predict 1M, {len(rules)} rules",
            measure_seconds(partial(rules.predict, rows)),
            "scikit_learn",
            baseline,
        )


def commands(_: argparse.Namespace) -> None:
    script = partial(run_process, sys.executable, peers.BENCHMARK_DIRECTORY / "script.py")
    import_seconds = measure_seconds(partial(run_process, sys.executable, "-c", "import pandas"))
    print_result(
        "rulemill --help",
        measure_seconds(partial(run_process, COMMAND, "--help")),
        "import pandas",
        import_seconds,
    )
    with tempfile.TemporaryDirectory() as out:
        seconds = measure_seconds(
            partial(run_process, COMMAND, "run", RECIPES / "watermelon.yaml", "--out", out)
        )
        baseline = measure_seconds(partial(script, RECIPES / "data/watermelon.csv", "good"))
        print_result("rulemill run, a worked example", seconds, "script", baseline)
        path, outputs = Path(out, "table.csv"), []
        get_table(MILLION).to_csv(path, index=False)
        learn = [COMMAND, "learn", path, "--target", "class", "--out", Path(out, "learned")]
        seconds = measure_seconds(partial(run_process, *learn))
        baseline = measure_seconds(lambda: outputs.append(script(path, "class", 10)))
        accuracy = RuleSet.load(Path(out, "learned/model.json")).notes["evaluation"]["accuracy"]
        remark = (
            f"{accuracy:.1%} against {float(outputs[0]):.1%}; peak "
            f"{measure_peak_memory(*learn):.2f} GiB"
        )
        print_result("rulemill learn, 1M-row CSV", seconds, "script", baseline, remark)


CASES = [
    *(grow, amounts, shapes, uncertain, counts_by, substitute),
    *(default_fit, predict, commands),
]


def main() -> None:
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    fit_classifier(get_table(40_000), effort=0.01)  # loads the compiled kernels
    print(f"{os.cpu_count()} cores\n\n| Work | Ours, s | Against | Theirs, s | Ratio | |")
    print("| --- | ---: | --- | ---: | ---: | --- |")
    for name in options.only:
        cases[name](options)


if __name__ == "__main__":
    main()
