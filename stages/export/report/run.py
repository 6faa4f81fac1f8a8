"""The report sections on the run: its steps, and how to reproduce it."""

from collections.abc import Iterator, Mapping
from typing import Any

from ....model import RuleSet
from ....model.core.errors import format_names
from ....pipeline.recipe.writing import format_minimal_recipe
from .blocks import Chain, Listing, ReportBlock, TextTable


def build_recipe_section(rules: RuleSet) -> Iterator[ReportBlock]:
    steps = _list_recipe_steps(rules)
    if steps:
        yield "The steps that led to these rules."
        yield Chain(
            [[step.get("id", step["stage"]), *_format_step_options(step)] for step in steps]
        )


def build_reproduction_section(rules: RuleSet) -> Iterator[ReportBlock]:
    steps, data = _list_recipe_steps(rules), rules.typed_notes.data
    if not steps:
        return
    if data and data.name:
        yield "Save this as recipe.yaml, beside the files that it names."
        command = Listing("rulemill run recipe.yaml --out again", "sh")
    else:
        yield "The rows came from Python. Save this as recipe.yaml, and give it the same rows."
        command = Listing('rulemill.pipeline.run("recipe.yaml", data=frame, out="again")', "python")
    chosen = [step for step in steps if step["stage"] != "compare"]
    if chosen != steps and not any("from" in step for step in steps):
        yield "It repeats the method that the comparison chose, and not the choice."
        steps = chosen
    export_step = {"stage": "export", "format": "json", "to": "model.json"}
    yield Listing(
        format_minimal_recipe([*steps, export_step], rules.typed_notes.run.plugins), "yaml"
    )
    if names := [name for step in rules.typed_notes.run.steps for name in step.withheld]:
        yield (
            f"No rule tests {format_names(names)}, so the levels, map and options that list values "
            "there are left out. For the same rules, copy them from your own recipe."
        )
    yield "Then run this. A plugin must be installed, or in a file that the recipe names."
    yield command
    rows = [[f"SHA-256 of {data.name}", data.sha256]] if data and data.sha256 else []
    rows += (
        [f"Version of {name}", version] for name, version in rules.typed_notes.run.versions.items()
    )
    yield TextTable(["For the same rules", "This run had"], rows, "ll")


def _list_recipe_steps(rules: RuleSet) -> list[dict[str, Any]]:
    """Return the recorded steps in recipe syntax."""
    return [
        {"stage": step.stage} | ({"id": step.id} if step.id != step.stage else {}) | step.options
        for step in rules.typed_notes.run.steps
    ]


def _format_step_options(step: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line per option. Nested values are summarised; the recipe's text has them in full."""
    for key, value in step.items():
        if isinstance(value, Mapping) and key == "criterion":
            yield f"{key}: {value.get('name')}, with options"
        elif isinstance(value, Mapping | list) and value:
            yield f"{key}: {len(value)} given"
        elif key != "id" and (key != "stage" or "id" in step) and value is not None:
            yield f"{key}: {value}"
