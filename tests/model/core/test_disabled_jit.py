"""Test that kernels give the same results as plain Python, with NUMBA_DISABLE_JIT=1."""

import os
import subprocess
import sys
from importlib.resources import files

import pandas as pd
import pyarrow as pa

from rulemill.model.core.arrow import encode_texts
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps

DATA_DIRECTORY = files("rulemill.recipes") / "data"
FITS = [
    ("penguins", "class", "list"),
    ("penguins", "sex", "falling"),
    ("penguins", "sex", "points"),
    ("penguins", "body_mass_g", "list"),
    ("penguins", "body_mass_g", "points"),
    ("credit_g", "class", "tree"),
]


def describe_results():
    results = []
    for name, target, form in FITS:
        frame = pd.read_csv(DATA_DIRECTORY / f"{name}.csv").dropna(subset=target)[::3]
        limits = {} if form == "tree" else {"effort": 0.02, "max_rules": 3}
        steps = build_learning_steps({"target": target}, {}, limits, form=form)
        *_, rules = run({"steps": steps}, data=frame).values()
        assert len(rules) > 1
        results += [str(rules), str(list(rules.predict(frame)))]
    texts = pa.array(
        ["short", "longer than two machine words", None, "longer than two words"] * 1250
    )
    codes, distinct_texts = encode_texts(texts)
    return "\n".join([*results, str(codes[:8]), str(distinct_texts), ""])


def test_results_equal_those_of_compiled_kernels():
    process = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", __file__],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout == describe_results()


if __name__ == "__main__":
    sys.stdout.write(describe_results())
