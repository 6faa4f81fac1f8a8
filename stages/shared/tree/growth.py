"""The main loop that grows trees level by level, and its result."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from ....model import Condition
from ....model.core import limits
from ....model.core.arrays import Flags, Floats, Ints, compute_offsets, expand_segment_ids
from ....model.core.errors import quote_text
from ....model.core.partitions import Partitions
from ....model.core.threads import lazy, map_parallel, split_by_load
from .branches import build_binary_conditions, build_multiway_conditions
from .features import Features
from .fragments import FractionalRows, compute_max_bins
from .histograms import Histograms
from .partitioning import Routes
from .significance import SplitTester
from .split_diagnostics import build_split_diagnostics
from .splitter import NodeBestSplits, Splitter
from .targets import TreeTarget
from .tree_thresholds import refine_and_split

# Floats in a batch's histograms: one megabyte, which bounds a level's memory.
_BATCH_CELLS = 1 << 17
# Bin codes that a batch reads: a few milliseconds of work, to balance the load of threads.
_BATCH_READS = 1 << 22
_BATCHES_PER_REQUEST = 16  # Batches counted in one round trip to a cluster.
_CONCURRENT_REQUESTS = 2  # The workers count one while the other is scored.
_DIAGNOSTIC_DEPTH = 3  # Split diagnostics are recorded for this many levels.
_MAX_DIAGNOSTIC_NODES = 16  # About as many as a user would check manually.


@dataclass(frozen=True, eq=False)
class GrowthResult:
    """The nodes of one or more trees in level order. The roots come first, with parent -1."""

    features: Features
    target: TreeTarget
    parent: Ints
    statistics: Floats
    """(nodes, statistics): the class weights, or the moments of a regression target."""
    row_counts: Floats
    levels: list[tuple[Routes, Flags]]
    """Each level's splits, and which of them are multiway."""
    level_start: list[int]
    accepted_columns: Flags
    """For each column, whether the criterion accepted one of its candidates at some node."""
    net_significance: list[Floats]
    """One array per level, with a value per split; zeros without a `SplitTester`."""
    diagnostics: dict[int, list[dict[str, Any]]] = field(default_factory=dict)
    """The score of every column, by node, for the top nodes."""
    gaps: dict[int, list[float]] = field(default_factory=dict)
    """The raw values on either side of each refined threshold, by the split's first child."""
    condition_cache: dict[int, Condition] = field(default_factory=dict)

    @lazy
    def _weights(self) -> list[float]:
        return self.target.task.compute_weights(self.statistics).tolist()

    def get_condition(self, node: int) -> Condition:
        """Return the condition from the parent to `node`. Its siblings' are cached with it."""
        if node not in self.condition_cache:
            depth = bisect_right(self.level_start, node) - 1
            (routes, multiway), level_offset = self.levels[depth - 1], self.level_start[depth]
            split = bisect_right(routes.first_child.data, node - level_offset) - 1
            first_child = level_offset + routes.first_child.item(split)
            bin_range = slice(routes.start.item(split), routes.start.item(split + 1))
            feature = self.features.items[routes.feature[split]]
            bins = routes.bin[bin_range].tolist()
            if multiway[split]:
                conditions = build_multiway_conditions(feature, bins)
            else:
                left_weight, right_weight = self._weights[first_child : first_child + 2]
                branch, gap = routes.branch[bin_range].tolist(), self.gaps.get(first_child)
                conditions = build_binary_conditions(
                    feature, bins, branch, left_weight, right_weight, gap
                )
            self.condition_cache.update(enumerate(conditions, first_child))
        return self.condition_cache[node]


