"""Convert scikit-learn's targets, weights, groups and costs to a recipe's columns and options."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import (
    check_array,
    column_or_1d,
)

from ...model import RulemillError
from ...model.core.arrays import Floats, Ints
from ...model.core.errors import format_choices_hint, quote_text
from ...model.data.parsing.scalars import BLANKS, fold, to_text

_FACTORIZE_THRESHOLD = 5_000  # above this length, it is faster to validate only the distinct labels


@dataclass(frozen=True)
class TargetColumn:
    """The cells and options of y for the `load` step."""

    cells: Any
    options: dict[str, Any]
    positive: str | None


@dataclass(frozen=True)
class ClassColumn(TargetColumn):
    classes: NDArray[Any]
    labels: list[str]
    """The string for each of `classes` in the rules."""


def read_regression_target(y: Any) -> TargetColumn:
    cells = column_or_1d(y, warn=True)
    if cells.dtype.kind in "mM":
        raise ValueError(
            "y holds dates or durations. Convert it to numbers, such as a count of days."
        )
    if cells.dtype == object:
        cells = np.where(pd.isna(cells), np.nan, cells)
    try:
        values = cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"y must hold numbers ({error}). For classes, use RuleClassifier."
        ) from None
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        problem = "NaN or a missing value" if np.isnan(values[row]) else "infinity"
        raise ValueError(
            f"Input y contains {problem}, first at position {row}. Leave those rows out."
        )
    return TargetColumn(values, {"kind": "number"}, None)


def read_classes(y: Any) -> tuple[NDArray[Any], Ints]:
    """Return the sorted classes of `y`, and each row's index among them."""
    row_codes = slice(None)
    if isinstance(y, pd.Series) and len(y) > _FACTORIZE_THRESHOLD:
        row_codes, uniques = y.factorize(use_na_sentinel=False)
        y = pd.Series(uniques, dtype=y.dtype)
    labels = column_or_1d(y, warn=True)
    if np.any(pd.isna(labels)):
        raise ValueError("Input y contains NaN or a missing label. Leave those rows out.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError("Input y contains infinity")
    if isinstance(y, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
        # scikit-learn converts pandas' nullable or categorical integers and booleans to floats.
        labels = np.asarray(y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y)
    codes, distinct = pd.factorize(labels)
    distinct = np.asarray(distinct, labels.dtype)
    try:
        classes, class_index = np.unique(distinct, return_inverse=True)
    except TypeError:
        raise ValueError("y mixes labels of types that cannot be sorted together") from None
    if any(isinstance(label, float) and not label.is_integer() for label in classes.tolist()):
        raise ValueError("Unknown label type: continuous. To predict a number, use RuleRegressor.")
    return classes, class_index[codes][row_codes]


def find_positive_index(classes: list[Any], positive: Any) -> int:
    if positive not in classes:
        examples = ", ".join(map(repr, classes[:10]))
        raise RulemillError(f"`positive`: {positive!r} is not a class. The classes are {examples}.")
    # Merging the other classes would give predictions that scorers cannot compare with y.
    if len(classes) > 2:
        raise RulemillError(
            f"`positive` needs two classes, but y has {len(classes)}. To set one against the rest, "
            f"fit on `y == {positive!r}` with `positive=True`."
        )
    return classes.index(positive)


def format_labels(classes: NDArray[Any]) -> list[str]:
    """Return `classes` as strings, using `repr` if any would collide or be read as missing."""
    texts = [to_text(label) for label in classes.tolist()]
    if len(set(texts)) == len(texts) and not set(texts) & set(BLANKS):
        return texts
    return [repr(label) for label in classes.tolist()]


def read_costs(
    cost_option: Any, classes: NDArray[Any], labels: list[str], codes: Ints
) -> dict[str, Any]:
    """Return `cost_option` keyed by `labels`, restricted to the classes that occur in `codes`."""
    if cost_option is None:
        return {}
    if isinstance(cost_option, pd.DataFrame):
        cost_option = cost_option.to_dict("index")
    if not isinstance(cost_option, Mapping):
        cells = np.array(cost_option, dtype=object)  # an object array accepts ragged input
        if cells.shape != (len(labels), len(labels)):
            raise RulemillError(
                f"`costs` should be a dict, or a matrix of shape {(len(labels), len(labels))}, "
                f"not {cells.shape}"
            )
        rows = (dict(zip(labels, row, strict=True)) for row in cells.tolist())
        cost_option = dict(zip(labels, rows, strict=True))
    label_by_key = dict(zip([*labels, *classes.tolist()], labels * 2, strict=True))
    present = {labels[code] for code in np.unique(codes).tolist()}
    costs: dict[str, Any] = {}
    for actual, row in cost_option.items():
        if not isinstance(row, Mapping):
            raise RulemillError(
                '`costs` should map actual class to predicted class to cost, as in {"bad": '
                '{"good": 5}}'
            )
        for predicted, cost in row.items():
            for label in (actual, predicted):
                if label not in label_by_key:
                    hint = format_choices_hint(str(label), labels)
                    raise RulemillError(f"`costs`: {quote_text(label)} is not a class. {hint}")
            if {label_by_key[actual], label_by_key[predicted]} <= present:
                costs.setdefault(label_by_key[actual], {})[label_by_key[predicted]] = cost
    return costs


def build_target_options(labels: list[str]) -> dict[str, Any]:
    """Return the target's column options.

    `levels` preserves the order of `classes_`, which breaks ties, and distinguishes "a" from "A"
    where a category would not.
    """
    is_category = labels == sorted(labels) and len(set(map(fold, labels))) == len(labels)
    return {"kind": "category"} if is_category else {"levels": labels}


def read_sample_weight(sample_weight: Any, row_count: int) -> Floats:
    """Return sampling weights, scaled to a maximum of 1 so that equal weights become ones."""
    weights = read_row_values(sample_weight, row_count, "sample_weight")
    return weights / weights.max()


def read_row_values(values: Any, row_count: int, parameter: str) -> Floats:
    """Return one non-negative number per row. None gives ones, and a scalar is broadcast."""
    if values is None:
        return np.ones(row_count)
    if np.isscalar(values):
        values = np.full(row_count, values)
    options: dict[str, Any] = {"dtype": np.float64, "input_name": parameter}
    array = np.asarray(check_array(values, ensure_2d=False, **options))
    if array.shape != (row_count,):
        raise ValueError(f"{parameter} has shape {array.shape}, but X has {row_count} rows")
    if (array < 0).any() or not array.any():
        raise ValueError(f"{parameter} must not be negative, nor all zero")
    return array


def encode_groups(groups: Any, row_count: int) -> Any:
    """Encode `groups` as integers, so that parsing cannot merge labels. Missing stays missing."""
    labels = np.asarray(groups, object)
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"groups has shape {labels.shape}, but X has {row_count} rows")
    codes, _ = pd.factorize(labels.ravel())
    return pd.arrays.IntegerArray(codes, codes < 0)


def make_unique_name(name: str, taken: Collection[str]) -> str:
    while name in taken or name == "*":
        name += "_"
    return name
