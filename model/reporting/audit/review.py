"""Format an audit's rule review: the rules that never fire, and the effect of deleting others."""

import numpy as np

from ...core.errors import format_number, format_weight
from ...core.formatting import Sections, TextTable, build_numeric_table, format_percentage_points
from ...evaluation.audit.base import Audit
from ...evaluation.audit.review import MAX_REVIEWED_RULES, RuleReview
from ...metadata.metric import get_metric
from ...statistics.rounding import round_to_steps

_SHORT_HEADINGS = {"mae": "Mean error"}


def build_review_sections(audit: Audit) -> Sections:
    if len(audit.rules) > MAX_REVIEWED_RULES:
        unfired = np.count_nonzero(audit.coverage[:-1, 1] == 0)
        remark = (
            f"{unfired:,} never fire. Past {MAX_REVIEWED_RULES} rules, they "
            "are not reviewed one by one."
        )
        return {"Rules that never fire": (remark, None)}
    sections: Sections = {}
    if unfired := [
        [str(review.rule), _explain_unfired_rule(review)]
        for review in audit.review
        if not review.fires
    ]:
        sections["Rules that never fire"] = "", TextTable(["Rule", "Why"], unfired, "ll")
    if fired := [review for review in audit.review if review.fires]:
        header = [
            "Rule",
            "Answers that change",
            *(
                _SHORT_HEADINGS.get(name, get_metric(name).definition.heading)
                for name in fired[0].effects
            ),
        ]
        rows = [
            [
                str(review.rule),
                format_weight(review.changed_rows),
                *(_format_metric_change(*effect) for effect in review.effects.items()),
            ]
            for review in fired
        ]
        sections["If one rule were deleted"] = "", build_numeric_table(header, rows)
    return sections


def _explain_unfired_rule(review: RuleReview) -> str:
    shadowing = review.shadowed_by
    rule_list = f"rule{'s' if shadowing[1:] else ''} {', '.join(map(str, shadowing))}"
    if review.on_any_data:
        return (
            f"shadowed by {rule_list}, on any data"
            if shadowing
            else "its conditions cannot all hold"
        )
    return (
        f"shadowed by {rule_list}, on these rows"
        if shadowing
        else "it holds for none of these rows"
    )


def _format_metric_change(metric: str, change: float) -> str:
    if get_metric(metric).unit == "proportion":
        return f"{format_percentage_points(change)} points"
    [rounded_change] = round_to_steps(np.array([change]), abs(change) / 100)
    return ("" if change < 0 else "+") + format_number(rounded_change)
