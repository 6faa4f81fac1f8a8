"""Find the string literals in the source that name an option, a column kind or a flag."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from rulemill.model.data.column import ColumnOptions
from rulemill.model.data.column_types import KINDS

ROOT = Path(__file__).parents[2]
_PACKAGES = ("model", "pipeline", "plugins", "stages")
# An argument that is quoted as the location of an error, or an option's bare name.
_BARE_ARGUMENT = re.compile(r" ?--[\w-]+( \S*)?|\S+")
_HELP_KEYWORDS = ("description", "help")


@cache
def find_option_messages() -> list[tuple[str, str]]:
    """Return each such literal's file and text. An f-string's replacement fields become `{}`."""
    paths = sorted(path for package in _PACKAGES for path in (ROOT / package).rglob("*.py"))
    trees = {str(path.relative_to(ROOT)): ast.parse(path.read_text("utf-8")) for path in paths}
    names = {*KINDS, *ColumnOptions.list_option_names(), "form", "matrix", "stage"}
    names.update(name for tree in trees.values() for name in _list_option_names(tree))
    name = "|".join(names)
    patterns = (
        rf"`(- )?({name})[`:=]|\b({name})='|`\{{\w",  # `group`, form='list', `{cuts: [1]}`
        r"(?<![\w-])(--[a-z]|-o )",
        r"\b([Ss]et|[Aa]dd|the column) `\{\}|\{option\}",  # an option that is computed
        r"\b(it|or) a kind\b|\bdeclared so\b|\bcriterion `",
    )
    pattern = re.compile("|".join(patterns))
    return [
        (path, text)
        for path, tree in trees.items()
        for text in _list_literals(tree)
        if pattern.search(text) and not _BARE_ARGUMENT.fullmatch(text)
    ]


def _list_option_names(tree: ast.AST) -> Iterator[str]:
    """Yield the name of each option in `tree`: a field that has a `description`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Call):
            keywords = {keyword.arg for keyword in node.value.keywords}
            if "description" in keywords:
                yield ast.unparse(node.target)


def _list_literals(node: ast.AST) -> Iterator[str]:
    """Yield the string literals under `node`, except docstrings and help texts."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or (isinstance(node, ast.keyword) and node.arg in _HELP_KEYWORDS):
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(
            v.value if isinstance(v, ast.Constant) else _mask_field(v) for v in node.values
        )
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from _list_literals(child)


def _mask_field(field: ast.expr) -> str:
    """Return `{option}` if the f-string field `field` renders an option, and otherwise `{}`.

    A call such as `format_kind_option(...)`, or a variable named `argument`, renders an option.
    """
    is_option = re.search(r"format_\w+_(option|argument)\(|^\{arguments?\}$", ast.unparse(field))
    return "{option}" if is_option else "{}"
