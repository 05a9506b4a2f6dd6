"""`emergencies`."""

from typing import Annotated

import typer

from app.cli import display, inputs
from app.cli.client import Body, connect, given, path
from app.cli.display import Json, brief_moment, moment
from app.cli.listings import print_list, print_one
from app.formats.units import human_duration, parse_hours, plural

Id = Annotated[int, typer.Argument(metavar="ID")]
Text = str | None
Fewer = Annotated[int | None, typer.Option(help="Fewer than were asked for.")]
Start = Annotated[Text, typer.Option(help="Later than was asked for.")]
End = Annotated[Text, typer.Option(help="Earlier than was asked for.")]
Answer = Annotated[Text, typer.Option(help="For the PI.")]

_LISTED = 100


def register(cli: typer.Typer) -> None:
    group = typer.Typer(help="Ask for resources before a deadline, and answer those who do.")
    group.callback(invoke_without_command=True)(list_emergencies)
    for command in (ask, show, preview, approve, decline, withdraw, end, allowance):
        group.command()(command)
    cli.add_typer(group, name="emergencies")


def list_emergencies(context: typer.Context, as_json: Json = False) -> None:
    def write(page: Body) -> None:
        rows = [
            {"ID": each["id"], "LAB": each["account"], "STATE": each["state"], "KIND": each["kind"]}
            | {"UNTIL": brief_moment(each["ends_at"]), "FOR": _size(each)}
            for each in page["items"]
        ]
        display.table(rows, empty="There are none.", right={"ID"}, elastic={"LAB", "FOR"})

    if not context.invoked_subcommand:
        print_list(connect(), "/emergencies", write, as_json, False, limit=_LISTED)


def ask(
    account: Annotated[str, typer.Argument(metavar="ACCOUNT")],
    deadline: Annotated[str, typer.Option(help="Such as 2030-01-31T17:00 or now+2days.")],
    reason: Annotated[str, typer.Option(help="For the approvers.")],
    start: Annotated[Text, typer.Option(help="Default: now.")] = None,
    partition: Text = None,
    cpus: int | None = None,
    gpus: int | None = None,
    whole_cluster: Annotated[bool, typer.Option("--whole-cluster")] = False,
    hours: Annotated[
        Text, typer.Option(help="That the work needs. Default: the lab's waiting jobs tell.")
    ] = None,
    user: Annotated[list[str] | None, typer.Option(help="Only for these members.")] = None,
    as_json: Json = False,
) -> None:
    """Ask for a lab that you run."""
    body = given(account=account, ends_at=deadline, reason=reason, starts_at=start, cpus=cpus)
    body |= given(partition=partition, gpus=gpus, whole_cluster=whole_cluster)
    body |= given(run_s=inputs.parsed("--hours", hours, parse_hours), users=inputs.listed(user))
    (display.print_json if as_json else _print)(connect().post("/emergencies", body))


def show(number: Id, as_json: Json = False) -> None:
    """Print a request, or a grant."""
    print_one(connect(), path("emergencies", number), _print, as_json, False)


def preview(
    number: Id,
    cpus: Fewer = None,
    gpus: Fewer = None,
    start: Start = None,
    end: End = None,
    as_json: Json = False,
) -> None:
    """For each kind of grant: whether the deadline is met, and who makes way."""

    def write(found: Body) -> None:
        display.say(f"No grant: {found['without']['summary']}")
        for each in found["grants"]:
            display.say(f"{each['kind']}, at {each['surcharge_percent']}% more: {each['summary']}")
            for job in (*each["preempted"], *each["delayed"]):
                later = "much" if job["delay_s"] is None else human_duration(job["delay_s"])
                effect = f"starts {later} later" if job["lost_s"] is None else "is preempted"
                display.say(f"  Job {job['job']} of {job['user']} ({job['account']}) {effect}.")

    less = given(cpus=cpus, gpus=gpus, starts_at=start, ends_at=end)
    print_one(connect(), path("emergencies", number, "preview"), write, as_json, False, **less)


def approve(
    number: Id,
    kind: Annotated[str, typer.Argument(metavar="KIND", help="boost, reservation or preemption.")],
    cpus: Fewer = None,
    gpus: Fewer = None,
    start: Start = None,
    end: End = None,
    answer: Answer = None,
    as_json: Json = False,
) -> None:
    """Grant another's request."""
    body = given(kind=kind, cpus=cpus, gpus=gpus, starts_at=start, ends_at=end, answer=answer)
    _step(number, "approve", as_json, body)


def decline(number: Id, answer: Answer = None, as_json: Json = False) -> None:
    """Turn another's request down."""
    _step(number, "decline", as_json, given(answer=answer))


def withdraw(number: Id, as_json: Json = False) -> None:
    """Take back a request that has no answer yet."""
    _step(number, "withdraw", as_json)


def end(number: Id, as_json: Json = False) -> None:
    """End a grant early. Its running jobs go on, at the ordinary price."""
    _step(number, "end", as_json)


def allowance(
    account: Annotated[str, typer.Argument(metavar="ACCOUNT")], as_json: Json = False
) -> None:
    """Print what a lab has left for this year."""
    has = connect().get("/emergencies/allowance", account=account)
    left = f"{plural(has['grants_left'], 'grant')} and {human_duration(has['left_s'])}"
    display.answer(has, f"{has['account']} has {left} left for {has['year']}.", as_json=as_json)


def _step(number: int, step: str, as_json: bool, body: Body | None = None) -> None:
    done = connect().post(path("emergencies", number, step), body)
    (display.print_json if as_json else _print)(done)


def _size(each: Body) -> str:
    gpus = f" and {plural(each['gpus'], 'GPU')}" if each["gpus"] else ""
    return f"{plural(each['cpus'], 'CPU')}{gpus} in {each['partition'] or 'the whole cluster'}"


def _print(found: Body) -> None:
    display.say(f"Emergency {found['id']} is {found['state']}: {found['account']}, {_size(found)}")
    display.details(
        {
            "Window": f"{moment(found['starts_at'])} to {moment(found['ends_at'])}",
            "Asked by": found["asked_by"],
            "Reason": found["reason"],
            "Decided by": found["decided_by"],
            "Grant": found["kind"] and f"{found['kind']}, at {found['surcharge_percent']}% more",
            "Nodes": found["nodes"],
            "Answer": found["answer"],
        }
    )
