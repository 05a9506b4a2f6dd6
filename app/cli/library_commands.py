"""`again`, `attention` and `software`, and the place of `templates`."""

from typing import Annotated

import typer

from app.cli import display, job_views, template_commands
from app.cli.client import connect, path
from app.cli.display import Json


def register(cli: typer.Typer) -> None:
    for command in (again, attention, software):
        cli.command()(command)
    template_commands.register(cli)


def again(
    job: Annotated[str, typer.Argument(metavar="ID", help="An array's id stands for its tasks.")],
    corrected: Annotated[
        bool, typer.Option("--corrected", help="With more of the time or memory it ran out of.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run one of your jobs again, as a new job."""
    client, route = connect(), path("jobs", job, "again")
    notes = client.get(route, corrected=True)["notes"] if corrected else []
    made = client.post(route, {"corrected": corrected})
    for note in notes:
        display.note(note)
    display.warn(made["warnings"])
    display.answer(made, job_views.submitted(made), as_json=as_json)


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


def software(
    text: Annotated[str, typer.Argument(help="Any part of a name or description.")] = "",
    as_json: Json = False,
) -> None:
    """List the site's applications, with the OS, image and licence that each sets for a job."""
    page = connect().listing("/software", q=text)
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "NAME": each["name"],
            "OS": each["os"],
            "IMAGE": each["image"],
            "LICENCE": each["license"],
            "SEATS FREE": each["seats_total"] and f"{each['seats_free']} of {each['seats_total']}",
            "DESCRIPTION": each["description"],
        }
        for each in page["items"]
    ]
    empty = "No software matches." if text else "No software is listed. An admin can add some."
    return display.table(rows, empty=empty, elastic={"DESCRIPTION"})