@dataclass(frozen=True)
class TreeGrower:
    splitter: Splitter
    max_depth: int | None = None
    weighted: bool = False
    """Whether row counts differ from weights."""
    record_diagnostics: bool = False
    sample_features: Callable[[int], Flags] | None = None
    """Maps a node count to a (nodes, features) mask of usable features. None allows all."""
    filter_nodes: Callable[[Ints, Floats], Flags] | None = None
    """Maps the roots and statistics of a level's impure nodes to a mask of those to split."""
    refine_thresholds: bool = False
    """Whether thresholds are refined on raw values, or stay at bin edges."""
    tester: SplitTester | None = None

    def grow_trees(self, node_rows: Partitions[FractionalRows]) -> GrowthResult:
        features, target = self.splitter.features, self.splitter.target
        sizes, statistics, row_counts = self._sum_node_totals(node_rows)
        is_reachable = np.ones((len(sizes), features.reachable_start[-1]), bool)
        root = np.arange(len(sizes))
        used_columns = np.zeros((len(sizes), len(features.column_names)), bool)
        accepted = np.zeros(len(features.column_names), bool)
        parents = [np.full(len(sizes), -1)]
        level_totals = [(statistics, row_counts)]
        level_start = [0]
        levels: list[tuple[Routes, Flags]] = []
        diagnostics: dict[int, list[dict[str, Any]]] = {}
        gaps: dict[int, list[float]] = {}
        net_significance: list[Floats] = []
        while len(features) and len(levels) != self.max_depth:
            # A node with one class also has one substituted decision. Whether a node with several
            # classes has only one decision is detected later, from its histograms.
            nodes = np.flatnonzero(
                target.is_impure(statistics) & (row_counts >= 2 * self.splitter.min_rows)
            )
            if self.filter_nodes is not None:
                nodes = nodes[self.filter_nodes(root[nodes], statistics[nodes])]
            if not len(nodes):
                break
            is_diagnosed = self.record_diagnostics and len(levels) < _DIAGNOSTIC_DEPTH
            diagnostic_count = _MAX_DIAGNOSTIC_NODES - len(diagnostics) if is_diagnosed else 0
            splitter = replace(self.splitter, depth=len(levels), used_columns=used_columns)
            splits, level_diagnostics = self._find_level_splits(
                splitter, node_rows, nodes, sizes, is_reachable, diagnostic_count, accepted
            )
            if not len(splits.node):
                break
            diagnostics |= {
                level_start[-1] + node: entries for node, entries in level_diagnostics.items()
            }
            routes = _build_routes(splits, features)
            parent = splits.node[expand_segment_ids(routes.first_child)]
            is_reachable = _restrict_reachable_bins(is_reachable[parent], routes, features)
            root = root[parent]
            used_columns = used_columns[parent]
            split_columns = features.column_indices[splits.feature]
            used_columns[
                np.arange(len(parent)), split_columns[expand_segment_ids(routes.first_child)]
            ] = True
            parents.append(level_start[-1] + parent)
            level_start.append(level_start[-1] + len(sizes))
            levels.append((routes, splits.multiway))
            net_significance.append(splits.net_significance)
            is_last = len(levels) == self.max_depth
            if self.refine_thresholds:
                node_rows, level_gaps = refine_and_split(
                    node_rows, splits, routes, is_last, splitter
                )
                refined = np.flatnonzero(~np.isnan(level_gaps[:, 0]))
                first_child = level_start[-1] + routes.first_child[refined]
                gaps.update(zip(first_child.tolist(), level_gaps[refined].tolist(), strict=True))
            else:
                node_rows = node_rows.map_partitions(FractionalRows.split_nodes, routes, is_last)
            node_rows = node_rows.persist()
            sizes, statistics, row_counts = self._sum_node_totals(node_rows)
            level_totals.append((statistics, row_counts))
        statistics, row_counts = (
            np.concatenate(arrays) for arrays in zip(*level_totals, strict=True)
        )
        node_arrays = np.concatenate(parents), statistics, row_counts
        return GrowthResult(
            features,
            target,
            *node_arrays,
            levels,
            level_start,
            accepted,
            net_significance,
            diagnostics,
            gaps,
        )

    def _sum_node_totals(
        self, node_rows: Partitions[FractionalRows]
    ) -> tuple[Ints, Floats, Floats]:
        sizes, node_sums = node_rows.map_reduce(_add_node_totals, FractionalRows.get_node_totals)
        statistics = node_sums[:, :-1]
        row_counts = (
            node_sums[:, -1]
            if self.weighted
            else self.splitter.target.task.compute_weights(statistics)
        )
        return sizes, statistics, row_counts

    def _find_level_splits(
        self, level_splitter: Splitter, node_rows: Partitions[FractionalRows], nodes: Ints,
        sizes: Ints,
        is_reachable: Flags, diagnostic_count: int, accepted: Flags,
    ) -> tuple[NodeBestSplits, dict[int, list[dict[str, Any]]]]:  # fmt: skip
        """Find the best splits of `nodes` in batches, with diagnostics for the first
        `diagnostic_count`.

        Columns that have an accepted candidate are marked in `accepted`.
        """
        features, label_count = level_splitter.features, level_splitter.label_count
        usable = None if self.sample_features is None else self.sample_features(len(nodes))
        diagnostics: dict[int, list[dict[str, Any]]] = {}

        def count_batch(batch: slice) -> Histograms:
            batch_nodes = nodes[batch]
            return node_rows.map_reduce(
                Histograms.sum_partitions,
                FractionalRows.build_histograms,
                batch_nodes,
                is_reachable[batch_nodes],
            )

        def split_batch(batch: slice, histograms: Histograms) -> NodeBestSplits:
            batch_nodes = nodes[batch]
            splitter = level_splitter.select_nodes(batch_nodes)
            is_enabled = (
                np.ones((len(batch_nodes), len(features)), bool)
                if usable is None
                else usable[batch]
            )
            if self.tester:
                is_enabled = is_enabled & self.tester.is_allowed
            if level_splitter.target.is_substituted:
                is_enabled = (
                    is_enabled
                    & _find_impure_nodes(
                        histograms, len(features), level_splitter.target.statistic_count
                    )[:, None]
                )
            best = splitter.find_feature_splits(histograms, is_enabled)
            ranks = splitter.rank_features(best)
            accepted[features.column_indices[best.segment[ranks > -np.inf] % len(features)]] = True
            net_significance = np.zeros(len(ranks))
            if self.tester:
                net_significance = splitter.compute_significance(histograms, best)
                ranks = self.tester.reject_insignificant(
                    best.segment, net_significance, ranks, level_splitter.depth == 0
                )
            splits = splitter.select_node_splits(histograms, best, ranks, net_significance)
            if batch.start < diagnostic_count:
                batch_diagnostics = build_split_diagnostics(
                    splitter, histograms, best, ranks, splits, diagnostic_count - batch.start
                )
                diagnostics.update(
                    {int(batch_nodes[node]): entries for node, entries in batch_diagnostics.items()}
                )
            return splits._replace(node=batch_nodes[splits.node])

        distinct_sizes = np.unique(sizes[nodes])
        size_index = distinct_sizes.searchsorted(sizes[nodes])
        max_bins = compute_max_bins(distinct_sizes, features.bin_counts, features.reachable_start)
        _check_histogram_sizes(max_bins[-1] * label_count, features)
        cells = (
            max_bins.max(axis=1) * len(features)
            if level_splitter.multiway
            else max_bins.sum(axis=1)
        )
        load = cells * (label_count + 1) / _BATCH_CELLS

        def split_remote_batches(request: slice) -> list[NodeBestSplits]:
            histograms, first, feature_count = count_batch(request), request.start, len(features)
            return map_parallel(
                lambda batch: split_batch(
                    slice(first + batch.start, first + batch.stop),
                    histograms.slice_segments(
                        batch.start * feature_count, batch.stop * feature_count
                    ),
                ),
                split_by_load(load[size_index[request]]),
            )

        if node_rows.is_remote:
            responses = map_parallel(
                split_remote_batches,
                split_by_load(load[size_index] / _BATCHES_PER_REQUEST),
                _CONCURRENT_REQUESTS,
            )
            batches = [splits for request in responses for splits in request]
        else:
            load = np.maximum(load, distinct_sizes * len(features) / _BATCH_READS)
            batches = map_parallel(
                lambda batch: split_batch(batch, count_batch(batch)),
                split_by_load(load[size_index]),
            )
        splits = NodeBestSplits(*map(np.concatenate, zip(*batches, strict=True)))
        return splits, dict(sorted(diagnostics.items()))


