"""`jobs`, `show`, `output`, and what is done to a job, from `hold` to `checkpoint`."""

from typing import Annotated

import typer

from app.cli import display, following, inputs, job_views
from app.cli.client import Body, connect, path
from app.cli.display import Json
from app.cli.several import for_each
from app.client.errors import Failure

Id = Annotated[str, typer.Argument(metavar="ID", help="Such as 15, or 15_2 for an array's task.")]
Ids = Annotated[
    list[str], typer.Argument(metavar="ID", help="An array's id stands for all of its tasks.")
]


def register(cli: typer.Typer) -> None:
    for command in (jobs, show, output, hold, release, cancel, requeue, retry, again, checkpoint):
        cli.command()(command)


def jobs(
    everything: Annotated[bool, typer.Option("--all", "-a", help="Ended jobs too.")] = False,
    state: Annotated[
        list[str] | None, typer.Option("--state", "-t", help="States, or active or ended.")
    ] = None,
    mine: Annotated[bool, typer.Option("--me", "--mine", help="Only your own.")] = False,
    user: Annotated[str | None, typer.Option("--user", "-u")] = None,
    account: Annotated[str | None, typer.Option("--account", "-A")] = None,
    partition: Annotated[str | None, typer.Option("--partition", "-p")] = None,
    name: Annotated[str | None, typer.Option("--name", "-n", help="Any part of it.")] = None,
    array: Annotated[int | None, typer.Option(help="The tasks of this array.")] = None,
    tasks: Annotated[bool, typer.Option("--tasks", "-r", help="A row for each task.")] = False,
    since: Annotated[str | None, typer.Option(help="Submitted from this date or time.")] = None,
    until: Annotated[str | None, typer.Option(help="Submitted before this one.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 1000,
    cursor: Annotated[str | None, typer.Option(help="The `next` of an earlier answer.")] = None,
    as_json: Json = False,
) -> None:
    """List the jobs that are waiting or running, newest first. An array is one row."""
    if mine and user:
        raise typer.BadParameter("give --me or --user, not both.")
    client = connect()
    page = client.listing(
        "/jobs",
        state=state or (None if everything else "active"),
        user=client.get("/me")["name"] if mine else user,
        account=account,
        partition=partition,
        name=name,
        array_id=array,
        fold_arrays=not tasks and array is None,
        since=since,
        until=until,
        limit=limit,
        cursor=cursor,
    )
    if as_json:
        display.print_json(page)
        return
    empty = "No jobs match." if everything or state else "No active jobs. --all lists ended ones."
    job_views.print_queue(page["items"], empty)
    if page["next"]:
        display.note(f"These are the newest {limit:,}. Raise --limit, or filter, for others.")


def show(job: Id, as_json: Json = False) -> None:
    """Show one job."""
    found = connect().get(path("jobs", job))
    if as_json:
        display.print_json(found)
    else:
        job_views.print_job(found)


def output(
    job: Id,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends.")] = False,
    offset: Annotated[int, typer.Option(min=0, help="The byte to start at.")] = 0,
    as_json: Json = False,
) -> None:
    """Print a job's output."""
    client = connect()
    pieces = following.read_output(client, job, offset, follow=follow)
    if as_json:
        *_, last = every = list(pieces)
        data = b"".join(piece.data for piece in every if piece.attempt == last.attempt)
        place = {"next_offset": last.next_offset, "attempt": last.attempt}
        text = data.decode(errors="replace")
        display.print_json({"output": text, **place, "complete": last.complete})
        return
    for last in pieces:
        display.write_bytes(last.data)
    if last.next_offset == 0 and client.get(path("jobs", job))["mock"]:
        display.note(f"Job {job} is simulated, so it has no output.")


def hold(ids: Ids, as_json: Json = False) -> None:
    """Keep waiting jobs from starting."""
    _control(ids, "hold", "Held", as_json=as_json)


def release(ids: Ids, as_json: Json = False) -> None:
    """Let held jobs start."""
    _control(ids, "release", "Released", as_json=as_json)


def cancel(ids: Ids, as_json: Json = False) -> None:
    """End jobs, waiting or running."""
    _control(ids, "cancel", "Cancelled", as_json=as_json)


def requeue(ids: Ids, as_json: Json = False) -> None:
    """Stop running jobs, and put them back in the queue."""
    client = connect()
    for_each(
        inputs.listed(ids) or ids,
        lambda name: client.post(path("jobs", name, "requeue")),
        lambda name, _: display.say(f"Stopping job {name}, to queue it again."),
        as_json=as_json,
    )


def retry(ids: Ids, as_json: Json = False) -> None:
    """Queue failed jobs again. Of an array, only the tasks that failed."""

    def report(name: str, job: Body) -> None:
        what = "the failed tasks of array" if job["array_states"] else "job"
        display.say(f"Queued {what} {name} again.")

    client = connect()
    names = inputs.listed(ids) or ids
    for_each(names, lambda name: client.post(path("jobs", name, "retry")), report, as_json=as_json)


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


def checkpoint(
    job: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", envvar="FAIRGATE_JOB_LABEL", help="By default, this job."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Report that a running job has just saved its work, which preemption takes into account."""
    if not job:
        raise Failure("Name the job. Inside one, FAIRGATE_JOB_LABEL does that.")
    found = connect().post(path("jobs", job, "checkpoint"))
    display.answer(found, f"Recorded a checkpoint of job {found['label']}.", as_json=as_json)


def _control(ids: list[str], action: str, done: str, *, as_json: bool) -> None:
    def report(name: str, job: Body) -> None:
        stopping = action == "cancel" and job["state"] in following.ACTIVE_STATES
        display.say(f"{'Stopping' if stopping else done} job {name}.")

    client = connect()
    names = inputs.listed(ids) or ids
    for_each(names, lambda name: client.post(path("jobs", name, action)), report, as_json=as_json)
