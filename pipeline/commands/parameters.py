"""The command-line parameters that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

RecipePath = Annotated[Path, typer.Argument(metavar="RECIPE", help="A YAML recipe.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataPath = Annotated[
    str, typer.Argument(metavar="DATA", help="A table: a file, a folder or a PostgreSQL URL.")
]
DatabaseTable = Annotated[
    str | None, typer.Option("--table", metavar="NAME", help="The table to read from a database.")
]
Query = Annotated[
    str | None, typer.Option(metavar="SELECT", help="A query to read from a database.")
]
OutputDirectory = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where files go. [default: out/NAME]")
]
OutputFile = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="[default: standard output]"),
]
StepSettings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="ID.OPTION=VALUE", help="Override a step's option."),
]
Engine = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="local (the default), or dask for tables larger than memory."
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler to use. [default: start a cluster]"),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A plugin file to run, for a model's transform."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=KIND",
        help="A column's kind: category, number, date, time, one-of, weighted, tags, range or "
        "ignore.",
    ),
]
Against = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The present rules or model, to compare on the same rows."),
]


def make_set_option(help: str) -> Any:
    """Return the `--set` option for a command that has no steps."""
    return typer.Option("--set", metavar="OPTION=VALUE", help=help)
