"""Parse numbers and brackets in a database that has wildcards but no regular expressions."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from ....model.data.parsing.scalars import number_grammar
from .dialect import Dialect

ExpressionStep = Callable[[str], str]
"""Builds an expression from the value of the previous step."""

_DIGIT, _NON_DIGIT = "[0-9]", "[^0-9]"
_INVALID_GROUPING_PATTERNS = (
    *("[0']*", "[+-][0']*", f"*{_DIGIT * 4}*'*", "*.*'*", "*[eE]*"),
    *(f"*'{_NON_DIGIT}*", f"*'?{_NON_DIGIT}*", f"*'??{_NON_DIGIT}*", f"*'???{_DIGIT}*"),
)
"""Patterns for a misplaced thousands separator ('), in a numeral with `.` appended."""


class WildcardDialect(Dialect):
    """A dialect that implements the model's number grammar in steps. Tests compare the two.

    A subclass overrides `is_like` and `is_numeral`, whose defaults use regular expressions.
    """

    is_text_exact = False

    @abstractmethod
    def apply_steps(self, value: str, steps: Sequence[ExpressionStep]) -> str:
        """Apply `steps` to `value` in order. Each is evaluated once, however often it is used."""

    @abstractmethod
    def has_matching_segment(self, value: str, predicate: ExpressionStep) -> str:
        """Test whether `predicate` is true for any ⟧-separated segment of `value`."""

    def has_unbalanced_brackets(self, value: str, opener: str, closer: str) -> str:
        def is_unbalanced(segment: str) -> str:
            opened, closed = (
                self.length(self.replace_text(segment, m, "")) for m in (opener, closer)
            )
            return f"{opened} <> {closed} OR {self.is_found_before(segment, closer, opener)}"

        return self.has_matching_segment(value, is_unbalanced)

    def parse_numeral(self, value: str, decimal: str, unit: str, failure: str) -> str:
        all_separators = number_grammar(decimal)[2][1:-1]
        spaces = [char for char in all_separators if char.isspace() and char != " "]
        separators = [char for char in all_separators if char not in (*spaces, "'")]

        def cast_numeral(text: str) -> str:
            return self.build_case([(self.is_numeral(text), self.to_double(text))], failure)

        for space in spaces:
            value, unit = self.replace_text(value, space, " "), unit.replace(space, " ")
        steps: list[ExpressionStep] = []
        if unit:
            steps.append(lambda text: self._strip_leading_unit(text, unit))
            steps.append(lambda text: self.trim_spaces(self._strip_trailing_unit(text, unit)))
        steps.append(self._normalize_sign)
        steps += [lambda text, char=char: self.replace_text(text, char, "'") for char in separators]
        if decimal != ".":
            steps.append(lambda text: self.replace_text(text, decimal, "."))
        return self.apply_steps(value, [*steps, self._remove_thousands_separators, cast_numeral])

    def _strip_leading_unit(self, value: str, unit: str) -> str:
        branches = []
        for sign in ("", *"-+("):
            for prefix in (f"{sign}{unit} ", sign + unit):
                rest = self.substring(value, len(prefix) + 1, self.length(value))
                is_match = self.is_in(self.substring(value, 1, len(prefix)), [prefix])
                branches.append(
                    (is_match, self.concatenate([self.format_string(sign), rest]) if sign else rest)
                )
        return self.build_case(branches, value)

    def _strip_trailing_unit(self, value: str, unit: str) -> str:
        branches = []
        for sign in ("", *"-)"):
            for suffix in (f" {unit}{sign}", unit + sign):
                rest_length = f"{self.length(value)} - {len(suffix)}"
                rest = self.substring(value, 1, rest_length)
                is_match = self.is_in(
                    self.substring(value, f"{rest_length} + 1", len(suffix)), [suffix]
                )
                branches.append(
                    (is_match, self.concatenate([rest, self.format_string(sign)]) if sign else rest)
                )
        return self.build_case(branches, value)

    def _normalize_sign(self, value: str) -> str:
        """Rewrite the accounting negatives `(950)` and `950-` as `-950`."""
        minus, head = self.format_string("-"), self.substring(value, 1, f"{self.length(value)} - 1")
        branches = [
            (self.is_like(value, "*[eE]*"), value),
            (
                self.is_like(value, f"(*{_DIGIT})"),
                self.concatenate([minus, self.strip_brackets(value)]),
            ),
            (self.is_like(value, f"*{_DIGIT}-"), self.concatenate([minus, head])),
        ]
        return self.build_case(branches, value)

    def _remove_thousands_separators(self, value: str) -> str:
        """Remove the thousands separators from `value`, unless one is misplaced."""
        terminated = self.concatenate([value, self.format_string(".")])
        is_invalid = self.join_terms(
            "OR", [self.is_like(terminated, pattern) for pattern in _INVALID_GROUPING_PATTERNS]
        )
        is_ungrouped = f"""NOT {self.has_substring(value, "'")}"""
        return self.build_case(
            [(is_ungrouped, value), (is_invalid, value)], self.replace_text(value, "'", "")
        )
