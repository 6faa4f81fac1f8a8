"""The `decide` stage: set each rule's outcome, and pass costs and targets to upstream stages."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ..model import RuleSet
from ..model.core.arrays import Floats
from ..model.core.errors import format_choices_hint, format_names, quote_text
from ..model.core.formatting import format_proportion
from ..model.data.effective_counts import compute_class_sample_sizes
from ..model.data.target import format_kind_option, format_positive_request
from ..model.rules.decision_threshold import OperatingPoints, ThresholdPolicy, compute_margin
from ..model.rules.policy import TARGET_METRICS, CostMapping, FractionOption, Policy
from ..model.rules.set_shrinkage import estimate_set_bias
from ..model.syntax.proportions import create_rate_formatter
from ..pipeline import Context, Stage
from ..pipeline.log_buffer import RESULT_LOG_EXTRA
from ..pipeline.stage import Step, log

CostsOption = Annotated[
    CostMapping | None,
    Field(description="As in `decide`; by default, those of the decide step below."),
]
TargetOption = Annotated[
    FractionOption | None,
    Field(description="As in `decide`; by default, that of the decide step below."),
]


class Decide(Policy, Stage):
    """Give each rule its outcome by cost or to meet a target, or defer its rows to a person."""

    name = "decide"
    takes = RuleSet
    gives = RuleSet
    needs_classes = True
    steers = ("costs", *TARGET_METRICS)

    def run(self, value: RuleSet, context: Context) -> RuleSet:
        policy = Policy(**dict(self))
        _check_cost_labels(policy, context.step, context)
        if self.losses and self.defer_as in value.classes:
            reason = f"{quote_text(self.defer_as)} is a class, so give `defer_as` another label"
            raise context.error(reason, "losses")
        value = apply_policy(value, policy, context)
        if value.policy and not context.refitting:
            log.info("%s", value.policy_description, extra=RESULT_LOG_EXTRA)
        return value


def apply_policy(rules: RuleSet, policy: Policy | None, context: Context) -> RuleSet:
    """Return `rules` with the outcomes of `policy`. A target's threshold is set on their counts."""
    if policy is None or policy.metric_target is None:
        return rules.apply_policy(policy)
    name, level = policy.metric_target
    positive = rules.positive or require_positive_class(context, f"a {name}")
    positive_index = rules.classes.index(positive)
    probabilities, counts = np.array(
        [(entry.probabilities, entry.counts) for entry in rules.levels]
    ).swapaxes(0, 1)
    fixed = np.zeros(len(probabilities))
    for index, outcome in enumerate(rules.form.list_fixed_outcomes(rules)):
        fixed[index] = 1 if outcome == positive else -1
    operating_points = OperatingPoints.from_rules(
        probabilities[:, positive_index], counts[:, positive_index], counts.sum(axis=1), fixed
    )
    effective_sizes = compute_class_sample_sizes(context.table).effective_sizes
    learned = {
        condition
        for rule in rules.rules
        if not rule.is_user_defined
        for condition in rule.conditions
    }
    # A large value set counts as one condition per nat of its selection bias.
    complexity = len(learned) + estimate_set_bias([list(learned)], rules.columns).item()
    margin = compute_margin(name, rules.form_name, complexity)
    flagged_count = operating_points.count_flagged(
        name, level, effective_sizes.sum(), effective_sizes[positive_index], margin
    )
    achieved = float(getattr(operating_points, name)[flagged_count - 1]) if flagged_count else level
    missed = bool(fixed.any()) and (level - achieved) * (-1 if name == "budget" else 1) > 1e-9
    if missed:
        context.notice(
            f"The written rules put the {name} of {format_proportion(level)} out of reach: it is "
            f"{format_proportion(achieved)} on the training rows."
        )
    if not flagged_count:
        is_inconclusive = name == "precision" and operating_points.precision[0] >= level
        unit, subject = "the training rows", "such rows are"
        if weight_name := create_rate_formatter(rules).weight_name:
            unit, subject = f"{weight_name} in training", "that is"
        context.notice(
            f"The {name} of {format_proportion(level)} is out of reach. The "
            f"riskiest {rules.form.entry_noun} takes "
            f"{format_proportion(operating_points.budget[0])} of {unit}, and "
            f"{format_proportion(operating_points.precision[0])} of "
            f"{subject} positive."
            + (
                " They are too few to be sure of that precision on new rows."
                if is_inconclusive
                else ""
            )
        )
    fields = {
        "positive": positive,
        "line": operating_points.compute_threshold(flagged_count),
        "missed": missed,
    }
    threshold_policy = ThresholdPolicy.model_validate({name: level} | fields)
    return replace(rules, target=rules.target.replace(positive=positive)).apply_policy(
        threshold_policy
    )


def require_positive_class(context: Context, needed_by: str) -> str:
    """Return the declared or rare positive class, else `default_positive`, else raise."""
    table = context.table
    if positive := table.target.positive or table.default_positive:
        return positive
    advice = format_positive_request(table.classes)
    if table.ambiguous_target:
        advice += (
            f" If the target is a count, add {format_kind_option(table.target.name, 'number')}."
        )
    raise context.make_unsupported_error(f"{needed_by} needs a positive class. {advice}")


def resolve_target_option(context: Context) -> tuple[str, float] | None:
    """Return the stage's budget, recall or precision, else that of downstream `decide` steps."""
    stage = context.step.stage
    local_names = [name for name in TARGET_METRICS if getattr(stage, name) is not None]
    targets = {
        (name, level)
        for name in local_names or TARGET_METRICS
        for _, level in context.steering(name)
    }
    if len(targets) > 1:
        raise context.error(
            "downstream steps set different targets (budget, recall or precision). Set one on "
            "this step."
        )
    return next(iter(targets), None)


def resolve_cost_policy(context: Context) -> Policy | None:
    """Return the policy of the stage's own costs, else of those of downstream `decide` steps."""
    step_costs = context.steering("costs")
    policies = [Policy.model_validate({"costs": costs}) for _, costs in step_costs]
    for (step, _), policy in zip(step_costs, policies, strict=True):
        _check_cost_labels(policy, step, context)
    if len({policy.build_cost_matrix(context.table.classes).tobytes() for policy in policies}) > 1:
        raise context.error(
            f"the downstream steps {format_names(step.id for step, _ in step_costs)} have "
            "different costs. Give this step its own `costs`; `costs: {}` counts all errors alike."
        )
    return policies[0] if policies and policies[0].costs else None


def normalize_costs(regrets: Floats, class_sizes: Floats) -> Floats:
    """Scale the (actual, predicted) `regrets` to units of errors, given `class_sizes`.

    Equal costs become 1.
    """
    return regrets * compute_kish_scale(
        regrets.sum(axis=1) / max(1, len(class_sizes) - 1), class_sizes
    )


def compute_kish_scale(weights: Floats, sizes: Floats) -> float:
    """Return the factor that makes the `weights` of groups of `sizes` sum to Kish's effective size.

    A row with a high weight or cost is no more evidence than any other row.
    """
    return float(sizes @ weights / (sizes @ weights**2 or 1))


def _check_cost_labels(policy: Policy, step: Step, context: Context) -> None:
    if context.refitting:  # a fold may lack a rare class
        return
    classes = context.trail.source_table.classes
    for actual, row in (policy.costs or {}).items():
        for label in (actual, *row):
            if label not in classes:
                reason = (
                    f"{quote_text(label)} is not a class. {format_choices_hint(label, classes)}"
                )
                raise step.spec.make_error(reason, "costs", actual)
