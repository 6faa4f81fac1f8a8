"""The Lark grammar of rule text, and its syntax errors. See docs/rules.md."""

import re
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from ...core import limits
from ...core.errors import quote_text
from ...core.grammar import build_parser
from ...core.names import (
    MIDPOINT,
    QUOTED,
    RESULT,
    SET_NAME,
    SPACE,
    WORD_CHAR,
    build_unquoted_pattern,
    unquote_text,
)
from . import directives
from .parsed_rules import Clause, Operand, ParsedRule, ParsedRules, ParsedSet, Predicate

_OPERATOR_SPELLINGS = {
    "<=": ("<=", "=<", "≤", "is at most", "is on or before"),
    ">=": (">=", "=>", "≥", "is at least", "is on or after"),
    "!=": ("!=", "<>", "≠", "is not", "isn't", "isn’t"),
    "<": ("<", "is less than", "is below", "is under", "is before"),
    ">": (">", "is greater than", "is more than", "is above", "is over", "is after"),
    "=": ("==", "=", "is"),
    "has": ("has",),
    "lacks": ("lacks",),
}
_OPERATORS = {words: op for op, spellings in _OPERATOR_SPELLINGS.items() for words in spellings}
_MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def _build_phrase_pattern(words: str) -> str:
    """Return a pattern for `words` with any whitespace between them, ending at a word boundary."""
    return f"(?:{words})".replace(" ", r"\s++") + rf"(?!(?<=\w){WORD_CHAR})"


_RULE_NUMBER = r"[0-9]{1,9}[.)](?![0-9])"
# A set's size is informational, like a rule's row count: it is ignored, so users can add values.
_SET = rf"set{SPACE}++({SET_NAME})(?:{SPACE}*+\([0-9,]++{SPACE}++values?\))?"
_SET_HEADER = rf"{_SET}{SPACE}*+[:=]"
_STATEMENT = (
    rf"{_RULE_NUMBER}\s|{_build_phrase_pattern('always then|elif')}|"
    rf"{_SET_HEADER}|{directives.DIRECTIVE_PREFIX}"
)

# Among the terminals that the parser accepts next, the first that matches is used.
_TERMINALS = {
    "COMMENT": r"#[^\n]*+",
    "MEMBER": rf"(?!{_STATEMENT}|[{{]){build_unquoted_pattern(allow_commas=False)}",
    "SET_HEADER": _SET_HEADER,
    "NUMBER": _RULE_NUMBER,
    "_IF": _build_phrase_pattern("(?:else )?if|elif"),
    "_ELSE": _build_phrase_pattern(f"(?:else|otherwise)(?:{SPACE}*+:)?"),
    "_ALWAYS": _build_phrase_pattern("always"),
    "_THEN": r"(?:,\s*+)?" + _build_phrase_pattern("then"),
    "_AND": r"(?:,\s*+)?" + _build_phrase_pattern("and"),
    "OR_MISSING": r"(?:,\s*+)?" + _build_phrase_pattern("or (?:is )?missing"),
    "OPEN_END": _build_phrase_pattern("or (?:later|earlier|more|less)"),
    "_OR": r"(?:,\s*+)?" + _build_phrase_pattern("or"),
    "_TO": _build_phrase_pattern("to"),
    "NULL_TEST": _build_phrase_pattern("is (?:not )?(?:missing|present)"),
    "IN_SET": _build_phrase_pattern("is (?:not )?in") + rf"\s++{_SET}",
    "MEMBERSHIP": _build_phrase_pattern(
        r"is (?:not one|one|none) of|(?:is )?(?:not )?in(?=\s*+[(\[\"“'‘])"
    ),
    "_FROM": _build_phrase_pattern(r'is from(?=\s++"|[^\n]{0,80}\sto\s)'),
    "_BETWEEN": _build_phrase_pattern("(?:is )?between"),
    "OPERATOR": _build_phrase_pattern("|".join(sorted(_OPERATORS, key=len, reverse=True))),
    "MIDPOINT": MIDPOINT,
    "QUOTED": QUOTED,
    "UNQUOTED": build_unquoted_pattern(),
    "ITEM": build_unquoted_pattern(allow_commas=False),
    "LOWER_BOUND": build_unquoted_pattern(terminator=r"to\s"),
    "RESULT": RESULT,
    "DIRECTIVE": directives.DIRECTIVE_PATTERN,
    "_OPEN": r"[(\[]",
    "_CLOSE": r"[)\]]",
    "_COMMA": ",",
}
_GRAMMAR = r"""
start: (rule | always | otherwise | value_set | DIRECTIVE)*
rule: [NUMBER] _IF _tests _THEN RESULT
always: [NUMBER] _ALWAYS _THEN RESULT
otherwise: [NUMBER] _ELSE RESULT
value_set: SET_HEADER (_members | _OPEN _members? _CLOSE)?
_members: member (_COMMA member)* _COMMA?
member: QUOTED | MEMBER
_tests: _test (_AND _test)*
_test: clause | _OPEN _tests _CLOSE
clause: word NULL_TEST -> null_test
      | word OPERATOR word [OPEN_END] [OR_MISSING] -> comparison
      | word OPERATOR word (_OR word)+ [OR_MISSING] -> alternatives
      | word OPERATOR word OPERATOR word [OR_MISSING] -> interval
      | word MEMBERSHIP (_items | _OPEN _items _CLOSE) [OR_MISSING] -> membership
      | word IN_SET [OR_MISSING] -> set_membership
      | word _FROM lower_bound _TO word [OR_MISSING] -> between
      | word _BETWEEN word _AND word [OR_MISSING] -> between
_items: item ((_COMMA | _OR) item)*
word: [MIDPOINT] (QUOTED | UNQUOTED)
item: QUOTED | ITEM
lower_bound: QUOTED | LOWER_BOUND
%ignore /\s+/
%ignore COMMENT
"""
_TERMINAL_DESCRIPTIONS = {
    "_IF": "IF",
    "_ELSE": "ELSE",
    "_AND": "AND",
    "_THEN": "THEN",
    "_TO": "`to`",
    "OPERATOR": 'a test, such as `> 5` or `is "A"`',
    "QUOTED": "a column or a value",
    "RESULT": "a class, a number or points",
    "_CLOSE": "a closing bracket",
}


