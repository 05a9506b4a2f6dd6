"""The `fairgate` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from app.platform.errors import StartupError

cli = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


@cli.callback()
def describe() -> None:
    """Runs a shared research cluster."""


@cli.command()
def up(
    demo: Annotated[bool, typer.Option("--demo", help="A site with simulated nodes.")] = False,
    site: Annotated[Path | None, typer.Option(help="A site file, for the first start.")] = None,
    data: Annotated[Path | None, typer.Option(help="The folder that holds the data.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Run the whole system on 127.0.0.1, until Ctrl-C."""
    from app.cli.up import up  # the server's libraries, which client commands do without

    up(demo=demo, site_path=site, data_dir=data, port=port)


def main() -> None:
    try:
        cli()
    except StartupError as error:
        sys.exit(f"fairgate: {error}")
