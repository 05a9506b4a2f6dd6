"""Runs Slurm's commands: as the worker's own user, or as a job's owner through sudo."""

import json
import os
import pwd
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from app import as_owner

HELPER = Path(sys.executable).with_name("fairgate-as-owner")
_USUAL_S = 60
_MAX_MESSAGE_CHARS = 20_000
# Any other variable, such as SQUEUE_USERS, could narrow a listing or change its form.
_KEPT = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
_FORMS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC", "LC_ALL": "C"}
_UNHEARD = re.compile(r"Unable to contact slurm controller \(connect failure\)|Rate limit exceeded")
_PASSING = re.compile(
    "Unable to contact slurm controller|Socket timed out|Zero Bytes were|Connection re(fused|set)"
    "|Communication connection failure|missing socket error|temporarily un(able|available)"
    "|in standby mode|Protocol authentication error|Munge encode failed|Transport endpoint"
    "|Rate limit exceeded|Unable to connect to database"
)


class SlurmError(Exception):
    """The message is Slurm's own, in full."""


class Outage(SlurmError):
    """Slurm did not answer. What was asked may or may not have been done."""

    @property
    def surely_undone(self) -> bool:
        return bool(_UNHEARD.search(str(self)))


class Answer(NamedTuple):
    out: str
    err: str
    size: int = 0
    """Of a file that was read."""


class Commands:
    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self.environment = {name: environment[name] for name in _KEPT if name in environment}
        self.user = pwd.getpwuid(os.geteuid()).pw_name

    def run(self, *command: str, text: str = "", timeout_s: float = _USUAL_S) -> str:
        return _checked(*self._start(command, text, timeout_s, _FORMS)).out

    def as_owner(self, unix_name: str, verb: str, **request: Any) -> Answer:
        sudo = [] if unix_name == self.user else ["sudo", "-n", "-u", unix_name, "--"]
        text = json.dumps({"verb": verb, **request})
        status, out, err = self._start((*sudo, str(HELPER)), text, as_owner.COMMAND_S + 10, {})
        if status == 1 and not out:
            raise SlurmError(
                f"The worker cannot act as {unix_name}: {err.strip().rstrip('.')}. "
                f"An admin can see why with `fairgate slurm check --user {unix_name}`."
            )
        if status != 0:
            raise Outage(f"{HELPER.name} was cut short. {err}".strip())
        answer = json.loads(out)
        checked = _checked(answer["status"], answer["out"], answer["err"])
        return checked._replace(size=answer.get("size", 0))

    def _start(
        self, command: tuple[str, ...], text: str, timeout_s: float, forms: Mapping[str, str]
    ) -> tuple[int, str, str]:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**self.environment, **forms},
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise SlurmError(f"{command[0]} cannot be run here: {error.strerror}.") from None
        try:
            out, err = process.communicate(text.encode(), timeout_s)
        except subprocess.TimeoutExpired:
            # Not waited for: sudo's child is out of reach, and one stuck on NFS cannot die.
            with suppress(OSError):
                process.kill()
            raise Outage(f"{command[0]} did not answer in {timeout_s:.0f} s.") from None
        return process.returncode, out.decode(errors="replace"), err.decode(errors="replace")


def _checked(status: int | None, out: str, err: str) -> Answer:
    err = err.strip().replace("\0", "")[:_MAX_MESSAGE_CHARS]
    if status == 0:
        return Answer(out, err)
    message = err or out.strip()[:_MAX_MESSAGE_CHARS] or f"It failed with status {status}."
    is_outage = status is None or status < 0 or _PASSING.search(message)
    raise (Outage if is_outage else SlurmError)(message)