_LocatedOperand = tuple[int, Operand]  # with its line number


class _InvalidTokenError(Exception):
    """A token that the grammar allows but is invalid in context. Args: (token, expected text)."""


@v_args(inline=True)
class _SyntaxTreeBuilder(Transformer[Token, Any]):
    """Lark callbacks, named after the grammar's rules."""

    def start(self, *statements: Any) -> Any:
        return statements

    def word(self, midpoint: Token | None, token: Token) -> _LocatedOperand:
        is_quoted = token.type == "QUOTED"
        text = unquote_text(token) if is_quoted else str(token)
        return token.line or 1, Operand(text, is_quoted, midpoint is not None)

    def item(self, token: Token) -> _LocatedOperand:
        return self.word(None, token)

    lower_bound = member = item

    def value_set(self, header: Token, *members: _LocatedOperand) -> ParsedSet:
        return ParsedSet(header.line or 1, _extract_set_name(header), members)

    def set_membership(self, subject: _LocatedOperand, token: Token, or_missing: Any) -> Clause:
        op = "not in" if token.lower().split()[1] == "not" else "in"
        return Clause(*subject, (Predicate(op, (), _extract_set_name(token)),), bool(or_missing))

    def rule(self, number: Token | None, *parts: Any) -> ParsedRule:
        *clauses, result = parts
        return ParsedRule(
            result.line, int(number[:-1]) if number else None, tuple(clauses), str(result)
        )

    always = rule

    def otherwise(self, number: Token | None, result: Token) -> ParsedRule:
        return self.rule(number, result)._replace(is_else=True)

    def null_test(self, subject: _LocatedOperand, token: Token) -> Clause:
        is_missing = token.lower().endswith("missing") != ("not" in token.lower())
        return Clause(*subject, (Predicate("missing" if is_missing else "present"),))

    def comparison(
        self, subject: _LocatedOperand, operator: Token, value: Any, direction: Any, or_missing: Any
    ) -> Clause:
        op = _parse_operator(operator)
        if direction:
            if op != "=":
                raise _InvalidTokenError(direction, "AND or THEN")
            op = ">=" if direction.lower().endswith(("later", "more")) else "<="
        return Clause(*subject, (Predicate(op, (value[1],)),), bool(or_missing))

    def alternatives(self, subject: _LocatedOperand, operator: Token, *rest: Any) -> Clause:
        if _parse_operator(operator) not in ("=", "!="):
            raise _InvalidTokenError(operator, "`is` before several values")
        return self.membership(
            subject, "in" if _parse_operator(operator) == "=" else "not in", *rest
        )

    def membership(self, subject: _LocatedOperand, operator: str, *rest: Any) -> Clause:
        op = "not in" if "no" in operator.lower() else "in"
        return Clause(
            *subject,
            (Predicate(op, tuple(operand for _, operand in rest[:-1])),),
            bool(rest[-1]),
        )

    def interval(
        self,
        first: Any,
        left: Token,
        subject: _LocatedOperand,
        right: Token,
        last: Any,
        or_missing: Any,
    ) -> Any:
        left_op, right_op = _parse_operator(left), _parse_operator(right)
        if left_op not in _MIRRORED_OPERATORS or right_op[0] != left_op[0]:
            raise _InvalidTokenError(right, "AND or THEN")
        predicates = (
            Predicate(_MIRRORED_OPERATORS[left_op], (first[1],)),
            Predicate(right_op, (last[1],)),
        )
        return Clause(*subject, predicates, bool(or_missing))

    def between(self, subject: _LocatedOperand, low: Any, high: Any, or_missing: Any) -> Clause:
        return Clause(
            *subject,
            (Predicate(">=", (low[1],)), Predicate("<=", (high[1],))),
            bool(or_missing),
        )


