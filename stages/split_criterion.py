"""The `split-criterion` stage: grow a decision tree."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ..model import Table, Tree
from ..model.core.errors import format_names, quote_text
from ..model.core.options import make_option_error
from ..model.data.column import ColumnOptions
from ..model.data.condition import Condition
from ..model.rules.condition_normalization import normalize_conditions
from ..model.statistics.significance import MIN_TESTABLE_ROWS
from ..model.syntax.conditions import format_clauses
from ..pipeline import Context, Stage
from ..pipeline.registry import CriterionOption
from ..plugins import Criterion
from ..plugins.tasks.regression import NumericTask
from .shared.tree import (
    Features,
    FractionalRows,
    GrowthResult,
    Splitter,
    SplitTester,
    Strata,
    TreeGrower,
    TreeTarget,
)
from .shared.tree.missing_branches import resolve_missing_branches
from .shared.tree.tested_tree import grow_significant_tree


class SplitCriterion(Stage):
    """Grow a tree from the top, splitting each node on the candidate that scores highest."""

    name = "split-criterion"
    takes = Table
    gives = Tree

    criterion: CriterionOption | None = Field(
        None,
        description="A criterion's name, or a mapping with `name` and its options. By default "
        "`gain-ratio`, or for a numeric target `variance`.",
    )
    branching: Literal["binary", "multiway"] = Field(
        "binary", description="Split a category in two, or into a branch for each value."
    )
    max_depth: int | None = Field(None, ge=0, description="The most tests on one path.")
    min_leaf: float | None = Field(
        None,
        ge=0,
        description="The fewest rows in at least two branches: 2, or for a numeric target one in "
        f"{NumericTask.max_leaf_count:,} if that is more.",
    )
    min_gain: float | None = Field(
        None, description="The least `score` of a split: for gain-ratio, its gain in bits."
    )
    test_splits: bool = Field(
        False,
        description="Prefer significant splits, prune those that could be chance, and keep a "
        "column's missing values on one side of its thresholds. The form `tree` does.",
    )

    @model_validator(mode="after")
    def _check_branching(self) -> Self:
        if self.branching == "multiway" and self.criterion and self.criterion.binary_only:
            name = quote_text(self.criterion.name)
            raise make_option_error(f"the criterion {name} scores only binary splits", "branching")
        return self

    def resolve_criterion(self, target: ColumnOptions) -> Criterion:
        return self.criterion or target.task.create_default_criterion()

    def check_target(self, target: ColumnOptions) -> str | None:
        criterion = self.resolve_criterion(target)
        subject = f"the criterion {quote_text(criterion.name)}"
        needs_classes = criterion.needs_classes or criterion.ordered_classes
        if needs_classes and (reason := target.task.find_classes_error(subject)):
            return f"{reason} For regression, use the criterion `variance`."
        if criterion.needs_amounts and (reason := target.task.find_numbers_error(subject)):
            return reason
        return super().check_target(target)

    def _resolve_min_leaf(self, table: Table) -> float:
        if self.min_leaf is not None:
            return self.min_leaf
        return max(2, table.stored_row_count // table.task.max_leaf_count)

    def get_kernel_workload(self, has_positive_class: bool) -> str:
        return "tree"

    def run(self, value: Table, context: Context) -> Tree:
        one_of_names = [
            column.name for column in (*value.columns, value.target) if column.kind == "one-of"
        ]
        if one_of_names and not value.expanded:
            raise context.error(
                f"the one-of cells of {format_names(one_of_names)} are not yet expanded into "
                "probabilities. Put the stage lcm-expand before this one."
            )
        features, criterion = Features.from_table(value), self.resolve_criterion(value.target)
        try:
            criterion.check(list(features.column_names))
            strata = Strata.from_criterion(criterion, features)
            if criterion.ordered_classes:
                _check_class_order(value)
        except ValueError as error:
            raise context.error(str(error), "criterion") from None
        target = TreeTarget.from_table(value)

        def grow_tree(features: Features, tester: SplitTester | None) -> tuple[Tree, GrowthResult]:
            fractional_rows = value.blocks.map_partitions(
                FractionalRows.from_block, features, target, strata
            ).persist()
            splitter = Splitter(
                features.attach_extents(fractional_rows.map(attrgetter("binned.extents"))),
                criterion,
                self.branching == "multiway", self._resolve_min_leaf(value), target, strata,
                None if target.is_substituted else target.row_weights, self.min_gain,
                tests_thresholds=tester is not None,
            )  # fmt: skip
            growth = TreeGrower(
                splitter, self.max_depth, value.weighted, record_diagnostics=not context.refitting,
                refine_thresholds=True, tester=tester,
            ).grow_trees(fractional_rows)  # fmt: skip
            tree = Tree(
                value.columns, value.target, value.classes,
                growth.parent, growth.statistics, growth.row_counts, np.arange(len(growth.parent)),
                growth.get_condition, value.weighted, row_weights=target.row_weights,
            )  # fmt: skip
            return tree, growth

        missing_branches: dict[str, int] = {}
        while True:
            if self.test_splits and value.rows >= MIN_TESTABLE_ROWS:
                grow = partial(grow_tree, features)
                result, tree, growth = grow_significant_tree(grow, value, len(features))
            else:
                tree, growth = grow_tree(features, None)
                result = tree
            if not self.test_splits or not (resolved := resolve_missing_branches(result)):
                break
            missing_branches |= resolved
            features = features.fix_missing_branches(missing_branches)
        splits = [
            _build_split_record(value, tree, node, column_scores)
            for node, column_scores in growth.diagnostics.items()
        ]
        context.note("splits", {"criterion": criterion.name, "nodes": splits})
        return result


def _check_class_order(table: Table) -> None:
    """Raise ValueError unless the labels that will be scored are ordered."""
    prefix = "it needs ordered classes, but"
    if table.decisions and table.decisions != table.classes:
        raise ValueError(f"{prefix} the decisions that consistency-substitute made are unordered.")
    if table.target.kind_handler.ordered or len(table.classes) <= 2:
        return
    try:
        is_increasing = (np.diff(np.array(table.classes, float)) > 0).all()
    except ValueError:
        is_increasing = False
    if not is_increasing:
        raise ValueError(
            f"{prefix} {quote_text(table.target.name)} is unordered. Give it `levels` in the "
            "`columns` of load, lowest first."
        )


def _build_split_record(
    table: Table, tree: Tree, node: int, column_scores: list[Any]
) -> dict[str, Any]:
    columns = {column.name: column for column in table.columns}
    steps: list[Sequence[Condition]] = []
    ancestor = node
    while ancestor:
        steps.insert(0, normalize_conditions([[tree.condition(ancestor)]], table)[0])
        ancestor = int(tree.parent[ancestor])
    set_conditions = [
        {"column": c.column, "op": c.op, "values": list(c.values), "or_missing": c.or_missing}
        for step in steps
        for c in step
        if len(c.values) > 1
    ]
    return {
        "path": [clause for step in steps for clause in format_clauses(step, columns)],
        **({"set_conditions": set_conditions} if set_conditions else {}),
        **tree.task.summarize_node(tree, node),
        "columns": column_scores,
    }
