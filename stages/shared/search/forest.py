"""Grow a small forest on bootstrap samples. It also shows which columns a criterion rejects."""

from dataclasses import replace
from itertools import compress

import numpy as np

from ....model import RuleSet
from ....model.core.arrays import Flags, Floats, Ints
from ....model.core.partitions import LocalPartitions
from ....model.data.column import Column
from ....plugins import Criterion
from ....plugins.criteria.gain_ratio import GainRatio
from ....plugins.criteria.variance import Variance
from ..tree import (
    ClassificationTreeTarget,
    FractionalRows,
    GrowthResult,
    RegressionTreeTarget,
    Splitter,
    Strata,
    TreeGrower,
)
from .codes import Codebook
from .sample import SearchSample

TREE_COUNT = 8
_MAX_LEAVES = 60
_MAX_DEPTH = 9  # Each level has a fixed cost, and deeper levels propose no better rules.
_MAX_SPLITS_PER_LEVEL = 12  # Per tree, so that leaves concentrate where the errors are.
# Samples per tree, or a fifth of all if that is more. The search itself uses all samples.
_BOOTSTRAP_SIZE = 5_000


def grow_forest(
    sample: SearchSample, classes: tuple[str, ...], criterion: Criterion, rng: np.random.Generator
) -> GrowthResult:
    """Grow `TREE_COUNT` trees on bootstrap samples of `sample`.

    For regression, a criterion that needs classes gets the target's quantile bins as `classes`.
    """
    features, size = sample.features, min(len(sample), max(_BOOTSTRAP_SIZE, len(sample) // 5))
    entry = np.sort(rng.integers(len(sample), size=(TREE_COUNT, size), dtype=np.int32)).ravel()
    bounds = np.arange(TREE_COUNT + 1) * size
    # Resampling with replacement adds its own variance to that of the sample.
    scale = sample.evidence / (1 + size / len(sample))
    strata = Strata.from_criterion(criterion, features)
    target = ClassificationTreeTarget(classes, scale)
    binned = sample.binned
    if sample.target_values is not None and not criterion.needs_classes:
        median = float(np.median(sample.target_values))
        column = Column.model_construct(name="", kind="number", centre=median)
        target = RegressionTreeTarget(column, float(sample.target_values.var()), scale)
        binned = replace(binned, bins=np.pad(binned.bins[:, :-1], ((0, 0), (0, 1))))
        binned = target.attach_values(binned, sample.target_values - median)
    binned = strata.stratify_labels(binned) if strata else binned
    node_rows = FractionalRows.from_roots(binned, entry, np.empty(0), bounds)
    leaf_counts = np.ones(TREE_COUNT, np.int64)

    def sample_features(node_count: int) -> Flags:
        order = rng.random((node_count, len(features))).argsort(axis=1)
        return order < max(2, len(features) / 2)

    def select_worst_nodes(tree: Ints, statistics: Floats) -> Flags:
        order = np.lexsort((-target.task.compute_losses(statistics), tree))
        rank = np.empty(len(tree), np.int64)
        rank[order] = np.arange(len(tree)) - np.searchsorted(tree[order], tree[order])
        is_selected = rank < np.minimum(_MAX_SPLITS_PER_LEVEL, _MAX_LEAVES - leaf_counts)[tree]
        np.add.at(leaf_counts, tree[is_selected], 1)
        return is_selected

    splitter = Splitter(features, criterion, False, 2, target, strata)
    return TreeGrower(
        splitter, _MAX_DEPTH, sample_features=sample_features, filter_nodes=select_worst_nodes
    ).grow_trees(LocalPartitions(node_rows))


def can_reject_columns(criterion: Criterion) -> bool:
    """Return whether `criterion` can exclude a column entirely.

    Gain ratio only skips columns that are uninformative alone, which may matter in combination.
    """
    return type(criterion) not in (GainRatio, Variance)


def drop_rejected_columns(
    codebook: Codebook, rules: RuleSet, criterion: Criterion, forest: GrowthResult
) -> None:
    """Restrict `codebook` to the columns that `criterion` accepted in `forest` or that `rules` use.

    The search then cannot reintroduce a column that the criterion always rejects.
    """
    if can_reject_columns(criterion):
        allowed = {condition.column for rule in rules.rules for condition in rule.conditions}
        codebook.restrict_columns(
            allowed.union(compress(forest.features.column_names, forest.accepted_columns))
        )
