"""The commands that list or check plugins. Imports are lazy, to keep `--help` fast."""

from pathlib import Path
from typing import Annotated

import typer

from .parameters import (
    make_set_option,
)

app = typer.Typer()


PluginFiles = Annotated[
    list[Path] | None, typer.Argument(metavar="[FILE]...", help="Plugin files to run and include.")
]


@app.command()
def plugins(
    files: PluginFiles = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Write it as Markdown.")] = False,
) -> None:
    """List the stages, criteria and formats, with their options."""
    from ..binding import create_registry
    from .catalogue import format_markdown_reference, format_plugin_listing

    print(
        (format_markdown_reference if markdown else format_plugin_listing)(
            create_registry(files or ())
        )
    )


@app.command()
def schema(files: PluginFiles = None) -> None:
    """Write the JSON Schema of recipes, for completion in editors."""
    import json

    from ..binding import create_registry
    from ..recipe.schema import build_recipe_schema

    print(
        json.dumps(build_recipe_schema(create_registry(files or ())), indent=1, ensure_ascii=False)
    )


@app.command()
def check_criterion(
    criterion: Annotated[
        str, typer.Argument(metavar="NAME|FILE", help="An installed criterion, or a .py file.")
    ],
    settings: Annotated[list[str] | None, make_set_option("An option of the criterion.")] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="NAME", help="A column that its options name."),
    ] = None,
) -> None:
    """Test that a criterion keeps the contract."""
    from .catalogue import check_criteria

    print(check_criteria(criterion, settings or (), columns or ()))
