"""`RuleClassifier` and `RuleRegressor`: the default recipes as scikit-learn estimators."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from ...model import RulemillError
from ...model.core.arrays import Floats
from ...model.rules.form import FORM_PLUGINS
from ..recipe.default import DEFAULT_REGRESSION_FORM
from .base import RuleEstimator
from .inputs import (
    ClassColumn,
    build_target_options,
    find_positive_index,
    format_labels,
    read_classes,
    read_costs,
    read_regression_target,
)


@dataclass(kw_only=True, eq=False, repr=False)
class RuleClassifier(ClassifierMixin, RuleEstimator):
    """A few IF-THEN rules. It accepts text, categories and missing values without encoding.

    Parameters
    ----------
    form : {"list", "falling", "points", "tree", "best"}, optional
        A short first-match list, one that falls in the risk of the positive class, rules that each
        add points to that risk, or the leaves of the pruned tree. "falling" and "points" need two
        classes. "best" cross-validates the first three, and takes the shortest of the near best.
        By default it is falling if there is a positive class, else a list.
    positive : label, optional
        The positive class; by default, the rarer of two if it has under 20% of the weight.
        Otherwise, where one is needed, it is 1, True or "yes", else the rarer. It needs `y` to
        have two classes.
    budget, recall, precision : float, optional
        A target fraction. One of them sets the decision threshold for the positive class.
    start_from : RuleSet, str or path, optional
        Rules, or their text, that stay first and unchanged. They also set the default form.
    recipe : path, dict or list of steps, optional
        Your own recipe, in place of the default one. Its `load` is given X and y, and nothing is
        written or printed. Of the other parameters, only `columns` applies.
    columns : dict, optional
        Kinds and options by column name or position, as in a recipe's `load` step.
    criterion : str, dict or Criterion
        The split criterion of the trees that propose rules.
    costs : dict or array, optional
        ``{actual: {predicted: cost}}``, or a square array with a row for each actual class, in
        the order of `classes_`. An unlisted error costs 1. `predict` then returns the class
        with the lowest expected cost, which need not be the most probable.
    max_rules : int, optional
        The maximum number of rules, including a list's final ELSE.
    max_conditions : int, optional
        The maximum number of conditions in one rule.
    min_support : float, optional
        The minimum number of training rows that a rule must cover.
    simplicity : float
        Higher gives shorter rules; lower follows the training rows more closely.
    effort : float
        Scales the time spent searching.
    random_state : int, RandomState or None
        Seeds the search.

    Attributes
    ----------
    rules_ : RuleSet
        The model, whose classes are the labels as text. Its `form_name` says which form it has.
    classes_ : ndarray
        The labels in their own type, in the order of `predict_proba`'s columns.
    """

    positive: Any = None
    budget: float | None = None
    recall: float | None = None
    precision: float | None = None
    criterion: Any = "gain-ratio"
    costs: Any = None
    classes_: NDArray[Any] = field(init=False)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, counts: Any = None
    ) -> Self:
        """Learn the rules.

        `sample_weight` holds sampling or class weights: only their ratios matter, and they do not
        increase the sample size. `counts` holds frequencies: 3 means that the row was observed
        three times. Both may be given. `groups` has a label for each row, such as its customer:
        rows that share a label are not treated as independent.
        """
        target = self._fit_rules(X, y, sample_weight, groups, counts, self._read_target)
        self.classes_ = target.classes
        class_index = {label: i for i, label in enumerate(target.labels)}
        # The rules omit a class whose rows all have weight 0.
        self._class_indices = np.array([class_index[label] for label in self.rules_.classes])
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's predicted label."""
        matches = self._apply_rules(X).matches
        return self.classes_[self._class_indices[self.rules_.decide_outcomes(matches)]]

    def predict_proba(self, X: Any) -> Floats:
        """Return probabilities of shape (rows, classes), in the order of `classes_`."""
        rule_probabilities = self._apply_rules(X).predict_probabilities()
        probabilities = np.zeros((len(rule_probabilities), len(self.classes_)))
        probabilities[:, self._class_indices] = rule_probabilities
        return probabilities

    def _read_target(self, y: Any) -> ClassColumn:
        classes, codes = read_classes(y)
        if self._needs_two_classes() and len(classes) > 2:
            raise RulemillError(
                f"Only binary classification is supported by form={self.form!r}, but y has "
                f"{len(classes)} classes. Use form='list' or 'best', or set one class against the "
                f"rest: fit on `y == {classes.tolist()[0]!r}`."
            )
        labels = format_labels(classes)
        positive = None
        if self.positive is not None:
            positive = labels[find_positive_index(classes.tolist(), self.positive)]
        cells = pd.Categorical.from_codes(codes, pd.Index(labels))
        return ClassColumn(cells, build_target_options(labels), positive, classes, labels)

    def _resolve_costs(self, target: ClassColumn, weights: Floats) -> dict[str, Any]:
        weighted_codes = target.cells.codes[weights > 0]
        return read_costs(self.costs, target.classes, target.labels, weighted_codes)

    def _needs_two_classes(self) -> bool:
        form_class = isinstance(self.form, str) and FORM_PLUGINS.load_installed_plugin(self.form)
        return bool(form_class and form_class.needs_positive_class)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self._needs_two_classes()
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class RuleRegressor(RegressorMixin, RuleEstimator):
    """A few IF-THEN rules that predict a number, however few distinct values `y` has.

    Parameters
    ----------
    form : {"points", "list", "falling", "tree", "best"}
        Rules that each add to a base value, a short first-match list, one whose values fall, or
        the leaves of the pruned tree. "best" cross-validates the first three, and takes the
        shortest of the near best.
    criterion : str, dict or Criterion
        The split criterion of the trees that propose rules. It must support a numeric target.
    start_from, recipe, columns
    max_rules, max_conditions, min_support, simplicity, effort, random_state
        As in `RuleClassifier`.

    Attributes
    ----------
    rules_ : RuleSet
        The model. Its `form_name` says which form it has.
    """

    _default_form = DEFAULT_REGRESSION_FORM

    form: str | None = DEFAULT_REGRESSION_FORM
    criterion: Any = "variance"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, counts: Any = None
    ) -> Self:
        """Learn the rules. The parameters are those of `RuleClassifier.fit`."""
        self._fit_rules(X, y, sample_weight, groups, counts, read_regression_target)
        return self

    def predict(self, X: Any) -> Floats:
        """Return each row's predicted value."""
        return self._apply_rules(X).predict_values()
