"""Parse the `--column`, `--derive` and `--cost` arguments into recipe options."""

import csv
from collections.abc import Iterable
from typing import Any

from ..model import RulemillError
from ..model.core.errors import quote_text
from .recipe.document import Document, KeyPath


class FlagParser:
    """Parses arguments, and records the argument that each option value came from."""

    def __init__(self) -> None:
        self.origins: dict[str, dict[KeyPath, str]] = {"load": {}, "derive": {}, "decide": {}}
        """By stage name, the argument at each option path."""

    def parse_columns(self, texts: Iterable[str]) -> dict[str, Any]:
        """Parse `--column` arguments into declarations by name, merging those of one name."""
        columns: dict[str, Any] = {}
        for text in texts:
            name, declaration = _parse_column_argument(text)
            if name in columns:
                earlier, later = (
                    {"kind": entry} if isinstance(entry, str) else entry
                    for entry in (columns[name], declaration)
                )
                declaration = earlier | later
            columns[name] = declaration
            self.origins["load"]["columns", name] = f"--column {text}"
        return columns

    def parse_formulas(self, texts: Iterable[str]) -> dict[str, str]:
        """Parse `NAME=FORMULA` arguments into formulas by name."""
        formulas: dict[str, str] = {}
        for text in dict.fromkeys(texts):
            name, equals, formula = map(str.strip, text.partition("="))
            if not (equals and name):
                raise RulemillError(
                    f"--derive {text}: write it as NAME=FORMULA, such as 'ratio=debt / income'"
                )
            if name in formulas:
                raise RulemillError(f"--derive: duplicate column name {quote_text(name)}")
            formulas[name] = formula
            self.origins["derive"]["columns", name] = f"--derive {text}"
        return formulas

    def parse_costs(self, texts: Iterable[str]) -> dict[str, dict[str, str]]:
        """Parse `ACTUAL:PREDICTED=N` arguments. A class that contains a colon is double-quoted."""
        costs: dict[str, dict[str, str]] = {}
        for text in texts:
            pair, _, cost = text.rpartition("=")
            classes = next(csv.reader(pair.splitlines(), delimiter=":"), [])
            if len(classes) != 2 or not all(classes) or not cost:
                raise RulemillError(
                    f"--cost {text}: write it as ACTUAL:PREDICTED=N, such as bad:good=5"
                )
            if costs.setdefault(classes[0], {}).setdefault(classes[1], cost) != cost:
                raise RulemillError(
                    f"--cost {text}: this ACTUAL:PREDICTED pair already has another cost"
                )
            self.origins["decide"]["costs", *classes] = f"--cost {text}"
        return costs


def _parse_column_argument(text: str) -> tuple[str, Any]:
    """Parse `NAME=KIND` or `NAME={OPTIONS}`. Both the name and the options may contain `=`."""
    if text.endswith("}") and "={" in text:
        name, _, options = text.partition("={")
        return name, Document.parse("{" + options, f"--column {text}").data
    name, _, kind = text.rpartition("=")
    if not name or not kind:
        raise RulemillError(f"--column {text}: write it as NAME=KIND, such as zip=category")
    return name, kind
