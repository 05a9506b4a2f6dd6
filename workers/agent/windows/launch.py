"""Makes a job's folders and files. All of it is done as the job's account, never as the agent."""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from workers.agent.supervised import records
from workers.agent.supervised.checkpoints import date_back
from workers.agent.supervised.copies import Copy
from workers.agent.supervised.launching import (
    LaunchError,
    job_variables,
    node_file,
    unusable_folder,
)
from workers.agent.supervised.records import Spec
from workers.agent.windows import commands, win32
from workers.agent.windows.accounts import Account
from workers.agent.windows.commands import Command

SCRATCH = ".attempts"
"""In the work folder. It has a folder for each attempt, with the script and temporary files."""


@dataclass(frozen=True, slots=True)
class Plan:
    account: Account
    own_folder: Path
    scratch: Path
    command: Command
    environment: dict[str, str]
    copies: list[Copy | None]
    """One for each pipe: both streams together, or standard output and standard error."""


def prepare(spec: Spec, folder: Path, account: Account) -> Plan:
    launch, basics = spec.launch, account.environment()
    assert spec.rules.work_dir is not None
    own_folder = Path(spec.rules.work_dir, re.sub(r"[^\w-]", "_", launch.label))
    scratch = Path(spec.rules.work_dir, SCRATCH, folder.name)
    workdir = scratch / records.JOB_FOLDER if launch.staged else own_folder / (launch.workdir or "")
    command = commands.command_for(
        launch, PureWindowsPath(scratch), PureWindowsPath(workdir), win32.GetOEMCP()
    )
    files = {Path(path): data for path, data in command.files.items()}
    files[scratch / records.CHECKPOINT_FILE] = b""
    variables = {"FAIRGATE_WARNING_FILE": str(scratch / records.WARNED), **command.variables}
    if slots := launch.environment.get("FAIRGATE_NODE_SLOTS"):
        files[scratch / records.NODE_FILE] = node_file(slots).replace("\n", "\r\n").encode()
        variables["PBS_NODEFILE"] = str(scratch / records.NODE_FILE)
    environment = commands.laid_over(
        basics,
        dict.fromkeys(("TEMP", "TMP"), str(scratch / "temp")),
        job_variables(launch, workdir, scratch / records.CHECKPOINT_FILE),
        variables,
    )
    with account.impersonated():
        shutil.rmtree(scratch, ignore_errors=True)
        _enter(workdir, scratch if launch.staged else own_folder)
        (scratch / "temp").mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            path.write_bytes(data)
        date_back(scratch / records.CHECKPOINT_FILE)
        paths = [launch.output_path or ""]
        # One pipe keeps the two streams in order, so use two only for two files.
        if launch.error_path and Path(launch.error_path) != Path(paths[0]):
            paths.append(launch.error_path)
        copies = [
            Copy(workdir / path, append=launch.append) if _is_file(path) else None for path in paths
        ]
    return Plan(account, own_folder, scratch, command, environment, copies)


def _is_file(path: str) -> bool:
    return path.lower() not in ("", "nul", "/dev/null")


def _enter(workdir: Path, own_folder: Path) -> None:
    if not workdir.is_absolute():
        raise LaunchError(f"Give the working folder {workdir} with a backslash after its drive.")
    try:
        if workdir.is_relative_to(own_folder):
            workdir.mkdir(parents=True, exist_ok=True)
        os.scandir(workdir).close()
    except OSError as error:
        raise unusable_folder(workdir, error) from error


def tidy(spec: Spec, folder: Path, account: Account, plan: Plan | None) -> None:
    """Keeps what the job wrote in its own folder. Also clears up after attempts that were lost."""
    assert spec.rules.work_dir is not None
    scratches: list[Path] = []
    with contextlib.suppress(OSError), account.impersonated():
        scratches += Path(spec.rules.work_dir, SCRATCH).iterdir()
    ended = [each for each in scratches if not folder.with_name(each.name).exists()]
    with contextlib.suppress(OSError), account.impersonated():
        for scratch in (*ended, Path(spec.rules.work_dir, SCRATCH, folder.name)):
            shutil.rmtree(scratch, ignore_errors=True)
        if plan is not None:
            plan.own_folder.rmdir()
