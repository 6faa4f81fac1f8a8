"""Draw the search sample: a bounded number of single-valued, binned rows, stratified by class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....model import Block, Table
from ....model.core.arrays import Floats, Ints, sum_by_index
from ....model.core.dictionary_array import DictionaryArray
from ....model.core.hashing import factorize_hashes
from ....model.core.partitions import LocalPartitions
from ....model.data.effective_counts import ClassSampleSizes
from ....model.data.sampling import sample_by_class
from ....model.statistics.design_effect import GroupTotals, aggregate_group_totals
from ....model.statistics.significance import (
    MAX_UNTESTED_VALUES,
    compute_rank_scores,
    compute_set_discount,
)
from ..tree import Features
from ..tree.binning import BinnedData, bin_block

# A sample is one bit, and at this size the bitsets of a 60-rule list fit the CPU cache.
MAX_SAMPLES = 50_000
# The fraction of the samples divided equally among the classes, so that none has too few.
_RESERVED_FRACTION = 0.2
_MIN_FRACTIONAL_SAMPLES = (
    4_000  # The minimum sample size for a small table whose weights are not integers.
)
# With fewer other samples in a sample's group, intraclass correlation cannot be estimated.
_MIN_GROUP_PEERS = 0.5
# An ordered feature's bins are merged into this many to estimate intraclass correlation.
_CORRELATION_BINS = 4


@dataclass(frozen=True, eq=False)
class SearchSample:
    """The unweighted, binned samples on which a search runs."""

    features: Features
    binned: BinnedData
    """One entry per sample, sorted by class."""
    class_sizes: Ints
    """The number of samples of each class."""
    evidence: float
    """The effective sample size per sample, at most 1: drawing a row twice adds no evidence."""
    weight: Floats
    """For each class, the table weight that one sample represents."""
    max_rows_per_sample: Floats
    """For each class, the maximum row count that one sample represents."""
    design_effects: Floats
    """For each feature, the number of rows that are as informative as one independent row."""
    is_complete: bool
    """Whether the samples are exactly the table's rows."""
    target_values: Floats | None = None
    """For regression, each sample's clipped target value."""
    source_rows: Block | None = None
    """The drawn rows. Each is repeated in the sample as often as its count says."""
    credibility: Floats | None = None
    """Under non-uniform weights, the fraction of `evidence` that each sample has in a significance
    test. A heavy row is drawn many times, and its copies together must not count for more than one
    row.
    """

    def __len__(self) -> int:
        return len(self.binned.bins)

    @property
    def labels(self) -> Ints:
        return self.binned.bins[:, -1]

    @property
    def has_constant_values(self) -> bool:
        """Whether the target is numeric and equal in all samples."""
        return self.target_values is not None and not np.ptp(self.target_values)

    @cached_property
    def scores(self) -> Floats:
        """The rank scores of a regression target; else 1 for the most frequent class and 0
        otherwise.
        """
        if self.target_values is None:
            return (self.labels == self.class_sizes.argmax()).astype(np.float64)
        return compute_rank_scores(self.target_values)

    @cached_property
    def set_discounts(self) -> dict[int, float]:
        """By feature, the fraction of a value set's penalty that applies, where it is below 1."""
        features = self.features
        wide_features = np.flatnonzero(
            ~features.ordered & (features.bin_counts > MAX_UNTESTED_VALUES)
        ).tolist()
        evidence = self.evidence * self.design_effects.min() / self.design_effects
        discounts = {
            f: compute_set_discount(self.get_bins(f), self.scores, evidence[f])
            for f in wide_features
        }
        return {f: discount for f, discount in discounts.items() if discount < 1}

    @property
    def set_discounts_by_name(self) -> dict[str, float]:
        return {self.features.items[f].column.name: d for f, d in self.set_discounts.items()}

    @property
    def coarse_edges(self) -> dict[str, Floats]:
        """The bin edges of the numeric columns whose values the sample does not fully resolve."""
        return {
            feature.column.name: feature.edges
            for feature in self.features.items
            if feature.edges is not None
            and feature.extent is not None
            and (not self.is_complete or (feature.extent[0] < feature.extent[1]).any())
        }

    def get_bins(self, feature: int) -> Ints:
        return self.binned.bins[:, feature].astype(np.int64)


