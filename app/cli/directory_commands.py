"""`join`, and `import roster`."""

from typing import Annotated

import typer

from app.cli import display, inputs
from app.cli.client import Body, connect, given, path
from app.cli.display import Json
from app.cli.history_commands import Preview
from app.cli.listings import print_list
from app.client.errors import Failure
from app.formats.units import plural

Id = Annotated[int, typer.Argument(metavar="ID", help="From `fairgate join list`.")]
Answer = Annotated[str | None, typer.Option(help="A word for whoever asked.")]

_MAX_ROSTER_BYTES = 8 << 20


def register(cli: typer.Typer) -> None:
    group = typer.Typer(help="Ask to join a lab, and answer those who do.", no_args_is_help=True)
    group.command("list")(list_requests)
    for command in (ask, approve, decline, withdraw):
        group.command()(command)
    cli.add_typer(group, name="join")


def list_requests(
    state: Annotated[str | None, typer.Option(help="Such as waiting.")] = None,
    as_json: Json = False,
) -> None:
    """List your requests, and those to the labs that you run."""

    def write(page: Body) -> None:
        rows = [
            {"ID": each["id"], "USER": each["user"], "LAB": each["account"]}
            | {"STATE": each["state"], "NOTE": each["answer"] or each["note"]}
            for each in page["items"]
        ]
        display.table(rows, empty="There are no requests.", right={"ID"}, elastic={"NOTE"})

    print_list(connect(), "/join-requests", write, as_json, False, state=state)


def ask(
    account: Annotated[str, typer.Argument(metavar="LAB")],
    note: Annotated[str | None, typer.Option(help="For its PI.")] = None,
    as_json: Json = False,
) -> None:
    """Ask to join a lab."""
    _tell(connect().post("/join-requests", given(account=account, note=note)), as_json)


def approve(request_id: Id, answer: Answer = None, as_json: Json = False) -> None:
    """Make whoever asked a member."""
    _tell(
        connect().post(path("join-requests", request_id, "approve"), given(answer=answer)), as_json
    )


def decline(request_id: Id, answer: Answer = None, as_json: Json = False) -> None:
    """Turn a request down."""
    _tell(
        connect().post(path("join-requests", request_id, "decline"), given(answer=answer)), as_json
    )


def withdraw(request_id: Id, as_json: Json = False) -> None:
    """Take back your own request."""
    _tell(connect().post(path("join-requests", request_id, "withdraw")), as_json)


def roster(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Or - for standard input.")],
    sign_in: Annotated[
        str | None, typer.Option(help="oidc or ldap: new users sign in there, by the same name.")
    ] = None,
    preview: Preview = False,
    as_json: Json = False,
) -> int:
    """Add and update users, and their labs, from CSV or xlsx.

    The status is 1 if no line could be used.
    """
    data = inputs.read_bytes(file, _MAX_ROSTER_BYTES + 1)
    if len(data) > _MAX_ROSTER_BYTES:
        raise Failure(f"{file} is over {_MAX_ROSTER_BYTES >> 20} MiB. Split it.")
    client, query = connect(timeout_s=900), {"sign_in": sign_in, "dry_run": str(preview).lower()}
    done = client.body_of(client.send("POST", "/roster", query=query, body=data))
    (display.print_json if as_json else _show_roster)(done)
    return 0 if done["imported"] or done["unchanged"] else 1


def _tell(asked: Body, as_json: bool) -> None:
    sentence = "Request {id}, of {user} to join {account}, is {state}.".format_map(asked)
    display.answer(asked, sentence, as_json=as_json)


def _show_roster(done: Body) -> None:
    for each in done["changes"]:
        what = f"{each['action']} {each['user']}: {'; '.join(each['changes'])}"
        display.say(what.removesuffix(": "))
    for note in done["notes"]:
        display.say(note)
    display.say(
        f"{'Would import' if done['dry_run'] else 'Imported'} {plural(done['imported'], 'line')}: "
        f"{done['unchanged']:,} unchanged, {len(done['rejected']):,} rejected."
    )
    for row in done["rejected"]:
        display.note(f"line {row['line']}: {row['cause']}")
