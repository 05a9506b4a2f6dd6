"""`join`."""

from typing import Annotated

import typer

from app.cli import display
from app.cli.client import Body, connect, given, path
from app.cli.display import Json
from app.cli.listings import print_list

Id = Annotated[int, typer.Argument(metavar="ID", help="From `fairgate join list`.")]
Answer = Annotated[str | None, typer.Option(help="A word for whoever asked.")]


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


def _tell(asked: Body, as_json: bool) -> None:
    sentence = "Request {id}, of {user} to join {account}, is {state}.".format_map(asked)
    display.answer(asked, sentence, as_json=as_json)
