"""Validate and parse the target column, and determine its classes."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

import numpy as np

from ..core import limits
from ..core.arrays import Floats
from ..core.dictionary_array import MISSING, DictionaryArray
from ..core.errors import format_choices_hint, format_exact_number, format_names, quote_text
from ..core.partitions import Partitions
from ..core.thresholds import find_interval_indices
from ..statistics.quantiles import GroupedValues, compute_quantiles
from ..statistics.rounding import round_to_steps
from .column import Column, ColumnOptions
from .parsing.columns import parse_labels, parse_numbers
from .parsing.scalars import TICKED, UNTICKED, fold
from .raw_table import RawTable

RARE_CLASS_FRACTION = 0.2  # of the total sample weight
_NEGATIVE_LABELS = frozenset((*UNTICKED, "f", "-1"))
_AFFIRMATIVE_LABELS = frozenset((*TICKED, "t", "+1")) - {"x"}
_QUANTILE_BIN_COUNT = 12  # enough to stratify folds and samples in a numeric target's tails
_MAX_TARGET_MAGNITUDE = 1e60  # Keeps the fourth powers that intervals need from overflowing.


def find_target_option_error(options: ColumnOptions) -> str | None:
    """Return the reason why a column with `options` cannot be the target, or None."""
    if options.kind in ("tags", "date", "time", "ignore"):
        return f"the target cannot be of kind {options.kind}"
    if options.sentinels:
        return "a target does not accept `sentinels`; list its codes in `missing`"
    if options.direction:
        return "`direction` is for the columns that predict the target"
    return None


def fit_quantile_bins(target_values: Partitions[GroupedValues], target: Column) -> Column:
    """Return `target` with its median and quantile bin edges. `target_values` has one group."""
    probabilities = [i / _QUANTILE_BIN_COUNT for i in range(1, _QUANTILE_BIN_COUNT + 1)]
    *bounds, maximum = compute_quantiles(target_values, 1, probabilities)[0].tolist()
    edges = tuple(sorted({bound for bound in bounds if bound < maximum}))
    return target.replace(centre=bounds[_QUANTILE_BIN_COUNT // 2 - 1], bands=edges)


def parse_regression_target(raw_table: RawTable, column: Column) -> Floats:
    """Parse the values of a regression target. NaN means missing."""
    values = parse_numbers(raw_table, column)
    if (is_too_large := np.abs(values) > _MAX_TARGET_MAGNITUDE).any():
        reason = f"a numeric target must be finite, and no larger than {_MAX_TARGET_MAGNITUDE:g}"
        raise raw_table.make_cell_error(int(is_too_large.argmax()), column.name, reason)
    return values


def bin_target_values(numbers: Floats, column: Column) -> DictionaryArray:
    """Assign each number to its class by `cuts` or, for regression, to its quantile bin."""
    codes = find_interval_indices(numbers, np.array(column.cuts or column.bands, np.float64))
    return DictionaryArray.from_labels(codes, [*_format_bin_labels(column), MISSING])


def parse_target(raw_table: RawTable, column: Column) -> DictionaryArray:
    """Parse each row's class or, for regression, its quantile bin."""
    if column.numeric:
        values = column.task.parse_values(raw_table, column)
        cells = bin_target_values(
            parse_numbers(raw_table, column) if values is None else values, column
        )
    else:
        cells = parse_labels(raw_table, column)
    if column.rest is None:
        return cells
    merged_cells = [defaultdict[str, float](float) for _ in cells.cell_sizes]
    for code, fractions in enumerate(merged_cells):
        for label, fraction in cells.get_cell(code).items():
            fractions[label if label in (column.positive, MISSING) else column.rest] += fraction
    return DictionaryArray.from_mappings(cells.codes, merged_cells)


def resolve_positive_class(
    raw_partitions: Partitions[RawTable], target: Column, requested: str
) -> Column:
    """Return `target` with `requested` as its positive class, one-vs-rest if it is multiclass."""
    if reason := target.task.find_classes_error("`positive`"):
        raise ValueError(reason + format_cuts_suggestion(target))
    classes = set().union(
        *raw_partitions.map(lambda raw_table: set(parse_target(raw_table, target).count_values()))
    )
    positive = target.renames.get(requested, requested)
    if classes == {positive}:
        raise ValueError(f"every row is {quote_text(positive)}, so there is no negative class")
    if positive not in classes:
        matches = [label for label in classes if fold(label) == fold(requested)]
        if len(matches) != 1:
            raise ValueError(
                f"{quote_text(requested)} is not a class. "
                f"{format_choices_hint(requested, sorted(classes))}"
            )
        [positive] = matches
    return target.replace(positive=positive, rest=f"not {positive}" if len(classes) > 2 else None)


def find_affirmative_label(classes: Sequence[str]) -> str | None:
    """Return the label that means true, if `classes` is a boolean pair such as `no` and `yes`."""
    by_fold = {fold(label): label for label in classes}
    if len(classes) == 2 and not _NEGATIVE_LABELS.isdisjoint(by_fold):
        return next((by_fold[key] for key in by_fold if key in _AFFIRMATIVE_LABELS), None)
    return None


