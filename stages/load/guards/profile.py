"""The properties of a column that the checks read, each computed on first use."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....model import Column
from ....model.core.arrays import Floats
from ....model.core.arrow import match_regex
from ....model.core.threads import lazy
from ....model.data.parsing.numbers import read_numbers
from ....model.data.parsing.scalars import to_text
from ....model.data.raw_column import RawColumn
from ....model.data.raw_table import RawTable
from ..excerpts import sample_labels
from ..headings import is_code_heading, split_heading
from ..listings import detect_apparent_kind
from ..notations import EXACT_INTEGER_LIMIT

MIN_VALUES = 10  # in fewer rows, an ordinary column may well have no value twice
SAMPLE_SIZE = 200  # cells
_MIN_UNIQUE_FRACTION = 0.9  # distinct values per non-missing row


def can_profile(raw_column: RawColumn) -> bool:
    """Return whether the type of `raw_column` can be profiled; an ignored column's may not."""
    return (
        isinstance(raw_column.data, np.ndarray)
        or raw_column.is_text
        or bool(raw_column.declared_kind)
        or raw_column.typed_numbers is not None
    )


@dataclass(eq=False)
class ColumnProfile:
    raw_table: RawTable
    """An excerpt of the table."""
    column: Column
    target: Column
    has_count_column: bool
    """Whether the table has a `count`, so that one row may stand for many."""
    count_rows_per_value: Callable[[Column], float]
    """Computes a column's mean row count per value, by reading the whole table."""

    @property
    def raw_column(self) -> RawColumn:
        return self.raw_table[self.column.name]

    @lazy
    def heading(self) -> str:
        return split_heading(self.column.name.replace("#", " no "))

    @lazy
    def numbers(self) -> Floats | None:
        """Each row's value, if most rows hold a number with either decimal mark."""
        for decimal_mark in () if self.raw_column.declared_kind else (self.column.decimal, ","):
            parsed = read_numbers(
                self.raw_column, self.column.replace(map={}, decimal=decimal_mark)
            )
            if not parsed.is_all_text and (
                parsed.invalid_rows is None
                or np.isfinite(parsed.values).sum() > parsed.invalid_rows.sum()
            ):
                return parsed.values
        return None

    @lazy
    def integers(self) -> Floats:
        """The non-missing values if all are integers without a unit; otherwise empty."""
        values = np.empty(0) if self.numbers is None or self.column.unit else self.numbers
        if any((subset > np.floor(subset)).any() for subset in (values[:SAMPLE_SIZE], values)):
            return np.empty(0)
        return values[~np.isnan(values)]

    @lazy
    def labels(self) -> list[str]:
        """A sample of the distinct non-missing values. Empty for quantities and declared lists."""
        if self.column.is_multivalued and self.apparent_kind:  # its cells will be split
            return []
        if self.column.numeric or (self.numbers is not None and not self._has_numeric_codes()):
            return []
        return sample_labels(self.raw_column, self.column, SAMPLE_SIZE)

    @lazy
    def apparent_kind(self) -> str | None:
        """The list or range kind that the cells seem to have."""
        is_text = self.numbers is None and not self.column.numeric
        return (
            detect_apparent_kind(self.raw_column.sample_distinct(SAMPLE_SIZE)[1])
            if is_text
            else None
        )

    @lazy
    def counts(self) -> tuple[int, int]:
        """The numbers of distinct values and of non-missing rows."""
        if self.numbers is not None and (np.abs(self.integers) < EXACT_INTEGER_LIMIT).all():
            return len(np.unique(self.integers)), len(self.integers)
        raw_column = self.raw_column.exact
        sizes, renames = np.bincount(raw_column.codes), self.column.renames
        texts = map(to_text, raw_column.sample_distinct(min(SAMPLE_SIZE, len(sizes)))[1])
        sizes[[code for code, text in enumerate(texts) if not renames.get(text, text)]] = 0
        return int(np.count_nonzero(sizes)), int(sizes.sum())

    @property
    def value_count(self) -> int:
        return self.counts[0]

    @property
    def is_mostly_distinct(self) -> bool:
        return 2 * self.value_count > self.counts[1]

    @property
    def is_nearly_unique(self) -> bool:
        has_labels = len(self.labels) >= MIN_VALUES and not self.has_count_column
        return has_labels and self.value_count > _MIN_UNIQUE_FRACTION * self.counts[1]

    def _has_numeric_codes(self) -> bool:
        """Return whether the numbers are integers under a code's heading, or zero-padded (007)."""
        if is_code_heading(self.column.name):
            return bool(len(self.integers))
        return bool(
            self.raw_column.is_text
            and len(self.integers)
            and match_regex(self.raw_column.data[:SAMPLE_SIZE], r"^0\d+$").any()
        )
