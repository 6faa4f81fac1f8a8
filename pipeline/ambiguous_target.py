"""Stop a run whose target may be a count, if its rules are useless as a classifier."""

import numpy as np

from ..model import RulemillError, RuleSet, Table
from ..model.core.errors import quote_text
from ..model.data.target import format_kind_option

_MIN_ERROR_REDUCTION = 0.1  # as a fraction of the majority-class baseline's training errors


def check_ambiguous_target(rules: RuleSet, source: Table) -> None:
    """Raise if `source.ambiguous_target` is set and `rules` hardly beat a constant prediction."""
    if not source.ambiguous_target or not rules.classes:
        return
    counts = np.array([level.counts for level in rules.levels])
    totals = counts.sum(axis=0)
    gain = counts.max(axis=1).sum() - totals.max()
    if gain > _MIN_ERROR_REDUCTION * (totals.sum() - totals.max()):
        return
    name, majority = source.target.name, rules.classes[int(totals.argmax())]
    raise RulemillError(
        f"{quote_text(name)} may be a count or class codes. Read as classes, "
        "it gives rules that are "
        f"hardly more accurate than always answering {quote_text(majority)}. To predict its mean, "
        f"add {format_kind_option(name, 'number')}. To keep the classes, add "
        f"{format_kind_option(name, 'category')}."
    )
