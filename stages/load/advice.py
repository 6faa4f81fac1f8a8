"""Formats the arguments and commands that an error or a hint recommends."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...model import Column
from ...model.data.column import ColumnOptions
from ...model.io.readers.servers import Source

RECIPE_HINT = "In a recipe, the same options go under `columns`."


def format_column_argument(column: Column, changes: Mapping[str, Any]) -> str:
    """Return `--column NAME={...}` with the current options of `column`, updated by `changes`."""
    fields = set(ColumnOptions.model_fields)
    options = column.model_dump(include=fields, exclude_defaults=True, by_alias=True) | {**changes}
    items = (
        f"{key}: {value if key == 'kind' else format_json(value)}" for key, value in options.items()
    )
    return "--column " + shlex.quote(f"{column.name}={{{', '.join(items)}}}")


def format_declaration_hint(
    kinds: Mapping[str, Any], path: Source | None, options: Mapping[str, Any]
) -> str:
    """Return a command that declares `kinds`, or a recipe's `columns` entry if `path` is None.

    The command repeats `options`, which are those that the user passed to `load`.
    """
    if path is None:
        return f"columns: {format_json(kinds)}"
    remaining = dict(options)
    arguments = [
        "rulemill",
        "learn",
        _format_relative_path(path),
        "--target",
        remaining.pop("target"),
    ]
    for role in ("count", "weight"):
        if name := remaining.pop(role, None):
            arguments += [f"--{role}", name]
    columns = dict(remaining.pop("columns", {}))
    for name, kind in kinds.items():
        columns[name] = columns.get(name, {}) | (kind if isinstance(kind, dict) else {"kind": kind})
    for name, column in columns.items():
        declaration = column["kind"] if list(column) == ["kind"] else format_json(column)
        arguments += ["--column", f"{name}={declaration}"]
    for option, value in remaining.items():
        is_flag = option in ("table", "query")
        arguments += (
            [f"--{option}", value] if is_flag else ["--set", f"load.{option}={format_json(value)}"]
        )
    return shlex.join(arguments)


def _format_relative_path(path: Source) -> str:
    if not isinstance(path, Path):
        return str(path)
    absolute, cwd = path.parent.resolve() / path.name, Path.cwd()
    return str(absolute.relative_to(cwd) if absolute.is_relative_to(cwd) else absolute)


def format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
