"""Run kernels on a thread pool.

Work is divided independently of the thread count, so results are deterministic.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np

from .arrays import Floats

T = TypeVar("T")
R = TypeVar("R")

# joblib sets the last two in its workers, so that parallel fits share the cores.
_THREAD_COUNT_VARIABLES = ("RULEMILL_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")

_interrupted = threading.Event()


def get_thread_count() -> int:
    for name in _THREAD_COUNT_VARIABLES:
        if os.environ.get(name, "").isdecimal():
            return max(1, int(os.environ[name]))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _get_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Return a cached pool. It is keyed by `process_id`, since a fork does not copy threads."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix="rulemill")


def map_parallel(
    function: Callable[[T], R], items: Iterable[T], thread_count: int | None = None
) -> list[R]:
    """Return `[function(item) for item in items]`, computed on up to `thread_count` threads.

    The calling thread also processes items and waits only for workers that have started, so calls
    may nest.
    """
    items = list(items)
    thread_count = thread_count or (get_thread_count() if len(items) > 1 else 1)
    if min(thread_count, len(items)) < 2:
        return [function(item) for item in items]
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}
    indices = iter(range(len(items)))

    def process_items() -> None:
        for index in indices:
            try:
                stop_if_interrupted()
                results[index] = function(items[index])
            except BaseException as error:
                errors[index] = error
            if errors:
                return

    pool = _get_pool(os.getpid(), thread_count - 1)
    futures = [pool.submit(process_items) for _ in range(min(thread_count, len(items)) - 1)]
    try:
        process_items()
        if not any(map(_is_interrupt, list(errors.values()))):
            _cancel_or_wait(futures)
    except (KeyboardInterrupt, SystemExit) as interrupt:
        errors[-1] = interrupt
    if stop_request := next(filter(_is_interrupt, list(errors.values())), None):
        _abort_workers(futures)
        raise stop_request
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]


def _cancel_or_wait(futures: list[Future[None]]) -> None:
    for future in futures:
        if not future.cancel():
            future.result()


def _is_interrupt(error: BaseException) -> bool:
    return isinstance(error, KeyboardInterrupt | SystemExit)


def _abort_workers(futures: list[Future[None]]) -> None:
    """Wait for `futures`. Only the main thread receives signals, so it forwards the interrupt."""
    if threading.current_thread() is not threading.main_thread():
        return _cancel_or_wait(futures)
    try:
        _interrupted.set()
        _cancel_or_wait(futures)
    finally:
        _interrupted.clear()


def stop_if_interrupted() -> None:
    """Raise KeyboardInterrupt after Ctrl-C. Long work on any thread calls this periodically."""
    if _interrupted.is_set():
        raise KeyboardInterrupt


def split_by_load(load: Floats) -> list[slice]:
    """Split items into slices with a total `load` of about 1.

    An item with a load of 1 or more gets its own slice.
    """
    batch_index, is_start = np.floor(load.cumsum() - load), load >= 1
    is_start[:1] = True
    is_start[1:] |= batch_index[1:] > batch_index[:-1]
    edges = [*np.flatnonzero(is_start).tolist(), len(load)]
    return [slice(*pair) for pair in pairwise(edges)]


def choose_thread_count(row_count: int) -> int:
    """Return the thread count for `row_count` rows. Waking a thread costs about 0.1 ms."""
    return get_thread_count() if row_count >= 20_000 else 1


class lazy(Generic[R]):
    """`functools.cached_property` without Python 3.11's lock.

    That lock is shared by all instances of a class, so it would serialize threads that process
    different columns or batches.
    """

    def __init__(self, compute: Callable[[Any], R]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> R:
        if instance is None:
            return self  # pyright: ignore[reportReturnType]
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))
