"""The sequence that every rule search follows: sample, encode, search, refine and count."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from ....model import Condition, RuleSet, Table
from ....model.data.effective_counts import ClassSampleSizes, compute_class_sample_sizes
from ....model.statistics.significance import MIN_TESTABLE_ROWS
from ....pipeline import Context
from ....plugins import Criterion
from .codes import Codebook
from .forest import can_reject_columns, drop_rejected_columns, grow_forest
from .sample import SearchSample, draw_search_sample
from .stage import SearchStage

RuleT = TypeVar("RuleT")


class SearchInput(NamedTuple):
    """What a search algorithm receives from its driver."""

    limits: SearchStage
    incoming: RuleSet
    codebook: Codebook
    class_sizes: ClassSampleSizes
    """Those of the table from which the codebook's sample was drawn."""
    criterion: Criterion
    rng: np.random.Generator
    is_testable: bool
    """Whether the table has enough rows for significance tests."""


@dataclass
class SearchDriver(ABC, Generic[RuleT]):
    """Runs the sequence. A subclass implements its steps for one form and one task.

    `RuleT` is the type of a rule between the search and the count.
    """

    stage: SearchStage
    context: Context
    table: Table
    incoming: RuleSet
    """The rules whose conditions the search should try."""
    fixed_conditions: Sequence[Condition]
    """The conditions of the rules that `keep_rules` retains."""

    screens_columns: ClassVar[bool] = True
    """Whether to drop the columns that the criterion rejects before the search starts."""

    def learn_rules(self) -> RuleSet:
        """Return the rules that the search finds, or the constant model if it cannot run."""
        table, rng = self.table, np.random.default_rng(self.stage.seed)
        if not self.can_search() or not any(c.numeric or c.values for c in table.columns):
            return self.count_rules([], None)
        sample = draw_search_sample(table, self.class_sizes, rng)
        codebook = Codebook(sample, self.fixed_conditions)
        criterion = self.stage.resolve_criterion(self.context)
        if self.screens_columns and len(codebook.splittable) and can_reject_columns(criterion):
            forest = grow_forest(sample, self.incoming.classes, criterion, rng)
            drop_rejected_columns(codebook, self.incoming, criterion, forest)
        if not len(codebook.splittable) or sample.has_constant_values:
            return self.count_rules([], codebook)
        is_testable = table.rows >= MIN_TESTABLE_ROWS
        return self.select_rules(
            SearchInput(
                self.stage, self.incoming, codebook, self.class_sizes, criterion, rng, is_testable
            )
        )

    @cached_property
    def class_sizes(self) -> ClassSampleSizes:
        """The sizes by which the sample is divided among the classes."""
        return compute_class_sample_sizes(self.table)

    def select_rules(self, inputs: SearchInput) -> RuleSet:
        """Search once. An override may compare the result with alternatives."""
        return self.refine_and_count(self.search_rules(inputs), inputs.codebook)

    def refine_and_count(self, rules: list[RuleT], codebook: Codebook) -> RuleSet:
        return self.count_rules(self.refine_rules(rules, codebook.sample), codebook)

    def can_search(self) -> bool:
        """Return whether the options and the target allow any rule."""
        return True

    @abstractmethod
    def search_rules(self, inputs: SearchInput) -> list[RuleT]:
        """Return the significant rules of the sample, with thresholds at bin edges."""

    @abstractmethod
    def refine_rules(self, rules: list[RuleT], sample: SearchSample) -> list[RuleT]:
        """Return `rules` with their thresholds refined on the table's raw values."""

    @abstractmethod
    def count_rules(self, rules: list[RuleT], codebook: Codebook | None) -> RuleSet:
        """Fit the outputs of `rules` on the whole table. `codebook` is None without a sample."""
