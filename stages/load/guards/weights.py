"""Distinguishes a design weight, which must not be a predictor, from a quantity such as a price.

A design weight is assigned after sampling and often depends on the target, so a rule on it would
leak.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ....model import Block
from ....model.core.arrays import Floats, Ints
from ....model.core.dictionary_array import Cells, DictionaryArray
from ....model.core.errors import quote_text
from ....model.data.column import Column, ColumnOptions
from ....model.data.raw_table import RawTable
from ....model.data.target import format_kind_option
from ....model.metadata.notice import Notice, Notifier
from ..blocks import ColumnRoles, parse_block
from ..headings import split_heading
from ..needs import IGNORED_REASON
from .leaks import find_leaking_columns

_DESIGN_HEADING = re.compile(
    r"weight|wgh?t|wt\b|\bwt|gewicht|权重"
    r"|\b(w|sw|pw|ipt?w|ipcw|pond\w*|poids|peso|factor|multiplier|expansion|raking|importance)\b"
    r"|^(n|counts?|cnt|freq|frequency)$"
)
_MASS_HEADING = re.compile(r"\b(kgs?|g|grams|lbs?|oz|tons|tonnes|body|birth|gross|net|parcel)\b")
_QUANTITY_HEADING = re.compile(
    r"\b(amount|amt|price|cost|value|revenue|sales|spend|balance|income|premium|principal|limit"
    r"|exposure|volume|quantity|qty|units|size|area|duration|usd|eur|gbp)s?\b|金额"
)

_HEADING_REASON = "its heading names a sampling weight"
_TARGET_REASON = "it is a weight that depends on the target"
_STRATA_REASON = "it is a weight that the other columns determine"
_NORMALIZED_REASON = "it is a normalized sampling weight"
_TOO_FEW_ROWS_REASON = "there are too few rows to tell it from a sampling weight"

_MIN_ROWS, _MIN_CLASS_ROWS = 50, 10
_NORMALIZED_TOLERANCE = 1e-3  # relative; allows for weights that were rounded on export
_MAX_P_VALUE = 1e-6
_MAX_CELL_FRACTION = 0.9  # distinct attribute combinations, per row of an aggregated table
_SAMPLE_ROWS, _MAX_DEPTH = 6_000, 20  # of the regression trees
_MAX_STRATA = 500  # distinct values of a column that may define strata
_MAX_STRATUM_COLUMNS = 60  # bounds the pairs that are tried; the trees cover the other columns
# The fraction of the trees' error that remains given the target. A quantity that separates two
# classes perfectly leaves 0.5. Under a quantity's heading, the dependence must be nearly exact.
_MAX_ERROR_RATIO, _MAX_QUANTITY_ERROR_RATIO = 0.25, 0.03
_MAX_STRATA_ERROR_RATIO = 0.05  # of the error of a constant


class _WeightSample(NamedTuple):
    features: Ints
    """(rows, 1 + attributes): a constant column, then each attribute's encoded cells."""
    target: Ints
    ranks: Floats
    """The weights' mid-ranks."""


def find_weight_exclusion(
    raw_excerpt: RawTable,
    attributes: list[Column],
    roles: ColumnRoles,
    declared: Mapping[str, ColumnOptions],
    notify: Notifier,
) -> str | None:
    """Return the reason that `roles.weight` is not a predictor, or None if it is one.

    `declared` is the option `columns`, which overrides the checks on `raw_excerpt`.
    """
    assert roles.weight is not None
    name = roles.weight.name
    options = declared.get(name) or declared.get("*")
    if options and options.kind == "ignore":
        return IGNORED_REASON
    if options and name in declared and (options.kind or options.direction):
        return None
    words = split_heading(name)
    reason = (
        _HEADING_REASON
        if _DESIGN_HEADING.search(words) and not _MASS_HEADING.search(words)
        else _check_weight_values(parse_block(raw_excerpt, attributes, roles), words)
    )
    if reason:
        advice = (
            "It still weights the rows. To learn from it too, add "
            f"{format_kind_option(name, 'number')}."
        )
        notify(Notice.from_exclusion([name], reason, advice))
    else:
        notify(
            f"{quote_text(name)} weights the rows and is also a predictor. If it is a sampling "
            f"weight, or unknown at prediction time, add {format_kind_option(name, 'ignore')}."
        )
    return reason


def _check_weight_values(block: Block, words: str) -> str | None:
    """Return the reason to treat the column with the heading `words` as a design weight, or None.

    `block` has the attributes and the target, with that column as its unscaled weight.
    """
    assert block.weight is not None
    is_quantity = bool(_QUANTITY_HEADING.search(words) or _MASS_HEADING.search(words))
    if len(block) < (1 if is_quantity else _MIN_ROWS):
        return _TOO_FEW_ROWS_REASON
    sample = _draw_sample(block)
    is_classification = block.amount is None
    if is_classification and (
        _is_aggregated(block) or _has_constant_class(sample) or _is_stratified_by_class(sample)
    ):
        return _TARGET_REASON
    without_target = _sum_tree_errors(sample.features, sample.ranks)
    baseline = np.abs(sample.ranks - np.median(sample.ranks)).sum()
    is_determined = without_target <= _MAX_STRATA_ERROR_RATIO * baseline
    limit = (_MAX_QUANTITY_ERROR_RATIO if is_quantity else _MAX_ERROR_RATIO) * without_target
    if not is_determined and _sum_errors_given_target(sample, is_classification) < limit:
        return _TARGET_REASON
    if is_quantity:
        return None
    if _is_weight_leak(block):
        return _TARGET_REASON
    if is_determined:
        return _STRATA_REASON
    scales = np.array([block.weight.mean(), block.weight.sum()])
    return _NORMALIZED_REASON if (np.abs(scales - 1) < _NORMALIZED_TOLERANCE).any() else None


