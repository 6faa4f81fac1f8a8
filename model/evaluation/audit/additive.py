"""Audit additive rules, which may overlap, and whose score is the total of their points."""

from functools import cached_property

import numpy as np

from ...core.arrays import Floats, Ints, sum_by_index
from ...core.errors import RulemillError, format_names
from ...data.standard_errors import SamplingDesign, compute_design_effects
from ...rules.additive_matcher import AdditiveMatches
from ...rules.base_rule_set import R
from ...rules.rule import find_nearest_totals
from ..scorecards import recount_scorecard
from .base import Audit
from .classification import ClassificationAudit
from .distributions import ScoreLevels, compare_scores
from .drift import Shift
from .regression import RegressionAudit


class AdditiveAudit(Audit[R]):
    unreached_advice = "Check its conditions."
    matches: AdditiveMatches

    @property
    def printed_rule_count(self) -> int:
        return len(self.rules) - 1

    def _compute_coverage_design_effects(self) -> Floats:
        """Treat each rule as a separate two-way split of the rows."""
        row, rule, fraction = self.matches.list_entries()
        memberships = (
            sum_by_index(row[rule == index], fraction[rule == index], len(self.rows.block))
            for index in range(len(self.rules))
        )
        return np.array(
            [
                _compute_fraction_design_effect(self.rows.design, membership)
                for membership in memberships
            ]
        )

    def _find_shadowing_rules(
        self, index: int, row: Ints, rule: Ints
    ) -> tuple[tuple[int, ...], bool]:
        return (), False


class ScorecardAudit(AdditiveAudit[R], ClassificationAudit[R]):
    @cached_property
    def _score_levels(self) -> ScoreLevels:
        """Assign rows to totals as the counted rows were, so that the fractions are comparable."""
        rules = self.rules
        totals = np.array([level.key for level in rules.levels], np.float64)
        weights = np.array([0.0 if rules.stale else sum(level.counts) for level in rules.levels])
        return ScoreLevels(
            totals, weights, self.rows.design, find_nearest_totals(totals, self.matches.total)
        )

    @cached_property
    def recounted_scorecard(self) -> R:
        """The model, with its logistic function and counts refitted to these rows."""
        return recount_scorecard(self.rules, self.rows.table)

    def _recount_statistics(self) -> R:
        if new_classes := self.classes[len(self.rules.classes) :]:
            raise RulemillError(
                f"the points model has the classes {format_names(self.rules.classes)}, so it "
                f"cannot be recounted on rows of {format_names(new_classes)}"
            )
        return self.recounted_scorecard


class AdditiveRegressionAudit(AdditiveAudit[R], RegressionAudit[R]):
    def _compare_distributions(self) -> list[Shift]:
        note = self.rules.typed_notes.score_distribution
        if note is None or self.rules.stale:
            return []
        scores = self.rules.compute_estimates(self.matches)[:, 0]
        return compare_scores(
            self.rules, note.thresholds, note.shares_above, scores, self.rows.design
        )


def _compute_fraction_design_effect(design: SamplingDesign, membership: Floats) -> float:
    """Return the design effect of a subset's fraction, given each row's `membership` in [0, 1]."""
    side, row = np.divmod(np.arange(2 * len(membership)), len(membership))
    split_design = design.select_rows(row, np.concatenate([membership, 1 - membership]))
    return float(compute_design_effects(split_design, np.zeros_like(row), side, (1, 2))[0, 0])
