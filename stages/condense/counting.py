"""Recount a rule list on the whole table, and drop the rules that lack support there."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...model import RuleSet, Table
from ...model.core.arrays import Floats, is_at_least
from ...model.data.effective_counts import ClassSampleSizes, compute_class_sample_sizes
from ...model.evaluation.regression_rules import build_regression_list, find_centred_bounds
from ...model.rules.base_rule_set import Rule, make_rules
from ...model.rules.condition_normalization import normalize_conditions
from ...model.rules.probabilities import estimate_rule_probabilities
from ...model.rules.set_shrinkage import SetShrinker, estimate_set_bias
from ...model.statistics.target_statistics import RegressionStatistics
from ..shared.list_thresholds import Conditions

# In standard deviations; a smaller shrinkage leaves the rule at its rows' mean.
_MIN_SHIFT = 0.02


def drop_unsupported_rules(
    rules: list[Conditions], template: RuleSet, table: Table, min_support: float
) -> tuple[list[Conditions], Floats]:
    """Return the rules that `min_support` rows reach, followed by an ELSE, and their statistics."""
    retained = [*rules, ()]
    while True:
        bare_rules = tuple(Rule(conditions, "", (), (), 0) for conditions in retained)
        statistics = np.sum(
            table.blocks.map(replace(template, rules=bare_rules).sum_by_rule), axis=0
        )
        row_counts = statistics[:, -1]
        if len(retained) == 1 or (row_counts.all() and is_at_least(row_counts, min_support).all()):
            return retained, statistics
        # If the ELSE has too few rows, the rule above it becomes the ELSE.
        del retained[min(int(row_counts.argmin()), len(retained) - 2)]


def fit_rule_probabilities(
    conditions: list[Conditions],
    template: RuleSet,
    table: Table,
    min_support: float,
    evidence: ClassSampleSizes,
) -> RuleSet:
    """Build a classification list with exact counts from `table`."""
    retained, statistics = drop_unsupported_rules(
        normalize_conditions(conditions, table), template, table, min_support
    )
    counts, row_counts = statistics[:, :-1], statistics[:, -1]
    effective_sizes = (
        evidence.compute_rule_sample_sizes(counts)
        if template.falling
        else row_counts * evidence.effective_fraction
    )
    shrunk, biases = counts, estimate_set_bias(retained, table.columns)
    if template.smoothing and biases.any():
        shrunk = SetShrinker(evidence.effective_fraction).shrink_list(counts, biases)
    probabilities = estimate_rule_probabilities(
        retained,
        shrunk,
        effective_sizes,
        len(template.columns),
        template.smoothing,
        falling_class=template.falling_class,
    )
    return replace(
        template,
        rules=make_rules(retained, template.classes, probabilities, counts, row_counts),
    )


def fit_rule_means(
    conditions: list[Conditions],
    template: RuleSet,
    table: Table,
    min_support: float,
    set_discounts: Mapping[str, float],
) -> RuleSet:
    """Build a regression list. If `template` is falling, its rounded means strictly decrease."""
    conditions = normalize_conditions(conditions, table)
    while True:
        retained, statistics = drop_unsupported_rules(conditions, template, table, min_support)
        biases = estimate_set_bias(retained, table.columns, set_discounts)
        rules = build_regression_list(
            template, retained, table, _shrink_means(statistics, biases, table)
        )
        rising = np.flatnonzero(np.diff(rules.estimates_by_rule[:, 0]) >= 0)
        if not template.falling or not len(rising):
            return rules
        # Of two rules that tie or are out of order, drop the lighter, but never the ELSE.
        conditions, first = retained[:-1], int(rising[0])
        del conditions[
            min(first + int(statistics[first + 1, 0] < statistics[first, 0]), len(conditions) - 1)
        ]


def _shrink_means(statistics: Floats, biases: Floats, table: Table) -> Floats | None:
    """Return the rules' means minus the selection bias of large sets; None if there is no bias."""
    if not biases.any():
        return None
    shrinker = SetShrinker(
        compute_class_sample_sizes(table).effective_fraction, find_centred_bounds(table)
    )
    sums = RegressionStatistics(statistics[:, :-1])
    shrunk = RegressionStatistics(shrinker.shrink_list(statistics[:, :-1], biases))
    is_material = np.abs(shrunk.mean - sums.mean) > _MIN_SHIFT * np.sqrt(sums.variance)
    return table.target.centre + np.where(is_material, shrunk.mean, sums.mean)
