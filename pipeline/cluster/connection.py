"""Start a Dask cluster, or connect to one, for the duration of a run."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import dask.config
from distributed import Client, LocalCluster, default_client
from distributed.utils import silence_logging_cmgr

from ...model import RulemillError
from ...model.core.errors import format_count
from ...model.core.partitions import Partitions
from ...model.core.threads import get_thread_count
from ...model.data.raw_table import RawTable
from .scheduling import Scheduler
from .sources import read_distributed

_CONNECT_TIMEOUT_SECONDS = 5
_DASK_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1 GB"}
# Ctrl-C reaches the workers too, which would each print a traceback. The client closes them.
_IGNORE_SIGINT_SCRIPT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connect_cluster(address: str | None) -> Iterator[Callable[..., Partitions[RawTable]]]:
    """Yield a reader on the scheduler at `address`, the default client, or a new local cluster."""
    with dask.config.set(_DASK_SETTINGS), ExitStack() as stack:
        client = (
            _connect_client(address, stack)
            if address
            else _get_default_client() or _start_local_cluster(stack)
        )
        scheduler = Scheduler(client, f"the scheduler at {address}" if address else "the cluster")
        _check_scheduler(scheduler)
        workers = scheduler.wait_for_workers()
        _check_versions(scheduler)
        stack.enter_context(scheduler.pin_tasks())
        logging.getLogger("rulemill").info("Using %s", format_count(len(workers), "Dask worker"))
        yield partial(read_distributed, scheduler)


def _get_default_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


def _connect_client(address: str, stack: ExitStack) -> Client:
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        timed_out = type(error) is OSError and error.errno is None  # as distributed raises it
        reason = f"no response in {_CONNECT_TIMEOUT_SECONDS} s" if timed_out else error
        raise RulemillError(f"cannot reach the scheduler at {address}: {reason}") from None
    stack.callback(_close_client, client)
    return client


def _close_client(client: Client) -> None:
    """Close `client` with a timeout and without logging, since the scheduler may be down."""
    with silence_logging_cmgr(logging.CRITICAL + 1), suppress(OSError):
        client.close(timeout=_CONNECT_TIMEOUT_SECONDS)


def _start_local_cluster(stack: ExitStack) -> Client:
    """Start a cluster with its own TLS keys, since any client of a scheduler can run code on it."""
    directory = stack.enter_context(
        tempfile.TemporaryDirectory("-rulemill", ignore_cleanup_errors=True)
    )
    stack.enter_context(dask.config.set({"temporary-directory": directory}))
    cluster = LocalCluster(
        n_workers=get_thread_count(),
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,
        dashboard_address=None,  # pyright: ignore[reportArgumentType]
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        preload=[_IGNORE_SIGINT_SCRIPT],
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


def _check_scheduler(scheduler: Scheduler) -> None:
    """Check that the scheduler can import rulemill, since it unpickles tasks to dispatch them."""

    def import_tasks() -> None:
        import_module("rulemill.pipeline.cluster.tasks")

    try:
        scheduler.client.run_on_scheduler(import_tasks)
    except ImportError as error:
        raise RulemillError(
            f"{scheduler.name} cannot import rulemill ({error}); install it there too"
        ) from None


def _check_versions(scheduler: Scheduler) -> None:
    expected = version("rulemill")
    versions: Any = scheduler.client.run(version, "rulemill", on_error="return")
    for worker, actual in versions.items():
        if isinstance(actual, PackageNotFoundError) or (
            isinstance(actual, str) and actual != expected
        ):
            problem = f"has rulemill {actual}" if isinstance(actual, str) else "lacks rulemill"
            raise RulemillError(
                f"the worker at {worker} {problem}; install {expected} on every worker"
            )