def find_rare_class(classes: Sequence[str], weights: Floats) -> str | None:
    """Return the one of two `classes` with under `RARE_CLASS_FRACTION` of the weight, or None."""
    if len(classes) == 2 and weights.min() < RARE_CLASS_FRACTION * weights.sum():
        return classes[int(weights.argmin())]
    return None


def choose_default_positive(classes: Sequence[str], weights: Floats) -> str | None:
    """Return the affirmative of two `classes`, else the rarer, or the second in a tie."""
    if len(classes) != 2:
        return None
    return find_affirmative_label(classes) or classes[0 if weights[0] < weights[1] else 1]


def format_positive_request(classes: Sequence[str]) -> str:
    """Return the advice that ends an error about a missing `positive`."""
    return (
        f"Name one of {format_names(classes)} as `positive`. With `learn`, "
        "that is --positive CLASS."
    )


def format_kind_option(name: str, kind: str) -> str:
    """Return the syntax that declares a column's kind, on the command line and in a recipe."""
    flag = shlex.quote(f"{name}={kind}")
    return f"`--column {flag}` (in a recipe, `columns: {{{quote_text(name)}: {kind}}}`)"


def describe_direction_conflict(names: Iterable[str]) -> str:
    return f"a list or a tree cannot enforce the `direction` of {format_names(names)}."


def format_direction_error(names: Iterable[str]) -> str:
    return (
        f"{describe_direction_conflict(names)} "
        "The forms `falling` and `points` can, and `best` chooses between them. Set `--form` or "
        "`form=`; in a recipe, `falling: true` in condense, or the stage points."
    )


def format_cuts_suggestion(target: Column) -> str:
    """Return a sentence to follow `BaseTask.find_classes_error` that suggests `cuts`.

    The cuts are the terciles, unless many rows tie.
    """
    if not (edges := target.bands):
        return ""
    terciles = np.array([edges[len(edges) // 3], edges[2 * len(edges) // 3]])
    min_bin_width = min(np.diff(edges), default=0.0)
    cuts = ", ".join(map(format_exact_number, sorted(set(round_to_steps(terciles, min_bin_width)))))
    return f" The target's quantiles suggest `{{cuts: [{cuts}]}}`."


def _format_bin_labels(column: Column) -> tuple[str, ...]:
    """Return the labels of the intervals that `cuts` or the quantile bin edges define."""
    cuts = [format_exact_number(cut) for cut in column.cuts or column.bands]
    if not cuts:
        return ("any amount",)
    inner = (f"over {low}, up to {high}" for low, high in pairwise(cuts))
    return (f"up to {cuts[0]}", *inner, f"over {cuts[-1]}")


def drop_unlabelled_rows(raw_table: RawTable, column: Column) -> RawTable:
    """Return `raw_table` without the rows whose target is missing."""
    target = parse_target(raw_table, column)
    has_missing = target.find_cells_containing([MISSING])
    if not has_missing.any():
        return raw_table
    is_partial = (has_missing & (target.cell_sizes > 1))[target.codes]
    if is_partial.any():
        raise raw_table.make_cell_error(
            int(is_partial.argmax()), column.name, "a target cannot be partly missing"
        )
    return raw_table.filter_rows(~has_missing[target.codes])


def sort_classes(source: str, target: Column, labels: Collection[str]) -> tuple[str, ...]:
    """Order the class `labels`: bins and ordinal levels ascending, any others lexicographically."""
    limits.CLASSES.check_size(len(labels), f"{source}, column {quote_text(target.name)}")
    if target.rest:
        return tuple(sorted(labels))
    order = _format_bin_labels(target) if target.numeric else target.levels or sorted(labels)
    return tuple(label for label in order if label in labels)


def append_new_classes(
    source: str, target: Column, known: tuple[str, ...], labels: Iterable[str]
) -> tuple[str, ...]:
    """Return the model's `known` classes, followed by the `labels` that only new rows have."""
    classes = (*known, *sorted(set(labels) - {MISSING, *known}))
    limits.CLASSES.check_size(len(classes), f"{source}, column {quote_text(target.name)}")
    return classes


def find_class_mismatch(
    target: str, known: Collection[str], observed: Collection[str]
) -> str | None:
    """Return an error message if `observed` is non-empty and has none of the `known` classes."""
    if not observed or not set(known).isdisjoint(observed):
        return None
    return (
        f"the column {quote_text(target)} has none of the model's classes. It "
        f"has {format_names(observed)}, "
        f"and the model has {format_names(known)}. Check the file, or rename its classes."
    )


def parse_role_values(raw_table: RawTable, columns: Sequence[Column]) -> Floats | None:
    """Parse a task's role `columns` into `Block.role_values`."""
    values = [parse_numbers(raw_table, column) for column in columns]
    for column, numbers in zip(columns, values, strict=True):
        if (is_invalid := ~np.isfinite(numbers)).any():
            reason = "the task needs a finite number here"
            raise raw_table.make_cell_error(int(is_invalid.argmax()), column.name, reason)
    return np.column_stack(values) if values else None
