"""Review a rule: which rules shadow it, and the effect of deleting it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Ints, sum_by_index
from ...data.condition import Condition, merge_conditions
from ...rules.matcher import FirstRuleMatcher
from ..baseline_comparison import PairedComparator
from ..scoring.predictions import MatchedRows

MAX_REVIEWED_RULES = 300  # each rule's rows are matched again against all other rules
_REVIEWED_METRICS = ("accuracy", "recall", "cost", "mae")


class RuleReview(NamedTuple):
    rule: int
    """The 1-based rule number, as in `shadowed_by`."""
    fires: bool
    """Whether any row reaches the rule."""
    shadowed_by: tuple[int, ...] = ()
    """If it never fires: the earlier rules that take all the rows that match it."""
    on_any_data: bool = False
    """Whether it can never fire, because its conditions conflict or imply an earlier rule's."""
    changed_rows: float = 0.0
    """The number of rows whose prediction would change without it."""
    effects: dict[str, float] = {}
    """The change in `accuracy`, `recall`, `cost` or `mae` if it were deleted."""


def compute_metric_weights(matched: MatchedRows, comparator: PairedComparator) -> dict[str, float]:
    """Return, for each reviewed metric, the total weight of the rows that it averages over."""
    samples = comparator.compare_matches(matched, matched).differences
    weights = {name: sample.ungrouped.weight for name, sample in samples.items()}
    return {name: weights[name] for name in _REVIEWED_METRICS if weights.get(name)}


def review_deletion(
    matched: MatchedRows,
    index: int,
    rule_rows: Ints,
    comparator: PairedComparator,
    weights: dict[str, float],
) -> RuleReview:
    """Measure the effect of deleting rule `index`, on each metric in `weights`.

    `rule_rows` are the rows that reach it; no other row can be affected.
    """
    rules, block = matched.rules, matched.block[rule_rows]
    reduced = replace(rules, rules=rules.rules[:index] + rules.rules[index + 1 :], tree=None)
    design = matched.design.select_rows(rule_rows, np.ones(1))
    pair = [
        MatchedRows(model, model.transformed_matcher.match(block.cells, len(block)), block, design)
        for model in (rules, reduced)
    ]
    before, after = (comparator.predict_outputs(side.rules, side.matches) for side in pair)
    differences = comparator.compare_matches(*pair).differences if weights else {}
    effects = {name: differences[name].ungrouped.total / weights[name] for name in weights}
    return RuleReview(
        index + 1, True, changed_rows=float(block.repeats[before != after].sum()), effects=effects
    )


def find_shadowing_rules(
    matched: MatchedRows, index: int, row: Ints, rule: Ints
) -> tuple[tuple[int, ...], bool]:
    """Return `shadowed_by` and `on_any_data` for rule `index` of a first-match list.

    `row` and `rule` are the entries of the matches.
    """
    rules, _, block, _ = matched
    conditions = rules.rules[index].conditions
    for number, earlier in enumerate(rules.rules[:index], 1):
        if _is_subsumed(conditions, earlier.conditions):
            return (number,), True
    isolated_matches = FirstRuleMatcher([conditions, ()], rules.tested, exclusive=False).match(
        block.cells, len(block)
    )
    entry_rows, entry_rules, probability = isolated_matches.list_entries()
    is_matched = (
        sum_by_index(entry_rows, probability * (entry_rules == 0), len(block)) * block.repeats > 0
    )
    return tuple((np.unique(rule[is_matched[row] & (rule < index)]) + 1).tolist()), False


def _is_subsumed(
    conditions: tuple[Condition, ...], other_conditions: tuple[Condition, ...]
) -> bool:
    """Return whether `conditions` imply `other_conditions`."""

    def to_canonical(conjunction: tuple[Condition, ...]) -> set[Condition]:
        return {
            condition._replace(values=tuple(sorted(condition.values)))
            for condition in merge_conditions(conjunction)
        }

    return to_canonical((*conditions, *other_conditions)) == to_canonical(conditions)
