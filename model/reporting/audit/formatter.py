"""`AuditFormatter`: the wording of an audit that is common to all tasks and forms."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from ...core.errors import format_count, format_names, format_weight, quote_text
from ...core.formatting import UNDEFINED, Sections, TextTable, format_proportion, format_sections
from ...core.names import format_name, format_phrase_name
from ...evaluation.audit.base import Audit
from ...evaluation.audit.drift import FAMILYWISE_ERROR_RATE, Shift
from ...metadata.metric import MetricResult
from ...rules.base_rule_set import Rule
from ...syntax.conditions import format_definitions, format_rule_lines
from ...syntax.proportions import create_rate_formatter
from ...syntax.value_sets import define_sets, register_rule_sets
from .review import build_review_sections
from .unseen import iterate_unseen_rows

DISTRIBUTION_TITLE = "Answers and scores"
_LEGEND = (
    "Each pair is then → now; then is the rows that the model's counts came from. With no "
    f"real change, about 1 audit in {1 / FAMILYWISE_ERROR_RATE:.0f} would have a mark."
)

A = TypeVar("A", bound=Audit[Any])


class AuditFormatter(ABC, Generic[A]):
    overall_subject: ClassVar[str]
    """The verdict's phrase for a shift over all rows."""
    outcome_heading: ClassVar[str]
    """The heading of the column of rule outcomes."""

    def __init__(self, audit: A) -> None:
        self.audit, self.rules = audit, audit.rules
        weight_name, earlier = (
            audit.rows.role_columns.get("weight"),
            create_rate_formatter(self.rules),
        )
        self.rates = earlier._replace(
            weight_name=format_phrase_name(weight_name) if weight_name else ""
        )
        units = (
            [self.rates.unit]
            if self.rules.stale
            else dict.fromkeys([earlier.unit, self.rates.unit])
        )
        self.coverage_heading = f"Share of {' → '.join(units)}"

    @abstractmethod
    def _format_outcome(self, rule: Rule) -> str: ...

    @abstractmethod
    def _list_statistic_names(self) -> list[str]:
        """Return the names of the target statistics that are compared overall and per rule."""

    @abstractmethod
    def _format_score_threshold(self, threshold: float) -> str:
        """Describe the rows whose score is above `threshold`."""

    def _format_target_shift(self, shift: Shift) -> str:
        return self._format_proportion_shift(shift)

    def _format_metric(self, result: MetricResult) -> str:
        return result.format_value()

    def _build_calibration_section(self) -> Sections:
        """Return any section of predicted against actual values. Some row has a target."""
        return {}

    def format_text(self) -> str:
        return "\n".join(
            [self.format_title(), self.format_verdict(), *format_sections(self.build_sections())]
        )

    def format_title(self) -> str:
        file_name, rules = self.audit.rows.file_name, self.rules
        source = f" of {format_name(file_name)}" if file_name else ""
        size = format_count(round(rules.form.compute_overall(self.audit.coverage[:, 1]), 2), "row")
        return f"Audit of the rules for {format_name(rules.target.name)} on {size}{source}"

    def format_verdict(self) -> str:
        """Return a sentence that lists the significant shifts, or says why none could be tested."""
        audit, rules = self.audit, self.rules
        if rules.stale and rules.from_text:
            advice = (
                "" if audit.is_recounting else " To make a model of them, add --recount model.json."
            )
            return f"The rules are text, so there are no earlier figures to compare with.{advice}"
        if rules.stale and audit.is_recounting:
            return "The rules were edited, so there are no earlier figures to compare with."
        if rules.stale:
            return rules.stale_message
        if not (shifts := audit.shifts):
            return "No shift is beyond chance."
        subjects = [
            *self._describe_largest_shift(
                "the answers", [shift for shift in shifts if shift.answer is not None]
            ),
            *self._describe_largest_shift(
                "the scores", [shift for shift in shifts if shift.score_above is not None]
            ),
            *{self.overall_subject for shift in shifts if shift.label and not shift.rule},
            *(
                f"rule {number}"
                for number in sorted({shift.rule for shift in shifts if shift.rule})
            ),
        ]
        return f"Shifts beyond chance (*): {', '.join(subjects)}."

    def _describe_largest_shift(self, subject: str, shifts: list[Shift]) -> list[str]:
        by_size = sorted(shifts, key=lambda shift: -abs((shift.now or 0) - (shift.then or 0)))
        return [
            f"{subject} ({self._format_subset(shift)}: "
            f"{format_proportion(shift.then)} → {format_proportion(shift.now)})"
            for shift in by_size[:1]
        ]

    def build_sections(self) -> Sections:
        audit, rules = self.audit, self.rules
        shifts_by_rule: dict[int | None, list[Shift]] = {None: []}
        for shift in audit.comparisons:
            shifts_by_rule.setdefault(shift.rule, []).append(shift)
        unseen_table = TextTable(
            ["Column", "Value", "Rows", "In a rule"], list(iterate_unseen_rows(audit)), "llrl"
        )
        lines = format_rule_lines(rules)[: audit.printed_rule_count]
        conditions = [[str(number), line] for number, line in enumerate(lines, 1)]
        set_lines = define_sets(register_rule_sets(rules).get_sets())
        build_baseline_sections = audit.factory.formatter_class.build_baseline_sections
        return {
            **self._build_distribution_section(),
            **(build_baseline_sections(audit.against, self.rates) if audit.against else {}),
            "Overall": self._build_overall_section(shifts_by_rule[None]),
            "By rule": ("" if rules.stale else _LEGEND, self._tabulate_rules(shifts_by_rule)),
            **build_review_sections(audit),
            **(self._build_calibration_section() if audit.metrics else {}),
            "Conditions": (
                "\n".join(format_definitions(rules)),
                TextTable(["Rule", "If"], conditions, "ll"),
            ),
            **({"Sets": ("\n".join(filter(None, set_lines)), None)} if set_lines else {}),
            "New values and blanks": ("", unseen_table) if unseen_table.rows else ("None.", None),
        }

    def _build_distribution_section(self) -> Sections:
        rows = [
            [self._format_subset(shift), self._format_proportion_shift(shift)]
            for shift in self.audit.distributions
        ]
        table = TextTable(["Prediction", self.coverage_heading], rows, "ll")
        return {DISTRIBUTION_TITLE: ("", table)} if rows else {}

    def _build_overall_section(self, shifts: list[Shift]) -> tuple[str, TextTable | None]:
        """Compare each metric with its value in the evaluation, and list the overall `shifts`."""
        rules, notes = self.rules, self.rules.typed_notes
        if not self.audit.metrics:
            return f"No row has a {quote_text(rules.target.name)}, so only shares are shown.", None
        remark, earlier = rules.policy_description, {}
        if notes.evaluation and notes.changes_since_evaluation:
            later_steps = format_names(notes.changes_since_evaluation)
            remark += f" The evaluation came before {later_steps}, so its figures are left out."
        elif notes.evaluation:
            earlier = {
                result.metric.name: result.value for result in notes.evaluation.list_metrics()
            }
        rows = [
            [
                result.metric.heading,
                self._format_pair(
                    result.format_number(earlier.get(result.metric.name)),
                    self._format_metric(result),
                ),
            ]
            for result in self.audit.metrics
        ]
        rows += (
            [name, self._format_target_shift(shift)]
            for name, shift in zip(self._list_statistic_names(), shifts, strict=True)
        )
        return remark.lstrip(), TextTable(
            ["Measure", "Now" if rules.stale else "Then → now"], rows, "ll"
        )

    def _tabulate_rules(self, shifts_by_rule: dict[int | None, list[Shift]]) -> TextTable:
        audit = self.audit
        statistic_names = self._list_statistic_names() if audit.metrics else []
        rows = [
            [
                str(number),
                self._format_outcome(rule),
                format_weight(audit.coverage[number - 1, 1]),
                self._format_proportion_shift(shifts_by_rule[number][0]),
                *map(self._format_target_shift, shifts_by_rule[number][1:]),
            ]
            for number, rule in enumerate(self.rules.rules[: audit.printed_rule_count], 1)
        ]
        header = ["Rule", self.outcome_heading, "Rows", self.coverage_heading, *statistic_names]
        return TextTable(header, rows, "llr" + "l" * (len(header) - 3))

    def _format_subset(self, shift: Shift) -> str:
        """Describe the subset of rows whose proportion `shift` compares."""
        if shift.score_above is not None:
            return self._format_score_threshold(shift.score_above)
        verb = "flagged as" if shift.answer == self.rules.positive else "answered"
        return f"{verb} {quote_text(shift.answer)}"

    def _format_proportion_shift(self, shift: Shift) -> str:
        return self._format_pair(
            format_proportion(shift.then), format_proportion(shift.now), shift.marked
        )

    def _format_pair(self, earlier: str, current: str, is_significant: bool = False) -> str:
        if self.rules.stale and earlier == UNDEFINED:
            return current
        return f"{earlier} → {current}{' *' if is_significant else ''}"
