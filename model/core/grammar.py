"""Build the Lark parsers for rules and for formulas."""

from typing import Any

from lark import Lark, Token, Transformer


def build_parser(
    productions: str, terminals: dict[str, str], transformer: Transformer[Token, Any]
) -> Lark:
    """Build a parser whose `terminals` are case-insensitive Python regexes, tried in order."""

    def set_pattern(terminal: Any) -> None:
        if terminal.name in terminals:
            terminal.pattern.value = terminals[terminal.name]

    declarations = (f"{name}.{len(terminals) - i}: /{name}/im" for i, name in enumerate(terminals))
    source = "\n".join([productions, *declarations])
    return Lark(source, parser="lalr", transformer=transformer, edit_terminals=set_pattern)
