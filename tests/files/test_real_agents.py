"""Agents that are root, real Unix users, the command and a browser, on one real site."""

import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from app.files.orders import PIECES_AHEAD
from tests.agent.node import ROOT
from tests.cli.shell import Shell
from tests.files.couriers import unzipped, upload
from tests.support.browser import launch
from tests.support.live import LiveSite, clean_environment
from tests.support.unix_users import needs_root, unix_users
from tests.support.waiting import until

pytestmark = [pytest.mark.long, needs_root]

SITE = """
[[nodes]]
names = "n1"
cpus = 4
memory = "4G"

[[partitions]]
name = "apart"
nodes = "n1"
default = true

[[accounts]]
name = "lab"
members = ["owner", "outsider"]

[files]
agents = ["login"]
folders = ["{folder}/{{lab}}"]
"""


@contextmanager
def agent(site, folder, name, token, *flags):
    command = [sys.executable, "-m", "workers.agent", "--url", site.url, "--no-cgroups", *flags]
    command += ["--state-dir", folder / name, "--scratch-dir", folder, "--exit-with-stdin"]
    environment = clean_environment(FAIRGATE_AGENT_TOKEN=token)
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdin=subprocess.PIPE) as process:
        yield process


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with ExitStack() as stack:
        cast = stack.enter_context(unix_users())
        (cast.folder / "lab").mkdir()
        shutil.chown(cast.folder / "lab", group=cast.lab)
        (cast.folder / "lab").chmod(0o2770)
        text = SITE.format(folder=cast.folder)
        site = stack.enter_context(closing(LiveSite(tmp_path_factory.mktemp("site"), site=text)))
        for name in ("owner", "outsider"):
            site.admin.patch(f"/users/{name}", unix_name=getattr(cast, name).pw_name)
        token = site.admin.post("/agents", name="login")["token"]
        stack.enter_context(agent(site, cast.folder, "login", token, "--serve-files"))
        owner, token = site.as_user("owner"), site.admin.post("/agents", nodes="n1")["token"]
        until(lambda: not owner.get("/files/folders")["problem"], "the login node's agent")
        yield SimpleNamespace(
            site=site,
            cast=cast,
            owner=owner,
            home=Path(cast.owner.pw_dir),
            node=lambda: agent(site, cast.folder, "n1", token),
        )


def test_each_user_reads_and_writes_with_their_own_unix_rights(real):
    owner, outsider, lab = real.owner, real.site.as_user("outsider"), real.cast.folder / "lab"
    owner.call("PUT", "/files/content", params={"path": f"{lab}/notes"}, content=b"ours")
    assert ((lab / "notes").owner(), (lab / "notes").group()) == (
        real.cast.owner.pw_name,
        real.cast.lab,
    )
    for route, path in ("/files", lab), ("/files/content", lab / "notes"):
        refusal = outsider.refused(403, "GET", route, params={"path": str(path)})
        assert "Permission denied" in refusal["detail"]
    (lab / "roots").touch(0o600)
    (real.home / "link").symlink_to(lab / "roots")
    owner.refused(403, "GET", "/files/content", params={"path": "link"})
    assert unzipped(owner.send("GET", "/files/zip", params={"path": str(lab)})) == {
        "lab/notes": b"ours",
        "NOT-INCLUDED.txt": b"roots: cannot be read\n",
    }
    real.site.admin.patch("/users/outsider", unix_name="daemon")
    assert "uid 1" in outsider.refused(403, "GET", "/files")["detail"]


def test_a_stalled_download_holds_a_few_pieces_and_an_abandoned_one_none(real):
    with (real.home / "sparse").open("wb") as file:
        file.truncate(10**12)
    relay, token = real.site.data / "blobs/relay", {"Authorization": f"Bearer {real.owner.token}"}
    with real.site.http.stream("GET", "/api/v1/files/content?path=sparse", headers=token) as sent:
        assert sent.headers["content-length"] == str(10**12)
        until(lambda: len(list(relay.glob("*/*"))) >= PIECES_AHEAD, "the agent to get ahead")
        real.owner.get("/files")
        assert len(list(relay.glob("*/*"))) <= PIECES_AHEAD
    until(lambda: not list(relay.iterdir()), "the pieces to go")


