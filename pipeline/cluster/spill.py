"""Spill a partition's arrays to a worker's disk, and memory-map them while a task uses them.

A worker thus needs memory for one partition at a time; the page cache holds others as they fit.
"""

import mmap
import os
import pickle
import tempfile
import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, get_worker

from ...model import Block, RulemillError
from .pickling import pickle_value

_MIN_SPILL_BYTES = 1 << 12  # a smaller array stays in the pickle
_ALIGNMENT = 64


class _SpillFile:
    def __init__(self, directory: str | None) -> None:
        descriptor, self.path = tempfile.mkstemp(".rulemill", dir=directory)
        os.close(descriptor)
        weakref.finalize(self, _remove_file, self.path)


class _FileRegion(NamedTuple):
    file: _SpillFile
    offset: int
    size: int


MappedRegions = dict[tuple[int, int], tuple[_FileRegion, memoryview]]
"""The file region of each array in use, by (address, size). The view keeps the address valid."""


class SpilledPartition:
    def __init__(
        self, pickled: bytes, buffers: list[Any], mapped: MappedRegions | None = None
    ) -> None:
        """Write `buffers` to disk, except those already `mapped`, such as a tree's bins."""
        self._pickled, views = pickled, [memoryview(buffer) for buffer in buffers]
        regions = {key: region for key, (region, _) in (mapped or {}).items()}
        if unwritten := {
            _get_buffer_key(view): view for view in views if _get_buffer_key(view) not in regions
        }:
            regions |= _write_buffers(unwritten)
        self._regions = [regions[_get_buffer_key(view)] for view in views]

    @staticmethod
    def from_partition(partition: Any, mapped: MappedRegions | None = None) -> "SpilledPartition":
        buffers: list[memoryview] = []

        def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _MIN_SPILL_BYTES:
                return True
            buffers.append(buffer.raw())
            return False

        pickled = pickle_value(partition, keep_in_band)
        if mapped and isinstance(partition, Block):  # a plugin may have changed its arrays in place
            used = mapped.keys() & map(_get_buffer_key, buffers)
            mapped = {key: mapped[key] for key in used if _is_unchanged(*mapped[key])}
        return SpilledPartition(pickled, buffers, mapped)

    def load_partition(self, mapped: MappedRegions | None = None) -> Any:
        """Return the partition, and replace the content of `mapped` with its arrays' regions."""
        views = self._map_views()
        if mapped is not None:
            mapped.clear()
            mapped |= {
                _get_buffer_key(view): (region, view)
                for region, view in zip(self._regions, views, strict=True)
            }
        return pickle.loads(self._pickled, buffers=views)

    def _map_views(self) -> list[memoryview]:
        maps = {}
        for file in {region.file for region in self._regions}:
            with open(file.path, "rb") as stream:
                maps[file] = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))
        return [maps[file][offset : offset + size] for file, offset, size in self._regions]

    def __reduce__(self) -> tuple[Any, ...]:
        """Include the arrays in the pickle, so that the receiving worker spills them to disk."""
        return SpilledPartition, (
            self._pickled,
            [np.frombuffer(view, np.uint8) for view in self._map_views()],
        )


def _get_buffer_key(view: memoryview) -> tuple[int, int]:
    return np.frombuffer(view, np.uint8).ctypes.data, view.nbytes


def _is_unchanged(region: _FileRegion, view: memoryview) -> bool:
    saved = np.memmap(region.file.path, np.uint8, "r", region.offset, region.size)
    return np.array_equal(saved, np.frombuffer(view, np.uint8))


def _write_buffers(views: dict[tuple[int, int], memoryview]) -> dict[tuple[int, int], _FileRegion]:
    directory, regions = _get_spill_directory(), {}
    try:
        file = _SpillFile(directory)
        with open(file.path, "wb") as stream:
            for key, view in views.items():
                regions[key] = _FileRegion(file, stream.tell(), view.nbytes)
                stream.write(view)
                stream.write(bytes(-view.nbytes % _ALIGNMENT))
    except OSError as error:
        raise RulemillError(
            f"a worker cannot spill its partitions to {directory}: {error.strerror}. Give it a "
            "directory with more free space, by TMPDIR or `dask worker --local-directory`."
        ) from None
    return regions


def _get_spill_directory() -> str | None:
    try:
        return get_worker().local_directory
    except ValueError:  # unpickling a transfer from another worker, outside any task
        return next((worker.local_directory for worker in Worker._instances), None)


def _remove_file(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
