"""Removes from a rule set the training data values that its rules do not need.

The model file and every export are built from the result of `redact_private_values`, so no format
can leak them.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..core.names import format_column_name
from ..data.column import Column
from ..data.condition import collect_named_labels
from ..data.parsing.label_variants import list_typed_values
from ..data.parsing.scalars import fold
from ..data.transforms import FittedTransform, find_dependencies
from ..metadata import SplitRecord, StepRecord
from ..metadata.notice import REDACTED
from ..rules.base_rule_set import BaseRuleSet, R

# A used column keeps the values that no rule names, so that `predict` can detect unseen values.
# More than this many are taken for identifiers (people, places), not for a fixed set of choices.
_MAX_UNNAMED_VALUES = 200
# The papers' worked examples are within these limits, and their readers verify every score.
_SMALL_TABLE_ROWS, _SMALL_TABLE_LABELS = 100, 6
_MIN_ROWS_PER_LABEL = 2  # with fewer, the labels may be names

_QUOTED_TEXT = re.compile(r'(sheet )?("(?:[^"\\]|\\.)*")')
_PARSED_NUMBER = re.compile(r'(?<=" as )[^\s"]*\d')  # as in: "1,250" in "fee" as 1.250
_LOWER_BOUND = re.compile(r"^[-+.\de]+ <=? ")


def redact_private_values(rules: R) -> R:
    """Return an equivalent model with no value of an unused column in its columns or its notes."""
    conditions = [condition for rule in rules.rules for condition in rule.conditions]
    if rules.tree is not None:
        conditions += map(rules.tree.condition, range(1, len(rules.tree)))
    labels_by_column = collect_named_labels(conditions)
    columns = tuple(
        _redact_unnamed_values(column, labels_by_column[column.name])
        if column.name in labels_by_column
        else _redact_unused_column(column)
        for column in rules.columns
    )
    needed_indices, _ = find_dependencies(
        rules.transforms, (column for column in columns if column.name in labels_by_column)
    )
    transforms = tuple(
        _redact_transform(transform, labels_by_column if index in needed_indices else None)
        for index, transform in enumerate(rules.transforms)
    )
    tree = rules.tree and replace(rules.tree, columns=columns, notes={}, transforms=transforms)
    redacted = replace(rules, columns=columns, tree=tree, transforms=transforms)
    return replace(redacted, notes=_Redactor(redacted).redact_notes())


def _redact_transform(
    transform: FittedTransform, labels: Mapping[str, set[str]] | None
) -> FittedTransform:
    """Redact the input columns of `transform`. Its state belongs to the plugin, and is unchanged.

    `labels` holds the named labels by column, or is None if no rule needs the transform.
    """
    inputs = tuple(
        _redact_unused_column(column)
        if labels is None
        # Any label may matter to a transform, so each must keep its training spelling.
        else _redact_unnamed_values(
            column, {*labels.get(column.name, ()), *column.spellings.values()}
        )
        for column in transform.inputs
    )
    return transform.model_copy(update={"inputs": inputs})


def _redact_unused_column(column: Column) -> Column:
    """Remove every value from `column`, but keep its parsing options for rules that a user adds."""
    options = [name for name in ("map", "options") if getattr(column, name)]
    if not (options or column.values or column.levels or column.spellings):
        return column
    return column.replace(
        kind="category" if column.kind == "ordinal" else column.kind,
        direction=None if column.kind == "ordinal" else column.direction,
        values=(), unconfirmed=(), spellings={}, levels=(), map={}, options=(),
        withheld_values=column.value_count,
        withheld_options=tuple(dict.fromkeys([*column.withheld_options, *options])),
    )  # fmt: skip


def _redact_unnamed_values(column: Column, labels: set[str]) -> Column:
    """Remove the values of a used `column` that are not in `labels`, if they are too many.

    Every cell must still be parsed so that it matches the same rule as before.
    """
    if column.levels or len(column.values) - len(labels) <= _MAX_UNNAMED_VALUES:
        return column
    # A cell with an unseen spelling is compared with all values that have the same folded form.
    # Likewise, a typed cell is compared with all values that an import would convert to that cell.
    forms = {form for label in labels for form in list_typed_values(label)}
    forms |= {
        form
        for spelling, canonical in column.spellings.items()
        if canonical in labels
        for form in list_typed_values(spelling)
    }
    texts = (*column.values, *column.spellings) if forms else ()
    colliding = [text for text in texts if not forms.isdisjoint(list_typed_values(text))]
    needed_keys = {fold(label) for label in ("", *labels, *colliding)}
    values = tuple(value for value in column.values if fold(value) in needed_keys)
    spellings = {
        spelling: canonical
        for spelling, canonical in column.spellings.items()
        if {fold(spelling), fold(canonical)} & needed_keys
    }
    withheld_count = column.withheld_values + len(column.values) - len(values)
    return column.replace(values=values, spellings=spellings, withheld_values=withheld_count)


class _Redactor:
    """Redacts the notes that can contain cell values."""

    def __init__(self, rules: BaseRuleSet) -> None:
        self.rules, self.notes = rules, rules.typed_notes
        used_names = {column.name for column in rules.tested}
        # Notes under the name of a column that a transform replaced describe its raw values.
        output_names = {name for transform in rules.transforms for name in transform.outputs}
        self.public_columns = {rules.target.name} | {
            column.name
            for column in rules.columns
            if (column.name in used_names and not column.withheld_values)
            or self._is_small_example(column)
            if column.name not in output_names or column.numeric
        }
        """The names of the columns whose values the notes may show."""

    def _is_small_example(self, column: Column) -> bool:
        row_count, label_count = self.notes.data.rows if self.notes.data else 0, column.value_count
        return (
            0 < label_count <= _SMALL_TABLE_LABELS
            and _MIN_ROWS_PER_LABEL * label_count <= row_count <= _SMALL_TABLE_ROWS
        )

    def redact_notes(self) -> dict[str, Any]:
        notes, updates = self.notes, {}
        records = [notice.redact_values(self.public_columns) for notice in notes.notice_records]
        redacted_texts = dict(zip(map(str, notes.notice_records), map(str, records), strict=True))
        if records:
            updates["notice_records"] = [record.to_json_data() for record in records]
        if notes.notices:
            updates["notices"] = [
                redacted_texts.get(text) or self._redact_plain_notice(text)
                for text in notes.notices
            ]
        if notes.splits:
            nodes = list(map(self._redact_split, notes.splits.nodes))
            updates["splits"] = notes.splits.replace(nodes=nodes).to_json_data()
        if steps := notes.run.steps:
            updates["run"] = notes.run.replace(
                steps=list(map(self._redact_step, steps))
            ).to_json_data()
        return {**self.rules.notes, **updates}

    @cached_property
    def _is_public_by_heading(self) -> dict[str, bool]:
        """Maps each column name that a notice may mention to whether its values may be shown."""
        headings = {}
        if data := self.notes.data:
            other_names = data.count, data.weight, data.group and data.group.column, *data.left_out
            headings = {name: False for name in other_names if name is not None}
        for column in (*self.rules.columns, self.rules.target):
            headings |= dict.fromkeys(
                (column.name, *column.sources), column.name in self.public_columns
            )
        return headings

    def _redact_plain_notice(self, text: str) -> str:
        """Redact the quotes in `text`, unless it names columns and all of them are public.

        Only a plugin's notice, or one in a file of format 1 or 2, has cell values but no record.
        """
        quotes = [_unquote_text(quote) for _, quote in _QUOTED_TEXT.findall(text)]
        public_flags = [
            self._is_public_by_heading[quote]
            for quote in quotes
            if quote in self._is_public_by_heading
        ]
        if public_flags and all(public_flags):
            return text

        def redact_quote(match: re.Match[str]) -> str:
            quote = _unquote_text(match[2])
            is_safe = (
                match[1] or quote in self._is_public_by_heading or not any(map(str.isalnum, quote))
            )
            return match[0] if is_safe else f'"{REDACTED}"'

        return _PARSED_NUMBER.sub(REDACTED, _QUOTED_TEXT.sub(redact_quote, text))

    def _redact_split(self, node: SplitRecord) -> SplitRecord:
        column_scores = [
            score
            if score.tag is None or score.column in self.public_columns
            else score.replace(tag=REDACTED)
            for score in node.columns
        ]
        if node.set_conditions:
            public = [c for c in node.set_conditions if c.column in self.public_columns]
            node = node.replace(set_conditions=public)
        return node.replace(path=list(map(self._redact_clause, node.path)), columns=column_scores)

    def _redact_clause(self, clause: str) -> str:
        """Redact a formatted tree condition. For a non-public column, only the name remains."""
        variants = (clause, _LOWER_BOUND.sub("", clause).removeprefix("midpoint of "))
        names = [
            column.name
            for column in self.rules.columns
            if any(
                variant.startswith(format_column_name(column.name) + " ") for variant in variants
            )
        ]
        if not names:
            return REDACTED
        name = max(names, key=len)
        return clause if name in self.public_columns else f"{format_column_name(name)} {REDACTED}"

    def _redact_step(self, step: StepRecord) -> StepRecord:
        """Return a step that read a table, without the options that list a column's values."""
        if not isinstance(column_options := step.options.get("columns"), dict):
            return step
        visible_names = self.public_columns | {column.name for column in self.rules.tested}
        if any(column.name not in column_options for column in self.rules.tested):
            visible_names.add("*")
        redacted = {
            name: _redact_column_options(options)
            for name, options in column_options.items()
            if name not in visible_names
        }
        if withheld := [name for name in redacted if redacted[name] != column_options[name]]:
            return step.replace(
                options=step.options | {"columns": column_options | redacted}, withheld=withheld
            )
        return step


def _redact_column_options(options: Any) -> Any:
    if not isinstance(options, Mapping):
        return options
    retained = {
        key: value for key, value in options.items() if key not in ("map", "options", "levels")
    }
    return retained | {"kind": "category"} if options.get("levels") else retained


def _unquote_text(quote: str) -> str:
    try:
        return json.loads(quote)
    except ValueError:
        return quote
