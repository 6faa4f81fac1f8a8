"""The predictions and the actual targets of a batch of rows, from which metrics are computed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ...core.arrays import Flags, Floats, Ints, compute_offsets, find_argmax, sum_by_index
from ...data.standard_errors import MeanSample, SamplingDesign
from ...data.table import Block
from ...rules.base_rule_set import BaseRuleSet, MatchResult
from ...rules.policy import Policy


class MatchedRows(NamedTuple):
    """A model, its matches for the rows of `block`, and those rows' sampling design."""

    rules: BaseRuleSet
    matches: MatchResult
    block: Block
    design: SamplingDesign
    """A row with no target must have zero repeats."""

    @staticmethod
    def from_block(block: Block, rules: BaseRuleSet) -> "MatchedRows":
        matches = rules.matcher.match(block.cells, len(block))
        return MatchedRows(rules, matches, block, SamplingDesign.from_block(block))

    def split_by_rule(self) -> Iterator[tuple[Ints, SamplingDesign]]:
        """Yield the indices and the design of the rows that reach each rule."""
        row, rule, fraction = self.matches.list_entries()
        ends = compute_offsets(np.bincount(rule, minlength=len(self.rules)))[1:-1]
        for entries in np.split(np.argsort(rule, kind="stable"), ends):
            yield row[entries], self.design.select_rows(row[entries], fraction[entries])


@dataclass(frozen=True)
class Predictions:
    """Parallel arrays with an element for each row that has a target."""

    actual: Any
    """The target's value, or the index of its class."""
    predicted: Any
    """The predicted value, or the index of the outcome."""
    design: SamplingDesign

    @staticmethod
    def from_values(matched: MatchedRows) -> "Predictions":
        rules, matches, block, design = matched
        rows = np.flatnonzero(design.repeats > 0)
        predicted = rules.estimate_targets(block, matches)[rows]
        return Predictions(block.amounts[rows], predicted, design.select_rows(rows, np.ones(1)))

    def create_sample(self, values: Floats, subset: Flags | None) -> MeanSample:
        """Return a sample of each row's value, on the rows in `subset` (None means all)."""
        if subset is None:
            return MeanSample.from_values(values, self.design)
        design = self.design.select_rows(np.flatnonzero(subset), np.ones(1))
        return MeanSample.from_values(values[subset], design)


class LabelSet(NamedTuple):
    """All the classes and outcomes that may occur, and what they mean for a decision."""

    classes: tuple[str, ...]
    outcomes: tuple[str, ...]
    """`classes`, followed by any deferral labels."""
    positive: str | None
    policy: Policy | None
    """The decision policy, if it has costs or losses."""

    def add_outcomes(self, models: Sequence[BaseRuleSet]) -> Self:
        outcomes = (*self.outcomes, *(outcome for rules in models for outcome in rules.outcomes))
        return self._replace(outcomes=tuple(dict.fromkeys(outcomes)))

    @property
    def positive_index(self) -> int:
        """The index of the positive class, or -1 if there is none."""
        return self.classes.index(self.positive) if self.positive in self.classes else -1


@dataclass(frozen=True)
class ClassPredictions(Predictions):
    """A row with a probabilistic target occurs once for each class, with that fraction of it."""

    labels: LabelSet
    group_ids: Ints
    """Rows with the same prediction form a group."""
    group_outcomes: Ints
    group_probabilities: Floats
    """(groups, classes)."""

    @staticmethod
    def from_matches(matched: MatchedRows, labels: LabelSet) -> "ClassPredictions":
        rules, matches, block, design = matched
        row, actual, fraction = block.expand_target(labels.classes)
        if not (is_labelled := (actual >= 0) & (design.repeats[row] > 0)).all():
            row, actual, fraction = row[is_labelled], actual[is_labelled], fraction[is_labelled]
        first_rows, group_ids = matches.group_by_prediction()
        outcome_indices = np.array([labels.outcomes.index(label) for label in rules.outcomes])
        outcomes = outcome_indices[rules.decide_outcomes(matches)[first_rows]]
        probabilities = np.zeros((len(first_rows), len(labels.classes)))
        group_ids, design = group_ids[row], design.select_rows(row, fraction)
        predictions = ClassPredictions(
            actual, outcomes[group_ids], design, labels, group_ids, outcomes, probabilities
        )
        if rules.stale:  # Its probabilities are invalid, so use the observed rates.
            weights = predictions.group_weights
            totals = weights.sum(axis=1, keepdims=True)
            np.divide(weights, totals, out=probabilities, where=totals > 0)
        else:
            class_indices = outcome_indices[: len(rules.classes)]
            probabilities[:, class_indices] = rules.compute_estimates(matches, first_rows)
        return predictions

    def merge_equal_rows(self) -> "ClassPredictions":
        """Return one repeated row for each prediction and class. The design must be simple."""
        group_ids, actual = np.nonzero(self.group_weights)
        design = SamplingDesign(self.group_weights[group_ids, actual], None, None)
        predicted = self.group_outcomes[group_ids]
        return replace(self, actual=actual, predicted=predicted, design=design, group_ids=group_ids)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels.classes

    @property
    def probabilities(self) -> Floats:
        """(rows, classes)."""
        return self.group_probabilities[self.group_ids]

    @property
    def top_class(self) -> Ints:
        """The index of each row's most probable class."""
        return find_argmax(self.group_probabilities)[self.group_ids]

    @property
    def is_positive(self) -> Flags:
        return self.actual == self.labels.positive_index

    @property
    def is_flagged(self) -> Flags:
        """Whether each row's outcome is the positive class."""
        return self.predicted == self.labels.positive_index

    @cached_property
    def group_weights(self) -> Floats:
        """(groups, classes): the weight of each actual class."""
        shape = self.group_probabilities.shape
        cell_index = self.group_ids * shape[1] + self.actual
        return sum_by_index(cell_index, self.design.sample_weight, shape[0] * shape[1]).reshape(
            shape
        )


class PredictionGroups(NamedTuple):
    """Rows grouped by their prediction."""

    outcomes: Ints
    probabilities: Floats
    """(groups, classes)."""
    weights: Floats
    """(groups, classes): the weight of each actual class."""
