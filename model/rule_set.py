"""`RuleSet`, the public model class, with methods to predict, audit, save and load.

The methods that read rows import their modules lazily, because Arrow is slow to import.
"""

from collections.abc import Iterable
from functools import partial
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from .core.arrays import Floats
from .core.errors import RulemillError
from .io.atomic import write_file
from .rules.base_rule_set import BaseRuleSet
from .serialization.reader import load_model
from .serialization.writer import dump_model
from .syntax.printer import create_rule_formatter, format_rules
from .tree import Tree

if TYPE_CHECKING:
    import pandas as pd

    from .audit import Audit


class RuleSet(BaseRuleSet):
    """A rule model: the first matching rule decides, or the matching rules' points add up."""

    tree: Tree | None  # pyright: ignore[reportIncompatibleVariableOverride]

    def __str__(self) -> str:
        return format_rules(self)

    __repr__ = __str__

    def predict(self, data: Any, *, dtype: Any = None) -> NDArray[Any]:
        """Return each row's outcome. `data` is a DataFrame, a file path, or one or more mappings.

        Outcomes are strings, such as "1", unless `dtype` is the labels' type: `int`, `bool`,
        `y.dtype`. For a numeric target they are floats.
        """
        return self.task.predict_rows(self, data, dtype)

    def predict_proba(self, data: Any) -> Floats:
        """Return probabilities of shape (rows, classes), in the order of `classes`."""
        from .evaluation.prediction import apply_rules

        if self.task.find_classes_error("predict_proba"):
            raise RulemillError(
                "the target is a number, so there are no probabilities; use predict"
            )
        self.require_valid_counts()
        return apply_rules(self, data).predict_probabilities()

    def audit(
        self,
        data: Any,
        *,
        count: str | None = None,
        weight: str | None = None,
        against: "RuleSet | None" = None,
    ) -> "Audit[RuleSet]":
        """Evaluate the rules on `data`. `count` and `weight` are column names, as in `load`.

        `against` is a baseline rule set to compare them with.
        """
        from .audit import audit_rules

        if not isinstance(against, RuleSet | None):
            raise RulemillError("`against` takes a RuleSet: see RuleSet.load and RuleSet.parse")
        baseline = None if against is None else ("the present rules", against)
        return audit_rules(self, data, count, weight, against=baseline)

    def recount(
        self, data: Any, *, count: str | None = None, weight: str | None = None
    ) -> "RuleSet":
        """Return the same conditions and outcomes, with counts and probabilities from `data`."""
        return self.audit(data, count=count, weight=weight).recount_rules()

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with one row per rule."""
        import pandas as pd

        return pd.DataFrame(create_rule_formatter(self).build_records())

    def to_json(self) -> str:
        """Return the content of the model file."""
        return dump_model(self)

    def save(self, path: str | PathLike[str]) -> None:
        write_file(path, self.to_json())

    @staticmethod
    def parse(
        text: str | PathLike[str],
        data: Any,
        target: str | None = None,
        *,
        like: "RuleSet | None" = None,
        **options: Any,
    ) -> "RuleSet":
        """Parse rules from `text`, or from a `Path` to it, and compute their statistics on `data`.

        `options` are those of `load`, such as `columns` and `weight`. With `like`, `data` is read
        with that model's column definitions.
        """
        # Only the pipeline layer can infer a table's columns.
        return import_module("rulemill.pipeline.user_rules").parse_rule_set(
            text, data, target, like, options
        )

    @staticmethod
    def load(path: str | PathLike[str], plugins: Iterable[Any] = ()) -> "RuleSet":
        """Read a model file. `plugins` are the files or classes of plugins not installed."""
        plugins = [plugins] if isinstance(plugins, str | PathLike) else list(plugins)
        # The pipeline layer resolves plugin files, so import it only for a model that needs them.
        import_binding = partial(import_module, "rulemill.pipeline.binding")
        rules = load_model(path, RuleSet, lambda name: import_binding().find_task(name, plugins))
        if not rules.needed_plugins:
            return rules
        return import_binding().bind_plugins(rules, str(path), plugins)
