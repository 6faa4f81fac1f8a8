"""Group a comparison's inputs by data set, and name each method and data set."""

from collections.abc import Hashable
from pathlib import PurePath

from ...model.core.errors import quote_text
from ...pipeline import Context

CandidateSteps = dict[str, dict[str, str]]
"""Each input's step id, keyed by data set name and then by method name."""


def group_inputs(context: Context) -> CandidateSteps:
    """Group the inputs by data set. Raise unless they share a task and a set of methods."""
    lineages = context.lineages
    step_by_noun = {
        lineage.source_table.task.get_evaluation_factory().scorer_class.target_noun: name
        for name, lineage in lineages.items()
    }
    if len(step_by_noun) > 1:
        phrases = (
            f"{quote_text(name)} predicts {noun}" for noun, name in sorted(step_by_noun.items())
        )
        raise context.error(
            f"{' and '.join(phrases)}, and no metric measures both. Compare each kind by itself.",
            "from",
        )
    grouped: dict[Hashable, list[str]] = {}
    for name, lineage in lineages.items():
        grouped.setdefault(lineage.dataset_key, []).append(name)
    groups = list(grouped.values())
    branches = {name: lineage.steps[-1].spec.branch for name, lineage in lineages.items()}
    data_axes = [
        axis
        for axis in dict.fromkeys(
            axis_name for lineage in lineages.values() for axis_name in lineage.steps[0].spec.branch
        )
        if all(len({branches[name].get(axis) for name in group}) == 1 for group in groups)
    ]
    declared_ids = {
        name: lineage.steps[-1].spec.original_id or name for name, lineage in lineages.items()
    }

    def format_method_name(name: str) -> str:
        labels = [label for axis, label in branches[name].items() if axis not in data_axes]
        needs_id = not labels or len(set(declared_ids.values())) > 1
        return ", ".join(([declared_ids[name]] if needs_id else []) + labels)

    candidates: CandidateSteps = {}
    for group in groups:
        lineage, branch = lineages[group[0]], branches[group[0]]
        file_stem = PurePath(
            (note.name if (note := lineage.source_table.data_note) else None) or "data"
        ).stem
        dataset = ", ".join(branch[axis] for axis in data_axes if axis in branch) or file_stem
        dataset = f"{dataset} ({lineage.steps[0].id})" if dataset in candidates else dataset
        candidates[dataset] = {format_method_name(name): name for name in group}
    methods = dict.fromkeys(method for inputs in candidates.values() for method in inputs)
    for dataset, inputs in candidates.items():
        if missing := [method for method in methods if method not in inputs]:
            raise context.error(
                f"its inputs come from different data, and {quote_text(missing[0])} was not run on "
                f"{quote_text(dataset)}. To run every method on every data set, use a `matrix`.",
                "from",
            )
    return {
        dataset: {method_name: inputs[method_name] for method_name in methods}
        for dataset, inputs in candidates.items()
    }
