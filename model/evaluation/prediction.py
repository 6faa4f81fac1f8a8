"""Apply a rule set to new rows, and report values that were not seen in training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Flags, Floats
from ..core.dictionary_array import MISSING, Cells, DictionaryArray, find_missing_rows
from ..core.errors import RulemillError, format_count, format_names, quote_text
from ..core.partitions import LocalPartitions, Partitions
from ..core.sentinels import find_typical_codes, find_untagged_nans
from ..data.column import Column
from ..data.non_data_rows import find_unpredictable_rows
from ..data.parsing.label_variants import list_typed_values
from ..data.raw_table import RawTable
from ..io.new_data import adapt_columns, parse_columns
from ..io.readers import log_notice, read_raw_table
from ..rules.base_rule_set import BaseRuleSet, MatchResult
from .undefined_values import apply_transforms
from .unknown_labels import (
    LabelsByColumn,
    collect_labels,
    find_unknown_labels,
    warn_of_unknown_labels,
)

# For each live model, the columns with unknown labels that have not been checked against data. Only
# its first prediction checks them, so that a loop over single rows warns once.
_UNCHECKED_COLUMNS = WeakKeyDictionary[BaseRuleSet, set[str]]()


@dataclass(frozen=True)
class PredictionBatch:
    rules: BaseRuleSet
    cells: Mapping[str, Cells]
    matches: MatchResult
    is_data_row: Flags
    """Mask of the source rows that `cells` and `matches` cover. The others are not data rows."""

    def predict_labels(self, outcomes: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return each row's outcome. `outcomes` replaces the rules' text outcomes, if provided."""
        outcomes = np.array(self.rules.outcomes, object) if outcomes is None else outcomes
        return self._expand_to_source_rows(
            outcomes.take(self.rules.decide_outcomes(self.matches)), None
        )

    def predict_values(self) -> Floats:
        return self._expand_to_source_rows(self.rules.compute_estimates(self.matches)[:, 0], np.nan)

    def predict_probabilities(self) -> Floats:
        return self._expand_to_source_rows(self.rules.compute_estimates(self.matches), np.nan)

    def _expand_to_source_rows(
        self, predictions: NDArray[Any], fill_value: float | None
    ) -> NDArray[Any]:
        if len(predictions) == len(self.is_data_row):
            return predictions
        expanded = np.full((len(self.is_data_row), *predictions.shape[1:]), fill_value)
        expanded[self.is_data_row] = predictions
        return expanded


