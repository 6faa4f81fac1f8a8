"""`Task`, the base class of plugins that predict one number per rule from additive sums."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import InstanceOf

from ..model.core.arrays import Floats, Ints
from ..model.core.errors import (
    RulemillError,
    format_number,
    locate_definition,
    quote_text,
    wrap_plugin_errors,
)
from ..model.data.column import Column
from ..model.data.condition import Condition
from ..model.data.table import Block, Table
from ..model.evaluation.regression_rules import recount_regression
from ..model.reporting.palette import Palette, TaskOutputPalette
from ..model.rules.base_rule_set import BaseRuleSet, R
from ..model.rules.rule import Rule
from ..model.rules.tree_arrays import TreeArrays
from ..model.statistics.rounding import round_to_steps
from ..model.statistics.significance import ROUNDING_TOLERANCE, LikelihoodRatio, compute_log_ratio
from ..model.statistics.target_statistics import MOMENT_COUNT, RegressionBatch, TargetBatch
from ..model.syntax.printer.lists import RuleFormatter
from ..model.syntax.printer.regression import TaskOutputFormatter
from .criterion import Criterion
from .splits import Splits
from .tasks.regression import NumericTask

# A prediction is rounded to at most this fraction of itself, and of the range of the predictions.
_ROUNDING_FRACTION = 0.01
_TINY = 1e-300

Roles = Mapping[str, Floats]
"""Each row's value in each of `get_role_columns`, keyed by role."""


