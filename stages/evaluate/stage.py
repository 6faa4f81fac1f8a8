"""The `evaluate` stage's options, fold planning and refit loop."""

import itertools
import re
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from ...model import Block, RulemillError, RuleSet, Table
from ...model.core.errors import format_choices_hint, format_count, quote_text
from ...model.core.options import make_option_error
from ...model.core.partitions import LocalPartitions
from ...model.core.threads import map_parallel
from ...model.data.column import ColumnOptions
from ...model.evaluation.baseline_comparison import PairedStatistics
from ...model.evaluation.scoring.predictions import MatchedRows
from ...model.evaluation.scoring.scorer import Scorer
from ...model.metadata.evaluation import BaseEvaluation, ValidationMethod
from ...model.metadata.metric import BaseMetric
from ...model.serialization.rule_loader import is_rule_text
from ...pipeline import Context, Stage
from ...pipeline.log_buffer import RESULT_LOG_EXTRA
from ...pipeline.registry import MetricOption
from ...pipeline.stage import log
from ..validation import folds
from ..validation.by_time import compute_period_metrics, create_time_holdout
from ..validation.fold_results import FoldResult, build_evaluation, create_scorer, score_fold
from ..validation.folds import FoldSplit
from ..validation.group_folds import GroupSplitter
from .baseline_comparison import BaselineRules, load_baseline_rules

DEFAULT_FOLD_COUNT = 5
DEFAULT_HOLDOUT = 0.2
# Above this, a 20% holdout estimates accuracy within a percentage point, with one refit instead of
# five.
LARGE_TABLE_ROWS = 50_000
_PROGRESS_INTERVAL_SECONDS = 5


class SplitPlan(NamedTuple):
    method: ValidationMethod
    splits: list[FoldSplit]


