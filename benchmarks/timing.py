"""Measure time and memory for the benchmarks."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

COMMAND = Path(sys.executable).with_name("rulemill")
MAX_RUN_COUNT = 5

# Run from a small process, because a child inherits its parent's peak resident set size.
_PEAK_MEMORY_SCRIPT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def measure_seconds(
    workload: Callable[[], object], time_budget: float = 4.0, warm_up: bool = False
) -> float:
    """Return the median duration of up to five runs, stopping after `time_budget` seconds in total.

    If `warm_up` is true, one untimed run comes first.
    """
    if warm_up:
        workload()
    seconds: list[float] = []
    while not seconds or (len(seconds) < MAX_RUN_COUNT and sum(seconds) < time_budget):
        start = time.perf_counter()
        workload()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def run_process(*command: object, **options: object) -> str:
    arguments = list(map(str, command))
    return subprocess.run(arguments, capture_output=True, text=True, check=True, **options).stdout


def measure_peak_memory(*command: object) -> float:
    """Return the peak resident set size of `command`, in GiB."""
    return float(run_process(sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *command)) / 2**20
