"""The `sql` format: one SELECT that adds each row's prediction, probabilities and rules."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from pydantic import Field, field_validator

from ....model import RulemillError, RuleSet
from ....model.core.errors import format_choices_hint, quote_text
from ....model.data.column import SourceType
from ....model.rules.expression import RuleSum
from ....model.syntax.conditions import find_unused_suffix, format_definitions
from ....model.syntax.printer import create_rule_formatter
from ..templating import render_template
from .cells import CellReader
from .conditions import ConditionBuilder
from .dialect import Dialect
from .dialects import DIALECTS
from .language import build_identifiers
from .outputs import OutputBuilder
from .single_valued import SingleValuedFormat
from .wrapping import wrap_expression

_DIALECT_ALIASES = {"postgres": "postgresql", "mssql": "sqlserver", "tsql": "sqlserver"}
_FORBIDDEN_CHARACTERS = "[\x00\ud800-\udfff]"
_BIGQUERY_FORBIDDEN_IN_NAMES = r"""[!"$()*,./;?@\[\\\]^`{}~\x00-\x1f]"""
_CASE_CONVERTERS: dict[str, Callable[[str], str]] = {
    "exact": str,
    "upper": str.upper,
    "lower": str.lower,
}
_SOURCE_TYPES = {
    "date": ("text", "number", "date", "timestamp"),
    "time": ("text", "number", "time", "timestamp"),
}


class Sql(SingleValuedFormat):
    """One SELECT over a table, which adds `prediction`, `p_<class>` and `rule`."""

    name = "sql"

    dialect: Literal[
        "sqlite", "duckdb", "postgresql", "mysql", "sqlserver", "bigquery", "snowflake"
    ] = Field("sqlite", description="The database that will run it.")
    table: tuple[str, ...] = Field(
        ("data",), min_length=1, description="The table to read: `name`, `schema.name` or a list."
    )
    names: Literal["exact", "upper", "lower"] = Field(
        "exact",
        description="The letter case that the database has the names in.",
    )
    unfamiliar: bool = Field(
        False, description="Add a flag for rows with a value or blank that training never had."
    )
    column_types: dict[str, SourceType] = Field(
        {}, description="The types of number and date columns, where training's differ."
    )

    @field_validator("dialect", mode="before")
    @classmethod
    def _normalize_dialect(cls, value: Any) -> Any:
        name = re.sub(r"[ _-]", "", str(value).lower())
        return _DIALECT_ALIASES.get(name, name if name in DIALECTS else value)

    @field_validator("table", mode="before")
    @classmethod
    def _split_table_name(cls, value: Any) -> Any:
        parts = value if isinstance(value, list | tuple) else str(value).split(".")
        if value is None or not all(str(part) for part in parts):
            raise ValueError("write it as `name` or `schema.name`")
        return parts

    def render(self, rules: RuleSet) -> str:
        dialect = DIALECTS[self.dialect]
        self.check_model(rules, "SQL", _FORBIDDEN_CHARACTERS)
        self._check_column_types(rules)
        convert_case = _CASE_CONVERTERS[self.names]
        cells = CellReader(dialect, rules, convert_case, self.column_types)
        expression = rules.expression
        names = ["prediction"]
        for name, node, _ in expression.outputs[1:]:
            names += (
                _build_probability_names(dialect, rules.classes, convert_case)
                if node.value_type is tuple
                else [convert_case(name)]
            )
        suffix = _find_output_suffix([*names, *(["unfamiliar"] if self.unfamiliar else [])], rules)
        names = [
            "prediction" + suffix,
            *(dialect.quote_identifier(name + suffix) for name in names[1:]),
        ]
        conditions = ConditionBuilder(cells, rules)
        conjunctions = [conditions.format_conjunction(r.conditions) for r in expression.rules[:-1]]
        outputs = OutputBuilder(dialect, conjunctions, dialect.returns_json and bool(cells.columns))
        values = outputs.format_outputs(expression)
        if self.unfamiliar:
            values.append(outputs.select(conditions.format_unfamiliar_flag()))
            names.append("unfamiliar" + suffix)
        return render_template(
            "query.sql.j2",
            dialect=dialect,
            target=rules.target.name,
            table=".".join(dialect.quote_identifier(convert_case(part)) for part in self.table),
            formatter=create_rule_formatter(rules),
            outputs=outputs,
            columns=list(zip(values, names, strict=True)),
            rule_sum=expression.find_node(RuleSum),
            definitions=format_definitions(rules),
            layers=cells.build_layers(),
            wrap=partial(wrap_expression, dialect),
        )

    def _check_column_types(self, rules: RuleSet) -> None:
        columns = {column.name: column for column in (*rules.columns, *rules.inputs)}
        for name, source_type in self.column_types.items():
            if name not in columns:
                raise RulemillError(
                    f"`column_types`: the model has no column {quote_text(name)}. "
                    + format_choices_hint(name, columns)
                )
            kind = columns[name].kind or "category"
            if source_type not in (allowed := _SOURCE_TYPES.get(kind, ("text", "number"))):
                raise RulemillError(
                    f"`column_types`: {quote_text(name)} is of kind {kind}, so its type must be "
                    f"{' or '.join(allowed)}, not {source_type}."
                )


def _build_probability_names(
    dialect: Dialect, classes: tuple[str, ...], convert_case: Callable[[str], str]
) -> list[str]:
    """Return probability column names that are valid and distinct in one view or table."""
    names = [f"p_{label}" for label in classes]
    identifiers = build_identifiers(names)
    name_counts = Counter(dialect.normalize_identifier(convert_case(name)) for name in names)
    is_forbidden = dialect.title == "BigQuery" and re.search(
        _BIGQUERY_FORBIDDEN_IN_NAMES, "".join(names)
    )
    return [
        convert_case(
            identifiers[name]
            if is_forbidden or name_counts[dialect.normalize_identifier(convert_case(name))] > 1
            else name
        )
        for name in names
    ]


def _find_output_suffix(output_names: list[str], rules: RuleSet) -> str:
    """Return a suffix that makes `output_names` differ from the training data's column names.

    Other columns of the queried table are not known at export time.
    """
    input_names = [name for column in (rules.target, *rules.columns) for name in column.sources]
    if data := rules.typed_notes.data:
        input_names += [*data.left_out, data.count or "", data.weight or ""]
    return find_unused_suffix(
        [name.lower() for name in output_names], {name.lower() for name in input_names}
    )
