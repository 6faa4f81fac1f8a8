"""Build a card for each rule, with its conditions, outcome and training statistics."""

from ....model.reporting.evaluation.formatter import describe_recurrence
from ....model.reporting.palette import OutcomeLabel, Palette
from ....model.syntax.conditions import format_rule_clauses, format_rule_lines
from .blocks import RuleCard


def build_rule_cards(palette: Palette) -> list[RuleCard]:
    rules, formatter, cards = palette.rules, palette.formatter, []
    rule_texts = zip(
        formatter.visible_rules, format_rule_clauses(rules), format_rule_lines(rules), strict=False
    )
    for number, (rule, conditions, line) in enumerate(rule_texts, 1):
        if not conditions and number < len(rules):
            conditions, line = ["always"], "always"
        formatted = formatter.format_outcome(rule)
        outcome = OutcomeLabel(
            formatted.outcome, palette.get_rule_colour(rule), formatted.statistic
        )
        origin = (
            ("written; " if rule.is_user_defined else "learned; ") if rules.fixed_rule_count else ""
        )
        evidence, distribution = origin + formatted.evidence, palette.describe_distribution(rule)
        cards.append(RuleCard(number, conditions, line, outcome, evidence, *distribution))
    # Recurrence does not apply to a lone ELSE, nor to a tree's fallback, which has no rows.
    recurrences = describe_recurrence(rules.typed_notes, len(cards)) if len(rules) > 1 else []
    for i, text in enumerate(recurrences[:-1] if rules.closes_tree else recurrences):
        cards[i] = cards[i]._replace(recurrence=text)
    return cards
