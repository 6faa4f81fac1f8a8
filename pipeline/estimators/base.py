"""The estimators' base class, which reads X, runs a recipe on it, and displays the rules."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from ...model import RulemillError, RuleSet
from ...model.core.arrays import Floats
from ...model.data.parsing.scalars import to_text
from ...model.evaluation.prediction import PredictionBatch, apply_rules
from ..recipe.default import SEARCH_OPTIONS, LearningOptions
from ..recipe.graph import Recipe
from .inputs import (
    TargetColumn,
    encode_groups,
    make_unique_name,
    read_row_values,
    read_sample_weight,
)
from .recipes import build_estimator_recipe, fit_recipe

T = TypeVar("T", bound=TargetColumn)

_PERMISSIVE_VALIDATION: dict[str, Any] = {"dtype": None, "ensure_all_finite": False}


@dataclass(kw_only=True, eq=False, repr=False)
class RuleEstimator(BaseEstimator):
    """The dataclass fields are the constructor's parameters, which scikit-learn inspects."""

    _default_form: ClassVar[str | None] = None

    form: str | None = None
    start_from: Any = None
    recipe: Any = None
    columns: Mapping[Any, Any] | None = None
    criterion: Any = None
    max_rules: int | None = None
    max_conditions: int | None = None
    min_support: float | None = None
    simplicity: float = 1.0
    effort: float = 1.0
    random_state: Any = 0
    rules_: RuleSet = field(init=False)

    def _fit_rules(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        counts: Any,
        read_target: Callable[[Any], T],
    ) -> T:
        """Set `rules_`, and return `read_target(y)`."""
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        frame = self._to_frame(X, reset=True)
        names = [to_text(name) for name in frame.columns]
        target = read_target(y)
        check_consistent_length(frame, target.cells)
        name = make_unique_name(to_text(getattr(y, "name", None)) or "y", names)
        extra_columns: dict[str, Any] = {name: target.cells}
        load: dict[str, Any] = {"target": name}
        if target.positive is not None:
            load["positive"] = target.positive
        weights = read_sample_weight(sample_weight, len(frame))
        repeats = read_row_values(counts, len(frame), "counts")
        roles = {"weight": ("sample_weight", weights), "count": ("counts", repeats)}
        for role, (parameter, values) in roles.items():
            if (values != 1).any():
                load[role] = make_unique_name(parameter, [*names, *extra_columns])
                extra_columns[load[role]] = values
        if groups is not None:
            load["group"] = make_unique_name("groups", [*names, *extra_columns])
            extra_columns[load["group"]] = encode_groups(groups, len(frame))
        load["columns"] = self._resolve_column_options(names) | {name: target.options}
        if "weight" in load:
            load["columns"][load["weight"]] = "ignore"  # it does not exist at prediction time
        if self.recipe is None:
            costs = self._resolve_costs(target, weights * repeats)
            options = LearningOptions.model_validate(
                self._collect_options() | load | {"costs": costs}
            )
            recipe = Recipe.read({"steps": options.build_steps()})
        elif unused := sorted(
            self._find_changed_parameters() - {"recipe", "columns", "random_state"}
        ):
            raise RulemillError(f"`{unused[0]}` is for the default recipe; set it in your `recipe`")
        else:
            recipe = build_estimator_recipe(self.recipe, load, names)
        data = pd.concat([frame, pd.DataFrame(extra_columns, index=frame.index)], axis=1)
        self.rules_, self._column_names = fit_recipe(recipe, data), names
        return target

    def _collect_options(self) -> dict[str, Any]:
        """Return the parameters that are fields of `LearningOptions`, and the seed."""
        changed, seed = self._find_changed_parameters(), self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        # A search option at its default is omitted, since the form "tree" takes none.
        options = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name in LearningOptions.model_fields
            and (name in changed or name not in SEARCH_OPTIONS)
        } | {"seed": seed}
        if self.start_from is None:
            options["form"] = self._default_form if self.form is None else self.form
        elif "form" not in changed:
            options["form"] = None  # the initial rules determine it
        return {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}

    def _resolve_costs(self, target: Any, weights: Floats) -> dict[str, Any]:
        """Return the `costs` option of `decide`."""
        return {}

    def _apply_rules(self, X: Any) -> PredictionBatch:
        check_is_fitted(self, "rules_")
        return apply_rules(
            self.rules_, self._to_frame(X, reset=False).set_axis(self._column_names, axis=1)
        )

    def _to_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame) and hasattr(X, "columns"):
            X = pa.table(X).to_pandas() if hasattr(X, "__arrow_c_stream__") else X
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)  # pyright: ignore[reportArgumentType]
            return X
        array: Any = validate_data(self, X, reset=reset, **_PERMISSIVE_VALIDATION)
        if array.dtype.kind == "U" and not isinstance(X, np.ndarray):
            array = np.array(X, object)  # numpy converted numbers and NaNs to strings
        return pd.DataFrame(array, columns=pd.Index(f"x{i}" for i in range(array.shape[1])))

    def _resolve_column_options(self, names: list[str]) -> dict[str, Any]:
        if not isinstance(self.columns, Mapping | None):
            raise RulemillError('`columns` should be a dict, such as {"zip": "category"}')

        def resolve_name(key: Any) -> str:
            is_position = isinstance(key, Integral) and 0 <= int(key) < len(names)
            return names[int(key)] if is_position and to_text(key) not in names else to_text(key)

        return {resolve_name(key): options for key, options in (self.columns or {}).items()}

    def _find_changed_parameters(self) -> set[str]:
        """Return the names of the parameters that differ from their defaults."""
        defaults = type(self)().get_params()
        values = {name: getattr(self, name) for name in defaults}
        return {
            name
            for name, value in values.items()
            if not (isinstance(value, str | Real | None) and value == defaults[name])
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """Display a fitted estimator's rules in a notebook."""
        if not hasattr(self, "rules_"):
            return super()._repr_mimebundle_(**kwargs)
        return {"text/plain": f"{self!r}\n{self.rules_}", "text/html": self._repr_html_()}

    @property
    def _repr_html_(self) -> Any:
        if not hasattr(self, "rules_"):
            return super()._repr_html_
        name, rules = html.escape(repr(self)), html.escape(str(self.rules_))
        return lambda: f"<div><code>{name}</code><pre>{rules}</pre></div>"
