"""The commands that read a saved model. Imports are lazy, to keep `--help` fast."""

from pathlib import Path
from typing import Annotated

import typer

from .parameters import (
    Against,
    Columns,
    DatabaseTable,
    DataPath,
    Engine,
    ModelPath,
    OutputFile,
    Plugins,
    Query,
    Scheduler,
    make_set_option,
)

app = typer.Typer()


@app.command()
def predict(
    model: ModelPath,
    data: DataPath,
    output: OutputFile = None,
    settings: Annotated[
        list[str] | None,
        make_set_option(
            "How to read DATA: sheet, encoding, separator, decimal, header, header_row, "
            "skip_rows, pad_rows or missing. "
            "defuse=false writes cells that look like formulas as they are. "
            "output_separator, output_decimal and byte_order_mark say how to write CSV.",
        ),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the text of each row's rule.")
    ] = False,
    unfamiliar: Annotated[
        bool,
        typer.Option(
            "--unfamiliar",
            help="Flag rows with a value, blank or undefined result that training lacked.",
        ),
    ] = False,
    table: DatabaseTable = None,
    query: Query = None,
    engine: Engine = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
) -> None:
    """Add a prediction, any class probabilities and the rule's number to each row.

    The output is CSV, or TSV, Parquet or xlsx if its name ends so. With the engine dask it is a
    folder, with a file for each partition.
    """
    from .predict.command import predict_file

    predict_file(
        model, data, output, _add_database_settings(settings, table, query), explained=explain,
        unfamiliar=unfamiliar, engine=engine, scheduler=scheduler, plugins=plugins or (),
    )  # fmt: skip


@app.command()
def audit(
    model: Annotated[Path, typer.Argument(metavar="RULES", help="A model file, or rules as text.")],
    data: DataPath,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="For rules as text: what they predict.")
    ] = None,
    like: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="For rules as text: read the data as this model does."),
    ] = None,
    columns: Columns = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="For rules as text: the class to look for.")
    ] = None,
    against: Against = None,
    page: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the audit as a web page.")
    ] = None,
    recount: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the same rules with the figures of this data."),
    ] = None,
    count: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Row repeats. [default: as in training]")
    ] = None,
    weight: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Sampling weights. [default: as in training]"),
    ] = None,
    settings: Annotated[
        list[str] | None, make_set_option("How to read the data, as in load.")
    ] = None,
    table: DatabaseTable = None,
    query: Query = None,
    plugins: Plugins = None,
) -> None:
    """Check fixed rules on data: how they do, which are idle, and what has shifted."""
    from ..auditing import audit_file

    audit_file(
        model, data, page, recount, count, weight, _add_database_settings(settings, table, query),
        plugins or (),
        target=target, like=like, against=against, columns=columns or (), positive=positive,
    )  # fmt: skip


@app.command()
def export(
    model: ModelPath,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="By default as the extension of -o says, else rules. "
            "Also markdown, html, svg, python, sql, dmn, csv or json.",
        ),
    ] = None,
    template: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write your own Jinja2 template instead.")
    ] = None,
    dialect: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For sql: sqlite (the default), duckdb, postgresql, mysql, sqlserver, bigquery "
            "or snowflake.",
        ),
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="For sql: the table to read, else data.")
    ] = None,
    output: OutputFile = None,
    settings: Annotated[list[str] | None, make_set_option("An option of the format.")] = None,
    plugins: Plugins = None,
) -> None:
    """Write a model in another format."""
    from .export import export_file

    flags = {"format": format, "template": template, "dialect": dialect, "table": table}
    options = {name: value for name, value in flags.items() if value is not None}
    export_file(model, options, settings or (), output, plugins or ())


def _add_database_settings(
    settings: list[str] | None, table: str | None, query: str | None
) -> list[str]:
    """Return `settings` with `--table` and `--query` appended as `OPTION=VALUE` strings."""
    import json

    selection = {"table": table, "query": query}.items()
    added = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in selection if value)
    return [*(settings or ()), *added]
