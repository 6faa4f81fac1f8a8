"""The partitioned-data interface through which stages access rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T", covariant=True)
R = TypeVar("R")


class Partitions(ABC, Generic[T]):
    """Rows in one or more partitions. Functions run on the partitions and return only summaries."""

    is_remote = False
    """Whether each call is a network round trip, so that calls should be batched."""

    @abstractmethod
    def map(self, function: Callable[..., R], *args: Any) -> list[R]:
        """Return `function(partition, *args)` for each partition, in order."""

    def map_first(self, function: Callable[..., R], *args: Any) -> R:
        """Return `function(partition, *args)` for the first partition."""
        return self.map(function, *args)[0]

    def map_reduce(
        self, combine: Callable[[list[R]], R], function: Callable[..., R], *args: Any
    ) -> R:
        """Reduce the results of `map` with `combine`.

        `combine` may be called on subsets of the results, and on its own outputs.
        """
        return combine(self.map(function, *args))

    @abstractmethod
    def map_partitions(self, function: Callable[..., R], *args: Any) -> "Partitions[R]":
        """Return new partitions, each `function(partition, *args)`.

        They may be recomputed on every use until `persist` is called.
        """

    def persist(self) -> "Partitions[T]":
        """Return the same partitions, computed once and cached for reuse."""
        return self

    @abstractmethod
    def shuffle_by_attributes(self) -> "Partitions[T]":
        """Repartition blocks so that rows with equal attributes are in the same partition."""


@dataclass(frozen=True)
class LocalPartitions(Partitions[T]):
    """All rows as a single partition in this process."""

    partition: T

    def map(self, function: Callable[..., R], *args: Any) -> list[R]:
        return [function(self.partition, *args)]

    def map_partitions(self, function: Callable[..., R], *args: Any) -> "LocalPartitions[R]":
        return LocalPartitions(function(self.partition, *args))

    def shuffle_by_attributes(self) -> "LocalPartitions[T]":
        return self


def get_partition(partition: Any) -> Any:
    return partition
