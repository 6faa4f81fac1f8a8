"""Build the layers of a query, which parse the cells of the source row."""

from collections.abc import Callable
from functools import partial

from ....model import Column, RulemillError, RuleSet
from ....model.core.errors import quote_text
from ....model.data.column import SourceType
from ....model.data.parsing.dates import SERIAL_RANGES
from .dates import (
    convert_typed_date,
    has_date_type,
    parse_date_text,
    read_typed_date,
    rename_date_text,
)
from .dialect import Dialect
from .language import build_identifiers
from .layers import QueryLayers
from .reading import (
    get_typed_labels,
    invert_renames,
    list_number_rename_branches,
    parse_number_renames,
    read_group,
    read_label,
    read_number,
    read_tags,
    select_typed_renames,
)
from .single_valued import build_unsupported_error

# from this value up, adjacent integers can round to the same double
_EXACT_INTEGER_LIMIT = 2**53
_MAX_LAYER_COUNT = 55  # MySQL joins 61 tables at most


class CellReader:
    """Builds the layers of a query, and references to their values.

    The source row is `src`. Its cells are trimmed in the layer `txt`, then parsed in `cell`. Dates
    and derived columns need further steps, each in the first layer that can compute it.
    """

    def __init__(
        self,
        dialect: Dialect,
        rules: RuleSet,
        convert_case: Callable[[str], str],
        source_types: dict[str, SourceType],
    ) -> None:
        self.dialect, self.convert_case = dialect, convert_case
        self.columns = {
            column.name: column.replace(
                source_type=source_types.get(column.name, column.source_type)
            )
            for column in rules.inputs
        }
        self.sources = [name for column in rules.inputs for name in column.sources]
        self.identifiers = build_identifiers([*self.columns, *self.sources])
        self.calc_layers = QueryLayers(dialect, self.identifiers.values())
        names_by_key: dict[object, str] = {}
        for column in rules.inputs:
            for name in column.sources:
                key = dialect.normalize_identifier(convert_case(name))
                if (other := names_by_key.setdefault(key, name)) != name:
                    reason = (
                        f"it treats {quote_text(name)} and {quote_text(other)} as the same "
                        "identifier"
                    )
                    raise build_unsupported_error(dialect.title, column, reason)

    def format_reference(self, layer: str, name: str) -> str:
        # Always qualified, because SQLite reads an unknown "name" as a string.
        if layer == "src":
            return f"src.{self.dialect.quote_identifier(self.convert_case(name))}"
        return (
            f"{'src' if self.dialect.uses_subqueries else layer}.{self.format_alias(layer, name)}"
        )

    def format_alias(self, layer: str, name: str) -> str:
        return self.dialect.quote_alias(layer, self.identifiers[name])

    def read_date(self, column: Column, is_local: bool) -> str:
        """Return the value of `column` in UTC or, with `is_local`, in local time."""
        dialect, name = self.dialect, column.name
        cell = self.format_reference("cell", name)
        bind = partial(self.calc_layers.bind_expression, name)
        if not has_date_type(dialect, column):
            number = (
                bind("number", self.read_serial(name)) if column.format in SERIAL_RANGES else ""
            )
            return parse_date_text(dialect, bind, column, cell, is_local, number)
        value = convert_typed_date(
            dialect, column, self.format_reference("src", name), cell, is_local
        )
        return cell if value == cell else bind("clock" if is_local else "utc", value)

    def read_serial(self, name: str) -> str:
        """Return a date column's cell as a double, or NULL if it is not a number."""
        dialect, cell = self.dialect, self.format_reference("cell", name)
        # A typed number's text may have lost digits, so it is used only for a result of `map`.
        is_unmapped = dialect.is_in(
            cell, filter(None, invert_renames(self.columns[name].renames)), True
        )
        is_typed_number = (
            f"{dialect.is_number.format(self.format_reference('src', name))} AND {is_unmapped}"
        )
        is_numeral = f"NOT {dialect.is_like(cell, '?*-*')} AND {dialect.is_numeral(cell)}"
        branches = [
            (is_typed_number, self.cast_source_to_double(name)),
            (is_numeral, dialect.to_double(cell)),
        ]
        return dialect.build_case(branches, dialect.null)

    def build_layers(self) -> dict[str, dict[str, str]]:
        """Return the non-empty layers by name, each with its expressions by alias."""
        dialect = self.dialect
        if len(self.calc_layers.values) > _MAX_LAYER_COUNT:
            raise RulemillError(
                f"{dialect.title} cannot express formulas that are nested so deeply"
            )
        texts = {}
        for name in self.sources:
            source, column = self.format_reference("src", name), self.columns.get(name)
            text = dialect.as_text.format(source)
            if column and column.is_temporal:
                if has_date_type(dialect, column):
                    continue
                text = dialect.dates.as_text.format(source, text=text) or text
            elif column and column.numeric:
                text = dialect.number_as_text.format(source) or text
            texts[self.format_alias("txt", name)] = dialect.trim_spaces(text)
        cells = {
            self.format_alias("cell", name): self.read_cell(c) for name, c in self.columns.items()
        }
        layers = [("txt", texts), ("cell", cells)]
        layers += (
            (f"calc{depth}", values) for depth, values in enumerate(self.calc_layers.values, 1)
        )
        return {name: values for name, values in layers if values}

    def read_cell(self, column: Column) -> str:
        dialect = self.dialect
        if column.is_temporal and has_date_type(dialect, column):
            return read_typed_date(dialect, column, self.format_reference("src", column.name))
        if column.is_temporal:
            return rename_date_text(dialect, column, self.format_reference("txt", column.name))
        if column.numeric:
            return self.read_number(column)
        if column.group:
            return read_group(
                dialect,
                column,
                {name: self.format_reference("txt", name) for name in column.sources},
            )
        if column.kind != "tags":
            return self.read_label(column)
        text = self.format_reference("txt", column.name)
        tags = read_tags(dialect, column, text)
        if not dialect.is_array:
            return tags
        failure = dialect.build_error(f"{quote_text(column.name)} must be text, not an array", text)
        return dialect.build_case(
            [(dialect.is_array.format(self.format_reference("src", column.name)), failure)], tags
        )

    def cast_source_to_double(self, name: str) -> str:
        source = self.format_reference("src", name)
        return self.dialect.as_double.format(source) or self.dialect.to_double(source)

    def list_boolean_branches(self, name: str, values: dict[bool, str]) -> list[tuple[str, str]]:
        """Return the CASE branches that map a typed boolean in the column `name` to `values`."""
        dialect, text = self.dialect, self.format_reference("txt", name)
        if not dialect.is_boolean:
            return []
        is_boolean = dialect.is_boolean.format(self.format_reference("src", name))
        return [
            (f"{is_boolean} AND {dialect.is_in(text, [str(boolean).lower()])}", value)
            for boolean, value in values.items()
        ]

    def read_label(self, column: Column) -> str:
        dialect, name = self.dialect, column.name
        text, (booleans, numbers), renames = (
            self.format_reference("txt", name),
            get_typed_labels(column),
            column.renames,
        )
        text_label = read_label(dialect, column, text)
        double = (
            dialect.to_double(text) if dialect.is_text_exact else self.cast_source_to_double(name)
        )
        number_branches = []
        for number, label in numbers.items():
            digits, condition = str(number), f"{double} = {dialect.format_number(float(number))}"
            if abs(number) >= _EXACT_INTEGER_LIMIT:
                rounded = f"{condition} AND {dialect.has_substring(dialect.lower(text), 'e')}"
                condition = f"({dialect.is_in(text, [digits])} OR {rounded})"
            is_redundant = isinstance(number, int) and renames.get(digits, digits) == label
            if dialect.is_text_zero_padded or not is_redundant:
                number_branches.append((condition, dialect.format_optional_label(label)))
        branches = self.list_boolean_branches(
            name, {k: dialect.format_optional_label(v) for k, v in booleans.items()}
        )
        if number_branches:
            # The text of a NaN is empty.
            is_number = (
                f"{dialect.is_number.format(self.format_reference('src', name))} AND {text} <> ''"
            )
            branches.append((is_number, dialect.build_case(number_branches, text_label)))
        return dialect.build_case(branches, text_label)

    def read_number(self, column: Column) -> str:
        dialect, name = self.dialect, column.name
        text, double = self.format_reference("txt", name), self.cast_source_to_double(name)
        to_literal, without_nan = dialect.format_optional_number, dialect.nan_to_null.format(double)
        rename_branches = [
            (f"{double} = {to_literal(old)}", to_literal(new))
            for old, new in select_typed_renames(column).items()
        ]
        renames = parse_number_renames(column)
        booleans = {t: to_literal(renames.get(str(t).lower(), float(t))) for t in (False, True)}
        branches = [
            # First, so that a planner that knows the column's type can skip the text conversion.
            (
                dialect.is_number.format(self.format_reference("src", name)),
                dialect.build_case(rename_branches, without_nan),
            ),
            (dialect.is_null(text), dialect.null),
            *self.list_boolean_branches(name, booleans),
        ]
        failure = dialect.to_double(
            dialect.build_error(f"{quote_text(name)} must hold numbers", text)
        )
        if column.source_type == "number" and column.decimal == "." and not column.unit:
            # Training had no formatted numbers, so the full grammar is left out.
            branches += list_number_rename_branches(dialect, column, text)
            return dialect.build_case(
                [*branches, (dialect.is_numeral(text), dialect.to_double(text))], failure
            )
        return dialect.build_case(branches, read_number(dialect, column, text, failure))
