"""Find which of the final rules recur when the recipe is refitted on other rows."""

import numpy as np

from ..core.arrays import Flags, Floats, Ints, is_at_least, sum_by_index
from ..data.standard_errors import KeyedTotals
from ..data.table import Block, Table
from ..rules.additive_matcher import AdditiveMatches
from ..rules.base_rule_set import BaseRuleSet, Rule
from ..rules.matcher import Matches

# The minimum Jaccard index of the rows of two matching rules. It lets a threshold move slightly,
# but a rule that covers only half of another's rows is a different rule.
_MIN_JACCARD = 0.6
_CHUNK_ROWS = 1 << 13  # rows unpacked at a time, to fit the CPU cache


def find_recurring_rules(rules: BaseRuleSet, refitted: BaseRuleSet, source: Table) -> Flags:
    """Return, for each printed rule, whether `refitted` has a matching rule."""
    if rules.form.key != refitted.form.key:
        return np.zeros(len(rules.form.create_formatter(rules).visible_rules), bool)
    return rules.form.find_recurring_rules(rules, refitted, source)


def match_list_rules(rules: BaseRuleSet, refitted: BaseRuleSet, source: Table) -> Flags:
    pairs, [intersection] = source.blocks.map_reduce(
        KeyedTotals.merge_totals, _sum_rule_overlaps, rules, refitted
    )
    indices, refit_indices = np.divmod(pairs, len(refitted))
    union = (
        sum_by_index(indices, intersection, 0)[indices]
        + sum_by_index(refit_indices, intersection, 0)[refit_indices]
        - intersection
    )
    is_similar = is_at_least(intersection / union, _MIN_JACCARD)
    recurs = np.zeros(len(rules), bool)
    scorer_class = rules.task.get_evaluation_factory().scorer_class
    results, refit_results = map(scorer_class.list_rule_outcomes, (rules, refitted))
    for index, refit_index in zip(
        indices[is_similar].tolist(), refit_indices[is_similar].tolist(), strict=True
    ):
        # In a list, a rule also depends on the columns that earlier rules test.
        deciding = refitted.rules[refit_index if refitted.tree is not None else 0 : refit_index + 1]
        same_columns = _get_columns(rules.rules[index]) <= _get_columns(*deciding)
        recurs[index] = same_columns and results[index] == refit_results[refit_index]
    return recurs


def _get_columns(*rules: Rule) -> set[str]:
    return {condition.column for rule in rules for condition in rule.conditions}


def _sum_rule_overlaps(block: Block, rules: BaseRuleSet, refitted: BaseRuleSet) -> KeyedTotals:
    """Return the weight shared by each pair of rules; a probabilistic row uses its likeliest."""
    matches, refit_matches = (
        model.matcher.match(block.cells, len(block)) for model in (rules, refitted)
    )
    assert isinstance(matches, Matches) and isinstance(refit_matches, Matches)
    return KeyedTotals.from_terms(
        matches.rule.astype(np.int64) * len(refitted) + refit_matches.rule, block.mass
    )


def match_additive_rules(rules: BaseRuleSet, refitted: BaseRuleSet, source: Table) -> Flags:
    """Match two additive rules if they agree on both the higher-scoring rows and the other rows.

    Rules that each hold for most rows overlap by chance, so both sides must agree. A rule also
    matches its negation with the opposite sign.
    """
    both = np.sum(source.blocks.map(_sum_joint_coverage, rules, refitted), axis=0)
    # The last rule holds for every row, so its row and column are the marginal weights.
    only_final, only_refit = both[:, -1:] - both, both[-1:] - both
    neither = both[-1, -1] - both - only_final - only_refit
    signs = np.outer(
        *(np.sign([rule.points for rule in model.rules]) for model in (rules, refitted))
    )
    contingency = np.array([[both, neither], [only_final, only_refit]])
    agree, differ = np.where(signs > 0, contingency, contingency[::-1])
    min_agreement = agree.min(axis=0)
    is_similar = (min_agreement > 0) & is_at_least(
        min_agreement, _MIN_JACCARD * (min_agreement + differ.sum(axis=0))
    )
    refit_columns = [_get_columns(rule) for rule in refitted.rules]
    is_similar &= [[_get_columns(rule) <= other for other in refit_columns] for rule in rules.rules]
    return (is_similar & (signs != 0))[:-1, :-1].any(axis=1)


def _sum_joint_coverage(block: Block, rules: BaseRuleSet, refitted: BaseRuleSet) -> Floats:
    """Return (rules, refitted rules): the weight of the rows for which both rules hold."""
    joint = np.zeros((len(rules), len(refitted)))
    bits, refit_bits = _compute_match_bits(block, rules), _compute_match_bits(block, refitted)
    for start in range(0, len(block), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        holds = np.unpackbits(bits[rows], 1, len(rules), "little")
        refit_holds = np.unpackbits(refit_bits[rows], 1, len(refitted), "little")
        joint += holds.T @ (refit_holds * block.mass[rows, None])
    return joint


def _compute_match_bits(block: Block, rules: BaseRuleSet) -> Ints:
    """Return each row's bitset of the rules that hold with a probability of at least 0.5."""
    matches = rules.matcher.match(block.cells, len(block))
    assert isinstance(matches, AdditiveMatches)
    matches.matched_bits[matches.uncertain] = np.packbits(
        is_at_least(matches.probabilities, 0.5), 1, "little"
    )
    return matches.matched_bits
