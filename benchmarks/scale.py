"""Run `rulemill learn` on a directory of Parquet files, with two small Dask workers on loopback.

A worker that exceeds its memory limit is restarted, and the restarts are counted. FOLDER needs
about 330 bytes of disk space per row.
"""

import argparse
import logging
import os
import shutil
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import synthetic
from distributed import Client, LocalCluster
from timing import COMMAND, run_process

from rulemill.model import RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.cluster.scheduling import Scheduler
from rulemill.pipeline.recipe.default import FORMS
from rulemill.stages.shared.tree import TreeGrower

ROWS_PER_FILE = 500_000
GIB = 2**30


def write_partitions(directory: Path, row_count: int) -> Path:
    table_directory = directory / f"rows-{row_count}"
    table_directory.mkdir(parents=True, exist_ok=True)
    for partition in range(row_count // ROWS_PER_FILE):
        name = f"{partition:05}.parquet"
        if not (directory / name).exists():
            synthetic.generate_table(ROWS_PER_FILE, partition=partition).to_parquet(
                directory / name
            )
        if not (table_directory / name).exists():
            os.link(directory / name, table_directory / name)
    return table_directory


class ResourceMonitor(threading.Thread):
    """Record each process's peak memory (VmHWM) and the peak size of the spill files, in GiB."""

    def __init__(self, process_ids: list[int], spill_directory: Path) -> None:
        super().__init__()
        self.process_ids = process_ids
        self.spill_directory = spill_directory
        self.stopped = threading.Event()
        self.peaks: dict[object, float] = Counter()

    def run(self) -> None:
        while not self.stopped.wait(0.5):
            with suppress(OSError, IndexError):
                disk_bytes = sum(
                    path.stat().st_size for path in self.spill_directory.rglob("*.rulemill")
                )
                self.peaks["disk"] = max(self.peaks["disk"], disk_bytes / GIB)
            for process_id in self.process_ids:
                with suppress(OSError, IndexError):
                    status = Path(f"/proc/{process_id}/status").read_text()
                    self.peaks[process_id] = int(status.split("VmHWM:")[1].split()[0]) / 2**20


def measure_learn(client: Client, table: Path, spill_directory: Path, form: str) -> None:
    workers = list(client.run(os.getpid).values())
    out, address = table.with_name("out"), client.scheduler.address
    command = [COMMAND, "learn", table, "--target", "class", "--out", out, "--scheduler", address]
    command += ["--form", form, *(["--positive", "class 1"] if form == "falling" else [])]
    start = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        monitor = ResourceMonitor([process.pid, *workers], spill_directory)
        monitor.start()
        _, stderr = process.communicate()
        monitor.stopped.set()
    seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(stderr.decode())
    rules, peaks = RuleSet.load(out / "model.json"), monitor.peaks
    row_count = rules.notes["data"]["rows"]
    restarts = set(workers) - set(client.run(os.getpid).values())
    print(
        f"| {form} | {row_count:,.0f} | {seconds:.0f} | {seconds / row_count * 1e6:.1f} "
        f"| {peaks[process.pid]:.2f} "
        f"| {max(map(peaks.get, workers)):.2f} | {len(restarts)} | {peaks['disk']:.1f} "
        f"| {len(rules)} | {rules.notes['evaluation']['accuracy']:.1%} |",
        flush=True,
    )


def measure_traffic(table: Path, address: str) -> None:
    """Print the bytes that the client receives while choosing the splits of each tree level."""
    reply_sizes, get_result, choose = [], Scheduler._wait_for_result, TreeGrower._find_level_splits

    def record_reply(scheduler: Scheduler, future: object) -> bytes:
        reply_sizes.append(len(reply := get_result(scheduler, future)))
        return reply

    def measure_level(grower: TreeGrower, splitter, fragments, nodes, *rest) -> object:
        reply_sizes.clear()
        splits = choose(grower, splitter, fragments, nodes, *rest)
        group_count = len(fragments.groups)
        print(f"{len(nodes):,} nodes: {sum(reply_sizes) / 1e6:.2f} MB from {group_count} groups")
        return splits

    Scheduler._wait_for_result, TreeGrower._find_level_splits = record_reply, measure_level
    load = {"stage": "load", "path": str(table), "target": "class"}
    run({"steps": [load, {"stage": "split-criterion", "max_depth": 12}]}, scheduler=address)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="*", default=[5_000_000, 15_000_000, 50_000_000])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=["list"])
    parser.add_argument("--traffic", type=int, metavar="ROWS", help="also count a tree's bytes")
    options = parser.parse_args()
    directory = options.folder.absolute()
    tables = [write_partitions(directory, row_count) for row_count in options.rows]
    spill_directory = directory / "workers"
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1.5 GiB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=str(spill_directory),
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        address, warmup = cluster.scheduler_address, write_partitions(directory, 2 * ROWS_PER_FILE)
        run_process(
            COMMAND,
            "learn",
            warmup,
            "--target=class",
            f"--out={directory}/out",
            "--scheduler",
            address,
        )
        print("| Form | Rows | Seconds | A million rows | Client, GiB | Worker, GiB ", end="")
        print("| Restarts | Disk, GiB | Rules | Accuracy |\n" + "| ---: " * 10 + "|")
        for table in tables:
            for form in options.forms:
                measure_learn(client, table, spill_directory, form)
        if options.traffic:
            measure_traffic(write_partitions(directory, options.traffic), address)
    shutil.rmtree(spill_directory, ignore_errors=True)


if __name__ == "__main__":
    main()
