"""Parse formulas. docs/derive.md describes the grammar."""

import math
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from ...core import limits
from ...core.errors import format_choices_hint, format_count, quote_text
from ...core.grammar import build_parser
from ...core.names import QUOTED, unquote_text
from .expression import FUNCTIONS, NAME_PATTERN, UTC, Formula

_OPERATOR_ALIASES = {"−": "-", "–": "-", "×": "*", "·": "*", "÷": "/"}
_TERMINALS = {
    "NUMBER": r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?",
    "NAME": NAME_PATTERN,
    "QUOTED": QUOTED,
    "PLUS": r"[-+−–]",
    "TIMES": r"[*/×·÷]",
}
_RULES = r"""
?start: sum
?sum: product | sum PLUS product -> arithmetic
?product: factor | product TIMES factor -> arithmetic
?factor: NUMBER -> number
       | (NAME | QUOTED) -> column
       | NAME "(" sum ("," sum)* ")" -> call
       | PLUS factor -> signed
       | "(" sum ")"
%ignore /\s+/
%ignore /#.*/
"""


@v_args(inline=True)
class _FormulaBuilder(Transformer[Token, Formula]):
    def arithmetic(self, left: Formula, operator: str, right: Formula) -> Formula:
        return Formula(_OPERATOR_ALIASES.get(operator, str(operator)), (left, right))

    def signed(self, sign: str, operand: Formula) -> Formula:
        return operand if sign == "+" else Formula("negative", (operand,))

    def number(self, text: str) -> Formula:
        if not math.isfinite(float(text)):
            raise ValueError(f"{text[:40]} is too large")
        return Formula("number", value=float(text))

    def column(self, token: Token) -> Formula:
        return Formula("column", name=unquote_text(token) if token.type == "QUOTED" else str(token))

    def call(self, name: str, *arguments: Formula) -> Formula:
        if name.lower() == UTC:
            column, *others = arguments
            if others or column.op != "column":
                raise ValueError(f"{name} takes the name of one date column")
            return column._replace(in_utc=True)
        if (signature := FUNCTIONS.get(name.lower())) is None:
            raise ValueError(
                f"there is no function {quote_text(name)}. {format_choices_hint(name, FUNCTIONS)}"
            )
        if not signature.min_arguments <= len(arguments) <= signature.max_arguments:
            range_prefix = (
                f"{signature.min_arguments} to "
                if signature.min_arguments < signature.max_arguments
                else ""
            )
            raise ValueError(
                f"{name} takes {range_prefix}{format_count(signature.max_arguments, 'argument')}"
            )
        return Formula(name.lower(), arguments)


@cache
def _get_parser() -> Lark:
    return build_parser(_RULES, _TERMINALS, _FormulaBuilder())


@lru_cache(maxsize=1024)
def parse_formula(text: str) -> Formula:
    """Parse `text`, or raise a ValueError that gives the cause and its position."""
    limits.FORMULA_TEXT.check_size(len(text), "the formula")
    try:
        formula: Any = _get_parser().parse(text)
    except UnexpectedInput as error:
        raise ValueError(_format_syntax_error(error, text)) from None
    node_count, stack = 0, [formula]
    while stack:  # iterative, because the depth has not been checked yet
        node_count += 1
        stack += stack.pop().operands
    limits.FORMULA_TERMS.check_size(node_count, "the formula")
    if not formula.column_names:
        raise ValueError("a formula must read at least one column")
    return formula


def _format_syntax_error(error: Any, text: str) -> str:
    accepted = error.interactive_parser.accepts() if error.interactive_parser else ()
    expected = "a column, a number or a function"
    if "NUMBER" not in accepted:
        expected = "+, -, * or /" + (", or a closing bracket" if "RPAR" in accepted else "")
    if getattr(error, "token", None) is not None and error.token.type == "$END":
        return f"expected {expected}, but the formula ends"
    index = error.pos_in_stream
    advice = "" if "NUMBER" in accepted else ". Put a name with a space or a symbol in backticks"
    return (
        f"expected {expected} at character {index + 1}, "
        f"but found {quote_text(text[index:][:20])}{advice}"
    )
