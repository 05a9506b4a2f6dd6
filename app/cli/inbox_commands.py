"""`attention` and `inbox`: what waits for the caller."""

import typer

from app.cli import display
from app.cli.client import Body, connect
from app.cli.display import Json, brief_moment
from app.cli.listings import print_list


def register(cli: typer.Typer) -> None:
    for command in (attention, inbox):
        cli.command()(command)


def attention(as_json: Json = False) -> None:
    """List what needs your attention: jobs in trouble, budgets, quotas and approvals."""
    page = connect().listing("/attention")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "KIND": each["kind"],
            "JOB": each["job"],
            "WHAT": f"{each['title']} {each['detail'] or ''}",
        }
        for each in page["items"]
    ]
    return display.table(rows, empty="Nothing needs your attention.", elastic={"WHAT"})


def inbox(as_json: Json = False) -> None:
    """List what waits for your answer: emergencies, proposals, and requests to join or to store."""

    def write(page: Body) -> None:
        rows = [
            {"KIND": each["kind"], "ID": each["id"], "FROM": each["asked_by"]}
            | {"DUE": brief_moment(each["due_at"]), "WHAT": each["title"]}
            for each in page["items"]
        ]
        display.table(rows, empty="Nothing waits for you.", right={"ID"}, elastic={"WHAT"})

    print_list(connect(), "/inbox", write, as_json, False)
