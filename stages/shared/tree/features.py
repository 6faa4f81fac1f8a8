"""The features that a tree can split on: each column, or each tag of a column, with its bins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....model import Column, Condition, Table
from ....model.core import limits
from ....model.core.arrays import Floats, Ints, compute_offsets
from ....model.core.threads import lazy
from ....model.core.thresholds import are_all_integers
from .edges import compute_bin_edges


@dataclass(frozen=True, eq=False)
class Feature:
    """A binned column or tag. Bins are numbered from 0, and bin `bin_count` is for missing."""

    column: Column
    tag: str | None = None
    edges: Floats | None = None
    """A number is in the bin of the first edge that it does not exceed."""
    extent: Floats | None = None
    """(2, bin_count + 1): the minimum and maximum training value in each bin of a numeric column.
    """
    sentinel: Condition | None = None
    """For a sentinel's feature, which is binned like a tag: the condition that other cells pass."""
    missing_branch: int | None = None
    """The branch, 0 (low) or 1 (high), to which every threshold must send missing values."""

    @lazy
    def bin_count(self) -> int:
        if self.edges is not None:
            return len(self.edges) + 1
        return len(self.column.values) if self.tag is None else 2

    @lazy
    def ordered(self) -> bool:
        return self.column.kind_handler.ordered

    @lazy
    def is_integer(self) -> bool:
        """Whether the minimum and the maximum of every bin are integers."""
        return self.extent is not None and are_all_integers(self.extent)

    def compute_threshold(self, below: int, above: int) -> float:
        """Return a threshold between bins `below` and `above`. Any bins between them are empty."""
        if self.column.cuts:
            return self.column.cuts[below]
        assert self.extent is not None
        gap = self.extent.item(1, below), self.extent.item(0, above)
        return self.choose_threshold(*gap)

    def choose_threshold(self, below: float, above: float) -> float:
        """Return a round threshold between the raw values `below` and `above`."""
        return self.column.numeric_handler.choose_threshold(below, above, self.is_integer)

    def build_condition(
        self, bins: Sequence[int], or_missing: bool, negated: bool = False
    ) -> Condition:
        """Return the condition that a label or a tag is in `bins` or, if `negated`, is not."""
        name = self.column.name
        if not bins:
            return Condition(name, "present" if negated else "missing")
        if self.sentinel:
            is_other = bins[0] != negated
            return self.sentinel if is_other else self.sentinel._replace(op="=", or_missing=False)
        if self.tag is not None:
            op = "lacks" if bins[0] != negated else "has"
            return Condition(name, op, self.tag, (), or_missing)
        labels = tuple(map(self.column.values.__getitem__, bins))
        return Condition(name, "not in" if negated else "in", None, labels, or_missing)


@dataclass(frozen=True, eq=False)
class Features:
    """All features of a table, with their properties as arrays."""

    items: tuple[Feature, ...]
    column_names: tuple[str, ...]
    """The names of the table's attribute columns."""

    @staticmethod
    def from_table(table: Table) -> "Features":
        edges = compute_bin_edges(table)
        items = [
            feature
            for column in table.columns
            for feature in _create_features(column, edges.get(column.name))
        ]
        limits.COLUMNS.check_size(len(items), "The table is too wide")
        return Features(tuple(items), tuple(column.name for column in table.columns))

    def attach_extents(self, partition_extents: list[list[Floats | None]]) -> "Features":
        """Return a copy whose features have the merged extents of all partitions."""
        pairs = zip(self.items, merge_extents(partition_extents), strict=True)
        items = (
            Feature(f.column, f.tag, f.edges, extent, f.sentinel, f.missing_branch)
            for f, extent in pairs
        )
        return replace(self, items=tuple(items))

    def fix_missing_branches(self, branches: Mapping[str, int]) -> "Features":
        """Return a copy whose ordered features have their column's entry of `branches`."""
        items = (
            replace(f, missing_branch=branches.get(f.column.name)) if f.ordered else f
            for f in self.items
        )
        return replace(self, items=tuple(items))

    def __len__(self) -> int:
        return len(self.items)

    @lazy
    def bin_counts(self) -> Ints:
        return np.array([feature.bin_count for feature in self.items], np.int64)

    @lazy
    def ordered(self) -> Ints:
        return np.array([feature.ordered for feature in self.items], bool)

    @lazy
    def is_refinable(self) -> Ints:
        """Whether each feature is numeric without declared `cuts`, so any threshold is allowed."""
        return np.array([f.column.numeric and not f.column.cuts for f in self.items], bool)

    @lazy
    def extent_start(self) -> Ints:
        """The offset of each refinable feature's bins in `extents`."""
        return compute_offsets(np.where(self.is_refinable, self.bin_counts + 1, 0))

    @lazy
    def extents(self) -> Floats:
        """(bins, 2): the minimum and the maximum value in each bin of the refinable features."""
        extents: list[Any] = [self.items[f].extent for f in np.flatnonzero(self.is_refinable)]
        return np.concatenate([np.empty((2, 0)), *extents], axis=1).T

    @lazy
    def has_missing(self) -> Ints:
        return np.array([feature.column.has_missing for feature in self.items], bool)

    @lazy
    def missing_branches(self) -> Ints:
        """Each feature's `missing_branch`, or -1 if it has none."""
        branches = (feature.missing_branch for feature in self.items)
        return np.array([-1 if branch is None else branch for branch in branches], np.int64)

    @lazy
    def column_indices(self) -> Ints:
        """Each feature's index in `column_names`."""
        index_by_name = {name: i for i, name in enumerate(self.column_names)}
        return np.array([index_by_name[feature.column.name] for feature in self.items], np.int64)

    @lazy
    def uncertain(self) -> Ints:
        return np.array([feature.column.uncertain for feature in self.items], bool)

    @lazy
    def reachable_start(self) -> Ints:
        """The offset of each probabilistic feature's bins in a node's mask of reachable bins."""
        return compute_offsets(np.where(self.uncertain, self.bin_counts + 1, 0))


def _create_features(column: Column, edges: Floats | None) -> list[Feature]:
    if column.kind == "tags":
        return [Feature(column, tag) for tag in column.values]
    if not column.sentinels:
        return [Feature(column, None, edges)]
    # Sentinels are counted in the missing bin.
    features = [Feature(column.replace(has_missing=True), None, edges)]
    as_tags = column.replace(kind="tags", has_missing=False, direction=None, cuts=())
    for code in column.sentinel_codes:
        is_other = Condition(column.name, "!=", code, (), column.has_missing, is_sentinel=True)
        features.append(
            Feature(as_tags, column.numeric_handler.format_value(code), sentinel=is_other)
        )
    return features


def merge_extents(chunk_extents: list[list[Floats | None]]) -> list[Floats | None]:
    """Merge each feature's extents over several chunks of rows."""

    def merge_feature(extents: Sequence[Any]) -> Floats | None:
        if extents[0] is None or len(extents) == 1:
            return extents[0]
        stacked = np.stack(extents)
        return np.stack([stacked[:, 0].min(axis=0), stacked[:, 1].max(axis=0)])

    return list(map(merge_feature, zip(*chunk_extents, strict=True)))
