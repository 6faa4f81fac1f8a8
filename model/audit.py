"""Audit fixed rules on new rows: their results, and the drift since the rules were counted."""

from typing import Any

from .core.errors import RulemillError, quote_text
from .data.target import choose_default_positive
from .evaluation.audit.base import Audit
from .evaluation.audit.rows import AuditData, read_audit_data
from .evaluation.unknown_labels import collect_labels, warn_of_unknown_labels
from .io.readers import ReaderOptions
from .rules.base_rule_set import BaseRuleSet, MatchResult, R


def audit_rules(
    rules: R,
    data: Any,
    count: str | None = None,
    weight: str | None = None,
    reading: ReaderOptions | None = None,
    against: tuple[str, BaseRuleSet] | None = None,
) -> Audit[R]:
    """Audit `rules` on `data`.

    `count` and `weight` are column names. They default to the training columns, if `data` has them.
    `against` is the display name and the rules of a baseline model to compare with.
    """
    factory = rules.form.get_evaluation_factory(rules.task)
    audit = factory.audit_class(rules, *_read_and_match(rules, data, count, weight, reading))
    if against is None:
        return audit
    name, present = against
    has_same_labels = rules.classes == present.classes or set(rules.classes) & set(present.classes)
    if rules.target.name != present.target.name or not has_same_labels:
        raise RulemillError(
            f"{name} does not predict the same {quote_text(rules.target.name)}, "
            "so it cannot be compared"
        )
    if not audit.metrics:
        raise RulemillError(f"a comparison needs rows with a {quote_text(rules.target.name)}")
    default_positive = choose_default_positive(audit.classes, audit.rows.table.class_weights())
    comparator = factory.comparator_class(rules, present, audit.classes, default_positive)
    present_matches = _read_and_match(present, data, count, weight, reading)[1]
    present_rows = audit.labelled._replace(rules=present, matches=present_matches)
    audit.against = comparator.build_note(
        name, [comparator.compare_matches(present_rows, audit.labelled)]
    )
    return audit


def _read_and_match(
    rules: BaseRuleSet,
    data: Any,
    count: str | None,
    weight: str | None,
    reading: ReaderOptions | None,
) -> tuple[AuditData, MatchResult]:
    factory = rules.task.get_evaluation_factory()
    read_target, noun = factory.audit_class.read_target, factory.formatter_class.statistic_noun
    rows = read_audit_data(rules, data, count, weight, reading, read_target, noun)
    if not (rules.stale and rules.from_text):  # parsing the text has already warned of them
        warn_of_unknown_labels(rules, collect_labels(rows.block.cells))
    return rows, rules.transformed_matcher.match(rows.block.cells, len(rows.block))
