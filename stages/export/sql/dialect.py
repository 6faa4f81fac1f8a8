"""The base class of the SQL dialects, with standard SQL as the default syntax."""

import math
import string
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from ....model.core.errors import format_exact_number
from ....model.data.parsing.scalars import SPACES
from .date_functions import DateFunctions
from .language import ExpressionLanguage

ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

TableSchema = Mapping[str, type]
"""Maps each column name of a table to `int`, `float` or `str`."""


class Dialect(ExpressionLanguage):
    """Builds expressions in approximately standard SQL. In a template, {0} is the operand."""

    null, and_operator, or_operator = "NULL", "AND", "OR"
    concat_operator = "||"
    is_null = "{0} IS NULL".format
    lower = "LOWER({0})".format
    length = "LENGTH({0})".format
    substring = "SUBSTR({0}, {1}, {2})".format
    to_double = "CAST({0} AS DOUBLE)".format
    floor = "FLOOR({0})".format
    absolute = "ABS({0})".format
    regex_match_template = "REGEXP_LIKE({0}, {1})"
    regex_replace_template = "REGEXP_REPLACE({0}, {1}, {2})"
    position_template = "INSTR({0}, {1})"
    trim_template = "TRIM({0}, {1})"
    to_integer = "CAST({0} AS INTEGER)"
    to_text = "CAST({0} AS VARCHAR)"
    strip_leading_digits = "LTRIM({0}, '0123456789')"
    dates: DateFunctions

    identifier_quotes = '""'
    quoted_token_pattern = "'[^']*'|\"[^\"]*\""
    """A regular expression for a string literal or a quoted identifier."""
    char_function = "CHR"
    row_keyword = ""
    lateral_join: tuple[str, str] | None = ("CROSS JOIN LATERAL (SELECT", ")")
    """The text before and after a one-row lateral subquery; None if lateral joins are not used."""
    uses_subqueries = False
    """Whether to parse cells in nested subqueries instead, and drop them with `* EXCLUDE`."""
    optimization_fence = ""
    """A clause that prevents the planner from inlining a subquery's expressions into every rule."""
    materialize = "{0}"
    """Prevents inlining of one intermediate value, if there is no `optimization_fence`."""
    as_text: str
    """Converts any cell to text with a binary collation. The number 1.0 becomes `1`."""
    number_as_text = ""
    """A shorter `as_text` for a numeric column, whose typed numbers are not parsed as text."""
    is_number: str
    """Tests whether a cell has a numeric type."""
    is_boolean = ""
    """Tests whether a cell has a boolean type. Empty if booleans are the numbers 1 and 0."""
    as_double = ""
    """Converts a typed number to a double, if a simple cast does not compile for every type."""
    is_text_exact = True
    """Whether `as_text` keeps every digit of a double."""
    is_text_zero_padded = False
    """Whether `as_text` leaves a DECIMAL 1.00 as `1.00`."""
    nan_to_null = "{0}"
    is_array = ""
    infinity = ""
    error_template: str
    """An expression that raises an error whose message includes {0}."""

    @property
    def returns_json(self) -> bool:
        """Whether the layers are in one correlated subquery, which returns its results as JSON."""
        return not self.lateral_join and not self.uses_subqueries

    def as_floating_point(self, value: str) -> str:
        return self.to_double(value)

    def quote_identifier(self, text: str) -> str:
        opener, closer = self.identifier_quotes
        return opener + text.replace(closer, closer * 2) + closer

    def quote_alias(self, layer: str, name: str) -> str:
        # In a subquery, the alias shares a scope with the table's columns and must not collide.
        return self.quote_identifier(f"rulemill {layer} {name}" if self.uses_subqueries else name)

    def normalize_identifier(self, text: str) -> object:
        """Return a key that is equal for identifiers that the database treats as the same."""
        return text.lower()

    def format_string(self, text: str) -> str:
        # Control characters are written as codes, so no editor or client can change a line ending.
        parts: list[str] = []
        for is_printable, characters in groupby(
            text, lambda char: char.isprintable() or ord(char) > 0xFFFF
        ):
            if is_printable:
                parts.append(self._quote_printable("".join(characters)))
            else:
                parts += (f"{self.char_function}({ord(char)})" for char in characters)
        return self.concatenate(parts) if parts else self._quote_printable("")

    def _quote_printable(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def format_number(self, value: float) -> str:
        """Return a literal that the database parses as exactly the double `value`."""
        if math.isinf(value):
            return ("-" if value < 0 else "") + (self.infinity or "1.7976931348623157e308")
        return self.format_float(value)

    def format_float(self, value: float) -> str:
        # Without an exponent it is a DECIMAL, which does not always convert to the nearest double.
        text = format_exact_number(value)
        return text + ("e0" if "." in text and "e" not in text else "")

    def build_case(self, branches: Sequence[tuple[str, str]], default: str) -> str:
        if not branches:
            return default
        whens = " ".join(f"WHEN {condition} THEN {value}" for condition, value in branches)
        return f"CASE {whens}{'' if default == self.null else f' ELSE {default}'} END"

    def is_like(self, value: str, pattern: str) -> str:
        """Test `value` against the glob `pattern`, which may contain `*`, `?` and `[...]`."""
        regex = "^" + pattern.replace("?", ".").replace("*", ".*") + "$"
        return self.has_match(value, regex.removesuffix(".*$"))

    def is_numeral(self, value: str) -> str:
        """Test whether `value` is an unformatted numeral, or else text whose cast must fail."""
        return self.has_match(value, "^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?$")

    def is_in(self, value: str, texts: Iterable[str], negated: bool = False) -> str:
        strings = [self.format_string(text) for text in texts]
        if not strings:
            return f"{value} IS NOT NULL" if negated else "1 = 0"
        if len(strings) == 1:
            return f"{value} {'<>' if negated else '='} {strings[0]}"
        return f"{value} {'NOT IN' if negated else 'IN'} ({', '.join(strings)})"

    def find_substring(self, value: str, text: str) -> str:
        return self.position_template.format(value, self.format_string(text))

    def has_substring(self, value: str, text: str) -> str:
        return f"{self.find_substring(value, text)} > 0"

    def is_found_before(self, value: str, text: str, later_text: str) -> str:
        return (
            f"{self.find_substring(value, text)} BETWEEN 1 AND "
            f"{self.find_substring(value, later_text)}"
        )

    def replace_text(self, value: str, old_text: str, new_text: str) -> str:
        return f"REPLACE({value}, {self.format_string(old_text)}, {self.format_string(new_text)})"

    def trim_spaces(self, value: str) -> str:
        return self.trim_template.format(value, self.format_string(SPACES))

    def build_error(self, message_text: str, value: str) -> str:
        return self.error_template.format(
            self.concatenate([self.format_string(f"column {message_text}: "), value])
        )

    def format_lookup_table(
        self, schema: TableSchema, rows: Sequence[Sequence[str]]
    ) -> tuple[str, str, str]:
        """Return the prefix, rows and suffix of a constant table with the alias `outcome`."""
        return "(VALUES", self.format_rows(rows), f") AS outcome ({', '.join(schema)})"

    def format_rows(self, rows: Sequence[Sequence[str]]) -> str:
        return ",\n".join(f"  {self.row_keyword}({', '.join(row)})" for row in rows)
