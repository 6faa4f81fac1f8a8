"""The base class of split criteria."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from ..model.core.arrays import Floats
from ..model.core.errors import format_choices_hint, quote_text
from ..model.core.options import Options
from .splits import Splits


class Criterion(Options):
    """Scores candidate splits from sums over their rows. Its pydantic fields are recipe options.

    It reads `Splits.counts` for classes, and `means` and `variances` for a numeric target. One with
    a field `by`, which names a column, also has them by that column, which is then not split on.
    """

    name: ClassVar[str]
    binary_only: ClassVar[bool] = False
    """Whether it can score only splits with two branches."""
    ordered_classes: ClassVar[bool] = False
    """Whether it treats the classes as ordered, lowest first."""
    needs_classes: ClassVar[bool] = False
    needs_amounts: ClassVar[bool] = False
    """If `needs_classes` or `needs_amounts` is set, the other target type is rejected up front."""

    @abstractmethod
    def score(self, splits: Splits) -> Floats:
        """Return one score per candidate; higher is better. -inf rejects one, and NaN is an error.

        A call covers many nodes, and calls may run concurrently on several threads.
        """

    def rank(self, best: Splits, scores: Floats) -> Floats:
        """Return the scores that rank the columns, given each one's `best` candidate and `scores`.

        All of a node's columns are in the same call.
        """
        return scores

    def check(self, columns: Sequence[str]) -> None:
        """Raise ValueError if the options are invalid for a table with these `columns`."""


def get_by_column(criterion: Criterion) -> str | None:
    """Return the criterion's `by` option: the column that its statistics are grouped by, if any."""
    by = getattr(criterion, "by", None)
    return by if isinstance(by, str) else None


def check_column_names(option: str, names: Iterable[str], columns: Sequence[str]) -> None:
    """Raise ValueError if any of `names`, which come from `option`, is not in `columns`."""
    for name in names:
        if name not in columns:
            hint = format_choices_hint(name, columns)
            raise ValueError(
                f"`{option}` names {quote_text(name)}, which is not an attribute. {hint}"
            )
