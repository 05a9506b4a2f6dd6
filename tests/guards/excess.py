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
from itertools import repeat
from unittest.mock import patch

import pytest

from app import protocol
from app.cli.shims import flags
from app.cli.shims.console import Stop
from app.files import bundles
from app.formats.errors import FormatError
from app.formats.lines import lines_of
from app.formats.traces import read_trace
from app.site import setup
from tests.parsers.table import workbook_with
from workers.agent.files.disk import FileError


def sending(route, make=lambda: None, /, user="admin", **options):
    """`make` gives a body as bytes, or what is sent as JSON."""

    def case(cluster):
        body, headers = make(), {"Content-Type": "application/json"} | options.get("headers", {})
        content = json.dumps(body, separators=",:") if isinstance(body, dict) else body
        send = partial(cluster.as_user(user).send, *route.split(), content=content)
        return lambda: _refusal(send(**options | {"headers": headers}))

    return case


def _refusal(response):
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


def one_too_many(route, most, make, first=lambda cluster: None):
    def case(cluster):
        first(cluster)
        for number in range(most):
            cluster.as_user("admin").call(*route.split(), json=make(number))
        return sending(route, lambda: make(most))(cluster)

    return case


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


def endless_folder(read):
    def case(cluster):
        folder = cluster.settings.data_dir
        with os.scandir(folder) as scan:
            file = next(each for each in scan if each.is_file())
        return patch("os.scandir", lambda _: nullcontext(repeat(file)))(
            partial(_raised, FileError, read, folder)
        )

    return case


def shim_flags(_):
    return partial(_raised, Stop, partial(flags.read, "squeue", ""), ["-h"] * 200_000)


def report(make):
    def case(cluster):
        headers = cluster.mock.headers | {"Content-Type": "application/json"}
        send = partial(cluster.http.post, protocol.REPORT_PATH, content=make(), headers=headers)
        return lambda: _refusal(send())

    return case


def one_more_upload(cluster):
    with cluster.database.write() as tx:
        user_id = setup.caller_named(tx, "owner").id
        for _ in range(5000):
            bundles.add(tx, "upload", user_id, "a")
    return sending("POST /files/uploads", lambda: {"name": "a", "size_bytes": 1}, "owner")(cluster)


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


def allow_a_webhook(cluster):
    """No worker runs here, so nothing is sent."""
    hosts = {"webhook_hosts": ["https://hooks.invalid"]}
    cluster.as_user("admin").call("PUT", "/settings/notifications", json=hosts)