class UnseenValueTracker:
    """Counts values not seen in training, including missing, over batches of rows."""

    def __init__(self) -> None:
        self.row_count = 0
        self.value_counts: dict[str, Counter[str]] = {}
        self.skipped_rows: list[int] = []
        """The row numbers of the rows that are not data, such as totals and footnotes."""
        self.labels: dict[str, set[str]] = {}
        """All labels in the data, for each column in which a rule names an unknown label."""

    def add_labels(self, labels: LabelsByColumn) -> None:
        for name, column_labels in labels.items():
            self.labels.setdefault(name, set()).update(column_labels)

    def record_rows(
        self,
        rules: BaseRuleSet,
        cells: Mapping[str, Cells],
        row_total: int,
        undefined: Mapping[str, Flags] = {},
    ) -> Flags:
        """Count the unseen values in a batch. Return a mask of the rows that have any.

        `cells` are the source's cells, and `undefined` is as in `TransformedCells`.
        """
        has_unseen, missing_masks = np.zeros(row_total, bool), dict(undefined)
        code_limits = get_code_limits(rules)
        for column in rules.inputs:
            column_cells = cells[column.name]
            if not column.has_missing:  # a transform may have replaced it under the same name
                is_missing = (
                    find_missing_rows(column_cells)
                    if isinstance(column_cells, DictionaryArray)
                    else find_untagged_nans(column_cells)
                )
                missing_masks[column.name] = missing_masks.get(column.name, False) | is_missing
            if isinstance(column_cells, np.ndarray) and (limits := code_limits.get(column.name)):
                is_code = find_typical_codes(column_cells, limits, column.is_temporal)
                if is_code.any():
                    codes = Counter(column_cells[is_code].tolist())
                    self.value_counts.setdefault(column.name, Counter()).update(
                        {column.numeric_handler.format_value(c): n for c, n in codes.items()}
                    )
                    has_unseen |= is_code
            # If the training values were withheld, any value may be one of them.
            if isinstance(column_cells, DictionaryArray) and not column.withheld_values:
                known = {*column.values, MISSING}
                counts = (
                    {} if known.issuperset(column_cells.values) else column_cells.count_values()
                )
                if unseen_counts := {
                    value: count for value, count in counts.items() if value not in known
                }:
                    self.value_counts.setdefault(column.name, Counter()).update(unseen_counts)
                    has_unseen |= column_cells.find_cells_containing(unseen_counts)[
                        column_cells.codes
                    ]
        for name, mask in missing_masks.items():
            if row_count := int(np.count_nonzero(mask)):
                self.value_counts.setdefault(name, Counter())[MISSING] += row_count
                has_unseen |= mask
        self.row_count += int(np.count_nonzero(has_unseen))
        return has_unseen

    def merge_counts(self, other: "UnseenValueTracker") -> None:
        self.row_count += other.row_count
        self.skipped_rows += other.skipped_rows
        self.add_labels(other.labels)
        for name, counts in other.value_counts.items():
            self.value_counts.setdefault(name, Counter()).update(counts)

    def emit_warnings(self, rules: BaseRuleSet) -> None:
        if _get_unchecked_columns(rules):
            warn_of_unknown_labels(rules, self.labels)
            _UNCHECKED_COLUMNS[rules] = set()
        if self.skipped_rows:
            log_notice(
                f"Gave no prediction for {format_count(len(self.skipped_rows), 'row')} "
                "with the column "
                f"names again, a total or a footnote, first in row {self.skipped_rows[0]}."
            )
        if not self.row_count:
            return
        details = []
        for name in (name for name in list_checked_columns(rules) if name in self.value_counts):
            counts = self.value_counts[name]
            values = sorted(counts.keys() - {MISSING}, key=lambda value: (-counts[value], value))
            descriptions = [format_names(values)] if values else []
            descriptions += [describe_missing(rules, name)] if MISSING in counts else []
            details.append(f"{quote_text(name)} has {' and '.join(descriptions)}")
        rows_text = format_count(self.row_count, "row")
        log_notice(
            f"{rows_text} had a value or a blank that training never had: {'; '.join(details)}."
        )


def get_code_limits(rules: BaseRuleSet) -> Mapping[str, Sequence[float]]:
    """Return, by column, the limits beyond which a typical sentinel code is unseen."""
    return note.code_limits if (note := rules.typed_notes.data) else {}


def list_checked_columns(rules: BaseRuleSet) -> list[str]:
    """Return the columns checked for unseen values: the inputs, then the transforms' outputs."""
    outputs = (name for fitted in rules.needed_transforms for name in fitted.outputs)
    return list(dict.fromkeys([*(column.name for column in rules.inputs), *outputs]))


def describe_missing(rules: BaseRuleSet, name: str) -> str:
    """Return the phrase that messages use for a missing value in column `name`."""
    is_derived = any(name in fitted.outputs for fitted in rules.needed_transforms)
    return "an undefined value" if is_derived else "a blank"


def conform_input_columns(
    rules: BaseRuleSet, raw_partitions: Partitions[RawTable], missing: tuple[str, ...] = ()
) -> list[Column]:
    """Return the input columns of `rules`, adapted to the cell formats of the whole table."""
    return adapt_columns(
        raw_partitions.map_partitions(_select_data_rows, rules), rules.inputs, missing
    )


