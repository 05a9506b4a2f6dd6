"""`fairgate-as-owner`: all that the Slurm worker may do as another user, which it runs by sudo.

It takes no arguments, reads one JSON request, and prints one JSON answer. It never runs as root or
a system account, and starts no program but sbatch, scancel and scontrol.
"""

import base64
import json
import os
import pwd
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Message = dict[str, Any]

COMMAND_S = 30
"""The longest that it waits for Slurm, or for a file."""
MAX_READ_BYTES = 8 << 20

_USUAL_LOWEST_UID = 1000
_WHERE_SLURM_IS = ("SLURM_CONF", "SLURM_CONF_SERVER")
_STEERING = ("SBATCH_", "SLURM_")
"""Variables that sbatch would take as options."""
_NO_EXPORT_FILE = re.compile(r"\S*sbatch: unrecognized option\W+export-file=")
_JOB = re.compile(r"[0-9]{1,10}(?:[_+][0-9]{1,10})?")
_FLAG = re.compile(r"--[a-z][a-z-]*(?:=.*)?", re.DOTALL)
_CONTROLS = {
    "cancel": ["scancel"],
    "hold": ["scontrol", "uhold"],
    "release": ["scontrol", "release"],
    "requeue": ["scontrol", "requeue"],
}


class Refused(Exception):
    pass


def main() -> None:
    signal.alarm(COMMAND_S + 5)  # the worker has no right to signal it
    try:
        _check_user()
        request = json.load(sys.stdin)
        answer = _VERBS[request["verb"]](request)
    except (Refused, OSError) as error:
        answer = {"status": 1, "out": "", "err": str(error)}
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"fairgate-as-owner: that is not a request ({error!r}).")
    json.dump(answer, sys.stdout)


def lowest_uid() -> int:
    with suppress(OSError):
        if found := re.search(r"^\s*UID_MIN\s+(\d+)", Path("/etc/login.defs").read_text(), re.M):
            return max(int(found[1]), 1)
    return _USUAL_LOWEST_UID


def _check_user() -> None:
    if min(os.getuid(), os.geteuid()) < (least := lowest_uid()):
        raise Refused(f"Fairgate acts for no Unix account whose uid is below {least} (UID_MIN).")


def _submit(request: Message) -> Message:
    """The job gets `environment`, and sbatch itself none of it if it has `--export-file`."""
    if time.time() > request["send_by"]:  # by now, the worker may have sent it again
        return {"status": None, "out": "", "err": "It was not sent in time."}
    if not all(map(_FLAG.fullmatch, request["flags"])):
        raise Refused("Those are not flags of sbatch.")
    folder = Path(request["folder"] or pwd.getpwuid(os.getuid()).pw_dir)
    try:
        os.chdir(folder)
    except OSError as error:
        raise Refused(f"On the login node, {folder} cannot be entered: {error.strerror}.") from None
    for each in request["output_folders"]:
        with suppress(OSError):  # it may exist on the compute nodes alone
            (folder / each).mkdir(parents=True, exist_ok=True)
    own = {name: os.environ[name] for name in _WHERE_SLURM_IS if name in os.environ}
    own["SLURM_JOB_NAME"] = request["name"]  # with --export-file, sbatch drops its own
    variables = {"USER": pwd.getpwuid(os.getuid()).pw_name} | request["environment"] | own
    flags, script = [*request["flags"], "--export=ALL"], ["/dev/stdin", *request["arguments"]]
    began = time.monotonic()
    with os.fdopen(os.memfd_create("environment"), "w+b") as file:
        file.write(b"".join(f"{name}={value}\0".encode() for name, value in variables.items()))
        file.seek(0)
        command = ["sbatch", *flags, f"--export-file={file.fileno()}", *script]
        answer = _run(command, request["script"], pass_fds=[file.fileno()])
    if not (answer["status"] and _NO_EXPORT_FILE.match(answer["err"])):
        return answer
    plain = {name: value for name, value in variables.items() if not name.startswith(_STEERING)}
    program = shutil.which("sbatch")  # by our own PATH, not the job's
    command, left_s = ["sbatch", *flags, *script], began + COMMAND_S - time.monotonic()
    return _run(command, request["script"], left_s, executable=program, env=plain | own)


def _control(request: Message) -> Message:
    return _run([*_CONTROLS[request["action"]], _job(request)])


def _comment(request: Message) -> Message:
    return _run(["scontrol", "update", f"JobId={_job(request)}", f"Comment={request['comment']}"])


def _read(request: Message) -> Message:
    try:
        fd = os.open(request["path"], os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        raise Refused(f"{request['path']} cannot be read: {error.strerror}.") from None
    about = os.fstat(fd)
    if not stat.S_ISREG(about.st_mode):
        raise Refused(f"{request['path']} is not a plain file.")
    data = base64.b64encode(os.pread(fd, MAX_READ_BYTES, request["offset"])).decode()
    return {"status": 0, "out": data, "err": "", "size": about.st_size}


def _job(request: Message) -> str:
    job: str = request["job"]
    if not _JOB.fullmatch(job):
        raise Refused("That is not a job's id.")
    return job


def _run(command: list[str], text: str = "", wait_s: float = COMMAND_S, **options: Any) -> Message:
    """A status of None means that Slurm may or may not have acted."""
    try:
        done = subprocess.run(
            command, input=text.encode(), capture_output=True, timeout=wait_s, **options
        )
    except subprocess.TimeoutExpired:
        return {"status": None, "out": "", "err": f"{command[0]} did not answer in {COMMAND_S} s."}
    except FileNotFoundError:
        raise Refused(f"{command[0]} is not in the secure_path of the sudoers rule.") from None
    out, err = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
    return {"status": done.returncode if done.returncode >= 0 else None, "out": out, "err": err}


_VERBS: dict[str, Callable[[Message], Message]] = {
    "check": lambda _: _run(["scontrol", "ping"]),
    "submit": _submit,
    "control": _control,
    "comment": _comment,
    "read": _read,
}
