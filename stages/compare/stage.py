"""The `compare` stage's options, its selection of an input and its output files."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ...model import RuleSet
from ...model.core.errors import format_choices_hint, format_count, quote_text
from ...model.core.options import make_option_error
from ...model.data.column import ColumnOptions
from ...model.io.csv_writer import format_csv
from ...model.metadata.comparison import Comparison, MethodResult, PairedTest
from ...model.metadata.metric import BaseMetric, get_metric
from ...model.reporting import comparison
from ...model.rules.policy import TARGET_METRICS
from ...pipeline import Context, Stage
from ...pipeline.log_buffer import RESULT_LOG_EXTRA
from ...pipeline.registry import MetricOption
from ...pipeline.stage import log
from ..decide import CostsOption, TargetOption
from ..evaluate import Evaluate
from ..evaluate.stage import SplitPlan, find_metric_error, get_unit_name
from ..validation.fold_results import build_evaluation
from . import plots, tables
from .candidates import CandidateSteps, group_inputs
from .fold_files import DATA_PLACEHOLDER, REPEAT_PLACEHOLDER, write_folds
from .fold_metrics import MethodFolds
from .metric_selection import CandidateEvaluator
from .ranking import MethodRanking
from .splits import plan_shared_splits

# The columns of the tables, beside those of the metrics.
_RESERVED_NAMES = (*MethodResult.model_fields, "repeat", "fold", "rows", "sd", "se")


class Compare(Stage):
    """Score several rule sets' recipes on the same folds, tabulate them, and pass one on."""

    name = "compare"
    takes = RuleSet
    gives = RuleSet
    joins = True
    steered_by = ("costs", *TARGET_METRICS)

    folds: int | str | None = Field(
        None,
        description="How many, or a file of each row's fold, in which `{data}` is the data file's "
        "path without its ending. The default is that of `evaluate`.",
    )
    holdout: float | None = Field(None, gt=0, lt=1, description="A share of rows to test on.")
    repeats: int = Field(1, ge=1, description="How many times to draw the folds or the holdout.")
    seed: int = Field(0, ge=0, description="Decides which rows are held out.")
    metric: MetricOption | None = Field(
        None,
        description="What ranks the methods. By default: cost if they share one; recall or "
        "precision under a target; AUC with a positive class; else accuracy. "
        "For a numeric target: r2.",
    )
    choose: Literal["best", "shortest"] = Field(
        "best",
        description="The best by `metric`, or the shortest of those near it.",
    )
    within: float = Field(1, ge=0, description="For `shortest`: how near, in standard errors.")
    favour: str | None = Field(
        None,
        description="For `shortest` by the Brier score: an input that is chosen unless the best "
        "is a standard error ahead of it, or a near one is a third shorter.",
    )
    skip_unsuited: bool = Field(
        False, description="Go on without an input whose form the table cannot have."
    )
    brief: bool = Field(False, description="Say which input won and why, and print no table.")
    costs: CostsOption = None
    budget: TargetOption = None
    recall: TargetOption = None
    precision: TargetOption = None
    to: str | None = Field(
        None, min_length=1, description="A file for the table as Markdown; else standard output."
    )
    csv: str | None = Field(None, min_length=1, description="A CSV file for the table.")
    per_fold: str | None = Field(None, min_length=1, description="A CSV file of every fold.")
    tests: str | None = Field(
        None, min_length=1, description="A CSV file of the test of every pair of methods."
    )
    latex: str | None = Field(
        None, min_length=1, description="A LaTeX file for the table of data sets by methods."
    )
    plot: str | None = Field(None, description="An SVG file for the plot of size against `metric`.")
    critical_difference: str | None = Field(
        None, description="An SVG file for the diagram of mean ranks."
    )
    save_folds: str | None = Field(
        None,
        min_length=1,
        description="A file for each row's fold, as `folds` reads it. `{data}` is the data file's "
        "name without its ending, and `{repeat}` the repeat's number.",
    )

    @field_validator("folds", mode="before")
    @classmethod
    def _parse_folds(cls, value: Any) -> Any:
        return Evaluate.model_validate({"folds": value}).folds

    @field_validator("metric")
    @classmethod
    def _check_metric_name(cls, metric: BaseMetric | None) -> BaseMetric | None:
        if metric and metric.name in _RESERVED_NAMES:
            raise make_option_error(
                f"{quote_text(metric.name)} is a reserved column name in the comparison tables. "
                "Rename the metric."
            )
        return metric

    @field_validator("plot", "critical_difference")
    @classmethod
    def _check_svg_extension(cls, name: str | None) -> str | None:
        if name is not None and not name.lower().endswith(".svg"):
            raise make_option_error(
                f"the plot is SVG, so its file name must end in .svg, but is {quote_text(name)}"
            )
        return name

    @model_validator(mode="after")
    def _check_fold_options(self) -> Self:
        self._build_evaluate_stage()
        if self.save_folds and self.repeats > 1 and REPEAT_PLACEHOLDER not in self.save_folds:
            raise make_option_error(
                f"each repeat has its own folds, so put {REPEAT_PLACEHOLDER} in it", "save_folds"
            )
        return self

    def _build_evaluate_stage(self) -> Evaluate:
        names = ("folds", "holdout", "repeats", "seed")
        return Evaluate.model_validate({name: getattr(self, name) for name in names})

    def reads(self) -> list[str]:
        return [
            name for name in self._build_evaluate_stage().reads() if DATA_PLACEHOLDER not in name
        ]

    def writes(self) -> list[str]:
        names = [self.to, self.csv, self.per_fold, self.tests, self.latex]
        names += [self.plot, self.critical_difference]
        if (
            self.save_folds
            and DATA_PLACEHOLDER not in self.save_folds
            and REPEAT_PLACEHOLDER not in self.save_folds
        ):
            names.append(self.save_folds)
        return [name for name in names if name]

    def check_target(self, target: ColumnOptions) -> str | None:
        provided = (f"`{name}`" for name in self.steered_by if getattr(self, name))
        reason = find_metric_error([self.metric] if self.metric else [], target)
        return reason or next(map(target.task.find_classes_error, provided), None)

    def get_positive_class_options(self) -> list[str]:
        metric = [self.metric.name] if self.metric and self.metric.needs_positive else []
        return [*super().get_positive_class_options(), *metric]

    def skips_unsupported_inputs(self) -> bool:
        return self.skip_unsuited

    def run(self, value: dict[str, RuleSet], context: Context) -> RuleSet:
        if self.favour and self.favour not in context.step.input_ids:
            hint = format_choices_hint(self.favour, context.step.input_ids)
            raise context.error(f"{quote_text(self.favour)} is not an input. {hint}", "favour")
        selection_only = context.refitting or (self.brief and not self.writes())
        if selection_only and len(value) == 1:
            return _choose_first_input(value, "the only one that suits the table", context)
        candidates = group_inputs(context)
        # Read every fold file before the first fit, so that an invalid one fails early.
        plans = {}
        for dataset, steps in candidates.items():
            plans[dataset] = plan_shared_splits(
                self._build_evaluate_stage(), [*steps.values()], context
            )
            if plans[dataset] is None and (context.refitting or self.brief):
                return _choose_first_input(value, "as there are too few rows to test on", context)
            if plans[dataset] is None:
                units = (
                    get_unit_name(context.lineages[step].source_table) for step in steps.values()
                )
                raise context.error(f"a comparison needs more than one {min(units)}")
        evaluator, grid = CandidateEvaluator(value, self.metric, self.brief, context), []
        if not context.refitting:
            self._prepare_files(candidates, plans, context)
        for dataset, steps in candidates.items():
            if not context.refitting:
                log.info("Comparing %s on %s", format_count(len(steps), "method"), dataset)
            grid.append(evaluator.score_methods(dataset, steps, plans[dataset], not selection_only))
        method_folds = [folds for row in grid for folds in row]
        metric = self._select_defined_metric(evaluator.metric, method_folds, context)
        ranking = MethodRanking(grid, metric, evaluator.fold_metrics)
        note = ranking.build_note().replace(within=self.within, costs_differ=evaluator.costs_differ)
        if self.choose == "shortest" and len(grid) == 1:
            if ranking.standard_error is None and not (context.refitting or self.brief):
                reason = (
                    f"one fold gives `{metric.name}` no standard error. Set `folds` or `repeats`."
                )
                raise context.error(reason, "choose")
            note = ranking.choose_shortest(note, self.favour)
        chosen = context.selected_input = next(iter(candidates.values()))[note.chosen]
        if context.refitting:
            return value[chosen]
        if not selection_only:
            note = ranking.add_tests(note, context.trail.source_table.rows)
        self._write_outputs(note, method_folds, context)
        data = note.to_json_data()
        for record in (*data["results"], *data["methods"]):
            del record["seconds"]  # Timings vary, and the model file must be reproducible.
        context.note("comparison", data)
        folds = grid[0][ranking.names.index(note.chosen)]
        evaluation = build_evaluation(
            folds.scorer, folds.validation, folds.results, context.trail.source_table
        )
        context.note("evaluation", evaluation.to_json_data())
        return value[chosen]

    def _prepare_files(
        self, candidates: CandidateSteps, plans: dict[str, SplitPlan], context: Context
    ) -> None:
        """Before any fit, write the fold files, and raise if the diagram cannot be drawn."""
        if self.critical_difference and min(len(candidates), *map(len, candidates.values())) < 2:
            reason = "the diagram needs at least two data sets and two methods"
            raise context.error(reason, "critical_difference")
        if self.save_folds:
            splits_by_dataset = {
                dataset: (
                    context.lineages[next(iter(steps.values()))].source_table,
                    plans[dataset].splits,
                )
                for dataset, steps in candidates.items()
            }
            write_folds(self.save_folds, splits_by_dataset, context)

    def _select_defined_metric(
        self, metric: BaseMetric, method_folds: list[MethodFolds], context: Context
    ) -> BaseMetric:
        """Return `metric` if it is defined on every data set.

        Otherwise raise, or return the scorer's fallback if an input must be chosen regardless.
        """
        for folds in (folds for folds in method_folds if folds.summary[metric.name] is None):
            if context.refitting or (self.brief and not self.metric):
                return get_metric(folds.scorer.fallback_metric)
            requirement = (
                "a selected row"
                if metric in folds.scorer.extra_metrics
                else folds.scorer.fold_requirement
            )
            dataset = quote_text(folds.labels["dataset"])
            raise context.error(
                f"no fold of {dataset} holds {requirement}, as `{metric.name}` needs", "metric"
            )
        return metric

    def _write_outputs(
        self, compared: Comparison, method_folds: list[MethodFolds], context: Context
    ) -> None:
        if self.choose == "shortest" and compared.choose == "rank":
            context.notice(
                "`choose: shortest` is for one data set. Across several, the best mean rank wins."
            )
        if self.to or not self.brief:
            context.write(self.to, tables.format_markdown(compared))
        if self.latex:
            context.write(self.latex, tables.format_latex(compared))
        if self.plot:
            context.write(self.plot, plots.render_size_plot(compared))
        if self.critical_difference and compared.friedman:
            diagram = plots.render_critical_difference(compared, compared.friedman)
            context.write(self.critical_difference, diagram)
        if self.brief and compared.choose != "rank":
            log.info("%s", comparison.format_choice(compared), extra=RESULT_LOG_EXTRA)
        elif self.to or self.brief:
            log.info("%s", comparison.format_verdict(compared), extra=RESULT_LOG_EXTRA)
        results = [result.to_json_data() for result in compared.results]
        by_fold = [record for folds in method_folds for record in folds.records]
        for path, records, header in (
            (self.csv, results, results[0]),
            (self.per_fold, by_fold, by_fold[0]),
            (self.tests, list(map(dict, compared.tests)), list(PairedTest.model_fields)),
        ):
            if path:
                context.write(path, format_csv([header, *(record.values() for record in records)]))


def _choose_first_input(inputs: dict[str, RuleSet], reason: str, context: Context) -> RuleSet:
    """Return the first input when no comparison is possible, and log the `reason`."""
    name = next(iter(inputs))
    if not context.refitting and len(context.step.input_ids) > 1:
        log.info("Chose %s, %s.", quote_text(name), reason, extra=RESULT_LOG_EXTRA)
    return inputs[name]
