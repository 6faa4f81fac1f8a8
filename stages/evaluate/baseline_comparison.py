"""Compare the refits of an evaluation with baseline rules, on the same held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...model import Block, RuleSet, Table
from ...model.core.partitions import Partitions
from ...model.evaluation.baseline_comparison import PairedComparator, PairedStatistics
from ...model.metadata.baseline_comparison import BaselineComparison
from ...model.metadata.notice import Notice
from ...model.serialization.rule_loader import is_rule_text, load_parsed_rules
from ...model.syntax.parser.parsed_rules import ParsedRules
from ...pipeline import Context
from ...pipeline.user_rules import resolve_against_table


def load_baseline_rules(source: str, context: Context) -> ParsedRules:
    """Parse `source`, which is rule text or the path of a file."""
    return load_parsed_rules(source if is_rule_text(source) else context.input(source))


def _add_recipe_columns(source: Table, final_table: Table) -> Table:
    """Return `source` with the columns of `final_table` added. Only its schema is valid."""
    columns = {
        column.name: column for column in (*source.columns, *source.carried, *final_table.columns)
    }
    return replace(
        source, columns=tuple(columns.values()), carried=(), transforms=final_table.transforms
    )


class BaselineRules:
    """The rules currently in use, resolved against the loaded table."""

    def __init__(self, text_or_path: str, new_rules: RuleSet, context: Context) -> None:
        self.parsed, source = load_baseline_rules(text_or_path, context), context.trail.source_table
        self.parsed.require_else()
        if self.parsed.lacks_answers and new_rules.outcomes:
            raise self.parsed.make_error(
                1,
                'to be compared, a points model needs a decision threshold, such as: Answer "bad" '
                'from 5 points, else "good".',
            )
        self.new_rules, self.source = new_rules, source
        self.default_positive = source.default_positive
        self.comparator_class = new_rules.task.get_evaluation_factory().comparator_class
        self.name = "the present rules" if is_rule_text(text_or_path) else Path(text_or_path).name
        notices: list[Notice | str] = []
        self.rules_by_source = {
            source: resolve_against_table(
                self.parsed, _add_recipe_columns(source, context.table), notices.append
            )
        }
        # Skip repeated notices: the new rules may have started from the same file.
        for notice in (n for n in notices if str(n) not in new_rules.typed_notes.notices):
            context.notice(notice)
        if (
            (data_note := source.data_note)
            and data_note.sha256
            and data_note.sha256 == self.parsed.training_checksum
        ):
            context.notice(
                f"{self.name} was learned from this very file, so these rows are not new to it, "
                "and its figures are flattering."
            )

    def compare_rows(
        self, new_rules: RuleSet, source: Table, held_out: Partitions[Block], *extra_classes: str
    ) -> PairedStatistics:
        """Compare the baseline with `new_rules` on `held_out`.

        `extra_classes` are the classes that occur only in those rows.
        """
        if source not in self.rules_by_source:
            self.rules_by_source[source] = resolve_against_table(
                self.parsed, source, lambda _: None
            )
        return held_out.map_reduce(
            PairedStatistics.merge_batches,
            self._create_comparator(*extra_classes).compare_block,
            self.rules_by_source[source],
            new_rules,
        )

    def build_note(
        self, folds: Sequence[PairedStatistics], repeat_count: int
    ) -> BaselineComparison:
        return self._create_comparator().build_note(self.name, folds, repeat_count)

    def _create_comparator(self, *extra_classes: str) -> PairedComparator:
        source, present = self.source, self.rules_by_source[self.source]
        return self.comparator_class(
            self.new_rules, present, (*source.classes, *extra_classes), self.default_positive
        )
