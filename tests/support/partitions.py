"""Build an unevenly partitioned table, and assert that local and distributed runs agree."""

import json
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from rulemill.pipeline.recipe.default import build_learning_steps

GROW_STEP = {"stage": "split-criterion", "max_depth": 5}
UNPRUNED_TREE_STEPS = [{"stage": "lcm-expand"}, GROW_STEP, {"stage": "leaf-probability"}]
CONDENSE_STEPS = build_learning_steps({}, {"max_depth": 4}, {"effort": 0.1})[1:]
SUBSTITUTE_STEP = {"stage": "consistency-substitute"}
MULTI_VALUED_KINDS = {"either": "one-of", "votes": "weighted", "tags": "tags"}
PARTITION_OFFSETS = (0, 1, 150, 150, 420, 590, 600)  # includes a single-row and an empty partition


def make_mixed_frame(size=600):
    """Return a frame whose partitions differ in their values.

    Only the last 10 rows have the class `rare` and the kind `z`. The first 200 lack `late`.
    """
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=size).round(3),
            "level": rng.integers(4, size=size),
            "kind": rng.choice(list("abc"), size),
            "late": np.where(np.arange(size) < 200, None, rng.choice(["early", "Late"], size)),
            "either": rng.choice(["u", "v", "u, v", "w, v"], size),
            "votes": rng.choice(["p", "q", "p:1, q:2"], size),
            "tags": rng.choice(["s", "t", "s;t", "t;r"], size),
            "w": rng.choice([0.5, 1.5, 2.5], size),
        }
    )
    signal = frame.x + frame.level / 2 + (frame.kind == "b") + frame.either.str.contains("u")
    frame["y"] = np.where(signal + rng.normal(size=size) > 1.5, "yes", "no")
    frame.loc[rng.random(size) < 0.05, "x"] = np.nan
    frame.loc[5:7, "y"] = None
    frame.loc[size - 10 :, ["kind", "y"]] = ["z", "rare"]
    return frame


def split_frame(frame, offsets=PARTITION_OFFSETS):
    return [frame[start:end] for start, end in pairwise(offsets)]


def to_dask_frame(partitions):
    return dd.from_delayed(
        list(map(dask.delayed, partitions)), meta=partitions[0][:0], verify_meta=False
    )


def save_partitions(partitions, directory, extension):
    directory.mkdir()
    for i, partition in enumerate(partitions):
        write = partition.to_parquet if extension == "parquet" else partition.to_csv
        write(directory / f"{i:02}.{extension}", index=False)
    return directory


def build_json_export_recipe(steps, **load_options):
    load_step = {"stage": "load", "target": "y"} | load_options
    return {"steps": [load_step, *steps, {"stage": "export", "format": "json", "to": "model.json"}]}


def assert_close(actual, expected, key_path=()):
    if isinstance(actual, dict):
        assert actual.keys() == expected.keys(), key_path
        for key in actual:
            assert_close(actual[key], expected[key], (*key_path, key))
    elif isinstance(actual, list):
        assert len(actual) == len(expected), key_path
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            assert_close(*pair, (*key_path, i))
    elif isinstance(actual, float):
        assert actual == pytest.approx(expected, abs=1e-9, rel=1e-11), key_path
    else:
        assert actual == expected, key_path


def assert_same_model(local, distributed, notes=(), source_type=None):
    """Assert equal rules, columns and notes, except the provenance notes `run` and `data`.

    The model must have every note named in `notes`.
    """
    expected, actual = local["export"], distributed["export"]
    assert len(expected) > 1
    assert [rule[:2] for rule in expected.rules] == [rule[:2] for rule in actual.rules]
    assert_close(*([list(map(list, r[2:4])) for r in rules.rules] for rules in (expected, actual)))
    columns = expected.columns
    if source_type:  # of the numeric columns, if the second run read another file format
        columns = tuple(c.replace(source_type=source_type) if c.numeric else c for c in columns)
    assert (columns, expected.target) == (actual.columns, actual.target)
    assert set(notes) <= set(expected.notes)
    for name in expected.notes.keys() - {"run", "data"}:
        assert_close(*(json.loads(json.dumps(r.notes[name])) for r in (expected, actual)), (name,))
