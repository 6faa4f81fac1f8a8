"""Record an additive regression's prediction distribution, which its rule counts do not give."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Floats
from ..core.partitions import Partitions
from ..data.formulas.derived_columns import add_derived_columns
from ..data.table import Block, Table
from ..rules.base_rule_set import BaseRuleSet, R
from ..statistics.quantiles import GroupedValues, compute_quantiles

NOTE_KEY = "score_distribution"
# The deciles, as is usual in monitoring, and the tails, where thresholds for rare flags lie.
_QUANTILES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_FRACTION_DIGITS = 10  # so that the model file does not depend on summation order


def record_score_distribution(rules: R, table: Table) -> R:
    """Return `rules` with the note `score_distribution` for `table`, if their form needs one."""
    notes = {key: note for key, note in rules.notes.items() if key != NOTE_KEY}
    if not rules.form.is_discrete:
        table = add_derived_columns(table, rules.needed_transforms, rules.columns)
        thresholds, fractions = summarize_scores(table.blocks.map_partitions(_predict_block, rules))
        fractions_above = fractions.round(_FRACTION_DIGITS).tolist()
        notes[NOTE_KEY] = {"thresholds": thresholds.tolist(), "shares_above": fractions_above}
    return rules if notes == rules.notes else replace(rules, notes=notes)


def summarize_scores(scores: Partitions[GroupedValues]) -> tuple[Floats, Floats]:
    """Return the distinct quantiles below the maximum score, and the weight fraction above each."""
    scores = scores.persist()
    thresholds = np.unique(compute_quantiles(scores, 1, _QUANTILES))
    total, *weights = np.sum(scores.map(_sum_weights_above, [-np.inf, *thresholds]), axis=0)
    fractions = np.array(weights) / total
    return thresholds[fractions > 0], fractions[fractions > 0]


def _predict_block(block: Block, rules: BaseRuleSet) -> GroupedValues:
    predictions = rules.compute_estimates(rules.transformed_matcher.match(block.cells, len(block)))[
        :, 0
    ]
    return GroupedValues(np.zeros(len(block), np.intp), predictions, block.mass)


def _sum_weights_above(scores: GroupedValues, thresholds: list[float]) -> list[float]:
    return [float(scores.weight.sum(where=scores.value > threshold)) for threshold in thresholds]
