"""The `fairgate` command."""

import sys

import typer

from app.cli import server_commands
from app.platform.errors import StartupError

cli = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
server_commands.register(cli)


@cli.callback()
def describe() -> None:
    """Runs a shared research cluster."""


def main() -> None:
    try:
        cli()
    except StartupError as error:
        sys.exit(f"fairgate: {error}")
