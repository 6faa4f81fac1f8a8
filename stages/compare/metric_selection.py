"""Select the metric for a comparison, and score its inputs on each fold."""

import time
from dataclasses import replace

from ...model import RuleSet
from ...model.core.threads import map_parallel
from ...model.data.target import find_affirmative_label
from ...model.metadata.metric import BaseMetric, get_metric
from ...model.rules.policy import Policy
from ...pipeline import Context
from ...pipeline.lineage import StepResult
from ..decide import apply_policy, resolve_cost_policy, resolve_target_option
from ..evaluate.stage import SplitPlan, choose_job_count
from ..validation.fold_results import FoldResult, create_scorer, score_fold
from ..validation.folds import FoldSplit, build_training_table
from .fold_metrics import FoldRecord, MethodFolds, build_fold_record

# A target fixes one side of a trade-off, so the methods are ranked by the other side.
_METRIC_BY_TARGET = {"budget": "recall", "recall": "precision", "precision": "recall"}


class CandidateEvaluator:
    def __init__(
        self,
        inputs: dict[str, RuleSet],
        requested: BaseMetric | None,
        brief: bool,
        context: Context,
    ) -> None:
        """`requested` is the `metric` option. A `brief` comparison only selects an input."""
        self.context, lineages, target = context, context.lineages, resolve_target_option(context)
        self.policy = (
            Policy.model_validate(dict([target])) if target else resolve_cost_policy(context)
        )
        """The costs or the target of a downstream `decide` step, under which inputs are scored."""
        first, *others = (self.policy or rules.policy for rules in inputs.values())
        self.costs_differ = any(other != first for other in others)
        has_shared_costs = bool(first and not self.costs_differ and not first.metric_target)
        if requested and requested.needs_costs and not has_shared_costs:
            raise context.error("every method needs the same costs, from a `decide` step", "metric")
        self.final_rules = {
            name: _apply_policy_silently(StepResult(rules, lineages[name]), self.policy, context)
            for name, rules in inputs.items()
        }
        if requested and requested.needs_positive:
            for name, rules in self.final_rules.items():
                if not (positive := rules.positive or find_affirmative_label(rules.classes)):
                    raise context.error(
                        f"`{requested.name}` needs a class to be named as `positive`", "metric"
                    )
                self.final_rules[name] = replace(
                    rules, target=rules.target.replace(positive=positive)
                )
        names = context.trail.source_table.task.get_evaluation_factory().scorer_class.metric_names
        preferences = (
            target and _METRIC_BY_TARGET[target[0]],
            has_shared_costs and "cost",
            _is_ranking_task(inputs, context) and "auc",
            # The Brier score has lower variance, so it selects the more accurate form more often.
            brief and "brier",
        )
        self.metric: BaseMetric = requested or get_metric(
            next((name for name in preferences if name in names), names[0])
        )
        extra_metrics = [] if self.metric.name in names else [self.metric]
        self.fold_metrics = [
            metric
            for metric in map(get_metric, names)
            if (has_shared_costs or not metric.needs_costs)
            and (self.metric.needs_positive or not metric.needs_positive)
        ] + extra_metrics
        self.scorers = {
            name: create_scorer(rules, lineages[name].source_table, extra_metrics)
            for name, rules in self.final_rules.items()
        }

    def score_methods(
        self, dataset: str, steps: dict[str, str], plan: SplitPlan, timed: bool
    ) -> list[MethodFolds]:
        """Refit and score each of one data set's `steps`, which are keyed by method name.

        Unless `timed`, the inputs reuse the results of their common steps, and folds run in
        parallel by default.
        """
        context = self.context
        assignments = list(dict.fromkeys(assignment for assignment, _ in plan.splits))

        def score_step(
            step: str, split: FoldSplit, shared: dict[str, StepResult] | None
        ) -> tuple[FoldResult, FoldRecord]:
            lineage = context.lineages[step]
            loaded = shared.get(lineage.steps[0].id) if shared else None
            training = loaded.value if loaded else build_training_table(lineage.source_table, split)
            start = time.perf_counter()
            rules = _apply_policy_silently(lineage.rerun(training, shared), self.policy, context)
            seconds = time.perf_counter() - start
            final_rules = None if context.refitting else self.final_rules[step]
            result = score_fold(self.scorers[step], rules, lineage.source_table, split, final_rules)
            record = build_fold_record(result, rules, self.fold_metrics) | {"seconds": seconds}
            return result, {"repeat": assignments.index(split[0]), "fold": split[1]} | record

        def score_split(split: FoldSplit) -> list[tuple[FoldResult, FoldRecord]]:
            shared = None if timed else {}
            return [score_step(step, split, shared) for step in steps.values()]

        source = context.lineages[next(iter(steps.values()))].source_table
        job_count = context.run.jobs or 1 if timed else choose_job_count(source, context)
        by_method = zip(*map_parallel(score_split, plan.splits, job_count), strict=True)
        return [
            MethodFolds(
                {"dataset": dataset, "method": method},
                self.scorers[step],
                self.fold_metrics,
                plan.method,
                folds,
            )
            for (method, step), folds in zip(steps.items(), by_method, strict=True)
        ]


def _is_ranking_task(inputs: dict[str, RuleSet], context: Context) -> bool:
    """Return whether the task is to rank rows by the risk of one class, not to classify them.

    With no positive class, risk forms that are compared with other forms count as classifiers.
    """
    if any(getattr(step.stage, "positive", None) for step in context.trail.steps):
        return True
    is_risk_form = [rules.form.is_risk_model(rules) for rules in inputs.values()]
    return any(is_risk_form) if context.trail.source_table.target.positive else all(is_risk_form)


def _apply_policy_silently(result: StepResult, policy: Policy | None, context: Context) -> RuleSet:
    """Return the rules that a `decide` step with `policy` would produce, without its notices."""
    if policy is None:
        return result.value
    silent_context = Context(context.step, replace(context.run, outputs=None), {"": result.lineage})
    return apply_policy(result.value, policy, silent_context)
