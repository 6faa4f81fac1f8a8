"""Score the candidate splits of a batch of nodes, and select each node's best."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ....model.core.arrays import (
    Flags,
    Floats,
    Ints,
    compute_segment_lengths,
    compute_tolerance,
    expand_segment_ids,
    gather_segments,
    is_at_least,
    sum_by_index,
)
from ....model.core.errors import RulemillError, locate_definition, quote_text, wrap_plugin_errors
from ....model.core.threads import split_by_load
from ....model.statistics.significance import MAX_UNTESTED_VALUES
from ....plugins import Criterion, Splits
from ....plugins.criteria.gain_ratio import GainRatio
from .binning import unroll_labels
from .candidates import (
    MAX_ORDERINGS,
    assign_branches,
    find_first_best,
    list_candidates,
    sum_boundary_bins,
)
from .features import Features
from .histograms import Histograms
from .missing_branches import find_misrouted_missing, prefer_missing_splits
from .significance import compute_net_significance, find_biased_groupings
from .strata import Strata
from .targets import TreeTarget

# Counts per call of a criterion, so that its temporaries stay in the CPU cache.
_MAX_SCORED_CELLS = 1 << 16
_MANY_LABELS = 32
# Histogram cells enumerated at a time; their candidates take up to ten times the memory.
_MAX_LISTED_CELLS = 1 << 22


class FeatureBestSplits(NamedTuple):
    """The best candidate of each (node, feature) segment that has one, in segment order."""

    segment: Ints
    counts: Floats
    score: Floats
    split_code: Ints
    alternatives: Ints


class NodeBestSplits(NamedTuple):
    """The best split of each node that splits, with its non-empty bins and their branches."""

    node: Ints
    feature: Ints
    bin_counts: Ints
    """The number of non-empty bins of each split."""
    bin: Ints
    branch: Ints
    multiway: Flags
    boundary_bins: Ints
    """(splits, 2): the non-empty bins on either side of a refinable threshold, else -1."""
    outer_sums: Floats
    """(splits, 2, labels + 1): each branch's label weights and row count, without those bins."""
    boundary_rows: Floats
    """The row count of the two `boundary_bins`."""
    net_significance: Floats
    """All zeros unless splits are tested for significance."""


