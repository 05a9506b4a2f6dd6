"""The commands that run on the server's machine.

Each imports its work when it is called, because client commands do without the server's libraries.
"""

from pathlib import Path
from typing import Annotated

import typer

from app.cli import linux_only


def register(cli: typer.Typer) -> None:
    for command in (up, init, migrate, serve, sign_in_link, backup, restore):
        linux_only.register(cli, command)


def up(
    demo: Annotated[bool, typer.Option("--demo", help="A site with simulated nodes.")] = False,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Follow the Slurm of this login node, read-only.")
    ] = False,
    site: Annotated[Path | None, typer.Option(help="A site file, for the first start.")] = None,
    data: Annotated[Path | None, typer.Option(help="The folder that holds the data.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Run the whole system on 127.0.0.1, until Ctrl-C."""
    from app.cli.up import up

    up(demo=demo, slurm=slurm, site_path=site, data_dir=data, port=port)


def init(
    site: Annotated[Path | None, typer.Option(help="A site file to load.")] = None,
) -> None:
    """Set up an empty database: migrate it, load a site file and make the first admin."""
    from app.cli import server_work

    server_work.init(site)


def migrate() -> None:
    """Bring the database to this release's schema."""
    from app.cli import server_work

    server_work.migrate()


def serve() -> None:
    """Run the API of a production site. Its settings are FAIRGATE_* variables."""
    from app.cli.serve import serve

    serve()


def sign_in_link(user: Annotated[str, typer.Argument()] = "admin") -> None:
    """Print a sign-in link straight from the database, for when no admin can sign in."""
    from app.cli import server_work

    server_work.sign_in_link(user)


def backup(file: Annotated[Path, typer.Argument(help="The zip file to write.")]) -> None:
    """Write the database and job output to one file, while the site runs."""
    from app.cli import server_work

    server_work.back_up(file)


def restore(file: Annotated[Path, typer.Argument(help="What `fairgate backup` wrote.")]) -> None:
    """Load a backup into an empty database, SQLite or PostgreSQL, and an empty data folder."""
    from app.cli import server_work

    server_work.restore(file)
