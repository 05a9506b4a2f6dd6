"""`ledger`."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from app.cli import display, inputs
from app.cli.client import Body, connect, given
from app.cli.display import Json
from app.cli.listings import Csv, End, Start, print_list
from app.formats.moments import parse_moment
from app.formats.units import human_duration, parse_amount, plural

_WHOLE_LEDGER_S = 3600
"""How long to wait for the server to read all of it."""


def register(cli: typer.Typer) -> None:
    ledger = typer.Typer(help="List, verify and correct what was charged.", no_args_is_help=True)
    ledger.command("list")(list_entries)
    for command in (verify, rebuild, correct):
        ledger.command()(command)
    cli.add_typer(ledger, name="ledger")


def list_entries(
    account: Annotated[str | None, typer.Option(help="With those below it.")] = None,
    job: str | None = None,
    kind: Annotated[str | None, typer.Option(help="use, lost or correction.")] = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int, typer.Option(min=1, help="Has no part in --csv.")] = 100,
    cursor: Annotated[str | None, typer.Option(help="Go on from an earlier list.")] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """List entries, newest first: your own, and those of the accounts that you run."""
    chosen = given(account=account, job=job, kind=kind, start=start, end=end, cursor=cursor)
    most = None if as_csv else limit
    print_list(connect(), "/ledger", _print_entries, as_json, as_csv, limit=most, **chosen)


def verify(as_json: Json = False) -> None:
    """Check the ledger and its roll-ups. Exits with 1 on any problem."""
    found = _over_whole_ledger("GET", "/ledger/verify")
    if as_json:
        display.print_json(found)
    else:
        display.say(f"Checked {plural(found['entries'], 'entry')}, for these:")
        display.say("  each attempt is entered for exactly as long as it has been charged")
        display.say("  each rate is that of the policy then in force")
        display.say("  each roll-up equals the sum of its entries")
        if owed := found["uncharged_attempts"]:
            display.say(f"The accounting task has yet to charge {plural(owed, 'ended attempt')}.")
        for problem in found["problems"]:
            display.say(f"problem: {problem}")
        if unlisted := found["problem_count"] - len(found["problems"]):
            display.say(f"... and {unlisted:,} more.")
        display.say(
            "The ledger adds up."
            if found["ok"]
            else f"Found {plural(found['problem_count'], 'problem')}. "
            "`fairgate ledger rebuild` mends those in roll-ups."
        )
    if not found["ok"]:
        raise typer.Exit(1)


def rebuild(as_json: Json = False) -> None:
    """Work the roll-ups out again from the ledger."""
    done = _over_whole_ledger("POST", "/ledger/rebuild")
    display.answer(done, "Rebuilt the roll-ups from the ledger.", as_json=as_json)


def correct(
    reason: Annotated[str, typer.Option(help="For whoever audits the ledger.")],
    job: Annotated[str | None, typer.Option(help="One that has ended.")] = None,
    account: str | None = None,
    user: Annotated[str | None, typer.Option(help="The account's member.")] = None,
    units: Annotated[
        str | None,
        typer.Option(help="Billing units; a minus takes back. Default: a job's full refund."),
    ] = None,
    at: Annotated[str | None, typer.Option(help="When an account's counts. Default: now.")] = None,
    as_json: Json = False,
) -> None:
    """Add to, or take back, what a job or an account was charged, as new entries."""
    client, billing_units = connect(), inputs.parsed("--units", units, parse_amount)
    if at is not None:
        at = parse_moment(at, datetime.now(ZoneInfo(client.get("/site")["timezone"]))).isoformat()
    asked = given(job=job, account=account, user=user, billing_units=billing_units, at=at)
    made = client.post("/ledger/corrections", asked | {"reason": reason})
    change = made["billing_units"]
    sentence = (
        f"{'Added' if change > 0 else 'Took back'} {display.number(abs(change))} billing units, "
        f"in {plural(made['entries'], 'new entry')}."
    )
    display.answer(made, sentence, as_json=as_json)


def _over_whole_ledger(method: str, route: str) -> Body:
    client = connect(timeout_s=_WHOLE_LEDGER_S)
    if inputs.on_terminal():
        display.note("Reading the whole ledger. On a large site this can take a minute or more.")
    response = client.send(method, route)
    return client.body_of(response) if response.content else {}


def _print_entries(page: Body) -> None:
    rows = [
        {
            "ENTRY": entry["id"],
            "KIND": entry["kind"],
            "JOB": entry["job"],
            "ACCOUNT": entry["account"],
            "USER": entry["user"],
            "FROM": display.brief_moment(entry["started_at"]),
            "FOR": human_duration(entry["seconds"]),
            "BILLING UNITS": f"{entry['billing_units'] or 0:,.2f}",
            "REASON": entry["reason"],
        }
        for entry in page["items"]
    ]
    display.table(
        rows,
        empty="No entry that you may see matches.",
        right={"FOR", "BILLING UNITS"},
        elastic={"ACCOUNT", "USER", "REASON"},
    )
    if page["next"]:
        display.note(f"There are more. Add --cursor {page['next']}, or --csv for all.")
