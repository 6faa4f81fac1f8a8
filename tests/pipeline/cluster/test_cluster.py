"""Test that the Dask engine reproduces local results on a cluster of worker processes."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from partitions import (
    CONDENSE_STEPS,
    GROW_STEP,
    MULTI_VALUED_KINDS,
    SUBSTITUTE_STEP,
    UNPRUNED_TREE_STEPS,
    assert_same_model,
    build_json_export_recipe,
    make_mixed_frame,
    save_partitions,
    split_frame,
    to_dask_frame,
)

from rulemill.model import RulemillError
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.recipe.default import build_learning_steps


@pytest.mark.parametrize(
    ("steps", "load", "names"),
    [
        (UNPRUNED_TREE_STEPS, {"columns": MULTI_VALUED_KINDS, "weight": "w"}, None),
        (
            [*CONDENSE_STEPS, {"stage": "evaluate", "folds": 2}],
            {"columns": MULTI_VALUED_KINDS, "count": "w"},
            None,
        ),
        (
            [SUBSTITUTE_STEP, *UNPRUNED_TREE_STEPS],
            {"columns": {"either": "one-of"}},
            ["kind", "level", "either", "y"],
        ),
        (
            [SUBSTITUTE_STEP | {"policy": "majority"}, *CONDENSE_STEPS],
            {},
            ["kind", "level", "either", "y"],
        ),
        (
            [*UNPRUNED_TREE_STEPS, {"stage": "rough-sets", "listed": 3}],
            {},
            ["kind", "late", "either", "y"],
        ),
    ],
)
def test_distributed_model_equals_local_model(address, steps, load, names):
    frame = make_mixed_frame()[names or slice(None)]
    config = build_json_export_recipe(steps, **load)
    dask_results = run(config, data=to_dask_frame(split_frame(frame)), scheduler=address)
    assert_same_model(run(config, data=frame), dask_results, ["contradictions", "splits"])


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_directory_of_files_loads_as_one_table(address, tmp_path, extension):
    partitions = split_frame(make_mixed_frame())
    partitions[3] = partitions[3].iloc[:, ::-1]
    config = build_json_export_recipe(
        UNPRUNED_TREE_STEPS,
        columns=MULTI_VALUED_KINDS,
        path=str(save_partitions(partitions, tmp_path / "rows", extension)),
    )
    expected = run(config, data=make_mixed_frame())
    source_type = "text" if extension == "csv" else "number"
    assert_same_model(expected, run(config), source_type=source_type)
    assert_same_model(expected, run(config, scheduler=address), source_type=source_type)


def test_large_sampled_table_matches_local_run(address, tmp_path, monkeypatch):
    """Exercise the code paths for large tables.

    The bins, search sample and excerpt are sampled, the folds are not stratified, and the
    partitions are spilled to files.
    """
    monkeypatch.setattr("rulemill.stages.validation.folds.MAX_STRATIFIED_ROWS", 1_000)
    monkeypatch.setattr("rulemill.pipeline.cluster.sources.PARTITION_CELLS", 300_000)
    monkeypatch.setattr("rulemill.pipeline.cluster.distributed_partitions.PARTITION_CELLS", 300_000)
    monkeypatch.setattr("rulemill.stages.shared.tree.growth._BATCHES_PER_REQUEST", 0.5)
    frame = make_mixed_frame(210_000).assign(number=np.arange(210_000))
    frame.to_parquet("rows.parquet", row_group_size=90_000)
    steps = [SUBSTITUTE_STEP, *build_learning_steps({}, {"max_depth": 5}, {"effort": 0.02})[1:]]
    config = build_json_export_recipe(
        [*steps, {"stage": "evaluate"}], path="rows.parquet", weight="w"
    )
    local_results = run(config)
    assert "number" in local_results["export"].notes["data"]["left_out"]
    assert_same_model(local_results, run(config, scheduler=address), ["evaluation"])


def test_unused_probabilistic_category_does_not_affect_model(address):
    frame = make_mixed_frame()[["x", "either", "y"]].replace({"u, v": "u", "w, v": "w"})
    frame["either"] = pd.Categorical(frame["either"], ["u", "v", "w", "u, w"])
    config = build_json_export_recipe(
        [SUBSTITUTE_STEP | {"policy": "drop"}, *CONDENSE_STEPS], columns={"either": "one-of"}
    )
    dask_results = run(config, data=to_dask_frame(split_frame(frame)), scheduler=address)
    assert_same_model(run(config, data=frame), dask_results)


def test_comparison_and_output_tables_match_local_run(address, tmp_path):
    steps = [
        SUBSTITUTE_STEP | {"conflicts": "conflicts.csv"},
        {"stage": "lcm-expand", "to": "expanded.csv"},
        *({"stage": "split-criterion", "max_depth": 1}, {"stage": "leaf-probability"}),
        {"stage": "split-criterion", "id": "deep", "from": "lcm-expand", "max_depth": 2},
        {"stage": "leaf-probability", "id": "long"},
        {"stage": "compare", "from": ["leaf-probability", "long"], "folds": 2},
    ]
    frame = make_mixed_frame()[["kind", "either", "y"]]
    config = build_json_export_recipe(steps, columns={"either": "one-of"})
    dask_results = run(
        config, data=to_dask_frame(split_frame(frame)), out="spread", scheduler=address
    )
    assert_same_model(run(config, data=frame, out="local"), dask_results, ["comparison"])
    for name in ("conflicts.csv", "expanded.csv"):
        assert (tmp_path / "local" / name).read_text() == (tmp_path / "spread" / name).read_text()


@pytest.mark.parametrize(
    "cells",
    [
        [*map(str, range(10, 100)), *["unknown"] * 10],
        [*["none yet"] * 10, *map(str, range(10, 100))],
        [*"123" * 30, *["many"] * 10],
        [*["007", "008"] * 45, *["1.5"] * 10],
        [*[""] * 90, *(f"${n}" for n in range(10))],
        [*(f"{n % 7},5" for n in range(90)), *["3"] * 10],
        [*["a"] * 90, *["A", "b"] * 5],
        [*(f"id{n}" for n in range(100))],
        [*"abcdefghij" * 10],
    ],
)
def test_column_type_is_inferred_from_all_partitions(address, cells):
    frame = pd.DataFrame({"c": cells, "k": list("aab" * 33 + "b"), "y": list("pq" * 50)})

    def load_or_get_error(data, **engine):
        try:
            loaded = run({"steps": build_json_export_recipe([])["steps"][:1]}, data=data, **engine)[
                "load"
            ]
        except RulemillError as error:
            return str(error)
        return loaded.columns, loaded.notes

    dask_frame = to_dask_frame(split_frame(frame, (0, 10, 90, 100)))
    assert load_or_get_error(dask_frame, scheduler=address) == load_or_get_error(frame)


PLUGIN_SOURCE = '''
import os
from dataclasses import replace
from pathlib import Path

from rulemill.model import Table
from rulemill.pipeline import Stage
from rulemill.plugins import Criterion, Metric


class TopProbability(Metric):
    name = "top-probability"
    tasks = ("classification",)

    def compute_row_values(self, rows):
        return rows.probabilities.max(axis=1)


class Purity(Criterion):
    name = "purity"

    def score(self, splits):
        return (splits.branch_shares * splits.shares.max(axis=2)).sum(axis=1)


class Thin(Stage):
    name = "thin"
    takes = Table
    gives = Table
    every: int = 3

    def run(self, table, context):
        return table.replace_blocks(table.blocks.map_partitions(self.thinned))

    def thinned(self, block):
        return block[block.origin % self.every > 0]


class Clip(Stage):
    name = "clip"
    takes = Table
    gives = Table

    def run(self, table, context):
        return table.replace_blocks(table.blocks.map_partitions(self.clipped))

    def clipped(self, block):
        block.cells["x"].clip(-0.1, 0.1, out=block.cells["x"])
        return replace(block)


class Killing(Criterion):
    """Ends the process of a worker that holds rows, when the third level is scored."""

    name = "killing"

    def score(self, splits):
        victim, calls = Path("victim"), Path("calls")
        calls.write_text(calls.read_text() + ".")
        if len(calls.read_text()) == 3 and victim.exists():
            os.kill(int(victim.read_text()), 9)
            victim.unlink()
        return splits.gain
'''


def test_plugin_files_are_not_required_on_workers(address, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_SOURCE)
    steps = [{"stage": "thin"}, GROW_STEP | {"criterion": "purity"}, UNPRUNED_TREE_STEPS[-1]]
    steps.append({"stage": "evaluate", "holdout": 0.3, "metrics": ["top-probability"]})
    config = build_json_export_recipe(steps) | {"plugins": ["mine.py"]}
    dask_results = run(
        config, data=to_dask_frame(split_frame(make_mixed_frame())), scheduler=address
    )
    assert_same_model(run(config, data=make_mixed_frame()), dask_results)
    assert dask_results["export"].rules[-1].rows == 398
    assert 0.5 < dask_results["export"].notes["evaluation"]["metrics"][0]["value"] < 1


def test_in_place_cell_mutation_is_rejected(address, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_SOURCE)
    directory = save_partitions(
        split_frame(make_mixed_frame(3_000)[["x", "y"]], (0, 1_500, 3_000)),
        tmp_path / "rows",
        "csv",
    )
    config = build_json_export_recipe(
        [{"stage": "clip"}, *UNPRUNED_TREE_STEPS], path=str(directory)
    ) | {"plugins": ["mine.py"]}
    for scheduler in (address, None):
        with pytest.raises(RulemillError, match='"clip" changed the cells of'):
            run(config, scheduler=scheduler)


def test_worker_failure_does_not_change_model(cluster, address, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "calls").write_text("")
    grow_step = GROW_STEP | {"criterion": "killing"}
    directory = save_partitions(
        split_frame(make_mixed_frame(20_000), range(0, 20_001, 4_000)), tmp_path / "rows", "csv"
    )
    config = build_json_export_recipe(
        [SUBSTITUTE_STEP, grow_step, UNPRUNED_TREE_STEPS[-1]], path=str(directory)
    ) | {"plugins": ["mine.py"]}
    with Client(cluster, set_as_default=False) as client:
        original_pids = set(client.run(os.getpid).values())
        (tmp_path / "victim").write_text(str(min(original_pids)))
        dask_results = run(config, scheduler=address)
        client.wait_for_workers(2)
        assert original_pids - set(client.run(os.getpid).values()) == {min(original_pids)}
    assert_same_model(run(config), dask_results)


@pytest.mark.parametrize("last", ["1,a,yes\nx,kind,y\n", "Mean,,1\n"])
def test_header_or_summary_row_in_short_partition_matches_local_run(address, tmp_path, last):
    directory = save_partitions([make_mixed_frame()[["x", "kind", "y"]]], tmp_path / "rows", "csv")
    (directory / "last.csv").write_text("x,kind,y\n" + last)
    config = build_json_export_recipe(UNPRUNED_TREE_STEPS, path=str(directory))
    assert_same_model(run(config), run(config, scheduler=address), ["notices"])


@pytest.mark.parametrize(("input_extension", "extension"), [("csv", "parquet"), ("parquet", "csv")])
def test_predict_writes_one_file_per_partition(
    address, tmp_path, caplog, input_extension, extension
):
    run(
        build_json_export_recipe(UNPRUNED_TREE_STEPS, columns=MULTI_VALUED_KINDS),
        data=make_mixed_frame()[:590],
        out=".",
    )
    directory = save_partitions(split_frame(make_mixed_frame()), tmp_path / "rows", input_extension)
    model_path, local_output, dask_output = (
        tmp_path / name for name in ("model.json", f"one.{extension}", f"many.{extension}")
    )
    warnings_by_run = []
    for output, scheduler in ((local_output, None), (dask_output, address), (dask_output, address)):
        caplog.clear()
        predict_file(
            model_path, directory, output, explained=True, unfamiliar=True, scheduler=scheduler
        )
        warnings_by_run.append(
            [record.message for record in caplog.records if record.levelname == "WARNING"]
        )
    read_output = (
        pd.read_parquet if extension == "parquet" else lambda path: pd.read_csv(path, dtype=str)
    )
    partition_paths = sorted(dask_output.iterdir())
    assert len(partition_paths) == 5
    pd.testing.assert_frame_equal(
        pd.concat(map(read_output, partition_paths), ignore_index=True), read_output(local_output)
    )
    assert warnings_by_run[0] == warnings_by_run[1] != []


def test_cli_starts_local_cluster_and_removes_temporary_files(cli, tmp_path):
    save_partitions(split_frame(make_mixed_frame()), tmp_path / "rows", "parquet")
    (tmp_path / "scratch").mkdir()
    arguments = ["learn", "rows", "--target", "y", "--set", "evaluate.holdout=0.2"]
    arguments += ["--set", "split-criterion.max_depth=2"]
    dask_process = cli(
        *arguments, "--engine", "dask", env=os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    )
    local_process = cli(*arguments)
    assert (dask_process.returncode, dask_process.stdout) == (0, local_process.stdout)
    dask_log, local_log = (
        [line for line in process.stderr.splitlines() if not line.startswith("Compiling")]
        for process in (dask_process, local_process)
    )
    assert dask_log[1:-1] == local_log[:-1]
    assert dask_log[-1] == local_log[-1].replace("rulemill run", "rulemill run --engine dask")
    assert not list((tmp_path / "scratch").iterdir())


def test_local_run_does_not_import_dask(tmp_path, recipes):
    program = (
        "import sys; from rulemill.pipeline import run;"
        "import rulemill.pipeline.commands.predict.command;"
        "run(sys.argv[1]); sys.exit(any(m in sys.modules for m in ('dask', 'distributed')))"
    )
    subprocess.run(
        [sys.executable, "-c", program, recipes / "watermelon.yaml"], cwd=tmp_path, check=True
    )


def test_model_omits_absolute_data_path(address, tmp_path):
    save_partitions(
        split_frame(make_mixed_frame().assign(code=["007", "8"] * 300)), tmp_path / "rows", "csv"
    )
    for engine in ({"scheduler": address}, {}):
        model = run(build_json_export_recipe(UNPRUNED_TREE_STEPS, path="rows"), **engine)[
            "export"
        ].to_json()
        assert "rows/00.csv, row 2" in model
        assert tmp_path.name not in model


def test_hive_directories_add_columns_and_headers_are_case_insensitive(address, tmp_path):
    for kind, header in (("a b", "Level"), ("c", "level")):
        (directory := tmp_path / "rows" / f"kind={kind.replace(' ', '%20')}").mkdir(parents=True)
        (directory / "0.part").write_text(f"{header},y\n" + f"1,{kind}\n" * 3)
    for engine in ({"scheduler": address}, {}):
        rules = run(build_json_export_recipe(UNPRUNED_TREE_STEPS, path="rows"), **engine)["export"]
        assert [(column.name, column.values) for column in rules.columns] == [
            ("Level", ()),
            ("kind", ("a b", "c")),
        ]


def test_hive_directory_above_data_path_adds_no_column(address, tmp_path):
    (directory := tmp_path / "batch=3" / "rows").mkdir(parents=True)
    (directory / "0.csv").write_text("x,y\n" + "1,a\n2,b\n" * 3)
    rules = run(
        build_json_export_recipe(UNPRUNED_TREE_STEPS, path="batch=3/rows"), scheduler=address
    )["export"]
    assert [column.name for column in rules.columns] == ["x"]
