"""In-memory column data: floats for numeric kinds, and `DictionaryArray` for all others."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .arrays import (
    Flags,
    Floats,
    Ints,
    compute_offsets,
    compute_segment_lengths,
    expand_segment_ids,
    gather_segments,
    sum_by_index,
    to_readonly,
)
from .jit import allocating_kernel, kernel
from .threads import lazy

MISSING = ""


@dataclass(frozen=True, eq=False)
class DictionaryArray:
    """A dictionary-encoded column: each row has the code of one of the distinct cells.

    Cell `c` holds `values[value_indices[i]]` with weight `fractions[i]`, for `i` in
    `offsets[c]:offsets[c + 1]`. A single-valued cell has one such entry, a probabilistic cell has
    several whose fractions sum to 1, and a cell of tags has any number. `MISSING` is stored like
    any other value.
    """

    codes: Ints
    values: tuple[str, ...]
    offsets: Ints
    value_indices: Ints
    fractions: Floats

    @staticmethod
    def from_labels(codes: Ints, labels: Sequence[str]) -> "DictionaryArray":
        """Build a single-valued array in which code `c` means `labels[c]`."""
        values, value_indices = _factorize_labels(labels)
        return DictionaryArray(
            _freeze_codes(codes),
            values,
            np.arange(len(labels) + 1),
            value_indices,
            np.ones(len(labels)),
        )

    @staticmethod
    def from_mappings(codes: Ints, cells: Sequence[Mapping[str, float]]) -> "DictionaryArray":
        """Build an array in which code `c` means `cells[c]`, a mapping from value to fraction."""
        values, value_indices = _factorize_labels([value for cell in cells for value in cell])
        fractions = np.array([fraction for cell in cells for fraction in cell.values()], np.float64)
        return DictionaryArray(
            _freeze_codes(codes),
            values,
            compute_offsets([len(cell) for cell in cells]),
            value_indices,
            fractions,
        )

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | Flags | slice) -> "DictionaryArray":
        return replace(self, codes=_freeze_codes(self.codes[rows]))

    @property
    def cell_sizes(self) -> Ints:
        """The number of values in each distinct cell."""
        return compute_segment_lengths(self.offsets)

    @property
    def is_single_valued(self) -> bool:
        return bool((self.cell_sizes == 1).all())

    @lazy
    def cell_counts(self) -> Ints:
        """The number of rows that have each distinct cell."""
        return _count_codes(self.codes, len(self.offsets) - 1)

    def count_values(self, repeats: Floats | None = None) -> dict[str, float]:
        """Count the rows that contain each value, weighted by `repeats`. Omit zero counts."""
        cell_counts = (
            self.cell_counts
            if repeats is None
            else sum_by_index(self.codes, repeats, len(self.offsets) - 1)
        )
        counts = sum_by_index(
            self.value_indices, np.repeat(cell_counts, self.cell_sizes), len(self.values)
        ).tolist()
        return {value: count for value, count in zip(self.values, counts, strict=True) if count > 0}

    def get_value_indices(self, order: Sequence[str], missing_index: int, other_index: int) -> Ints:
        """Return the index in `order` of each entry's value.

        `MISSING` gets `missing_index`, and any other value that `order` lacks gets `other_index`.
        """
        index_by_value = {value: i for i, value in enumerate(order)} | {MISSING: missing_index}
        return np.array(
            [index_by_value.get(value, other_index) for value in self.values], np.int64
        )[self.value_indices]

    def find_cells_containing(self, values: Iterable[str]) -> Flags:
        """Return a mask of the distinct cells that contain any of `values`."""
        mask = np.zeros(len(self.offsets) - 1, bool)
        for value in values:
            for cell_codes in self._codes_by_value.get(value, ()):
                mask[cell_codes] = True
        return mask

    @lazy
    def _codes_by_value(self) -> dict[str, list[Ints]]:
        """An inverted index from each value to the codes of the cells that contain it."""
        cell_codes = expand_segment_ids(self.offsets)[np.argsort(self.value_indices, kind="stable")]
        ends = np.cumsum(np.bincount(self.value_indices, minlength=len(self.values)))
        codes_by_value: dict[str, list[Ints]] = {}
        for value, value_codes in zip(self.values, np.split(cell_codes, ends), strict=False):
            codes_by_value.setdefault(value, []).append(value_codes)
        return codes_by_value

    def expand_entries(self) -> tuple[Ints, Ints]:
        """Flatten the entries of all rows, and return the row index and entry index of each."""
        if self.is_single_valued:
            return np.arange(len(self.codes)), self.codes
        row_offsets, entry_indices = gather_segments(self.offsets, self.codes)
        return expand_segment_ids(row_offsets), entry_indices

    def sum_weights(
        self, order: Sequence[str], group_ids: Ints, weight: Floats | None, group_count: int
    ) -> Floats:
        """Sum each row's weight times each entry's fraction, by group and value.

        The result has shape (`group_count`, `len(order)`). `MISSING` and values outside `order` are
        omitted.
        """
        totals = np.zeros((group_count, len(order) + 1))
        value_indices = self.get_value_indices(order, len(order), len(order))
        sample_weight = to_readonly(np.empty(0) if weight is None else weight)
        _accumulate_weights(
            to_readonly(self.codes),
            to_readonly(self.offsets),
            value_indices,
            to_readonly(self.fractions),
            _freeze_codes(group_ids),
            sample_weight,
            totals,
        )
        return totals[:, :-1]

    def get_cell(self, code: int) -> dict[str, float]:
        entry_indices = range(self.offsets[code], self.offsets[code + 1])
        return {self.values[self.value_indices[i]]: float(self.fractions[i]) for i in entry_indices}


Cells: TypeAlias = Floats | DictionaryArray
"""A column's parsed cells. In a float array, NaN means missing."""


