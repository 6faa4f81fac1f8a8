"""Score the rules of each fold, and combine the folds' results into an evaluation."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...model import Block, RuleSet, Table
from ...model.core.arrays import Flags
from ...model.evaluation.recurrence import find_recurring_rules
from ...model.evaluation.scoring.scorer import Score, Scorer
from ...model.metadata.evaluation import BaseEvaluation, Recurrence, ValidationMethod
from ...model.metadata.metric import BaseMetric
from ...model.syntax.printer import create_rule_formatter
from .folds import FoldSplit


class FoldResult(NamedTuple):
    """One fit's score on its held-out rows, and its size."""

    score: Score
    rule_count: int
    condition_count: int
    recurring: Flags | None = None
    """For a refit: whether each rule of the final model recurred in it."""

    @staticmethod
    def from_rules(score: Score, rules: RuleSet, recurring: Flags | None = None) -> "FoldResult":
        rule_count = len(create_rule_formatter(rules).visible_rules)
        return FoldResult(score, rule_count, rules.condition_count, recurring)


def create_scorer(rules: RuleSet, source: Table, metrics: Sequence[BaseMetric]) -> Scorer[Any]:
    """Return a scorer for `rules`, which were learned from `source`, and for their refits."""
    return rules.task.get_evaluation_factory().scorer_class.from_table(
        rules, source, tuple(metrics)
    )


def score_fold(
    scorer: Scorer[Any],
    refitted: RuleSet,
    source: Table,
    split: FoldSplit,
    final_rules: RuleSet | None,
) -> FoldResult:
    """Score `refitted` on the held-out fold of `split`. Find which `final_rules` recur in it."""
    scorer = scorer.refit_baseline(source.blocks, partial(_select_training_targets, split))
    held_out = source.blocks.map_partitions(split[0].select_rows, split[1], True)
    recurring = None if final_rules is None else find_recurring_rules(final_rules, refitted, source)
    return FoldResult.from_rules(scorer.score_rows(refitted, held_out), refitted, recurring)


def _select_training_targets(split: FoldSplit, block: Block) -> Block:
    assignment, fold = split
    return assignment.select_rows(block.select_columns(assignment.required_columns), fold, False)


def pool_scores(results: Sequence[FoldResult], method: ValidationMethod) -> Score:
    return results[0].score.pool_folds([result.score for result in results], method.repeat_count)


def build_evaluation(
    scorer: Scorer[Any], method: ValidationMethod, results: Sequence[FoldResult], source: Table
) -> BaseEvaluation:
    score = pool_scores(results, method)
    found = [result.recurring for result in results if result.recurring is not None]
    common = BaseEvaluation(
        **dict(method),
        weighted=source.weighted,
        rows=score.row_count,
        effective_rows=score.effective_size,
        metrics=[metric.compute_result(score) for metric in scorer.extra_metrics],
        mean_rules=sum(result.rule_count for result in results) / len(results),
        mean_conditions=sum(result.condition_count for result in results) / len(results),
        recurrence=Recurrence(refits=len(found), found=np.sum(found, axis=0).tolist())
        if found
        else None,
    )
    return scorer.build_evaluation(common, score)