@dataclass(frozen=True)
class Splitter:
    """Finds the best splits in the histograms of a batch of nodes at one depth."""

    features: Features
    criterion: Criterion
    multiway: bool
    min_leaf: float
    target: TreeTarget
    strata: Strata | None = None
    row_weights: Floats | None = None
    """Under sampling weights, the mean weight of each label's rows."""
    min_gain: float | None = None
    tests_thresholds: bool = False
    """Whether a threshold that accompanies missing values must be significant without them."""
    depth: int = 0
    used_columns: Flags = field(default_factory=lambda: np.zeros((0, 0), bool))
    """(nodes, columns): whether the column is used on the path to each node of the batch."""

    @property
    def label_count(self) -> int:
        """The number of statistics per histogram bin, excluding the row count."""
        return self.target.statistic_count * (self.strata.size if self.strata else 1)

    def select_nodes(self, nodes: Ints) -> "Splitter":
        """Return a splitter for the subset `nodes` of the batch, renumbered from 0."""
        return replace(self, used_columns=self.used_columns[nodes])

    @property
    def min_rows(self) -> float:
        """`min_leaf` minus the comparison tolerance."""
        return float(self.min_leaf - compute_tolerance(self.min_leaf))

    def find_feature_splits(self, histograms: Histograms, usable: Flags) -> FeatureBestSplits:
        """Return the best split of each segment that the (nodes, features) mask `usable` has."""
        if self.strata:
            usable = usable & (np.arange(len(self.features)) != self.strata.feature)
        is_multiway = usable & ~self.features.ordered if self.multiway else np.zeros_like(usable)
        binary = self._find_binary_splits(histograms, (usable & ~is_multiway).ravel())
        if not is_multiway.any():
            return binary
        multiway = self._find_multiway_splits(histograms, is_multiway.ravel())
        segment = np.concatenate([binary.segment, multiway.segment])
        counts = np.zeros((len(segment), *multiway.counts.shape[1:]))
        counts[: len(binary.segment), :2] = binary.counts
        counts[len(binary.segment) :] = multiway.counts
        other_fields = (np.concatenate(pair) for pair in zip(binary[2:], multiway[2:], strict=True))
        order = np.argsort(segment)
        return FeatureBestSplits(*(array[order] for array in (segment, counts, *other_fields)))

    def rank_features(self, best: FeatureBestSplits) -> Floats:
        """Return the scores by which features compete; -inf for those below `min_gain`."""
        ranks = best.score
        if type(self.criterion).rank is not Criterion.rank and len(best.segment):
            splits = self.build_splits(best.counts, best.segment)
            splits = replace(splits, alternatives=best.alternatives, row_weights=self.row_weights)
            ranks = self._call_criterion(self.criterion.rank, splits, best.score.copy())
        if self.min_gain is None:
            return ranks
        unit = self.target.score_unit
        return np.where(is_at_least(best.score / unit, self.min_gain / unit), ranks, -np.inf)

    def find_first_best(self, scores: Floats, start: Ints) -> Ints:
        unit = self.target.score_unit
        return find_first_best(scores if unit == 1 else scores / unit, start)

    def compute_significance(self, histograms: Histograms, best: FeatureBestSplits) -> Floats:
        """Return the net significance of each split in `best`."""
        feature = best.segment % len(self.features)
        bin_counts = compute_segment_lengths(histograms.start)[best.segment]
        split_arrays = feature, best.counts, best.split_code, bin_counts
        return compute_net_significance(self.target, self.features, *split_arrays)

    def select_node_splits(
        self,
        histograms: Histograms,
        best: FeatureBestSplits,
        ranks: Floats,
        net_significance: Floats,
    ) -> NodeBestSplits:
        feature_count = len(self.features)
        chosen = self.find_first_best(
            ranks, np.searchsorted(best.segment, np.arange(0, len(histograms.start), feature_count))
        )
        chosen = chosen[chosen >= 0]
        segment, split_code = best.segment[chosen], best.split_code[chosen]
        start, bin_indices = gather_segments(histograms.start, segment)
        branch = np.empty(len(bin_indices), np.int32)
        target_layout = self.target.statistic_count, self.target.moment_count
        assign_branches(
            *histograms, segment, split_code, self.features.bin_counts, *target_layout, branch
        )
        boundary_bins, boundary_rows = np.full((len(segment), 2), -1), np.zeros(len(segment))
        outer_sums = np.zeros((len(segment), 2, histograms.weights.shape[1]))
        boundaries = boundary_bins, outer_sums, boundary_rows
        sum_boundary_bins(
            *histograms,
            segment,
            branch,
            self.features.bin_counts,
            self.features.is_refinable,
            *boundaries,
        )
        node, feature = np.divmod(segment, feature_count)
        bin_arrays = compute_segment_lengths(start), histograms.bin[bin_indices]
        return NodeBestSplits(
            node,
            feature,
            *bin_arrays,
            branch,
            split_code < 0,
            *boundaries,
            net_significance[chosen],
        )

    def build_splits(self, counts: Floats, segment: Ints) -> Splits:
        nodes, column, node = self._locate_segments(segment)
        return self._assemble_splits(counts, column, node, self.used_columns[nodes])

    def _locate_segments(self, segment: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the distinct nodes, and each segment's column and index among those nodes."""
        node, feature = np.divmod(segment, len(self.features))
        starts_node = np.diff(node, prepend=-1) > 0
        return node[starts_node], self.features.column_indices[feature], starts_node.cumsum() - 1

    def _assemble_splits(
        self, counts: Floats, column: Ints, node: Ints, used_columns: Flags
    ) -> Splits:
        strata_fields: dict[str, Any] = {}
        if self.strata:
            stratified = counts.reshape(
                *counts.shape[:2], self.strata.size, self.target.statistic_count
            )
            stratified.flags.writeable = False
            counts = stratified.sum(axis=2)
            strata_fields = {
                "statistics_by": stratified,
                "by_values": self.strata.get_value_names(self.features),
            }
        return Splits(
            self.target.clip_statistics(counts), column, self.features.column_names, node,
            depth=self.depth, path_columns=used_columns, **self.target.split_fields,
            **strata_fields,
        )  # fmt: skip

    def score_splits(self, splits: Splits) -> Floats:
        return self._call_criterion(self.criterion.score, splits)

    def score_in_chunks(self, counts: Floats, column: Ints, node: Ints) -> Floats:
        """Score binary candidates in cache-sized chunks. The arguments are as in `Splits`."""
        scores = np.empty(len(column))
        chunk_size = max(512, _MAX_SCORED_CELLS // (2 * counts.shape[2]))
        for first in range(0, len(scores), chunk_size):
            chunk = slice(first, min(first + chunk_size, len(scores)))
            nodes, used_columns = node[chunk] - node[first], self.used_columns[node[first] :]
            scores[chunk] = self.score_splits(
                self._assemble_splits(counts[chunk], column[chunk], nodes, used_columns)
            )
        return scores

    def score_constant_features(self, counts: Floats, segment: Ints) -> Floats:
        """Score features that are constant at a node, for diagnostics; -inf on an error."""
        try:
            with np.errstate(all="ignore"):
                return self.score_splits(self.build_splits(counts, segment))
        except RulemillError:
            return np.full(len(segment), -np.inf)

    def _find_binary_splits(self, histograms: Histograms, is_enabled: Flags) -> FeatureBestSplits:
        if histograms.weights.size <= _MAX_LISTED_CELLS:
            return self._search_segments(histograms, is_enabled, len(histograms.bin))
        bin_counts, results = compute_segment_lengths(histograms.start), []
        for chunk in split_by_load(bin_counts * histograms.weights.shape[1] / _MAX_LISTED_CELLS):
            chunk_enabled = np.zeros_like(is_enabled)
            chunk_enabled[chunk] = is_enabled[chunk]
            results.append(
                self._search_segments(histograms, chunk_enabled, int(bin_counts[chunk].sum()))
            )
        return FeatureBestSplits(*map(np.concatenate, zip(*results, strict=True)))

    def _search_segments(
        self, histograms: Histograms, is_enabled: Flags, max_bins: int
    ) -> FeatureBestSplits:
        """Return the best binary split of each enabled segment.

        They have at most `max_bins` in all.
        """
        features = self.features
        label_count = self.label_count
        class_count = self.target.statistic_count
        moment_count = self.target.moment_count
        max_segment_bins = int(features.bin_counts.max()) + 1
        present = self._find_present_classes(histograms)
        if present is not None:
            histograms = histograms._replace(
                weights=histograms.weights.take([*present, -1], axis=1)
            )
            label_count = class_count = len(present)
        single_ordering = moment_count or class_count <= 2 or features.ordered.all()
        candidates_per_bin = 2 if single_ordering else 1 + min(class_count, MAX_ORDERINGS)
        capacity = candidates_per_bin * max_bins + 1
        counts, split_codes = np.empty((2, label_count, capacity)), np.empty(capacity, np.int64)
        if self.label_count > _MANY_LABELS:  # Make the labels the contiguous axis.
            counts = counts.reshape(capacity, 2, label_count).transpose(1, 2, 0)
        start = np.empty(len(is_enabled) + 1, np.int64)
        alternatives = np.empty(len(is_enabled), np.int64)
        list_candidates(
            *histograms, is_enabled, features.bin_counts, features.ordered, self.min_rows, start,
            alternatives, counts, split_codes,
            np.empty((3, max(label_count + 1, max_segment_bins))),
            np.empty(2 * len(histograms.bin), np.int64), unroll_labels(label_count, moment_count),
            class_count, moment_count,
        )  # fmt: skip
        # Candidates remain the contiguous axis, so that sums over branches and classes vectorise.
        counts = counts.transpose(2, 0, 1)
        scores, sizes = np.empty(start[-1]), compute_segment_lengths(start)
        scored_segments = np.flatnonzero(sizes)
        if len(scored_segments):
            nodes, *segment_fields = self._locate_segments(scored_segments)
            column, node = (np.repeat(values, sizes[scored_segments]) for values in segment_fields)
            scores = self.select_nodes(nodes).score_in_chunks(counts, column, node)
        value_counts = compute_segment_lengths(histograms.start)[scored_segments]
        is_wide = (value_counts > MAX_UNTESTED_VALUES) & ~features.ordered[
            scored_segments % len(features)
        ]
        if is_wide.any():
            groupings = counts, split_codes, start, scored_segments[is_wide], value_counts[is_wide]
            scores[find_biased_groupings(self.target, present, *groupings)] = -np.inf
        if (features.missing_branches >= 0).any():
            scores[find_misrouted_missing(features, histograms, split_codes, start)] = -np.inf
        best = self.find_first_best(scores, start)
        if self.tests_thresholds and features.has_missing.any():
            candidates = counts, scores, split_codes, start, best
            best = prefer_missing_splits(features, self.target, present, histograms, *candidates)
        segment = np.flatnonzero(best >= 0)
        best = best[segment]
        if self.label_count > _MANY_LABELS:
            best_counts = np.zeros((len(best), 2, self.label_count))
            best_counts[:, :, slice(None) if present is None else present] = counts[best]
        else:
            best_counts = counts.transpose(1, 2, 0).take(best, axis=2).transpose(2, 0, 1)
        return FeatureBestSplits(
            segment, best_counts, scores[best], split_codes[best], alternatives[segment]
        )

    def _find_present_classes(self, histograms: Histograms) -> Ints | None:
        """Return the indices of the classes that occur in `histograms`, or None to use all classes.

        Small nodes contain few of many classes, and the default criterion ignores absent ones.
        """
        if self.label_count <= _MANY_LABELS or type(self.criterion) is not GainRatio:
            return None
        present = np.flatnonzero(histograms.weights[:, :-1].sum(axis=0))
        return present if len(present) > 2 else None

    def _find_multiway_splits(self, histograms: Histograms, is_enabled: Flags) -> FeatureBestSplits:
        """Return the multiway candidates, which have one branch per non-empty bin."""
        large_bin_counts = sum_by_index(
            expand_segment_ids(histograms.start)[histograms.weights[:, -1] >= self.min_rows],
            None,
            len(is_enabled),
        )
        segment = np.flatnonzero(is_enabled & (large_bin_counts >= 2))
        counts = build_multiway_counts(histograms, segment)
        scores = (
            self.score_splits(self.build_splits(counts, segment)) if len(segment) else np.empty(0)
        )
        is_accepted = scores > -np.inf
        ones = np.ones(np.count_nonzero(is_accepted), np.int64)
        return FeatureBestSplits(
            segment[is_accepted], counts[is_accepted], scores[is_accepted], -ones, ones
        )

    def _call_criterion(
        self, method: Callable[..., Any], splits: Splits, *arguments: Floats
    ) -> Floats:
        """Call the criterion's `method`, and check for one non-NaN score per candidate."""
        splits.statistics.flags.writeable = False
        plugin_name = f"criterion {quote_text(self.criterion.name)}"
        with wrap_plugin_errors(method, plugin_name):
            scores = np.array(method(splits, *arguments), np.float64)
        if scores.shape != (len(splits),):
            problem = (
                f"shape {scores.shape} for {len(splits)} candidates; expected one score per "
                "candidate"
            )
        elif np.isnan(scores).any():
            problem = f"NaN for {splits.format_candidate(int(np.isnan(scores).argmax()))}"
        else:
            return scores
        raise RulemillError(
            f"{locate_definition(method)}: {plugin_name}: `{method.__name__}` returned {problem}"
        )


def build_multiway_counts(histograms: Histograms, segments: Ints) -> Floats:
    """Return (segments, branches, labels): each segment's bins as branches, padded with zeros."""
    start, bin_indices = gather_segments(histograms.start, segments)
    counts = np.zeros(
        (
            len(segments),
            compute_segment_lengths(start).max(initial=2),
            histograms.weights.shape[1] - 1,
        )
    )
    segment_ids = expand_segment_ids(start)
    counts[segment_ids, np.arange(len(bin_indices)) - start[segment_ids]] = histograms.weights[
        bin_indices, :-1
    ]
    return counts