class Evaluate(Stage):
    """Measure the recipe on rows that it has not seen. The rules pass on as they are."""

    name = "evaluate"
    takes = RuleSet
    gives = RuleSet
    learns = False
    non_path_options = ("by_time",)

    folds: int | str | None = Field(
        None,
        description=f"How many, or a file of each row's fold. {DEFAULT_FOLD_COUNT} for up "
        f"to {LARGE_TABLE_ROWS:,} rows.",
    )
    holdout: float | None = Field(
        None,
        gt=0,
        lt=1,
        description=f"A share of rows to test on. {DEFAULT_HOLDOUT} for larger tables.",
    )
    test: str | None = Field(None, description="A file of other rows to test the rules on.")
    by_time: str | None = Field(
        None,
        description="A column of dates or numbers: test on the latest rows, a `holdout` of them.",
    )
    repeats: int = Field(1, ge=1, description="How many times to draw the folds or the holdout.")
    seed: int = Field(0, ge=0, description="Decides which rows are held out.")
    against: str | None = Field(
        None,
        description="Rules in use, to compare on the same rows: a file, a model or their text.",
    )
    metrics: list[MetricOption] = Field([], description="A list of further metrics to report.")

    @field_validator("folds", mode="before")
    @classmethod
    def _parse_folds(cls, value: Any) -> Any:
        if value is None or not re.fullmatch(r"[-+]?[0-9]*\.?[0-9]*|True|False", str(value)):
            return str(value) if isinstance(value, Path) else value
        if not str(value).isdecimal() or int(value) < 2:
            raise make_option_error(
                f"it must be an integer of at least 2 or a file of fold numbers, not {value}"
            )
        return int(value)

    @model_validator(mode="after")
    def _check_single_method(self) -> Self:
        provided = [
            name for name in ("folds", "holdout", "test") if getattr(self, name) is not None
        ]
        if len(provided) > 1:
            raise make_option_error(
                f"give `{provided[0]}` or `{provided[1]}`, not both", provided[1]
            )
        if self.by_time and (self.folds or self.test or self.repeats > 1):
            raise make_option_error(
                "a split by time is a single holdout, so it takes no `folds`, `test` or `repeats`",
                "by_time",
            )
        if self.repeats > 1 and (self.test or isinstance(self.folds, str)):
            raise make_option_error(
                f"it must be 1 when a file defines the held-out rows, not {self.repeats}", "repeats"
            )
        return self

    @field_validator("metrics")
    @classmethod
    def _check_distinct_metrics(cls, metrics: list[BaseMetric]) -> list[BaseMetric]:
        if len({metric.name for metric in metrics}) < len(metrics):
            raise make_option_error("it should name each metric once")
        return metrics

    def reads(self) -> list[str]:
        candidates = self.folds, self.test, *self.get_rule_inputs()
        return [name for name in candidates if isinstance(name, str)]

    def get_rule_inputs(self) -> list[str]:
        return [self.against] if self.against and not is_rule_text(self.against) else []

    def needs_columns(self, context: Context) -> Mapping[str, ColumnOptions]:
        time_columns = {self.by_time: ColumnOptions()} if self.by_time else {}
        return time_columns | (
            load_baseline_rules(self.against, context).infer_column_options()
            if self.against
            else {}
        )

    def get_excluded_columns(self) -> Mapping[str, str]:
        return {self.by_time: "it is the time column of `by_time`"} if self.by_time else {}

    def requires_classes(self, context: Context) -> bool:
        return super().requires_classes(context) or (
            self.against is not None and load_baseline_rules(self.against, context).predicts_classes
        )

    def check_target(self, target: ColumnOptions) -> str | None:
        return find_metric_error(self.metrics, target)

    def get_positive_class_options(self) -> list[str]:
        return [metric.name for metric in self.metrics if metric.needs_positive]

    def run(self, value: RuleSet, context: Context) -> RuleSet:
        baseline = BaselineRules(self.against, value, context) if self.against else None
        scorer = create_scorer(value, context.trail.source_table, self.metrics)
        for metric in self.metrics:
            if requirement := scorer.find_missing_requirement(metric):
                raise context.error(f"`{metric.name}` needs {requirement}", "metrics")
        evaluate = self._evaluate_refits if self.test is None else self._evaluate_test_file
        if note := evaluate(value, scorer, baseline, context):
            context.note("evaluation", note.to_json_data())
            formatter = value.task.get_evaluation_factory().create_formatter(note, value)
            log.info("%s", formatter.format_text(), extra=RESULT_LOG_EXTRA)
        else:
            unit = get_unit_name(context.trail.source_table)
            context.notice(
                f"One {unit} is too few to test the rules on a {unit} that they have not seen."
            )
        return value

    def _evaluate_test_file(
        self, rules: RuleSet, scorer: Scorer[Any], baseline: BaselineRules | None, context: Context
    ) -> BaseEvaluation:
        source, path = context.trail.source_table, context.input(self.test or "")
        load: Any = context.trail.steps[0].stage
        if not hasattr(load, "read_like"):
            raise context.error(f"the stage {load.name} cannot read a test file", "test")
        if any(
            path.samefile(training_path)
            for training_path in map(context.input, load.reads())
            if training_path.exists()
        ):
            raise context.error("it is the training file. Use `folds` or `holdout`.", "test")
        block: Block = load.read_like(path, source)
        if not len(block):
            raise context.error(f"{path} has no row to test on", "test")
        try:
            scorer = scorer.adapt_to_test_file(rules, block)
        except RulemillError as error:
            raise context.error(f"{path}: {error}", "test") from None
        if block.group is not None and any(source.blocks.map(Block.has_any_group, block.group)):
            context.notice(
                f"{path.name} has rows of groups that the rules were learned from, "
                "so they may do less well on new groups than this test says."
            )
        matched = MatchedRows.from_block(block, rules)
        result = FoldResult.from_rules(scorer.score_matches(matched), rules)
        note = build_evaluation(
            scorer, ValidationMethod(method="test", file=path.name), [result], source
        )
        if baseline:
            paired = baseline.compare_rows(
                rules, source, LocalPartitions(block), *sorted(block.target.count_values())
            )
            note = note.replace(against=baseline.build_note([paired], 1))
        return note.replace(rules=scorer.compute_rule_results(matched)[: result.rule_count])

    def plan_splits(self, context: Context) -> SplitPlan | None:
        """Return None if there are too few rows or groups to hold any out."""
        if isinstance(self.folds, str):
            return self._plan_folds_from_file(context.input(self.folds), context)
        return self._plan_random_folds(context)

    def _evaluate_refits(
        self, rules: RuleSet, scorer: Scorer[Any], baseline: BaselineRules | None, context: Context
    ) -> BaseEvaluation | None:
        plan = (
            self._plan_time_holdout(rules, scorer, context)
            if self.by_time
            else self.plan_splits(context)
        )
        if plan is None:
            return None
        source, (method, splits) = context.trail.source_table, plan
        sources, progress = context.trail.source_tables, _ProgressLogger(len(splits))

        def refit_split(split: FoldSplit) -> tuple[RuleSet, Table]:
            """Return the rules and the loaded table that they apply to, which a join may choose."""
            refitted, lineage = context.trail.rerun(folds.build_training_table(source, split))
            progress.record_fold()
            return refitted, sources[lineage.steps[0].id]

        job_count = choose_job_count(source, context)
        refits = map_parallel(refit_split, splits, job_count)
        scorer = scorer.extend_outcomes([refitted for refitted, _ in refits])

        def score_split(index: int) -> tuple[FoldResult, PairedStatistics | None]:
            (refitted, refit_source), (assignment, fold) = refits[index], splits[index]
            if refit_source is not source and isinstance(assignment, folds.GroupFolds):
                assignment = assignment.to_explicit_folds(source)
            final_rules = rules if refit_source is source else None
            result = score_fold(scorer, refitted, refit_source, (assignment, fold), final_rules)
            if baseline is None:
                return result, None
            held_out = refit_source.blocks.map_partitions(assignment.select_rows, fold, True)
            return result, baseline.compare_rows(refitted, refit_source, held_out)

        results, pairs = zip(*map_parallel(score_split, range(len(splits)), job_count), strict=True)
        note = build_evaluation(scorer, method, results, source)
        return note.replace(against=baseline.build_note(pairs, self.repeats)) if baseline else note

    def _plan_time_holdout(
        self, rules: RuleSet, scorer: Scorer[Any], context: Context
    ) -> SplitPlan:
        source, name = context.trail.source_table, self.by_time or ""
        columns = {column.name: column for column in (*source.columns, *source.carried)}
        if name not in columns:
            known = [*columns, *(note.left_out if (note := source.data_note) else ())]
            raise context.error(
                f"there is no column {quote_text(name)}. {format_choices_hint(name, known)}",
                "by_time",
            )
        column, fraction = columns[name], self.holdout or DEFAULT_HOLDOUT
        if column.kind not in ("date", "number"):
            reason = (
                f"{quote_text(name)} is of kind {column.kind}. For dates, give it the kind `date`."
            )
            raise context.error(reason, "by_time")
        if (holdout := create_time_holdout(source, column, fraction)) is None:
            raise context.error(f"{quote_text(name)} has fewer than two distinct times", "by_time")
        if missing_count := source.missing[name]:
            context.notice(
                f"The test out of time leaves out {format_count(missing_count, 'row')} "
                f"with no {quote_text(name)}."
            )
        by_time = compute_period_metrics(scorer, rules, source, column, holdout)
        return SplitPlan(
            ValidationMethod(method="holdout", holdout=fraction, by_time=by_time), [(holdout, 0)]
        )

    def _plan_folds_from_file(self, path: Path, context: Context) -> SplitPlan | None:
        source = context.trail.source_table
        try:
            assignment = folds.ExplicitFolds(folds.read_folds(path, source, not context.refitting))
        except RulemillError as error:
            raise context.error(str(error), "folds") from None
        splits: list[FoldSplit] = [
            (assignment, fold)
            for fold in sorted(set().union(*source.blocks.map(assignment.collect_folds)))
        ]
        if len(splits) < 2 and context.refitting:  # the file's other folds are held out
            return self.model_copy(update={"folds": None}).plan_splits(context)
        if len(splits) < 2:
            raise context.error(f"{path} puts every row in one fold", "folds")
        by_group = source.grouped and not assignment.has_split_group(source)
        if source.grouped and not by_group:
            context.notice(
                f"{path.name} puts rows of one group into different folds, so the rules may do "
                "less well on new groups than these folds say. Without the file, each group stays "
                "whole."
            )
        return SplitPlan(
            ValidationMethod(
                method="cross-validation", folds=len(splits), file=path.name, by_group=by_group
            ),
            splits,
        )

    def _plan_random_folds(self, context: Context) -> SplitPlan | None:
        source = context.trail.source_table
        groups = GroupSplitter(source) if source.grouped else None
        unit_count = int(sum(source.blocks.map(_sum_units))) if groups is None else len(groups)
        if unit_count < 2:
            return None
        if self.holdout or (source.stored_row_count > LARGE_TABLE_ROWS and not self.folds):
            fraction = min(max(self.holdout or DEFAULT_HOLDOUT, 1 / unit_count), 1 - 1 / unit_count)
            method, fold_count = ValidationMethod(method="holdout", holdout=fraction), 1
            quota = partial(folds.compute_holdout_sizes, fraction)
            fractions = np.array([fraction, 1 - fraction])
        else:
            fold_count = min(int(self.folds or DEFAULT_FOLD_COUNT), unit_count)
            method = ValidationMethod(method="cross-validation", folds=fold_count)
            quota = partial(folds.compute_kfold_sizes, fold_count)
            fractions = np.full(fold_count, 1 / fold_count)
        # Nested folds need different seeds, or hashing would select the rows already held out.
        nested_seed = (round(source.rows),) if context.refitting else ()
        seeds = [(self.seed, repeat, *nested_seed) for repeat in range(self.repeats)]
        if groups is None:
            assignments = folds.draw_assignments(source, quota, seeds)
        else:
            assignments = [folds.GroupFolds(groups.assign_folds(fractions, seed)) for seed in seeds]
        return SplitPlan(
            method.replace(repeats=self.repeats, seed=self.seed, by_group=source.grouped),
            [(assignment, fold) for assignment in assignments for fold in range(fold_count)],
        )


