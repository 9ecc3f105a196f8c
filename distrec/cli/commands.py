"""All commands. Each imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer
from typer import Option

import distrec
from distrec.cli import making, production, using

app = typer.Typer(
    help="Train autoencoder recommenders, alone or on a Ray cluster.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(making.app)
app.add_typer(using.app)
app.add_typer(production.app)


@app.callback(invoke_without_command=True)
def _before(
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print("distrec", distrec.__version__)
        raise typer.Exit
