"""The syntax of FEEL, the expression language of DMN."""

import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal

from ....model.core.errors import format_exact_number
from ....model.data.parsing.scalars import SPACES
from ..sql.language import TAG_OPEN, ExpressionLanguage

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})
_XML_FORBIDDEN_CHARACTERS = "[\x00-\x1f\ufffe\uffff]"
INVALID_TEXT = TAG_OPEN + "unreadable"
"""The sentinel for an invalid cell. FEEL cannot raise errors, so the table's input rejects this."""
INVALID_NUMBER = "-9999999999999999999999.99"
"""The corresponding sentinel for a numeric column, whose input must be a number."""

# FEEL's keywords, the first words of the functions and types used here, and generated names.
RESERVED_NAMES = frozenset(
    """and between else every external false for function if in instance item not null of or
    partial return satisfies some then true contains replace string substring length lower case
    boolean context date duration list number range time decision trimmed read""".split()  # noqa: SIM905
)


class Feel(ExpressionLanguage):
    title = "DMN"
    null, and_operator, or_operator = "null", "and", "or"
    backreference_prefix = "$"
    concat_operator = "+"
    is_null = "{0} = null".format
    lower = "lower case({0})".format
    length = "string length({0})".format
    # Padded, because some engines treat a start past the end as an error.
    substring = 'substring({0} + " ", {1}, {2})'.format
    to_double = 'number({0}, ",", ".")'.format
    # Not FEEL's `matches`, which a column of that name would shadow.
    regex_match_template = 'replace({0}, {1}, "") != {0}'
    regex_replace_template = "replace({0}, {1}, {2})"

    def format_string(self, text: str) -> str:
        # Camunda does not decode \uXXXX, so it is used only for characters that XML forbids.
        escaped = re.sub(
            _XML_FORBIDDEN_CHARACTERS,
            lambda match: f"\\u{ord(match[0]):04x}",
            text.translate(_ESCAPES),
        )
        return f'"{escaped}"'

    def format_number(self, value: float) -> str:
        """Return `value` in positional notation, since FEEL 1.3 has no exponents or infinity."""
        finite = math.copysign(min(abs(value), sys.float_info.max), value)
        return f"{Decimal(format_exact_number(finite)):f}"

    def build_case(self, branches: Sequence[tuple[str, str]], default: str) -> str:
        clauses = "".join(f"if {condition} then {value} else " for condition, value in branches)
        return f"({clauses}{default})" if branches else default

    def is_in(self, value: str, texts: Iterable[str]) -> str:
        return f"list contains([{', '.join(map(self.format_string, texts))}], {value})"

    def is_in_numbers(self, value: str, numbers: Iterable[float]) -> str:
        return f"list contains([{', '.join(map(self.format_number, numbers))}], {value})"

    def has_substring(self, value: str, text: str) -> str:
        return f"contains({value}, {self.format_string(text)})"

    def is_found_before(self, value: str, text: str, later_text: str) -> str:
        return self.has_substring(
            f"substring before({value}, {self.format_string(later_text)})", text
        )

    def replace_text(self, value: str, old_text: str, new_text: str) -> str:
        pattern = re.sub(r"[\\.?*+{}()\[\]|^$]", r"\\\g<0>", old_text)
        return self.replace_regex(value, pattern, re.sub(r"[\\$]", r"\\\g<0>", new_text))

    def trim_spaces(self, value: str) -> str:
        return self.replace_regex(value, f"^[{SPACES}]+|[{SPACES}]+$", "")

    def strip_brackets(self, value: str) -> str:
        # Drools has no substring of length 0.
        return self.replace_regex(value, r"^[\[({]|[\])}]$", "")

    def build_error(self, message_text: str, value: str) -> str:
        return self.format_string(INVALID_TEXT)


FEEL = Feel()


def to_feel_name(name: str, reserved: frozenset[str] = RESERVED_NAMES) -> str:
    name = re.sub("[^0-9A-Za-z_À-ÖØ-öø-˿Ͱ-ͽͿ-\u1fff\u3001-\ud7ff]", "_", name)
    return ("_" if name[0].isdigit() else "") + name + ("_" if name in reserved else "")
