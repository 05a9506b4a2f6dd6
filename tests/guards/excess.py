"""Ways to give the product too much, for the table in `limits.py`.

A case is given the cluster and makes its input. What it returns is run under the caps, and answers
with the words of the refusal.
"""

import gzip
import io
import json
import os
from collections import deque
from contextlib import nullcontext
from functools import partial
from itertools import chain, repeat
from pathlib import PureWindowsPath
from unittest.mock import patch

import pytest

from app import protocol
from app.cli.shims import flags
from app.cli.shims.console import Stop
from app.formats.errors import FormatError
from app.formats.lines import lines_of
from app.formats.sacct_json import read_sacct_json
from app.formats.traces import read_trace
from tests.parsers.table import workbook_with
from workers.agent.files.disk import FileError
from workers.agent.supervised.launching import LaunchError
from workers.agent.windows.commands import command_for

MIB = 1 << 20


def sending(route, make=lambda: None, /, user="admin", **options):
    """`make` gives a body as bytes, or what is sent as JSON."""

    def case(cluster):
        body, headers = make(), {"Content-Type": "application/json"} | options.get("headers", {})
        content = json.dumps(body, separators=",:") if isinstance(body, dict) else body
        send = partial(cluster.as_user(user).send, *route.split(), content=content)
        return lambda: refusal_in(send(**options | {"headers": headers}))

    return case


def refusal_in(response):
    assert response.is_client_error, f"{response.status_code} {response.text[:200]}"
    return response.json()["detail"]


def job(field, make):
    return sending("POST /jobs", lambda: {"script": "true", field: make()})


def directive(start, repeated="", times=0, end=""):
    return job("script", lambda: f"#SBATCH {start}{repeated * times}{end}\ntrue")


def site_file(make):
    return sending("POST /site/apply", lambda: {"file": make()})


def storage_file(make):
    return sending("POST /storage/imports", lambda: gzip.compress(make(), 1))


def sheet(make):
    start = b'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
    whole = lambda: b"%s<sheetData>%s</sheetData></worksheet>" % (start, make())  # noqa: E731
    return sending("POST /storage/imports", lambda: workbook_with(whole()))


def template(**fields):
    return sending("POST /templates", lambda: {"name": "a", "script": "true"} | fields)


def _raised(kind, read, given):
    with pytest.raises(kind) as refused:
        read(given)
    return str(refused.value)


def reading(read, make):
    return lambda _: partial(_raised, FormatError, read, make())


def huge_file(read, refusal):
    """A terabyte, which takes no room."""

    def case(cluster):
        with (path := cluster.settings.data_dir / "huge").open("wb") as file:
            file.truncate(1 << 40)
        return partial(_raised, refusal, read, path)

    return case


def endless_folder(read, name="a", times=10**12):
    def case(cluster):
        (folder := cluster.settings.data_dir).joinpath(name).touch()
        with os.scandir(folder) as scan:
            file = next(each for each in scan if each.name == name)
        return patch("os.scandir", lambda _: nullcontext(repeat(file, times)))(
            partial(_raised, FileError, read, folder)
        )

    return case


def shim_flags(_):
    return partial(_raised, Stop, partial(flags.read, "squeue", ""), ["-h"] * 200_000)


def report(make, path=protocol.REPORT_PATH):
    def case(cluster):
        headers = cluster.mock.headers | {"Content-Type": "application/json"}
        send = partial(cluster.http.post, path, content=make(), headers=headers)
        return lambda: refusal_in(send())

    return case


def readings(facts, processes):
    """A report whose processes are all empty objects."""
    fact = {"attempt_id": 1, "elapsed_s": 0, "reading": {"processes": [{}] * processes}}
    body = {"boot_id": "a", "attempts": [fact] * facts}
    return report(lambda: json.dumps(body, separators=",:"))


def windows_arguments(interpreter):
    arguments, folder = ['"' * 100_000] * 5, PureWindowsPath("C:/")
    rest = ({}, None, None, None, False, 1, 1, [], None, "windows", interpreter)
    launch = protocol.Launch("1", "n1", "ada", None, "", arguments, *rest)
    start = partial(command_for, scratch=folder, workdir=folder, oem_page=437)
    return lambda _: partial(_raised, LaunchError, start, launch)


def endless_job(start, piece):
    pieces = chain([f'{{"jobs": [{{"steps": {start}'], repeat(piece * 50_000))
    return lambda _: lambda: next(read_sacct_json(pieces)).cause


def trace(make):
    return reading(read_trace, lambda: io.BytesIO(make()))


def endless(piece):
    return reading(lambda pieces: deque(lines_of(pieces), 0), lambda: repeat(piece))


def history(make):
    def case(cluster):
        admin = cluster.as_user("admin")
        started = admin.call("POST", "/imports", content=make(), params={"dry_run": True})
        return lambda: (
            cluster.work() or admin.get(f"/imports/{started['id']}")["operation"]["error"]
        )

    return case


def numbered(form, times):
    return "".join(map(form.format, range(times)))