def _is_aggregated(block: Block) -> bool:
    """Return whether each class and attribute combination has one row, as in a pivot table."""
    if len(np.unique(block.row_hashes)) < len(block):
        return False
    return len(np.unique(block.attribute_hashes)) <= _MAX_CELL_FRACTION * len(block)


def _has_constant_class(sample: _WeightSample) -> bool:
    """Return whether a class has a constant weight, beyond chance, as in a case-control study."""
    for label in np.unique(sample.target):
        inside, outside = sample.ranks[sample.target == label], sample.ranks[sample.target != label]
        if len(inside) >= _MIN_CLASS_ROWS and inside.min() == inside.max():
            tie_probability = (np.count_nonzero(outside == inside[0]) + 1) / (len(outside) + 1)
            if tie_probability ** (len(inside) - 1) < _MAX_P_VALUE:
                return True
    return False


def _is_stratified_by_class(sample: _WeightSample) -> bool:
    """Return whether one or two columns determine the weight with the class, but not without."""
    _, weights, sizes = np.unique(sample.ranks, return_inverse=True, return_counts=True)
    tie_probability = np.square(sizes / len(weights)).sum()
    # Duplicates of a row always share their weight, so only distinct rows are evidence.
    row_count = len(np.unique(np.column_stack([sample.features, sample.target, weights]), axis=0))

    def count_cells(*keys: Ints) -> int:
        return len(np.unique(np.ravel_multi_index(keys, [key.max() + 1 for key in keys])))

    columns = [column for column in sample.features.T if column.max() < _MAX_STRATA]
    for strata in combinations(columns[:_MAX_STRATUM_COLUMNS], 2):
        cell_count = count_cells(*strata, sample.target)
        if (
            tie_probability ** (row_count - cell_count) < _MAX_P_VALUE
            and count_cells(*strata, sample.target, weights) == cell_count
            and count_cells(*strata, weights) > count_cells(*strata)
        ):
            return True
    return False


def _is_weight_leak(block: Block) -> bool:
    """Return whether the weight alone determines the target, as a number or as a category."""
    assert block.weight is not None
    values, codes = np.unique(block.weight, return_inverse=True)
    cells = {
        "number": block.weight,
        "label": DictionaryArray.from_labels(codes, list(map(repr, values.tolist()))),
    }
    return bool(
        find_leaking_columns(
            replace(block, cells=cells), tuple(sorted(block.target.count_values()))
        )
    )


def _sum_errors_given_target(sample: _WeightSample, is_classification: bool) -> float:
    """Return `_sum_tree_errors` with the target as a feature, or with a tree for each class."""
    features, target, ranks = sample
    if not is_classification:
        return _sum_tree_errors(np.column_stack([features, target]), ranks)
    subsets = (target == label for label in np.unique(target))
    return sum(_sum_tree_errors(features[rows], ranks[rows]) for rows in subsets)


def _sum_tree_errors(features: Ints, values: Floats) -> float:
    """Return a regression tree's absolute error on a held-out third, scaled to all the rows."""
    from sklearn.tree import DecisionTreeRegressor  # slow to import

    if len(values) < 2:
        return 0.0
    tree = DecisionTreeRegressor(max_depth=_MAX_DEPTH, random_state=0)
    held_out = np.arange(len(values)) % 3 == 0
    predicted = tree.fit(features[~held_out], values[~held_out]).predict(features[held_out])
    return float(np.abs(predicted - values[held_out]).mean() * len(values))


def _draw_sample(block: Block) -> _WeightSample:
    """Sample a limited number of rows per class or quantile bin, independently of row order."""
    assert block.weight is not None
    rng, labels = np.random.default_rng(0), _encode_cells(block.target)
    order = rng.permutation(np.lexsort((block.weight, block.row_hashes)))
    classes = np.unique(labels)
    limit = max(_MIN_ROWS, _SAMPLE_ROWS // len(classes))
    rows = rng.permutation(
        np.concatenate([order[labels[order] == label][:limit] for label in classes])
    )
    weights, ordered = block.weight[rows], np.sort(block.weight[rows])
    columns = (_encode_cells(cells[rows]) for cells in block.cells.values())
    return _WeightSample(
        np.column_stack([np.zeros(len(rows), np.intp), *columns]),
        _encode_cells(block.target_cells[rows]),
        (ordered.searchsorted(weights) + ordered.searchsorted(weights, "right")) / 2,
    )


def _encode_cells(cells: Cells) -> Ints:
    """Return each row's index among the sorted distinct `cells`."""
    if not isinstance(cells, DictionaryArray):
        return np.unique(cells, return_inverse=True)[1]
    codes, indices = np.unique(cells.codes, return_inverse=True)
    keys = [repr(sorted(cells.get_cell(code).items())) for code in codes.tolist()]
    return np.unique(keys, return_inverse=True)[1][indices]
