"""The SQLite dialect.

SQLite has no regular expressions or lateral joins, and parses some decimal literals with an error
of one ULP.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from ....model.core.errors import format_exact_number
from ....model.data.parsing.scalars import SPACES
from .date_functions import SQLITE_DATES
from .dialect import ASCII_LOWER, TableSchema
from .language import TAG_CLOSE
from .wildcards import ExpressionStep, WildcardDialect


class SQLite(WildcardDialect):
    title = "SQLite"
    to_double = "CAST({0} AS REAL)".format
    # Not every build has FLOOR.
    floor = "(CAST({0} AS INTEGER) - ({0} < CAST({0} AS INTEGER)))".format
    dates = SQLITE_DATES
    char_function = "CHAR"
    lateral_join = None
    optimization_fence = "LIMIT 1 OFFSET 0"
    as_text = (
        "CAST(CASE WHEN TYPEOF({0}) = 'real' AND {0} = CAST({0} AS INTEGER) "
        "THEN CAST({0} AS INTEGER) ELSE {0} END AS TEXT)"
    )
    number_as_text = "CAST({0} AS TEXT)"
    is_number = "TYPEOF({0}) IN ('integer', 'real')"
    infinity = "9e999"
    error_template = "JSON_EXTRACT('0', {0})"

    def normalize_identifier(self, text: str) -> object:
        return text.translate(ASCII_LOWER)

    def trim_spaces(self, value: str) -> str:
        return f"TRIM({value}, CHAR({', '.join(str(ord(space)) for space in SPACES)}))"

    def format_float(self, value: float) -> str:
        return format_exact_number(value)

    def format_number(self, value: float) -> str:
        """Return an exact expression for `value`.

        A decimal that SQLite may parse one ULP off is written as an integer scaled by powers of 2.
        """
        if math.isinf(value) or _is_parsed_exactly(value):
            return super().format_number(value)
        mantissa, exponent = math.frexp(value)
        exponent -= 53
        chunk_count, remainder = divmod(abs(exponent), 62)
        scaling = "".join(
            f" {'*' if exponent > 0 else '/'} {2**n}" for n in [remainder, *[62] * chunk_count]
        )
        return f"(/* {format_exact_number(value)} */ {int(mantissa * 2**53)} * 1.0{scaling})"

    def apply_replacements(self, value: str, replacements: Sequence[tuple[str, str]]) -> str:
        if len(replacements) < 3:
            return super().apply_replacements(value, replacements)
        steps = [lambda text, pair=pair: self.replace_text(text, *pair) for pair in replacements]
        return self.apply_steps(value, steps, fenced=False)

    def apply_steps(self, value: str, steps: Sequence[ExpressionStep], fenced: bool = True) -> str:
        # Sequential CTEs, because nested calls soon overflow the parser's stack.
        fence = f" {self.optimization_fence}" if fenced else ""
        tables = [f"step0(v) AS (SELECT {value}{fence})"]
        for index, step in enumerate(steps[:-1]):
            tables.append(f"step{index + 1}(v) AS (SELECT {step('v')} FROM step{index}{fence})")
        return f"(WITH {', '.join(tables)} SELECT {steps[-1]('v')} FROM step{len(steps) - 1})"

    def is_like(self, value: str, pattern: str) -> str:
        return f"{value} GLOB {self.format_string(pattern)}"

    def is_numeral(self, value: str) -> str:
        # A cast converts any other text to 0. The comparison converts only a well-formed number.
        return f"CAST({value} AS NUMERIC) = {value}"

    def parse_numeral(self, value: str, decimal: str, unit: str, failure: str) -> str:
        # Most cells are unformatted numerals, which need none of the steps.
        fast_path = [(self.is_numeral(value), self.to_double(value))] if decimal == "." else []
        return self.build_case(fast_path, super().parse_numeral(value, decimal, unit, failure))

    def delimit_tag_list(self, value: str, separator_text: str) -> str:
        segments = self._split_segments(self.replace_text(value, separator_text, TAG_CLOSE))
        tag = self.delimit_tag(self.trim_spaces("item.value"))
        return f"(SELECT GROUP_CONCAT({tag}, '') FROM {segments})"

    def has_matching_segment(self, value: str, predicate: ExpressionStep) -> str:
        return (
            f"EXISTS (SELECT 1 FROM {self._split_segments(value)} WHERE {predicate('item.value')})"
        )

    def _split_segments(self, value: str) -> str:
        array = self.concatenate(
            ["'['", self.replace_text(f"JSON_QUOTE({value})", TAG_CLOSE, '","'), "']'"]
        )
        return f"JSON_EACH({array}) AS item"

    def format_lookup_table(
        self, schema: TableSchema, rows: Sequence[Sequence[str]]
    ) -> tuple[str, str, str]:
        # The cast gives the key an affinity, without which it would get no index.
        key, *other_names = schema
        columns = [f"CAST(column1 AS INTEGER) AS {key}"]
        columns += [f"column{index} AS {name}" for index, name in enumerate(other_names, 2)]
        prefix = f"(SELECT\n  {', '.join(columns)}\nFROM (VALUES"
        return prefix, self.format_rows(rows), ") LIMIT -1) AS outcome"


def _is_parsed_exactly(value: float) -> bool:
    """Return whether SQLite parses the decimal form of `value` exactly.

    Its digits and its power of ten must each be exact doubles, and it must not be near a rounding
    tie.
    """
    _, digits, exponent = Decimal(format_exact_number(value)).as_tuple()
    ulp_error = abs(Fraction(format_exact_number(value)) - Fraction(value)) / Fraction(
        math.ulp(value)
    )
    return len(digits) <= 15 and abs(int(exponent)) <= 22 and abs(value) < 1e15 and ulp_error < 0.49