def _add_node_totals(totals: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    return reduce(np.add, (sizes for sizes, _ in totals)), reduce(
        np.add, (sums for _, sums in totals)
    )


def _check_histogram_sizes(sizes: Ints, features: Features) -> None:
    """Check `sizes`, each feature's histogram size at the largest node, against the limits."""
    advice = "Merge rare values or classes, or give a column the kind `ignore`."
    name = features.items[sizes.argmax()].column.name
    limits.COLUMN_COUNTS.check_size(sizes.max(), f"Column {quote_text(name)}", advice)
    limits.TABLE_COUNTS.check_size(sizes.sum(), "The table is too large", advice)


def _find_impure_nodes(histograms: Histograms, feature_count: int, label_count: int) -> Flags:
    """Return a mask of the nodes with several labels. Any one feature's bins cover a whole node."""
    totals = np.add.reduceat(histograms.weights[:, :-1], histograms.start[:-1])[::feature_count]
    return np.count_nonzero(totals.reshape(len(totals), -1, label_count).sum(axis=1), axis=1) > 1


def _build_routes(splits: NodeBestSplits, features: Features) -> Routes:
    # In a multiway split, the values that have no rows at the node share one more branch.
    value_counts = (features.bin_counts + features.has_missing)[splits.feature]
    child_counts = np.where(
        splits.multiway, splits.bin_counts + (splits.bin_counts < value_counts), 2
    )
    return Routes(
        splits.node,
        splits.feature,
        compute_offsets(splits.bin_counts),
        splits.bin,
        splits.branch,
        compute_offsets(child_counts),
    )


def _restrict_reachable_bins(is_reachable: Flags, routes: Routes, features: Features) -> Flags:
    """Restrict each child's reachable bins of the split feature to those routed to that child."""
    if not is_reachable.size:
        return is_reachable
    is_reachable &= (
        expand_segment_ids(features.reachable_start)
        != routes.feature[expand_segment_ids(routes.first_child), None]
    )
    split = expand_segment_ids(routes.start)
    feature = routes.feature[split]
    is_probabilistic = features.uncertain[feature]
    child = routes.first_child[split] + routes.branch
    is_reachable[
        child[is_probabilistic], (features.reachable_start[feature] + routes.bin)[is_probabilistic]
    ] = True
    return is_reachable
