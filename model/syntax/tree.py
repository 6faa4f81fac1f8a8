"""Format a tree as text, with one line per node, indented by depth."""

from collections.abc import Mapping

from ..core.errors import RulemillError
from ..core.names import format_name
from ..rules.base_rule_set import BaseRuleSet
from ..rules.tree_arrays import TreeArrays
from .conditions import describe_transforms, format_clauses
from .value_sets import NamedSet, SetRegistry, define_sets, register_rule_sets


def format_class_weights(counts: Mapping[str, float]) -> str:
    return ", ".join(
        f"{format_name(label)}: {_format_node_weight(weight)}" for label, weight in counts.items()
    )


def _format_node_weight(weight: float) -> str:
    """Use up to four decimals, to match the split scores that a reader may compute from it."""
    if 0 < weight < 0.0001:
        return f"{weight:.2g}"
    return f"{weight:,.4f}".rstrip("0").rstrip(".")


def name_branch_sets(tree: TreeArrays, sets: SetRegistry) -> list[NamedSet]:
    """Return the sets that the branches use, adding new ones to `sets` in depth-first order."""
    return sets.name_conditions(tree.condition(node) for node in tree.walk() if node)


def register_model_sets(rules: BaseRuleSet) -> SetRegistry:
    """Return a registry of the rules' sets, followed by those of their tree's branches, if any."""
    sets = register_rule_sets(rules)
    if rules.tree is not None:
        name_branch_sets(rules.tree, sets)
    return sets


def format_branch_conditions(tree: TreeArrays, sets: SetRegistry | None = None) -> list[str]:
    """Format the condition that leads to each node. Without `sets`, values are listed inline."""
    columns = {column.name: column for column in tree.columns}
    conditions = map(tree.condition, range(1, len(tree)))
    return [
        "all rows",
        *(format_clauses([condition], columns, sets)[0] for condition in conditions),
    ]


def number_leaves(tree: TreeArrays) -> dict[int, int]:
    """Map each leaf to the 1-based number of its rule."""
    return {leaf: number for number, leaf in enumerate(tree.list_leaves(), 1)}


def format_node_lines(
    tree: TreeArrays, sets: SetRegistry, outcomes: Mapping[int, str] | None = None
) -> list[str]:
    """Format each node's condition and statistics, and each leaf's outcome.

    `outcomes` defaults to each leaf's majority class or mean.
    """
    statistics, predictions = tree.task.format_nodes(tree)
    if outcomes is None:
        outcomes = {leaf: predictions[leaf] for leaf in tree.list_leaves()}
    conditions = format_branch_conditions(tree, sets)
    lines = [
        f"{condition}  ({summary})"
        for condition, summary in zip(conditions, statistics, strict=True)
    ]
    for leaf, outcome in outcomes.items():
        lines[leaf] += f"  -> {outcome}"
    return lines


def _indent_nodes(tree: TreeArrays, lines: list[str]) -> list[str]:
    depth = tree.depth.tolist()
    return ["|   " * depth[node] + lines[node] for node in tree.walk()]


def format_tree(tree: TreeArrays) -> str:
    sets = SetRegistry(tree.columns)
    set_lines = define_sets(name_branch_sets(tree, sets))
    return "\n".join([*_indent_nodes(tree, format_node_lines(tree, sets)), *set_lines])


def format_rule_tree(rules: BaseRuleSet, with_sets: bool = True) -> str:
    """Format the tree whose leaves are `rules`, with each leaf's outcome and rule number.

    `with_sets` appends the definitions of the named sets.
    """
    if rules.tree is None:
        raise RulemillError(
            f"these rules have the form {rules.form_name}, and are not a tree's leaves. "
            "For a tree, learn with --form tree, or export straight after leaf-probability"
        )
    predictions = rules.task.format_leaf_predictions(rules)
    outcomes = {
        leaf: f"{predictions[number - 1]}, rule {number}"
        for leaf, number in number_leaves(rules.tree).items()
    }
    sets = register_rule_sets(rules)
    used_sets = name_branch_sets(rules.tree, sets)
    lines = _indent_nodes(rules.tree, format_node_lines(rules.tree, sets, outcomes))
    return "\n".join(
        [*lines, *describe_transforms(rules), *define_sets(used_sets if with_sets else ())]
    )
