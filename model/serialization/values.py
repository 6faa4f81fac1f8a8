"""Validate and convert single values of a model file."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ..core.errors import RulemillError, format_choices_hint, quote_text


def to_int_if_integral(value: Any) -> Any:
    is_integral = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return int(value) if is_integral else value


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def dump_numbers(keys: Sequence[str], values: Iterable[float]) -> dict[str, Any]:
    return dict(zip(keys, map(to_int_if_integral, values), strict=True))


def require_outcome(label: str, outcomes: tuple[str, ...], prefix: str = "") -> str:
    """Return `label`. Raise an error that starts with `prefix` unless it is one of `outcomes`."""
    if label not in outcomes:
        hint = format_choices_hint(label, outcomes)
        raise RulemillError(f"{prefix}{quote_text(label)} is not a class. {hint}")
    return label
