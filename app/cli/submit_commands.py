"""`submit` and `preview`."""

from typing import Any

import typer
from typer.core import TyperCommand

from app.cli import display, following, job_views, submission
from app.cli.client import Body, Client, connect
from app.cli.submission import CommandLine
from app.client.errors import Failure, NoAnswer

_USAGE = "[FLAGS] [SCRIPT [ARGS]...]"
_FLAGS = """
SCRIPT is a file, or - for standard input. Flags come before it, and override its directives. They
are those of sbatch (-p, -A, -J, -t, -N, -n, -c, --mem, --gres, --array and the rest), and:

\b
  --wrap COMMAND         Run this shell command, with no script.
  -W, --wait             Show the job's output, and exit with its code.
  --parsable             Print only the job's id.
  --ignore-pbs           Ignore the script's #PBS lines.
  --idempotency-key KEY  A repeat with the same key makes no second job.
  --test-only            Preview, and submit nothing.
  --json                 Print the answer as JSON. May also come last.
"""


def register(cli: typer.Typer) -> None:
    for command in (submit, preview):
        text = f"{command.__doc__}\n{_FLAGS}"
        cli.command(cls=Unparsed, options_metavar=_USAGE, help=text)(command)


class Unparsed(TyperCommand):
    """Hands over the words as typed, since sbatch's rules for them are not Typer's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.args = args
        return args


def submit(context: typer.Context) -> None:
    """Submit a job script."""
    line = _command_line(context)
    if "--test-only" in line.own:
        return _preview(line)
    client = connect()
    job = _send(client, line)
    as_json, parsable, wait = (flag in line.own for flag in ("--json", "--parsable", "--wait"))
    if parsable and not as_json:
        print(job_views.submitted_id(job), flush=True)
    elif wait:
        display.note(job_views.submitted(job))
    else:
        display.answer(job, job_views.submitted(job), as_json=as_json)
    if not wait:
        return None
    ended = _wait(client, job, show_output=not (as_json or parsable))
    if as_json:
        display.print_json(ended["job"])
    raise typer.Exit(ended["exit_status"])


def preview(context: typer.Context) -> None:
    """Show what a job would get and cost and when it would start, and submit nothing."""
    _preview(_command_line(context))


def _command_line(context: typer.Context) -> CommandLine:
    line = submission.split_command_line(context.args)
    if "--help" in line.own:
        print(context.get_help())
        raise typer.Exit
    return line


def _request(line: CommandLine) -> Body:
    request, warnings = submission.build_request(line)
    display.warn(warnings)
    return request


def _preview(line: CommandLine) -> None:
    found = connect().post("/jobs/preview", _request(line))
    display.warn(found["warnings"])
    if "--json" in line.own:
        display.print_json(found)
    else:
        job_views.print_preview(found)


def _send(client: Client, line: CommandLine) -> Body:
    key = submission.idempotency_key(line)
    headers = {"Idempotency-Key": key}
    try:
        response = client.send(
            "POST",
            "/jobs",
            body=_request(line),
            headers=headers,
            retry_for_s=submission.RETRY_FOR_S,
        )
    except NoAnswer as error:
        raise Failure(
            f"{error} The job may exist. To submit it at most once, repeat this command with "
            f"--idempotency-key={key}"
        ) from None
    job = client.body_of(response)
    display.warn(job["warnings"])
    return job


def _wait(client: Client, job: Body, *, show_output: bool) -> Body:
    try:
        if show_output:
            _show_output(client, job)
        ended = following.wait(client, str(job["array_id"] or job["id"]))
    except KeyboardInterrupt:
        name = job_views.submitted_id(job)
        display.note(f"Job {name} goes on. `fairgate cancel {name}` stops it.")
        raise
    if ended["exit_status"]:
        display.note(following.how_it_ended(ended["job"]))
    return ended


def _show_output(client: Client, job: Body) -> None:
    """Of an array, each task's in turn."""
    names = [str(job["id"])]
    if job["array_id"]:
        tasks = client.listing("/jobs", array_id=job["array_id"])["items"]
        names = [task["label"] for task in reversed(tasks)]
    for name in names:
        following.wait(client, name, "started")
        for piece in following.read_output(client, name, 0, follow=True):
            display.write_bytes(piece.data)
