"""The report sections on the tree: its outline, and the column scores at its top splits."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ....model import RuleSet
from ....model.core.errors import format_count, format_weight
from ....model.core.formatting import format_target_value
from ....model.data.column import Column
from ....model.data.condition import Condition
from ....model.metadata import ColumnScoreRecord, SplitRecord, SplitsNote
from ....model.reporting.palette import create_palette
from ....model.syntax.conditions import format_clauses
from ....model.syntax.tree import format_class_weights, format_rule_tree, register_model_sets
from ....model.syntax.value_sets import SetRegistry
from ....plugins import entropy
from .blocks import (
    Caption,
    Collapsible,
    Heading,
    Listing,
    ReportBlock,
    TextTable,
    collapse_if,
    tabulate_sets,
)

_SCORE_DIGITS = 5  # for regression; comparable to the four decimals of a classification score
_MAX_EXPANDED_SCORES = 40  # more rows of scores are collapsed


def build_tree_outline(rules: RuleSet) -> Iterator[ReportBlock]:
    if rules.closes_tree:
        statistics = create_palette(rules).node_statistics_phrase
        caption = Caption(f"Each line gives a branch's test and {statistics}.")
        yield Collapsible(
            "The tree as text", [caption, Listing(format_rule_tree(rules, with_sets=False))]
        )


def _has_substituted_decisions(rules: RuleSet) -> bool:
    """Return whether the grower scored sets of classes."""
    note = rules.typed_notes.contradictions
    return bool(note and note.policy == "substitute" and (note.groups or rules.target.uncertain))


def _has_distinct_ranks(records: Sequence[ColumnScoreRecord]) -> bool:
    return any(record.rank not in (None, record.score) for record in records)


def build_splits_section(rules: RuleSet) -> Iterator[ReportBlock]:
    note = rules.typed_notes.splits
    if not note or not note.nodes or not rules.form.selects_tree_paths:
        return
    is_condensed = rules.typed_notes.condensed is not None
    is_replaced = is_condensed or rules.tree is None
    if is_replaced:
        qualifier = "before condensing" if is_condensed else "that was grown first"
        yield f"These scores describe the tree {qualifier}, not the rules above."
    is_large = sum(len(node.columns) for node in note.nodes) > _MAX_EXPANDED_SCORES
    title = f"Every column's score at {format_count(len(note.nodes), 'split')}"
    sets = register_model_sets(rules)
    defined_count = len(sets.get_sets())
    columns = {column.name: column for column in rules.columns}
    scores = list(_build_score_tables(note, _has_substituted_decisions(rules), columns, sets))
    definitions = tabulate_sets(sets.get_sets()[defined_count:])
    yield from collapse_if(is_replaced or is_large, title, *scores, *definitions)


def _format_path(node: SplitRecord, columns: Mapping[str, Column], sets: SetRegistry) -> str:
    """Return the conditions that lead to `node`, with each large set referred to by name."""
    named_clauses = {}
    for c in node.set_conditions:
        condition = Condition(c.column, c.op, values=tuple(c.values), or_missing=c.or_missing)
        [inline] = format_clauses([condition], columns)
        if inline in node.path:
            [named_clauses[inline]] = format_clauses([condition], columns, sets)
    return " AND ".join(named_clauses.get(clause, clause) for clause in node.path) or "Root"


def _build_score_tables(
    note: SplitsNote, is_substituted: bool, columns: Mapping[str, Column], sets: SetRegistry
) -> Iterator[ReportBlock]:
    yield (
        f"How each column's best split scored under {note.criterion} while the tree grew, "
        "before any pruning. The highest wins, and the earlier column wins a tie."
    )
    if any(_has_distinct_ranks(node.columns) for node in note.nodes):
        yield "The score picks each column's split; the columns then compete on the final score."
    if is_substituted:
        yield (
            "The scores count each set of conflicting classes as a decision of its own, so they do "
            "not follow from the class weights alone."
        )
    for node in note.nodes:
        yield Heading(_format_path(node, columns, sets))
        yield _format_node_statistics(node, is_substituted)
        records = node.columns
        score_count = 2 if _has_distinct_ranks(records) else 1
        yield TextTable(
            ["Column", *["Score", "Final score"][:score_count], "Outcome"],
            [
                [record.column + (f": {record.tag}" if record.tag else "")]
                + [
                    _format_score(score, node)
                    for score in (record.score, record.rank)[:score_count]
                ]
                + [_OUTCOME_DESCRIPTIONS.get(record.outcome, record.outcome)]
                for record in records
            ],
            "l" + "r" * score_count + "l",
        )


def _format_score(score: float | None, node: SplitRecord) -> str:
    if score is None:
        return ""
    # A regression score is in the target's unit, so it may have any magnitude.
    return (
        f"{score:.4f}"
        if node.variance is None
        else format_target_value(score, digits=_SCORE_DIGITS)
    )


def _format_node_statistics(node: SplitRecord, is_substituted: bool) -> str:
    """Format the statistics from which a reader can recompute the scores of `node`."""
    if node.variance is not None:
        mean = format_target_value(node.mean, math.sqrt(node.variance))
        variance = format_target_value(node.variance, digits=_SCORE_DIGITS)
        return f"Weight {format_weight(node.weight or 0)}; mean {mean}; variance {variance}."
    weights = f"Weight by class ({format_class_weights(node.counts)})"
    bits = entropy(np.array(list(node.counts.values())))
    return f"{weights}." if is_substituted else f"{weights}; entropy {bits:.4f} bits."


_OUTCOME_DESCRIPTIONS = {
    "tied": "ties with the chosen column",
    "one value": "has one value here, so cannot split",
    "no split": "has no split that is allowed",
    "refused": "refused by the criterion",
}
