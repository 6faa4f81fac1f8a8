"""Diagrams as Mermaid source, which sites that display Markdown can render."""

import re
from collections.abc import Iterable

from ..report.blocks import Chain
from .diagram import Diagram

# Mermaid's defaults for `maxEdges` and `maxTextSize`; past them it draws an error message.
_MAX_EDGES, _MAX_TEXT_SIZE = 500, 50_000


def render_flowchart(diagram: Diagram) -> str | None:
    """Return the Mermaid source of `diagram`, or None if it exceeds Mermaid's limits."""
    if len(diagram.boxes) > _MAX_EDGES:
        return None
    lines = ["flowchart LR" if diagram.is_tree else "flowchart TD"]
    nodes_by_colour: dict[str, list[str]] = {}
    for i, box in enumerate(diagram.boxes):
        texts = list(box.conditions)
        if box.outcome:
            texts.append(box.outcome.format_text())
            nodes_by_colour.setdefault(box.outcome.colour, []).append(f"n{i}")
        edge_label = f"|{box.arrow_label}|" if box.arrow_label else ""
        arrow = f"n{box.parent} -->{edge_label} " if i else ""
        lines.append(f"{arrow}n{i}({_format_label([*texts, box.detail])})")
    for k, (colour, names) in enumerate(nodes_by_colour.items()):
        lines.append(f"classDef c{k} fill:{colour}22,stroke:{colour}")
        lines.append(f"class {','.join(names)} c{k}")
    text = "\n  ".join(lines)
    return text if len(text.encode("utf-16-le")) // 2 < _MAX_TEXT_SIZE else None


def render_chain(block: Chain) -> str:
    steps = (
        (f"s{i - 1} --> " if i else "") + f"s{i}({_format_label(step)})"
        for i, step in enumerate(block.steps)
    )
    return "\n  ".join(["flowchart LR", *steps])


def _format_label(lines: Iterable[str]) -> str:
    return '"' + "<br>".join(_escape_label(line) for line in lines if line) + '"'


def _escape_label(text: str) -> str:
    """Escape symbols as numeric entities, since a label is parsed as Markdown, HTML and math."""
    # `$$` and `\n` are interpreted even when escaped, unless a word joiner separates them.
    text = re.sub(r"(?<=\$)(?=\$)|(?<=\\)(?=n)", "\u2060", text)
    pattern = r"[^\w ,.=?'/·-]|(?<![^\W_])_|_(?![^\W_])|^-|(?<=\d)\.(?= )|(?<=direction) "
    return re.sub(pattern, lambda match: f"#{ord(match[0])};", text)