def draw_search_sample(
    table: Table, classes: ClassSampleSizes, rng: np.random.Generator
) -> SearchSample:
    """Return every row with its repeats if possible, else a sample stratified by class."""
    class_rows = classes.effective_sizes * table.design_effect
    allocation = _allocate_samples(class_rows)
    is_uniform = np.allclose(
        classes.weight, classes.row_counts * np.nan_to_num(classes.min_weights)
    )
    is_exact = is_uniform and all(table.blocks.map(_has_only_whole_rows))
    sample_count = min(
        MAX_SAMPLES, table.rows if is_exact else max(_MIN_FRACTIONAL_SAMPLES, 2 * table.rows)
    )
    sizes = np.maximum(
        np.round(allocation * sample_count / allocation.sum()), allocation > 0
    ).astype(np.int64)
    drawn = replace(sample_by_class(table, sizes), decision=None)
    features = Features.from_table(
        replace(table, blocks=LocalPartitions(drawn), rows=len(drawn), weighted=False)
    )
    binned = bin_block(drawn, features, table.strata, ())
    copies = drawn.repeats.astype(np.int64)
    bins = binned.bins.repeat(copies, axis=0)
    _sample_mixtures(bins, binned, features, rng)
    group = None if drawn.group is None else drawn.group.repeat(copies)
    design_effects = 1 + (table.design_effect - 1) * _compute_intraclass_correlations(
        group, bins, features
    )
    rows_per_draw = (
        class_rows[allocation > 0] / allocation[allocation > 0]
    ).min()  # The minimum over the classes.
    weight = classes.weight / np.maximum(sizes, 1)
    evidence = min(1.0, rows_per_draw * allocation.sum() / len(bins) / design_effects.min())
    credibility = None
    if not is_uniform:
        row_counts = np.sum(table.blocks.map(_count_matches, drawn.attribute_hashes), axis=0)
        credibility = np.minimum(1, row_counts / (copies * evidence)).repeat(copies)
    return SearchSample(
        features.attach_extents([binned.extents]),
        replace(binned, bins=bins, sample_weight=np.empty(0)),
        sizes,
        evidence,
        weight,
        weight / classes.min_weights,
        design_effects,
        is_exact and table.rows <= MAX_SAMPLES,
        None if drawn.amount is None else drawn.clip_target(table.target).amounts.repeat(copies),
        drawn,
        credibility,
    )


def _count_matches(block: Block, attribute_hashes: Ints) -> Floats:
    """Return, for each of `attribute_hashes`, the row count of `block` with those attributes."""
    group, first_rows = factorize_hashes(np.concatenate([attribute_hashes, block.attribute_hashes]))
    size = len(attribute_hashes)
    return sum_by_index(group[size:], block.repeats, len(first_rows))[group[:size]]


def _compute_intraclass_correlations(group: Ints | None, bins: Ints, features: Features) -> Floats:
    """Return each feature's intraclass correlation: 1 if it is constant within groups, or unknown.

    That a customer's rows share a class does not weaken the evidence for a feature that varies
    among those rows.
    """
    ones, correlations = np.ones(len(bins)), np.ones(len(features))
    if group is None:
        return correlations
    sizes = np.unique(group, return_counts=True)[1]
    # The mean number of other samples in a sample's group.
    peer_count = sizes @ sizes / len(bins) - 1
    for feature in range(len(features)) if peer_count >= _MIN_GROUP_PEERS else ():
        label = bins[:, feature].astype(np.int64)
        if features.ordered[feature]:
            label = (
                label
                * min(_CORRELATION_BINS, features.bin_counts[feature])
                // features.bin_counts[feature]
            )
        correlations[feature] = (
            aggregate_group_totals(GroupTotals(group, label, ones, ones)).design_effect - 1
        ) / peer_count
    return np.minimum(correlations, 1)


def _allocate_samples(class_rows: Floats) -> Floats:
    """Return how many of each class's `class_rows` to use: all, or a proportion with a floor."""
    if class_rows.sum() <= MAX_SAMPLES:
        return class_rows
    floor = np.minimum(class_rows, _RESERVED_FRACTION * MAX_SAMPLES / len(class_rows))
    is_floored = np.zeros(len(class_rows), bool)
    while True:
        allocation = (
            class_rows * (MAX_SAMPLES - floor[is_floored].sum()) / class_rows[~is_floored].sum()
        )
        if not (is_short := ~is_floored & (allocation < floor)).any():
            return np.where(is_floored, floor, allocation)
        is_floored |= is_short


def _has_only_whole_rows(block: Block) -> bool:
    """Return whether all cells are single-valued and all repeat counts are integers."""
    coded = [
        cells
        for cells in (*block.cells.values(), block.target)
        if isinstance(cells, DictionaryArray)
    ]
    is_single_valued = all(
        (cells.fractions[cells.cell_counts.repeat(cells.cell_sizes) > 0] == 1).all()
        for cells in coded
    )
    return is_single_valued and not (block.repeats % 1).any()


def _sample_mixtures(
    bins: Ints, binned: BinnedData, features: Features, rng: np.random.Generator
) -> None:
    """Replace each probabilistic cell in `bins` by one of its values, drawn by probability."""
    mixtures = binned.mixtures
    cumulative = np.cumsum(mixtures.probability)
    for feature in np.flatnonzero(features.uncertain):
        samples = np.flatnonzero(bins[:, feature] > features.bin_counts[feature])
        mixture = mixtures.code_offset[feature] + bins[samples, feature]
        first, last = mixtures.start[mixture], mixtures.start[mixture + 1] - 1
        draws = cumulative[first] - mixtures.probability[first] + rng.random(len(samples))
        bins[samples, feature] = mixtures.bin[
            np.clip(np.searchsorted(cumulative, draws), first, last)
        ]
