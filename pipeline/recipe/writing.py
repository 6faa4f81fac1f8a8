"""Serialize a recipe as commented YAML, with a checksum that detects later edits."""

import hashlib
import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..stage import Step

_HEADER = """\
# Written by `rulemill learn`. To learn again, edit it and run:
#   rulemill run THIS_FILE --out FOLDER
# An option behind a # shows its default. Paths of inputs are relative to this file.
"""
_FILE_CHECKSUMS_PREFIX = "# Checksums of this run's files: "
_RECIPE_CHECKSUM_PREFIX = (
    "# `rulemill learn` replaces this file only while it is unedited. Checksum: "
)
_LINE_WIDTH = 100
_MAX_KEY_LENGTH = 1000  # YAML needs a `?` before a key of over 1024 characters


def format_recipe(
    steps: list[tuple[Step, dict[str, Any]]], checksums: Mapping[str, str] | None = None
) -> str:
    """Format `steps`, as (step, options) pairs, then the `checksums` of the run's other files."""
    body = _HEADER + "steps:\n" + "\n".join("".join(_format_step(*step)) for step in steps) + "\n"
    if checksums:
        body += f"{_FILE_CHECKSUMS_PREFIX}{json.dumps(dict(checksums))}\n"
    return body + _format_checksum_line(body.encode()).decode()


def format_minimal_recipe(steps: list[dict[str, Any]], plugins: Sequence[str] = ()) -> str:
    """Format `steps` without comments or checksums, for a reader to copy."""
    step_lines = (
        [line for item in step.items() for line in _format_option(*item)] for step in steps
    )
    header = [f"plugins: {format_flow_yaml(plugins)}"] if plugins else []
    return "\n".join([*header, "steps:", *("  - " + "\n    ".join(lines) for lines in step_lines)])


def read_listed_checksums(path: Path) -> dict[str, str]:
    """Return the checksums that the recipe at `path` lists by file name, even if it was edited."""
    with suppress(OSError, ValueError):
        _, marker, listing = path.read_bytes().rpartition(f"\n{_FILE_CHECKSUMS_PREFIX}".encode())
        if marker and isinstance(checksums := json.loads(listing.partition(b"\n")[0]), dict):
            return checksums
    return {}


def is_unedited_recipe(content: bytes) -> bool:
    body, marker, rest = content.rpartition(_RECIPE_CHECKSUM_PREFIX.encode())
    return marker + rest == _format_checksum_line(body)


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _format_checksum_line(body: bytes) -> bytes:
    return f"{_RECIPE_CHECKSUM_PREFIX}{compute_checksum(body)}\n".encode()


def _format_step(step: Step, options: dict[str, Any]) -> Iterator[str]:
    stage = type(step.stage)
    # An export with a custom id needs no comments, because the id describes it.
    has_comments = step.id == stage.name or stage.learns
    if has_comments:
        yield from _format_comment((stage.__doc__ or "").partition("\n\n")[0], 2)
    yield f"  - stage: {stage.name}\n"
    if step.id != stage.name:
        yield f"    id: {format_flow_yaml(step.id)}\n"
    if not step.spec.has_implicit_input:
        yield (
            f"    from: {format_flow_yaml(step.input_ids if stage.joins else step.input_ids[0])}\n"
        )
    fields = {field.alias or name: field for name, field in stage.model_fields.items()}
    for key, value in options.items():
        description = fields[key].description if has_comments and key in fields else None
        first, *nested = _format_option(key, value)
        yield from _format_commented_line(first, description)
        yield from (f"    {line}\n" for line in nested)
    for key, field in fields.items():
        if has_comments and key not in options and not field.is_required():
            default = field.get_default(call_default_factory=True)
            yield from _format_commented_line(
                f"# {_format_entry(key, default, '')}", field.description
            )


def _format_option(key: str, value: Any) -> list[str]:
    """Return one line for the option, plus one per entry if `value` is a mapping."""
    if isinstance(value, Mapping) and value:
        return [
            f"{format_flow_yaml(key)}:",
            *(f"  {_format_entry(*item, ' ' * 6)}" for item in value.items()),
        ]
    return [_format_entry(key, value, " " * 4)]


def _format_commented_line(line: str, description: str | None) -> Iterator[str]:
    """Yield `line` with `description` as a trailing comment if it fits, else as a comment above."""
    joined = f"    {line:<26}  # {description}"
    if description and len(joined) <= _LINE_WIDTH and "\n" not in joined:
        yield joined + "\n"
    else:
        yield from _format_comment(description or "", 4)
        yield f"    {line}\n"


def _format_comment(text: str, indent: int) -> Iterator[str]:
    lines = textwrap.wrap(" ".join(text.split()), _LINE_WIDTH - indent - 2)
    return (f"{' ' * indent}# {line}\n" for line in lines)


def _format_entry(key: Any, value: Any, indent: str) -> str:
    name = format_flow_yaml(str(key))
    if len(name) > _MAX_KEY_LENGTH:
        name = f"? {name}\n{indent}"
    return f"{name}: {format_flow_yaml(value)}"


def format_flow_yaml(value: Any) -> str:
    """Format `value` in YAML flow style.

    Recipes read every scalar except null as a string, so few need quotes.
    """
    if isinstance(value, Mapping):
        return "{" + ", ".join(_format_entry(*item, " " * 8) for item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_flow_yaml, value)) + "]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = str(value)
    if re.fullmatch(r"[\w./][\w./-]*", text, re.ASCII) and text.lower() != "null":
        return text
    return '"' + "".join(map(_escape_character, text)) + '"'


def _escape_character(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    return character if character.isprintable() else f"\\U{ord(character):08x}"
