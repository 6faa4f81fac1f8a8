"""The content of a diagram of the rules: boxes and arrows, before layout."""

from typing import NamedTuple

from ....model import RuleSet, Tree
from ....model.reporting.palette import BarSegment, OutcomeLabel, Palette, create_palette
from ....model.syntax.conditions import (
    NO_RULE_MESSAGE,
    format_clauses,
    format_rule_clauses,
    format_title,
)
from ....model.syntax.tree import name_branch_sets
from ....model.syntax.value_sets import NamedSet, SetRegistry, register_rule_sets


class DiagramBox(NamedTuple):
    parent: int
    """-1 for the first box. A parent comes before its children."""
    conditions: tuple[str, ...] = ()
    outcome: OutcomeLabel | None = None
    detail: str = ""
    segments: tuple[BarSegment, ...] = ()
    arrow_label: str = ""
    """The label of the arrow from the parent."""


class Diagram(NamedTuple):
    title: str
    caption: str
    boxes: list[DiagramBox]
    is_tree: bool
    legend: dict[str, str]
    """The colour of each legend label."""
    sets: list[NamedSet]
    """The named sets that the boxes refer to."""


def build_diagram(rules: RuleSet) -> Diagram:
    """Build a tree diagram if `rules` are a tree's leaves, and a flow chart otherwise."""
    palette, sets = create_palette(rules), register_rule_sets(rules)
    if rules.tree is None or len(rules.tree) == 1:
        row_source = "the rows of the recount" if rules.typed_notes.recounted else "training rows"
        caption = f"Start at the top and stop at the first yes. Counts are of {row_source}."
        caption = f"{caption} {palette.bar_caption}".rstrip() if len(rules) > 1 else NO_RULE_MESSAGE
        boxes = _build_flow_boxes(rules, palette)
        return Diagram(format_title(rules), caption, boxes, False, palette.legend, sets.get_sets())
    fallback = palette.describe_leaf(rules.default_rule)[0]
    caption = (
        "Follow the branches that fit a row. Counts are of training rows. "
        f"A row that fits no branch gets rule {len(rules)}: {fallback.format_text()}"
    )
    caption = f"{caption}. {palette.bar_caption}".rstrip()
    used_sets = name_branch_sets(rules.tree, sets)
    boxes = _build_tree_boxes(rules, rules.tree, palette, sets)
    return Diagram(format_title(rules), caption, boxes, True, palette.legend, used_sets)


def _build_outcome_box(rules: RuleSet, index: int, palette: Palette, parent: int) -> DiagramBox:
    outcome, evidence, bar = palette.describe_leaf(rules.rules[index])
    return DiagramBox(parent, (), outcome, f"Rule {index + 1} · {evidence}", bar)


def _build_flow_boxes(rules: RuleSet, palette: Palette) -> list[DiagramBox]:
    boxes, parent = [], -1
    for index, conditions in enumerate(format_rule_clauses(rules)[:-1]):
        lines = tuple(
            f"{'AND' if i else 'IF'} {condition}" for i, condition in enumerate(conditions)
        )
        boxes.append(DiagramBox(parent, lines or ("always",), arrow_label="no" if index else ""))
        parent = len(boxes) - 1
        boxes.append(_build_outcome_box(rules, index, palette, parent)._replace(arrow_label="yes"))
    last = _build_outcome_box(rules, len(rules) - 1, palette, parent)
    return [*boxes, last._replace(arrow_label="no" if boxes else "")]


def _build_tree_boxes(
    rules: RuleSet, tree: Tree, palette: Palette, sets: SetRegistry
) -> list[DiagramBox]:
    columns = {column.name: column for column in rules.columns}
    parents, is_leaf = tree.parent.tolist(), tree.is_leaf.tolist()
    boxes, box_index, leaf_count = [], {-1: -1}, 0
    for node in tree.walk():
        box_index[node], parent = len(boxes), box_index[parents[node]]
        conditions = (
            tuple(format_clauses([tree.condition(node)], columns, sets)) if node else ("All rows",)
        )
        if is_leaf[node]:
            boxes.append(
                _build_outcome_box(rules, leaf_count, palette, parent)._replace(
                    conditions=conditions
                )
            )
            leaf_count += 1
        else:
            boxes.append(DiagramBox(parent, conditions, None, *palette.describe_branch(node)))
    return boxes
