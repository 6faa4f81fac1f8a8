"""Plan the folds that all the methods on one data set share."""

import zlib
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model import Block, Table
from ...pipeline import Context
from ..evaluate.stage import Evaluate, SplitPlan
from ..validation.folds import ExplicitFolds, GroupFolds
from .fold_files import DATA_PLACEHOLDER


def plan_shared_splits(evaluate: Evaluate, steps: list[str], context: Context) -> SplitPlan | None:
    """Plan the folds of `steps` on one source: grouped if any is, then by design effect."""
    sources = {step: context.lineages[step].source_table for step in steps}
    reference_step = max(
        steps, key=lambda step: (sources[step].grouped, sources[step].design_effect)
    )
    context = replace(context, selected_input=reference_step)
    if isinstance(evaluate.folds, str) and DATA_PLACEHOLDER in evaluate.folds:
        if not (files := context.trail.steps[0].stage.reads()):
            raise context.error(
                f"the placeholder {DATA_PLACEHOLDER} needs a data file, but the first step reads "
                "none",
                "folds",
            )
        path = evaluate.folds.replace(DATA_PLACEHOLDER, str(Path(files[0]).with_suffix("")))
        evaluate = evaluate.model_copy(update={"folds": path})
    if not (plan := evaluate.plan_splits(context)):
        return None
    group_folds = {
        assignment for assignment, _ in plan.splits if isinstance(assignment, GroupFolds)
    }
    if not group_folds or len(set(map(_hash_grouping, sources.values()))) == 1:
        return plan
    explicit: dict[Any, ExplicitFolds] = {
        assignment: assignment.to_explicit_folds(sources[reference_step])
        for assignment in group_folds
    }
    return plan._replace(splits=[(explicit[assignment], fold) for assignment, fold in plan.splits])


def _hash_grouping(source: Table) -> Hashable:
    """Return a key that is equal for loads of a data set that group its rows identically."""
    return tuple(source.blocks.map(_hash_block_groups))


def _hash_block_groups(block: Block) -> int | None:
    return None if block.group is None else zlib.crc32(block.group.tobytes())
