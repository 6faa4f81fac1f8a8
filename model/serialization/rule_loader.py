"""Load user-defined rules from a text file, a model file or a string."""

import os
import re
from pathlib import Path

from ..core import limits
from ..core.errors import RulemillError
from ..data.column import ColumnOptions
from ..io.readers import ReaderOptions, log_notice
from ..io.readers.request import ReadRequest
from ..io.readers.text import read_text
from ..rules.base_rule_set import BaseRuleSet
from ..syntax.parser.parsed_rules import ParsedRules
from ..syntax.printer import format_rules
from .reader import load_model


def is_rule_text(source: object) -> bool:
    """Return whether `source` is the text of rules rather than a file name."""
    return isinstance(source, str) and bool(re.search(r"(?i)\n|\sthen\s|^\s*else\s", source))


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Return whether the file starts like JSON, or cannot be opened (`load` then reports why)."""
    try:
        with open(path, "rb") as file:
            return file.read(200).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] == b"{"
    except OSError:
        return True


def load_parsed_rules(source: str | Path) -> ParsedRules:
    """Parse `source`: a `Path` to a text or model file, or a `str` of rule text."""
    from ..syntax.parser.grammar import parse_rules  # Lark is slow to import

    if isinstance(source, str):
        return parse_rules(source, "the rules")
    if not is_model_file(source):
        limits.RULES_TEXT.check_size(source.stat().st_size, str(source))
        return parse_rules(_read_rule_text(source), str(source))
    model = load_model(source, BaseRuleSet)
    parsed = parse_rules(format_rules(model), str(source))
    option_names = set(ColumnOptions.model_fields) - {"direction", "cuts"}
    for column in model.inputs:
        options = column.model_dump(include=option_names, exclude_defaults=True)
        has_numeric_labels = any(re.fullmatch(r"[-+.0-9]+", value) for value in column.values)
        if column.kind == "number" or (column.kind == "category" and not has_numeric_labels):
            del options["kind"]  # type inference gives the same result
        parsed.declared_columns[column.name] = ColumnOptions.model_validate(options)
    parsed.training_checksum = data_note.sha256 if (data_note := model.typed_notes.data) else None
    return parsed


def _read_rule_text(path: Path) -> str:
    advice = "if letters look wrong, save it as UTF-8"
    try:
        return read_text(ReadRequest(path, ReaderOptions.model_construct(), (), log_notice, advice))
    except RulemillError:
        raise RulemillError(
            f"{path}: this is neither rules in plain text nor a model file"
        ) from None
