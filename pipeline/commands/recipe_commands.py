"""The commands that write, copy, check or run a recipe. Imports are lazy, to keep `--help` fast."""

from pathlib import Path
from typing import Annotated

import typer

from .parameters import (
    Against,
    Columns,
    DatabaseTable,
    DataPath,
    Engine,
    OutputDirectory,
    Query,
    RecipePath,
    Scheduler,
    StepSettings,
)

app = typer.Typer()


@app.command()
def learn(
    source: DataPath,
    target: Annotated[
        str, typer.Option(metavar="COLUMN", help="The column to predict: classes or an amount.")
    ],
    out: OutputDirectory = None,
    columns: Columns = None,
    count: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A column of how often each row occurs.")
    ] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A column of sampling weights.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="A column, such as a customer's id, whose rows belong together."
        ),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="list (the first match wins), falling (riskiest first), points (matches add up), "
            "tree (its leaves) or best (whichever does best on unseen rows). "
            "[default: points for a numeric target, falling for a positive class, else list]",
        ),
    ] = None,
    positive: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The class to look for. [default: one under 20%]"),
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Flag at most this share of rows, as 10%.")
    ] = None,
    recall: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Catch this share of the positive class.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Be right in this share of flagged rows.")
    ] = None,
    max_rules: Annotated[
        int | None, typer.Option(metavar="N", help="The most rules. A list's ELSE is one.")
    ] = None,
    costs: Annotated[
        list[str] | None,
        typer.Option(
            "--cost",
            metavar="ACTUAL:PREDICTED=N",
            help="What it costs to predict one class for a row that is really another; else 1.",
        ),
    ] = None,
    start_from: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rules that stay first, as written. More are learned."),
    ] = None,
    against: Against = None,
    derive: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FORMULA", help="A column to compute, as 'ratio=debt / income'."),
    ] = None,
    by_time: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Test on the latest rows by this column of dates."),
    ] = None,
    table: DatabaseTable = None,
    query: Query = None,
    settings: StepSettings = None,
    engine: Engine = None,
    scheduler: Scheduler = None,
) -> None:
    """Learn a few rules from a table, test them, and write a recipe to edit."""
    arguments = {name: value for name, value in locals().items() if value is not None}
    from ..learning import learn

    learn(**arguments)


@app.command()
def run(
    recipe: RecipePath,
    out: OutputDirectory = None,
    settings: StepSettings = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Run this many branches or folds at once."),
    ] = None,
    engine: Engine = None,
    scheduler: Scheduler = None,
) -> None:
    """Run a recipe."""
    from .run import run_recipe_file

    run_recipe_file(recipe, settings or (), out=out, jobs=jobs, engine=engine, scheduler=scheduler)


@app.command()
def example(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="With none, list the examples.")
    ] = None,
    to: Annotated[Path, typer.Option(metavar="DIR", help="Where the copy goes.")] = Path(),
) -> None:
    """Copy a shipped recipe and its data, to run and edit."""
    from .example import copy_example, format_example_listing

    print(format_example_listing() if name is None else copy_example(name, to))


@app.command()
def check(recipe: RecipePath, settings: StepSettings = None) -> None:
    """Check a recipe without reading its data, and show its graph."""
    from ..recipe.graph import Recipe

    parsed_recipe = Recipe.read(recipe, settings or ())
    parsed_recipe.check_inputs()
    print(parsed_recipe.format_graph())
