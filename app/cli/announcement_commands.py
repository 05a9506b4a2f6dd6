"""`announcements`."""

from typing import Annotated

import typer

from app.cli import display, listings
from app.cli.client import connect, given, path
from app.cli.display import Json, brief_moment


def register(cli: typer.Typer) -> None:
    group = listings.group("List, add and end announcements.", list_announcements)
    group.command("list")(list_announcements)
    group.command()(add)
    group.command()(end)
    cli.add_typer(group, name="announcements")


def list_announcements(as_json: Json = False) -> None:
    """List those that are shown now and, for an admin, those to come."""
    page = connect().listing("/announcements")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "ID": each["id"],
            "LEVEL": each["level"],
            "FROM": brief_moment(each["shown_from"]),
            "UNTIL": brief_moment(each["shown_until"]),
            "TEXT": " ".join(each["text"].split()),
        }
        for each in page["items"]
    ]
    return display.table(rows, empty="Nothing is announced.", right={"ID"})


def add(
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    level: Annotated[str, typer.Option(help="info, warning or critical.")] = "info",
    shown_from: Annotated[str, typer.Option("--from", help="Such as 2030-01-31T08:00.")] = "now",
    until: Annotated[str | None, typer.Option(help="Such as tomorrow or now+4hours.")] = None,
    as_json: Json = False,
) -> None:
    """Show a notice at the top of every page."""
    new = given(text=text, level=level, shown_from=shown_from, shown_until=until)
    made = connect().post("/announcements", new)
    since, until = (display.moment(made[key]) for key in ("shown_from", "shown_until"))
    span = f"{since} until {until or 'you end it'}"
    display.answer(made, f"Announcement {made['id']} is shown from {span}.", as_json=as_json)


def end(number: Annotated[int, typer.Argument(metavar="ID")], as_json: Json = False) -> None:
    """Take one down now, or call it off."""
    connect().send("DELETE", path("announcements", number))
    display.answer({}, f"Ended announcement {number}.", as_json=as_json)
