"""Test that failures on a cluster raise clear errors and leave no partial output."""

import json
import signal
import socket
import sys
from functools import partial
from importlib import import_module

import pytest
from distributed import LocalCluster
from partitions import (
    UNPRUNED_TREE_STEPS,
    build_json_export_recipe,
    make_mixed_frame,
    save_partitions,
    split_frame,
    to_dask_frame,
)

from rulemill.model import RulemillError
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file


@pytest.mark.parametrize("ending", ["parquet", "csv", None])
def test_schema_mismatch_error_names_partition(address, tmp_path, ending):
    partitions = split_frame(make_mixed_frame())
    partitions[4] = partitions[4].rename(columns={"kind": "sort"})
    config = build_json_export_recipe(
        UNPRUNED_TREE_STEPS,
        path=ending and str(save_partitions(partitions, tmp_path / "rows", ending)),
    )
    location = f"04.{ending}" if ending else "partition 4"
    for engine in [{"scheduler": address}, {}][: 2 if ending else 1]:
        with pytest.raises(RulemillError, match=f'{location}: its .* lacks "kind" and has "sort"'):
            run(config, data=None if ending else to_dask_frame(partitions), **engine)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("ending", "row"), [("parquet", 3), ("csv", 4)])
def test_invalid_cell_error_names_file_row_and_column(address, tmp_path, ending, row):
    frame = make_mixed_frame().astype({"level": str})
    frame.loc[422, "level"] = "high"
    directory = save_partitions(split_frame(frame), tmp_path / "rows", ending)
    for engine in ({"scheduler": address}, {}):
        with pytest.raises(RulemillError, match=f'04.{ending}, row {row}, column "level"'):
            run(
                build_json_export_recipe(
                    UNPRUNED_TREE_STEPS, path=str(directory), columns={"level": "number"}
                ),
                **engine,
            )


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [(slice(0), "it has no rows"), (slice(5, 8), 'no row has a value for "y"')],
)
def test_table_without_labelled_rows_is_rejected(address, rows, expected_message):
    with pytest.raises(RulemillError, match=expected_message):
        run(
            build_json_export_recipe(UNPRUNED_TREE_STEPS),
            data=to_dask_frame([make_mixed_frame()[rows]] * 2),
            scheduler=address,
        )


def test_all_zero_weights_are_rejected(address):
    data = to_dask_frame(split_frame(make_mixed_frame().assign(w=0)))
    with pytest.raises(RulemillError, match="every row has a count or a weight of 0"):
        run(build_json_export_recipe(UNPRUNED_TREE_STEPS, weight="w"), data=data, scheduler=address)


def test_unreachable_scheduler_raises_error(tmp_path, monkeypatch):
    monkeypatch.setattr("rulemill.pipeline.cluster.connection._CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(RulemillError, match=f"cannot reach the scheduler at {address}"):
            run(
                build_json_export_recipe(UNPRUNED_TREE_STEPS),
                data=make_mixed_frame(),
                out=tmp_path / "out",
                scheduler=address,
            )
    assert not (tmp_path / "out").exists()


def test_scheduler_without_rulemill_raises_error(address, monkeypatch):
    import_module("rulemill.pipeline.cluster")  # The scheduler runs in this process.
    monkeypatch.setitem(sys.modules, "rulemill.pipeline.cluster.tasks", None)
    with pytest.raises(RulemillError, match=f"scheduler at {address} cannot import rulemill"):
        run(
            build_json_export_recipe(UNPRUNED_TREE_STEPS),
            data=make_mixed_frame(),
            scheduler=address,
        )


def test_cluster_without_workers_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr("rulemill.pipeline.cluster.scheduling.TIMEOUT_SECONDS", 0.3)
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", **options) as empty_cluster,
        pytest.raises(RulemillError, match="has had no workers"),
    ):
        run(
            build_json_export_recipe(UNPRUNED_TREE_STEPS),
            data=make_mixed_frame(),
            out=tmp_path,
            scheduler=empty_cluster.scheduler_address,
        )


def test_failed_predict_leaves_existing_files_unchanged(address, tmp_path):
    run(build_json_export_recipe(UNPRUNED_TREE_STEPS), data=make_mixed_frame(), out=".")
    model_path, output = tmp_path / "model.json", tmp_path / "new"
    predict_file(
        model_path,
        save_partitions([make_mixed_frame()], tmp_path / "good", "csv"),
        output,
        scheduler=address,
    )
    invalid_data = save_partitions(
        [make_mixed_frame(), make_mixed_frame().assign(x="tall")], tmp_path / "bad", "csv"
    )
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    snapshot = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for data, destination, message in [
        (invalid_data, output, "tall"),
        (invalid_data, tmp_path / "a/b/c", "tall"),
        (output, output, "input"),
        (next(output.iterdir()), output, "input"),
        (tmp_path / "good", tmp_path / "mine", "notes.txt"),
        (tmp_path / "good", None, "a directory of files"),
    ]:
        with pytest.raises(RulemillError, match=message):
            predict_file(model_path, data, destination, scheduler=address)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == snapshot


INTERRUPT_PLUGIN_SOURCE = """
import os, signal, time

from rulemill.model import Table
from rulemill.pipeline import Stage


class Interrupt(Stage):
    name = "interrupt"
    takes = Table
    gives = Table

    def run(self, table, context):
        os.killpg(0, signal.SIGINT)
        time.sleep(30)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no process groups")
def test_ctrl_c_stops_cluster_without_traceback(cli, tmp_path):
    (tmp_path / "mine.py").write_text(INTERRUPT_PLUGIN_SOURCE)
    make_mixed_frame().to_csv(tmp_path / "rows.csv", index=False)
    config = build_json_export_recipe(
        [{"stage": "interrupt"}, *UNPRUNED_TREE_STEPS], path="rows.csv"
    ) | {"plugins": ["mine.py"]}
    (tmp_path / "plan.yaml").write_text(json.dumps(config))
    # A background job inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = cli(
        "run", "plan.yaml", "--engine", "dask", start_new_session=True, preexec_fn=restore_sigint
    )
    assert process.returncode == 130
    assert "Traceback" not in process.stderr


def test_connect_restores_shared_scheduler_state(address):
    from distributed import stealing

    from rulemill.pipeline.cluster.connection import connect_cluster

    original_tasks = set(stealing.fast_tasks)  # The scheduler runs in this process.
    with pytest.raises(ZeroDivisionError), connect_cluster(address):
        assert stealing.fast_tasks > original_tasks
        raise ZeroDivisionError
    assert stealing.fast_tasks == original_tasks
