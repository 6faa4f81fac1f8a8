"""Format a comparison's tables as Markdown and as LaTeX."""

import re

from ...model.metadata import Comparison
from ...model.reporting import comparison
from ..export.formats.html import escape_control_characters
from ..export.formats.markdown import escape_markdown

_LATEX_ESCAPES = (
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    # After a line break, [ and * would be parsed as its options. ` and -- form ligatures.
    | {"[": "{[}", "*": "{*}", "`": r"\textasciigrave{}"}
)


def format_markdown(note: Comparison) -> str:
    blocks = ["# Comparison", escape_markdown(comparison.format_verdict(note))]
    for title, table in comparison.build_tables(note).items():
        alignments = [":---" if side == "l" else "---:" for side in table.align]
        lines = [list(map(escape_markdown, row)) for row in (table.header, *table.rows)]
        lines.insert(1, alignments)
        blocks += [
            f"## {escape_markdown(title)}",
            "\n".join(f"| {' | '.join(row)} |" for row in lines),
        ]
    return "\n\n".join([*blocks, escape_markdown(comparison.format_legend(note))]) + "\n"


def format_latex(note: Comparison) -> str:
    """Format data sets by methods as a booktabs `tabular`, with the best of each row in bold."""
    table = comparison.build_metric_table(note)
    ranks = [
        [result.rank for result in results] for results in comparison.group_results_by_dataset(note)
    ]
    ranks.append([round(method.rank, 9) for method in note.methods])
    lines = []
    for (name, *cells), row_ranks in zip(table.rows, ranks, strict=False):
        formatted = (
            rf"\textbf{{{_escape_latex(cell)}}}" if rank == min(row_ranks) else _escape_latex(cell)
            for cell, rank in zip(cells, row_ranks, strict=True)
        )
        lines.append(" & ".join([_escape_latex(name), *formatted]) + r" \\")
    if len(note.datasets) > 1:
        lines.insert(-1, r"\midrule")
    header = " & ".join(map(_escape_latex, table.header)) + r" \\"
    preamble = [
        rf"% {escape_control_characters(note.ranking_metric.heading)}. "
        rf"Needs \usepackage{{booktabs}}.",
        rf"\begin{{tabular}}{{{table.align}}}",
    ]
    return "\n".join(
        [*preamble, r"\toprule", header, r"\midrule", *lines, r"\bottomrule", "\\end{tabular}\n"]
    )


def _escape_latex(text: str) -> str:
    return re.sub(
        "-(?=-)", "-{}", escape_control_characters(text).translate(str.maketrans(_LATEX_ESCAPES))
    )
