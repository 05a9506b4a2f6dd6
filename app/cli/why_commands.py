"""`why`."""

import typer

from app.cli import display
from app.cli.change_commands import flags_for
from app.cli.client import Body, connect, path
from app.cli.display import Json, number
from app.cli.job_commands import Id


def register(cli: typer.Typer) -> None:
    cli.command()(why)


def why(job: Id, as_json: Json = False) -> None:
    """Say why a job waits, when it should start, and what would start it sooner."""
    found = connect().get(path("jobs", job, "why"))
    if as_json:
        display.print_json(found)
        return
    display.say(f"Job {found['label']} ({found['state']}): {found['reason']}")
    if found["state"] != "pending":
        return
    display.say()
    display.details({"Place in line": found["place"], "Estimated start": _start(found)})
    _print_priority(found)
    for advice in found["advice"]:
        display.say()
        display.say(advice["sentence"])
        display.say(f"  fairgate change {found['label']} {flags_for(advice['change'])}")


def _start(found: Body) -> str:
    if found["estimated_start"] is None:
        return "not known"
    kept = "reserved" if found["reserved"] else "not reserved"
    return f"{display.moment(found['estimated_start'])} ({kept})"


def _print_priority(found: Body) -> None:
    rows = [
        {
            "PRIORITY": term["name"],
            "FACTOR": number(term["factor"]),
            "WEIGHT": number(term["weight"]),
            "POINTS": f"{round(term['points']):,}",
        }
        for term in found["terms"]
        if term["weight"] and (term["factor"] or term["name"] not in ("nice", "preemption"))
    ]
    if rows:
        total = {"PRIORITY": "in all", "POINTS": f"{round(found['priority']):,}"}
        display.say()
        display.table(
            [*rows, dict.fromkeys(rows[0], "") | total],
            empty="",
            right={"FACTOR", "WEIGHT", "POINTS"},
        )
