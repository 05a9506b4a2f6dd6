"""`status` and `audit`."""

import json
from typing import Annotated

import typer

from app.cli import display, listings
from app.cli.client import connect, given
from app.cli.display import Json, brief_moment
from app.cli.listings import Csv, End, Start


def register(cli: typer.Typer) -> None:
    for command in (status, audit):
        cli.command()(command)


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
