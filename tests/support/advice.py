"""Extract the advice in a message, as command-line arguments and as YAML for the recipe."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rulemill.pipeline.recipe.document import Document
from rulemill.pipeline.recipe.writing import format_flow_yaml


@dataclass
class Edit:
    arguments: list[str] | None = None
    """Arguments to append to the command, or a whole command if the first is `rulemill`."""
    yaml: str | None = None
    """YAML to merge into the recipe."""
    step: str | None = "load"
    """The id of the step that receives `yaml`; None for the recipe's top level."""
    removed: str = ""
    """The text of the command that the advice replaces."""


Advice = Callable[[str], Edit]


@dataclass
class AdviceCase:
    fragments: str | tuple[str, ...]
    """One substring per source literal in the message. Applying the advice must remove the first.
    """
    files: dict[str, Any]
    command: str
    advice: list[Advice]
    setup: list[str] = field(default_factory=list)
    """Commands to run first."""
    limits: dict[str, int] = field(default_factory=dict)
    """Reduced values for the limits in `model.limits`, by name."""
    is_slow: bool = False

    def __post_init__(self):
        self.fragments = (self.fragments,) if isinstance(self.fragments, str) else self.fragments


def contains_fragment(text: str, fragment: str) -> bool:
    """Return whether `text` contains `fragment`, in which `{}` matches any text."""
    return bool(re.search(".*".join(map(re.escape, fragment.split("{}"))), text))


def extract_group(pattern: str, message: str) -> str:
    match = re.search(pattern, message, re.MULTILINE)
    assert match, f"{pattern!r} is not in: {message}"
    return match[1]


def _extract_entry(name: str, value: str | None, message: str) -> str:
    """Return `name: value` from `message`. Pass `value` if the message gives only the name."""
    if value is None:
        return extract_group(rf"`({name}: [^`]+)`", message)
    return extract_group(rf"`({name})`", message) + f": {value}"


def set_option(name: str, value: str | None = None, step: str | None = "load") -> Advice:
    """Return advice that sets an option of `step`, or of the command if `step` is None."""

    def create_edit(message):
        entry = _extract_entry(name, value, message)
        setting = entry.replace(": ", "=", 1)
        if step is None:
            return Edit(["--set", setting])
        return Edit(["--set", f"{step}.{setting}"], entry, step)

    return create_edit


def declare_column(column: str, pattern: str, template: str = "%s") -> Advice:
    """Return advice that declares `column` as `template`, filled with what `pattern` captures."""

    def create_edit(message):
        declaration = template % extract_group(pattern, message)
        yaml = f"columns: {{{format_flow_yaml(column)}: {declaration}}}"
        return Edit(["--column", f"{column}={declaration}"], yaml)

    return create_edit


def set_kind(column: str, kind: str) -> Advice:
    return declare_column(column, rf"`({kind})`")


def set_column_option(column: str, name: str, value: str | None = None) -> Advice:
    def create_edit(message):
        entry = _extract_entry(name, value, message)
        return declare_column(column, "(.+)", "{%s}")(entry)

    return create_edit


def append_flag(pattern: str, values: str = "") -> Advice:
    """Return advice that appends the shell text that `pattern` captures, followed by `values`."""
    return lambda message: Edit(
        shlex.split(f"{extract_group(pattern, message)} {values}", comments=True)
    )


def run_command(**placeholders: str) -> Advice:
    """Return advice that runs the message's `rulemill` command, with `placeholders` replaced."""

    def create_edit(message):
        tokens = shlex.split(extract_group(r"(?:^ +|: )(rulemill .+)", message), comments=True)
        return Edit([placeholders.get(token, token) for token in tokens])

    return create_edit


def paste_yaml(pattern: str, step: str | None = "load", template: str = "%s") -> Advice:
    return lambda message: Edit(yaml=template % extract_group(pattern, message), step=step)


def combine_advice(*parts: Advice | Edit) -> Advice:
    """Combine several changes to one step. An `Edit` is a change that the message only implies."""

    def create_edit(message):
        edits = [part if isinstance(part, Edit) else part(message) for part in parts]
        arguments = [argument for edit in edits for argument in edit.arguments or ()]
        yaml = "\n".join(edit.yaml or "" for edit in edits) if edits[0].yaml else None
        removed = "".join(edit.removed for edit in edits)
        return Edit(arguments or None, yaml, edits[0].step, removed)

    return create_edit


def apply_to_recipe(text: str, edit: Edit) -> str:
    recipe, patch = Document.parse(text, "recipe").data, Document.parse(edit.yaml, "advice").data
    if isinstance(patch, list):
        return format_flow_yaml(recipe | {"steps": recipe["steps"] + patch})
    steps = {step.get("id", step["stage"]): step for step in reversed(recipe["steps"])}
    _merge_options(steps[edit.step] if edit.step else recipe, patch)
    return format_flow_yaml(recipe)


def _merge_options(options: dict[str, Any], patch: dict[str, Any]) -> None:
    """Merge `patch` into `options` in place. A None value removes the option."""
    for key, value in patch.items():
        if value is None:
            del options[key]
        elif key == "columns" and key in options:
            for name, declaration in value.items():
                existing = options[key].get(name, {})
                options[key][name] = _expand_kind(existing) | _expand_kind(declaration)
        else:
            options[key] = value


def _expand_kind(declaration: str | dict[str, Any]) -> dict[str, Any]:
    return {"kind": declaration} if isinstance(declaration, str) else declaration