def find_metric_error(metrics: Iterable[BaseMetric], target: ColumnOptions) -> str | None:
    """Return the reason why one of `metrics` cannot measure predictions of `target`, or None."""
    scorer_class = target.task.get_evaluation_factory().scorer_class
    return next(
        filter(None, (scorer_class.find_metric_error(metric, target.task) for metric in metrics)),
        None,
    )


def choose_job_count(source: Table, context: Context) -> int | None:
    """Return how many folds to fit in parallel. None means one per core."""
    # A large table's fit already uses every core, and two at once would double the memory.
    return context.run.jobs or (1 if source.stored_row_count > LARGE_TABLE_ROWS else None)


def get_unit_name(source: Table) -> str:
    """Return the name of the unit that is assigned to folds: `group` or `row`."""
    return "group" if source.grouped else "row"


def _sum_units(block: Block) -> float:
    return float(folds.count_units(block).sum(dtype=np.float64))


class _ProgressLogger:
    def __init__(self, fold_count: int) -> None:
        self.fold_count = fold_count
        self.counter = itertools.count(1)
        self.last_log_time = time.monotonic()

    def record_fold(self) -> None:
        done_count = next(self.counter)
        if (
            done_count < self.fold_count
            and time.monotonic() - self.last_log_time > _PROGRESS_INTERVAL_SECONDS
        ):
            self.last_log_time = time.monotonic()
            log.info("Tested %d of %d folds", done_count, self.fold_count)
