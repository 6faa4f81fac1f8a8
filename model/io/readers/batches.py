"""Re-iterable batches of rows, for a table that is too large for memory."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from ...core.arrays import Ints
from ...core.partitions import Partitions
from ...data.raw_column import RawColumn

T = TypeVar("T", covariant=True)
R = TypeVar("R")

BATCH_ROWS = 50_000
BATCH_BYTES = 1 << 22  # of text; a file up to this size is read as one batch
_MAX_BATCH_CELLS = 1 << 20


def limit_batch_size(batch_size: int, column_count: int) -> int:
    """Reduce `batch_size` so that a batch has at most `_MAX_BATCH_CELLS` cells, or one row."""
    return max(1, min(batch_size, _MAX_BATCH_CELLS // max(column_count, 1)))


@dataclass(frozen=True)
class Batches(Partitions[T]):
    """One or more partitions that are regenerated, one at a time, on each pass."""

    make_iterator: Callable[[], Iterator[T]]

    def __iter__(self) -> Iterator[T]:
        return self.make_iterator()

    def map(self, function: Callable[..., R], *args: Any) -> list[R]:
        return list(self.map_partitions(function, *args))

    def map_first(self, function: Callable[..., R], *args: Any) -> R:
        return function(next(iter(self)), *args)

    def map_partitions(self, function: Callable[..., R], *args: Any) -> "Batches[R]":
        return Batches(lambda: (function(partition, *args) for partition in self))

    def shuffle_by_attributes(self) -> "Batches[T]":
        raise TypeError("batches keep the order of their file")


class RowBatch(NamedTuple):
    """Unnamed columns, and each row's user-visible number."""

    columns: list[RawColumn]
    row_numbers: Ints | range

    def copy_cells(self) -> "RowBatch":
        """Return a copy to pickle. A slice would carry all of its parent's buffers."""
        columns = [RawColumn(pa.concat_arrays([column.data])) for column in self.columns]
        return RowBatch(columns, self.row_numbers)


class Spool(Sequence[T]):
    """Items pickled to an anonymous temporary file, so that their source is read only once."""

    def __init__(self, items: Iterable[T]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []
        for item in items:
            self._offsets.append(self._file.tell())
            pickle.dump(item, self._file)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> Any:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)
