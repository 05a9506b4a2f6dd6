"""`wait` and `events`."""

import json
import time
from collections.abc import Iterable, Iterator
from enum import StrEnum
from math import inf
from typing import Annotated

import typer

from app.cli import display, following, inputs
from app.cli.client import Body, Client, connect
from app.cli.display import Json
from app.cli.job_commands import Ids
from app.cli.waiting import OUTAGE_S
from app.client.errors import NoAnswer

TIMED_OUT = 124  # as timeout(1) has it

_MAX_S = 10**8


class Milestone(StrEnum):
    STARTED = "started"
    ENDED = "ended"


def register(cli: typer.Typer) -> None:
    for command in (wait, events):
        cli.command()(command)


def wait(
    ids: Ids,
    until: Milestone = Milestone.ENDED,
    timeout: Annotated[
        int | None, typer.Option(min=0, max=_MAX_S, help="Give up after this many seconds.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Wait for jobs to end, and exit with the highest of their codes, or 124 on giving up."""
    client, names = connect(), list(dict.fromkeys(inputs.listed(ids) or ids))
    deadline = time.monotonic() + (inf if timeout is None else timeout)
    for name in names[1:]:  # so that a mistyped id is refused now, and not hours later
        following.wait(client, name, timeout_s=0)
    answers = []
    for name in names:
        answer = following.wait(client, name, until.value, deadline - time.monotonic())
        answers.append(answer)
        if not answer["reached"]:
            display.note(f"Job {name} has not {until.value} yet. It goes on.")
        elif not as_json:
            ended = answer["exit_status"] is not None
            display.say(following.how_it_ended(answer["job"]) if ended else f"Job {name} started.")
    if as_json:
        display.print_json({"items": answers})
    if not all(answer["reached"] for answer in answers):
        raise typer.Exit(TIMED_OUT)
    raise typer.Exit(max(answer["exit_status"] or 0 for answer in answers))


def events(
    job: Annotated[str | None, typer.Option("--job", "-j", help="A job or an array.")] = None,
    mine: Annotated[bool, typer.Option("--me", "--mine", help="Only your own jobs.")] = False,
    user: Annotated[str | None, typer.Option("--user", "-u")] = None,
    account: Annotated[str | None, typer.Option("--account", "-A")] = None,
    state: Annotated[
        list[str] | None, typer.Option("--state", "-t", help="States, or active or ended.")
    ] = None,
    after: Annotated[
        int | None, typer.Option(min=0, help="Start after this event. 0 replays them all.")
    ] = None,
    timeout: Annotated[
        int | None, typer.Option(min=0, max=_MAX_S, help="Stop after this many seconds.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """Print what happens to jobs, as it happens."""
    if mine and user:
        raise typer.BadParameter("give --me or --user, not both.")
    client = connect()
    user = client.get("/me")["name"] if mine else user
    query = {"job": job, "user": user, "account": account, "state": state or None}
    for event in _follow(client, query, after, timeout):
        print(json.dumps(event) if as_json else display.plain(_line(event)), flush=True)


def _line(event: Body) -> str:
    parts = (display.moment(event["at"]), *(event[key] for key in ("label", "user", "state")))
    removed = event.get("earlier_removed_at") and "(Its earlier events have been removed.)"
    return "  ".join(filter(None, (*parts, event["message"], removed)))


def _follow(client: Client, query: Body, after: int | None, for_s: int | None) -> Iterator[Body]:
    """Goes on from its place when the connection is lost."""
    heard_at = time.monotonic()
    deadline = inf if for_s is None else heard_at + for_s
    while True:
        left_s = None if for_s is None else round(max(deadline - time.monotonic(), 0) + 0.001, 3)
        try:
            for fields in _blocks(
                client.download("/events", **query, after=after, timeout_s=left_s)
            ):
                after, heard_at = int(fields["id"]), time.monotonic()
                if "data" in fields:
                    yield json.loads(fields["data"])
        except NoAnswer:
            if time.monotonic() >= min(heard_at + OUTAGE_S, deadline):
                raise
        if time.monotonic() >= deadline:
            return
        if time.monotonic() >= heard_at + OUTAGE_S:
            raise NoAnswer(f"{client.url} answers, but with no stream of events.")
        time.sleep(1)


def _blocks(pieces: Iterable[bytes]) -> Iterator[dict[str, str]]:
    """The whole blocks of an event stream that carry an id."""
    rest = b""
    for piece in pieces:
        *whole, rest = (rest + piece).split(b"\n\n")
        for block in whole:
            lines = (line.partition(": ") for line in block.decode(errors="replace").split("\n"))
            fields = {name: value for name, _, value in lines}
            if fields.get("id", "").isdecimal():
                yield fields