def predict_partition(
    rules: BaseRuleSet, raw_table: RawTable, columns: Sequence[Column], tracker: UnseenValueTracker
) -> tuple[PredictionBatch, Flags]:
    """Return the predictions for one partition, and a mask of its data rows with unseen values."""
    data, is_data_row = _filter_data_rows(raw_table, rules)
    tracker.skipped_rows += map(raw_table.get_row_number, np.flatnonzero(~is_data_row).tolist())
    cells = parse_columns(data, columns)
    transformed_cells, undefined = apply_transforms(rules, cells, data.row_count)
    tracker.add_labels(
        collect_labels({name: transformed_cells[name] for name in _get_unchecked_columns(rules)})
    )
    prediction = PredictionBatch(
        rules,
        cells,
        rules.transformed_matcher.match(transformed_cells, data.row_count),
        is_data_row,
    )
    return prediction, tracker.record_rows(rules, cells, data.row_count, undefined)


def apply_rules(rules: BaseRuleSet, data: Any) -> PredictionBatch:
    """Read `data`, match it against `rules`, and warn of values not seen in training."""
    raw_table = read_raw_table(
        data, needed_columns=[name for column in rules.inputs for name in column.sources]
    )
    tracker = UnseenValueTracker()
    prediction, _ = predict_partition(
        rules, raw_table, conform_input_columns(rules, LocalPartitions(raw_table)), tracker
    )
    tracker.emit_warnings(rules)
    return prediction


def cast_outcomes(rules: BaseRuleSet, dtype: Any) -> NDArray[Any]:
    """Return the outcomes as labels of a numpy or pandas `dtype`. A deferral remains text."""
    from pandas.api.types import pandas_dtype

    requested_dtype: Any = pandas_dtype(dtype)
    if getattr(requested_dtype, "categories", None) is not None:
        requested_dtype = requested_dtype.categories.dtype
    if requested_dtype.kind not in "biuf":
        return np.array(rules.outcomes, object)
    numpy_dtype = np.dtype(getattr(requested_dtype, "numpy_dtype", requested_dtype))
    labels = []
    for label in rules.classes:
        # A long numeric code has two forms; the exact one prints the same as the label.
        forms = sorted(list_typed_values(label), key=lambda form: str(form) != label.lstrip("+0"))
        typed = np.array(forms[:1]).astype(numpy_dtype).tolist()
        if not typed or (numpy_dtype.kind != "f" and typed != forms[:1]) or typed[0] in labels:
            raise RulemillError(
                f"the class {quote_text(label)} has no distinct value in the dtype "
                f"{requested_dtype}"
            )
        labels += typed
    extra_outcomes = rules.outcomes[len(labels) :]
    return np.array([*labels, *extra_outcomes], object if extra_outcomes else numpy_dtype)


def warn_of_typed_labels(target: str, data: Any) -> None:
    """Warn if `data[target]` is numeric or boolean, since text silently compares unequal to it."""
    labels = data.get(target) if hasattr(data, "iloc") else None
    if getattr(getattr(labels, "dtype", None), "kind", "O") in "biuf":
        log_notice(
            f"The predictions are text, so none equals a value of {quote_text(target)}. "
            f"For its own type, pass dtype=data[{quote_text(target)}].dtype; for text, dtype=str."
        )


def _get_unchecked_columns(rules: BaseRuleSet) -> set[str]:
    if rules not in _UNCHECKED_COLUMNS:
        _UNCHECKED_COLUMNS[rules] = {column.name for _, column, _ in find_unknown_labels(rules)}
    return _UNCHECKED_COLUMNS[rules]


def _filter_data_rows(raw_table: RawTable, rules: BaseRuleSet) -> tuple[RawTable, Flags]:
    """Return the data rows, with the model's column names, and the mask that selects them."""
    if raw_table.is_from_file:
        raw_table = raw_table.rename_to_match(rules.source_names)
    is_data_row = ~find_unpredictable_rows(raw_table, rules.inputs, rules.target)
    return raw_table.filter_rows(is_data_row), is_data_row


def _select_data_rows(raw_table: RawTable, rules: BaseRuleSet) -> RawTable:
    return _filter_data_rows(raw_table, rules)[0]