def _extract_set_name(token: str) -> str:
    return re.findall(_SET, token, re.IGNORECASE)[0]


def _parse_operator(spelling: str) -> str:
    return _OPERATORS[" ".join(spelling.lower().split())]


def mirror_clause(clause: Clause) -> Clause | None:
    """Rewrite `18 <= age` as `age >= 18`. Return None unless `clause` is a single inequality."""
    op, values, _ = clause.predicates[0]
    if len(clause.predicates) > 1 or op not in _MIRRORED_OPERATORS:
        return None
    return clause._replace(
        subject=values[0], predicates=(Predicate(_MIRRORED_OPERATORS[op], (clause.subject,)),)
    )


@cache
def _get_parser() -> Lark:
    return build_parser(_GRAMMAR, _TERMINALS, _SyntaxTreeBuilder())


def parse_rules(text: str, source: str) -> ParsedRules:
    """Parse rule `text`. `source` is its name in error messages."""
    limits.RULES_TEXT.check_size(len(text), source)
    text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", ""))
    limits.RULES.check_size(len(re.findall(r"(?i)\bthen\b", text)), source)
    parsed = ParsedRules(source)
    try:
        statements: Any = _get_parser().parse(text)
    except _InvalidTokenError as error:
        raise _make_syntax_error(parsed, text, error.args[0].start_pos, error.args[1]) from None
    except UnexpectedInput as error:
        raise _make_syntax_error(parsed, text, *_locate_error(error, text)) from None
    for statement in statements:
        if isinstance(statement, ParsedRule):
            parsed.rules.append(statement)
        elif isinstance(statement, ParsedSet):
            parsed.add_set(statement)
        else:
            directives.parse_directive(statement, statement.line, parsed)
    parsed.check_set_references()
    directives.infer_form(parsed)
    return parsed


def _locate_error(error: Any, text: str) -> tuple[int, str]:
    """Return the offset of a Lark `error` in `text`, and a description of the expected input."""
    is_at_end = getattr(error, "token", None) is not None and error.token.type == "$END"
    accepted = error.interactive_parser.accepts() if error.interactive_parser else set()
    if "_THEN" in accepted or "_CLOSE" in accepted:
        accepted -= {"OPERATOR"}
    expected = [
        description for name, description in _TERMINAL_DESCRIPTIONS.items() if name in accepted
    ]
    if "MEMBER" in accepted:
        expected = ["a value of the set"]
    elif {"_COMMA", "_IF"} <= accepted:
        expected = ["a comma between the set's values"]
    offset = len(text.rstrip()) if is_at_end else error.pos_in_stream
    return offset, " or ".join(expected) or "a rule"


def _make_syntax_error(parsed: ParsedRules, text: str, offset: int, expected: str) -> Exception:
    line_start = text.rfind("\n", 0, offset) + 1
    before, after = text[line_start:offset], text[offset : offset + 40].partition("\n")[0].strip()
    actual = f"found {quote_text(after)}" if after else "the text ends"
    message = f"expected {expected} at character {len(before) + 1}, but {actual}."
    if after[:1] and after[0] in "\"`“‘'" and not re.match(QUOTED, text[offset:]):
        message += " This quote is not closed on its line."
    elif re.search(r"(?i)\bor\b(?! (is )?missing)", before[-200:] + text[offset : offset + 3]):
        message += " Conditions are joined by AND alone: write a rule for each alternative."
    elif re.match(r"(?i)set\s", after) and not before.strip():
        message += ' A set has a one-word name and a colon, as in: Set risky: "F", "G"'
    elif "a test" in expected:
        message += " Put a name that contains a keyword or a symbol in backticks."
    return parsed.make_error(text.count("\n", 0, offset) + 1, message)
