"""Stratify the histograms by a second column, for a criterion that has the `by` option.

Each pair of that column's value and a label becomes its own label, `value * label_count + label`.
Counting, histogram subtraction and threshold refinement then work as for any table with that many
classes. For regression, each value likewise has its own moments.
"""

from dataclasses import dataclass, replace

import numpy as np

from ....model.core.arrays import compute_segment_lengths, gather_segments
from ....model.core.errors import quote_text
from ....plugins.criterion import Criterion, check_column_names, get_by_column
from .binning import BinnedData
from .features import Feature, Features

# Every histogram grows by this factor. A column with more bins is continuous, not a grouping.
_MAX_STRATA = 100


@dataclass(frozen=True)
class Strata:
    feature: int
    size: int
    """The number of strata. Missing is the last, if the column has missing values."""

    @staticmethod
    def from_criterion(criterion: Criterion, features: Features) -> "Strata | None":
        """Return the strata of the criterion's `by` column, or None if it has none.

        Raise ValueError if `by` does not name a column that partitions the rows into few groups.
        """
        if (by := get_by_column(criterion)) is None:
            return None
        check_column_names("by", [by], features.column_names)
        matches = [
            index for index, feature in enumerate(features.items) if feature.column.name == by
        ]
        if not matches or features.items[matches[0]].tag is not None:
            raise ValueError(
                f"`by` names {quote_text(by)}, but tags do not divide rows into groups."
            )
        index = matches[0]
        if features.bin_counts[index] > _MAX_STRATA:
            advice = (
                "Give it `cuts`" if features.items[index].column.numeric else "Merge some by `map`"
            )
            raise ValueError(
                f"`by` names {quote_text(by)}, which has more than {_MAX_STRATA} values. {advice}."
            )
        return Strata(index, int(features.bin_counts[index] + features.has_missing[index]))

    def get_value_names(self, features: Features) -> tuple[str, ...]:
        feature = features.items[self.feature]
        names = _format_bin_names(feature) if feature.column.numeric else feature.column.values
        return (*names, "")[: self.size]

    def stratify_labels(self, binned: BinnedData) -> BinnedData:
        binned, label_column = self._expand_mixtures(binned), len(binned.bin_counts)
        label_count = binned.label_count * self.size
        dtype = np.promote_types(binned.bins.dtype, np.min_scalar_type(label_count))
        bins = np.empty((len(binned.bins), label_column + 2), dtype)
        bins[:, :label_column], bins[:, -1] = binned.bins[:, :label_column], binned.bins[:, -1]
        # Only a row with zero weight can be in a bin beyond the last.
        stratum = np.minimum(bins[:, self.feature], self.size - 1)
        bins[:, label_column] = stratum * binned.label_count + binned.bins[:, label_column]
        return replace(binned, bins=bins, label_count=label_count)

    def _expand_mixtures(self, binned: BinnedData) -> BinnedData:
        """Replace each entry whose `by` cell is probabilistic by one weighted entry per value."""
        feature, mixtures = self.feature, binned.mixtures
        mixture_rows = np.flatnonzero(binned.bins[:, feature] > binned.bin_counts[feature])
        if not len(mixture_rows):
            return binned
        start, items = gather_segments(
            mixtures.start,
            mixtures.code_offset[feature] + binned.bins[mixture_rows, feature].astype(np.int64),
        )
        copies = np.ones(len(binned.bins), np.int64)
        copies[mixture_rows] = compute_segment_lengths(start)
        entry = np.arange(len(copies)).repeat(copies)
        bins = binned.bins[entry]
        weight = binned.sample_weight[entry] if len(binned.sample_weight) else np.ones(len(entry))
        is_mixture = bins[:, feature] > binned.bin_counts[feature]
        bins[is_mixture, feature] = mixtures.bin[items]
        weight[is_mixture] *= mixtures.probability[items]
        rows_per_weight = (
            binned.rows_per_weight[entry] if len(binned.rows_per_weight) else binned.rows_per_weight
        )
        raw_values = {index: values[entry] for index, values in binned.raw_values.items()}
        target_values = None if binned.target_values is None else binned.target_values[entry]
        return replace(
            binned,
            bins=bins,
            sample_weight=weight,
            rows_per_weight=rows_per_weight,
            raw_values=raw_values,
            target_values=target_values,
        )


def _format_bin_names(feature: Feature) -> list[str]:
    """Name each bin of a numeric feature by its declared cuts, or else by its range of values."""
    if cuts := feature.column.cuts:
        return [*(f"<= {cut:.15g}" for cut in cuts), f"> {cuts[-1]:.15g}"]
    assert feature.extent is not None
    extents = feature.extent[:, :-1].T.tolist()
    return [f"{low:.15g}" if low == high else f"{low:.15g} to {high:.15g}" for low, high in extents]
