"""The commands of docs/scripting.md, and waiting through real processes."""

import json
import re
import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.programs import need
from tests.support.waiting import until

pytestmark = pytest.mark.long
on_sqlite = pytest.mark.parametrize("site", ["sqlite"], indirect=True)


@on_sqlite
def test_the_guides_commands_run(shell):
    need("curl")
    said = shell.follow("scripting.md")
    assert said.startswith("working\nIt gave 3\nArray ")
    assert ' ended: 3 completed.\n{"reached":true,"exit_status":0,' in said
    assert len(re.findall(r"_[123]  admin  completed", said)) == 3
    assert said.count('"state":"completed","message"') == 3
    assert said.endswith("\na\nb\n")


@on_sqlite
def test_wait_gives_the_highest_status_and_its_own_for_giving_up(site, shell):
    def submit(script, **fields):
        return site.admin.submit(script, partition="local", **fields)["id"]

    killed, late = submit("kill -KILL $$"), submit("sleep 60", time_limit_s=1)
    held = submit("true", hold=True)
    ended = json.loads(shell.run("wait", killed, late, "--json", status=143)[0])["items"]
    ends = [(each["job"]["state"], each["exit_status"]) for each in ended]
    assert ends == [("failed", 137), ("timeout", 143)]
    assert "has not ended" in shell.run("wait", held, "--timeout", 0, status=124)[1]
    assert "no job 999999" in shell.fails("wait", held, 999999)
    site.admin.post(f"/jobs/{held}/cancel")


@on_sqlite
def test_submit_takes_software_inputs_and_results_and_a_preview_uploads_nothing(site, shell):
    site.admin.post("/software", name="solver")
    for name in "ab":
        (shell.folder / name).write_text(name)
    flags = ("-H", "--software", "solver", "--input", "a", "--input=b", "--result", "*.csv")
    flags += ("--wrap", "true")
    before = site.admin.items("/files/uploads")
    assert shell.json("preview", *flags)["job"]["stage"]
    assert site.admin.items("/files/uploads") == before
    job = shell.json("submit", *flags)
    assert [each.rpartition("/")[2] for each in job["inputs"]] == ["a", "b"]
    assert (job["software"], job["results"]) == ("solver", ["*.csv"])
    site.admin.post(f"/jobs/{job['id']}/cancel")
    assert "No such file" in shell.fails("submit", "--input", "absent", "--wrap", "true")
    assert "cannot be empty" in shell.fails("submit", "--input=", "--wrap", "true")


@on_sqlite
def test_a_wait_and_a_stream_outlive_a_restart_and_do_not_delay_it(site, shell):
    waiter = shell.start("submit", "-H", "--wait", "--parsable", "-p", "local", "--wrap=exit 5")
    job = int(waiter.stdout.readline())
    stream = shell.start("events", "--json", "--job", job, "--after", 0)
    try:
        seen = [json.loads(stream.stdout.readline())["state"]]
        with site.http.stream("GET", "/api/v1/events", headers=bearer(site)) as response:
            lines = response.iter_lines()
            assert next(lines).startswith("id: ")
            api_of(site).terminate()
            list(lines)  # raises if the stream is cut off, and not ended
        until(lambda: answers(site), "the API to come back", timeout_s=90)
        site.admin.post(f"/jobs/{job}/release")
        assert waiter.wait(60) == 5
        seen += [json.loads(stream.stdout.readline())["state"] for _ in range(4)]
        assert seen == ["held", "pending", "starting", "running", "failed"]
        stream.send_signal(signal.SIGINT)
        assert (stream.communicate()[1].strip(), stream.returncode) == (b"", 130)
    finally:
        waiter.kill()
        stream.kill()


def bearer(site):
    return {"Authorization": f"Bearer {site.admin.token}"}


def api_of(site):
    [api] = [
        process
        for process in site.processes()
        if any(
            each.laddr.port == site.port and each.status == psutil.CONN_ESTABLISHED
            for each in process.net_connections()
        )
    ]
    return api


def answers(site):
    with suppress(httpx.TransportError):
        return site.http.get("/healthz").is_success
