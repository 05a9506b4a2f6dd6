"""`usage`."""

from typing import Annotated

import typer

from app.cli import display
from app.cli.client import Body, connect
from app.cli.display import Json
from app.cli.listings import Csv, End, Start, print_list

_GROUPS = {"ACCOUNT": "account", "USER": "user", "PARTITION": "partition", "GPU TYPE": "gpu_type"}


def register(cli: typer.Typer) -> None:
    cli.command()(usage)


def usage(
    start: Start = None,
    end: End = None,
    group_by: Annotated[
        list[str] | None, typer.Option(help="Any of account, user, partition and gpu_type.")
    ] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Show what each account has used, running jobs included."""
    query = {"start": start, "end": end, "group_by": group_by}
    print_list(connect(), "/usage", print_usage, as_json, as_csv, **query)


def print_usage(page: Body) -> None:
    rows = [
        {
            **{heading: item[key] for heading, key in _GROUPS.items()},
            "CPU HOURS": f"{item['cpu_seconds'] / 3600:,.2f}",
            "GPU HOURS": f"{item['gpu_seconds'] / 3600:,.2f}",
            "BILLING UNITS": f"{item['billing_units']:,.2f}",
        }
        for item in page["items"]
    ]
    display.table(
        rows,
        empty="Nothing was used in that period.",
        right={"CPU HOURS", "GPU HOURS", "BILLING UNITS"},
        elastic=_GROUPS,
    )