class Task(NumericTask):
    """Turns rows into terms, and the weighted sums of those terms into a prediction and a loss.

    Its pydantic fields are recipe options. `sums` always has the k terms along its last axis.
    """

    default_form = "tree"
    parameter_count: ClassVar[int] = 1
    """The number of values that `compute_node_loss` fits to a node: 2 for the means of two arms."""
    min_dispersion: ClassVar[float] = 0.0
    """The least loss per row that significance tests assume: 1 for a Poisson deviance."""

    @abstractmethod
    def compute_terms(self, targets: Floats, roles: Roles) -> Sequence[Floats]:
        """Return k ≥ 2 arrays, each with one finite term per row.

        The values of a category are ordered by their first sum divided by their second.
        """

    def estimate_output(self, sums: Floats) -> Floats:
        """Return the prediction for the rows with `sums`."""
        return sums[..., 0] / sums[..., 1]

    @abstractmethod
    def compute_node_loss(self, sums: Floats) -> Floats:
        """Return the deviance of that prediction on those rows: 0 if it fits them all exactly."""

    def estimate_targets(self, outputs: Floats, roles: Roles) -> Floats:
        """Return the target to expect of rows with these predictions. Evaluation compares them."""
        return outputs

    # The remaining methods adapt the four above to `BaseTask`.

    def create_batch(self, block: Block, target: Column, classes: Sequence[str]) -> TargetBatch:
        with self._wrap_errors(self.compute_terms):
            terms = np.column_stack(self.compute_terms(block.amounts, self._get_roles(block)))
        if terms.shape[0] != len(block) or terms.shape[1] < 2 or not np.isfinite(terms).all():
            raise RulemillError(
                f"{locate_definition(type(self))}: `compute_terms` of the task "
                f"{quote_text(self.name)} must return two or more arrays, each with one finite "
                "number per row"
            )
        centred = block.amounts - target.centre
        return RegressionBatch(centred, block.mass, block.repeats, terms.astype(np.float64))

    def count_statistics(self, classes: Sequence[str]) -> None:
        return None

    def compute_losses(self, statistics: Floats) -> Floats:
        return np.maximum(self._apply_to_sums(self.compute_node_loss, statistics), 0)

    def compare_samples(self, first: Floats, second: Floats) -> LikelihoodRatio:
        """Generalise `compare_means` from squared error to the task's loss."""
        is_first_smaller = first[..., :1] <= second[..., :1]
        samples = (
            np.where(is_first_smaller, first, second),
            np.where(is_first_smaller, second, first),
        )
        smaller_loss, larger_loss, pooled_loss = map(
            self.compute_losses, (*samples, first + second)
        )
        smaller, larger = (np.maximum(self.compute_weights(sample), _TINY) for sample in samples)
        is_testable = (smaller > _TINY) & (
            pooled_loss
            > ROUNDING_TOLERANCE * np.abs(first + second)[..., MOMENT_COUNT:].max(axis=-1)
        )
        reduction = np.maximum(pooled_loss - smaller_loss - larger_loss, 0) * is_testable
        # The smaller sample is further from the pooled fit, so it has most of the reduction.
        smaller_loss = (smaller_loss + reduction * larger / (smaller + larger)) * is_testable
        pooled_loss = np.where(is_testable, pooled_loss, 1.0)
        loss_ratio = smaller_loss / smaller * (smaller + larger) / pooled_loss
        explained = reduction / np.maximum(pooled_loss, self.min_dispersion * (smaller + larger))
        log_ratio = compute_log_ratio(explained, loss_ratio, smaller, larger)
        return LikelihoodRatio(log_ratio, float(self.parameter_count) * is_testable)

    def create_default_criterion(self) -> Criterion:
        return _LossReduction(task=self)

    def build_leaf_rules(
        self,
        template: R,
        conditions: list[tuple[Condition, ...]],
        nodes: Ints,
        table: Table,
        biases: Floats,
    ) -> R:
        assert template.tree is not None
        outputs = self._compute_node_outputs(template.tree)[nodes].tolist()
        rules = (Rule(*fields, (), (), 0) for fields in zip(conditions, outputs, strict=True))
        return recount_regression(replace(template, rules=tuple(rules)), table)

    def format_nodes(self, tree: TreeArrays) -> tuple[list[str], list[str]]:
        outputs = self._compute_node_outputs(tree).tolist()
        return super().format_nodes(tree)[0], list(map(format_number, outputs))

    def create_list_palette(self, rules: BaseRuleSet) -> Palette:
        return TaskOutputPalette(rules)

    def compute_expected_targets(self, block: Block, outputs: Floats) -> Floats:
        with self._wrap_errors(self.estimate_targets):
            return self.estimate_targets(outputs, self._get_roles(block))

    def compute_outputs(self, statistics: Floats) -> Floats:
        return self._apply_to_sums(self.estimate_output, statistics)

    def create_list_formatter(self, rules: BaseRuleSet) -> RuleFormatter:
        return TaskOutputFormatter(rules)

    def get_evaluation_factory(self) -> Any:
        from ..model.reporting.factory import TASK_OUTPUT_FACTORY  # Arrow is slow to import

        return TASK_OUTPUT_FACTORY

    def _compute_node_outputs(self, tree: TreeArrays) -> Floats:
        outputs = tree.fill_from_parents(self.compute_outputs(tree.statistics))
        scales = np.minimum(np.abs(outputs), np.ptp(outputs) or np.inf)
        return np.array(round_to_steps(outputs, _ROUNDING_FRACTION * scales))

    def _apply_to_sums(self, method: Callable[[Floats], Floats], statistics: Floats) -> Floats:
        """Call the plugin's `method`. The result is 0 where there are no rows."""
        with self._wrap_errors(method), np.errstate(all="ignore"):
            sums = statistics[..., MOMENT_COUNT:]
            results = np.where(self.compute_weights(statistics) > 0, method(sums), 0.0)
        if (is_invalid := ~np.isfinite(results)).any():
            raise RulemillError(
                f"{locate_definition(type(self))}: `{method.__name__}` of the task "
                f"{quote_text(self.name)} is not finite for the sums {sums[is_invalid][0].tolist()}"
            )
        return results

    def _get_roles(self, block: Block) -> Roles:
        values = () if block.role_values is None else block.role_values.T
        return dict(zip(self.get_role_columns(), values, strict=True))

    def _wrap_errors(self, method: Callable[..., Any]) -> AbstractContextManager[None]:
        return wrap_plugin_errors(method, f"the task {quote_text(self.name)}")


class _LossReduction(Criterion):
    """The reduction in a task's loss, per unit of weight."""

    name = "loss"

    task: InstanceOf[Task]

    def score(self, splits: Splits) -> Floats:
        by_branch = self.task.compute_losses(splits.statistics).sum(axis=1)
        return (self.task.compute_losses(splits.statistics.sum(axis=1)) - by_branch) / splits.total
