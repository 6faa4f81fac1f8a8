"""The base class of user options, and messages for their validation errors."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from .errors import RulemillError, format_choices_hint, format_count, quote_text

M = TypeVar("M", bound=BaseModel)

_MESSAGE_OVERRIDES = {
    **dict.fromkeys(("tuple_type", "list_type"), "it should be a list"),
    **dict.fromkeys(("dict_type", "model_type"), "it should be a mapping"),
}


class Options(BaseModel):
    """Immutable, validated fields. An unknown name is an error that suggests the closest one."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        populate_by_name=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def list_option_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_options(cls, values: Any) -> Any:
        if isinstance(values, dict) and cls.model_config.get("extra") == "forbid":
            for key in values:
                if key not in cls.model_fields and key not in cls.list_option_names():
                    raise make_unknown_option_error(key, cls.list_option_names())
        return values


def make_option_error(message: str, *path: object, **context: object) -> PydanticCustomError:
    """Return an error for a validator to raise. `path` leads from its value to the invalid option.

    Pass `standalone=True` if `message` should not be prefixed with the option's name.
    """
    return PydanticCustomError("option", "{message}", {"path": path, **context, "message": message})


def make_unknown_option_error(key: object, valid: list[str]) -> PydanticCustomError:
    message = f"unknown option {quote_text(key)}. {format_choices_hint(str(key), valid)}"
    return make_option_error(message, key, valid_options=valid)


def describe_validation_error(error: ValidationError) -> tuple[tuple[Any, ...], str]:
    """Return the path of the first error that pydantic found, and a readable message for it."""
    details = error.errors(include_url=False)[0]
    path, context = details["loc"], details.get("ctx", {})
    if details["type"] == "option":
        return (*path, *context["path"]), context["message"]
    if details["type"] == "missing":
        in_list = isinstance(path[-1], int)
        return (path[:-1], "it has too few items") if in_list else (path, "this is required")
    if details["type"] == "too_short":
        return path, f"it needs at least {format_count(context['min_length'], 'item')}"
    if details["type"] == "too_long":
        return path, f"it takes at most {format_count(context['max_length'], 'item')}"
    if details["type"] in ("value_error", "assertion_error"):
        return path, str(context["error"])
    value = details["input"]
    if details["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return (
            path,
            f"{quote_text(value)} is not a choice here. {format_choices_hint(str(value), choices)}",
        )
    expected = _MESSAGE_OVERRIDES.get(details["type"]) or details["msg"].partition(", unable")[0]
    actual = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(value))
    return (
        path,
        f"{expected.replace('Input should', 'it should')}, but is {actual or quote_text(value)}",
    )


def describe_option_error(error: ValidationError) -> tuple[tuple[Any, ...], str]:
    """Like `describe_validation_error`, with the option's name as a prefix where it is needed."""
    path, message = describe_validation_error(error)
    context = error.errors()[0].get("ctx", {})
    is_standalone = not path or "valid_options" in context or "standalone" in context
    return path, message if is_standalone else f"`{path[0]}`: {message}"


def validate_options(model: type[M], values: Any, context: Any = None, prefix: str = "") -> M:
    """Return `values` as a `model`, or raise a `RulemillError` that starts with `prefix`."""
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        raise RulemillError(prefix + describe_option_error(error)[1]) from None


def _wrap_scalar(value: object) -> object:
    return (value,) if isinstance(value, str | int | float) else value


TextList = Annotated[tuple[str, ...], BeforeValidator(_wrap_scalar)]
"""The type of an option that takes a list of texts, or a single one."""
