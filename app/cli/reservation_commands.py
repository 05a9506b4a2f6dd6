"""`reservations`."""

from typing import Annotated

import typer

from app.cli import display, inputs, listings
from app.cli.client import Body, connect, given, path
from app.cli.display import Json, moment
from app.formats.units import parse_duration

Name = Annotated[str, typer.Argument(metavar="NAME")]


def register(cli: typer.Typer) -> None:
    group = listings.group(
        "List, add and end reservations and maintenance windows.", list_reservations
    )
    group.command("list")(list_reservations)
    group.command()(add)
    group.command()(end)
    cli.add_typer(group, name="reservations")


def list_reservations(as_json: Json = False) -> None:
    """List those that have not ended, soonest first."""
    page = connect().listing("/reservations")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "NAME": each["name"],
            "STATE": each["state"],
            "STARTS": display.brief_moment(each["starts_at"]),
            "ENDS": display.brief_moment(each["ends_at"]),
            "NODES": each["nodes"],
            "FOR": _purpose(each),
        }
        for each in page["items"]
    ]
    empty = "There are no reservations, and no maintenance is planned."
    return display.table(rows, empty=empty, elastic={"NAME", "NODES", "FOR"})


def add(
    name: Name,
    start: Annotated[str, typer.Option(help="Such as 2030-01-31T08:00 or tomorrow.")] = "now",
    end: Annotated[str | None, typer.Option(help="Or give --duration.")] = None,
    duration: Annotated[str | None, typer.Option(help="Such as 4h.")] = None,
    nodes: Annotated[str | None, typer.Option(help="A host list, such as n[01-16].")] = None,
    partition: Annotated[str | None, typer.Option(help="All of its nodes.")] = None,
    maintenance: Annotated[
        bool, typer.Option("--maintenance", help="No job runs. By default it takes every node.")
    ] = False,
    user: Annotated[list[str] | None, typer.Option(help="Whose jobs may name it.")] = None,
    account: Annotated[list[str] | None, typer.Option(help="Whose jobs may name it.")] = None,
    reason: str | None = None,
    as_json: Json = False,
) -> None:
    """Keep whole nodes for some users or accounts, or for maintenance."""
    new = given(
        name=name,
        starts_at=start,
        ends_at=end,
        duration_s=inputs.parsed("--duration", duration, parse_duration),
        nodes=nodes,
        partition=partition,
        maintenance=maintenance,
        users=inputs.listed(user),
        accounts=inputs.listed(account),
        reason=reason,
    )
    made = connect().post("/reservations", new)
    display.warn(made["warnings"])
    kind = "maintenance window" if maintenance else "reservation"
    span = f"from {moment(made['starts_at'])} until {moment(made['ends_at'])}"
    display.answer(made, f"Added {kind} {name} on {made['nodes']}, {span}.", as_json=as_json)


def end(name: Name, as_json: Json = False) -> None:
    """End one now, or call it off. Its running jobs go on."""
    connect().send("DELETE", path("reservations", name))
    display.answer({}, f"Ended {name}.", as_json=as_json)


def _purpose(window: Body) -> str:
    whom = ", ".join(window["users"] + window["accounts"]) or "maintenance"
    return f"{whom}: {window['reason']}" if window["reason"] else whom
