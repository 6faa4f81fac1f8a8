"""Time rulemill with ten times the rows, and with CPU cores shared with other processes."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import synthetic
from sklearn.model_selection import GridSearchCV
from timing import COMMAND, measure_peak_memory, measure_seconds, run_process

from rulemill.pipeline import RuleClassifier


def rows(directory: Path) -> None:
    measurements = []
    for row_count in (1_000_000, 10_000_000):
        synthetic.generate_table(row_count).to_csv(path := directory / "table.csv", index=False)
        command = [COMMAND, "learn", path, "--target", "class", "--out", directory]
        memory = measure_peak_memory(*command)
        measurements.append((measure_seconds(partial(run_process, *command)), memory))
        print(f"learn, {row_count:,} rows: {measurements[-1][0]:.1f} s, {memory:.2f} GiB")
    (seconds, memory), (seconds_10x, memory_10x) = measurements
    print(
        f"ten times the rows: {seconds_10x / seconds:.1f}× the time, "
        f"{memory_10x / memory:.1f}× the memory"
    )


def shared_cores(_: Path) -> None:
    cpu_count = os.cpu_count()
    for row_count in (2_000, 1_000_000):
        frame = synthetic.generate_table(row_count)
        features, labels = frame.drop(columns="class"), frame["class"]
        fit = partial(RuleClassifier().fit, features, labels)
        idle_seconds = measure_seconds(fit, warm_up=True)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
            try:
                time.sleep(0.5)
                busy_seconds = measure_seconds(fit)
            finally:
                busy_process.kill()
        print(
            f"fit, {row_count:,} rows, {cpu_count} cores: "
            f"{busy_seconds / idle_seconds:.2f}× as long with one kept busy"
        )
        grid = partial(GridSearchCV, RuleClassifier(), {"simplicity": [1, 2]}, cv=3, refit=False)
        serial, parallel = (
            measure_seconds(partial(grid(n_jobs=n).fit, features, labels), warm_up=True)
            for n in (1, 2)
        )
        print(
            f"GridSearchCV, {row_count:,} rows: "
            f"{serial:.2f} s with one job, {parallel:.2f} s with two"
        )


def main() -> None:
    cases = {case.__name__: case for case in (shared_cores, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as directory:
            cases[name](Path(directory))


if __name__ == "__main__":
    main()
