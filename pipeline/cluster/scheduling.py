"""Submit tasks to Dask and wait for results, with a timeout if the cluster is unreachable."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from distributed import Client, KilledWorker, stealing

from ...model import RulemillError

TIMEOUT_SECONDS = 30.0  # for a cluster that is unresponsive or has no workers
_UNPIN_TIMEOUT_SECONDS = 5  # short, so that Ctrl-C does not wait for an unresponsive scheduler
_TASK_PREFIX = "rulemill"


def _set_pinned(pinned: bool) -> None:
    """Run on the scheduler. Tasks whose prefix is in `fast_tasks` are exempt from work stealing."""
    (stealing.fast_tasks.add if pinned else stealing.fast_tasks.discard)(_TASK_PREFIX)


@dataclass(frozen=True)
class Scheduler:
    client: Client
    name: str
    """The scheduler's description in error messages."""

    @contextmanager
    def pin_tasks(self) -> Iterator[None]:
        """Disable work stealing for our tasks, since Dask cannot see the files that would move.

        The public alternative, restricting a task to a worker, would prevent other workers from
        recomputing the tasks of a lost one.
        """
        self.client.run_on_scheduler(_set_pinned, True)
        try:
            yield
        finally:
            if self.client.status == "running":
                with suppress(OSError):  # the scheduler may be down
                    self.client.run_on_scheduler(
                        _set_pinned, False, callback_timeout=_UNPIN_TIMEOUT_SECONDS
                    )

    def wait_for_workers(self) -> dict[str, int]:
        """Wait until there is a worker, then return each worker's thread count by address."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        try:
            while not (thread_counts := self._fetch_thread_counts()):
                if time.monotonic() > deadline:
                    raise RulemillError(f"{self.name} has had no workers for {TIMEOUT_SECONDS:g} s")
                time.sleep(0.2)
        except OSError:
            raise self._make_connection_error() from None
        return thread_counts

    def _fetch_thread_counts(self) -> Any:
        if self.client.status != "running":
            raise self._make_connection_error()
        return self.client.nthreads(callback_timeout=TIMEOUT_SECONDS)

    def count_threads(self) -> int:
        return sum(self.wait_for_workers().values())

    def choose_group_count(self, partition_count: int, max_group_size: int) -> int:
        """Return a group count that is a multiple of the thread count, if partitions suffice."""
        thread_count = self.count_threads()
        return min(
            partition_count, thread_count * -(-partition_count // (thread_count * max_group_size))
        )

    def submit_tasks(
        self, task: Callable[..., Any], *arguments: Iterable[Any], round_robin: bool = False
    ) -> list[Any]:
        """Submit a task per set of `arguments`: where its inputs are, or on each worker in turn."""
        calls, client = list(zip(*arguments, strict=True)), self.client
        if client.status != "running":
            raise self._make_connection_error()
        keys = [f"{_TASK_PREFIX}-{uuid.uuid4().hex}" for _ in calls]
        if not round_robin:
            return client.map(task, *zip(*calls, strict=True), key=keys)
        addresses = cycle(
            name
            for name, thread_count in sorted(self.wait_for_workers().items())
            for _ in range(thread_count)
        )
        return [
            client.submit(task, *call, key=key, workers=[address], allow_other_workers=True)
            for call, key, address in zip(calls, keys, addresses, strict=False)
        ]

    def iterate_results(self, futures: list[Any]) -> Iterator[Any]:
        """Yield results in order, so that the first error is raised, and release each future."""
        futures.reverse()
        while futures:
            yield self._wait_for_result(futures.pop())

    def _wait_for_result(self, future: Any) -> Any:
        try:
            while True:
                try:
                    future.exception(timeout=1)
                except TimeoutError:
                    self.wait_for_workers()
                else:
                    return future.result()
        except KilledWorker:
            raise RulemillError(
                f"the workers of {self.name} crash repeatedly on the same partition. They may "
                "need more memory: about 1.5 GiB for each thread."
            ) from None
        except CancelledError:
            raise self._make_connection_error() from None

    def _make_connection_error(self) -> RulemillError:
        return RulemillError(f"lost the connection to {self.name}")
