"""`slurm`: the tie to an attached Slurm."""

import shlex
import shutil
from typing import Annotated

import typer

from app.cli import display, inputs, linux_only
from app.cli.client import Body, connect
from app.cli.display import Json
from app.client.errors import Failure
from app.formats.units import human_duration, plural

_ALLOWANCES = ("jobs", "policy", "nodes")


def register(cli: typer.Typer) -> None:
    group = typer.Typer(help="Follow an existing Slurm, and act in it.")
    group.callback(invoke_without_command=True)(status)
    for command in (attach, allow, difference, apply):
        group.command()(command)
    for local in (check, sudoers):
        linux_only.register(group, local)
    cli.add_typer(group, name="slurm")


def status(context: typer.Context, as_json: Json = False) -> None:
    if not context.invoked_subcommand:
        _show(connect().get("/slurm"), as_json=as_json)


def attach(as_json: Json = False) -> None:
    """Follow all of Slurm's partitions."""
    _show(connect().patch("/slurm", {"discover": True}), as_json=as_json)


def allow(
    what: Annotated[list[str], typer.Argument(help="jobs, policy, nodes, all or nothing.")],
    as_json: Json = False,
) -> None:
    """Let Fairgate do more in Slurm than read. `nothing` takes it all back."""
    client, words = connect(), _allowances(what)
    kept = [] if "nothing" in what else client.get("/slurm")["allow"]
    _show(client.patch("/slurm", {"allow": [*kept, *words]}), as_json=as_json)


def difference(as_json: Json = False) -> None:
    """Show where Slurm differs from the site's accounts and policy."""
    found = connect().get("/slurm/difference")
    display.print_json(found) if as_json else _print_difference(found)


def apply(
    keys: Annotated[list[str] | None, typer.Argument(help="Only these changes.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: Json = False,
) -> None:
    """Show the difference, then apply it to Slurm. On a terminal it asks first."""
    client = connect()
    found = client.get("/slurm/difference")
    found["changes"] = [each for each in found["changes"] if not keys or each["key"] in keys]
    if not as_json:
        _print_difference(found)
    if not (keys := keys or [each["key"] for each in found["changes"]]):
        return display.print_json({"done": True, "items": []}) if as_json else None
    count = plural(len(keys), "change")
    if not yes and inputs.on_terminal() and not inputs.confirm(f"Apply {count} to Slurm?"):
        raise Failure("Nothing was changed.")
    applied = client.post("/slurm/apply", {"keys": keys})
    refused = [f"{e['subject']}: {e['error']}" for e in applied["items"] if e["error"]]
    made = f"Applied {plural(len(keys) - len(refused), 'change')}."
    waits = "Slurm has not answered yet. The changes are applied once it does."
    display.answer(applied, made if applied["done"] else waits, as_json=as_json)
    if refused:
        raise Failure("Slurm refused the rest. " + " ".join(refused))
    return None


def check(
    needs: Annotated[
        list[str] | None,
        typer.Option("--for", help="Also check for jobs, policy, nodes or all. Repeatable."),
    ] = None,
    user: Annotated[str | None, typer.Option(help="Try acting as this Unix user.")] = None,
    as_json: Json = False,
) -> None:
    """Say what this login node lacks, and how to mend it. Run it as the worker's user."""
    from app.slurm import checks
    from app.slurm.commands import Commands

    wanted = _allowances([*(needs or ()), *(["jobs"] if user else [])])
    findings = [each.model_dump() for each in checks.run(Commands(), wanted, user)]
    if as_json:
        display.print_json({"items": findings})
    else:
        _print_findings(findings)
        if not wanted:
            display.say("That is all that reading needs. To check for more, add --for all.")
    if not all(each["ok"] for each in findings):
        raise typer.Exit(1)


def sudoers(
    worker: Annotated[str, typer.Option(help="The Unix user that runs the worker.")] = "fairgate",
    group: Annotated[str | None, typer.Option(help="Act only for this Unix group.")] = None,
) -> None:
    """Print the sudoers rule for this install."""
    from app.slurm import checks

    print(checks.sudoers(worker, group, sbatch=shutil.which("sbatch")), end="")


def _allowances(typed: list[str]) -> list[str]:
    words = [word.strip().lower() for each in typed for word in each.split(",") if word.strip()]
    for word in set(words) - {*_ALLOWANCES, "all", "nothing"}:
        raise Failure(f"There is no {word[:40]} to allow. Choose from jobs, policy, nodes and all.")
    return [each for each in _ALLOWANCES if each in words or "all" in words]


def _show(found: Body, *, as_json: bool) -> None:
    if as_json:
        return display.print_json(found)
    if not found["attached"]:
        return display.say("No Slurm is attached. `fairgate slurm attach` follows one.")
    age = found["age_s"]
    heard = "has not been heard from yet" if age is None else f"was read {human_duration(age)} ago"
    display.say(f"{found['cluster'] or 'Slurm'} {heard}. {found['problem'] or ''}".strip())
    display.say(f"Partitions: {', '.join(found['partitions']) or 'none yet'}.")
    display.say(f"Allowed: {', '.join(found['allow']) or 'only reading'}.")
    return _print_findings([each for each in found["findings"] if not each["ok"]])


def _print_findings(findings: list[Body]) -> None:
    for each in findings:
        display.say(
            f"{'ok     ' if each['ok'] else 'MISSING'} {each['subject']}: {each['message']}"
        )
        if each["fix"]:
            display.say(f"        {each['fix']}")


def _print_difference(found: Body) -> None:
    for each in found["changes"]:
        values = " -> ".join(each[side] or "(none)" for side in ("in_slurm", "here"))
        display.say(f"{each['key']}  {each['subject']}, {each['setting']}: {values}")
        for command in each["commands"]:
            display.say(f"    {shlex.join(command)}")
    if not found["changes"]:
        display.say("There is nothing to apply to Slurm.")
    for title, lines in ("For slurm.conf:", "conf_lines"), ("Not in Slurm:", "cannot"):
        if found[lines]:
            display.say(title)
            for line in found[lines]:
                display.say(f"    {line}")
