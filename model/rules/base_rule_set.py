"""The model's data: its rules, the form that combines them, and the columns that they read."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ..core.arrays import Floats, Ints, find_argmax
from ..core.dictionary_array import Cells
from ..core.errors import RulemillError
from ..core.names import format_name
from ..data.column import Column
from ..data.condition import Condition
from ..data.formulas.expression import Formula
from ..data.table import Block
from ..data.task import BaseTask
from ..data.transforms import DERIVE, FittedTransform, find_dependencies
from ..metadata import Notes
from .additive_matcher import AdditiveMatcher, AdditiveMatches
from .decision_threshold import ThresholdPolicy
from .expression import Expression
from .form import Form, create_list_form
from .matcher import FirstRuleMatcher, Matches
from .policy import Policy
from .rule import PredictionEntry, Rule
from .tree_arrays import TreeArrays

MatchResult = Matches | AdditiveMatches
"""Per-row match result: the first matching rule index, or the additive total."""


@dataclass(frozen=True, eq=False, repr=False)
class BaseRuleSet:
    """Rules, and the metadata needed to apply them. The last rule has no conditions.

    The modules that print, store and score rules take this class. `RuleSet` exposes them as
    methods.
    """

    columns: tuple[Column, ...]
    target: Column
    classes: tuple[str, ...]
    """Empty for a numeric target."""
    rules: tuple[Rule, ...]
    smoothing: float = 1.0
    weighted: bool = False
    """Whether the counts are sums of sampling weights."""
    tree: TreeArrays | None = None
    """The tree whose leaves, in preorder, are these rules. If set, they are mutually exclusive."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    policy: Policy | None = None
    """The policy that chose the outcomes. None means the most probable class."""
    stale: str | None = None
    """The source file, if it was edited or is rule text. Counts and probabilities are then invalid.
    """
    transforms: tuple[FittedTransform, ...] = ()
    """The transforms that produce `columns` from the source's columns, in order."""
    falling: bool = False
    """Whether every rule describes the positive class, in descending order of risk."""
    form: Form = field(default_factory=create_list_form)
    """How the rules combine."""
    from_text: bool = False
    """Whether the `stale` file is rule text, which never had statistics."""
    set_names: Mapping[frozenset[str], str] = field(default_factory=dict)
    """User-defined names of label sets. They affect only how rules are printed."""

    def __post_init__(self) -> None:
        # The tree can route rows on its own, so it needs the same transforms as the rules.
        if self.tree is not None and self.tree.transforms is not self.transforms:
            object.__setattr__(self, "tree", replace(self.tree, transforms=self.transforms))

    def __len__(self) -> int:
        return len(self.rules)

    @property
    def form_name(self) -> str:
        """The form, as a value of `learn --form`."""
        return self.form.get_name(self)

    @property
    def task(self) -> BaseTask:
        return self.target.task

    @property
    def conditional_rules(self) -> tuple[Rule, ...]:
        """The rules other than `default_rule`."""
        return self.rules[:-1]

    @property
    def default_rule(self) -> Rule:
        """The last rule, which gives the prediction of a row that no other rule matches."""
        return self.rules[-1]

    @property
    def base_points(self) -> float:
        """The total of a row that no conditional rule matches; 0 unless the rules add points."""
        return self.default_rule.points

    @property
    def condition_count(self) -> int:
        return sum(len(rule.conditions) for rule in self.rules)

    @property
    def positive(self) -> str | None:
        """The positive class, if there is one."""
        return self.target.positive

    @property
    def falling_class(self) -> int | None:
        """In a falling list, the index of the positive class."""
        return self.classes.index(self.positive) if self.falling and self.positive else None

    @property
    def closes_tree(self) -> bool:
        """Whether the last rule is a tree's fallback: it has overall statistics, but is no leaf."""
        return self.tree is not None and len(self) > 1

    @cached_property
    def fixed_rule_count(self) -> int:
        """The number of leading user-defined rules, or 0 if no rule was learned."""
        return next((index for index, rule in enumerate(self.rules) if not rule.is_user_defined), 0)

    @cached_property
    def tested(self) -> tuple[Column, ...]:
        """The columns that the rules use."""
        names = {condition.column for rule in self.rules for condition in rule.conditions}
        return tuple(column for column in self.columns if column.name in names)

    @cached_property
    def needed_transforms(self) -> tuple[FittedTransform, ...]:
        """The transforms that `tested` depend on."""
        return tuple(self.transforms[i] for i in find_dependencies(self.transforms, self.tested)[0])

    @property
    def needed_plugins(self) -> tuple[FittedTransform, ...]:
        """The `needed_transforms` that are plugins rather than formulas stored in the model."""
        return tuple(fitted for fitted in self.needed_transforms if fitted.name != DERIVE)

    @property
    def formulas(self) -> dict[str, Formula]:
        """The formulas of the needed derived columns, by name. Each may use earlier ones."""
        definitions = ((fitted.outputs, fitted.formula) for fitted in self.needed_transforms)
        return {name: formula for names, formula in definitions if formula for name in names}

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """The source columns that prediction needs: `tested`, or their transforms' inputs."""
        return find_dependencies(self.transforms, self.tested)[1]

    @cached_property
    def source_names(self) -> set[str]:
        """The names of all source columns that training read as attributes."""
        columns = find_dependencies(self.transforms, self.columns)[1]
        return {name for column in columns for name in column.sources}

    def apply_transforms(self, cells: Mapping[str, Cells], row_count: int) -> Mapping[str, Cells]:
        """Return the cells of `tested`, given the `cells` of `inputs`."""
        for fitted in self.needed_transforms:
            cells = fitted.transform_cells(cells, row_count)
        return cells

    @property
    def matcher(self) -> "FirstRuleMatcher | AdditiveMatcher | _SourceMatcher":
        """The matcher for source rows. It applies the transforms first."""
        return _SourceMatcher(self) if self.needed_transforms else self.transformed_matcher

    @cached_property
    def transformed_matcher(self) -> FirstRuleMatcher | AdditiveMatcher:
        """The matcher for rows that are already transformed."""
        return self.form.build_matcher(self)

    @cached_property
    def levels(self) -> tuple[PredictionEntry, ...]:
        """Every possible prediction: one per rule, or one per total of points."""
        return self.form.list_prediction_entries(self)

    @property
    def expression(self) -> Expression:
        return self.form.build_expression(self)

    @cached_property
    def probabilities(self) -> Floats:
        """Each rule's class probabilities, with shape (rules, classes)."""
        return np.array([rule.probabilities for rule in self.rules], np.float64)

    @cached_property
    def estimates_by_rule(self) -> Floats:
        """In a first-match list, each rule's probabilities, or its predicted value."""
        return self.task.compute_rule_estimates(self)

    @cached_property
    def counts(self) -> Floats:
        """Each rule's class weights, with shape (rules, classes)."""
        return np.array([rule.counts for rule in self.rules], np.float64)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The classes, followed by the deferral label if the policy has one."""
        return self.policy.list_outcomes(self.classes) if self.policy else self.classes

    def choose(self, probabilities: Floats) -> Ints:
        """Return an index in `outcomes` for each row of `probabilities`."""
        if self.policy:
            return self.policy.choose_outcomes(probabilities, self.classes)
        return find_argmax(probabilities)

    def apply_policy(self, policy: Policy | None) -> Self:
        """Return the rules with the outcomes that `policy` chooses for their probabilities."""
        self.require_valid_counts()
        form, rules = self.form.assign_outcomes(replace(self, policy=policy))
        return replace(self, policy=policy, form=form, rules=rules)

    @cached_property
    def typed_notes(self) -> Notes:
        return Notes.from_mapping(self.notes)

    @property
    def weight_name(self) -> str | None:
        """The name of the sampling weight column, or None if the counts are unweighted."""
        if not self.weighted:
            return None
        note = self.typed_notes.counted_rows
        return (note and note.weight) or "weight"

    @cached_property
    def has_manual_outcomes(self) -> bool:
        """Whether the user set outcomes that cannot be derived from the probabilities."""
        may_be_manual = self.rules[0].is_user_defined or self.typed_notes.recounted
        if self.stale or not (self.outcomes and may_be_manual):
            return bool(self.stale)
        chosen = self.choose(np.array([level.probabilities for level in self.levels]))
        return bool((chosen != self.level_outcomes).any())

    @property
    def policy_description(self) -> str:
        """A description of how the outcomes were chosen, or "" if there is no policy."""
        if not self.policy:
            return ""
        is_manual = self.has_manual_outcomes and not self.fixed_rule_count
        if isinstance(self.policy, ThresholdPolicy) and self.weight_name:
            return self.policy.format_description(
                self.classes, is_manual, format_name(self.weight_name)
            )
        return self.policy.format_description(self.classes, is_manual)

    @property
    def stale_message(self) -> str:
        path = shlex.quote(self.stale or "")
        return (
            f"{self.stale} was edited, so its counts and probabilities no longer hold. "
            f"To refresh them: rulemill audit {path} DATA --recount {path}"
        )

    def require_valid_counts(self) -> None:
        if self.stale:
            raise RulemillError(self.stale_message)

    @cached_property
    def level_outcomes(self) -> Ints:
        """The index in `outcomes` of each entry of `levels`."""
        outcome_index = {outcome: i for i, outcome in enumerate(self.outcomes)}
        return np.array([outcome_index[level.prediction] for level in self.levels])

    def compute_estimates(self, matches: MatchResult, rows: Ints | None = None) -> Floats:
        """Return the class probabilities, or the predicted value, of `rows` (None means all).

        `rows` must include every probabilistic row.
        """
        return self.form.compute_estimates(self, matches, rows)

    def estimate_targets(self, block: Block, matches: MatchResult) -> Floats:
        """Return the numeric target to expect of each row of `block`, which has `matches`."""
        return self.task.compute_expected_targets(block, self.compute_estimates(matches)[:, 0])

    def decide_outcomes(self, matches: MatchResult) -> Ints:
        """Return each row's index in `outcomes`.

        A row gets the outcome stated in the rules. A probabilistic row's outcome is chosen from its
        probabilities instead, unless `has_manual_outcomes`.
        """
        outcome, rows = self.form.find_outcome_indices(self, matches), matches.uncertain
        if len(rows) and not self.has_manual_outcomes:
            outcome[rows] = self.choose(self.compute_estimates(matches, rows))
        return outcome

    def sum_by_rule(self, block: Block) -> Floats:
        """Return `Matches.sum_by_rule` for a `block` that is already transformed."""
        matches = self.transformed_matcher.match(block.cells, len(block))
        return matches.sum_by_rule(len(self), block.to_target_batch(self.target, self.classes))


class _SourceMatcher(NamedTuple):
    rules: BaseRuleSet

    def match(self, cells: Mapping[str, Cells], row_count: int) -> MatchResult:
        return self.rules.transformed_matcher.match(
            self.rules.apply_transforms(cells, row_count), row_count
        )


R = TypeVar("R", bound=BaseRuleSet)


def make_rules(
    conditions: list[tuple[Condition, ...]],
    classes: tuple[str, ...],
    probabilities: Floats,
    counts: Floats,
    row_counts: Floats,
) -> tuple[Rule, ...]:
    """Build rules that each predict their most probable class."""
    predictions = [classes[index] for index in find_argmax(probabilities).tolist()]
    # Zipping the columns allocates no list per rule.
    probability_rows, weights = (zip(*a.T.tolist(), strict=True) for a in (probabilities, counts))
    return tuple(map(Rule, conditions, predictions, probability_rows, weights, row_counts.tolist()))
