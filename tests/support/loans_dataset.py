"""A small CSV file for `learn`. Importing the `loans` fixture applies it to the whole module."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

DATA_PATH, OUTPUT_DIRECTORY = Path("loans.csv"), Path("out/loans")


@pytest.fixture(autouse=True)
def loans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 80, 200), "zip": rng.integers(1, 4, 200)})
    frame["paid"] = np.where((frame.age > 40) | (frame.zip == 2), "yes", "no")
    frame.to_csv(DATA_PATH, index=False)
    return frame
