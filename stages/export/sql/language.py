"""The abstract expression builder that the SQL dialects and FEEL implement."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from ....model.data.parsing.scalars import SPACES, number_grammar
from ....model.rules.expression import Clip
from ....model.syntax.conditions import find_unused_suffix

TAG_OPEN, TAG_CLOSE = "⟦", "⟧"
"""A tag cell is rewritten as ⟦cough⟧⟦fever⟧, so that a substring search matches only whole tags."""

_TAG_BOUNDARY_PATTERN = f"[{SPACES}]*{TAG_CLOSE}{TAG_OPEN}[{SPACES}]*"
_MAX_BRACKET_DEPTH = 3  # within one tag; a deeper cell is always rejected
_MAX_OPERAND_COUNT = 50  # per parenthesized group; SQLite limits expression depth to 1,000
_MAX_NAME_BYTES = 50  # a suffix must also fit in PostgreSQL's limit of 63 bytes


class ExpressionLanguage(ABC):
    """Builds the source text of expressions.

    A `value` argument is itself an expression. An argument named `text` or `*_text` is a Python
    string, which is written as a literal.
    """

    title: str
    null: str
    and_operator: str
    or_operator: str
    backreference_prefix = "\\"
    """The prefix of a capture group's number in a regular expression's replacement text."""
    concat_operator: str

    # Each of these is the bound `format` method of a template string.
    is_null: Callable[[str], str]
    lower: Callable[[str], str]
    length: Callable[[str], str]
    substring: Callable[[str, int | str, int | str], str]
    """Takes a value, a 1-based start and a length."""
    to_double: Callable[[str], str]
    """Converts unformatted numeric text to a number."""

    # Templates for the methods that must first convert their arguments to string literals.
    regex_match_template: str
    regex_replace_template: str

    @abstractmethod
    def format_string(self, text: str) -> str: ...

    @abstractmethod
    def format_number(self, value: float) -> str: ...

    @abstractmethod
    def build_case(self, branches: Sequence[tuple[str, str]], default: str) -> str:
        """Return the value of the first branch whose condition is true, or else `default`."""

    @abstractmethod
    def is_in(self, value: str, texts: Iterable[str]) -> str: ...

    @abstractmethod
    def has_substring(self, value: str, text: str) -> str: ...

    @abstractmethod
    def is_found_before(self, value: str, text: str, later_text: str) -> str:
        """Test whether `value` contains both texts, with `text` before `later_text`."""

    @abstractmethod
    def replace_text(self, value: str, old_text: str, new_text: str) -> str: ...

    @abstractmethod
    def trim_spaces(self, value: str) -> str: ...

    @abstractmethod
    def build_error(self, message_text: str, value: str) -> str:
        """Return a text-typed expression that makes the evaluation fail."""

    def as_floating_point(self, value: str) -> str:
        """Convert a number to a type that is not subject to integer division."""
        return value

    def concatenate(self, values: Sequence[str]) -> str:
        return self.join_terms(self.concat_operator, values)

    def has_match(self, value: str, pattern: str) -> str:
        return self.regex_match_template.format(value, self.format_string(pattern))

    def replace_regex(self, value: str, pattern: str, new_text: str) -> str:
        return self.regex_replace_template.format(
            value, self.format_string(pattern), self.format_string(new_text)
        )

    def format_literal(self, value: str | float) -> str:
        return self.format_string(value) if isinstance(value, str) else self.format_number(value)

    def clip_value(self, value: str, node: Clip) -> str:
        """Clip `value` with a CASE, since SQL Server has no GREATEST or LEAST before 2022."""
        bounds = {"<": node.lower, ">": node.upper}
        literals = {op: self.format_number(b) for op, b in bounds.items() if b is not None}
        branches = [
            (f"{value} {op} {bound}", self.as_floating_point(bound))
            for op, bound in literals.items()
        ]
        return self.build_case(branches, value)

    def format_optional_number(self, value: float | None) -> str:
        return self.null if value is None else self.format_number(value)

    def format_optional_label(self, text: str) -> str:
        return self.format_string(text) if text else self.null

    def delimit_tag(self, value: str) -> str:
        return self.concatenate(
            [self.format_string(TAG_OPEN), value, self.format_string(TAG_CLOSE)]
        )

    def delimit_tag_list(self, value: str, separator_text: str) -> str:
        """Rewrite the trimmed list `value` as ⟦a⟧⟦b⟧, trimming each tag."""
        split = self.replace_text(value, separator_text, TAG_CLOSE + TAG_OPEN)
        return self.delimit_tag(
            self.replace_regex(split, _TAG_BOUNDARY_PATTERN, TAG_CLOSE + TAG_OPEN)
        )

    def parse_numeral(self, value: str, decimal: str, unit: str, failure: str) -> str:
        """Parse the trimmed text `value` by the model's number grammar, or else yield `failure`."""
        unit_pattern, number_pattern, thousands_pattern = number_grammar(decimal, unit)
        backreferences = f"{self.backreference_prefix}1{self.backreference_prefix}2"
        if unit:
            value = self.trim_spaces(self.replace_regex(value, unit_pattern, backreferences))
        signed = self.replace_regex(value, "^[(](.*)[)]$|^(.*)-$", "-" + backreferences)
        digits = self.replace_regex(signed, thousands_pattern, "")
        if decimal != ".":
            digits = self.replace_text(digits, decimal, ".")
        return self.build_case(
            [(self.has_match(value, number_pattern), self.to_double(digits))], failure
        )

    def has_unbalanced_brackets(self, value: str, opener: str, closer: str) -> str:
        """Test whether any ⟧-separated segment of `value` has an unmatched `opener` or `closer`."""
        pair = re.escape(opener) + re.escape(closer)
        for _ in range(_MAX_BRACKET_DEPTH):
            innermost = f"{re.escape(opener)}[^{pair}{TAG_CLOSE}]*{re.escape(closer)}"
            value = self.replace_regex(value, innermost, "")
        return self.has_match(value, f"[{pair}]")

    def apply_replacements(self, value: str, replacements: Sequence[tuple[str, str]]) -> str:
        for old, new in replacements:
            value = self.replace_text(value, old, new)
        return value

    def strip_brackets(self, value: str) -> str:
        return self.substring(value, 2, f"{self.length(value)} - 2")

    def join_terms(self, operator: str, terms: Sequence[str]) -> str:
        """Join `terms` with the associative `operator`, parenthesized as a single operand."""
        if len(terms) > _MAX_OPERAND_COUNT:
            chunks = (
                terms[i : i + _MAX_OPERAND_COUNT] for i in range(0, len(terms), _MAX_OPERAND_COUNT)
            )
            return self.join_terms(operator, [self.join_terms(operator, chunk) for chunk in chunks])
        return terms[0] if len(terms) == 1 else "(" + f" {operator} ".join(terms) + ")"


def build_identifiers(
    names: Iterable[str], sanitize: Callable[[str], str] = lambda name: name
) -> dict[str, str]:
    """Map each of `names` to a simple identifier that is unique, even ignoring case."""
    used_names: set[str] = set()

    def build_stem(name: str) -> str:
        return sanitize(to_identifier(name))

    # Names that are already valid identifiers go first, so that they stay unchanged.
    ordered_names = sorted(dict.fromkeys(names), key=lambda name: build_stem(name) != name)
    return {name: reserve_name(build_stem(name), used_names) for name in ordered_names}


def to_identifier(name: str) -> str:
    """Replace each run of non-word characters in `name` with `_`, and limit its length."""
    return re.sub(r"\W+", "_", name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore") or "_"


def reserve_name(stem: str, used_names: set[str]) -> str:
    """Return `stem` with any suffix that makes it new to the case-folded `used_names`; add it."""
    name = stem + find_unused_suffix([stem.casefold()], used_names)
    used_names.add(name.casefold())
    return name
