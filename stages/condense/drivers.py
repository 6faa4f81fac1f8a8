"""The search drivers of lists: for classification, for a falling list, and for regression."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...model import RuleSet
from ...model.core.arrays import Floats
from ...model.data.effective_counts import ClassSampleSizes
from ...model.rules.decision_threshold import compute_margin, compute_required_level
from ..shared.list_thresholds import Conditions, refine_thresholds
from ..shared.search.codes import Codebook
from ..shared.search.driver import SearchDriver, SearchInput
from ..shared.search.sample import MAX_SAMPLES, SearchSample
from .counting import fit_rule_means, fit_rule_probabilities
from .falling import FallingConstraint
from .incoming import IncomingBaseline
from .problem import MAX_FEATURES
from .regression import RegressionAnnealingSearch, compute_pooled_evidence
from .search import MAX_CONDITIONS, MAX_RULES, AnnealingSearch

_RETRY_BUDGET_FACTOR = 0.85  # For a second search, if the first exceeds the budget.


@dataclass
class _ListDriver(SearchDriver[Conditions]):
    template: RuleSet
    """Has the columns, the target and the form of the result."""
    regrets: Floats | None = None
    """The error costs, if they are unequal."""

    def can_search(self) -> bool:
        return self.stage.max_rules != 1

    def refine_rules(self, rules: list[Conditions], sample: SearchSample) -> list[Conditions]:
        return refine_thresholds(rules, self.table, self.regrets, sample.coarse_edges)

    def _warn_on_search_limits(self, rules: RuleSet, codebook: Codebook) -> RuleSet:
        """Notify the user of each built-in limit that bound the search, and return `rules`."""
        if len(rules) == MAX_RULES != self.stage.max_rules:
            self.context.notice(f"The list reached the search's limit of {MAX_RULES} rules.")
        max_length = max(len(rule.conditions) for rule in rules.rules)
        if max_length == MAX_CONDITIONS != self.stage.max_conditions:
            self.context.notice(
                f"A rule reached the search's limit of {MAX_CONDITIONS} conditions."
            )
        if len(codebook.splittable) > MAX_FEATURES:
            self.context.notice(
                f"Of {len(codebook.splittable):,} columns and tags, the search used the "
                f"{MAX_FEATURES} that its trees relied on most."
            )
        return rules


class RegressionListDriver(_ListDriver):
    @cached_property
    def class_sizes(self) -> ClassSampleSizes:
        return compute_pooled_evidence(self.table)

    def select_rules(self, inputs: SearchInput) -> RuleSet:
        return self._warn_on_search_limits(super().select_rules(inputs), inputs.codebook)

    def search_rules(self, inputs: SearchInput) -> list[Conditions]:
        return RegressionAnnealingSearch(inputs, self.template.falling).search_from_empty()

    def count_rules(self, rules: list[Conditions], codebook: Codebook | None) -> RuleSet:
        discounts = codebook.sample.set_discounts_by_name if codebook else {}
        return fit_rule_means(rules, self.template, self.table, self.stage.min_support, discounts)


@dataclass
class ClassificationListDriver(_ListDriver):
    """Falls back to the incoming rules if the search finds no list that is nearly as good."""

    constraint: FallingConstraint | None = None
    """Requests a falling list."""

    screens_columns = False  # The forest that proposes rules does so.

    def learn_rules(self) -> RuleSet:
        """Run the sequence, and again with a lower budget if the first rule exceeds the budget.

        Pruning that rule or refining its thresholds can cause this, and then nothing is flagged.
        """
        rules, constraint = super().learn_rules(), self.constraint
        if not (constraint and constraint.target and constraint.target[0] == "budget"):
            return rules
        budget, row_count = constraint.target[1], self.class_sizes.effective_sizes.sum()
        limit = compute_required_level("budget", budget, row_count, compute_margin("budget", "", 0))
        if len(rules) == 1 or _get_first_rule_fraction(rules) <= limit:
            return rules
        self.constraint = constraint._replace(target=("budget", budget * _RETRY_BUDGET_FACTOR))
        retried = super().learn_rules()
        return retried if _get_first_rule_fraction(retried) <= limit else rules

    def select_rules(self, inputs: SearchInput) -> RuleSet:
        codebook, baseline = inputs.codebook, self._build_baseline(inputs.codebook)
        # A list misclassifies every class that has no rule, so with many classes the search may be
        # unable to match the incoming rules.
        missed_weight = (
            np.sort(self.class_sizes.weight)[:-MAX_RULES].sum() if self.regrets is None else 0
        )
        excess = missed_weight - baseline.tolerance
        if excess > 0 and excess > baseline.pruned_loss:
            fallback = self._build_fallback(baseline, self.count_rules([], codebook))
            if fallback and baseline.compute_loss(fallback) < missed_weight:
                return self._warn_on_fallback(fallback)
        rules = super().select_rules(inputs)
        fallback = self._build_fallback(baseline, rules)
        if fallback and baseline.is_worth_length(fallback, rules):
            improved = self._search.improve_rules(
                [r.conditions for r in fallback.conditional_rules]
            )
            if improved is None or baseline.is_worth_length(
                fallback, rules := self.refine_and_count(improved, codebook)
            ):
                return self._warn_on_fallback(fallback)
        return self._warn_on_search_limits(rules, codebook)

    def search_rules(self, inputs: SearchInput) -> list[Conditions]:
        self._search = AnnealingSearch(inputs, self.regrets, self.constraint)
        return self._search.search_from_empty()

    def count_rules(self, rules: list[Conditions], codebook: Codebook | None) -> RuleSet:
        sizes = self.class_sizes
        if codebook:
            design_ratio = codebook.get_max_design_effect(rules) / self.table.design_effect
            sizes = sizes._replace(effective_sizes=sizes.effective_sizes / design_ratio)
        return fit_rule_probabilities(
            rules, self.template, self.table, self.stage.min_support, sizes
        )

    def _build_baseline(self, codebook: Codebook) -> IncomingBaseline:
        sizes, min_design_effect = self.class_sizes, codebook.sample.design_effects.min()
        return IncomingBaseline(
            self.incoming,
            codebook,
            sizes.weight,
            sizes.effective_sizes * self.table.design_effect / min_design_effect,
            self.regrets,
            max(1.0, self.stage.simplicity),
        )

    def _build_fallback(self, baseline: IncomingBaseline, rules: RuleSet) -> RuleSet | None:
        """Return the incoming rules as a list if they clearly beat `rules`.

        Return None otherwise, or if the limits or a direction forbid that list.
        """
        if any(c.direction for c in self.table.columns) or not baseline.is_clearly_better(rules):
            return None
        positive = self.constraint.positive if self.constraint else None
        conditions = baseline.as_list(self.stage.min_support, positive)
        if conditions is None or len(conditions) >= (self.stage.max_rules or np.inf):
            return None
        if max(map(len, conditions), default=0) > (self.stage.max_conditions or np.inf):
            return None
        return self.count_rules(conditions, baseline.codebook)

    def _warn_on_fallback(self, rules: RuleSet) -> RuleSet:
        """Notify the user that the incoming `rules` were retained, and return them."""
        self.context.notice(
            f"Within its limits ({MAX_RULES} rules, {MAX_CONDITIONS} conditions a rule, a sample "
            f"of {MAX_SAMPLES:,} rows), the search found no list nearly as good as the incoming "
            f"rules, so {len(rules):,} of those were kept. `max_rules` gives a shorter, less "
            "accurate list."
        )
        return rules


def _get_first_rule_fraction(rules: RuleSet) -> float:
    return float(rules.counts[0].sum() / rules.counts.sum())
