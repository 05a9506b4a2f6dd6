"""`software`."""

from typing import Annotated

import typer

from app.cli import display
from app.cli.client import connect
from app.cli.display import Json


def register(cli: typer.Typer) -> None:
    cli.command()(software)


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