def concatenate_cells(arrays: Sequence[Cells]) -> Cells:
    """Concatenate the cells of one column from several blocks."""
    encoded = [array for array in arrays if isinstance(array, DictionaryArray)]
    if not encoded:
        return np.concatenate([np.asarray(array) for array in arrays])
    code_by_cell: dict[tuple[tuple[str, float], ...], int] = {}
    codes = []
    for array in encoded:
        used_codes = np.flatnonzero(array.cell_counts)
        new_codes = np.zeros(len(array.cell_counts), np.int32)
        cells = (tuple(array.get_cell(old_code).items()) for old_code in used_codes.tolist())
        new_codes[used_codes] = [code_by_cell.setdefault(cell, len(code_by_cell)) for cell in cells]
        codes.append(new_codes[array.codes])
    return DictionaryArray.from_mappings(np.concatenate(codes), list(map(dict, code_by_cell)))


def find_missing_rows(cells: Cells) -> Flags:
    """Return a mask of the rows whose cell is missing."""
    return (
        cells.find_cells_containing([MISSING])[cells.codes]
        if isinstance(cells, DictionaryArray)
        else np.isnan(cells)
    )


def merge_counts(value_counts: Sequence[dict[str, float]]) -> dict[str, float]:
    if len(value_counts) == 1:
        return value_counts[0]
    total: Any = Counter()
    for counts in value_counts:
        total.update(counts)
    return total


def _freeze_codes(codes: Ints) -> Ints:
    return to_readonly(codes.astype(np.int32, copy=False))


def _factorize_labels(labels: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
    index_by_label: dict[str, int] = {}
    indices = np.array(
        [index_by_label.setdefault(label, len(index_by_label)) for label in labels], np.int64
    )
    return tuple(index_by_label), indices


@allocating_kernel
def _count_codes(codes: Ints, code_count: int) -> Ints:
    counts = np.zeros(code_count, np.int64)
    for code in codes:
        counts[np.uint32(code)] += 1
    return counts


@kernel
def _accumulate_weights(
    codes: Ints,
    offsets: Ints,
    value_indices: Ints,
    fractions: Floats,
    group_ids: Ints,
    weight: Floats,
    totals: Floats,
) -> None:
    for row in range(len(codes)):
        code, row_weight = np.uint64(codes[row]), weight[row] if len(weight) else 1.0
        entry, end = np.uint64(offsets[code]), np.uint64(offsets[code + np.uint64(1)])
        while entry < end:
            totals[np.uint32(group_ids[row]), np.uint64(value_indices[entry])] += (
                row_weight * fractions[entry]
            )
            entry += np.uint64(1)
