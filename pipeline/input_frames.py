"""Assign the frames passed to `run(data=...)` to the steps that read them."""

from collections.abc import Mapping
from typing import Any

from ..model import RulemillError
from ..model.core.errors import format_choices_hint, quote_text
from .recipe.graph import Recipe
from .stage import Step


def assign_frames(recipe: Recipe, data: Any) -> dict[str, Any]:
    """Return frames by step id. One frame goes to every root step; a mapping is matched by name."""
    if data is None:
        return {}
    from ..model.io.readers.frames import materialize_stream  # Arrow is slow to import

    root_steps = [step for step in recipe.steps.values() if not step.input_ids]
    if not (isinstance(data, Mapping) and any(map(_is_frame, data.values()))):
        return dict.fromkeys((step.id for step in root_steps), materialize_stream(data))
    keys = {
        step.id: next((key for key in _list_frame_keys(step) if key in data), None)
        for step in root_steps
    }
    for key in data:
        if key not in keys.values():
            hint = format_choices_hint(
                str(key),
                dict.fromkeys(name for step in root_steps for name in _list_frame_keys(step)),
            )
            raise RulemillError(
                f"`data`: no step reads {quote_text(key)}. Name each frame by the `path` or the id "
                f"of a `load` step. {hint}"
            )
    frames = {key: materialize_stream(frame) for key, frame in data.items()}
    return {step: frames[key] for step, key in keys.items() if key is not None}


def _list_frame_keys(step: Step) -> list[str]:
    return [*step.stage.reads(), step.id, step.spec.original_id or step.id]


def _is_frame(value: Any) -> bool:
    """Return whether `value` is a table, as opposed to one column in a dict of columns."""
    is_rows = isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)
    return is_rows or hasattr(value, "columns") or hasattr(value, "read_next_batch")
