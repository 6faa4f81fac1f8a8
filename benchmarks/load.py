"""Time `load` on a CSV file against `pandas.read_csv`, and date columns against numbers.

python benchmarks/load.py [ROWS]
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from synthetic import generate_table
from timing import measure_seconds

from rulemill.pipeline import run


def load_table(**options: object) -> object:
    return run({"steps": [{"stage": "load", "target": "class"} | options]})


def compare_with_pandas(row_count: int, path: Path) -> Iterator[tuple[str, float, float]]:
    frame, rng = generate_table(row_count), np.random.default_rng(1)
    text_columns = [name for name in frame.columns[:-1] if name.startswith("c")]
    with_missing = {
        name: frame[name].mask(rng.random(row_count) < 0.05) for name in frame.columns[:-1]
    }
    tag_lists = {name: frame[name] + ";" + np.roll(frame[name], 1) for name in text_columns}
    for name, overrides, kinds in (
        ("plain", {}, {}),
        ("5% blanks", with_missing, {}),
        ("tags", tag_lists, dict.fromkeys(text_columns, "tags")),
    ):
        frame.assign(**overrides).to_csv(path, index=False)
        seconds = measure_seconds(partial(load_table, path=str(path), columns=kinds), warm_up=True)
        yield name, seconds, measure_seconds(partial(pd.read_csv, path))


def time_dates(row_count: int, path: Path) -> None:
    """Time loading one predictor column, first as numbers and then as dates in several formats."""
    rng = np.random.default_rng(2)
    timestamps = pd.Series(pd.to_datetime(rng.integers(1.5e9, 1.8e9, row_count), unit="s"))
    target = rng.choice(["yes", "no"], row_count)

    def time_load(cells: object, kind: str) -> float:
        pd.DataFrame({"x": cells, "class": target}).to_csv(path, index=False)
        return measure_seconds(
            lambda: load_table(path=str(path), columns={"x": kind}), warm_up=True
        )

    baseline = time_load(rng.lognormal(8, 1, row_count).round(2), "number")
    for format in ("%Y-%m-%d", "%d/%m/%Y", "%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M"):
        seconds = time_load(timestamps.dt.strftime(format), "date")
        print(
            f"{format:<24} load {seconds:.2f} s   numbers {baseline:.2f} s   "
            f"{seconds / baseline:.2f}×"
        )


def main(row_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, seconds, baseline in compare_with_pandas(row_count, path):
            print(
                f"{name:<24} load {seconds:.2f} s   pandas {baseline:.2f} s   "
                f"{seconds / baseline:.2f}×"
            )
        time_dates(row_count, path)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
