"""`Form`: the interface behind which everything that depends on how rules combine lives.

The implementations are in `plugins/forms`. Each `model` is a `BaseRuleSet`. This module cannot
import that or other types of higher layers, and so annotates them as `Any`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from ..core.arrays import Flags, Floats, Ints
from ..core.entry_points import PluginFamily
from ..core.errors import RulemillError
from ..data.column import Column
from ..data.table import Table
from ..data.task import BaseTask
from .additive_matcher import AdditiveMatcher
from .expression import Expression
from .matcher import FirstRuleMatcher
from .rule import PredictionEntry, Rule

_NOT_DISCRETE_MESSAGE = "`levels` is undefined for a points model with a regression target"


class Form(ABC):
    """Maps each row to a key, which determines its prediction.

    Every `matches` argument must come from the form's own matcher.
    """

    key: ClassVar[str]
    """The name of the key's column in prediction output."""
    entry_noun: ClassVar[str]
    """The noun for one of its prediction entries."""
    selects_tree_paths: ClassVar[bool] = False
    """Whether its rules derive from a tree's paths, so that a report shows the tree's scores."""
    needs_positive_class: ClassVar[bool] = False
    """Whether, in classification, it needs two classes of which one is positive."""
    is_falling: ClassVar[bool] = False
    """Whether a model file of this form sets `RuleSet.falling`."""
    is_discrete: ClassVar[bool] = True
    """Whether its predictions can be enumerated, as those of every classification form can."""
    result_field: ClassVar[str]
    """The field of `Rule`, and of its entry in the model file, that follows THEN."""
    quartile_sample_size: ClassVar[float] = math.inf
    """The most rows from which the quartiles of each rule's targets are computed."""

    @abstractmethod
    def get_name(self, model: Any) -> str:
        """Return the name under which the form of `model` is registered and saved."""

    # Prediction

    @abstractmethod
    def compute_terms(self, model: Any) -> list[int]:
        """Return each rule's contribution to the key."""

    @abstractmethod
    def build_matcher(self, model: Any) -> FirstRuleMatcher | AdditiveMatcher: ...

    @abstractmethod
    def compute_estimates(self, model: Any, matches: Any, rows: Ints | None) -> Floats:
        """Return the class probabilities, or the predicted value, of `rows` (None means all).

        `rows` must include every probabilistic row.
        """

    def list_prediction_entries(self, model: Any) -> tuple[PredictionEntry, ...]:
        """Return every possible prediction, in ascending order of key."""
        raise RulemillError(_NOT_DISCRETE_MESSAGE)

    def find_outcome_indices(self, model: Any, matches: Any) -> Ints:
        """Return each row's index in `model.outcomes`, using the outcomes stated in the rules."""
        raise RulemillError(_NOT_DISCRETE_MESSAGE)

    def assign_outcomes(self, model: Any) -> tuple["Form", tuple[Rule, ...]]:
        """Return the form and the rules, updated with the outcomes that `model` chooses."""
        raise RulemillError(_NOT_DISCRETE_MESSAGE)

    def list_fixed_outcomes(self, model: Any) -> list[str]:
        """Return the outcomes of the leading prediction entries that no policy may change."""
        return []

    @abstractmethod
    def build_expression(self, model: Any) -> Expression:
        """Return the outputs of `model` as the tree that the exports render."""

    # Statistics

    @abstractmethod
    def compute_overall(self, by_rule: Floats) -> Any:
        """Return the statistics of all rows, given those of each rule along the first axis."""

    @abstractmethod
    def count_user_rules(self, model: Any, table: Table) -> Any:
        """Return the user-defined `model` with its statistics on `table`."""

    @abstractmethod
    def compute_gains(self, model: Any) -> Iterator[tuple[str, float]]:
        """Yield column names, each with a gain that counts towards its importance."""

    # Evaluation

    def get_evaluation_factory(self, task: BaseTask) -> Any:
        """Return the `EvaluationFactory` of `task`, with the audit classes for this form."""
        return task.get_evaluation_factory()

    def get_rated_class(self, model: Any) -> str | None:
        """Return the class whose rate describes each rule, or None if each makes a prediction."""
        return None

    @abstractmethod
    def is_risk_model(self, model: Any) -> bool:
        """Return whether `model` is built to rank rows, rather than to classify them."""

    @abstractmethod
    def find_recurring_rules(self, model: Any, refitted: Any, source: Table) -> Flags:
        """Return, for each printed rule, whether `refitted`, which has the same `key`, has it too.

        A matching rule covers nearly the same rows of `source`, has the same result and tests the
        same columns.
        """

    # Text

    @abstractmethod
    def create_formatter(self, model: Any) -> Any:
        """Return the `RuleFormatter` that prints `model`."""

    @abstractmethod
    def create_explainer(self, model: Any) -> Any:
        """Return the `Explainer` of the predictions of `model`."""

    @abstractmethod
    def create_palette(self, model: Any) -> Any:
        """Return the `Palette` that represents `model` in reports and diagrams."""

    # The model file

    @classmethod
    @abstractmethod
    def read_file(cls, file: Any, target: Column) -> "Form":
        """Return the form that the `ModelFile` describes."""

    @abstractmethod
    def read_result(self, entry: Any, task: BaseTask, outcomes: tuple[str, ...]) -> dict[str, Any]:
        """Return the `prediction` and any `points` of a `RuleEntry`."""

    def dump_fields(self, model: Any) -> dict[str, Any]:
        """Return the top-level fields that `read_file` reads."""
        return {}

    def check_size(self, model: Any, location: str) -> None:  # noqa: B027
        """Raise an error, citing `location`, if user-defined rules exceed a size limit."""


FORM_PLUGINS = PluginFamily("form", "rulemill.forms", Form)


def create_list_form() -> Form:
    """Return the form in which the first matching rule decides."""
    return FORM_PLUGINS.load_installed_plugin("list")()
