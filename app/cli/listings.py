"""Prints what a REST route answers: for people, as JSON, or as the server's own CSV."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from app.cli import display
from app.cli.client import Body, Client
from app.cli.display import Json
from app.client.errors import Failure

Csv = Annotated[bool, typer.Option("--csv", help="Print all of it as CSV.")]
Start = Annotated[str | None, typer.Option(help="A date or time, such as 2026-03-01.")]
End = Annotated[str | None, typer.Option(help="The first one that is left out.")]


def group(summary: str, by_default: Callable[[bool], None]) -> typer.Typer:
    """A group of commands that, named with none of them, prints a list."""

    def alone(context: typer.Context, as_json: Json = False) -> None:
        if context.invoked_subcommand is None:
            by_default(as_json)
        elif as_json:
            raise typer.BadParameter(f"put --json after {context.invoked_subcommand}.")

    return typer.Typer(help=summary, callback=alone, invoke_without_command=True)


def print_list(
    client: Client,
    route: str,
    show: Callable[[Body], None],
    as_json: bool,
    as_csv: bool,
    **query: Any,
) -> None:
    if as_csv:
        _print_csv(client, route, as_json, query)
    else:
        (display.print_json if as_json else show)(client.listing(route, **query))


def print_one(
    client: Client,
    route: str,
    show: Callable[[Body], None],
    as_json: bool,
    as_csv: bool,
    **query: Any,
) -> None:
    if as_csv:
        _print_csv(client, route, as_json, query)
    else:
        (display.print_json if as_json else show)(client.get(route, **query))


def _print_csv(client: Client, route: str, as_json: bool, query: Body) -> None:
    if as_json:
        raise Failure("Give --json or --csv, not both.")
    pieces = client.download(route, format="csv", **query)
    if sys.stdout.isatty():
        for line in b"".join(pieces).decode(errors="replace").removesuffix("\r\n").split("\r\n"):
            display.say(line)
    else:
        for piece in pieces:
            display.write_bytes(piece)
