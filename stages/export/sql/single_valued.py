"""The base class of the SQL and DMN formats: their shared option and model validation."""

import re

from pydantic import Field

from ....model import Column, RulemillError, RuleSet
from ....model.core.errors import quote_text
from ....pipeline import Format
from .language import TAG_CLOSE, TAG_OPEN


class SingleValuedFormat(Format):
    """A format in which a rule either holds for a row or does not."""

    computes_formulas = True

    single_values: bool = Field(
        False, description="State that `one-of`, `weighted` and `range` cells hold one value each."
    )

    def check_model(self, rules: RuleSet, title: str, forbidden_pattern: str) -> None:
        """Raise RulemillError if the format named `title` cannot express `rules`.

        `forbidden_pattern` is a regular expression for characters that no name or label may
        contain.
        """
        columns = {column.name: column for column in (*rules.tested, *rules.inputs)}.values()
        for column in columns:
            if not column.kind_handler.is_single_valued and not self.single_values:
                raise build_unsupported_error(
                    title,
                    column,
                    f"a `{column.kind}` cell may stand for several values. If each of your cells "
                    "holds one value, set `single_values: true` (--set single_values=true). "
                    "The `python` format reads them all",
                )
        texts = {column.name: [*column.sources, *column.values] for column in columns}
        for column in columns:
            texts[column.name] += [*column.ticks.values(), column.unit, column.effective_separator]
            texts[column.name] += [*column.renames, *column.renames.values(), *column.options]
        for rule in rules.rules:
            for condition in rule.conditions:
                texts[condition.column] += condition.labels
        column_texts = [(column, texts[column.name]) for column in columns]
        for column, strings in [*column_texts, (rules.target, [*rules.classes, *rules.outcomes])]:
            delimiter_pattern = f"|[{TAG_OPEN}{TAG_CLOSE}]" if column.kind == "tags" else ""
            if match := re.search(
                forbidden_pattern + delimiter_pattern, " ".join([column.name, *strings])
            ):
                raise build_unsupported_error(
                    title, column, f"it has the character U+{ord(match[0]):04X}"
                )


def build_unsupported_error(title: str, column: Column, reason: str) -> RulemillError:
    return RulemillError(f"{title} cannot express the column {quote_text(column.name)}: {reason}.")
