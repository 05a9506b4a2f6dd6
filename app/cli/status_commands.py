"""`status`, `audit` and `announcements`."""

import json
from typing import Annotated

import typer

from app.cli import display, listings
from app.cli.client import connect, given, path
from app.cli.display import Json, brief_moment
from app.cli.listings import Csv, End, Start


def register(cli: typer.Typer) -> None:
    cli.command()(status)
    cli.command()(audit)
    group = typer.Typer(help="List, add and end announcements.")
    group.callback(invoke_without_command=True)(_list_by_default)
    group.command("list")(list_announcements)
    group.command()(add)
    group.command()(end)
    cli.add_typer(group, name="announcements")


def status(as_json: Json = False) -> None:
    """Show whether each part of the system works. Exits with 1 if one does not."""
    found = connect().get("/status")
    if as_json:
        display.print_json(found)
    else:
        rows = [
            {"PART": c["name"], "STATE": "working" if c["ok"] else "FAULT", "DETAIL": c["message"]}
            for c in found["checks"]
        ]
        display.table(rows, empty="Nothing is checked.")
    if not found["ok"]:
        raise typer.Exit(1)


def audit(
    actor: Annotated[str | None, typer.Option(help="A user's name.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as node.drain, or node.")] = None,
    subject: Annotated[str | None, typer.Option(help="Any part of it.")] = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest.")] = 50,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """List privileged changes, newest first."""

    def show(page: dict[str, list[dict[str, str]]]) -> None:
        rows = [
            {
                "WHEN": brief_moment(each["at"]),
                "ACTOR": each["actor"],
                "ACTION": each["action"],
                "SUBJECT": each["subject"],
                "DETAIL": json.dumps(each["detail"], ensure_ascii=False) if each["detail"] else "",
            }
            for each in page["items"]
        ]
        display.table(rows, empty="No entry matches.", elastic={"SUBJECT", "DETAIL"})

    query = given(actor=actor, action=action, subject=subject, start=start, end=end)
    query |= {} if as_csv else {"limit": limit}
    listings.print_list(connect(), "/audit", show, as_json, as_csv, **query)


def _list_by_default(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_announcements(as_json)
    elif as_json:
        raise typer.BadParameter(f"put --json after {context.invoked_subcommand}.")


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
