"""The syntax tree of rule text, before it is resolved against a table."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...core import limits
from ...core.errors import RulemillError, quote_text, suggest_closest_name
from ...core.names import split_target_name
from ...data.column import ColumnOptions
from ...data.condition import BOUNDS
from ...data.formulas.expression import Formula
from ...rules.policy import Policy


class Operand(NamedTuple):
    """A column name or a value."""

    text: str
    is_quoted: bool = False
    is_midpoint: bool = False
    """Whether `midpoint of` preceded it."""


class Predicate(NamedTuple):
    """An operator and its right-hand operands."""

    op: str
    """A comparison, `in`, `not in`, `has`, `lacks`, `missing` or `present`."""
    values: tuple[Operand, ...] = ()
    set_name: str = ""
    """The named set that holds the values of `in` or `not in`, if they are not listed inline."""


class Clause(NamedTuple):
    line: int
    subject: Operand
    predicates: tuple[Predicate, ...]
    """Two for an interval, otherwise one."""
    or_missing: bool = False


class ParsedRule(NamedTuple):
    line: int
    """The line number of `result`."""
    number: int | None
    clauses: tuple[Clause, ...]
    result: str
    """The text after THEN, including any statistics."""
    is_else: bool = False


class ParsedSet(NamedTuple):
    line: int
    name: str
    members: tuple[tuple[int, Operand], ...]
    """(line number, value) pairs."""


class PredictionDirective(NamedTuple):
    """The `Answer ...` sentence, which gives a falling list's or a points model's predictions."""

    line: int
    default: str
    by_rule: tuple[tuple[range, str], ...] = ()
    by_total: tuple[tuple[int, str], ...] = ()


class ParsedBound(NamedTuple):
    """`A total below <threshold> counts as <replacement>.`"""

    line: int
    threshold: str
    replacement: str


class ParsedSentinels(NamedTuple):
    """`Treat <codes> in <column> as missing.`"""

    line: int
    codes: tuple[str, ...]


@dataclass
class ParsedRules:
    source: str
    """The name of the text in error messages."""
    rules: list[ParsedRule] = field(default_factory=list)
    definitions: list[tuple[int, str, Formula]] = field(default_factory=list)
    """The line number, name and formula of each derived column."""
    sentinels: dict[str, ParsedSentinels] = field(default_factory=dict)
    """Keyed by column name."""
    sets: dict[str, ParsedSet] = field(default_factory=dict)
    """Keyed by casefolded name."""
    form: Literal["points"] | None = None
    """The form that the text implies. None is a first-match list."""
    target_kind: Literal["number"] | None = None
    """The kind that the text implies of the target."""
    predicts_classes: bool = False
    """Whether the text implies classes, given a target of a few distinct integers."""
    lacks_else: bool = False
    """Whether it is a list with no ELSE."""
    lacks_answers: bool = False
    """Whether it adds points and does not say which totals get which class."""
    base_points: tuple[int, str] = (1, "0")
    """The line number and the text of the points that every row starts with."""
    bounds: dict[str, ParsedBound] = field(default_factory=dict)
    """Keyed by `lower` or `upper`."""
    prediction_directive: PredictionDirective | None = None
    candidate_outcomes: set[str] = field(default_factory=set)
    """Every possible interpretation of the text after a THEN as a class label."""
    positive: str | None = None
    policy: Policy | None = None
    declared_columns: dict[str, ColumnOptions] = field(default_factory=dict)
    """The column options of the model file that the text came from, if any."""
    training_checksum: str | None = None
    """The SHA-256 of that model's training file."""
    unknown_label_locations: dict[tuple[int, str, str], str] = field(default_factory=dict)
    """Set by resolution: the `file:line` of each unknown (rule number, column, label)."""

    @property
    def has_else(self) -> bool:
        return any(rule.is_else for rule in self.rules)

    def find_one_vs_rest_class(self) -> str | None:
        """Return the class X if the rules also predict `not X`, as one-vs-rest rules do."""
        labels = {*self.candidate_outcomes, self.positive}
        labels |= {split_target_name(name)[1] for name in labels if name}
        if directive := self.prediction_directive:
            labels |= {
                directive.default,
                *(name for _, name in (*directive.by_rule, *directive.by_total)),
            }
        return next((name for name in labels if name and f"not {name}" in labels), None)

    def require_else(self) -> None:
        if self.lacks_else:
            reason = "the rules end with no ELSE, so some rows would get no prediction. Add one."
            raise self.make_error(self.rules[-1].line if self.rules else 1, reason)

    def add_set(self, parsed_set: ParsedSet) -> None:
        name = quote_text(parsed_set.name)
        if earlier := self.sets.get(parsed_set.name.casefold()):
            raise self.make_error(
                parsed_set.line, f"the set {name} is already defined on line {earlier.line}."
            )
        if not parsed_set.members:
            raise self.make_error(
                parsed_set.line, f"the set {name} is empty. List its values after the colon."
            )
        self.sets[parsed_set.name.casefold()] = parsed_set

    def get_set(self, line: int, name: str) -> ParsedSet:
        """Return the set `name`, used by a condition on `line`. Raise if it is undefined."""
        if parsed_set := self.sets.get(name.casefold()):
            return parsed_set
        hint = suggest_closest_name(name, (other.name for other in self.sets.values()))
        hint = hint or f'Add a line such as: Set {name}: "one value", "another"'
        raise self.make_error(line, f"the set {quote_text(name)} is not defined. {hint}")

    def check_set_references(self) -> None:
        """Raise if a set is undefined, or the references expand beyond `limits.SET_VALUES`."""
        value_count = 0
        for clause in (clause for rule in self.rules for clause in rule.clauses):
            if name := clause.predicates[0].set_name:
                value_count += len(self.get_set(clause.line, name).members)
                limits.SET_VALUES.check_size(value_count, f"{self.source}:{clause.line}")

    def make_error(self, line: int, message: str) -> RulemillError:
        return RulemillError(f"{self.source}:{line}: {message}")

    def infer_column_options(self, numeric_labels: bool = False) -> dict[str, ColumnOptions]:
        """Return options for the rules' columns, with a kind where type inference would miss it.

        With `numeric_labels`, numbers that are quoted or in a list make a column categorical. Use
        that only when no further rules are learned, since it changes what is learned from the
        column.
        """
        uses_by_column: dict[str, list[tuple[Operand, Predicate]]] = {}
        # Drop the line numbers, so that a set used by many rules is expanded once per column.
        uses = (
            (clause.subject, clause.predicates) for rule in self.rules for clause in rule.clauses
        )
        for subject, predicates in dict.fromkeys(uses):
            for predicate in predicates:
                if predicate.set_name:
                    members = self.sets[predicate.set_name.casefold()].members
                    predicate = predicate._replace(values=tuple(operand for _, operand in members))
                uses_by_column.setdefault(subject.text, []).append((subject, predicate))
                if predicate.op in BOUNDS:  # as in `18 <= age`
                    uses_by_column.setdefault(predicate.values[0].text, [])
        kinds = {name: _infer_kind(uses, numeric_labels) for name, uses in uses_by_column.items()}
        for _, _, formula in self.definitions:
            implied = formula.infer_input_kinds()
            kinds |= {name: kind for name, kind in implied.items() if kind or name not in kinds}
        options: dict[str, dict[str, object]] = {name: {"kind": kinds[name]} for name in kinds}
        for name, declaration in self.sentinels.items():
            options.setdefault(name, {})["sentinels"] = declaration.codes
        validated = {name: ColumnOptions.model_validate(options[name]) for name in options}
        return validated | self.declared_columns


def _infer_kind(uses: list[tuple[Operand, Predicate]], numeric_labels: bool) -> str | None:
    ops = {predicate.op for _, predicate in uses}
    if ops & {"has", "lacks"}:
        return "tags"
    if any(subject.is_midpoint for subject, _ in uses):
        return "range"
    bounds = (use.values[0].text for _, use in uses if use.op in BOUNDS)
    if any(re.match(r"\d{4}-\d\d-\d\d", bound) for bound in bounds):
        return "date"
    labels = (
        value
        for _, predicate in uses
        for value in predicate.values
        if value.is_quoted or predicate.op == "in"
    )
    numeric_labels = numeric_labels and any(
        re.fullmatch(r"[-+]?[0-9.]+", label.text) for label in labels
    )
    return "category" if numeric_labels and ops.isdisjoint(BOUNDS) else None
