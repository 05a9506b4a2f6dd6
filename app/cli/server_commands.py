"""The commands that run on the server's machine.

Each imports its work when it is called, because client commands do without the server's libraries.
"""

from pathlib import Path
from typing import Annotated

import typer


def register(cli: typer.Typer) -> None:
    cli.command()(up)


def up(
    demo: Annotated[bool, typer.Option("--demo", help="A site with simulated nodes.")] = False,
    site: Annotated[Path | None, typer.Option(help="A site file, for the first start.")] = None,
    data: Annotated[Path | None, typer.Option(help="The folder that holds the data.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Run the whole system on 127.0.0.1, until Ctrl-C."""
    from app.cli.up import up

    up(demo=demo, site_path=site, data_dir=data, port=port)
