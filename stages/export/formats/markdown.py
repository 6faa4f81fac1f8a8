"""The report as Markdown."""

import re

from ....model import RuleSet
from ....model.core.formatting import format_precise_percent
from ....model.reporting.palette import QuartileBar
from ....model.syntax.conditions import format_title
from ....pipeline import Format
from ..plots import mermaid
from ..report.blocks import Cards, RuleCard, TextTable, get_block_type
from ..report.sections import build_sections
from ..templating import render_template

_BAR_LENGTH = 10  # characters


class Markdown(Format):
    """The report as Markdown, with Mermaid pictures."""

    name = "markdown"
    allows_transforms = True

    def render(self, rules: RuleSet) -> str:
        return render_template(
            "report.md.j2",
            title=format_title(rules),
            sections=build_sections(rules),
            kind=get_block_type,
            tabled=_tabulate_cards,
            mermaid=mermaid,
            md=escape_markdown,
            fence=make_code_fence,
        )


def _tabulate_cards(block: Cards) -> TextTable:
    rows = []
    for card in block.cards:
        outcome = card.outcome.format_text()
        bar = (
            _format_quartile_bar(card.quartile_bar)
            if card.quartile_bar
            else _format_class_bar(card)
        )
        rows.append(
            [str(card.number), card.condition_text, outcome, card.evidence, card.interval, bar]
        )
    header = ["Rule", "If", "Then", "Support", "95% interval", block.bar_title]
    if any(card.recurrence for card in block.cards):
        header.append("Found in")
        rows = [[*row, card.recurrence] for row, card in zip(rows, block.cards, strict=True)]
    return TextTable(header, rows, "r" + "l" * (len(header) - 1))


def _format_class_bar(card: RuleCard) -> str:
    """Format the class proportions. Without colours, the bar shows only the outcome's."""
    fraction = sum(
        segment.fraction for segment in card.segments if segment.colour == card.outcome.colour
    )
    bar = (
        ("█" * round(fraction * _BAR_LENGTH)).ljust(_BAR_LENGTH, "░") if card.outcome.chance else ""
    )
    percentages = ", ".join(
        f"{segment.label}: {format_precise_percent(segment.fraction, 2)}"
        for segment in card.segments
    )
    return f"{bar} {percentages}".lstrip()


def _format_quartile_bar(bar: QuartileBar) -> str:
    start = min(round(bar.low * _BAR_LENGTH), _BAR_LENGTH - 1)
    length = max(round(bar.high * _BAR_LENGTH) - start, 1)
    return f"{('░' * start + '█' * length).ljust(_BAR_LENGTH, '░')} {bar.text}"


def escape_markdown(text: str) -> str:
    """Escape `text` so that it renders literally in a paragraph, a heading or a table cell."""
    text = re.sub(r"[\\`*\[\]|~$#]|<(?![ =]|$)|&(?=\S)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    text = re.sub(r"^(\d*)([>+=.)-])(?=\D|$)", r"\1\\\2", text)
    return re.sub(r"[\x00-\x1f\x7f]", lambda match: f"&#{ord(match[0])};", text)


def make_code_fence(text: str) -> str:
    """Return a code fence longer than any run of backticks in `text`."""
    return "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
