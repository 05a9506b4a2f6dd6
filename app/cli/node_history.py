"""`node history`."""

from typing import Annotated

import typer

from app.cli import display
from app.cli.client import Body, connect, path
from app.cli.display import Json, brief_moment
from app.formats.units import human_memory


def history(
    name: Annotated[str, typer.Argument(metavar="NODE")],
    jobs: Annotated[bool, typer.Option("--jobs", help="List what ran there instead.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest.")] = 50,
    as_json: Json = False,
) -> None:
    """List a node's changes of state, OS and capacity, newest first."""
    page = connect().listing(path("nodes", name, "jobs" if jobs else "history"), limit=limit)
    if as_json:
        return display.print_json(page)
    rows = [(_run if jobs else _event)(each) for each in page["items"]]
    empty = "No job has run there." if jobs else "Nothing is on record."
    return display.table(rows, empty=empty, right={"CPUS", "MEMORY"}, elastic={"NAME", "REASON"})


def _event(event: Body) -> dict[str, object]:
    when = brief_moment(event["at"])
    return {"WHEN": when, "WHAT": event["what"], "BY": event["by"], "REASON": event["reason"]}


def _run(run: Body) -> dict[str, object]:
    return {
        "JOB": run["label"],
        "NAME": run["name"],
        "USER": run["user"],
        "ACCOUNT": run["account"],
        "STATE": run["state"],
        "STARTED": brief_moment(run["started_at"]),
        "ENDED": brief_moment(run["ended_at"]),
        "CPUS": display.number(run["cpus"]),
        "MEMORY": human_memory(run["memory_mb"]),
        "GPUS": ",".join(map(str, run["gpu_indexes"])),
    }
