"""Assign colours to classes, and render a tree as HTML for a notebook."""

import colorsys
from html import escape

from ..core.errors import format_count
from ..core.names import format_name
from ..rules.tree_arrays import TreeArrays
from ..syntax.tree import format_node_lines, name_branch_sets
from ..syntax.value_sets import SetRegistry

# Mid-tones, which are visible on both white and black. Most models use only the first two, which
# are distinguishable under every common type of colour blindness.
_COLOURS = ("#3b82d6", "#e8892b", "#2fa58b", "#c9589b", "#8a6fd8", "#b5a02a", "#d9534f", "#4fb8d8")
_GOLDEN_ANGLE = 0.381966  # in turns; separates any number of hues
_MAX_RENDERED_NODES = 500  # a larger tree is truncated, since a notebook stores its output
_EXPANDED_DEPTH = 4  # this much of a binary tree fits a screen; deeper nodes start collapsed
_BRANCH_STYLE = "margin-left:.4em;padding-left:1.2em;border-left:1px solid #8a94a3"


def get_class_colour(class_index: int) -> str:
    if class_index < len(_COLOURS):
        return _COLOURS[class_index]
    channels = colorsys.hls_to_rgb(
        class_index * _GOLDEN_ANGLE % 1, 0.42 + 0.1 * (class_index % 3), 0.5
    )
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def _render_bar(class_index: int, width_em: float) -> str:
    size_style = f"width:{width_em:.2f}em;height:.8em"
    return (
        f'<span style="display:inline-block;{size_style};'
        f'background:{get_class_colour(class_index)}"></span>'
    )


def render_tree_html(tree: TreeArrays) -> str:
    """Render collapsible nodes, each with a bar of its class proportions or its mean."""
    sets, rendered_count = SetRegistry(tree.columns), min(len(tree), _MAX_RENDERED_NODES)
    name_branch_sets(tree, sets)
    lines = format_node_lines(tree, sets)
    bar_lengths = tree.task.compute_bar_lengths(tree)
    html_by_node = dict[int, str]()
    for node in reversed(range(rendered_count)):
        children = tree.children(node)
        bar = "".join(
            _render_bar(index, 5 * bar_lengths[node, index])
            for index in bar_lengths[node].nonzero()[0]
        )
        line = f"{bar} {escape(lines[node])}"
        child_html = [html_by_node.pop(child) for child in children if child in html_by_node]
        if hidden_count := len(children) - len(child_html):
            child_html.append(
                f"<div>… {format_count(hidden_count, 'subtree')} more: print the tree for all</div>"
            )
        open_attribute = " open" if tree.depth[node] < _EXPANDED_DEPTH else ""
        html_by_node[node] = (
            f"<details{open_attribute}>"
            f'<summary style="display:list-item;cursor:pointer">{line}</summary>'
            f'<div style="{_BRANCH_STYLE}">{"".join(child_html)}</div></details>'
            if children
            else f'<div style="padding-left:1em">{line}</div>'
        )
    legend_items = (
        f"{_render_bar(index, 0.8)} {escape(format_name(label))}"
        for index, label in enumerate(tree.classes)
    )
    legend = f"<b>{escape(format_name(tree.target.name))}</b>&emsp;{'&emsp;'.join(legend_items)}"
    # These CSS classes stop MathJax from parsing labels such as "$5 to $9" as mathematics.
    attributes = 'class="tex2jax_ignore mathjax_ignore" style="line-height:1.7"'
    definitions = "".join(
        f"<details><summary>Set {named_set.format_title()}</summary>"
        f"{escape(named_set.format_values())}"
        "</details>"
        for named_set in sets.name_conditions(map(tree.condition, range(1, rendered_count)))
    )
    return f"<div {attributes}>{legend}{html_by_node[0]}{definitions}</div>"
