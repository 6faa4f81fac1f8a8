"""The report sections on the rules: their cards, sets, totals, chart and column importance."""

from collections.abc import Iterator

from ....model import RuleSet
from ....model.core.errors import format_count, format_weight
from ....model.core.formatting import format_percent
from ....model.core.names import format_name
from ....model.evaluation.importance import compute_importance
from ....model.reporting.palette import create_palette
from ....model.syntax.conditions import describe_recount_source, format_definitions
from ....model.syntax.printer import create_rule_formatter
from ....model.syntax.tree import register_model_sets
from ..plots.choice import build_model_chart
from .blocks import (
    Caption,
    Cards,
    Collapsible,
    Listing,
    ReportBlock,
    TextTable,
    collapse_if,
    collapse_long_table,
    tabulate_sets,
)
from .cards import build_rule_cards
from .tree import build_tree_outline

_MAX_EXPANDED_RULES = 25  # a longer list is collapsed
_LEADING_RULE_COUNT = 10  # the rules that stay expanded in a longer list
_RULES_PER_COLLAPSIBLE = 250
_MAX_EXPANDED_TOTALS = 60  # high, since points cannot be interpreted without this table


def build_rules_section(rules: RuleSet) -> Iterator[ReportBlock]:
    formatter, source = create_rule_formatter(rules), describe_recount_source(rules)
    yield from formatter.format_introduction()
    if lines := format_definitions(rules):
        yield Listing("\n".join(lines))
    if rules.policy:
        yield rules.policy_description
    palette = create_palette(rules)
    cards = build_rule_cards(palette)
    if not cards:
        return
    caption = f"Counts and intervals are of the training rows {formatter.counted_rows_phrase}."
    if source:
        caption = (
            f"Counts and intervals are of the rows {formatter.counted_rows_phrase}, "
            f"recounted on {source}."
        )
    elif len(rules) > 1 and not rules.default_rule.is_user_defined:
        caption += " The rules were chosen to fit those rows, and may do less well on new ones."
    if weight := formatter.rate_formatter.weight_name:
        caption += f" Percentages and bars are shares of {weight}."
    if rules.typed_notes.design_effect > 1:
        caption += " The intervals allow for the rows' weights and groups."
    if smoothing := formatter.describe_smoothing():
        caption += f" {smoothing}"
    if palette.bar_caption:
        caption += f" An interval is that of the rows' mean. {palette.bar_caption}"
    if any(card.recurrence for card in cards):
        caption += (
            " A rule is found in a refit of the evaluation if that has a rule "
            f"{formatter.recurrence_phrase} for much the same rows. One "
            "that is seldom found may be "
            "chance, or one of several ways to say the same thing."
        )
    expanded_count = len(cards) if len(cards) <= _MAX_EXPANDED_RULES else _LEADING_RULE_COUNT
    yield Cards(cards[:expanded_count], formatter.distribution_title)
    for start in range(expanded_count, len(cards), _RULES_PER_COLLAPSIBLE):
        batch = cards[start : start + _RULES_PER_COLLAPSIBLE]
        title = (
            f"Rules {format_weight(start + 1)} to {format_weight(batch[-1].number)} "
            f"of {format_weight(len(cards))}"
        )
        yield Collapsible(title, [Cards(batch, formatter.distribution_title)])
    yield Caption(caption)


def build_sets_section(rules: RuleSet) -> Iterator[ReportBlock]:
    """Yield the definitions of the named sets that the rules and their chart use."""
    yield from tabulate_sets(register_model_sets(rules).get_sets())


def build_totals_section(rules: RuleSet) -> Iterator[ReportBlock]:
    table = create_rule_formatter(rules).build_totals_table()
    if table is None:
        return
    yield Caption(
        "The model's chance is a smooth curve through the totals. Beside it is what was seen in "
        f"{describe_recount_source(rules) or 'the training rows'}, which strays "
        "further where rows are few."
    )
    total_count = len(table.rows)
    yield from collapse_if(
        total_count > _MAX_EXPANDED_TOTALS, f"All {format_count(total_count, 'total')}", table
    )


def build_chart_section(rules: RuleSet) -> Iterator[ReportBlock]:
    if len(rules) > 1:
        rule_count = len(create_rule_formatter(rules).visible_rules)
        title = f"The picture of all {format_count(rule_count, 'rule')}"
        yield from collapse_if(rule_count > _MAX_EXPANDED_RULES, title, build_model_chart(rules))
        yield from build_tree_outline(rules)


def build_importance_section(rules: RuleSet) -> Iterator[ReportBlock]:
    importances = compute_importance(rules)
    if not any(importances.values()):
        return
    caption = f"Each tested column's share of {create_rule_formatter(rules).importance_phrase}."
    if rules.tree is None:
        caption += " A rule's part is divided equally among the columns that it tests."
    yield Caption(f"{caption} A column may be missing only because a similar one was used instead.")
    rows = [[format_name(name), format_percent(fraction)] for name, fraction in importances.items()]
    yield from collapse_long_table(TextTable(["Column", "Importance"], rows, "lr"), "column")
