"""Collect what later steps require of `load`: which columns to read or exclude, and the task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...model import Column
from ...model.core.errors import quote_text
from ...model.data.column import ColumnOptions
from ...model.data.parsing.scalars import fold
from ...pipeline import Context

IGNORED_REASON = "the recipe ignores it"


def find_excluded_columns(context: Context) -> dict[str, str]:
    """Return the columns that later steps exclude from the predictors, each with the reason."""
    by_step = (step.stage.get_excluded_columns() for step in context.find_downstream_steps())
    return {name: reason for reasons in by_step for name, reason in reasons.items()}


def are_classes_required(context: Context) -> bool:
    """Return whether some later step does not support a numeric target."""
    return any(
        step.stage.requires_classes(replace(context, step=step))
        for step in context.find_downstream_steps()
    )


def find_required_columns(
    attributes: Sequence[Column], declared: Mapping[str, ColumnOptions], context: Context
) -> dict[str, Column]:
    """Return the `attributes` that later steps require, by name.

    The options that a step requests apply only if the column is ignored, or is not in `declared`
    and has no kind.
    """
    requested: dict[str, dict[str, object]] = {}
    for step in context.find_downstream_steps():
        for name, options in step.stage.needs_columns(replace(context, step=step)).items():
            requested.setdefault(fold(name), {}).update(options.model_dump(exclude_defaults=True))
    required = {}
    for column in attributes if requested else ():
        if (options := requested.get(fold(column.name))) is not None:
            is_ignored = column.kind == "ignore"
            column = column.replace(kind=None) if is_ignored else column
            is_undeclared = column.kind is None and (is_ignored or column.name not in declared)
            if is_undeclared and "missing" in options:
                options = options | {"missing": (*column.missing, *options["missing"])}  # pyright: ignore
            if (
                is_undeclared
                and not is_ignored
                and options.get("kind") not in (None, "date", "time")
            ):
                context.notice(
                    f"Read {quote_text(column.name)} as {options['kind']}, as a later step "
                    "needs it."
                )
            # A step's sentinels come from user-defined rules, which need not list every code.
            # Marking them as inferred lets `load` add the others that it finds.
            if options.get("sentinels"):
                options = options | {"sentinels_inferred": True}
            required[column.name] = column.replace(**options) if is_undeclared else column
    return required
