"""The Jinja2 environment of every format."""

from collections.abc import Callable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...model.core.errors import (
    format_count,
    format_exact_number,
    format_number,
    format_weight,
    quote_text,
)
from ...model.core.formatting import format_percent

JINJA_SETTINGS: dict[str, Any] = {
    "undefined": StrictUndefined,
    "trim_blocks": True,
    "lstrip_blocks": True,
    "keep_trailing_newline": True,
}
FILTERS: dict[str, Callable[..., str]] = {
    "amount": format_weight,
    "counted": format_count,
    "figure": format_number,
    "numeral": format_exact_number,
    "percent": format_percent,
    "quoted": quote_text,
}


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__ or "", "templates"),
        autoescape=lambda name: bool(name) and name.split(".")[-2] in ("html", "svg", "xml"),
        **JINJA_SETTINGS,
    )
    environment.filters |= FILTERS
    return environment


def render_template(template: str, /, **values: Any) -> str:
    return _get_environment().get_template(template).render(values)
