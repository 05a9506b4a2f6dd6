"""`storage`."""

from typing import Annotated

import typer

from app.cli import display, inputs, listings, storage_views, tier_commands
from app.cli.client import Body, connect, given, path
from app.cli.display import Json
from app.cli.listings import Csv, End, Start, print_list
from app.client.errors import Failure
from app.formats.sizes import human_size, parse_size

Account = Annotated[str, typer.Argument(metavar="ACCOUNT")]
Tier = Annotated[str, typer.Argument(metavar="TIER")]
Folder = Annotated[str, typer.Argument(metavar="PATH")]
Size = Annotated[str, typer.Argument(metavar="SIZE", help="In all, such as 5TB or 2TiB.")]
Number = Annotated[int, typer.Argument(metavar="ID")]
Only = Annotated[str | None, typer.Option(help="Only this one.")]
From = Annotated[str | None, typer.Option("--from", help="Such as 2026-03-01. Default: today.")]
Note = Annotated[str | None, typer.Option(help="A note to the PI.")]


def register(cli: typer.Typer) -> None:
    group = listings.group("Show, ask for and allocate storage. See also `import storage`.", labs)
    for command in (
        *(labs, paths, charges, request, requests, withdraw, approve, refuse),
        *(allocations, allocate, end, undo, unowned, link, readings, forget),
    ):
        group.command()(command)
    tier_commands.register(group)
    cli.add_typer(group, name="storage")


def labs(as_json: Json = False, as_csv: Csv = False) -> None:
    """Show what each lab holds and uses today."""
    print_list(connect(), "/storage/labs", storage_views.labs, as_json, as_csv)


def paths(account: Only = None, as_json: Json = False, as_csv: Csv = False) -> None:
    """Show each path's use and growth, and when it will be full."""
    print_list(connect(), "/storage/paths", storage_views.paths, as_json, as_csv, account=account)


def charges(
    account: Only = None,
    start: Start = None,
    end: End = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Show use and cost by day. Default: this month so far."""
    query = {"account": account, "start": start, "end": end}
    print_list(connect(), "/storage/charges", storage_views.charges, as_json, as_csv, **query)


def request(
    account: Account,
    tier: Tier,
    size: Size,
    path: Annotated[str | None, typer.Option(help="If the lab has several.")] = None,
    reason: str | None = None,
    as_json: Json = False,
) -> None:
    """Ask an admin for space."""
    size_bytes = inputs.parsed("SIZE", size, parse_size)
    body = given(account=account, tier=tier, path=path, size_bytes=size_bytes, reason=reason)
    made = connect().post("/storage/requests", body)
    display.answer(made, f"Request {made['id']} waits for an admin.", as_json=as_json)


def requests(
    account: Only = None, state: Only = None, as_json: Json = False, as_csv: Csv = False
) -> None:
    """List requests, newest first."""
    query = {"account": account, "state": state}
    print_list(connect(), "/storage/requests", storage_views.requests, as_json, as_csv, **query)


def withdraw(number: Number, as_json: Json = False) -> None:
    """Take a request back."""
    _decide(number, "withdraw", {}, as_json)


def approve(
    number: Number,
    path: Annotated[str | None, typer.Option(help="If the request has none.")] = None,
    size: Annotated[str | None, typer.Option(help="Default: as asked.")] = None,
    starts_on: From = None,
    answer: Note = None,
    as_json: Json = False,
) -> None:
    """Grant a request, which makes its allocation."""
    size_bytes = inputs.parsed("--size", size, parse_size)
    body = given(path=path, size_bytes=size_bytes, starts_on=starts_on, answer=answer)
    _decide(number, "approve", body, as_json)


def refuse(number: Number, answer: Note = None, as_json: Json = False) -> None:
    """Turn a request down."""
    _decide(number, "refuse", given(answer=answer), as_json)


def _decide(number: int, action: str, body: Body, as_json: bool) -> None:
    done = connect().post(path("storage", "requests", number, action), body)
    display.warn(done["warnings"])
    display.answer(
        done, f"Request {number} of {done['account']} is {done['state']}.", as_json=as_json
    )


def allocations(account: Only = None, as_json: Json = False, as_csv: Csv = False) -> None:
    """List every start, resize and end."""
    show = storage_views.allocations
    print_list(connect(), "/storage/allocations", show, as_json, as_csv, account=account)


def allocate(
    account: Account,
    tier: Tier,
    folder: Folder,
    size: Size,
    starts_on: From = None,
    as_json: Json = False,
) -> None:
    """Give a lab a path, or resize it."""
    body = given(account=account, tier=tier, path=folder, starts_on=starts_on)
    body["size_bytes"] = inputs.parsed("SIZE", size, parse_size)
    made = connect().post("/storage/allocations", body)
    display.warn(made["warnings"])
    held = f"{human_size(made['size_bytes'])} at {made['path']}"
    display.answer(made, f"{account} holds {held} from {made['starts_on']}.", as_json=as_json)


def end(tier: Tier, folder: Folder, ends_on: From = None, as_json: Json = False) -> None:
    """End an allocation. The day given is the first that is not charged."""
    made = connect().post(
        "/storage/allocations/end", given(tier=tier, path=folder, ends_on=ends_on)
    )
    display.warn(made["warnings"])
    sentence = f"{made['account']} gives up {made['path']} from {made['starts_on']}."
    display.answer(made, sentence, as_json=as_json)


def undo(number: Number, as_json: Json = False) -> None:
    """Take back a start, resize or end that was a mistake."""
    connect().send("DELETE", path("storage", "allocations", number))
    display.answer({}, f"Took back allocation {number}.", as_json=as_json)


def unowned(as_json: Json = False, as_csv: Csv = False) -> None:
    """List the paths in use that belong to no lab."""
    print_list(connect(), "/storage/unowned", storage_views.unowned, as_json, as_csv)


def link(
    tier: Tier,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `unowned` lists it.")],
    folder: Annotated[str | None, typer.Argument(metavar="[PATH]")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Undo the link.")] = False,
    as_json: Json = False,
) -> None:
    """Make a group's, fileset's or project's readings count for an allocated path."""
    if remove == bool(folder):
        raise Failure("Give a PATH or --remove.")
    connect().send("POST", "/storage/links", body={"tier": tier, "name": name, "path": folder})
    display.answer({}, f"{name} counts for {folder or 'no path'}.", as_json=as_json)


def readings(tier: Tier, folder: Folder, as_json: Json = False, as_csv: Csv = False) -> None:
    """List a path's readings, newest first."""
    query = {"tier": tier, "path": folder}
    print_list(connect(), "/storage/readings", storage_views.readings, as_json, as_csv, **query)


def forget(
    tier: Tier,
    folder: Folder,
    day: Annotated[str | None, typer.Option(help="Such as 2026-03-01.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Of every day.")] = False,
    as_json: Json = False,
) -> None:
    """Remove readings that were a mistake."""
    if every == bool(day):
        raise Failure("Give --day or --all.")
    connect().send("DELETE", "/storage/readings", query={"tier": tier, "path": folder, "day": day})
    display.answer({}, f"Removed what was read of {folder} on {day or 'any day'}.", as_json=as_json)
