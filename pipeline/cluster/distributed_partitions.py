"""`Partitions` on a Dask cluster. Dask recomputes a lost group from its task graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from pickle import loads
from typing import Any, NamedTuple, TypeVar

from ...model import Block
from ...model.core.partitions import Partitions
from . import tasks
from .pickling import pickle_value
from .scheduling import Scheduler

T = TypeVar("T", covariant=True)
R = TypeVar("R")

PARTITION_CELLS = 10_000_000  # 500,000 rows of 20 columns, which keeps a worker under 1 GiB
MAX_GROUP_PARTITIONS = 16  # bounds the recomputation when a group is lost


class PartitionGroup(NamedTuple):
    """Partitions that stay on one worker, so that a pass needs few tasks and few replies."""

    future: Any = ()
    """The future of the group's list of `SpilledPartition`."""
    steps: tuple[tasks.PartitionStep, ...] = ()
    """Pending operations that apply to this group only."""


@dataclass(frozen=True)
class DaskPartitions(Partitions[T]):
    scheduler: Scheduler
    groups: tuple[PartitionGroup, ...]
    steps: tuple[tasks.PartitionStep, ...] = ()
    is_remote = True

    def _submit_per_group(self, task: Callable[..., Any], shared: Any) -> list[Any]:
        futures = [group.future for group in self.groups]
        group_steps = [pickle_value(group.steps) for group in self.groups]
        return self.scheduler.submit_tasks(
            task, futures, group_steps, [pickle_value(shared)] * len(futures)
        )

    def map_groups(
        self, function: Callable[..., R], *args: Any, combine: Any = None
    ) -> Iterator[list[R]]:
        futures = self._submit_per_group(
            tasks.summarize_group, (self.steps, function, args, combine)
        )
        return map(loads, self.scheduler.iterate_results(futures))

    def map(self, function: Callable[..., R], *args: Any) -> list[R]:
        return [summary for group in self.map_groups(function, *args) for summary in group]

    def map_reduce(
        self, combine: Callable[[list[R]], R], function: Callable[..., R], *args: Any
    ) -> R:
        total: list[R] = []
        for group in filter(None, self.map_groups(function, *args, combine=combine)):
            total = [combine(total + group)]
        return total[0] if total else combine([])

    def map_partitions(self, function: Callable[..., R], *args: Any) -> "DaskPartitions[R]":
        steps = (*self.steps, partial(tasks.transform_partitions, function, args))
        return DaskPartitions(self.scheduler, self.groups, steps)

    def persist(self) -> "DaskPartitions[T]":
        if not self.steps and not any(group.steps for group in self.groups):
            return self
        return DaskPartitions(
            self.scheduler,
            tuple(map(PartitionGroup, self._submit_per_group(tasks.persist_group, self.steps))),
        )

    def shuffle_by_attributes(self) -> "DaskPartitions[T]":
        cell_counts = [sum(group) for group in self.map_groups(_count_cells)]
        partition_count = max(
            -(-sum(cell_counts) // PARTITION_CELLS), self.scheduler.count_threads()
        )
        # The rows that one group sends to another must fit in memory, like a partition.
        group_count = max(
            self.scheduler.choose_group_count(partition_count, MAX_GROUP_PARTITIONS),
            -(-max(cell_counts) // PARTITION_CELLS),
        )
        scattered = self._submit_per_group(
            tasks.scatter_rows, (self.steps, group_count, -(-partition_count // group_count))
        )
        transfers = [
            self.scheduler.submit_tasks(getitem, [future] * group_count, range(group_count))
            for future in scattered
        ]
        futures = self.scheduler.submit_tasks(tasks.collect_group, *transfers, round_robin=True)
        return replace(self, groups=tuple(map(PartitionGroup, futures)), steps=())


def _count_cells(block: Block) -> int:
    # 4 allows for a row's source index and hashes
    return len(block) * (len(block.cells) + 4)
