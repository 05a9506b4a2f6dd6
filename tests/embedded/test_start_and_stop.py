import socket
import subprocess
from contextlib import closing

import psutil
import pytest

from tests.support.live import FAIRGATE, LiveSite, clean_environment
from tests.support.servers import is_gone
from tests.support.waiting import until

pytestmark = pytest.mark.long


def refusal(*arguments, **settings):
    """What `fairgate up` says when it will not start."""
    done = subprocess.run(
        [FAIRGATE, "up", *map(str, arguments)],
        env=clean_environment(**settings),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize("backend", ["sqlite"])
def test_an_empty_site_has_this_machine_for_admins_alone_and_ctrl_c_stops_everything(start_site):
    site = start_site()
    (node,) = site.admin.items("/nodes")
    assert (node["local"], node["mock"], node["state"]) == (True, False, "idle")
    site.admin.post("/users", name="visitor", default_account="default")
    refused = site.as_user("visitor").refused(422, "POST", "/jobs", json={"script": "true"})
    assert "only admins" in refused["detail"]

    job = site.admin.submit("sleep 600 & echo $!; wait", requeue=False)
    sleeper = psutil.Process(int(until(lambda: site.admin.output(job), "the job's child")))
    everything = [*site.processes(), sleeper]
    assert site.interrupt() == 0
    until(lambda: all(map(is_gone, everything)), "every process to end")
    assert "Traceback" not in site.log

    site.start()
    ended = site.admin.wait(job)
    assert ended["state"] == "node_failed"
    assert "shut down" in ended["reason"]


def test_acknowledged_jobs_survive_kill_9_of_every_process(start_site, tmp_path):
    site = start_site()
    gate = f"echo started; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    running = site.admin.submit(gate, exclusive=True)
    until(lambda: site.admin.output(running), "the first job to start")
    request = {"json": {"script": "echo survived"}, "headers": {"Idempotency-Key": "once"}}
    waiting = site.admin.call("POST", "/jobs", **request)

    site.kill()
    (tmp_path / "go").touch()
    site.start()

    assert site.admin.call("POST", "/jobs", **request)["id"] == waiting["id"]
    assert [site.admin.wait(job)["state"] for job in (running, waiting)] == ["completed"] * 2
    assert site.admin.output(waiting) == "survived\n"
    assert len(site.admin.items("/jobs")) == 2


@pytest.mark.parametrize("backend", ["postgresql"])  # on SQLite, faults/test_under_load.py
def test_a_child_that_dies_is_started_again_and_none_outlives_the_runner(start_site, tmp_path):
    site = start_site()
    job = site.admin.submit(f"echo started; until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    until(lambda: site.admin.output(job), "the job to start")
    for child in psutil.Process(site.process.pid).children():
        child.kill()
    until(lambda: site.log.count("Starting it again") == 4, "four restarts")
    (tmp_path / "go").touch()
    ended = site.admin.wait(job)
    assert (ended["state"], ended["attempt_count"]) == ("completed", 1)
    assert site.admin.wait(site.admin.submit())["state"] == "completed"

    everything = site.processes()
    site.process.kill()
    until(lambda: all(map(is_gone, everything)), "every process to end")


def test_it_refuses_a_folder_in_use_or_of_the_other_kind_and_a_port_in_use(tmp_path):
    with closing(LiveSite(tmp_path)) as site:
        assert "already running" in refusal("--data", site.data, "--port", 0)
    assert "holds a real site" in refusal("--demo", "--data", site.data, "--port", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in refusal("--data", site.data, "--port", taken.getsockname()[1])


def test_the_demo_and_a_real_site_have_folders_of_their_own(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for kind in ([], ["--demo"]):
            refusal(*kind, "--port", taken.getsockname()[1], XDG_DATA_HOME=str(tmp_path))
    assert {folder.name for folder in (tmp_path / "fairgate").iterdir()} == {"demo", "site"}


def test_a_bad_site_file_names_its_line_and_leaves_the_first_start_to_come(tmp_path):
    nodes = '[[nodes]]\nnames = "n1"\ncpus = 1\nmemory = "1G"\nmock = true\n'
    bad = tmp_path / "bad.toml"
    bad.write_text(nodes + '[[partitions]]\nname = "p"\nnodes = "n[1-2]"\n')
    message = refusal("--site", bad, "--data", tmp_path / "data", "--port", 0)
    assert "Line 8" in message
    assert "no node n2" in message

    good = nodes.replace("n1", "m1") + '[[partitions]]\nname = "p"\nnodes = "m1"\n'
    with closing(LiveSite(tmp_path, site=good)) as site:
        assert [node["name"] for node in site.admin.items("/nodes")] == ["m1"]
        assert site.admin.wait(site.admin.submit())["state"] == "completed"
