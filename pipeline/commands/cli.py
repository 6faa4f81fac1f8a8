"""The command-line interface. Commands import their dependencies lazily, to keep `--help` fast."""

import sys
from typing import Annotated

import typer

from . import model_commands, plugin_commands, recipe_commands
from .process import run_command

app = typer.Typer(
    help="Turn a table into a few IF-THEN rules that you can read, check and run anywhere.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print("rulemill", version("rulemill"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


for _commands in (recipe_commands, model_commands, plugin_commands):
    app.add_typer(_commands.app)


def main() -> None:
    run_command(lambda: app(list(map(_redact_password, sys.argv[1:])), prog_name="rulemill"))


def _redact_password(argument: str) -> str:
    """Remove any server password from `argument`, because usage errors quote arguments."""
    if "://" not in argument and "=" not in argument:  # keeps the slow import out of --help
        return argument
    from ...model.io.readers.servers import redact_argument

    return redact_argument(argument)
