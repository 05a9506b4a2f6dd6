"""Turns a spec into a command and an environment, and becomes the script."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from workers.agent.linux import variables
from workers.agent.linux.owners import Owner, personal_folder
from workers.agent.supervised import records
from workers.agent.supervised.launching import (
    LaunchError,
    job_variables,
    node_file,
    unusable_folder,
)
from workers.agent.supervised.records import Fence, Spec


@dataclass(frozen=True, slots=True)
class Plan:
    owner: Owner
    fence: Fence
    script: Path
    command: list[str]
    environment: dict[str, str]
    workdir: Path
    folder_to_make: Path | None


def write_files(spec: Spec, folder: Path, owner: Owner) -> None:
    """Write the job's files into the attempt's folder. Touches no path of the user's."""
    _write_for(owner, folder / records.CHECKPOINT_FILE, "", 0o600)
    if slots := _slots(spec):
        _write_for(owner, folder / records.NODE_FILE, node_file(slots), 0o400)
        hosts = slots.replace(":", " slots=").replace(",", "\n")
        _write_for(owner, folder / records.HOST_FILE, f"{hosts}\n", 0o400)
        _write_for(owner, folder / records.SLOT_LOCKS, "", 0o600)
    _write_for(owner, folder / records.SCRIPT, spec.launch.script, 0o500)


def plan(
    spec: Spec, folder: Path, owner: Owner, fence: Fence, scratch: Path, at_login: dict[str, str]
) -> Plan:
    launch = spec.launch
    folder_to_make = personal_folder(launch.user, spec.rules)
    home = folder_to_make or Path(owner.home)
    workdir = scratch / records.JOB_FOLDER if launch.staged else home / (launch.workdir or "")
    environment = owner.basics() | at_login
    environment |= job_variables(launch, workdir, folder / records.CHECKPOINT_FILE)
    if (inputs := environment.get("FAIRGATE_INPUTS")) and not launch.staged:
        paths = (str(home / line.removeprefix("~/")) for line in inputs.split("\n"))
        environment["FAIRGATE_INPUTS"] = "\n".join(paths)
    environment |= variables.of_the_node(spec, fence, folder, scratch, environment)
    if _slots(spec):
        environment |= variables.for_launchers(spec, fence, folder, environment)
    script = folder / records.SCRIPT
    command = [*_interpreter(launch.script), str(script), *launch.arguments]
    return Plan(owner, fence, script, command, environment, workdir, folder_to_make)


def enter(plan: Plan) -> None:
    """Become the owner, and only then go to the working folder."""
    plan.owner.become()
    try:
        if plan.folder_to_make is not None:
            plan.folder_to_make.mkdir(parents=True, exist_ok=True)
        os.chdir(plan.workdir)
    except OSError as error:
        raise unusable_folder(plan.workdir, error) from error


def execute(plan: Plan) -> NoReturn:
    if not os.access(plan.script, os.R_OK):
        raise LaunchError(
            f"{plan.owner.name} cannot reach the script in the agent's state folder. "
            "Ask an admin to move that folder to a place that users can pass through."
        )
    try:
        os.execve(plan.command[0], plan.command, plan.environment)
    except OSError as error:
        raise LaunchError(
            f"Cannot run the interpreter {plan.command[0]} from the script's #! line: "
            f"{error.strerror}."
        ) from error
    except ValueError as error:
        raise LaunchError(f"An argument or environment variable is not valid: {error}.") from error


def _slots(spec: Spec) -> str | None:
    return None if spec.launch.part_of else spec.launch.environment.get("FAIRGATE_NODE_SLOTS")


def _interpreter(script: str) -> list[str]:
    """Read the #! line as Linux does. Leaving that to the kernel would fail on a noexec mount."""
    first_line = script.partition("\n")[0]
    words = first_line[2:].strip().split(None, 1)
    if not first_line.startswith("#!") or not words:
        raise LaunchError("The script's first line must name an interpreter, as in #!/bin/bash.")
    return words


def _write_for(owner: Owner, path: Path, text: str, mode: int) -> None:
    path.unlink(missing_ok=True)  # an earlier try may have run out of room
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(text.encode(errors="replace"))
        owner.give(file.fileno())
