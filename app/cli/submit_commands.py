"""`submit` and `preview`."""

from typing import Any

import typer
from typer.core import TyperCommand

from app.cli import display, following, job_views, submission, transfers
from app.cli.client import Body, Client, connect
from app.cli.submission import CommandLine
from app.client.errors import Failure, NoAnswer

_ON_THE_SERVER = (transfers.ON_THE_CLUSTER, "upload:")
_USAGE = "[FLAGS] [SCRIPT [ARGS]...]"
_FLAGS = """
SCRIPT is a file, or - for standard input. Flags come before it, and override its directives. They
are those of sbatch (-p, -A, -J, -t, -N, -n, -c, --mem, --gres, --array and the rest), and:

\b
  --wrap COMMAND         Run this shell command, with no script.
  -W, --wait             Show the job's output, and exit with its code.
  --software NAME        Take the OS, image and licence from this application.
  --input PATH           Upload this file or folder for the job, or name one as
                         cluster:PATH or upload:ID/NAME. May be repeated.
  --result PATTERN       Keep the files that match. May be repeated.
  --stage                Run in a new folder on the node, even with no upload.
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


def _request(client: Client, line: CommandLine, *, uploading: bool = True) -> Body:
    request, warnings = submission.build_request(line)
    display.warn(warnings)
    given = line.each("--input")
    inputs = [each for each in given if uploading or each.startswith(_ON_THE_SERVER)]
    if inputs != given:
        display.warn(["A preview uploads nothing, so it leaves your local inputs out."])
    staged = "--stage" in line.own or inputs != given
    return request | transfers.request_fields(client, inputs, line.each("--result"), staged)


def _preview(line: CommandLine) -> None:
    client = connect()
    found = client.post("/jobs/preview", _request(client, line, uploading=False))
    display.warn(found["warnings"])
    if "--json" in line.own:
        display.print_json(found)
    else:
        job_views.print_preview(found)


def _send(client: Client, line: CommandLine) -> Body:
    key = submission.idempotency_key(line)
    headers, request = {"Idempotency-Key": key}, _request(client, line)
    try:
        response = client.send(
            "POST",
            "/jobs",
            body=request,
            headers=headers,
            retry_for_s=submission.RETRY_FOR_S,
        )
    except NoAnswer as error:
        uploaded = not all(each.startswith(_ON_THE_SERVER) for each in line.each("--input"))
        raise Failure(
            f"{error} The job may exist. To submit it at most once, repeat this command with "
            f"--idempotency-key={key}"
            + (" and the uploads above as its inputs" if uploaded else "")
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