def test_a_job_ends_only_once_a_restarted_agent_has_sent_its_results(real):
    owner, gate, data = real.owner, real.cast.folder / "gate", os.urandom(5 << 20)
    owner.call("PUT", "/files/content", params={"path": "data"}, content=data)
    script = (
        f"until [ -e {gate} ]; do sleep 0.02; done; cat $FAIRGATE_INPUTS >all; stat -c %U * >who"
    )
    with real.node():
        job = owner.submit(script, inputs=[upload(owner, "head", b"head"), "~/data"])
        owner.wait(job, "running")
    gate.touch()
    until(lambda: list(real.cast.folder.glob("fairgate-*/job/who")), "the script's end")
    assert owner.job(job)["state"] == "running"
    with real.node():
        assert owner.wait(job)["state"] == "completed"
        got = unzipped(owner.send("GET", f"/jobs/{job['id']}/results/zip"))
        assert got.pop(f"job-{job['id']}/all") == b"head" + data
        assert {*got.popitem()[1].split()} == {real.cast.owner.pw_name.encode()}
        assert not got
        assert not list(real.cast.folder.glob("fairgate-*"))

        missing = owner.submit(inputs=["~/none"], stage=True)
        late = owner.submit("echo so far >partial; sleep 600", stage=True, time_limit_s=1)
        assert "none: No such file" in owner.wait(missing)["reason"]
        assert owner.wait(late)["state"] == "timeout"
        assert owner.get(f"/jobs/{late['id']}/results/content", path="partial") == "so far\n"


def test_the_command_moves_files_both_ways(real, tmp_path):
    shell = Shell(tmp_path, {"FAIRGATE_URL": real.site.url, "FAIRGATE_TOKEN": real.owner.token})
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/a").write_bytes(data := os.urandom(5 << 20))
    shell.out("files", "put", "in/sub/a")
    shell.out("files", "get", "a")
    assert (tmp_path / "a").read_bytes() == data
    assert "5.24 MB" in shell.out("files", "ls")
    with real.node():
        flags = ["--input", "in", "--input=cluster:~/a", "--result", "out"]
        job = shell.json("submit", "--wait", *flags, "--wrap", "cmp a in/sub/a && cp -r in out")
    shell.out("results", job["id"], "--to", "got")
    shell.out("results", job["id"], "out", "--zip", "got.zip")
    assert (tmp_path / "got/out/sub/a").read_bytes() == data
    assert zipfile.Path(tmp_path / "got.zip", "out/sub/a").read_bytes() == data
    assert "there already" in shell.fails("results", job["id"], "--to", "got")


def test_a_browser_uploads_chooses_submits_and_views_a_result(real, tmp_path):
    large, twin = tmp_path / "large.bin", tmp_path / "twin.bin"
    large.write_bytes(os.urandom(9 << 20))
    shutil.copy(large, twin)
    complaints = []
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, real.node():
        page = launch(playwright).new_page(base_url=real.site.url)
        page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.request.post(real.site.link_for("owner"))
        page.goto("/files")
        page.get_by_label("New folder").fill("project")
        page.get_by_role("button", name="Make folder").click()
        page.wait_for_url("**/project")
        page.locator("#field-file").set_input_files(large)
        page.get_by_role("button", name="Upload").click()
        expect(page.get_by_role("link", name="large.bin", exact=True)).to_be_visible()
        assert (real.home / "project/large.bin").read_bytes() == large.read_bytes()

        page.goto("/jobs/new")
        page.locator("#field-script").fill("cmp large.bin twin.bin && echo the same >verdict.txt")
        page.get_by_label("Browse for inputs").click()
        page.get_by_role("dialog").get_by_role("link", name="project").click()
        page.get_by_label("Choose large.bin").click()
        page.keyboard.press("Escape")
        page.locator("#submit-files [type=file]").set_input_files(twin)
        expect(page.locator("#submit-files")).to_contain_text("Uploaded.")
        page.get_by_role("button", name="Submit job").click()
        page.get_by_role("link", name="verdict.txt", exact=True).click()
        expect(page.locator("pre")).to_have_text("the same")
    assert complaints == []
