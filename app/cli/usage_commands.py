"""`usage`."""

from typing import Annotated

import typer

from app.cli import display
from app.cli.client import connect
from app.cli.display import Json

_GROUPS = {"ACCOUNT": "account", "USER": "user", "PARTITION": "partition", "GPU TYPE": "gpu_type"}


def register(cli: typer.Typer) -> None:
    cli.command()(usage)


def usage(
    start: Annotated[str | None, typer.Option(help="A date or time, such as 2026-03-01.")] = None,
    end: Annotated[str | None, typer.Option(help="The first one that is left out.")] = None,
    group_by: Annotated[
        list[str] | None, typer.Option(help="Any of account, user, partition and gpu_type.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what each account has used, running jobs included."""
    page = connect().listing("/usage", start=start, end=end, group_by=group_by)
    if as_json:
        return display.print_json(page)
    rows = [
        {
            **{heading: item[key] for heading, key in _GROUPS.items()},
            "CPU HOURS": f"{item['cpu_seconds'] / 3600:,.2f}",
            "GPU HOURS": f"{item['gpu_seconds'] / 3600:,.2f}",
            "BILLING UNITS": f"{item['billing_units']:,.2f}",
        }
        for item in page["items"]
    ]
    return display.table(
        rows,
        empty="Nothing was used in that period.",
        right={"CPU HOURS", "GPU HOURS", "BILLING UNITS"},
        elastic=_GROUPS,
    )
