"""`BaseTask`: the interface behind which everything that depends on the target's type lives.

The implementations are in `plugins/tasks`. They take and return types of higher layers, such as
rule sets, trees and formatters, which this module cannot import and so annotates as `Any`.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, Literal

from ..core.arrays import Floats, Ints
from ..core.entry_points import PluginFamily
from ..core.errors import TargetTypeError, quote_text
from ..core.options import Options
from ..statistics.significance import LikelihoodRatio
from ..statistics.target_statistics import RegressionStatistics, TargetBatch


class BaseTask(Options):
    """What is predicted. Its pydantic fields are options, which the model file stores.

    A task reduces any set of rows to a vector of additive `statistics`, along the last axis of an
    array. Trees and rules are learned from those alone.
    """

    name: ClassVar[str]
    target_kind: ClassVar[str]
    """The kind of its target, unless the recipe declares one."""
    default_form: ClassVar[str | None] = None
    """The value of `learn --form` to use if none is given. None is a list, which may be falling."""
    cost_family: ClassVar[Literal["classes", "squared-error"] | None] = None
    """The cost that `condense` and `points` minimise. Their kernels cannot call a plugin."""
    max_leaf_count: ClassVar[float] = math.inf
    """The default `min_leaf` is at least the row count divided by this."""
    has_unbounded_outputs: ClassVar[bool] = False
    """Whether outputs may be so large that text files must be kept from using exponents."""
    additive_form: ClassVar[Any]
    """The `Form` class of its rules that add points."""
    prediction_noun: ClassVar[str]
    """A phrase for one prediction, such as "a class"."""
    statistics_key: ClassVar[str]
    """The key of a tree node's statistics in the model file."""

    # Reading the target

    def get_role_columns(self) -> dict[str, str]:
        """Return the name of each further numeric column that the task reads, keyed by role."""
        return {}

    def parse_values(self, raw_table: Any, target: Any) -> Floats | None:
        """Return each row's numeric target, or None if the task predicts labels."""
        return None

    def get_classes(self, strata: tuple[str, ...]) -> tuple[str, ...]:
        """Return the classes of a table whose rows have the labels `strata`."""
        return ()

    def find_classes_error(self, subject: str) -> str | None:
        """Return the reason why `subject`, which needs classes, is unsupported, or None."""
        return format_needs_classes_error(subject)

    def find_numbers_error(self, subject: str) -> str | None:
        """Return the reason why `subject`, which needs numbers, is unsupported, or None."""
        return None

    # Statistics

    @abstractmethod
    def create_batch(self, block: Any, target: Any, classes: Sequence[str]) -> TargetBatch:
        """Return the targets of `block`, which can sum their statistics by group."""

    @abstractmethod
    def count_statistics(self, classes: Sequence[str]) -> int | None:
        """Return the length of a vector of statistics, or None if only the rows determine it."""

    @abstractmethod
    def compute_weights(self, statistics: Floats) -> Floats:
        """Return the total sample weight of the rows with `statistics`."""

    @abstractmethod
    def compute_losses(self, statistics: Floats) -> Floats:
        """Return the loss of the best constant prediction for the rows with `statistics`."""

    @abstractmethod
    def compare_samples(self, first: Floats, second: Floats) -> LikelihoodRatio:
        """Test whether two samples differ, given their statistics in independent rows."""

    def get_class_counts(self, statistics: Floats) -> Floats:
        raise TargetTypeError(
            "the target is a number, so the tree has no class counts and no majority. Read "
            "`tree.weights`, `tree.means` and `tree.variances`, or give the target `cuts` in load."
        )

    def get_moments(self, statistics: Floats) -> RegressionStatistics:
        raise TargetTypeError(
            "the target has classes, so the tree has no means or variances. Read "
            "`tree.counts`, or give the target the kind `number` in the `columns` of load."
        )

    def find_search_error(self, subject: str) -> str | None:
        """Return the reason why `subject`, which needs a `cost_family`, is unsupported, or None."""
        if self.cost_family:
            return None
        return (
            f"{subject} cannot learn the task {quote_text(self.name)}, which supports only trees."
        )

    # Trees

    @abstractmethod
    def create_default_criterion(self) -> Any: ...

    @abstractmethod
    def get_loss_unit(self, tree: Any) -> float:
        """Return the loss that counts as one misclassified row in pruning `tree`."""

    @abstractmethod
    def summarize_node(self, tree: Any, node: int) -> dict[str, Any]:
        """Return the fields of a `SplitRecord` that describe the targets at `node`."""

    @abstractmethod
    def build_leaf_rules(
        self, template: Any, conditions: Any, nodes: Ints, table: Any, biases: Floats
    ) -> Any:
        """Return `template` with one rule for each of its tree's `nodes`, which have `conditions`.

        `biases` has, for every node of the tree, the selection bias of its condition's value set.
        """

    @abstractmethod
    def compute_tree_errors(self, tree: Any, statistics: Floats) -> Floats:
        """Implement `Tree.errors`."""

    @abstractmethod
    def format_nodes(self, tree: Any) -> tuple[list[str], list[str]]:
        """Return, for each node, its formatted statistics and its prediction as a leaf."""

    @abstractmethod
    def format_leaf_predictions(self, rules: Any) -> list[str]:
        """Format the prediction of each of `rules`, which are a tree's leaves."""

    @abstractmethod
    def compute_bar_lengths(self, tree: Any) -> Floats:
        """Return (nodes, colours): the segments of each node's bar in a drawing, from 0 to 1."""

    # Rules

    def compute_expected_targets(self, block: Any, outputs: Floats) -> Floats:
        """Return the numeric target to expect of each row of `block`, given its prediction."""
        return outputs

    @abstractmethod
    def create_empty_rule(self, classes: tuple[str, ...]) -> Any:
        """Return a rule with no conditions, a placeholder prediction and no training rows."""

    @abstractmethod
    def compute_rule_estimates(self, rules: Any) -> Floats:
        """Return (rules, outputs): each first-match rule's probabilities or predicted value."""

    @abstractmethod
    def count_user_list(self, rules: Any, table: Any) -> Any:
        """Return a user-defined first-match list with its statistics on `table`."""

    @abstractmethod
    def recount_learned_rules(self, rules: Any, table: Any, fixed_count: int) -> Any:
        """Recount on `table` the first-match rules that follow `fixed_count` user-defined ones."""

    @abstractmethod
    def fit_rule_losses(self, statistics: Floats, table: Any, costs: Floats | None) -> Any:
        """Return the row losses of a list with the result `statistics` of `sum_by_rule`."""

    @abstractmethod
    def compute_importance_statistics(self, rules: Any) -> Floats:
        """Return each rule's statistics, on a scale that does not depend on the target's unit."""

    @abstractmethod
    def compute_impurity(self, statistics: Floats) -> Floats:
        """Return the weighted impurity of each row of `compute_importance_statistics`."""

    @abstractmethod
    def predict_rows(self, rules: Any, data: Any, dtype: Any) -> Any:
        """Implement `RuleSet.predict`."""

    @abstractmethod
    def build_prediction_columns(self, rules: Any, matches: Any) -> list[Any]:
        """Return the predictions and any probabilities that `predict` writes, as Arrow arrays."""

    @abstractmethod
    def create_list_formatter(self, rules: Any) -> Any:
        """Return the `RuleFormatter` of first-match `rules`."""

    @abstractmethod
    def create_list_palette(self, rules: Any) -> Any:
        """Return the `Palette` of first-match `rules`."""

    # Evaluation

    @abstractmethod
    def get_evaluation_factory(self) -> Any:
        """Return the `EvaluationFactory` that scores, compares and audits its models."""

    # The model file

    @abstractmethod
    def check_model_file(self, file: Any, form_class: Any) -> None:
        """Raise an error if the classes or the decision of a `ModelFile` do not suit the task."""

    @abstractmethod
    def read_prediction(self, prediction: Any, outcomes: tuple[str, ...]) -> Any:
        """Validate and return the `prediction` of a first-match rule's entry."""

    @abstractmethod
    def read_rule_statistics(self, entry: Any, classes: tuple[str, ...]) -> dict[str, Any]:
        """Return the fields of `Rule` that `dump_rule_statistics` stored in a `RuleEntry`."""

    @abstractmethod
    def dump_rule_statistics(self, rule: Any, classes: tuple[str, ...]) -> dict[str, Any]: ...


TASKS = PluginFamily("task", "rulemill.tasks", BaseTask)


@cache
def get_installed_task(name: str) -> BaseTask:
    """Return the installed task `name`, with its default options."""
    return TASKS.load_installed_plugin(name)()


def format_needs_classes_error(subject: str) -> str:
    """Return the error for a stage, criterion or option that supports only classification."""
    return (
        f"{subject} needs classes, and the target is a number. To make classes of it, give it "
        "`cuts` in load, or the kind `category` if each value is a class."
    )
