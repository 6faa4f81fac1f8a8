"""The exceptions for user and plugin errors, and the formatting that messages share."""

import difflib
import inspect
import json
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from json.encoder import encode_basestring
from typing import Any

_MAX_LISTED_NAMES = 12  # a message gives only the count of any further names

PLUGIN_MODULE_PREFIX = "rulemill_plugin_"  # of the modules created from plugin files


class RulemillError(ValueError):
    """A user error in a recipe, a data file or a call. Its text is the complete message."""


class UnsupportedDataError(RulemillError):
    """The table does not support the requested form. `reason` is the message without a location."""

    reason = ""


class TargetTypeError(RulemillError):
    """Code read class statistics of a regression target, or the mean of a classification target."""


def quote_text(text: object) -> str:
    """Return `text` in double quotes on one line, with unprintable characters escaped."""
    literal = encode_basestring(str(text))
    if literal.isprintable():
        return literal
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in literal)


def format_names(names: Iterable[object], max_count: int = _MAX_LISTED_NAMES) -> str:
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(quote_text, names[:max_count])) + suffix


def suggest_closest_name(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the closest `valid` name, or "" if none is close."""
    by_casefold = {choice.casefold(): choice for choice in valid}
    matches = difflib.get_close_matches(name.casefold(), by_casefold, n=1, cutoff=0.5)
    return f"Did you mean {quote_text(by_casefold[matches[0]])}?" if matches else ""


def format_choices_hint(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the closest `valid` name, or lists them if none is close."""
    if not (valid := list(dict.fromkeys(valid))):
        return "There is no valid choice."
    return suggest_closest_name(name, valid) or f"Choose from {format_names(valid)}."


def format_count(number: float, noun: str) -> str:
    """Format `number` with `noun` in the singular or plural: `1 row`, `1,200 rows`."""
    return f"{format_weight(number)} {noun}{'' if number == 1 else 's'}"


def format_number(number: float) -> str:
    """Format `number` at full precision, with thousands separators."""
    return f"{float(number) + 0.0:,}".removesuffix(".0")


def format_exact_number(number: float) -> str:
    """Return the shortest text that parses back to exactly `number`."""
    return repr(float(number)).removesuffix(".0")


def format_weight(number: float) -> str:
    """Format a count or weight to at most two decimals, or one significant digit below 0.005."""
    if 0 < number < 0.005:
        return f"{number:.1g}"
    return f"{number:,.2f}".rstrip("0").rstrip(".")


def locate_definition(definition: Any) -> str:
    """Return `file:line` of a function or class, or its module's name if that is unavailable."""
    try:
        return f"{inspect.getfile(definition)}:{inspect.getsourcelines(definition)[1]}"
    except (OSError, TypeError):
        return getattr(definition, "__module__", "") or repr(definition)


def describe_exception(error: BaseException, file: str | None) -> tuple[str | None, str]:
    """Return the last location in `file` on the traceback of `error`, and a one-line summary."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}", f"SyntaxError: {error.msg}"
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
    ]
    location = f"{file}:{frames[-1].lineno}" if frames else None
    return location, f"{type(error).__name__}: {error}"


@contextmanager
def wrap_plugin_errors(function: Any, plugin_name: str) -> Iterator[None]:
    """Convert exceptions from the plugin's `function` to `RulemillError`.

    Exceptions from built-in code propagate with their traceback, except `TargetTypeError`.
    """
    try:
        yield
    except (MemoryError, BrokenPipeError):
        raise
    except Exception as error:
        is_wrong_target = isinstance(error, TargetTypeError)
        is_internal = isinstance(error, RulemillError) or function.__module__.startswith(
            "rulemill."
        )
        if is_internal and not is_wrong_target:
            raise
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        location, summary = describe_exception(error, file)
        summary = f"does not suit this table: {error}" if is_wrong_target else f"raised {summary}"
        raise RulemillError(
            f"{location or locate_definition(function)}: {plugin_name} {summary}"
        ) from error
